//! What the leader keeps in mind while a restart is under way.

use jiff::{SignedDuration, Timestamp};

use crate::model::source::Checksum;

/// What the leader has seen of a restart. A status shows how far it has got, and not for how long it has stood there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tracking {
    pub restart: Checksum,
    pub has_reported_completion: bool,
    /// A count that moves when the restart gets on. `None` before the first look.
    pub progress: Option<i64>,
    /// When that last moved, or the leader first looked.
    pub moved: Timestamp,
    pub has_seen_it_move: bool,
    /// Since when the status has said that it has failed.
    pub failed: Option<Timestamp>,
    pub has_said_it_waits: bool,
}

impl Tracking {
    pub fn begin(restart: Checksum, now: Timestamp) -> Self {
        let (has_reported_completion, progress, has_seen_it_move, failed, has_said_it_waits) = Default::default();
        Self { restart, has_reported_completion, progress, moved: now, has_seen_it_move, failed, has_said_it_waits }
    }

    pub fn note_progress(&mut self, progress: i64, now: Timestamp) {
        if self.progress.replace(progress).is_some_and(|before| before != progress) {
            (self.moved, self.has_seen_it_move) = (now, true);
        }
        self.moved = self.moved.min(now);
    }
}

/// The leader's last look at an eviction.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EvictionLook {
    pub at: Timestamp,
    pub pause: SignedDuration,
    /// The group's version, which a pod moves by getting ready.
    pub version: u64,
}
