//! How far the latest change to a source has got with one follower. `restamp undo SOURCE` acts on that.

use jiff::Timestamp;

use super::standing::Standing;
use crate::model::{
    group::Group,
    record::Record,
    restart::Restart,
    source::{Pins, SourceRef},
};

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
    /// Its last config change was another, or a return to its last good config.
    Unconcerned,
    Undone,
    /// They have got it in a snapshot, which an undo replaces.
    Pinned,
    Unpinned,
    /// The workload was created after it.
    FromTheStart,
}

impl Reach {
    /// `written` is the time of the source's last write, if it exists.
    pub fn of(group: &Group, standing: &Standing, source: &SourceRef, written: Option<Timestamp>) -> Self {
        let differs = standing.findings.iter().any(|(_, it)| it == source);
        let last = group.record().and_then(|record| Some((record, record.restarts.last()?)));
        let exposure = match last {
            Some((record, last)) if last.sources().any(|it| it == source) => {
                Restarted { group, record, last, source }.exposure(differs, written)
            }
            _ if differs => Exposure::Spared,
            Some((record, last)) if has_taken_over(record, last, source) => Exposure::Pinned,
            None if written.is_some_and(|written| group.created() >= written) => Exposure::FromTheStart,
            _ => Exposure::Unconcerned,
        };
        // A reader with the key obeys a request for a halt before restamp has stored that.
        let is_stored = group.record().is_some_and(|record| record.rejects(source));
        Self { is_due: differs && !(is_stored && standing.undone.contains(source)), exposure }
    }
}

/// Whether a restart for another source has come while a change to this one was on trial, and an undo goes past both.
fn has_taken_over(record: &Record, last: &Restart, source: &SourceRef) -> bool {
    let is_another = |pins: &Pins| pins.get(source).is_some_and(|pin| record.pins().get(source) != Some(pin));
    last.before.as_ref().is_some_and(|before| before.at.is_some() && !last.undo) && record.good_pins().all(is_another)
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
