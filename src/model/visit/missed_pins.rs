//! Pods that read a source in place of its snapshot, as one does that starts while restamp is down.
//!
//! One that may have read other data is a stray. It is replaced once, and only if its replacement would be pinned.
//! Otherwise it is in doubt.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    assessment::Strays,
    context::{RECHECK, VisitState},
    memory::MissedPins,
    pinning, pods,
    step::{Lookup, Next},
    strays,
};
use crate::model::{
    decide::{Decision, Reading},
    freshness::strays::with_other_data_than_their_pins,
    group::Group,
    pin::PodPins,
    policy::Policy,
    record::Doubt,
    report::{Suspicion, change},
    restart::Eviction,
    time::after,
    workload::Pod,
};

#[derive(Debug, Default)]
pub(super) struct Found {
    pub strays: Option<Strays>,
    pub suspicion: Option<Suspicion>,
    pub look_again: Option<Timestamp>,
}

pub(super) fn find(
    group: &Group,
    policy: &Policy,
    reading: &Reading,
    decision: &Decision,
    state: &mut VisitState,
) -> Result<Found, Next> {
    let (record, now) = (&decision.running, state.now);
    let is_settled = decision.is_settled() && record.restarts.eviction().is_none();
    if policy.pins.is_empty() || !is_settled || state.context.is_dry_run() {
        return Ok(Found::default());
    }
    if !state.facts.has_missed_pins.ok_or_else(|| Next::LookUp(Lookup::MissedPins(group.clone())))? {
        state.memory.missed_pins.take_if(|_| !group.has_unfinished_rollout());
        return Ok(Found::default());
    }
    let (watch, seen) = (state.memory.missed_pins.clone().unwrap_or_default(), (group.version(), reading.written()));
    if watch.harmless == Some(seen) {
        return Ok(Found::default());
    }
    let listed = pods::listed(group, state)?.unwrap_or_default();
    let found = with_other_data_than_their_pins(&listed, group, record, |it| reading.found(it), now);
    if found.is_empty() {
        state.memory.missed_pins = Some(MissedPins { harmless: Some(seen), ..*watch }.into());
        return Ok(Found::default());
    }

    let is_first = |pod: &Pod| watch.replacing.as_ref().is_none_or(|it| it.includes(pod));
    let served = state.facts.served.as_ref().ok_or_else(|| ask_for_replacements(&found, group))?;
    let (pods, others): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|pod| is_first(pod) && served.contains(&pod.missed_pins));
    if !pods.is_empty() && pinning::webhook_answers(group, state)? {
        let (method, change) = (strays::method(group, policy, &pods, false), change::of_missed_pins(&pods));
        let strays = Strays { pods, method: Some(method), change: Some(change), block_their_rollout: false };
        return Ok(Found { strays: Some(strays), ..Found::default() });
    }
    let sources: BTreeSet<_> = pods.iter().chain(&others).flat_map(|pod| pod.missed_pins.sources()).collect();
    let is_new = record.sources_with(&Doubt::MissedPins).is_empty();
    Ok(Found {
        strays: None,
        suspicion: is_new.then(|| Suspicion::new(Doubt::MissedPins, sources, now)),
        look_again: (!pods.is_empty()).then(|| after(now, RECHECK)),
    })
}

/// For `strays` that are being replaced from now on.
pub(super) fn note_replacing(strays: &[Pod], state: &mut VisitState) {
    if strays.iter().any(|pod| !pod.missed_pins.is_empty()) {
        state.memory.missed_pins.get_or_insert_default().replacing = Some(Eviction::of(strays, state.now));
    }
}

/// The template does not tell: a pod may be of an older revision, or have a sidecar that requires a key of its own.
fn ask_for_replacements(pods: &[Pod], group: &Group) -> Next {
    let mut distinct = Vec::<PodPins>::new();
    for pod in pods {
        if distinct.iter().all(|it| it.pins != pod.missed_pins) {
            distinct.push(PodPins::missed_by(pod));
        }
    }
    Next::LookUp(Lookup::Served { namespace: group.id().namespace.clone(), pods: distinct })
}
