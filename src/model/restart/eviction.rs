//! An eviction that is under way.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{source::Checksum, time::whole_second, workload::Pod};

/// Its pods are fixed when it begins, so no clock can make it take a replacement for an old pod. They are
/// not crossed off: a new leader sees which are gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    /// The start of the SHA-256 of each uid.
    pods: BTreeSet<u32>,
    pub since: Timestamp,
    /// What keeps it from going on, for people, unless the pods themselves show that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl Eviction {
    pub fn of(pods: &[Pod], now: Timestamp) -> Self {
        Self { pods: pods.iter().map(id).collect(), since: whole_second(now), obstacle: None }
    }

    #[must_use]
    pub(super) fn blocked(self, obstacle: Option<String>) -> Self {
        Self { obstacle, ..self }
    }

    pub fn includes(&self, pod: &Pod) -> bool {
        self.pods.contains(&id(pod))
    }
}

fn id(pod: &Pod) -> u32 {
    Checksum::of(&pod.uid).short()
}
