//! The names by which people know where a workload stands.

use std::fmt;

use serde::{Serialize, Serializer};

use super::held::HoldKind;
use crate::model::workload::Progress;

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

    pub fn of_hold(hold: HoldKind) -> Self {
        match hold {
            HoldKind::Blocked => Self::Blocked,
            HoldKind::AwaitingApproval => Self::AwaitingApproval,
            HoldKind::AwaitingSync => Self::AwaitingSync,
            _ => Self::Held,
        }
    }

    pub fn of_progress(progress: Progress) -> Self {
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
