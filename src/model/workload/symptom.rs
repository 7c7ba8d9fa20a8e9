//! What a pod's status says is wrong with it. No message is taken from there, since one can hold a line of the log.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::{json::Lenient, time::after};

/// So many crashes are a loop, and no accident.
const CRASH_LOOP: u32 = 3;
/// The kubelet's pause after the third crash. It doubles with each further one, up to [`LONGEST_BACK_OFF`].
const THIRD_BACK_OFF: SignedDuration = SignedDuration::from_secs(20);
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_mins(5);
/// A container has got over its crashes once it has run twice as long as before, within these bounds.
const RECOVERY: (SignedDuration, SignedDuration) = (SignedDuration::from_mins(1), SignedDuration::from_mins(10));
const REASON_CHARS: usize = 40;

/// Of the container that has crashed most often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crashes {
    pub count: u32,
    pub latest: Timestamp,
    /// As in `OOMKilled, exit code 137`.
    pub exit: String,
    /// When it will have run long enough to count as well again. `None` unless it is running and ready.
    pub over_at: Option<Timestamp>,
}

/// Why a pod is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unready {
    Unschedulable,
    ImagePull,
    /// The kubelet cannot create a container from its spec.
    NoContainer,
    /// A container has been running since then, and fails its readiness probe or has yet to finish as an init container.
    Running(Timestamp),
    /// Its containers were ready when the kubelet last reported, so the node is lost, or a readiness gate is closed.
    FromOutside,
    /// It is on its way: it waits for a volume, a restart or its startup probe, which has a limit of its own.
    Starting,
}

impl Crashes {
    pub fn of(pod: &Value) -> Option<Self> {
        // A sidecar that exits is not ready, whatever its exit code.
        let has_done_its_job = |it: &&Value| it.at("state.terminated").is_object() && it.flag("ready");
        let init = pod.items("status.initContainerStatuses").iter().filter(|it| !has_done_its_job(it));
        pod.items("status.containerStatuses")
            .iter()
            .chain(init)
            .filter_map(Self::of_container)
            .max_by_key(|it| it.count)
    }

    fn of_container(status: &Value) -> Option<Self> {
        let end = ["state.terminated", "lastState.terminated"]
            .map(|it| status.at(it))
            .into_iter()
            .find(|it| it.is_object())?;
        let (running, latest) = (status.time("state.running.startedAt"), end.time("finishedAt")?);
        // A container that could not be started is dated 1970.
        let started = end.time("startedAt").filter(|start| *start > Timestamp::UNIX_EPOCH);
        let last_run = started.map_or(SignedDuration::ZERO, |start| latest.duration_since(start));
        let recovery = last_run.saturating_mul(2).clamp(RECOVERY.0, RECOVERY.1);
        let restarts = u32::try_from(status.number("restartCount").unwrap_or(0)).unwrap_or(u32::MAX);
        let reason = end.text("reason").unwrap_or("Error").chars().filter(char::is_ascii_alphanumeric);
        let reason: String = reason.take(REASON_CHARS).collect();
        Some(Self {
            // The latest crash has had no restart yet, unless the container is running.
            count: restarts.saturating_add(running.is_none().into()),
            latest,
            exit: format!("{reason}, exit code {}", end.number("exitCode").unwrap_or(0)),
            over_at: running.filter(|_| status.flag("ready")).map(|start| after(start, recovery)),
        })
    }

    pub fn are_a_loop(&self) -> bool {
        self.count >= CRASH_LOOP
    }

    pub fn are_over(&self, now: Timestamp) -> bool {
        self.over_at.is_some_and(|at| at <= now)
    }

    /// The latest time at which they can have become a loop. A status dates only the last crash, but the kubelet has
    /// paused before each of those in between.
    pub fn were_a_loop_by(&self) -> Timestamp {
        let further = self.count.saturating_sub(CRASH_LOOP);
        let growing = (0..further).map(|n| THIRD_BACK_OFF.saturating_mul(2_i32.saturating_pow(n)));
        let growing: Vec<_> = growing.take_while(|pause| *pause < LONGEST_BACK_OFF).collect();
        let longest = i32::try_from((further as usize).saturating_sub(growing.len())).unwrap_or(i32::MAX);
        let pauses = growing.into_iter().fold(LONGEST_BACK_OFF.saturating_mul(longest), SignedDuration::saturating_add);
        self.latest.checked_sub(pauses).unwrap_or(Timestamp::MIN)
    }
}

impl Unready {
    /// `None` if the pod is ready.
    pub fn of(pod: &Value) -> Option<Self> {
        let conditions = pod.items("status.conditions");
        let ready = conditions.iter().find(|it| it.text("type") == Some("Ready"));
        if ready.is_some_and(|it| it.text("status") == Some("True")) {
            return None;
        }
        let statuses = || pod.items("status.containerStatuses").iter().chain(pod.items("status.initContainerStatuses"));
        let waits_with = |reasons: &[&str]| {
            statuses().filter_map(|it| it.text("state.waiting.reason")).any(|reason| reasons.contains(&reason))
        };
        let probed = statuses().filter(|it| !it.flag("ready") && it.at("started") != false);
        let running = probed.filter_map(|it| it.time("state.running.startedAt")).min();
        Some(if conditions.iter().any(|it| it.text("reason") == Some("Unschedulable")) {
            Self::Unschedulable
        } else if waits_with(&["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"]) {
            Self::ImagePull
        } else if waits_with(&["CreateContainerConfigError", "CreateContainerError"]) {
            Self::NoContainer
        } else if let Some(start) = running {
            Self::Running(ready.and_then(|it| it.time("lastTransitionTime")).map_or(start, |lost| lost.max(start)))
        } else if statuses().next().is_some() && statuses().all(|it| it.flag("ready")) {
            Self::FromOutside
        } else {
            Self::Starting
        })
    }
}

/// Whether the pod is worth a closer look. No workload's status shows either of these.
pub fn is_ailing(pod: &Value) -> bool {
    Crashes::of(pod).is_some_and(|it| it.are_a_loop()) || Unready::of(pod) == Some(Unready::NoContainer)
}

/// Whether a Node's kubelet is in touch, and says that it can run pods.
pub fn is_node_ready(node: &Value) -> bool {
    node.items("status.conditions")
        .iter()
        .any(|it| it.text("type") == Some("Ready") && it.text("status") == Some("True"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_000_000 + second).unwrap()
    }

    fn ended(code: i64, reason: &str, start: Timestamp, end: Timestamp) -> Value {
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": start, "finishedAt": end, "message": "a log line"}})
    }

    fn pod(list: &str, status: &Value) -> Value {
        json!({"status": {list: [status]}})
    }

    #[test]
    fn the_crash_that_has_had_no_restart_counts() {
        let crash = ended(137, "OOMKilled", at(0), at(30));
        let states = [
            json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            crash.clone(),
            json!({"running": {"startedAt": at(40)}}),
        ];
        let found = states.map(|state| {
            let crashes =
                Crashes::of(&pod("containerStatuses", &json!({"restartCount": 2, "state": state, "lastState": crash})));
            crashes.map(|it| (it.count, it.exit)).unwrap()
        });
        assert_eq!(found, [3, 3, 2].map(|count| (count, "OOMKilled, exit code 137".to_owned())));
    }

    #[test]
    fn an_init_container_that_has_got_through_is_well_and_a_sidecar_that_exits_is_not() {
        let status = |ready| json!({"restartCount": 3, "ready": ready, "state": ended(0, "Completed", at(0), at(1))});
        assert_eq!([true, false].map(|ready| is_ailing(&pod("initContainerStatuses", &status(ready)))), [false, true]);
    }

    #[test]
    fn crashes_are_over_after_twice_the_last_run_and_a_minute_at_least() {
        let over = |start| {
            let running = json!({"running": {"startedAt": at(100)}});
            let status = json!({"restartCount": 3, "ready": true, "state": running, "lastState": ended(1, "Error", start, at(90))});
            Crashes::of(&pod("containerStatuses", &status)).unwrap().over_at.unwrap()
        };
        assert_eq!([at(89), at(0), Timestamp::UNIX_EPOCH].map(over), [at(160), at(280), at(160)]);
    }

    #[test]
    fn a_loop_is_dated_back_by_the_kubelets_pauses() {
        let by = |count| Crashes { count, latest: at(1000), exit: String::new(), over_at: None }.were_a_loop_by();
        assert_eq!([3, 4, 6, 9].map(by), [1000, 980, 860, 100].map(at));
        assert!(by(u32::MAX) < at(0));
    }

    #[test]
    fn a_startup_probe_and_a_lost_node_are_not_a_failing_readiness_probe() {
        let unready = |ready, started| {
            let status = json!({"ready": ready, "started": started, "state": {"running": {"startedAt": at(0)}}});
            Unready::of(&pod("containerStatuses", &status)).unwrap()
        };
        let found = [unready(false, true), unready(false, false), unready(true, true)];
        assert_eq!(found, [Unready::Running(at(0)), Unready::Starting, Unready::FromOutside]);
    }
}
