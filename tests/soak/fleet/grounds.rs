//! The fleet's namespaces, and what an owner does to one workload there.

use std::sync::Arc;

use serde_json::{Value, json};

use super::crews::{NAMESPACES, Workload};
use crate::{
    harness::{control_plane::ControlPlane, kubelet::Started, lab::Lab, manifest::Manifest, text},
    soak::{
        cast::Kind,
        objects::{mark, name, pins, template, uid},
        policies,
    },
};

pub struct Grounds([Lab; NAMESPACES.len()]);

impl Grounds {
    pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

    pub fn new(plane: &Arc<ControlPlane>) -> Self {
        let labs = NAMESPACES.map(|namespace| Lab::named(plane, namespace));
        labs.iter().for_each(policies::extend_to);
        Self(labs)
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.0[0].plane
    }

    pub fn namespace(&self, name: &str) -> &Lab {
        self.0.iter().find(|lab| lab.namespace == name).unwrap()
    }

    pub fn lab(&self, workload: &Workload) -> &Lab {
        self.namespace(workload.namespace)
    }

    pub fn get(&self, workload: &Workload) -> Value {
        self.lab(workload).get(&workload.id())
    }

    pub fn pods(&self, workload: &Workload) -> Vec<Value> {
        self.lab(workload).list(&format!("pod?labelSelector=app={}", workload.name))
    }

    pub fn delete_pod(&self, workload: &Workload, pod: &str) {
        self.plane().api.delete(&self.lab(workload).path(&format!("pod/{pod}")));
    }

    pub fn delete_pods(&self, workload: &Workload) {
        self.plane().api.delete(&self.lab(workload).path(&format!("pod?labelSelector=app={}", workload.name)));
    }

    /// Those that have missed their pins, and read other data. restamp replaces one only once, and then leaves it to its
    /// owner.
    pub fn delete_strays(&self, workload: &Workload) {
        for pod in self.pods(workload) {
            let Some(Started { config, .. }) = self.plane().kubelet.pod(uid(&pod)) else { continue };
            if pins(&pod).iter().any(|(source, snapshot)| config.get(*source) != config.get(snapshot)) {
                self.delete_pod(workload, name(&pod));
            }
        }
    }

    /// As a GitOps tool syncs it: by a replace where the policies make that safe in any fault, or else by an apply.
    pub fn sync(&self, workload: &Workload) {
        let (lab, manifest) = (self.lab(workload), self.as_it_is(workload));
        if policies::are_served() && workload.kind() != Kind::Rollout {
            lab.replace(&manifest);
        } else {
            lab.apply(&manifest);
        }
    }

    /// The manifest with what its owner has changed since, and none of restamp's marks.
    pub fn as_it_is(&self, workload: &Workload) -> Manifest {
        let live = self.get(workload);
        let manifest = workload.manifest().image(text(&template(&live)["spec"]["containers"][0]["image"]));
        let manifest = match template(&live)["metadata"]["annotations"][Self::RESTARTED_AT].as_str() {
            Some(restarted_at) => manifest.on_template(Self::RESTARTED_AT, restarted_at),
            None => manifest,
        };
        let settings =
            json!({"restamp.dev/bake": mark(&live, "bake"), "restamp.dev/approved": mark(&live, "approved")});
        manifest.merged(&json!({"metadata": {"annotations": settings}}))
    }
}
