//! The record: what a workload's pods were started with. It is the only state there is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    csi::Reported,
    digest::{Digest, Key},
    policy::Trigger,
    source::{Keys, SourceRef},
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
    /// A restart is due that the digests cannot show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Restart>,
    /// The cluster's default trigger, for the command line, which cannot see restamp's flags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` if the source was absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(default = "all_keys", skip_serializing_if = "Keys::is_all")]
    pub keys: Keys,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<Reported>,
}

fn all_keys() -> Keys {
    Keys::ALL
}

/// "This hash is spelled as that stamp", which may be no stamp at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub hash: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub at: Timestamp,
    pub cause: Vec<SourceRef>,
    /// The time of the restart before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Timestamp>,
    /// How many restarts in a row have engaged the storm brake.
    #[serde(default, skip_serializing_if = "is_default")]
    pub brake: u32,
    /// No pod from before it was left when another rollout began, so none since is this restart's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over: bool,
}

impl Restart {
    /// What tells it from any other restart, and stays the same.
    #[must_use]
    pub fn identity(self) -> Self {
        Self { over: false, ..self }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
    Record(Record),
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
            Self::Record(record) => Some(record),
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
            owed: false,
            last: None,
            trigger: Trigger::default(),
        }
    }

    #[must_use]
    pub fn without_sources(&self) -> Self {
        Self { sources: BTreeMap::new(), departed: BTreeMap::new(), ..self.clone() }
    }

    pub fn hash(&self, key: &Key) -> Digest {
        key.hash(self.sources.values().filter_map(|entry| entry.digest))
    }

    /// The stamp that stands for `hash`.
    pub fn spell(&self, hash: Digest) -> Option<String> {
        match &self.alias {
            Some(alias) if alias.hash == hash => alias.stamp.clone(),
            _ => Some(hash.to_string()),
        }
    }

    /// Makes `stamp` the spelling of this record's hash.
    #[must_use]
    pub fn spelled_as(mut self, stamp: Option<&str>, key: &Key) -> Self {
        let hash = self.hash(key);
        if self.spell(hash).as_deref() != stamp {
            let is_plain = stamp == Some(&hash.to_string());
            self.alias = (!is_plain).then(|| Alias { hash, stamp: stamp.map(str::to_owned) });
        }
        self
    }

    pub fn to_json(&self) -> String {
        // Only a map with keys that are not strings could fail, and there is none.
        serde_json::to_string(self).unwrap_or_default()
    }
}
