//! `restamp wait`, and `restamp explain` for a source.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        kubelet::{BROKEN, READY_AFTER, is_ready},
        manifest::{Manifest, deployment, job, stateful_set},
        process::{Output, Process, find, project, run, tool},
        restamp::binary,
        wait_until,
    },
    stage::lab,
};

scenarios![[
    straight_after_the_write_it_waits_for_every_pod,
    it_waits_for_the_rollout_that_turns_pin_on,
    it_fails_at_once_with_the_rollout,
    it_gives_up_and_names_the_pods,
    for_a_source_it_counts_consumers_that_never_opted_in,
    for_a_source_it_counts_what_no_record_covers,
    it_waits_for_a_pod_that_outlives_its_replica_set,
    a_workload_with_no_pods_keeps_nobody_waiting,
    explain_tells_who_uses_a_source,
    the_recipe_for_a_ci_job_works,
    a_mistake_or_a_missing_right_gets_one_line,
], needs &["script"] => [a_terminal_gets_progress]];

const DB: &str = "secret/db";

fn follower(manifest: Manifest) -> Manifest {
    manifest.auto().reads(DB).on_template(READY_AFTER, "1").merged(&json!({"metadata": {"labels": {"team": "shop"}}}))
}

fn straight_after_the_write_it_waits_for_every_pod() {
    let selections: [&[&str]; 4] = [&["deploy/web", "sts/db"], &["-lteam=shop"], &["--all"], &[DB]];
    std::thread::scope(|scope| {
        for selection in selections {
            scope.spawn(move || {
                let lab = lab();
                lab.set(DB, "old");
                let workloads =
                    [deployment("web"), stateful_set("db")].map(|it| lab.deploy(&follower(it).set("settle", "2s")));
                lab.set(DB, "new");
                let output = lab.restamp(&[&["wait", "--timeout=80s"], selection].concat());
                assert_eq!(workloads.map(|it| lab.values(&it, DB)), [["new"; 2]; 2], "{output:?}");
                assert_eq!((output.code, &*output.stderr), (Some(0), ""));
            });
        }
    });
}

/// `pin` is also its opt-in, so it is unrecorded first, then current, and only then rolling.
fn it_waits_for_the_rollout_that_turns_pin_on() {
    let lab = lab();
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").reads("configmap/app").set("settle", "3s"));
    lab.annotate(&web, "pin", Some("true"));
    lab.restamp(&["wait", &web]).ok();
    let pods = lab.pods(&web);
    assert!(pods.iter().all(|pod| pod["metadata"]["labels"]["restamp.dev/pinned"] == "true"), "{pods:?}");
}

fn it_fails_at_once_with_the_rollout() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&follower(deployment("web")).spec(&json!({"progressDeadlineSeconds": 8})));
    let old = lab.pods_on(&web, DB, "old");
    lab.set(DB, BROKEN);
    lab.restamp(&["wait", DB, "--timeout=80s"]).fails_with(&["waiting cannot help Deployment/web", &old[0], &old[1]]);
    lab.set(DB, "mended");
    lab.restamp(&["wait", DB, "--timeout=80s"]).ok();
    assert_eq!(lab.values(&web, DB), ["mended"; 2]);
}

fn it_gives_up_and_names_the_pods() {
    let lab = lab();
    lab.set(DB, "old");
    let db = lab.deploy(&follower(stateful_set("db")).set("trigger", "manual"));
    lab.set(DB, "new");
    lab.await_mark(&db, "pending", "");
    let said = ["awaiting-approval", "gave up after 1s; not on the latest config: db-0, db-1"];
    lab.restamp(&["wait", &db, "--timeout=1s"]).fails_with(&said);
}

fn for_a_source_it_counts_consumers_that_never_opted_in() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&follower(deployment("web")));
    let plain = lab.deploy(&stateful_set("plain").reads(DB));
    let bare = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}});
    lab.create(&Manifest(bare).spec(&deployment("bare").reads(DB).template()["spec"]));
    wait_until("the bare pod", || is_ready(&lab.get("pod/bare")));
    lab.restamp(&["wait", DB, "--timeout=0"]).ok();

    await_next_second();
    lab.set(DB, "new");
    lab.expect(&web, 1);
    let said = ["StatefulSet/plain: not followed", "not on the latest config: bare, plain-0, plain-1"];
    lab.restamp(&["wait", DB, "--timeout=0"]).fails_with(&said);
    await_next_second();
    lab.delete("pod/bare");
    lab.kubectl(&["rollout", "restart", &plain]).ok();
    lab.restamp(&["wait", DB, "--timeout=80s"]).ok();
    assert!(lab.values(&plain, DB).iter().all(|value| value == "new"));
}

fn for_a_source_it_counts_what_no_record_covers() {
    let lab = lab();
    lab.put(DB, &[("user", "app"), ("value", "old")]);
    lab.deploy(&stateful_set("partly").replicas(1).auto().reads(DB).set("ignore", "secret/db:value"));
    lab.create(&job("batch").auto().set("rerun", "true").reads(DB));
    lab.await_values("job/batch", DB, &["old"]);
    lab.put(DB, &[("user", "app"), ("value", "new")]);
    lab.await_event("job/batch", "Restarted");
    let said = ["Job/batch: not followed", "StatefulSet/partly: not followed: pod partly-0"];
    lab.restamp(&["wait", DB, "--timeout=0"]).fails_with(&said);
}

fn it_waits_for_a_pod_that_outlives_its_replica_set() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&follower(deployment("web")).replicas(1).spec(&json!({"revisionHistoryLimit": 0})));
    let name = lab.pods_on(&web, DB, "old").remove(0);
    // On a node it terminates until a kubelet says that it is done. On none, the pod collector would soon fail it.
    let binding = json!({"metadata": {"name": name}, "target": {"name": "node"}});
    lab.plane.api.send("POST", &lab.path(&format!("pod/{name}/binding")), "application/json", &binding).ok();
    let first = lab.list("replicaset").remove(0)["metadata"]["uid"].take();
    lab.set(DB, "new");
    wait_until("its ReplicaSet to go", || lab.list("replicaset").iter().all(|it| it["metadata"]["uid"] != first));
    lab.restamp(&["wait", &web, "--timeout=0"]).fails_with(&[&name]);
    lab.delete(&format!("pod/{name}?gracePeriodSeconds=0"));
    lab.restamp(&["wait", &web, "--timeout=80s"]).ok();
}

fn a_workload_with_no_pods_keeps_nobody_waiting() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&follower(deployment("web")).replicas(0).set("trigger", "manual"));
    lab.set(DB, "new");
    lab.await_state(&web, "awaiting-approval");
    lab.restamp(&["wait", DB, &web, "--timeout=0"]).ok();
}

fn explain_tells_who_uses_a_source() {
    let lab = lab();
    lab.put(DB, &[("user", "app"), ("value", "old")]);
    lab.deploy(&stateful_set("held").auto().set("trigger", "manual").reads_key(DB, "value"));
    lab.deploy(&stateful_set("named").auto().set("window", "daily").set("in-place", "true").reads_key(DB, "user"));
    lab.deploy(&stateful_set("plain").replicas(1).reads(DB));
    lab.deploy(&deployment("other").auto());
    lab.put(DB, &[("user", "app"), ("value", "new")]);
    lab.await_mark("statefulset/held", "pending", "");

    let story: Value = serde_json::from_str(&lab.restamp(&["explain", DB, "-ojson"]).ok()).unwrap();
    let mut expected = json!([
        {"workload": "StatefulSet/held", "keys": {"only": ["value"]}, "followedBy": "restamp.dev/auto", "state": "awaiting-approval",
            "oldPods": ["held-0", "held-1"], "next": "awaiting-approval: it restarts once it is approved"},
        {"workload": "StatefulSet/named", "keys": {"only": ["user"]}, "followedBy": "restamp.dev/auto", "state": "current",
            "oldPods": [], "next": "a change replaces its pods in place within daily"},
        {"workload": "StatefulSet/plain", "keys": {"except": []}, "followedBy": null, "state": null,
            "oldPods": ["plain-0"], "next": "a change does not restart it"},
    ]);
    expected.as_array_mut().unwrap().iter_mut().for_each(|row| row["namespace"] = json!(lab.namespace));
    assert_eq!(story["consumers"], expected);
    assert!(lab.restamp(&["explain", DB]).ok().contains("Older value:  StatefulSet/held: pods held-0, held-1"));
    let story: Value = serde_json::from_str(&lab.restamp(&["explain", "sts/held", "-ojson"]).ok()).unwrap();
    assert_eq!(
        (&story["pending"]["hold"], &story["follows"][0]["condition"]),
        (&json!("awaiting-approval"), &json!("changed"))
    );

    lab.delete(DB);
    let story = lab.restamp(&["explain", DB]).ok();
    assert!(story.contains("which does not exist") && story.contains("StatefulSet/plain"), "{story}");
}

fn the_recipe_for_a_ci_job_works() {
    let lab = lab();
    lab.set(DB, "old");
    let web = lab.deploy(&follower(deployment("web")).set("settle", "2s"));
    let manual = std::fs::read_to_string(project("docs/commands.md")).unwrap();
    let recipe = manual.split("```").find(|block| block.contains("./revoke-old-password")).unwrap();
    let revoke = "kubectl -n shop get pods -o 'jsonpath={.items[*].metadata.name}'";
    // As through a vault, the new value arrives only after the command has returned.
    let rotate =
        r#"(sleep 2; kubectl -n shop patch secret db --patch '{"stringData": {"value": "new"}}') >/dev/null &"#;
    let script =
        recipe.replacen("sh", "", 1).replace("./rotate-password", rotate).replace("./revoke-old-password", revoke);
    let script = script.replace("shop", &lab.namespace);
    await_next_second();
    let programs = [binary(), find("kubectl").unwrap()].map(|program| program.parent().unwrap().display().to_string());
    let path = format!("{}:{}", programs.join(":"), std::env::var("PATH").unwrap());

    let output = run(lab.plane.aim(&mut Command::new("sh")).env("PATH", &path).args(["-c", &script])).ok();
    lab.expect(&web, 1);
    let mut pods = lab.pods(&web).into_iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
    assert_eq!(output.lines().last().unwrap(), [pods.next().unwrap(), pods.next().unwrap()].join(" "));
}

fn a_mistake_or_a_missing_right_gets_one_line() {
    let lab = lab();
    lab.set(DB, "1");
    lab.deploy(&follower(deployment("web")));
    lab.deploy(&deployment("plain"));
    let one_line = |output: Output, message| assert_eq!(output.fails_with(&[message]).lines().count(), 1, "{message}");
    for command in ["wait", "status", "explain", "approve", "history"] {
        one_line(lab.restamp(&[command, "deploy/wbe"]), "there is no Deployment/wbe in");
        let elsewhere = run(lab.plane.aim(&mut Command::new(binary())).args([command, "deploy/web", "-nshopp"]));
        one_line(elsewhere, "there is no namespace shopp");
    }
    one_line(
        run(lab.plane.aim(&mut Command::new(binary())).args(["status", "-nshopp"])),
        "there is no namespace shopp",
    );
    let cleanup = run(lab.plane.aim(&mut Command::new(binary())).args(["cleanup", "--dry-run", "-nshopp"]));
    one_line(cleanup, "there is no namespace shopp");
    one_line(lab.restamp(&["wait", "secret/bd"]), "there is no secret/bd in");
    one_line(lab.restamp(&["explain", "cm/db"]), "there is no configmap/db in");
    one_line(lab.restamp(&["history", "service/db"]), "use one of deployments");
    one_line(lab.restamp(&["wait", "deploy/plain"]), "Deployment/plain is not followed");
    one_line(lab.restamp(&["wait", "-lteam=none"]), "nothing to wait for");
    assert_eq!(lab.restamp(&["wait"]).code, Some(2));

    let tenant = lab.reader("tenant", &["deployments", "replicasets", "rollouts", "secrets", "configmaps"]);
    one_line(lab.restamp_as(&tenant, &["wait", "deploy/web"]), "you are not allowed to read pods");
    lab.reader("tenant", &["deployments", "replicasets", "rollouts", "pods"]);
    one_line(lab.restamp_as(&tenant, &["wait", DB]), "you are not allowed to read secret/db");
    one_line(lab.restamp_as(&tenant, &["wait", "--all"]), "you are not allowed to list statefulsets");
}

fn a_terminal_gets_progress() {
    let lab = lab();
    lab.set(DB, "old");
    lab.deploy(&follower(deployment("web")));
    let wait = format!("{} wait deploy/web -n {}", binary().display(), lab.namespace);
    let mut terminal = lab.while_no_pod_gets_ready(|| {
        lab.set(DB, "new");
        let terminal = Process::spawn("wait", lab.plane.aim(&mut tool("script")).args(["-qec", &wait, "/dev/null"]));
        terminal.await_log("waiting for Deployment/web (rolling, 2 to go)");
        terminal
    });
    assert_eq!(terminal.exit_code(), Some(0));
    assert!(terminal.log().ends_with("Deployment/web: every pod has the latest config\r\n"), "{:?}", terminal.log());
}
