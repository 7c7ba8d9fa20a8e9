//! Config that was undone or aborted stays out, but for the few exceptions, each of which gets a Warning.

use serde_json::json;

use crate::model::{
    decide::Writer,
    report::State,
    source::KeySet,
    tests::{
        objects::manifest::{Manifest, deployment, rollout, stateful_set},
        scene::Scene,
    },
    workload::kind::DEPLOYMENT,
};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";
const GOES_OUT: &str =
    "Warning RejectedConfigDeployed: the change to configmap/app that was undone is being rolled out again";

fn good(manifest: Manifest) -> Scene {
    Scene::of(&manifest.pinned().auto().reads(APP).reads(DB), &[APP, DB], "good")
}

fn undone(manifest: Manifest) -> Scene {
    let mut scene = good(manifest);
    scene.set(APP, "bad");
    scene.undo(1);
    scene.starts.clear();
    scene
}

fn aborted() -> Scene {
    let mut scene = good(rollout("web").spec(&json!({"strategy": {"canary": {"steps": []}}})));
    scene.set(APP, "bad");
    scene.abort(true);
    scene.starts.clear();
    scene
}

#[track_caller]
fn expect_kept_out(scene: &Scene) {
    assert!(scene.starts.iter().all(|start| start.read[APP]["value"] == "good"), "{:#?}", scene.events());
    assert!(scene.values(APP).iter().all(|value| *value == "good"), "{:#?}", scene.events());
    scene.expect_pending("rolled-back: this change was undone; revert or fix key");
}

#[test]
fn nothing_unrelated_brings_it_back() {
    let unrelated: [fn(&mut Scene); 5] = [
        |scene| assert!(scene.edit(|it| it.image("app:2"))[0].contains("the pods keep the earlier configmap/app")),
        |scene| drop(scene.edit_as(Writer::Kubectl, |it| it.on_template("kubectl.kubernetes.io/restartedAt", "now"))),
        |scene| drop(scene.edit_as(Writer::GitOps, |it| it.on_template("checksum/config", "bad"))),
        |scene| scene.put(APP, &[("value", "bad"), ("theirs", "1")]),
        |scene| scene.set(DB, "rotated"),
    ];
    for happen in unrelated {
        for mut scene in [undone(deployment("web")), undone(stateful_set("web")), aborted()] {
            happen(&mut scene);
            scene.promote();
            expect_kept_out(&scene);
            scene.expect_pending("key value of configmap/app");

            scene.set(APP, "fixed");
            scene.promote();
            assert_eq!((scene.values(APP), scene.count_events(GOES_OUT)), (vec!["fixed"; 2], 0));
            scene.expect_state(State::Current);
        }
    }
}

#[test]
fn a_hasty_second_edit_is_rejected_with_the_first() {
    let mut scene = good(deployment("web"));
    scene.set(APP, "bad");
    scene.freeze(true);
    scene.set(APP, "worse");
    scene.undo(1);
    scene.starts.clear();
    scene.freeze(false);
    // Nor does the first come back with another undo.
    scene.undo(1);
    expect_kept_out(&scene);
}

#[test]
fn it_outlasts_every_way_of_opting_out() {
    for (setting, value) in [("enabled", "false"), ("pin", "false"), ("ignore", APP), ("ignore", "configmap/app:value")]
    {
        let mut scene = undone(deployment("web"));
        scene.annotate(setting, value);
        scene.edit(|it| it.image("app:2"));
        expect_kept_out(&scene);
        scene.annotate(setting, (setting == "pin").then_some("true"));
        expect_kept_out(&scene);
        assert_eq!(scene.rollouts(), 3);
    }
}

#[test]
fn it_outlasts_its_record() {
    for manifest in [deployment("web"), stateful_set("web")] {
        let mut scene = undone(manifest);
        scene.put(APP, &[("value", "bad"), ("theirs", "1")]);
        scene.lose_record();
        scene.edit(|it| it.image("app:2"));
        scene.lose_record();
        scene.come_to_rest();
        expect_kept_out(&scene);

        scene.lose_record();
        scene.set(APP, "fixed");
        assert_eq!(scene.values(APP), ["fixed"; 2]);
    }
}

#[test]
fn a_rejection_that_the_last_release_stored_is_narrowed_to_its_keys() {
    let mut scene = undone(deployment("web"));
    let marks = scene.world.marks().with_edited_record(|mut record| {
        let rejected = record.rolled_back.iter_mut().flat_map(|it| it.rejected.values_mut());
        rejected.for_each(|it| (it.keys, it.snapshot) = (KeySet::ALL, None));
        record.good = None;
        record
    });
    scene.restart_restamp(|scene| {
        scene.world.object_mut()["metadata"]["annotations"]["restamp.dev/applied"] = marks.record.into()
    });
    assert!(!scene.undo_to_last_good());
    scene.put(APP, &[("value", "bad"), ("theirs", "1")]);
    expect_kept_out(&scene);
    assert_eq!(scene.rollouts(), 2);
}

#[test]
fn an_abort_needs_no_record_of_the_good_config() {
    let mut scene = aborted();
    scene.lose_record();
    scene.come_to_rest();
    scene.set(DB, "rotated");
    scene.promote();
    expect_kept_out(&scene);
    assert_eq!(scene.values(DB), ["rotated"; 2]);
}

#[test]
fn an_abort_rejects_only_what_the_stable_revision_lacks() {
    for canary in [None, Some("good")] {
        let mut scene = good(rollout("web").spec(&json!({"strategy": {"canary": {"steps": []}}})));
        scene.set(APP, "better");
        scene.promote();
        match canary {
            None => drop(scene.edit(|it| it.on_template("release", "1"))),
            Some(value) => scene.set(APP, value),
        }
        scene.abort(true);
        scene.edit(|it| it.on_template("release", "2"));
        scene.promote();
        assert_eq!((scene.values(APP), scene.world.marks().pending.is_some()), (vec!["better"; 2], canary.is_some()));
    }
}

#[test]
fn a_release_after_an_abort_says_so_if_the_good_snapshot_is_gone() {
    let mut scene = aborted();
    scene.world.sources.retain(|name, data| !name.name().starts_with("restamp-") || data["value"] == "bad");
    assert!(
        scene
            .edit(|it| it.image("app:2"))
            .concat()
            .contains("there is no snapshot of the earlier version to give new pods")
    );
    scene.expect_event(GOES_OUT);
}

#[test]
fn an_abort_leaves_the_template_so_that_a_retry_works() {
    let mut scene = aborted();
    scene.expect_state(State::Failed);
    scene.abort(false);
    scene.promote();
    assert_eq!((scene.values(APP), scene.rollouts()), (vec!["bad"; 2], 1));
    scene.expect_state(State::Current);
}

#[test]
fn a_rotation_after_an_abort_is_a_restart_of_its_own() {
    let mut scene = aborted();
    scene.set(DB, "rotated");
    scene.promote();
    scene.expect_event("RestartCompleted: the restart for secret/db has reached every pod");
    assert_eq!((scene.count_events("RestartAborted"), scene.rollouts()), (1, 2));
}

#[test]
fn after_an_image_was_undone_with_it_the_next_new_image_gets_it() {
    let mut scene = good(deployment("web").set("settle", "1m"));
    scene.set(APP, "bad");
    scene.edit(|it| it.image("app:2"));
    assert!(scene.undo_to_last_good());
    scene.starts.clear();
    // A self-heal.
    scene.edit_as(Writer::GitOps, |it| it.image("app:2"));
    expect_kept_out(&scene);

    assert!(scene.edit_as(Writer::GitOps, |it| it.image("app:3"))[0].contains("the image has changed"));
    assert_eq!((scene.values(APP), scene.count_events(GOES_OUT)), (vec!["bad"; 2], 1));
}

#[test]
fn a_template_that_requires_a_new_key_gets_it() {
    let mut scene = undone(deployment("web"));
    scene.put(APP, &[("value", "bad"), ("level", "1")]);
    assert!(scene.edit(|it| it.reads_key(APP, "level"))[0].contains("require a key that the last good version lacks"));
    assert_eq!((scene.values(APP), scene.count_events(GOES_OUT)), (vec!["bad"; 2], 1));
}

#[test]
fn an_approval_lets_it_in() {
    let mut scene = undone(deployment("web"));
    scene.approve();
    assert_eq!((scene.values(APP), scene.count_events(GOES_OUT)), (vec!["bad"; 2], 1));
}

#[test]
fn a_release_takes_a_new_snapshot_for_a_key_that_only_a_sidecar_may_read() {
    let mut scene = Scene::of(&deployment("web").pinned().reads_key(APP, "value"), &[APP], "good");
    scene.put(APP, &[("value", "good"), ("for-the-sidecar", "1")]);
    assert_eq!(scene.rollouts(), 0);
    scene.edit(|it| it.image("app:2"));
    assert!(scene.contents(APP).iter().all(|read| read.contains_key("for-the-sidecar")));
}

#[test]
fn switching_restamp_off_takes_the_pins_off_with_one_rollout() {
    let mut scene = good(deployment("web"));
    scene.annotate("enabled", "false");
    assert_eq!((scene.rollouts(), scene.world.marks().record, scene.world.marks().pins.map), (1, None, None));
    scene.set(APP, "new");
    scene.delete_pod(&scene.pod_names()[0]);
    assert_eq!((scene.values(APP), scene.rollouts()), (vec!["good", "new"], 1));
}

#[test]
fn an_upgrade_does_not_roll_a_workload_that_was_switched_off_with_its_pins_on() {
    let mut scene = good(deployment("web"));
    scene.lose_record();
    scene.world.object_mut()["metadata"]["annotations"]["restamp.dev/enabled"] = "false".into();
    scene.set(APP, "new");
    scene.expect_event("its pods stay on their pinned snapshots");
    assert_eq!(scene.rollouts(), 0);
}

#[test]
fn flaggers_target_loses_its_pins_with_the_first_change_under_any_hold() {
    let mut scene = good(deployment("web").set("trigger", "manual"));
    let canary = json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "controller": true});
    let primary = deployment("web-primary").merged(&json!({"metadata": {"ownerReferences": [canary]}}));
    scene.world.objects.insert(scene.world.web.sibling(&DEPLOYMENT, "web-primary"), primary.0);
    scene.freeze(true);
    scene.expect_event("NotPinned: configmap/app is not pinned: Flagger's canary");
    assert_eq!(scene.rollouts(), 0);

    scene.set(APP, "new");
    assert_eq!((scene.values(APP), scene.world.marks().pins.map), (vec!["new"; 2], None));
}
