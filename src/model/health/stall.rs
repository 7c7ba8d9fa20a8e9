//! A rollout that has stopped for some other reason than pods that fail.

use super::{trial::Trial, verdict::Health};
use crate::model::{
    policy::Method,
    restart::{Excuse, Outcome, Step},
    text,
    workload::{Pod, Unready},
};

pub(super) fn the_rollout_has_stopped(trial: &Trial) -> Option<Health> {
    let (outcome, Some(pods)) = (trial.overdue?, trial.pods) else {
        return Some(Health::Inconclusive(trial.overdue?, String::new(), Excuse::Unseen));
    };
    let how = |pod: &Pod| {
        Some(match pod.unready? {
            _ if trial.is_on_an_unready_node(pod) => "stopped with a node that is lost or not ready",
            Unready::Unschedulable => "could not be scheduled",
            Unready::ImagePull => "could not pull an image",
            Unready::FromOutside => "lost touch with a node, or waited for a readiness gate",
            Unready::NoContainer | Unready::Running(_) | Unready::Starting => "did not get ready",
        })
    };
    let unready = pods.iter().filter(|pod| !pod.is_terminating()).filter_map(|pod| Some((&pod.name, how(pod)?)));
    Some(Health::Inconclusive(outcome, text::pods_that(unready), Excuse::Stalled))
}

/// A DaemonSet has a pod for a node with no room too. A restart that has reached every other pod has done its part.
pub fn lacks_only_room(&Trial { group, last, pods, overdue, .. }: &Trial) -> bool {
    let is_updated = last.method == Some(Method::Rollout) && last.step == Step::Rolling && !group.has_old_pods();
    let mut unready = pods.into_iter().flatten().filter_map(|pod| pod.unready).peekable();
    is_updated
        && overdue == Some(Outcome::Stuck)
        && unready.peek().is_some()
        && unready.all(|it| it == Unready::Unschedulable)
}
