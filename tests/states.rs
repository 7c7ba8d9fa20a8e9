//! Promise 7: `current` is true, and every other state says why. Also `history`, and what `status` selects.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        await_next_second,
        control_plane::SYSTEM,
        items,
        kubelet::BROKEN,
        manifest::{Manifest, cron_job, deployment, stateful_set},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_tenant_gets_current_where_the_evidence_allows_it,
    a_tenant_is_not_told_current_while_pods_lack_what_they_require,
    a_missing_lease_alone_does_not_prevent_current,
    status_tells_of_a_freeze_and_of_an_absent_source,
    a_doubt_lasts_until_the_pods_are_replaced,
    a_doubt_ends_with_its_pods_or_with_the_next_run,
    pods_that_a_strategy_spares_are_named,
    a_revert_asks_for_no_spared_pod_to_be_deleted,
    a_pod_that_lacks_a_followed_source_is_not_current,
    a_rollout_that_cannot_go_on_says_why,
    status_selects_by_name_label_source_and_time,
    requests_do_not_grow_with_the_workloads,
    history_has_each_restart_with_its_outcome,
]];

const DB: &str = "secret/db";

fn a_tenant_gets_current_where_the_evidence_allows_it() {
    let lab = lab();
    lab.put(DB, &[("value", "1"), ("unread", "1")]);
    lab.put("configmap/app", &[("value", "1"), ("unread", "1")]);
    let web = lab.deploy(&deployment("web").auto().reads_key(DB, "value").reads_key("configmap/app", "value"));
    let tenant = lab.reader("tenant", &["*"]);
    let told = || {
        let report: Value = serde_json::from_str(&lab.restamp_as(&tenant, &["status", "-ojson"]).ok()).unwrap();
        format!("{}: {}", text(&report["items"][0]["state"]), text(&report["items"][0]["reason"]))
    };
    assert_eq!(told(), "current: ");
    lab.put("configmap/app", &[("value", "1"), ("unread", "2")]);
    assert_eq!(told(), "current: ");

    lab.put(DB, &[("value", "2"), ("unread", "1")]);
    lab.restamp_as(&tenant, &["wait", &web, "--timeout=80s"]).ok();
    assert_eq!((lab.values(&web, DB), told()), (vec!["2".to_owned(); 2], "current: ".to_owned()));

    lab.put(DB, &[("value", "2"), ("unread", "2")]);
    assert!(told().starts_with("unknown: secret/db has been written since"), "{}", told());
    assert_eq!(lab.status(&web)["state"], "current");
    lab.restamp_as(&tenant, &["wait", DB, "--timeout=80s"]).ok();
    lab.expect(&web, 1);

    lab.annotate(&web, "trigger", "manual");
    lab.patch("configmap/app", &json!({"data": {"value": null}}));
    lab.restamp_as(&tenant, &["wait", "configmap/app", "--timeout=0"]).fails_with(&["gave up"]);
    lab.put("configmap/app", &[("value", "1")]);
    lab.await_state(&web, "current");

    lab.reader("tenant", &["deployments", "replicasets", "pods", "configmaps"]);
    assert!(told().starts_with("unknown: you may not read secret/db"), "{}", told());
}

fn a_tenant_is_not_told_current_while_pods_lack_what_they_require() {
    let lab = private();
    let restamp = lab.start(&["--leader-elect"]);
    lab.set(DB, "1");
    lab.put("configmap/app", &[("other", "1")]);
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    let tenant = lab.reader("tenant", &["*"]);

    // With the Lease in other hands, the webhook records what is missing, and no controller writes the hold.
    lab.plane.api.merge(&path(SYSTEM, "lease/restamp"), &json!({"spec": {"holderIdentity": "another"}})).ok();
    wait_until("the controller to stop", || !restamp.leads());
    lab.delete(DB);
    lab.patch(&web, &json!({"spec": {"paused": true, "template": {"metadata": {"labels": {"release": "2"}}}}}));
    lab.create(&deployment("new").auto().reads_key("configmap/app", "value"));
    for (what, why) in [(&*web, "secret/db does not exist"), ("deployment/new", "configmap/app lacks key value")] {
        let report: Value = lab.restamp_as(&tenant, &["status", what, "-ojson"]).ok().parse().unwrap();
        assert!(report["items"][0]["state"] != "current" && report.to_string().contains(why), "{report}");
    }
}

fn a_missing_lease_alone_does_not_prevent_current() {
    let lab = private();
    let restamp = lab.start(&[]);
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    let status = lab.restamp(&["status"]);
    assert!(status.stdout.contains("current") && status.stderr.is_empty(), "{status:?}");

    drop(restamp);
    let mut restamp = lab.start(&["--leader-elect=true"]);
    wait_until("the Lease", || restamp.leads());
    restamp.process.kill();
    wait_until("the Lease to run out", || lab.restamp(&["status"]).stderr.contains("restamp is not running"));
    assert_eq!(lab.status(&web)["state"], "current");
    lab.patch(DB, &json!({"data": {"value": null}}));
    assert_eq!(items(&lab.await_state(&web, "stale")["oldPods"]).len(), 2);
}

fn status_tells_of_a_freeze_and_of_an_absent_source() {
    let lab = lab();
    lab.deploy(&deployment("web").set("sources", "secret/bd"));
    lab.freeze("true");
    let remarks = lab.restamp(&["status"]).stderr;
    for part in ["a freeze holds the restarts in", "Deployment/web: follows secret/bd, which does not exist"] {
        assert!(remarks.contains(part), "{remarks}");
    }
}

fn a_doubt_lasts_until_the_pods_are_replaced() {
    let lab = private();
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    await_next_second();
    lab.set(DB, "2");
    let restamp = lab.start(&[]);
    lab.await_event(&web, "MayBeStale");
    drop(restamp);
    let restamp = lab.start(&[]);
    assert_eq!(items(&lab.await_state(&web, "may-be-stale")["oldPods"]).len(), 2);
    wait_until("the metric", || restamp.metric(r#"restamp_workloads{state="may-be-stale"}"#) == 1.0);

    await_next_second();
    lab.kubectl(&["rollout", "restart", &web]).ok();
    lab.expect(&web, 1);
    lab.await_state(&web, "current");
    wait_until("the metric", || restamp.metric(r#"restamp_workloads{state="current"}"#) == 1.0);
}

fn a_doubt_ends_with_its_pods_or_with_the_next_run() {
    let lab = private();
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    lab.create(&cron_job("nightly").auto().set("rerun", "true").reads(DB));
    await_next_second();
    lab.set(DB, "2");
    let restamp = lab.start(&[]);
    let are_in_doubt = |count| {
        wait_until("the metric", || restamp.metric(r#"restamp_workloads{state="may-be-stale"}"#) == count);
    };
    are_in_doubt(2.0);

    await_next_second();
    lab.kubectl(&["delete", "pods", "--all"]).ok();
    are_in_doubt(1.0);
    lab.restamp(&["wait", "--all", "--timeout=80s"]).ok();
    lab.expect(&web, 0);
    lab.patch("cronjob/nightly/status", &json!({"status": {"lastScheduleTime": jiff::Timestamp::now()}}));
    are_in_doubt(0.0);
}

fn on_delete(name: &str) -> Manifest {
    stateful_set(name).auto().spec(&json!({"updateStrategy": {"type": "OnDelete"}}))
}

fn a_revert_asks_for_no_spared_pod_to_be_deleted() {
    let lab = lab();
    lab.set(DB, "1");
    let workloads = ["plain", "in-place"].map(|name| lab.deploy(&on_delete(name).reads(DB)));
    await_next_second();
    lab.set(DB, "2");
    workloads.iter().for_each(|db| drop(lab.await_state(db, "awaiting-deletion")));
    lab.annotate(&workloads[1], "in-place", "true");
    lab.set(DB, "1");
    lab.restamp(&["wait", "--all", "--timeout=80s"]).ok();
    lab.await_event(&workloads[0], "RestartCompleted");
    lab.await_event(&workloads[1], "RestartNotNeeded");
    assert_eq!((workloads.map(|db| lab.count_events(&db, "PodsStay")), lab.evicted()), ([1; 2], vec![]));
}

fn a_pod_that_lacks_a_followed_source_is_not_current() {
    let lab = lab();
    lab.set(DB, "1");
    lab.set("secret/next", "1");
    await_next_second();
    let db = lab.deploy(&on_delete("db").reads(DB));
    lab.replace(&on_delete("db").reads("secret/next"));
    assert_eq!(lab.await_state(&db, "awaiting-deletion")["oldPods"], json!(["db-0", "db-1"]));
}

fn a_rollout_that_cannot_go_on_says_why() {
    let lab = lab();
    lab.set(DB, "1");
    let [paused, wedged] = [deployment("web"), stateful_set("db")].map(|it| lab.deploy(&it.auto().reads(DB)));
    lab.kubectl(&["rollout", "pause", &paused]).ok();
    lab.set(DB, BROKEN);
    lab.await_mark(&paused, "pending", "paused");
    lab.restamp(&["approve", &paused]).ok();
    for (workload, reason) in [(paused, "it is paused"), (wedged, "it waits for pod db-1 to be ready")] {
        wait_until(reason, || text(&lab.await_state(&workload, "rolling")["reason"]).contains(reason));
    }
}

fn pods_that_a_strategy_spares_are_named() {
    let lab = lab();
    lab.set(DB, "1");
    let db = lab.deploy(&on_delete("db").reads(DB));
    lab.set(DB, "2");
    let row = lab.await_state(&db, "awaiting-deletion");
    assert!(text(&row["reason"]).contains("pods db-0, db-1") && !text(&row["reason"]).contains("partition"), "{row}");
}

fn status_selects_by_name_label_source_and_time() {
    let lab = lab();
    for (name, source) in [("api", DB), ("web", "secret/other")] {
        lab.set(source, "1");
        lab.deploy(&deployment(name).auto().reads(source).merged(&json!({"metadata": {"labels": {"team": name}}})));
    }
    lab.set(DB, "2");
    lab.expect("deployment/api", 1);
    let shown = |arguments: &[&str]| {
        let table = lab.restamp(&[&["status"], arguments].concat()).ok();
        table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join(" ")
    };
    let cases: [&[&str]; 5] = [&["deploy/web"], &["-l", "team=web"], &[DB], &["--since=1h"], &["-lteam=none"]];
    assert_eq!(cases.map(shown), ["Deployment/web", "Deployment/web", "Deployment/api", "Deployment/api", ""]);
}

fn requests_do_not_grow_with_the_workloads() {
    let lab = private();
    let _restamp = lab.start(&[]);
    let confined = lab.reader("confined", &["*"]);
    lab.set(DB, "1");
    let requests = |names: std::ops::Range<u8>| {
        for name in names.map(|n| format!("web{n}")) {
            lab.set(&format!("configmap/{name}"), "1");
            lab.create(&deployment(&name).replicas(0).auto().reads(DB).reads(&format!("configmap/{name}")));
        }
        [&["status"][..], &["explain", DB]].map(|arguments| {
            let before = lab.plane.audit("confined").len();
            lab.restamp_as(&confined, arguments).ok();
            // The log is written just after the answer.
            lab.barrier();
            lab.plane.audit("confined").len() - before
        })
    };
    let few = requests(0..2);
    assert_eq!(requests(2..40), few);
    assert!(few.iter().all(|count| (5..30).contains(count)), "{few:?}");
}

fn history_has_each_restart_with_its_outcome() {
    let lab = lab();
    lab.set(DB, "1");
    lab.set("configmap/app", "1");
    let web = lab.deploy(
        &deployment("web").auto().reads(DB).reads("configmap/app").spec(&json!({"progressDeadlineSeconds": 8})),
    );
    assert!(lab.restamp(&["history", &web]).stderr.contains("no record of restarting Deployment/web"));
    lab.set(DB, "2");
    lab.expect(&web, 1);
    lab.set("configmap/app", BROKEN);
    assert!(lab.await_event(&web, "Warning RestartFailed").contains("configmap/app"));
    lab.set("configmap/app", "3");
    lab.expect(&web, 3);

    let table = lab.restamp(&["history", &web]).ok();
    let rows: Vec<_> =
        table.lines().skip(1).map(|row| row.split_whitespace().skip(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        ["secret/db rollout completed", "configmap/app rollout failed", "configmap/app rollout completed"]
    );
    assert_eq!(lab.count_events(&web, "RestartFailed"), 1);
}
