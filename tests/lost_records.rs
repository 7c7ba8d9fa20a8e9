//! Promise 1 when a write that no webhook sees takes the record away.

use serde_json::json;

use crate::{
    harness::{
        await_next_second,
        lab::Lab,
        manifest::{Manifest, cron_job, deployment, job, stateful_set, workload},
    },
    stage::private,
};

scenarios![[
    a_leader_that_knew_the_record_puts_it_back,
    a_held_removal_that_is_lost_with_the_record_gets_a_warning,
    a_kind_with_no_revisions_gets_a_warning_too,
]];

fn manifests() -> [Manifest; 3] {
    let manifests = [
        deployment("web").reads("secret/db"),
        stateful_set("db").reads("secret/db"),
        deployment("optional").may_read("secret/extra"),
    ];
    manifests.map(|manifest| manifest.auto().set("trigger", "manual"))
}

/// They run before restamp does, so they have no stamp, and a replace restarts nothing.
fn deploy(lab: &Lab) {
    lab.put("secret/db", &[("value", "1"), ("spare", "1")]);
    lab.set("secret/extra", "1");
    for manifest in manifests() {
        lab.deploy(&manifest);
    }
}

/// Neither of these changes leaves a time behind.
fn hold_a_removal(lab: &Lab) {
    manifests().iter().for_each(|manifest| drop(lab.await_mark(&manifest.id(), "applied", "")));
    lab.patch("secret/db", &json!({"data": {"spare": null}}));
    lab.delete("secret/extra");
    for manifest in manifests() {
        lab.await_mark(&manifest.id(), "pending", "awaiting-approval");
        lab.await_running(&manifest.id());
        assert_eq!(lab.count_events(&manifest.id(), "Warning"), 0);
    }
}

fn a_leader_that_knew_the_record_puts_it_back() {
    let lab = private();
    deploy(&lab);
    let _restamp = lab.start(&["--webhook=false"]);
    hold_a_removal(&lab);
    for manifest in manifests() {
        let (id, pending) = (manifest.id(), lab.mark(&manifest.id(), "pending").unwrap());
        lab.replace(&manifest);
        lab.await_mark(&id, "pending", &pending);
        lab.restamp(&["approve", &id]).ok();
        lab.expect(&id, 1);
    }
}

fn a_held_removal_that_is_lost_with_the_record_gets_a_warning() {
    let lab = private();
    deploy(&lab);
    let restamp = lab.start(&[]);
    hold_a_removal(&lab);
    drop(restamp);
    manifests().iter().for_each(|manifest| drop(lab.replace(manifest)));
    let _restamp = lab.start(&[]);
    for manifest in manifests() {
        lab.await_event(&manifest.id(), "Warning MayBeStale: restamp.dev/applied is missing, and secret/");
    }
}

fn a_kind_with_no_revisions_gets_a_warning_too() {
    let lab = private();
    lab.plane.define("apps.openshift.io/v1", "DeploymentConfig", &json!({"status": {}}));
    let create = |name: &str| {
        let manifests = [cron_job(name), job(name), workload("apps.openshift.io/v1", "DeploymentConfig", name)];
        manifests.map(|manifest| {
            lab.create(&manifest.clone().auto().set("rerun", "true").reads("secret/db"));
            manifest.id()
        })
    };
    lab.set("secret/db", "1");
    let older = create("older");
    await_next_second();
    lab.set("secret/db", "2");
    let newer = create("newer");

    let _restamp = lab.start(&[]);
    for workload in &older {
        lab.await_event(
            workload,
            "MayBeStale: restamp.dev/applied is missing, and secret/db was written after the workload was created",
        );
    }
    lab.barrier();
    assert_eq!(newer.map(|workload| lab.events(&workload).len()), [0; 3]);
    lab.plane.api.delete(&lab.path("deploymentconfig"));
}
