//! All that restamp keeps of one object.

use json_patch::PatchOperation;
use serde_json::Value;

use crate::model::{
    annotation::ENABLED,
    policy::{self, Annotated, Declared, Dialect, NamespaceDefaults, Problem},
    record::{Layout, Marks, patch},
    workload::{Kind, Progress, Status, Template, Workload, WorkloadId},
};

#[derive(Clone, Debug)]
pub struct Member {
    pub workload: Workload,
    pub declared: Declared,
    pub namespace: NamespaceDefaults,
    pub marks: Marks,
    pub layout: Layout,
}

impl Member {
    /// `None` for an object that is never restamp's to touch.
    pub fn of(kind: &'static Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Option<Self> {
        Some(Self {
            workload: Workload::of(kind, namespace, object)?,
            declared: policy::declared(kind, namespace, object, dialect),
            namespace: NamespaceDefaults::default(),
            marks: Marks::of(kind, object),
            layout: Layout::of(kind, object),
        })
    }

    #[must_use]
    pub fn within(self, namespace: &NamespaceDefaults) -> Self {
        Self { namespace: namespace.clone(), ..self }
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

    /// Whether its own annotations or its namespace's opt it in.
    pub fn opts_in(&self) -> bool {
        self.annotated().opts_in()
    }

    /// By its own word, or by its namespace's, which a Rollout that refers to it may have overruled.
    pub fn is_disabled(&self) -> bool {
        self.declared.disabled || (self.marks.rollouts.is_none() && self.annotated().is_disabled(&[]))
    }

    /// As far as it alone tells. The status of a `workloadRef`'s pods is on the Rollout.
    pub fn may_have_unfinished_rollout(&self) -> bool {
        self.status().has_old_pods || self.status().progress == Progress::Failed || self.marks.rollouts.is_some()
    }

    /// Whether their owners have asked for the same, a pause and an abort included.
    pub fn has_settings_of(&self, other: &Self) -> bool {
        let switches = |it: &Self| (it.declared.disabled, it.status().paused, it.status().is_aborted);
        self.declared.said == other.declared.said && switches(self) == switches(other)
    }

    /// What is wrong with what its owner wrote, on it or on its Namespace.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let inherited = self.namespace.problems().iter().filter(|_| self.id().kind.rolls() || self.opts_in());
        self.own_problems().chain(inherited.cloned())
    }

    pub fn own_problems(&self) -> impl Iterator<Item = Problem> {
        let unusable = match &self.workload.template {
            Template::Unusable(reason) if self.opts_in() => {
                Some(format!("restamp cannot follow {}: {reason}", self.id()))
            }
            _ => None,
        };
        let unusable = unusable.map(|message| Problem { annotation: String::new(), message });
        let is_stranded = self.is_disabled() && self.marks.pins.are_there() && self.marks.record.is_none();
        let stranded = is_stranded.then(|| Problem {
            annotation: ENABLED.to_owned(),
            message: format!(
                "it has {ENABLED}: false, so its pods stay on their pinned snapshots; run `kubectl rollout restart` \
                 to unpin them"
            ),
        });
        self.declared.problems.iter().cloned().chain(unusable).chain(stranded)
    }

    pub(super) fn annotated(&self) -> Annotated<'_> {
        Annotated { workload: &self.workload, declared: &self.declared, namespace: &self.namespace }
    }
}
