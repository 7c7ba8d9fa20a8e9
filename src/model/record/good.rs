//! The last good config, which is where an undo goes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::model::{
    source::{Checksum, Pins, SourceRef},
    workload::Images,
};

/// Of the newest revision that finished its rollout, was healthy when a config change replaced it, and was not undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Good {
    pub pins: Pins,
    /// Stands for the followed data in those snapshots. Others may have the same, and differ in a key that nothing reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<u32>,
    pub images: Images,
    /// No revision that was made from then on has been good.
    pub replaced: Timestamp,
}

impl Good {
    /// For the pinned ones among `entries`.
    pub fn of(entries: &BTreeMap<SourceRef, Entry>, images: Images, replaced: Timestamp) -> Self {
        let pins = entries.iter().filter_map(|(source, entry)| Some((source.clone(), entry.snapshot?))).collect();
        Self { pins, data: Some(pinned_data(entries)), images, replaced }
    }

    /// Whether the pinned ones among `entries` are this config.
    pub fn is_in(&self, entries: &BTreeMap<SourceRef, Entry>) -> bool {
        let same = Self::of(entries, self.images, self.replaced);
        self.pins == same.pins || self.data == same.data
    }
}

fn pinned_data(entries: &BTreeMap<SourceRef, Entry>) -> u32 {
    let digests = entries.values().filter(|entry| entry.snapshot.is_some()).filter_map(|entry| entry.digest);
    Checksum::of(&digests.map(|digest| digest.to_string()).collect::<String>()).short()
}
