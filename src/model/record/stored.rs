//! The record: what a workload's pods were started with, and where its restarts stand. It is the
//! only state that restamp has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    entry::Entry,
    eviction::Eviction,
    field,
    held::HeldRestart,
    last::LastRestart,
    rolled_back::RolledBack,
    timeline::{Phase, Timeline},
    unseen::Unseen,
};
use crate::model::{
    policy::Trigger,
    source::{Checksum, ConfigHash, HashingKey, SourceRef},
    workload::Pod,
};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "v")]
    version: u64,
    /// The id of the key that the digests were made with.
    pub key: String,
    pub sources: BTreeMap<SourceRef, Entry>,
    /// Pattern matches that have been deleted, in case they are created again with other data.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub departed: BTreeMap<SourceRef, Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Alias>,
    /// How often pods have got other config under the stamp that they had. Every stamp from before that
    /// may be on pods which run something else, so none of them is given out again.
    #[serde(default, rename = "inPlace", skip_serializing_if = "field::is_default")]
    pub in_place: u32,
    /// A restart is due although the digests agree, as when the key was lost during a hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<LastRestart>,
    /// The default trigger, for the command line, which cannot see restamp's flags and may not see the Namespace.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub trigger: Trigger,
    /// Read it through `Marks::held`: the first release can leave this out of date.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldRestart>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub evicting: Option<Eviction>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Unseen>,
    #[serde(default, rename = "rolledBack", deserialize_with = "field::if_known")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<RolledBack>,
    /// Something has taken pins off the template. Putting them back might start a fight, with a rollout each time.
    #[serde(default, rename = "pinsDropped", skip_serializing_if = "field::is_default")]
    pub pins_dropped: bool,
}

/// Pods that run the config of `hash` have this stamp, or none, in place of the hash itself. With an
/// alias the record can move while the template stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub hash: ConfigHash,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
}

/// Written by a later restamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record has version {0}, which this restamp cannot read, so it is left alone; upgrade restamp")]
pub struct NewerRecord(pub u64);

/// What the record's annotation turned out to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Nothing,
    Garbage,
    Newer(NewerRecord),
    Record(Box<Record>),
}

impl Stored {
    pub fn parse(text: Option<&str>) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let Some(text) = text else { return Self::Nothing };
        match serde_json::from_str(text) {
            Ok(Versioned { v: VERSION }) => serde_json::from_str(text).map_or(Self::Garbage, Self::Record),
            Ok(Versioned { v }) if v > VERSION => Self::Newer(NewerRecord(v)),
            _ => Self::Garbage,
        }
    }

    pub fn newer(&self) -> Option<NewerRecord> {
        match self {
            Self::Newer(newer) => Some(*newer),
            _ => None,
        }
    }

    pub fn record(self) -> Option<Record> {
        match self {
            Self::Record(record) => Some(*record),
            _ => None,
        }
    }
}

impl Record {
    pub fn empty(key: String) -> Self {
        let (sources, departed) = Default::default();
        Self {
            version: VERSION,
            key,
            sources,
            departed,
            alias: None,
            in_place: 0,
            owed: false,
            last: None,
            trigger: Trigger::default(),
            held: None,
            timeline: None,
            evicting: None,
            unseen: None,
            rolled_back: None,
            pins_dropped: false,
        }
    }

    /// With these sources, and none departed.
    #[must_use]
    pub fn with_sources(&self, sources: BTreeMap<SourceRef, Entry>) -> Self {
        Self { sources, departed: BTreeMap::new(), ..self.clone() }
    }

    pub fn hash(&self, key: &HashingKey) -> ConfigHash {
        key.hash(self.sources.values().filter_map(|entry| entry.digest))
    }

    /// The hash that the timeline goes by. What a pod has of a pinned source does not depend on when it started.
    pub fn unpinned_hash(&self, key: &HashingKey) -> ConfigHash {
        key.hash(self.sources.values().filter(|entry| entry.snapshot.is_none()).filter_map(|entry| entry.digest))
    }

    pub fn is_pinned(&self, source: &SourceRef) -> bool {
        self.sources.get(source).is_some_and(|entry| entry.snapshot.is_some())
    }

    /// Whether `restart` delivers a source that an undo does not take back.
    pub fn cannot_take_back(&self, restart: &LastRestart) -> bool {
        restart.unpinned().any(|source| !self.is_pinned(source))
    }

    /// Whether the pod reads another snapshot of `source` than new pods get.
    pub fn has_moved_on_from(&self, pod: &Pod, source: &SourceRef) -> bool {
        pod.pins.get(source).zip(self.sources.get(source)).is_some_and(|(pin, entry)| entry.snapshot != Some(pin))
    }

    pub fn phase(&self) -> Phase {
        self.timeline.as_ref().map(|timeline| timeline.phase).unwrap_or_default()
    }

    /// The stamp that stands for `hash`.
    pub fn stamp_for(&self, hash: ConfigHash) -> Option<String> {
        match &self.alias {
            Some(alias) if alias.hash == hash => alias.stamp.clone(),
            _ => Some(self.plain_stamp(hash)),
        }
    }

    fn plain_stamp(&self, hash: ConfigHash) -> String {
        match self.in_place {
            0 => hash.to_string(),
            count => Checksum::of(&format!("{hash} {count}")).to_string(),
        }
    }

    /// Notes that some pods no longer run the config that their stamp stood for.
    pub fn retire_stamps(&mut self) {
        (self.in_place, self.alias) = (self.in_place.wrapping_add(1), None);
    }

    /// Makes `stamp` stand for this record's hash, by an alias if need be.
    #[must_use]
    pub fn with_stamp(mut self, stamp: Option<&str>, key: &HashingKey) -> Self {
        let hash = self.hash(key);
        if self.stamp_for(hash).as_deref() != stamp {
            let is_plain = stamp == Some(&self.plain_stamp(hash));
            self.alias = (!is_plain).then(|| Alias { hash, stamp: stamp.map(str::to_owned) });
        }
        self
    }

    pub fn to_json(&self) -> String {
        // Only a map with keys that are not strings could fail, and there is none.
        serde_json::to_string(self).unwrap_or_default()
    }
}
