//! Keeping the requests that can wait out of the way of those that cannot, across all workloads.

use jiff::{SignedDuration, Timestamp};

use crate::model::time::{after, is_within};

/// So many restarts, each straight after the last, are a fan-out.
const FAN_OUT: u32 = 20;
const STRAIGHT_AFTER: SignedDuration = SignedDuration::from_millis(250);
const DURING_A_FAN_OUT: SignedDuration = SignedDuration::from_secs(5);
/// Some fan-outs never end, and stages and bakes wait for such writes.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(30);
/// Between two routine checkups, of whichever workloads. Each lists pods.
const CHECKUP_PACE: SignedDuration = SignedDuration::from_millis(50);

#[derive(Debug, Default)]
pub struct Traffic {
    /// When the latest restart began, and how many have come in a row.
    streak: (Timestamp, u32),
    latest_checkup: Timestamp,
}

impl Traffic {
    /// For one that has begun. One tenant's attempts that are refused again and again must not hold up the others.
    pub fn note_restart(&mut self, at: Timestamp) {
        let (latest, count) = self.streak;
        self.streak = (at, if is_within(latest, STRAIGHT_AFTER, at) { count.saturating_add(1) } else { 1 });
    }

    /// When to come back to a write that can wait, if it should. It is about a restart that `began` then.
    pub fn puts_off_until(&self, began: Timestamp, now: Timestamp) -> Option<Timestamp> {
        (self.is_in_a_fan_out(now) && is_within(began, LONGEST_WAIT, now)).then(|| after(now, DURING_A_FAN_OUT))
    }

    /// Whether many restarts are beginning just now.
    pub fn is_in_a_fan_out(&self, now: Timestamp) -> bool {
        self.streak.1 >= FAN_OUT && is_within(self.streak.0, STRAIGHT_AFTER, now)
    }

    /// The next free turn for a routine checkup, which is the caller's from then on.
    pub fn book_checkup(&mut self, now: Timestamp) -> Timestamp {
        // Only a clock that has stepped back leaves a turn so far ahead.
        let latest = Some(self.latest_checkup).filter(|latest| *latest < after(now, SignedDuration::from_hours(1)));
        self.latest_checkup = latest.map_or(now, |latest| after(latest, CHECKUP_PACE).max(now));
        self.latest_checkup
    }
}
