//! What a visit lists pods for: are they new already, has a revert left any behind, and which are to be evicted?

use std::sync::Arc;

use super::{
    context::VisitState,
    plan::Assessment,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Census, Decision, Pods, strays},
    group::{Group, restart},
    policy::{Method, Policy},
    record::Phase,
    report::{Doubt, Notice, Report, change},
    schedule::Hold,
    workload::Pod,
};

/// `None` if they cannot be listed.
pub(super) fn listed(group: &Group, state: &VisitState) -> Result<Option<Arc<[Pod]>>, Next> {
    state.facts.pods.clone().ok_or_else(|| Next::LookUp(Lookup::Pods(group.clone())))
}

/// The usual restart lists no pod: nothing has happened to the workload since its pods were current.
pub(super) fn census(group: &Group, assessment: &Assessment, state: &mut VisitState) -> Result<Pods, Next> {
    let (Assessment { reading, decision, .. }, version) = (assessment, Some(group.version()));
    let is_in_doubt = decision.is_behind() && state.memory.stale_at != version;
    let mut verdict = Pods::Stale;
    if let Some(mut census) = is_in_doubt.then(|| Census::begin(group, reading, decision, state.now)).flatten()
        && let Some(pods) = listed(group, state)?
    {
        pods.iter().for_each(|pod| census.add(pod));
        verdict = census.verdict(group, decision.method);
    }
    let is_eviction = decision.is_behind() && decision.missing.is_empty() && decision.method == Method::Evict;
    if is_eviction
        && (decision.is_revert() || state.facts.pods.is_some())
        && listed(group, state)?.is_some_and(|pods| to_evict(&pods, decision).is_empty())
    {
        verdict = Pods::Fresh;
    }
    state.memory.stale_at = version.filter(|_| verdict == Pods::Stale);
    Ok(verdict)
}

/// Those that a change in place has to evict. Pods that started on today's data are spared.
pub(super) fn to_evict(pods: &[Pod], decision: &Decision) -> Vec<Pod> {
    let timeline = decision.rebased.timeline.as_ref().filter(|_| !decision.rebased.owed);
    let is_in_doubt = |pod: &Pod| decision.rebased.unseen.as_ref().is_some_and(|unseen| pod.created < unseen.before);
    let is_old = |pod: &Pod| is_in_doubt(pod) || timeline.is_none_or(|it| !it.vouches_for(pod));
    pods.iter().filter(|pod| !pod.terminating && is_old(pod)).cloned().collect()
}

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
    let Some(timeline) = decision.rebased.timeline.as_mut().filter(|_| is_due && is_settled) else {
        state.memory.cannot_list_pods = false;
        return Ok(());
    };
    // Nothing had happened to the workload that was worth storing the change for.
    let is_unstored = decision.recorded.phase() == Phase::Checked;
    let pods = listed(group, state)?;
    if pods.is_none() && timeline.has_returned() && !is_unstored {
        if !std::mem::replace(&mut state.memory.cannot_list_pods, true) {
            state.reports.push(Report::on_group(group, Notice::Doubt(Doubt::PodsUnchecked(cause))));
        }
        return Ok(());
    }
    assessment.strays = strays::among(pods.as_deref().unwrap_or_default(), group, timeline);
    if !assessment.strays.is_empty() {
        assessment.change = change::of_strays(&assessment.strays, &cause);
        assessment.is_wedged = assessment.strays.iter().any(|pod| strays::wedges(pod, group, timeline));
    } else if awaits_release {
        // The check is still to come.
    } else if group.is_rolled_out() {
        decision.rebased.timeline = decision.recorded.timeline.clone().filter(|_| is_unstored);
    } else {
        timeline.phase = Phase::Checked;
    }
    Ok(())
}

/// Argo Rollouts evicts nothing for a `restartAt` while too many pods are unavailable, not even those. So old pods
/// that are not ready, as on a revoked password, count as strays.
pub(super) fn find_stalling(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let (decision, version) = (&assessment.decision, Some(group.version()));
    let statuses = group.rollouts().map(|rollout| rollout.status());
    let stalled = statuses.filter(|status| status.stalls_restart_at).filter_map(|status| status.restarting).min();
    let last = restart::rolling(group, state.now).filter(|last| last.method == Some(Method::RestartAt));
    let is_busy = decision.is_behind() || decision.rebased.evicting.is_some() || !assessment.strays.is_empty();
    let Some((restart_at, last)) = stalled.zip(last).filter(|_| !is_busy && state.memory.listed_at != version) else {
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

/// A doubt ends with the last pod that it is about, whoever has replaced that.
pub(super) fn dispel_doubt(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let (unseen, version) = (&mut assessment.decision.rebased.unseen, Some(group.version()));
    if unseen.is_none() || group.id().kind.is_batch() || !group.is_rolled_out() || state.memory.listed_at == version {
        return Ok(());
    }
    let pods = listed(group, state)?;
    unseen
        .take_if(|unseen| pods.is_some_and(|pods| pods.iter().all(|it| it.terminating || it.created >= unseen.before)));
    state.memory.listed_at = version.filter(|_| unseen.is_some());
    Ok(())
}

/// As far as the visit has asked.
pub(super) fn cannot_evict(state: &VisitState) -> Option<Hold> {
    match &state.facts.pods {
        Some(None) => Some(Hold::CannotListPods),
        _ => (state.facts.may_evict == Some(false)).then_some(Hold::MayNotEvict),
    }
}

/// For an eviction that is about to begin. The answers may yet hold it.
pub(super) fn ask_for_eviction(group: &Group, state: &VisitState) -> Result<(), Next> {
    listed(group, state)?;
    state.facts.may_evict.map(drop).ok_or_else(|| Next::LookUp(Lookup::MayEvict(group.id().namespace.clone())))
}

/// How the pods that are due get replaced. Evicting a lone ready replica would be an outage, and a rollout has surge.
pub(super) fn method(group: &Group, policy: &Policy, assessment: &Assessment) -> Method {
    let is_lone = |pod: &Pod| pod.is_ready() && group.count(|status| status.replicas) == 1;
    let may_roll = policy.method == Method::Rollout
        && !policy.has_in_place()
        && group.members().all(|member| member.status().spared.is_none() && !member.workload.has_controller);
    match &*assessment.strays {
        [] => assessment.decision.method,
        [pod] if is_lone(pod) && may_roll => Method::Rollout,
        _ => Method::Evict,
    }
}
