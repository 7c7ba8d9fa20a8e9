//! Holds and restarts where something else changes a write: another webhook, or the API server after admission.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::{APPLY, JSON, location},
        control_plane::is_at_least,
        lab::{Lab, STAMP},
        manifest::{Manifest, deployment, rollout, stateful_set},
        other_webhook::{Conduct, OtherWebhook, Turn},
    },
    stage::{lab, private},
};

scenarios![[
    a_field_that_the_api_server_drops_gets_past_no_hold,
    a_field_that_the_api_server_drops_moves_no_stamp_on_opting_in_or_out,
    a_field_that_argo_rollouts_drops_gets_past_no_hold,
    a_stamp_that_another_webhook_drops_is_put_back,
    a_stamp_that_cannot_be_kept_is_a_hold_and_no_restart,
    a_rewritten_image_gets_past_no_hold_and_draws_no_warning,
    a_newer_webhook_rolls_nothing_through_restamps_own_writes,
    a_webhook_with_the_last_word_keeps_restamp_from_writing,
    a_newer_webhook_rolls_nothing_where_restamp_has_no_webhook,
    a_pause_that_cannot_be_written_still_ends,
]];

/// A field of the pod spec whose feature gate is off by default: in Kubernetes 1.34, in 1.32 and 1.33, and before.
fn dropped_field() -> (&'static str, Value) {
    if is_at_least("1.34.0") {
        ("hostnameOverride", json!("web"))
    } else if is_at_least("1.32.0") {
        ("resources", json!({"limits": {"cpu": "1"}}))
    } else {
        ("hostUsers", json!(false))
    }
}

fn with_dropped_field(manifest: Manifest) -> Manifest {
    let (name, value) = dropped_field();
    manifest.pod_spec(&json!({name: value}))
}

fn marks(object: &Value) -> [&Value; 3] {
    let annotations = &object["metadata"]["annotations"];
    let stamp = &object["spec"]["template"]["metadata"]["annotations"][STAMP];
    [stamp, &annotations["restamp.dev/applied"], &annotations["restamp.dev/pending"]]
}

/// Applies and replaces it, as a dry run and for real. No mark may move, and nobody is warned.
#[track_caller]
fn assert_changes_nothing(lab: &Lab, manifest: &Manifest) {
    let live = lab.get(&manifest.id());
    for query in ["fieldManager=owner&dryRun=All", "fieldManager=owner"] {
        let url = format!("{}?force=true&{query}", location(&lab.namespace, &manifest.0));
        for reply in [lab.plane.api.send("PATCH", &url, APPLY, &manifest.0).ok(), lab.replace_with(manifest, query)] {
            assert_eq!((marks(&reply.body), &reply.warnings), (marks(&live), &vec![]));
        }
    }
}

/// Deploys it under `manual`, and changes its source.
fn held(lab: &Lab, manifest: Manifest) -> Manifest {
    let source = format!("secret/{}", manifest.id().replace('/', "-"));
    let manifest = manifest.auto().set("trigger", "manual").reads(&source);
    lab.set(&source, "1");
    lab.apply(&manifest);
    lab.await_running(&manifest.id());
    lab.set(&source, "2");
    lab.await_mark(&manifest.id(), "pending", "awaiting-approval");
    manifest
}

fn a_field_that_the_api_server_drops_gets_past_no_hold() {
    let lab = lab();
    for manifest in [deployment("web"), stateful_set("db")] {
        let manifest = held(&lab, with_dropped_field(manifest));
        assert_eq!(lab.get(&manifest.id())["spec"]["template"]["spec"][dropped_field().0], Value::Null);
        assert_changes_nothing(&lab, &manifest);
        lab.expect_only(&manifest.id(), 0);

        // A field that is kept is a release, and takes the change along.
        lab.apply(&manifest.clone().pod_spec(&json!({"terminationGracePeriodSeconds": 7})));
        assert_eq!(lab.mark(&manifest.id(), "pending"), None);
        lab.expect(&manifest.id(), 1);
    }
}

fn a_field_that_the_api_server_drops_moves_no_stamp_on_opting_in_or_out() {
    let lab = lab();
    lab.set("secret/db", "1");
    let [joins, leaves] = ["joins", "leaves"].map(|name| with_dropped_field(deployment(name)).reads("secret/db"));
    for (first, then) in [(joins.clone(), joins.auto()), (leaves.clone().auto(), leaves)] {
        lab.apply(&first);
        lab.await_running(&first.id());
        lab.apply(&then);
        lab.expect(&first.id(), 0);
    }
}

fn a_field_that_argo_rollouts_drops_gets_past_no_hold() {
    let lab = lab();
    let volume = json!({"downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}});
    let mut in_git = held(&lab, rollout("web").mounts(volume));
    in_git.template()["spec"]["volumes"][0]["downwardAPI"]["items"][0]["fieldRef"]["notYetInvented"] = true.into();
    let (live, url) = (lab.get("rollout/web"), format!("{}?dryRun=All", location(&lab.namespace, &in_git.0)));
    let dry_run = |manifest: &Manifest| {
        let manifest = manifest
            .clone()
            .merged(&json!({"metadata": {"resourceVersion": lab.get("rollout/web")["metadata"]["resourceVersion"]}}));
        lab.plane.api.send("PUT", &url, JSON, &manifest.0).ok().body
    };
    lab.barrier();
    assert_eq!(marks(&dry_run(&in_git)), marks(&live));
    in_git.template()["spec"]["volumes"][0]["downwardAPI"]["items"][0]["path"] = "another".into();
    assert_ne!(marks(&dry_run(&in_git)), marks(&live));
}

fn a_stamp_that_another_webhook_drops_is_put_back() {
    for turn in [Turn::Before, Turn::After] {
        let lab = lab();
        let _other = OtherWebhook::start(&lab, turn, Conduct::OverwritesAnnotations);
        lab.set("secret/db", "1");
        let manifest = deployment("web").auto().reads("secret/db");
        let web = lab.deploy(&manifest);
        assert!(lab.stamp(&web).is_some(), "{turn:?}");
        for (value, rollouts) in [("2", 1), ("3", 2)] {
            lab.set("secret/db", value);
            lab.expect(&web, rollouts);
            lab.await_end_of_restart(&web);
            assert_changes_nothing(&lab, &manifest);
        }
        lab.await_event(&web, "Restarted");
        assert_eq!(lab.count_events(&web, "Warning"), 0);
    }
}

fn a_stamp_that_cannot_be_kept_is_a_hold_and_no_restart() {
    let lab = lab();
    let other = OtherWebhook::start(&lab, Turn::Last, Conduct::OverwritesAnnotations);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.await_mark(&web, "applied", "alias");
    lab.set("secret/db", "2");
    lab.await_mark(&web, "pending", "misconfigured: another admission webhook drops restamp.dev/config-hash");
    lab.await_event(&web, "Warning Held");
    lab.expect_only(&web, 0);
    assert_eq!(lab.count_events(&web, "Restarted"), 0);

    drop(other);
    lab.expect(&web, 1);
}

fn a_rewritten_image_gets_past_no_hold_and_draws_no_warning() {
    for turn in [Turn::Before, Turn::After, Turn::Last] {
        let lab = lab();
        let _other = OtherWebhook::start(&lab, turn, Conduct::RewritesImages);
        let manifest = held(&lab, deployment("web"));
        assert_changes_nothing(&lab, &manifest);
        lab.expect_only("deployment/web", 0);
        assert_eq!(lab.apply(&manifest.image("app:2")).warnings, [""; 0]);
        lab.expect("deployment/web", 1);
    }
}

/// A workload in a frozen namespace, and a change that came after the other webhook did.
fn frozen_before(lab: &Lab, turn: Turn, conduct: Conduct) -> (String, OtherWebhook) {
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.await_mark(&web, "applied", "");
    lab.freeze("true");
    let other = OtherWebhook::start(lab, turn, conduct);
    lab.set("secret/db", "2");
    (web, other)
}

fn a_newer_webhook_rolls_nothing_through_restamps_own_writes() {
    use Conduct::{OverwritesAnnotations, RewritesImages};
    for (turn, conduct) in
        [(Turn::Before, RewritesImages), (Turn::After, RewritesImages), (Turn::After, OverwritesAnnotations)]
    {
        let lab = lab();
        let (web, _other) = frozen_before(&lab, turn, conduct);
        lab.await_mark(&web, "pending", "freeze");
        lab.expect_only(&web, 0);
        lab.freeze(None);
        lab.expect(&web, 1);
    }
}

#[track_caller]
fn assert_held_with_no_write(lab: &Lab, web: &str) {
    assert!(lab.await_event(web, "Warning CannotRecord").contains("secret/db changed (key value) | freeze"));
    lab.expect_only(web, 0);
    lab.freeze(None);
    lab.expect(web, 1);
    assert_eq!(lab.count_events(web, "CannotRecord"), 1);
}

fn a_webhook_with_the_last_word_keeps_restamp_from_writing() {
    let lab = lab();
    let (web, _other) = frozen_before(&lab, Turn::Last, Conduct::RewritesImages);
    assert_held_with_no_write(&lab, &web);
}

fn a_newer_webhook_rolls_nothing_where_restamp_has_no_webhook() {
    let lab = private();
    let _restamp = lab.start(&["--webhook=false"]);
    let (web, _other) = frozen_before(&lab, Turn::Before, Conduct::RewritesImages);
    assert_held_with_no_write(&lab, &web);
}

fn a_pause_that_cannot_be_written_still_ends() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = deployment("web").auto().with("deployment.reloader.stakater.com/pause-period", "3s");
    let web = lab.deploy(&web.reads("secret/db"));
    let _other = OtherWebhook::start(&lab, Turn::Last, Conduct::RewritesImages);
    lab.set("secret/db", "2");
    assert!(lab.await_event(&web, "CannotRecord").contains("pause-period"));
    lab.expect(&web, 1);
}
