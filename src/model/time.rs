//! Arithmetic on times that never overflows.

use jiff::{SignedDuration, Timestamp};

/// Clocks that are kept in step differ by less than this.
pub const SKEW: SignedDuration = SignedDuration::from_secs(3);
/// The API server keeps no finer times.
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// Whether a time that should be past is not, so that one of the two clocks was wrong.
pub fn is_future(time: Timestamp, now: Timestamp) -> bool {
    time > after(now, SKEW)
}

/// Whether `now` is less than `span` after `start`. A clock that has stepped back ends the span.
pub fn is_within(start: Timestamp, span: SignedDuration, now: Timestamp) -> bool {
    !is_future(start, now) && now < after(start, span)
}

pub fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn next_whole_second(time: Timestamp) -> Timestamp {
    after(whole_second(time), SECOND)
}

/// The present by the API server's clock, which is known only to the second. So `now` stands if the two agree.
pub fn by_server_clock(server: Option<Timestamp>, now: Timestamp) -> Timestamp {
    server.filter(|server| is_future(now, *server) || whole_second(now) < *server).unwrap_or(now)
}
