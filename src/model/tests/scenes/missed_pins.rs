//! A pod that starts while restamp is down reads the source. If that may not be what its snapshot has, it is replaced.

use crate::model::{
    report::State,
    tests::{
        objects::manifest::{Manifest, deployment, rollout, stateful_set},
        scene::Scene,
    },
};

const APP: &str = "configmap/app";

fn undone(manifest: Manifest) -> Scene {
    let mut scene = Scene::of(&manifest.pinned().reads(APP), &[APP], "good");
    scene.set(APP, "bad");
    scene.undo(1);
    scene
}

#[test]
fn one_that_has_read_rejected_config_is_replaced_whether_or_not_that_is_reverted() {
    for (manifest, is_reverted) in [(deployment("web"), false), (deployment("web"), true), (stateful_set("web"), false)]
    {
        let (mut scene, mut stray) = (undone(manifest), Vec::new());
        scene.restart_restamp(|scene| {
            scene.edit(|it| it.replicas(3));
            stray = scene.pods_on(APP, "bad");
            if is_reverted {
                scene.set(APP, "good");
            }
        });
        assert_eq!((scene.values(APP), &scene.evicted, stray.len()), (vec!["good"; 3], &stray, 1));
        scene.expect_event("StrayPods: pod web-");
        scene.expect_state(if is_reverted { State::Current } else { State::Held });
    }
}

#[test]
fn one_that_has_read_what_is_in_its_snapshot_stays() {
    let mut scene = Scene::of(&deployment("web").pinned().reads(APP), &[APP], "good");
    scene.restart_restamp(|scene| drop(scene.edit(|it| it.replicas(3))));
    assert_eq!(scene.evicted, [""; 0]);
    assert_eq!(scene.expect_state(State::Current).unpinned_pods.len(), 1);
}

#[test]
fn a_lone_one_gets_a_rollout() {
    let mut scene = undone(deployment("web").replicas(1));
    scene.restart_restamp(|scene| scene.delete_pod(&scene.pod_names()[0]));
    assert_eq!((scene.values(APP), scene.rollouts(), scene.evicted.len()), (vec!["good"], 3, 0));
}

#[test]
fn it_stays_in_doubt_while_its_replacement_would_miss_them_too() {
    let mut scene = Scene::of(&deployment("web").pinned().reads(APP), &[APP], "good");
    scene.restart_restamp(|scene| {
        scene.set(APP, "passing");
        scene.edit(|it| it.replicas(3));
        scene.set(APP, "good");
        scene.world.pods_reach_webhook = false;
    });
    // Only its first replacement can show that. This one has read the right data.
    assert_eq!((scene.values(APP), scene.evicted.len()), (vec!["good"; 3], 1));

    let mut scene = undone(deployment("web"));
    scene.world.pods_reach_webhook = false;
    scene.edit(|it| it.replicas(3));
    scene.wait(jiff::SignedDuration::from_mins(1));
    assert_eq!((scene.values(APP), scene.evicted.len()), (vec!["bad", "good", "good"], 1), "it is replaced once");
    scene.set(APP, "good");
    assert_eq!(State::of(&scene.world.group(), scene.world.now).0, State::MayBeStale);
    assert_eq!(scene.count_events("MayBeStale: some pods read configmap/app directly"), 1);

    scene.world.pods_reach_webhook = true;
    scene.delete_pod(&scene.pods_on(APP, "bad")[0]);
    assert_eq!(State::of(&scene.world.group(), scene.world.now).0, State::Current);
}

#[test]
fn a_stable_pod_stays_if_the_snapshot_of_its_own_revision_is_lost() {
    let canary = rollout("web").spec(&serde_json::json!({"strategy": {"canary": {"steps": []}}}));
    let mut scene = Scene::of(&canary.pinned().reads(APP), &[APP], "good");
    let stable = scene.world.group().holder.marks.pins.read().snapshots().next().unwrap();
    scene.set(APP, "canary");
    scene.restart_restamp(|scene| {
        scene.world.sources.remove(&stable);
        scene.delete_pod(&scene.pods_on(APP, "good")[0]);
    });
    assert_eq!(scene.evicted, [""; 0]);
    assert_eq!(scene.count_events("MayBeStale: some pods read configmap/app directly"), 1);
}
