//! Strays: stale pods that no controller is going to replace.

use jiff::Timestamp;

use super::judge::{judge, judge_missed_pin, judge_unpinned, predates_changes};
use crate::model::{
    group::Group,
    record::Record,
    restart::Due,
    source::{Pin, Source, SourceRef},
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

/// Those of `pods` that have missed their pins, and may not have read what is in those. `today` finds a source.
pub fn with_other_data_than_their_pins<'a>(
    pods: &[Pod],
    group: &Group,
    record: &Record,
    today: impl Fn(&SourceRef) -> Option<&'a Source>,
    now: Timestamp,
) -> Vec<Pod> {
    let may_differ = |pod: &Pod, source: &SourceRef, pin: Pin| {
        record.sources.get(source).filter(|entry| entry.snapshot.is_some()).is_some_and(|entry| {
            let by_last_write = today(source).map(|found| judge_missed_pin(pod, source, entry, found, now));
            let has_todays_data =
                judge(pod, source, entry, now).is_current() && by_last_write.is_none_or(|it| it.is_current());
            !has_todays_data || entry.snapshot != Some(pin) || entry.has_pending_change()
        })
    };
    // The stable pods of a canary that is paused or aborted are of an old revision, and stay.
    let old_pods_stay = group.progress() >= Progress::AwaitingPromotion && group.replacements_keep_their_revision();
    let stays = |pod: &&Pod| !pod.is_terminating() && (pod.stamp == group.holder.marks.stamp || old_pods_stay);
    let is_stray = |pod: &&Pod| pod.missed_pins.iter().any(|(source, pin)| may_differ(pod, source, pin));
    pods.iter().filter(stays).filter(is_stray).cloned().collect()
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
        Readiness::Lost(_) => !predates_changes(pod, record, now) || (has_old_snapshot && is_taken_back),
        Readiness::Since(_) => false,
    };
    (*group.id().kind == STATEFUL_SET || await_release(group, record))
        && is_due
        && is_broken
        && may_be_of_an_old_revision(pod, group, record)
        && (has_old_snapshot || judge_unpinned(pod, group, record, now).calls_for_a_restart())
}
