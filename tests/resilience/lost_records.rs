//! Promises 1 and 7 when a write that no webhook sees takes the record away, or moves the stamp.

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second, items,
        kubelet::BROKEN,
        lab::Lab,
        manifest::{Manifest, cron_job, deployment, job, stateful_set, workload},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_leader_that_knew_the_record_puts_it_back,
    a_held_removal_that_is_lost_with_the_record_gets_a_warning,
    a_kind_with_no_revisions_gets_a_warning_too,
    a_change_in_the_second_of_the_replace_is_in_doubt,
    pods_that_are_older_than_the_newest_revision_are_in_doubt,
    so_are_pods_that_an_undo_has_kept,
    so_are_pods_that_a_first_release_with_no_stamp_leaves,
    a_doubt_outlasts_a_restart_that_is_taken_back,
    a_reader_doubts_what_restamp_is_going_to_doubt,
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

fn a_change_in_the_second_of_the_replace_is_in_doubt() {
    let lab = private();
    let restamp = lab.start(&[]);
    let manifests = [deployment("web"), stateful_set("db")].map(|manifest| {
        let secret = format!("secret/{}", manifest.0["kind"].as_str().unwrap().to_lowercase());
        lab.set(&secret, "1");
        let manifest = manifest.auto().reads(&secret);
        lab.deploy(&manifest);
        (manifest, secret)
    });
    drop(restamp);
    for (manifest, secret) in &manifests {
        lab.replace(manifest);
        wait_until("a revision with no stamp", || lab.revisions(&manifest.id()).len() == 2);
        lab.await_running(&manifest.id());
        lab.set(secret, "2");
        // No test can be sure to fit into one second, so the write is dated back. A label then follows it.
        let revisions = lab.revisions(&manifest.id());
        let newest = revisions.iter().map(|it| it["metadata"]["creationTimestamp"].as_str().unwrap()).max().unwrap();
        let mut managers = lab.get(secret)["metadata"]["managedFields"].take();
        managers[0]["time"] = newest.into();
        lab.patch(secret, &json!({"metadata": {"managedFields": managers}}));
        await_next_second();
        lab.patch(secret, &json!({"metadata": {"labels": {"team": "a"}}}));
    }

    let _restamp = lab.start(&[]);
    for (manifest, secret) in &manifests {
        lab.await_mark(&manifest.id(), "applied", "");
        assert_eq!(lab.status(&manifest.id())["state"], "may-be-stale");
        assert_eq!(lab.values(&manifest.id(), secret), ["1", "1"]);
    }
}

fn pods_that_are_older_than_the_newest_revision_are_in_doubt() {
    let lab = private();
    let [stale, fine] = ["stale", "fine"].map(|name| {
        lab.set(&format!("secret/{name}"), "1");
        let manifest = stateful_set(name).auto().reads(&format!("secret/{name}"));
        manifest.spec(&json!({"updateStrategy": {"type": "OnDelete"}}))
    });
    let ids = [&stale, &fine].map(|manifest| lab.deploy(manifest));
    await_next_second();
    lab.set("secret/stale", "2");
    await_next_second();
    for (manifest, id) in [stale, fine].into_iter().zip(&ids) {
        lab.apply(&manifest.image("app:2"));
        wait_until("a second revision", || lab.get(id)["status"]["observedGeneration"] == 2);
    }

    let _restamp = lab.start(&[]);
    ids.iter().for_each(|id| drop(lab.await_mark(id, "applied", "")));
    let [stale, fine] = ids.each_ref().map(|id| lab.status(id));
    assert_eq!([&stale["state"], &fine["state"]], ["may-be-stale", "current"]);
    assert_eq!(items(&stale["oldPods"]).len(), 2);
    lab.await_event(
        &ids[0],
        "MayBeStale: restamp.dev/applied is missing, and secret/stale was written after some of the running pods",
    );

    await_next_second();
    lab.kubectl(&["delete", "pod", "stale-0", "stale-1"]).ok();
    lab.await_values(&ids[0], "secret/stale", &["2", "2"]);
    lab.await_state(&ids[0], "current");
}

fn a_reader_doubts_what_restamp_is_going_to_doubt() {
    let lab = private();
    let restamp = lab.start(&[]);
    lab.set("secret/db", "1");
    let undone = stateful_set("undone").auto().reads("secret/db");
    let undone = lab.deploy(&undone.spec(&json!({"updateStrategy": {"type": "OnDelete"}})));
    await_next_second();
    lab.set("secret/db", "2");
    lab.await_state(&undone, "awaiting-deletion");
    drop(restamp);

    lab.kubectl(&["rollout", "undo", &undone]).ok();
    wait_until("the old revision to be the latest", || lab.get(&undone)["status"]["updatedReplicas"] == 2);
    assert_eq!(lab.values(&undone, "secret/db"), ["1", "1"]);
    for reader in [lab.plane.kubeconfig("admin"), lab.reader("tenant", &["*"])] {
        let report: Value = lab.restamp_as(&reader, &["status", "-ojson"]).ok().parse().unwrap();
        let row = &report["items"][0];
        assert_eq!((&row["state"], items(&row["oldPods"]).len()), (&json!("may-be-stale"), 2), "{row}");
    }
}

/// Its pods have read `secret/NAME`, which has changed since.
fn deploy_and_outdate(lab: &Lab, name: &str, manifest: Manifest) -> Manifest {
    let (secret, manifest) = (format!("secret/{name}"), manifest.reads(&format!("secret/{name}")));
    lab.set(&secret, "1");
    lab.deploy(&manifest);
    await_next_second();
    lab.set(&secret, "2");
    await_next_second();
    manifest
}

/// A release whose pods cannot start, and its undo.
fn release_in_vain(lab: &Lab, manifest: Manifest) {
    let (id, pods) = (manifest.id(), lab.pod_uids(&manifest.id()));
    lab.apply(&manifest.reads("secret/misspelt"));
    wait_until("a third pod", || lab.pods(&id).len() == 3);
    lab.kubectl(&["rollout", "undo", &id]).ok();
    wait_until("the first pods alone", || lab.running(&id).is_ok() && lab.pod_uids(&id) == pods);
}

fn so_are_pods_that_an_undo_has_kept() {
    let lab = lab();
    let stale = deploy_and_outdate(&lab, "stale", deployment("stale"));
    let fine = deploy_and_outdate(&lab, "fine", deployment("fine"));
    lab.kubectl(&["delete", "pods", "--selector=app=fine"]).ok();
    lab.await_values(&fine.id(), "secret/fine", &["2"; 2]);
    let ids = [stale.id(), fine.id()];
    [stale, fine].into_iter().for_each(|manifest| release_in_vain(&lab, manifest));

    for id in &ids {
        lab.annotate(id, "auto", "true");
        lab.await_mark(id, "applied", "");
    }
    assert_eq!(ids.each_ref().map(|id| lab.status(id)["state"].take()), ["may-be-stale", "current"]);
    assert_eq!(lab.values(&ids[0], "secret/stale"), ["1"; 2]);
}

fn so_are_pods_that_a_first_release_with_no_stamp_leaves() {
    let lab = lab();
    let on_delete = stateful_set("db").spec(&json!({"updateStrategy": {"type": "OnDelete"}}));
    let [db, web] = [("db", on_delete), ("web", deployment("web"))].map(|(name, manifest)| {
        let manifest = deploy_and_outdate(&lab, name, manifest).auto().set("in-place", "true").image("app:2");
        lab.apply(&manifest);
        manifest.id()
    });
    lab.await_values(&web, "secret/web", &["2"; 2]);
    lab.await_state(&web, "current");
    assert_eq!(items(&lab.await_state(&db, "awaiting-deletion")["oldPods"]).len(), 2);
    assert_eq!(lab.values(&db, "secret/db"), ["1"; 2]);

    lab.kubectl(&["delete", "pod", "db-0", "db-1"]).ok();
    lab.await_values(&db, "secret/db", &["2"; 2]);
    lab.await_state(&db, "current");
    wait_until("no doubt to be left", || [&db, &web].iter().all(|id| !lab.record(id).to_string().contains("doubt")));

    // Neither a new workload nor one that is newer than its sources has such pods.
    let [new, newer] = ["new", "newer"].map(|name| deployment(name).reads("secret/web"));
    lab.deploy(&newer);
    let opt_in = |manifest: Manifest| manifest.auto().set("in-place", "true").image("app:2");
    for reply in [lab.create(&opt_in(new)), lab.replace(&opt_in(newer))] {
        let record = text(&reply.body["metadata"]["annotations"]["restamp.dev/applied"]);
        assert!(record.contains("secret/web") && !record.contains("doubt"), "{record}");
    }
}

fn a_doubt_outlasts_a_restart_that_is_taken_back() {
    let lab = lab();
    lab.set("configmap/app", "good");
    let [reverted, undone] = ["reverted", "undone"].map(|name| {
        let manifest = if name == "reverted" { deployment(name).reads("configmap/app") } else { deployment(name) };
        let manifest = deploy_and_outdate(&lab, name, manifest).auto();
        lab.apply(&manifest);
        lab.await_state(&manifest.id(), "may-be-stale");
        manifest
    });
    let ids = [reverted.id(), undone.id()];
    lab.set("configmap/app", BROKEN);
    lab.await_values(&ids[0], "configmap/app", &[BROKEN, "good", "good"]);
    lab.set("configmap/app", "good");
    lab.await_values(&ids[0], "configmap/app", &["good"; 2]);
    lab.await_running(&ids[0]);
    release_in_vain(&lab, undone);

    lab.barrier();
    for (id, secret) in ids.iter().zip(["secret/reverted", "secret/undone"]) {
        assert_eq!(lab.values(id, secret), ["1"; 2]);
        assert_eq!(items(&lab.await_state(id, "may-be-stale")["oldPods"]).len(), 2);
    }
}
