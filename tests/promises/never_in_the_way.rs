//! Promise 4: the webhook never denies, and no object crashes restamp or holds up another.

use std::{process::Command, sync::Arc};

use serde_json::{Value, json};

use crate::{
    harness::{
        api::JSON,
        control_plane::{ControlPlane, write_kubeconfig},
        lab::Lab,
        manifest::{Manifest, deployment, referrer, rollout, stateful_set},
        process::{Output, free_port, run, scratch},
        restamp::admission_path,
        restamp::{Restamp, binary},
        rollouts, text,
    },
    stage::{SHARED, lab},
};

scenarios![[
    the_rollout_kind_may_come_and_go_while_restamp_runs,
    odd_reviews_are_allowed_with_a_warning,
    a_review_of_7_mib_is_answered_and_a_larger_one_refused,
    odd_rollouts_are_allowed_and_hold_up_nothing,
    garbage_in_annotations_is_named_and_the_rest_still_counts,
    an_unreadable_hold_holds,
    garbage_in_the_marks_is_mended_without_a_restart,
    annotations_that_are_nearly_full_do_not_block_the_write,
    a_bad_flag_gives_one_clear_line,
    an_unreachable_cluster_gives_one_clear_line,
]];

fn review(object: &Value, kind: &Value) -> Value {
    let request = json!({"uid": "u-1", "kind": kind, "operation": "CREATE", "namespace": "default", "object": object});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

fn deployment_kind() -> Value {
    json!({"group": "apps", "version": "v1", "kind": "Deployment"})
}

fn odd_reviews_are_allowed_with_a_warning() {
    let webhook = SHARED.restamp.webhook(&SHARED.plane);
    let deep = review(&json!("DEEP"), &deployment_kind())
        .to_string()
        .replace("\"DEEP\"", &("[".repeat(9999) + &"]".repeat(9999)));
    let cases = [
        (String::new(), "", "malformed"),
        ("{\"request\": {\"uid\": \"u".to_owned(), "", "malformed"),
        ("{}".to_owned(), "", "malformed"),
        (json!({"request": {"uid": "u-1", "operation": 7}}).to_string(), "u-1", "malformed"),
        (deep, "u-1", "malformed"),
        (review(&json!([1]), &deployment_kind()).to_string(), "u-1", "no object"),
        (review(&json!({}), &json!({"group": "example.com", "kind": "Gadget"})).to_string(), "u-1", "\"Gadget\" alone"),
        (
            review(&deployment("web").auto().spec(&json!({"template": 3})).0, &deployment_kind()).to_string(),
            "u-1",
            "no pod template",
        ),
    ];
    for (body, uid, warning) in cases {
        let response =
            webhook.send_bytes("POST", &admission_path(&SHARED.plane), JSON, body.into()).ok().body["response"].clone();
        assert_eq!(
            (&response["allowed"], text(&response["uid"]), &response["patch"]),
            (&json!(true), uid, &Value::Null)
        );
        assert!(text(&response["warnings"][0]).contains(warning), "{response}");
    }
}

fn a_review_of_7_mib_is_answered_and_a_larger_one_refused() {
    use std::io::{Read as _, Write as _};

    let webhook = SHARED.restamp.webhook(&SHARED.plane);
    let padded = |padding: usize| {
        review(&deployment("web").auto().container(&json!({"args": ["x".repeat(padding)]})).0, &deployment_kind())
            .to_string()
    };
    let largest = padded((7 << 20) - padded(0).len());
    let path = admission_path(&SHARED.plane);
    let response =
        webhook.send_bytes("POST", &format!("{path}?timeout=30s"), JSON, largest.into()).ok().body["response"].clone();
    assert_eq!((&response["allowed"], text(&response["patchType"])), (&json!(true), "JSONPatch"));

    // The refusal comes before any of the body has been sent.
    let mut stream = SHARED.restamp.connect(&SHARED.plane);
    write!(stream, "POST {path} HTTP/1.1\r\nhost: restamp\r\ncontent-length: {}\r\n\r\n", (7 << 20) + 1).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 413");
}

fn odd_rollouts_are_allowed_and_hold_up_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let odd = |name| rollout(name).auto().reads("secret/db");
    let bare = Manifest(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "bare"}}));
    lab.create(&bare.auto()).warns("Rollout/bare: it has no pod template");
    lab.create(&referrer("unsupported", &stateful_set("db")).auto()).warns("workloadRef names \"apps/v1 StatefulSet\"");
    lab.create(&referrer("bad-name", &deployment("../x")).auto()).warns("is not valid");
    lab.create(&referrer("dangling", &deployment("nothing")).auto());

    let mut null_metadata = odd("null-metadata").spec(&json!({"selector": null}));
    null_metadata.template()["metadata"] = Value::Null;
    let mut mistyped = odd("mistyped").pod_spec(&json!({"volumes": "none", "initContainers": [7, null]}));
    mistyped.0["spec"]["replicas"] = "two".into();
    let experiment = json!({"experiment": {"templates": [{"name": "baseline", "specRef": "stable"}]}});
    let istio =
        json!({"canary": {"trafficRouting": {"istio": {"virtualService": {"name": "web"}}}, "steps": [experiment]}});
    let followed = [null_metadata, mistyped, odd("istio").spec(&json!({"strategy": istio}))];
    let stamps = followed.each_ref().map(|manifest| {
        lab.create(manifest);
        lab.stamp(&manifest.id()).unwrap_or_else(|| panic!("{} was not stamped", manifest.id()))
    });
    let nested = (0..200).fold(json!(1), |inner, _| json!([inner]));
    lab.create(&odd("nested").spec(&json!({"replicas": null, "deep": nested})));

    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.set("secret/db", "2");
    lab.expect(&web, 1);
    for (manifest, stamp) in followed.iter().zip(stamps) {
        assert_ne!(lab.stamp(&manifest.id()), Some(stamp), "{}", manifest.id());
    }
    lab.await_event("rollout/bare", "Warning Misconfigured: restamp cannot follow Rollout/bare");
    lab.await_event("rollout/unsupported", "use an apps/v1 Deployment or ReplicaSet, or a v1 PodTemplate");
    lab.await_event("rollout/dangling", "names Deployment/nothing, which does not exist");
    lab.delete("rollout/nested");
}

fn garbage_in_annotations_is_named_and_the_rest_still_counts() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifest = (deployment("web").reads("secret/db").set("sources", "db, secret/[x,\n Secrets / DB ,"))
        .set("auto", "maybe")
        .set("settle", "5")
        .set("soruces", "secret/x")
        .with("secret.reloader.stakater.com/reload", "a(b");
    let reply = lab.create(&manifest);
    let problems = [
        "skipped \"db\"",
        "skipped \"secret/[x\"",
        "auto: cannot read \"maybe\"",
        "settle: cannot read \"5\"",
        "the nearest is restamp.dev/sources",
        "skipped \"a(b\"",
    ];
    for problem in problems {
        reply.warns(problem);
        lab.await_event("deployment/web", problem);
    }
    lab.await_running("deployment/web");
    lab.set("secret/db", "2");
    lab.expect("deployment/web", 1);
    assert_eq!(
        lab.events("deployment/web").iter().filter(|event| event.contains("Misconfigured")).count(),
        problems.len()
    );
}

fn an_unreadable_hold_holds() {
    let lab = lab();
    lab.set("secret/db", "1");
    let settings = ["trigger", "window", "min-interval"];
    let workloads =
        settings.map(|setting| lab.deploy(&deployment(setting).auto().set(setting, "so | on").reads("secret/db")));
    lab.set("secret/db", "2");
    for (workload, setting) in workloads.iter().zip(settings) {
        lab.await_mark(workload, "pending", &format!("misconfigured: restamp.dev/{setting}: cannot read \"so | on\""));
        lab.expect_only(workload, 0);
        lab.annotate(workload, setting, None);
        lab.expect(workload, 1);
    }
}

fn garbage_in_the_marks_is_mended_without_a_restart() {
    let lab = lab();
    lab.set("secret/db", "1");
    let marks = ["applied", "requested", "pending", "workload-ref", "rollouts", "replacing"];
    let manifest = marks.iter().fold(deployment("web").auto(), |manifest, mark| manifest.set(mark, "\u{0}{/../ü"));
    let web = lab.deploy(&manifest.on_template("restamp.dev/config-hash", "?").reads("secret/db"));
    lab.await_event(&web, "Warning Rebased: restamp.dev/applied could not be read");
    lab.expect(&web, 0);
    assert_eq!(marks.map(|mark| lab.mark(&web, mark).is_some()), [true, true, false, false, false, false]);
    lab.set("secret/db", "2");
    lab.expect(&web, 1);
}

fn annotations_that_are_nearly_full_do_not_block_the_write() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifest = stateful_set("web").auto().reads("secret/db");
    let full = manifest.clone().with("padding", &"x".repeat(256 * 1024 - 40));
    lab.create(&full).warns("256 KiB");
    lab.await_event("statefulset/web", "Warning Failed");
    lab.replace(&manifest);
    lab.await_mark("statefulset/web", "applied", "");
    lab.replace(&full).warns("256 KiB");
    lab.expect("statefulset/web", 0);
}

fn the_rollout_kind_may_come_and_go_while_restamp_runs() {
    let lab = Lab::new(&Arc::new(ControlPlane::start()));
    let restamp = Restamp::start(&lab.plane, &["--storm-brake=false"]);
    lab.set("secret/db", "0");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.set("secret/db", "1");
    lab.expect(&web, 1);

    rollouts::start_stand_in(&lab.plane);
    let api = lab.deploy(&rollout("api").auto().reads("secret/db"));
    lab.set("secret/db", "2");
    lab.expect_all(&[(&web, 2), (&api, 1)]);

    lab.kubectl(&["delete", "crd", "rollouts.argoproj.io"]).ok();
    lab.set("secret/db", "3");
    lab.expect(&web, 3);
    assert_eq!(restamp.http("/readyz").unwrap().0, 200);
}

#[track_caller]
fn assert_one_line(output: &Output, code: i32, parts: &[&str]) {
    assert_eq!((output.code, output.stderr.lines().count(), output.stdout.as_str()), (Some(code), 1, ""), "{output:?}");
    assert!(parts.iter().all(|part| output.stderr.contains(part)), "{output:?}");
}

fn a_bad_flag_gives_one_clear_line() {
    let restamp =
        |flag: &str| run(Command::new(binary()).args(["run", flag]).env("KUBECONFIG", scratch("none").join("absent")));
    assert_one_line(&restamp("--settle=5"), 2, &["--settle", "such as 30s"]);
    assert_one_line(&restamp("--setle=5s"), 2, &["--setle", "'--settle'"]);
    assert_one_line(&restamp("--admission-url=http://127.0.0.1"), 2, &["--admission-url", "https"]);
    assert_one_line(&restamp("--leader-elect=perhaps"), 2, &["true or false"]);
    assert_one_line(&restamp("--metrics-listen=9090"), 2, &["IP:PORT"]);
    assert_one_line(&restamp("--settle=1s"), 1, &["kubeconfig", "absent"]);

    let taken = format!("--metrics-listen=127.0.0.1:{}", SHARED.restamp.metrics_port);
    assert_one_line(
        &run(SHARED.plane.aim(Command::new(binary()).args(["run", &taken]))),
        1,
        &["cannot listen", "--metrics-listen"],
    );
}

fn an_unreachable_cluster_gives_one_clear_line() {
    let (kubeconfig, server) = (scratch("closed").join("config"), format!("https://127.0.0.1:{}", free_port()));
    write_kubeconfig(&kubeconfig, &server, &SHARED.plane.directory.join("server.crt"), "token");
    let output = run(Command::new(binary()).arg("run").env("KUBECONFIG", kubeconfig));
    assert_one_line(&output, 1, &[&format!("cannot reach the API server at {server}"), "refused"]);
}
