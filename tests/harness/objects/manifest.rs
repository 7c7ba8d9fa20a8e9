//! Manifests, as their owners would write them. A workload's pods are labelled `app: NAME`.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Manifest(pub Value);

fn template(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}})
}

pub fn workload(api_version: &str, kind: &str, name: &str) -> Manifest {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
    Manifest(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

pub fn deployment(name: &str) -> Manifest {
    workload("apps/v1", "Deployment", name).replicas(2)
}

pub fn stateful_set(name: &str) -> Manifest {
    workload("apps/v1", "StatefulSet", name).replicas(2).spec(&json!({"serviceName": name}))
}

pub fn daemon_set(name: &str) -> Manifest {
    workload("apps/v1", "DaemonSet", name)
}

/// It keeps every pod of the namespace, until its status says otherwise. No disruption controller runs here.
pub fn disruption_budget(name: &str) -> Manifest {
    let spec = json!({"selector": {}, "maxUnavailable": 0});
    Manifest(
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}),
    )
}

pub fn job(name: &str) -> Manifest {
    workload("batch/v1", "Job", name).spec(&json!({"selector": null})).pod_spec(&json!({"restartPolicy": "Never"}))
}

/// Its schedule does not come up.
pub fn cron_job(name: &str) -> Manifest {
    let spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"metadata": {"labels": {"from": name}}, "spec": job(name).0["spec"]}});
    Manifest(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}))
}

pub fn replica_set(name: &str) -> Manifest {
    workload("apps/v1", "ReplicaSet", name).replicas(0)
}

pub fn pod_template(name: &str) -> Manifest {
    Manifest(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template(name)}))
}

pub fn rollout(name: &str) -> Manifest {
    workload("argoproj.io/v1alpha1", "Rollout", name).replicas(2).spec(&json!({"strategy": {"canary": {}}}))
}

/// A Rollout that takes its template from `target`.
pub fn referrer(name: &str, target: &Manifest) -> Manifest {
    let target = &target.0;
    let reference =
        json!({"apiVersion": target["apiVersion"], "kind": target["kind"], "name": target["metadata"]["name"]});
    let selector = json!({"matchLabels": {"app": target["metadata"]["name"]}});
    rollout(name).spec(&json!({"template": null, "selector": selector, "workloadRef": reference}))
}

/// `configmap/NAME` or `secret/NAME`.
pub fn source(source: &str, data: &[(&str, &str)]) -> Manifest {
    use base64::prelude::*;
    let (kind, name) = source.split_once('/').unwrap();
    let encode = |value: &str| if kind == "secret" { BASE64_STANDARD.encode(value) } else { value.to_owned() };
    let data: serde_json::Map<_, _> =
        data.iter().map(|(key, value)| ((*key).to_owned(), encode(value).into())).collect();
    let kind = if kind == "secret" { "Secret" } else { "ConfigMap" };
    Manifest(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data}))
}

/// The name of the field that refers to such a source, and the source's name.
fn reference<'a>(source: &'a str, suffix: &str) -> (String, &'a str) {
    let (kind, name) = source.split_once('/').unwrap();
    (format!("{}{suffix}", if kind == "secret" { "secret" } else { "configMap" }), name)
}

fn push(list: &mut Value, item: Value) {
    *list = super::items(list).iter().cloned().chain([item]).collect();
}

impl Manifest {
    /// `kind/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", super::text(&self.0["kind"]).to_lowercase(), super::text(&self.0["metadata"]["name"]))
    }

    pub fn template(&mut self) -> &mut Value {
        if self.0["kind"] == "PodTemplate" {
            &mut self.0["template"]
        } else if self.0["kind"] == "CronJob" {
            &mut self.0["spec"]["jobTemplate"]["spec"]["template"]
        } else {
            &mut self.0["spec"]["template"]
        }
    }

    pub fn merged(mut self, changes: &Value) -> Self {
        json_patch::merge(&mut self.0, changes);
        self
    }

    pub fn spec(self, changes: &Value) -> Self {
        self.merged(&json!({"spec": changes}))
    }

    pub fn replicas(self, replicas: u32) -> Self {
        self.spec(&json!({"replicas": replicas}))
    }

    pub fn with(self, annotation: &str, value: &str) -> Self {
        self.merged(&json!({"metadata": {"annotations": {annotation: value}}}))
    }

    /// One of restamp's own annotations.
    pub fn set(self, setting: &str, value: &str) -> Self {
        self.with(&format!("restamp.dev/{setting}"), value)
    }

    pub fn auto(self) -> Self {
        self.set("auto", "true")
    }

    pub fn pinned(self) -> Self {
        self.set("pin", "true")
    }

    /// A change to its sources goes out only with a release, however long that takes to come.
    pub fn slow_to_settle(self) -> Self {
        self.set("settle", "1h")
    }

    pub fn on_template(mut self, annotation: &str, value: &str) -> Self {
        self.template()["metadata"]["annotations"][annotation] = value.into();
        self
    }

    pub fn pod_spec(mut self, changes: &Value) -> Self {
        json_patch::merge(&mut self.template()["spec"], changes);
        self
    }

    pub fn container(mut self, changes: &Value) -> Self {
        json_patch::merge(&mut self.template()["spec"]["containers"][0], changes);
        self
    }

    pub fn image(self, image: &str) -> Self {
        self.container(&json!({"image": image}))
    }

    /// Reads all of `source` through `envFrom`.
    pub fn reads(self, source: &str) -> Self {
        self.env_from(source, None)
    }

    pub fn may_read(self, source: &str) -> Self {
        self.env_from(source, Some(true))
    }

    fn env_from(mut self, source: &str, optional: Option<bool>) -> Self {
        let (field, name) = reference(source, "Ref");
        let mut entry = json!({});
        json_patch::merge(&mut entry, &json!({field: {"name": name, "optional": optional}}));
        push(&mut self.template()["spec"]["containers"][0]["envFrom"], entry);
        self
    }

    pub fn reads_key(mut self, source: &str, key: &str) -> Self {
        let (field, name) = reference(source, "KeyRef");
        let variable = json!({"name": format!("{name}_{key}"), "valueFrom": {field: {"name": name, "key": key}}});
        push(&mut self.template()["spec"]["containers"][0]["env"], variable);
        self
    }

    pub fn mounts(mut self, mut volume: Value) -> Self {
        let spec = &mut self.template()["spec"];
        let name = format!("volume-{}", super::items(&spec["volumes"]).len());
        volume["name"] = name.clone().into();
        push(&mut spec["volumes"], volume);
        push(&mut spec["containers"][0]["volumeMounts"], json!({"name": name, "mountPath": format!("/{name}")}));
        self
    }
}
