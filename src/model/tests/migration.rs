//! Records as the releases wrote them, and what they mean today. These texts never change.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    objects::manifest::{deployment, rollout},
    scene::Scene,
    world::{Leader, World, manifest},
};
use crate::model::{
    annotation::{RECORD, STAMP},
    decide::Writer,
    record::{Marks, Receipt, Stored},
    report::State,
    restart::{HeldFor, HoldKind},
    workload::kind::DEPLOYMENT,
};

const DIGEST: &str = "00000001445566778899aabbccddeeff";

fn converted(fields: &str) -> Value {
    let text = format!(
        r#"{{"v":1,"key":"0a0b0c0d","sources":{{"secret/a":{{"digest":"{DIGEST}"}},"secret/b":{{}}}},{fields}}}"#
    );
    let record = Stored::parse(Some(&text)).record().unwrap();
    assert_eq!(Stored::parse(Some(&record.to_json())).record().as_ref(), Some(&record));
    serde_json::from_str(&record.to_json()).unwrap()
}

fn time(text: &str) -> Timestamp {
    format!("2027-01-04T{text}Z").parse().unwrap()
}

#[test]
fn a_restart_that_was_over_and_one_that_was_owed() {
    let record = converted(concat!(
        r#""alias":{"hash":"00112233445566778899aabbccddeeff","stamp":"old"},"owed":true,"#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["secret/a"],"previous":"2027-01-04T11:59:00Z","brake":2,"over":true}"#,
    ));
    let last = json!({"at": time("12:00:00"), "cause": ["secret/a"], "previous": time("11:59:00"), "brake": 2, "step": "ended"});
    assert_eq!(
        [&record["last"], &record["next"], &record["alias"]["stamp"]],
        [&last, &json!("restart"), &json!("old")]
    );
    assert_eq!(record["sources"]["secret/a"]["history"], json!([{"data": "older"}]));
}

#[test]
fn an_eviction_after_a_revert() {
    let record = converted(concat!(
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["secret/a"],"method":"evict","carries":["secret/b"],"outcome":"stuck","supersedes":"aborted"},"#,
        r#""timeline":{"earlier":[{"hash":7,"was":6,"until":["2027-01-04T11:00:00Z",12]},{"hash":2,"from":"2027-01-04T11:00:01Z","until":["2027-01-04T11:58:00Z",17]}],"#,
        r#""latest":{"hash":7,"keys":3,"from":"2027-01-04T11:59:01Z"},"cause":["secret/a"],"phase":"unchecked"},"#,
        r#""evicting":{"pods":[4,5],"since":"2027-01-04T12:00:00Z","obstacle":"a budget"}"#,
    ));
    let history = json!([
        {"data": 1}, {"since": time("11:00:00"), "data": 2},
        {"since": time("11:58:00"), "data": "changing"}, {"since": time("11:59:00"), "data": 1},
    ]);
    assert_eq!(record["sources"], json!({"secret/a": {"digest": DIGEST, "history": history}, "secret/b": {}}));
    let step = json!({"evicting": {"pods": [4, 5], "since": time("12:00:00"), "obstacle": "a budget"}});
    assert_eq!(
        [&record["last"]["step"], &record["last"]["outcome"], &record["next"]],
        [&step, &json!("stuck"), &json!("check")]
    );
}

#[test]
fn a_held_change() {
    let record = converted(concat!(
        r#""held":{"method":"rollout","hash":"00112233445566778899aabbccddeeff","hold":"window","since":"2027-01-04T12:00:00Z","#,
        r#""nextAttempt":"2027-01-04T13:00:00Z","undated":true,"change":"secret/a changed","reason":"it is outside 13:00-14:00"},"#,
        r#""timeline":{"earlier":[{"hash":7,"until":["2027-01-04T11:00:00Z",12]}],"#,
        r#""latest":{"hash":8,"from":"2027-01-04T11:00:01Z"},"cause":["secret/a"],"phase":"pending"}"#,
    ));
    assert_eq!(record["sources"]["secret/a"]["history"], json!([{"data": 1}, {"since": time("11:00:00"), "data": 8}]));
    assert_eq!([&record["held"]["hold"], &record["held"]["for"]], ["window", "change"]);
}

#[test]
fn a_doubt() {
    let record = converted(r#""unseen":{"before":"2027-01-04T10:00:01Z","why":"the key was lost","replacing":true}"#);
    let doubt = json!({"data": "older", "doubt": {"other": "the key was lost"}, "replacing": true});
    assert_eq!(record["sources"]["secret/a"]["history"], json!([doubt, {"since": time("10:00:00"), "data": 1}]));
}

fn line(change: &str, hold: &str) -> String {
    format!("{DIGEST} | {change} | {hold} | since 2027-01-04T12:00:00Z | next attempt 2027-01-05T01:00:00Z")
}

#[test]
fn a_hold_that_only_its_line_has() {
    let record = Some(r#"{"v":1,"key":"0a0b0c0d","sources":{}}"#.to_owned());
    let held = |line: String| Marks { record: record.clone(), pending: Some(line), ..Marks::default() }.held().unwrap();
    let text = line("secret/db changed", "window: a | b: c");
    let window = held(text.clone());
    assert_eq!((window.hold, window.reason.as_str(), window.line()), (HoldKind::Window, "a | b: c", text));

    let blocked = "blocked: new pods cannot start while secret/db does not exist";
    let purposes = ["secret/db does not exist", "configmap/app changed"].map(|it| held(line(it, blocked)).held_for);
    assert_eq!(purposes, [HeldFor::MissingSource, HeldFor::Change]);
}

#[test]
fn a_receipt_for_the_exact_text_of_the_record() {
    // The first half of the SHA-256 of "abc".
    let replacing = Some(format!("ba7816bf8f01cfea414140de5dae2223 with {DIGEST}"));
    let marks =
        |record: &str| Marks { record: Some(record.to_owned()), replacing: replacing.clone(), ..Marks::default() };
    assert_eq!(["abc", "abd"].map(marks).map(|it| Receipt::on(&it, &it).is_some()), [true, false]);
}

#[test]
fn the_first_releases_record_is_left_as_it_is_and_its_hold_taken_over() {
    let mut world = World::new(&DEPLOYMENT);
    world.put("configmap/app", &[("b", "2"), ("a", "1")]);
    let annotations = json!({"restamp.dev/sources": "configmap/app", "restamp.dev/trigger": "manual"});
    world.write(manifest(&DEPLOYMENT, &annotations, &json!({})), Writer::Other);
    let record =
        r#"{"v":1,"key":"06bad9df","sources":{"configmap/app":{"digest":"e3cf3bf6a6db0f521a69081c950b5766"}}}"#;
    world.object_mut()["metadata"]["annotations"][RECORD] = record.into();
    assert_eq!(world.visit().effects, 0);

    world.put("configmap/app", &[("a", "2")]);
    world.visit();
    let before = world.marks();
    world.object_mut()["metadata"]["annotations"][RECORD] = record.into();
    (world.leader, world.now) = (Leader::default(), time("13:00:00"));
    world.visit();
    assert_eq!((world.marks().pending, world.marks().stamp, world.reports.len()), (before.pending, before.stamp, 1));
}

#[test]
fn a_restart_of_the_first_releases_has_its_old_pods_named() {
    for manifest in [deployment("web"), rollout("web").set("trigger", "restart-at")] {
        let mut scene = Scene::of(&manifest.auto().reads("secret/db"), &["secret/db"], "old");
        scene.pods_get_ready = false;
        scene.set("secret/db", "new");
        let mut record: Value = scene.world.marks().record.unwrap().parse().unwrap();
        let unknown = json!({"last": {"method": null, "hash": null}, "sources": {"secret/db": {"history": null}}});
        json_patch::merge(&mut record, &unknown);
        scene.world.object_mut()["metadata"]["annotations"][RECORD] = record.to_string().into();

        let old = scene.pods_on("secret/db", "old");
        assert!(!old.is_empty() && old != scene.pod_names());
        assert_eq!([true, false].map(|key| scene.world.standing(key, None).old_pod_names()), [old.clone(), old]);
        scene.pods_get_ready = true;
        scene.come_to_rest();
        scene.expect_state(State::Current);
    }
}

/// A canary for the value 2 is paused, and the stable pod has 1.
#[test]
fn a_revert_after_an_upgrade_spares_the_pods_that_never_had_the_change() {
    let mut world = World::new(&DEPLOYMENT);
    world.put("configmap/app", &[("a", "1")]);
    world.write(manifest(&DEPLOYMENT, &json!({"restamp.dev/sources": "configmap/app"}), &json!({})), Writer::Other);
    let hash = |world: &World| world.group().record().unwrap().hash(&world.key).short();
    let (stable, first) = (world.marks().stamp, hash(&world));
    world.object_mut()["status"] = json!({"replicas": 2, "updatedReplicas": 1});
    world.put("configmap/app", &[("a", "2")]);
    world.visit();

    let mut record: Value = world.marks().record.unwrap().parse().unwrap();
    let earlier = json!([{"hash": first, "until": [time("12:00:00"), 5]}]);
    let timeline = json!({"earlier": earlier, "latest": {"hash": hash(&world), "from": time("12:00:01")}, "cause": ["configmap/app"]});
    json_patch::merge(&mut record, &json!({"sources": {"configmap/app": {"history": null}}, "timeline": timeline}));
    world.object_mut()["metadata"]["annotations"][RECORD] = record.to_string().into();
    let pod = |name, created| json!({"metadata": {"name": name, "uid": name, "creationTimestamp": time(created), "annotations": {STAMP: stable}}});
    world.pods = Some(vec![pod("healthy", "11:00:00"), pod("stray", "12:05:00")]);

    (world.leader, world.now) = (Leader::default(), time("13:00:00"));
    world.put("configmap/app", &[("a", "1")]);
    for _ in 0..4 {
        world.now += SignedDuration::from_secs(2);
        world.visit();
    }
    world.evicted.dedup();
    assert_eq!((world.marks().stamp, world.evicted), (stable, vec!["stray".to_owned()]));
}

#[test]
fn an_eviction_of_every_pod() {
    let record = converted(concat!(
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":[],"method":"evict"},"#,
        r#""evicting":{"pods":[4,5],"since":"2027-01-04T12:00:00Z"}"#,
    ));
    assert_eq!(
        record["sources"]["secret/a"]["history"],
        json!([{"data": "older"}, {"since": time("11:59:59"), "data": 1}])
    );
}
