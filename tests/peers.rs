//! Beside the real Reloader and the real Wave. They listen on fixed ports, so one runs at a time.

use std::{process::Command, sync::Mutex};

use base64::prelude::*;
use serde_json::json;

use crate::{
    harness::{
        lab::Lab,
        manifest::{deployment, stateful_set},
        process::{Process, given, scratch},
        wait_until,
    },
    stage::private,
};

scenarios![
    needs &["RELOADER_BIN"] => [restamp_takes_over_from_reloader],
    needs &["WAVE_BIN"] => [restamp_takes_over_from_wave, restamp_takes_over_from_wave_with_its_webhook],
];

static PORTS: Mutex<()> = Mutex::new(());

const WAVE: &str = "wave.pusher.com/update-on-config-change";

fn take_over(opt_in: &str, start: impl FnOnce(&Lab) -> Process, remove: impl FnOnce(&Lab)) {
    let _ports = PORTS.lock();
    let lab = private();
    let peer = start(&lab);
    let canary = deployment("canary").replicas(0).with(opt_in, "true").reads("secret/canary");
    lab.set("secret/canary", "0");
    let (canary, mut writes) = (lab.deploy(&canary), 0);
    wait_until("the old tool to be at work", || {
        writes += 1;
        lab.set("secret/canary", &writes.to_string());
        lab.rollouts(&canary) > 1
    });
    lab.delete(&canary);

    lab.set("secret/db", "1");
    let workloads = [deployment("web"), stateful_set("db")]
        .map(|manifest| lab.deploy(&manifest.with(opt_in, "true").reads("secret/db")));
    lab.set("secret/db", "2");
    wait_until("the old tool's own restart", || {
        workloads.iter().all(|workload| lab.on_current_config(workload).is_ok())
    });
    let so_far = workloads.each_ref().map(|workload| lab.rollouts(workload));
    let expect = |more| lab.expect_all(&[(&workloads[0], so_far[0] + more), (&workloads[1], so_far[1] + more)]);

    let _restamp = lab.start(&["--settle=5s"]);
    expect(0);
    lab.set("secret/db", "3");
    expect(1);

    drop(peer);
    remove(&lab);
    lab.restamp(&["migrate", "--apply"]).ok();
    lab.set("secret/db", "4");
    expect(2);
}

fn restamp_takes_over_from_reloader() {
    let start = |lab: &Lab| Process::spawn("reloader", lab.plane.aim(&mut Command::new(given("RELOADER_BIN"))));
    take_over("reloader.stakater.com/auto", start, |_| {});
}

fn restamp_takes_over_from_wave() {
    take_over(WAVE, |lab| Process::spawn("wave", lab.plane.aim(&mut Command::new(given("WAVE_BIN")))), |_| {});
}

fn restamp_takes_over_from_wave_with_its_webhook() {
    let start = |lab: &Lab| {
        let (home, pair) = (scratch("wave"), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
        let directory = home.join("k8s-webhook-server/serving-certs");
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join("tls.crt"), pair.cert.pem()).unwrap();
        std::fs::write(directory.join("tls.key"), pair.signing_key.serialize_pem()).unwrap();
        let webhook = |kind| {
            json!({
                "name": format!("{kind}.wave.test"), "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "failurePolicy": "Ignore",
                "clientConfig": {"url": format!("https://127.0.0.1:9443/mutate-apps-v1-{kind}"), "caBundle": BASE64_STANDARD.encode(pair.cert.pem())},
                "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [format!("{kind}s")]}],
            })
        };
        let webhooks = ["deployment", "statefulset"].map(webhook);
        let registration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "wave"}, "webhooks": webhooks});
        lab.plane.api.create("", &registration).ok();
        let wave = Process::spawn(
            "wave",
            lab.plane.aim(&mut Command::new(given("WAVE_BIN"))).arg("--enable-webhooks").env("TMPDIR", home),
        );
        let probe = || {
            lab.plane
                .api
                .send(
                    "POST",
                    &lab.path("deployment?dryRun=All"),
                    "application/json",
                    &deployment("x").with(WAVE, "true").0,
                )
                .body
        };
        wait_until("Wave's webhook", || probe().to_string().contains("wave.pusher.com/config-hash"));
        wave
    };
    take_over(WAVE, start, |lab| lab.delete("mutatingwebhookconfiguration/wave"));
}
