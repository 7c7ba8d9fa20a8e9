//! The writes that the controller can make.

use std::sync::Arc;

use crate::model::{
    group::Member,
    record::Marks,
    source::Pins,
    workload::{Pod, WorkloadId},
};

#[derive(Clone, Debug)]
pub enum Effect {
    /// Gives an object `marks`. It fails unless the object still has the marks of `member`.
    Mark { member: Arc<Member>, marks: Marks },
    /// Creates a Job from `original`, unless one of that name exists. If it is certain that there is
    /// none afterwards, `original` gets the marks `if_refused`, and the effect fails.
    CreateJob { job: WorkloadId, original: Arc<Member>, if_refused: Marks },
    /// Makes sure of the snapshots for these pins. One that cannot be created is an answer, and no failure.
    TakeSnapshots { namespace: Arc<str>, pins: Pins },
    /// Evicts these pods in turn, until one is refused.
    Evict { namespace: Arc<str>, pods: Vec<Pod> },
}

impl Effect {
    /// `None` if there is nothing to write.
    pub fn mark(member: &Arc<Member>, marks: Marks) -> Option<Self> {
        (member.marks != marks).then(|| Self::Mark { member: member.clone(), marks })
    }
}

/// How a restart came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Via {
    Rollout,
    /// A rollout for which the controller stamped, since the webhook did not.
    Fallback,
    RestartAt,
    Eviction,
    Rerun {
        job: WorkloadId,
    },
    /// With somebody else's write: a release, or a GitOps sync.
    Write,
}
