//! How soon a change reaches the templates.

use std::thread::sleep;

use axum::{Json, Router};
use axum_server::{accept::NoDelayAcceptor, tls_rustls::RustlsConfig};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    consumers::{CONFIG_MAP, Consumers, FAN_OUT, LONGEST_WAIT, PAUSE, SECRET},
    controllers::roll_out,
    harness::{
        RUNTIME,
        api::{Api, path},
        process::{free_port, unique},
    },
    report::{Figure, Report, quantile, seconds},
    rig::{AFTER_SETTLING, GUEST, Rig, Tool, each, timestamp},
};

pub const LATENCY: &str = "Source write to template write, median ms";
const LEGS: [&str; 3] =
    ["Of that, until the tool's first request", "From there until its write", "That write, in the API server"];
pub const FAN_OUT_TIME: &str = "One source to 1,000 template writes, s";
const WIDE_FAN_OUT_TIME: &str = "One source to 5,000 template writes, s";
const UNDO_TIME: &str = "`restamp undo` of 1,000 pinned followers, to the last write, s";

const ROUNDS: usize = 5;
const WIDE_ROUNDS: usize = 3;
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
                report.add(FAN_OUT_TIME, tool.name(), fan_out(&rig, tool, FAN_OUT));
            }
        }
    }
}

/// Five times the workloads, which is too many for a peer with a rate limit.
pub fn measure_wide(tools: &[Tool], report: &mut Report) {
    let (rig, count) = (Rig::start(), 5 * FAN_OUT);
    for _ in 0..WIDE_ROUNDS {
        rig.uninstall();
        report.add(WIDE_FAN_OUT_TIME, "bare patches", BarePatches::new(&rig, count).time(count));
        for &tool in tools.iter().filter(|tool| tool.is_a_build() || **tool == Tool::UnlimitedWave) {
            report.add(WIDE_FAN_OUT_TIME, tool.name(), fan_out(&rig, tool, count));
        }
    }
}

/// With the default settle time, and with rollouts that end while others have yet to begin.
pub fn measure_by_default(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    let builds: Vec<_> = tools.iter().filter(|tool| tool.is_a_build()).collect();
    // Each round has both orders, so that going first can favour neither build.
    for _ in 0..ROUNDS {
        for &&tool in builds.iter().chain(builds.iter().rev()) {
            let (_running, consumers) = (rig.run_with(tool, &AFTER_SETTLING), Consumers::create(&rig, FAN_OUT));
            rig.await_quiet();
            let time = consumers.change_among_rollouts(SECRET).as_secs_f64();
            report.add("The same with the default settle time and rollouts that end, s", tool.name(), time);
            drop(consumers);
            rig.await_quiet();
        }
    }
}

/// `restamp undo` of a source whose followers are all pinned, and have all finished rolling out its change.
pub fn measure_undo(report: &mut Report) {
    let rig = Rig::start();
    for _ in 0..ROUNDS {
        rig.uninstall();
        report.add(UNDO_TIME, "bare patches", BarePatches::new(&rig, FAN_OUT).time(FAN_OUT));

        let (_running, consumers) = (rig.run(Tool::Restamp), Consumers::pinned(&rig, FAN_OUT));
        let (namespace, good) = (&consumers.namespace, consumers.templates());
        rig.requests_for(|| roll_out(&rig, namespace, 0));
        assert!(consumers.change(CONFIG_MAP, LONGEST_WAIT).is_some());
        rig.requests_for(|| roll_out(&rig, namespace, 0));

        let started = Timestamp::now();
        rig.command(Tool::Restamp, &format!("undo {CONFIG_MAP} --namespace={namespace}"));
        let requests = rig.await_quiet();
        let writes = requests.iter().filter(|it| it["verb"] == "patch" && it["user"]["username"] == GUEST);
        let last = writes.map(|write| timestamp(&write["stageTimestamp"])).max().unwrap();
        assert!(consumers.templates() == good, "not every template has gone back");
        report.add(UNDO_TIME, "restamp", last.duration_since(started).as_secs_f64());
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

fn fan_out(rig: &Rig, tool: Tool, count: usize) -> Figure {
    let (running, consumers) = (rig.run(tool), Consumers::ready(rig, count));
    rig.await_quiet();
    let before = consumers.templates();
    let time = consumers.change(SECRET, LONGEST_WAIT).map(|time| time.as_secs_f64());
    // The watch has metadata alone, in which a write to an annotation would look the same.
    assert!(time.is_none() || before.iter().zip(consumers.templates()).all(|(before, after)| *before != after));
    assert!(!running.process().log().contains("WebhookBypassed"));
    time.map_or(Figure::Over(LONGEST_WAIT.as_secs_f64()), Figure::from)
}

fn floor(rig: &Rig, subject: &'static str, report: &mut Report) {
    let patches = BarePatches::new(rig, FAN_OUT);
    report.add(LATENCY, subject, quantile((0..CHANGES).map(|_| patches.time(1) * 1000.0), 0.5));
    report.add(FAN_OUT_TIME, subject, patches.time(FAN_OUT));
}

/// The template writes alone, with restamp's credentials and so through the same RBAC and audit.
struct BarePatches<'a> {
    api: Api,
    consumers: Consumers<'a>,
}

impl<'a> BarePatches<'a> {
    fn new(rig: &'a Rig, count: usize) -> Self {
        Self { api: Api::from_kubeconfig(&rig.plane.kubeconfig("restamp")), consumers: Consumers::create(rig, count) }
    }

    /// The seconds that it takes to write so many.
    fn time(&self, count: usize) -> f64 {
        let patch = |n: usize| {
            let changes = json!({"spec": {"template": {"metadata": {"annotations": {"floor": unique("round")}}}}});
            self.api.merge(&path(&self.consumers.namespace, &format!("deployment/web-{n}")), &changes).ok();
        };
        sleep(PAUSE);
        seconds(|| if count == 1 { patch(0) } else { each(0..count, patch) })
    }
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
