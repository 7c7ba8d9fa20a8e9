//! What the leader remembers of a workload between visits. It can be lost at any moment: it only saves
//! requests, keeps Events from repeating, and lets them name keys.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    decide::Fetched,
    group::restart::Completion,
    record::{LastRestart, Marks, Receipt},
    schedule::Settling,
    source::Checksum,
    time::after,
};

/// How long the cache may still show a record that the controller has replaced.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(2);
/// A source that flaps under a hold must not make `pending` flap as fast.
const PENDING_PACE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub(super) settling: Option<Settling>,
    /// The sources as they were when they last agreed with the record.
    pub(super) baseline: Box<[Fetched]>,
    pub(super) completion: Completion,
    /// When a hold may next be rewritten for a new hash alone.
    pub(super) quiet_until: Timestamp,
    /// The rerun that this leader has begun, and has yet to create the Job for.
    pub(super) job_to_create: Option<Receipt>,
    /// The last restart that has been reported. `None` until the first visit.
    reported_restart: Option<Checksum>,
    reported_problems: Option<Checksum>,
    /// A record that the controller has replaced, and until when the cache may still show it.
    replaced: Option<(Checksum, Timestamp)>,
}

impl Memory {
    /// Most workloads are not followed, and cost no memory.
    pub fn is_worth_keeping(&self) -> bool {
        self.reported_restart.is_some() || self.reported_problems.is_some()
    }

    /// For a workload that is not followed, or no longer.
    pub(super) fn forget_sources(&mut self) {
        *self = Self { reported_problems: self.reported_problems, ..Self::default() };
    }

    /// Notes these problems, and says whether they differ from the last ones.
    pub(super) fn note_problems(&mut self, problems: &[String]) -> bool {
        let now = (!problems.is_empty()).then(|| Checksum::of(&problems.join("\n")));
        std::mem::replace(&mut self.reported_problems, now) != now
    }

    /// Notes a record's last restart, and says whether that has begun since the previous visit.
    pub(super) fn note_restart(&mut self, last: Option<&LastRestart>) -> bool {
        let now = last.map_or_else(|| Checksum::of(""), LastRestart::id);
        self.reported_restart.replace(now).is_some_and(|before| before != now)
    }

    pub(super) fn note_write(&mut self, before: &Marks, written: &Marks, now: Timestamp) {
        if written.pending.is_some() && written.pending != before.pending {
            self.quiet_until = after(now, PENDING_PACE);
        }
        if written.record != before.record {
            self.replaced = Some((before.record_checksum(), after(now, WATCH_LAG)));
        }
    }

    /// If these marks are from before the controller's own last write: until when to wait for the watch.
    pub(super) fn awaits_watch(&mut self, marks: &Marks, now: Timestamp) -> Option<Timestamp> {
        self.replaced = self.replaced.filter(|(record, until)| *record == marks.record_checksum() && now < *until);
        self.replaced.map(|(_, until)| until)
    }
}
