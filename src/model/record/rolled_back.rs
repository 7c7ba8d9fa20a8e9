//! Content that an undo has taken back, and that restamp does not deliver again by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::model::source::{KeySet, SourceDigest, SourceRef};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolledBack {
    /// The workload's resource version at the undo. It gives the hold a hash that no earlier approval has.
    pub undo: u64,
    pub rejected: BTreeMap<SourceRef, Rejected>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// `None` if the source was absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<SourceDigest>,
    #[serde(default = "KeySet::all", skip_serializing_if = "KeySet::is_all")]
    pub keys: KeySet,
}

impl Rejected {
    pub fn of(entry: &Entry) -> Self {
        Self { digest: entry.digest, keys: entry.keys.clone() }
    }
}
