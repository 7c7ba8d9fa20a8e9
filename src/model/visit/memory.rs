//! What the leader remembers of a workload between visits. It can be lost at any moment: it only saves
//! requests, keeps Events from repeating, lets them name keys, and mends what would otherwise get a warning.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    last_write::LastWrite,
    pace::Pace,
    reported::Reported,
    tracking::{EvictionLook, Tracking},
};
use crate::model::{
    decide::{Decision, Fetched, Histories, Reading, Watched},
    group::Member,
    policy::{Method, Unpinned},
    record::{Marks, Receipt, Record},
    restart::{Due, Eviction, Restart},
    schedule::Settling,
    source::{Checksum, SourceRef},
    time::{after, is_within},
};

/// A source that flaps under a hold must not make `pending` flap as fast.
const PENDING_PACE: SignedDuration = SignedDuration::from_secs(2);

/// Every followed workload has one, so what a workload at rest has no use for is boxed.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    attempt: Option<Box<Attempt>>,
    /// The sources as they were when they last agreed with the record.
    pub(super) baseline: Box<[Fetched]>,
    /// The latest write in their last reading.
    last_written: Option<Timestamp>,
    /// The histories of a change that is settling, and what they go on from in the record.
    unsaved: Option<Box<(Checksum, Histories)>>,
    pub(super) versions: Versions,
    pub(super) tracking: Option<Box<Tracking>>,
    was_healthy: bool,
    /// When half of its pods last became unavailable, with no restart on trial.
    pub(super) faltered: Option<Timestamp>,
    /// When the pods are next worth a list for a stage that waits for them.
    pub(super) next_gate: Option<Timestamp>,
    pub(super) eviction: Option<Box<EvictionLook>>,
    pub(super) last_write: LastWrite,
    /// The holder when it was last seen with a record. Usually the cache has this same view.
    pub(super) recorded: Option<Arc<Member>>,
    pub(super) witnessing: Pace,
    pub(super) pin_trial: Option<Box<Trial>>,
    pub(super) missed_pins: Option<Box<MissedPins>>,
    /// Since when its holder has listed a Rollout that has yet to exist.
    pub(super) awaits_referrer: Option<Timestamp>,
    /// Which settings the group had a value for at the last visit.
    pub(super) settings: Option<Checksum>,
    pending_written: Timestamp,
    pub(super) reported: Reported,
}

/// A pod that comes, goes or loses its readiness changes its group's status, and so its version. While that stays the
/// same, the pods are not listed again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Versions {
    /// When no restart was last due.
    pub at_rest: Option<u64>,
    /// When some pod was last known to be from before any change that is due.
    pub stale: Option<u64>,
    /// When the pods were last listed in vain, for a stall or for a doubt.
    pub listed: Option<u64>,
    /// When no pod was last left in the way of an automatic undo.
    pub cleared: Option<u64>,
}

/// How far the attempts at the restart that is due have got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Attempt {
    pub settling: Option<Settling>,
    /// How the last one failed, if it did.
    pub failure: Option<Failure>,
    /// When one last came back without its stamp.
    pub stamp_dropped: Option<Timestamp>,
    /// Since when there has been a hold that could not be written.
    pub unwritten_since: Option<Timestamp>,
    /// The rerun that this leader has begun, and has yet to create the Job for.
    pub job_to_create: Option<Receipt>,
}

/// What came of trying whether some sources can be pinned.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub at: Timestamp,
    pub sources: Vec<SourceRef>,
    pub refused: Vec<Unpinned>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Refused,
    Unanswered,
}

/// What the leader keeps in mind while a group has pods that missed their pins.
#[derive(Clone, Debug, Default)]
pub(super) struct MissedPins {
    /// The group's version, and the latest write to its sources, when they were all last found to have the right data.
    pub harmless: Option<(u64, Timestamp)>,
    /// Those that restamp has set out to replace. Any other may be the replacement of one of them.
    pub replacing: Option<Eviction>,
}

impl Memory {
    /// Most workloads are not followed, and cost no memory.
    pub fn is_worth_keeping(&self) -> bool {
        !self.reported.is_empty() || self.last_write.is_recent()
    }

    /// Whether a restart is due that neither the record nor a hold shows yet.
    pub fn is_settling(&self) -> bool {
        self.attempt().settling.is_some()
    }

    pub(super) fn attempt(&self) -> Attempt {
        self.attempt.as_deref().copied().unwrap_or_default()
    }

    pub(super) fn attempt_mut(&mut self) -> &mut Attempt {
        self.attempt.get_or_insert_default()
    }

    /// Unsaved histories count only for as long as the `stored` record still has what they go on from.
    pub(super) fn watched(&self, stored: Option<&Record>) -> Option<Watched> {
        let unsaved = self.unsaved.as_deref().filter(|(basis, _)| stored.is_some_and(|it| *basis == basis_in(it)));
        Some(Watched { written: self.last_written?, unsaved: unsaved.map(|(_, it)| it.clone()).unwrap_or_default() })
    }

    /// Takes in a reading that has been acted on. `unsaved` is its decision, if the histories in that were not written.
    pub(super) fn note_reading(&mut self, reading: &Reading, unsaved: Option<&Decision>) {
        self.last_written = Some(reading.written());
        self.unsaved = unsaved.map(|Decision { recorded, running, .. }| {
            let histories = running.sources.iter().map(|(source, entry)| (source.clone(), entry.full_history()));
            (basis_in(recorded), histories.collect()).into()
        });
    }

    /// For a workload that is not followed, or no longer.
    pub(super) fn forget_sources(&mut self) {
        let Self { last_write, reported, .. } = std::mem::take(self);
        *self = Self { last_write, reported: reported.about_annotations(), ..Self::default() };
    }

    /// For a visit that finds no restart on trial.
    pub(super) fn note_health(&mut self, is_healthy: bool, now: Timestamp) {
        if std::mem::replace(&mut self.was_healthy, is_healthy) && !is_healthy {
            self.faltered = Some(now);
        }
    }

    /// No restart is due any more, with the sources as `fetched`.
    pub(super) fn note_current(&mut self, fetched: Box<[Fetched]>) {
        (self.baseline, self.attempt) = (fetched, None);
    }

    /// Notes the marks that cannot be written, and says whether that, or the hold in them, has yet to be reported.
    pub(super) fn note_unwritable(&mut self, marks: Option<&Marks>) -> bool {
        self.attempt_mut().unwritten_since = marks.and_then(Marks::held).map(|held| held.since);
        self.reported.note_unwritable(marks)
    }

    pub(super) fn note_write(&mut self, before: &Member, written: &Arc<Member>, now: Timestamp) {
        if written.marks.pending.is_some() && written.marks.pending != before.marks.pending {
            self.pending_written = now;
        }
        self.last_write.note(before, written, now);
        self.recorded = Some(written.clone()).filter(|written| written.marks.record.is_some());
    }

    /// When a hold may next be rewritten for a new hash alone.
    pub(super) fn quiet_until(&self, now: Timestamp) -> Timestamp {
        if is_within(self.pending_written, PENDING_PACE, now) { after(self.pending_written, PENDING_PACE) } else { now }
    }

    /// The marks to put back, if a write has left the pods as they were and the record untrue. It may have
    /// dropped the record, with no webhook to see that. Or it was a restart, and another webhook dropped the stamp.
    pub(super) fn marks_to_restore(&mut self, holder: &Member, now: Timestamp) -> Option<Marks> {
        let pods = |it: &Member| (it.workload.uid.clone(), it.workload.template_id, it.marks.stamp.clone());
        let known =
            self.recorded.as_ref().filter(|it| it.marks.record != holder.marks.record && pods(it) == pods(holder))?;
        if holder.marks.record.is_some() {
            let (before, after) = (known.marks.stored().record()?, holder.marks.stored().record()?);
            let is_new =
                |last: &Restart| before.restarts.last().is_none_or(|it| last.id() != it.id() && last.at >= it.at);
            // Under `in-place`, a release moves the record with no stamp.
            let was_stamped = after.sources != before.sources && after.restarts.next() != Some(Due::CheckAfterRelease);
            after
                .restarts
                .last()
                .filter(|it| it.method == Some(Method::Rollout) && !it.undo && is_new(it) && was_stamped)?;
            self.attempt.get_or_insert_default().stamp_dropped = Some(now);
        }
        let Marks { requested, restart_at, .. } = holder.marks.clone();
        Some(Marks { requested, restart_at, ..known.marks.clone() })
    }
}

fn basis_in(record: &Record) -> Checksum {
    let entries: Vec<_> = record.sources.values().map(|entry| (entry.digest, &entry.history)).collect();
    Checksum::of(&format!("{entries:?}"))
}
