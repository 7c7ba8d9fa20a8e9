//! A halt: a change is kept from this workload for what it has done to others.

use serde::{Deserialize, Serialize};

use crate::model::{
    field,
    restart::Stage,
    source::{Checksum, SourceRef},
    workload::WorkloadId,
};

/// The record names no more of those that have failed.
const MAX_FAILED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    /// The workloads that have to pass for it to end by itself. They may be another tenant's, so they go by a checksum.
    /// `None` if a person has asked for it, and empty if they are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<Vec<u32>>,
    /// The stage that the workload was waiting in.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
}

/// What is to become of a source's halt, provided that the source still has this resource version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaltOrder {
    pub source: SourceRef,
    pub version: u64,
    /// `None` ends it.
    pub halt: Option<Halt>,
}

impl Halt {
    pub fn after(failed: &[u32], stage: Option<Stage>) -> Self {
        Self { failed: Some(failed.iter().copied().take(MAX_FAILED).collect()), stage }
    }

    pub fn by_hand(stage: Option<Stage>) -> Self {
        Self { failed: None, stage }
    }

    pub fn name_of(id: &WorkloadId) -> u32 {
        Checksum::of(&format!("{}/{id}", id.namespace)).short()
    }

    pub fn failed(&self) -> &[u32] {
        self.failed.as_deref().unwrap_or_default()
    }

    pub fn is_by_hand(&self) -> bool {
        self.failed.is_none()
    }
}
