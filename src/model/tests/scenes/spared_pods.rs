//! Promise 7 for the pods that `OnDelete` leaves as they are.

use serde_json::json;

use crate::model::{
    report::State::{AwaitingDeletion, Current},
    tests::{
        objects::manifest::{Manifest, stateful_set},
        scene::Scene,
    },
};

const DB: &str = "secret/db";

fn on_delete() -> Manifest {
    stateful_set("web").auto().spec(&json!({"updateStrategy": {"type": "OnDelete"}}))
}

fn outdated() -> Scene {
    let mut scene = Scene::of(&on_delete().reads(DB), &[DB], "1");
    scene.set(DB, "2");
    scene.expect_state(AwaitingDeletion);
    scene
}

#[test]
fn they_are_named() {
    let reason = outdated().expect_state(AwaitingDeletion).reason;
    assert!(reason.contains("pods web-0, web-1") && !reason.contains("partition"), "{reason}");
}

#[test]
fn a_revert_asks_for_none_to_be_deleted() {
    for (in_place, event) in [("false", "RestartCompleted"), ("true", "RestartNotNeeded")] {
        let mut scene = outdated();
        scene.annotate("in-place", in_place);
        scene.set(DB, "1");
        scene.expect_state(Current);
        scene.expect_event(event);
        assert_eq!((scene.count_events("PodsStay"), scene.evicted), (1, vec![]));
    }
}

#[test]
fn a_pod_that_lacks_a_followed_source_is_not_current() {
    let mut scene = Scene::of(&on_delete().reads(DB), &[DB, "secret/next"], "1");
    scene.edit(|it| it.container(&json!({"envFrom": null})).reads("secret/next"));
    assert_eq!(scene.expect_state(AwaitingDeletion).old_pod_names(), ["web-0", "web-1"]);
}

#[test]
fn pods_that_lack_only_a_later_release_are_not_called_old() {
    let mut scene = outdated();
    scene.delete_pod("web-0");
    assert_eq!(scene.values(DB), ["1", "2"]);
    scene.edit(|it| it.image("app:2"));
    assert_eq!(scene.expect_state(AwaitingDeletion).old_pod_names(), ["web-1"]);
    scene.delete_pod("web-1");
    assert_eq!(scene.values(DB), ["2"; 2]);
    let reason = scene.world.standing(true, None).reason;
    assert!(reason.starts_with("every pod has the latest config, but"), "{reason}");
    scene.delete_pod("web-0");
    scene.expect_state(Current);
}
