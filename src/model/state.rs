//! Where a workload stands, as far as the objects themselves tell. It takes no key and no source.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    group::Group,
    hold::{AWAITING_APPROVAL, AWAITING_SYNC, BLOCKED},
    pending::Pending,
    status::Progress,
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
        if let Some(pending) = Pending::parse(group.holder.marks.pending.as_deref()) {
            let state = match pending.hold.as_str() {
                BLOCKED => Self::Blocked,
                AWAITING_APPROVAL => Self::AwaitingApproval,
                AWAITING_SYNC => Self::AwaitingSync,
                _ => Self::Held,
            };
            return (state, Some(pending.since));
        }
        // A restart is not over at the stamp, but when the old pods are gone.
        let Some(last) = group.restart_under_way(now) else {
            return (if group.stored().record().is_some() { Self::Current } else { Self::Unrecorded }, None);
        };
        let state = match group.progress() {
            Progress::Complete => return (Self::Current, None),
            Progress::AwaitingDeletion => Self::AwaitingDeletion,
            Progress::Rolling => Self::Rolling,
            Progress::AwaitingPromotion => Self::AwaitingPromotion,
            Progress::Failed => Self::Failed,
        };
        (state, Some(last.at))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Unrecorded => "unrecorded",
            Self::Held => "held",
            Self::Blocked => BLOCKED,
            Self::AwaitingApproval => AWAITING_APPROVAL,
            Self::AwaitingSync => AWAITING_SYNC,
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
