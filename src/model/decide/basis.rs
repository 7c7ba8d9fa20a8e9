//! What a decision has to go on, when the stored record is missing or cannot be compared.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::reading::Reading;
use crate::model::{
    group::{Group, Member},
    policy::Need,
    record::{History, NewerRecord, Record, Rejected, RolledBack, Stored, migrate},
    restart::{Due, Event, HeldFor, HoldKind},
    source::{HashingKey, SourceRef},
    workload::Written,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Record,
    NoRecord,
    Garbage,
    /// A record under another key, whose digests cannot be compared.
    UnknownKey,
}

pub type Histories = BTreeMap<SourceRef, History>;

pub(super) struct Baseline {
    pub basis: Basis,
    /// The stored record if its digests can be compared, or else one with no sources.
    pub record: Record,
    /// Those of a record under another key, whose times are still true. None if they do not show the restart that is due.
    pub foreign: Histories,
}

impl Baseline {
    /// A change that was held stays due, though no digest shows it any more.
    pub fn of(group: &Group, reading: &Reading, key: &HashingKey, now: Timestamp) -> Result<Self, NewerRecord> {
        let holder = &*group.holder;
        let namespace = &holder.id().namespace;
        let mut blank = Record::empty(key.id(namespace));
        let (basis, record, foreign) = match group.stored().clone() {
            Stored::Newer(newer) => return Err(newer),
            Stored::Nothing => (Basis::NoRecord, blank, Histories::new()),
            Stored::Garbage => {
                // The line does not say whether a restart that is blocked is for a change. If it is, that is now a doubt.
                let held = holder
                    .marks
                    .pending
                    .as_deref()
                    .and_then(migrate::hold_in)
                    .filter(|it| it.hold != HoldKind::Blocked && !it.hold.is_rejection());
                let events = held.into_iter().flat_map(|held| [Event::Held(held), Event::BecameDue(Due::Restart)]);
                (Basis::Garbage, blank.advanced(events, now), Histories::new())
            }
            Stored::Record(record) if record.key == blank.key => (Basis::Record, *record, Histories::new()),
            Stored::Record(record) => {
                let is_due = keeps_a_change(&record) && !never_started(holder, &record, reading);
                let changed = record.unpinned().filter(|(_, entry)| entry.has_pending_change());
                let due = Event::DigestsLost(changed.map(|(source, _)| source.clone()).collect());
                let are_of_use = record.has_pending_change() || !(is_due || record.restarts.is_restart_due());
                // There is no telling whether a source has changed since the undo, so what it has now stays out.
                let rejected = |(source, was): (SourceRef, Rejected)| {
                    let digest = reading.found(&source).map(|data| key.digest(namespace, &source, data, &was.keys));
                    (source, Rejected { digest, ..was })
                };
                blank.rolled_back = (record.rolled_back)
                    .map(|it| RolledBack { rejected: it.rejected.into_iter().map(rejected).collect(), ..it });
                (blank.restarts, blank.in_place, blank.good) = (record.restarts, record.in_place, record.good);
                blank.forgeries = record.forgeries;
                let foreign = record
                    .sources
                    .into_iter()
                    .filter(|_| are_of_use)
                    .map(|(source, entry)| (source, entry.history))
                    .collect();
                (Basis::UnknownKey, blank.advanced(is_due.then_some(due), now), foreign)
            }
        };
        Ok(Self { basis, record, foreign })
    }
}

fn keeps_a_change(record: &Record) -> bool {
    record.restarts.held().is_some_and(|held| match held.hold {
        HoldKind::RolledBack => false,
        // A snapshot shows a change under any key, and a restart that is due anyway would get past a halt of that.
        HoldKind::EarlierStage | HoldKind::Halted => record.unpinned().any(|(_, entry)| entry.has_pending_change()),
        _ => held.held_for == HeldFor::Change,
    })
}

/// Pods that were waiting for a source read everything afresh once they start.
fn never_started(holder: &Member, record: &Record, reading: &Reading) -> bool {
    let is_copy = holder.workload.pending_written == Some(Written::Elsewhere);
    reading.0.iter().any(|(source, observed)| {
        let was_absent = record.sources.get(source).is_some_and(|entry| entry.digest.is_none());
        matches!(observed.followed.need, Need::Required(_)) && (was_absent || (is_copy && observed.found.is_none()))
    })
}
