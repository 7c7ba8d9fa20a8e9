//! The cap on concurrent rollouts, and the pace of checkups.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::world::NAMESPACE;
use crate::model::{
    annotation::RECORD,
    group::{Group, Member},
    policy::Dialect,
    schedule::{Hold, RolloutCap, Traffic},
    workload::{WorkloadId, kind::DEPLOYMENT},
};

const DEADLINE: i64 = 600;

fn second(n: i64) -> Timestamp {
    Timestamp::from_second(n).unwrap()
}

fn id(name: &str) -> WorkloadId {
    let (namespace, name) = name.split_once('/').unwrap_or((NAMESPACE, name));
    WorkloadId::new(&DEPLOYMENT, namespace, name)
}

fn group(name: &str, status: &Value, record: &Value) -> Group {
    let id = id(name);
    let object = json!({"metadata": {"name": id.name, "annotations": {RECORD: record.to_string()}}, "status": status});
    Group::new(Member::of(id.kind, &id.namespace, &object, &Dialect::default()).unwrap().into(), [])
}

fn rolling(name: &str) -> Group {
    group(name, &json!({"replicas": 2, "updatedReplicas": 1}), &Value::Null)
}

fn complete() -> Value {
    json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1})
}

/// With a rollout under way in each of `names`, since second 0.
fn cap(limit: usize, names: &[&str]) -> RolloutCap {
    let mut cap = RolloutCap::new(NonZeroUsize::new(limit), std::iter::empty(), second(0));
    for name in names {
        cap.take(&rolling(name), second(0));
    }
    cap
}

#[test]
fn only_newcomers_are_held_and_only_at_the_limit() {
    let hold = |cap: RolloutCap, name| cap.hold(&id(name), second(1));
    assert_eq!(hold(cap(0, &["a", "b"]), "c"), None);
    assert_eq!(hold(cap(3, &["a", "b"]), "c"), None);
    assert_eq!(hold(cap(2, &["a", "b"]), "c"), Some(Hold::AtCap { limit: 2 }));
    assert_eq!(hold(cap(2, &["a", "b"]), "a"), None);
}

fn failed(name: &str) -> Group {
    let last = json!({"at": second(0), "cause": ["secret/db"], "outcome": "failed", "trouble": {}});
    group(name, &json!({"replicas": 2, "updatedReplicas": 1}), &json!({"v": 1, "key": "", "sources": {}, "last": last}))
}

#[test]
fn a_slot_is_free_once_its_rollout_completes_gets_a_verdict_or_has_long_had_none() {
    let gave_up = json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
    let is_free = |seen: Group, now| {
        let mut cap = cap(1, &["a"]);
        cap.observe(&seen, second(now));
        let is_free = cap.hold(&id("b"), second(now)).is_none();
        assert_eq!(cap.slot_expiry(&id("a"), second(now)).is_none(), is_free);
        is_free
    };
    assert!(!is_free(rolling("a"), 2 * DEADLINE - 1));
    assert!(!is_free(group("other", &complete(), &Value::Null), 1));
    assert!(!is_free(group("a", &gave_up, &Value::Null), DEADLINE), "the verdict is about to come");
    assert!(is_free(rolling("a"), 2 * DEADLINE));
    assert!(is_free(group("a", &complete(), &Value::Null), 1));
    assert!(is_free(failed("a"), 1));
}

#[test]
fn checkups_take_turns_however_many_workloads_want_one() {
    let mut traffic = Traffic::default();
    let turns: Vec<_> = (0..100).map(|_| traffic.book_checkup(second(10))).collect();
    assert_eq!((turns[0], turns[20], turns[80]), (second(10), second(11), second(14)));
    assert_eq!(traffic.book_checkup(second(60)), second(60));
}

#[test]
fn waiters_are_woken_longest_first_and_one_for_each_free_slot() {
    let mut cap = cap(2, &["a", "b"]);
    for (name, since) in [("late", 9), ("first", 1), ("second", 2)] {
        cap.wait(&id(name), second(since));
    }
    assert_eq!(cap.wake(second(10)), []);
    cap.release(&id("a"));
    assert_eq!(cap.wake(second(10)), [id("first")]);
    cap.release(&id("b"));
    assert_eq!(cap.wake(second(10)), [id("second"), id("late")]);
    assert_eq!(cap.wake(second(10)), []);
}

#[test]
fn a_new_leader_counts_the_restarts_that_are_still_rolling() {
    let is_counted = |status: &Value, over: bool| {
        let record = json!({"v": 1, "key": "", "sources": {}, "last": {"at": second(0), "cause": [], "over": over}});
        let cap = RolloutCap::new(NonZeroUsize::new(1), [group("a", status, &record)].into_iter(), second(1));
        cap.hold(&id("b"), second(1)).is_some()
    };
    let unfinished = json!({"replicas": 2, "updatedReplicas": 1});
    assert_eq!(
        [is_counted(&unfinished, false), is_counted(&unfinished, true), is_counted(&complete(), false)],
        [true, false, false]
    );
}
