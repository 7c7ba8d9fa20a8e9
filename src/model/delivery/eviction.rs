//! Eviction: the pods go a few at a time, and their own controller replaces them.
//!
//! The record moves first, and names the pods. Each later step follows from that and from the pods as they are, so
//! any leader can take the next.

use std::{cmp::Reverse, fmt};

use jiff::Timestamp;

use crate::model::{
    freshness::judge_unpinned,
    group::Group,
    record::Record,
    restart::Eviction,
    text,
    time::is_future,
    workload::{
        Pod, Spared,
        kind::{DAEMON_SET, STATEFUL_SET},
    },
};

/// At most one pod in so many is down at a time.
const SHARE: i64 = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Turn<'a> {
    /// In this order.
    Evict(Vec<&'a Pod>),
    Wait(Wait),
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A replacement would be made from the template as it was.
    Unobserved,
    /// A StatefulSet replaces a pod only once that has gone.
    Terminating(String),
    Unavailable(Vec<String>),
    Missing(i64),
}

pub fn next<'a>(eviction: &Eviction, group: &Group, record: &Record, pods: &'a [Pod], now: Timestamp) -> Turn<'a> {
    if !group.is_observed() {
        return Turn::Wait(Wait::Unobserved);
    }
    let (kind, replicas) = (group.id().kind, group.count(|status| status.replicas));
    let (live, terminating): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| !pod.is_terminating());
    let (stuck, going): (Vec<_>, Vec<_>) = terminating.into_iter().partition(|pod| pod.is_stuck_terminating(now));
    // A DaemonSet has no other place for the pod of a lost node, and its other pods do not depend on that one.
    let wanted = if *kind == DAEMON_SET { replicas.saturating_sub(count(&stuck)) } else { replicas };
    let missing = wanted.saturating_sub(count(&live)).max(0);

    // Under `OnDelete` nothing else replaces a pod that pinned config has broken, even once that is mended.
    let is_on_delete = group.holder.status().spared == Some(Spared::OnDelete);
    let is_in_the_way = |pod: &Pod| is_on_delete && !pod.is_ready() && record.has_other_snapshots_than(pod);
    // One whose containers have all started again since it was chosen may have the data by now.
    let is_still_due = |pod: &Pod| {
        !pod.is_ready() || !pod.missed_pins.is_empty() || !judge_unpinned(pod, group, record, now).is_current()
    };
    let is_due = |pod: &&Pod| (eviction.includes(pod) && is_still_due(pod)) || is_in_the_way(pod);
    let mut due: Vec<_> = live.iter().copied().filter(is_due).collect();
    due.sort_by_key(|pod| Reverse((!pod.is_ready(), pod.ordinal().filter(|_| *kind == STATEFUL_SET), &pod.name)));

    // At the end it waits only for the replacements. An older pod that is unready for some other reason is not its doing.
    let counts = |pod: &Pod| !due.is_empty() || missing > 0 || !is_future(eviction.since, pod.created);
    let min_ready = group.members().map(|member| member.status().min_ready).max().unwrap_or_default();
    let unavailable: Vec<_> =
        live.iter().copied().filter(|pod| counts(pod) && !pod.is_available(min_ready, now)).collect();

    // Evicting a pod that is not ready takes nothing down.
    let unready = due.iter().take_while(|pod| !pod.is_ready()).count();
    let room = usize::try_from(at_a_time(group) - missing - count(&unavailable)).unwrap_or(0);
    let batch = if unready > 0 { unready.min(at_a_time(group).try_into().unwrap_or(1)) } else { room.min(due.len()) };
    let awaited = unavailable.into_iter().chain(going.into_iter().filter(|pod| missing > 0 || eviction.includes(pod)));
    let awaited: Vec<_> = awaited.map(|pod| pod.name.clone()).collect();
    match stuck.first() {
        _ if batch > 0 => Turn::Evict(due.into_iter().take(batch).collect()),
        Some(pod) if missing > 0 && *kind == STATEFUL_SET => Turn::Wait(Wait::Terminating(still_terminating(pod))),
        _ if !awaited.is_empty() => Turn::Wait(Wait::Unavailable(awaited)),
        _ if missing > 0 => Turn::Wait(Wait::Missing(missing)),
        _ => Turn::Done,
    }
}

fn at_a_time(group: &Group) -> i64 {
    let with_pods = group.members().map(|member| member.status()).filter(|status| status.replicas > 0);
    with_pods.map(|status| status.max_unavailable.min(status.replicas / SHARE)).min().unwrap_or(0).max(1)
}

fn count(pods: &[&Pod]) -> i64 {
    pods.len().try_into().unwrap_or(i64::MAX)
}

/// For a pod that should have gone by now.
pub fn still_terminating(pod: &Pod) -> String {
    let node = pod.node.as_ref().map_or_else(|| "its node".to_owned(), |node| format!("node {node}"));
    format!("pod {} is still terminating; check whether {node} is lost, or the pod has a finalizer", pod.name)
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unobserved => f.write_str("it waits for the workload's controller to catch up"),
            Self::Terminating(why) => f.write_str(why),
            Self::Unavailable(pods) => {
                write!(f, "it waits for {} to become ready or finish terminating", text::pods(pods))
            }
            Self::Missing(pods) => write!(f, "it waits for {pods} more of the pods to be created"),
        }
    }
}

/// Why the API server has not evicted a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    DisruptionBudget,
    Forbidden,
}
