//! Pods that a revert or a restart has left behind, and that nothing but restamp is going to replace.

use super::{context::VisitState, plan::Assessment, pods::listed, step::Next};
use crate::model::{
    decide::strays,
    group::{Group, restart},
    policy::{Method, Policy},
    record::{LastRestart, Phase, Record},
    report::{Doubt, Notice, Report, change},
    workload::Pod,
};

/// Enters the strays in the assessment or, if there is none, that the pods have been checked.
pub(super) fn find_strays(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let decision = &mut assessment.decision;
    let awaits_release = decision.rebased.timeline.as_ref().is_some_and(|it| strays::await_release(group, it));
    let is_due = match decision.rebased.phase() {
        _ if awaits_release => decision.rebased.evicting.is_none(),
        Phase::Unchecked | Phase::Releasing => true,
        Phase::Pending | Phase::Checked => false,
    };
    let (cause, is_settled) = (decision.cause(), !decision.is_behind() && decision.missing.is_empty());
    let Some(mut timeline) = decision.rebased.timeline.clone().filter(|_| is_due && is_settled) else {
        state.memory.cannot_list_pods = false;
        return Ok(());
    };
    // Nothing had happened to the workload that was worth storing the change for.
    let is_unstored = decision.recorded.phase() == Phase::Checked;
    let pods = listed(group, state)?;
    let strays = strays::among(pods.as_deref().unwrap_or_default(), group, &timeline);
    let was_cut_short = has_undone_a_rollout(&decision.rebased, &strays);
    if pods.is_none() && (timeline.has_returned() || was_cut_short) && !is_unstored {
        if !std::mem::replace(&mut state.memory.cannot_list_pods, true) {
            state.reports.push(Report::on_group(group, Notice::Doubt(Doubt::PodsUnchecked(cause))));
        }
        return Ok(());
    }
    if was_cut_short && !strays.is_empty() && strays.iter().all(|pod| strays::awaits_restart_at(pod, group, state.now))
    {
        return Ok(());
    }
    if !strays.is_empty() {
        assessment.change = change::of_strays(&strays, &cause);
        assessment.is_wedged = strays.iter().any(|pod| strays::wedges(pod, group, &timeline));
        assessment.strays = strays;
        // Writing a hold moves a Deployment's generation, which would look as if the release went on.
        if !awaits_release {
            timeline.phase = Phase::Unchecked;
        }
    } else if group.is_rolled_out() {
        decision.rebased.timeline = decision.recorded.timeline.clone().filter(|_| is_unstored);
        return Ok(());
    } else if !awaits_release {
        timeline.phase = Phase::Checked;
    }
    decision.rebased.timeline = Some(timeline);
    Ok(())
}

/// Argo Rollouts evicts nothing for a `restartAt` while too many pods are unavailable, not even those. So old pods
/// that are not ready, as on a revoked password, count as strays.
pub(super) fn find_stalling(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let (decision, version) = (&assessment.decision, Some(group.version()));
    let statuses = group.rollouts().map(|rollout| rollout.status());
    let stalled = statuses.filter(|status| status.stalls_restart_at).filter_map(|status| status.restarting).min();
    let is_busy = decision.is_behind() || decision.rebased.evicting.is_some() || !assessment.strays.is_empty();
    let Some(restart_at) = stalled.filter(|_| !is_busy && state.memory.listed_at != version) else { return Ok(()) };
    let Some(last) = restart::rolling(group, state.now).filter(|last| last.method == Some(Method::RestartAt)) else {
        return Ok(());
    };
    // A replacement from before then would be due itself.
    if state.now < restart_at {
        assessment.look_again.push(restart_at);
        return Ok(());
    }
    let stalls = |pod: &&Pod| pod.created < restart_at && !pod.is_ready() && !pod.terminating;
    assessment.strays = listed(group, state)?.unwrap_or_default().iter().filter(stalls).cloned().collect();
    if assessment.strays.is_empty() {
        state.memory.listed_at = version;
    } else {
        (assessment.change, assessment.is_wedged) = (change::of_stalling(&assessment.strays, &last), true);
    }
    Ok(())
}

/// How the pods that are due get replaced. Evicting a lone ready replica would be an outage, and a rollout has surge.
pub(super) fn method(group: &Group, policy: &Policy, assessment: &Assessment) -> Method {
    let is_lone = |pod: &Pod| pod.is_ready() && group.count(|status| status.replicas) == 1;
    let can_roll = policy.method == Method::Rollout
        && group.members().all(|member| member.status().spared.is_none() && member.workload.controller.is_none());
    // What an undo has cut short was a rollout, perhaps with a canary, and so it is again.
    let was_cut_short = has_undone_a_rollout(&assessment.decision.rebased, &assessment.strays) && !assessment.is_wedged;
    match &*assessment.strays {
        [] => assessment.decision.method,
        _ if can_roll && was_cut_short => Method::Rollout,
        [pod] if can_roll && is_lone(pod) && !policy.has_in_place() => Method::Rollout,
        _ => Method::Evict,
    }
}

/// Whether an undo has cut short the rollout of a source which does not go back. One that moves no pin is not recorded
/// as a restart, and shows only in that pinned pods from before the change have the template's stamp again.
fn has_undone_a_rollout(record: &Record, strays: &[Pod]) -> bool {
    let is_back = |pod: &Pod| !pod.pins.is_empty() && record.timeline.iter().any(|it| it.predates_changes(pod));
    let is_undone =
        |last: &LastRestart| last.undo || (last.method == Some(Method::Rollout) && strays.iter().any(is_back));
    record.last.as_ref().is_some_and(|last| is_undone(last) && record.cannot_take_back(last))
}
