//! Keyed digests. Clusters store these: what is fed to the MAC, and in what order, never changes.

use std::{fmt, str::FromStr};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

use super::source::{Keys, Source, SourceRef};

/// 128 bits, written as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest([u8; 16]);

impl Digest {
    /// Not keyed, so only for text that is published already.
    pub fn of_public(text: &str) -> Self {
        Self::truncate(Sha256::digest(text).into())
    }

    fn truncate(full: [u8; 32]) -> Self {
        Self(full.first_chunk().copied().unwrap_or_default())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "expected 32 hex digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The cluster's hashing key. Without it, a published digest says nothing about a value.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl Key {
    /// Names the key in a record. Digests cover the namespace, so this does too: a record copied
    /// into another namespace reads as foreign, and not as a change to every source.
    pub fn id(&self, namespace: &str) -> String {
        let Digest(bytes) = self.mac("id").field(namespace).finish();
        hex::encode(bytes.first_chunk::<4>().copied().unwrap_or_default())
    }

    pub fn digest(&self, namespace: &str, name: &SourceRef, source: &Source, keys: &Keys) -> Digest {
        let identity = self
            .mac("source")
            .field(name.namespace().unwrap_or(namespace))
            .field(name.kind.as_str())
            .field(name.name());
        source.entries(keys).fold(identity, |mac, (key, fingerprint)| mac.field(key).field(fingerprint.0)).finish()
    }

    /// The hash of a workload, from its digests in the order of their sources.
    pub fn hash(&self, digests: impl IntoIterator<Item = Digest>) -> Digest {
        digests.into_iter().fold(self.mac("workload"), |mac, digest| mac.field(digest.0)).finish()
    }

    fn mac(&self, purpose: &str) -> Fields {
        // HMAC pads a short key with zeros. Doing so here gives the constructor that cannot fail.
        let block: [u8; 64] = std::array::from_fn(|i| self.0.get(i).copied().unwrap_or(0));
        Fields(Hmac::new(&block.into())).field(purpose)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// A MAC over length-prefixed fields, so that no two lists of them run together.
struct Fields(Hmac<Sha256>);

impl Fields {
    fn field(self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self(self.0.chain_update((bytes.len() as u64).to_be_bytes()).chain_update(bytes))
    }

    fn finish(self) -> Digest {
        Digest::truncate(self.0.finalize().into_bytes().into())
    }
}
