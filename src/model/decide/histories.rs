//! Bringing each source's history up to a reading.

use jiff::Timestamp;

use super::{
    basis::{Baseline, Histories},
    compare::Comparison,
    reading::Reading,
};
use crate::model::{
    freshness::dating::Look,
    group::Group,
    record::{Data, Doubt, Entry, History, Record, migrate},
    restart::{Due, Event, Step},
    source::{HashingKey, SourceRef},
};

/// What a leader has seen of the sources, and the record does not say.
#[derive(Clone, Debug, Default)]
pub struct Watched {
    /// The latest write in its last reading.
    pub written: Timestamp,
    /// Those that have not been worth a write so far.
    pub unsaved: Histories,
}

pub(super) struct Dated {
    /// With the histories in its running entries.
    pub comparison: Comparison,
    /// The sources that have other data than restamp last saw.
    pub just_changed: Vec<SourceRef>,
    pub events: Vec<Event>,
}

/// One source in a reading.
struct Sighting {
    /// Before this reading.
    history: History,
    data: Data,
    /// It differs from the record.
    is_changed: bool,
    /// It differs from what restamp last saw.
    is_new: bool,
}

pub(super) fn date(
    mut comparison: Comparison,
    baseline: &Baseline,
    group: &Group,
    reading: &Reading,
    key: &HashingKey,
    watched: Option<&Watched>,
    now: Timestamp,
) -> Dated {
    let look = Look { now, watched_since: watched.map(|it| it.written), sources: comparison.running.len() };
    let unpinned_hash =
        key.hash(comparison.today.values().filter(|it| it.snapshot.is_none()).filter_map(|it| it.digest));
    let sightings = comparison.running.iter().zip(comparison.today.values()).map(|((source, running), today)| {
        let is_changed = comparison.changed.contains(source);
        let data = if comparison.is_missing(source) {
            Data::Missing
        } else {
            (if is_changed { today } else { running }).data()
        };
        let mut history = so_far(source, running, is_changed, baseline, watched);
        migrate::recognise(&mut history, unpinned_hash, data, today.names);
        // Every run of a Job reads the config afresh, so there are no pods to tell apart.
        let is_new = !group.id().kind.is_batch() && history.latest().is_some_and(|latest| latest.data != data);
        Sighting { history, data, is_changed, is_new }
    });
    let sightings: Vec<_> = sightings.collect();
    let starts_afresh = sightings.iter().any(|it| it.is_new)
        && watched.is_none_or(|it| it.unsaved.is_empty())
        && do_all_pods_agree(group, &baseline.record);

    let (mut just_changed, mut events) = (Vec::new(), Vec::new());
    let entries = comparison.running.iter_mut().zip(comparison.today.values());
    for (((source, running), today), Sighting { mut history, data, is_changed, is_new }) in entries.zip(sightings) {
        // A pinned source can have a change that is withheld, which its pods do not run.
        if starts_afresh && history.latest().is_some_and(|latest| latest.data == running.data()) {
            history.compact();
        }
        if is_new {
            look.enter(&mut history, data, today, reading.found(source));
            just_changed.push(source.clone());
            if running.snapshot.is_none() && data != Data::Missing && history.has_changed() {
                let is_served_by_kubelets = group.usages().is_some_and(|usages| usages.get(source).is_some());
                if is_changed && running.immutable && is_served_by_kubelets {
                    history.doubt_latest(Doubt::WasImmutable);
                }
                events.push(Event::SourceChanged);
                // It is back to what the record has, so no restart is going to replace the pods that started meanwhile.
                events.extend((!is_changed).then_some(Event::BecameDue(Due::Check)));
            }
        } else if let Some(found) = reading.found(source).filter(|_| is_changed && history.has_changed()) {
            look.confirm(&mut history, found);
        }
        history.clear_if_only(running.data());
        running.history = history;
    }
    Dated { comparison, just_changed, events }
}

/// The history before this reading, in the terms of the `running` entry.
fn so_far(
    source: &SourceRef,
    running: &Entry,
    is_changed: bool,
    baseline: &Baseline,
    watched: Option<&Watched>,
) -> History {
    let Baseline { record, foreign, .. } = baseline;
    let Some(was) = record.sources.get(source).or_else(|| record.departed.get(source)) else {
        return match foreign.get(source).filter(|history| !history.is_empty()).cloned() {
            // Under the new key, its latest data has another digest.
            Some(mut history) => {
                let latest = history.latest().map(|latest| latest.data).filter(|data| data.is_known());
                latest.into_iter().for_each(|latest| history.rename(latest, running.data(), running.names));
                history
            }
            None if record.sources.is_empty() && record.restarts.is_restart_due() && foreign.is_empty() => {
                History::outdated()
            }
            None => running.full_history(),
        };
    };
    let mut history = watched.and_then(|it| it.unsaved.get(source)).cloned().unwrap_or_else(|| was.full_history());
    // With another snapshot the entry describes other content, as after an undo, and not the same by other keys.
    let is_same_content = running.snapshot.is_none() || running.snapshot == was.snapshot;
    if !is_changed && is_same_content && running.data() != was.data() {
        history.rename(was.data(), running.data(), running.names);
    }
    history
}

/// Whether every pod is known to run the record's data.
fn do_all_pods_agree(group: &Group, record: &Record) -> bool {
    let has_completed = record.restarts.last().is_some_and(|last| last.step == Step::Ended && last.outcome.is_none());
    record.unpinned().all(|(_, entry)| !entry.has_pending_change())
        && record.restarts.next().is_none()
        && record.restarts.eviction().is_none()
        && (group.is_rolled_out() || (has_completed && !group.has_old_pods()))
}
