//! Does any pod need the restart that is due, or have they all started on today's data, whoever started them?

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::judge::judge_unpinned;
use crate::model::{
    group::Group,
    policy::Method,
    record::Record,
    time::is_future,
    workload::{Pod, Progress, Written},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Census {
    SomeStale,
    /// Somebody else's restart will replace all that are stale.
    BeingReplaced,
    AllCurrent,
}

impl Census {
    /// `record` has today's data in its histories, and `method` would deliver that.
    pub fn of(pods: &[Pod], group: &Group, record: &Record, method: Method, now: Timestamp) -> Self {
        let live = pods.iter().filter(|pod| !pod.is_terminating());
        // A restart that no digest calls for may be for a pod that has missed its pins.
        let is_current = |pod: &Pod| {
            judge_unpinned(pod, group, record, now).is_current()
                && (pod.missed_pins.is_empty() || !record.restarts.is_restart_due())
        };
        let judged: Vec<_> = live.map(|pod| (pod, is_current(pod))).collect();
        let has_other_stamps = judged.iter().any(|(pod, _)| pod.stamp != group.holder.marks.stamp);
        // After a revert the old revision's pods are current. But the template still has the stamp of the change, and
        // until that goes back, their controller goes on replacing them.
        let must_roll_back = method == Method::Rollout && has_other_stamps && record.has_returned();
        // A hold that came with a copy of the workload is about the original's pods.
        let is_copy = group.holder.workload.pending_written == Some(Written::Elsewhere);
        let has_seen_them = !judged.is_empty() || is_copy || method == Method::Evict;

        if has_seen_them && !must_roll_back && judged.iter().all(|(_, is_current)| *is_current) {
            Self::AllCurrent
        } else if !matches!(group.progress(), Progress::Rolling | Progress::AwaitingPromotion) {
            Self::SomeStale
        } else if is_restarting_in_place(group, record, now)
            || (method != Method::RestartAt && !has_other_stamps && is_rolling_out(group, &judged))
        {
            Self::BeingReplaced
        } else {
            Self::SomeStale
        }
    }
}

/// A `restartAt` that is only scheduled is no reason to wait.
fn is_restarting_in_place(group: &Group, record: &Record, now: Timestamp) -> bool {
    let covers_all = |restart_at| Some(restart_at) > record.data_since() && !is_future(restart_at, now);
    group.members_with_pods().all(|member| member.status().restarting.is_some_and(covers_all))
}

/// Whether all the pods of the newest revision are current. A status does not say which those are, so it counts
/// the pods of the revisions that have no stale one. When the rollout ends, the pods are judged again.
fn is_rolling_out(group: &Group, judged: &[(&Pod, bool)]) -> bool {
    let mut revisions = BTreeMap::<_, Option<i64>>::new();
    for (pod, is_current) in judged {
        let count = revisions.entry(pod.revision).or_insert(Some(0));
        *count = count.filter(|_| *is_current).map(|count| count + 1);
    }
    group.has_old_pods() && (1..=revisions.values().flatten().sum()).contains(&group.count(|status| status.updated))
}
