//! The cap on concurrent rollouts.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::world::NAMESPACE;
use crate::model::{
    annotation::RECORD,
    group::{Group, Member},
    policy::{Dialect, OnFailure},
    schedule::{Hold, RolloutCap},
    source::SourceRef,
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

fn source(name: &str) -> [SourceRef; 1] {
    [format!("secret/{name}").parse().unwrap()]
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
    let hold = |cap: RolloutCap, name| cap.hold(&id(name), &source("db"), second(1));
    assert_eq!(hold(cap(0, &["a", "b"]), "c"), None);
    assert_eq!(hold(cap(3, &["a", "b"]), "c"), None);
    assert_eq!(hold(cap(2, &["a", "b"]), "c"), Some(Hold::AtCap { limit: 2 }));
    assert_eq!(hold(cap(2, &["a", "b"]), "a"), None);
}

/// Its restart for `secret/db` has failed, for this excuse or with none.
fn failed(name: &str, excuse: Option<&str>) -> Group {
    let last = json!({"at": second(0), "cause": ["secret/db"], "outcome": "failed", "trouble": {"excuse": excuse}});
    group(name, &json!({"replicas": 2, "updatedReplicas": 1}), &json!({"v": 1, "key": "", "sources": {}, "last": last}))
}

#[test]
fn a_slot_is_free_once_its_rollout_completes_gets_a_verdict_or_has_long_had_none() {
    let gave_up = json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
    let is_free = |seen: Group, now| {
        let mut cap = cap(1, &["a"]);
        cap.observe(&seen, OnFailure::Undo, second(now));
        let is_free = cap.hold(&id("b"), &source("db"), second(now)).is_none();
        assert_eq!(cap.slot_expiry(&id("a"), second(now)).is_none(), is_free);
        is_free
    };
    assert!(!is_free(rolling("a"), 2 * DEADLINE - 1));
    assert!(!is_free(group("other", &complete(), &Value::Null), 1));
    assert!(!is_free(group("a", &gave_up, &Value::Null), DEADLINE), "the verdict is about to come");
    assert!(is_free(rolling("a"), 2 * DEADLINE));
    assert!(is_free(group("a", &complete(), &Value::Null), 1));
    assert!(is_free(failed("a", None), 1));
}

#[test]
fn three_failures_hold_only_the_other_consumers_of_that_source() {
    let hold = |failures: &[(&str, Option<&str>, OnFailure)], name, changed| {
        let mut cap = cap(5, &[]);
        failures.iter().for_each(|(name, excuse, setting)| cap.observe(&failed(name, *excuse), *setting, second(1)));
        cap.hold(&id(name), &source(changed), second(1))
    };
    let ([db], a, b) = (source("db"), ("a", None, OnFailure::Undo), ("b", None, OnFailure::Halt));
    let three = [a, b, ("c", Some("unseen"), OnFailure::Undo)];
    assert_eq!(hold(&three, "d", "db"), Some(Hold::Stuck(db)));
    assert_eq!(hold(&three, "d", "other"), None);
    assert_eq!(hold(&three, "elsewhere/d", "db"), None);
    assert_eq!(hold(&[a, b], "d", "db"), None);
    assert_eq!(hold(&[a, b, ("c", None, OnFailure::Continue)], "d", "db"), None);
    for excuse in ["stalled", "failing-before", "old-pods-fail"] {
        assert_eq!(hold(&[a, b, ("c", Some(excuse), OnFailure::Undo)], "d", "db"), None, "{excuse}");
    }
}

#[test]
fn checkups_take_turns_however_many_workloads_want_one() {
    let mut cap = cap(0, &[]);
    let turns: Vec<_> = (0..100).map(|_| cap.book_checkup(second(10))).collect();
    assert_eq!((turns[0], turns[20], turns[80]), (second(10), second(11), second(14)));
    assert_eq!(cap.book_checkup(second(60)), second(60));
}

#[test]
fn waiters_are_woken_longest_first_and_one_for_each_free_slot() {
    let mut cap = cap(2, &["a", "b"]);
    for (name, since) in [("late", 9), ("first", 1), ("second", 2)] {
        cap.wait(&id(name), &source("db"), Hold::AtCap { limit: 2 }, second(since));
    }
    assert_eq!(cap.wake(second(10)), []);
    cap.release(&id("a"));
    assert_eq!(cap.wake(second(10)), [id("first")]);
    cap.release(&id("b"));
    assert_eq!(cap.wake(second(10)), [id("second"), id("late")]);
    assert_eq!(cap.wake(second(10)), []);
}

#[test]
fn a_waiter_is_woken_when_its_reason_changes() {
    let mut cap = cap(3, &["a", "b", "c"]);
    cap.wait(&id("d"), &source("db"), Hold::AtCap { limit: 3 }, second(1));
    assert_eq!(cap.wake(second(2)), []);
    ["a", "b", "c"].iter().for_each(|name| cap.observe(&failed(name, None), OnFailure::Undo, second(2)));
    assert_eq!(cap.wake(second(2)), [id("d")]);
}

#[test]
fn a_new_leader_counts_the_restarts_that_are_still_rolling() {
    let is_counted = |status: &Value, over: bool| {
        let record = json!({"v": 1, "key": "", "sources": {}, "last": {"at": second(0), "cause": [], "over": over}});
        let cap = RolloutCap::new(NonZeroUsize::new(1), [group("a", status, &record)].into_iter(), second(1));
        cap.hold(&id("b"), &[], second(1)).is_some()
    };
    let unfinished = json!({"replicas": 2, "updatedReplicas": 1});
    assert_eq!(
        [is_counted(&unfinished, false), is_counted(&unfinished, true), is_counted(&complete(), false)],
        [true, false, false]
    );
}
