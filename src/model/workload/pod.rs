//! The little that restamp takes from a pod. These are listed on demand, and none is kept.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    kind::{DEPLOYMENT, DEPLOYMENT_CONFIG, REPLICA_SET, ROLLOUT},
    usage::Usages,
    view::Workload,
};
use crate::model::{
    annotation::STAMP,
    json::Lenient,
    source::{Checksum, Pins, SourceRef},
    time::{after, is_future},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub owner: Option<Owner>,
    /// The same for the pods of one revision.
    pub revision: Checksum,
    pub stamp: Option<String>,
    /// The sources that its spec names, itself or by a snapshot.
    pub sources: Vec<SourceRef>,
    /// The snapshots that it reads.
    pub pins: Pins,
    /// The sources that its revision pins, and that it reads all the same.
    pub unpinned: Vec<SourceRef>,
    pub created: Timestamp,
    /// When each container last started, and so read its config.
    container_starts: Vec<Timestamp>,
    pub readiness: Readiness,
    pub is_unschedulable: bool,
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    NotYet,
    Since(Timestamp),
    Lost,
}

/// The workload that a pod belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Uid(String),
    /// By name: restamp may not read the replication controller that stands between the two.
    DeploymentConfig(String),
    /// By name: the pod is terminating, and its ReplicaSet has gone first.
    Former(String),
}

impl Owner {
    /// Each way in which a pod may name `workload`.
    pub fn all(workload: &Workload) -> impl Iterator<Item = Self> + use<> {
        let (kind, name) = (workload.id.kind, workload.id.name.to_string());
        let by_name = if *kind == DEPLOYMENT_CONFIG {
            Some(Self::DeploymentConfig(name))
        } else {
            [&DEPLOYMENT, &ROLLOUT].contains(&kind).then_some(Self::Former(name))
        };
        by_name.into_iter().chain([Self::Uid(workload.uid.clone())])
    }

    fn of(pod: &Value, replica_sets: &ReplicaSets) -> Option<Self> {
        let controller = pod.controller()?;
        let uid = controller.text("uid")?;
        let is_left_behind = controller.text("kind") == Some(REPLICA_SET.name) && is_terminating(pod);
        let former = controller.text("name").and_then(|name| name.rsplit_once('-')).filter(|_| is_left_behind);
        Some(match (pod.annotation("openshift.io/deployment-config.name"), replica_sets.0.get(uid), former) {
            (Some(name), ..) => Self::DeploymentConfig(name.to_owned()),
            (None, Some(owner), _) => Self::Uid(owner.clone()),
            (None, None, Some((name, _))) => Self::Former(name.to_owned()),
            (None, None, None) => Self::Uid(uid.to_owned()),
        })
    }
}

/// The uid of each ReplicaSet's controller, by its own. One with none stands for itself.
#[derive(Debug, Default)]
pub struct ReplicaSets(HashMap<String, String>);

impl ReplicaSets {
    pub fn add(&mut self, replica_set: &Value) {
        let own = replica_set.text("metadata.uid");
        let uids = own.zip(controller_uid(replica_set).or(own));
        self.0.extend(uids.map(|(own, controller)| (own.to_owned(), controller.to_owned())));
    }
}

fn controller_uid(object: &Value) -> Option<&str> {
    object.controller()?.text("uid")
}

fn is_terminating(pod: &Value) -> bool {
    !pod.at("metadata.deletionTimestamp").is_null()
}

impl Pod {
    pub fn of(pod: &Value, replica_sets: &ReplicaSets) -> Self {
        let (controller, created) = (controller_uid(pod), pod.created().unwrap_or_default());
        let (usages, pins) = (Usages::of(pod), Pins::on(pod));
        let containers = pod.items("status.containerStatuses").iter().chain(pod.items("status.initContainerStatuses"));
        let start = |container: &Value| {
            container.time("state.running.startedAt").or_else(|| container.time("state.terminated.startedAt"))
        };
        Self {
            name: pod.text("metadata.name").unwrap_or_default().to_owned(),
            uid: pod.text("metadata.uid").unwrap_or_default().to_owned(),
            version: pod.version(),
            owner: Owner::of(pod, replica_sets),
            revision: Checksum::of(&format!("{controller:?}{}", pod.at("metadata.labels.controller-revision-hash"))),
            stamp: pod.annotation(STAMP).map(str::to_owned),
            unpinned: pins.sources().filter(|source| usages.get(source).is_some()).cloned().collect(),
            pins: pins.clone().filter(|source| usages.get(source).is_none()),
            sources: usages.before_pinning(&pins).sources().cloned().collect(),
            created,
            // These go by the node's clock, which may be behind.
            container_starts: containers.filter_map(start).map(|start| start.max(created)).collect(),
            readiness: Readiness::of(pod),
            is_unschedulable: pod
                .items("status.conditions")
                .iter()
                .any(|it| it.text("reason") == Some("Unschedulable")),
            terminating: is_terminating(pod),
        }
    }

    /// Each time at which some part of it may have read its config.
    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.container_starts.iter().copied().chain([self.created])
    }

    /// Whether all that runs in it has started since.
    pub fn has_started_after(&self, time: Timestamp) -> bool {
        self.container_starts.iter().min().unwrap_or(&self.created) > &time
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.readiness, Readiness::Since(_))
    }

    /// As its controller counts it.
    pub fn is_available(&self, min_ready: SignedDuration, now: Timestamp) -> bool {
        let has_lasted = |since| min_ready.is_zero() || after(since, min_ready) <= now || is_future(since, now);
        !self.terminating && matches!(self.readiness, Readiness::Since(since) if has_lasted(since))
    }

    /// Of a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<i64> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }
}

impl Readiness {
    fn of(pod: &Value) -> Self {
        let condition = pod.items("status.conditions").iter().find(|it| it.text("type") == Some("Ready"));
        let since = condition.and_then(|it| it.time("lastTransitionTime"));
        if condition.is_some_and(|it| it.text("status") == Some("True")) {
            Self::Since(since.unwrap_or_default())
        } else if since.zip(pod.time("status.startTime")).is_some_and(|(since, start)| is_future(since, start)) {
            Self::Lost
        } else {
            Self::NotYet
        }
    }
}
