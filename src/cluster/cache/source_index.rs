//! The index of sources: which exist, which workloads subscribe to which, and the last read of each
//! of those. It makes no request itself.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    ledger::{Found, Ledger},
    shared_read::{SharedRead, UnderWay},
    watch::Change,
    workloads::Enqueue,
};
use crate::{
    cluster::client::fetch::{Version, Versioned},
    model::{
        decide::{Cached, Catalog, Freshness, Wanted},
        group::Group,
        pin::{Address, Claim, Verdict},
        policy::{Policy, Scope},
        record::{Forgery, MAX_FORGERIES},
        source::{HashingKey, Pin, SourceKind, SourceRef, Visibility, csi::Mounts, is_pin_name},
        workload::{Usages, WorkloadId},
    },
};

type Read = SharedRead<Versioned>;

pub struct SourceIndex {
    scope: Arc<Scope>,
    enqueue: Enqueue,
    namespaces: HashMap<Box<str>, Namespace>,
    /// Each workload's sources, sorted.
    subscriptions: HashMap<WorkloadId, Box<[SourceRef]>>,
    pub mounts: Mounts,
    pub ledger: Ledger,
    /// Told when a snapshot comes, goes or has been checked.
    pub snapshot_changes: Arc<Notify>,
    /// Reads under way of sources with no subscriber. Only the leader subscribes to any.
    unsubscribed_reads: UnderWay<(String, SourceRef), Versioned>,
}

#[derive(Default)]
struct Namespace {
    /// Every source that the watch has shown.
    listed: BTreeMap<SourceRef, (Version, Visibility)>,
    subscribed: HashMap<SourceRef, Subscribed>,
    /// The workloads with a pattern, which a source of any name may match.
    matchers: HashSet<WorkloadId>,
}

struct Subscribed {
    subscribers: Vec<WorkloadId>,
    /// A change replaces this, so that a GET which was under way cannot fill it with old data.
    read: Arc<Read>,
    has_changed: bool,
}

impl SourceIndex {
    pub fn new(scope: Arc<Scope>, enqueue: Enqueue) -> Self {
        let (namespaces, subscriptions, mounts, ledger, snapshot_changes, unsubscribed_reads) = Default::default();
        Self { scope, enqueue, namespaces, subscriptions, mounts, ledger, snapshot_changes, unsubscribed_reads }
    }

    pub fn wanted(&self, group: &Group, policy: &Policy) -> Wanted {
        Wanted::of(group, policy, &self.catalog(group))
    }

    /// The wanted sources. From now on the group is enqueued whenever that list, or a source in it,
    /// may have changed.
    pub fn subscribe(&mut self, group: &Group, policy: &Policy) -> Wanted {
        let wanted = self.wanted(group, policy);
        let consumed = group.usages().into_iter().flat_map(Usages::sources);
        let mut sources: Vec<_> = wanted
            .sources
            .iter()
            .chain(consumed)
            .chain(policy.named())
            .cloned()
            .chain(policy.pins.snapshots())
            .collect();
        sources.sort_unstable();
        sources.dedup();
        self.set_subscriptions(group.id(), sources.into(), policy.has_patterns());
        wanted
    }

    pub fn unsubscribe(&mut self, id: &WorkloadId) {
        self.set_subscriptions(id, Box::default(), false);
    }

    pub fn unsubscribe_all(&mut self) {
        let ids: Vec<_> = self.subscriptions.keys().cloned().collect();
        ids.iter().for_each(|id| self.unsubscribe(id));
    }

    pub fn subscribers(&self, home: &str, source: &SourceRef) -> Vec<WorkloadId> {
        self.subscribed(home, source).map(|subscribed| subscribed.subscribers.clone()).unwrap_or_default()
    }

    /// The sources that the group's pods require and that do not exist, followed or not.
    pub fn absent(&self, group: &Group) -> Vec<SourceRef> {
        let required = group.usages().into_iter().flat_map(Usages::required).map(|(source, _)| source);
        required.filter(|source| self.catalog(group).visibility(source).is_none()).cloned().collect()
    }

    /// What the watch shows under a snapshot's name. `None` if that has yet to be checked.
    pub fn found(&self, namespace: &str, snapshot: &SourceRef) -> Option<Found> {
        let Some((_, visibility)) = self.listed(namespace, snapshot) else { return Some(Found::Missing) };
        let verdict = self.ledger.verdict(&(namespace.into(), snapshot.clone()), None)?;
        Some(Found::of(verdict, visibility))
    }

    /// The workloads that pin a forgery learn of it as of a snapshot's deletion. Any other that has the source may have
    /// pods which name it.
    pub(super) fn note_verdict(&mut self, claim: &Claim, object: &Value, verdict: Verdict, now: Timestamp) {
        self.ledger.note(claim, object, verdict, now);
        self.snapshot_changes.notify_one();
        let namespace = self.namespaces.get_mut(claim.namespace).filter(|_| verdict == Verdict::Forged);
        let Some(Namespace { subscribed, .. }) = namespace else { return };
        if let Some(snapshot) = subscribed.get_mut(&claim.pin.target(claim.source)) {
            snapshot.invalidate(&self.enqueue);
        }
        subscribed.get(claim.source).into_iter().flat_map(|it| &it.subscribers).for_each(&*self.enqueue);
    }

    /// Takes in those that a record in this namespace has.
    pub fn recall_forgeries(&mut self, namespace: &Arc<str>, stored: &[Forgery]) {
        for forgery in stored.iter().take(MAX_FORGERIES) {
            if self.ledger.recall(namespace, forgery, Timestamp::now()) {
                self.snapshot_changes.notify_one();
            }
        }
    }

    /// Those of any snapshot of a source that the group pins, and those in its record that have yet to be seen to.
    pub fn forgeries(&mut self, group: &Group) -> Vec<Forgery> {
        let (namespace, stored) = (&group.id().namespace, group.record().map_or(&[][..], |record| &record.forgeries));
        self.recall_forgeries(namespace, stored);
        let matters = |forgery: &&Forgery| {
            group.holder.marks.pins.read().has(&forgery.source) || stored.iter().any(|it| it.name() == forgery.name())
        };
        let known = self.ledger.all_forged().filter(|((other, _), _)| other == namespace).map(|(_, it)| &it.forgery);
        // A new leader has yet to check the one that is still there.
        let is_unchecked = |it: &&Forgery| {
            self.found(namespace, &it.name()).is_none() && self.ledger.forged(&(namespace.clone(), it.name())).is_none()
        };
        known.filter(matters).chain(stored.iter().filter(is_unchecked)).cloned().collect()
    }

    /// The pin that a snapshot of the source would have now, if that has been noted since its last change.
    pub fn todays_pin(&self, namespace: &str, source: &SourceRef, key: &HashingKey) -> Option<Pin> {
        self.ledger.todays_pin(&(namespace.into(), source.clone()), self.version(namespace, source)?, key)
    }

    /// Only for a source that is listed, so that its next event ends the note.
    pub fn note_todays_pin(&mut self, (namespace, source): Address, version: Version, pin: Pin, key: &HashingKey) {
        if self.version(&namespace, &source) == Some(version) {
            self.ledger.note_todays_pin((namespace, source), version, pin, key);
        }
    }

    /// `None` if there is no such source.
    pub fn version(&self, namespace: &str, source: &SourceRef) -> Option<Version> {
        self.listed(namespace, source).map(|(version, _)| version)
    }

    pub fn snapshots(&self) -> Vec<Address> {
        let mut snapshots = Vec::new();
        for (name, Namespace { listed, .. }) in &self.namespaces {
            let name = Arc::<str>::from(&**name);
            let listed = listed.iter().filter(|(_, (_, visibility))| *visibility == Visibility::Snapshot);
            snapshots.extend(listed.map(|(snapshot, _)| (name.clone(), snapshot.clone())));
        }
        snapshots
    }

    fn listed(&self, namespace: &str, source: &SourceRef) -> Option<(Version, Visibility)> {
        self.namespaces.get(namespace)?.listed.get(source).copied()
    }

    /// The wanted sources as they were last read. `None` if one of them would take a request.
    pub fn cached(&self, home: &str, wanted: &Wanted) -> Option<Vec<Cached>> {
        let cached = |source: &SourceRef| {
            let Versioned { source: found, read_at, .. } = self.subscribed(home, source)?.read.latest()?;
            Some(Cached { fetched: (source.clone(), found), age: read_at.and_then(|at| at.elapsed().try_into().ok()) })
        };
        wanted.sources.iter().map(cached).collect()
    }

    /// The read to share, and how fresh it must be. Nothing keeps a source with no subscriber up to
    /// date, so that one is always read live.
    pub fn shared_read(&mut self, home: &str, source: &SourceRef, freshness: Freshness) -> (Arc<Read>, Freshness) {
        if let Some(subscribed) = self.subscribed(home, source) {
            return (subscribed.read.clone(), freshness);
        }
        (self.unsubscribed_reads.join((home.to_owned(), source.clone())), Freshness::Live)
    }

    /// The version of a source that has stood still since its first subscriber came, as nearly all have at a start.
    pub fn version_at_rest(&self, home: &str, source: &SourceRef) -> Option<Version> {
        self.subscribed(home, source).filter(|it| !it.has_changed && source.kind != SourceKind::ProviderClass)?;
        self.version(source.namespace().unwrap_or(home), &source.at_home())
    }

    pub fn apply(&mut self, kind: SourceKind, change: Change) {
        let Some(source) = SourceRef::new(kind, change.name) else { return };
        let now = change.object.map(|object| (Version::of(object), self.scope.visibility(object)));
        let address = || (change.namespace.into(), source.clone());
        self.ledger.forget_todays_pin(address);
        if is_pin_name(change.name) {
            self.ledger.apply(address(), change.object, Timestamp::now());
            self.snapshot_changes.notify_one();
        }
        self.edit(change.namespace, |namespace, enqueue| {
            let before = match now {
                Some(now) => namespace.listed.insert(source.clone(), now),
                None => namespace.listed.remove(&source),
            };
            if before == now {
                return;
            }
            if let Some(Subscribed { subscribers, read, has_changed }) = namespace.subscribed.get_mut(&source) {
                *has_changed = true;
                // A live read may have been faster than the watch.
                let current = read.latest().filter(|answer| answer.version == now.map(|(version, _)| version));
                *read = Arc::new(current.map(SharedRead::holding).unwrap_or_default());
                subscribers.iter().for_each(&**enqueue);
            }
            if before.map(|(_, visibility)| visibility) != now.map(|(_, visibility)| visibility) {
                namespace.matchers.iter().for_each(&**enqueue);
            }
        });
    }

    /// For when a watch has caught up. A live read may have seen a version that left no event: a source
    /// that came and went meanwhile, or a write that a restore has taken back.
    pub fn forget_unconfirmed(&mut self) {
        for Namespace { listed, subscribed, .. } in self.namespaces.values_mut() {
            for (source, subscribed) in subscribed {
                let confirmed = listed.get(source).map(|(version, _)| *version);
                if subscribed.read.latest().is_some_and(|answer| answer.version != confirmed) {
                    subscribed.invalidate(&self.enqueue);
                }
            }
        }
    }

    /// Some pod has reported which CSI secrets it has mounted, or is gone.
    pub fn reports_changed(&mut self, Change { namespace, name, object }: Change) {
        self.mounts.observe(namespace, name, object);
        self.edit(namespace, |namespace, enqueue| {
            let classes =
                namespace.subscribed.iter_mut().filter(|(source, _)| source.kind == SourceKind::ProviderClass);
            classes.for_each(|(_, class)| class.invalidate(enqueue));
        });
    }

    fn catalog<'a>(&'a self, group: &'a Group) -> Listing<'a> {
        Listing { index: self, home: &group.id().namespace }
    }

    fn subscribed(&self, home: &str, source: &SourceRef) -> Option<&Subscribed> {
        self.namespaces.get(source.namespace().unwrap_or(home))?.subscribed.get(&source.at_home())
    }

    /// Edits a namespace's entry, and drops it once it is empty.
    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Namespace, &Enqueue)) {
        let namespace = self.namespaces.entry(name.into()).or_default();
        edit(namespace, &self.enqueue);
        if namespace.listed.is_empty() && namespace.subscribed.is_empty() && namespace.matchers.is_empty() {
            self.namespaces.remove(name);
        }
    }

    fn set_subscriptions(&mut self, id: &WorkloadId, sources: Box<[SourceRef]>, has_patterns: bool) {
        let before = self.subscriptions.remove(id).unwrap_or_default();
        for dropped in before.iter().filter(|source| sources.binary_search(source).is_err()) {
            let home = dropped.namespace().unwrap_or(&id.namespace);
            self.edit(home, |namespace, _| namespace.unsubscribe(&dropped.at_home(), id));
        }
        for added in sources.iter().filter(|source| before.binary_search(source).is_err()) {
            let home = added.namespace().unwrap_or(&id.namespace);
            self.edit(home, |namespace, _| namespace.subscribe(added.at_home(), id));
        }
        if !sources.is_empty() {
            self.subscriptions.insert(id.clone(), sources);
        }
        self.edit(&id.namespace, |namespace, _| {
            if has_patterns {
                namespace.matchers.insert(id.clone());
            } else {
                namespace.matchers.remove(id);
            }
        });
    }
}

impl Subscribed {
    fn invalidate(&mut self, enqueue: &Enqueue) {
        (self.read, self.has_changed) = (Arc::default(), true);
        self.subscribers.iter().for_each(&**enqueue);
    }
}

impl Namespace {
    fn subscribe(&mut self, source: SourceRef, id: &WorkloadId) {
        let first = || Subscribed { subscribers: Vec::with_capacity(1), read: Arc::default(), has_changed: false };
        self.subscribed.entry(source).or_insert_with(first).subscribers.push(id.clone());
    }

    fn unsubscribe(&mut self, source: &SourceRef, id: &WorkloadId) {
        let Some(subscribed) = self.subscribed.get_mut(source) else { return };
        subscribed.subscribers.retain(|subscriber| subscriber != id);
        if subscribed.subscribers.is_empty() {
            self.subscribed.remove(source);
        }
    }
}

/// The index as a workload in `home` sees it.
struct Listing<'a> {
    index: &'a SourceIndex,
    home: &'a str,
}

impl Catalog for Listing<'_> {
    fn visibility(&self, source: &SourceRef) -> Option<Visibility> {
        let (scope, namespace) = (&self.index.scope, source.namespace().unwrap_or(self.home));
        if !scope.source_kinds.contains(&source.kind) || !scope.names(namespace) {
            return Some(Visibility::Hidden);
        }
        let (_, visibility) = self.index.listed(namespace, &source.at_home())?;
        let is_forged = || self.index.found(namespace, source) == Some(Found::Forged);
        Some(if visibility == Visibility::Snapshot && is_forged() { Visibility::Hidden } else { visibility })
    }

    fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.index.namespaces.get(self.home).into_iter().flat_map(|namespace| namespace.listed.keys())
    }
}
