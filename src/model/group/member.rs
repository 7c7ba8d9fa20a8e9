//! All that restamp keeps of one object.

use json_patch::PatchOperation;
use serde_json::Value;

use crate::model::{
    annotation::ENABLED,
    policy::{self, Annotated, Declared, Dialect, Problem},
    record::{Layout, Marks, patch},
    workload::{Kind, Status, Template, Workload, WorkloadId},
};

#[derive(Clone, Debug)]
pub struct Member {
    pub workload: Workload,
    pub declared: Declared,
    pub marks: Marks,
    pub layout: Layout,
}

impl Member {
    /// `None` for an object that is never restamp's to touch.
    pub fn of(kind: &'static Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Option<Self> {
        Some(Self {
            workload: Workload::of(kind, namespace, object)?,
            declared: policy::declared(kind, namespace, object, dialect),
            marks: Marks::of(kind, object),
            layout: Layout::of(kind, object),
        })
    }

    pub fn id(&self) -> &WorkloadId {
        &self.workload.id
    }

    pub fn status(&self) -> &Status {
        &self.workload.status
    }

    #[must_use]
    pub fn with_marks(&self, marks: Marks) -> Self {
        Self { marks, ..self.clone() }
    }

    /// The patch that gives the object `marks`, provided that it still has the ones in this view.
    pub fn patch_to(&self, marks: &Marks) -> Vec<PatchOperation> {
        patch::conditional(&self.marks, marks, self.id().kind, self.layout, &self.workload.uid)
    }

    /// The marks that belong on a Rollout which holds no template of its own.
    pub fn referrer_marks(&self, is_followed: bool) -> Marks {
        self.marks.referring(self.workload.target().filter(|_| is_followed))
    }

    /// Whether its own annotations opt it in.
    pub fn opts_in(&self) -> bool {
        !self.declared.disabled && !self.declared.interest.is_empty()
    }

    /// What is wrong with what its owner wrote.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let unusable = match &self.workload.template {
            Template::Unusable(reason) if self.opts_in() => {
                Some(format!("restamp cannot follow {}: {reason}", self.id()))
            }
            _ => None,
        };
        let unusable = unusable.map(|message| Problem { annotation: String::new(), message });
        let is_frozen = self.declared.disabled && self.marks.pins.are_there();
        let frozen = is_frozen.then(|| Problem {
            annotation: ENABLED.to_owned(),
            message: format!("with {ENABLED}: false, pods keep their snapshots until the template next changes"),
        });
        self.declared.problems.iter().cloned().chain(unusable).chain(frozen)
    }

    pub(super) fn annotated(&self) -> Annotated<'_> {
        Annotated { workload: &self.workload, declared: &self.declared }
    }
}
