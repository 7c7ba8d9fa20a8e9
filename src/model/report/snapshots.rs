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
                write!(f, "somebody has put another object under the name of the snapshot {snapshot}; {remedy}")
            }
            Self::ReadForgery { pod, snapshot, refusal: None } => {
                write!(f, "evicted pod {pod}, which may have read false data from {snapshot}")
            }
            Self::ReadForgery { pod, snapshot, refusal: Some(refusal) } => {
                write!(f, "pod {pod} may have read false data from {snapshot}, so delete the pod: {refusal}")
            }
            Self::LacksKey { pod, source, refusal: None } => write!(
                f,
                "evicted pod {pod}, which waited for a key that its snapshot lacks; its replacement reads {source}"
            ),
            Self::LacksKey { pod, source, refusal: Some(refusal) } => {
                write!(f, "pod {pod} waits for a key that its snapshot of {source} lacks, so delete the pod: {refusal}")
            }
            Self::OutOfScope { by } => write!(
                f,
                "its {by} is out of restamp's scope, so pods that have a snapshot keep it, and get no change; new pods \
                 read the sources, so revert any that you have undone, and run `kubectl rollout restart`"
            ),
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AwaitsPods => f.write_str(
                "new pods read the source, and restamp deletes it once no pod is left that may have read it",
            ),
            Self::Restored => f.write_str("restamp has put the true one back"),
            Self::Lost(why) => write!(f, "restamp has deleted it, and new pods read the source: {why}"),
            Self::Stays(why) => write!(f, "new pods read the source until you delete it: {why}"),
        }
    }
}
