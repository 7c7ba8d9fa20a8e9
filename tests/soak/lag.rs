//! How far behind the cluster restamp may be, by the faults that the soak has brought about.
//!
//! Only a checkpoint shows that restamp has caught up. So these excuses last from the fault until then, which is wider
//! than their limits:
//!
//! | After a fault that can | The soak allows |
//! |---|---|
//! | Break a watch | A restart that passes a hold which restamp has not shown yet |
//! | Break a watch or kill the leader | A restart for any value that the source has had since; a missed or needless eviction after a revert, unless restamp had answered the reverted edit; a pod of the fleet that misses its pins |
//! | Delay requests or freeze the leader | An eviction for a value that has been reverted since |
//! | Let a write past the webhook | `may-be-stale`, and the replacement of any pod of that workload |

use jiff::{SignedDuration, Timestamp};

use super::journal::Moment;

/// How long after its reads a write of restamp's may come, with no fault. Nothing shows that one is between the two.
pub const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(2);
/// Three times the settle time, to allow for a busy machine.
pub const SETTLING: SignedDuration = SignedDuration::from_millis(900);

/// When each kind of fault first struck, since the last checkpoint.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub watches_broke: Option<Moment>,
    pub leader_died: Option<Moment>,
    pub requests_slowed: Option<Moment>,
}

impl Lag {
    /// The earliest time at which restamp may have asked the API server, for a write that arrives `now`.
    pub fn oldest_read(&self, now: Moment) -> Timestamp {
        earliest([self.requests_slowed], now)
    }

    /// The same for what it knows through its watches, or has from an earlier leader.
    pub fn oldest_knowledge(&self, now: Moment) -> Timestamp {
        earliest([self.watches_broke, self.leader_died], now)
    }

    pub fn may_miss_events(&self, now: Moment) -> bool {
        self.watches_broke.is_some_and(|broke| broke.version < now.version)
    }

    /// Whether an edit of that time may have escaped restamp, or have been still settling when its leader died.
    pub fn may_hide(&self, edited: Timestamp) -> bool {
        [self.watches_broke, self.leader_died].into_iter().flatten().any(|fault| fault.at - SETTLING <= edited)
    }
}

fn earliest(faults: impl IntoIterator<Item = Option<Moment>>, now: Moment) -> Timestamp {
    faults.into_iter().flatten().map(|fault| fault.at).fold(now.at, Timestamp::min) - IN_FLIGHT
}
