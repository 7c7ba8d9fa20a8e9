//! A revert leaves no pod on the reverted config, and replaces no other.

use serde_json::Value;

use crate::model::{
    report::State,
    tests::{
        objects::manifest::{Manifest, deployment},
        scene::Scene,
    },
};

const APP: &str = "configmap/app";

/// Its pods run the value `good`, and `bad` awaits approval.
fn held(manifest: Manifest) -> Scene {
    let mut scene = Scene::of(&manifest.auto().set("trigger", "manual").reads(APP), &[APP], "good");
    scene.set(APP, "bad");
    scene.expect_pending("awaiting-approval");
    scene
}

#[test]
fn a_revert_that_no_pod_saw_is_free() {
    let mut scene = Scene::of(&deployment("web").auto().set("trigger", "manual").reads(APP), &[APP], "good");
    let pods_and_fields = |scene: &Scene| {
        let record: Value = scene.world.marks().record.unwrap().parse().unwrap();
        (scene.pod_names(), record.as_object().unwrap().keys().cloned().collect::<Vec<_>>())
    };
    let before = pods_and_fields(&scene);
    scene.set(APP, "bad");
    scene.expect_pending("awaiting-approval");
    scene.set(APP, "good");
    scene.expect_event("HoldEnded");
    scene.expect(0);
    scene.expect_state(State::Current);
    assert_eq!(pods_and_fields(&scene), before);
}

#[test]
fn it_is_free_too_while_the_status_lags() {
    let mut scene = Scene::of(&deployment("web").auto().set("trigger", "manual").reads(APP), &[APP], "good");
    let before = (scene.pod_names(), scene.world.marks().stamp);
    scene.owner_is_up = false;
    scene.set(APP, "bad");
    scene.expect_pending("awaiting-approval");
    scene.set(APP, "good");
    scene.expect_event("HoldEnded");
    scene.owner_is_up = true;
    scene.come_to_rest();
    scene.expect(0);
    scene.expect_state(State::Current);
    assert_eq!((scene.pod_names(), scene.world.marks().stamp), before);

    // The status could not rule out old pods, so the history has stayed. It does the next change no harm.
    assert!(scene.world.marks().record.unwrap().contains("history"));
    scene.set(APP, "better");
    scene.approve();
    scene.expect(1);
    scene.expect_state(State::Current);
    assert_eq!(scene.evicted, [""; 0]);
}

#[test]
fn a_revert_while_restamp_is_down_is_caught_up() {
    let (mut scene, mut stray) = (held(deployment("web")), Vec::new());
    scene.restart_restamp(|scene| {
        scene.edit(|it| it.replicas(3));
        assert_eq!(scene.values(APP), ["bad", "good", "good"]);
        stray = scene.pods_on(APP, "bad");
        scene.set(APP, "good");
        scene.annotate("trigger", None);
        assert_eq!(scene.world.standing(true, None).old_pod_names(), stray);
    });
    scene.expect(0);
    assert_eq!(scene.evicted, stray);
}

#[test]
fn a_lone_replica_gets_a_rollout() {
    let mut scene = Scene::of(&deployment("web").replicas(1).auto().reads(APP), &[APP], "good");
    scene.freeze(true);
    scene.set(APP, "bad");
    let stray = scene.pod_names();
    scene.restart_containers(&stray[0]);
    scene.set(APP, "good");
    scene.expect_pending("that has since been reverted");
    scene.freeze(false);
    scene.expect(1);
    scene.expect_state(State::Current);
    assert!(scene.pod_names() != stray && scene.evicted.is_empty());
}

#[test]
fn a_revert_that_every_pod_saw_is_a_change_like_any_other() {
    let mut scene = held(deployment("web").replicas(1));
    scene.delete_pod(&scene.pod_names()[0]);
    assert_eq!(scene.values(APP), ["bad"]);
    scene.set(APP, "good");
    scene.annotate("trigger", None);
    scene.expect(1);
    assert_eq!(scene.evicted, [""; 0]);
}
