//! `current`, `wait` and `approve --wait` say yes only if no pod has the old value, and none is going to get it.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    harness::{
        api::{Api, JSON},
        await_next_second,
        control_plane::{ControlPlane, WORKLOAD_CONTROLLERS},
        kubelet,
        lab::Lab,
        manifest::{Manifest, cron_job, deployment, rollout, source, stateful_set},
        process::{Output, Process, free_port, scratch, tool},
        restamp::Restamp,
        rollouts::REAL,
        text, wait_for, wait_until,
    },
    pinning::pinned,
    stage::{lab, private},
    tools::argo_rollouts,
};

scenarios![
    [
        approve_outlasts_a_long_settle_time,
        approve_fails_if_the_change_has_not_settled_in_time,
        approve_waits_for_an_old_pod_that_is_terminating,
        following_one_more_source_does_not_vouch_for_an_old_pod,
        opting_in_does_not_vouch_for_an_old_pod,
        following_an_ignored_key_does_not_vouch_for_an_old_pod,
        opting_out_fails_a_wait_that_is_under_way,
        a_reader_without_the_key_sees_a_pod_on_reverted_data,
        a_pod_that_missed_its_pins_may_have_a_key_that_is_gone,
        an_immutable_source_that_is_created_again_is_in_doubt_until_pinned,
        changed_since_waits_for_the_value_to_arrive,
        changed_since_is_not_met_by_a_label_from_the_writer_of_the_data,
        a_pod_that_waited_for_its_secret_is_not_replaced,
        answers_hold_where_pods_have_an_etcd_of_their_own,
    ],
    needs &["helm4"] => [
        a_debug_copy_counts_while_it_names_an_old_snapshot,
        a_held_workload_with_no_pods_counts_while_it_pins_the_old_value,
        a_cron_job_counts_while_it_has_copied_pins,
    ],
    needs REAL => [a_paused_canary_with_no_pods_counts_while_its_stable_revision_pins_the_old_value],
];

const APP: &str = "configmap/app";
const DB: &str = "secret/db";

fn look_once(lab: &Lab, what: &str) -> Output {
    lab.restamp(&["wait", what, "--timeout=0"])
}

#[track_caller]
fn await_success(lab: &Lab, what: &str) {
    lab.restamp(&["wait", what, "--timeout=60s"]).ok();
}

/// Changes a source in a second in which no pod has started, and none is going to.
fn change(lab: &Lab, source: &str, data: &[(&str, &str)]) {
    await_next_second();
    lab.put(source, data);
    await_next_second();
}

fn name(object: &Value) -> String {
    text(&object["metadata"]["name"]).to_owned()
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// The `value` that a pod has read from the one source or snapshot that its spec names.
fn value_of(lab: &Lab, pod: &str) -> String {
    let pod = lab.get(&format!("pod/{pod}"));
    let started =
        wait_for("the pod to start", || lab.plane.kubelet.pod(text(&pod["metadata"]["uid"])).ok_or_else(String::new));
    kubelet::consumed(&pod["spec"], &started.config).unwrap().pop_first().unwrap().1["value"].clone()
}

/// One pod, on a snapshot of the old password.
fn pinned_web(lab: &Lab, trigger: &str) -> String {
    lab.set(DB, "old");
    let web = lab.deploy(&deployment("web").replicas(1).set("pin", DB).set("trigger", trigger).reads(DB));
    assert_eq!(lab.pins(&web).len(), 1);
    web
}

fn a_debug_copy_counts_while_it_names_an_old_snapshot() {
    let lab = pinned::lab();
    let web = pinned_web(&lab, "rollout");
    // `kubectl debug --copy-to` keeps the spec, and drops the labels and annotations.
    let copy_to = |name: &str| {
        let spec = lab.pods(&web)[0]["spec"].clone();
        lab.create(&Manifest(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})));
        value_of(&lab, name)
    };
    assert_eq!(copy_to("early-copy"), "old");
    change(&lab, DB, &[("value", "new")]);
    lab.expect(&web, 1);
    assert_eq!(copy_to("late-copy"), "new");

    let said = look_once(&lab, DB).fails_with(&["early-copy"]);
    assert!(!said.contains("late-copy"), "{said}");
    lab.delete("pod/early-copy");
    await_success(&lab, DB);
}

fn a_held_workload_with_no_pods_counts_while_it_pins_the_old_value() {
    let lab = pinned::lab();
    let web = pinned_web(&lab, "manual");
    let scale = |replicas| {
        lab.scale(&web, replicas);
        lab.await_running(&web);
        lab.values(&web, DB)
    };
    scale(0);
    change(&lab, DB, &[("value", "new")]);
    lab.await_mark(&web, "pending", "awaiting-approval");
    assert_eq!(scale(1), ["old"]);
    scale(0);
    look_once(&lab, DB).fails_with(&["Deployment/web"]);

    lab.restamp(&["approve", &web]).ok();
    await_success(&lab, DB);
    assert_eq!(scale(1), ["new"]);
}

fn a_paused_canary_with_no_pods_counts_while_its_stable_revision_pins_the_old_value() {
    let lab = Lab::new(&argo_rollouts::CLUSTER.0);
    lab.set(APP, "old");
    let canary = json!({"strategy": {"canary": {"steps": [{"setWeight": 50}, {"pause": {}}]}}});
    let web = lab.deploy(&rollout("web").pinned().reads(APP).spec(&canary));
    let scale = |replicas, values: &[&str]| {
        lab.scale_rollout(&web, replicas);
        lab.await_values(&web, APP, values);
    };
    change(&lab, APP, &[("value", "new")]);
    lab.await_pause(&web, 1);
    scale(0, &[]);
    scale(2, &["new", "old"]);
    scale(0, &[]);
    look_once(&lab, APP).fails_with(&["Rollout/web"]);

    lab.promote(&web);
    await_success(&lab, APP);
    scale(2, &["new", "new"]);
}

fn a_cron_job_counts_while_it_has_copied_pins() {
    let lab = pinned::lab();
    let web = pinned_web(&lab, "rollout");
    let mut of_template = cron_job("of-template").reads(DB);
    of_template.template()["metadata"] = lab.get(&web)["spec"]["template"]["metadata"].take();
    of_template.template()["metadata"]["labels"]["app"] = "of-template".into();
    let containers = lab.pods(&web)[0]["spec"]["containers"].clone();
    lab.create(&of_template);
    lab.create(&cron_job("of-pod").pod_spec(&json!({"containers": containers})));
    let run = |cron_job: &str| {
        lab.kubectl(&["create", "job", "run", &format!("--from=cronjob/{cron_job}")]).ok();
        let pods = || lab.list("pod?labelSelector=job-name=run");
        let value = value_of(&lab, &wait_for("the Job's pod", || pods().first().map(name).ok_or_else(String::new)));
        lab.delete("job/run?propagationPolicy=Background");
        wait_until("the Job's pod to go", || pods().is_empty());
        value
    };
    change(&lab, DB, &[("value", "new")]);
    lab.expect(&web, 1);
    let names = ["of-template", "of-pod"];
    assert_eq!(names.map(run), ["old"; 2]);
    look_once(&lab, DB).fails_with(&["CronJob/of-template", "CronJob/of-pod"]);

    for name in names {
        lab.replace(&cron_job(name).reads(DB));
    }
    await_success(&lab, DB);
    assert_eq!(names.map(run), ["new"; 2]);
}

/// The password changes while `manifest` does not follow it. Then `setting` gets `value`, and it does.
fn begin_to_follow_too_late(manifest: Manifest, setting: &str, value: Option<&str>) {
    let lab = lab();
    lab.set(APP, "1");
    lab.put(DB, &[("user", "app"), ("value", "old")]);
    let web = lab.deploy(&manifest.replicas(1).reads(APP).reads(DB));
    let pod = lab.pods_on(&web, DB, "old").remove(0);
    change(&lab, DB, &[("user", "app"), ("value", "new")]);
    lab.barrier();
    look_once(&lab, DB).fails_with(&[&pod]);

    lab.annotate(&web, setting, value);
    wait_until("the record to have every key", || {
        let entry = lab.record(&web)["sources"][DB].take();
        entry.is_object() && entry["keys"].is_null()
    });
    lab.expect_only(&web, 0);
    assert_eq!(lab.pods_on(&web, DB, "old"), [&*pod]);
    look_once(&lab, DB).fails_with(&[&pod]);
    assert_eq!(lab.await_state(&web, "may-be-stale")["oldPods"], json!([pod]));

    await_next_second();
    lab.delete(&format!("pod/{pod}"));
    lab.await_values(&web, DB, &["new"]);
    await_success(&lab, DB);
    lab.await_state(&web, "current");
}

fn following_one_more_source_does_not_vouch_for_an_old_pod() {
    begin_to_follow_too_late(deployment("web").set("sources", APP), "auto", Some("true"));
}

fn opting_in_does_not_vouch_for_an_old_pod() {
    begin_to_follow_too_late(deployment("web"), "auto", Some("true"));
}

fn following_an_ignored_key_does_not_vouch_for_an_old_pod() {
    begin_to_follow_too_late(deployment("web").auto().set("ignore", "secret/db:value"), "ignore", None);
}

fn opting_out_fails_a_wait_that_is_under_way() {
    let lab = lab();
    lab.set(DB, "old");
    let of_the_team =
        |name| deployment(name).replicas(1).auto().merged(&json!({"metadata": {"labels": {"team": "shop"}}}));
    lab.deploy(&of_the_team("calm"));
    // The warning about the absent source shows that a wait has had its first look.
    let web = lab.deploy(&of_the_team("web").set("trigger", "manual").set("sources", "secret/absent").reads(DB));
    change(&lab, DB, &[("value", "new")]);
    lab.await_mark(&web, "pending", "awaiting-approval");
    let mut waits = [&*web, "--all", "-lteam=shop"]
        .map(|selection| Process::spawn("wait", &mut lab.restamp_command(&["wait", selection, "--timeout=60s"])));
    for wait in &waits {
        wait.await_log("secret/absent");
    }

    lab.annotate(&web, "enabled", "false");
    let ends = waits.each_mut().map(|wait| (wait.exit_code(), wait.log().contains("not followed")));
    assert_eq!(lab.values(&web, DB), ["old"]);
    assert_eq!(ends, [(Some(1), true); 3]);
}

fn a_reader_without_the_key_sees_a_pod_on_reverted_data() {
    let lab = private();
    let restamp = lab.start(&[]);
    let reader = lab.reader("tenant", &["*"]);
    let cases = ["configmap/a-restarted", "secret/b-restarted", "configmap/c-replaced", "secret/d-replaced"];
    let cases = cases.map(|source| {
        lab.set(source, "good");
        let manifest = stateful_set(source.split_once('/').unwrap().1).replicas(1);
        (source, lab.deploy(&manifest.auto().set("trigger", "manual").reads(source)))
    });
    let set_all = |value| {
        await_next_second();
        for (source, _) in &cases {
            lab.set(source, value);
        }
    };
    set_all("bad");
    for (_, workload) in &cases {
        lab.await_mark(workload, "pending", "awaiting-approval");
    }
    drop(restamp);
    await_next_second();
    let pods = cases.each_ref().map(|(source, workload)| {
        let pod = lab.pods_on(workload, source, "good").remove(0);
        if source.ends_with("restarted") {
            lab.restart_containers(&pod);
        } else {
            lab.delete(&format!("pod/{pod}"));
        }
        lab.await_values(workload, source, &["bad"]);
        lab.await_running(workload);
        pod
    });
    set_all("good");

    let mut false_answers = Vec::new();
    for ((source, workload), pod) in cases.iter().zip(pods) {
        for kubeconfig in [&reader, &lab.plane.kubeconfig("admin")] {
            let status = lab.restamp_as(kubeconfig, &["status", workload, "-ojson"]).ok().parse::<Value>().unwrap();
            let (state, wait) =
                (&status["items"][0]["state"], lab.restamp_as(kubeconfig, &["wait", source, "--timeout=0"]));
            if state == "current" || wait.code != Some(1) || !wait.stderr.contains(&pod) {
                false_answers.push(format!("with {}, {workload} is {state}, and {wait:?}", kubeconfig.display()));
            }
        }
    }
    assert!(false_answers.is_empty(), "{false_answers:#?}");
}

/// A patch that only removes a key leaves no time, so the source seems older than the pod.
fn a_pod_that_missed_its_pins_may_have_a_key_that_is_gone() {
    let lab = private();
    let restamp = lab.start(&[]);
    lab.set(APP, "1");
    let db = lab.deploy(&stateful_set("db").replicas(1).pinned().reads(APP));
    drop(restamp);
    change(&lab, APP, &[("value", "1"), ("spare", "1")]);
    lab.scale(&db, 2);
    lab.await_running(&db);
    await_next_second();
    lab.patch(APP, &json!({"data": {"spare": null}}));
    let stray = lab.plane.kubelet.pod(text(&lab.get("pod/db-1")["metadata"]["uid"])).unwrap();
    assert!(stray.config[APP].contains_key("spare"));

    let row = lab.status(&db);
    assert_eq!((&row["state"], &row["oldPods"]), (&json!("may-be-stale"), &json!(["db-1"])), "{row}");
    assert!(text(&row["reason"]).contains("db-1"), "{row}");
    look_once(&lab, APP).fails_with(&["db-1"]);
}

/// The stand-in kubelet keeps no copy. `tests/node/scenario` shows that a real one does.
fn an_immutable_source_that_is_created_again_is_in_doubt_until_pinned() {
    let lab = lab();
    let create = |value| lab.create(&source(APP, &[("value", value)]).merged(&json!({"immutable": true})));
    create("old");
    let web = lab.deploy(&deployment("web").replicas(1).auto().reads(APP));
    lab.await_state(&web, "current");
    await_next_second();
    lab.delete(APP);
    create("new");
    lab.expect(&web, 1);

    let row = lab.await_state(&web, "may-be-stale");
    assert!(["immutable", "restamp.dev/pin"].iter().all(|part| text(&row["reason"]).contains(part)), "{row}");
    lab.await_event(&web, "MayBeStale");
    look_once(&lab, APP).fails_with(&["Deployment/web"]);

    lab.annotate(&web, "pin", "true");
    lab.expect(&web, 2);
    lab.await_state(&web, "current");
    await_success(&lab, APP);
}

/// One pod on the old password, and a change that is going to need an approval.
fn change_for_approval(lab: &Lab, settle: &str) -> String {
    lab.set(DB, "old");
    let web =
        lab.deploy(&deployment("web").replicas(1).auto().set("trigger", "manual").set("settle", settle).reads(DB));
    await_next_second();
    lab.set(DB, "new");
    web
}

fn approve_outlasts_a_long_settle_time() {
    let lab = lab();
    let web = change_for_approval(&lab, "24s");
    let output = lab.restamp(&["approve", "--all", "--wait", "--timeout=80s"]);
    assert_eq!(lab.values(&web, DB), ["new"], "{output:?}");
    output.ok();
}

fn approve_fails_if_the_change_has_not_settled_in_time() {
    let lab = lab();
    let web = change_for_approval(&lab, "1h");
    for selection in [&*web, DB, "--all"] {
        lab.restamp(&["approve", selection, "--wait", "--timeout=1s"]).fails_with(&["Deployment/web"]);
    }
    assert_eq!((lab.values(&web, DB), lab.mark(&web, "approved")), (vec!["old".to_owned()], None));
}

fn approve_waits_for_an_old_pod_that_is_terminating() {
    let lab = lab();
    let web = change_for_approval(&lab, "300ms");
    let old = lab.pods_on(&web, DB, "old").remove(0);
    lab.put_on_a_lost_node(&old, "node");
    lab.await_mark(&web, "pending", "awaiting-approval");
    let mut approve = Process::spawn("approve", &mut lab.restamp_command(&["approve", &web, "--wait"]));
    lab.await_values(&web, DB, &["new", "old"]);
    wait_until("the Deployment to count only the new pod", || lab.get(&web)["status"]["replicas"] == 1);

    // That is time for several of its looks.
    lab.restamp(&["wait", &web, "--timeout=3s"]).fails_with(&[&old]);
    assert!(!approve.has_ended(), "{old} is still there");
    lab.delete(&format!("pod/{old}?gracePeriodSeconds=0"));
    assert_eq!(approve.exit_code(), Some(0));
}

/// A Deployment on the old password, and the flag for a rotation that a vault has made just now.
fn rotate_in_the_vault(lab: &Lab) -> (String, String) {
    lab.set(DB, "old");
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    await_next_second();
    let flag = format!("--changed-since={:.0}", Timestamp::now());
    await_next_second();
    (web, flag)
}

fn changed_since_waits_for_the_value_to_arrive() {
    let lab = lab();
    let (web, since) = rotate_in_the_vault(&lab);
    let is_refused = || lab.restamp(&["wait", DB, &since, "--timeout=1s"]).fails_with(&[DB, "has not changed since"]);
    is_refused();
    lab.patch(DB, &json!({"metadata": {"labels": {"edited": "yes"}}}));
    is_refused();

    let mut wait = Process::spawn("wait", &mut lab.restamp_command(&["wait", DB, &since, "--timeout=80s"]));
    lab.barrier();
    lab.set(DB, "new");
    assert_eq!(wait.exit_code(), Some(0));
    assert_eq!(lab.values(&web, DB), ["new"; 2]);
    lab.restamp(&["wait", DB, &since, "--timeout=0"]).ok();
}

/// Such a write moves the only time that the API server keeps for the data.
fn changed_since_is_not_met_by_a_label_from_the_writer_of_the_data() {
    let lab = lab();
    let (web, since) = rotate_in_the_vault(&lab);
    lab.apply(&source(DB, &[("value", "old")]).merged(&json!({"metadata": {"labels": {"edited": "yes"}}})));
    lab.expect(&web, 0);
    lab.restamp(&["wait", DB, &since, "--timeout=1s"]).fails_with(&["has not changed since"]);
}

fn a_pod_that_waited_for_its_secret_is_not_replaced() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&deployment("web").replicas(1).auto().reads(DB));
    lab.delete(DB);
    lab.await_mark(&web, "pending", "blocked");
    lab.delete_pod_on(&web, DB, "old");
    let is_waiting = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "CreateContainerConfigError"
    };
    wait_until("a pod to wait for the Secret", || lab.pods(&web).iter().any(is_waiting));
    let pods = lab.pod_uids(&web);

    // The kubelet's next try comes after the second of the write, and before the change has settled.
    lab.annotate(&web, "settle", "1h");
    lab.barrier();
    lab.while_no_container_starts(|| change(&lab, DB, &[("value", "new")]));
    lab.await_running(&web);
    lab.annotate(&web, "settle", None);
    lab.expect(&web, 0);
    lab.await_event(&web, "RestartNotNeeded");
    assert_eq!((lab.pod_uids(&web), lab.values(&web, DB)), (pods, vec!["new".to_owned()]));
    await_success(&lab, DB);
}

fn answers_hold_where_pods_have_an_etcd_of_their_own() {
    let [clients, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = tool("etcd");
    (command.current_dir(scratch("pods")).args([
        "--listen-client-urls",
        &clients,
        "--advertise-client-urls",
        &clients,
    ]))
    .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
    .arg(format!("--initial-cluster=default={peers}"))
    .env("ETCD_UNSUPPORTED_ARCH", "arm64");
    let _etcd = Process::spawn("etcd", &mut command);
    let flag = format!("--etcd-servers-overrides=/pods#{clients}");
    let plane = Arc::new(ControlPlane::with(WORKLOAD_CONTROLLERS, &[&flag]));
    let _restamp = Restamp::start(&plane, &[]);

    rotate_by_hand(&Lab::new(&plane), |pod, secret| pod < secret);
    let etcd = Api::new(kube::Config::new(clients.parse().unwrap()));
    for _ in 0..version(&plane.api.get("/api/v1/namespaces?limit=1").body) + 500 {
        etcd.send("POST", "/v3/kv/put", JSON, &json!({"key": "eA==", "value": "eA=="})).ok();
    }
    rotate_by_hand(&Lab::new(&plane), |pod, secret| pod > secret);
}

/// Of two held workloads, one has its pod replaced by hand, as has one that restamp does not follow.
fn rotate_by_hand(lab: &Lab, are_in_order: fn(u64, u64) -> bool) {
    lab.set(DB, "old");
    let held = |name| stateful_set(name).auto().set("trigger", "manual");
    let [fresh, stale, plain] =
        [held("fresh"), held("stale"), stateful_set("plain")].map(|it| lab.deploy(&it.replicas(1).reads(DB)));
    change(lab, DB, &[("value", "new")]);
    for workload in [&fresh, &stale] {
        lab.await_mark(workload, "pending", "awaiting-approval");
    }
    look_once(lab, DB).fails_with(&["fresh-0", "stale-0", "plain-0"]);

    for workload in [&fresh, &plain] {
        lab.delete_pod_on(workload, DB, "old");
        lab.await_values(workload, DB, &["new"]);
        lab.await_running(workload);
    }
    assert!(
        ["pod/fresh-0", "pod/stale-0"].iter().all(|pod| are_in_order(version(&lab.get(pod)), version(&lab.get(DB))))
    );
    let said = look_once(lab, DB).fails_with(&["stale-0"]);
    assert!(!said.contains("plain-0"), "{said}");

    for workload in [&fresh, &stale] {
        lab.annotate(workload, "trigger", None);
    }
    lab.expect_all(&[(&fresh, 0), (&stale, 1)]);
    await_success(lab, DB);
}
