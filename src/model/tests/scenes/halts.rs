//! A shared change that fails goes no further.

use serde_json::json;

use super::stages::{SECOND, followers, plain};
use crate::model::{
    decide::Writer,
    report::State,
    tests::{
        objects::{
            config::{BROKEN, CRASHING},
            manifest::Manifest,
        },
        scene::Scene,
        shared_source::{DB, GOOD, MINUTE, OTHER, SHARED, SharedSource},
    },
};

/// Six workloads in one namespace, of which the first two have crashed.
fn halted(pins: bool) -> SharedSource {
    let mut shared = SharedSource::of(followers(6, 1, |_, it| if pins { it.pinned() } else { it }.reads(DB)));
    shared.set(SHARED, CRASHING);
    shared.wait(4 * MINUTE);
    assert_eq!(shared.held_as("halted"), [2, 3, 4, 5], "{}", shared.describe());
    shared
}

#[test]
fn a_bad_value_hits_two_of_thirty_and_both_go_back() {
    for (value, minutes) in [(CRASHING, 4), (BROKEN, 12)] {
        let mut shared = SharedSource::of(followers(30, 6, |_, it| it.pinned()));
        shared.set(SHARED, value);
        shared.wait(minutes * MINUTE);
        assert_eq!(shared.hit_by(SHARED, value), [0, 1], "{}", shared.describe());
        assert!(shared.do_all_run(SHARED, GOOD), "{}", shared.describe());
        let is_halted =
            |scene: &Scene| scene.label() == "halted" && scene.count_events("Warning Held: held (halted)") == 1;
        assert_eq!(shared.those(is_halted).len(), 28, "{}", shared.describe());
        shared.scenes[2].expect_state(State::Held);

        shared.set(SHARED, GOOD);
        shared.wait(MINUTE / 2);
        assert_eq!(shared.those(|scene| scene.label().is_empty()).len(), 30, "{}", shared.describe());
        assert_eq!(shared.those(|scene| scene.rollouts() > 0), [0, 1]);
    }
}

#[test]
fn a_fix_goes_through_the_stages_anew_and_first_to_those_that_failed() {
    for pins in [true, false] {
        let mut shared = halted(pins);
        shared.set(SHARED, "fixed");
        shared.wait(MINUTE);
        assert_eq!(shared.hit_by(SHARED, "fixed"), [0, 1], "{}", shared.describe());
        assert_eq!(shared.held_as("earlier-stage").len(), 4);
        shared.wait_until(5 * MINUTE, |it| it.do_all_run(SHARED, "fixed"));
    }
}

#[test]
fn deleting_those_that_failed_ends_no_halt_and_an_approval_lifts_one() {
    let mut shared = halted(true);
    shared.delete(0);
    shared.delete(0);
    shared.fail_over();
    shared.wait(20 * MINUTE);
    assert!(shared.hit_by(SHARED, CRASHING).is_empty(), "{}", shared.describe());
    shared.approve(3);
    shared.wait(4 * MINUTE);
    assert_eq!(shared.hit_by(SHARED, CRASHING), [3], "{}", shared.describe());
    assert!(shared.do_all_run(SHARED, GOOD), "what was only halted is undone if it fails: {}", shared.describe());
}

#[test]
fn undoing_the_first_by_hand_before_any_verdict_halts_the_rest() {
    let mut shared = SharedSource::of(followers(6, 1, |_, it| it.pinned()));
    shared.set(SHARED, BROKEN);
    shared.wait(MINUTE);
    for scene in &mut shared.scenes[..2] {
        let template = scene.world.replica_sets[0]["spec"]["template"].clone();
        scene.write(Writer::Kubectl, |mut it| {
            *it.template() = template;
            it
        });
    }
    shared.wait(MINUTE);
    assert_eq!(shared.held_as("halted"), [2, 3, 4, 5], "{}", shared.describe());
}

#[test]
fn a_halt_ends_when_those_that_failed_pass_on_that_content() {
    let mut shared = plain(6, 2);
    shared.set(SHARED, "new");
    shared.wait(20 * SECOND);
    shared.scenes[..2].iter_mut().for_each(|scene| scene.has_an_outage = true);
    shared.wait(3 * MINUTE);
    shared.fail_over();
    shared.scenes[0].has_an_outage = false;
    shared.wait(5 * MINUTE);
    assert_eq!(shared.held_as("halted").len(), 4, "{}", shared.describe());
    shared.scenes[1].has_an_outage = false;
    shared.wait_until(10 * MINUTE, |it| it.do_all_run(SHARED, "new"));
}

#[test]
fn a_halt_outlasts_the_undo_of_the_change_before() {
    let mut shared = SharedSource::of(followers(6, 1, |_, it| it.pinned().set("bake", "1h")));
    shared.set(SHARED, "unproven");
    shared.wait_until(5 * MINUTE, |it| it.do_all_run(SHARED, "unproven"));
    shared.set(SHARED, CRASHING);
    shared.wait(4 * MINUTE);
    let (hit, halted) = (shared.hit_by(SHARED, CRASHING), shared.held_as("halted")[0]);

    shared.scenes[halted].has_an_outage = true;
    shared.wait_until(4 * MINUTE, |it| it.scenes[halted].count_events("Warning RolledBack") == 1);
    shared.scenes[halted].has_an_outage = false;
    shared.wait(4 * MINUTE);
    assert_eq!(shared.hit_by(SHARED, CRASHING), hit, "{}", shared.describe());
    assert_eq!(shared.scenes[halted].values(SHARED), [GOOD; 2]);

    shared.set(SHARED, "fixed");
    shared.wait_until(10 * MINUTE, |it| it.do_all_run(SHARED, "fixed"));
}

#[test]
fn a_release_and_a_rotation_keep_the_snapshot_of_a_halted_workload() {
    let mut shared = halted(true);
    let warnings = shared.edit(2, |it| it.image("app:2"));
    assert!(
        warnings[0].contains("keep the earlier configmap/shared, because its latest change is halted"),
        "{warnings:?}"
    );
    shared.set(DB, "rotated");
    shared.wait(MINUTE);
    assert!(shared.do_all_run(DB, "rotated") && shared.do_all_run(SHARED, GOOD), "{}", shared.describe());
    assert_eq!((shared.hit_by(SHARED, CRASHING), shared.held_as("halted")), (vec![0, 1], vec![2, 3, 4, 5]));
    assert_eq!(shared.scenes[3].count_events("Warning"), 1, "{}", shared.describe());
}

#[test]
fn with_no_snapshot_a_rotation_waits_unless_no_pod_is_ready_and_a_release_gets_the_change() {
    let mut shared = halted(false);
    (shared.scenes[3].has_an_outage, shared.scenes[3].pods_get_ready) = (true, false);
    shared.wait(SECOND);
    shared.set(DB, "rotated");
    shared.wait(MINUTE / 3);
    assert_eq!(shared.those(|scene| scene.count_events("Restarted: secret/db") > 0), [0, 1], "{}", shared.describe());
    assert_eq!(shared.scenes[3].count_events("Warning RejectedConfigDeployed"), 1, "{}", shared.describe());
    shared.scenes[2].expect_event("the change to secret/db waits too");
    assert_eq!(shared.scenes[2].values(DB), [GOOD; 2]);

    let warnings = shared.edit(4, |it| it.image("app:2"));
    assert!(warnings[0].contains("is halted, but these new pods get it anyway"), "{warnings:?}");
    shared.set(SHARED, GOOD);
    shared.wait_until(MINUTE, |it| [2, 5].iter().all(|n| it.running(DB, "rotated").contains(n)));
}

#[test]
fn a_tenant_who_copies_a_source_and_crashes_on_it_halts_only_itself() {
    let workloads = followers(12, 2, |n, it| if n % 2 == 0 { it.set("on-failure", "halt").pinned() } else { it });
    let mut shared = SharedSource::of(workloads);
    shared.put_in(|namespace| namespace == "team-0", SHARED, &[("value", "new")]);
    shared.wait(20 * SECOND);
    shared.scenes[..3].iter_mut().step_by(2).for_each(|scene| scene.has_an_outage = true);
    shared.wait(3 * MINUTE);
    assert_eq!(shared.held_as("halted"), [4, 6, 8, 10], "{}", shared.describe());
    shared.set(SHARED, "new");
    shared.wait_until(5 * MINUTE, |it| (1..12).step_by(2).all(|n| it.running(SHARED, "new").contains(&n)));
    assert_eq!(shared.held_as("halted"), [4, 6, 8, 10]);
}

#[test]
fn copies_that_change_one_after_another_hit_four_at_most() {
    for namespaces in [12, 2] {
        let mut shared = SharedSource::of(followers(12, namespaces, |_, it| it.pinned()));
        for n in 0..namespaces {
            shared.put_in(|namespace| namespace == format!("team-{n}"), SHARED, &[("value", CRASHING)]);
            shared.wait(if namespaces == 2 { 3 * MINUTE } else { 15 * SECOND });
        }
        shared.wait(3 * MINUTE);
        let hit = shared.hit_by(SHARED, CRASHING).len();
        assert!(hit <= 4 && shared.held_as("halted").len() == 12 - hit, "{}", shared.describe());
    }
}

#[test]
fn one_failure_among_passes_halts_nothing_and_continue_stands_apart() {
    let mut shared =
        SharedSource::of(followers(8, 1, |n, it| if n > 5 { it.set("on-failure", "continue") } else { it }));
    shared.set(SHARED, "new");
    shared.wait(20 * SECOND);
    assert_eq!(shared.hit_by(SHARED, "new"), [0, 1, 6, 7], "{}", shared.describe());
    [0, 6, 7].into_iter().for_each(|n| shared.scenes[n].has_an_outage = true);
    shared.wait_until(6 * MINUTE, |it| it.hit_by(SHARED, "new").len() == 8);
}

#[test]
fn a_halt_by_hand_holds_at_once_and_until_the_source_changes() {
    for pins in [true, false] {
        let mut shared = SharedSource::of(followers(2, 1, |_, it| if pins { it.pinned() } else { it }.reads(DB)));
        shared.set(SHARED, "new");
        (0..2).for_each(|n| shared.halt(n, SHARED));
        shared.wait(MINUTE / 2);
        // A write that changes no data moves the source's version.
        shared.set(SHARED, "new");
        shared.wait(MINUTE / 2);
        assert_eq!(shared.held_as("halted"), [0, 1], "{}", shared.describe());
        shared.scenes[0].expect_pending("was stopped by `restamp undo`");
        shared.approve(0);
        shared.wait(MINUTE / 2);
        assert_eq!(shared.hit_by(SHARED, "new"), [0], "{}", shared.describe());
        shared.set(SHARED, "newer");
        shared.wait_until(MINUTE, |it| it.do_all_run(SHARED, "newer"));
    }
}

#[test]
fn what_an_earlier_release_held_as_stuck_rollouts_stays_held() {
    let mut scene = Scene::of(&followers(1, 1, |_, it| it.auto().reads(DB)).remove(0).1, &[SHARED, DB], GOOD);
    scene.freeze(true);
    scene.set(DB, "bad");
    scene.restart_restamp(|scene| {
        let annotations = &mut scene.world.object_mut()["metadata"]["annotations"];
        for key in ["restamp.dev/applied", "restamp.dev/pending"] {
            annotations[key] = json!(annotations[key].as_str().unwrap().replacen("freeze", "stuck-rollouts", 1));
        }
        scene.world.is_frozen = false;
    });
    assert_eq!((scene.rollouts(), scene.label().as_str()), (0, "halted"));
    scene.expect_pending("has failed in other workloads");
    scene.approve();
    scene.expect(1);
}

#[test]
fn a_halt_ends_though_the_recovery_comes_late_and_under_a_new_leader() {
    let databases = |n, it: Manifest| if n < 2 { it.set("stage", "-1") } else { it }.reads(DB);
    for (mut shared, source) in [(plain(6, 1), SHARED), (SharedSource::of(followers(6, 1, databases)), DB)] {
        shared.scenes[..2].iter_mut().for_each(|scene| scene.pods_get_ready = false);
        shared.set(source, "new");
        shared.wait(20 * MINUTE);
        shared.scenes[0].pods_get_ready = true;
        shared.wait(2 * MINUTE);
        shared.fail_over();
        shared.wait(MINUTE);
        assert_eq!(shared.held_as("halted").len(), 4, "{}", shared.describe());
        shared.scenes[1].pods_get_ready = true;
        shared.wait_until(5 * MINUTE, |it| it.do_all_run(source, "new"));
    }
}

#[test]
fn a_halt_on_one_source_gives_a_small_change_to_another_no_stages() {
    let mut shared = SharedSource::of(followers(6, 1, |n, it| if n > 1 { it.reads(OTHER) } else { it }.pinned()));
    shared.set(SHARED, CRASHING);
    shared.wait(4 * MINUTE);
    shared.set(OTHER, "new");
    shared.wait(MINUTE / 3);
    assert_eq!(shared.those(|scene| scene.rollouts() == 1), [2, 3, 4, 5], "{}", shared.describe());
}
