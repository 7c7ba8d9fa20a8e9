//! What the workload controllers would do, for a cluster in which none runs.

use serde_json::{Value, json};

use crate::{
    harness::{api::path, manifest::Manifest, text},
    rig::{Rig, each},
};

/// Gives each Deployment of the namespace a ReplicaSet for its present template, so many pods, and the status.
pub fn roll_out(rig: &Rig, namespace: &str, pods: usize) {
    let workloads = rig.plane.api.list(&path(namespace, "deployment"));
    each(0..workloads.len(), |n| {
        let web = &workloads[n];
        let revision = rig.plane.api.create(namespace, &revision_of(web)).ok().body;
        for replica in 0..pods {
            let mut pod = pod_of(web, &format!("{}-{replica}", text(&revision["metadata"]["name"])));
            pod["metadata"]["ownerReferences"] = owned_by(&revision);
            rig.plane.api.create(namespace, &pod).ok();
        }
        finish_rollout(rig, web);
    });
}

pub fn finish_rollout(rig: &Rig, workload: &Value) {
    let (metadata, replicas) = (&workload["metadata"], &workload["spec"]["replicas"]);
    let status = json!({"status": {
        "observedGeneration": metadata["generation"],
        "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
    }});
    let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
    rig.plane.api.merge(&path(namespace, &format!("deployment/{name}/status")), &status).ok();
}

pub fn pod_of(workload: &Value, name: &str) -> Value {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}});
    Manifest(workload["spec"]["template"].clone()).merged(&pod).0
}

/// Its number is the generation, which grows as a revision's does.
fn revision_of(web: &Value) -> Value {
    let (metadata, template) = (&web["metadata"], &web["spec"]["template"]);
    let generation = metadata["generation"].to_string();
    let metadata = json!({
        "name": format!("{}-{generation}", text(&metadata["name"])), "ownerReferences": owned_by(web),
        "annotations": metadata["annotations"], "labels": template["metadata"]["labels"],
    });
    let spec = json!({"replicas": 0, "selector": web["spec"]["selector"], "template": template});
    let revision = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec});
    Manifest(revision).with("deployment.kubernetes.io/revision", &generation).0
}

/// An item of a list has no kind.
fn owned_by(owner: &Value) -> Value {
    let (kind, metadata) = (owner["kind"].as_str().unwrap_or("Deployment"), &owner["metadata"]);
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}
