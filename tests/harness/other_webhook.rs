//! A second mutating webhook, for the workloads of one namespace.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, routing::post};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    RUNTIME,
    api::{Api, JSON, path},
    lab::Lab,
    manifest::deployment,
    process::free_port,
    wait_until,
};

const CANARY: &str = "canary";
const GREETING: &str = "the other webhook was called";

/// When the API server calls it, compared with restamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Before,
    After,
    /// And again after restamp's second call, so it has the last word.
    Last,
}

#[derive(Clone, Copy, Debug)]
pub enum Conduct {
    /// Pulls every image through a mirror.
    RewritesImages,
    /// Replaces the template's annotations with its own.
    OverwritesAnnotations,
    /// Never answers, and is given up on after so many seconds.
    Hangs(u32),
}

impl Conduct {
    async fn answer(self, review: Value) -> Json<Value> {
        let object = &review["request"]["object"];
        let (mut template, is_canary) = (object["spec"]["template"].clone(), object["metadata"]["name"] == CANARY);
        match self {
            Self::RewritesImages => {
                let image = &mut template["spec"]["containers"][0]["image"];
                *image = format!("mirror/{}", super::text(image).trim_start_matches("mirror/")).into();
            }
            Self::OverwritesAnnotations => template["metadata"]["annotations"] = json!({"mesh": "on"}),
            Self::Hangs(_) if is_canary => {}
            Self::Hangs(_) => tokio::time::sleep(Duration::from_mins(1)).await,
        }
        let patch = json!([{"op": "replace", "path": "/spec/template", "value": template}]);
        let response = json!({
            "uid": review["request"]["uid"], "allowed": true, "warnings": Vec::from_iter(is_canary.then_some(GREETING)),
            "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()),
        });
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

/// Unregistered when it is dropped.
pub struct OtherWebhook {
    api: Api,
    namespace: String,
    name: String,
    server: axum_server::Handle<std::net::SocketAddr>,
}

impl OtherWebhook {
    /// Returns once the API server calls it.
    pub fn start(lab: &Lab, turn: Turn, conduct: Conduct) -> Self {
        let (port, server) = (free_port(), axum_server::Handle::new());
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = (tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth())
            .with_single_cert(vec![pair.cert.der().clone()], pair.signing_key.serialize_der().try_into().unwrap());
        let routes = Router::new().route("/", post(move |Json(review)| conduct.answer(review)));
        let bound =
            axum_server::bind_rustls(([127, 0, 0, 1], port).into(), RustlsConfig::from_config(Arc::new(tls.unwrap())));
        RUNTIME.spawn(bound.handle(server.clone()).serve(routes.into_make_service()));

        // Registrations are called in the order of their names.
        let name = format!("{}-{}", if turn == Turn::Before { "a" } else { "z" }, lab.namespace);
        let webhook = json!({
            "name": "other.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
            "timeoutSeconds": if let Conduct::Hangs(seconds) = conduct { seconds } else { 30 },
            "reinvocationPolicy": if turn == Turn::After { "Never" } else { "IfNeeded" },
            "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": BASE64_STANDARD.encode(pair.cert.pem())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
            "matchConditions": [{"name": "no-barrier", "expression": "!object.metadata.name.startsWith('barrier-')"}],
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments", "statefulsets", "daemonsets"], "operations": ["CREATE", "UPDATE"]}],
        });
        let registration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [webhook]});
        lab.plane.api.create("", &registration).ok();
        let other = Self { api: lab.plane.api.clone(), namespace: lab.namespace.clone(), name, server };
        wait_until("the other webhook to be called", || other.is_called());
        other
    }

    fn is_called(&self) -> bool {
        let reply = self.api.send("POST", &path(&self.namespace, "deployment?dryRun=All"), JSON, &deployment(CANARY).0);
        reply.warnings.iter().any(|warning| warning.contains(GREETING))
    }
}

impl Drop for OtherWebhook {
    fn drop(&mut self) {
        self.api.delete(&path("", &format!("mutatingwebhookconfiguration/{}", self.name)));
        if !std::thread::panicking() {
            wait_until("the other webhook to be gone", || !self.is_called());
        }
        self.server.shutdown();
    }
}
