//! A revert leaves no pod on the reverted config, and replaces no other.

use serde_json::json;

use crate::{
    harness::{
        await_next_second,
        kubelet::BROKEN,
        lab::Lab,
        manifest::{Manifest, deployment, stateful_set},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_pod_that_was_added_during_a_hold_is_evicted_once,
    a_revert_halfway_through_a_rollout_leaves_no_pod_behind,
    the_revert_of_a_release_that_added_a_source_leaves_no_pod_behind,
    a_container_that_restarted_on_the_reverted_data_counts,
    a_wedged_stateful_set_recovers_when_the_config_is_mended,
    those_of_an_on_delete_workload_await_approval,
    with_no_right_to_list_pods_it_says_so,
]];

const APP: &str = "configmap/app";

fn start(lab: &Lab, manifest: Manifest) -> String {
    lab.set(APP, "good");
    let workload = lab.deploy(&manifest.auto().reads(APP));
    lab.barrier();
    await_next_second();
    workload
}

/// Bad config under a freeze, and one more pod. Returns that pod.
fn scale_up_during_a_hold(lab: &Lab, workload: &str) -> Vec<String> {
    lab.freeze("true");
    lab.set(APP, "bad");
    lab.await_mark(workload, "pending", "freeze");
    lab.scale(workload, 3);
    lab.await_values(workload, APP, &["bad", "good", "good"]);
    lab.pods_on(workload, APP, "bad")
}

fn a_pod_that_was_added_during_a_hold_is_evicted_once() {
    let lab = lab();
    let web = start(&lab, deployment("web"));
    let stray = scale_up_during_a_hold(&lab, &web);
    let lookalike = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "debug", "labels": {"app": "web"}}});
    lab.create(&Manifest(lookalike).spec(&deployment("web").reads(APP).template()["spec"]));

    lab.set(APP, "good");
    lab.await_mark(
        &web,
        "pending",
        &format!("{} started on a value of configmap/app that has since been reverted", stray[0]),
    );
    assert_eq!((lab.await_state(&web, "held")["oldPods"].clone(), lab.evicted()), (json!(stray), vec![]));
    lab.freeze(None);
    lab.expect(&web, 0);
    lab.await_event(&web, "RestartCompleted");
    assert_eq!((lab.evicted(), lab.count_events(&web, "StrayPods")), (stray, 1));
    lab.await_state(&web, "current");
}

fn a_revert_halfway_through_a_rollout_leaves_no_pod_behind() {
    let lab = lab();
    let web = start(&lab, deployment("web").replicas(3));
    let first = lab.pods_on(&web, APP, "good");
    lab.set(APP, BROKEN);
    lab.await_values(&web, APP, &[BROKEN, "good", "good", "good"]);
    // The old ReplicaSet replaces it with one that never gets ready.
    lab.delete(&format!("pod/{}", first[0]));
    lab.await_values(&web, APP, &[BROKEN, BROKEN, "good", "good"]);
    lab.set(APP, "good");
    lab.expect(&web, 2);
    assert!(first[1..].iter().all(|pod| lab.pods_on(&web, APP, "good").contains(pod)));
    lab.await_state(&web, "current");
}

fn the_revert_of_a_release_that_added_a_source_leaves_no_pod_behind() {
    let lab = lab();
    lab.set("secret/added", "1");
    let manifest = deployment("web").replicas(3).set("settle", "1h");
    let web = start(&lab, manifest.clone());
    let first = lab.pods_on(&web, APP, "good");
    lab.set(APP, BROKEN);
    lab.replace(&manifest.clone().auto().reads(APP).reads("secret/added"));
    lab.delete(&format!("pod/{}", first[0]));
    lab.await_values(&web, APP, &[BROKEN, BROKEN, "good", "good"]);
    await_next_second();
    lab.set(APP, "good");
    lab.replace(&manifest.auto().reads(APP));
    lab.annotate(&web, "settle", None);
    lab.expect(&web, 2);
    lab.await_state(&web, "current");
    assert!(first[1..].iter().all(|pod| lab.pods_on(&web, APP, "good").contains(pod)));
}

fn a_container_that_restarted_on_the_reverted_data_counts() {
    let lab = lab();
    let web = start(&lab, deployment("web"));
    lab.freeze("true");
    lab.set(APP, "bad");
    lab.await_mark(&web, "pending", "freeze");
    let pod = lab.pods_on(&web, APP, "good").remove(0);
    lab.restart_containers(&pod);
    lab.set(APP, "good");
    lab.freeze(None);
    lab.await_event(&web, "RestartCompleted");
    assert_eq!(lab.evicted(), [pod]);
}

fn a_wedged_stateful_set_recovers_when_the_config_is_mended() {
    let lab = lab();
    for (name, mended) in [("reverted", "good"), ("mended", "better")] {
        let db = start(&lab, stateful_set(name));
        lab.set(APP, BROKEN);
        lab.await_values(&db, APP, &[BROKEN, "good"]);
        lab.set(APP, mended);
        let warning = lab.await_event(&db, "Warning StrayPods");
        assert!(
            warning.contains(&format!("pod {name}-1 ")) && warning.contains("the rollout is stuck waiting for it"),
            "{warning}"
        );
        lab.expect(&db, 2);
        lab.await_state(&db, "current");
        lab.delete(&db);
    }
    assert_eq!(lab.evicted(), ["reverted-1", "mended-1"]);
}

fn those_of_an_on_delete_workload_await_approval() {
    let lab = lab();
    let db = start(&lab, stateful_set("db").spec(&json!({"updateStrategy": {"type": "OnDelete"}})));
    assert_eq!(scale_up_during_a_hold(&lab, &db), ["db-2"]);
    lab.set(APP, "good");
    lab.freeze(None);
    let pending =
        lab.await_mark(&db, "pending", "the update strategy is OnDelete, so restamp evicts no pod without approval");
    assert!(pending.contains("pod db-2") && lab.evicted().is_empty(), "{pending}");
    lab.restamp(&["approve", &db, "--wait"]).ok();
    lab.expect(&db, 0);
    assert_eq!(lab.evicted(), ["db-2"]);
}

fn with_no_right_to_list_pods_it_says_so() {
    let lab = private();
    lab.without_rights(&["pods", "pods/eviction"], || {
        let _restamp = lab.start(&[]);
        let web = start(&lab, deployment("web"));
        let stray = scale_up_during_a_hold(&lab, &web);
        lab.set(APP, "good");
        lab.freeze(None);
        lab.await_event(&web, "MayBeStale: configmap/app changed and changed back, and restamp cannot list pods");
        let row = lab.status(&web);
        assert!(row["state"] != "current" && row["oldPods"] == json!(stray), "{row}");
        assert!(text(&row["reason"]).contains("delete"), "{row}");

        lab.delete(&format!("pod/{}", stray[0]));
        lab.await_state(&web, "current");
        lab.set(APP, "better");
        lab.expect(&web, 1);
        wait_until("the outcome", || lab.count_events(&web, "RestartCompleted") == 1);
    });
}
