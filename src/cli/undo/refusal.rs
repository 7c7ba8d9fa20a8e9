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
        "it has no pinned config, so an undo would not bring the old config back; revert the ConfigMap or Secret, and \
         set {PIN} to make an undo possible next time"
    )]
    NothingPinned,
    #[error(
        "{0} is not pinned there, so an undo would not bring the old config back; revert the ConfigMap or Secret, and \
         set {PIN} to make an undo possible next time"
    )]
    Unpinned(SourceRef),
    #[error(
        "its config has changed again since the change to {0}; revert that change, or find a revision with `restamp \
         history` and undo with --to-revision"
    )]
    Overtaken(SourceRef),
    #[error("it was created after the change to {0}, so it has no earlier version to go back to; revert that change")]
    FromTheStart(SourceRef),
    #[error(transparent)]
    NoWayBack(#[from] NoWayBack),
    #[error(
        "restamp's webhook does not answer for it, so new pods would read the latest config; revert the ConfigMap or \
         Secret"
    )]
    NoWebhook,
    /// With the target, in words.
    #[error(
        "restamp would not bring back {0}: one of its snapshots may be gone (see `restamp history`), or that config \
         was undone before (`restamp approve` rolls it out again), or pinning is off; revert the ConfigMap or Secret"
    )]
    NotHonoured(String),
    #[error("Flagger promotes the latest config itself, so restamp cannot halt it; revert the ConfigMap or Secret")]
    Flagger,
    #[error("{0} was written while the undo ran; if it is still bad, undo again")]
    SourceMoved(SourceRef),
    #[error("it changed while the undo ran; try again")]
    Outdated,
    #[error("it is gone")]
    Gone,
    #[error("you are not allowed to {0} {1}; ask for that permission")]
    Forbidden(&'static str, Resource),
    #[error(transparent)]
    Api(client::Error),
    #[error("the undo was written, but the next server-side apply may meet a conflict: {0}")]
    StillOwned(client::Error),
    #[error("the undo has failed; see `restamp explain`")]
    Failed,
    #[error("it has moved on to other config; see `restamp explain`")]
    MovedOn,
    #[error(
        "{} did not get the pinned snapshot, and may read the latest config; use `kubectl delete pod`",
        text::pods(.0)
    )]
    UnpinnedPods(Vec<String>),
    #[error("the undo was written, but its pods could not be listed; that needs `list` on pods and replicasets.apps")]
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
