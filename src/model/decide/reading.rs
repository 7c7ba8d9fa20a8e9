//! Which sources a workload follows today, and what is in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::model::{
    group::{Departure, Group},
    policy::{Followed, Need, Policy},
    source::{Pin, Source, SourceRef, Visibility, is_snapshot_name},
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

/// The sources to fetch, and the snapshots. The catalog may lag: whatever the template, the policy or the record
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
        // The record usually says what is in a snapshot.
        let is_known = |source: &SourceRef, pin: Pin| {
            let entry = record.as_ref().and_then(|record| record.sources.get(source));
            let followed = policy.follows(source, usages, catalog.visibility(source));
            entry.zip(followed).is_some_and(|(entry, followed)| entry.describes(pin, &followed.keys))
                && catalog.visibility(&pin.target(source)) == Some(Visibility::Snapshot)
        };
        let unknown = policy.pins.present().filter(|(source, pin)| !is_known(source, *pin));
        let unknown = unknown.filter(|(source, _)| sources.contains(source)).map(|(source, pin)| pin.target(source));
        let snapshots: BTreeSet<_> = unknown.chain(Self::snapshots_to_compare(group, policy)).collect();
        sources.extend(snapshots);
        Self { sources, left_out }
    }

    /// A rejection goes by the keys in which two contents differ, so it takes the snapshots of both.
    pub fn snapshots_to_compare(group: &Group, policy: &Policy) -> Vec<SourceRef> {
        let Departure { left, back, .. } = group.departure(&policy.pins);
        let stored =
            group.record().into_iter().chain(&group.recalled().record).filter_map(|it| it.rolled_back.as_ref());
        let rejected: BTreeSet<_> = stored.flat_map(|it| it.rejected.keys()).chain(left.sources()).collect();
        left.snapshots().chain(back.filter(|source| rejected.contains(source)).snapshots()).collect()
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
    /// If the template pins it.
    pub pinned: Option<(Pin, Snapshot)>,
    /// All of its snapshots that have been read.
    snapshots: Vec<(Pin, Arc<Source>)>,
}

impl Observed {
    /// What the source held when it got that pin, which may have been nothing. `None` if that has not been read.
    pub fn content(&self, pin: Pin) -> Option<Option<&Source>> {
        let snapshot = self.snapshots.iter().find(|(it, _)| *it == pin).map(|(_, content)| &**content);
        (pin == Pin::Absent || snapshot.is_some()).then_some(snapshot)
    }
}

/// What a pin stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snapshot {
    /// It exists, and the record says what is in it.
    Unread,
    /// `None` for a source that is pinned as absent.
    Read(Option<Arc<Source>>),
    /// New pods cannot be pointed at it.
    Gone,
}

impl Snapshot {
    fn of(source: &SourceRef, pin: Pin, followed: &Followed, fetched: &[Fetched]) -> Self {
        let target = pin.target(source);
        match (pin, fetched.iter().find(|(name, _)| *name == target)) {
            (Pin::Absent, _) if matches!(followed.need, Need::Required(_)) => Self::Gone,
            (Pin::Absent, _) => Self::Read(None),
            (_, None) => Self::Unread,
            (_, Some((_, Some(found)))) if found.visibility == Visibility::Snapshot => Self::Read(Some(found.clone())),
            (_, Some(_)) => Self::Gone,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading(pub BTreeMap<SourceRef, Observed>);

impl Reading {
    /// A source's annotations may have changed since the catalog saw them, so the policy is asked again.
    pub fn new(group: &Group, policy: &Policy, fetched: &[Fetched]) -> Self {
        let is_snapshot = |name: &SourceRef| {
            is_snapshot_name(name.name()) && fetched.iter().any(|(it, _)| Pin::named(name, it).is_some())
        };
        let (snapshots, sources): (Vec<_>, Vec<_>) = fetched.iter().partition(|(name, _)| is_snapshot(name));
        let observe = |(source, found): &Fetched| {
            let followed = policy.follows(source, group.usages(), found.as_ref().map(|s| s.visibility))?;
            let pinned = policy.pins.get(source).map(|pin| (pin, Snapshot::of(source, pin, &followed, fetched)));
            let own = |(name, found): &&Fetched| {
                Pin::named(name, source).zip(found.clone().filter(|it| it.visibility == Visibility::Snapshot))
            };
            let snapshots = snapshots.iter().filter_map(own).collect();
            Some((source.clone(), Observed { followed, found: found.clone(), pinned, snapshots }))
        };
        Self(sources.into_iter().filter_map(observe).collect())
    }

    pub fn found(&self, source: &SourceRef) -> Option<&Source> {
        self.0.get(source)?.found.as_deref()
    }

    /// 0 for a source that does not exist.
    pub fn version(&self, source: &SourceRef) -> u64 {
        self.found(source).map_or(0, |found| found.version)
    }

    /// The sources that exist.
    pub fn present(&self) -> impl Iterator<Item = (&SourceRef, &Source)> {
        self.0.iter().filter_map(|(source, observed)| Some((source, observed.found.as_deref()?)))
    }

    /// The latest write to any of their data, as far as their metadata shows.
    pub fn written(&self) -> Timestamp {
        self.present().map(|(_, found)| found.written).max().unwrap_or_default()
    }

    /// The sources whose metadata shows a later write to their data.
    pub fn written_after(&self, time: Timestamp) -> impl Iterator<Item = &SourceRef> {
        self.present().filter(move |(_, found)| found.written > time).map(|(source, _)| source)
    }
}
