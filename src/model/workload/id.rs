//! How workloads are named.

use std::{fmt, sync::Arc};

use super::kind::Kind;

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
