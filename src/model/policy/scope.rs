//! The part of a cluster that one restamp looks after. The webhook and the controller share it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{annotations, dialect::Dialect, labels::LabelSelector};
use crate::model::{
    annotation::SNAPSHOT,
    json::Lenient,
    source::{SourceKind, Visibility, is_snapshot_name},
    workload::{Kind, kind},
};

#[derive(Clone, Debug)]
pub struct Scope {
    /// Empty for all. With a list, restamp makes no cluster-wide request for workloads or sources.
    pub namespaces: BTreeSet<String>,
    pub ignored_namespaces: BTreeSet<String>,
    pub namespace_selector: LabelSelector,
    pub source_selector: LabelSelector,
    pub source_kinds: Vec<SourceKind>,
    pub kinds: Vec<&'static Kind>,
    pub dialect: Dialect,
    /// The keys of the labels that a snapshot takes from its source.
    pub snapshot_labels: Vec<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            namespaces: BTreeSet::new(),
            ignored_namespaces: BTreeSet::new(),
            namespace_selector: LabelSelector::default(),
            source_selector: LabelSelector::default(),
            source_kinds: SourceKind::CORE.into(),
            kinds: kind::ALL.into(),
            dialect: Dialect::default(),
            snapshot_labels: Vec::new(),
        }
    }
}

impl Scope {
    pub fn is_cluster_wide(&self) -> bool {
        self.namespaces.is_empty()
    }

    /// Whether the name alone puts a namespace in scope. Its labels may still rule it out.
    pub fn names(&self, namespace: &str) -> bool {
        !self.ignored_namespaces.contains(namespace) && (self.is_cluster_wide() || self.namespaces.contains(namespace))
    }

    /// A source outside the scope is treated like one with `ignore: true`.
    pub fn visibility(&self, source: &Value) -> Visibility {
        // A copy of a snapshot under its source's name has the label too.
        if source.label(SNAPSHOT) == Some("true") && source.text("metadata.name").is_some_and(is_snapshot_name) {
            Visibility::Snapshot
        } else if self.source_selector.matches(source) {
            annotations::visibility(&self.dialect, |key| source.annotation(key))
        } else {
            Visibility::Hidden
        }
    }
}
