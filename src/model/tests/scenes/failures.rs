//! Failures that restamp reports and does not undo, and trouble that is no failure of the config.

use jiff::SignedDuration;
use serde_json::json;

use super::automatic_undos::{APP, DB, MINUTE, UNDONE, pinned};
use crate::model::{
    json::Lenient,
    report::State,
    tests::{
        objects::{
            config::{BROKEN, CRASHING},
            manifest::{Manifest, deployment, rollout, stateful_set},
        },
        scene::Scene,
    },
    visit::WebhookMode,
};

fn unpinned(manifest: Manifest) -> Scene {
    Scene::of(&manifest.auto().set("bake", "5m").reads(APP), &[APP], "good")
}

#[track_caller]
fn expect_only_told(scene: &Scene, why: &str) {
    let counts = [why, "Warning Restart", UNDONE].map(|part| scene.count_events(part));
    assert_eq!(counts, [1, 1, 0], "{:#?}", scene.events());
    assert!(scene.world.standing(false, None).reason.contains(why));
}

#[test]
fn crashes_are_seen_with_no_pins_and_in_place() {
    let in_place = |manifest: Manifest| manifest.set("in-place", "true");
    for manifest in [deployment("web"), stateful_set("web"), in_place(deployment("web")), in_place(rollout("web"))] {
        let mut scene = unpinned(manifest);
        scene.set(APP, CRASHING);
        scene.wait(MINUTE);
        assert_eq!(scene.label(), "failed");
        scene.restart_restamp(|_| {});
        scene.wait(20 * MINUTE);
        scene.expect_state(State::Failed);
        expect_only_told(
            &scene,
            "(Error, exit code 1) after configmap/app changed (key value); restamp has undone nothing",
        );
    }
}

#[test]
fn a_revert_or_a_fix_does_not_wait_for_the_interval() {
    for (bad, time, mended) in [(CRASHING, MINUTE, "good"), (CRASHING, MINUTE, "fixed"), (BROKEN, MINUTE, "good")] {
        let mut scene = unpinned(deployment("web").set("min-interval", "1h").set("during-rollout", "wait"));
        scene.set(APP, bad);
        scene.wait(time);
        scene.set(APP, mended);
        assert_eq!(scene.values(APP), [mended; 2], "{:#?}", scene.events());
        scene.expect_state(State::Current);
        scene.set(APP, "ordinary");
        scene.expect_pending("min-interval");
    }
}

#[test]
fn a_change_that_crashing_containers_have_read_by_themselves_is_judged_too() {
    for manifest in [deployment("web"), deployment("web").set("in-place", "true")] {
        let mut scene = unpinned(manifest.replicas(1));
        scene.set(APP, CRASHING);
        scene.wait(MINUTE);
        scene.freeze(true);
        scene.set(APP, "crashing-too");
        scene.wait(3 * MINUTE);
        scene.freeze(false);
        scene.wait(MINUTE);
        assert_eq!(scene.count_events("RestartFailed"), 2, "{:#?}", scene.events());
    }
}

#[test]
fn a_rollout_that_has_only_stalled_lets_no_other_source_jump_the_queue() {
    let mut scene = pinned(deployment("web").set("min-interval", "1h"));
    scene.new_pods_wait_with = Some("ImagePullBackOff");
    scene.set(APP, "innocent");
    scene.wait(12 * MINUTE);
    scene.set(DB, "rotated");
    scene.expect_pending("min-interval");
}

#[test]
fn each_reason_not_to_undo_is_named() {
    let cases: [(fn(&mut Scene), _); 7] = [
        (|scene| scene.set(DB, CRASHING), "a Secret has changed"),
        (|scene| scene.annotate("on-failure", "halt"), "because of restamp.dev/on-failure"),
        (|scene| scene.annotate("on-failure", "continue"), "because of restamp.dev/on-failure"),
        (|scene| scene.annotate("on-failure", "hault"), "is invalid"),
        (|scene| scene.annotate("bake", "5"), "is invalid"),
        (|scene| drop(scene.edit(|it| it.image("app:2"))), "an image has changed too"),
        (
            |scene| scene.delete(&scene.world.group().good().unwrap().pins.snapshots().last().unwrap().to_string()),
            "is gone",
        ),
    ];
    for (happen, why) in cases {
        let mut scene = pinned(deployment("web"));
        (scene.world.defaults.bake, scene.crash_after) = (5 * MINUTE, SignedDuration::from_secs(20));
        scene.set(APP, CRASHING);
        happen(&mut scene);
        scene.wait(3 * MINUTE);
        expect_only_told(&scene, why);
    }
}

#[test]
fn a_workload_that_was_failing_already_is_not_undone() {
    // Its pods are down at the change, or happen to be up between two crashes.
    for is_ready in [false, true] {
        let mut scene = pinned(deployment("web"));
        (scene.has_an_outage, scene.crash_after) = (true, SignedDuration::from_secs(30));
        scene.wait(3 * MINUTE);
        while scene.pods().iter().any(|pod| pod.is_ready != is_ready) {
            scene.wait(SignedDuration::from_secs(1));
        }
        scene.set(APP, "innocent");
        scene.wait(4 * MINUTE);
        expect_only_told(&scene, "it was failing before the change");
    }
}

#[test]
fn an_outage_that_hits_the_old_pods_too_is_not_blamed_on_the_config_as_it_ends() {
    let mut scene = pinned(stateful_set("web"));
    scene.pods_get_ready = false;
    scene.set(APP, "innocent");
    scene.has_an_outage = true;
    scene.wait(MINUTE);
    expect_only_told(&scene, "its old pods fail too");
    (scene.has_an_outage, scene.pods_get_ready) = (false, true);
    scene.wait(10 * MINUTE);
    scene.expect(1);
    assert_eq!((scene.count_events("RestartCompleted"), &*scene.label()), (1, ""));
}

#[test]
fn an_image_that_cannot_be_pulled_is_not_the_configs_doing() {
    for (manifest, state) in [(deployment("web"), State::Failed), (stateful_set("web"), State::Stuck)] {
        let mut scene = pinned(manifest);
        scene.new_pods_wait_with = Some("ImagePullBackOff");
        scene.set(APP, "innocent");
        scene.wait(12 * MINUTE);
        expect_only_told(&scene, "could not pull an image");
        assert_eq!(
            (scene.expect_state(state).state.to_string(), scene.world.group().record().unwrap().failed_on()),
            (scene.label(), Vec::new())
        );

        // The deadline has long passed, and a pod that has only just started has not had its time.
        (scene.new_pods_wait_with, scene.pods_get_ready) = (None, false);
        scene.wait(MINUTE);
        scene.pods_get_ready = true;
        scene.wait(MINUTE);
        scene.expect(1);
    }
}

#[test]
fn pods_on_a_node_that_is_not_ready_do_not_count() {
    let mut scene = pinned(deployment("web").pod_spec(&json!({"nodeName": "a"})));
    scene.world.nodes_are_ready = false;
    scene.set(APP, BROKEN);
    scene.wait(12 * MINUTE);
    expect_only_told(&scene, "a node that is lost or not ready");
}

#[test]
fn crashes_after_the_bake_do_not_count_whether_or_not_restamp_has_seen_it_end() {
    for is_up in [true, false] {
        let mut scene = pinned(deployment("web"));
        scene.set(APP, "innocent");
        let later = |scene: &mut Scene| {
            scene.wait(6 * MINUTE);
            scene.has_an_outage = true;
            scene.wait(10 * MINUTE);
        };
        if is_up {
            later(&mut scene)
        } else {
            scene.restart_restamp(later)
        }
        assert_eq!((scene.count_events("Warning"), scene.rollouts()), (0, 1), "{:#?}", scene.events());
        assert_eq!(scene.world.group().last_restart().unwrap().before, None);
    }
}

#[test]
fn time_that_no_leader_watched_is_judged_from_the_restart_counts_unless_it_is_long_ago() {
    for (minutes, undos) in [(20, 1), (120, 0)] {
        let mut scene = pinned(deployment("web"));
        scene.set(APP, CRASHING);
        scene.restart_restamp(|scene| scene.wait(minutes * MINUTE));
        assert_eq!(scene.count_events(UNDONE), undos, "{:#?}", scene.events());
        assert_eq!(scene.count_events("it did not see the failure begin"), 1 - undos);
    }
}

#[test]
fn a_failure_that_an_earlier_release_began_is_reported_and_left() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, BROKEN);
    scene.restart_restamp(|scene| {
        let record = &mut scene.world.object_mut()["metadata"]["annotations"]["restamp.dev/applied"];
        let mut older: serde_json::Value = record.as_str().unwrap().parse().unwrap();
        older["last"].as_object_mut().unwrap().remove("before").unwrap();
        *record = older.to_string().into();
        scene.wait(11 * MINUTE);
    });
    scene.wait(MINUTE);
    expect_only_told(&scene, "it did not see the failure begin");
}

#[test]
fn a_failure_outlasts_a_release_that_replaces_no_pod() {
    let mut scene = unpinned(deployment("web"));
    scene.set(APP, CRASHING);
    scene.wait(10 * MINUTE);
    scene.new_pods_wait_with = Some("ImagePullBackOff");
    scene.edit(|it| it.image("app:2"));
    scene.wait(20 * MINUTE);
    assert_eq!((scene.count_events("RestartFailed"), &*scene.label()), (1, "failed"));
}

#[test]
fn pods_that_replace_failed_ones_bake_anew() {
    let mut scene = unpinned(deployment("web"));
    scene.crash_after = SignedDuration::from_secs(50);
    scene.set(APP, CRASHING);
    scene.wait(10 * MINUTE);
    scene.edit(|it| it.replicas(0));
    scene.wait(10 * MINUTE);
    assert_eq!(scene.label(), "failed");
    scene.edit(|it| it.replicas(2));
    scene.wait(4 * MINUTE);
    assert_eq!((scene.count_events("RestartFailed"), &*scene.label()), (2, "failed"));
}

#[test]
fn config_is_not_blamed_for_what_a_secret_has_broken() {
    let mut scene = pinned(deployment("web"));
    scene.set(DB, CRASHING);
    scene.wait(MINUTE);
    scene.set(APP, "innocent");
    scene.wait(MINUTE);
    assert_eq!([UNDONE, "it was failing before"].map(|it| scene.count_events(it)), [0, 1], "{:#?}", scene.events());
}

#[test]
fn a_rollout_that_never_ends_is_not_blamed_for_an_outage_much_later() {
    let mut scene = pinned(stateful_set("web").replicas(4).spec(&json!({"updateStrategy": {"type": "OnDelete"}})));
    scene.set(APP, "innocent");
    ["web-1", "web-2", "web-3"].iter().for_each(|pod| scene.delete_pod(pod));
    scene.wait(30 * MINUTE);
    scene.delete_pod("web-3");
    (0..3).for_each(|_| ["web-1", "web-2", "web-3"].iter().for_each(|pod| scene.crash(pod)));
    scene.wait(MINUTE);
    assert_eq!(scene.count_events(UNDONE), 0, "{:#?}", scene.events());
}

#[test]
fn the_pod_of_a_broken_volume_says_nothing_about_the_config() {
    let mut scene = pinned(stateful_set("web").replicas(3));
    scene.pods_get_ready = false;
    scene.delete_pod("web-2");
    scene.wait(MINUTE);
    scene.set(APP, "innocent");
    scene.wait(12 * MINUTE);
    assert_eq!((scene.values(APP), &*scene.label()), (vec!["good", "good", "innocent"], "stuck"));
}

#[test]
fn nor_does_it_when_an_old_pod_is_unready_for_a_while() {
    // That is over by the deadline, or still goes on.
    for minutes in [3, 9] {
        let mut scene = pinned(stateful_set("web").replicas(4));
        scene.has_a_broken_volume = Some("web-3");
        scene.delete_pod("web-3");
        scene.wait(MINUTE);
        scene.set(APP, "innocent");
        scene.wait(minutes * MINUTE);
        scene.pods_get_ready = false;
        scene.restart_containers("web-0");
        scene.wait(3 * MINUTE);
        scene.pods_get_ready = true;
        scene.wait(10 * MINUTE);
        assert_eq!((scene.count_events(UNDONE), scene.pods_on(APP, "innocent")), (0, vec!["web-3".to_owned()]));
    }
}

#[test]
fn a_release_that_may_bring_the_fix_is_worth_waiting_for_until_it_fails_too() {
    for (bad, time) in [(CRASHING, MINUTE), (BROKEN, 11 * MINUTE)] {
        let mut scene = unpinned(deployment("web"));
        scene.set(APP, bad);
        scene.wait(time);
        assert!(!scene.expect_state(State::Failed).may_be_recovering);
        scene.pods_get_ready = false;
        scene.edit(|it| it.image("app:2"));
        let standing = scene.world.standing(false, None);
        assert!(standing.state != State::Failed || standing.may_be_recovering, "{standing:?}");
        scene.wait(time);
        assert!(!scene.expect_state(State::Failed).may_be_recovering);
    }
}

#[test]
fn with_no_webhook_an_operator_that_keeps_taking_the_label_off_wins_and_delays_nothing() {
    let mut scene = unpinned(deployment("web").set("trigger", "manual"));
    scene.restart_restamp(|scene| scene.world.webhook = WebhookMode::Off);
    scene.set(APP, "new");
    let mut taken = 0;
    while !scene.label().is_empty() && taken < 10 {
        scene.edit(|it| it.merged(&json!({"metadata": {"labels": {"restamp.dev/state": null}}})));
        taken += 1;
    }
    assert_eq!((taken, scene.count_events("Warning")), (2, 0), "{:#?}", scene.events());
    scene.approve();
    scene.expect(1);
}

#[test]
fn a_release_that_never_gets_ready_is_not_taken_for_the_change_that_bakes() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, "innocent");
    scene.pods_get_ready = false;
    scene.edit(|it| it.on_template("release", "2"));
    scene.wait(20 * MINUTE);
    assert_eq!((scene.count_events("Warning"), &*scene.label()), (0, ""), "{:#?}", scene.events());
}

#[test]
fn a_bake_with_healthy_pods_costs_one_list_and_one_write_and_then_all_is_quiet() {
    for mut scene in [pinned(deployment("web")), unpinned(stateful_set("web"))] {
        scene.set(APP, "new");
        scene.expect_state(State::Current);
        let (record, lists) = (scene.world.marks().record, scene.world.pod_lists);
        scene.wait(4 * MINUTE);
        assert_eq!((scene.world.marks().record, scene.world.pod_lists, &*scene.label()), (record.clone(), lists, ""));
        scene.wait(MINUTE);
        assert_ne!(scene.world.marks().record, record);
        assert_eq!((scene.world.pod_lists, scene.world.visit().look_again), (lists + 1, None));
    }
}

#[test]
fn a_failure_that_is_known_is_not_polled() {
    let mut scene = unpinned(deployment("web"));
    scene.set(APP, BROKEN);
    scene.wait(11 * MINUTE);
    assert!(scene.world.pod_lists < 60, "{}", scene.world.pod_lists);
    let lists = scene.world.pod_lists;
    scene.wait(60 * MINUTE);
    assert_eq!((scene.world.pod_lists, scene.world.visit().look_again), (lists, None));
}

#[test]
fn a_last_pod_that_never_starts_is_not_taken_for_the_end_after_a_failover_past_the_deadline() {
    // The only pod, the last of three, and the only pod of a return to a revision that had finished.
    for (replicas, is_revert) in [(1, false), (3, false), (1, true)] {
        let mut scene = unpinned(stateful_set("web").replicas(replicas));
        if is_revert {
            scene.set(APP, BROKEN);
        }
        let version = scene.world.object().version() + 1000;
        scene.put_at(APP, &[("value", if is_revert { "good" } else { "innocent" })], version);
        let first = scene.pods().iter().find(|pod| pod.name() == "web-0").unwrap().uid.clone();
        while scene.pods().iter().any(|pod| pod.uid == first) {
            scene.tick_and_compare();
        }
        scene.new_pods_wait_with = Some("ImagePullBackOff");
        scene.restart_restamp(|scene| {
            scene.wait(12 * MINUTE);
            scene.expect_state(State::Rolling);
        });
        scene.wait(12 * MINUTE);
        assert_eq!(scene.label(), "stuck", "{:#?}", scene.events());
        scene.expect_event("could not pull an image");

        scene.new_pods_wait_with = None;
        scene.wait(MINUTE);
        assert_eq!((scene.count_events("RestartCompleted"), &*scene.label()), (1, ""), "{:#?}", scene.events());
    }
}
