//! What can go wrong with a snapshot once it has been taken, and the words for it.

use std::fmt;

use crate::model::source::SourceRef;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotTrouble {
    /// Another object has been found under this snapshot's name.
    Forged { snapshot: SourceRef, remedy: Remedy },
    /// The pod has been evicted for this, unless that was refused.
    Pod { pod: String, fault: PodFault, refusal: Option<String> },
    /// A pinned workload has left restamp's scope, by its `kind` or its `namespace`.
    OutOfScope { by: &'static str },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodFault {
    /// It waits for a snapshot that cannot be made again.
    SnapshotLost,
    /// It may have read another object under this snapshot's name.
    ReadForgery(SourceRef),
    /// It waits for a key that this source has, and its snapshot lacks.
    LacksKey(SourceRef),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The object stays until the pods that may have read it are gone.
    AwaitsPods,
    Restored,
    /// The object is deleted, and the snapshot cannot be had, for this reason.
    Lost(String),
    /// The object cannot be deleted, for this reason.
    Stays(String),
}

impl SnapshotTrouble {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Forged { .. } | Self::Pod { fault: PodFault::ReadForgery(_), .. } => "SnapshotForged",
            Self::Pod { fault: PodFault::SnapshotLost, .. } => "SnapshotLost",
            Self::Pod { fault: PodFault::LacksKey(_), .. } => "SnapshotLacksKey",
            Self::OutOfScope { .. } => "OutOfScope",
        }
    }
}

impl fmt::Display for SnapshotTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forged { snapshot, remedy } => {
                write!(f, "the snapshot {snapshot} was replaced by an object that restamp did not create; {remedy}")
            }
            Self::Pod { pod, fault, refusal: Some(refusal) } => {
                write!(f, "pod {pod} {fault}, and restamp did not evict it ({refusal}); delete the pod")
            }
            Self::Pod { pod, fault: fault @ PodFault::ReadForgery(_), .. } => {
                write!(f, "evicted pod {pod}, which {fault}")
            }
            Self::Pod { pod, fault, .. } => {
                write!(f, "evicted pod {pod}, which {fault}; its replacement reads the original directly")
            }
            Self::OutOfScope { by } => write!(
                f,
                "its {by} is out of restamp's scope, so running pods stay on their pinned snapshots and new pods read \
                 the ConfigMaps and Secrets directly; revert any change that was undone, then run `kubectl rollout \
                 restart`"
            ),
        }
    }
}

impl fmt::Display for PodFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SnapshotLost => f.write_str("could not start because its config snapshot is gone"),
            Self::ReadForgery(snapshot) => write!(f, "may have read forged data from {snapshot}"),
            Self::LacksKey(source) => write!(f, "could not start because its snapshot of {source} lacks a key"),
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AwaitsPods => f.write_str(
                "new pods read the original directly, and restamp deletes that object once the pods that may have \
                 read it are gone",
            ),
            Self::Restored => f.write_str("restamp has restored the real snapshot"),
            Self::Lost(why) => {
                write!(f, "restamp has deleted that object, and new pods read the original directly: {why}")
            }
            Self::Stays(why) => write!(f, "new pods read the original directly until you delete that object: {why}"),
        }
    }
}
