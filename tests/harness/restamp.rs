//! The restamp binary, as a process of its own.

use std::{
    io::{Read as _, Write as _},
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    api::{Api, JSON, collection, path},
    control_plane::{ControlPlane, SYSTEM},
    items,
    manifest::deployment,
    process::{Process, free_port},
    service::Service,
    text, wait_for, wait_until,
};

/// Short, to keep tests quick. A test about settling sets its own.
const SETTLE: &str = "300ms";

/// For a cluster that tests share. Many have a ConfigMap of the same name and content, and must not wait for each other.
pub const APART: &str = "--stage-copies=false";

pub fn binary() -> PathBuf {
    let beside_examples = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("restamp");
    let built = || option_env!("CARGO_BIN_EXE_restamp").map_or_else(beside_examples, PathBuf::from);
    std::env::var_os("TEST_RESTAMP_BIN").map_or_else(built, PathBuf::from)
}

pub struct Restamp {
    pub process: Process,
    pub admission_port: u16,
    pub metrics_port: u16,
}

impl Restamp {
    /// Starts it under the shipped RBAC, and waits until the API server calls it.
    pub fn start(plane: &ControlPlane, flags: &[&str]) -> Self {
        let restamp = Self::spawn(&plane.kubeconfig("restamp"), flags);
        restamp.await_ready();
        if !flags.contains(&"--webhook=false") {
            await_webhook(plane);
        }
        restamp
    }

    /// The defaults are given as variables, so that `flags` can override them. A flag with no dashes
    /// is a variable too.
    pub fn spawn(kubeconfig: &Path, flags: &[&str]) -> Self {
        Self::spawn_binary(&binary(), kubeconfig, flags)
    }

    pub fn spawn_binary(binary: &Path, kubeconfig: &Path, flags: &[&str]) -> Self {
        let (admission_port, metrics_port) = (free_port(), free_port());
        let mut command = Command::new(binary);
        let (arguments, variables): (Vec<&str>, Vec<&str>) = flags.iter().partition(|flag| flag.starts_with('-'));
        command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        command.arg("run").args(arguments).env("KUBECONFIG", kubeconfig).envs([
            ("RESTAMP_ADMISSION_LISTEN", format!("127.0.0.1:{admission_port}")),
            ("RESTAMP_ADMISSION_URL", format!("https://127.0.0.1:{admission_port}")),
            ("RESTAMP_METRICS_LISTEN", format!("127.0.0.1:{metrics_port}")),
            ("RESTAMP_LEADER_ELECT", "false".to_owned()),
            ("RESTAMP_SETTLE", SETTLE.to_owned()),
        ]);
        // With either of these, the install brings the registration.
        if flags.iter().any(|flag| flag.starts_with("--tls-")) {
            command.env_remove("RESTAMP_ADMISSION_URL");
        }
        Self { process: Process::spawn("restamp", &mut command), admission_port, metrics_port }
    }

    #[track_caller]
    pub fn await_ready(&self) {
        wait_for("restamp to be ready", || match self.http("/readyz") {
            Some((200, _)) => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }

    /// Makes it the one replica behind `service`, and waits until the API server calls it.
    #[track_caller]
    pub fn serve_behind(&self, service: &Service, plane: &ControlPlane) {
        service.route([self.admission_port]);
        self.await_ready();
        await_webhook(plane);
    }

    pub fn leads(&self) -> bool {
        self.metric("restamp_leader ") > 0.0
    }

    pub fn http(&self, path: &str) -> Option<(u16, String)> {
        http_get(self.metrics_port, path)
    }

    /// The sum of the series whose line starts with `series`.
    pub fn metric(&self, series: &str) -> f64 {
        let body = self.http("/metrics").unwrap_or_default().1;
        let values = body.lines().filter(|line| line.starts_with(series)).filter_map(|line| line.rsplit(' ').next());
        values.map(|value| value.parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        self.process.await_log(part);
    }

    /// A client that talks to the webhook as the API server does, given the [`admission_path`].
    pub fn webhook(&self, plane: &ControlPlane) -> Api {
        let mut config = kube::Config::new(format!("https://127.0.0.1:{}", self.admission_port).parse().unwrap());
        config.root_cert = Some(vec![authority(plane)]);
        Api::new(config)
    }

    /// A bare TLS connection to the webhook.
    pub fn connect(&self, plane: &ControlPlane) -> Tls {
        connect(self.admission_port, &[authority(plane)], None)
    }
}

pub type Tls = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

pub fn der(pem: &[u8]) -> Vec<u8> {
    x509_parser::pem::parse_x509_pem(pem).unwrap().1.contents
}

fn authority(plane: &ControlPlane) -> Vec<u8> {
    let secret = plane.api.get(&path(SYSTEM, "secret/restamp-ca")).ok().body;
    der(&BASE64_STANDARD.decode(text(&secret["data"]["ca.crt"])).unwrap())
}

/// Trusts `roots`, and may present a certificate and its key. All are DER.
pub fn connect(port: u16, roots: &[Vec<u8>], client: Option<(Vec<u8>, Vec<u8>)>) -> Tls {
    let mut trusted = rustls::RootCertStore::empty();
    trusted.add_parsable_certificates(roots.iter().map(|root| root.as_slice().into()));
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(trusted);
    let config = match client {
        Some((certificate, key)) => {
            builder.with_client_auth_cert(vec![certificate.into()], key.try_into().unwrap()).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(super::PATIENCE)).unwrap();
    Tls::new(rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap(), socket)
}

/// The path of each entry in the registration, which is empty where there is none yet.
pub fn registered_paths(plane: &ControlPlane) -> Vec<String> {
    let of = |webhook: &Value| match webhook["clientConfig"]["url"].as_str() {
        Some(url) => url.parse::<http::Uri>().unwrap().path().to_owned(),
        None => text(&webhook["clientConfig"]["service"]["path"]).to_owned(),
    };
    items(&plane.api.get(&path("", "mutatingwebhookconfiguration/restamp")).body["webhooks"]).iter().map(of).collect()
}

/// For a cluster whose tests are not about deadlines. On a busy machine, an admission that makes many requests can
/// take longer than the shipped timeout allows.
pub fn give_admissions_time(plane: &ControlPlane) {
    let longer = |entry| json!({"op": "replace", "path": format!("/webhooks/{entry}/timeoutSeconds"), "value": 30});
    let patch = (0..registered_paths(plane).len()).map(longer).collect();
    let registration = path("", "mutatingwebhookconfiguration/restamp");
    plane.api.send("PATCH", &registration, "application/json-patch+json", &patch).ok();
}

/// Where the API server sends its reviews.
pub fn admission_path(plane: &ControlPlane) -> String {
    wait_for("a path in the registration", || {
        registered_paths(plane).pop().filter(|path| !path.is_empty()).ok_or("none".to_owned())
    })
}

/// The API server learns of a registration through a watch of its own, a moment later.
pub fn await_webhook(plane: &ControlPlane) {
    let mut canary = deployment("canary").with("restamp.dev/auto", "neither").0;
    canary["metadata"]["namespace"] = json!("default");
    let url = format!("{}?dryRun=All", collection("", &canary));
    wait_until("the API server to call the webhook", || {
        !plane.api.send("POST", &url, JSON, &canary).warnings.is_empty()
    });
}

pub fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
}
