//! Looking for the pods that a revert or a restart has left behind, and that nothing but restamp is going to replace.

use jiff::Timestamp;

use super::{
    assessment::Strays,
    context::{Update, VisitState},
    pods::listed,
    step::Next,
};
use crate::model::{
    decide::Decision,
    freshness::{predates_changes, strays},
    group::{Group, progress},
    policy::{Method, Policy},
    record::{Doubt, Record},
    report::{Notice, Report, Suspicion, change},
    restart::{Event, Restart},
    workload::Pod,
};

pub(super) fn find(
    group: &Group,
    policy: &Policy,
    decision: &Decision,
    state: &mut VisitState,
) -> Result<(Strays, Update), Next> {
    let restarts = &decision.running.restarts;
    let is_settled = decision.is_settled();
    // During a release the check is repeated at each visit, but not while the pods that it last found are being evicted.
    let is_evicting_for_it = strays::await_release(group, &decision.running) && restarts.eviction().is_some();
    if is_settled && restarts.is_check_due() && !is_evicting_for_it {
        return check(group, policy, decision, state);
    }
    state.memory.reported.unchecked_pods = false;
    if is_settled && policy.has_in_place() && restarts.eviction().is_none() {
        return find_stalling(group, state);
    }
    Ok(Default::default())
}

fn check(
    group: &Group,
    policy: &Policy,
    decision: &Decision,
    state: &mut VisitState,
) -> Result<(Strays, Update), Next> {
    let (record, now) = (&decision.running, state.now);
    let awaits_release = strays::await_release(group, record);
    let listed = listed(group, state)?;
    let pods = strays::among(listed.as_deref().unwrap_or_default(), group, record, now);
    let was_undone = has_undone_a_rollout(record, &pods, now);
    // A change goes unstored only if nothing has happened to the workload meanwhile, so no pod has started on it.
    let was_stored = decision.recorded.has_pending_change() || decision.recorded.restarts.is_check_due();
    if listed.is_none() && was_stored && (record.has_returned() || was_undone) {
        if !std::mem::replace(&mut state.memory.reported.unchecked_pods, true) {
            let suspicion = Suspicion::new(Doubt::PodsUnchecked, &decision.cause(), now);
            state.reports.push(Report::on_group(group, Notice::Doubt(suspicion)));
        }
        return Ok(Default::default());
    }
    if pods.is_empty() {
        return Ok((
            Strays::default(),
            Update { event: (!awaits_release).then_some(Event::Checked), look_again: None },
        ));
    }
    // One that is not ready could stall the `restartAt`.
    if was_undone && pods.iter().all(|pod| pod.is_ready() && strays::is_due_for_restart_at(pod, group, now)) {
        return Ok(Default::default());
    }
    let block_their_rollout = pods.iter().any(|pod| strays::blocks_its_rollout(pod, group, record, now));
    let method = Some(method(group, policy, &pods, was_undone && !block_their_rollout));
    let change = Some(change::of_strays(&pods, &change::sources(&decision.cause())));
    // This is stored because the status could take it back: if the strays are held, writing that hold moves a
    // Deployment's generation, which looks as if the release went on.
    let event = (!awaits_release).then_some(Event::ReleaseFinished);
    Ok((Strays { pods, method, change, block_their_rollout }, Update { event, look_again: None }))
}

/// Argo Rollouts evicts nothing for a `restartAt` while too many pods are unavailable, not even those. So old pods
/// that are not ready, as on a revoked password, count as strays.
fn find_stalling(group: &Group, state: &mut VisitState) -> Result<(Strays, Update), Next> {
    let (version, now) = (Some(group.version()), state.now);
    let statuses = group.rollouts().map(|rollout| rollout.status());
    let stalled = statuses.filter(|status| status.stalls_restart_at).filter_map(|status| status.restarting).min();
    let stalled = stalled.filter(|_| state.memory.versions.listed != version);
    let own = || progress::active(group, now).filter(|last| last.method == Some(Method::RestartAt));
    let Some((restart_at, last)) = stalled.and_then(|at| Some((at, own()?))) else { return Ok(Default::default()) };
    // A replacement from before then would be due itself.
    if now < restart_at {
        return Ok((Strays::default(), Update::later(restart_at)));
    }
    let stalls =
        |pod: &&Pod| !pod.is_ready() && !pod.is_terminating() && strays::is_due_for_restart_at(pod, group, now);
    let pods: Vec<_> = listed(group, state)?.unwrap_or_default().iter().filter(stalls).cloned().collect();
    if pods.is_empty() {
        state.memory.versions.listed = version;
        return Ok(Default::default());
    }
    let change = Some(change::of_stalling(&pods, &last));
    Ok((Strays { pods, method: Some(Method::Evict), change, block_their_rollout: true }, Update::default()))
}

/// Strays are evicted, with two exceptions. Evicting a lone ready replica would be an outage, where a rollout has surge.
/// And a change that an undo has cut short was being rolled out, perhaps with a canary, so it is again.
/// Otherwise the alternatives can stall: a new revision would wait at a canary's pause, and a `restartAt` evicts nothing
/// while a pod is unready.
pub(super) fn method(group: &Group, policy: &Policy, strays: &[Pod], was_cut_short: bool) -> Method {
    let can_roll = policy.method == Method::Rollout
        && group.members().all(|member| member.status().spared.is_none() && member.workload.controller.is_none());
    let is_lone = matches!(strays, [pod] if pod.is_ready()) && group.count(|status| status.replicas) == 1;
    if can_roll && (was_cut_short || (is_lone && !policy.has_in_place())) { Method::Rollout } else { Method::Evict }
}

/// Whether an undo has cut short the rollout of a source which does not go back. An undo that moves no pin is not
/// recorded as a restart. It shows only in that pods from before the change have the template's stamp again.
fn has_undone_a_rollout(record: &Record, strays: &[Pod], now: Timestamp) -> bool {
    let is_back = |pod: &Pod| predates_changes(pod, record, now);
    let is_undone = |last: &Restart| last.undo || (last.method == Some(Method::Rollout) && strays.iter().any(is_back));
    record.restarts.last().is_some_and(|last| is_undone(last) && record.cannot_take_back(last))
}
