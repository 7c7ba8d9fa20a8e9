//! What lets a reader of a source compare it with the record, though they lack restamp's key.

use serde::{Deserialize, Serialize};

use super::{
    content::Source,
    digest::HashingKey,
    keys::KeySet,
    reference::{SourceKind, SourceRef},
};

/// A source's resource version, and a digest under its own uid. A uid is no strong secret, so a Secret's
/// digest covers the names of its keys alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness(u64, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    SameData,
    /// A Secret has been written since, and its values may or may not differ.
    SameKeys,
    /// Its data has changed, or it has been created again.
    Different,
}

impl Witness {
    pub fn of(name: &SourceRef, source: &Source, keys: &KeySet) -> Option<Self> {
        let digest = |data: &Source| Some(HashingKey(source.uid?.0).digest("", name, data, keys).short());
        let digest = if name.kind == SourceKind::Secret { digest(&source.without_values()) } else { digest(source) };
        Some(Self(source.version, digest?))
    }

    pub fn compare(self, name: &SourceRef, today: &Source, keys: &KeySet) -> Likeness {
        Self::of(name, today, keys).map_or(Likeness::Different, |today| self.likeness(today, name))
    }

    pub fn is_older_than(self, source: &Source) -> bool {
        self.0 < source.version
    }

    pub fn likeness(self, today: Self, name: &SourceRef) -> Likeness {
        match today {
            Self(_, digest) if digest != self.1 => Likeness::Different,
            Self(version, _) if version == self.0 || name.kind != SourceKind::Secret => Likeness::SameData,
            _ => Likeness::SameKeys,
        }
    }
}
