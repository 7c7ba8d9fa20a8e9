//! `restamp.dev/in-place`: which pods go, and how many at a time.

use serde_json::json;

use crate::model::tests::{
    objects::manifest::{deployment, stateful_set},
    scene::Scene,
};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";

#[test]
fn a_list_lets_other_sources_roll() {
    let manifest = deployment("web").auto().set("in-place", "secret/*").reads(DB).reads(APP);
    let mut scene = Scene::of(&manifest, &[DB, APP], "old");
    scene.set(DB, "new");
    scene.expect_event("RestartCompleted");
    scene.expect(0);
    scene.set(APP, "new");
    scene.expect(1);
    assert_eq!(scene.evicted.len(), 2);
}

#[test]
fn it_awaits_approval_and_spares_pods_that_are_new() {
    let manifest = stateful_set("web").auto().set("in-place", "true").set("trigger", "manual").reads(DB);
    let mut scene = Scene::of(&manifest, &[DB], "old");
    scene.set(DB, "new");
    scene.expect_pending("awaiting-approval");
    scene.edit(|it| it.replicas(3));
    assert_eq!(scene.values(DB), ["new", "old", "old"]);
    scene.approve();
    scene.expect(0);
    assert_eq!(scene.evicted, ["web-1", "web-0"]);
}

#[test]
fn a_bad_value_holds_the_restart() {
    let mut scene = Scene::new();
    scene.set(DB, "old");
    let warnings = scene.deploy(&deployment("web").auto().set("in-place", "ture").reads(DB));
    assert!(warnings.concat().contains("use true, false, or a list"), "{warnings:?}");
    scene.set(DB, "new");
    scene.expect_pending("misconfigured: restamp.dev/in-place");
    scene.expect_event("Misconfigured");
    scene.annotate("in-place", " Yes ");
    scene.expect(0);
    assert_eq!(scene.evicted.len(), 2);
}

#[test]
fn a_tenth_of_the_pods_go_at_a_time_and_no_more_than_may_be_unavailable() {
    for (replicas, max_unavailable, at_a_time) in
        [(9, json!("50%"), 1), (30, json!("25%"), 3), (20, json!(1), 1), (20, json!(0), 1), (30, json!(2), 2)]
    {
        let strategy = json!({"strategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}}});
        let manifest = deployment("web").replicas(replicas).spec(&strategy).auto().set("in-place", "true");
        let mut scene = Scene::of(&manifest.reads(DB), &[DB], "old");
        scene.pods_get_ready = false;
        scene.set(DB, "new");
        assert_eq!(scene.evicted.len(), at_a_time, "of {replicas}, with {max_unavailable}");
        scene.pods_get_ready = true;
        scene.come_to_rest();
        scene.expect(0);
        assert_eq!((scene.most_unavailable, scene.evicted.len()), (at_a_time, replicas.try_into().unwrap()));
    }
}
