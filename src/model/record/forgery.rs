//! The time in which a snapshot's name had other data under it.
//!
//! While the object is there, it shows that to every reader. But anybody may delete it, so the record has it too, for as
//! long as some pod may have read it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    source::{Pin, SourceRef},
    workload::Pod,
};

/// In one record. Any others get in as these are seen to.
pub const MAX_FORGERIES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Forgery {
    pub source: SourceRef,
    #[serde(rename = "snapshot")]
    pub pin: Pin,
    /// When the object was created.
    pub since: Timestamp,
    /// `None` until restamp has seen it go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Forgery {
    pub fn name(&self) -> SourceRef {
        self.pin.target(&self.source)
    }

    /// One from a record, with its end, given when the object that has its name now was `created`. `None` if that object
    /// is the forgery itself.
    pub fn ended(&self, created: Option<Timestamp>, now: Timestamp) -> Option<Self> {
        let until = self.until.or(created.map_or(Some(now), |created| (created > self.since).then_some(created)))?;
        Some(Self { until: Some(until.min(now)), ..self.clone() })
    }

    /// Whether the true snapshot has to wait for a pod that may have read a forgery. A kubelet keeps its copy of an
    /// immutable object while any of its pods names that, and would give it to new pods too.
    pub fn must_outlast(pod: &Pod, now: Timestamp) -> bool {
        pod.owner.is_some() && !pod.is_stuck_terminating(now)
    }
}
