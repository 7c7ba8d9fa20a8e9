//! The little that restamp takes from a pod. These are listed on demand, and none is kept.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    kind::{DEPLOYMENT, DEPLOYMENT_CONFIG, REPLICA_SET, ROLLOUT},
    symptom::{Crashes, Unready},
    usage::{Site, Usages},
    view::Workload,
};
use crate::model::{
    annotation::STAMP,
    json::Lenient,
    source::{Checksum, Pin, Pins, SourceRef},
    time::{after, is_future},
};

/// A kubelet that is in touch needs no longer than this, after the grace period, to confirm that a pod has gone.
const TEARDOWN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub owner: Option<Owner>,
    /// The same for the pods of one revision.
    pub revision: Checksum,
    pub stamp: Option<String>,
    /// As its spec has them, so a pinned source is there by the name of its snapshot.
    pub usages: Usages,
    /// The pins of its revision whose source it reads all the same.
    pub missed_pins: Pins,
    pub created: Timestamp,
    /// When a kubelet took it on, or else its creation.
    pub placed: Timestamp,
    /// When each container last started, and so read its config.
    pub starts: Vec<Timestamp>,
    /// The status of some container says neither that it has started, nor that it cannot.
    pub may_have_started_unseen: bool,
    pub node: Option<String>,
    pub readiness: Readiness,
    pub unready: Option<Unready>,
    /// Boxed, since most pods have none.
    pub crashes: Option<Box<Crashes>>,
    /// Of one that is terminating: when its grace period ends.
    deleted: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    NotYet,
    Since(Timestamp),
    Lost(Timestamp),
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
        let is_left_behind =
            controller.text("kind") == Some(REPLICA_SET.name) && pod.time("metadata.deletionTimestamp").is_some();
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

impl Pod {
    pub fn of(pod: &Value, replica_sets: &ReplicaSets) -> Self {
        let (controller, created) = (controller_uid(pod), pod.created().unwrap_or_default());
        let (usages, pins) = (Usages::of(pod), Pins::on(pod));
        let statuses = || pod.items("status.containerStatuses").iter().chain(pod.items("status.initContainerStatuses"));
        let waits_for_config = |it: &&Value| it.text("state.waiting.reason") == Some("CreateContainerConfigError");
        let start = |container: &Value| {
            let states = ["state.running", "state.terminated", "lastState.terminated"];
            states.into_iter().find_map(|state| container.at(state).time("startedAt"))
        };
        let starts: Vec<_> = statuses().filter(|it| !waits_for_config(it)).map(start).collect();
        // A start goes by the node's clock. By the API server's, it lies between the creation and the last status.
        let reported = pod.managers(&["status"]).filter_map(|entry| entry.time("time")).max().unwrap_or(Timestamp::MAX);
        Self {
            name: pod.text("metadata.name").unwrap_or_default().to_owned(),
            uid: pod.text("metadata.uid").unwrap_or_default().to_owned(),
            version: pod.version(),
            owner: Owner::of(pod, replica_sets),
            revision: Checksum::of(&format!("{controller:?}{}", pod.at("metadata.labels.controller-revision-hash"))),
            stamp: pod.annotation(STAMP).map(str::to_owned),
            missed_pins: pins.filter(|source| usages.get(source).is_some()),
            usages,
            created,
            placed: pod.time("status.startTime").unwrap_or(created),
            starts: starts.iter().flatten().map(|start| reported.min(*start).max(created)).collect(),
            may_have_started_unseen: starts.contains(&None) || pod.items("status.containerStatuses").is_empty(),

            node: pod.text("spec.nodeName").map(str::to_owned),
            readiness: Readiness::of(pod),
            unready: Unready::of(pod),
            crashes: Crashes::of(pod).map(Box::new),
            deleted: pod.time("metadata.deletionTimestamp"),
        }
    }

    /// Those that it has yet to get over.
    pub fn recent_crashes(&self, now: Timestamp) -> Option<&Crashes> {
        self.crashes.as_deref().filter(|crashes| !crashes.are_over(now))
    }

    pub fn crash_loop(&self, now: Timestamp) -> Option<&Crashes> {
        self.recent_crashes(now).filter(|crashes| crashes.are_a_loop())
    }

    /// The snapshot that its spec names in place of `source`. A copy of a pod keeps that, and loses the annotations.
    pub fn snapshot_of(&self, source: &SourceRef) -> Option<Pin> {
        self.usages.sources().find_map(|name| Pin::named(name, source))
    }

    pub fn mounts(&self, source: &SourceRef) -> bool {
        let mut sites = self.usages.get(source).into_iter().flat_map(|usage| &usage.sites);
        sites.any(|site| matches!(site, Site::Volume { .. } | Site::Projected { .. }))
    }

    /// Whether `template` uses the source, and the pod is of a revision that does not.
    pub fn lacks(&self, source: &SourceRef, template: Option<&Usages>) -> bool {
        template.is_some_and(|usages| usages.get(source).is_some())
            && self.usages.get(source).is_none()
            && self.snapshot_of(source).is_none()
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    /// Whether it should have gone by now. Its node is lost, or a finalizer keeps it.
    pub fn is_stuck_terminating(&self, now: Timestamp) -> bool {
        self.deleted.is_some_and(|deleted| after(deleted, TEARDOWN) < now)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.readiness, Readiness::Since(_))
    }

    /// As its controller counts it.
    pub fn is_available(&self, min_ready: SignedDuration, now: Timestamp) -> bool {
        let has_lasted = |since| min_ready.is_zero() || after(since, min_ready) <= now || is_future(since, now);
        !self.is_terminating() && matches!(self.readiness, Readiness::Since(since) if has_lasted(since))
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
        } else if let Some((since, start)) = since.zip(pod.time("status.startTime"))
            && is_future(since, start)
        {
            Self::Lost(since)
        } else {
            Self::NotYet
        }
    }
}
