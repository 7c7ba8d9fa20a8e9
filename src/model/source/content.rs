//! What is kept of a source. Its values are never among that.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::keys::KeySet;

/// What a source's own annotations say about following it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Visibility {
    #[default]
    Plain,
    /// It has the `match` annotation that Reloader's `search` looks for.
    Matched,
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

/// When CSI versions were first reported: the API server's second, and then its resource version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reported(pub(super) i64, pub(super) u64);

/// All that is kept of a ConfigMap or a Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub visibility: Visibility,
    pub created: Timestamp,
    /// When its data may last have changed, to the second: the latest write by a field manager of
    /// its data or, for a SecretProviderClass, the first report of these versions.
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
    pub fn entries<'a>(&'a self, keys: &'a KeySet) -> impl Iterator<Item = (&'a str, Fingerprint)> {
        self.entries.iter().map(|(key, fingerprint)| (&**key, *fingerprint)).filter(|(key, _)| keys.contains(key))
    }

    /// Which of `keys` were added, removed or edited since `earlier`.
    pub fn changed_since(&self, earlier: &Self, keys: &KeySet) -> BTreeSet<String> {
        let either = self.entries(keys).chain(earlier.entries(keys));
        either.filter(|(key, _)| self.get(key) != earlier.get(key)).map(|(key, _)| key.to_owned()).collect()
    }
}
