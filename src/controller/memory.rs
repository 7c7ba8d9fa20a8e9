//! What the leader remembers of a workload between visits. Losing it costs little: it
//! saves requests, keeps Events from repeating, and lets them name keys.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::model::{digest::Digest, marks::Replacing, pacing::Settling, reading::Fetched};

#[derive(Default)]
pub struct Memory {
    pub settling: Option<Settling>,
    /// The sources as they were when they last agreed with the record.
    pub baseline: Box<[Fetched]>,
    /// Stands for the last restart that has been reported. `None` until the first visit.
    pub announced: Option<Digest>,
    /// Stands for the last restart, once it has been seen to finish.
    pub finished: Option<Digest>,
    /// Stands for the problems that have been reported.
    pub problems: Option<Digest>,
    /// A record that we have replaced, and until when a view may still show it.
    pub replaced: Option<(Digest, Timestamp)>,
    /// When `pending` may next be rewritten for a new hash alone.
    pub quiet_until: Timestamp,
    /// The rerun that this leader has noted, and has yet to create the Job for.
    pub rerunning: Option<Replacing>,
    pub failures: u32,
    pub retry_at: Option<Instant>,
}

impl Memory {
    pub fn is_in_use(&self) -> bool {
        self.announced.is_some() || self.problems.is_some() || self.settling.is_some() || self.failures > 0
    }

    /// For a workload that is not followed, or no longer.
    pub fn forget_sources(&mut self) {
        *self = Self { problems: self.problems, failures: self.failures, ..Self::default() };
    }
}

/// Enough to know it again, at a fraction of the size.
pub fn fingerprint(remembered: &impl Serialize) -> Digest {
    Digest::of_public(&json!(remembered).to_string())
}
