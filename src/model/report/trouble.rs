//! Why a restart has not reached every pod, and what to do about it. Events and the command line share these words.

use jiff::Timestamp;

use super::change;
use crate::model::{
    annotation::{BAKE, IN_PLACE, ON_FAILURE, PIN},
    delivery::eviction::still_terminating,
    group::Group,
    restart::{Excuse, NotUndone, Outcome, Restart, Trouble},
    source::SourceRef,
    text::{self, list},
    workload::{Pod, Progress, Spared},
};

/// For a restart that has gone wrong. `pods` are the group's, as far as they are known.
pub fn of(outcome: Outcome, last: &Restart, group: &Group, pods: &[Pod], now: Timestamp) -> String {
    let sources = change::sources(last.sources());
    let said = group.members().find_map(|member| member.status().failure.as_deref());
    let said = said.map(|said| format!(" ({said})")).unwrap_or_default();
    let is_pinned = !last.pinned.is_empty() && last.unpinned().next().is_none();
    let restart = format!("the {} {sources}", if last.undo { "undo of" } else { "restart for" });
    let undo = if is_pinned && !last.undo { "; `restamp undo` goes back at once" } else { "" };
    match (outcome, &last.trouble) {
        (Outcome::Aborted, _) if is_pinned => format!(
            "the canary for {sources} was aborted{said}, and the stable pods keep their own config; \
             revert or fix {sources}, or retry the Rollout"
        ),
        (Outcome::Aborted, _) => format!(
            "the canary for {sources} was aborted{said}, but any pod that starts still reads that config; \
             revert or fix {sources}, or retry the Rollout"
        ),
        (_, Some(trouble)) if last.has_failing_pods() => {
            format!("{restart} has failed: {}; {}", trouble.what, verdict(trouble, &sources, undo))
        }
        (Outcome::Failed, _) => format!("{restart} has failed{said}; {}{undo}", of_stall(last, group, pods, now)),
        (Outcome::Stuck | Outcome::Superseded, _) => {
            format!(
                "{restart} has made no progress for {:#}; {}{undo}",
                group.deadline(),
                of_stall(last, group, pods, now)
            )
        }
    }
}

/// Why the config of pods that fail is still out, and what to do. `undo` is the advice for pinned config.
fn verdict(Trouble { excuse, not_undone, .. }: &Trouble, sources: &str, undo: &str) -> String {
    let (fix, logs) = (format!("revert or fix {sources}{undo}"), "see `kubectl logs --previous`");
    let (why, advice) = match (excuse, not_undone) {
        (Some(Excuse::GoodConfigFails), _) => {
            return format!("this config has worked before, so look for another cause: {logs}");
        }
        (Some(Excuse::FailingBefore), _) => ("it was failing before the change", logs.to_owned()),
        (Some(Excuse::OldPodsFail), _) => ("its old pods fail too", logs.to_owned()),
        (Some(Excuse::MissingSource), _) => {
            ("a ConfigMap, Secret or key that the pods require is missing", "create it".to_owned())
        }
        (Some(Excuse::Unwatched | Excuse::Stalled | Excuse::Unseen), _) => ("it did not see the failure begin", fix),
        (None, Some(NotUndone::NotPinned) | None) => {
            ("it has no snapshot to go back to", format!("{fix}, and set {PIN} to have this undone next time"))
        }
        (None, Some(NotUndone::Secret)) => ("a Secret has changed, and its old value may be revoked", fix),
        (None, Some(NotUndone::NewImage)) => ("an image has changed too", format!("roll back the image, or {fix}")),
        (None, Some(NotUndone::Approved)) => ("this content was approved after an undo", fix),
        (None, Some(NotUndone::OnFailure)) => {
            return format!("restamp has undone nothing, because of {ON_FAILURE}; {fix}");
        }
        (None, Some(NotUndone::InvalidSetting)) => {
            return format!("restamp has undone nothing, because {BAKE} or {ON_FAILURE} is invalid; {fix}");
        }
        (None, Some(NotUndone::Freeze)) => {
            ("there is a freeze", format!("restamp undoes the change when the freeze ends, or {fix}"))
        }
        (None, Some(NotUndone::Paused)) => {
            ("the workload is paused", "resume it, and restamp undoes the change".to_owned())
        }
        (None, Some(NotUndone::NoSnapshot)) => {
            ("the good snapshot is gone, or lacks a key that the pods require", format!("revert or fix {sources}"))
        }
        (None, Some(NotUndone::NoWebhook)) => (
            "its webhook does not answer",
            format!("restamp undoes the change when the webhook is back, or revert or fix {sources}"),
        ),
    };
    format!("restamp has undone nothing, because {why}; {advice}")
}

/// What to look at, for a rollout that has stopped.
fn of_stall(last: &Restart, group: &Group, pods: &[Pod], now: Timestamp) -> String {
    let (id, fix) = (group.id(), format!("fix or revert {}", change::sources(last.sources())));
    let unready: Vec<_> =
        pods.iter().filter(|pod| !pod.is_ready() && !pod.is_terminating()).map(|pod| &pod.name).collect();
    let obstacle = group.record().and_then(|record| record.restarts.eviction()?.obstacle.clone());
    let stuck = pods.iter().find(|pod| unready.is_empty() && pod.is_stuck_terminating(now));
    match (obstacle.or(stuck.map(still_terminating)), &last.trouble) {
        (Some(obstacle), _) => obstacle,
        (None, Some(Trouble { excuse: Some(Excuse::Unseen), .. })) => {
            format!("restamp cannot list its pods, so it has undone nothing; see `kubectl describe {id}`, or {fix}")
        }
        (None, Some(Trouble { what, .. })) if !what.is_empty() => {
            format!(
                "{what}; the config may not be the cause, so restamp has undone nothing; see `kubectl describe pod`"
            )
        }
        _ if unready.is_empty() => format!("see `kubectl describe {id}`, or {fix}"),
        _ => format!("see why {} did not get ready, and {fix}", text::pods(unready)),
    }
}

/// For the `failure` that restamp has taken these sources back for.
pub fn of_undo<'a>(failure: &str, sources: impl IntoIterator<Item = &'a SourceRef>) -> String {
    format!(
        "{failure}; restamp has gone back to the last good {}, and will not roll this change out again by itself; \
         revert or fix it, or run `restamp approve` to roll it out anyway",
        list(sources)
    )
}

/// For an automatic undo that has got as far as it goes by itself.
pub fn of_waiting_undo(last: &Restart, progress: Progress) -> String {
    let advice = match progress {
        Progress::AwaitingPromotion => "awaits a promotion; run `kubectl argo rollouts promote --full`",
        _ => "replaces no pod, because of the workload's update strategy; delete the failing pods",
    };
    format!("the undo of {} {advice}", list(&last.cause))
}

/// For an automatic undo that a StatefulSet does not get on with, since the API server refuses to evict `pod`.
pub fn of_blocked_undo(last: &Restart, pod: &str) -> String {
    format!(
        "the undo of {} waits for pod {pod}, which a PodDisruptionBudget or RBAC keeps restamp from evicting; delete it",
        list(&last.cause)
    )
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
