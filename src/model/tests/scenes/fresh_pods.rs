//! Promise 2 by the pod: those that started on today's data are not restarted, whoever started them.

use serde_json::json;

use crate::model::{
    report::{Finding, State},
    source::HashingKey,
    tests::{
        objects::manifest::{deployment, rollout},
        scene::Scene,
    },
    visit::WebhookMode,
};

const DB: &str = "secret/db";

#[test]
fn a_release_while_restamp_was_down_is_not_repeated() {
    let mut scene = Scene::of(&deployment("web").auto().reads(DB), &[DB], "1");
    scene.restart_restamp(|scene| {
        scene.set(DB, "2");
        scene.edit(|it| it.image("app:2"));
    });
    scene.expect(1);
    scene.expect_event("RestartNotNeeded: secret/db changed; every pod has that data already");
}

#[test]
fn a_release_before_the_change_does_not_count() {
    let mut scene = Scene::of(&deployment("web").auto().reads(DB), &[DB], "1");
    scene.restart_restamp(|scene| {
        scene.edit(|it| it.image("app:2"));
        scene.set(DB, "2");
    });
    scene.expect(2);
}

#[test]
fn a_rollout_that_somebody_else_began_is_waited_for() {
    let mut scene = Scene::new();
    scene.restart_restamp(|scene| scene.world.webhook = WebhookMode::Off);
    scene.set(DB, "1");
    scene.deploy(&deployment("web").auto().set("settle", "1h").reads(DB));
    scene.set(DB, "2");
    scene.pods_get_ready = false;
    scene.edit(|it| it.image("app:2"));
    scene.annotate("settle", None);
    scene.expect_pending("during-rollout: another rollout or restart is already replacing the pods");
    scene.pods_get_ready = true;
    scene.come_to_rest();
    assert_eq!(scene.world.marks().pending, None);
    scene.expect(1);
}

fn replace_every_pod(scene: &mut Scene) {
    scene.pod_names().iter().for_each(|pod| scene.delete_pod(pod));
}

/// As when somebody on call takes the change back by hand, and a sync brings it again.
#[test]
fn a_held_change_that_went_and_came_again_while_restamp_was_down_stays_due() {
    let mut scene = Scene::of(&deployment("web").auto().set("trigger", "manual").reads(DB), &[DB], "1");
    scene.set(DB, "2");
    scene.restart_restamp(|scene| {
        scene.set(DB, "1");
        replace_every_pod(scene);
        scene.set(DB, "2");
    });
    assert_eq!(scene.values(DB), ["1"; 2]);
    assert_eq!(scene.expect_state(State::AwaitingApproval).old_pod_names(), scene.pod_names());

    scene.restart_restamp(replace_every_pod);
    scene.expect_event("RestartNotNeeded");
    scene.expect(0);
}

#[test]
fn a_reader_without_the_key_does_not_miss_that_a_held_key_was_removed_again() {
    let mut scene = Scene::of(&deployment("web").auto().set("trigger", "manual").reads(DB), &[DB], "1");
    scene.put(DB, &[("value", "1"), ("extra", "1")]);
    scene.restart_restamp(|scene| {
        replace_every_pod(scene);
        scene.remove_key(DB, "extra");
        assert_eq!(scene.world.standing(false, None).findings, [(Finding::Rewritten, DB.parse().unwrap())]);
    });
}

#[test]
fn a_scheduled_restart_holds_no_change() {
    let mut scene = Scene::of(&rollout("web").auto().set("trigger", "manual").reads(DB), &[DB], "1");
    scene.set(DB, "2");
    scene.expect_pending("awaiting-approval");
    scene.edit(|it| it.spec(&json!({"restartAt": "2999-01-01T00:00:00Z"})));
    scene.annotate("trigger", None);
    scene.expect(1);
}

#[test]
fn a_key_lost_while_a_source_is_missing_owes_no_restart() {
    let whole = [("a", "1"), ("b", "1")];
    for is_deleted in [true, false] {
        let mut scene = Scene::new();
        scene.put(DB, &whole);
        let web = deployment("web").auto();
        scene.deploy(&if is_deleted { web.reads(DB) } else { web.reads_key(DB, "a").reads_key(DB, "b") });
        if is_deleted {
            scene.delete(DB)
        } else {
            scene.put(DB, &whole[..1])
        }
        scene.expect_pending("blocked");
        scene.restart_restamp(|scene| scene.world.key = HashingKey([8; 32]));
        scene.expect_event("Warning Rebased");
        scene.put(DB, &whole);
        scene.expect(0);
    }
}
