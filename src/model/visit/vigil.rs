//! The leader's watch over a restart, from its start until it has completed.

use jiff::Timestamp;

use crate::model::source::Checksum;

#[derive(Clone, Copy, Debug)]
pub(super) struct Vigil {
    pub restart: Checksum,
    pub has_completed: bool,
    /// A count that moves when the restart gets on. `None` before the first look.
    pub progress: Option<i64>,
    /// When that last moved, or the vigil began.
    pub moved: Timestamp,
    pub has_seen_it_move: bool,
    /// Since when the status has said that it has failed.
    pub failed: Option<Timestamp>,
    pub has_said_it_waits: bool,
}

impl Vigil {
    pub fn begin(restart: Checksum, now: Timestamp) -> Self {
        let (progress, failed) = (None, None);
        Self {
            restart,
            has_completed: false,
            progress,
            moved: now,
            has_seen_it_move: false,
            failed,
            has_said_it_waits: false,
        }
    }

    pub fn note_progress(&mut self, progress: i64, now: Timestamp) {
        if self.progress.replace(progress).is_some_and(|before| before != progress) {
            (self.moved, self.has_seen_it_move) = (now, true);
        }
        self.moved = self.moved.min(now);
    }
}
