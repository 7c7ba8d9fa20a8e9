//! Promise 1: a change to followed data ends in a restart, or in a visible reason why not.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use serde_json::json;

use crate::{
    harness::{
        await_next_second,
        manifest::{Manifest, daemon_set, deployment, rollout, source, stateful_set},
        process::free_port,
        restamp::Restamp,
        wait_until,
    },
    stage::{SHARED, lab, private},
};

scenarios![[
    every_kind_rolls_once_and_says_why,
    binary_data_counts,
    a_source_deleted_and_created_again_rolls_only_for_new_data,
    a_missing_source_that_is_not_followed_holds_the_restart_too,
    a_missing_key_that_is_not_followed_holds_the_restart_too,
    an_optional_or_named_source_that_comes_or_goes_rolls,
    a_pattern_match_rolls_when_it_changes_or_comes_back_changed,
    a_second_writer_that_never_stops_loses_no_restart,
    a_refused_write_is_reported_and_tried_again,
    a_record_of_a_newer_version_is_left_alone_and_reported,
    changes_during_an_outage_are_caught_up_after_kill_9,
    an_unreachable_webhook_is_made_up_for_by_the_controller,
    kube_system_works_without_the_webhook,
    sync_in_kube_system_promises_no_sync,
    adopting_a_workload_that_may_be_stale_warns,
    orphaned_pods_go_however_their_config_has_changed,
    orphaned_pods_stay_until_their_source_is_back,
]];

fn every_kind_rolls_once_and_says_why() {
    let lab = lab();
    lab.put("secret/db", &[("user", "app"), ("password", "1")]);
    let kinds = [deployment("a"), stateful_set("b"), daemon_set("c"), rollout("d")];
    let workloads = kinds.map(|manifest| lab.deploy(&manifest.auto().reads("secret/db")));
    lab.barrier();

    lab.put("secret/db", &[("user", "app"), ("password", "2")]);
    lab.expect_all(&workloads.each_ref().map(|workload| (workload.as_str(), 1)));
    for workload in &workloads {
        lab.await_event(workload, "RestartCompleted");
        let events = [
            "Normal Restarted: secret/db changed (key password); rolling the pods",
            "Normal RestartCompleted: the restart for secret/db has reached every pod",
        ];
        assert_eq!(lab.events(workload), events);
    }
    let log = SHARED.restamp.process.log();
    let is_ours = |line: &&str| {
        line.contains(&format!("\"{}\"", lab.namespace)) && line.contains("secret/db changed (key password)")
    };
    assert_eq!(log.lines().filter(is_ours).count(), 4);
}

fn binary_data_counts() {
    let lab = lab();
    let blob = |bytes| source("configmap/blob", &[]).merged(&json!({"binaryData": {"blob": bytes}}));
    lab.apply(&blob("AAEC"));
    let web = lab.deploy(&deployment("web").auto().mounts(json!({"configMap": {"name": "blob"}})));
    lab.apply(&blob("AAED"));
    lab.expect(&web, 1);
}

fn a_source_deleted_and_created_again_rolls_only_for_new_data() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));

    for (value, rollouts) in [("1", 0), ("2", 1)] {
        lab.delete("secret/db");
        lab.await_mark(&web, "pending", "blocked: new pods cannot start while secret/db does not exist");
        lab.await_event(&web, "Warning Blocked: new pods cannot start while secret/db does not exist");
        lab.expect_only(&web, 0);
        lab.set("secret/db", value);
        lab.expect(&web, rollouts);
        assert_eq!(lab.mark(&web, "pending"), None);
    }
}

fn a_missing_source_that_is_not_followed_holds_the_restart_too() {
    let lab = lab();
    lab.set("configmap/app", "1");
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").set("sources", "cm/app").reads("configmap/app").reads("secret/db"));

    lab.delete("secret/db");
    lab.barrier();
    lab.set("configmap/app", "2");
    lab.await_mark(&web, "pending", "secret/db does not exist");
    lab.expect_only(&web, 0);
    lab.set("secret/db", "1");
    lab.expect(&web, 1);
}

fn a_missing_key_that_is_not_followed_holds_the_restart_too() {
    let lab = lab();
    lab.set("configmap/app", "1");
    lab.set("secret/db", "1");
    let web = deployment("web").set("sources", "cm/app").reads("configmap/app").reads_key("secret/db", "value");
    let web = lab.deploy(&web.spec(&json!({"strategy": {"type": "Recreate"}})));
    let pods = lab.pod_uids(&web);

    lab.put("secret/db", &[("renamed", "1")]);
    lab.set("configmap/app", "2");
    lab.await_mark(&web, "pending", "blocked: new pods cannot start while secret/db lacks key value");
    lab.expect_only(&web, 0);
    assert_eq!(lab.pod_uids(&web), pods);
    lab.set("secret/db", "1");
    lab.expect(&web, 1);
}

fn an_optional_or_named_source_that_comes_or_goes_rolls() {
    let lab = lab();
    let optional = lab.deploy(&deployment("optional").auto().may_read("secret/extra"));
    let named = lab.deploy(&deployment("named").set("sources", "secret/extra"));
    lab.barrier();

    lab.set("secret/extra", "1");
    lab.expect_all(&[(&optional, 1), (&named, 1)]);
    assert_eq!(lab.values(&named, "secret/extra"), ["1", "1"]);
    lab.await_event(&named, "secret/extra was created");

    lab.delete("secret/extra");
    lab.expect_all(&[(&optional, 2), (&named, 2)]);
    lab.await_event(&named, "secret/extra was deleted");
}

fn a_pattern_match_rolls_when_it_changes_or_comes_back_changed() {
    let lab = lab();
    let web = lab.deploy(&deployment("web").set("sources", "secret/db-*"));
    lab.set("secret/db-main", "1");
    lab.await_mark(&web, "applied", "secret/db-main");
    lab.expect(&web, 0);

    lab.set("secret/db-main", "2");
    lab.expect(&web, 1);
    lab.delete("secret/db-main");
    lab.expect(&web, 1);
    lab.set("secret/db-main", "3");
    lab.expect(&web, 2);
    assert_eq!(lab.values(&web, "secret/db-main"), ["3", "3"]);
}

fn a_second_writer_that_never_stops_loses_no_restart() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifests: Vec<Manifest> =
        (0..20).map(|n| deployment(&format!("web-{n}")).replicas(1).auto().reads("secret/db")).collect();
    let workloads: Vec<_> = manifests.iter().map(|manifest| lab.deploy(manifest)).collect();
    let before: Vec<_> = workloads.iter().map(|workload| lab.stamp(workload)).collect();

    let (stop, writes) = (AtomicBool::new(false), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for busy in &workloads[..2] {
            scope.spawn(|| {
                while !stop.load(Relaxed) && writes.load(Relaxed) < 50_000 {
                    lab.patch(busy, &json!({"metadata": {"labels": {"n": writes.fetch_add(1, Relaxed).to_string()}}}));
                }
            });
        }
        wait_until("the writers to get going", || writes.load(Relaxed) > 10);
        lab.set("secret/db", "2");
        let stamped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until("every stamp to move", || {
                workloads.iter().zip(&before).all(|(workload, old)| lab.stamp(workload) != *old)
            });
        }));
        stop.store(true, Relaxed);
        assert!(stamped.is_ok() && writes.load(Relaxed) < 50_000, "the restarts had to wait for the writers to stop");
    });
    lab.expect_all(&workloads.iter().map(|workload| (workload.as_str(), 1)).collect::<Vec<_>>());
}

fn a_refused_write_is_reported_and_tried_again() {
    let lab = lab();
    lab.set("secret/db", "1");
    let [locked, free] = ["locked", "free"].map(|name| lab.deploy(&deployment(name).auto().reads("secret/db")));
    lab.patch(&locked, &json!({"metadata": {"labels": {"locked": lab.namespace}}}));
    let probe = json!({"spec": {"template": {"metadata": {"labels": {"probe": "x"}}}}});
    lab.refuse_updates(
        "locked",
        "apps",
        "deployments",
        "object.spec.template == oldObject.spec.template",
        (&locked, &probe),
    );

    lab.set("secret/db", "2");
    lab.expect(&free, 1);
    assert!(lab.await_event(&locked, "Warning Failed").contains("change freeze"));
    lab.patch(&locked, &json!({"metadata": {"labels": {"locked": null}}}));
    lab.expect(&locked, 1);
}

fn a_record_of_a_newer_version_is_left_alone_and_reported() {
    let lab = lab();
    lab.set("secret/db", "1");
    let record = r#"{"v":2,"novel":true}"#;
    let web = lab.deploy(&deployment("web").auto().set("applied", record).reads("secret/db"));
    lab.set("secret/db", "2");
    lab.await_event(&web, "restamp.dev/applied has version 2");
    lab.expect_only(&web, 0);

    lab.replace(&deployment("web").auto().reads("secret/db").image("app:2")).warns("upgrade restamp");
    assert_eq!(lab.mark(&web, "applied").as_deref(), Some(record));
}

fn changes_during_an_outage_are_caught_up_after_kill_9() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    let [edited, recreated, untouched, reverted] = ["edited", "recreated", "untouched", "reverted"].map(|name| {
        lab.set(&format!("secret/{name}"), "1");
        lab.deploy(&deployment(name).auto().reads(&format!("secret/{name}")))
    });

    restamp.process.kill();
    lab.set("secret/edited", "2");
    lab.delete("secret/recreated");
    lab.set("secret/recreated", "2");
    lab.set("secret/reverted", "2");
    lab.set("secret/reverted", "1");
    let _restamp = lab.start(&[]);
    lab.expect_all(&[(&edited, 1), (&recreated, 1), (&untouched, 0), (&reverted, 0)]);
    lab.await_event(&edited, "Restarted: secret/edited changed");
}

fn an_unreachable_webhook_is_made_up_for_by_the_controller() {
    let lab = private();
    let nowhere = format!("--admission-url=https://127.0.0.1:{}", free_port());
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&nowhere]);
    restamp.await_ready();
    lab.set("secret/db", "1");
    let workloads = [deployment("web"), rollout("api")].map(|manifest| lab.deploy(&manifest.auto().reads("secret/db")));
    lab.expect_all(&[(&workloads[0], 0), (&workloads[1], 0)]);

    lab.set("secret/db", "2");
    lab.expect_all(&[(&workloads[0], 1), (&workloads[1], 1)]);
    lab.await_event(&workloads[0], "Warning WebhookBypassed");
    for workload in &workloads {
        assert_eq!(lab.events(workload).iter().filter(|event| event.contains("Restarted")).count(), 1, "{workload}");
    }
    // Each of the two barriers has restarted its own Deployment for a Secret too.
    let counted = || restamp.metric(r#"restamp_restarts_total{cause="secret",via="fallback"}"#);
    wait_until("the last barrier's restart to be counted", || counted() >= 4.0);
    assert_eq!((counted(), restamp.metric(r#"restamp_restarts_total{cause="secret""#)), (4.0, 4.0));
}

fn kube_system_works_without_the_webhook() {
    let lab = crate::harness::lab::Lab::named(&SHARED.plane, "kube-system");
    lab.set("configmap/dns", "1");
    let dns = lab.deploy(&deployment("dns").auto().reads("configmap/dns"));
    assert_eq!(lab.stamp(&dns), None);
    lab.await_mark(&dns, "applied", "");
    lab.set("configmap/dns", "2");
    lab.expect(&dns, 1);
}

fn sync_in_kube_system_promises_no_sync() {
    let cluster = private();
    let (_restamp, lab) = (cluster.start(&[]), crate::harness::lab::Lab::named(&cluster.plane, "kube-system"));
    lab.set("configmap/dns", "1");
    let dns = lab.deploy(&deployment("dns").auto().set("trigger", "sync").reads("configmap/dns"));
    lab.await_mark(&dns, "applied", "");
    lab.set("configmap/dns", "2");
    assert!(lab.await_mark(&dns, "pending", "").contains("misconfigured: the sync trigger needs restamp's webhook"));
    lab.restamp(&["approve", &dns]).ok();
    lab.expect(&dns, 1);
    lab.delete("configmap/dns");
}

fn adopting_a_workload_that_may_be_stale_warns() {
    let lab = lab();
    lab.set("secret/db", "1");
    lab.set("secret/old", "1");
    let [stale, fine] = [("stale", "secret/db"), ("fine", "secret/old")]
        .map(|(name, source)| lab.deploy(&deployment(name).reads(source)));
    await_next_second();
    lab.set("secret/db", "2");

    lab.annotate(&stale, "auto", "true");
    lab.annotate(&fine, "auto", "true");
    lab.await_event(
        &stale,
        "Warning MayBeStale: restamp.dev/applied is missing, and secret/db was written after the newest revision",
    );
    lab.expect_only(&stale, 0);
    assert_eq!(lab.events(&fine), [""; 0]);
}

fn orphaned_pods_go_however_their_config_has_changed() {
    let lab = lab();
    let plain = |value| source("secret/plain", &[]).merged(&json!({"data": null, "stringData": {"value": value}}));
    lab.apply(&plain("1"));
    lab.set("secret/optional", "1");
    let manifests = [
        (stateful_set("a").auto().reads("secret/plain"), "secret/plain"),
        (stateful_set("b").auto().may_read("secret/optional"), "secret/optional"),
    ];
    for (manifest, _) in &manifests {
        lab.kubectl(&["delete", &lab.deploy(manifest), "--cascade=orphan"]).ok();
    }
    await_next_second();
    lab.apply(&plain("2"));
    lab.delete("secret/optional");
    for (manifest, source) in &manifests {
        lab.create(manifest).warns(&format!("the orphaned pods will be replaced, since {source} may have changed"));
        lab.expect(&manifest.id(), 1);
    }
}

/// As when a directory is deleted and applied again, with the workload's file before the Secret's.
fn orphaned_pods_stay_until_their_source_is_back() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifest = stateful_set("db").auto().reads("secret/db");
    let db = lab.deploy(&manifest);
    let pods = lab.pod_uids(&db);
    lab.kubectl(&["delete", &db, "secret/db", "--cascade=orphan"]).ok();
    lab.create(&manifest).warns("they are replaced once new pods can start");
    lab.await_mark(&db, "pending", "blocked");
    lab.await_running(&db);
    assert_eq!(lab.pod_uids(&db), pods);
    lab.set("secret/db", "2");
    lab.expect(&db, 1);
}
