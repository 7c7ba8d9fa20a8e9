//! Every reason why a change is not rolled out yet.

use std::{fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    annotation::{APPROVED, FREEZE},
    decision::Missing,
    notice::{Severity, list},
    source::SourceRef,
    workload::WorkloadId,
};

pub const AWAITING_APPROVAL: &str = "awaiting-approval";
pub const AWAITING_SYNC: &str = "awaiting-sync";
pub const BLOCKED: &str = "blocked";
const CROWDED: &str = "max-concurrent-rollouts";
const STUCK: &str = "stuck-rollouts";
const UNOBSERVED: &str = "unobserved";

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
    MinInterval {
        interval: SignedDuration,
        until: Timestamp,
    },
    Gathering {
        until: Timestamp,
    },
    RunningJob,
    Brake {
        until: Timestamp,
    },
    Window {
        window: String,
        opens: Timestamp,
    },
    /// A `restartAt` set now would be cancelled.
    Unobserved(WorkloadId),
    Crowded {
        limit: usize,
    },
    Stuck(SourceRef),
    AwaitingApproval,
    AwaitingSync,
}

impl Hold {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Blocked(_) => BLOCKED,
            Self::Misconfigured(_) => "misconfigured",
            Self::Frozen { .. } => "freeze",
            Self::Paused(_) => "paused",
            Self::Aborted(_) => "aborted",
            Self::DuringRollout { .. } => "during-rollout",
            Self::MinInterval { .. } => "min-interval",
            Self::Gathering { .. } => "pause-period",
            Self::RunningJob => "concurrency-policy",
            Self::Brake { .. } => "brake",
            Self::Window { .. } => "window",
            Self::Unobserved(_) => UNOBSERVED,
            Self::Crowded { .. } => CROWDED,
            Self::Stuck(_) => STUCK,
            Self::AwaitingApproval => AWAITING_APPROVAL,
            Self::AwaitingSync => AWAITING_SYNC,
        }
    }

    /// Whether a hold of this name is reached only once any earlier rollout has finished.
    pub fn comes_after_rollouts(name: &str) -> bool {
        [CROWDED, STUCK, AWAITING_SYNC, UNOBSERVED].contains(&name)
    }

    /// When it ends, if it ends by the clock.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::MinInterval { until, .. }
            | Self::Gathering { until }
            | Self::Brake { until }
            | Self::Window { opens: until, .. } => Some(*until),
            Self::DuringRollout { until } => *until,
            _ => None,
        }
    }

    /// A hold that somebody asked for is normal; the others are faults.
    pub fn severity(&self) -> Severity {
        match self {
            Self::Blocked(_) | Self::Misconfigured(_) | Self::Aborted(_) | Self::Brake { .. } | Self::Stuck(_) => {
                Severity::Warning
            }
            _ => Severity::Normal,
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(missing) => write!(f, "new pods cannot start while {}", list(missing)),
            Self::Misconfigured(reason) => f.write_str(reason),
            Self::Frozen { namespace } => write!(f, "Namespace {namespace} has {FREEZE}"),
            Self::Gathering { .. } => f.write_str("further changes are being gathered"),
            Self::RunningJob => f.write_str("a Job of its is running, and it allows one at a time"),
            Self::Paused(workload) if workload.kind.reruns() => write!(f, "{workload} is suspended"),
            Self::Paused(workload) => write!(f, "{workload} is paused"),
            Self::Aborted(rollout) => {
                write!(f, "a new stamp would revive the aborted release of {rollout}; roll it back or retry it")
            }
            Self::DuringRollout { .. } => f.write_str("an earlier rollout is unfinished"),
            Self::MinInterval { interval, .. } => write!(f, "the last restart was less than {interval:#} ago"),
            Self::Brake { .. } => f.write_str("it is restarting too often; look for what keeps rewriting the source"),
            Self::Window { window, .. } => write!(f, "it is outside {window}"),
            Self::Unobserved(rollout) => write!(f, "the Argo Rollouts controller has yet to observe {rollout}"),
            Self::Crowded { limit } => write!(f, "the limit of {limit} at a time is reached"),
            Self::Stuck(source) => write!(f, "three rollouts for {source} are stuck; mend those or the source"),
            Self::AwaitingApproval => write!(f, "copy the hash into {APPROVED}, or run `restamp approve`"),
            Self::AwaitingSync => f.write_str("the next GitOps sync restarts it"),
        }
    }
}
