//! Arithmetic on times that never overflows.

use jiff::{SignedDuration, Timestamp};

pub fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn next_whole_second(time: Timestamp) -> Timestamp {
    after(whole_second(time), SignedDuration::from_secs(1))
}
