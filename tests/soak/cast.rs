//! The workloads, and the sources that they read.
//!
//! Each reads a Secret of its own and one of two shared ConfigMaps. A pinned one has a ConfigMap of its own too.

use serde_json::{Value, json};

use self::{
    Kind::{DaemonSet, Deployment, Rollout, StatefulSet, WorkloadRef},
    Mode::{Canary, InPlace, Manual, OnDelete, Pinned, PinsShared, RestartAt},
};
use crate::harness::{
    manifest::{Manifest, daemon_set, deployment, referrer, rollout, stateful_set},
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Rollout,
    /// A Rollout that takes its template from a Deployment.
    WorkloadRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Manual,
    RestartAt,
    /// Its Secret goes in place.
    InPlace,
    /// Its own ConfigMap is pinned.
    Pinned,
    /// So is the one that it shares.
    PinsShared,
    OnDelete,
    /// Each new revision waits for a promotion.
    Canary,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    pub name: &'static str,
    pub kind: Kind,
    modes: &'static [Mode],
}

const fn member(name: &'static str, kind: Kind, modes: &'static [Mode]) -> Member {
    Member { name, kind, modes }
}

pub static CAST: [Member; 18] = [
    member("deploy", Deployment, &[]),
    member("deploy-manual", Deployment, &[Manual]),
    member("deploy-in-place", Deployment, &[InPlace]),
    member("deploy-pinned", Deployment, &[Pinned, PinsShared]),
    member("deploy-pinned-in-place", Deployment, &[Pinned, InPlace]),
    member("sts", StatefulSet, &[]),
    member("sts-on-delete", StatefulSet, &[OnDelete]),
    member("sts-in-place", StatefulSet, &[OnDelete, InPlace]),
    member("sts-pinned", StatefulSet, &[Pinned, PinsShared]),
    member("ds", DaemonSet, &[]),
    member("ds-in-place", DaemonSet, &[InPlace]),
    member("ds-pinned-manual", DaemonSet, &[Pinned, Manual]),
    member("rollout-canary", Rollout, &[Canary]),
    member("rollout-restart-at", Rollout, &[RestartAt]),
    member("rollout-pinned", Rollout, &[Pinned, InPlace, Canary]),
    member("ref", WorkloadRef, &[]),
    member("ref-restart-at", WorkloadRef, &[RestartAt]),
    member("ref-pinned", WorkloadRef, &[Pinned, Canary]),
];

pub const SHARED: [&str; 2] = ["configmap/shared-a", "configmap/shared-b"];

/// A value names its source, so it tells what a pod has read whatever the pod calls that.
pub fn value(source: &str, edit: usize) -> String {
    format!("{source}@{edit}")
}

pub fn source_of(value: &str) -> &str {
    value.split_once('@').unwrap().0
}

impl Member {
    pub fn named(name: &str) -> Option<&'static Self> {
        CAST.iter().find(|member| member.name == name)
    }

    pub fn of_pod(pod: &Value) -> Option<&'static Self> {
        Self::named(text(&pod["metadata"]["labels"]["app"]))
    }

    pub fn is(&self, mode: Mode) -> bool {
        self.modes.contains(&mode)
    }

    pub fn is_rollout(&self) -> bool {
        matches!(self.kind, Rollout | WorkloadRef)
    }

    /// Whether a change to that source replaces its pods with no new revision.
    pub fn goes_in_place(&self, source: &str) -> bool {
        self.is(RestartAt) || (self.is(InPlace) && (self.is(OnDelete) || source == self.secret()))
    }

    /// The object that has the template, as `kind/name`.
    pub fn holder(&self) -> String {
        let kind = if self.kind == WorkloadRef { Deployment } else { self.kind };
        format!("{kind:?}/{}", self.name).to_lowercase()
    }

    /// The object that runs the pods.
    pub fn runner(&self) -> String {
        if self.is_rollout() { format!("rollout/{}", self.name) } else { self.holder() }
    }

    pub fn secret(&self) -> String {
        format!("secret/{}", self.name)
    }

    pub fn pinned_source(&self) -> Option<String> {
        self.is(Pinned).then(|| format!("configmap/{}", self.name))
    }

    pub fn shared_source(&self) -> &'static str {
        SHARED[CAST.iter().position(|member| member == self).unwrap() % SHARED.len()]
    }

    /// All that read its shared ConfigMap, itself included.
    pub fn fellow_followers(&self) -> impl Iterator<Item = &'static Self> {
        CAST.iter().filter(|other| other.shared_source() == self.shared_source())
    }

    pub fn sources(&self) -> Vec<String> {
        [self.secret(), self.shared_source().to_owned()].into_iter().chain(self.pinned_source()).collect()
    }

    /// The holder and then, if that is another object, the runner.
    pub fn manifests(&self) -> Vec<Manifest> {
        let bare = match self.kind {
            Deployment => deployment(self.name).replicas(1),
            StatefulSet => stateful_set(self.name).replicas(1),
            DaemonSet => daemon_set(self.name),
            Rollout => rollout(self.name),
            WorkloadRef => deployment(self.name).replicas(0),
        };
        let holder = self.sources().iter().fold(bare, |manifest, source| manifest.reads(source));
        let holder = match self.pinned_source() {
            Some(_) if self.is(PinsShared) => holder.pinned(),
            Some(source) => holder.set("pin", &source),
            None => holder,
        };
        let manifests = match self.kind {
            WorkloadRef => vec![holder.clone(), self.running(referrer(self.name, &holder))],
            _ => vec![self.running(holder)],
        };
        manifests.into_iter().map(|manifest| manifest.spec(&json!({"revisionHistoryLimit": 3}))).collect()
    }

    fn running(&self, runner: Manifest) -> Manifest {
        let steps = json!([{"setWeight": 50}, {"pause": {}}]);
        let runner = if self.is_rollout() { runner.replicas(1) } else { runner };
        self.modes.iter().fold(runner.auto(), |runner, mode| match mode {
            Manual => runner.set("trigger", "manual"),
            RestartAt => runner.set("trigger", "restart-at"),
            InPlace if self.is(OnDelete) => runner.set("in-place", "true"),
            InPlace => runner.set("in-place", "secret/*"),
            OnDelete => runner.spec(&json!({"updateStrategy": {"type": "OnDelete"}})),
            Canary => runner.spec(&json!({"strategy": {"canary": {"steps": steps}}})),
            Pinned | PinsShared => runner,
        })
    }
}
