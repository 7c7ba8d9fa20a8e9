//! Content that an undo, an abort or a halt has rejected, and that restamp does not deliver again by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{entry::Entry, good::Good, halt::Halt};
use crate::model::{
    field,
    restart::HoldKind,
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
    /// After a person's undo, those in which it differs from the good snapshot. Otherwise all that are followed.
    #[serde(default = "KeySet::all", skip_serializing_if = "KeySet::is_all")]
    pub keys: KeySet,
    /// The one that was undone. The source may have been edited again by then.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Pin>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "field::is_default")]
    pub by: Rejecter,
    /// Shows a reader without the key whether the source still has this content.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rejecter {
    /// A person's, or an abort.
    #[default]
    Undo,
    AutomaticUndo,
    Halt(Halt),
}

impl RolledBack {
    /// Whether any of it has been out here, and gone back.
    pub fn has_an_undo(&self) -> bool {
        self.rejected.values().any(|rejected| rejected.halt().is_none())
    }

    pub fn hold(&self) -> HoldKind {
        if self.has_an_undo() { HoldKind::RolledBack } else { HoldKind::Halted }
    }
}

impl Rejected {
    pub fn is_automatic(&self) -> bool {
        self.by == Rejecter::AutomaticUndo
    }

    pub fn halt(&self) -> Option<&Halt> {
        if let Rejecter::Halt(halt) = &self.by { Some(halt) } else { None }
    }

    pub fn new(digest: Option<SourceDigest>, keys: KeySet) -> Self {
        Self { digest, keys, snapshot: None, by: Rejecter::Undo, witness: None }
    }

    pub fn of(entry: &Entry) -> Self {
        Self { snapshot: entry.snapshot, ..Self::new(entry.digest, entry.keys.clone()) }
    }
}
