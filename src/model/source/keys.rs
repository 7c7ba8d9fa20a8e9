//! Which of a source's keys count.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::model::text::{self, list};

/// A set of a source's keys, present or not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeySet {
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl KeySet {
    pub const ALL: Self = Self::Except(BTreeSet::new());
    pub const NONE: Self = Self::Only(BTreeSet::new());

    pub fn all() -> Self {
        Self::ALL
    }

    pub fn one(key: &str) -> Self {
        Self::Only([key.to_owned()].into())
    }

    pub fn is_all(&self) -> bool {
        *self == Self::ALL
    }

    pub fn contains(&self, key: &str) -> bool {
        match self {
            Self::Only(keys) => keys.contains(key),
            Self::Except(keys) => !keys.contains(key),
        }
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        match (self, other) {
            // The set operators allocate even for an empty result, and this is by far the commonest.
            _ if self.is_all() || other.is_all() => Self::ALL,
            (Self::Only(a), Self::Only(b)) => Self::Only(a | b),
            (Self::Except(a), Self::Except(b)) => Self::Except(a & b),
            (Self::Only(only), Self::Except(except)) | (Self::Except(except), Self::Only(only)) => {
                Self::Except(except - only)
            }
        }
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    fn complement(&self) -> Self {
        match self {
            Self::Only(keys) => Self::Except(keys.clone()),
            Self::Except(keys) => Self::Only(keys.clone()),
        }
    }
}

impl fmt::Display for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Except(keys) if keys.is_empty() => f.write_str("all keys"),
            Self::Except(keys) => write!(f, "all keys but {}", list(keys)),
            Self::Only(keys) => f.write_str(&text::keys(keys)),
        }
    }
}

/// Whether it has the characters and the length of a key in a ConfigMap or a Secret.
pub fn is_key(key: &str) -> bool {
    (1..=253).contains(&key.len()) && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
