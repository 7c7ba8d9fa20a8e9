//! Pins: which snapshot a revision's pods get in place of each source. Clusters store these names.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{
    digest::SnapshotId,
    reference::{SourceKind, SourceRef},
};
use crate::model::{annotation::PINS, json::Lenient};

const PREFIX: &str = "restamp-";
const ABSENT: &str = "absent";
/// What a name of 253 characters leaves of the source's, beside the prefix, a dash and the id.
const STEM_CHARS: usize = 253 - PREFIX.len() - 1 - 32;
/// No workload follows more sources.
const MAX_PINS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pin {
    Snapshot(SnapshotId),
    /// An optional source did not exist. Pods get a name that never will.
    Absent,
}

impl Pin {
    /// `None` unless `name` is what pods name in place of `source`.
    pub fn named(name: &SourceRef, source: &SourceRef) -> Option<Self> {
        let pin: Self = name.name().strip_prefix(PREFIX)?.rsplit('-').next()?.parse().ok()?;
        (pin.target(source) == *name).then_some(pin)
    }

    /// What pods name in place of `source`.
    pub fn target(self, source: &SourceRef) -> SourceRef {
        let stem: String = source.name().chars().take(STEM_CHARS).collect();
        source.renamed(&format!("{PREFIX}{}-{self}", stem.trim_end_matches(['.', '-'])))
    }
}

/// Whether it has the form of a snapshot's name. It takes the label too to be one.
pub fn is_snapshot_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.rsplit('-').next().is_some_and(|id| id.parse::<SnapshotId>().is_ok())
}

/// Whether it has the form of a name that pods get in place of a source: a snapshot's, or that for an absent one.
pub fn is_pin_name(name: &str) -> bool {
    name.starts_with(PREFIX) && name.rsplit('-').next().is_some_and(|id| id.parse::<Pin>().is_ok())
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(id) => id.fmt(f),
            Self::Absent => f.write_str(ABSENT),
        }
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == ABSENT { Ok(Self::Absent) } else { text.parse().map(Self::Snapshot) }
    }
}

impl Serialize for Pin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Pin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The annotation `pins`: `configmap/app=restamp-app-3f9c…`, with commas between.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins(BTreeMap<SourceRef, Pin>);

impl Pins {
    /// Those of a pod, or of a pod template.
    pub fn on(template: &Value) -> Self {
        Self::parse(template.annotation(PINS).unwrap_or_default())
    }

    /// Leaves out each item that restamp could not have written.
    pub fn parse(text: &str) -> Self {
        Self::items(text).flatten().collect()
    }

    pub fn is_readable(text: &str) -> bool {
        text.split_terminator(',').nth(MAX_PINS).is_none() && Self::items(text).all(|item| item.is_some())
    }

    fn items(text: &str) -> impl Iterator<Item = Option<(SourceRef, Pin)>> {
        text.split_terminator(',').take(MAX_PINS).map(|item| {
            let (source, name) = item.split_once('=')?;
            let (source, pin): (SourceRef, Pin) = (source.parse().ok()?, name.rsplit('-').next()?.parse().ok()?);
            let is_plain = SourceKind::CORE.contains(&source.kind) && source.namespace().is_none();
            (is_plain && pin.target(&source).name() == name).then_some((source, pin))
        })
    }

    pub fn get(&self, source: &SourceRef) -> Option<Pin> {
        self.0.get(source).copied()
    }

    pub fn has(&self, source: &SourceRef) -> bool {
        self.0.contains_key(source)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SourceRef, Pin)> {
        self.0.iter().map(|(source, pin)| (source, *pin))
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.keys()
    }

    /// What pods name in place of each source.
    pub fn names(&self) -> BTreeMap<SourceRef, String> {
        self.iter().map(|(source, pin)| (source.clone(), pin.target(source).name().to_owned())).collect()
    }

    /// Those that name a snapshot.
    pub fn present(&self) -> impl Iterator<Item = (&SourceRef, Pin)> {
        self.iter().filter(|(_, pin)| *pin != Pin::Absent)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = SourceRef> {
        self.present().map(|(source, pin)| pin.target(source))
    }

    /// The same sources, each with the pin in `other` if that has one.
    #[must_use]
    pub fn moved_to(&self, other: &Self) -> Self {
        self.iter().map(|(source, pin)| (source.clone(), other.get(source).unwrap_or(pin))).collect()
    }

    #[must_use]
    pub fn filter(mut self, keep: impl Fn(&SourceRef) -> bool) -> Self {
        self.0.retain(|source, _| keep(source));
        self
    }
}

impl FromIterator<(SourceRef, Pin)> for Pins {
    fn from_iter<I: IntoIterator<Item = (SourceRef, Pin)>>(pins: I) -> Self {
        Self(pins.into_iter().collect())
    }
}

impl fmt::Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> =
            self.iter().map(|(source, pin)| format!("{source}={}", pin.target(source).name())).collect();
        f.write_str(&items.join(","))
    }
}
