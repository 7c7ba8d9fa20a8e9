//! How far the latest change to a source has got with one follower. `restamp undo SOURCE` acts on that.

use jiff::Timestamp;

use super::standing::Standing;
use crate::model::{group::Group, record::Record, restart::Restart, source::SourceRef};

/// Both may apply: a follower can have failed on one change, and be waiting for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    /// It has yet to get today's content, and no halt or undo keeps that out.
    pub is_due: bool,
    pub exposure: Exposure,
}

/// What its pods have of the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// They run the content from before it.
    Spared,
    /// It has changed none of their keys, or was a return to the last good config.
    Unconcerned,
    Undone,
    /// They have got it in a snapshot, which an undo replaces.
    Pinned,
    /// They have got it in a snapshot, and other config since. An undo would take back only that.
    Overtaken,
    Unpinned,
    /// The workload was created after it.
    FromTheStart,
}

impl Reach {
    /// `written` is the time of the source's last write, if it exists.
    pub fn of(group: &Group, standing: &Standing, source: &SourceRef, written: Option<Timestamp>) -> Self {
        let differs = standing.finding(source).is_some();
        let last = group.record().and_then(|record| Some((record, record.restarts.last()?)));
        let exposure = match last {
            Some((record, last)) if last.delivers(source) => {
                Restarted { group, record, last, source }.exposure(differs, written)
            }
            _ if differs => Exposure::Spared,
            _ => written.map_or(Exposure::Unconcerned, |written| exposure_by_history(group, source, written)),
        };
        // A reader with the key obeys a request for a halt before restamp has stored that.
        let is_stored = group.record().is_some_and(|record| record.rejects(source));
        Self { is_due: differs && !(is_stored && standing.undone.contains(source)), exposure }
    }
}

/// For a follower that is up to date with the source, and whose last restart was not for it.
fn exposure_by_history(group: &Group, source: &SourceRef, written: Timestamp) -> Exposure {
    let has_got_the_change = |record: &&Record| {
        let history = record.sources.get(source).map(|entry| &entry.history);
        history.is_some_and(|it| it.latest().and_then(|latest| latest.since) >= Some(written) && !it.has_returned())
    };
    let good = group.good().and_then(|good| good.pins.get(source));
    match group.record().filter(has_got_the_change) {
        None if group.created() >= written => Exposure::FromTheStart,
        None => Exposure::Unconcerned,
        Some(record) if !record.is_pinned(source) => Exposure::Unpinned,
        Some(record) if good.is_some_and(|good| record.pins().get(source) != Some(good)) => Exposure::Pinned,
        Some(_) => Exposure::Overtaken,
    }
}

/// A follower whose last restart was for the source, among others or alone.
struct Restarted<'a> {
    group: &'a Group,
    record: &'a Record,
    last: &'a Restart,
    source: &'a SourceRef,
}

impl Restarted<'_> {
    fn exposure(&self, differs: bool, written: Option<Timestamp>) -> Exposure {
        let Self { group, record, last, source } = *self;
        let is_pinned = record.is_pinned(source);
        // Whichever change it has failed on, a halt alone would leave it broken.
        let has_failed = record.failed_on().contains(source) || group.aborted().is_some();
        // A later write has left its keys alone. For a follower of all keys, that write has changed no data.
        let is_for_an_earlier_change = written.is_some_and(|written| last.at < written)
            && record.sources.get(source).is_some_and(|entry| !entry.keys.is_all());
        let is_good = group.good().is_some_and(|good| good.pins.get(source) == record.pins().get(source));
        match (is_pinned, has_failed) {
            _ if last.undo && (is_pinned || differs) => Exposure::Undone,
            (_, false) if differs => Exposure::Spared,
            (_, false) if is_for_an_earlier_change => Exposure::Unconcerned,
            (false, _) => Exposure::Unpinned,
            (true, _) if is_good => Exposure::Unconcerned,
            (true, _) => Exposure::Pinned,
        }
    }
}
