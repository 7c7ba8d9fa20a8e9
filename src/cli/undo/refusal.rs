//! Why `restamp undo` cannot help a workload, and what to do instead.

use crate::{
    cli::naming::Name,
    cluster::client::{self, Resource},
    model::{annotation::PIN, group::NoWayBack, source::SourceRef, text, workload::WorkloadId},
};

/// Each speaks of the workload as "it", so that many with the same reason can share a line.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is paused, so no pod would go back; resume it first")]
    Paused(WorkloadId),
    #[error(
        "it has no pinned config, so an undo would not bring the old config back; revert the source, and see {PIN}"
    )]
    NothingPinned,
    #[error(
        "{0} is not pinned there, so an undo would not bring the old config back; revert the source, and see {PIN}"
    )]
    Unpinned(SourceRef),
    #[error(
        "it has got other config since the change to {0}; revert the source, or find a revision with `restamp history` \
         and undo with --to-revision"
    )]
    Overtaken(SourceRef),
    #[error("it has never had other content of {0}; revert the source")]
    FromTheStart(SourceRef),
    #[error(transparent)]
    NoWayBack(#[from] NoWayBack),
    #[error("restamp's webhook does not answer for it, so new pods would read today's config; revert the source")]
    NoWebhook,
    /// With the target, in words.
    #[error(
        "restamp would not bring back {0}: one of its snapshots may be gone (`restamp history` shows that), or it is \
         the config that was undone (`restamp approve` lets that in), or pinning is off; revert the source"
    )]
    NotHonoured(String),
    #[error("Flagger promotes what the sources hold, so restamp cannot halt it; revert the source")]
    Flagger,
    #[error("{0} was written while the undo ran; if it is still bad, undo again")]
    SourceMoved(SourceRef),
    #[error("it changed while the undo ran; try again")]
    Outdated,
    #[error("it is gone")]
    Gone,
    #[error("you may not {0} {1}; ask for that right")]
    Forbidden(&'static str, Resource),
    #[error(transparent)]
    Api(client::Error),
    #[error("the undo stands, but the next server-side apply may meet a conflict: {0}")]
    StillOwned(client::Error),
    #[error("the undo has failed; see `restamp explain`")]
    Failed,
    #[error("it has moved on to other config; see `restamp explain`")]
    MovedOn,
    #[error("{} got no snapshot, and may read today's config; use `kubectl delete pod`", text::pods(.0))]
    UnpinnedPods(Vec<String>),
    #[error("the undo stands, but its pods could not be listed; that takes `list` on pods and replicasets.apps")]
    PodsUnseen,
}

impl Refusal {
    pub fn of_patch(error: client::Error, id: &WorkloadId) -> Self {
        match error {
            _ if error.is_not_found() => Self::Gone,
            _ if error.is_outdated() => Self::Outdated,
            _ if error.is_forbidden() => Self::Forbidden("patch", Resource::workload(id.kind)),
            error => Self::Api(error),
        }
    }

    /// That is no fault in a workload which was selected, and not named.
    pub fn is_nothing_to_undo(&self) -> bool {
        use NoWayBack::{BeforePinning, NoConfigChange, NoEarlierRevision};
        matches!(self, Self::NothingPinned | Self::NoWayBack(NoEarlierRevision | NoConfigChange | BeforePinning(_)))
    }

    /// The whole error of a command that is about this one workload.
    pub fn about(&self, name: &Name) -> String {
        let explain = format!("see `restamp explain {}`", name.as_arguments());
        match self {
            Self::Paused(paused) => format!("{paused} is paused, so no pod would go back; resume it first"),
            Self::NothingPinned | Self::Gone => self.to_string().replacen("it", &name.to_string(), 1),
            Self::Failed => format!("the undo of {name} has failed; {explain}"),
            Self::MovedOn => format!("{name} has moved on to other config; {explain}"),
            Self::StillOwned(_) | Self::UnpinnedPods(_) | Self::PodsUnseen => self.to_string(),
            _ => format!("cannot undo {name}: {self}"),
        }
    }
}
