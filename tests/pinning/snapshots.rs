//! A pod gets a snapshot only if that has its keys, holds what its name says, and is still restamp's to move on from.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::JSON,
        await_next_second, kubelet,
        lab::{Lab, pins_in},
        manifest::{Manifest, deployment, replica_set, source, stateful_set},
        restamp::Restamp,
        service::Service,
        text, wait_until,
    },
    pinning::pinned::{APP, WEB, lab, web},
    stage::{Private, private},
};

scenarios![
    needs &["helm4"] => [
        a_pod_that_requires_a_newer_key_reads_the_source,
        a_name_that_was_taken_beforehand_gives_no_pod_false_data,
    ],
    [
        a_pod_that_waits_for_a_key_is_evicted_once,
        pods_that_may_have_read_a_forgery_are_named_and_replaced,
        deleting_a_forgery_hides_none_of_its_readers,
        nor_does_putting_the_true_snapshot_back_while_restamp_is_down,
        nor_does_deleting_one_that_took_the_name_for_an_absent_source,
        a_pod_that_could_start_without_a_deleted_snapshot_is_not_current,
        pods_that_leave_the_scope_are_told_of_and_new_ones_read_the_source,
    ],
];

const MAY_BE_STALE: &str = r#"restamp_workloads{state="may-be-stale"}"#;

fn name(object: &str) -> &str {
    object.split_once('/').unwrap().1
}

/// It looks just like a snapshot.
fn lookalike(snapshot: &str, value: &str) -> Manifest {
    source(snapshot, &[("value", value)])
        .merged(&json!({"immutable": true, "metadata": {"labels": {"restamp.dev/snapshot": "true"}}}))
}

fn bare_pod(template: &Value) -> Manifest {
    let kind = json!({"apiVersion": "v1", "kind": "Pod"});
    Manifest(template.clone())
        .merged(&kind)
        .merged(&json!({"metadata": {"generateName": "bare-", "labels": {"app": null}}}))
}

impl Lab {
    /// Of a pod that has just been created.
    fn read_by(&self, pod: &Value, source: &str) -> Option<String> {
        let started = || self.plane.kubelet.pod(text(&pod["metadata"]["uid"]));
        wait_until("the pod to start", || started().is_some());
        Some(started()?.config.get(source)?["value"].clone())
    }
}

fn a_pod_that_requires_a_newer_key_reads_the_source() {
    let lab = lab();
    lab.deploy(&web().replicas(0).set("trigger", "manual"));
    lab.put(APP, &[("value", "new"), ("newer", "1")]);
    let (template, snapshot) = (lab.get(WEB)["spec"]["template"].take(), lab.pins(WEB).remove(0));
    // As injected, and as a policy or an earlier call leaves it.
    for (named, key, value) in [(APP, "newer", "new"), (&snapshot, "newer", "new"), (APP, "value", "good")] {
        let variable = json!({"name": "KEY", "valueFrom": {"configMapKeyRef": {"name": name(named), "key": key}}});
        let sidecar = json!({"spec": {"initContainers": [{"name": "sidecar", "image": "sidecar", "env": [variable]}]}});
        let created = lab.create(&bare_pod(&template).merged(&sidecar));
        if key == "newer" {
            created.warns("its snapshot lacks");
        }
        assert_eq!(lab.read_by(&created.body, APP).unwrap(), value);
    }
}

fn a_name_that_was_taken_beforehand_gives_no_pod_false_data() {
    let (lab, optional) = (lab(), "configmap/optional");
    let manifest = web().may_read(optional);
    let tried = lab.plane.api.send("POST", &lab.path("deployment?dryRun=All"), JSON, &manifest.0);
    let pins = pins_in(&tried.body["spec"]["template"]);
    lab.create(&lookalike(&pins[0], "false"));
    lab.deploy(&manifest);
    assert_eq!((lab.values(WEB, APP), lab.pins(WEB)), (vec!["good".to_owned(); 2], pins));
    lab.await_event(WEB, "Warning SnapshotForged: the snapshot");

    // The name that stands for an absent source must stay free.
    lab.scale(WEB, 0);
    lab.set("configmap/restamp-optional-absent", "false");
    let stays = "was replaced by an object that restamp did not create; new pods read the original directly until";
    lab.await_event(WEB, &format!("configmap/restamp-optional-absent {stays}"));
    assert_eq!(lab.read_by(&lab.create(&bare_pod(&lab.get(WEB)["spec"]["template"])).body, optional), None);
}

/// A template that names the snapshot stands in for an admission policy.
fn a_pod_that_waits_for_a_key_is_evicted_once() {
    // Behind a Service the registration stays as it is, so the first replacement meets the webhook.
    let (lab, service) = (private(), Service::start());
    let start = || {
        let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&service.flag()]);
        restamp.serve_behind(&service, &lab.plane);
        restamp
    };
    let mut restamp = start();
    lab.set(APP, "good");
    lab.deploy(&web().replicas(1).set("trigger", "manual"));
    let snapshot = lab.pins(WEB).remove(0);
    restamp.process.kill();

    lab.put(APP, &[("value", "new"), ("newer", "1")]);
    let release = Manifest(lab.get(WEB)).reads_key(&snapshot, "newer");
    lab.patch(WEB, &json!({"spec": {"template": release.0["spec"]["template"]}}));
    // The webhook is not registered for this namespace, so each replacement gets the same snapshot.
    let system = Lab::named(&lab.plane, "kube-system");
    system.put(APP, &[("value", "new"), ("newer", "1")]);
    system.create(&lookalike(&snapshot, "good"));
    let marks = json!({"metadata": {"labels": {"restamp.dev/pinned": "true"}}});
    let unreached = replica_set("unreached").replicas(1).reads_key(&snapshot, "newer");
    system.create(
        &unreached
            .on_template("restamp.dev/pins", &format!("{APP}={}", name(&snapshot)))
            .spec(&json!({"template": marks})),
    );
    wait_until("the waiting pods", || lab.pods(WEB).len() == 2 && system.list("pod").len() == 1);

    let restamp = start();
    lab.await_event(WEB, "Warning SnapshotLacksKey: evicted pod");
    lab.await_all_on(WEB, "new");
    restamp.await_log("the pod before it had the same problem");
    assert_eq!(lab.evicted().len(), 1);
    assert!((1..=2).contains(&system.evicted().len()), "{:?}", system.evicted());
    [APP, &snapshot].iter().for_each(|what| system.delete(what));
}

fn a_pod_that_could_start_without_a_deleted_snapshot_is_not_current() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    let lenient = lab.deploy(&deployment("lenient").replicas(1).pinned().may_read(APP));
    lab.deploy(&web());
    lab.await_state(&lenient, "current");
    let (snapshot, pods) = (lab.pins(WEB).remove(0), lab.pods_on(&lenient, APP, "good"));
    restamp.process.kill();

    await_next_second();
    lab.delete(&snapshot);
    lab.restart_containers(&pods[0]);
    lab.await_values(&lenient, APP, &[""]);
    let assert_it_is_named = || {
        let row = lab.status(&lenient);
        assert_eq!((text(&row["state"]), &row["oldPods"]), ("may-be-stale", &json!(pods)), "{row}");
        lab.restamp(&["wait", APP, "--timeout=0"]).fails_with(&["may have started without configmap/app"]);
    };
    assert_it_is_named();

    let _restamp = lab.start(&[]);
    wait_until("the snapshot", || lab.snapshots().contains(&snapshot));
    lab.await_state(WEB, "current");
    assert_it_is_named();

    lab.while_no_pod_gets_ready(|| {
        lab.kubectl(&["rollout", "restart", &lenient]).ok();
        lab.await_state(&lenient, "rolling");
    });
    lab.restamp(&["wait", &lenient]).ok();
    assert_eq!(lab.values(&lenient, APP), ["good"]);
}

fn pods_that_may_have_read_a_forgery_are_named_and_replaced() {
    let lab = private();
    let mut restamp = lab.start(&["--storm-brake=false"]);
    lab.set(APP, "first");
    lab.deploy(&web().replicas(3));
    let (old_template, old) = (lab.get(WEB)["spec"]["template"].take(), lab.pins(WEB).remove(0));
    lab.roll(WEB, "good");
    let (snapshot, reader) = (lab.pins(WEB).remove(0), lab.reader("tenant", &["*"]));
    lab.await_state(WEB, "current");
    restamp.process.kill();

    await_next_second();
    for snapshot in [&snapshot, &old] {
        lab.delete(snapshot);
        lab.create(&lookalike(snapshot, "false"));
    }
    lab.pods_on(WEB, APP, "good")[..2].iter().for_each(|pod| lab.restart_containers(pod));
    let mut readers = lab.pods_on(WEB, APP, "false");
    readers.sort();
    let keyless = lab.restamp_as(&reader, &["status", WEB, "-o", "json"]).stdout;
    assert!(keyless.contains("may have read forged data") && !keyless.contains(r#""current""#), "{keyless}");
    let row = lab.status(WEB);
    assert_eq!((text(&row["state"]), &row["oldPods"]), ("may-be-stale", &json!(readers)));

    let _restamp = lab.while_no_pod_gets_ready(|| {
        let restamp = lab.start(&[]);
        lab.await_event(WEB, "Warning SnapshotForged: evicted pod");
        lab.await_values(WEB, APP, &["false", "good", "good"]);
        // Only its revision's copy of the record tells what the old snapshot held.
        assert_eq!(lab.read_by(&lab.create(&bare_pod(&old_template)).body, APP).unwrap(), "good");
        lab.await_event(
            WEB,
            &format!("{old} was replaced by an object that restamp did not create; restamp has deleted that object"),
        );
        assert_eq!((lab.evicted().len(), restamp.metric(MAY_BE_STALE)), (1, 1.0), "one pod at a time");
        restamp
    });
    lab.await_event(
        WEB,
        &format!("{snapshot} was replaced by an object that restamp did not create; restamp has restored"),
    );
    lab.await_all_on(WEB, "good");
    assert_eq!((lab.evicted(), &lab.get(&snapshot)["data"]["value"]), (readers, &json!("good")));
    lab.await_state(WEB, "current");
}

/// Both pods of [`WEB`] read a forgery while restamp is down. It replaces one, and the other stays during `then`, which
/// gets that restamp and the snapshot, and returns the restamp that is to finish.
fn with_one_reader_left(then: impl FnOnce(&Private, Restamp, &str) -> Restamp) {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web().replicas(2));
    let snapshot = lab.pins(WEB).remove(0);
    restamp.process.kill();
    await_next_second();
    lab.delete(&snapshot);
    lab.create(&lookalike(&snapshot, "false"));
    lab.pods_on(WEB, APP, "good").iter().for_each(|pod| lab.restart_containers(pod));

    let _restamp = lab.while_no_pod_gets_ready(|| {
        let restamp = lab.start(&[]);
        lab.await_values(WEB, APP, &["false", "good"]);
        lab.barrier();
        then(&lab, restamp, &snapshot)
    });
    lab.await_all_on(WEB, "good");
    wait_until("the true snapshot", || lab.snapshots().contains(&snapshot));
    wait_until("the record to forget it", || lab.record(WEB)["forgeries"].is_null());
    lab.await_state(WEB, "current");
    assert_eq!((lab.evicted().len(), &lab.get(&snapshot)["data"]["value"]), (2, &json!("good")));
}

impl Lab {
    #[track_caller]
    fn assert_the_reader_is_named(&self) {
        let row = self.status(WEB);
        assert_eq!((text(&row["state"]), &row["oldPods"]), ("may-be-stale", &json!(self.pods_on(WEB, APP, "false"))));
        self.restamp(&["wait", APP, "--timeout=0"]).fails_with(&["may have read forged data"]);
    }

    /// The reader's kubelet would give its copy of the forgery to any new pod.
    #[track_caller]
    fn assert_the_true_snapshot_waits(&self, restamp: &Restamp) {
        let created = self.create(&bare_pod(&self.get(WEB)["spec"]["template"])).body;
        self.delete(&format!("pod/{}", text(&created["metadata"]["name"])));
        self.create(&deployment("newcomer").replicas(0).pinned().reads(APP));
        self.delete("deployment/newcomer");
        self.barrier();
        assert_eq!((kubelet::snapshots(&created), self.snapshots()), (vec![], vec![]));
        assert_eq!((self.evicted().len(), restamp.metric(MAY_BE_STALE)), (1, 1.0));
    }
}

fn deleting_a_forgery_hides_none_of_its_readers() {
    with_one_reader_left(|lab, mut first, snapshot| {
        lab.await_mark(WEB, "applied", "forgeries");
        lab.delete(snapshot);
        lab.assert_the_reader_is_named();
        lab.assert_the_true_snapshot_waits(&first);

        first.process.kill();
        let second = lab.start(&[]);
        lab.assert_the_true_snapshot_waits(&second);
        lab.assert_the_reader_is_named();
        second
    });
}

fn nor_does_putting_the_true_snapshot_back_while_restamp_is_down() {
    with_one_reader_left(|lab, mut first, snapshot| {
        lab.await_mark(WEB, "applied", "forgeries");
        first.process.kill();
        let version = || lab.get(WEB)["metadata"]["generation"].take();
        let (before, mut second) = (version(), lab.start(&[]));
        lab.barrier();
        assert_eq!(version(), before, "a new leader leaves the record as it is");

        second.process.kill();
        await_next_second();
        lab.delete(snapshot);
        lab.create(&lookalike(snapshot, "good"));
        lab.assert_the_reader_is_named();
        // A replacement from the second in which the forgery ended would be in doubt too.
        await_next_second();
        lab.start(&[])
    });
}

/// No template subscribes to that name, and in a freeze no eviction brings a visit.
fn nor_does_deleting_one_that_took_the_name_for_an_absent_source() {
    let (lab, optional, forgery) = (private(), "configmap/optional", "configmap/restamp-optional-absent");
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web().replicas(1).may_read(optional));
    lab.freeze("true");
    restamp.process.kill();
    let pod = lab.pods_on(WEB, APP, "good").remove(0);
    lab.set(forgery, "false");
    lab.restart_containers(&pod);
    lab.await_running(WEB);

    let _restamp = lab.start(&[]);
    lab.await_mark(WEB, "applied", "forgeries");
    lab.delete(forgery);
    assert_eq!(lab.await_state(WEB, "may-be-stale")["oldPods"], json!([pod]));
    await_next_second();
    lab.freeze(None);
    lab.await_values(WEB, optional, &[""]);
    lab.await_state(WEB, "current");
    assert_eq!(lab.evicted(), [pod]);
}

fn pods_that_leave_the_scope_are_told_of_and_new_ones_read_the_source() {
    let inside = private();
    let outside = Lab::new(&inside.plane);
    let mut restamp = inside.start(&[]);
    let workloads = [(&*inside, stateful_set("db"), "kind"), (&outside, deployment("web"), "namespace")].map(
        |(lab, manifest, by)| {
            lab.set(APP, "good");
            (lab, lab.deploy(&manifest.replicas(1).pinned().reads(APP)), by)
        },
    );
    restamp.process.kill();

    outside.patch(&format!("namespace/{}", outside.namespace), &json!({"metadata": {"labels": {"left": "yes"}}}));
    let _restamp = inside.start(&["--namespace-selector=!left", "--ignored-workload-types=statefulsets"]);
    for (lab, what, by) in &workloads {
        lab.set(APP, "new");
        lab.scale(what, 2);
        lab.await_values(what, APP, &["good", "new"]);
        lab.await_event(what, &format!("Warning OutOfScope: its {by} is out of restamp's scope"));
        assert_eq!(lab.pods(what).iter().filter(|pod| kubelet::snapshots(pod).is_empty()).count(), 1);
        assert_eq!((lab.rollouts(what), lab.evicted().len(), lab.count_events(what, "OutOfScope")), (0, 0, 1));
    }
}
