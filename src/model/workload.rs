//! The small view that is kept of an object.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    json::Lenient,
    kind::{self, Kind, ROLLOUT, TARGETS},
    marks::{Layout, Marks},
    notice::quote,
    policy::{Declared, Dialect, Problem},
    source::is_object_name,
    status::Status,
    usage::Usages,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId {
    pub namespace: Arc<str>,
    pub kind: &'static Kind,
    pub name: Arc<str>,
}

impl WorkloadId {
    pub fn new(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind, name: name.into() }
    }

    /// Another object in the same namespace.
    #[must_use]
    pub fn sibling(&self, kind: &'static Kind, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), kind, name: name.into() }
    }
}

/// `Kind/name`.
impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Where a workload's pod template is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Template {
    Inline(Usages),
    /// A Rollout's `workloadRef`.
    Target(WorkloadId),
    /// There is none that restamp could stamp, for this reason.
    Unusable(String),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub id: WorkloadId,
    pub uid: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub declared: Declared,
    pub template: Template,
    pub marks: Marks,
    pub layout: Layout,
    pub status: Status,
}

impl Workload {
    /// `None` for a ReplicaSet or a Job that a controller owns. It carries copies of its owner's
    /// annotations, and is never restamp's to enqueue.
    pub fn of(kind: &'static Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Option<Self> {
        if !kind.rolls() && object.items("metadata.ownerReferences").iter().any(|owner| owner.flag("controller")) {
            return None;
        }
        let id = WorkloadId::new(kind, namespace, object.text("metadata.name").unwrap_or_default());
        Some(Self {
            uid: object.text("metadata.uid").unwrap_or_default().to_owned(),
            generation: object.number("metadata.generation").unwrap_or_default(),
            created: object.text("metadata.creationTimestamp").and_then(|t| t.parse().ok()).unwrap_or_default(),
            deleting: object.text("metadata.deletionTimestamp").is_some(),
            declared: Declared::read(kind, namespace, object, dialect),
            template: Template::of(&id, object),
            marks: Marks::of(kind, object),
            layout: Layout::of(kind, object),
            status: (kind.status)(object),
            id,
        })
    }

    pub fn target(&self) -> Option<&WorkloadId> {
        match &self.template {
            Template::Target(target) => Some(target),
            _ => None,
        }
    }

    pub fn usages(&self) -> Option<&Usages> {
        match &self.template {
            Template::Inline(usages) => Some(usages),
            _ => None,
        }
    }

    /// Whether its own annotations opt it in.
    pub fn opts_in(&self) -> bool {
        !self.declared.disabled && !self.declared.interest.is_empty()
    }

    /// What is wrong with what its owner wrote.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let unusable = match &self.template {
            Template::Unusable(reason) if self.opts_in() => {
                Some(format!("restamp cannot follow {}: {reason}", self.id))
            }
            _ => None,
        };
        self.declared
            .problems
            .iter()
            .cloned()
            .chain(unusable.map(|message| Problem { annotation: String::new(), message }))
    }
}

impl Template {
    fn of(id: &WorkloadId, object: &Value) -> Self {
        let reference = object.at("spec.workloadRef");
        let template = object.at(id.kind.template);
        if *id.kind == ROLLOUT && reference.is_object() {
            Self::referred_to(id, reference)
        } else if template.at("spec").is_object() {
            Self::Inline(Usages::of(template))
        } else {
            Self::Unusable("it has no pod template".to_owned())
        }
    }

    fn referred_to(rollout: &WorkloadId, reference: &Value) -> Self {
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|f| reference.text(f).unwrap_or_default());
        match Kind::find(&TARGETS, kind::group_of(api_version), kind) {
            Some(kind) if is_object_name(name) => Self::Target(rollout.sibling(kind, name)),
            Some(_) => Self::Unusable(format!("the name {} in its workloadRef is not valid", quote(name))),
            None => Self::Unusable(format!(
                "its workloadRef names {}; use an apps/v1 Deployment or ReplicaSet, or a v1 PodTemplate",
                quote(format!("{api_version} {kind}").trim())
            )),
        }
    }
}
