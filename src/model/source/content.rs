//! What is kept of a source. Its values are never among that.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::keys::KeySet;
use crate::model::json::Lenient;

/// What a source's own annotations say about following it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Visibility {
    #[default]
    Plain,
    /// It has the `match` annotation that Reloader's `search` looks for.
    Matched,
    Hidden,
    /// restamp's own copy of a source, which nothing follows.
    Snapshot,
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
    /// its data or, for a SecretProviderClass, the first report of these versions. A patch that only
    /// removes a key leaves no time.
    pub written: Timestamp,
    /// The latest write by any field manager. `None` if the API server keeps no such times for it.
    pub touched: Option<Timestamp>,
    pub version: u64,
    /// As far as its metadata shows, it has the data that it was created with.
    pub is_unedited: bool,
    pub is_immutable: bool,
    /// Stands for its uid, which only those who may read it can know.
    pub(super) uid: Option<Fingerprint>,
    /// Of a SecretProviderClass: how new these versions are.
    pub reported: Option<Reported>,
    /// Of a SecretProviderClass: the latest report that looks like a rotation, and is a new pod's first.
    pub remounted: Option<Reported>,
    /// A Secret that Kubernetes fills with a service account's token.
    pub is_token: bool,
    /// Stands for which keys are in `binaryData`, and so reach no variable. 0 for none.
    pub(super) binary_keys: u32,
    /// Of a Secret whose values were not read: the digest that these keys are known to have.
    pub(super) known_digest: Option<Box<(KeySet, [u8; 16])>>,
    entries: Entries,
}

/// Sorted by key. The keys share one string, since most are shorter than the overhead of an allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Entries {
    keys: Box<str>,
    values: Box<[(Range<u32>, Fingerprint)]>,
}

impl Entries {
    fn new(sorted: BTreeMap<&str, Fingerprint>) -> Self {
        let mut keys = String::new();
        let end = |keys: &str| u32::try_from(keys.len()).unwrap_or(u32::MAX);
        let append = |(key, fingerprint)| {
            let start = end(&keys);
            keys.push_str(key);
            (start..end(&keys), fingerprint)
        };
        let values = sorted.into_iter().map(append).collect();
        Self { keys: keys.as_str().into(), values }
    }

    fn key(&self, span: &Range<u32>) -> &str {
        self.keys.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    fn get(&self, key: &str) -> Option<Fingerprint> {
        let index = self.values.binary_search_by(|(span, _)| self.key(span).cmp(key)).ok()?;
        self.values.get(index).map(|(_, fingerprint)| *fingerprint)
    }

    fn iter(&self) -> impl Iterator<Item = (&str, Fingerprint)> {
        self.values.iter().map(|(span, fingerprint)| (self.key(span), *fingerprint))
    }
}

impl Source {
    pub fn new<'a>(data: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let sorted = data.into_iter().map(|(key, value)| (key, Fingerprint::of(value))).collect();
        Self { entries: Entries::new(sorted), ..Self::default() }
    }

    /// With what the metadata of `object` says.
    #[must_use]
    pub fn described(self, visibility: Visibility, object: &Value) -> Self {
        let latest = |path: &[&str]| object.managers(path).filter_map(|entry| entry.time("time")).max();
        let created = object.created().unwrap_or_default();
        // A server-side apply keeps `stringData` under that name.
        let fields = ["data", "binaryData", "stringData"];
        let writes = fields.into_iter().filter_map(|field| latest(&[field]));
        let reported = self.reported.and_then(|Reported(second, _)| Timestamp::from_second(second).ok());
        let written = writes.chain(reported).fold(created, Timestamp::max);
        let uid = object.text("metadata.uid").map(|uid| Fingerprint::of(uid.as_bytes()));
        let is_token = object.text("type") == Some("kubernetes.io/service-account-token");
        let binary_keys = short_hash(object.pairs("binaryData").map(|(key, _)| key));
        let (touched, version) = (latest(&[]), object.version());
        // An edit in the second of its creation shows only as a second field manager.
        let is_unedited = written == created && fields.iter().all(|field| object.managers(&[field]).count() <= 1);
        let is_immutable = object.flag("immutable");
        Self {
            visibility,
            created,
            written,
            touched,
            version,
            is_unedited,
            is_immutable,
            uid,
            is_token,
            binary_keys,
            ..self
        }
    }

    pub fn get(&self, key: &str) -> Option<Fingerprint> {
        self.entries.get(key)
    }

    /// The same keys, each with an empty value.
    #[must_use]
    pub fn without_values(&self) -> Self {
        let empty = Fingerprint::of(&[]);
        Self { entries: Entries::new(self.entries.iter().map(|(key, _)| (key, empty)).collect()), ..Self::default() }
    }

    /// The entries among `keys`, sorted.
    pub fn entries<'a>(&'a self, keys: &'a KeySet) -> impl Iterator<Item = (&'a str, Fingerprint)> {
        self.entries.iter().filter(|(key, _)| keys.contains(key))
    }

    /// Which of `keys` were added, removed or edited since `earlier`.
    pub fn changed_since(&self, earlier: &Self, keys: &KeySet) -> BTreeSet<String> {
        let either = self.entries(keys).chain(earlier.entries(keys));
        either.filter(|(key, _)| self.get(key) != earlier.get(key)).map(|(key, _)| key.to_owned()).collect()
    }
}

fn short_hash<'a>(keys: impl Iterator<Item = &'a str>) -> u32 {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    let Fingerprint(hash) = Fingerprint::of(keys.join(",").as_bytes());
    hash.first_chunk().filter(|_| !keys.is_empty()).map_or(0, |start| u32::from_be_bytes(*start))
}
