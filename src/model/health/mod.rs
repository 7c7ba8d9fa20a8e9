//! Did the restart go well?
//!
//! [`health`] is the one answer, for every kind and every method. It runs the checks below on a [`Trial`], and the
//! first that has something to say decides. Pods that fail are the config's fault unless there is an excuse.

mod deadline;
mod excuses;
mod failing;
mod stall;
mod steady;
mod symptom;
mod trial;
mod verdict;

pub use self::{
    deadline::deadline,
    excuses::{RECENTLY, correction_by_the_old_pods},
    failing::may_be_recovering,
    stall::lacks_only_room,
    steady::{Steadiness, steadiness},
    trial::Trial,
    verdict::Health,
};
use crate::model::{restart::Outcome, time::after};

const CHECKS: [fn(&Trial) -> Option<Health>; 5] = [
    the_canary_was_aborted,
    failing::a_known_failure_goes_on,
    failing::half_of_the_new_pods_fail,
    stall::the_rollout_has_stopped,
    the_bake_has_ended,
];

pub fn health(trial: &Trial) -> Health {
    CHECKS.iter().find_map(|check| check(trial)).unwrap_or(Health::Undecided(None))
}

fn the_canary_was_aborted(trial: &Trial) -> Option<Health> {
    (trial.overdue == Some(Outcome::Aborted)).then(|| Health::Failed(Outcome::Aborted, String::new()))
}

fn the_bake_has_ended(trial: &Trial) -> Option<Health> {
    let Trial { group, last, pods, now, .. } = *trial;
    last.bakes_until.filter(|until| *until <= now)?;
    // With no pod to judge, the status is all there is to go by.
    let has_a_live_pod = pods.into_iter().flatten().any(|pod| !pod.is_terminating());
    Some(if has_a_live_pod || group.is_healthy() {
        Health::Passed
    } else {
        Health::Undecided(Some(after(now, group.deadline())))
    })
}
