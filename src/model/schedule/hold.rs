//! Every reason why a change is not rolled out yet.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    annotation::{APPROVED, FREEZE, STAMP},
    decide::{Decision, Missing},
    record::Halt,
    restart::{HoldKind, Stage},
    source::{KeySet, SourceRef},
    text::list,
    workload::WorkloadId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Blocked(Vec<Missing>),
    /// Pinned sources are missing, which keeps no pod from starting.
    OnSnapshots(Vec<Missing>),
    /// These keys still have what an undo or an abort has rejected.
    RolledBack(BTreeMap<SourceRef, KeySet>),
    /// The changes that are `behind` it wait too, since no snapshot keeps this one from new pods.
    Halted {
        source: SourceRef,
        halt: Halt,
        behind: Vec<SourceRef>,
    },
    /// The annotations cannot be understood or cannot all be obeyed, for this reason.
    Misconfigured(String),
    Frozen {
        namespace: Arc<str>,
    },
    Paused(WorkloadId),
    /// A new stamp would start the release again.
    Aborted(WorkloadId),
    /// New pods would read these sources, which are as they were in the aborted release.
    AbortedConfig(WorkloadId, Vec<SourceRef>),
    /// Pods that are replaced in place would read these sources too, ahead of their rollout.
    BehindRollout(Vec<SourceRef>),
    MayNotEvict,
    CannotListPods,
    DuringRollout {
        until: Option<Timestamp>,
    },
    /// Somebody else is replacing the pods, which then read today's data.
    BeingReplaced {
        until: Option<Timestamp>,
    },
    /// The last attempt came back without its stamp.
    StampDropped,
    /// Under `sync`: the webhook is off, unreachable, or not registered here.
    NoWebhook,
    /// The same, while a pinned source is missing or has rejected content.
    PodsWouldBeUnpinned,
    MinInterval {
        interval: SignedDuration,
        until: Timestamp,
    },
    PausePeriod {
        until: Timestamp,
    },
    /// The CronJob allows one run at a time, and one is unfinished.
    RunningJob,
    Brake {
        until: Timestamp,
    },
    Window {
        window: String,
        opens: Timestamp,
    },
    /// Argo Rollouts cancels a `restartAt` that comes with a template change which it has yet to see.
    Unobserved(WorkloadId),
    EarlierStage(SourceRef, Stage),
    AtCap {
        limit: usize,
    },
    AwaitingApproval,
    /// Evicting pods is not restamp's to decide here, for this reason.
    AwaitingConsent(&'static str),
    AwaitingSync,
}

impl Hold {
    /// For the content that the decision keeps out.
    pub fn of_rejection(decision: &Decision) -> Self {
        let rejection = &decision.pinning.rejection;
        let halts = rejection.sources.keys().map(|source| Some((source, rejection.halt_of(source)?)));
        let Some((source, halt)) = halts.collect::<Option<Vec<_>>>().and_then(|halts| halts.first().copied()) else {
            return Self::RolledBack(rejection.sources.clone());
        };
        let behind =
            decision.changed.iter().filter(|source| !rejection.sources.contains_key(source)).cloned().collect();
        Self::Halted { source: source.clone(), halt: halt.clone(), behind }
    }

    pub fn kind(&self) -> HoldKind {
        match self {
            Self::Blocked(_) | Self::OnSnapshots(_) => HoldKind::Blocked,
            Self::RolledBack(_) => HoldKind::RolledBack,
            Self::Misconfigured(_)
            | Self::StampDropped
            | Self::NoWebhook
            | Self::PodsWouldBeUnpinned
            | Self::MayNotEvict
            | Self::CannotListPods => HoldKind::Misconfigured,
            Self::Frozen { .. } => HoldKind::Freeze,
            Self::Paused(_) => HoldKind::Paused,
            Self::Aborted(_) | Self::AbortedConfig(..) => HoldKind::Aborted,
            Self::DuringRollout { .. } | Self::BeingReplaced { .. } | Self::BehindRollout(_) => HoldKind::DuringRollout,
            Self::MinInterval { .. } => HoldKind::MinInterval,
            Self::PausePeriod { .. } => HoldKind::PausePeriod,
            Self::RunningJob => HoldKind::ConcurrencyPolicy,
            Self::Brake { .. } => HoldKind::Brake,
            Self::Window { .. } => HoldKind::Window,
            Self::Unobserved(_) => HoldKind::Unobserved,
            Self::AtCap { .. } => HoldKind::MaxConcurrentRollouts,
            Self::EarlierStage(..) => HoldKind::EarlierStage,
            Self::Halted { .. } => HoldKind::Halted,
            Self::AwaitingApproval | Self::AwaitingConsent(_) => HoldKind::AwaitingApproval,
            Self::AwaitingSync => HoldKind::AwaitingSync,
        }
    }

    pub fn stage(&self) -> Option<(&SourceRef, Stage)> {
        match self {
            Self::EarlierStage(source, stage) => Some((source, *stage)),
            Self::Halted { source, halt, .. } => Some((source, halt.stage?)),
            _ => None,
        }
    }

    /// Whether it shows only once the workload has had its turn.
    pub fn comes_after_the_stages(&self) -> bool {
        use Hold::{
            AtCap, AwaitingSync, CannotListPods, MayNotEvict, NoWebhook, PodsWouldBeUnpinned, RunningJob, Unobserved,
        };
        matches!(
            self,
            AtCap { .. }
                | AwaitingSync
                | NoWebhook
                | PodsWouldBeUnpinned
                | MayNotEvict
                | CannotListPods
                | Unobserved(_)
                | RunningJob
        )
    }

    /// When it ends, if it ends by the clock.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::MinInterval { until, .. }
            | Self::PausePeriod { until }
            | Self::Brake { until }
            | Self::Window { opens: until, .. } => Some(*until),
            Self::DuringRollout { until } | Self::BeingReplaced { until } => *until,
            _ => None,
        }
    }
}

/// These words are stored in `pending`, so changing them makes an upgrade write to every workload that has the hold.
impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(missing) => write!(f, "new pods cannot start while {}", list(missing)),
            Self::OnSnapshots(missing) => write!(f, "pods keep using their pinned snapshot while {}", list(missing)),
            Self::RolledBack(rejected) => {
                let name = |(source, keys): (&SourceRef, &KeySet)| match keys {
                    KeySet::Only(_) => format!("{keys} of {source}"),
                    KeySet::Except(_) => source.to_string(),
                };
                let rejected = list(rejected.iter().map(name));
                write!(f, "this change was undone; revert or fix {rejected}, or run `restamp approve` to roll it out anyway")
            }
            Self::Misconfigured(reason) => f.write_str(reason),
            Self::Frozen { namespace } => write!(f, "Namespace {namespace} has {FREEZE}"),
            Self::PausePeriod { .. } => f.write_str("its pause-period has not ended yet"),
            Self::RunningJob => f.write_str("one of its Jobs is running, and its concurrencyPolicy allows only one"),
            Self::Paused(workload) if workload.kind.is_batch() => write!(f, "{workload} is suspended"),
            Self::Paused(workload) => write!(f, "{workload} is paused"),
            Self::Aborted(rollout) => {
                write!(f, "a restart would start the aborted release of {rollout} again; roll it back or retry it")
            }
            Self::AbortedConfig(rollout, sources) => write!(
                f,
                "new pods would also get the value of {} that {rollout} was aborted with; revert or fix that first",
                list(sources)
            ),
            Self::BehindRollout(sources) => write!(
                f,
                "every new pod would also get the change to {}, whose rollout is unfinished; finish or revert that",
                list(sources)
            ),
            Self::MayNotEvict => f.write_str(
                "restamp is not allowed to evict pods; delete them yourself, or grant it `create` on pods/eviction \
                 (rbac.evict in the chart)",
            ),
            Self::CannotListPods => f.write_str(
                "restamp cannot list its pods, and so cannot evict them; grant it `list` on pods, or remove restamp.dev/in-place",
            ),
            Self::AwaitingConsent(why) => {
                write!(f, "{why}, so restamp evicts no pod without approval; run `restamp approve`, or delete the pods \
                     yourself")
            }
            Self::DuringRollout { .. } => f.write_str("an earlier rollout is unfinished"),
            Self::BeingReplaced { .. } => f.write_str("another rollout or restart is already replacing the pods"),
            Self::StampDropped => write!(
                f,
                "another admission webhook drops {STAMP} from the pod template, so nothing restarts; configure it to \
                 keep that annotation"
            ),
            Self::NoWebhook => {
                f.write_str("the sync trigger needs restamp's webhook, which does not answer for this workload")
            }
            Self::PodsWouldBeUnpinned => {
                f.write_str("restamp's webhook does not answer, so new pods would not get their pinned config")
            }
            Self::MinInterval { interval, .. } => write!(f, "the last restart was less than {interval:#} ago"),
            Self::Brake { .. } => f.write_str("it is restarting too often; look for what keeps rewriting its config"),
            Self::Window { window, .. } => write!(f, "it is outside {window}"),
            Self::Unobserved(rollout) => write!(f, "the Argo Rollouts controller has not observed {rollout} yet"),
            Self::AtCap { limit } => write!(f, "the limit of {limit} at a time is reached"),
            Self::EarlierStage(source, stage) => {
                let (source, flags) = (source.at_home(), source.namespace().map_or("", |_| " -A --cross-namespace-sources"));
                write!(f, "it is in {stage}, and the change goes to others first; `restamp explain {source}{flags}` names them")
            }
            Self::Halted { source, halt, behind } => {
                let why = if halt.is_by_hand() { "was stopped by `restamp undo`" } else { "has failed in other workloads" };
                write!(f, "the change to {source} {why}; revert or fix it, or run `restamp approve` to roll it out anyway")?;
                if behind.is_empty() { Ok(()) } else { write!(f, "; the change to {} waits too, since new pods would get both", list(behind)) }
            }
            Self::AwaitingApproval => write!(f, "copy the hash into {APPROVED}, or run `restamp approve`"),
            Self::AwaitingSync => f.write_str("the next GitOps sync restarts it, provided that the tool is set up as `restamp gitops` prints"),
        }
    }
}
