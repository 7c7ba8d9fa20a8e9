//! How far each kind's own controller has got with replacing pods.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::{json::Lenient, time::whole_second};

/// Stands in for `progressDeadlineSeconds` where a kind has none.
const DEFAULT_DEADLINE_SECONDS: i64 = 600;
const FAILURE_CHARS: usize = 200;

/// Ordered from best to worst, so that a group is as far as its slowest member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Complete,
    /// Old pods stay until somebody deletes them or lowers the partition.
    AwaitingDeletion,
    Rolling,
    AwaitingPromotion,
    Failed,
}

/// Why a new template leaves some or all pods as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    OnDelete,
    BelowPartition(i64),
    /// A CloneSet's partition: so many pods keep the old revision.
    Partition(i64),
    NoConfigChangeTrigger,
}

/// The pod-template hashes of a Rollout whose newest revision is not the stable one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Canary {
    pub stable: String,
    pub newest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts about one object")]
pub struct Status {
    pub progress: Progress,
    pub deadline: SignedDuration,
    /// Its kind has no deadline of its own, and so no way to report a failed rollout.
    pub never_fails: bool,
    pub replicas: i64,
    /// How many pods there are, surge and canaries included.
    pub pods: i64,
    /// How many pods are of the newest revision.
    pub updated: i64,
    pub ready: i64,
    pub min_ready: SignedDuration,
    /// How many pods its own strategy lets be unavailable at once. It can be 0.
    pub max_unavailable: i64,
    /// Whether any is of an earlier one.
    pub has_old_pods: bool,
    /// Of a StatefulSet: its pods have never all been ready on the newest revision.
    pub is_unproven: bool,
    /// Of a Rollout: the `restartAt` that it has yet to finish.
    pub restarting: Option<Timestamp>,
    /// Of a Rollout: so many pods are unavailable that a `restartAt` would evict none, not even those.
    pub stalls_restart_at: bool,
    pub paused: bool,
    /// Of a CronJob: its concurrency policy allows one run at a time.
    pub runs_alone: bool,
    /// Of a Job: it starts no more pods.
    pub has_finished: bool,
    /// Of a CronJob.
    pub last_scheduled: Option<Timestamp>,
    pub spared: Option<Spared>,
    /// Whether its controller has seen the current spec.
    pub observed: bool,
    /// The status has no `observedGeneration`, so it may describe an earlier spec.
    pub undated: bool,
    /// Of a Rollout: the generation of its target that its controller has seen.
    pub observed_target: Option<i64>,
    pub canary: Option<Box<Canary>>,
    pub is_aborted: bool,
    /// `None` until its controller has seen the abort.
    pub aborted_at: Option<Timestamp>,
    /// What its controller says of a rollout that has failed.
    pub failure: Option<Box<str>>,
}

impl Status {
    /// How many pods a new template replaces.
    fn due(&self) -> i64 {
        match self.spared {
            Some(Spared::OnDelete | Spared::NoConfigChangeTrigger) => 0,
            Some(Spared::BelowPartition(pods) | Spared::Partition(pods)) => self.replicas.saturating_sub(pods),
            None => self.replicas,
        }
    }
}

fn common(object: &Value) -> Status {
    let deadline = object.number("spec.progressDeadlineSeconds").filter(|s| (1..i64::from(i32::MAX)).contains(s));
    Status {
        deadline: SignedDuration::from_secs(deadline.unwrap_or(DEFAULT_DEADLINE_SECONDS)),
        replicas: object.number("spec.replicas").unwrap_or(1),
        pods: count(object, "replicas"),
        updated: count(object, "updatedReplicas"),
        ready: count(object, "readyReplicas"),
        min_ready: SignedDuration::from_secs(object.number("spec.minReadySeconds").unwrap_or(0).max(0)),
        has_old_pods: count(object, "replicas") > count(object, "updatedReplicas"),
        paused: object.flag("spec.paused"),
        observed: object.number("status.observedGeneration") >= object.number("metadata.generation"),
        ..Status::default()
    }
}

fn count(object: &Value, field: &str) -> i64 {
    object.at("status").number(field).unwrap_or(0)
}

/// A DeploymentConfig has the same status, with reasons of its own.
pub fn of_deployment(object: &Value) -> Status {
    let status = common(object);
    let progressing = object.items("status.conditions").iter().find(|c| c.text("type") == Some("Progressing"));
    let reason = progressing.and_then(|condition| condition.text("reason"));
    let updated = status.updated;
    // The condition keeps a finished rollout finished when a pod fails later. It counts only with
    // an updated pod: under `Recreate` it still tells of the last rollout while there are no pods.
    let new_pods_ready = (matches!(reason, Some("NewReplicaSetAvailable" | "NewReplicationControllerAvailable"))
        && updated > 0)
        || count(object, "availableReplicas").min(updated) >= status.replicas;
    let progress = match reason {
        _ if !status.observed => Progress::Rolling,
        Some("ProgressDeadlineExceeded" | "RolloutCancelled") => Progress::Failed,
        _ if status.has_old_pods || !new_pods_ready => Progress::Rolling,
        _ => Progress::Complete,
    };
    let max_unavailable = match object.text("spec.strategy.type") {
        Some("Recreate") => status.replicas,
        _ => rounded_down(object.at("spec.strategy.rollingUpdate.maxUnavailable"), status.replicas).unwrap_or(1),
    };
    Status {
        progress,
        max_unavailable,
        failure: failure(progress, progressing.and_then(|it| it.text("message"))),
        ..status
    }
}

fn failure(progress: Progress, message: Option<&str>) -> Option<Box<str>> {
    let message = message.filter(|_| progress == Progress::Failed)?;
    Some(message.trim_end_matches('.').chars().take(FAILURE_CHARS).collect())
}

pub fn of_stateful_set(object: &Value) -> Status {
    let spared = on_delete(object).or(below_partition(object));
    // Its controller moves `currentRevision` only at the end of a rolling update.
    let is_unproven = spared.is_none() && object.at("status.currentRevision") != object.at("status.updateRevision");
    pod_by_pod(object, Status { is_unproven, spared, ..common(object) })
}

pub fn of_daemon_set(object: &Value) -> Status {
    let status = Status {
        replicas: count(object, "desiredNumberScheduled"),
        pods: count(object, "currentNumberScheduled"),
        updated: count(object, "updatedNumberScheduled"),
        has_old_pods: count(object, "currentNumberScheduled") > count(object, "updatedNumberScheduled"),
        ready: count(object, "numberAvailable"),
        spared: on_delete(object),
        ..common(object)
    };
    pod_by_pod(object, status)
}

fn on_delete(object: &Value) -> Option<Spared> {
    (object.text("spec.updateStrategy.type") == Some("OnDelete")).then_some(Spared::OnDelete)
}

fn below_partition(object: &Value) -> Option<Spared> {
    let partition = object.number("spec.updateStrategy.rollingUpdate.partition");
    partition.filter(|ordinal| *ordinal > 0).map(Spared::BelowPartition)
}

/// OpenKruise's kinds have it one level up.
fn max_unavailable_in_update_strategy(object: &Value, replicas: i64) -> i64 {
    let strategy = object.at("spec.updateStrategy");
    ["rollingUpdate.maxUnavailable", "maxUnavailable"]
        .iter()
        .find_map(|it| rounded_down(strategy.at(it), replicas))
        .unwrap_or(1)
}

fn pod_by_pod(object: &Value, status: Status) -> Status {
    let Status { updated, ready, .. } = status;
    let due = status.due();
    let progress = if !status.observed || updated < due || (due > 0 && ready < status.replicas) {
        Progress::Rolling
    } else if updated < status.replicas && status.has_old_pods {
        Progress::AwaitingDeletion
    } else {
        Progress::Complete
    };
    let max_unavailable = max_unavailable_in_update_strategy(object, status.replicas);
    Status { progress, max_unavailable, never_fails: true, ..status }
}

pub fn of_rollout(object: &Value) -> Status {
    let status = common(object);
    let hash = |path| object.text(path).unwrap_or_default().to_owned();
    let (stable, newest, is_aborted) =
        (hash("status.stableRS"), hash("status.currentPodHash"), object.flag("status.abort"));
    let canary = (is_aborted || stable != newest).then(|| Box::new(Canary { stable, newest }));
    let moment = |path| object.time(path).map(whole_second);
    let restarting = moment("spec.restartAt").filter(|at| moment("status.restartedAt") != Some(*at));
    let progress = match object.text("status.phase") {
        _ if !status.observed => Progress::Rolling,
        Some("Degraded") => Progress::Failed,
        _ if restarting.is_some() => Progress::Rolling,
        Some("Healthy") => Progress::Complete,
        Some("Paused") if hash("status.stableRS") == hash("status.currentPodHash") => Progress::Complete,
        Some("Paused") => Progress::AwaitingPromotion,
        _ => Progress::Rolling,
    };
    let set = ["canary", "blueGreen"].map(|strategy| object.at("spec.strategy").at(strategy).at("maxUnavailable"));
    let max_unavailable = set.iter().find_map(|it| rounded_down(it, status.replicas)).unwrap_or(status.replicas / 4);
    let unavailable = |pods: i64| pods.max(status.replicas).saturating_sub(count(object, "availableReplicas"));
    Status {
        progress,
        restarting,
        max_unavailable,
        stalls_restart_at: object.number("status.replicas").is_some_and(|it| unavailable(it) >= max_unavailable.max(1)),
        canary,
        is_aborted,
        aborted_at: moment("status.abortedAt").filter(|_| is_aborted),
        failure: failure(progress, object.text("status.message")),
        observed_target: object.number("status.workloadObservedGeneration"),
        ..status
    }
}

/// A ReplicaSet or a PodTemplate: no rollout of its own.
pub fn of_bare_template(object: &Value) -> Status {
    Status { replicas: object.number("spec.replicas").unwrap_or(0), has_old_pods: false, ..common(object) }
}

pub fn of_deployment_config(object: &Value) -> Status {
    let triggers = object.at("spec.triggers").as_array();
    let ignores_changes =
        triggers.is_some_and(|triggers| triggers.iter().all(|trigger| trigger.text("type") != Some("ConfigChange")));
    Status { spared: ignores_changes.then_some(Spared::NoConfigChangeTrigger), ..of_deployment(object) }
}

/// A Job or a CronJob. A rerun replaces nothing, so there is no progress to follow.
pub fn of_batch(object: &Value) -> Status {
    let runs_alone = matches!(object.text("spec.concurrencyPolicy"), Some("Forbid" | "Replace"));
    let is_end = |condition: &Value| {
        matches!(condition.text("type"), Some("Complete" | "Failed")) && condition.text("status") == Some("True")
    };
    let last_scheduled = object.time("status.lastScheduleTime");
    Status {
        paused: object.flag("spec.suspend"),
        runs_alone,
        has_finished: object.items("status.conditions").iter().any(is_end),
        last_scheduled,
        replicas: 0,
        observed: true,
        ..common(object)
    }
}

/// A kind that was declared by a flag. Most follow the Deployment's conventions, if they report at all.
/// OpenKruise's kinds keep `paused` and `partition` in their update strategy.
pub fn of_unknown(object: &Value) -> Status {
    let (status, strategy) = (common(object), object.at("spec.updateStrategy"));
    let paused = status.paused || strategy.flag("paused") || strategy.flag("rollingUpdate.paused");
    let kept = rounded_up(strategy.at("partition"), status.replicas).filter(|pods| *pods > 0).map(Spared::Partition);
    let status = Status { paused, spared: on_delete(object).or(below_partition(object)).or(kept), ..status };

    let undated = object.at("status.observedGeneration").is_null();
    let observed = status.observed || undated;
    let has_old_pods = status.has_old_pods && object.number("status.updatedReplicas").is_some();
    let progress = match (observed, has_old_pods) {
        (true, false) => Progress::Complete,
        (true, true) if status.spared.is_some() && status.updated >= status.due() => Progress::AwaitingDeletion,
        _ => Progress::Rolling,
    };
    let max_unavailable = max_unavailable_in_update_strategy(object, status.replicas);
    Status { progress, max_unavailable, observed, undated, has_old_pods, never_fails: true, ..status }
}

/// A number of pods, or a percentage of them.
fn rounded_down(amount: &Value, replicas: i64) -> Option<i64> {
    amount.as_i64().or_else(|| Some(hundredths(amount, replicas)? / 100))
}

fn rounded_up(amount: &Value, replicas: i64) -> Option<i64> {
    amount.as_i64().or_else(|| Some(hundredths(amount, replicas)?.saturating_add(99) / 100))
}

fn hundredths(percentage: &Value, replicas: i64) -> Option<i64> {
    Some(percentage.as_str()?.strip_suffix('%')?.parse::<i64>().ok()?.saturating_mul(replicas))
}
