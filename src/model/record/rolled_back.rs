//! Content that an undo or an abort has rejected, and that restamp does not deliver again by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{entry::Entry, good::Good};
use crate::model::{
    field,
    source::{KeySet, Pin, SourceDigest, SourceRef, Witness},
    workload::Images,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolledBack {
    /// The workload's resource version at the undo. It gives the hold a hash that no earlier approval has.
    pub undo: u64,
    pub rejected: BTreeMap<SourceRef, Rejected>,
    /// Those that were undone together with the config, and may have been to blame.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
    /// After an abort: the config of the Rollout's stable revision.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub stable: Option<Good>,
    /// After an automatic undo: the failure that led to it, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// A source is rejected for as long as these keys have this digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// `None` if the source was absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<SourceDigest>,
    /// Those in which it differs from the good snapshot or, without one, all that are followed.
    #[serde(default = "KeySet::all", skip_serializing_if = "KeySet::is_all")]
    pub keys: KeySet,
    /// The one that was undone. The source may have been edited again by then.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Pin>,
    /// restamp has undone it by itself, and so `keys` are all that are followed.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub automatic: bool,
    /// Shows a reader without the key whether the source still has this content.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
}

impl Rejected {
    pub fn new(digest: Option<SourceDigest>, keys: KeySet) -> Self {
        Self { digest, keys, snapshot: None, automatic: false, witness: None }
    }

    pub fn of(entry: &Entry) -> Self {
        Self { snapshot: entry.snapshot, ..Self::new(entry.digest, entry.keys.clone()) }
    }
}
