//! Promises 1 and 2: which changes restart pods, and when.

use jiff::SignedDuration;
use serde_json::json;

use crate::model::tests::{
    objects::manifest::{Manifest, deployment},
    scene::Scene,
};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";

fn web() -> Manifest {
    deployment("web").auto()
}

#[test]
fn every_way_of_consuming_a_source_counts() {
    let items = json!([{"key": "value", "path": "value"}]);
    let init = json!([{"name": "init", "image": "init:1", "envFrom": [{"secretRef": {"name": "db"}}]}]);
    for (manifest, source) in [
        (web().reads(APP), APP),
        (web().reads_key(APP, "value"), APP),
        (web().reads_key(DB, "value"), DB),
        (web().pod_spec(&json!({"initContainers": init})), DB),
        (web().mounts(json!({"configMap": {"name": "app"}})), APP),
        (web().mounts(json!({"secret": {"secretName": "db", "items": items}})), DB),
        (web().mounts(json!({"projected": {"sources": [{"configMap": {"name": "app", "items": items}}]}})), APP),
        (web().mounts(json!({"projected": {"sources": [{"secret": {"name": "db"}}]}})), DB),
    ] {
        let mut scene = Scene::of(&manifest, &[source], "1");
        scene.set(source, "2");
        scene.expect(1);
    }
}

#[test]
fn an_unread_or_ignored_key_restarts_nothing() {
    let only_b = json!({"configMap": {"name": "app", "items": [{"key": "b", "path": "b"}]}});
    for (manifest, rollouts) in [
        (web().reads_key(APP, "a"), 1),
        (web().reads(APP), 1),
        (web().reads_key(APP, "b"), 0),
        (web().mounts(only_b), 0),
        (web().set("ignore", "configmap/app:a").reads(APP), 0),
        (web().set("ignore", "cm/a*").reads(APP), 0),
        (deployment("web").set("sources", "configmap/app:b").reads(APP), 0),
    ] {
        let mut scene = Scene::new();
        scene.put(APP, &[("a", "1"), ("b", "1")]);
        scene.deploy(&manifest);
        scene.put(APP, &[("a", "2"), ("b", "1")]);
        assert_eq!(scene.rollouts(), rollouts, "{}", manifest.0);
        if rollouts > 0 {
            scene.expect(rollouts);
        }
    }
}

#[test]
fn enabled_false_beats_every_other_annotation() {
    let manifest = web().set("sources", DB).with("reloader.stakater.com/auto", "true").set("enabled", " No ");
    let mut scene = Scene::of(&manifest.reads(DB), &[DB], "1");
    scene.set(DB, "2");
    let marks = scene.world.marks();
    assert_eq!((scene.rollouts(), marks.stamp, marks.record), (0, None, None));
}

#[test]
fn the_stamp_goes_with_the_next_template_change_after_opting_out() {
    let mut scene = Scene::of(&web().reads(DB), &[DB], "1");
    scene.annotate("auto", "false");
    scene.set(DB, "2");
    assert_eq!(scene.rollouts(), 0);
    scene.edit(|it| it.image("app:2"));
    assert_eq!(scene.world.marks().stamp, None);
    scene.expect(1);
}

#[test]
fn policy_edits_restart_nothing() {
    let mut scene = Scene::new();
    scene.put(DB, &[("a", "1"), ("b", "1")]);
    scene.set("secret/other", "1");
    scene.deploy(&web().reads_key(DB, "a"));
    for (setting, value) in
        [("sources", "secret/db, secret/o*, configmap/none"), ("ignore", "secret/db:b"), ("sources", "")]
    {
        let before = scene.world.marks().record;
        scene.annotate(setting, value);
        assert_ne!(scene.world.marks().record, before, "after {setting}: {value}");
    }
    scene.expect(0);
}

#[test]
fn a_policy_edit_does_not_hide_a_change() {
    let mut scene = Scene::new();
    scene.put(APP, &[("a", "1"), ("b", "1")]);
    scene.deploy(&web().set("settle", "1h").reads_key(APP, "a"));
    scene.put(APP, &[("a", "2"), ("b", "1")]);
    scene.annotate("sources", "configmap/app, secret/other");
    assert!(scene.world.marks().record.unwrap().contains("secret/other"));
    scene.annotate("settle", None);
    scene.expect(1);
}

#[test]
fn a_missing_key_holds_the_restart_until_it_is_back() {
    let mut scene = Scene::new();
    scene.put(APP, &[("a", "1"), ("b", "1")]);
    scene.deploy(&web().reads_key(APP, "a").reads_key(APP, "b"));
    scene.put(APP, &[("a", "2")]);
    scene.expect_event("configmap/app lacks key b");
    assert_eq!(scene.rollouts(), 0);
    scene.put(APP, &[("a", "2"), ("b", "1")]);
    scene.expect(1);
}

#[test]
fn nearby_changes_are_one_rollout() {
    let mut scene = Scene::of(&web().set("settle", "10s").reads(DB).reads(APP), &[DB, APP], "1");
    scene.set(DB, "2");
    scene.set(APP, "2");
    scene.wait(SignedDuration::from_secs(30));
    scene.expect(1);
    scene.expect_event("configmap/app changed (key value), secret/db changed (key value)");
}

#[test]
fn a_change_reverted_within_the_settle_time_restarts_nothing() {
    let mut scene = Scene::of(&web().set("settle", "1m").reads(DB), &[DB], "1");
    scene.set(DB, "2");
    scene.set(DB, "1");
    scene.wait(SignedDuration::from_mins(2));
    scene.expect(0);
}

#[test]
fn a_source_that_never_rests_is_still_rolled_out() {
    let mut scene = Scene::of(&web().set("settle", "10s").reads(APP), &[APP], "0");
    let delivered = (1..100).map(|value| value.to_string()).find(|value| {
        scene.set(APP, value);
        scene.rollouts() > 0
    });
    assert_eq!(scene.values(APP), [delivered.unwrap().as_str(); 2]);
    scene.set(APP, "last");
    scene.wait(SignedDuration::from_secs(30));
    scene.expect(2);
}

#[test]
fn a_change_that_is_settling_survives_kill_9() {
    let mut scene = Scene::of(&web().set("settle", "1m").reads(DB), &[DB], "1");
    scene.set(DB, "2");
    scene.restart_restamp(|scene| assert_eq!(scene.rollouts(), 0));
    scene.wait(SignedDuration::from_mins(2));
    scene.expect(1);
}

#[test]
fn a_late_source_that_changed_before_restamp_saw_it_warns() {
    for (is_recreated, warning) in [
        (false, "MayBeStale: secret/db was created and then edited"),
        (true, "MayBeStale: the pods were running before restamp saw secret/db"),
    ] {
        let mut scene = Scene::new();
        assert!(scene.deploy(&web().reads(DB)).concat().contains("pods cannot start"));
        scene.restart_restamp(|scene| {
            scene.set(DB, "1");
            if is_recreated {
                scene.delete(DB);
            }
            scene.set(DB, "2");
        });
        assert_eq!(scene.values(DB), ["1"; 2]);
        scene.expect_event(warning);
    }
}
