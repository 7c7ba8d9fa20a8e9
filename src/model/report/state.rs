//! Where a workload stands, as far as its own record and status tell. A standing checks that against more.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::model::{
    group::{Group, progress},
    policy::Method,
    record::History,
    restart::{HoldKind, Outcome},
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

    /// The state and, if pods run on old config, since when. The metrics and the command line both start from this.
    pub fn of(group: &Group, now: Timestamp) -> (Self, Option<Timestamp>) {
        let Some(record) = group.record() else { return (Self::Unrecorded, None) };
        let restarts = &record.restarts;
        let (held, last) = (restarts.held(), restarts.last());
        let histories = || record.sources.values().map(|entry| &entry.history);
        let changed = histories().filter(|history| history.has_changed()).filter_map(History::last_change).min();
        // Pods that were replaced in place have stayed in their revision, so a canary of pinned config goes on.
        let has_passed_a_canary =
            last.is_some_and(|last| last.is_in_place() && !last.pinned.is_empty()) && group.has_old_pods();

        if group.receipt().is_some() {
            (Self::Rolling, held.map(|held| held.since))
        } else if let Some(held) = held {
            (Self::of_hold(held.hold), Some(held.since))
        } else if let Some(active) = progress::active(group, now) {
            (Self::of_last_restart(group, now), Some(active.at))
        } else if record.rolled_back.is_some() && group.aborted().is_none() {
            (Self::Held, last.map(|last| last.at))
        } else if record.has_pending_change() || restarts.is_restart_due() {
            (Self::Settling, changed)
        } else if restarts.is_check_due() {
            (Self::MayBeStale, changed)
        } else if let Some((_, until)) = histories().find_map(|history| history.doubts().next()) {
            (Self::MayBeStale, until.or(changed))
        } else if has_passed_a_canary {
            (Self::of_progress(group.progress()), last.map(|last| last.at))
        } else {
            (Self::Current, None)
        }
    }

    /// That of its last restart, whatever is held behind it.
    pub fn of_last_restart(group: &Group, now: Timestamp) -> Self {
        match progress::active(group, now) {
            None => Self::Current,
            Some(last) if last.outcome == Some(Outcome::Stuck) => Self::Stuck,
            Some(last) if last.method == Some(Method::Evict) || group.is_evicting() => Self::Rolling,
            Some(last) => Self::of_progress(progress::of(group, &last)),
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
