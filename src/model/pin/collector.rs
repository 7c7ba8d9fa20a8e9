//! Which snapshots can go. Owner references will not do: a new workload has no uid yet, and a restore strips them.
//!
//! The watches tell since when a snapshot has had no user. They may be behind, so it goes only once a live look
//! has found none either. All this is in the leader's memory, and a new leader begins each grace period again.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::model::{source::SourceRef, time::after};

/// A namespace, and a snapshot in it.
pub type Address = (Arc<str>, SourceRef);

#[derive(Debug)]
pub struct Collector {
    grace: SignedDuration,
    unused_since: HashMap<Address, Timestamp>,
}

impl Collector {
    pub fn new(grace: SignedDuration) -> Self {
        Self { grace, unused_since: HashMap::new() }
    }

    /// Returns the snapshots that are worth a live look, by namespace. `unused` has all that had no user at any moment
    /// since the last call.
    pub fn mark(
        &mut self,
        unused: impl IntoIterator<Item = Address>,
        now: Timestamp,
    ) -> BTreeMap<Arc<str>, Vec<SourceRef>> {
        let since = |address: Address| {
            let since = self.unused_since.get(&address).map_or(now, |since| now.min(*since));
            (address, since)
        };
        self.unused_since = unused.into_iter().map(since).collect();
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for ((namespace, snapshot), _) in
            self.unused_since.iter().filter(|(_, since)| after(**since, self.grace) <= now)
        {
            due.entry(namespace.clone()).or_default().push(snapshot.clone());
        }
        due
    }

    /// Returns those of the `due` snapshots to delete. `named` is what the live look has found.
    pub fn sweep(
        &mut self,
        namespace: &Arc<str>,
        mut due: Vec<SourceRef>,
        named: &HashSet<SourceRef>,
    ) -> Vec<SourceRef> {
        for snapshot in due.extract_if(.., |snapshot| named.contains(snapshot)) {
            self.unused_since.remove(&(namespace.clone(), snapshot));
        }
        due
    }

    /// Its name may be taken again before the next round, and then has a grace period of its own.
    pub fn note_deleted(&mut self, address: &Address) {
        self.unused_since.remove(address);
    }
}
