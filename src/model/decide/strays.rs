//! Strays: pods that started on data which is gone again, and that no rollout is going to replace.

use jiff::Timestamp;

use crate::model::{
    group::Group,
    record::{Phase, Timeline},
    time::is_future,
    workload::{Pod, Progress, Readiness, Spared, kind::STATEFUL_SET},
};

/// Those of `pods` that are strays, for a group whose record has today's data.
pub fn among(pods: &[Pod], group: &Group, timeline: &Timeline) -> Vec<Pod> {
    let stays = |pod: &Pod| !is_of_an_old_revision(pod, group, timeline);
    let has_strayed = |pod: &Pod| stays(pod) && !timeline.vouches_for(pod);
    pods.iter().filter(|pod| !pod.terminating && (has_strayed(pod) || wedges(pod, group, timeline))).cloned().collect()
}

/// With no stamp to tell revisions by, any pod may yet be replaced by the release that took the change along.
pub fn await_release(group: &Group, timeline: &Timeline) -> bool {
    timeline.phase == Phase::Releasing && group.progress() > Progress::AwaitingDeletion
}

/// Whether a `restartAt` that is under way is going to replace the pod, whichever Rollout it belongs to. One that is
/// not ready may stall that.
pub fn awaits_restart_at(pod: &Pod, group: &Group, now: Timestamp) -> bool {
    let restart_at =
        group.rollouts().map(|rollout| rollout.status().restarting.filter(|at| !is_future(*at, now))).min();
    pod.is_ready() && restart_at.flatten().is_some_and(|at| pod.created < at)
}

fn is_of_an_old_revision(pod: &Pod, group: &Group, timeline: &Timeline) -> bool {
    pod.stamp != group.holder.marks.stamp || await_release(group, timeline)
}

/// A StatefulSet waits for a pod of an old revision to get ready, and only then replaces it. So may a release that
/// has no stamp. One that got ready on the first data and has failed since is not the config's doing.
pub fn wedges(pod: &Pod, group: &Group, timeline: &Timeline) -> bool {
    let is_due = match group.holder.status().spared {
        None => true,
        Some(Spared::BelowPartition(partition)) => pod.ordinal() >= Some(partition),
        Some(_) => false,
    };
    let record = (!pod.pins.is_empty()).then(|| group.record()).flatten();
    let has_old_snapshot = record.iter().any(|it| pod.pins.sources().any(|source| it.has_moved_on_from(pod, source)));
    let is_taken_back = || record.iter().flat_map(|it| &it.last).any(|it| it.undo || it.supersedes.is_some());
    let is_broken = match pod.readiness {
        Readiness::NotYet => true,
        Readiness::Lost => !timeline.predates_changes(pod) || (has_old_snapshot && is_taken_back()),
        Readiness::Since(_) => false,
    };
    // The timeline may give the second of the change to the new revision, which this pod is not of.
    let is_tie = Some(pod.created) == timeline.latest.from && pod.stamp != group.holder.marks.stamp;
    let is_old =
        is_of_an_old_revision(pod, group, timeline) && (is_tie || has_old_snapshot || !timeline.vouches_for(pod));
    (*group.id().kind == STATEFUL_SET || await_release(group, timeline)) && is_old && is_due && is_broken
}
