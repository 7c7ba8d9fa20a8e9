//! Where a workload stands, as far as the objects themselves tell. It takes no key and no source.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::model::{
    group::{Group, Restart},
    record::HoldKind,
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
}

impl State {
    pub const ALL: [Self; 10] = [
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
    ];

    /// The state and, if pods run on old config, since when.
    pub fn of(group: &Group, now: Timestamp) -> (Self, Option<Timestamp>) {
        match Restart::of(group, now) {
            None => (if group.record().is_some() { Self::Current } else { Self::Unrecorded }, None),
            Some(Restart::Held(held)) => (Self::of_hold(held.hold), Some(held.since)),
            Some(Restart::Starting(_)) => (Self::Rolling, group.holder.marks.held().map(|held| held.since)),
            Some(Restart::Rolling(last)) => (Self::of_progress(group.progress()), Some(last.at)),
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

    fn of_progress(progress: Progress) -> Self {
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
