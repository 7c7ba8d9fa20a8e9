//! What a look at a restart can find.

use jiff::Timestamp;

use crate::model::restart::{Excuse, Outcome, Trouble};

/// A time is when the answer may change with no change to any pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// Nothing is wrong so far.
    Undecided(Option<Timestamp>),
    Passed,
    /// The config is to blame. The text says which pods fail, and how.
    Failed(Outcome, String),
    Inconclusive(Outcome, String, Excuse),
    /// The verdict in the record stands.
    StillFailing(Option<Timestamp>),
}

impl Health {
    /// As the record stores it.
    pub fn trouble(self) -> Option<(Outcome, Trouble)> {
        let (outcome, what, excuse) = match self {
            Self::Failed(outcome, what) => (outcome, what, None),
            Self::Inconclusive(outcome, what, excuse) => (outcome, what, Some(excuse)),
            Self::Undecided(_) | Self::Passed | Self::StillFailing(_) => return None,
        };
        Some((outcome, Trouble { what, excuse, not_undone: None }))
    }
}
