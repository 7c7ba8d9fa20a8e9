//! How soon a change reaches the templates.

use std::thread::sleep;

use axum::{Json, Router};
use axum_server::{accept::NoDelayAcceptor, tls_rustls::RustlsConfig};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    consumers::{Consumers, FAN_OUT, LONGEST_WAIT, PAUSE, SECRET},
    harness::{
        RUNTIME,
        api::{Api, path},
        process::{free_port, unique},
    },
    report::{Figure, Report, quantile, seconds},
    rig::{Rig, Tool, each, timestamp},
};

pub const LATENCY: &str = "Source write to template write, median ms";
const LEGS: [&str; 3] =
    ["Of that, until the tool's first request", "From there until its write", "That write, in the API server"];
pub const FAN_OUT_TIME: &str = "One source to 1,000 template writes, s";

const ROUNDS: usize = 5;
/// Fewer than Wave allows at once.
const CHANGES: usize = 31;

pub fn measure(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    // Turns are taken, since a machine's speed drifts.
    for round in 0..ROUNDS {
        rig.uninstall();
        floor(&rig, "bare patches", report);
        with_idle_webhook(&rig, || floor(&rig, "with an idle webhook", report));
        for &tool in tools {
            latency(&rig, tool, report);
            if !tool.is_rate_limited() || round == ROUNDS / 2 {
                fan_out(&rig, tool, report);
            }
        }
    }
}

/// With the default settle time, and with rollouts that end while others have yet to begin.
pub fn measure_by_default(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    let builds: Vec<_> = tools.iter().filter(|tool| matches!(tool, Tool::Restamp | Tool::Released)).collect();
    // Each round has both orders, so that going first can favour neither build.
    for _ in 0..ROUNDS {
        for &&tool in builds.iter().chain(builds.iter().rev()) {
            let (_running, consumers) = (rig.run_with_settle(tool, "--settle=5s"), Consumers::create(&rig, FAN_OUT));
            rig.await_quiet();
            let time = consumers.change_among_rollouts(SECRET).as_secs_f64();
            report.add("The same with the default settle time and rollouts that end, s", tool.name(), time);
            drop(consumers);
            rig.await_quiet();
        }
    }
}

fn latency(rig: &Rig, tool: Tool, report: &mut Report) {
    let (_running, consumers) = (rig.run(tool), Consumers::ready(rig, 1));
    let time_change = |_| {
        consumers.finish_rollouts();
        rig.requests();
        let started = Timestamp::now();
        let whole = consumers.change(SECRET, LONGEST_WAIT).unwrap().as_secs_f64() * 1000.0;
        (whole, legs(started, &rig.requests(), &consumers.namespace))
    };
    let (wholes, legs): (Vec<_>, Vec<_>) = (0..CHANGES).map(time_change).unzip();
    report.add(LATENCY, tool.name(), quantile(wholes.into_iter(), 0.5));
    for (n, leg) in LEGS.iter().enumerate() {
        report.add(leg, tool.name(), quantile(legs.iter().map(|legs| legs[n]), 0.5));
    }
}

/// The times of [`LEGS`], by the audit log.
fn legs(started: Timestamp, requests: &[Value], namespace: &str) -> [f64; 3] {
    let ours = || requests.iter().filter(|request| request["objectRef"]["namespace"] == namespace);
    let arrival = |request: &Value| timestamp(&request["requestReceivedTimestamp"]);
    let write = ours().find(|it| it["objectRef"]["resource"] == "deployments" && it["verb"] != "get").unwrap();
    let first = ours().map(arrival).filter(|arrived| *arrived > started).min().unwrap();
    [(started, first), (first, arrival(write)), (arrival(write), timestamp(&write["stageTimestamp"]))]
        .map(|(from, to)| to.duration_since(from).as_millis_f64())
}

fn fan_out(rig: &Rig, tool: Tool, report: &mut Report) {
    let (running, consumers) = (rig.run(tool), Consumers::ready(rig, FAN_OUT));
    rig.await_quiet();
    let before = consumers.templates();
    let time = consumers.change(SECRET, LONGEST_WAIT).map(|time| time.as_secs_f64());
    // The watch has metadata alone, in which a write to an annotation would look the same.
    assert!(time.is_none() || before.iter().zip(consumers.templates()).all(|(before, after)| *before != after));
    assert!(!running.process().log().contains("WebhookBypassed"));
    report.add(FAN_OUT_TIME, tool.name(), time.map_or(Figure::Over(LONGEST_WAIT.as_secs_f64()), Figure::from));
}

/// The template writes alone, with restamp's credentials and so through the same RBAC and audit.
fn floor(rig: &Rig, subject: &'static str, report: &mut Report) {
    let (api, consumers) = (Api::from_kubeconfig(&rig.plane.kubeconfig("restamp")), Consumers::create(rig, FAN_OUT));
    let patch = |n: usize| {
        let changes = json!({"spec": {"template": {"metadata": {"annotations": {"floor": unique("round")}}}}});
        api.merge(&path(&consumers.namespace, &format!("deployment/web-{n}")), &changes).ok();
    };
    let after_pause = |act: &dyn Fn()| {
        sleep(PAUSE);
        seconds(act)
    };
    report.add(LATENCY, subject, quantile((0..CHANGES).map(|_| after_pause(&|| patch(0)) * 1000.0), 0.5));
    report.add(FAN_OUT_TIME, subject, after_pause(&|| each(0..FAN_OUT, patch)));
}

fn with_idle_webhook(rig: &Rig, measure: impl FnOnce()) {
    let (port, pair) = (free_port(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let allow = async |body: String| {
        let response = json!({"uid": body.split('"').skip_while(|word| *word != "uid").nth(2), "allowed": true});
        Json::<Value>(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let tls = RustlsConfig::from_pem(pair.cert.pem().into(), pair.signing_key.serialize_pem().into());
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], port));
    let server = axum_server::bind_rustls(address, RUNTIME.block_on(tls).unwrap());
    let server = server.map(|tls| tls.acceptor(NoDelayAcceptor));
    let server = RUNTIME.spawn(server.serve(Router::new().fallback(allow).into_make_service()));
    let webhook = json!({
        "name": "idle.bench.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": BASE64_STANDARD.encode(pair.cert.pem())},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}],
    });
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "idle"}, "webhooks": [webhook],
    });
    rig.plane.api.create("", &registration).ok();
    measure();
    rig.plane.api.delete(&path("", "mutatingwebhookconfiguration/idle")).ok();
    server.abort();
}
