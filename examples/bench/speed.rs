//! How soon a change reaches the templates, and what it costs the API server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use axum::{Json, Router};
use axum_server::{accept::NoDelayAcceptor, tls_rustls::RustlsConfig};
use base64::prelude::*;
use futures::StreamExt as _;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    api::PartialObjectMeta,
    runtime::{WatchStreamExt as _, watcher},
};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::{
    harness::{
        RUNTIME,
        api::{Api, JSON, path},
        manifest::{deployment, source},
        process::{free_port, unique},
        restamp::Restamp,
        wait_until,
    },
    report::{Figure, Report},
    rig::{Rig, Tool, each, opted_in},
};

pub const LATENCY: &str = "Source write to template write, median ms";
pub const FAN_OUT_TIME: &str = "One source to 1,000 template writes, s";

const FAN_OUT: usize = 1000;
const ROUNDS: usize = 5;
const LONGEST_WAIT: Duration = Duration::from_mins(4);
/// Fewer than Wave allows at once.
const CHANGES: usize = 31;
/// Between timed writes, so that each meets a cluster at rest.
const PAUSE: Duration = Duration::from_millis(100);

pub fn measure(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    // Turns are taken, since a machine's speed drifts. A peer needs minutes for one.
    for round in 0..ROUNDS {
        rig.uninstall();
        floor(&rig, "bare patches", report);
        with_idle_webhook(&rig, || floor(&rig, "with an idle webhook", report));
        for &tool in tools.iter().filter(|tool| !tool.is_peer() || round == ROUNDS / 2) {
            latency(&rig, tool, report);
            fan_out(&rig, tool, report);
        }
    }
    tools.iter().filter(|tool| !tool.is_peer()).for_each(|&tool| costs(&rig, tool, report));
}

fn latency(rig: &Rig, tool: Tool, report: &mut Report) {
    let (_running, consumers) = (rig.run(tool), Consumers::ready(rig, 1));
    let timings = (0..CHANGES).map(|_| consumers.change(LONGEST_WAIT).unwrap().as_secs_f64() * 1000.0);
    report.add(LATENCY, tool.name(), quantile(timings, 0.5));
}

fn fan_out(rig: &Rig, tool: Tool, report: &mut Report) {
    let (running, consumers) = (rig.run(tool), Consumers::ready(rig, FAN_OUT));
    rig.await_quiet();
    let before = consumers.templates();
    let time = consumers.change(LONGEST_WAIT).map(|time| time.as_secs_f64());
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

fn costs(rig: &Rig, tool: Tool, report: &mut Report) {
    let (running, consumers) = (rig.run(tool), Consumers::ready(rig, 1));
    let mut count = |measure, act: &dyn Fn()| {
        let before = rig.await_quiet();
        act();
        report.add(measure, tool.name(), (rig.await_quiet() - before) as f64);
    };
    count("Requests for one restart, its Event included", &|| assert!(consumers.change(LONGEST_WAIT).is_some()));
    count("Requests in 30 idle seconds", &|| sleep(Duration::from_secs(30)));
    count("Requests for 200 writes to an unfollowed Secret", &|| each(0..200, |_| consumers.write("secret/churn")));
    admission(rig, running.webhook().unwrap(), &consumers.namespace, |measure, figure| {
        report.add(measure, tool.name(), figure)
    });
}

fn admission(rig: &Rig, restamp: &Restamp, namespace: &str, mut report: impl FnMut(&str, f64)) {
    let (api, calls) = (&rig.plane.api, || restamp.metric("restamp_admission_duration_seconds_count"));
    let before = calls();
    each(0..200, |n| drop(api.create(namespace, &deployment(&format!("other-{n}")).replicas(0).0).ok()));
    report("Webhook calls for 200 workloads that have not opted in", calls() - before);

    let object = api.get(&path(namespace, "deployment/web-0")).ok().body;
    let request = json!({
        "uid": "1", "kind": {"group": "apps", "kind": "Deployment"}, "operation": "UPDATE", "namespace": namespace,
        "object": object, "oldObject": object,
    });
    let (webhook, body) = (restamp.webhook(&rig.plane), json!({"request": request}).to_string().into_bytes());
    let call = || assert_eq!(webhook.send_bytes("POST", "/admit", JSON, body.clone()).body["response"]["uid"], "1");
    for _ in 0..ROUNDS {
        rig.await_quiet();
        let timings = (0..10_000).map(|_| seconds(call) * 1000.0);
        report("Webhook round trip for a write left alone, p99 ms", quantile(timings, 0.99));
    }
}

/// A namespace of Deployments that all read one Secret and one ConfigMap.
struct Consumers<'a> {
    rig: &'a Rig,
    namespace: String,
    /// Of each: its generation, and when the watch first showed that.
    seen: Arc<Mutex<HashMap<String, (i64, Instant)>>>,
    watch: tokio::task::JoinHandle<()>,
}

impl<'a> Consumers<'a> {
    fn create(rig: &'a Rig, count: usize) -> Self {
        let (api, namespace) = (&rig.plane.api, unique("speed"));
        rig.namespace(&namespace);
        for name in ["secret/db", "configmap/app"] {
            api.create(&namespace, &source(name, &[("value", "0")]).0).ok();
        }
        // Wave would spend its allowance on first stamps, so the workloads come with theirs.
        let hash = Sha256::digest(r#"{"configMaps":{"app":{"value":"MA=="}},"secrets":{"db":{"value":"MA=="}}}"#);
        each(0..count, |n| {
            let web = opted_in(&format!("web-{n}")).reads("secret/db").reads("configmap/app");
            api.create(&namespace, &web.on_template("wave.pusher.com/config-hash", &hex::encode(hash)).0).ok();
        });

        let seen = Arc::<Mutex<HashMap<_, _>>>::default();
        let (deployments, noted) =
            (kube::Api::<PartialObjectMeta<Deployment>>::namespaced(api.0.clone(), &namespace), seen.clone());
        let objects = watcher(deployments, watcher::Config::default()).default_backoff().applied_objects();
        let watch = RUNTIME.spawn(objects.for_each(move |object| {
            if let Ok(PartialObjectMeta { metadata, .. }) = object {
                let now = (metadata.generation.unwrap(), Instant::now());
                let mut noted = noted.lock().unwrap();
                let entry = noted.entry(metadata.name.unwrap()).or_insert(now);
                *entry = if entry.0 < now.0 { now } else { *entry };
            }
            std::future::ready(())
        }));
        wait_until("the watch", || seen.lock().unwrap().len() == count);
        Self { rig, namespace, seen, watch }
    }

    /// The same, once the running tool has been seen to restart a workload: Reloader gives no other sign.
    fn ready(rig: &'a Rig, count: usize) -> Self {
        let (consumers, canary) = (Self::create(rig, count), Self::create(rig, 1));
        wait_until("a first restart", || canary.change(Duration::from_secs(2)).is_some());
        let is_untouched = consumers.seen.lock().unwrap().values().all(|(generation, _)| *generation == 1);
        assert!(is_untouched, "the tool wrote before any change");
        consumers
    }

    fn write(&self, name: &str) {
        self.rig.plane.api.apply(&self.namespace, &source(name, &[("value", &unique("value"))]).0, "bench").ok();
    }

    fn templates(&self) -> Vec<Value> {
        let deployments = self.rig.plane.api.list(&path(&self.namespace, "deployment"));
        deployments.iter().map(|deployment| deployment["spec"]["template"].clone()).collect()
    }

    /// From the start of a write to the Secret until the watch has shown a write to each Deployment.
    fn change(&self, patience: Duration) -> Option<Duration> {
        let started = Instant::now();
        self.write("secret/db");
        while started.elapsed() < patience {
            sleep(PAUSE);
            let seen = self.seen.lock().unwrap();
            let times = || seen.iter().filter(|(name, _)| name.starts_with("web-")).map(|(_, (_, at))| *at);
            if times().all(|at| at > started) {
                return Some(times().max()? - started);
            }
        }
        None
    }
}

impl Drop for Consumers<'_> {
    fn drop(&mut self) {
        self.watch.abort();
        self.rig.plane.api.delete(&path(&self.namespace, "deployment"));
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

fn seconds(act: impl FnOnce()) -> f64 {
    let started = Instant::now();
    act();
    started.elapsed().as_secs_f64()
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    *values.iter().enumerate().find(|(rank, _)| (rank + 1) as f64 >= share * values.len() as f64).unwrap().1
}
