//! What happened to the sources, in words.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    decide::{Decision, Fetched, Missing, Pinning, Reading},
    restart::{HeldFor, Restart},
    source::{KeySet, Pin, Pins, SourceRef},
    text::{self, list},
    workload::Pod,
};

/// Whether there is more to a decision than that something is missing.
pub fn held_for(decision: &Decision, now: &Reading, before: &[Fetched]) -> HeldFor {
    let is_only_missing = |source: &SourceRef| {
        let keys = changed_keys(source, now, before);
        let covers = |missing: &Missing| missing.source == *source && keys.is_subset(&missing.keys);
        !keys.is_empty() && decision.missing.iter().any(covers)
    };
    let Pinning { repinned, rejection, spared, .. } = &decision.pinning;
    let is_missing = !decision.missing.is_empty() || (!spared.is_empty() && rejection.sources.is_empty());
    let has_changed = decision.running.restarts.is_restart_due()
        || !repinned.is_empty()
        || !decision.changed.iter().all(is_only_missing);
    if is_missing && !has_changed { HeldFor::MissingSource } else { HeldFor::Change }
}

/// Says what a decision found: the sources that changed, or else those that are missing.
pub fn found_by(decision: &Decision, now: &Reading, before: &[Fetched]) -> String {
    let Pinning { next, repinned, rejection, spared, .. } = &decision.pinning;
    if decision.changed.is_empty() && !repinned.is_empty() {
        let turn = |source| format!("{source} is {}", if next.has(source) { "being pinned" } else { "being unpinned" });
        list(repinned.iter().map(turn))
    } else if held_for(decision, now, before) == HeldFor::MissingSource {
        list(if decision.missing.is_empty() { spared } else { &decision.missing })
    } else if !decision.is_behind() || decision.pinning.lets_rejected_in() {
        of(&rejection.sources.keys().cloned().collect::<Vec<_>>(), now, before)
    } else if decision.changed.is_empty() && !decision.running.restarts.due_for().is_empty() {
        of(&decision.cause(), now, &[])
    } else if decision.changed.is_empty() && !decision.cause().is_empty() {
        format!("a pod started on a value of {} that has since been reverted", list(decision.cause()))
    } else {
        of(&decision.changed, now, before)
    }
}

/// Says what has changed since the pods last passed. Snapshots show which keys. For any other source, only the leader
/// that saw the change has that `remembered`.
pub fn on_trial(last: &Restart, pins: &Pins, reading: &Reading, remembered: Option<&str>) -> String {
    let keys = |(source, pin): (&SourceRef, Pin)| {
        let (observed, before) = (reading.0.get(source)?, last.before.as_ref()?.pins.get(source)?);
        let keys = observed.content(pin)??.changed_since(observed.content(before)??, &observed.followed.keys);
        (!keys.is_empty()).then(|| (source.clone(), format!("{source} changed ({})", text::keys(&keys))))
    };
    let by_snapshots: BTreeMap<_, _> = pins.iter().filter_map(keys).collect();
    let others: Vec<_> = last.sources().filter(|source| !by_snapshots.contains_key(source)).collect();
    match remembered {
        _ if others.is_empty() && !by_snapshots.is_empty() => list(by_snapshots.values()),
        Some(remembered) if last.carries.is_empty() => remembered.to_owned(),
        _ => list(by_snapshots.into_values().chain([format!("{} changed", sources(others))])),
    }
}

/// Says what an undo does about the sources that it takes back.
pub fn of_undo(pinned: &[SourceRef], unpinned: &[SourceRef]) -> String {
    let back = format!("the pods go back to an earlier snapshot of {}", list(pinned));
    let stay = format!(
        "the rollout of {} is undone, but it is not pinned, so any new pod still reads its latest content",
        list(unpinned)
    );
    match (pinned, unpinned) {
        (_, []) => back,
        ([], _) => stay,
        _ => format!("{back}; {stay}"),
    }
}

/// Says which pods are strays, and of what.
pub fn of_strays<'a>(strays: impl IntoIterator<Item = &'a Pod>, cause: &str) -> String {
    format!(
        "{} started on a value of {cause} that has since been reverted",
        text::pods(strays.into_iter().map(|pod| &pod.name)),
    )
}

/// Says which pods read sources in place of their snapshots.
pub fn of_missed_pins(pods: &[Pod]) -> String {
    let sources: BTreeSet<_> = pods.iter().flat_map(|pod| pod.missed_pins.sources()).collect();
    let pods = text::pods(pods.iter().map(|pod| &pod.name));
    format!("{pods} read {} directly instead of its pinned snapshot, and may have other config", list(sources))
}

/// Says which pods `last` has yet to reach.
pub fn of_stalling(pods: &[Pod], last: &Restart) -> String {
    let pods = text::pods(pods.iter().map(|pod| &pod.name));
    format!("{pods} started on an older value of {}", sources(last.sources()))
}

/// `secret/db`, or what to call a restart that has no known cause.
pub fn sources<'a>(cause: impl IntoIterator<Item = &'a SourceRef>) -> String {
    Some(list(cause)).filter(|text| !text.is_empty()).unwrap_or_else(|| "an earlier change".to_owned())
}

/// Says what happened to the `changed` sources.
pub fn of(changed: &[SourceRef], now: &Reading, before: &[Fetched]) -> String {
    let describe = |source: &SourceRef| {
        let is_gone = now.0.get(source).is_some_and(|observed| observed.found.is_none());
        let is_new = before.iter().any(|(earlier, found)| earlier == source && found.is_none());
        match changed_keys(source, now, before) {
            _ if is_gone => format!("{source} was deleted"),
            _ if is_new => format!("{source} was created"),
            keys if keys.is_empty() => format!("{source} changed"),
            keys => format!("{source} changed ({})", text::keys(&keys)),
        }
    };
    if changed.is_empty() { "an earlier change is still due".to_owned() } else { list(changed.iter().map(describe)) }
}

/// The record holds one digest for each source, so the keys are known only from an earlier reading that
/// agreed with it, or if just one is followed. Otherwise this is empty.
fn changed_keys(source: &SourceRef, now: &Reading, before: &[Fetched]) -> BTreeSet<String> {
    let earlier = before.iter().find(|(candidate, _)| candidate == source).map(|(_, found)| found);
    match (now.found(source), earlier, now.0.get(source).map(|observed| &observed.followed.keys)) {
        (Some(data), Some(Some(earlier)), Some(followed)) => data.changed_since(earlier, followed),
        (Some(_), None, Some(KeySet::Only(followed))) if followed.len() == 1 => followed.clone(),
        _ => BTreeSet::new(),
    }
}
