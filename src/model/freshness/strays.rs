//! Strays: stale pods that no controller is going to replace.

use jiff::Timestamp;

use super::judge::{judge_unpinned, predates_changes};
use crate::model::{
    group::Group,
    record::Record,
    restart::Due,
    time::is_future,
    workload::{Pod, Progress, Readiness, Spared, kind::STATEFUL_SET},
};

/// Those of `pods` that are strays, for a record that has today's data.
pub fn among(pods: &[Pod], group: &Group, record: &Record, now: Timestamp) -> Vec<Pod> {
    let is_left_behind = |pod: &Pod| {
        !may_be_of_an_old_revision(pod, group, record) && judge_unpinned(pod, group, record, now).calls_for_a_restart()
    };
    let live = pods.iter().filter(|pod| !pod.is_terminating());
    live.filter(|pod| is_left_behind(pod) || blocks_its_rollout(pod, group, record, now)).cloned().collect()
}

/// Whether a release that has moved no stamp is still under way. Nothing then tells which pods it will replace.
pub fn await_release(group: &Group, record: &Record) -> bool {
    record.restarts.next() == Some(Due::CheckAfterRelease) && group.progress() > Progress::AwaitingDeletion
}

/// Whether a `restartAt` that is under way is going to replace the pod, whichever Rollout it belongs to.
pub fn is_due_for_restart_at(pod: &Pod, group: &Group, now: Timestamp) -> bool {
    let restart_at =
        group.rollouts().map(|rollout| rollout.status().restarting.filter(|at| !is_future(*at, now))).min();
    restart_at.flatten().is_some_and(|at| pod.created < at)
}

fn may_be_of_an_old_revision(pod: &Pod, group: &Group, record: &Record) -> bool {
    pod.stamp != group.holder.marks.stamp || await_release(group, record)
}

/// A StatefulSet waits for a pod of an old revision to get ready, and only then replaces it, so a pod that bad config
/// keeps unready blocks the fix. The same can happen in a release that has moved no stamp.
pub fn blocks_its_rollout(pod: &Pod, group: &Group, record: &Record, now: Timestamp) -> bool {
    let is_due = match group.holder.status().spared {
        None => true,
        Some(Spared::BelowPartition(partition)) => pod.ordinal() >= Some(partition),
        Some(_) => false,
    };
    let has_old_snapshot = record.has_other_snapshots_than(pod);
    let is_taken_back = record.restarts.last().is_some_and(|last| last.undo || last.supersedes.is_some());
    let is_broken = match pod.readiness {
        Readiness::NotYet => true,
        // If it got ready on the config from before the change, its failure since is not the config's doing.
        Readiness::Lost => !predates_changes(pod, record, now) || (has_old_snapshot && is_taken_back),
        Readiness::Since(_) => false,
    };
    (*group.id().kind == STATEFUL_SET || await_release(group, record))
        && is_due
        && is_broken
        && may_be_of_an_old_revision(pod, group, record)
        && (has_old_snapshot || judge_unpinned(pod, group, record, now).calls_for_a_restart())
}
