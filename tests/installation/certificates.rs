//! The webhook's certificate in each mode, and cert-manager as the writer of a source.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read as _, Write as _},
    path::Path,
    process::Command,
    sync::Arc,
};

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::{
    harness::{
        api::{location, path},
        chart::{self, Release},
        control_plane::{ControlPlane, SYSTEM},
        documents, items,
        lab::Lab,
        manifest::{Manifest, deployment},
        process::{Process, free_port, given, project, scratch},
        restamp::{Restamp, await_webhook, connect, der},
        service::Service,
        text,
        traffic::all_stamped,
        wait_for, wait_until,
    },
    resilience::{availability::pair, strangers::ask},
    stage::private,
};

scenarios![
    [
        leaves_renew_and_the_ca_rotates_with_no_workload_unstamped,
        a_deleted_ca_is_restored,
    the_ca_is_made_while_a_replica_with_no_use_for_it_leads,
        mounted_files_are_reloaded_and_broken_ones_ignored,
        a_client_certificate_can_be_required,
    ],
    needs &["helm3"] => [helm_3_changes_from_each_mode_to_each_other],
    needs &["helm4"] => [helm_4_changes_from_each_mode_to_each_other],
    needs &["helm4", "CERT_MANAGER_CONTROLLER_BIN", "CERT_MANAGER_CAINJECTOR_BIN", "CERT_MANAGER_CRDS"] => [
        cert_manager_issues_injects_and_renews,
    ],
];

fn field(secret: &Value, name: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text(&secret["data"][name])).unwrap()
}

/// The certificate that a new connection gets, provided that it checks out against `roots`.
fn served(port: u16, roots: &[Vec<u8>], client: Option<(Vec<u8>, Vec<u8>)>) -> std::io::Result<Vec<u8>> {
    let mut stream = connect(port, roots, client);
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_exact(&mut [0; 8])?;
    Ok(stream.conn.peer_certificates().unwrap()[0].to_vec())
}

pub fn registered_roots(lab: &Lab) -> Vec<Vec<u8>> {
    let bundle = lab.get("mutatingwebhookconfiguration/restamp")["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let pem = BASE64_STANDARD.decode(text(&bundle)).unwrap();
    x509_parser::pem::Pem::iter_from_buffer(&pem).map(|block| block.unwrap().contents).collect()
}

fn leaves_renew_and_the_ca_rotates_with_no_workload_unstamped() {
    let lab = private();
    let (_service, replicas) = pair(&lab, &["--ca-lifetime=45s"]);
    let (first, mut leaves) = (registered_roots(&lab), BTreeSet::new());
    all_stamped(&lab, || {
        wait_until("every replica to be on the next CA", || {
            for replica in &replicas {
                let roots = registered_roots(&lab);
                let leaf = served(replica.admission_port, &roots, None).or_else(|why| {
                    let newer = registered_roots(&lab);
                    if newer == roots { Err(why) } else { served(replica.admission_port, &newer, None) }
                });
                leaves.insert(leaf.expect("a trusted certificate"));
            }
            replicas.iter().all(|replica| served(replica.admission_port, &first, None).is_err())
        });
    });
    assert!(leaves.len() >= 6, "{} leaves", leaves.len());
    assert_eq!(registered_roots(&lab)[..1], first);
}

/// As in a rolling update from another mode, which keeps the old pods until a new one is ready.
fn the_ca_is_made_while_a_replica_with_no_use_for_it_leads() {
    let lab = private();
    let old = lab.start(&["--leader-elect", "--webhook=false"]);
    let new = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--leader-elect", "--tls-name=127.0.0.1"]);
    new.await_ready();
    assert_eq!([old, new].map(|replica| replica.metric("restamp_leader ")).map(|leads| leads > 0.0), [true, false]);
}

fn a_deleted_ca_is_restored() {
    let lab = private();
    let _restamp = lab.start(&[]);
    let (api, secret) = (&lab.plane.api, path(SYSTEM, "secret/restamp-ca"));
    let before = api.get(&secret).ok().body["data"].clone();
    api.delete(&secret).ok();
    wait_until("the CA to be back", || api.get(&secret).body["data"] == before);
    api.delete(&lab.path("mutatingwebhookconfiguration/restamp")).ok();
    wait_until("the registration to be back", || api.get(&lab.path("mutatingwebhookconfiguration/restamp")).is_ok());
    await_webhook(&lab.plane);
}

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "test CA");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn leaf(authority: &CertifiedIssuer<KeyPair>) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (
        CertificateParams::new(["127.0.0.1".to_owned(), format!("restamp.{SYSTEM}.svc")])
            .unwrap()
            .signed_by(&key, authority)
            .unwrap()
            .pem(),
        key.serialize_pem(),
    )
}

fn mount(directory: &Path, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) {
    fs::write(directory.join("tls.crt"), certificate).unwrap();
    fs::write(directory.join("tls.key"), key).unwrap();
}

fn mounted_files_are_reloaded_and_broken_ones_ignored() {
    let (lab, directory, authority) = (private(), scratch("tls"), authority());
    let port = free_port();
    let flags = [
        format!("--tls-dir={}", directory.display()),
        format!("--admission-listen=127.0.0.1:{port}"),
        format!("--admission-url=https://127.0.0.1:{port}"),
    ];
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &flags.each_ref().map(String::as_str));
    wait_until("it to say why it is not ready", || {
        restamp.http("/readyz").is_some_and(|(_, why)| why.contains("serving certificate"))
    });
    let [first, second] = [leaf(&authority), leaf(&authority)];
    fs::write(directory.join("ca.crt"), authority.pem()).unwrap();
    mount(&directory, &first.0, &first.1);
    restamp.await_ready();
    await_webhook(&lab.plane);

    let serving = || served(port, &[authority.der().to_vec()], None).unwrap();
    all_stamped(&lab, || {
        for (certificate, key, why) in
            [("junk", &first.1, "there is no certificate"), (&second.0, &first.1, "the key is not the certificate's")]
        {
            mount(&directory, certificate, key);
            restamp.await_log(why);
            assert_eq!(serving(), der(first.0.as_bytes()));
        }
        mount(&directory, &second.0, &second.1);
        wait_until("the new certificate", || serving() == der(second.0.as_bytes()));
    });
}

fn a_client_certificate_can_be_required() {
    let (lab, file, trusted) = (private(), scratch("client").join("ca.crt"), authority());
    fs::write(&file, trusted.pem()).unwrap();
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&format!("--client-ca-file={}", file.display())]);
    restamp.await_ready();
    let call = |issuer: Option<&CertifiedIssuer<KeyPair>>| {
        let client = issuer.map(leaf).map(|(certificate, key)| (der(certificate.as_bytes()), der(key.as_bytes())));
        served(restamp.admission_port, &registered_roots(&lab), client).is_ok()
    };
    assert_eq!([call(Some(&trusted)), call(Some(&authority())), call(None)], [true, false, false]);
    wait_until("both refusals to be counted", || restamp.metric("restamp_refused_callers_total") == 2.0);

    // The certificate is proof enough, whatever the path.
    let (certificate, key) = leaf(&trusted);
    let client = Some((der(certificate.as_bytes()), der(key.as_bytes())));
    lab.set("secret/db", "1");
    let answer = ask(connect(restamp.admission_port, &registered_roots(&lab), client), "/admit", &lab);
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("JSONPatch"), "{answer}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    SelfManaged,
    CertManager,
    /// An existing Secret, whose CA is in the values.
    GivenCa,
    /// An existing Secret, whose CA an injector writes.
    InjectedCa,
}

impl Mode {
    pub fn values(self, ca: &str) -> Value {
        json!({"certificate": match self {
            Self::SelfManaged => json!({"mode": "self-managed"}),
            Self::CertManager => json!({"mode": "cert-manager"}),
            Self::GivenCa => json!({"mode": "existing-secret", "secretName": "tls", "caBundle": ca}),
            Self::InjectedCa => json!({"mode": "existing-secret", "secretName": "tls"}),
        }})
    }

    /// What gives a pod its certificate, which is from `authority` unless it makes its own.
    pub fn flag(self, authority: &CertifiedIssuer<KeyPair>) -> String {
        if self == Self::SelfManaged {
            return "--tls-name=127.0.0.1".to_owned();
        }
        let (directory, (certificate, key)) = (scratch("tls"), leaf(authority));
        mount(&directory, certificate, key);
        format!("--tls-dir={}", directory.display())
    }

    fn start(self, lab: &Lab, authority: &CertifiedIssuer<KeyPair>) -> Restamp {
        let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&self.flag(authority)]);
        restamp.await_ready();
        restamp
    }
}

/// A stand-in for cainjector and its like, which leaves `manager` owning each caBundle.
pub fn inject(lab: &Lab, manager: &str, ca: &str) {
    let entry =
        |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": BASE64_STANDARD.encode(ca)}});
    let webhooks: Vec<_> = items(&chart::registration(&lab.plane)["webhooks"]).iter().map(entry).collect();
    let url = path("", &format!("mutatingwebhookconfiguration/restamp?fieldManager={manager}"));
    lab.plane.api.send("PATCH", &url, "application/strategic-merge-patch+json", &json!({"webhooks": webhooks})).ok();
}

fn helm_3_changes_from_each_mode_to_each_other() {
    changes_from_each_mode_to_each_other("helm3");
}

fn helm_4_changes_from_each_mode_to_each_other() {
    changes_from_each_mode_to_each_other("helm4");
}

/// The old pod outlives each upgrade and keeps its rights, as it does with `rbac.create: false`.
fn changes_from_each_mode_to_each_other(program: &'static str) {
    use Mode::{CertManager as C, GivenCa as G, InjectedCa as I, SelfManaged as S};
    const EVERY_CHANGE: [Mode; 13] = [S, G, S, C, G, C, I, G, I, C, S, I, S];

    let (lab, service) = (private(), Service::start());
    for kind in ["Issuer", "Certificate"] {
        lab.plane.define("cert-manager.io/v1", kind, &json!({}));
    }
    let release = Release::new(&lab.plane, program, service.port);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let mut running: Option<(Mode, Restamp)> = None;
    for mode in EVERY_CHANGE {
        let authority = authority();
        let upgrade = release.upgrade(&mode.values(&authority.pem()), &[]);
        assert_eq!(upgrade.code, Some(0), "from {:?} to {mode:?}: {upgrade:?}", running.map(|(mode, _)| mode));
        if let Some((S, old)) = running.take().filter(|_| mode != I) {
            old.await_log("so restamp writes none");
        }
        let (_, new) = running.insert((mode, mode.start(&lab, &authority)));
        service.route([new.admission_port]);
        match mode {
            C => inject(&lab, "cert-manager-cainjector", &authority.pem()),
            I => inject(&lab, "other-injector", &authority.pem()),
            S | G => {}
        }
        await_webhook(&lab.plane);

        let registration = chart::registration(&lab.plane);
        let bundles: Vec<_> =
            items(&registration["webhooks"]).iter().map(|it| &it["clientConfig"]["caBundle"]).collect();
        assert_eq!(bundles, [bundles[0]; 4], "in {mode:?}");
        assert_eq!(registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].is_string(), mode == C);
    }

    // A rollback is a change of mode too: here from restamp's own CA to the last that was given.
    let revision = EVERY_CHANGE.iter().rposition(|mode| *mode == G).unwrap() + 1;
    lab.expect(&web, 0);
    release.helm(&["rollback", "restamp", &revision.to_string()]).ok();
}

fn start_cert_manager(plane: &ControlPlane) -> [Process; 2] {
    plane.apply_file(&given("CERT_MANAGER_CRDS"));
    let start = |name: &str, variable: &str, flags: &[String]| {
        let mut command = Command::new(given(variable));
        plane.aim(&mut command).arg("--kubeconfig").arg(plane.kubeconfig("admin")).args(flags);
        Process::spawn(
            name,
            command.args([
                "--leader-elect=false".to_owned(),
                format!("--metrics-listen-address=127.0.0.1:{}", free_port()),
            ]),
        )
    };
    [
        start(
            "cert-manager",
            "CERT_MANAGER_CONTROLLER_BIN",
            &[format!("--internal-healthz-listen-address=127.0.0.1:{}", free_port())],
        ),
        start("cainjector", "CERT_MANAGER_CAINJECTOR_BIN", &[]),
    ]
}

/// Renews as `cmctl renew` does, and returns the new Secret.
fn renew(lab: &Lab, certificate: &Value) -> Value {
    let (api, url) = (&lab.plane.api, location(&lab.namespace, certificate));
    let secret = || lab.get(&format!("secret/{}", text(&certificate["spec"]["secretName"])));
    wait_until("the last issuance to end", || {
        api.get(&url).body["status"]["conditions"]
            .as_array()
            .is_some_and(|c| c.len() == 1 && c[0]["status"] == "True" && c[0]["type"] == "Ready")
    });
    let before = secret()["data"].clone();
    let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered", "message": "test"});
    api.send(
        "PATCH",
        &format!("{url}/status"),
        "application/json-patch+json",
        &json!([{"op": "add", "path": "/status/conditions/-", "value": issuing}]),
    )
    .ok();
    wait_for("the renewal", || {
        Some(secret()).filter(|secret| secret["data"] != before).ok_or(api.get(&url).body["status"].to_string())
    })
}

fn cert_manager_issues_injects_and_renews() {
    let plane = Arc::new(ControlPlane::start());
    let (_cert_manager, system, directory) = (start_cert_manager(&plane), Lab::named(&plane, SYSTEM), scratch("tls"));
    let restamp = Restamp::spawn(&plane.kubeconfig("restamp"), &[&format!("--tls-dir={}", directory.display())]);

    // As shipped, but for the address: here the API server calls loopback.
    plane.apply_file(&project("certs/issuers.yaml"));
    let own = Manifest(documents(&fs::read_to_string(project("certs/certificate.yaml")).unwrap()).remove(0))
        .spec(&json!({"ipAddresses": ["127.0.0.1"]}));
    system.create(&own);
    let values = json!({"certificate": {"mode": "cert-manager"}, "webhook": {"url": format!("https://127.0.0.1:{}", restamp.admission_port)}});
    plane.api.create("", chart::find(&chart::render(&values), "MutatingWebhookConfiguration")).ok();
    let issued = wait_for("the issuance", || {
        Some(plane.api.get(&system.path("secret/restamp-tls"))).filter(|r| r.status == 200).ok_or("none".into())
    })
    .body;
    mount(&directory, field(&issued, "tls.crt"), field(&issued, "tls.key"));
    await_webhook(&plane);

    all_stamped(&Lab::new(&plane), || {
        let renewed = renew(&system, &own.0);
        mount(&directory, field(&renewed, "tls.crt"), field(&renewed, "tls.key"));
        wait_until("the renewed certificate", || {
            served(restamp.admission_port, &registered_roots(&system), None).unwrap()
                == der(&field(&renewed, "tls.crt"))
        });
    });

    // As a source. The first issuance only unblocks the pods.
    let lab = Lab::new(&plane);
    lab.create(&deployment("web").auto().mounts(json!({"secret": {"secretName": "site"}})));
    let object = |kind, spec| {
        Manifest(json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": "site"}, "spec": spec}))
    };
    let site =
        object("Certificate", json!({"secretName": "site", "dnsNames": ["site.test"], "issuerRef": {"name": "site"}}));
    lab.create(&object("Issuer", json!({"selfSigned": {}})));
    lab.create(&site);
    lab.expect("deployment/web", 0);
    plane
        .api
        .merge(&location(&lab.namespace, &site.0), &json!({"spec": {"secretTemplate": {"labels": {"team": "a"}}}}))
        .ok();
    wait_until("the metadata write", || lab.get("secret/site")["metadata"]["labels"]["team"] == "a");
    lab.expect("deployment/web", 0);
    renew(&lab, &site.0);
    lab.expect("deployment/web", 1);
}
