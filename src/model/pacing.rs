//! Time: the settle that merges nearby changes, the brake on restart storms, and retries.

use jiff::{SignedDuration, Timestamp};

use super::{digest::Digest, record::Restart, source::SourceRef};

/// Changes that never stop wait this many settle times in all.
const MAX_SETTLES: i32 = 12;

/// Three restarts within this time engage the brake, and as much quiet releases it.
const STORM: SignedDuration = SignedDuration::from_mins(10);
const FIRST_GAP: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_GAP: SignedDuration = SignedDuration::from_mins(15);

pub fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Argo Rollouts spares the pods that were created in the second of `restartAt`.
pub fn next_whole_second(time: Timestamp) -> Timestamp {
    after(whole_second(time), SignedDuration::from_secs(1))
}

/// A run of changes that has not been acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settling {
    hash: Digest,
    first: Timestamp,
    latest: Timestamp,
}

impl Settling {
    pub fn observe(so_far: Option<Self>, hash: Digest, now: Timestamp) -> Self {
        match so_far {
            Some(run) if run.hash == hash => run,
            Some(run) => Self { hash, latest: now, ..run },
            None => Self { hash, first: now, latest: now },
        }
    }

    pub fn ends(&self, settle: SignedDuration) -> Timestamp {
        after(self.latest, settle).min(after(self.first, settle.saturating_mul(MAX_SETTLES)))
    }
}

/// The record's note of a restart that follows `last`.
pub fn restart(last: Option<&Restart>, cause: Vec<SourceRef>, now: Timestamp) -> Restart {
    let at = whole_second(now);
    let brake = last.map_or(0, |last| match braked_until(last) {
        Some(released) if at <= after(released, STORM) => last.brake.saturating_add(1),
        Some(_) => 0,
        None => last.previous.is_some_and(|third| at <= after(third, STORM)).into(),
    });
    Restart { at, cause, previous: last.map(|last| last.at), brake, over: false }
}

pub fn braked_until(last: &Restart) -> Option<Timestamp> {
    let doublings = last.brake.checked_sub(1)?;
    Some(after(last.at, FIRST_GAP.saturating_mul(2_i32.saturating_pow(doublings)).min(LONGEST_GAP)))
}
