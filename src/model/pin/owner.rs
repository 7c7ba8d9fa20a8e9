//! Which workload a pod or a revision belongs to, as far as the object itself tells.

use serde_json::Value;

use crate::model::{
    json::Lenient,
    workload::{
        Kind, WorkloadId,
        kind::{self, DEPLOYMENT, REPLICA_SET, ROLLOUT, group_of},
    },
};

/// The label that each kind gives its ReplicaSets, whose names end in its value.
static HASH_LABELS: [(&str, &Kind); 2] = [("rollouts-pod-template-hash", &ROLLOUT), ("pod-template-hash", &DEPLOYMENT)];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedOwner {
    pub kind: &'static Kind,
    name: Box<str>,
    /// `None` if a ReplicaSet stands between the two.
    pub uid: Option<Box<str>>,
}

impl NamedOwner {
    /// `None` unless its controller is of a kind that can be pinned.
    pub fn of(object: &Value) -> Option<Self> {
        let controller = object.controller()?;
        let (group, name) = (group_of(controller.text("apiVersion")?), controller.text("name")?);
        let kind = Kind::find(&kind::ALL, group, controller.text("kind")?).filter(|kind| kind.can_pin())?;
        let hashed = HASH_LABELS.iter().find(|(label, _)| *kind == REPLICA_SET && object.label(label).is_some());
        Some(match hashed {
            Some((_, kind)) => Self { kind, name: name.rsplit_once('-').map_or(name, |it| it.0).into(), uid: None },
            None => Self { kind, name: name.into(), uid: controller.text("uid").map(Box::from) },
        })
    }

    pub fn id(&self, namespace: &str) -> WorkloadId {
        WorkloadId::new(self.kind, namespace, &self.name)
    }
}
