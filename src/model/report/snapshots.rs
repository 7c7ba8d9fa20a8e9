//! What can go wrong with a snapshot that exists, and the words for it.

use std::fmt;

use crate::model::source::SourceRef;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotTrouble {
    /// Another object has been found under this snapshot's name.
    Forged { snapshot: SourceRef, remedy: Remedy },
    /// The pod may have read such an object. It has been evicted, unless that was refused.
    ReadForgery { pod: String, snapshot: SourceRef, refusal: Option<String> },
    /// The pod waits for a key that only the source has. It has been evicted, unless that was refused.
    LacksKey { pod: String, source: SourceRef, refusal: Option<String> },
    /// A pinned workload has left restamp's scope, by its `kind` or its `namespace`.
    OutOfScope { by: &'static str },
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
            Self::Forged { .. } | Self::ReadForgery { .. } => "SnapshotForged",
            Self::LacksKey { .. } => "SnapshotLacksKey",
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
            Self::ReadForgery { pod, snapshot, refusal: None } => {
                write!(f, "evicted pod {pod}, which may have read forged data from {snapshot}")
            }
            Self::ReadForgery { pod, snapshot, refusal: Some(refusal) } => {
                write!(
                    f,
                    "pod {pod} may have read forged data from {snapshot}, and restamp did not evict it ({refusal}); \
                     delete the pod"
                )
            }
            Self::LacksKey { pod, source, refusal: None } => write!(
                f,
                "evicted pod {pod}, which could not start because its snapshot lacks a key; its replacement reads \
                 {source}"
            ),
            Self::LacksKey { pod, source, refusal: Some(refusal) } => {
                write!(
                    f,
                    "pod {pod} cannot start because its snapshot of {source} lacks a key, and restamp did not evict \
                     it ({refusal}); delete the pod"
                )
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
