//! Pinned config under bad input and faults: no write and no pod is denied, and no pod is left waiting for a snapshot.

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::{
    harness::{
        RUNTIME,
        api::{Api, JSON, collection, location, path},
        await_next_second,
        control_plane::{RESTAMP_USER, SYSTEM},
        documents, kubelet,
        lab::Lab,
        manifest::{Manifest, deployment, source, stateful_set},
        process::{project, run, tool},
        proxy::{Fault, Proxy},
        restamp::{Restamp, await_webhook},
        text, wait_for, wait_until,
    },
    pinning::pinned::{APP, WEB, lab, web},
    stage::private,
};

scenarios![
    needs &["helm4"] => [
        a_quota_leaves_a_source_unpinned_until_there_is_room,
        config_that_went_out_unpinned_can_be_taken_back,
        a_source_that_was_restored_from_a_snapshot_is_a_source,
        a_deleted_snapshot_is_made_again_or_done_without,
        the_largest_source_with_the_longest_name_is_pinned,
        pins_that_are_edited_or_copied_stop_nothing,
        a_restored_backup_stays_rolled_back,
        restamp_may_create_and_delete_nothing_but_snapshots,
        the_policy_fails_no_write_of_others_for_an_unknown_namespace,
        an_admission_policy_is_rendered_only_where_it_is_safe_and_confines_as_well,
    ],
    [
        a_lost_key_restarts_nothing_and_lets_nothing_in,
        with_no_replica_pods_start_unpinned_and_are_replaced_later,
        an_unpinned_pod_is_named_even_if_the_record_is_lost,
        a_kill_between_a_snapshot_and_its_stamp_loses_nothing,
        without_the_webhook_or_the_rights_restarts_go_on_unpinned,
        after_an_uninstall_new_pods_read_the_sources,
        a_snapshot_that_cannot_be_checked_stays_in_a_pod_that_came_with_it,
    ],
];

const PINS: &str = "restamp.dev/pins";

fn is_pinned(pod: &Value) -> bool {
    !kubelet::snapshots(pod).is_empty()
}

/// As a backup has it.
fn exported(object: &Value) -> Manifest {
    let generated = json!({"namespace": null, "uid": null, "resourceVersion": null, "creationTimestamp": null});
    Manifest(object.clone()).merged(&json!({"metadata": generated, "status": null}))
}

/// No controller counts for a quota here, so its status is set by hand.
fn fill_quota(lab: &Lab) {
    let full = json!({"count/configmaps": "1"});
    lab.create(&Manifest(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": full}}),
    ));
    lab.patch("resourcequota/full/status", &json!({"status": {"hard": full, "used": full}}));
    let url = lab.path("configmap?dryRun=All");
    wait_until("the quota to bite", || {
        !lab.plane.api.send("POST", &url, JSON, &source("configmap/more", &[]).0).is_ok()
    });
}

fn a_quota_leaves_a_source_unpinned_until_there_is_room() {
    let lab = lab();
    lab.deploy(&web());
    fill_quota(&lab);
    lab.set(APP, "new");
    lab.await_event(WEB, "Warning NotPinned: configmap/app is not pinned: cannot create configmaps");
    lab.create(&deployment("late").pinned().reads(APP)).warns("exceeded quota");
    [WEB, "deployment/late"].iter().for_each(|what| lab.await_all_on(what, "new"));
    assert!(!lab.pods(WEB).iter().any(is_pinned));
    assert!(lab.restamp(&["status", WEB]).stderr.contains("configmap/app is not pinned"));

    lab.delete("resourcequota/full");
    lab.expect_all(&[(WEB, 2), ("deployment/late", 1)]);
    assert!(lab.pods(WEB).iter().all(is_pinned));
    assert_eq!(lab.count_events(WEB, "NotPinned"), 1);
}

fn config_that_went_out_unpinned_can_be_taken_back() {
    let lab = lab();
    lab.deploy(&web());
    fill_quota(&lab);
    lab.roll(WEB, "bad");
    assert!(lab.restamp(&["history", WEB]).ok().contains("1 (last good)"));
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);
    assert_eq!((lab.values(WEB, APP), lab.rollouts(WEB)), (vec!["good".to_owned(); 2], 2));
    lab.await_event(WEB, "RolledBack");
}

fn a_source_that_was_restored_from_a_snapshot_is_a_source() {
    let lab = lab();
    lab.deploy(&web());
    let first = lab.pins(WEB).remove(0);
    lab.roll(WEB, "bad");
    lab.delete(APP);
    lab.create(&exported(&lab.get(&first)).merged(&json!({"metadata": {"name": "app"}})));
    lab.await_all_on(WEB, "good");
    assert_eq!(lab.pins(WEB), [first]);

    lab.delete(WEB);
    lab.kubectl(&["delete", "replicasets,pods", "-l", "app=web"]).ok();
    wait_until("the snapshots to be collected", || lab.snapshots() == [APP]);
    assert!(lab.restamp(&["cleanup", "--snapshots-only=configmaps"]).stderr.contains("there is no snapshot"));
}

fn a_deleted_snapshot_is_made_again_or_done_without() {
    let lab = lab();
    lab.deploy(&web().set("trigger", "manual"));
    let snapshots = lab.pins(WEB);
    lab.delete(&snapshots[0]);
    wait_until("the snapshot to be back", || lab.snapshots() == snapshots);
    assert_eq!(lab.get(&snapshots[0])["data"], json!({"value": "good"}));

    lab.set(APP, "new");
    lab.await_mark(WEB, "pending", "awaiting-approval");
    // A pod that has been admitted, and has yet to start when the snapshot goes.
    let waiting = text(&lab.pods(WEB)[0]["metadata"]["name"]).to_owned();
    lab.patch(
        &format!("pod/{waiting}/status"),
        &json!({"status": {"phase": "Pending", "conditions": [], "containerStatuses": []}}),
    );
    lab.delete(&snapshots[0]);
    lab.await_event(WEB, &format!("Warning SnapshotLost: evicted pod {waiting}"));
    lab.await_event(WEB, "configmap/app is not pinned: its snapshot is gone");
    lab.await_values(WEB, APP, &["good", "new"]);
    assert_eq!(lab.status(WEB)["unpinnedPods"], json!(lab.pods_on(WEB, APP, "new")));
    assert_eq!(lab.evicted(), [waiting]);

    lab.restamp(&["approve", WEB]).ok();
    lab.expect(WEB, 1);
    assert!(lab.pods(WEB).iter().all(is_pinned));
    lab.restamp(&["undo", WEB]).fails_with(&["one of its snapshots may be gone"]);
    assert!(lab.restamp(&["history", WEB]).ok().contains("(gone)"));
    assert!(lab.kubectl(&["rollout", "undo", WEB]).stderr.contains("snapshot of configmap/app is gone"));
    lab.expect(WEB, 1);
}

fn the_largest_source_with_the_longest_name_is_pinned() {
    let lab = lab();
    // The names are cut at a dot, and differ only after that.
    let [one, other] = ["a", "b"].map(|end| format!("configmap/{}.{}{end}", "n".repeat(211), "n".repeat(40)));
    let [first, second] = ["x", "y"].map(|letter| letter.repeat((1 << 20) - "value".len()));
    // A debug build on a busy machine may run out of time on a full source, and only restamp's own write is retried.
    lab.set(&one, "small");
    lab.set(&other, "small");
    lab.deploy(&deployment("web").replicas(1).pinned().reads(&one).reads(&other));
    for value in [&first, &second] {
        lab.set(&one, value);
        wait_until("the new value", || lab.values(WEB, &one) == [value.as_str()]);
        lab.await_running(WEB);
    }
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    assert!(lab.values(WEB, &one) == [first] && lab.values(WEB, &other) == ["small"]);
}

fn pins_that_are_edited_or_copied_stop_nothing() {
    let lab = lab();
    lab.deploy(&web());
    let (live, id) = (lab.get(WEB), "0".repeat(32));
    // It has the name of a snapshot, and is none.
    lab.set(&format!("configmap/restamp-app-{id}"), "forged");
    let pod = |pins: &str| {
        let metadata =
            json!({"generateName": "bare-", "labels": {"restamp.dev/pinned": "true"}, "annotations": {PINS: pins}});
        Manifest(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": live["spec"]["template"]["spec"]}),
        )
    };
    for pins in [
        "nonsense",
        "configmap/app=kube-root-ca.crt",
        "configmap/app=../../x,=,",
        &format!("configmap/app=restamp-app-{id}"),
    ] {
        // The API server's note of who set a field is what shows an edit, and that has whole seconds.
        await_next_second();
        let edit = json!({"spec": {"template": {"metadata": {"annotations": {PINS: pins}}}}});
        lab.patch(WEB, &edit).warns("restamp.dev/pins is managed by restamp");
        let created = lab.create(&pod(pins));
        assert_eq!(created.body["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"], "app");
        created.warns("the pod reads");
    }
    lab.patch(WEB, &json!({"spec": {"template": {"metadata": {"labels": {"restamp.dev/pinned": null}}}}}));
    lab.expect(WEB, 0);
    assert_eq!(lab.get(WEB)["spec"]["template"], live["spec"]["template"]);

    let elsewhere = self::lab();
    elsewhere.set(APP, "theirs");
    elsewhere.create(&exported(&live)).warns("names snapshots that are not in this namespace");
    // A pod from a backup names its snapshot already.
    let running = lab.get(&format!("pod/{}", lab.pods_on(WEB, APP, "good")[0]));
    let restored = exported(&running).merged(&json!({"metadata": {"ownerReferences": null, "labels": {"app": null}}}));
    assert!(!is_pinned(&elsewhere.create(&restored).body));
    elsewhere.expect(WEB, 0);
    assert!(elsewhere.pods(WEB).iter().all(is_pinned) && elsewhere.values(WEB, APP) == ["theirs"; 2]);
}

fn a_restored_backup_stays_rolled_back() {
    let lab = lab();
    lab.deploy(&web());
    lab.roll(WEB, "bad");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);
    let backup: Vec<_> = lab
        .list("configmap?labelSelector=restamp.dev/snapshot")
        .iter()
        .map(|it| exported(it).merged(&json!({"apiVersion": "v1", "kind": "ConfigMap"})))
        .collect();

    // Into another cluster, with another key, and with the usual grace for snapshots that nothing uses yet.
    let restored = private();
    let _restamp = restored.start(&[]);
    restored.set(APP, "bad");
    backup.iter().for_each(|snapshot| drop(restored.create(snapshot)));
    restored.create(&exported(&lab.get(WEB)));
    restored.await_all_on(WEB, "good");
    restored.await_event(WEB, "Rebased");
    restored.expect_only(WEB, 0);
    restored.await_rolled_back(WEB);
    restored.roll(WEB, "better");
}

fn restamp_may_create_and_delete_nothing_but_snapshots() {
    let lab = lab();
    let restamp = Api::from_kubeconfig(&lab.plane.kubeconfig("restamp"));
    assert_confined(&lab, &restamp);
    assert_eq!(restamp.merge(&lab.path(APP), &json!({"data": {"value": "x"}})).status, 403);
}

/// A namespace that has just been created is missing from the API server's cache for an instant. One that is gone
/// stays missing, and takes an admission policy down the same path.
fn the_policy_fails_no_write_of_others_for_an_unknown_namespace() {
    let lab = lab();
    lab.set("secret/db", "1");
    let namespace = path("", &format!("namespace/{}", lab.namespace));
    let released = Manifest(lab.plane.api.delete(&namespace).ok().body).merged(&json!({"spec": {"finalizers": []}}));
    lab.plane.api.send("PUT", &format!("{namespace}/finalize"), JSON, &released.0).ok();
    let cached = format!("{namespace}?resourceVersion=0");
    wait_until("the namespace to go", || lab.plane.api.get(&cached).status == 404);
    [APP, "secret/db"].iter().for_each(|what| lab.delete(what));
}

fn an_admission_policy_is_rendered_only_where_it_is_safe_and_confines_as_well() {
    let lab = private();
    lab.set(APP, "1");
    lab.plane.api.create(SYSTEM, &source("secret/restamp-key", &[]).0).ok();
    let render = |version: &str| {
        let mut helm = tool("helm4");
        helm.args(["template", &lab.namespace, "--namespace", SYSTEM, "--kube-version", version]);
        helm.args(["--show-only=templates/policy.yaml", &format!("--set=fullnameOverride={}", lab.namespace)]);
        documents(&run(helm.arg(project("charts/restamp"))).ok())
    };
    for version in ["1.31.14", "1.32.10-eks-1", "1.33.0-gke.1", "1.33.6", "1.34", "1.34.2+k3s1"] {
        assert_eq!(render(version)[0]["kind"], "ValidatingWebhookConfiguration", "{version}");
    }
    for version in ["1.32.11-eks-1", "1.33.7", "1.34.3-gke.1", "1.35.0+k3s1"] {
        assert_eq!(render(version)[0]["kind"], "ValidatingAdmissionPolicy", "{version}");
    }

    let policy = render("1.35.0");
    policy.iter().for_each(|object| drop(lab.plane.api.create("", object).ok()));
    let account = format!("system:serviceaccount:{SYSTEM}:{}", lab.namespace);
    let mut kubeconfig = Kubeconfig::read_from(lab.plane.kubeconfig("admin")).unwrap();
    let user = kubeconfig.auth_infos[0].auth_info.as_mut().unwrap();
    (user.impersonate, user.impersonate_groups) = (Some(account), Some(vec!["system:masters".to_owned()]));
    let restamp = Api(RUNTIME.block_on(async { kubeconfig.try_into().unwrap() }));
    assert_confined(&lab, &restamp);
    policy.iter().for_each(|object| drop(lab.plane.api.delete(&location("", object)).ok()));
}

fn assert_confined(lab: &Lab, restamp: &Api) {
    lab.set("secret/db", "1");
    let name = format!("restamp-x-{}", "0".repeat(32));
    let snapshot = |kind: &str| {
        source(&format!("{kind}/{name}"), &[])
            .merged(&json!({"immutable": true, "metadata": {"labels": {"restamp.dev/snapshot": "true"}}}))
    };
    let create = |namespace: &str, manifest: &Manifest| {
        restamp.send("POST", &format!("{}?dryRun=All", collection(namespace, &manifest.0)), JSON, &manifest.0)
    };
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "admin"}}});

    wait_until("the policy to take effect", || !create(&lab.namespace, &source("configmap/ordinary", &[])).is_ok());
    let mut refused = vec![
        create(&lab.namespace, &snapshot("secret").merged(&token)),
        create(&lab.namespace, &source("secret/restamp-key", &[])),
        create(SYSTEM, &source("secret/restamp-key", &[]).merged(&token)),
    ];
    for kind in ["configmap", "secret"] {
        create(&lab.namespace, &snapshot(kind)).ok();
        for flaw in [
            json!({"metadata": {"name": "ordinary"}}),
            json!({"metadata": {"labels": null}}),
            json!({"immutable": null}),
        ] {
            refused.push(create(&lab.namespace, &snapshot(kind).merged(&flaw)));
        }
        refused.push(create(SYSTEM, &source(&format!("{kind}/ordinary"), &[])));
    }
    refused.extend(
        [lab.path(APP), lab.path("secret/db"), path(SYSTEM, "secret/restamp-key")].map(|url| restamp.delete(&url)),
    );
    for reply in refused {
        assert!(reply.status == 403 && text(&reply.body["message"]).contains("only snapshots"), "{reply:?}");
    }
}

fn a_lost_key_restarts_nothing_and_lets_nothing_in() {
    let lab = private();
    let mut restamp = lab.start(&["--storm-brake=false"]);
    lab.set(APP, "good");
    lab.set("configmap/other", "1");
    lab.deploy(&web());
    let other = lab.deploy(&deployment("other").pinned().reads("configmap/other"));
    let steady = lab.deploy(&deployment("steady").pinned().reads(APP));
    lab.roll(WEB, "bad");
    lab.await_all_on(&steady, "bad");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);

    restamp.process.kill();
    lab.plane.api.delete(&path(SYSTEM, "secret/restamp-key")).ok();
    // Only a snapshot can show this change.
    lab.set("configmap/other", "2");
    let _restamp = lab.start(&["--storm-brake=false"]);
    lab.expect_all(&[(&other, 1), (&steady, 1)]);
    lab.await_rolled_back(WEB);
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["good"; 3]);
    assert_eq!(lab.rollouts(WEB), 2);
    lab.restamp(&["undo", &other, "--wait"]).ok();
    assert_eq!(lab.values(&other, "configmap/other"), ["1"; 2]);
}

fn with_no_replica_pods_start_unpinned_and_are_replaced_later() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.set("configmap/db", "good");
    lab.deploy(&web());
    let db = lab.deploy(&stateful_set("db").pinned().reads("configmap/db"));
    // An undo of a Deployment brings its old record back too.
    let api = lab.deploy(&deployment("api").pinned().reads("configmap/db"));
    lab.set("configmap/db", "bad");
    lab.expect_all(&[(&db, 1), (&api, 1)]);

    restamp.process.kill();
    lab.set(APP, "passing");
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["good", "good", "passing"]);
    await_next_second();
    lab.set(APP, "good");
    lab.restamp(&["undo", &db]).fails_with(&["restamp's webhook does not answer"]);
    for what in [&db, &api] {
        lab.kubectl(&["rollout", "undo", what]).ok();
        wait_until("the undo", || lab.rollouts(what) == 2 && lab.running(what).is_ok());
    }

    let (row, stray) = (lab.await_state(WEB, "may-be-stale"), json!(lab.pods_on(WEB, APP, "passing")));
    assert_eq!([&row["unpinnedPods"], &row["oldPods"]], [&stray, &stray]);
    let _restamp = lab.start(&[]);
    lab.await_values(WEB, APP, &["good"; 3]);
    lab.await_state(WEB, "current");
    lab.expect(WEB, 0);

    // The undo stands, though no webhook saw it.
    for what in [&db, &api] {
        lab.await_values(what, "configmap/db", &["good"; 2]);
        lab.await_rolled_back(what);
        lab.expect_only(what, 2);
    }
}

fn an_unpinned_pod_is_named_even_if_the_record_is_lost() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web());

    restamp.process.kill();
    lab.set(APP, "new");
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["good", "good", "new"]);
    lab.annotate(WEB, "applied", None);
    assert_eq!(lab.await_state(WEB, "unrecorded")["unpinnedPods"], json!(lab.pods_on(WEB, APP, "new")));
}

fn a_kill_between_a_snapshot_and_its_stamp_loses_nothing() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web().merged(&json!({"metadata": {"labels": {"guarded": lab.namespace}}})));
    let first = lab.pins(WEB);
    // The webhook takes the snapshot, and the write then goes no further.
    let bump = json!({"metadata": {"annotations": {"restamp.dev/requested": "x"}}});
    lab.refuse_updates("guarded", "apps", "deployments", "false", (WEB, &bump));
    for (value, snapshots) in [("never", 2), ("new", 3)] {
        lab.set(APP, value);
        wait_until("the snapshot", || lab.snapshots().len() == snapshots);
    }
    restamp.process.kill();
    assert_eq!(lab.pins(WEB), first);
    lab.allow_updates();

    let _restamp = lab.start(&["--snapshot-grace=2s"]);
    lab.expect(WEB, 1);
    let mut kept = [first, lab.pins(WEB)].concat();
    kept.sort();
    wait_for("the unused snapshot to go", || {
        (lab.snapshots() == kept).then_some(()).ok_or(format!("{:?}", lab.snapshots()))
    });
}

fn without_the_webhook_or_the_rights_restarts_go_on_unpinned() {
    let lab = private();
    lab.set("secret/db", "1");
    let pod_watches = || {
        lab.plane
            .audit(RESTAMP_USER)
            .iter()
            .filter(|it| text(&it["requestURI"]).contains("restamp.dev%2Fpinned"))
            .count()
    };
    let watches = pod_watches();
    let goes_unpinned = |name: &str, flags: &[&str], why: &str| {
        let _restamp = lab.start(flags);
        let source = format!("configmap/{name}");
        lab.set(&source, "1");
        let what = lab.deploy(&deployment(name).replicas(1).pinned().reads(&source));
        lab.await_event(&what, why);
        lab.set(&source, "2");
        lab.expect(&what, 1);
        assert_eq!(lab.pins(&what), [""; 0]);
        let webhooks = lab.plane.api.get(&path("", "mutatingwebhookconfiguration/restamp")).body["webhooks"].take();
        lab.delete(&what);
        lab.uninstall();
        webhooks.as_array().map_or(0, Vec::len)
    };
    let off = "Warning Misconfigured: configmap/off is not pinned: restamp runs with --pin=false";
    assert_eq!(goes_unpinned("off", &["RESTAMP_PIN=false"], off), 1, "no pod reaches the webhook");
    goes_unpinned("alone", &["--webhook=false"], "or with no webhook");
    // The first release's rules are the first of today's.
    let rules = lab.get("clusterrole/restamp")["rules"].as_array().unwrap().clone();
    let released: Vec<_> = rules.into_iter().take_while(|rule| rule["resources"] != json!(["pods"])).collect();
    lab.without_rights(&[], || {
        lab.patch("clusterrole/restamp", &json!({"rules": released}));
        goes_unpinned("old-rbac", &[], "grant that in RBAC");
    });

    let _restamp = lab.start(&[]);
    let secret = deployment("secret").replicas(0).set("pin", "secret/db").reads("secret/db");
    lab.create(&secret).warns("secret/db is not pinned: restamp runs without --pin-secrets");
    // The webhook is not registered for this namespace.
    let system = Lab::named(&lab.plane, "kube-system");
    system.set(APP, "good");
    system.deploy(&web());
    system.await_event(WEB, "configmap/app is not pinned: restamp's webhook does not answer");
    system.expect(WEB, 0);
    system.delete(APP);
    assert_eq!((lab.snapshots().len() + system.snapshots().len(), pod_watches()), (0, watches), "no pod is watched");
}

fn after_an_uninstall_new_pods_read_the_sources() {
    let lab = private();
    let mut restamp = lab.start(&["--storm-brake=false"]);
    lab.set(APP, "first");
    lab.deploy(&web());
    let oldest = lab.pins(WEB).remove(0);
    lab.roll(WEB, "good");
    let good = lab.pins(WEB).remove(0);
    lab.roll(WEB, "bad");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);
    let pods = lab.pod_uids(WEB);

    restamp.process.kill();
    lab.uninstall();
    assert!(lab.restamp(&["cleanup", "--dry-run"]).ok().contains(&format!("would delete {oldest}")));
    lab.restamp(&["cleanup", "--snapshots-only=secrets"]).ok();
    assert_eq!(lab.snapshots().len(), 3);
    let cleanup = lab.restamp(&["cleanup"]);
    assert!(cleanup.stderr.contains("will get the change that was rolled back"), "{cleanup:?}");
    assert!(cleanup.ok().contains(&format!("left {good} in {}: a pod needs it", lab.namespace)));
    assert_eq!((lab.snapshots(), lab.pod_uids(WEB)), (vec![good.clone()], pods));

    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["bad", "good", "good"]);
    lab.scale(WEB, 0);
    lab.await_values(WEB, APP, &[]);
    assert!(lab.restamp(&["cleanup"]).ok().contains(&format!("left {good} in {}: a template names it", lab.namespace)));
}

fn a_snapshot_that_cannot_be_checked_stays_in_a_pod_that_came_with_it() {
    let lab = private();
    let earlier = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web());
    let (good, snapshot) = (lab.get(WEB)["spec"]["template"].take(), lab.pins(WEB).remove(0).replace("configmap/", ""));
    lab.roll(WEB, "bad");
    drop(earlier);

    // A new leader checks the snapshot of an old revision only when that is next used.
    let proxy = Proxy::start(&lab.plane, Fault::None);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_ready();
    await_webhook(&lab.plane);
    proxy.set(Fault::Busy { refusals: u64::MAX, retry_after: 1 });
    let admitted = |name: &str| {
        let mut pod =
            Manifest(good.clone()).merged(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}));
        pod.0["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] = name.into();
        lab.plane.api.send("POST", &lab.path("pod?dryRun=All"), JSON, &pod.0).ok()
    };
    admitted("app").warns("cannot check its snapshot");
    assert!(admitted(&snapshot).body["spec"].to_string().contains(&snapshot));
}
