//! The time in which a snapshot's name had other data under it, and the pods that this bears on.

use jiff::Timestamp;

use crate::model::{
    freshness::may_have_started_between,
    source::{Pin, SourceRef},
    workload::Pod,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forgery {
    pub source: SourceRef,
    pub pin: Pin,
    /// When the object was created.
    pub since: Timestamp,
    /// `None` while it is there.
    pub until: Option<Timestamp>,
}

impl Forgery {
    pub fn name(&self) -> SourceRef {
        self.pin.target(&self.source)
    }

    /// Whether the pod may have read the object, or is about to.
    pub fn reaches(&self, pod: &Pod) -> bool {
        pod.usages.get(&self.name()).is_some() && may_have_started_between(pod, self.since, self.until)
    }

    /// Whether the true snapshot has to wait for a pod that this reaches. A kubelet keeps its copy of an immutable
    /// object while any of its pods names that, and would give it to new pods too. And while the object stays, it
    /// tells every reader and the next leader which pods to distrust.
    pub fn must_outlast(pod: &Pod, now: Timestamp) -> bool {
        pod.owner.is_some() && !pod.is_stuck_terminating(now)
    }
}
