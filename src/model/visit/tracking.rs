//! What the leader keeps in mind while a restart is on trial.

use jiff::{SignedDuration, Timestamp};

use super::rounds::{Checkup, Rounds};
use crate::model::{
    restart::{Outcome, Restart},
    source::Checksum,
};

/// What the leader has seen of a restart. A status shows how far it has got, and not for how long it has stood there.
#[derive(Clone, Debug)]
pub(super) struct Tracking {
    pub restart: Checksum,
    /// What happened to the sources, in words, if this leader saw it begin.
    pub change: Option<String>,
    /// It had finished before this leader first looked, at a time that nothing shows.
    pub was_over: bool,
    pub has_reported_completion: bool,
    /// A count that moves when the restart gets on. `None` before the first look.
    pub progress: Option<i64>,
    /// When that last moved, or the leader first looked.
    pub moved: Timestamp,
    /// Since when the status has said that it has failed.
    pub gave_up: Option<Timestamp>,
    pub has_said_it_waits: bool,
    pub rounds: Rounds,
}

impl Tracking {
    /// What an earlier leader has found overdue stays so until it gets on.
    pub fn begin(last: &Restart, change: Option<String>, now: Timestamp) -> Box<Self> {
        let long_ago = |outcome| (last.outcome == Some(outcome)).then_some(Timestamp::MIN);
        let overdue = last.outcome.filter(|_| last.trouble.is_some() && !last.has_failing_pods());
        Box::new(Self {
            restart: last.id(),
            change,
            was_over: false,
            has_reported_completion: false,
            progress: None,
            moved: long_ago(Outcome::Stuck).unwrap_or(now),
            gave_up: long_ago(Outcome::Failed),
            has_said_it_waits: false,
            rounds: Rounds::after(Checkup { at: now, overdue, ..Checkup::default() }),
        })
    }

    pub fn note_progress(&mut self, progress: i64, now: Timestamp) {
        if self.progress.replace(progress).is_some_and(|before| before != progress) {
            self.moved = now;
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
