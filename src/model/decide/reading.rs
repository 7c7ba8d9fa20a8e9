//! Which sources a workload follows today, and what is in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::model::{
    group::Group,
    policy::{Followed, Policy},
    source::{Checksum, Source, SourceRef, Visibility},
    workload::Usages,
};

/// Bounds the reads behind one admission, and the size of the record.
pub const MAX_SOURCES: usize = 256;

/// The sources that exist in a namespace, as far as their metadata tells.
pub trait Catalog {
    /// `None` if there is no such source.
    fn visibility(&self, source: &SourceRef) -> Option<Visibility>;
    fn sources(&self) -> impl Iterator<Item = &SourceRef>;
}

impl Catalog for BTreeMap<SourceRef, Visibility> {
    fn visibility(&self, source: &SourceRef) -> Option<Visibility> {
        self.get(source).copied()
    }

    fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.keys()
    }
}

/// The sources to fetch. The catalog may lag: whatever the template, the policy or the record
/// names is fetched even so, and a pattern match that comes to light later restarts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub sources: Vec<SourceRef>,
    /// How many more there are than [`MAX_SOURCES`].
    pub left_out: usize,
}

impl Wanted {
    pub fn of(group: &Group, policy: &Policy, catalog: &impl Catalog) -> Self {
        let usages = group.usages();
        let record = group.record();
        let consumed = usages.into_iter().flat_map(Usages::sources);
        let recorded = record.iter().flat_map(|record| record.sources.keys().chain(record.departed.keys()));
        let matches = policy.has_patterns().then(|| catalog.sources()).into_iter().flatten();

        let mut seen = BTreeSet::new();
        let mut sources: Vec<_> = (consumed.chain(policy.named()).chain(recorded).chain(matches))
            .filter(|source| policy.follows(source, usages, catalog.visibility(source)).is_some())
            .filter(|source| seen.insert(*source))
            .cloned()
            .collect();
        let left_out = sources.len().saturating_sub(MAX_SOURCES);
        sources.truncate(MAX_SOURCES);
        Self { sources, left_out }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// As new as the watch.
    Watched,
    /// As new as etcd. A watch can miss the source that was written a moment ago.
    Live,
}

/// A wanted source, and what is in it if it exists.
pub type Fetched = (SourceRef, Option<Arc<Source>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observed {
    pub followed: Followed,
    /// `None` if it does not exist.
    pub found: Option<Arc<Source>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading(pub BTreeMap<SourceRef, Observed>);

impl Reading {
    /// A source's annotations may have changed since the catalog saw them, so the policy is asked again.
    pub fn new(group: &Group, policy: &Policy, fetched: &[Fetched]) -> Self {
        let observe = |(source, found): &Fetched| {
            let followed = policy.follows(source, group.usages(), found.as_ref().map(|s| s.visibility))?;
            Some((source.clone(), Observed { followed, found: found.clone() }))
        };
        Self(fetched.iter().filter_map(observe).collect())
    }

    pub fn found(&self, source: &SourceRef) -> Option<&Arc<Source>> {
        self.0.get(source)?.found.as_ref()
    }

    /// The latest write to any of their data, as far as their metadata shows.
    pub fn written(&self) -> Timestamp {
        self.0.keys().filter_map(|source| Some(self.found(source)?.written)).max().unwrap_or_default()
    }

    /// The latest resource version among them.
    pub fn version(&self) -> u64 {
        self.0.keys().filter_map(|source| Some(self.found(source)?.version)).max().unwrap_or(0)
    }

    /// Stands for which of the followed sources and keys exist. `None` if some source keeps no times of writes.
    pub(super) fn key_names(&self) -> Option<u32> {
        let mut names = Vec::new();
        for (source, Observed { followed, found }) in &self.0 {
            if let Some(found) = found {
                found.touched?;
                names.push((source, found.entries(&followed.keys).map(|(key, _)| key).collect::<Vec<_>>()));
            }
        }
        Some(Checksum::of(&serde_json::to_string(&names).ok()?).short())
    }

    /// The sources whose metadata shows a later write to their data.
    pub fn written_after(&self, time: Timestamp) -> impl Iterator<Item = &SourceRef> {
        self.0.keys().filter(move |source| self.found(source).is_some_and(|found| found.written > time))
    }
}
