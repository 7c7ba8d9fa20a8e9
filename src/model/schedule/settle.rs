//! The settle time: a quiet period that merges nearby changes into one restart.

use jiff::{SignedDuration, Timestamp};

use crate::model::{annotation::SETTLE, source::ConfigHash, time::after};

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
    /// A reader cannot see `--settle`, and so allows this on top of the workload's own settle time.
    pub const ALLOWANCE: SignedDuration = SignedDuration::from_secs(90);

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

    /// How long a change may take to be held or delivered, before a reader concludes that restamp is not acting.
    pub fn patience_of_a_reader(settle: SignedDuration) -> SignedDuration {
        Self::longest(settle).saturating_add(Self::ALLOWANCE)
    }

    /// For a reader, who can name only a settle time that an annotation sets.
    pub fn explain(settle: SignedDuration) -> String {
        if settle < SignedDuration::from_mins(1) {
            "restamp waits briefly for further changes, then acts".to_owned()
        } else {
            format!("restamp waits {settle:#} for further changes, as {SETTLE} says, then acts")
        }
    }

    fn longest(settle: SignedDuration) -> SignedDuration {
        settle.saturating_mul(MAX_SETTLES)
    }
}
