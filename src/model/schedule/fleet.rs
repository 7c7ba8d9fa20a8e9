//! All that one workload's restart has to do with another's.

use jiff::Timestamp;

use super::{cap::RolloutCap, stages::Stages, traffic::Traffic};
use crate::model::workload::WorkloadId;

/// The leader keeps this in memory, and a new leader works it out again.
#[derive(Debug, Default)]
pub struct Fleet {
    pub cap: RolloutCap,
    pub stages: Stages,
    pub traffic: Traffic,
}

impl Fleet {
    /// Removes and returns the workloads that need a visit.
    pub fn wake(&mut self, now: Timestamp) -> Vec<WorkloadId> {
        [self.stages.wake(now), self.cap.wake(now)].concat()
    }
}
