//! Entering a change in the timeline. Each span is cut to what is certain, so a pod that is in doubt counts as stale.

use jiff::{SignedDuration, Timestamp};

use super::reading::Reading;
use crate::model::{
    record::{End, Span, Timeline},
    source::{ConfigHash, SourceRef},
    time::{after, next_whole_second, whole_second},
};

/// A removal leaves no time on its source. It is taken to be this much older than the visit that finds it.
const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(10);

/// What a leader has seen of the sources, and the record does not say.
#[derive(Clone, Debug)]
pub struct Recollection {
    /// Of its last reading.
    pub hash: ConfigHash,
    /// The latest write in that reading.
    pub written: Timestamp,
    /// A timeline that has not been worth a write so far.
    pub timeline: Option<Box<Timeline>>,
}

/// The data is no longer that of the timeline's latest span.
pub(super) struct Change<'a> {
    pub reading: &'a Reading,
    pub hash: ConfigHash,
    /// If that span was the record's: the sources that differ from it, and whether their times cover the change.
    pub from_record: Option<(&'a [SourceRef], bool)>,
    /// If the leader saw that span's value last: the latest write that it had seen then.
    pub watched_since: Option<Timestamp>,
    pub now: Timestamp,
}

impl Change<'_> {
    pub fn enter(&self, timeline: &mut Timeline) {
        let Self { reading, hash, now, .. } = *self;
        let keys = reading.key_names();
        let is_dated = self.from_record.map_or(keys.is_some() && keys == timeline.latest.keys, |(_, dated)| dated);
        let from = next_whole_second(if is_dated { reading.written() } else { reading.written().max(now) });
        let next = Span { hash: hash.short(), was: None, keys, from: Some(from), until: None };
        timeline.push(self.end(&timeline.latest), next);
    }

    fn end(&self, span: &Span) -> End {
        let Self { reading, now, .. } = *self;
        let first_write = self.from_record.map(|(changed, _)| {
            let found = || changed.iter().map(|source| reading.found(source));
            let written = found().map(|it| it.map(|it| it.written)).min().flatten().unwrap_or_default();
            End(written, found().map(|it| it.map_or(0, |it| it.version)).min().unwrap_or(0))
        });
        let is_dated = self.from_record.is_some_and(|(_, dated)| dated);
        match self.watched_since.filter(|_| !is_dated) {
            None => first_write.unwrap_or(End(span.from.unwrap_or_default(), 0)),
            Some(seen) => {
                let found = reading.0.values().filter_map(|observed| observed.found.as_ref());
                let first_since = found.filter(|it| it.written > seen).map(|it| (it.written, it.version)).min();
                let guess = (after(whole_second(now), -LONGEST_LAG).max(seen), reading.version());
                let (second, version) = first_since.unwrap_or(guess);
                End(second, version)
            }
        }
    }
}
