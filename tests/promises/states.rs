//! Promise 7: `current` is true, and every other state says why. Also `history`, and what `status` selects.

use std::{collections::BTreeSet, ops::Range};

use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        await_next_second,
        control_plane::{RESTAMP_USER, SYSTEM},
        items,
        kubelet::BROKEN,
        lab::Lab,
        manifest::{Manifest, cron_job, deployment, stateful_set},
        process::unique,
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
    a_rollout_that_cannot_go_on_says_why,
    status_selects_by_name_label_source_and_time,
    requests_do_not_grow_with_the_workloads,
    a_csi_rotation_shows_before_restamp_acts,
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

    // restamp soon vouches for the write, so a look that comes too late needs another.
    wait_until("a write that the tenant cannot judge", || {
        lab.put(DB, &[("value", "2"), ("unread", &unique("value"))]);
        told().starts_with("unknown: secret/db has been written since")
    });
    assert_eq!(lab.status(&web)["state"], "current");
    lab.restamp_as(&tenant, &["wait", DB, "--timeout=80s"]).ok();
    lab.expect(&web, 1);

    lab.annotate(&web, "trigger", "manual");
    lab.patch("configmap/app", &json!({"data": {"value": null}}));
    lab.restamp_as(&tenant, &["wait", "configmap/app", "--timeout=0"]).fails_with(&["gave up"]);
    lab.put("configmap/app", &[("value", "1")]);
    lab.await_state(&web, "current");

    lab.reader("tenant", &["deployments", "replicasets", "pods", "configmaps"]);
    assert!(told().starts_with("unknown: you are not allowed to read secret/db"), "{}", told());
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

/// What each of these commands asks the API server, as the user `confined`.
fn requests<const N: usize>(lab: &Lab, commands: [&[&str]; N]) -> [Vec<String>; N] {
    commands.map(|arguments| {
        let before = lab.plane.audit("confined").len();
        lab.restamp_as(&lab.plane.kubeconfig("confined"), arguments).ok();
        // The log is written just after the answer, and a survey ends with the pods.
        let asked = || -> Vec<_> {
            lab.plane.audit("confined")[before..].iter().map(|entry| text(&entry["requestURI"]).to_owned()).collect()
        };
        wait_until("the audit log", || asked().iter().any(|uri| uri.contains("/pods?")));
        asked()
    })
}

/// The names of the Secrets that a request brings with their values. Lists of metadata have no selector.
fn secrets_brought_by(lab: &Lab, uri: &str) -> Vec<String> {
    let name = |secret: &Value| text(&secret["metadata"]["name"]).to_owned();
    match uri {
        _ if uri.contains("/secrets/") && !uri.contains(SYSTEM) => vec![name(&lab.plane.api.get(uri).body)],
        _ if uri.contains("/secrets?fieldSelector") => lab.plane.api.list(uri).iter().map(name).collect(),
        _ => Vec::new(),
    }
}

/// Other tests get the cluster next.
fn revoke(lab: &Lab, role: &str) {
    lab.plane.api.delete(&format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{role}")).ok();
}

fn csi_volume(class: &str) -> Value {
    json!({"csi": {"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": class}}})
}

fn requests_do_not_grow_with_the_workloads() {
    let lab = private();
    let grants = [("confined", "surveyor", json!(["get", "list"])), (RESTAMP_USER, "pinner", json!(["create"]))];
    for (user, role, verbs) in &grants {
        lab.plane.grant(user, None, role, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]));
    }
    let restamp = lab.start(&["--pin-secrets"]);
    let labs = [Lab::new(&lab.plane), Lab::new(&lab.plane), Lab::new(&lab.plane)];
    let home = &labs[0];
    let add = |lab: &Lab, numbers: Range<u8>| {
        lab.set(DB, "1");
        lab.set("secret/unfollowed", "1");
        for (n, name) in numbers.map(|n| (n, format!("web{n}"))) {
            let [config, secret] = ["configmap", "secret"].map(|kind| format!("{kind}/{name}"));
            [&config, &secret].iter().for_each(|source| lab.set(source, "1"));
            let web =
                deployment(&name).replicas(0).auto().reads(DB).reads(&config).reads(&secret).mounts(csi_volume(&name));
            lab.create(&if n % 2 == 0 { web.set("pin", &format!("{config},{secret}")) } else { web });
        }
    };
    let ask = || requests(home, [&["status", "-A"], &["status"], &["explain", DB]]);
    let brought = |asked: &[Vec<String>]| -> BTreeSet<_> {
        asked.iter().flatten().flat_map(|uri| secrets_brought_by(home, uri)).collect()
    };
    let counts = |asked: &[Vec<String>; 3]| asked.each_ref().map(Vec::len);

    add(home, 0..2);
    assert_eq!(home.pins("deployment/web0").len(), 2);
    let few = ask();
    labs.iter().for_each(|lab| add(lab, 2..6));
    let many = ask();
    assert_eq!(counts(&many), counts(&few), "{many:#?}");
    assert_eq!(brought(&many), BTreeSet::new());
    let namespace = format!("/api/v1/namespaces/{}", home.namespace);
    assert_eq!(many[2].iter().filter(|uri| uri.split('?').next() == Some(&namespace)).count(), 1);

    // Nobody renews a witness now, so each of these has to be read.
    drop(restamp);
    labs.iter().for_each(|lab| (2..6).for_each(|n| lab.set(&format!("secret/web{n}"), "2")));
    let changed = ask();
    assert_eq!(counts(&changed), counts(&few).map(|count| count + 1), "{changed:#?}");
    assert!(brought(&changed).contains("web5") && !brought(&changed).contains("unfollowed"));
    assert_eq!(
        ["web1", "web2", "web3"].map(|it| home.status(&format!("deployment/{it}"))["state"] == "current"),
        [true, false, false]
    );

    // No selector has room for all of these names, and one has for those of a namespace.
    for (index, lab) in labs.iter().enumerate() {
        (0..7).for_each(|n| lab.set(&format!("secret/unfollowed{index}{n}{}", "x".repeat(200)), "1"));
    }
    let crowded = requests(home, [&["status", "-A"]]);
    assert_eq!(crowded[0].len(), few[0].len() + labs.len(), "{crowded:#?}");
    assert!(brought(&crowded).iter().all(|name| !name.starts_with("unfollowed")));

    labs.iter().for_each(|lab| drop(lab.plane.api.delete(&lab.path("secret"))));
    grants.iter().for_each(|(_, role, _)| revoke(&lab, role));
}

/// A survey of many lists the pods' reports, and one of a single workload fetches them as restamp does.
/// So does a reader who may not list the classes.
fn a_csi_rotation_shows_before_restamp_acts() {
    const CSI: &str = "secrets-store.csi.x-k8s.io/v1";
    let (lab, kinds) = (private(), ["SecretProviderClass", "SecretProviderClassPodStatus"]);
    kinds.iter().for_each(|kind| lab.plane.define(CSI, kind, &json!({})));
    let rules = json!([{"apiGroups": ["secrets-store.csi.x-k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    lab.plane.grant(RESTAMP_USER, None, "csi", &rules);
    let report = |version: &str| {
        let status = json!({"secretProviderClassName": "vault", "objects": [{"id": "password", "version": version}]});
        lab.apply(&Manifest(json!({"apiVersion": CSI, "kind": kinds[1], "metadata": {"name": "a"}, "status": status})));
    };
    report("1");
    let restamp = lab.start(&["--enable-csi-integration"]);
    let web = lab.deploy(&deployment("web").auto().mounts(csi_volume("vault")));
    let get_alone = json!([{"apiGroups": ["*"], "resources": ["secretproviderclasses"], "verbs": ["get"]}]);
    lab.plane.grant("tenant", Some(&lab.namespace), "classes", &get_alone);
    let key = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    lab.plane.grant("tenant", Some(SYSTEM), "key", &key);
    let listed = ["deployments", "replicasets", "pods", "secrets", "configmaps", "secretproviderclasspodstatuses"];
    let (admin, tenant) = (lab.plane.kubeconfig("admin"), lab.reader("tenant", &listed));
    let are = |state| {
        for (user, arguments) in [(&admin, &["status"][..]), (&admin, &["status", &web]), (&tenant, &["status"])] {
            let table = lab.restamp_as(user, arguments).ok();
            assert!(table.contains("secretproviderclass/vault") && table.contains(state), "{table}");
        }
    };
    are("current");
    drop(restamp);
    report("2");
    are("settling");
    revoke(&lab, "csi");
    lab.plane.api.delete(&path(SYSTEM, "rolebinding/key")).ok();
}

fn history_has_each_restart_with_its_outcome() {
    let lab = lab();
    lab.set(DB, "1");
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").auto().reads(DB).reads("configmap/app"));
    assert!(lab.restamp(&["history", &web]).stderr.contains("no record of restarting Deployment/web"));
    lab.set(DB, "2");
    lab.expect(&web, 1);
    lab.patch(&web, &json!({"spec": {"progressDeadlineSeconds": 8}}));
    lab.set("configmap/app", BROKEN);
    assert!(lab.await_event(&web, "Warning RestartFailed").contains("configmap/app"));
    lab.set("configmap/app", "3");
    lab.expect(&web, 3);

    let table = lab.restamp(&["history", &web]).ok();
    let rows: Vec<_> =
        table.lines().skip(1).map(|row| row.split_whitespace().skip(5).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        [
            "- release replaced",
            "secret/db rollout completed",
            "configmap/app rollout failed",
            "configmap/app rollout completed"
        ]
    );
    assert_eq!(lab.count_events(&web, "RestartFailed"), 1);
}
