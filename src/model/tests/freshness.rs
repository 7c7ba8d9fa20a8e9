//! What a pod has read, case by case. Times are seconds, and the source is created at -100.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::world::{Leader, World, manifest};
use crate::model::{
    annotation::{RECORD, STAMP},
    decide::Writer,
    freshness::{Census, Judgement, Unknown, judge, judge_by_last_write, may_have_missed, may_have_read},
    json::Lenient,
    policy::Method,
    record::{Doubt, Forgery},
    report::State,
    source::{HashingKey, Pin, Source, SourceRef, Visibility},
    workload::{Pod, ReplicaSets, kind::DEPLOYMENT},
};

const NEAR: Judgement = Judgement::Unknown(Unknown::NearChange);

fn at(second: i64) -> Timestamp {
    "2027-01-04T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(second)
}

fn source() -> SourceRef {
    "configmap/app".parse().unwrap()
}

fn env() -> Value {
    json!({"containers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]})
}

fn volume() -> Value {
    json!({"containers": [{"volumeMounts": [{"name": "v"}]}], "volumes": [{"name": "v", "configMap": {"name": "app"}}]})
}

fn running(second: i64) -> Value {
    json!({"state": {"running": {"startedAt": at(second)}}})
}

fn pod(spec: &Value, created: i64, status: &Value) -> Value {
    json!({"metadata": {"name": "pod", "creationTimestamp": at(created)}, "spec": spec, "status": status})
}

fn started(spec: &Value, created: i64, start: i64) -> Value {
    pod(spec, created, &json!({"containerStatuses": [running(start)]}))
}

fn read(pod: &Value) -> Pod {
    Pod::of(pod, &ReplicaSets::default())
}

/// A workload that follows the source, and whose restarts wait for an approval.
fn world(setting: &str, trigger: &str) -> World {
    let mut world = World::new(&DEPLOYMENT);
    write(&mut world, -100, &[("a", "1")]);
    let annotations = json!({format!("restamp.dev/{setting}"): "true", "restamp.dev/trigger": trigger});
    let mut workload = manifest(&DEPLOYMENT, &annotations, &env());
    workload["metadata"]["creationTimestamp"] = json!(at(-90));
    world.write(workload, Writer::Other);
    world.visit();
    world
}

fn write(world: &mut World, second: i64, data: &[(&str, &str)]) {
    world.now = at(second);
    world.put("configmap/app", data);
    let object =
        world.metadata.entry(source()).or_insert(json!({"metadata": {"uid": "u", "creationTimestamp": at(second)}}));
    object["metadata"]["resourceVersion"] = (object.version() + 1).into();
    object["metadata"]["managedFields"] = json!([{"time": at(second), "fieldsV1": {"f:data": {}}}]);
}

fn change(world: &mut World, second: i64, value: &str) {
    write(world, second, &[("a", value)]);
    world.visit();
}

fn judged(world: &World, pod: &Value) -> Judgement {
    judge(&read(pod), &source(), &world.group().record().unwrap().sources[&source()], at(1000))
}

#[test]
fn a_pod_is_current_if_every_part_of_it_started_on_the_latest_data() {
    let mut world = world("auto", "manual");
    change(&mut world, 0, "2");
    let finished = |second| json!({"state": {"terminated": {"startedAt": at(second)}}});
    let waiting = |reason| json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
    let crashed =
        |second| json!({"containerStatuses": [{"state": {"waiting": {}}, "lastState": finished(second)["state"]}]});
    let mut with_a_fast_clock = started(&env(), -9, 30);
    with_a_fast_clock["metadata"]["managedFields"] = json!([{"time": at(-5), "fieldsV1": {"f:status": {}}}]);
    let cases = [
        ("from before", started(&env(), -9, -8), Judgement::Stale),
        ("from after", started(&volume(), 1, 2), Judgement::Current),
        ("from the same second", started(&env(), 0, 0), NEAR),
        ("restarted since", started(&env(), -9, 5), Judgement::Current),
        ("restarted since, with a volume", started(&volume(), -9, 5), Judgement::Stale),
        (
            "one of two restarted",
            pod(&env(), -9, &json!({"containerStatuses": [running(5), running(-8)]})),
            Judgement::Stale,
        ),
        (
            "an old init container",
            pod(&env(), -9, &json!({"containerStatuses": [running(5)], "initContainerStatuses": [finished(-8)]})),
            Judgement::Stale,
        ),
        ("crashed before", pod(&env(), -9, &crashed(-3)), Judgement::Stale),
        ("crashed since", pod(&env(), -9, &crashed(3)), Judgement::Current),
        ("with no status", pod(&env(), -9, &Value::Null), Judgement::Stale),
        ("pulling its image", pod(&env(), -9, &waiting("ContainerCreating")), Judgement::Stale),
        ("waiting for config", pod(&env(), -9, &waiting("CreateContainerConfigError")), Judgement::Current),
        ("on a node whose clock is ahead", with_a_fast_clock, Judgement::Stale),
        ("from the future", started(&env(), 3600, 3600), Judgement::Unknown(Unknown::FutureDated)),
    ];
    for (name, pod, expected) in cases {
        assert_eq!(judged(&world, &pod), expected, "a pod {name}");
    }
}

#[test]
fn after_a_revert_only_the_pods_from_in_between_are_stale() {
    let mut world = world("auto", "manual");
    change(&mut world, 0, "2");
    change(&mut world, 20, "1");
    let expected = [Judgement::Current, NEAR, Judgement::Stale, NEAR, Judgement::Current];
    assert_eq!([-1, 0, 10, 20, 21].map(|second| judged(&world, &started(&env(), -9, second))), expected);
}

#[test]
fn a_new_stamp_shows_that_a_pod_from_the_second_of_the_change_has_it() {
    let mut world = world("auto", "rollout");
    change(&mut world, 0, "2");
    let mut pod = started(&volume(), 0, 0);
    assert_eq!(judged(&world, &pod), NEAR);
    pod["metadata"]["annotations"] = json!({STAMP: world.marks().stamp});
    assert_eq!(judged(&world, &pod), Judgement::Current);
}

#[test]
fn a_release_that_keeps_the_stamp_speaks_for_no_older_pod() {
    let mut world = world("auto", "manual");
    world.object_mut()["metadata"]["annotations"]["restamp.dev/in-place"] = "true".into();
    write(&mut world, 0, &[("a", "2")]);
    let mut release = world.object().clone();
    release["spec"]["template"]["spec"]["containers"][0]["image"] = "2".into();
    world.write(release, Writer::Other);
    let judgements = [-9, 0].map(|created| {
        let mut pod = started(&env(), created, 0);
        pod["metadata"]["annotations"] = json!({STAMP: world.marks().stamp});
        judged(&world, &pod)
    });
    assert_eq!(judgements, [NEAR, Judgement::Current]);
}

#[test]
fn a_pod_that_waited_for_its_source_has_what_arrived() {
    let mut world = world("auto", "manual");
    let data = world.sources.remove(&source()).unwrap();
    world.now = at(0);
    world.visit();
    world.sources.insert(source(), data);
    change(&mut world, 20, "2");
    let cases = [((10, 20), Judgement::Current), ((10, 25), Judgement::Current), ((-9, 25), Judgement::Stale)];
    for ((created, start), expected) in cases {
        assert_eq!(judged(&world, &started(&volume(), created, start)), expected, "{created} {start}");
    }
}

#[test]
fn a_source_that_comes_back_as_it_was_has_not_changed() {
    let mut world = world("auto", "rollout");
    change(&mut world, 0, "2");
    let history = |world: &World| world.group().record().unwrap().sources[&source()].history.clone();
    let before = history(&world);
    world.sources.clear();
    world.now = at(10);
    world.visit();
    change(&mut world, 20, "2");
    assert_eq!(history(&world), before);
}

#[test]
fn an_eviction_goes_on_if_the_change_that_interrupted_it_is_no_longer_followed() {
    let mut world = World::new(&DEPLOYMENT);
    let follow = |world: &mut World, sources: &str| {
        let annotations = json!({"restamp.dev/sources": sources, "restamp.dev/in-place": "true"});
        world.write(manifest(&DEPLOYMENT, &annotations, &env()), Writer::Other);
    };
    write(&mut world, -100, &[("a", "1")]);
    follow(&mut world, "configmap/app,secret/other");
    (world.pods, world.budget_is_spent) = (Some(vec![started(&env(), -9, -9)]), true);
    change(&mut world, 0, "2");
    for second in [2, 4, 6, 8, 10, 12] {
        match second {
            4 => {
                world.is_frozen = true;
                world.put("secret/other", &[("a", "1")]);
            }
            8 => {
                (world.is_frozen, world.budget_is_spent) = (false, false);
                follow(&mut world, "configmap/app");
            }
            _ => {}
        }
        world.now = at(second);
        world.visit();
    }
    assert!(!world.evicted.is_empty(), "{:?}", world.marks());
}

#[test]
fn a_held_change_outlasts_any_number_of_lost_keys() {
    for has_a_history in [true, false] {
        let mut world = world("auto", "manual");
        change(&mut world, 0, "2");
        if !has_a_history {
            let mut record: Value = world.marks().record.unwrap().parse().unwrap();
            record["sources"]["configmap/app"]["history"].take();
            world.object_mut()["metadata"]["annotations"][RECORD] = record.to_string().into();
        }
        world.pods = Some(vec![started(&env(), -9, -9)]);
        for key in [1, 2] {
            (world.key, world.leader) = (HashingKey([key; 32]), Leader::default());
            world.visit();
            assert_eq!(world.standing(true, None).old_pods.len(), 1);
            assert!(world.marks().held().is_some());
        }
    }
}

#[test]
fn a_removed_key_leaves_the_pods_of_the_last_seconds_in_doubt() {
    let mut world = world("auto", "manual");
    write(&mut world, 0, &[("a", "1"), ("b", "1")]);
    world.visit();
    let untouched = world.metadata.clone();
    write(&mut world, 50, &[("a", "1")]);
    world.metadata = untouched;
    world.visit();
    let expected = [Judgement::Current, Judgement::Stale, NEAR, Judgement::Current];
    assert_eq!([-9, 30, 45, 51].map(|second| judged(&world, &started(&env(), second, second))), expected);
}

#[test]
fn a_pod_has_the_snapshot_that_its_spec_names_whatever_its_annotations_say() {
    let mut world = world("pin", "rollout");
    let copy = |world: &World| {
        let name = world.marks().pins.read().names().remove(&source()).unwrap();
        started(&json!({"containers": [{"envFrom": [{"configMapRef": {"name": name}}]}]}), 50, 50)
    };
    let old = copy(&world);
    change(&mut world, 0, "2");
    assert_eq!([&old, &copy(&world)].map(|pod| judged(&world, pod)), [Judgement::Stale, Judgement::Current]);
}

#[test]
fn no_pod_is_known_to_have_what_replaced_an_immutable_source() {
    let mut world = world("auto", "rollout");
    world.metadata.get_mut(&source()).unwrap()["immutable"] = true.into();
    world.visit();
    for (second, value) in [(0, "2"), (20, "3")] {
        world.metadata.clear();
        change(&mut world, second, value);
        let pod = started(&env(), second + 5, second + 5);
        assert_eq!(judged(&world, &pod), Judgement::Unknown(Unknown::Doubt(Doubt::WasImmutable)));
    }
}

#[test]
fn a_source_that_never_stops_changing_does_not_grow_the_record() {
    let mut world = world("auto", "manual");
    (0..200).for_each(|turn| change(&mut world, turn * 3, &(turn + 2).to_string()));
    assert!(world.marks().record.unwrap().len() < 2000);
    change(&mut world, 700, "1");
    assert_eq!([-9, 300].map(|it| judged(&world, &started(&env(), it, it))), [Judgement::Current, NEAR]);
}

#[test]
fn following_more_does_not_make_an_old_pod_current() {
    for (before, after) in [("configmap/app", "configmap/other"), ("configmap/app:a", "configmap/app:b")] {
        for (start, expected) in [(-9, State::MayBeStale), (5, State::Current)] {
            let mut world = world("auto", "rollout");
            let ignore = |world: &mut World, what: &str| {
                let mut object = world.object().clone();
                object["metadata"]["annotations"]["restamp.dev/ignore"] = what.into();
                world.write(object, Writer::Other);
                world.visit();
            };
            ignore(&mut world, before);
            change(&mut world, 0, "2");
            let (stamp, mut pod) = (world.marks().stamp, started(&env(), start, start));
            pod["metadata"]["annotations"] = json!({STAMP: stamp});
            (world.now, world.pods) = (at(10), Some(vec![pod]));
            ignore(&mut world, after);
            let states = [true, false].map(|has_key| world.standing(has_key, None).state);
            assert_eq!((states, State::of(&world.group(), world.now).0), ([expected; 2], expected), "{before}");
            assert_eq!(world.marks().stamp, stamp);
        }
    }
}

#[test]
fn with_no_record_a_tie_goes_to_the_pod_only_if_it_came_with_the_source() {
    let manager = json!({"time": at(0), "fieldsV1": {"f:data": {}}});
    for (created, managers, expected) in [(0, 1, Judgement::Current), (0, 2, NEAR), (-50, 1, NEAR), (0, 0, NEAR)] {
        let object = json!({"metadata": {"creationTimestamp": at(created), "managedFields": vec![&manager; managers]}});
        let found = Source::default().described(Visibility::Plain, &object);
        let judgement = judge_by_last_write(&read(&started(&volume(), 0, 0)), &source(), &found, at(9));
        assert_eq!(judgement, expected, "created at {created}, with {managers} managers");
    }
}

#[test]
fn with_no_record_a_volume_from_before_the_source_may_hold_an_earlier_one() {
    let object = json!({"metadata": {"creationTimestamp": at(0), "managedFields": [{"time": at(0), "fieldsV1": {"f:data": {}}}]}});
    let found = Source::default().described(Visibility::Plain, &object);
    let judged =
        [volume(), env()].map(|spec| judge_by_last_write(&read(&started(&spec, -30, 5)), &source(), &found, at(9)));
    assert_eq!(judged, [Judgement::Stale, Judgement::Current]);
}

/// Each pod is its revision, and when it started. One is of the newest revision.
fn census(pods: &[(&str, i64)]) -> Census {
    let mut world = world("auto", "manual");
    change(&mut world, 0, "2");
    world.object_mut()["status"] = json!({"replicas": pods.len(), "updatedReplicas": 1});
    let pod = |&(revision, second): &(&str, i64)| {
        let mut pod = started(&env(), second, second);
        pod["metadata"]["ownerReferences"] = json!([{"uid": revision, "controller": true}]);
        pod["metadata"]["annotations"] = json!({STAMP: world.marks().stamp});
        read(&pod)
    };
    let (group, pods) = (world.group(), pods.iter().map(pod).collect::<Vec<_>>());
    Census::of(&pods, &group, group.record().unwrap(), Method::Rollout, at(60))
}

#[test]
fn a_restart_is_left_out_only_if_every_pod_is_known_to_be_current() {
    assert_eq!(census(&[("a", 1)]), Census::AllCurrent);
    for pods in [&[("a", 0)][..], &[("a", 3600)], &[]] {
        assert_eq!(census(pods), Census::SomeStale, "{pods:?}");
    }
}

#[test]
fn only_a_rollout_that_began_after_the_change_is_waited_for() {
    assert_eq!(census(&[("old", -9), ("new", 1)]), Census::BeingReplaced);
    assert_eq!(census(&[("old", -9), ("new", -1), ("old", 1)]), Census::SomeStale);
}

#[test]
fn a_kubelet_keeps_a_forgery_for_the_pods_that_it_had() {
    let forgery = Forgery { source: source(), pin: Pin::Absent, since: at(10), until: Some(at(20)) };
    let spec = json!({"containers": [{"envFrom": [{"configMapRef": {"name": forgery.name().name()}}]}]});
    for (created, start, expected) in [(0, 9, false), (0, 10, true), (0, 30, true), (20, 21, true), (21, 21, false)] {
        assert_eq!(may_have_read(&read(&started(&spec, created, start)), &forgery), expected, "{created} {start}");
    }
    assert!(!may_have_read(&read(&started(&env(), 15, 15)), &forgery), "it reads the source");
}

#[test]
fn only_an_optional_reference_can_miss_a_snapshot_and_only_one_that_is_newer_than_its_pod() {
    let snapshot: SourceRef = "configmap/snapshot".parse().unwrap();
    let reader = |optional: bool| json!({"envFrom": [{"configMapRef": {"name": "snapshot", "optional": optional}}]});
    let missed = |spec: &Value| {
        let pod = read(&started(spec, 10, 30));
        [None, Some(30), Some(29), Some(10)].map(|created| may_have_missed(&pod, &snapshot, created.map(at)))
    };
    assert_eq!(missed(&json!({"containers": [reader(true)]})), [true, true, false, false]);
    assert_eq!(missed(&json!({"containers": [reader(false), reader(true)]})), [true, true, false, false]);
    assert_eq!(missed(&json!({"containers": [reader(false)]})), [false; 4]);
    let mut spec = json!({"volumes": [{"name": "v", "configMap": {"name": "snapshot", "optional": true}}]});
    assert_eq!(missed(&spec), [false; 4], "nothing mounts it");
    spec["containers"] = json!([{"volumeMounts": [{"name": "v"}]}]);
    assert_eq!(missed(&spec), [true, true, true, false]);
}
