//! Listing a group's pods, to see whether a change still needs a restart, and which pods it has to evict.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    context::VisitState,
    step::{Lookup, Next},
};
use crate::model::{
    decide::Decision,
    freshness::{Census, judge_unpinned},
    group::Group,
    policy::Method,
    schedule::Hold,
    workload::Pod,
};

/// `None` if they cannot be listed.
pub(super) fn listed(group: &Group, state: &VisitState) -> Result<Option<Arc<[Pod]>>, Next> {
    state.facts.pods.clone().ok_or_else(|| Next::LookUp(Lookup::Pods(group.clone())))
}

/// The usual restart lists no pod: nothing has happened to the workload since its pods were current.
pub(super) fn census(group: &Group, decision: &Decision, state: &mut VisitState) -> Result<Census, Next> {
    let version = Some(group.version());
    // A container that keeps crashing reads each change by itself. But only a restart has that judged afresh.
    let can_do_without = !decision.running.restarts.has_failing_pods()
        && decision.can_restart()
        && !decision.needs_revision()
        && !group.id().kind.is_batch();
    // An eviction goes by the pods in any case, and after a revert it may have none to take.
    let is_eviction = decision.method == Method::Evict && (decision.is_revert() || state.facts.pods.is_some());
    let is_worth_a_list = can_do_without && (state.memory.versions.stale != version || is_eviction);
    let pods = if is_worth_a_list { listed(group, state)? } else { None };
    let census =
        pods.map_or(Census::SomeStale, |it| Census::of(&it, group, &decision.running, decision.method, state.now));
    // While a source is missing, the pods may all be waiting for it.
    state.memory.versions.stale = version.filter(|_| census == Census::SomeStale && decision.missing.is_empty());
    Ok(census)
}

/// Those that a change in place has to evict.
pub(super) fn to_evict(pods: &[Pod], group: &Group, decision: &Decision, now: Timestamp) -> Vec<Pod> {
    let is_current = |pod: &Pod| {
        judge_unpinned(pod, group, &decision.running, now).is_current()
            && (pod.is_ready() || !decision.running.restarts.has_failing_pods())
    };
    pods.iter().filter(|pod| !pod.is_terminating() && !is_current(pod)).cloned().collect()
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
