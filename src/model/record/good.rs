//! The last good config, which is where an undo goes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::model::{
    source::{Pin, Pins, SourceRef},
    workload::Images,
};

/// Of the newest revision that finished its rollout, was healthy when a config change replaced it, and was not undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Good {
    pub pins: Pins,
    /// Other snapshots may have the same, and differ in a key that nothing reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Followed>,
    pub images: Images,
    /// No revision that was made from then on has been good.
    pub replaced: Timestamp,
}

/// What the followed keys of the good snapshots hold. It shows up a forgery when no revision is left to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    /// Not always the record's: good config outlasts a lost key.
    pub key: String,
    /// With only their digests and keys.
    pub sources: BTreeMap<SourceRef, Entry>,
}

impl Good {
    /// For the pinned ones among `entries`, whose digests are of the key with this id.
    pub fn of(key: &str, entries: &BTreeMap<SourceRef, Entry>, images: Images, replaced: Timestamp) -> Self {
        let data = Some(Followed { key: key.to_owned(), sources: followed(entries) });
        Self { pins: pins(entries), data, images, replaced }
    }

    /// Whether the pinned ones among `entries` are this config.
    pub fn is_in(&self, entries: &BTreeMap<SourceRef, Entry>) -> bool {
        self.pins == pins(entries) || self.data.as_ref().is_some_and(|data| data.sources == followed(entries))
    }

    /// What this snapshot's followed keys hold, by the key with this id.
    pub fn describe(&self, source: &SourceRef, pin: Pin, key: &str) -> Option<&Entry> {
        let data = self.data.as_ref().filter(|data| data.key == key && self.pins.get(source) == Some(pin))?;
        data.sources.get(source)
    }
}

pub(super) fn pins(entries: &BTreeMap<SourceRef, Entry>) -> Pins {
    entries.iter().filter_map(|(source, entry)| Some((source.clone(), entry.snapshot?))).collect()
}

fn followed(entries: &BTreeMap<SourceRef, Entry>) -> BTreeMap<SourceRef, Entry> {
    let pinned = entries.iter().filter(|(_, entry)| entry.snapshot.is_some());
    pinned.map(|(source, entry)| (source.clone(), Entry::new(entry.digest, entry.keys.clone()))).collect()
}
