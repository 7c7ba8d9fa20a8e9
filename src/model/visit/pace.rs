//! When to make a write that is in no hurry. The pause doubles for as long as such writes keep being needed.

use jiff::{SignedDuration, Timestamp};

use crate::model::time::{after, is_within};

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    /// When the wait began or, if there is none, when the last one ended.
    since: Timestamp,
    pause: SignedDuration,
    is_waiting: bool,
}

impl Pace {
    /// `Err` with when to ask again.
    pub fn take_turn(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        if !self.is_waiting {
            let pause = if is_within(self.since, LONGEST_PAUSE, now) { self.pause * 2 } else { FIRST_PAUSE };
            *self = Self { since: now, pause: pause.clamp(FIRST_PAUSE, LONGEST_PAUSE), is_waiting: true };
        }
        if is_within(self.since, self.pause, now) {
            return Err(after(self.since, self.pause));
        }
        (self.since, self.is_waiting) = (now, false);
        Ok(())
    }

    pub fn stop_waiting(&mut self) {
        self.is_waiting = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_slows_down_to_a_limit_and_recovers() {
        let (mut pace, mut now) = (Pace::default(), "2027-01-04T12:00:00Z".parse().unwrap());
        let mut pause = |idle| {
            let asked = after(now, idle);
            now = pace.take_turn(asked).unwrap_err();
            assert_eq!(pace.take_turn(now), Ok(()));
            now.duration_since(asked).as_secs()
        };
        let pauses: Vec<_> = (0..10).map(|_| pause(SignedDuration::ZERO)).collect();
        assert_eq!(pauses, [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]);
        assert_eq!(pause(LONGEST_PAUSE), 5);
    }
}
