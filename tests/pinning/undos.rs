//! An undo goes to the last good config and stays there, whichever tool makes it and whatever happens next. What needs no
//! API server is in the model's scenes.

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        git::Repository,
        kubelet::{self, BROKEN},
        lab::Lab,
        manifest::{Manifest, deployment, referrer, source, stateful_set},
        process::{Output, run, tool},
        text, wait_for, wait_until,
    },
    pinning::pinned::{APP, WEB, lab, web},
    stage::private,
};

scenarios![
    needs &["helm4"] => [
        restamp_undo_goes_to_the_last_good_config_and_only_once,
        the_usual_undo_keeps_the_old_pods_and_costs_the_webhook_no_list,
        the_last_good_snapshot_outlives_its_revision,
        an_undo_of_an_image_says_so_and_leaves_helm_4_no_conflict,
        a_helm_rollback_past_a_hook_finds_its_revision,
        a_rejection_outlasts_a_switch_an_orphaning_and_a_full_object,
        kubectl_undo_revives_no_setting,
        a_workload_ref_is_pinned_from_its_first_pod_in_either_order,
        flaggers_target_is_not_pinned,
    ],
    [pods_that_start_in_an_outage_do_not_keep_rejected_config],
];

const DB: &str = "secret/db";

impl Lab {
    /// The values of `configmap/app` that the workload's pods have started on, from the `first` pod on.
    pub fn started_on(&self, what: &str, first: usize) -> Vec<String> {
        let mut values: Vec<_> =
            self.history(what).iter().skip(first).map(|it| it.config[APP]["value"].clone()).collect();
        values.dedup();
        values
    }

    fn helm(&self, arguments: &[&str]) -> Output {
        run(self.plane.aim(&mut tool("helm4")).args(["-n", &self.namespace]).args(arguments))
    }
}

fn restamp_undo_goes_to_the_last_good_config_and_only_once() {
    let lab = lab();
    lab.set(DB, "1");
    lab.deploy(&web().auto().reads(DB));
    lab.set(APP, BROKEN);
    lab.await_values(WEB, APP, &[BROKEN, "good", "good"]);
    lab.set(DB, "2");
    wait_until("the rotation", || lab.rollouts(WEB) == 2);
    lab.kubectl(&["rollout", "restart", WEB]).ok();
    wait_until("the restart", || lab.rollouts(WEB) == 3);
    lab.put(APP, &[("value", BROKEN), ("fix", "no")]);
    wait_until("the fix", || lab.rollouts(WEB) == 4);

    let history = lab.restamp(&["history", WEB]).ok();
    let line = |part: &str| history.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("{history}"));
    assert!(line("(last good)").starts_with("1 ") && line("configmap/app (key fix)").starts_with("5 "), "{history}");
    assert!(line("configmap/app (key value)").contains("app:1") && line(DB).starts_with("3 "), "{history}");
    assert!(lab.restamp(&["diff", WEB, "--revision=1"]).ok().contains("-good\n+broken"));
    assert!(!lab.restamp(&["diff", WEB, "--revision=2"]).ok().contains("broken"));

    let undo = lab.restamp(&["undo", WEB, "--wait"]);
    assert!(undo.stderr.contains("secret/db has changed too, and is not pinned"), "{undo:?}");
    assert!(undo.ok().contains("going back to the last good configmap/app"));
    assert_eq!([lab.values(WEB, APP), lab.values(WEB, DB)], [["good"; 2], ["2"; 2]]);
    lab.await_mark(WEB, "pending", "revert or fix keys fix, value of configmap/app");
    lab.await_event(WEB, "every pod is back on the config from before the change to configmap/app");

    let pods = lab.pod_uids(WEB);
    assert!(lab.restamp(&["undo", WEB, "--wait"]).ok().contains("is back on its last good config already"));
    assert!(lab.kubectl(&["rollout", "undo", WEB, "--dry-run=server"]).stderr.contains("content that was undone"));
    assert_eq!(lab.pod_uids(WEB), pods);

    lab.roll(WEB, "better");
    lab.set(DB, BROKEN);
    lab.await_values(WEB, DB, &["2", "2", BROKEN]);
    lab.restamp(&["undo", WEB]).fails_with(&["secret/db, which is not pinned"]);
    assert_eq!(lab.values(WEB, APP), ["better"; 3]);
}

/// The API server would go through the whole namespace's ReplicaSets for each follower of a shared source.
fn the_usual_undo_keeps_the_old_pods_and_costs_the_webhook_no_list() {
    let lab = lab();
    lab.deploy(&web());
    let (pods, template) = (lab.pod_uids(WEB), lab.get(WEB)["spec"]["template"].take());
    lab.set(APP, BROKEN);
    lab.await_values(WEB, APP, &[BROKEN, "good", "good"]);

    let lists = || {
        let is_a_list = |it: &&Value| it["verb"] == "list" && it["objectRef"]["resource"] == "replicasets";
        lab.requests().iter().filter(is_a_list).count()
    };
    let before = lists();
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    assert_eq!((lab.pod_uids(WEB), lab.get(WEB)["spec"]["template"].take()), (pods, template));
    assert_eq!(lists(), before);
}

fn the_last_good_snapshot_outlives_its_revision() {
    let lab = lab();
    lab.deploy(&web().replicas(1).set("bake", "0").spec(&json!({"revisionHistoryLimit": 0})));
    let first = lab.pins(WEB).remove(0);
    for value in ["better", "bad"] {
        lab.roll(WEB, value);
        lab.restamp(&["wait", WEB, "--baked"]).ok();
    }
    wait_until("the old revisions to go", || lab.revisions(WEB).len() == 1);
    // The collector has had as long to take the good one.
    let unused = lab.deploy(&deployment("unused").replicas(0).pinned().reads(APP).may_read("configmap/other"));
    lab.set("configmap/other", "1");
    let last = wait_for("its snapshot", || {
        lab.pins(&unused).into_iter().find(|it| it.contains("other") && !it.ends_with("absent")).ok_or_else(String::new)
    });
    lab.delete(&unused);
    lab.kubectl(&["delete", "replicasets", "-l", "app=unused"]).ok();
    wait_until("the collector", || !lab.snapshots().iter().any(|it| [&first, &last].contains(&it)));

    lab.restamp(&["undo", WEB, "--wait"]).ok();
    assert_eq!(lab.values(WEB, APP), ["better"]);
}

fn an_undo_of_an_image_says_so_and_leaves_helm_4_no_conflict() {
    let (lab, chart) = (lab(), Repository::new());
    lab.delete(APP);
    let upgrade = |config: &str, image: &str| {
        chart.commit(&[web().slow_to_settle().image(image), source(APP, &[("value", config)])]);
        lab.helm(&["upgrade", "--install", "app", chart.0.to_str().unwrap()]).ok();
        lab.await_all_on(WEB, config);
    };
    upgrade("good", "app:1");
    upgrade("bad", "app:2");
    let plan = lab.restamp(&["undo", WEB, "--dry-run"]).ok();
    assert!(plan.contains("container app goes from app:2 back to app:1") && plan.contains("Helm"), "{plan}");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    upgrade("fixed", "app:3");

    let mut pods: Vec<_> =
        lab.history(WEB).iter().map(|it| format!("{} {}", it.image, it.config[APP]["value"])).collect();
    pods.dedup();
    assert_eq!(pods, ["app:1 good", "app:2 bad", "app:1 good", "app:3 fixed"]);
}

fn a_helm_rollback_past_a_hook_finds_its_revision() {
    let (lab, chart) = (lab(), Repository::new());
    let workloads = [WEB, "deployment/plain", "statefulset/db"];
    let upgrade = |config: &str, image: &str| {
        let hook = source(APP, &[("value", config)]).with("helm.sh/hook", "pre-install,pre-upgrade");
        let shapes = [web(), deployment("plain").auto().reads(APP), stateful_set("db").pinned().reads(APP)];
        chart.commit(&[&shapes.map(|it| it.slow_to_settle().image(image))[..], &[hook]].concat());
        lab.helm(&["upgrade", "--install", "app", chart.0.to_str().unwrap()]).ok();
    };
    upgrade("good", "app:1");
    workloads.iter().for_each(|what| lab.await_all_on(what, "good"));
    await_next_second();
    upgrade(BROKEN, "app:2");
    wait_until("the upgrade to stall", || workloads.iter().all(|it| lab.values(it, APP).contains(&BROKEN.to_owned())));
    wait_until("the statuses to show it", || workloads.iter().all(|it| lab.get(it)["status"]["updatedReplicas"] == 1));

    lab.helm(&["rollback", "app", "1", "--wait", "--timeout=90s"]).ok();
    for what in workloads {
        lab.await_all_on(what, "good");
        lab.await_rolled_back(what);
        assert_eq!(lab.revisions(what).len(), 2, "{what}");
    }
}

fn a_rejection_outlasts_a_switch_an_orphaning_and_a_full_object() {
    let lab = lab();
    let manifests = [web(), stateful_set("db").pinned().reads(APP), stateful_set("full").pinned().reads(APP)];
    let [web, db, full] = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    lab.set(APP, "bad");
    [&web, &db, &full].iter().for_each(|what| lab.await_all_on(what, "bad"));
    lab.await_event(&full, "RestartCompleted");
    lab.barrier();
    let size = |(key, value): (&String, &Value)| key.len() + text(value).len();
    let used: usize = lab.get(&full)["metadata"]["annotations"].as_object().unwrap().iter().map(size).sum();
    let ballast = |text: Option<String>| json!({"metadata": {"annotations": {"ballast": text}}});
    lab.patch(&full, &ballast(Some("x".repeat((256 << 10) - used - 60))));
    assert!(lab.restamp(&["undo", &full]).ok().contains("going back"));
    for what in [&web, &db] {
        lab.kubectl(&["rollout", "undo", what]).ok();
    }
    [&web, &db, &full].iter().for_each(|what| lab.await_all_on(what, "good"));
    assert_eq!(lab.mark(&full, "applied"), None);
    let before = [&web, &db, &full].map(|what| lab.history(what).len());

    lab.put(APP, &[("value", "bad"), ("theirs", "1")]);
    for (setting, value) in [("enabled", Some("false")), ("enabled", None)] {
        lab.annotate(&web, setting, value);
        lab.barrier();
    }
    lab.annotate(APP, "ignore", "true");
    lab.barrier();
    lab.annotate(APP, "ignore", None);
    for manifest in &manifests[..2] {
        lab.kubectl(&["delete", &manifest.id(), "--cascade=orphan"]).ok();
        lab.create(manifest);
    }
    lab.kubectl(&["set", "image", &full, "app=app:2"]).ok();
    lab.patch(&full, &ballast(None));
    [&web, &db, &full].iter().for_each(|what| drop(lab.await_rolled_back(what)));
    lab.await_all_on(&full, "good");
    lab.barrier();
    assert_eq!([lab.started_on(&web, before[0]), lab.started_on(&db, before[1])], [[""; 0]; 2]);
    assert_eq!(lab.started_on(&full, before[2]), ["good"]);
}

fn kubectl_undo_revives_no_setting() {
    let lab = lab();
    lab.deploy(&deployment("web").auto().reads(APP).set("enabled", "false"));
    lab.annotate(WEB, "enabled", None);
    lab.await_mark(WEB, "applied", "");
    lab.kubectl(&["set", "image", WEB, "app=app:2"]).ok();
    lab.expect(WEB, 1);
    lab.annotate(WEB, "settle", "0s");

    lab.kubectl(&["rollout", "undo", WEB]).ok();
    assert_eq!([lab.mark(WEB, "enabled"), lab.mark(WEB, "settle")], [None, Some("0s".to_owned())]);
    lab.expect(WEB, 2);
    lab.roll(WEB, "new");
}

/// `strategy` is the Rollouts'.
pub fn create_workload_refs_in_either_order(lab: &Lab, strategy: &Value) -> [String; 2] {
    [("first", true), ("second", false)].map(|(name, is_target_first)| {
        let target = deployment(name).replicas(0).reads(APP);
        let rollout = referrer(name, &target).pinned().spec(&json!({"strategy": strategy}));
        let in_order: [&Manifest; 2] = if is_target_first { [&target, &rollout] } else { [&rollout, &target] };
        in_order.iter().for_each(|manifest| assert_eq!(lab.create(manifest).warnings, [""; 0]));
        rollout.id()
    })
}

pub fn expect_one_pinned_revision(lab: &Lab, rollouts: &[String]) {
    lab.expect_all(&rollouts.iter().map(|what| (what.as_str(), 0)).collect::<Vec<_>>());
    for what in rollouts {
        assert!(lab.pods(what).iter().all(|pod| kubelet::snapshots(pod).len() == 1), "{what}");
        assert_eq!(lab.history(what).len(), 2, "{what}");
    }
}

fn a_workload_ref_is_pinned_from_its_first_pod_in_either_order() {
    let lab = lab();
    expect_one_pinned_revision(&lab, &create_workload_refs_in_either_order(&lab, &json!({"canary": {}})));
}

fn flaggers_target_is_not_pinned() {
    let lab = lab();
    lab.deploy(&web().replicas(0).set("trigger", "manual"));
    let canary =
        json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "web", "uid": "1", "controller": true});
    lab.create(&deployment("web-primary").replicas(0).merged(&json!({"metadata": {"ownerReferences": [canary]}})));
    lab.expect_only(WEB, 0);

    // Flagger sees the change too, and scales its target up.
    lab.set(APP, "new");
    lab.await_event(WEB, "Flagger's canary has to read what Flagger will promote");
    lab.scale(WEB, 1);
    lab.await_all_on(WEB, "new");
    assert_eq!(lab.pins(WEB), [""; 0]);
}

fn pods_that_start_in_an_outage_do_not_keep_rejected_config() {
    let lab = private();
    let mut restamp = lab.start(&["--storm-brake=false"]);
    lab.set(APP, "good");
    lab.deploy(&web());
    lab.roll(WEB, "bad");
    lab.restamp(&["undo", WEB, "--wait"]).ok();
    lab.await_rolled_back(WEB);

    restamp.process.kill();
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["bad", "good", "good"]);
    let stray = lab.pods_on(WEB, APP, "bad");
    lab.set(APP, "good");
    let _restamp = lab.start(&["--storm-brake=false"]);
    lab.await_values(WEB, APP, &["good"; 3]);
    lab.await_event(WEB, &format!("Warning StrayPods: pod {} read configmap/app directly", stray[0]));
    lab.await_state(WEB, "current");
    lab.expect(WEB, 2);
    assert_eq!(lab.evicted(), stray);
}
