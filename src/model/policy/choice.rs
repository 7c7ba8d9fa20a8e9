//! The value of `in-place` and of `pin`: all sources, or a list of them.

use super::pattern::Selector;
use crate::model::source::{KeySet, SourceKind, SourceRef};

/// Kubernetes adds these to every pod, for its service account.
const CLUSTER_CAS: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

#[derive(Clone, Debug)]
pub(super) enum Choice {
    All,
    /// Empty for `false`.
    Listed(Vec<Selector>),
}

impl Choice {
    /// The record has one digest for all of a source's `followed` keys, so a list must name every one of them.
    pub fn covers(&self, source: &SourceRef, followed: &KeySet) -> bool {
        let Self::Listed(selectors) = self else { return true };
        let matching = selectors.iter().filter(|selector| selector.matches(source));
        matching.fold(followed.clone(), |left, selector| left.without(&selector.keys)) == KeySet::NONE
    }

    /// An old revision must not keep a revoked password by accident, so only a list takes a Secret.
    pub fn pins(&self, source: &SourceRef) -> bool {
        match self {
            Self::All => source.kind == SourceKind::ConfigMap && !is_cluster_ca(source),
            Self::Listed(selectors) => selectors.iter().any(|selector| selector.matches(source)),
        }
    }

    pub fn named(&self) -> impl Iterator<Item = &SourceRef> {
        let selectors = if let Self::Listed(selectors) = self { &selectors[..] } else { &[] };
        selectors.iter().filter_map(Selector::exact)
    }

    pub fn is_on(&self) -> bool {
        !matches!(self, Self::Listed(selectors) if selectors.is_empty())
    }
}

pub(super) fn is_cluster_ca(source: &SourceRef) -> bool {
    source.kind == SourceKind::ConfigMap && CLUSTER_CAS.contains(&source.name())
}
