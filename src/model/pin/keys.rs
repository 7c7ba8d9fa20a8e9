//! The names of some keys, in four bytes each.

use std::{
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use crate::model::source::{KeySet, Source};

/// Sorted hashes. They are never stored, and a collision costs no more than a pod that waits for its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyNames(Arc<[u32]>);

impl KeyNames {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hashes: Vec<_> = keys.into_iter().map(hash).collect();
        hashes.sort_unstable();
        Self(hashes.into())
    }

    pub fn of(data: &Source) -> Self {
        Self::new(data.entries(&KeySet::ALL).map(|(key, _)| key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.binary_search(&hash(key)).is_ok()
    }

    pub fn has_all(&self, others: &Self) -> bool {
        others.0.iter().all(|other| self.0.binary_search(other).is_ok())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

fn hash(key: &str) -> u32 {
    u32::try_from(BuildHasherDefault::<DefaultHasher>::default().hash_one(key) >> 32).unwrap_or_default()
}
