//! What a visit lists pods for: are they new already, and which are to be evicted?

use std::sync::Arc;

use super::{
    context::VisitState,
    plan::Assessment,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Census, Decision, Pods},
    group::Group,
    policy::Method,
    record::Record,
    schedule::Hold,
    workload::{Pod, Progress},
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
    let is_in_doubt = |pod: &Pod| decision.rebased.unseen.as_ref().is_some_and(|unseen| unseen.covers(pod));
    let is_old = |pod: &Pod| is_in_doubt(pod) || timeline.is_none_or(|it| !it.vouches_for(pod));
    pods.iter().filter(|pod| !pod.terminating && is_old(pod)).cloned().collect()
}

/// A doubt ends with the last pod that it is about, whoever has replaced that.
pub(super) fn dispel_doubt(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let (Record { unseen, evicting, .. }, version) = (&mut assessment.decision.rebased, Some(group.version()));
    let is_at_rest = group.progress() == Progress::Complete && !group.has_old_pods();
    if unseen.is_none() || group.id().kind.is_batch() || !is_at_rest || state.memory.listed_at == version {
        return Ok(());
    }
    let pods = listed(group, state)?;
    unseen.take_if(|unseen| match pods {
        Some(pods) => pods.iter().all(|pod| pod.terminating || !unseen.covers(pod)),
        None => unseen.replacing && evicting.is_none() && group.is_rolled_out(),
    });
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
