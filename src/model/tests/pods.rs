//! The controllers that replace pods, and the kubelet. They know nothing of restamp: a pod is replaced
//! when its revision is not the template's, or when it is older than `spec.restartAt`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::world::World;
use crate::model::{
    json::Lenient,
    workload::{WorkloadId, kind::DEPLOYMENT},
};

pub const REPLICAS: usize = 2;

/// The values that a pod reads.
pub type Config = [u8; 2];

#[derive(Clone, Debug)]
pub struct Pod {
    started: Timestamp,
    pub read: Config,
    /// The config at the time of the restart that it belongs to.
    pub meant: Config,
}

/// A Deployment or a Rollout, and its pods.
#[derive(Debug)]
pub struct Owner {
    pub id: WorkloadId,
    /// The object that holds its template.
    holder: WorkloadId,
    template: String,
    restart_at: Option<Timestamp>,
    /// The config when it was last told to replace its pods.
    pub meant: Config,
    /// By template.
    revisions: BTreeMap<String, Vec<Pod>>,
}

impl Owner {
    pub fn start(id: WorkloadId, holder: WorkloadId, world: &World, config: Config) -> Self {
        let mut owner =
            Self { id, holder, template: String::new(), restart_at: None, meant: config, revisions: BTreeMap::new() };
        owner.notice(world, config);
        let pod = Pod { started: world.now, read: config, meant: config };
        owner.revisions.insert(owner.template.clone(), vec![pod; REPLICAS]);
        owner
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.revisions.values().flatten()
    }

    /// Reads its spec. If that now tells it to replace its pods, returns the config that they were meant to have.
    pub fn notice(&mut self, world: &World, config: Config) -> Option<Config> {
        let template = world.objects[&self.holder].at("spec.template");
        let template =
            json!([template.at("spec"), template.pairs("metadata.annotations").collect::<Vec<_>>()]).to_string();
        let restart_at = world.objects[&self.id].text("spec.restartAt").map(|time| time.parse().unwrap());
        let is_told = (&template, restart_at) != (&self.template, self.restart_at);
        (self.template, self.restart_at) = (template, restart_at);
        is_told.then(|| std::mem::replace(&mut self.meant, config))
    }

    pub fn is_done(&self) -> bool {
        self.revisions.iter().all(|(revision, pods)| pods.iter().all(|pod| !self.is_old(revision, pod)))
    }

    fn is_old(&self, revision: &str, pod: &Pod) -> bool {
        revision != self.template || self.restart_at.is_some_and(|time| pod.started < time)
    }

    /// Replaces one old pod, if there is one.
    pub fn replace_one(&mut self, config: Config, now: Timestamp) {
        let old = self.revisions.iter().find_map(|(revision, pods)| {
            Some((revision.clone(), pods.iter().position(|pod| self.is_old(revision, pod))?))
        });
        if let Some((revision, index)) = old {
            self.revisions.get_mut(&revision).unwrap().remove(index);
            let pod = Pod { started: now, read: config, meant: self.meant };
            self.revisions.entry(self.template.clone()).or_default().push(pod);
        }
    }

    pub fn write_status(&self, world: &mut World) {
        let updated = self.revisions.get(&self.template).map_or(0, Vec::len);
        let (generation, holder) = (generation(world, &self.id), generation(world, &self.holder));
        let object = world.objects.get_mut(&self.id).unwrap();
        let restarted_at = if self.is_done() { object.at("spec.restartAt") } else { object.at("status.restartedAt") };
        object["status"] = json!({
            "observedGeneration": generation, "workloadObservedGeneration": holder,
            "replicas": REPLICAS, "updatedReplicas": updated, "readyReplicas": REPLICAS, "availableReplicas": REPLICAS,
            "phase": if self.is_done() { "Healthy" } else { "Progressing" }, "restartedAt": restarted_at,
        });
        if self.holder != self.id {
            world.objects.get_mut(&self.holder).unwrap()["status"] = json!({"observedGeneration": holder});
        }
    }
}

fn generation(world: &World, id: &WorkloadId) -> i64 {
    world.objects[id].number("metadata.generation").unwrap_or(0)
}

/// What the API server does beside a write: it keeps the status, and counts the generations. A
/// Deployment's annotations count towards those too.
pub fn keep_bookkeeping(before: &BTreeMap<WorkloadId, Value>, world: &mut World) {
    for (id, old) in before {
        let new = world.objects.get_mut(id).unwrap();
        let differs = |path| old.at(path) != new.at(path);
        let has_moved = differs("spec") || (*id.kind == DEPLOYMENT && differs("metadata.annotations"));
        new["metadata"]["generation"] = (old.number("metadata.generation").unwrap_or(0) + i64::from(has_moved)).into();
        new["status"] = old.at("status").clone();
    }
}
