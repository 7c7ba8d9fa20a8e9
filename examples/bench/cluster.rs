//! Filling a cluster. No controller and no kubelet runs, so revisions and pods are made here.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    harness::{
        api::{JSON, path},
        manifest::source,
        text,
    },
    rig::{Rig, each, finish_rollout, opted_in, pod_of},
};

const PER_NAMESPACE: usize = 100;
const PODS_EACH: usize = 4;
/// In the large cluster, of half a MiB each. Any more are small: the API server needs ten times what it stores.
const UNFOLLOWED: usize = 2048;

#[derive(Clone, Copy)]
pub struct Cluster {
    pub name: &'static str,
    pub workloads: usize,
    pub source_kib: usize,
    /// As a client-side apply leaves them, with a copy of the data in their metadata.
    pub has_last_applied: bool,
    pub is_pinned: bool,
}

pub const LARGE: Cluster =
    Cluster { name: "large cluster", workloads: 5000, source_kib: 1, has_last_applied: false, is_pinned: false };

impl Cluster {
    /// Workloads with two sources each, and their share of the Secrets that nothing follows. Each cluster's workloads
    /// are new, so that restamp has the same work to do in all.
    pub fn grow(self, rig: &Rig) {
        let (api, [large, small]) = (&rig.plane.api, [512, 1].map(|kib| BASE64_STANDARD.encode("x".repeat(kib << 10))));
        for home in self.namespaces() {
            rig.namespace(&home);
            api.delete(&path(&home, "deployment")).ok();
        }
        each(0..self.workloads, |n| {
            let (home, sources) = (home(n), [format!("secret/web-{n}"), format!("configmap/web-{n}")]);
            sources.iter().for_each(|name| self.write(rig, n, name, "x"));
            let web = opted_in(&format!("web-{n}")).reads(&sources[0]).reads(&sources[1]);
            api.create(&home, &if self.is_pinned { web.pinned() } else { web }.0).ok();
            if n * UNFOLLOWED / LARGE.workloads != (n + 1) * UNFOLLOWED / LARGE.workloads {
                let blob = if n < LARGE.workloads { &large } else { &small };
                let body = format!(r#"{{"metadata":{{"name":"unfollowed-{n}"}},"data":{{"blob":"{blob}"}}}}"#);
                create_once(rig, &home, "secret", body);
            }
        });
    }

    pub fn edit_config_maps(self, rig: &Rig, letter: &str) {
        each(0..self.workloads, |n| self.write(rig, n, &format!("configmap/web-{n}"), letter));
    }

    /// A ReplicaSet for each workload's template as it is now, and the status of a finished rollout.
    pub fn add_revisions(self, rig: &Rig) {
        self.for_each_workload(rig, |home, web| {
            let name = format!("{}-{}", text(&web["metadata"]["name"]), web["metadata"]["generation"]);
            let metadata = json!({
                "name": name, "annotations": web["metadata"]["annotations"], "ownerReferences": [controller(web)],
                "labels": web["spec"]["template"]["metadata"]["labels"],
            });
            let spec = json!({"replicas": 0, "selector": web["spec"]["selector"], "template": web["spec"]["template"]});
            create_once(rig, home, "replicaset", json!({"metadata": metadata, "spec": spec}).to_string());
            finish_rollout(rig, web);
        });
    }

    pub fn add_pods(self, rig: &Rig) {
        self.for_each_workload(rig, |home, web| {
            for replica in 0..PODS_EACH {
                let pod = pod_of(web, &format!("{}-{replica}", text(&web["metadata"]["name"])));
                create_once(rig, home, "pod", pod.to_string());
            }
        });
    }

    fn for_each_workload(self, rig: &Rig, act: impl Fn(&str, &Value) + Sync) {
        for home in self.namespaces() {
            let workloads = rig.plane.api.list(&path(&home, "deployment"));
            assert_eq!(workloads.len(), PER_NAMESPACE);
            each(0..PER_NAMESPACE, |n| act(&home, &workloads[n]));
        }
    }

    fn namespaces(self) -> impl Iterator<Item = String> {
        (0..self.workloads).step_by(PER_NAMESPACE).map(home)
    }

    fn write(self, rig: &Rig, n: usize, name: &str, letter: &str) {
        let value = letter.repeat(256 * self.source_kib);
        let mut manifest = source(name, &["a", "b", "c", "d"].map(|key| (key, value.as_str())));
        if self.has_last_applied {
            let copy = manifest.0.to_string();
            manifest = manifest.with("kubectl.kubernetes.io/last-applied-configuration", &copy);
        }
        rig.plane.api.apply(&home(n), &manifest.0, "bench").ok();
    }
}

fn home(n: usize) -> String {
    format!("team-{}", n / PER_NAMESPACE)
}

fn controller(web: &Value) -> Value {
    let metadata = &web["metadata"];
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"], "uid": metadata["uid"], "controller": true})
}

/// A smaller cluster may have left it.
fn create_once(rig: &Rig, home: &str, kind: &str, body: String) {
    let reply = rig.plane.api.send_bytes("POST", &path(home, kind), JSON, body.into());
    assert!(reply.is_ok() || reply.status == 409, "{reply:?}");
}
