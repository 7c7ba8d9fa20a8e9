//! What earlier releases stored, in today's terms. No other file knows their shapes.
//!
//! | Stored as | Becomes |
//! |---|---|
//! | `pending` alone (0.1.0) | `held` |
//! | `held` without `for` | `for`, from its words |
//! | `owed`, `evicting`, `last.over`, `timeline.phase` | `next` and `last.step` |
//! | `timeline`, of all sources together | A history for each source that it names |
//! | `unseen` | A doubt in the history of each source |
//! | A receipt for the record's exact text | A receipt that holds for as long as that text stays |

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{
    Deserialize,
    de::{IgnoredAny, value::StrDeserializer},
};

use super::{
    doubt::Doubt,
    history::{Data, History, Period},
    stored::Record,
};
use crate::model::{
    field,
    restart::{Due, Event, Eviction, HeldFor, HeldRestart, HoldKind},
    source::{Checksum, ConfigHash, SourceRef},
    time::{SECOND, after},
};

/// The fields of a record that are no longer written.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Earlier {
    #[serde(deserialize_with = "field::if_known")]
    owed: bool,
    #[serde(deserialize_with = "field::if_known")]
    last: Last,
    #[serde(deserialize_with = "field::if_known")]
    held: Held,
    #[serde(deserialize_with = "field::if_known")]
    timeline: Option<Timeline>,
    #[serde(deserialize_with = "field::if_known")]
    evicting: Option<Eviction>,
    #[serde(deserialize_with = "field::if_known")]
    unseen: Option<Unseen>,
}

#[derive(Default, Deserialize)]
struct Last {
    over: bool,
}

#[derive(Default, Deserialize)]
struct Held {
    r#for: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Timeline {
    earlier: Vec<Span>,
    latest: Span,
    cause: BTreeSet<SourceRef>,
    phase: Option<String>,
}

/// A time during which the sources certainly had one hash.
#[derive(Deserialize)]
struct Span {
    hash: u32,
    /// Its hash before a release changed which sources are followed.
    was: Option<u32>,
    /// The first second that is certainly its own.
    from: Option<Timestamp>,
    until: Option<(Timestamp, IgnoredAny)>,
}

#[derive(Deserialize)]
struct Unseen {
    before: Timestamp,
    why: String,
    #[serde(default)]
    replacing: bool,
}

impl Earlier {
    pub fn convert(self, mut record: Record, pending: Option<&str>) -> Record {
        let held = match record.restarts.held() {
            Some(held) => self.held.r#for.is_none().then(|| with_purpose(held.clone())),
            None => pending.and_then(hold_in),
        };
        let check = self.timeline.as_ref().and_then(|timeline| match timeline.phase.as_deref()? {
            "releasing" => Some(Due::CheckAfterRelease),
            "unchecked" => Some(Due::Check),
            _ => None,
        });
        // An eviction lifts a hold when it begins, so a hold that is stored beside it must come after.
        let held = held.or_else(|| record.restarts.held().cloned().filter(|_| self.evicting.is_some()));
        let evicting_since = self.evicting.as_ref().map(|eviction| eviction.since);
        let events = [
            self.last.over.then_some(Event::Overtaken),
            self.evicting.map(Event::EvictionBegan),
            held.map(Event::Held),
            self.owed.then_some(Due::Restart).or(check).map(Event::BecameDue),
        ];
        record = record.advanced(events.into_iter().flatten(), Timestamp::MIN);

        if let Some(timeline) = &self.timeline {
            timeline.split_among_sources(&mut record);
        }
        // An eviction with no timeline was of every pod.
        if let Some(since) = evicting_since.filter(|_| self.timeline.is_none()) {
            record.sources.values_mut().for_each(|entry| entry.begin_history(after(since, -SECOND)));
        }
        if self.owed && self.timeline.is_none() {
            record = record.with_all_pods_stale(Timestamp::MIN);
        }
        if let Some(Unseen { before, why, replacing }) = self.unseen {
            record = record.with_doubt(&Doubt::Other(why), after(before, -SECOND));
            record.histories().filter(|_| replacing).for_each(History::note_replacing);
        }
        record
    }
}

impl Timeline {
    /// It does not say which source changed when. So each that it names gets all its periods, with the record's own
    /// digest for those that had the record's hash.
    fn split_among_sources(&self, record: &mut Record) {
        let restarted = record.restarts.last().map(|last| last.at);
        // With a change pending, the record has what was there at its last restart, or else from the start.
        let at_restart = self.earlier.iter().rfind(|span| span.from <= restarted.map(|at| after(at, SECOND)));
        let pending = at_restart.or(self.earlier.first()).filter(|_| self.phase.as_deref() == Some("pending"));
        let recorded = pending.unwrap_or(&self.latest).hash;

        let changed =
            record.sources.iter_mut().filter(|(source, it)| self.cause.contains(source) && it.snapshot.is_none());
        for (_, entry) in changed {
            let (mut history, mut ended) = (History::default(), None);
            for span in self.earlier.iter().chain([&self.latest]) {
                let since = span.from.map(|from| after(from, -SECOND)).or(ended);
                if history.is_empty() && since.is_some() {
                    history = History::outdated();
                } else if ended < since {
                    history.push(Period::new(ended, Data::Changing), MAX_PERIODS);
                }
                let is_recorded = span.hash == recorded || span.was == Some(recorded);
                let mut period =
                    Period::new(since, if is_recorded { Data::of(entry.digest) } else { Data::Digest(span.hash) });
                period.names = entry.names.filter(|_| is_recorded);
                history.push(period, MAX_PERIODS);
                ended = span.until.map(|(second, _)| second);
            }
            entry.history = history;
        }
    }
}

const MAX_PERIODS: usize = 16;

/// A period from a timeline has the hash of all the sources that are not pinned, and no digest of its own source. Only
/// when the sources have that hash again does it show which `data` that was.
pub fn recognise(history: &mut History, unpinned_hash: ConfigHash, data: Data, names: Option<u32>) {
    if history.has(Data::Digest(unpinned_hash.short())) {
        history.rename(Data::Digest(unpinned_hash.short()), data, names);
    }
}

/// The hold that a `pending` line describes.
pub fn hold_in(line: &str) -> Option<HeldRestart> {
    // Only the reason can quote an owner's text, so it is whatever the other parts leave.
    let (hash, rest) = line.split_once(" | ")?;
    let (change, rest) = rest.split_once(" | ")?;
    let (rest, next) = rest.rsplit_once(" | ")?;
    let (rest, since) = rest.rsplit_once(" | ")?;
    let (hold, reason) = rest.split_once(": ")?;
    Some(with_purpose(HeldRestart {
        method: None,
        hash: hash.parse().ok()?,
        hold: HoldKind::deserialize(StrDeserializer::<serde::de::value::Error>::new(hold)).ok()?,
        held_for: HeldFor::Change,
        since: since.strip_prefix("since ")?.parse().ok()?,
        next_attempt: next.strip_prefix("next attempt ")?.parse().ok(),
        stage: None,
        stage_of: None,
        change: change.to_owned(),
        reason: reason.to_owned(),
    }))
}

/// Those releases gave the missing source as the change too, if nothing else had changed.
fn with_purpose(held: HeldRestart) -> HeldRestart {
    let is_only_missing = held.hold == HoldKind::Blocked && held.reason.contains(&held.change);
    HeldRestart { held_for: if is_only_missing { HeldFor::MissingSource } else { HeldFor::Change }, ..held }
}

/// What a receipt of theirs has for this record.
pub(super) fn record_in_receipt(text: Option<&str>) -> Checksum {
    Checksum::of(text.unwrap_or_default())
}
