//! Why a restart has not reached every pod, and what to do about it. Events and the command line share these words.

use jiff::Timestamp;

use super::change;
use crate::model::{
    annotation::IN_PLACE,
    delivery::eviction::still_terminating,
    group::Group,
    restart::{Outcome, Restart},
    text,
    workload::{Pod, Spared},
};

/// For a restart that has gone wrong. `pods` are the group's, as far as they are known.
pub fn of(outcome: Outcome, last: &Restart, group: &Group, pods: &[Pod], now: Timestamp) -> String {
    let sources = change::sources(last.sources());
    let said = group.members().find_map(|member| member.status().failure.as_deref());
    let said = said.map(|said| format!(" ({said})")).unwrap_or_default();
    let unready: Vec<_> =
        pods.iter().filter(|pod| !pod.is_ready() && !pod.is_terminating()).map(|pod| &pod.name).collect();
    let obstacle = group.record().and_then(|record| record.restarts.eviction()?.obstacle.clone());
    let stuck = pods.iter().find(|pod| unready.is_empty() && pod.is_stuck_terminating(now));
    let look = match obstacle.or(stuck.map(still_terminating)) {
        Some(obstacle) => obstacle,
        None if unready.is_empty() => format!("see `kubectl describe {}`, or mend or revert {sources}", group.id()),
        None => format!("see why {} did not get ready, and mend or revert {sources}", text::pods(unready)),
    };
    let is_pinned = !last.pinned.is_empty() && last.unpinned().next().is_none();
    let look = if is_pinned && !last.undo { format!("{look}; `restamp undo` goes back at once") } else { look };
    let what = if last.undo { "undo of" } else { "restart for" };
    match outcome {
        Outcome::Aborted if is_pinned => format!(
            "the canary for {sources} was aborted{said}, and the stable pods keep their own config; \
             revert or fix {sources}, or retry the Rollout"
        ),
        Outcome::Aborted => format!(
            "the canary for {sources} was aborted{said}, but any pod that starts still reads that config; \
             revert or fix {sources}, or retry the Rollout"
        ),
        Outcome::Failed => format!("the {what} {sources} has failed{said}; {look}"),
        Outcome::Stuck | Outcome::Superseded => {
            let deadline = group.holder.status().deadline;
            format!("the {what} {sources} has got no further for {deadline:#}; {look}")
        }
    }
}

/// For `pods` that a new template has left as they are.
pub fn of_spared(spared: Spared, pods: &str) -> String {
    match spared {
        Spared::OnDelete => format!(
            "the update strategy is OnDelete, which leaves {pods} on the old config; \
             delete them, and set {IN_PLACE} to have restamp do that in future"
        ),
        Spared::NoConfigChangeTrigger => {
            format!("it has no ConfigChange trigger, which leaves {pods} on the old config; start a rollout")
        }
        Spared::BelowPartition(ordinal) => {
            format!("partition {ordinal} leaves {pods} on the old config; lower it to 0")
        }
        Spared::Partition(count) => {
            format!(
                "its partition keeps {count} of the pods as they are, which leaves {pods} on the old config; lower it"
            )
        }
    }
}
