//! Commands that act on a source, in one namespace or in all. Each test has a name of its own for its source, since
//! `-A` also sees the other tests' namespaces.

use std::thread;

use jiff::{Timestamp, ToSpan as _};
use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second, items,
        kubelet::CRASHING,
        lab::Lab,
        manifest::{Manifest, deployment},
        process::{Output, unique},
        proxy::{Fault, Proxy},
        text, wait_until,
    },
    pinning::pinned::{self, APP},
    stage::lab,
};

scenarios![
    [a_source_is_shown_approved_and_waited_for_in_all_namespaces],
    needs &["helm4"] => [
        an_undo_of_a_source_halts_takes_back_and_lists_the_rest,
        a_follower_that_restarts_just_before_its_halt_is_taken_back,
        a_fix_that_is_written_during_an_undo_goes_out,
        a_copy_that_the_change_has_not_reached_is_not_undone,
        an_undo_of_a_source_finds_the_change_whatever_has_brought_it,
        an_undo_of_a_source_goes_past_other_config_that_came_during_its_failure,
        a_change_that_was_reverted_before_it_went_out_leaves_nothing_to_undo,
        an_undo_of_many_workloads_goes_on_past_a_refusal,
    ],
];

/// The namespace and the workload of each row in this field of the command's JSON.
fn rows(lab: &Lab, arguments: &[&str], field: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&lab.restamp(&[arguments, &["-ojson"]].concat()).ok()).unwrap();
    let name = |row: &Value| format!("{} in {}", text(&row["workload"]), text(&row["namespace"]));
    sorted(items(&report[field]).iter().map(name))
}

fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

fn a_source_is_shown_approved_and_waited_for_in_all_namespaces() {
    let (labs, team) = ([lab(), lab()], unique("team"));
    let (shared, web) = (format!("secret/{team}"), "deployment/web");
    let [first, second] = &labs;
    for command in ["status", "explain", "wait", "approve", "history"] {
        first.restamp(&[command, &shared, "-A"]).fails_with(&[&format!("there is no {shared} in any namespace")]);
        first.restamp(&[command, web, "-A"]).fails_with(&["give its namespace with -n"]);
    }
    for lab in &labs {
        lab.set(&shared, "1");
        let manifest = deployment("web").replicas(1).auto().set("trigger", "manual").reads(&shared);
        lab.deploy(&manifest.merged(&json!({"metadata": {"labels": {"team": team}}})));
        lab.set(&shared, "2");
    }
    second.set("secret/other", "1");
    let other = second.deploy(&deployment("other").replicas(1).auto().reads("secret/other"));
    second.set("secret/other", "2");
    second.await_values(&other, "secret/other", &["2"]);
    labs.iter().for_each(|lab| drop(lab.await_mark(web, "pending", "awaiting-approval")));

    let both = sorted(labs.iter().map(|lab| format!("Deployment/web in {}", lab.namespace)));
    let names_both = |said: String| assert!(both.iter().all(|name| said.contains(name)), "{said}");
    assert_eq!(rows(first, &["status", &shared, "-A"], "items"), both);
    assert_eq!(rows(first, &["explain", &shared, "-A"], "consumers"), both);
    names_both(first.restamp(&["explain", &shared, "-A"]).ok());
    names_both(first.restamp(&["approve", "-A", "-l", &format!("team={team}"), "--dry-run"]).ok());

    // One namespace that has the new value does not answer for the other.
    first.restamp(&["approve", &shared, "--wait"]).ok();
    let lagging = format!("Deployment/web in {}: awaiting-approval", second.namespace);
    first.restamp(&["wait", &shared, "-A", "--timeout=0"]).fails_with(&[&lagging]);
    first.restamp(&["approve", &shared, "-A"]).ok();
    first.restamp(&["wait", &shared, "-A"]).ok();
    labs.iter().for_each(|lab| assert_eq!(lab.values(web, &shared), ["2"]));

    assert_eq!(rows(first, &["history", &shared, "-A"], "items"), both);
    let history = second.restamp(&["history", &shared]).ok();
    assert!(history.starts_with("WORKLOAD") && history.lines().count() == 2, "{history}");
}

fn pinned(name: &str, source: &str) -> Manifest {
    deployment(name).replicas(1).pinned().reads(source)
}

/// Under a name of its own, or other tests' copies would share its stages and halt it.
fn with_a_source() -> (Lab, String) {
    let (lab, shared) = (pinned::lab(), format!("configmap/{}", unique("shared")));
    lab.set(&shared, "good");
    (lab, shared)
}

fn deploy_all<const N: usize>(lab: &Lab, manifests: [Manifest; N]) -> [String; N] {
    manifests.iter().for_each(|manifest| drop(lab.create(manifest)));
    let workloads = manifests.map(|manifest| manifest.id());
    workloads.iter().for_each(|workload| lab.await_running(workload));
    workloads
}

fn await_rolled_out(lab: &Lab, workload: &str, source: &str, value: &str) {
    lab.await_values(workload, source, &[value]);
    lab.await_state(workload, "current");
}

fn an_undo_of_a_source_halts_takes_back_and_lists_the_rest() {
    let ((first, shared), second) = (with_a_source(), pinned::lab());
    second.set(&shared, "good");
    let manual = pinned("held", &shared).set("trigger", "manual");
    let [got, held, moved_on] =
        deploy_all(&first, [pinned("got", &shared), manual, pinned("moved-on", &shared).reads(APP)]);
    let plain = |name| deployment(name).replicas(1).auto().reads(&shared);
    let others = deploy_all(&second, [pinned("got", &shared), pinned("paused", &shared), plain("a"), plain("b")]);
    // Copies with the same content would have followers enough for stages.
    first.set(&shared, "bad");
    second.set(&shared, "worse");
    await_rolled_out(&first, &got, &shared, "bad");
    await_rolled_out(&first, &moved_on, &shared, "bad");
    first.set(APP, &shared);
    others.iter().for_each(|workload| await_rolled_out(&second, workload, &shared, "worse"));
    second.patch("deployment/paused", &json!({"spec": {"paused": true}}));
    await_rolled_out(&first, &moved_on, APP, &shared);
    first.await_mark(&held, "pending", "awaiting-approval");

    let written =
        || [&got, &held, &moved_on].map(|it| (first.pins(it), first.mark(it, "requested"), first.rollouts(it)));
    let refusals = [
        format!("cannot undo Deployment/a in {0}, Deployment/b in {0}: {shared} is not pinned there", second.namespace),
        format!("cannot undo Deployment/paused in {}: it is paused", second.namespace),
        format!("cannot undo Deployment/moved-on in {}: its config has changed again since", first.namespace),
        "4 workloads could not be undone".to_owned(),
    ];
    let undo = |flags: &[&str]| {
        let output = first.restamp(&[&["undo", &shared, "-A"], flags].concat());
        let said = output.stdout.clone();
        output.fails_with(&refusals.each_ref().map(String::as_str));
        said
    };
    let (before, shown) = (written(), undo(&["--dry-run"]));
    assert!(shown.matches("would go back").count() == 2 && shown.matches("would halt").count() == 1, "{shown}");
    assert_eq!(written(), before);

    let said = undo(&["--wait", "--timeout=90s"]);
    assert!(said.find("halting").unwrap() < said.find("going back").unwrap(), "{said}");
    assert_eq!(
        [first.values(&got, &shared), second.values(&got, &shared), first.values(&held, &shared)],
        [["good"]; 3]
    );
    assert_eq!([first.values(&moved_on, &shared), first.values(&moved_on, APP)], [["bad"], [shared.as_str()]]);
    assert_eq!(first.get(&held)["metadata"]["labels"]["restamp.dev/state"], "halted");

    let (before, said) = (written(), undo(&["--wait", "--timeout=90s"]));
    assert!(said.matches("is back already").count() == 2 && !said.contains("halting"), "{said}");
    assert_eq!(written(), before);
    first.restamp(&["approve", &held, "--wait"]).ok();
    assert_eq!(first.values(&held, &shared), ["bad"]);
}

/// Runs `restamp undo SOURCE`, and keeps its request with `part` in the URI waiting until `meanwhile` is done.
fn undo_interrupted(lab: &Lab, source: &str, part: &str, meanwhile: impl FnOnce()) -> Output {
    let proxy = Proxy::start(&lab.plane, Fault::None);
    thread::scope(|scope| {
        let mut undo = None;
        let start = || undo = Some(scope.spawn(|| lab.restamp_as(&proxy.kubeconfig, &["undo", source])));
        proxy.catch(part, start);
        meanwhile();
        proxy.release();
        undo.unwrap().join().unwrap()
    })
}

fn a_follower_that_restarts_just_before_its_halt_is_taken_back() {
    let (lab, shared) = with_a_source();
    let web = lab.deploy(&pinned("web", &shared).set("trigger", "manual"));
    lab.set(&shared, "bad");
    lab.await_mark(&web, "pending", "awaiting-approval");
    let undo = undo_interrupted(&lab, &shared, "deployments/web?", || {
        lab.restamp(&["approve", &web]).ok();
        lab.await_values(&web, &shared, &["bad"]);
    });
    undo.ok();
    lab.await_values(&web, &shared, &["good"]);
}

fn a_fix_that_is_written_during_an_undo_goes_out() {
    let (lab, shared) = with_a_source();
    let [got, held] = deploy_all(&lab, [pinned("got", &shared), pinned("held", &shared).set("trigger", "manual")]);
    lab.set(&shared, "bad");
    await_rolled_out(&lab, &got, &shared, "bad");
    lab.await_mark(&held, "pending", "awaiting-approval");
    let undo = undo_interrupted(&lab, &shared, "deployments/held?", || {
        lab.set(&shared, "fixed");
        await_rolled_out(&lab, &got, &shared, "fixed");
    });
    undo.fails_with(&["cannot undo Deployment/got, Deployment/held"]);
    lab.expect_only(&got, 2);
    assert_eq!(lab.values(&got, &shared), ["fixed"]);
    lab.await_mark(&held, "pending", "awaiting-approval");
}

fn a_copy_that_the_change_has_not_reached_is_not_undone() {
    let ((changed, shared), at_rest) = (with_a_source(), pinned::lab());
    at_rest.set(&shared, "old");
    let web = "deployment/web";
    for (lab, value) in [(&at_rest, "good"), (&changed, "bad")] {
        lab.deploy(&pinned("web", &shared));
        lab.set(&shared, value);
        await_rolled_out(lab, web, &shared, value);
    }
    // No write can be dated before its object's creation, so the later one is moved instead.
    let mut writes = changed.get(&shared)["metadata"]["managedFields"].take();
    for write in writes.as_array_mut().unwrap() {
        write["time"] = json!(format!("{:.0}", Timestamp::now() + 2.hours()));
    }
    // The API server drops a write that changes those times alone.
    changed.patch(&shared, &json!({"metadata": {"managedFields": writes, "labels": {"moved": "true"}}}));

    let undo = changed.restamp(&["undo", &shared, "-A", "--wait"]);
    assert!(undo.stderr.contains(&format!("skipped Deployment/web in {}", at_rest.namespace)), "{undo:?}");
    undo.ok();
    at_rest.expect(web, 1);
    assert_eq!([changed.values(web, &shared), at_rest.values(web, &shared)], [["good"]; 2]);
}

fn an_undo_of_a_source_finds_the_change_whatever_has_brought_it() {
    let (lab, shared) = with_a_source();
    lab.put(&shared, &[("value", "good"), ("other", "1")]);
    let [released, mid_rollout, bystander] = deploy_all(
        &lab,
        [
            pinned("released", &shared).set("trigger", "manual"),
            pinned("mid-rollout", &shared).reads(APP),
            deployment("bystander").replicas(1).pinned().reads_key(&shared, "other").reads(APP),
        ],
    );
    lab.barrier();
    let some_pod_has = |workload, source, value: &str| lab.values(workload, source).iter().any(|it| it == value);
    lab.while_no_pod_gets_ready(|| {
        lab.put(&shared, &[("value", "bad"), ("other", "1")]);
        lab.await_mark(&released, "pending", "awaiting-approval");
        lab.kubectl(&["set", "image", &released, "*=app:2"]).ok();
        for workload in [&released, &mid_rollout] {
            wait_until("a pod on the change", || some_pod_has(workload, &shared, "bad"));
        }
        lab.set(APP, &shared);
        for workload in [&mid_rollout, &bystander] {
            wait_until("a pod on the next change", || some_pod_has(workload, APP, &shared));
        }
        let undo = lab.restamp(&["undo", &shared]);
        assert!(undo.stderr.contains("skipped Deployment/bystander"), "{undo:?}");
        assert_eq!(undo.ok().matches("going back").count(), 2);
    });
    [&released, &mid_rollout].iter().for_each(|workload| lab.await_values(workload, &shared, &["good"]));
    lab.await_values(&bystander, APP, &[&shared]);
}

fn an_undo_of_a_source_goes_past_other_config_that_came_during_its_failure() {
    let (lab, shared) = with_a_source();
    let web = lab.deploy(&pinned("web", &shared).reads(APP).set("on-failure", "continue"));
    lab.barrier();
    lab.set(&shared, CRASHING);
    lab.await_state(&web, "failed");
    lab.set(APP, &shared);
    wait_until("a pod on the next change", || lab.values(&web, APP).contains(&shared));
    lab.restamp(&["undo", &shared]).ok();
    lab.await_values(&web, &shared, &["good"]);
}

fn a_change_that_was_reverted_before_it_went_out_leaves_nothing_to_undo() {
    let (lab, shared) = with_a_source();
    let manifests = [pinned("pinned", &shared), deployment("plain").replicas(1).auto().reads(&shared)];
    let workloads = deploy_all(&lab, manifests.map(|it| it.set("trigger", "manual")));
    lab.set(&shared, "bad");
    workloads.iter().for_each(|it| drop(lab.await_mark(it, "pending", "awaiting-approval")));
    await_next_second();
    lab.set(&shared, "good");
    workloads.iter().for_each(|it| lab.await_no_mark(it, "pending"));
    let undo = lab.restamp(&["undo", &shared]);
    assert!(undo.stderr.contains("skipped Deployment/pinned, Deployment/plain"), "{undo:?}");
    undo.ok();
}

fn an_undo_of_many_workloads_goes_on_past_a_refusal() {
    let (lab, shared) = with_a_source();
    lab.set("configmap/calm", "1");
    let of_team = |manifest: Manifest| manifest.merged(&json!({"metadata": {"labels": {"team": "pay"}}}));
    let plain = deployment("plain").replicas(1).auto().reads("configmap/calm");
    let released = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}});
    let [a, b, c, plain, _] = deploy_all(
        &lab,
        [
            pinned("a", &shared),
            of_team(pinned("b", &shared)),
            pinned("c", &shared).merged(&released),
            of_team(plain),
            pinned("calm", "configmap/calm"),
        ],
    );
    lab.set(&shared, "bad");
    let values = || [&a, &b, &c].map(|workload| lab.values(workload, &shared).join(" "));
    for workload in [&a, &b, &c] {
        await_rolled_out(&lab, workload, &shared, "bad");
    }
    lab.restamp(&["undo", &a, &b, "--to-revision=1"]).fails_with(&["--to-revision needs exactly one"]);
    let reader = lab.reader("confined", &["*"]);
    lab.restamp_as(&reader, &["undo", &shared]).fails_with(&[
        "cannot undo Deployment/a, Deployment/b, Deployment/c: you are not allowed to patch deployments.apps",
    ]);

    lab.restamp(&["undo", &plain, &a, "--wait"]).fails_with(&["cannot undo Deployment/plain: it has no pinned config"]);
    assert_eq!(values(), ["good", "bad", "bad"]);
    let by_release = lab.restamp(&["undo", "--helm-release=shop", "--dry-run"]).ok();
    assert!(by_release.starts_with("Deployment/c") && by_release.lines().count() == 1, "{by_release}");
    let by_label = lab.restamp(&["undo", "-l", "team=pay", "--wait"]);
    assert!(by_label.stderr.contains("skipped Deployment/plain: it has no pinned config"), "{by_label:?}");
    by_label.ok();
    assert_eq!(values(), ["good", "good", "bad"]);
    let all = lab.restamp(&["undo", "--all", "--wait"]);
    assert!(all.stderr.contains("skipped Deployment/calm: it has no earlier revision"), "{all:?}");
    assert_eq!(all.ok().matches("going back").count(), 1);
    assert_eq!(values(), ["good"; 3]);
}
