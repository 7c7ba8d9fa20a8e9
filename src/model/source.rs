//! Sources: how they are named, which of their keys count, and what is kept of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

use super::csi::Reported;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceKind {
    ConfigMap,
    Secret,
    /// A SecretProviderClass of the Secrets Store CSI driver.
    ProviderClass,
}

impl SourceKind {
    /// The kinds that every cluster has.
    pub const CORE: [Self; 2] = [Self::ConfigMap, Self::Secret];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::ProviderClass => "secretproviderclass",
        }
    }
}

impl FromStr for SourceKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "configmap" | "configmaps" | "cm" => Ok(Self::ConfigMap),
            "secret" | "secrets" => Ok(Self::Secret),
            "secretproviderclass" | "secretproviderclasses" | "spc" => Ok(Self::ProviderClass),
            _ => Err("the kind must be configmap, secret or secretproviderclass"),
        }
    }
}

/// A source: `secret/db` in the workload's own namespace, or `secret/shared/db` in another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceRef {
    pub kind: SourceKind,
    name: Arc<str>,
}

impl SourceRef {
    /// `None` for a name that no object can have, which therefore never reaches a URL.
    pub fn new(kind: SourceKind, name: &str) -> Option<Self> {
        is_object_name(name).then(|| Self { kind, name: name.into() })
    }

    pub fn foreign(kind: SourceKind, namespace: &str, name: &str) -> Option<Self> {
        (is_object_name(namespace) && is_object_name(name))
            .then(|| Self { kind, name: format!("{namespace}/{name}").into() })
    }

    pub fn name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// `None` for the workload's own.
    pub fn namespace(&self) -> Option<&str> {
        self.name.split_once('/').map(|(namespace, _)| namespace)
    }

    /// As it is known inside its own namespace.
    #[must_use]
    pub fn at_home(&self) -> Self {
        Self { kind: self.kind, name: if self.namespace().is_some() { self.name().into() } else { self.name.clone() } }
    }
}

pub fn is_object_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '-' || c == '.')
}

impl fmt::Display for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.as_str(), self.name)
    }
}

impl FromStr for SourceRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').ok_or("expected KIND/NAME")?;
        let source = match name.split_once('/') {
            Some((namespace, name)) => Self::foreign(kind.parse()?, namespace, name),
            None => Self::new(kind.parse()?, name),
        };
        source.ok_or("not a valid name")
    }
}

impl Serialize for SourceRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SourceRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A set of a source's keys, present or not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl Keys {
    pub const ALL: Self = Self::Except(BTreeSet::new());
    pub const NONE: Self = Self::Only(BTreeSet::new());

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

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Except(keys) if keys.is_empty() => f.write_str("all keys"),
            Self::Except(keys) => write!(f, "all keys but {}", super::notice::list(keys)),
            Self::Only(keys) => f.write_str(&super::notice::keys(keys)),
        }
    }
}

/// What a source's own annotations say about following it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Visibility {
    #[default]
    Plain,
    /// Marked for Reloader's `search`.
    Marked,
    Hidden,
}

/// Stands in for a value, which is dropped at once. It is not keyed, so it is never shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub(super) [u8; 32]);

impl Fingerprint {
    pub fn of(value: &[u8]) -> Self {
        Self(Sha256::digest(value).into())
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// All that is kept of a ConfigMap or a Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub visibility: Visibility,
    pub created: Timestamp,
    /// When a manager of its data last wrote to it, or pods first reported these versions, to the second.
    pub written: Timestamp,
    /// Of a SecretProviderClass: how new these versions are.
    pub reported: Option<Reported>,
    /// Sorted by key.
    entries: Box<[(Box<str>, Fingerprint)]>,
}

impl Source {
    pub fn new<'a>(data: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let sorted: BTreeMap<_, _> =
            data.into_iter().map(|(key, value)| (key.into(), Fingerprint::of(value))).collect();
        Self { entries: sorted.into_iter().collect(), ..Self::default() }
    }

    #[must_use]
    pub fn described(self, visibility: Visibility, created: Timestamp, written: Timestamp) -> Self {
        Self { visibility, created, written: written.max(self.written), ..self }
    }

    pub fn get(&self, key: &str) -> Option<Fingerprint> {
        let index = self.entries.binary_search_by(|(candidate, _)| (**candidate).cmp(key)).ok()?;
        self.entries.get(index).map(|(_, fingerprint)| *fingerprint)
    }

    /// The entries among `keys`, sorted.
    pub fn entries<'a>(&'a self, keys: &'a Keys) -> impl Iterator<Item = (&'a str, Fingerprint)> {
        self.entries.iter().map(|(key, fingerprint)| (&**key, *fingerprint)).filter(|(key, _)| keys.contains(key))
    }

    /// Which of `keys` were added, removed or edited since `earlier`.
    pub fn changed_since(&self, earlier: &Self, keys: &Keys) -> BTreeSet<String> {
        let either = self.entries(keys).chain(earlier.entries(keys));
        either.filter(|(key, _)| self.get(key) != earlier.get(key)).map(|(key, _)| key.to_owned()).collect()
    }
}
