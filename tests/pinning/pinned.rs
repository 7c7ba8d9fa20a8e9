//! Promise 8: a pod reads the config of its own revision, and an undo brings the old config back.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::harness::{
    api::{JSON, collection},
    await_next_second, chart,
    control_plane::ControlPlane,
    kubelet::{self, BROKEN},
    lab::{Lab, pins_in},
    manifest::{Manifest, cron_job, daemon_set, deployment, referrer, rollout, source, stateful_set},
    restamp::{Restamp, give_admissions_time},
    rollouts, text, wait_for, wait_until,
};

scenarios![needs &["helm4"] => [
    every_kind_goes_back_by_an_undo,
    a_pod_reads_its_own_revision_at_every_site_whenever_it_starts,
    workloads_that_share_a_source_go_forward_and_back_alone,
    a_rotation_is_delivered_without_the_rejected_config,
    rejected_config_comes_in_only_by_a_new_approval,
    turning_pin_on_or_off_is_one_rollout_under_the_usual_holds,
    an_undo_of_a_rotation_under_way_rolls_again_only_for_pods_that_missed_it,
    an_undo_of_a_release_that_lacked_a_source_does_the_same,
    so_does_an_undo_that_moves_no_pin,
    a_pinned_change_is_always_a_new_revision,
    a_release_that_adds_or_drops_a_source_is_one_rollout,
    a_change_after_an_undo_of_an_image_is_no_undo,
    an_undo_names_the_source_that_its_revision_did_not_pin,
    a_rotation_in_place_brings_no_pinned_change_to_pods_that_were_spared,
    a_stateful_set_that_bad_config_has_wedged_goes_back,
    a_missing_source_blocks_no_pod_and_an_absent_one_stays_absent,
    a_secret_is_pinned_only_by_name,
    what_cannot_be_pinned_gets_a_warning,
    a_pinned_restart_reads_its_source_twice_and_copies_it_once,
    the_snapshots_are_those_of_the_retained_revisions,
    the_command_line_shows_and_takes_back_pinned_config,
]];

pub const APP: &str = "configmap/app";
pub const WEB: &str = "deployment/web";

/// Snapshots go so soon here that any test would notice one that went too early.
static CLUSTER: LazyLock<(Arc<ControlPlane>, Restamp)> = LazyLock::new(|| {
    let plane = Arc::new(ControlPlane::start());
    rollouts::start_stand_in(&plane);
    let restarts = json!({"stormBrake": false, "stageCopies": false});
    let rendered = chart::render(&json!({"pin": {"secrets": true, "snapshotGrace": "3s"}, "restarts": restarts}));
    plane.api.apply("", chart::find(&rendered, "ClusterRole"), "harness").ok();
    let restamp = Restamp::start(&plane, &chart::flags(&rendered));
    give_admissions_time(&plane);
    (plane, restamp)
});

/// A namespace in which `configmap/app` is "good".
pub fn lab() -> Lab {
    let lab = Lab::beside_others(&CLUSTER.0);
    lab.set(APP, "good");
    lab
}

pub fn web() -> Manifest {
    deployment("web").pinned().reads(APP)
}

impl Lab {
    /// Every pod has read `value` of `configmap/app`, and the rollout is over.
    #[track_caller]
    pub fn await_all_on(&self, what: &str, value: &str) {
        wait_for(&format!("every pod of {what} to run {value:?}"), || {
            let (pods, values) = (self.running(what)?.len(), self.values(what, APP));
            if values == vec![value; pods] { Ok(()) } else { Err(format!("{values:?}")) }
        });
    }

    /// Sets `configmap/app`, and waits until that has reached every pod.
    #[track_caller]
    pub fn roll(&self, what: &str, value: &str) {
        self.set(APP, value);
        self.await_all_on(what, value);
    }

    /// Returns the hash that the hold publishes.
    #[track_caller]
    pub fn await_rolled_back(&self, holder: &str) -> String {
        self.await_mark(holder, "pending", "rolled-back").split(' ').next().unwrap().to_owned()
    }
}

fn every_kind_goes_back_by_an_undo() {
    let lab = lab();
    let target = deployment("api").replicas(0).pinned().reads(APP);
    lab.create(&target);
    let built_in =
        [deployment("web"), stateful_set("db"), daemon_set("agent")].map(|it| lab.deploy(&it.pinned().reads(APP)));
    let rollouts = [rollout("inline").pinned().reads(APP), referrer("api", &target)].map(|it| lab.deploy(&it));
    let all = || built_in.iter().chain(&rollouts);
    let expect = |rollouts| lab.expect_all(&all().map(|what| (what.as_str(), rollouts)).collect::<Vec<_>>());
    expect(0);
    assert_eq!(lab.snapshots().len(), 1, "they share one");
    lab.set(APP, "bad");
    expect(1);

    for what in &built_in {
        assert_eq!(lab.kubectl(&["rollout", "undo", what]).stderr, "");
    }
    for what in &rollouts {
        assert!(lab.restamp(&["undo", what, "--wait"]).ok().contains("every pod is back"));
    }
    all().for_each(|what| lab.await_all_on(what, "good"));
    for what in all() {
        wait_until("the hold", || lab.await_state(what, "held")["pending"]["hold"] == "rolled-back");
        assert_eq!(lab.revisions(what).len(), 2, "{what} has gone back to its first revision");
        lab.await_event(what, "RolledBack: the pods go back to an earlier snapshot of configmap/app");
    }

    // A revert of the source ends the hold, and replaces no pod.
    let pods: Vec<_> = all().map(|what| lab.pod_uids(what)).collect();
    lab.set(APP, "good");
    expect(2);
    assert_eq!(all().map(|what| lab.pod_uids(what)).collect::<Vec<_>>(), pods);
    all().for_each(|what| drop(lab.await_state(what, "current")));

    // It has changed since, so the same content is a change like any other.
    lab.set(APP, "bad");
    expect(3);
    for what in &built_in {
        lab.restamp(&["undo", what, "--to-revision=3", "--wait"]).ok();
        assert!(lab.values(what, APP).iter().all(|value| value == "good"));
    }
}

fn a_pod_reads_its_own_revision_at_every_site_whenever_it_starts() {
    let lab = lab();
    let labelled = json!({"metadata": {"labels": {"team": "a"}, "annotations": {"replicate-to": "all"}}, "binaryData": {"logo": "AP8="}});
    lab.patch(APP, &labelled);
    let init =
        json!({"initContainers": [{"name": "init", "image": "app:1", "envFrom": [{"configMapRef": {"name": "app"}}]}]});
    let manifest = (web().reads_key(APP, "value").pod_spec(&init).mounts(json!({"configMap": {"name": "app"}})))
        .mounts(json!({"projected": {"sources": [{"configMap": {"name": "app"}}]}}))
        .set("trigger", "manual");

    let url = format!("{}?dryRun=All", collection(&lab.namespace, &manifest.0));
    let named = pins_in(&lab.plane.api.send("POST", &url, JSON, &manifest.0).ok().body["spec"]["template"]);
    assert_eq!(lab.snapshots(), [""; 0], "a dry run creates nothing");
    assert_eq!(lab.create(&manifest).warnings, [""; 0]);
    lab.await_running(WEB);
    assert_eq!((lab.pins(WEB), lab.snapshots()), (named.clone(), named.clone()));
    let snapshot = lab.get(&named[0]);
    assert_eq!(
        [&snapshot["data"], &snapshot["binaryData"], &snapshot["immutable"]],
        [&json!({"value": "good"}), &labelled["binaryData"], &json!(true)]
    );
    assert!(
        !["team", "replicate-to", "ownerReferences"].iter().any(|it| snapshot["metadata"].to_string().contains(it))
    );

    let sites = |spec: &Value, name: &str| spec.to_string().matches(&format!(r#""name":"{name}"}}"#)).count();
    let (pod, template) = (lab.pods(WEB)[0]["spec"].clone(), lab.get(WEB)["spec"]["template"]["spec"].clone());
    assert_eq!((sites(&pod, text(&snapshot["metadata"]["name"])), sites(&pod, "app")), (5, 0));
    assert!(!template.to_string().contains("restamp-"), "{template}");

    lab.set(APP, "bad");
    lab.await_mark(WEB, "pending", "awaiting-approval");
    let before = lab.requests().len();
    lab.scale(WEB, 3);
    lab.delete_pod_on(WEB, APP, "good");
    lab.await_values(WEB, APP, &["good"; 3]);
    let reads = lab.requests().split_off(before).into_iter().filter(|it| it["objectRef"]["resource"] == "configmaps");
    assert_eq!(reads.count(), 0, "pod admission asks the API server nothing");

    // No pod has read the bad config, so its revert has no strays.
    let pods = lab.pod_uids(WEB);
    lab.set(APP, "good");
    lab.await_no_mark(WEB, "pending");
    lab.replace(&manifest.replicas(3));
    lab.expect(WEB, 0);
    assert_eq!((lab.pod_uids(WEB), lab.pins(WEB)), (pods, named));
}

fn workloads_that_share_a_source_go_forward_and_back_alone() {
    let lab = lab();
    lab.put(APP, &[("value", "good"), ("unread", "1")]);
    let [one, other] = ["one", "other"].map(|name| lab.deploy(&deployment(name).pinned().reads_key(APP, "value")));
    lab.put(APP, &[("value", "good"), ("unread", "2")]);
    lab.expect_all(&[(&one, 0), (&other, 0)]);

    lab.set(APP, "bad");
    lab.expect_all(&[(&one, 1), (&other, 1)]);
    lab.kubectl(&["rollout", "undo", &one]).ok();
    lab.await_all_on(&one, "good");
    lab.await_rolled_back(&one);
    lab.await_state(&other, "current");
    assert_eq!(lab.values(&other, APP), ["bad"; 2]);

    lab.set(APP, "better");
    lab.expect_all(&[(&one, 3), (&other, 2)]);
    lab.restamp(&["undo", &other, "--to-revision", "1", "--wait"]).ok();
    assert_eq!([lab.values(&one, APP), lab.values(&other, APP)], [["better"; 2], ["good"; 2]]);
    // A second undo goes elsewhere, and what the source has stays out.
    lab.restamp(&["undo", &other, "--to-revision", "2", "--wait"]).ok();
    lab.await_rolled_back(&other);
    lab.expect_only(&other, 4);
    assert_eq!(lab.values(&other, APP), ["bad"; 2]);
}

fn a_rotation_is_delivered_without_the_rejected_config() {
    let lab = lab();
    lab.set("secret/db", "1");
    let rolls = lab.deploy(&web().auto().reads("secret/db"));
    let in_place =
        lab.deploy(&stateful_set("db").pinned().auto().reads(APP).reads("secret/db").set("in-place", "secret/db"));
    lab.set(APP, "bad");
    for what in [&rolls, &in_place] {
        lab.await_all_on(what, "bad");
        lab.kubectl(&["rollout", "undo", what]).ok();
        lab.await_all_on(what, "good");
        lab.await_rolled_back(what);
    }
    lab.set("secret/db", "2");
    lab.restamp(&["wait", "secret/db", "--timeout=90s"]).ok();
    for (what, rollouts) in [(&rolls, 3), (&in_place, 2)] {
        assert_eq!([lab.values(what, "secret/db"), lab.values(what, APP)], [["2"; 2], ["good"; 2]]);
        lab.await_rolled_back(what);
        lab.expect_only(what, rollouts);
    }

    // Nor does taking the annotation off let it in.
    lab.annotate(&rolls, "pin", None);
    lab.expect_only(&rolls, 3);
    assert_eq!(lab.values(&rolls, APP), ["good"; 2]);

    // The pods of an undo read a password that was held, which then needs no restart of its own.
    lab.freeze("true");
    lab.set("secret/db", "3");
    lab.await_mark(&rolls, "pending", "freeze");
    await_next_second();
    lab.restamp(&["undo", &rolls, "--to-revision=3", "--wait"]).ok();
    lab.await_event(&rolls, "RestartNotNeeded");
    lab.freeze(None);
    lab.expect_only(&rolls, 4);
    assert_eq!([lab.values(&rolls, "secret/db"), lab.values(&rolls, APP)], [["3"; 2], ["good"; 2]]);
}

fn rejected_config_comes_in_only_by_a_new_approval() {
    let lab = lab();
    let manifest = web().set("trigger", "manual");
    lab.deploy(&manifest);
    lab.set(APP, "bad");
    let mut hashes = vec![lab.await_mark(WEB, "pending", "approval").split(' ').next().unwrap().to_owned()];
    for rollouts in [2, 4] {
        assert!(lab.restamp(&["approve", WEB, "--wait"]).ok().contains("restarted"));
        lab.await_all_on(WEB, "bad");
        lab.restamp(&["undo", WEB, "--wait"]).ok();
        let hash = lab.await_rolled_back(WEB);
        assert!(!hashes.contains(&hash), "an earlier approval would lift it");
        hashes.push(hash);
        lab.annotate(WEB, "approved", hashes[0].as_str());
        lab.apply(&manifest);
        lab.expect_only(WEB, rollouts);
        assert_eq!(lab.values(WEB, APP), ["good"; 2]);
    }
    assert!(lab.restamp(&["approve", "--all"]).stderr.contains("would deliver the config that was rolled back"));

    lab.apply(&manifest.clone().image("app:2")).warns("the pods keep the earlier configmap/app");
    lab.await_all_on(WEB, "good");
    lab.await_event(
        WEB,
        "Warning RejectedConfigDeployed: the change to configmap/app that was undone is being rolled out again",
    );

    // An undo of an image alone lets no held change in.
    lab.apply(&manifest.image("app:3"));
    lab.await_running(WEB);
    lab.set(APP, "unapproved");
    lab.await_mark(WEB, "pending", "awaiting-approval");
    lab.kubectl(&["rollout", "undo", WEB]).ok();
    lab.expect_only(WEB, 7);
    lab.await_all_on(WEB, "good");
    lab.await_state(WEB, "awaiting-approval");
}

fn turning_pin_on_or_off_is_one_rollout_under_the_usual_holds() {
    let lab = lab();
    lab.deploy(&deployment("web").reads(APP));
    lab.freeze("true");
    lab.annotate(WEB, "pin", "true");
    lab.await_mark(WEB, "pending", "configmap/app is being pinned | freeze");
    assert_eq!((lab.rollouts(WEB), lab.snapshots().len()), (0, 0));
    lab.freeze(None);
    lab.expect(WEB, 1);
    assert!(lab.pods(WEB).iter().all(|pod| kubelet::snapshots(pod).len() == 1));

    lab.restamp(&["undo", WEB]).fails_with(&["revision 1 is from before pinning"]);
    assert!(
        lab.kubectl(&["rollout", "undo", WEB, "--dry-run=server"]).stderr.contains("the config is not rolled back")
    );

    // That was its only opt-in, and its pods must not stay on a snapshot that nothing follows.
    lab.annotate(WEB, "pin", None);
    lab.expect(WEB, 2);
    assert!(lab.pods(WEB).iter().all(|pod| !pod.to_string().contains("restamp.dev/pin")));
    lab.await_no_mark(WEB, "applied");
}

fn an_undo_of_a_rotation_under_way_rolls_again_only_for_pods_that_missed_it() {
    let lab = lab();
    lab.set("secret/db", "1");
    let [far, near] =
        ["far", "near"].map(|it| lab.deploy(&deployment(it).pinned().auto().reads(APP).reads("secret/db")));
    lab.set(APP, "better");
    lab.expect_all(&[(&far, 1), (&near, 1)]);
    lab.freeze("true");
    lab.barrier();
    await_next_second();
    lab.set(APP, BROKEN);
    lab.set("secret/db", "2");
    await_next_second();
    lab.barrier();
    lab.freeze(None);
    for what in [&far, &near] {
        lab.await_values(what, APP, &["better", "better", BROKEN]);
    }

    undo_far_and_near(&lab, &far, &near);
}

/// While a source is missing, restamp keeps no times of changes.
fn an_undo_of_a_release_that_lacked_a_source_does_the_same() {
    let lab = lab();
    ["secret/db", "secret/tls"].iter().for_each(|secret| lab.set(secret, "1"));
    let manifests =
        ["far", "near"].map(|it| deployment(it).pinned().auto().reads(APP).reads("secret/db").reads("secret/tls"));
    let [far, near] = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    lab.set(APP, "better");
    lab.expect_all(&[(&far, 1), (&near, 1)]);
    await_next_second();
    lab.delete("secret/tls");
    lab.barrier();
    lab.set(APP, BROKEN);
    lab.set("secret/db", "2");
    manifests.into_iter().for_each(|manifest| drop(lab.apply(&manifest.image("app:2"))));
    lab.set("secret/tls", "1");
    for what in [&far, &near] {
        lab.await_values(what, APP, &["better", "better", BROKEN]);
    }
    lab.barrier();
    await_next_second();
    undo_far_and_near(&lab, &far, &near);
}

/// The first revision has no pods, and the second has two that read the old password.
fn undo_far_and_near(lab: &Lab, far: &str, near: &str) {
    lab.kubectl(&["rollout", "undo", far, "--to-revision=1"]).ok();
    lab.kubectl(&["rollout", "undo", near]).ok();
    for (what, config, rollouts) in [(far, "good", 3), (near, "better", 4)] {
        lab.await_values(what, "secret/db", &["2"; 2]);
        lab.await_all_on(what, config);
        lab.expect_only(what, rollouts);
    }
    assert_eq!(lab.evicted(), [""; 0]);
}

fn so_does_an_undo_that_moves_no_pin() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&web().auto().reads("secret/db"));
    await_next_second();
    lab.set("secret/db", BROKEN);
    lab.await_values(&web, "secret/db", &["1", "1", BROKEN]);
    let serving = lab.pods_on(&web, "secret/db", "1");

    lab.kubectl(&["rollout", "undo", &web]).ok();
    wait_until("restamp to act", || lab.revisions(&web).len() == 3 || !lab.evicted().is_empty());
    lab.barrier();
    assert_eq!((lab.evicted().len(), lab.pods_on(&web, "secret/db", "1")), (0, serving));
    lab.set("secret/db", "2");
    lab.await_values(&web, "secret/db", &["2"; 2]);
}

fn a_pinned_change_is_always_a_new_revision() {
    let lab = lab();
    let in_place = lab.deploy(&web().set("in-place", "true"));
    let restart_at = lab.deploy(&rollout("api").pinned().reads(APP).set("trigger", "restart-at"));
    lab.freeze("true");
    lab.set(APP, "new");
    lab.await_mark(&restart_at, "pending", "freeze");
    // Neither of these delivers it, since each new pod gets its revision's snapshot.
    let pods = lab.pod_uids(&restart_at);
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 1).unwrap();
    lab.patch(&restart_at, &json!({"spec": {"restartAt": soon}}));
    wait_until("new pods", || {
        lab.running(&restart_at).is_ok() && !lab.pod_uids(&restart_at).iter().any(|it| pods.contains(it))
    });
    lab.kubectl(&["delete", "pods", "-l", "app=web"]).ok();
    lab.await_all_on(&in_place, "good");
    lab.barrier();
    [&in_place, &restart_at].iter().for_each(|what| drop(lab.await_state(what, "held")));

    lab.freeze(None);
    lab.expect_all(&[(&in_place, 1), (&restart_at, 1)]);
    assert_eq!(lab.evicted(), [""; 0]);
}

fn a_release_that_adds_or_drops_a_source_is_one_rollout() {
    let lab = lab();
    let first = deployment("web").pinned().reads_key(APP, "value");
    lab.apply(&first);
    lab.await_running(WEB);
    assert_eq!(lab.record(WEB)["last"], Value::Null, "its first pins are no restart");
    // The snapshot so far lacks the new key.
    lab.put(APP, &[("value", "good"), ("level", "1")]);
    lab.set("configmap/more", "1");
    assert_eq!(lab.apply(&first.clone().reads_key(APP, "level").reads("configmap/more")).warnings, [""; 0]);
    lab.expect(WEB, 1);
    assert_eq!(lab.pins(WEB).len(), 2);

    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_state(WEB, "current");
    lab.apply(&first.image("app:2"));
    lab.expect(WEB, 3);
    assert_eq!((lab.pins(WEB).len(), lab.count_events(WEB, "Warning")), (1, 0));
}

fn an_undo_names_the_source_that_its_revision_did_not_pin() {
    let lab = lab();
    lab.set("configmap/more", "1");
    lab.deploy(&web().reads("configmap/more").set("pin", APP).auto());
    lab.annotate(WEB, "pin", "true");
    lab.expect(WEB, 1);
    lab.freeze("true");

    let undo = lab.kubectl(&["rollout", "undo", WEB]);
    assert!(undo.stderr.contains("configmap/more is not rolled back"), "{undo:?}");
    lab.await_mark(WEB, "pending", "configmap/more is being pinned | freeze");
    assert_eq!((lab.rollouts(WEB), lab.pins(WEB).len()), (2, 1));
}

/// kubectl then owns the record, as after an undo of config that no webhook has seen.
fn a_change_after_an_undo_of_an_image_is_no_undo() {
    let lab = lab();
    lab.deploy(&web());
    for value in ["other", "good"] {
        lab.roll(WEB, value);
    }
    lab.kubectl(&["set", "image", WEB, "app=app:2"]).ok();
    lab.expect(WEB, 3);
    lab.kubectl(&["rollout", "undo", WEB]).ok();
    lab.expect(WEB, 4);
    await_next_second();
    lab.roll(WEB, "other");
    assert_eq!(lab.count_events(WEB, "RolledBack"), 0);
}

fn a_rotation_in_place_brings_no_pinned_change_to_pods_that_were_spared() {
    let lab = lab();
    lab.set("secret/db", "1");
    let deploy = |name, strategy: Value| {
        let manifest = stateful_set(name).pinned().auto().reads(APP).reads("secret/db").set("in-place", "secret/db");
        lab.deploy(&manifest.spec(&json!({"updateStrategy": strategy})))
    };
    let by_hand = deploy("by-hand", json!({"type": "OnDelete"}));
    let partitioned = deploy("partitioned", json!({"rollingUpdate": {"partition": 1}}));
    lab.set(APP, "new");
    [&by_hand, &partitioned].iter().for_each(|what| drop(lab.await_state(what, "awaiting-deletion")));

    lab.set("secret/db", "2");
    lab.await_values(&partitioned, "secret/db", &["2"; 2]);
    assert_eq!(lab.values(&partitioned, APP), ["good", "new"]);
    // Its replacements would be of the new revision.
    lab.await_mark(&by_hand, "pending", "every new pod would also get the change to configmap/app");
    assert_eq!(lab.values(&by_hand, APP), ["good"; 2]);
}

fn a_stateful_set_that_bad_config_has_wedged_goes_back() {
    let lab = lab();
    let db = lab.deploy(&stateful_set("db").pinned().reads(APP));
    let wedge = || {
        lab.set(APP, BROKEN);
        lab.await_values(&db, APP, &[BROKEN, "good"]);
        wait_until("the status to show it", || lab.get(&db)["status"]["readyReplicas"] == 1);
    };
    wedge();
    lab.restamp(&["undo", &db, "--wait", "--timeout=90s"]).ok();
    assert_eq!(lab.values(&db, APP), ["good"; 2]);

    lab.set(APP, "good");
    lab.await_state(&db, "current");
    wedge();
    lab.roll(&db, "good");
    assert_eq!(lab.evicted(), ["db-1"; 2]);
}

fn a_missing_source_blocks_no_pod_and_an_absent_one_stays_absent() {
    let lab = lab();
    lab.set("secret/db", "1");
    lab.deploy(&web().auto().may_read("configmap/extra").reads("secret/db"));
    lab.freeze("true");
    lab.set("configmap/extra", "new");
    lab.await_mark(WEB, "pending", "configmap/extra was created");
    lab.scale(WEB, 3);
    lab.await_values(WEB, "configmap/extra", &[""; 3]);
    lab.freeze(None);
    lab.expect(WEB, 1);

    lab.delete(APP);
    lab.await_mark(WEB, "pending", "pods keep using their pinned snapshot while configmap/app does not exist");
    lab.set("secret/db", "2");
    lab.await_values(WEB, "secret/db", &["2"; 3]);
    lab.await_all_on(WEB, "good");
    lab.set(APP, "good");
    lab.expect(WEB, 2);
    lab.await_state(WEB, "current");
}

fn a_secret_is_pinned_only_by_name() {
    let lab = lab();
    let certificate = |value| {
        source("secret/tls", &[("tls.crt", ""), ("tls.key", ""), ("value", value)])
            .merged(&json!({"type": "kubernetes.io/tls"}))
    };
    lab.apply(&certificate("first-key"));
    let mounts = |manifest: Manifest| manifest.reads(APP).mounts(json!({"secret": {"secretName": "tls"}}));
    let by_name = lab.deploy(&mounts(deployment("named").set("pin", "secret/tls").set("trigger", "manual")));
    lab.deploy(&mounts(deployment("web").pinned()));
    assert!(matches!(&lab.pins(WEB)[..], [only] if only.starts_with("configmap/")));
    let [snapshot] = &lab.pins(&by_name)[..] else { panic!("{:?}", lab.pins(&by_name)) };
    assert_eq!(lab.get(snapshot)["type"], "Opaque");

    lab.apply(&certificate("second-key"));
    lab.await_mark(&by_name, "pending", "awaiting-approval");
    lab.scale(&by_name, 3);
    lab.await_values(&by_name, "secret/tls", &["first-key"; 3]);
    let diff = lab.restamp(&["diff", &by_name]).ok();
    assert!(diff.contains("+++ secret/tls/value") && !diff.contains("tls.crt"), "{diff}");
    let said = format!("{diff}{}{}", CLUSTER.1.process.log(), lab.get(&by_name));
    assert!(!["first-key", "second-key", "Zmlyc3Qta2V5", "c2Vjb25kLWtleQ"].iter().any(|value| said.contains(value)));
}

fn what_cannot_be_pinned_gets_a_warning() {
    let lab = lab();
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "a"}}});
    lab.create(&source("secret/token", &[]).merged(&token));
    lab.set("secret/pull", "1");
    let manifest =
        (deployment("web").reads(APP).reads("secret/token").pod_spec(&json!({"imagePullSecrets": [{"name": "pull"}]})))
            .set("pin", "configmap/app, secret/token, secret/pull")
            .set("ignore", "configmap/app:level");
    let reply = lab.create(&manifest);
    for warning in [
        "configmap/app is not pinned: it or one of its keys is ignored",
        "secret/token is not pinned: Kubernetes or a driver keeps it up to date",
        "secret/pull is not pinned: no variable or volume reads it",
    ] {
        reply.warns(warning);
        lab.await_event(WEB, &format!("Warning NotPinned: {warning}"));
    }
    lab.create(&cron_job("report").pinned().reads(APP)).warns("restamp.dev/pin does nothing on a CronJob");
    lab.expect(WEB, 0);
    assert_eq!(lab.snapshots(), [""; 0]);
}

fn a_pinned_restart_reads_its_source_twice_and_copies_it_once() {
    let lab = lab();
    lab.deploy(&web());
    lab.barrier();
    let before = lab.requests().len();
    lab.set(APP, "better");
    lab.expect(WEB, 1);
    lab.await_values(WEB, APP, &["better"; 2]);

    // Pods may come before the watch has shown the snapshot, and then it is looked for by a list.
    let requests = lab.requests().split_off(before);
    let on_sources = requests.iter().filter(|it| it["objectRef"]["resource"] == "configmaps" && it["verb"] != "list");
    let on_source = on_sources.filter(|it| it["verb"] == "create" || it["objectRef"]["name"] == "app");
    assert_eq!(on_source.map(|it| text(&it["verb"])).collect::<Vec<_>>(), ["get", "get", "create"]);
}

fn the_snapshots_are_those_of_the_retained_revisions() {
    let lab = lab();
    let short_history = |manifest: Manifest, kept| {
        manifest.pinned().set("bake", "0").reads(APP).replicas(1).spec(&json!({"revisionHistoryLimit": kept}))
    };
    let workloads =
        [short_history(deployment("web"), 1), short_history(stateful_set("db"), 2)].map(|it| lab.deploy(&it));
    // A pattern over all ConfigMaps follows no snapshot.
    let all = lab.deploy(&deployment("all").replicas(0).set("sources", "configmap/*"));
    let mut pins = lab.pins(WEB);
    // A copy of a pod has no labels, and keeps its snapshot all the same.
    let copy =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy"}, "spec": lab.pods(WEB)[0]["spec"]});
    lab.create(&Manifest(copy));
    for value in ["2", "3", "4", "5", "6"] {
        lab.set(APP, value);
        workloads.iter().for_each(|what| lab.await_all_on(what, value));
        pins.extend(lab.pins(WEB));
    }
    let await_exactly = |kept: &[usize]| {
        let mut expected: Vec<_> = kept.iter().map(|index| pins[*index].clone()).collect();
        expected.sort();
        wait_for("the snapshots to be collected", || {
            Some(lab.snapshots()).filter(|found| *found == expected).ok_or(format!("{:?}", lab.snapshots()))
        });
    };
    await_exactly(&[0, 3, 4, 5]);
    assert_eq!(lab.record(&all)["sources"].as_object().unwrap().len(), 1);

    // No garbage collector runs here.
    lab.delete("statefulset/db");
    lab.kubectl(&["delete", "controllerrevisions,pods", "-l", "app=db"]).ok();
    lab.delete("pod/copy");
    await_exactly(&[4, 5]);
    lab.delete(WEB);
    lab.kubectl(&["delete", "replicasets,pods", "-l", "app=web"]).ok();
    await_exactly(&[]);
    assert_eq!(lab.get(APP)["data"]["value"], "6");
}

fn the_command_line_shows_and_takes_back_pinned_config() {
    let lab = lab();
    lab.put(APP, &[("value", "good"), ("app.ini", "a=1\nb=2\n")]);
    lab.set("secret/db", "1");
    lab.deploy(&web().auto().reads("secret/db").set("trigger", "manual"));
    let unpinned = lab.deploy(&deployment("plain").replicas(0).auto().reads(APP));
    let (snapshot, reader) = (lab.pins(WEB).remove(0), lab.reader("confined", &["*"]));
    let name = snapshot.trim_start_matches("configmap/");
    assert_eq!(lab.await_state(WEB, "current")["pins"], json!({APP: name}));
    assert!(lab.restamp(&["status", WEB]).ok().contains("configmap/app (pinned), secret/db"));
    assert!(lab.restamp(&["explain", WEB]).ok().contains(&format!("pinned to {name}")));
    assert!(lab.restamp(&["diff", WEB]).stderr.contains("no followed data differs"));
    lab.restamp(&["undo", WEB]).fails_with(&["cannot undo Deployment/web: it has no earlier revision"]);
    lab.restamp(&["undo", &unpinned]).fails_with(&["has no pinned config", "revert the ConfigMap or Secret"]);

    lab.put(APP, &[("value", "good"), ("app.ini", "a=1\nb=3\n")]);
    lab.set("secret/db", "2");
    lab.await_mark(WEB, "pending", "secret/db");
    for diff in [lab.restamp(&["diff", WEB]), lab.restamp_as(&reader, &["diff", WEB])] {
        assert!(diff.stderr.contains("changed, but its old data is kept only with restamp.dev/pin"), "{diff:?}");
        assert!(diff.ok().trim_end().ends_with("+++ configmap/app/app.ini\ttoday\n@@ -1,2 +1,2 @@\n a=1\n-b=2\n+b=3"));
    }
    let older = lab.restamp(&["explain", APP]).ok();
    assert!(older.contains("Older value:  Deployment/web: pods "), "{older}");

    lab.restamp(&["approve", WEB, "--wait"]).ok();
    lab.restamp(&["wait", WEB, APP, "--timeout=90s"]).ok();
    lab.restamp(&["undo", WEB, "--to-revision=7"]).fails_with(&["it has no revision 7; it has 2, 1"]);
    assert_eq!(
        lab.restamp(&["undo", WEB, "--dry-run"]).ok().trim(),
        "Deployment/web: would go back to revision 1, with its configmap/app"
    );
    assert_eq!(lab.rollouts(WEB), 1);
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);
    // Only pinned config goes back.
    assert_eq!((lab.pins(WEB), lab.values(WEB, "secret/db")), (vec![snapshot.clone()], vec!["2".to_owned(); 2]));

    for what in [WEB, APP] {
        lab.restamp(&["wait", what, "--timeout=0"])
            .fails_with(&["held (rolled-back)", "not on the latest config: web-"]);
        lab.restamp_as(&reader, &["wait", what, "--timeout=0"]).fails_with(&["not on the latest config: web-"]);
    }
    let history: Value = serde_json::from_str(&lab.restamp(&["history", WEB, "-ojson"]).ok()).unwrap();
    assert_eq!(history["items"].as_array().unwrap().last().unwrap()["undo"], true, "{history}");
    assert_eq!(
        [&history["revisions"][1]["revision"], &history["revisions"][1]["pins"][APP]],
        [&json!(3), &json!(name)]
    );
    lab.expect_only(WEB, 2);
}
