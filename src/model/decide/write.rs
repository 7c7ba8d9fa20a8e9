//! A write that reaches the webhook, and who sent it.

use serde_json::Value;

use crate::model::{
    annotation::{MANAGER, MARKS, TERRAFORM},
    json::Lenient,
    policy::NamespaceDefaults,
    workload::Kind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Restamp,
    GitOps,
    RolloutsController,
    /// `kubectl rollout undo` is among the commands that go by these plain names.
    Kubectl,
    /// Its apply fails unless the reply is what it has planned. In an update that includes each mark as it was.
    Terraform,
    Other,
}

impl Writer {
    pub fn of(field_manager: &str, gitops_managers: &[String]) -> Self {
        match field_manager {
            MANAGER => Self::Restamp,
            "rollouts-controller" => Self::RolloutsController,
            _ if gitops_managers.iter().any(|manager| manager == field_manager) => Self::GitOps,
            TERRAFORM => Self::Terraform,
            "kubectl" | "kubectl-rollout" | "kubectl-argo-rollouts" => Self::Kubectl,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub kind: &'static Kind,
    pub namespace: &'a str,
    pub defaults: &'a NamespaceDefaults,
    pub writer: Writer,
    pub object: &'a Value,
    /// `None` on CREATE.
    pub old: Option<&'a Value>,
}

impl<'a> Write<'a> {
    /// Whether it changes any annotation on the object but restamp's marks.
    pub(super) fn edits_annotations(&self) -> bool {
        let owners = |object: &'a Value| object.pairs("metadata.annotations").filter(|(key, _)| !MARKS.contains(key));
        self.old.is_none_or(|old| !owners(old).eq(owners(self.object)))
    }

    /// A server-side apply has the same field manager, and kubectl's other commands each have one of their own.
    pub(super) fn is_rollout_undo(&self) -> bool {
        let before = self.old.map_or(&[][..], |old| old.items("metadata.managedFields"));
        let is_update = |it: &Value| {
            matches!(it.text("manager"), Some("kubectl" | "kubectl-argo-rollouts"))
                && it.text("operation") == Some("Update")
        };
        let mut entries = self.object.items("metadata.managedFields").iter();
        self.writer == Writer::Kubectl && entries.any(|entry| is_update(entry) && !before.contains(entry))
    }

    /// False for an annotation under `parent` that only a webhook has set, such as an earlier call of this one. The API server
    /// enters the writer's own fields in `managedFields` before any webhook is called.
    pub(super) fn may_have_set(&self, parent: &str, key: &str) -> bool {
        let path: Vec<_> = parent.split_terminator('.').chain(["metadata", "annotations", key]).collect();
        let before = self.old.map_or(&[][..], |old| old.items("metadata.managedFields"));
        let is_untracked = self.object.items("metadata.managedFields").is_empty();
        is_untracked
            || self
                .object
                .managers(&path)
                .any(|entry| entry.text("manager") != Some(MANAGER) && !before.contains(entry))
    }
}
