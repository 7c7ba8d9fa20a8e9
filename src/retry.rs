//! How long to wait before trying again. The jitter keeps all that failed together, as when the API
//! server restarts, from coming back together.

use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBuilder};
use http::{HeaderMap, header::RETRY_AFTER};

const FIRST: Duration = Duration::from_millis(400);
/// Enough doublings to reach any ceiling in use.
const MAX_DOUBLINGS: u32 = 16;

/// Waits that double up to `longest`. Each is between half of its step and all of it.
pub fn backoff(longest: Duration) -> ExponentialBuilder {
    // backon's jitter adds up to as much again.
    ExponentialBuilder::new().with_min_delay(FIRST / 2).with_max_delay(longest / 2).with_jitter().without_max_times()
}

/// The wait after so many failures in a row, for a loop that does more than retry.
pub fn delay(failures: u32, longest: Duration) -> Duration {
    backoff(longest).build().nth(failures.saturating_sub(1).min(MAX_DOUBLINGS) as usize).unwrap_or(longest)
}

/// The wait that an answer asks for, if it gives that in seconds and not as a date.
pub fn asked_for(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_double_up_to_the_ceiling_and_are_spread_out() {
        for (failures, step) in [(1, 400), (2, 800), (5, 6400), (8, 30_000), (u32::MAX, 30_000)] {
            let delays: BTreeSet<_> = (0..100).map(|_| delay(failures, Duration::from_secs(30)).as_millis()).collect();
            assert!(delays.iter().all(|delay| (step / 2..=step).contains(delay)), "{failures}: {delays:?}");
            assert!(delays.len() > 20, "{failures}: {delays:?}");
        }
    }
}
