//! Every reason why a change is not rolled out yet.

use std::{fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    annotation::{APPROVED, FREEZE, STAMP},
    decide::Missing,
    record::HoldKind,
    source::SourceRef,
    text::list,
    workload::WorkloadId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Blocked(Vec<Missing>),
    /// The annotations cannot be understood or cannot all be obeyed, for this reason.
    Misconfigured(String),
    Frozen {
        namespace: Arc<str>,
    },
    Paused(WorkloadId),
    Aborted(WorkloadId),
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
    AtCap {
        limit: usize,
    },
    Stuck(SourceRef),
    AwaitingApproval,
    AwaitingSync,
}

impl Hold {
    pub fn kind(&self) -> HoldKind {
        match self {
            Self::Blocked(_) => HoldKind::Blocked,
            Self::Misconfigured(_) | Self::StampDropped | Self::NoWebhook => HoldKind::Misconfigured,
            Self::Frozen { .. } => HoldKind::Freeze,
            Self::Paused(_) => HoldKind::Paused,
            Self::Aborted(_) => HoldKind::Aborted,
            Self::DuringRollout { .. } | Self::BeingReplaced { .. } => HoldKind::DuringRollout,
            Self::MinInterval { .. } => HoldKind::MinInterval,
            Self::PausePeriod { .. } => HoldKind::PausePeriod,
            Self::RunningJob => HoldKind::ConcurrencyPolicy,
            Self::Brake { .. } => HoldKind::Brake,
            Self::Window { .. } => HoldKind::Window,
            Self::Unobserved(_) => HoldKind::Unobserved,
            Self::AtCap { .. } => HoldKind::MaxConcurrentRollouts,
            Self::Stuck(_) => HoldKind::StuckRollouts,
            Self::AwaitingApproval => HoldKind::AwaitingApproval,
            Self::AwaitingSync => HoldKind::AwaitingSync,
        }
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

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(missing) => write!(f, "new pods cannot start while {}", list(missing)),
            Self::Misconfigured(reason) => f.write_str(reason),
            Self::Frozen { namespace } => write!(f, "Namespace {namespace} has {FREEZE}"),
            Self::PausePeriod { .. } => f.write_str("further changes are being gathered"),
            Self::RunningJob => f.write_str("a Job of its is running, and it allows one at a time"),
            Self::Paused(workload) if workload.kind.is_batch() => write!(f, "{workload} is suspended"),
            Self::Paused(workload) => write!(f, "{workload} is paused"),
            Self::Aborted(rollout) => {
                write!(f, "a new stamp would revive the aborted release of {rollout}; roll it back or retry it")
            }
            Self::DuringRollout { .. } => f.write_str("an earlier rollout is unfinished"),
            Self::BeingReplaced { .. } => f.write_str("somebody else is replacing the pods already"),
            Self::StampDropped => write!(
                f,
                "another admission webhook drops {STAMP} from the pod template, so nothing restarts; have it keep that annotation"
            ),
            Self::NoWebhook => {
                f.write_str("the trigger sync needs the webhook, which does not answer for this workload")
            }
            Self::MinInterval { interval, .. } => write!(f, "the last restart was less than {interval:#} ago"),
            Self::Brake { .. } => f.write_str("it is restarting too often; look for what keeps rewriting the source"),
            Self::Window { window, .. } => write!(f, "it is outside {window}"),
            Self::Unobserved(rollout) => write!(f, "the Argo Rollouts controller has yet to observe {rollout}"),
            Self::AtCap { limit } => write!(f, "the limit of {limit} at a time is reached"),
            Self::Stuck(source) => write!(f, "three rollouts for {source} are stuck; mend those or the source"),
            Self::AwaitingApproval => write!(f, "copy the hash into {APPROVED}, or run `restamp approve`"),
            Self::AwaitingSync => f.write_str("the next GitOps sync restarts it"),
        }
    }
}
