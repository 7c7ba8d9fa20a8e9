//! Everything that the controller has to say about a workload, and the words for it.

use std::{fmt, sync::Arc};

use super::{change, snapshots::SnapshotTrouble, suspicion::Suspicion, trouble};
use crate::model::{
    annotation::{IN_PLACE, STAMP},
    delivery::Via,
    group::{Group, Member},
    record::Doubt,
    restart::{HeldRestart, HoldKind, Outcome, Readmission},
    source::{SourceDigest, SourceRef},
    text::list,
    workload::Spared,
};

#[derive(Clone, Debug)]
pub struct Report {
    /// Each gets an Event. The log line and the notification name the first.
    pub about: Vec<Arc<Member>>,
    pub notice: Notice,
}

impl Report {
    pub fn on_group(group: &Group, notice: Notice) -> Self {
        Self { about: group.members().cloned().collect(), notice }
    }

    pub fn on_member(member: &Arc<Member>, notice: Notice) -> Self {
        Self { about: vec![member.clone()], notice }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Restarted {
        cause: Vec<SourceRef>,
        change: String,
        via: Via,
    },
    /// What a dry run says in place of [`Self::Restarted`].
    WouldRestart {
        change: String,
    },
    /// Strays are being evicted. With `wedged`, one of them keeps their own controller from going on.
    Strays {
        cause: Vec<SourceRef>,
        change: String,
        wedged: bool,
    },
    /// The pods go back to earlier snapshots of these sources, or stay on older data of those that have none.
    RolledBack {
        pinned: Vec<SourceRef>,
        unpinned: Vec<SourceRef>,
    },
    /// restamp has taken config back by itself.
    Undone(String),
    /// That undo needs a person to go on.
    UndoWaits(String),
    /// Content that was rejected goes out after all.
    Readmitted(SourceRef, Readmission),
    /// Pods read a source as it is, though `pin` asks for it.
    Unpinned(String),
    Snapshot(SnapshotTrouble),
    /// An eviction cannot go on just now, for this reason.
    Waiting(String),
    /// The restart for these sources has reached every pod.
    Completed(Vec<SourceRef>),
    /// So has the undo of these.
    UndoCompleted(Vec<SourceRef>),
    WentWrong(Outcome, String),
    /// The pods have all started since this change.
    NotNeeded {
        change: String,
    },
    WebhookBypassed,
    /// Another writer keeps taking restamp's marks off.
    Contested,
    /// An operator keeps writing its own template, without the stamp.
    OwnerFights,
    /// Any write would restart the pods. With the `pending` line, if that is what cannot be written.
    Unwritable(Option<String>),
    PodsStay(Spared),
    SingleReplica,
    Held(HeldRestart),
    /// `content` is the same for every workload that this halt holds, and is not for showing.
    Halted {
        source: SourceRef,
        content: SourceDigest,
        reason: String,
    },
    CreatedDuringHalt(SourceRef),
    /// New pods cannot start, for this reason, though nothing has changed for those that run.
    CannotStart(String),
    HoldEnded(HoldKind),
    Misconfigured(String),
    Doubt(Suspicion),
    /// A request keeps failing, with this error.
    Failed(String),
}

impl Notice {
    /// An Event's `reason`. People write alerts against these.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Restarted { .. } => "Restarted",
            Self::WouldRestart { .. } => "WouldRestart",
            Self::Strays { .. } => "StrayPods",
            Self::RolledBack { .. } | Self::Undone(_) => "RolledBack",
            Self::Readmitted(..) | Self::CreatedDuringHalt(_) => "RejectedConfigDeployed",
            Self::Unpinned(_) => "NotPinned",

            Self::Snapshot(trouble) => trouble.reason(),
            Self::Waiting(_) | Self::UndoWaits(_) => "RestartWaiting",
            Self::Completed(_) | Self::UndoCompleted(_) => "RestartCompleted",
            Self::WentWrong(Outcome::Failed, _) => "RestartFailed",
            Self::WentWrong(Outcome::Aborted, _) => "RestartAborted",
            Self::WentWrong(Outcome::Stuck | Outcome::Superseded, _) => "RestartStuck",
            Self::NotNeeded { .. } => "RestartNotNeeded",
            Self::WebhookBypassed => "WebhookBypassed",
            Self::Contested | Self::Unwritable(_) => "CannotRecord",
            Self::OwnerFights => "OwnerResetsTemplate",
            Self::PodsStay(_) => "PodsStay",
            Self::SingleReplica => "SingleReplica",
            Self::Held(HeldRestart { hold: HoldKind::Blocked, .. }) | Self::CannotStart(_) => "Blocked",
            Self::Held(_) | Self::Halted { .. } => "Held",
            Self::HoldEnded(_) => "HoldEnded",
            Self::Misconfigured(_) => "Misconfigured",
            Self::Doubt(Suspicion { doubt: Doubt::ForeignRecord | Doubt::UnreadableRecord, .. }) => "Rebased",
            Self::Doubt(_) => "MayBeStale",
            Self::Failed(_) => "Failed",
        }
    }

    pub fn severity(&self) -> Severity {
        use HoldKind::{Aborted, Blocked, Brake, Halted, Misconfigured};
        match self {
            // These holds are faults. The others are what somebody asked for.
            Self::Held(held) if matches!(held.hold, Blocked | Misconfigured | Aborted | Brake | Halted) => {
                Severity::Warning
            }
            Self::Restarted { .. }
            | Self::WouldRestart { .. }
            | Self::RolledBack { .. }
            | Self::Waiting(_)
            | Self::Completed(_)
            | Self::UndoCompleted(_)
            | Self::NotNeeded { .. }
            | Self::Held(_)
            | Self::HoldEnded(_) => Severity::Normal,
            _ => Severity::Warning,
        }
    }

    pub fn is_restart(&self) -> bool {
        matches!(
            self,
            Self::Restarted { .. }
                | Self::WouldRestart { .. }
                | Self::Strays { .. }
                | Self::RolledBack { .. }
                | Self::Undone(_)
        )
    }

    pub fn is_outcome(&self) -> bool {
        matches!(self, Self::Completed(_) | Self::UndoCompleted(_) | Self::WentWrong(..) | Self::UndoWaits(_))
    }

    pub fn is_hold(&self) -> bool {
        matches!(self, Self::Held(_) | Self::Halted { .. } | Self::CannotStart(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restarted { change, via, .. } => match via {
                Via::Rollout | Via::Fallback => write!(f, "{change}; rolling the pods"),
                Via::RestartAt => write!(f, "{change}; replacing the pods in place"),
                Via::Eviction => write!(f, "{change}; evicting the pods a few at a time"),
                Via::Rerun { job } => write!(f, "{change}; started {job}"),
                Via::Write => {
                    write!(f, "{change}; the release or sync now rolling out includes it, so the pods restart once")
                }
            },
            Self::Strays { change, wedged: true, .. } => {
                write!(f, "{change}, and the rollout is stuck waiting for it to become ready; evicting it")
            }
            Self::Strays { change, .. } => write!(f, "{change}; evicting only those pods"),
            Self::RolledBack { pinned, unpinned } => f.write_str(&change::of_undo(pinned, unpinned)),
            Self::Readmitted(source, why) => f.write_str(&why.explain(source)),
            Self::UndoCompleted(sources) => write!(f, "every pod is back on the config from before the change to {}", list(sources)),
            Self::Snapshot(trouble) => trouble.fmt(f),
            Self::Completed(cause) => write!(f, "the restart for {} has reached every pod", change::sources(cause)),
            Self::WouldRestart { change } => write!(f, "{change}; this is a dry run, so nothing was restarted"),
            Self::NotNeeded { change } => write!(f, "{change}; every pod has that data already, so none is restarted"),
            Self::Contested => f.write_str(
                "another writer keeps removing restamp's annotations, so a config change might not restart this \
                 workload; configure that writer to keep them, or register the webhook for this namespace",
            ),
            Self::OwnerFights => write!(
                f,
                "its owner keeps removing {STAMP} from the pod template, and restamp keeps putting it back; if the \
                 owner stalls or restarts pods over that, set {IN_PLACE}: \"true\", and then run \
                 `kubectl rollout restart` once"
            ),
            Self::Unwritable(pending) => {
                f.write_str(
                    "restamp has not written its annotations, because another admission webhook would then change the \
                     pod template and restart the pods; apply the workload again at a time when a restart is \
                     acceptable",
                )?;
                pending.as_ref().map_or(Ok(()), |pending| write!(f, ". It is held: {pending}"))
            }
            Self::WebhookBypassed => f.write_str(
                "restamp's webhook did not answer, so the controller began this restart; until it answers, replacing the workload causes an extra rollout",
            ),
            Self::PodsStay(spared @ (Spared::BelowPartition(_) | Spared::Partition(_))) => {
                f.write_str(&trouble::of_spared(*spared, "the pods below it"))
            }
            Self::PodsStay(spared) => f.write_str(&trouble::of_spared(*spared, "its pods")),
            Self::SingleReplica => {
                f.write_str("restart-at starts no extra pod, so the single replica is down until the new one is ready")
            }
            Self::Held(HeldRestart {
                hold: hold @ (HoldKind::AwaitingApproval | HoldKind::RolledBack),
                change,
                hash,
                reason,
                ..
            }) => {
                write!(f, "{change}; held ({hold}) as {hash}: {reason}")
            }
            Self::Held(HeldRestart { hold, change, reason, next_attempt, .. }) => {
                write!(f, "{change}; held ({hold}): {reason}")?;
                next_attempt.map_or(Ok(()), |time| write!(f, "; next attempt {time}"))
            }
            Self::Halted { reason, .. } => write!(f, "held ({}): {reason}", HoldKind::Halted),
            Self::CreatedDuringHalt(source) => write!(
                f,
                "the change to {source} is halted, but this workload is new, so it started with that change; revert \
                 or fix it"
            ),
            Self::HoldEnded(hold) => write!(f, "no restart is due any more; it was held as {hold}"),
            Self::CannotStart(message)
            | Self::Misconfigured(message)
            | Self::Unpinned(message)
            | Self::Waiting(message)
            | Self::Undone(message)
            | Self::UndoWaits(message)
            | Self::WentWrong(_, message) => f.write_str(message),
            Self::Doubt(doubt) => doubt.fmt(f),
            Self::Failed(error) => write!(f, "{error}; trying again"),
        }
    }
}
