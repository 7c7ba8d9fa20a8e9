//! The settle time: a quiet period that merges nearby changes into one restart.

use jiff::{SignedDuration, Timestamp};

use crate::model::{source::ConfigHash, time::after};

/// Changes that never stop wait this many settle times in all.
const MAX_SETTLES: i32 = 12;

/// A run of changes that has not been acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settling {
    hash: ConfigHash,
    first: Timestamp,
    latest: Timestamp,
}

impl Settling {
    /// A new hash starts the quiet period again, and so does a clock that has stepped back.
    pub fn observe(so_far: Option<Self>, hash: ConfigHash, now: Timestamp) -> Self {
        match so_far.filter(|run| run.latest <= now) {
            Some(run) if run.hash == hash => run,
            Some(run) => Self { hash, latest: now, ..run },
            None => Self { hash, first: now, latest: now },
        }
    }

    pub fn ends(&self, settle: SignedDuration) -> Timestamp {
        after(self.latest, settle).min(after(self.first, Self::longest(settle)))
    }

    pub fn longest(settle: SignedDuration) -> SignedDuration {
        settle.saturating_mul(MAX_SETTLES)
    }
}
