//! The chart's mutating admission policies, on a cluster that can have them.
//!
//! They apply only to the namespaces that ask for them here, so that one run meets an outage with them and without.

use serde_json::json;

use crate::harness::{
    api::JSON,
    control_plane::{ControlPlane, SYSTEM, is_at_least},
    lab::Lab,
    manifest::{Manifest, deployment},
    process::{find, project, run, tool},
    wait_until,
};

const LABEL: &str = "policies";

/// Whether this run has them. It takes Helm to render them.
pub fn are_served() -> bool {
    is_at_least("1.34.3") && find("helm4").is_some()
}

pub fn api_server_flags() -> &'static [&'static str] {
    const BETA: [&str; 2] =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    if are_served() { &BETA } else { &[] }
}

pub fn install(plane: &ControlPlane) {
    if !are_served() {
        return;
    }
    let mut helm = tool("helm4");
    (helm.args(["template", "restamp", "--namespace", SYSTEM]).arg(project("charts/restamp")))
        .args(["--kube-version=1.34.3", "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"])
        .args(["--show-only=templates/mutating-policies.yaml", "--set=pin.secrets=true"])
        .arg(format!("--set=scope.namespaceSelector={LABEL}"));
    plane.apply_yaml(&run(&mut helm).ok());
}

/// Returns once the API server applies them there. restamp must not be running, since its webhook would hide that.
pub fn extend_to(lab: &Lab) {
    if !are_served() {
        return;
    }
    lab.patch(&format!("namespace/{}", lab.namespace), &json!({"metadata": {"labels": {LABEL: "true"}}}));
    let snapshot = format!("restamp-probe-{}", "0".repeat(32));
    let pod = Manifest(deployment("probe").reads("configmap/probe").template().take())
        .merged(&json!({"apiVersion": "v1", "kind": "Pod"}))
        .merged(&json!({"metadata": {"name": "probe", "labels": {"restamp.dev/pinned": "true"}}}))
        .set("pins", &format!("configmap/probe={snapshot}"));
    wait_until("the policies", || {
        lab.plane.api.send("POST", &lab.path("pod?dryRun=All"), JSON, &pod.0).body["spec"]
            .to_string()
            .contains(&snapshot)
    });
}
