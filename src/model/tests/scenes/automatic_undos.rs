//! Pinned config that fails goes back with no command given, once, and stays back.

use jiff::SignedDuration;
use serde_json::json;

use crate::model::{
    decide::Writer,
    json::Lenient,
    policy::Pinnable,
    report::State,
    tests::{
        driver::Fault,
        objects::{
            config::{BROKEN, CRASHING},
            manifest::{Manifest, deployment, rollout, stateful_set},
        },
        scene::Scene,
    },
};

pub const APP: &str = "configmap/app";
pub const DB: &str = "secret/db";
pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const UNDONE: &str = "Warning RolledBack";

pub fn pinned(manifest: Manifest) -> Scene {
    Scene::of(&manifest.pinned().auto().set("bake", "5m").reads(APP).reads(DB), &[APP, DB], "good")
}

fn undone(manifest: Manifest) -> Scene {
    let mut scene = pinned(manifest);
    scene.set(APP, CRASHING);
    scene.wait(MINUTE);
    expect_back(&scene, 1);
    scene
}

#[track_caller]
fn expect_back(scene: &Scene, undos: usize) {
    let is_back = scene.values(APP).iter().all(|value| *value == "good") && scene.pods().iter().all(|pod| pod.is_ready);
    assert!(is_back && scene.count_events(UNDONE) == undos, "{:?}: {:#?}", scene.values(APP), scene.events());
    assert_eq!(scene.label(), "rolled-back");
}

fn canary() -> Manifest {
    rollout("web").spec(&json!({"strategy": {"canary": {"steps": []}}}))
}

#[test]
fn pods_that_have_missed_their_pins_say_nothing_of_the_config_on_trial() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, "better");
    scene.annotate("trigger", "manual");
    scene.set(APP, CRASHING);
    scene.world.pods_reach_webhook = false;
    scene.lose_pods();
    scene.wait(2 * MINUTE);
    assert_eq!(scene.values(APP), [CRASHING; 2]);
    assert_eq!((scene.count_events(UNDONE), scene.rollouts()), (0, 1), "{:#?}", scene.events());
}

#[test]
fn nor_does_a_rollout_that_has_stopped_with_no_other_pods() {
    let mut scene = pinned(stateful_set("web").replicas(1));
    scene.pods_get_ready = false;
    scene.set(APP, "better");
    scene.annotate("trigger", "manual");
    scene.set(APP, "other");
    scene.world.pods_reach_webhook = false;
    scene.lose_pods();
    scene.wait(20 * MINUTE);
    let trouble = scene.world.group().last_restart().unwrap().trouble.clone().unwrap();
    assert_eq!((scene.values(APP), trouble.counts()), (vec!["other"], false), "{:#?}", scene.events());
}

#[test]
fn config_that_crashes_goes_back_and_people_are_told_once() {
    for manifest in [deployment("web"), stateful_set("web").replicas(3), rollout("web"), canary()] {
        let mut scene = undone(manifest);
        scene.wait(10 * MINUTE);
        expect_back(&scene, 1);
        let told = "crashed three times or more (Error, exit code 1) after configmap/app changed (key value); \
                    restamp has gone back to the last good configmap/app";
        assert_eq!(scene.count_events(told), 1, "{:#?}", scene.events());
        assert_eq!(scene.count_events("RestartFailed") + scene.count_events("Held"), 0, "{:#?}", scene.events());
        assert!(scene.expect_state(State::Held).reason.contains(told));
        for has_key in [true, false] {
            assert_eq!(scene.world.standing(has_key, None).undone, [APP.parse().unwrap()]);
        }

        let rollouts = scene.rollouts();
        scene.set(APP, "good");
        scene.expect(rollouts);
        assert_eq!(scene.label(), "");
    }
}

#[test]
fn config_that_never_gets_ready_goes_back_at_the_deadline() {
    for manifest in [deployment("web"), stateful_set("web")] {
        let mut scene = pinned(manifest);
        scene.set(APP, BROKEN);
        scene.wait(9 * MINUTE);
        assert_eq!((scene.count_events("Warning"), &*scene.label()), (0, "rolling"));
        scene.wait(2 * MINUTE);
        expect_back(&scene, 1);
        scene.expect_event("ran, and did not get ready after configmap/app changed (key value)");
    }
}

#[test]
fn a_rollout_restart_does_not_make_such_config_pass() {
    let mut scene = pinned(stateful_set("web").replicas(1));
    scene.set(APP, BROKEN);
    scene.wait(3 * MINUTE);
    scene.edit(|it| it.on_template("kubectl.kubernetes.io/restartedAt", "now"));
    scene.wait(12 * MINUTE);
    expect_back(&scene, 1);
}

#[test]
fn a_rotation_that_was_waiting_does_not_take_the_undos_place() {
    let mut scene = Scene::new();
    scene.world.defaults.pinnable = Pinnable::Known { config_maps: true, secrets: true };
    [APP, DB].iter().for_each(|source| scene.set(source, "good"));
    let manifest = deployment("web").set("pin", "configmap/app, secret/db").set("bake", "5m").set("min-interval", "1h");
    scene.deploy(&manifest.reads(APP).reads(DB));
    scene.set(APP, CRASHING);
    scene.set(DB, "rotated");
    scene.wait(MINUTE);
    expect_back(&scene, 1);
}

#[test]
fn sources_that_went_back_together_go_out_together() {
    const FLAGS: &str = "configmap/flags";
    let manifest = deployment("web").pinned().set("bake", "5m").reads(APP).reads(FLAGS);
    let mut scene = Scene::of(&manifest, &[APP, FLAGS], "good");
    scene.set(FLAGS, "new");
    scene.set(APP, CRASHING);
    scene.wait(MINUTE);
    assert_eq!([scene.values(APP), scene.values(FLAGS)], [["good"; 2]; 2]);
    scene.set(APP, "fixed");
    assert_eq!([scene.values(APP), scene.values(FLAGS)], [["fixed"; 2], ["new"; 2]]);
}

#[test]
fn a_container_that_cannot_be_created_counts_only_if_that_lasts() {
    for (seconds, undos) in [(20, 0), (50, 1)] {
        let mut scene = pinned(deployment("web"));
        scene.new_pods_wait_with = Some("CreateContainerConfigError");
        scene.set(APP, "new");
        scene.wait(SignedDuration::from_secs(seconds));
        scene.new_pods_wait_with = None;
        scene.wait(MINUTE);
        assert_eq!(scene.count_events(UNDONE), undos, "{:#?}", scene.events());
    }
}

#[test]
fn it_goes_back_past_config_that_was_replaced_before_it_could_crash() {
    let mut scene = pinned(deployment("web"));
    scene.crash_after = SignedDuration::from_secs(30);
    scene.set(APP, "crashing-1");
    scene.set(APP, "crashing-2");
    scene.wait(3 * MINUTE);
    expect_back(&scene, 1);
    assert!(!scene.undo_to_last_good(), "a person's undo must not go forward again");
}

#[test]
fn it_goes_no_further_back_than_config_that_has_passed_its_bake() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, "better");
    scene.wait(6 * MINUTE);
    scene.set(APP, CRASHING);
    scene.wait(MINUTE);
    assert_eq!(scene.values(APP), ["better"; 2]);
}

#[test]
fn a_change_to_any_key_is_judged_afresh_and_skips_the_interval() {
    let mut scene = undone(deployment("web").set("min-interval", "1h"));
    scene.put(APP, &[("value", CRASHING), ("other", "1")]);
    scene.wait(MINUTE);
    expect_back(&scene, 2);
    scene.set(APP, "fixed");
    assert_eq!((scene.values(APP), &*scene.label()), (vec!["fixed"; 2], ""));
}

#[test]
fn a_fix_that_is_waiting_is_not_rejected() {
    let mut scene = pinned(stateful_set("web"));
    scene.set(APP, CRASHING);
    scene.annotate("trigger", "manual");
    scene.set(APP, "fixed");
    scene.wait(MINUTE);
    expect_back(&scene, 1);
    scene.expect_pending("awaiting-approval");
    assert_eq!(scene.world.standing(false, None).undone, []);
    scene.approve();
    assert_eq!(scene.values(APP), ["fixed"; 2]);
}

#[test]
fn the_label_does_not_fail_the_sync_that_brings_a_fix() {
    let mut scene = undone(deployment("web").set("settle", "20s"));
    scene.set(DB, "rotated");
    assert_eq!(scene.label(), "rolled-back");
    scene.set(APP, "fixed");
    assert_eq!(scene.label(), "settling");
}

#[test]
fn a_new_image_tries_the_content_once_more_and_stays() {
    let mut scene = undone(deployment("web"));
    scene.edit_as(Writer::GitOps, |it| it.on_template("checksum/config", "1"));
    expect_back(&scene, 1);
    scene.edit_as(Writer::GitOps, |it| it.image("app:2"));
    assert_eq!(scene.values(APP), [CRASHING; 2]);
    scene.expect_event("the image has changed, and the config may need the new image");
    scene.wait(MINUTE);
    expect_back(&scene, 2);
    assert_eq!(scene.world.object().items("spec.template.spec.containers")[0].text("image"), Some("app:2"));
}

#[test]
fn an_approval_is_not_overruled() {
    let mut scene = undone(deployment("web"));
    scene.approve();
    scene.wait(MINUTE);
    assert_eq!((scene.values(APP), &*scene.label()), (vec![CRASHING; 2], "failed"));
    scene.expect_event("because this content was approved");
}

#[test]
fn if_the_good_config_fails_too_it_says_so_and_does_no_more() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, "innocent");
    scene.has_an_outage = true;
    scene.wait(10 * MINUTE);
    assert_eq!((scene.count_events(UNDONE), scene.rollouts()), (1, 2), "{:#?}", scene.events());
    assert_eq!(scene.count_events("RestartFailed: the undo of configmap/app has failed"), 1);
    scene.expect_event("look for another cause");
    assert_eq!(scene.world.group().record().unwrap().failed_on(), []);
}

#[test]
fn a_freeze_or_a_pause_puts_it_off_and_no_other_hold_does() {
    type Switch = fn(&mut Scene, bool);
    let holds: [(Switch, _); 2] = [
        (Scene::freeze, "there is a freeze"),
        (|scene, on| drop(scene.edit(|it| it.spec(&json!({"paused": on})))), "the workload is paused"),
    ];
    for (hold, why) in holds {
        let mut scene = pinned(stateful_set("web"));
        scene.set(APP, CRASHING);
        for (setting, value) in [("trigger", "manual"), ("window", "Sun"), ("min-interval", "1h")] {
            scene.annotate(setting, value);
        }
        hold(&mut scene, true);
        scene.wait(20 * MINUTE);
        assert_eq!((scene.count_events(why), scene.count_events(UNDONE), &*scene.label()), (1, 0, "failed"));
        hold(&mut scene, false);
        scene.wait(MINUTE);
        expect_back(&scene, 1);
    }
}

#[test]
fn pods_that_have_recovered_during_a_freeze_are_left_alone() {
    let mut scene = pinned(deployment("web"));
    scene.set(APP, "innocent");
    scene.freeze(true);
    scene.has_an_outage = true;
    scene.wait(MINUTE);
    scene.expect_state(State::Failed);
    scene.has_an_outage = false;
    scene.wait(3 * MINUTE);
    scene.freeze(false);
    scene.expect(1);
    scene.expect_state(State::Current);
}

#[test]
fn a_pod_that_may_not_be_evicted_is_named_once() {
    let mut scene = pinned(stateful_set("web"));
    scene.world.budget_is_spent = true;
    scene.set(APP, BROKEN);
    scene.wait(15 * MINUTE);
    assert_eq!(scene.count_events("Warning RestartWaiting: the undo of configmap/app waits for pod web-1"), 1);
    scene.world.budget_is_spent = false;
    scene.wait(MINUTE);
    expect_back(&scene, 1);
}

#[test]
fn an_undo_that_awaits_a_promotion_says_so() {
    let mut scene = pinned(canary());
    scene.set(APP, CRASHING);
    assert_eq!(scene.label(), "awaiting-promotion");
    scene.promote();
    scene.wait(MINUTE);
    assert_eq!(scene.count_events("Warning RestartWaiting: the undo of configmap/app awaits a promotion"), 1);
    scene.promote();
    scene.wait(MINUTE);
    expect_back(&scene, 1);
}

#[test]
fn a_write_that_fails_or_gets_no_answer_gives_one_undo() {
    for (fault, dies) in [(Fault::Refused, true), (Fault::AnswerLost, true), (Fault::AnswerLost, false)] {
        let mut scene = pinned(deployment("web"));
        scene.set(APP, CRASHING);
        scene.freeze(true);
        scene.wait(MINUTE);
        scene.world.is_frozen = false;
        assert!(scene.world.visit_to(&scene.world.web.clone(), Some((0, fault))).has_failed);
        if dies {
            scene.restart_restamp(|_| {});
        }
        scene.wait(MINUTE);
        assert_eq!((scene.values(APP), scene.rollouts()), (vec!["good"; 2], 2));
        assert_eq!(scene.count_events(UNDONE), 1);
    }
}

#[test]
fn a_source_that_comes_back_bad_every_minute_is_backed_off_from() {
    let generators: [fn(usize) -> String; 2] =
        [|round| format!("crashing-{round}"), |round| if round % 2 == 0 { CRASHING } else { "good" }.to_owned()];
    for generate in generators {
        let mut scene = pinned(deployment("web"));
        scene.world.defaults.storm_brake = true;
        for round in 0..40 {
            scene.set(APP, &generate(round));
            scene.wait(MINUTE);
        }
        assert!((3..=9).contains(&scene.count_events(UNDONE)), "{:#?}", scene.events());
        assert_eq!(scene.values(APP), ["good"; 2]);
    }
}

#[test]
fn pods_that_are_still_starting_after_a_scale_up_are_no_failure_from_before() {
    for manifest in [deployment("web"), stateful_set("web")] {
        let mut scene = pinned(manifest);
        scene.wait(MINUTE);
        (scene.pods_get_ready, scene.crash_after) = (false, SignedDuration::from_secs(30));
        scene.edit(|it| it.replicas(8));
        scene.set(APP, CRASHING);
        scene.pods_get_ready = true;
        scene.wait(5 * MINUTE);
        expect_back(&scene, 1);
    }
}

#[test]
fn a_pod_that_was_briefly_unready_at_the_change_does_not_shield_the_config() {
    let mut scene = pinned(stateful_set("web").replicas(3));
    scene.wait(MINUTE);
    scene.pods_get_ready = false;
    scene.restart_containers("web-0");
    scene.set(APP, BROKEN);
    scene.pods_get_ready = true;
    scene.wait(12 * MINUTE);
    expect_back(&scene, 1);
}

#[test]
fn a_restart_that_finished_unwatched_is_not_blamed_for_a_much_later_outage() {
    let mut scene = pinned(stateful_set("web").replicas(1));
    let version = scene.world.object().version() + 1000;
    scene.put_at(APP, &[("value", "better")], version);
    while scene.rollouts() == 0 {
        scene.tick_and_compare();
    }
    scene.restart_restamp(|scene| {
        scene.wait(80 * MINUTE);
        scene.has_an_outage = true;
        scene.lose_pods();
        scene.wait(2 * MINUTE);
    });
    scene.wait(20 * MINUTE);
    assert_eq!((scene.count_events(UNDONE), scene.rollouts()), (0, 1), "{:#?}", scene.events());
}
