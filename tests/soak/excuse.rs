//! Every reason for which a check lets something pass. The summary counts each.

/// The limits are those of `docs/how-it-works.md` and `docs/pinned-config.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    // A pod is replaced although it has today's data.
    /// It was created or started in the same second as an edit, and Kubernetes keeps no finer times.
    SameSecondAsAnEdit,
    /// It was created before an edit, and its status does not say that it started afterwards.
    NoStartTime,
    /// Its Secret was deleted, which leaves no time, and it started within the 10 seconds before or just after the
    /// Secret's return.
    NearADeletion,
    /// Its data changed and came back, and restamp may have missed one of those edits.
    RevertOfUnseenData,
    /// It had the wrong data when restamp decided, and a revert came before the write.
    OvertakenByARevert,
    /// Argo Rollouts evicts every pod that is older than `restartAt`. That restart is judged by itself.
    OlderThanRestartAt,
    /// It is not ready and of an old revision, so its StatefulSet would wait for it only to replace it.
    WedgesItsStatefulSet,

    // The workload is `may-be-stale`, or a pod is replaced for that doubt.
    /// A write past the webhook has dropped the record, or brought back an old one.
    RecordWasLost,
    /// A release came while the Secret was absent, so its pods started whenever that returned.
    ReleaseWithoutItsSecret,
    /// The pod was created while no webhook answered, so it names its sources and not their snapshots. This
    /// also counts each such pod when it goes.
    UnpinnedPod,
    /// restamp looks for strays when the release that took a revert along has ended, and its owner holds that up.
    ReleaseAfterARevert,

    // The workload is `current` although a pod has read data that was reverted.
    /// A fault may have hidden that data from restamp, or killed the only leader that knew of it.
    DataUnseenInAFault,
    /// The data lasted less than the settle time, and restamp has yet to act.
    BriefDataNotActedOnYet,

    // A change to a shared ConfigMap reaches more workloads than its stage has places. See `docs/stages.md`.
    /// The first pods were seen to crash only after the stage pause, as when the API server was away.
    CrashedAfterThePause,
    /// restamp has acted on copies with fewer than five followers, before it knew of the other copy.
    CopiesSeenApart,

    // Others.
    /// The only edit came before the previous restart, but restamp may have decided on that one without it.
    EditRacedThePreviousRestart,
    /// An owner's replace or undo has changed the marks while no webhook answered.
    WritePastTheWebhook,
    /// One for each such write, to put the marks right.
    RestartAfterAWritePastTheWebhook,
    /// A second webhook has changed the template during a write of restamp's, just after it was registered.
    WebhookCameAfterTheDryRun,
    /// restamp had not shown the hold, and a fault had broken its watches.
    HoldBehindABrokenWatch,
    /// An `OnDelete` workload stays `awaiting-deletion` until its pods have the release too.
    ReleaseJoinedTheRestart,
    /// An undo has left the pins as they were, and restamp has warned of that.
    UndoWarnedOfFailedReads,
    /// An undo has left the pins as they were, since the revision has config that was undone or reverted.
    UndoToRejectedConfig,
    /// A pod has read a source in place of its snapshot, and that source has been edited since the snapshot was taken.
    MissedItsPins,
    /// The same with no warning, since the revision had gone or a second webhook had altered the template.
    UndoToNoRetainedTemplate,
}
