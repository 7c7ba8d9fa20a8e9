//! Evictions among lost nodes, disruption budgets, many pods and pinned config.

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        kubelet::BROKEN,
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, disruption_budget, stateful_set},
        proxy::{Fault, Proxy},
        restamp::{Restamp, await_webhook},
        text, wait_for, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_deployment_goes_on_past_a_pod_on_a_lost_node,
    a_daemon_set_goes_on_past_a_pod_on_a_lost_node,
    a_stateful_set_waits_for_a_pod_on_a_lost_node_and_says_so,
    a_write_to_the_pod_does_not_spend_the_budget_in_vain,
    a_budget_that_keeps_unready_pods_is_explained,
    a_tenth_of_the_pods_go_at_a_time,
    a_rotation_goes_on_once_broken_pinned_config_is_reverted,
    a_rotation_goes_on_once_broken_pinned_config_is_fixed,
    a_rotation_waits_while_a_pinned_change_awaits_deletion,
]];

const APP: &str = "configmap/app";
const DB: &str = "secret/db";
const BUDGET: &str = "poddisruptionbudget/all";

fn in_place(manifest: Manifest) -> Manifest {
    manifest.auto().set("in-place", "true").reads(DB).pod_spec(&json!({"terminationGracePeriodSeconds": 1}))
}

fn start(lab: &Lab, manifest: Manifest) -> String {
    lab.set(DB, "old");
    lab.deploy(&in_place(manifest))
}

/// In a later second than any pod has started in.
fn rotate(lab: &Lab) {
    await_next_second();
    lab.set(DB, "new");
}

/// `lost` is terminating for good. Its siblings get the new value, and only `wait` still waits for it.
fn expect_to_go_past(lab: &Lab, workload: &str, lost: &str, values: &[&str]) {
    rotate(lab);
    lab.await_values(workload, DB, values);
    assert_eq!(lab.pods_on(workload, DB, "old"), [lost]);
    lab.restamp(&["wait", DB, "--timeout=0"]).fails_with(&[lost]);
    lab.delete(&format!("pod/{lost}?gracePeriodSeconds=0"));
    lab.restamp(&["wait", DB, "--timeout=60s"]).ok();
    assert_eq!((lab.evicted().len(), lab.rollouts(workload)), (2, 0));
}

fn a_deployment_goes_on_past_a_pod_on_a_lost_node() {
    let lab = lab();
    let web = start(&lab, deployment("web"));
    let lost = lab.pods_on(&web, DB, "old").remove(0);
    lab.put_on_a_lost_node(&lost, "node");
    lab.delete(&format!("pod/{lost}"));
    lab.await_values(&web, DB, &["old"; 3]);
    expect_to_go_past(&lab, &web, &lost, &["new", "new", "old"]);
}

fn a_daemon_set_goes_on_past_a_pod_on_a_lost_node() {
    let lab = private();
    let _restamp = lab.start(&[]);
    let nodes = ["second", "third"];
    for name in nodes {
        lab.create(&Manifest(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})));
    }
    lab.set(DB, "old");
    let agent = "daemonset/agent";
    lab.create(&in_place(daemon_set("agent")));
    lab.await_values(agent, DB, &["old"; 3]);
    let pod = lab.pods(agent).into_iter().find(|pod| pod["spec"]["affinity"].to_string().contains("third")).unwrap();
    let lost = text(&pod["metadata"]["name"]);
    lab.put_on_a_lost_node(lost, "third");
    lab.delete(&format!("pod/{lost}"));
    expect_to_go_past(&lab, agent, lost, &["new", "new", "old"]);
    for name in nodes {
        lab.delete(&format!("node/{name}"));
    }
}

/// Its replacement has the same name, and cannot come before it has gone.
fn a_stateful_set_waits_for_a_pod_on_a_lost_node_and_says_so() {
    let lab = lab();
    let db = start(&lab, stateful_set("db"));
    lab.put_on_a_lost_node("db-1", "node");
    rotate(&lab);
    let (event, row) = (lab.await_event(&db, "RestartWaiting"), lab.status(&db));
    for said in [&event, text(&row["reason"])] {
        assert!(["db-1", "still terminating", "node"].iter().all(|part| said.contains(part)), "{said}");
        assert!(!said.contains("revert"), "{said}");
    }
    assert_eq!(lab.values(&db, DB), ["old"; 2]);
    assert_eq!(lab.evicted(), ["db-1"]);

    lab.delete("pod/db-1?gracePeriodSeconds=0");
    lab.expect(&db, 0);
}

/// A budget for two pods that wants one healthy, with the status that the disruption controller would give it.
fn budget(lab: &Lab, healthy: u8) {
    lab.create(&disruption_budget("all").spec(&json!({"maxUnavailable": 1})));
    let status = json!({
        "observedGeneration": 1, "expectedPods": 2, "desiredHealthy": 1,
        "currentHealthy": healthy, "disruptionsAllowed": healthy.saturating_sub(1),
    });
    lab.patch(&format!("{BUDGET}/status"), &json!({"status": status}));
}

/// The API server takes from the budget first, and checks the eviction's preconditions afterwards.
fn a_write_to_the_pod_does_not_spend_the_budget_in_vain() {
    let lab = private();
    let proxy = Proxy::start(&lab.plane, Fault::None);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_ready();
    await_webhook(&lab.plane);
    let db = start(&lab, stateful_set("db"));
    budget(&lab, 2);
    proxy.catch("/db-1/eviction", || rotate(&lab));
    lab.patch("pod/db-1/status", &json!({"status": {"message": "written since restamp listed it"}}));
    proxy.release();

    let is_eviction = |request: &Value| request["objectRef"]["subresource"] == "eviction";
    let first = wait_for("an eviction", || lab.requests().into_iter().find(is_eviction).ok_or_else(String::new));
    assert_eq!(first["responseStatus"]["code"], 201, "the budget has {}", lab.get(BUDGET)["status"]);
    lab.await_values(&db, DB, &["new", "old"]);
    lab.delete(BUDGET);
    lab.expect(&db, 0);
}

fn a_budget_that_keeps_unready_pods_is_explained() {
    let lab = lab();
    let web = start(&lab, deployment("web"));
    for pod in lab.pods_on(&web, DB, "old") {
        lab.crash_containers(&pod);
    }
    budget(&lab, 0);
    rotate(&lab);
    let event = lab.await_event(&web, "RestartWaiting");
    assert!(event.contains("unhealthyPodEvictionPolicy") && !event.contains("just now"), "{event}");
    assert_eq!(lab.values(&web, DB), ["old"; 2]);

    lab.patch(BUDGET, &json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}));
    lab.expect(&web, 0);
}

fn a_tenth_of_the_pods_go_at_a_time() {
    let (lab, replicas, at_a_time) = (lab(), 20, 2);
    let web = start(&lab, deployment("web").replicas(replicas.try_into().unwrap()));
    let fewest = lab.fewest_ready(|| {
        lab.while_no_pod_gets_ready(|| {
            rotate(&lab);
            wait_for("the first replacements", || match lab.history(&web).len() - replicas {
                so_far if so_far < at_a_time => Err(format!("{so_far} of {at_a_time}")),
                _ => Ok(()),
            });
            lab.barrier();
            assert_eq!(lab.evicted().len(), at_a_time);
        });
        wait_until("every replacement", || lab.history(&web).len() >= 2 * replicas);
        lab.expect(&web, 0);
    });
    assert_eq!((replicas - fewest, lab.history(&web).len()), (at_a_time, 2 * replicas));
}

fn start_on_delete(lab: &Lab, in_place: &str) -> String {
    lab.set(APP, "good");
    lab.set(DB, "old");
    let manifest = stateful_set("db").replicas(3).spec(&json!({"updateStrategy": {"type": "OnDelete"}}));
    lab.deploy(&manifest.auto().pinned().set("in-place", in_place).reads(APP).reads(DB))
}

/// Returns once the StatefulSet would give it to a new pod.
fn change_pinned_config(lab: &Lab, db: &str, value: &str) {
    let revision = || lab.get(db)["status"]["updateRevision"].take();
    let before = revision();
    lab.set(APP, value);
    wait_until("a revision with the new pin", || revision() != before);
}

fn break_a_rotation_and_set(mended: &str) {
    let lab = lab();
    let db = start_on_delete(&lab, "secret/*");
    lab.while_no_pod_gets_ready(|| {
        rotate(&lab);
        lab.await_values(&db, DB, &["new", "old", "old"]);
        change_pinned_config(&lab, &db, BROKEN);
        // The rotation evicts the pod that is not ready again, since it has an older snapshot now.
        lab.await_values(&db, APP, &[BROKEN, "good", "good"]);
    });
    await_next_second();
    change_pinned_config(&lab, &db, mended);

    lab.await_values(&db, DB, &["new"; 3]);
    lab.await_values(&db, APP, &[mended; 3]);
    assert_eq!(lab.evicted(), ["db-2", "db-2", "db-2", "db-1", "db-0"]);
    lab.await_state(&db, "current");
}

fn a_rotation_goes_on_once_broken_pinned_config_is_reverted() {
    break_a_rotation_and_set("good");
}

fn a_rotation_goes_on_once_broken_pinned_config_is_fixed() {
    break_a_rotation_and_set("better");
}

fn a_rotation_waits_while_a_pinned_change_awaits_deletion() {
    let lab = lab();
    let db = start_on_delete(&lab, "true");
    change_pinned_config(&lab, &db, "untried");
    lab.await_state(&db, "awaiting-deletion");
    rotate(&lab);
    let is_held = || lab.mark(&db, "pending").is_some_and(|pending| pending.contains("during-rollout"));
    wait_until("restamp to act", || is_held() || lab.history(&db).len() > 3);
    lab.barrier();
    assert_eq!(lab.values(&db, APP), ["good"; 3]);
    assert!(is_held() && lab.evicted().is_empty());

    lab.set(APP, "good");
    lab.await_values(&db, DB, &["new"; 3]);
    assert!(lab.history(&db).iter().all(|pod| pod.config[APP]["value"] == "good"));
}
