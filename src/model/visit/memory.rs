//! What the leader remembers of a workload between visits. It can be lost at any moment: it only saves
//! requests, keeps Events from repeating, lets them name keys, and mends what would otherwise get a warning.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{last_write::LastWrite, pace::Pace, vigil::Vigil};
use crate::model::{
    decide::{Decision, Fetched, Reading, Recollection},
    group::{Group, Member, restart::Completion},
    policy::{Method, Unpinned},
    record::{LastRestart, Marks, Phase, Receipt},
    schedule::Settling,
    source::{Checksum, SourceRef},
    time::{after, is_future, is_within},
};

/// A source that flaps under a hold must not make `pending` flap as fast.
const PENDING_PACE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub(super) settling: Option<Settling>,
    /// The sources as they were when they last agreed with the record.
    pub(super) baseline: Box<[Fetched]>,
    /// Their last reading, with its latest resource version and, if it has a timeline, what that goes on from.
    seen: Option<(Recollection, u64, Option<Checksum>)>,
    /// The group's version when no restart was last due.
    pub(super) quiet_at: Option<u64>,
    pub(super) completion: Completion,
    pub(super) vigil: Option<Vigil>,
    /// When, and how long to leave it before the next look.
    pub(super) looked_at_eviction: (Timestamp, SignedDuration),
    /// A revert may have left strays, and that has been said.
    pub(super) cannot_list_pods: bool,
    pub(super) last_write: LastWrite,
    /// The holder when it was last seen with a record. Usually the cache has this same view.
    pub(super) recorded: Option<Arc<Member>>,
    /// The group's version when its pods were last known to be from before any change that is due.
    pub(super) stale_at: Option<u64>,
    pub(super) witnessing: Pace,
    /// The group's version when its pods were last listed in vain, for a stall or for a doubt.
    pub(super) listed_at: Option<u64>,
    /// The rerun that this leader has begun, and has yet to create the Job for.
    pub(super) job_to_create: Option<Receipt>,
    /// When a restart last came back without its stamp.
    pub(super) stamp_dropped: Option<Timestamp>,
    /// How the last attempt at a restart failed, if it did.
    pub(super) failure: Option<Failure>,
    pub(super) unwritten_since: Option<Timestamp>,
    pub(super) reported_overflow: bool,
    pub(super) pin_trial: Option<Box<Trial>>,
    /// Which settings the group had a value for at the last visit.
    pub(super) settings: Option<Checksum>,
    reported_unpinned: Option<Checksum>,
    pending_written: Timestamp,
    /// `None` until the first visit.
    reported_restart: Option<Noted>,
    reported_problems: Option<Checksum>,
    reported_unwritable: Option<Checksum>,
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

#[derive(Clone, Copy, Debug)]
struct Noted {
    id: Checksum,
    /// When it began or, if it is dated later, when this leader first saw it.
    at: Timestamp,
}

impl Memory {
    /// Most workloads are not followed, and cost no memory.
    pub fn is_worth_keeping(&self) -> bool {
        let has_reported = self.reported_problems.or(self.reported_unwritable).is_some();
        self.reported_restart.is_some() || has_reported || self.last_write.is_recent()
    }

    /// Whether a restart is due that neither the record nor a hold shows yet.
    pub fn is_settling(&self) -> bool {
        self.settling.is_some()
    }

    /// A timeline counts only for as long as the record still has what it goes on from.
    pub(super) fn recollection(&self, group: &Group) -> Option<Recollection> {
        let (recollection, _, basis) = self.seen.as_ref()?;
        let timeline = recollection.timeline.clone().filter(|_| *basis == Some(basis_in(&group.holder.marks)));
        Some(Recollection { timeline, ..*recollection })
    }

    /// Whether some source has been written since the last reading. A cache that is behind cannot show that.
    pub(super) fn is_older_than(&self, reading: &Reading) -> bool {
        self.seen.as_ref().is_some_and(|(_, version, _)| *version < reading.version())
    }

    /// Takes in a reading that has been acted on, and the marks that the holder has afterwards.
    pub(super) fn note_reading(&mut self, reading: &Reading, decision: &Decision, marks: &Marks) {
        let is_unstored = decision.rebased.timeline != decision.recorded.timeline
            && marks.stored().record().is_some_and(|record| record == decision.recorded);
        let timeline = decision.rebased.timeline.clone().filter(|_| is_unstored).map(Box::new);
        let basis = timeline.is_some().then(|| basis_in(marks));
        let recollection = Recollection { hash: decision.unpinned_hash, written: reading.written(), timeline };
        self.seen = Some((recollection, reading.version(), basis));
    }

    /// For a workload that is not followed, or no longer.
    pub(super) fn forget_sources(&mut self) {
        let Self { last_write, reported_problems, reported_unwritable, .. } = std::mem::take(self);
        *self = Self { last_write, reported_problems, reported_unwritable, ..Self::default() };
    }

    /// No restart is due any more, with the sources as `fetched`.
    pub(super) fn note_current(&mut self, fetched: Box<[Fetched]>) {
        self.baseline = fetched;
        (self.settling, self.failure, self.unwritten_since, self.stamp_dropped) = Default::default();
    }

    /// Notes these problems, and says whether they differ from the last ones.
    pub(super) fn note_problems(&mut self, problems: &[String]) -> bool {
        let now = (!problems.is_empty()).then(|| Checksum::of(&problems.join("\n")));
        std::mem::replace(&mut self.reported_problems, now) != now
    }

    /// The same for sources that go without a pin. A refusal's own words may differ each time, and do not count.
    pub(super) fn note_unpinned(&mut self, unpinned: &[Unpinned]) -> bool {
        let kinds: Vec<_> = unpinned.iter().map(|it| (&it.source, std::mem::discriminant(&it.why))).collect();
        let now = (!kinds.is_empty()).then(|| Checksum::of(&format!("{kinds:?}")));
        std::mem::replace(&mut self.reported_unpinned, now) != now
    }

    /// Notes the marks that cannot be written, and says whether that or the hold in them is news.
    pub(super) fn note_unwritable(&mut self, marks: Option<&Marks>) -> bool {
        self.unwritten_since = marks.and_then(Marks::held).map(|held| held.since);
        let now = marks.map(|marks| Checksum::of(&format!("{:?}", marks.held().map(|held| (held.hash, held.hold)))));
        std::mem::replace(&mut self.reported_unwritable, now) != now
    }

    /// Notes a record's last restart, and says whether that has begun since the previous visit. One that is
    /// older than the last has come back with a restore.
    pub(super) fn note_restart(&mut self, last: Option<&LastRestart>, now: Timestamp) -> bool {
        let (id, at) = last.map_or_else(|| (Checksum::of(""), Timestamp::MIN), |last| (last.id(), last.at.min(now)));
        let before = self.reported_restart.map(|before| Noted { at: before.at.min(now), ..before });
        self.reported_restart = before.filter(|before| before.id == id).or(Some(Noted { id, at }));
        last.is_some() && before.is_some_and(|before| before.id != id && !is_future(before.at, at))
    }

    /// A restart that is dated in the future counts from when it was first seen. The record stays as it is,
    /// since the clock that is wrong may be this one.
    pub(super) fn redated(&self, last: &LastRestart, now: Timestamp) -> LastRestart {
        let seen = self.reported_restart.filter(|_| is_future(last.at, now));
        LastRestart { at: seen.map_or(last.at, |seen| seen.at), ..last.clone() }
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
            let is_new = |last: &LastRestart| before.last.as_ref().is_none_or(|earlier| is_after(last, earlier));
            // Under `in-place`, a release moves the record with no stamp.
            let was_stamped = after.sources != before.sources && after.phase() != Phase::Releasing;
            after
                .last
                .filter(|last| last.method == Some(Method::Rollout) && !last.undo && is_new(last) && was_stamped)?;
            self.stamp_dropped = Some(now);
        }
        let Marks { requested, restart_at, .. } = holder.marks.clone();
        Some(Marks { requested, restart_at, ..known.marks.clone() })
    }
}

/// The data that the record has, and its own timeline.
fn basis_in(marks: &Marks) -> Checksum {
    let record = marks.stored().record();
    let digests: Vec<_> = record.iter().flat_map(|record| record.sources.values().map(|entry| entry.digest)).collect();
    Checksum::of(&format!("{digests:?}{:?}", record.and_then(|record| record.timeline)))
}

fn is_after(restart: &LastRestart, earlier: &LastRestart) -> bool {
    restart.id() != earlier.id() && restart.at >= earlier.at
}
