//! Promise 3: a write that changes nothing comes out of the webhook equal to the live object.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::{APPLY, location},
        lab::{Lab, STAMP},
        manifest::{Manifest, daemon_set, deployment, referrer, rollout, stateful_set},
    },
    stage::lab,
};

scenarios![[
    an_empty_write_equals_the_live_object_in_every_state,
    a_respelled_rollout_is_not_a_template_change,
    a_stamp_or_a_trigger_from_git_moves_nothing,
    undo_and_restart_cause_no_rollout_beyond_their_own,
    an_undo_without_pins_says_that_the_config_stays,
]];

/// What a GitOps tool compares. The revision is the workload's own controller's.
fn compared(object: &Value) -> Value {
    let object = Manifest(object.clone()).merged(&json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": null, "deprecated.daemonset.template.generation": null}}})).0;
    json!([object["metadata"]["annotations"], object["metadata"]["labels"], object["spec"]])
}

#[track_caller]
fn assert_no_drift(lab: &Lab, manifest: &Manifest) {
    let live = compared(&lab.get(&manifest.id()));
    for dry_run in ["&dryRun=All", ""] {
        let query = format!("fieldManager=kustomize-controller{dry_run}");
        let url = format!("{}?force=true&{query}", location(&lab.namespace, &manifest.0));
        assert_eq!(compared(&lab.plane.api.send("PATCH", &url, APPLY, &manifest.0).ok().body), live);
        assert_eq!(compared(&lab.replace_with(manifest, &query).body), live);
    }
}

fn an_empty_write_equals_the_live_object_in_every_state() {
    let lab = lab();
    lab.set("secret/db", "1");
    let target = deployment("target").replicas(0).reads("secret/db");
    let manifests =
        [deployment("a"), stateful_set("b"), daemon_set("c"), rollout("d")].map(|m| m.auto().reads("secret/db"));
    let more = [
        rollout("e").auto().set("trigger", "restart-at").reads("secret/db"),
        target.clone(),
        referrer("f", &target).auto(),
    ];
    let manifests = [&manifests[..], &more].concat();
    let check = || {
        lab.barrier();
        for manifest in &manifests {
            assert_no_drift(&lab, manifest);
        }
    };
    let namespace = format!("namespace/{}", lab.namespace);
    for manifest in &manifests {
        lab.deploy(manifest);
    }
    check();

    lab.annotate(&namespace, "freeze", "true");
    lab.barrier();
    lab.set("secret/db", "2");
    lab.await_mark("deployment/target", "pending", "freeze");
    check();
    lab.expect_only("deployment/a", 0);

    lab.annotate(&namespace, "freeze", None);
    let expected = [
        ("deployment/a", 1),
        ("statefulset/b", 1),
        ("daemonset/c", 1),
        ("rollout/d", 1),
        ("rollout/e", 0),
        ("rollout/f", 1),
    ];
    lab.expect_all(&expected);
    check();
    lab.expect_all(&expected);
}

fn a_respelled_rollout_is_not_a_template_change() {
    let lab = lab();
    lab.set("secret/db", "1");
    let base = rollout("web").auto().set("settle", "1h").reads("secret/db");
    let in_git = json!({"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "stdin": false, "env": [{"name": "A", "value": ""}]});
    let from_go =
        json!({"resources": {"limits": {"cpu": "500m", "memory": "1Gi"}, "requests": {}}, "env": [{"name": "A"}]});
    let web = lab.deploy(&base.clone().container(&in_git));
    let stamp = lab.stamp(&web);

    lab.set("secret/db", "2");
    lab.replace(&base.clone().container(&from_go));
    assert_eq!(lab.stamp(&web), stamp);
    lab.replace(&base.container(&from_go).container(&json!({"resources": {"limits": {"cpu": "501m"}}})));
    assert_ne!(lab.stamp(&web), stamp);
}

fn a_stamp_or_a_trigger_from_git_moves_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifest = deployment("web").auto().set("settle", "1h").reads("secret/db");
    let web = lab.deploy(&manifest);
    let marks = || (lab.stamp(&web), lab.record(&web)["sources"]["secret/db"]["digest"].clone());
    let before = marks();

    lab.set("secret/db", "2");
    lab.apply(&manifest.clone().set("requested", "now"));
    lab.apply(&manifest.clone().on_template(STAMP, "0123")).warns("config-hash is managed by restamp");
    lab.apply(&manifest.set("applied", "{}")).warns("applied is managed by restamp");
    lab.expect_only(&web, 0);
    assert_eq!(marks(), before);
}

fn undo_and_restart_cause_no_rollout_beyond_their_own() {
    let lab = lab();
    lab.set("secret/db", "1");
    let workloads =
        [deployment("a"), stateful_set("b"), daemon_set("c")].map(|m| lab.deploy(&m.auto().reads("secret/db")));
    let each = |command: &[&str], rollouts| {
        for workload in &workloads {
            lab.kubectl(&[&command[..2], &[workload], &command[2..]].concat()).ok();
        }
        lab.expect_all(&workloads.each_ref().map(|workload| (workload.as_str(), rollouts)));
    };
    lab.set("secret/db", "2");
    lab.expect_all(&workloads.each_ref().map(|workload| (workload.as_str(), 1)));

    // The last revision differs in the stamp alone, and going back would not bring back the config.
    each(&["rollout", "undo"], 1);
    each(&["set", "image", "app=app:2"], 2);
    each(&["rollout", "undo", "--to-revision=1"], 3);
    each(&["rollout", "restart"], 4);
}

/// The revision from before the opt-in has no stamp, and a later one has.
fn an_undo_without_pins_says_that_the_config_stays() {
    let lab = lab();
    lab.set("secret/db", "0");
    let web = lab.deploy(&deployment("web").reads("secret/db"));
    lab.kubectl(&["annotate", &web, "restamp.dev/auto=true"]).ok();
    lab.await_mark(&web, "applied", "");
    for restarts in 1..=2 {
        lab.set("secret/db", &restarts.to_string());
        lab.expect(&web, restarts);
        let said = lab.kubectl(&["rollout", "undo", &web]).stderr;
        assert!(said.contains("an undo does not bring the old config back"), "{said}");
        lab.expect(&web, restarts);
    }
}
