//! Promise 2: nothing but a change to followed data restarts pods.

use serde_json::json;

use crate::{
    harness::{
        api::path,
        await_next_second,
        control_plane::SYSTEM,
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, rollout, source, stateful_set},
        restamp::{Restamp, await_webhook},
        wait_for, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    creating_a_workload_restarts_nothing,
    a_source_that_arrives_after_its_workload_restarts_nothing,
    opting_in_and_out_restarts_nothing,
    metadata_edits_and_scaling_restart_nothing,
    an_unread_key_or_an_ignored_source_restarts_nothing,
    a_reapply_or_a_replace_restarts_nothing,
    config_and_then_the_image_is_one_rollout,
    reverting_the_config_finds_the_old_replica_set,
    a_restored_or_copied_workload_restarts_nothing,
    orphaned_pods_stay_unless_their_config_has_changed,
    installing_upgrading_and_removing_restamp_restart_nothing,
    a_failover_restarts_nothing_but_the_change_in_flight,
    a_key_deleted_while_restamp_runs_is_restored,
    a_key_lost_for_good_restarts_only_what_was_held,
]];

fn all_kinds() -> [Manifest; 4] {
    [deployment("a"), stateful_set("b"), daemon_set("c"), rollout("d")].map(|manifest| manifest.reads("secret/db"))
}

#[track_caller]
fn expect_each(lab: &Lab, workloads: &[String], rollouts: i64) {
    lab.expect_all(&workloads.iter().map(|workload| (workload.as_str(), rollouts)).collect::<Vec<_>>());
}

fn creating_a_workload_restarts_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    expect_each(&lab, &workloads, 0);
    for workload in &workloads {
        assert_eq!(lab.stamp(workload).map(|stamp| stamp.len()), Some(32), "{}", lab.get(workload));
        assert_eq!(lab.get(workload)["metadata"]["generation"], 1);
        assert_eq!(lab.events(workload), [""; 0]);
    }
}

fn a_source_that_arrives_after_its_workload_restarts_nothing() {
    let lab = lab();
    let workloads = all_kinds().map(|manifest| {
        lab.create(&manifest.clone().auto()).warns("pods cannot start while secret/db does not exist");
        manifest.id()
    });
    lab.await_event(&workloads[1], "Blocked");
    lab.set("secret/db", "1");
    expect_each(&lab, &workloads, 0);
    assert_eq!(lab.history(&workloads[1]).len(), 2, "a pod of the StatefulSet was replaced");

    lab.set("secret/db", "2");
    expect_each(&lab, &workloads, 1);
}

fn opting_in_and_out_restarts_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest));
    for workload in &workloads {
        lab.annotate(workload, "auto", "true");
        lab.await_mark(workload, "applied", "secret/db");
    }
    expect_each(&lab, &workloads, 0);

    lab.set("secret/db", "2");
    expect_each(&lab, &workloads, 1);
    for (workload, manifest) in workloads.iter().zip(all_kinds()) {
        let stamp = lab.stamp(workload);
        let annotations = lab.annotate(workload, "auto", None).body["metadata"]["annotations"].to_string();
        assert!(!annotations.contains("restamp.dev/"), "{annotations}");
        lab.replace(&manifest);
        assert_eq!(lab.stamp(workload), stamp);
        lab.annotate(workload, "auto", "true");
    }
    expect_each(&lab, &workloads, 1);
}

fn metadata_edits_and_scaling_restart_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    let edit = json!({"metadata": {"labels": {"team": "x"}, "annotations": {"note": "y"}}});
    lab.patch("secret/db", &edit);
    for workload in &workloads {
        lab.patch(workload, &edit);
    }
    lab.kubectl(&["scale", "--replicas=3", &workloads[0], &workloads[1]]).ok();
    lab.patch(&workloads[3], &json!({"spec": {"replicas": 3}}));
    expect_each(&lab, &workloads, 0);
}

fn an_unread_key_or_an_ignored_source_restarts_nothing() {
    let lab = lab();
    let write = |a| {
        lab.put("configmap/app", &[("a", a), ("b", "1")]);
        lab.apply(&source("secret/noisy", &[("a", a)]).set("ignore", "true"));
    };
    write("1");
    let [reads_a, reads_b, hidden] = [
        deployment("reads-a").reads_key("configmap/app", "a"),
        deployment("reads-b").reads_key("configmap/app", "b"),
        deployment("hidden").set("sources", "secret/noisy").reads("secret/noisy"),
    ]
    .map(|manifest| lab.deploy(&manifest.auto()));

    write("2");
    lab.expect_all(&[(&reads_a, 1), (&reads_b, 0)]);
    assert_eq!(lab.rollouts(&hidden), 0);
}

fn a_reapply_or_a_replace_restarts_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifests = all_kinds().map(Manifest::auto);
    let workloads = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    lab.set("secret/db", "2");
    expect_each(&lab, &workloads, 1);

    let file = lab.plane.directory.join(format!("{}.json", lab.namespace));
    for manifest in &manifests {
        std::fs::write(&file, manifest.0.to_string()).unwrap();
        lab.replace(manifest);
        lab.apply(manifest);
        lab.kubectl(&["apply", "-f", file.to_str().unwrap()]).ok();
    }
    lab.replace(&source("secret/db", &[("value", "2")]));
    expect_each(&lab, &workloads, 1);
}

fn config_and_then_the_image_is_one_rollout() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifests = all_kinds().map(|manifest| manifest.auto().set("settle", "1m"));
    let workloads = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    lab.barrier();

    lab.set("secret/db", "2");
    for (manifest, workload) in manifests.into_iter().zip(&workloads) {
        lab.apply(&manifest.image("app:2"));
        lab.annotate(workload, "settle", None);
    }
    expect_each(&lab, &workloads, 1);
    for pod in workloads.iter().flat_map(|workload| lab.history(workload)) {
        assert_eq!(pod.image, format!("app:{}", pod.config["secret/db"]["value"]));
    }
    lab.await_event(&workloads[0], "secret/db changed (key value); the release or sync now rolling out includes it");
}

fn reverting_the_config_finds_the_old_replica_set() {
    let lab = lab();
    lab.set("secret/db", "1");
    let stamped = lab.deploy(&deployment("stamped").auto().reads("secret/db"));
    let adopted = lab.deploy(&deployment("adopted").reads("secret/db"));
    lab.annotate(&adopted, "auto", "true");
    lab.await_mark(&adopted, "applied", "alias");

    for (value, rollouts) in [("2", 1), ("1", 2)] {
        lab.set("secret/db", value);
        lab.expect_all(&[(&stamped, rollouts), (&adopted, rollouts)]);
    }
    assert_eq!((lab.revisions(&stamped).len(), lab.revisions(&adopted).len()), (2, 2));
    assert_eq!(lab.stamp(&adopted), None);
}

fn a_restored_or_copied_workload_restarts_nothing() {
    let (lab, elsewhere) = (lab(), lab());
    lab.set("secret/db", "1");
    elsewhere.set("secret/db", "other");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let stamp = lab.stamp(&web);
    let identity = json!({"namespace": null, "uid": null, "resourceVersion": null, "managedFields": null});
    let backup = Manifest(lab.get(&web)).merged(&json!({"metadata": identity, "status": null}));
    lab.delete(&web);
    wait_until("its pods to go", || lab.list("replicaset").is_empty());

    for lab in [&lab, &elsewhere] {
        lab.deploy(&backup);
        lab.expect(&web, 0);
        assert_eq!(lab.stamp(&web), stamp);
    }
    elsewhere.await_event(&web, "Warning Rebased");
}

/// The usual way to change an immutable field, such as a StatefulSet's volume claims.
fn orphaned_pods_stay_unless_their_config_has_changed() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifests = [deployment("a"), stateful_set("b"), daemon_set("c")].map(|manifest| manifest.reads("secret/db"));
    let workloads = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    let recreate = |meanwhile: &dyn Fn()| {
        for workload in &workloads {
            lab.kubectl(&["delete", workload, "--cascade=orphan"]).ok();
        }
        meanwhile();
        manifests.clone().map(|manifest| lab.create(&manifest.auto()))
    };
    let pods = || workloads.each_ref().map(|workload| lab.pod_uids(workload));
    let before = pods();
    for reply in recreate(&|| {}) {
        reply.warns("left the orphaned pods running");
    }
    expect_each(&lab, &workloads, 0);
    assert_eq!(pods(), before);

    recreate(&|| {
        await_next_second();
        lab.set("secret/db", "2");
    });
    // A DaemonSet takes pods of its own template generation for current, whatever the template says.
    expect_each(&lab, &workloads[..2], 1);
    lab.expect_only(&workloads[2], 1);

    let before = pods();
    assert!(recreate(&|| {}).iter().all(|reply| reply.warnings.is_empty()));
    expect_each(&lab, &workloads[..2], 1);
    assert_eq!(pods()[..2], before[..2]);
}

fn installing_upgrading_and_removing_restamp_restart_nothing() {
    let lab = private();
    lab.set("secret/db", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    let mut restamp = lab.start(&[]);
    expect_each(&lab, &workloads, 0);
    lab.set("secret/db", "2");
    expect_each(&lab, &workloads, 1);
    let pods = workloads.each_ref().map(|workload| lab.pod_uids(workload));

    restamp.process.signal("TERM");
    assert_eq!(restamp.process.exit_code(), Some(0));
    let writes = || lab.requests().iter().filter(|request| request["verb"] == "patch").count();
    let before = writes();
    let restamp = lab.start(&[]);
    expect_each(&lab, &workloads, 1);
    assert_eq!(writes(), before, "a new start wrote to a workload");

    drop(restamp);
    lab.uninstall();
    for manifest in all_kinds() {
        lab.apply(&manifest.auto());
    }
    let _reinstalled = lab.start(&[]);
    expect_each(&lab, &workloads, 1);
    assert_eq!(workloads.each_ref().map(|workload| lab.pod_uids(workload)), pods);
}

fn a_failover_restarts_nothing_but_the_change_in_flight() {
    let lab = private();
    let mut replicas = [(); 2].map(|()| Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--leader-elect"]));
    replicas.iter().for_each(Restamp::await_ready);
    await_webhook(&lab.plane);
    lab.set("secret/db", "1");
    lab.set("secret/other", "1");
    let settled = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    let changing = lab.deploy(&deployment("changing").auto().set("settle", "3s").reads("secret/other"));

    let leader = replicas.iter().position(|replica| replica.metric("restamp_leader ") == 1.0).unwrap();
    assert_eq!(replicas[1 - leader].metric("restamp_leader "), 0.0);
    lab.set("secret/other", "2");
    replicas[leader].process.kill();
    lab.expect(&changing, 1);
    expect_each(&lab, &settled, 0);
    assert_eq!(replicas[1 - leader].metric("restamp_leader "), 1.0);
}

fn a_key_deleted_while_restamp_runs_is_restored() {
    let lab = private();
    let _restamp = lab.start(&[]);
    lab.set("secret/db", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    let (api, key) = (&lab.plane.api, path(SYSTEM, "secret/restamp-key"));
    let before = api.get(&key).ok().body;

    api.delete(&key).ok();
    let after = wait_for("the key to be back", || {
        Some(api.get(&key)).filter(|reply| reply.status == 200).ok_or("absent".into())
    });
    assert_eq!(after.body["data"], before["data"]);
    expect_each(&lab, &workloads, 0);
    assert_eq!(lab.events(&workloads[0]), [""; 0]);
}

fn a_key_lost_for_good_restarts_only_what_was_held() {
    let lab = private();
    let restamp = lab.start(&[]);
    lab.set("secret/db", "1");
    lab.set("secret/other", "1");
    let workloads = all_kinds().map(|manifest| lab.deploy(&manifest.auto()));
    let held = lab.deploy(&deployment("held").auto().set("trigger", "manual").reads("secret/other"));
    lab.set("secret/other", "2");
    lab.await_mark(&held, "pending", "secret/other changed");

    drop(restamp);
    lab.plane.api.delete(&path(SYSTEM, "secret/restamp-key")).ok();
    let _restamp = lab.start(&[]);
    lab.await_event(&workloads[0], "Warning Rebased: restamp.dev/applied was written with another restamp-key");
    expect_each(&lab, &workloads, 0);
    lab.expect_only(&held, 0);

    lab.annotate(&held, "trigger", None);
    lab.expect(&held, 1);
    lab.set("secret/db", "2");
    expect_each(&lab, &workloads, 1);
}
