//! An undo goes to the last good config, whatever has happened since.

use jiff::SignedDuration;

use crate::model::{
    annotation::PINS,
    decide::Writer,
    group::UndoTarget,
    json::Lenient,
    report::State,
    tests::{
        objects::{
            config::BROKEN,
            manifest::{Manifest, deployment, stateful_set},
        },
        scene::Scene,
    },
};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";

fn good(manifest: Manifest) -> Scene {
    Scene::of(&manifest.auto().reads(APP).reads(DB), &[APP, DB], "good")
}

fn broken(manifest: Manifest) -> Scene {
    let mut scene = good(manifest.pinned());
    scene.set(APP, BROKEN);
    scene
}

#[test]
fn it_goes_past_a_rotation_a_restart_and_a_fix_that_failed() {
    let meanwhile: [fn(&mut Scene); 3] = [
        |scene| scene.set(DB, "rotated"),
        |scene| drop(scene.edit(|it| it.on_template("kubectl.kubernetes.io/restartedAt", "now"))),
        |scene| scene.put(APP, &[("value", BROKEN), ("fix", "no")]),
    ];
    for (happen, kind) in meanwhile.into_iter().flat_map(|it| [(it, deployment("web")), (it, stateful_set("web"))]) {
        let mut scene = broken(kind);
        happen(&mut scene);
        assert!(scene.undo_to_last_good());
        assert_eq!(scene.values(APP), ["good"; 2], "{:#?}", scene.events());
        scene.expect_pending("rolled-back");
    }
}

#[test]
fn the_good_pods_stay_even_if_the_webhook_cannot_read_the_sources() {
    let mut scene = good(deployment("web").pinned());
    let pods = scene.pod_names();
    scene.set(APP, BROKEN);
    scene.world.webhook_can_read = false;
    scene.undo(1);
    assert_eq!((scene.values(APP), scene.pod_names()), (vec!["good"; 2], pods));
    scene.expect_pending("rolled-back");
}

#[test]
fn a_repeat_changes_nothing() {
    let mut scene = good(deployment("web").pinned());
    scene.set(APP, "bad");
    assert!(scene.undo_to_last_good());
    let pods = scene.pod_names();
    assert!(!scene.undo_to_last_good());
    assert!(scene.undo(1)[0].contains("that revision has content that was undone"));
    assert_eq!((scene.values(APP), scene.pod_names()), (vec!["good"; 2], pods));
    scene.expect_event("RestartCompleted: every pod is back on the config from before the change to configmap/app");
    assert_eq!(scene.count_events("has reached every pod"), 1, "only the bad change has");
}

#[test]
fn nor_does_an_undo_after_a_revert() {
    let mut scene = good(deployment("web").pinned());
    scene.set(APP, "bad");
    scene.set(APP, "good");
    assert!(!scene.undo_to_last_good());
    scene.undo(1);
    assert_eq!((scene.values(APP), scene.rollouts()), (vec!["good"; 2], 2));
    scene.expect_state(State::Current);
}

#[test]
fn one_that_no_webhook_has_seen_and_whose_snapshot_is_gone_holds_up_no_fix() {
    let mut scene = good(stateful_set("web").pinned());
    let snapshot = scene.world.marks().pins.read().snapshots().next().unwrap();
    scene.set(APP, "bad");
    scene.restart_restamp(|scene| {
        scene.world.sources.remove(&snapshot);
        scene.undo(1);
    });
    scene.set(APP, "fixed");
    assert_eq!(scene.values(APP), ["fixed"; 2]);
}

#[test]
fn a_return_from_a_new_image_alone_takes_no_config_back() {
    for (manifest, pin) in [(stateful_set("web"), "true"), (stateful_set("web"), "false"), (deployment("web"), "true")]
    {
        let mut scene = good(manifest.set("pin", pin));
        scene.set(APP, "better");
        scene.pods_get_ready = false;
        scene.edit(|it| it.image("app:2"));
        scene.edit(|it| it.image("app:1"));
        scene.pods_get_ready = true;
        scene.come_to_rest();
        assert_eq!((scene.values(APP), scene.world.marks().pending), (vec!["better"; 2], None));
    }
}

#[test]
fn the_undone_image_gets_the_fix_that_is_on_its_way() {
    let mut scene = good(deployment("web").pinned().set("settle", "10s"));
    scene.set(APP, "bad");
    scene.edit(|it| it.image("app:2"));
    scene.undo(1);
    scene.pods_get_ready = false;
    scene.set(APP, "fixed");
    scene.wait(jiff::SignedDuration::from_secs(15));
    scene.edit_as(Writer::GitOps, |it| it.image("app:2"));
    scene.pods_get_ready = true;
    scene.come_to_rest();
    assert_eq!(scene.values(APP), ["fixed"; 2]);
}

#[test]
fn it_needs_no_retained_revision() {
    let mut scene = good(deployment("web").pinned());
    scene.set(APP, "bad");
    scene.world.replica_sets.remove(0);
    assert!(scene.undo_to_last_good());
    assert_eq!(scene.values(APP), ["good"; 2]);
    assert_eq!(scene.count_events("MayBeStale"), 0);
}

#[test]
fn it_goes_further_than_a_plain_undo_to_bad_config() {
    let mut scene = broken(deployment("web"));
    scene.put(APP, &[("value", BROKEN), ("fix", "no")]);
    scene.undo(1);
    assert_eq!(scene.values(APP), [BROKEN, "good", "good"]);
    assert!(scene.undo_to_last_good());
    assert_eq!(scene.values(APP), ["good"; 2]);
}

#[test]
fn it_refuses_if_what_changed_is_not_pinned() {
    let mut scene = good(deployment("web").pinned());
    scene.set(APP, "better");
    scene.set(DB, BROKEN);
    let (world, revisions) = (&scene.world, scene.world.revisions());
    let refusal = UndoTarget::all(&world.group(), &revisions, world.object().at("spec.template"), None).unwrap_err();
    assert!(refusal.to_string().contains("secret/db, which is not pinned"), "{refusal}");
}

/// As Helm's rollback does, which leaves a hook's ConfigMap as it is.
#[test]
fn a_return_from_an_unfinished_release_finds_its_revision_pinned_or_not() {
    for pin in ["true", "false"] {
        let mut scene = good(deployment("web").set("pin", pin).set("settle", "1m"));
        let pods = scene.pod_names();
        scene.set(APP, BROKEN);
        scene.edit(|it| it.image("app:2"));
        scene.edit(|it| it.image("app:1"));
        scene.wait(jiff::SignedDuration::from_mins(2));
        assert_eq!((scene.pod_names(), scene.world.replica_sets.len()), (pods.clone(), 2), "{:#?}", scene.events());
        scene.expect_pending("rolled-back");

        scene.set(APP, "good");
        scene.wait(jiff::SignedDuration::from_mins(2));
        scene.expect_state(State::Current);
        assert_eq!((scene.pod_names(), scene.world.marks().pending), (pods, None));
    }
}

#[test]
fn an_approval_delivers_unpinned_config_that_was_undone_halfway() {
    let mut scene = good(deployment("web"));
    scene.pods_get_ready = false;
    scene.set(APP, "doubtful");
    assert!(scene.undo(1)[0].contains("is not pinned, so any new pod still reads"));
    scene.pods_get_ready = true;
    scene.come_to_rest();
    assert_eq!(scene.values(APP), ["good"; 2]);
    scene.approve();
    assert_eq!(scene.values(APP), ["doubtful"; 2]);
}

#[test]
fn a_return_that_comes_with_new_config_is_a_release() {
    for pin in ["true", "false"] {
        let mut scene = good(deployment("web").set("pin", pin).set("settle", "1m"));
        scene.set(APP, BROKEN);
        scene.edit(|it| it.image("app:2"));
        scene.set(APP, "fixed");
        scene.edit_as(Writer::GitOps, |it| it.image("app:1"));
        assert_eq!((scene.values(APP), scene.rollouts()), (vec!["fixed"; 2], 2));
    }
}

#[test]
fn so_is_one_from_a_rollout_that_has_finished() {
    let mut scene = good(deployment("web").pinned().set("settle", "1m"));
    scene.set(APP, "better");
    scene.edit(|it| it.image("app:2"));
    scene.edit(|it| it.image("app:1"));
    assert_eq!(scene.values(APP), ["better"; 2]);
}

#[test]
fn its_hold_waits_for_the_undos_of_others_and_the_change_stays_out_meanwhile() {
    let mut scene = broken(deployment("web"));
    let (good, now) = (scene.world.group().good().unwrap().pins.clone(), scene.world.now);
    (0..50).for_each(|_| scene.world.leader.fleet.traffic.note_restart(now));
    scene.write(Writer::Other, |it| it.on_template(PINS, &good.to_string()));
    assert!(scene.world.visit().look_again.is_some());
    assert_eq!(scene.world.group().holder.marks.pending, None);

    scene.write(Writer::Other, |it| it.image("app:2"));
    scene.wait(SignedDuration::from_secs(30));
    scene.expect_pending("rolled-back");
    assert_eq!(scene.values(APP), ["good"; 2]);
}
