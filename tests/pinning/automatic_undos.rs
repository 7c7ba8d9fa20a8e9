//! Config that fails goes back with no command given, and nothing shows green meanwhile. The timers, and the reasons not
//! to undo, are in the model's scenes.

use serde_json::{Value, json};

use crate::{
    harness::{
        items,
        kubelet::{self, BROKEN, CRASHING},
        lab::Lab,
        manifest::{daemon_set, deployment, stateful_set},
        text, wait_for, wait_until,
    },
    pinning::pinned::{APP, WEB, lab, web},
    stage::private,
};

scenarios![[
    config_that_crashes_goes_back_on_every_kind_and_people_are_told,
    a_failure_with_no_pins_shows_everywhere_and_its_revert_does_not_wait,
    a_bake_costs_one_write_and_wait_can_await_it,
    a_namespace_can_keep_the_undo_off,
    history_calls_no_restart_completed_that_was_undone,
    the_snapshot_to_go_back_to_outlasts_its_revision,
    a_freeze_and_two_kills_leave_one_undo,
    a_node_that_is_not_ready_is_no_reason_to_undo,
    without_the_right_to_list_pods_it_says_once_that_it_cannot_see,
]];

const CRASHED: &str = "crashed three times or more (Error, exit code 1) after configmap/app changed (key value)";
const UNDONE: &str = "Warning RolledBack";

impl Lab {
    fn label(&self, what: &str) -> String {
        text(&self.get(what)["metadata"]["labels"]["restamp.dev/state"]).to_owned()
    }

    #[track_caller]
    pub fn await_label(&self, what: &str, state: &str) {
        wait_for(&format!("the label of {what} to be {state:?}"), || {
            Some(self.label(what)).filter(|label| label != state).map_or(Ok(()), Err)
        });
    }

    /// Returns once every pod is ready on the `good` value again, and one has run the bad one before.
    #[track_caller]
    pub fn await_undo(&self, what: &str) {
        self.await_label(what, "rolled-back");
        self.await_all_on(what, "good");
        assert!(self.started_on(what, 0).iter().any(|value| value == CRASHING));
    }

    fn await_crash_loops(&self, what: &str) {
        let is_looping = |pod: &Value| {
            let status = &pod["status"]["containerStatuses"][0];
            status["restartCount"].as_u64() >= Some(2) && status["state"]["waiting"].is_object()
        };
        wait_until("crash loops", || self.pods(what).iter().any(is_looping));
    }
}

fn config_that_crashes_goes_back_on_every_kind_and_people_are_told() {
    let lab = lab();
    let others = [stateful_set("db").replicas(3), daemon_set("agent")].map(|it| it.pinned().reads(APP));
    let workloads = [lab.deploy(&web()), lab.deploy(&others[0]), lab.deploy(&others[1])];
    let reader = lab.reader("tenant", &["*"]);
    lab.set(APP, CRASHING);
    for what in &workloads {
        lab.await_undo(what);
        assert!(lab.await_event(what, UNDONE).contains(CRASHED));
        lab.await_mark(what, "pending", "rolled-back");
    }
    let selected = lab.kubectl(&["get", "deploy,sts,ds", "-l", "restamp.dev/state=rolled-back", "-o", "name"]).ok();
    assert_eq!(selected.lines().count(), 3);
    assert!(lab.restamp(&["explain", WEB]).ok().contains(CRASHED));
    assert!(lab.restamp(&["history", WEB]).stderr.contains(CRASHED));
    lab.restamp(&["wait", WEB]).fails_with(&[CRASHED, "waiting cannot help"]);
    lab.restamp_as(&reader, &["wait", APP]).fails_with(&[CRASHED, "waiting cannot help"]);

    // A replace drops the label, and the webhook puts it back.
    let before = lab.get(WEB)["metadata"]["labels"].take();
    assert_eq!(lab.replace(&web()).body["metadata"]["labels"], before);

    lab.set(APP, "fixed");
    lab.restamp_as(&reader, &["wait", "--all"]).ok();
    for what in &workloads {
        assert!(lab.values(what, APP).iter().all(|value| value == "fixed"));
        lab.await_label(what, "");
        assert_eq!([UNDONE, "RestartFailed"].map(|part| lab.count_events(what, part)), [1, 0], "{what}");
    }
}

fn a_failure_with_no_pins_shows_everywhere_and_its_revert_does_not_wait() {
    let lab = lab();
    lab.deploy(&deployment("web").auto().set("min-interval", "1h").reads(APP));
    lab.set(APP, CRASHING);
    assert!(lab.await_event(WEB, "Warning RestartFailed").contains(CRASHED));
    assert_eq!((lab.label(WEB), lab.status(WEB)["state"].take()), ("failed".to_owned(), json!("failed")));
    let history: Value = lab.restamp(&["history", WEB, "-ojson"]).ok().parse().unwrap();
    assert_eq!(items(&history["items"]).last().unwrap()["outcome"], "failed");
    assert!(lab.restamp(&["explain", WEB]).ok().contains("revert or fix configmap/app"));
    for subject in [WEB, APP] {
        lab.restamp(&["wait", subject]).fails_with(&[CRASHED]);
    }

    // A release may bring the fix, until it fails too.
    lab.while_no_container_starts(|| {
        lab.kubectl(&["set", "image", WEB, "*=app:2"]).ok();
        let is_released = |pod: &Value| pod["spec"]["containers"][0]["image"] == "app:2";
        wait_until("a pod of the release", || lab.pods(WEB).iter().any(is_released));
        lab.restamp(&["wait", WEB, "--timeout=5s"]).fails_with(&["gave up"]);
    });
    lab.restamp(&["wait", WEB, "--baked"]).fails_with(&["waiting cannot help"]);

    lab.set(APP, "good");
    lab.restamp(&["wait", WEB]).ok();
    lab.await_running(WEB);
    assert_eq!(lab.values(WEB, APP), ["good"; 2]);
    lab.await_label(WEB, "");
}

fn a_bake_costs_one_write_and_wait_can_await_it() {
    let lab = lab();
    let (long, short) = (lab.deploy(&web()), lab.deploy(&deployment("api").pinned().set("bake", "3s").reads(APP)));
    // A change that comes before restamp has seen the workload at rest costs a write more.
    lab.barrier();
    lab.set(APP, "better");
    lab.restamp(&["wait", &long]).ok();
    lab.restamp(&["wait", &long, "--baked", "--timeout=1s"]).fails_with(&["baking", "gave up"]);
    assert!(lab.restamp(&["explain", &long]).ok().contains("restamp watches the new pods"));

    lab.restamp(&["wait", &short, "--baked"]).ok();
    assert_eq!(lab.values(&short, APP), ["better"; 2]);
    lab.barrier();
    let is_write = |it: &&Value| {
        it["verb"] == "patch"
            && it["objectRef"]["name"] == "api"
            && it["responseStatus"]["code"] == 200
            && !text(&it["requestURI"]).contains("dryRun")
    };
    let requests = lab.requests();
    // The bump, the end of the rollout, and the end of the bake.
    assert_eq!(requests.iter().filter(is_write).count(), 3);

    // What has passed is where the next undo goes.
    lab.annotate(&short, "bake", None);
    lab.set(APP, CRASHING);
    lab.await_label(&short, "rolled-back");
    lab.await_values(&short, APP, &["better"; 2]);
    lab.await_undo(&long);
}

/// The second undo takes the first one's place in the good revision's copy of the record.
fn history_calls_no_restart_completed_that_was_undone() {
    let lab = lab();
    lab.deploy(&web());
    for attempt in [1, 2] {
        lab.put(APP, &[("value", CRASHING), ("attempt", &attempt.to_string())]);
        wait_until("the undo", || lab.count_events(WEB, UNDONE) == attempt);
        lab.await_all_on(WEB, "good");
        lab.await_label(WEB, "rolled-back");
    }
    let history: Value = lab.restamp(&["history", WEB, "-ojson"]).ok().parse().unwrap();
    assert_eq!(items(&history["items"]).len(), 4, "{history}");
    assert_ne!(history["items"][0]["outcome"], "completed", "{history}");
}

fn a_namespace_can_keep_the_undo_off() {
    let lab = lab();
    lab.annotate(&format!("namespace/{}", lab.namespace), "on-failure", "halt");
    lab.deploy(&web());
    let own = lab.deploy(&deployment("api").pinned().set("on-failure", "undo").reads(APP));
    lab.barrier();
    lab.set(APP, CRASHING);
    lab.await_undo(&own);
    assert!(lab.await_event(WEB, "Warning RestartFailed").contains("because of restamp.dev/on-failure"));
    lab.expect_only(WEB, 1);
}

fn the_snapshot_to_go_back_to_outlasts_its_revision() {
    let lab = lab();
    lab.deploy(&web().spec(&json!({"revisionHistoryLimit": 0})));
    let mut pins = Vec::new();
    for value in ["unproven", "newer", "newest"] {
        lab.set(APP, value);
        lab.await_all_on(WEB, value);
        pins.extend(lab.pins(WEB));
    }
    wait_until("a later snapshot to be collected", || !lab.snapshots().contains(&pins[0]));
    lab.set(APP, CRASHING);
    lab.await_undo(WEB);
}

fn a_freeze_and_two_kills_leave_one_undo() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set(APP, "good");
    lab.deploy(&web());
    let namespace = format!("namespace/{}", lab.namespace);
    // The pods crash only once the freeze has been seen, and restamp is dead.
    lab.while_no_container_starts(|| {
        lab.set(APP, CRASHING);
        wait_until("a new pod", || lab.pods(WEB).len() == 3);
        lab.annotate(&namespace, "freeze", "true");
        restamp.process.kill();
    });
    lab.await_crash_loops(WEB);
    restamp = lab.start(&[]);
    assert!(lab.await_event(WEB, "Warning RestartFailed").contains("there is a freeze"));
    lab.expect_only(WEB, 1);

    lab.annotate(&namespace, "freeze", None);
    lab.await_label(WEB, "rolled-back");
    restamp.process.kill();
    let _restamp = lab.start(&[]);
    lab.await_undo(WEB);
    lab.expect_only(WEB, 2);
}

fn a_node_that_is_not_ready_is_no_reason_to_undo() {
    let lab = lab();
    let node = |name: &str, ready| {
        let manifest = deployment(name).replicas(1).pinned().reads(APP);
        let name = format!("{}-{name}", lab.namespace);
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let spec = json!({"taints": [{"key": "test", "effect": "NoSchedule"}]});
        let object =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec, "status": status});
        lab.plane.api.send("POST", "/api/v1/nodes", "application/json", &object).ok();
        lab.deploy(&manifest.pod_spec(&json!({"nodeName": name})).spec(&json!({"progressDeadlineSeconds": 10})))
    };
    let (well, lost) = (node("well", "True"), node("lost", "Unknown"));
    lab.set(APP, BROKEN);
    assert!(lab.await_event(&well, UNDONE).contains("ran, and did not get ready"));
    assert!(lab.await_event(&lost, "Warning RestartFailed").contains("a node that is lost or not ready"));
    lab.expect_only(&lost, 1);
    assert!(lab.pods(&lost).iter().any(|pod| !kubelet::is_ready(pod)));
}

fn without_the_right_to_list_pods_it_says_once_that_it_cannot_see() {
    let lab = private();
    lab.without_rights(&["pods"], || {
        let restamp = lab.start(&[]);
        lab.set(APP, "good");
        lab.deploy(&web().spec(&json!({"progressDeadlineSeconds": 6})));
        lab.set(APP, BROKEN);
        assert!(lab.await_event(WEB, "Warning RestartFailed").contains("restamp cannot list its pods"));
        lab.expect_only(WEB, 1);
        assert_eq!(restamp.process.log().matches("cannot see crashes").count(), 1);
    });
}
