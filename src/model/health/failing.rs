//! Whether enough of the new pods fail.

use jiff::Timestamp;

use super::{excuses, symptom::Symptom, trial::Trial, verdict::Health};
use crate::model::{
    group::Group,
    restart::{Outcome, Restart},
    text,
    time::after,
    workload::{
        Crashes, Pod, Readiness, Unready,
        kind::{DAEMON_SET, STATEFUL_SET},
    },
};

pub(super) fn half_of_the_new_pods_fail(trial: &Trial) -> Option<Health> {
    let mut failing: Vec<_> = trial.new_pods().filter_map(|pod| Some((pod, Symptom::of(pod, trial)?))).collect();
    failing.retain(|(pod, symptom)| symptom.began(pod) <= trial.ends_for(pod));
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
    let goes_on = 2 * down.len() >= trial.new_pods().count();
    let may_be_over = down.iter().filter_map(|pod| pod.crashes.as_ref()?.over_at).filter(|at| *at > trial.now).min();
    (trial.last.has_failing_pods() && goes_on).then_some(Health::StillFailing(may_be_over))
}

/// Among the failing pods, the index of the one that makes it half of those that have started.
fn last_that_it_takes(trial: &Trial) -> usize {
    let has_started = |pod: &&Pod| !pod.starts.is_empty() || pod.unready == Some(Unready::NoContainer);
    let started = trial.new_pods().filter(has_started).filter(|pod| !trial.is_on_an_unready_node(pod)).count();
    // The pod of a broken node or volume fails on any config, and a DaemonSet replaces just those first. No
    // status says which they were, so as many are left out as are not found elsewhere.
    let keeps_its_places = [&DAEMON_SET, &STATEFUL_SET].contains(&trial.group.id().kind);
    let broken = trial.last.before.as_ref().filter(|it| keeps_its_places && !it.failing).map_or(0, |it| it.unavailable);
    let first_new = trial.new_pods().map(|pod| pod.created).min().unwrap_or(trial.now);
    let old = trial.old_pods().filter(|pod| was_unready_between(pod, trial.last.at, first_new));
    let new = trial.new_pods().filter(|pod| !pod.is_ready() && Symptom::of(pod, trial).is_none());
    let broken = usize::try_from(broken).unwrap_or(0).saturating_sub(old.chain(new).count());
    broken.saturating_add(started.saturating_sub(broken).div_ceil(2).saturating_sub(1))
}

/// A lapse after the first new pod is not one of those that the status counted at the change.
fn was_unready_between(old: &Pod, change: Timestamp, first_new: Timestamp) -> bool {
    match old.readiness {
        Readiness::NotYet => old.created <= first_new,
        Readiness::Lost(since) => since <= first_new,
        Readiness::Since(since) => (change..=first_new).contains(&since),
    }
}

/// Whether a failure in the record may be about to end: no pod of the newest revision fails, as after a release that
/// brings a fix. The leader says so only once they are ready, and it has looked.
pub fn may_be_recovering(group: &Group, pods: &[Pod], now: Timestamp) -> bool {
    let fails = |pod: &Pod| match pod.unready {
        _ if pod.crash_loop(now).is_some() => true,
        Some(Unready::Running(since)) => after(since, group.deadline() / 2) <= now,
        unready => unready == Some(Unready::NoContainer),
    };
    let live = || pods.iter().filter(|pod| !pod.is_terminating());
    let newest = live().max_by_key(|pod| pod.created).map(|pod| pod.revision);
    group.last_restart().is_some_and(Restart::has_failing_pods)
        && newest.is_some_and(|revision| !live().filter(|pod| pod.revision == revision).any(fails))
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
