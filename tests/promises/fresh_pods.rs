//! Promise 2 by the pod: those that started on today's data are not restarted, whoever started them.

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, stateful_set},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    pods_that_were_all_replaced_by_hand_end_a_hold,
    a_restart_by_hand_of_a_referrer_ends_its_hold,
    a_held_workload_that_is_restored_keeps_its_new_pods,
    a_key_removed_after_the_pods_started_is_not_taken_for_delivered,
    a_key_removed_during_a_hold_is_not_dated_by_an_earlier_write,
    with_no_right_to_list_pods_it_restarts_them,
]];

fn delete_pods(lab: &Lab, what: &str, count: usize) {
    for pod in lab.pods(what).iter().take(count) {
        lab.delete(&format!("pod/{}", text(&pod["metadata"]["name"])));
    }
}

/// As any later report by the kubelet does, this gives the pod a new resource version.
fn touch(lab: &Lab, pod: &Value) {
    lab.patch(&format!("pod/{}", text(&pod["metadata"]["name"])), &json!({"metadata": {"labels": {"touched": "yes"}}}));
}

fn remove_key(lab: &Lab, source: &str, key: &str) {
    lab.patch(source, &json!({"data": {key: null}}));
}

fn pods_that_were_all_replaced_by_hand_end_a_hold() {
    let lab = lab();
    lab.set("secret/edited", "1");
    lab.put("secret/trimmed", &[("value", "1"), ("spare", "1")]);
    let manifests = [
        deployment("all").reads("secret/edited"),
        stateful_set("trimmed").reads("secret/trimmed"),
        deployment("some").reads("secret/edited"),
    ];
    let [all, trimmed, some] = manifests.map(|manifest| lab.deploy(&manifest.auto().set("trigger", "manual")));
    lab.set("secret/edited", "2");
    remove_key(&lab, "secret/trimmed", "spare");
    for workload in [&all, &trimmed, &some] {
        lab.await_mark(workload, "pending", "awaiting-approval");
    }
    await_next_second();
    for (workload, count) in [(&some, 1), (&all, 2), (&trimmed, 2)] {
        delete_pods(&lab, workload, count);
    }
    for workload in [&all, &trimmed] {
        lab.await_event(workload, "Normal RestartNotNeeded");
        lab.annotate(workload, "trigger", None);
    }
    lab.expect_all(&[(&all, 0), (&trimmed, 0)]);
    lab.annotate(&some, "trigger", None);
    lab.expect(&some, 1);

    // Its stamp now stands for the second value, so going back to the first takes another.
    lab.set("secret/edited", "1");
    lab.expect(&all, 1);
}

fn a_restart_by_hand_of_a_referrer_ends_its_hold() {
    let lab = lab();
    lab.set("secret/db", "1");
    let target = deployment("target").replicas(0).reads("secret/db");
    lab.create(&target);
    let web = lab.deploy(&referrer("web", &target).auto().set("trigger", "manual"));
    lab.await_mark(&target.id(), "applied", "");
    lab.set("secret/db", "2");
    lab.await_mark(&target.id(), "pending", "awaiting-approval");
    await_next_second();
    lab.patch(&web, &json!({"spec": {"restartAt": format!("{:.0}", jiff::Timestamp::now())}}));
    lab.await_no_mark(&target.id(), "pending");
    lab.annotate(&web, "trigger", None);
    lab.expect(&web, 0);
}

fn a_held_workload_that_is_restored_keeps_its_new_pods() {
    let (lab, elsewhere) = (lab(), lab());
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.freeze("true");
    lab.set("secret/db", "2");
    lab.await_mark(&web, "pending", "freeze");
    let identity = json!({"namespace": null, "uid": null, "resourceVersion": null, "managedFields": null});
    let backup = Manifest(lab.get(&web)).merged(&json!({"metadata": identity, "status": null}));
    lab.delete(&web);
    wait_until("its pods to go", || lab.list("pod").is_empty());
    lab.freeze(None);

    for lab in [&lab, &elsewhere] {
        lab.set("secret/db", "2");
        lab.deploy(&backup);
        lab.expect(&web, 0);
        assert_eq!(lab.mark(&web, "pending"), None);
    }

    let source_comes_later = crate::stage::lab();
    source_comes_later.create(&backup);
    source_comes_later.await_mark(&web, "pending", "blocked");
    source_comes_later.set("secret/db", "2");
    source_comes_later.expect(&web, 0);
}

/// The source's last dated write is older than the pods, and a later one has changed it.
fn a_key_removed_after_the_pods_started_is_not_taken_for_delivered() {
    let lab = private();
    let restamp = lab.start(&[]);
    lab.put("secret/db", &[("value", "1"), ("spare", "1")]);
    lab.set("secret/extra", "1");
    lab.put("secret/rotated", &[("old", "1")]);
    await_next_second();
    let manifests = [
        deployment("all-keys").reads("secret/db"),
        deployment("one-key").set("sources", "secret/db:spare"),
        deployment("optional").may_read("secret/extra"),
        deployment("rotated").reads("secret/rotated"),
    ];
    let workloads = manifests.map(|manifest| lab.deploy(&manifest.auto()));
    drop(restamp);
    remove_key(&lab, "secret/db", "spare");
    lab.delete("secret/extra");
    // As many keys as before, and pods that have both.
    lab.patch("secret/rotated", &json!({"stringData": {"new": "1"}}));
    await_next_second();
    delete_pods(&lab, &workloads[3], 2);
    lab.await_running(&workloads[3]);
    remove_key(&lab, "secret/rotated", "old");
    lab.pods(&workloads[3]).iter().for_each(|pod| touch(&lab, pod));
    let _restamp = lab.start(&[]);
    lab.expect_all(&workloads.each_ref().map(|workload| (workload.as_str(), 1)));
}

fn a_key_removed_during_a_hold_is_not_dated_by_an_earlier_write() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().set("trigger", "manual").reads("secret/db"));
    let first_pods = lab.pods(&web);
    let replace = |pod: &Value| {
        await_next_second();
        lab.delete(&format!("pod/{}", text(&pod["metadata"]["name"])));
        lab.await_running(&web);
    };
    lab.put("secret/db", &[("value", "2"), ("spare", "1")]);
    let pending = lab.await_mark(&web, "pending", "awaiting-approval");
    replace(&first_pods[0]);
    remove_key(&lab, "secret/db", "spare");
    wait_until("the new hash", || lab.mark(&web, "pending").as_ref() != Some(&pending));
    lab.pods(&web).iter().for_each(|pod| touch(&lab, pod));
    replace(&first_pods[1]);
    lab.annotate(&web, "trigger", None);
    lab.expect(&web, 1);
}

/// As under the RBAC of the first release.
fn with_no_right_to_list_pods_it_restarts_them() {
    let lab = private();
    lab.without_rights(&["pods"], || {
        let restamp = lab.start(&[]);
        lab.set("secret/db", "1");
        let web = lab.deploy(&deployment("web").auto().set("trigger", "manual").reads("secret/db"));
        lab.set("secret/db", "2");
        lab.await_mark(&web, "pending", "awaiting-approval");
        lab.annotate(&web, "trigger", None);
        lab.expect(&web, 1);
        assert_eq!(restamp.process.log().matches("cannot list pods").count(), 1);
    });
}
