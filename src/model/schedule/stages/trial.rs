//! What a workload's restart says to those that have yet to get the same change.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    group::{Group, progress},
    policy::Policy,
    record::Record,
    restart::{Step, Trouble},
    source::SourceRef,
    time::{after, is_within},
    workload::Progress,
};

/// A workload that has given no verdict by then makes way for the next. One that comes later still counts.
pub const PATIENCE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Rolling,
    /// It has gone as far as it goes by itself, and its pods have yet to be seen steady for the pause.
    Pausing,
    Passed,
    /// The same for a canary that awaits its promotion, and so has only some of the pods.
    CanaryPassed,
    /// The look has found no new pod, as at a pause before the first canary.
    NoPods,
    Failed,
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tried {
    /// When the workload first got this content.
    pub at: Timestamp,
    pub verdict: Verdict,
    /// Whether it has reached every pod.
    pub has_ended: bool,
}

impl Tried {
    /// Of the last restart in `record`, as far as that and the status tell.
    pub fn of(group: &Group, policy: &Policy, record: &Record, source: &SourceRef, now: Timestamp) -> Option<Self> {
        let (last, active) = (record.restarts.last()?, progress::active(group, now));
        let has_gone_wrong = last.has_failing_pods() || (last.outcome.is_some() && last.step != Step::Ended);
        let is_to_blame = last.answers_for(source) && last.trouble.as_ref().is_none_or(Trouble::counts);
        let has_no_pods = group.id().kind.is_batch() || group.count(|status| status.replicas) == 0;
        // Past its deadline, a rollout whose pods never start may count as over. That must let nobody go.
        let is_baking_or_done = last.step == Step::Ended && (last.bakes_until.is_some() || !last.is_on_trial());
        let has_ended = is_baking_or_done && group.is_healthy();
        let verdict = match active.as_ref().map(|active| progress::of(group, active)) {
            _ if has_no_pods || last.undo => Verdict::Inconclusive,
            _ if has_gone_wrong && is_to_blame => Verdict::Failed,
            _ if has_gone_wrong => Verdict::Inconclusive,
            _ if has_ended && !last.is_on_trial() && policy.bake >= policy.staging.pause => Verdict::Passed,
            _ if has_ended => Verdict::Pausing,
            Some(Progress::AwaitingPromotion) => Verdict::Pausing,
            Some(Progress::AwaitingDeletion) if !group.is_evicting() => Verdict::Inconclusive,
            _ if group.paused().is_some() => Verdict::Inconclusive,
            _ => Verdict::Rolling,
        };
        Some(Self { at: last.at, verdict, has_ended: has_ended || has_no_pods })
    }

    /// For content that has been undone here, by whomever. If the good config fails too, that says nothing of it.
    pub fn undone(record: &Record, now: Timestamp) -> Self {
        let last = record.restarts.last();
        let is_excused = last.is_some_and(|last| last.undo && last.has_failing_pods());
        let verdict = if is_excused { Verdict::Inconclusive } else { Verdict::Failed };
        Self { at: last.map_or(now, |last| last.at), verdict, has_ended: false }
    }

    /// With what a look at the pods has shown before.
    #[must_use]
    pub(super) fn recalling(self, earlier: Self) -> Self {
        let still_stands = match earlier.verdict {
            Verdict::Passed => self.verdict != Verdict::Failed,
            Verdict::CanaryPassed | Verdict::NoPods => {
                self.verdict == Verdict::Pausing && self.has_ended == earlier.has_ended
            }
            _ => false,
        };
        if still_stands { Self { verdict: earlier.verdict, ..self } } else { self }
    }

    pub fn is_recent(self, now: Timestamp) -> bool {
        is_within(self.at, PATIENCE, now)
    }

    pub fn is_undecided(self) -> bool {
        matches!(self.verdict, Verdict::Rolling | Verdict::Pausing)
    }

    /// Until when others wait for its verdict, if they do.
    pub(super) fn is_awaited_until(self, now: Timestamp) -> Option<Timestamp> {
        (self.is_undecided() && self.is_recent(now)).then(|| after(self.at, PATIENCE))
    }
}
