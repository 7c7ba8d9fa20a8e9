//! Holds that go by the workload's own settings: each holds, is named, and the restart follows when it lifts.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    decide::Writer,
    record::Marks,
    report::State,
    tests::{objects::manifest::deployment, scene::Scene},
};

const DB: &str = "secret/db";

fn start(setting: &str, value: &str) -> Scene {
    Scene::of(&deployment("web").auto().set(setting, value).reads(DB), &[DB], "1")
}

/// Everything that names the hold does, and no write by anybody gets past it.
#[track_caller]
fn assert_held(scene: &Scene, hold: &str) {
    scene.expect_pending(&format!("| {hold}: "));
    scene.expect_event(&format!("held ({hold})"));
    let world = &scene.world;
    assert_eq!(world.group().record().unwrap().restarts.held().unwrap().hold.to_string(), hold);
    for writer in [Writer::Other, Writer::GitOps] {
        let mut poked = world.object().clone();
        poked["metadata"]["labels"]["poke"] = "1".into();
        assert_eq!(Marks::of(world.web.kind, &world.dry_run(poked, writer)).stamp, world.marks().stamp);
    }
}

fn restarted_at(scene: &Scene) -> Timestamp {
    scene.world.group().record().unwrap().restarts.last().unwrap().at
}

#[test]
fn manual_waits_for_approval_of_exactly_that_change() {
    let mut scene = start("trigger", "manual");
    let [first, second] = ["2", "3"].map(|value| {
        scene.set(DB, value);
        assert_held(&scene, "awaiting-approval");
        scene.expect_pending("secret/db changed").split(' ').next().unwrap().to_owned()
    });
    scene.annotate("approved", first.as_str());
    assert_eq!(scene.rollouts(), 0);
    scene.annotate("approved", second.as_str());
    scene.expect(1);
    assert_eq!((scene.world.marks().stamp, scene.world.marks().pending), (Some(second), None));
}

#[test]
fn reverting_a_held_change_clears_it() {
    let mut scene = start("trigger", "manual");
    scene.set(DB, "2");
    scene.expect_pending("secret/db changed");
    scene.set(DB, "1");
    assert_eq!(scene.world.marks().pending, None);
    scene.expect_event("HoldEnded");
    scene.expect(0);
}

#[test]
fn min_interval_spaces_restarts() {
    let mut scene = start("min-interval", "25s");
    scene.set(DB, "2");
    let first = restarted_at(&scene);
    scene.set(DB, "3");
    assert_held(&scene, "min-interval");
    scene.expect_state(State::Held);
    scene.set(DB, "4");
    scene.wait(SignedDuration::from_secs(25));
    scene.expect(2);
    assert!(restarted_at(&scene).duration_since(first).as_secs() >= 25);
}

#[test]
fn during_rollout_wait_lets_the_earlier_rollout_finish() {
    for (during_rollout, meanwhile) in [("wait", 1), ("supersede", 2)] {
        let mut scene = start("during-rollout", during_rollout);
        scene.pods_get_ready = false;
        scene.set(DB, "2");
        scene.set(DB, "3");
        assert_eq!(scene.rollouts(), meanwhile);
        if during_rollout == "wait" {
            assert_held(&scene, "during-rollout");
        }
        scene.pods_get_ready = true;
        scene.come_to_rest();
        scene.expect(2);
    }
}
