//! `restamp.dev/in-place`: pods are replaced, and the template stays as its owner wrote it.

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second, chart, items,
        kubelet::{BROKEN, READY_AFTER, is_ready},
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, disruption_budget, stateful_set},
        text,
    },
    stage::{lab, private},
};

scenarios![[
    an_on_delete_stateful_set_goes_one_by_one_across_a_kill,
    each_kind_keeps_its_template,
    a_disruption_budget_is_waited_for_visibly,
    it_stops_at_a_replacement_that_does_not_get_ready,
    a_freeze_stops_it_halfway_and_a_revert_ends_it,
    with_no_right_to_evict_it_says_what_to_do,
], needs &["helm4"] => [the_chart_can_withhold_the_right_to_evict]];

const DB: &str = "secret/db";

fn start(lab: &Lab, manifest: Manifest) -> String {
    lab.set(DB, "old");
    lab.deploy(&manifest.auto().set("in-place", "true").reads(DB))
}

fn an_on_delete_stateful_set_goes_one_by_one_across_a_kill() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    let manifest = stateful_set("db").replicas(4).on_template(READY_AFTER, "2");
    let db =
        start(&lab, manifest.spec(&json!({"updateStrategy": {"type": "OnDelete"}, "podManagementPolicy": "Parallel"})));
    let spec = lab.get(&db)["spec"].clone();
    lab.barrier();

    let fewest = lab.fewest_ready(|| {
        lab.while_no_pod_gets_ready(|| {
            lab.set(DB, "new");
            lab.await_values(&db, DB, &["new", "old", "old", "old"]);
            lab.await_event(&db, "Restarted");
            restamp.process.kill();
        });
        restamp = lab.start(&[]);
        lab.await_event(&db, "RestartCompleted");
    });
    lab.expect(&db, 0);
    assert_eq!((fewest, lab.history(&db).len()), (3, 8));
    assert_eq!(lab.evicted(), ["db-3", "db-2", "db-1", "db-0"]);
    assert_eq!((&lab.get(&db)["spec"], lab.stamp(&db)), (&spec, None));
    assert_eq!(lab.count_events(&db, "Restarted: secret/db changed (key value); evicting the pods a few at a time"), 1);
}

fn each_kind_keeps_its_template() {
    let lab = lab();
    let workloads = [deployment("a"), stateful_set("b"), daemon_set("c")].map(|manifest| start(&lab, manifest));
    lab.set(DB, "new");
    lab.restamp(&["wait", "--all", "--timeout=80s"]).ok();
    // `wait` goes by the pods, and a workload's status may be behind them.
    for (workload, replicas) in workloads.iter().zip([2, 2, 1]) {
        assert_eq!(lab.values(workload, DB), vec!["new"; replicas], "{workload}");
        assert_eq!(lab.pods(workload).iter().map(is_ready).collect::<Vec<_>>(), vec![true; replicas], "{workload}");
    }
    for workload in &workloads {
        lab.await_running(workload);
        assert_eq!((lab.rollouts(workload), lab.stamp(workload)), (0, None));
    }
    assert_eq!(lab.evicted().len(), 5);
}

fn a_disruption_budget_is_waited_for_visibly() {
    let lab = lab();
    let db = start(&lab, stateful_set("db"));
    lab.create(&disruption_budget("db"));
    let allow = |disruptions: u8| {
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": disruptions, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2});
        lab.patch("poddisruptionbudget/db/status", &json!({"status": status}));
    };
    allow(0);
    lab.set(DB, "new");
    let words = "pod db-1 is next, but a PodDisruptionBudget allows no disruption";
    assert!(lab.await_event(&db, "RestartWaiting").contains(words));
    lab.await_mark(&db, "applied", words);
    lab.restamp(&["wait", &db, "--timeout=1s"]).fails_with(&[words, "not on the latest config: db-0, db-1"]);
    assert_eq!(lab.values(&db, DB), ["old"; 2]);

    allow(2);
    lab.expect(&db, 0);
    assert!(lab.requests().iter().all(|request| request["verb"] != "delete"));
}

fn it_stops_at_a_replacement_that_does_not_get_ready() {
    let lab = lab();
    let web = start(&lab, deployment("web").replicas(3).spec(&json!({"progressDeadlineSeconds": 5})));
    lab.set(DB, BROKEN);
    let warning = lab.await_event(&web, "Warning RestartFailed");
    assert!(
        warning.contains(&lab.pods_on(&web, DB, BROKEN)[0]) && warning.contains("revert or fix secret/db"),
        "{warning}"
    );
    lab.restamp(&["wait", &web]).fails_with(&["failed", "waiting cannot help"]);
    assert_eq!(lab.values(&web, DB), [BROKEN, "old", "old"]);

    let spared = lab.pods_on(&web, DB, "old");
    lab.set(DB, "old");
    lab.expect(&web, 0);
    lab.await_state(&web, "current");
    assert!(spared.iter().all(|pod| !lab.evicted().contains(pod)), "{:?}", lab.evicted());
}

fn a_freeze_stops_it_halfway_and_a_revert_ends_it() {
    let lab = lab();
    let web = start(&lab, deployment("web").spec(&json!({"progressDeadlineSeconds": 20})));
    lab.while_no_pod_gets_ready(|| {
        lab.set(DB, "new");
        lab.await_values(&web, DB, &["new", "old"]);
        lab.freeze("true");
    });
    lab.await_mark(&web, "applied", "is next, but Namespace");
    lab.restamp(&["wait", &web, "--timeout=25s"]).fails_with(&["rolling", "gave up after 25s"]);
    assert_eq!(lab.values(&web, DB), ["new", "old"]);

    let replaced = lab.pods_on(&web, DB, "new").remove(0);
    lab.kubectl(&["annotate", "pod", &replaced, "controller.kubernetes.io/pod-deletion-cost=-1"]).ok();
    lab.scale(&web, 1);
    lab.await_values(&web, DB, &["old"]);
    lab.set(DB, "old");
    lab.await_event(&web, "RestartNotNeeded");
    lab.await_state(&web, "current");
    assert!(lab.restamp(&["history", &web]).ok().contains("superseded") && !lab.evicted().contains(&replaced));
    assert_eq!(lab.count_events(&web, "RestartCompleted"), 0);
}

fn with_no_right_to_evict_it_says_what_to_do() {
    let lab = private();
    let cases = [
        (&["pods/eviction"][..], "is not allowed to evict pods"),
        (&["pods", "pods/eviction"], "cannot list its pods"),
    ];
    for (index, (withheld, reason)) in cases.into_iter().enumerate() {
        lab.without_rights(withheld, || {
            let _restamp = lab.start(&[]);
            let db = start(&lab, stateful_set(&format!("db{index}")));
            let web = lab.deploy(&deployment(&format!("web{index}")).auto().reads(DB));
            lab.set(DB, "new");
            lab.expect(&web, 1);
            assert!(lab.await_event(&db, "Warning Held").contains(reason));
            assert_eq!(
                (lab.values(&db, DB), items(&lab.await_state(&db, "held")["oldPods"]).len()),
                (vec!["old".to_owned(); 2], 2)
            );
            if index == 0 {
                await_next_second();
                lab.kubectl(&["delete", "pods", "-lapp=db0"]).ok();
                lab.await_state(&db, "current");
            }
            [db, web].iter().for_each(|workload| lab.delete(workload));
        });
    }
}

fn the_chart_can_withhold_the_right_to_evict() {
    let may_evict = |values: Value| {
        let rules =
            chart::render(&values).iter().flat_map(|object| items(&object["rules"]).to_vec()).collect::<Vec<_>>();
        rules.iter().any(|rule| text(&rule["resources"][0]) == "pods/eviction")
    };
    let cases = [
        json!({}),
        json!({"scope": {"namespaces": ["shop"]}}),
        json!({"rbac": {"evict": false}}),
        json!({"dryRun": true}),
    ];
    assert_eq!(cases.map(may_evict), [true, true, false, false]);
}
