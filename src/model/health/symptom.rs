//! The ways in which a pod fails.

use jiff::{SignedDuration, Timestamp};

use super::trial::Trial;
use crate::model::{
    time::after,
    workload::{Crashes, Pod, Readiness, Unready},
};

/// A kubelet can fail to create a container once, as when its cache is behind. It has tried again by then.
const NO_CONTAINER: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) enum Symptom<'a> {
    CrashLoop(&'a Crashes),
    NoContainer,
    Unready(Timestamp),
}

impl<'a> Symptom<'a> {
    pub fn of(pod: &'a Pod, trial: &Trial) -> Option<Self> {
        // The config has been seen to start by the time of the bake, so a pod that never does is a later release's.
        let is_baking = trial.last.bakes_until.is_some() && !trial.last.has_failing_pods();
        match (pod.crash_loop(trial.now), pod.unready) {
            _ if trial.is_on_an_unready_node(pod) => None,
            (_, Some(Unready::FromOutside)) => None,
            (Some(crashes), _) => Some(Self::CrashLoop(crashes)),
            _ if is_baking && pod.readiness == Readiness::NotYet => None,
            (_, Some(Unready::NoContainer)) => Some(Self::NoContainer),
            (_, Some(Unready::Running(since))) => Some(Self::Unready(since)),
            _ => None,
        }
    }

    pub fn began(self, pod: &Pod) -> Timestamp {
        match self {
            Self::CrashLoop(crashes) => crashes.were_a_loop_by(),
            Self::NoContainer => pod.crashes.as_ref().map_or(pod.placed, |crashes| crashes.latest),
            Self::Unready(since) => since,
        }
    }

    /// When it has lasted long enough to count.
    pub fn is_certain_at(self, trial: &Trial) -> Timestamp {
        let deadline = trial.group.deadline();
        match self {
            Self::CrashLoop(_) => Timestamp::MIN,
            Self::NoContainer => after(trial.no_container_since.unwrap_or(trial.now), NO_CONTAINER),
            // A slow image pull may have taken most of the rollout's time, so the container gets half of it to itself.
            Self::Unready(since) if trial.overdue.is_some() => after(since, deadline / 2),
            Self::Unready(since) => after(since, deadline),
        }
    }
}
