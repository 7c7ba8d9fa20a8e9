//! The ways in which a pod fails, and how many it takes.

use jiff::{SignedDuration, Timestamp};

use super::{Health, excuses, trial::Trial};
use crate::model::{
    restart::{Outcome, Step},
    text,
    time::after,
    workload::{
        Crashes, Pod, Readiness, Unready,
        kind::{DAEMON_SET, STATEFUL_SET},
    },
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
        let is_baking =
            trial.last.step == Step::Ended && trial.last.released.is_none() && !trial.last.has_failing_pods();
        match (pod.crashes.as_deref(), pod.unready) {
            _ if trial.is_on_an_unready_node(pod) => None,
            (_, Some(Unready::FromOutside)) => None,
            (Some(crashes), _) if crashes.are_a_loop() && !crashes.are_over(trial.now) => {
                Some(Self::CrashLoop(crashes))
            }
            _ if is_baking && pod.readiness == Readiness::NotYet => None,
            (_, Some(Unready::NoContainer)) => Some(Self::NoContainer),
            (_, Some(Unready::Running(since))) => Some(Self::Unready(since)),
            _ => None,
        }
    }

    fn began(self, pod: &Pod) -> Timestamp {
        match self {
            Self::CrashLoop(crashes) => crashes.were_a_loop_by(),
            Self::NoContainer => pod.crashes.as_ref().map_or(pod.created, |crashes| crashes.latest),
            Self::Unready(since) => since,
        }
    }

    /// When it has lasted long enough to count.
    fn is_certain_at(self, trial: &Trial) -> Timestamp {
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

pub(super) fn half_of_the_new_pods_fail(trial: &Trial) -> Option<Health> {
    let (mut failing, ends) = (failing(trial), trial.ends());
    failing.retain(|(pod, symptom)| symptom.began(pod) <= ends || trial.overdue.is_some());
    failing.sort_by_key(|(_, symptom)| symptom.is_certain_at(trial));
    let certain = failing.get(last_that_it_takes(trial))?.1.is_certain_at(trial);
    if trial.now < certain {
        return Some(Health::Undecided(Some(certain)));
    }
    failing.retain(|(_, symptom)| symptom.is_certain_at(trial) <= trial.now);
    let what = describe(&failing);
    Some(match excuses::find(trial) {
        Some(excuse) => Health::Inconclusive(Outcome::Failed, what, excuse),
        None => Health::Failed(Outcome::Failed, what),
    })
}

/// The first verdict stands until the pods are well. As an outage ends, the old pods may recover first, and the config
/// would then get the blame.
pub(super) fn a_known_failure_goes_on(trial: &Trial) -> Option<Health> {
    let is_down = |pod: &&Pod| !pod.is_ready() || Symptom::of(pod, trial).is_some();
    let down: Vec<_> = trial.new_pods().filter(is_down).collect();
    let goes_on = trial.pods.is_none() || (!down.is_empty() && 2 * down.len() >= trial.new_pods().count());
    let may_be_over = down.iter().filter_map(|pod| pod.crashes.as_ref()?.over_at).filter(|at| *at > trial.now).min();
    (trial.last.has_failing_pods() && goes_on).then_some(Health::StillFailing(may_be_over))
}

fn failing<'a>(trial: &Trial<'a>) -> Vec<(&'a Pod, Symptom<'a>)> {
    trial.new_pods().filter_map(|pod| Some((pod, Symptom::of(pod, trial)?))).collect()
}

/// Among the failing pods, the index of the one that makes it half of those that have started.
fn last_that_it_takes(trial: &Trial) -> usize {
    let has_started = |pod: &&Pod| !pod.starts.is_empty() || pod.unready == Some(Unready::NoContainer);
    let started = trial.new_pods().filter(has_started).filter(|pod| !trial.is_on_an_unready_node(pod)).count();
    // The pod of a broken node or volume fails on any config, and a DaemonSet replaces just those first.
    let keeps_its_places = [&DAEMON_SET, &STATEFUL_SET].contains(&trial.group.id().kind);
    let broken = trial.last.before.as_ref().filter(|it| keeps_its_places && !it.failing).map_or(0, |it| it.unavailable);
    let broken = usize::try_from(broken).unwrap_or(0);
    broken.saturating_add(started.saturating_sub(broken).div_ceil(2).saturating_sub(1))
}

/// Pods that fail alike are named together.
fn describe(failing: &[(&Pod, Symptom)]) -> String {
    let how = |symptom| match symptom {
        Symptom::CrashLoop(Crashes { exit, .. }) => format!("crashed three times or more ({exit})"),
        Symptom::NoContainer => "could not create a container (CreateContainerConfigError)".to_owned(),
        Symptom::Unready(_) => "ran, and did not get ready".to_owned(),
    };
    text::pods_that(failing.iter().map(|(pod, symptom)| (&pod.name, how(*symptom))))
}
