//! Where a workload stands, as far as its own record and status tell. A standing checks that against more.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::model::{
    group::{Group, Restart, restart},
    policy::Method,
    record::{HoldKind, Outcome, Phase},
    workload::Progress,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Current,
    /// restamp has yet to adopt it.
    Unrecorded,
    Held,
    Blocked,
    AwaitingApproval,
    AwaitingSync,
    Rolling,
    AwaitingPromotion,
    AwaitingDeletion,
    Failed,
    Stuck,
    /// Its data has changed, and restamp is about to act.
    Settling,
    /// The same, and the API server refuses what restamp sends.
    Failing,
    /// The same, and restamp is not acting.
    Stale,
    MayBeStale,
    /// Whoever looked could not check.
    Unknown,
}

impl State {
    pub const ALL: [Self; 16] = [
        Self::Current,
        Self::Unrecorded,
        Self::Held,
        Self::Blocked,
        Self::AwaitingApproval,
        Self::AwaitingSync,
        Self::Rolling,
        Self::AwaitingPromotion,
        Self::AwaitingDeletion,
        Self::Failed,
        Self::Stuck,
        Self::Settling,
        Self::Failing,
        Self::Stale,
        Self::MayBeStale,
        Self::Unknown,
    ];

    /// The state and, if pods run on old config, since when.
    pub fn of(group: &Group, now: Timestamp) -> (Self, Option<Timestamp>) {
        let of_restart = Self::of_restart(group, now);
        let Some(record) = group.record().filter(|_| of_restart.0 == Self::Current) else { return of_restart };
        let changed = record.timeline.as_ref().and_then(|timeline| Some(timeline.last_change()?.0));
        // A change in place may have passed a canary of pinned config.
        let passed = record.last.as_ref().filter(|last| last.is_in_place() && !last.pinned.is_empty());
        match (record.phase(), record.unseen) {
            _ if record.rolled_back.is_some() => (Self::Held, record.last.as_ref().map(|last| last.at)),
            (phase, _) if phase == Phase::Pending || record.owed => (Self::Settling, changed),
            (Phase::Unchecked | Phase::Releasing, _) => (Self::MayBeStale, changed),
            (_, Some(unseen)) => (Self::MayBeStale, Some(unseen.before)),
            (_, None) => match passed.filter(|_| group.has_old_pods()) {
                Some(last) => (Self::of_progress(group.progress()), Some(last.at)),
                None => of_restart,
            },
        }
    }

    /// The same, by its holds and restarts alone.
    pub fn of_restart(group: &Group, now: Timestamp) -> (Self, Option<Timestamp>) {
        match Restart::of(group, now) {
            None => (if group.record().is_some() { Self::Current } else { Self::Unrecorded }, None),
            Some(Restart::Held(held)) => (Self::of_hold(held.hold), Some(held.since)),
            Some(Restart::Starting(_)) => (Self::Rolling, group.holder.marks.held().map(|held| held.since)),
            Some(Restart::Rolling(last)) => (Self::of_unheld(group, now), Some(last.at)),
        }
    }

    /// That of its last restart, whatever is held behind it.
    pub fn of_unheld(group: &Group, now: Timestamp) -> Self {
        match restart::rolling(group, now) {
            None => Self::Current,
            Some(last) if last.outcome == Some(Outcome::Stuck) => Self::Stuck,
            Some(last) if last.method == Some(Method::Evict) || group.is_evicting() => Self::Rolling,
            Some(last) => Self::of_progress(restart::progress(group, &last)),
        }
    }

    fn of_hold(hold: HoldKind) -> Self {
        match hold {
            HoldKind::Blocked => Self::Blocked,
            HoldKind::AwaitingApproval => Self::AwaitingApproval,
            HoldKind::AwaitingSync => Self::AwaitingSync,
            _ => Self::Held,
        }
    }

    pub(super) fn of_progress(progress: Progress) -> Self {
        match progress {
            Progress::Complete => Self::Current,
            Progress::AwaitingDeletion => Self::AwaitingDeletion,
            Progress::Rolling => Self::Rolling,
            Progress::AwaitingPromotion => Self::AwaitingPromotion,
            Progress::Failed => Self::Failed,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Unrecorded => "unrecorded",
            Self::Held => "held",
            Self::Blocked => "blocked",
            Self::AwaitingApproval => "awaiting-approval",
            Self::AwaitingSync => "awaiting-sync",
            Self::Rolling => "rolling",
            Self::AwaitingPromotion => "awaiting-promotion",
            Self::AwaitingDeletion => "awaiting-deletion",
            Self::Failed => "failed",
            Self::Stuck => "stuck",
            Self::Settling => "settling",
            Self::Failing => "failing",
            Self::Stale => "stale",
            Self::MayBeStale => "may-be-stale",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
