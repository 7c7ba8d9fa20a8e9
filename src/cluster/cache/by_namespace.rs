//! A map of objects, by namespace and then by name.

use std::{borrow::Borrow, collections::HashMap, hash::Hash};

/// One table for all would hold each namespace's name many times, and double its memory at a stroke.
pub struct ByNamespace<K, V> {
    /// None is empty.
    namespaces: HashMap<Box<str>, HashMap<K, V>>,
    len: usize,
}

impl<K, V> Default for ByNamespace<K, V> {
    fn default() -> Self {
        Self { namespaces: HashMap::new(), len: 0 }
    }
}

impl<K: Hash + Eq, V> ByNamespace<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, namespace: &str, name: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.namespaces.get(namespace)?.get(name)
    }

    pub fn get_mut(&mut self, namespace: &str, name: &K) -> Option<&mut V> {
        self.namespaces.get_mut(namespace)?.get_mut(name)
    }

    pub fn get_or_default(&mut self, namespace: &str, name: K) -> &mut V
    where
        V: Default,
    {
        self.namespaces.entry(namespace.into()).or_default().entry(name).or_insert_with(|| {
            self.len += 1;
            V::default()
        })
    }

    /// Returns the value that it had.
    pub fn insert(&mut self, namespace: &str, name: K, value: V) -> Option<V> {
        let before = self.namespaces.entry(namespace.into()).or_default().insert(name, value);
        self.len += usize::from(before.is_none());
        before
    }

    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, namespace: &str, name: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let names = self.namespaces.get_mut(namespace)?;
        let before = names.remove(name)?;
        if names.is_empty() {
            self.namespaces.remove(namespace);
        }
        self.len -= 1;
        Some(before)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.namespaces.values_mut().for_each(|names| names.retain(|_, value| keep(value)));
        self.namespaces.retain(|_, names| !names.is_empty());
        self.len = self.namespaces.values().map(HashMap::len).sum();
    }

    /// Hands over each entry, and frees each namespace's table once it is done.
    pub fn drain(self, mut each: impl FnMut(&str, K, V)) {
        for (namespace, names) in self.namespaces {
            names.into_iter().for_each(|(name, value)| each(&namespace, name, value));
        }
    }
}
