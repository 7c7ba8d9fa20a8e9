//! Snapshots beside a cluster's own rules and its housekeeping.

use std::process::Command;

use serde_json::json;

use crate::{
    harness::{
        api::{JSON, location, path},
        control_plane::SYSTEM,
        manifest::{deployment, source},
        process::run,
        restamp, wait_until,
    },
    pinning::pinned::{APP, WEB, web},
    stage::private,
};

scenarios![[a_snapshot_gets_the_labels_that_a_policy_requires, cleanup_leaves_the_way_back_while_restamp_pins]];

fn a_snapshot_gets_the_labels_that_a_policy_requires() {
    let lab = private();
    let labels = json!({"example.com/team": "shop", "app.kubernetes.io/instance": "shop"});
    lab.create(&source(APP, &[("value", "good")]).merged(&json!({"metadata": {"labels": labels}})));
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": lab.namespace}, "spec": spec});
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    });
    let rule =
        json!({"expression": "object.metadata.?labels[?'example.com/team'].hasValue()", "message": "name a team"});
    let policy = [
        object("ValidatingAdmissionPolicy", json!({"matchConstraints": constraints, "validations": [rule]})),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": lab.namespace, "validationActions": ["Deny"]})),
    ];
    policy.iter().for_each(|object| drop(lab.plane.api.create("", object).ok()));
    let (url, unlabelled) = (lab.path("configmap?dryRun=All"), source("configmap/other", &[]).0);
    wait_until("the policy to bite", || !lab.plane.api.send("POST", &url, JSON, &unlabelled).is_ok());

    let restamp = lab.start(&[]);
    lab.create(&deployment("refused").replicas(0).pinned().reads(APP)).warns("name a team");
    drop(restamp);

    let _restamp = lab.start(&["RESTAMP_SNAPSHOT_LABELS=example.com/team, absent"]);
    lab.deploy(&web().set("trigger", "manual"));
    lab.patch(APP, &json!({"data": {"value": "bad"}}));
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["good"; 3]);
    assert_eq!(
        lab.get(&lab.pins(WEB)[0])["metadata"]["labels"],
        json!({"example.com/team": "shop", "restamp.dev/snapshot": "true"})
    );
    policy.iter().for_each(|object| drop(lab.plane.api.delete(&location("", object)).ok()));

    for (keys, why) in [("team=shop", "use a label's key"), ("team,restamp.dev/snapshot", "restamp's own")] {
        let refusal =
            run(Command::new(restamp::binary()).args(["run", "--kubeconfig=/absent", "--snapshot-labels", keys]));
        assert!(refusal.code == Some(2) && refusal.stderr.contains(why), "{refusal:?}");
    }
}

fn cleanup_leaves_the_way_back_while_restamp_pins() {
    let lab = private();
    let lead = |flags: &[&str]| {
        lab.plane.api.delete(&path(SYSTEM, "lease/restamp"));
        let restamp = lab.start(&[&["--leader-elect"], flags].concat());
        wait_until("restamp to lead", || restamp.leads());
        restamp
    };
    let cleanup = || lab.restamp(&["cleanup", "--snapshots-only=configmaps"]);
    let mut restamp = lead(&[]);
    lab.set(APP, "good");
    lab.deploy(&web());
    let good = lab.pins(WEB).remove(0);
    lab.roll(WEB, "bad");
    let bad = lab.pins(WEB).remove(0);

    let output = cleanup();
    assert!(output.stdout.contains(&format!("left {good} in {}: an undo needs it", lab.namespace)), "{output:?}");
    assert!(output.stderr.contains("still pins configmaps") && output.stderr.contains("--pin=false"), "{output:?}");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_all_on(WEB, "good");

    // Neither an outage nor a Lease that is gone says that pinning has ended.
    restamp.process.kill();
    assert!(cleanup().stderr.contains("restamp still pins configmaps, so"));
    lab.plane.api.delete(&path(SYSTEM, "lease/restamp")).ok();
    assert!(cleanup().stderr.contains("Lease does not say whether"));
    assert_eq!(lab.snapshots().len(), 2);

    let _restamp = lead(&["--pin=false"]);
    assert!(cleanup().ok().contains(&format!("deleted {bad}")));
}
