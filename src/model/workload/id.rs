//! How workloads are named.

use std::{fmt, ops::Deref, sync::Arc};

use super::kind::Kind;

/// One pointer, since half a dozen indexes have each workload's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId(Arc<Name>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: Arc<str>,
    pub kind: &'static Kind,
    pub name: Box<str>,
}

impl Deref for WorkloadId {
    type Target = Name;

    fn deref(&self) -> &Name {
        &self.0
    }
}

impl WorkloadId {
    pub fn new(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self(Name { namespace: namespace.into(), kind, name: name.into() }.into())
    }

    /// Another object in the same namespace.
    #[must_use]
    pub fn sibling(&self, kind: &'static Kind, name: &str) -> Self {
        Self(Name { namespace: self.namespace.clone(), kind, name: name.into() }.into())
    }
}

/// `Kind/name`.
impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
