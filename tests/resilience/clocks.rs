//! What a clock that was wrong has left behind.

use base64::prelude::*;
use jiff::{Timestamp, ToSpan as _};
use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        control_plane::SYSTEM,
        manifest::{deployment, rollout},
        process::scratch,
        proxy::{Fault, Proxy},
        restamp::{Restamp, await_webhook},
        text, wait_for,
    },
    stage::{lab, private},
};

scenarios![[
    a_restart_dated_in_the_future_holds_for_one_interval,
    a_ca_from_the_future_is_replaced,
    a_mounted_certificate_from_the_future_is_not_ready,
    restart_at_goes_by_the_api_servers_clock,
]];

fn a_restart_dated_in_the_future_holds_for_one_interval() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().set("min-interval", "2s").reads("secret/db"));
    let mut record: Value = serde_json::from_str(&lab.mark(&web, "applied").unwrap()).unwrap();
    record["last"] = json!({"at": "2999-01-01T00:00:10Z", "previous": "2999-01-01T00:00:00Z", "cause": []});
    let changes = json!({"metadata": {"annotations": {"restamp.dev/applied": record.to_string()}}});
    lab.patch(&format!("{web}?fieldManager=restamp"), &changes);

    lab.set("secret/db", "2");
    lab.expect(&web, 1);
    assert!(!lab.mark(&web, "applied").unwrap().contains("brake"));
}

/// A certificate and its key, as PEM.
fn from_the_future(is_ca: rcgen::IsCa) -> [String; 2] {
    let (mut params, key) =
        (rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    (params.not_before, params.not_after) = (rcgen::date_time_ymd(2999, 1, 1), rcgen::date_time_ymd(3000, 1, 1));
    params.is_ca = is_ca;
    [params.self_signed(&key).unwrap().pem(), key.serialize_pem()]
}

fn a_ca_from_the_future_is_replaced() {
    let lab = private();
    let [certificate, key] = from_the_future(rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "restamp-ca"}, "stringData": {"ca.crt": certificate, "ca.key": key}});
    lab.plane.api.create(SYSTEM, &secret).ok();
    // As in an upgrade: an older replica has the Lease, and stays until this one is ready.
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "restamp"}, "spec": {"holderIdentity": "older"}});
    lab.plane.api.create(SYSTEM, &lease).ok();
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--leader-elect"]);
    restamp.await_log("renewed Secret restamp-ca");
    assert!(!restamp.process.log().split("renewed Secret").next().unwrap().contains("acquired the Lease"));
    lab.plane.api.delete(&path(SYSTEM, "lease/restamp"));
    await_webhook(&lab.plane);
    restamp.await_ready();
    let stored = lab.plane.api.get(&path(SYSTEM, "secret/restamp-ca")).ok().body;
    assert_eq!(text(&stored["data"]["previous.crt"]), BASE64_STANDARD.encode(certificate));
}

fn a_mounted_certificate_from_the_future_is_not_ready() {
    let (lab, directory) = (private(), scratch("tls"));
    for (file, pem) in ["tls.crt", "tls.key"].into_iter().zip(from_the_future(rcgen::IsCa::NoCa)) {
        std::fs::write(directory.join(file), pem).unwrap();
    }
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&format!("--tls-dir={}", directory.display())]);
    wait_for("the reason", || match restamp.http("/readyz") {
        Some((503, why)) if why.contains("the serving certificate is not valid yet") => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

fn restart_at_goes_by_the_api_servers_clock() {
    let lab = private();
    let proxy = Proxy::start(&lab.plane, Fault::None);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_ready();
    await_webhook(&lab.plane);
    for (name, minutes) in [("ahead", 60), ("behind", -60)] {
        let source = format!("secret/{name}");
        lab.set(&source, "1");
        let web = lab.deploy(&rollout(name).auto().set("trigger", "restart-at").reads(&source));
        proxy.set(Fault::ClockAhead(minutes));
        lab.set(&source, "2");
        lab.await_event(&web, "Restarted");
        let restart_at: Timestamp = text(&lab.get(&web)["spec"]["restartAt"]).parse().unwrap();
        assert!(restart_at.duration_since(Timestamp::now() + minutes.minutes()).as_mins() == 0, "{restart_at}");
    }
}
