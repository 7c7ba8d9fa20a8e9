//! Whoever can reach the webhook's port, and is not the API server, causes nothing and learns nothing.

use std::{
    io::{Read as _, Write as _},
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        argo_cd::{self, App},
        chart::{self, Release, find, render},
        control_plane::{ControlPlane, RESTAMP_USER, SYSTEM},
        lab::Lab,
        manifest::{Manifest, deployment},
        restamp::{Restamp, Tls, admission_path, await_webhook, connect, registered_paths},
        service::{SEALED, Service},
        traffic::all_stamped,
        wait_until,
    },
    installation::certificates::{Mode, authority, inject, registered_roots},
    stage::private,
};

scenarios![
    [
        a_review_with_no_proof_causes_no_request,
        a_new_key_retires_the_old_path,
        a_replica_that_cannot_read_the_registration_stays_unready,
    ],
    needs &["helm4", SEALED] => [
        the_default_install_answers_only_the_api_server_in_every_certificate_mode,
        no_call_is_lost_when_manifests_stop_declaring_the_path,
    ],
    needs &["helm4"] => [a_url_gets_a_secret_path_from_restamp_or_from_its_owner],
    needs &["helm4", "argocd", "redis-server"] => [argo_cd_takes_the_secret_path_for_no_drift],
];

/// Sends the review of a made-up Deployment that follows every Secret and pins a ConfigMap, and returns the answer.
pub fn ask(mut stream: Tls, path: &str, lab: &Lab) -> String {
    let object = deployment("made-up").pinned().set("sources", "secret/*,configmap/app").reads("configmap/app");
    let review = json!({"request": {
        "uid": "1", "kind": {"group": "apps", "kind": "Deployment"}, "operation": "CREATE",
        "namespace": lab.namespace, "object": object.0,
    }});
    let (body, mut answer) = (review.to_string(), Vec::new());
    let head = format!("POST {path} HTTP/1.1\r\nhost: restamp\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    // A refusal leaves the body unread, so the connection may end in a reset.
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

fn is_refused(lab: &Lab, restamp: &Restamp, path: &str) -> bool {
    let answer = ask(connect(restamp.admission_port, &registered_roots(lab), None), path, lab);
    answer.starts_with("HTTP/1.1 403") && answer.ends_with("\r\n\r\nrestamp answers only the API server\n")
}

/// After a move, since the path that was there counts for a moment more.
pub fn await_strangers_refused(lab: &Lab, restamp: &Restamp) {
    let elsewhere = Lab::new(&lab.plane);
    wait_until("strangers to be refused", || is_refused(&elsewhere, restamp, "/admit"));
}

fn with_sources(plane: &Arc<ControlPlane>) -> Lab {
    let lab = Lab::new(plane);
    lab.set("secret/db", "1");
    lab.set("configmap/app", "1");
    lab
}

fn a_review_with_no_proof_causes_no_request() {
    let cluster = private();
    let (restamp, lab) = (cluster.start(&["--log-level=trace"]), with_sources(&cluster.plane));
    let secret = admission_path(&lab.plane);
    let (cut_short, _) = secret.split_at(secret.len() - 1);
    let guesses =
        ["/admit", "/", "/admit/", &format!("/admit/{}", "0".repeat(32)), &format!("/admit?{secret}"), cut_short];
    for guess in guesses {
        assert!(is_refused(&lab, &restamp, guess), "at {guess}");
    }
    assert_eq!((lab.requests(), lab.snapshots()), (vec![], vec![]));
    assert_eq!(restamp.metric("restamp_refused_callers_total"), 6.0);

    // It is the path that makes the difference.
    assert!(ask(restamp.connect(&lab.plane), &secret, &lab).contains("JSONPatch"));
    assert_eq!(lab.snapshots().len(), 1);
    let token = secret.rsplit('/').next().unwrap();
    assert!(![restamp.process.log(), restamp.http("/metrics").unwrap().1].concat().contains(token));
}

fn a_new_key_retires_the_old_path() {
    let lab = private();
    let restamp = lab.start(&[]);
    let old = admission_path(&lab.plane);
    all_stamped(&lab, || {
        lab.plane.api.merge(&path(SYSTEM, "secret/restamp-key"), &json!({"stringData": {"key": "k".repeat(32)}})).ok();
        wait_until("the old path to be refused", || is_refused(&lab, &restamp, &old));
    });
}

fn the_default_install_answers_only_the_api_server_in_every_certificate_mode() {
    let cluster = private();
    for kind in ["Issuer", "Certificate"] {
        cluster.plane.define("cert-manager.io/v1", kind, &json!({}));
    }
    for mode in [Mode::SelfManaged, Mode::CertManager, Mode::GivenCa] {
        let (lab, authority) = (with_sources(&cluster.plane), authority());
        let release = Release::with_service(&lab.plane, "helm4");
        release.upgrade(&mode.values(&authority.pem()), &[]).ok();
        if mode == Mode::CertManager {
            inject(&lab, "cert-manager-cainjector", &authority.pem());
        }
        let (service, restamp) =
            (Service::of_the_chart(&lab.plane), Restamp::spawn(&release.kubeconfig(), &[&mode.flag(&authority)]));
        restamp.serve_behind(&service, &lab.plane);

        // No path that anybody could guess has ever been registered, so there is nothing to wait for.
        assert!(["/admit", "/"].iter().all(|guess| is_refused(&lab, &restamp, guess)), "in {mode:?}");
        assert_eq!(lab.snapshots(), [""; 0]);
        let web = lab.deploy(&deployment("web").pinned().set("trigger", "manual").reads("configmap/app"));
        lab.set("configmap/app", "2");
        let paths = registered_paths(&lab.plane);
        release.upgrade(&mode.values(&authority.pem()), &[]).ok();
        lab.delete_pod_on(&web, "configmap/app", "1");
        lab.await_values(&web, "configmap/app", &["1", "1"]);
        assert_eq!(registered_paths(&lab.plane), paths);
        assert!(!release.helm(&["get", "manifest", "restamp"]).ok().contains(&paths[0]));
    }
}

/// The last step of an upgrade by Argo CD or Kustomize.
fn no_call_is_lost_when_manifests_stop_declaring_the_path() {
    let lab = private();
    let release = Release::with_service(&lab.plane, "helm4");
    release.upgrade(&json!({"webhook": {"path": "/admit"}}), &[]).ok();
    let service = Service::of_the_chart(&lab.plane);
    let [leader, follower] = [(); 2].map(|()| {
        let replica = Restamp::spawn(&release.kubeconfig(), &["--leader-elect", "--tls-name=127.0.0.1"]);
        replica.await_ready();
        replica
    });
    service.route([follower.admission_port]);
    await_webhook(&lab.plane);

    let with_no_path = render(&json!({}));
    all_stamped(&lab, || {
        // That keeps the path out until a call has been made with none.
        leader.process.signal("STOP");
        lab.plane.api.apply("", find(&with_no_path, "MutatingWebhookConfiguration"), "helm").ok();
        assert_eq!(registered_paths(&lab.plane), [""; 4]);
        let calls = || follower.metric("restamp_admission_duration_seconds_count");
        let before = calls();
        wait_until("some calls", || calls() > before + 3.0);
        leader.process.signal("CONT");
        await_strangers_refused(&lab, &follower);
    });
    assert!(is_refused(&lab, &follower, "/"));
}

/// As when its RBAC is not the chart's. It could not know a path that the upgrade has kept for the old pods.
fn a_replica_that_cannot_read_the_registration_stays_unready() {
    let lab = private();
    lab.without_rights(&["mutatingwebhookconfigurations"], || {
        let may_list = ["auth", "can-i", "list", "mutatingwebhookconfigurations/restamp", "--as", RESTAMP_USER];
        wait_until("the rights to go", || lab.kubectl(&may_list).code != Some(0));
        let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&Mode::GivenCa.flag(&authority())]);
        restamp.await_log("cannot list resource \"mutatingwebhookconfigurations\"");
        wait_until("it to say why it is not ready", || {
            restamp.http("/readyz").is_some_and(|(_, why)| why.contains("MutatingWebhookConfiguration"))
        });
    });
}

fn a_url_gets_a_secret_path_from_restamp_or_from_its_owner() {
    let (lab, service) = (private(), Service::start());
    let release = Release::new(&lab.plane, "helm4", service.port);
    release.upgrade(&json!({}), &[]).ok();
    let restamp = Restamp::spawn(&release.kubeconfig(), &["--tls-name=127.0.0.1"]);
    restamp.serve_behind(&service, &lab.plane);

    let own = format!("/{}", "s3cret".repeat(7));
    all_stamped(&lab, || {
        await_strangers_refused(&lab, &restamp);
        let restamps = registered_paths(&lab.plane);
        release.upgrade(&json!({}), &[]).ok();
        assert_eq!(registered_paths(&lab.plane), restamps);

        release.upgrade(&json!({"webhook": {"path": own}}), &[]).ok();
        lab.barrier();
        assert_eq!(registered_paths(&lab.plane), [own.as_str(); 4]);
        assert!(is_refused(&lab, &restamp, "/admit"));
    });
    release.upgrade(&json!({"webhook": {"path": "/admit"}}), &[]).ok();
    restamp.await_log("the webhook answers anybody who can reach it");
}

fn argo_cd_takes_the_secret_path_for_no_drift() {
    let plane = Arc::new(ControlPlane::start());
    let _argo_cd = argo_cd::start(&plane);
    let _restamp = Restamp::spawn(&plane.kubeconfig("restamp"), &["--tls-name=127.0.0.1"]);
    let registration = |values: Value| [Manifest(find(&render(&values), "MutatingWebhookConfiguration").clone())];
    let is_secret = |paths: &[String]| paths.len() == 4 && paths.iter().all(|path| path.len() > 32);
    let server_side = json!({
        "metadata": {"annotations": {"argocd.argoproj.io/compare-options": "ServerSideDiff=true"}},
        "spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}},
    });
    for options in [json!({}), server_side] {
        let app = App::in_cluster(&plane, &options);
        // The two steps of an upgrade from a release that answers only there.
        app.deliver(&registration(json!({"webhook": {"path": "/admit"}})));
        assert_eq!(registered_paths(&plane), ["/admit"; 4]);
        app.deliver(&registration(json!({})));
        app.assert_untouched(|| wait_until("the secret path", || is_secret(&registered_paths(&plane))));

        let version = || chart::registration(&plane)["metadata"]["generation"].take();
        let before = version();
        app.press_sync();
        assert_eq!(version(), before, "a sync has changed the entries");
        drop(app);
        plane.api.delete(&path("", "mutatingwebhookconfiguration/restamp")).ok();
    }
}
