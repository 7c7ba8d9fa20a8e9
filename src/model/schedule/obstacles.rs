//! The holds that stop pods from being replaced at any point, even halfway.

use std::sync::Arc;

use super::hold::Hold;
use crate::model::{
    decide::{Decision, Missing},
    group::Group,
    workload::Revision,
};

/// What can hold a restart, and cannot be seen on the group or in its followed sources.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    /// The namespace whose freeze applies.
    pub frozen: Option<Arc<str>>,
    /// The sources and keys that pods require and that do not exist, followed or not.
    pub missing: Vec<Missing>,
    /// Whether every aborted revision differs from the stable one in restamp's marks alone.
    pub aborts_are_config_only: bool,
    /// The stable revision of each Rollout that has such a canary, if that is aborted or the template has pins.
    pub stable: Vec<Revision>,
    /// Of a CronJob that allows one run at a time: a Job of its is unfinished.
    pub has_running_job: bool,
    /// The view is from a watch that was behind, and lacks a change that may be a hold.
    pub is_view_outdated: bool,
}

/// What stops an eviction that has begun. The other holds bound only when a restart begins.
pub fn interruption(group: &Group, decision: &Decision, obstacles: &Obstacles) -> Option<Hold> {
    blocked(decision, obstacles)
        .or_else(|| frozen(obstacles).or_else(|| paused(group)).filter(|_| !decision.is_approved))
}

pub(super) fn blocked(decision: &Decision, obstacles: &Obstacles) -> Option<Hold> {
    let mut missing = decision.missing.clone();
    let is_new = |other: &&Missing| {
        !decision.missing.iter().any(|known| known.source == other.source)
            && !decision.pinning.served.contains(&other.source)
    };
    missing.extend(obstacles.missing.iter().filter(is_new).cloned());
    (!missing.is_empty()).then_some(Hold::Blocked(missing))
}

pub(super) fn frozen(obstacles: &Obstacles) -> Option<Hold> {
    obstacles.frozen.clone().map(|namespace| Hold::Frozen { namespace })
}

pub(super) fn paused(group: &Group) -> Option<Hold> {
    group.paused().cloned().map(Hold::Paused)
}
