//! Sources: the metadata of all, fingerprints of the followed ones, and who follows which.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Weak},
};

use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    Touch,
    api::{Api, Result},
    fetch::{Snapshot, Version, fetch},
    shared_read::{Freshness, SharedRead},
    watch::Change,
};
use crate::model::{
    group::Group,
    json::Lenient,
    policy::Policy,
    reading::{Catalog, Fetched, Wanted},
    scope::Scope,
    source::{SourceKind, SourceRef, Visibility},
    usage::Usages,
    workload::WorkloadId,
};

/// For one workload.
const CONCURRENT_READS: usize = 8;
/// In all. Each may bring a MiB, and holds a few copies of it for a moment.
const CONCURRENT_FETCHES: usize = 16;

pub struct Sources {
    api: Api,
    scope: Arc<Scope>,
    index: Mutex<Index>,
    fetches: Semaphore,
    touch: Touch,
}

#[derive(Default)]
struct Index {
    namespaces: HashMap<Box<str>, Namespace>,
    /// Sorted.
    subscriptions: HashMap<WorkloadId, Box<[SourceRef]>>,
    /// Reads under way of sources that nobody here follows, which on a follower is all of them.
    passing: HashMap<(String, SourceRef), Weak<SharedRead<Snapshot>>>,
}

#[derive(Default)]
struct Namespace {
    listed: BTreeMap<SourceRef, (Version, Visibility)>,
    followed: BTreeMap<SourceRef, Slot>,
    /// The workloads that a source of any name may concern.
    matchers: HashSet<WorkloadId>,
}

struct Slot {
    followers: Vec<WorkloadId>,
    /// A change replaces this, so a GET that was under way cannot fill it with what has just become old.
    read: Arc<SharedRead<Snapshot>>,
}

impl Sources {
    pub fn new(api: Api, scope: Arc<Scope>, touch: Touch) -> Self {
        Self { api, scope, index: Mutex::default(), fetches: Semaphore::new(CONCURRENT_FETCHES), touch }
    }

    pub fn wanted(&self, group: &Group, policy: &Policy) -> Wanted {
        Wanted::of(group, policy, &self.listing(&self.index.lock(), group))
    }

    /// The same, and from now on the group is touched whenever that, or anything in it, may have changed.
    pub fn subscribe(&self, group: &Group, policy: &Policy) -> Wanted {
        let mut index = self.index.lock();
        let wanted = Wanted::of(group, policy, &self.listing(&index, group));
        let consumed = group.holder.usages().into_iter().flat_map(Usages::sources);
        let mut sources: Vec<_> = wanted.sources.iter().chain(consumed).chain(policy.named()).cloned().collect();
        sources.sort_unstable();
        sources.dedup();
        index.subscribe(&group.holder.id, sources.into(), policy.has_patterns());
        wanted
    }

    pub fn unsubscribe(&self, id: &WorkloadId) {
        self.index.lock().subscribe(id, Box::default(), false);
    }

    pub fn unsubscribe_all(&self) {
        let ids: Vec<_> = self.index.lock().subscriptions.keys().cloned().collect();
        ids.iter().for_each(|id| self.unsubscribe(id));
    }

    /// The sources that the group's pods require and that do not exist, followed or not.
    pub fn absent(&self, group: &Group) -> Vec<SourceRef> {
        let (index, required) = (self.index.lock(), group.holder.usages().into_iter().flat_map(Usages::required));
        required.filter(|source| self.listing(&index, group).visibility(source).is_none()).cloned().collect()
    }

    /// The wanted sources as the watch has them, if that takes no request.
    pub fn at_hand(&self, home: &str, wanted: &Wanted) -> Option<Vec<Fetched>> {
        let index = self.index.lock();
        wanted
            .sources
            .iter()
            .map(|source| Some((source.clone(), index.slot(home, source)?.read.latest()?.source)))
            .collect()
    }

    pub async fn read(&self, home: &str, wanted: &Wanted, freshness: Freshness) -> Result<Vec<Fetched>> {
        let read = |source: SourceRef| async move {
            let (read, freshness) = self.index.lock().read(home, &source, freshness);
            let request = async {
                let _permit = self.fetches.acquire().await;
                fetch(&self.api, &self.scope, home, &source).await
            };
            let snapshot = read.get(freshness, request).await?;
            Ok((source, snapshot.source))
        };
        stream::iter(wanted.sources.clone()).map(read).buffered(CONCURRENT_READS).try_collect().await
    }

    pub(super) fn apply(&self, kind: SourceKind, change: Change) {
        let Some(source) = SourceRef::new(kind, change.name) else { return };
        let now = change.object.map(|object| (Version::of(object), self.scope.visibility(object)));
        self.index.lock().with(change.namespace, |namespace| {
            let before = match now {
                Some(now) => namespace.listed.insert(source.clone(), now),
                None => namespace.listed.remove(&source),
            };
            if before == now {
                return;
            }
            if let Some(slot) = namespace.followed.get_mut(&source) {
                let read = slot.read.latest().filter(|snapshot| snapshot.version == now.map(|(version, _)| version));
                slot.read = Arc::new(read.map(SharedRead::holding).unwrap_or_default());
                slot.followers.iter().for_each(&*self.touch);
            }
            if before.map(|(_, visibility)| visibility) != now.map(|(_, visibility)| visibility) {
                namespace.matchers.iter().for_each(&*self.touch);
            }
        });
    }

    /// A source that came and went while its watch was behind leaves no event, though a live read may have seen it.
    pub(super) fn forget_unlisted(&self) {
        for Namespace { listed, followed, .. } in self.index.lock().namespaces.values_mut() {
            for (_, slot) in followed.iter_mut().filter(|(source, _)| !listed.contains_key(source)) {
                if slot.read.latest().is_some_and(|snapshot| snapshot.version.is_some()) {
                    slot.invalidate(&self.touch);
                }
            }
        }
    }

    /// Some pod in `namespace` has reported what it has mounted, or is gone.
    pub(super) fn reports_changed(&self, namespace: &str) {
        self.index.lock().with(namespace, |namespace| {
            for (_, slot) in
                namespace.followed.iter_mut().filter(|(source, _)| source.kind == SourceKind::ProviderClass)
            {
                slot.invalidate(&self.touch);
            }
        });
    }

    fn listing<'a>(&'a self, index: &'a Index, group: &'a Group) -> Listing<'a> {
        Listing { index, scope: &self.scope, home: &group.holder.id.namespace }
    }
}

impl Index {
    fn with<T>(&mut self, name: &str, act: impl FnOnce(&mut Namespace) -> T) -> T {
        let namespace = self.namespaces.entry(name.into()).or_default();
        let result = act(namespace);
        if namespace.listed.is_empty() && namespace.followed.is_empty() && namespace.matchers.is_empty() {
            self.namespaces.remove(name);
        }
        result
    }

    /// The namespace that holds a source of a workload in `home`, and the source's name there.
    fn at<T>(&mut self, home: &str, source: &SourceRef, act: impl FnOnce(&mut Namespace, SourceRef) -> T) -> T {
        self.with(source.namespace().unwrap_or(home), |namespace| act(namespace, source.at_home()))
    }

    fn slot(&self, home: &str, source: &SourceRef) -> Option<&Slot> {
        self.namespaces.get(source.namespace().unwrap_or(home))?.followed.get(&source.at_home())
    }

    /// No watch vouches for a source that nobody follows, so that is always read live.
    fn read(&mut self, home: &str, source: &SourceRef, freshness: Freshness) -> (Arc<SharedRead<Snapshot>>, Freshness) {
        if let Some(slot) = self.slot(home, source) {
            return (slot.read.clone(), freshness);
        }
        self.passing.retain(|_, read| read.strong_count() > 0);
        let passing = self.passing.entry((home.to_owned(), source.clone())).or_default();
        let read = passing.upgrade().unwrap_or_default();
        *passing = Arc::downgrade(&read);
        (read, Freshness::Live)
    }

    fn subscribe(&mut self, id: &WorkloadId, sources: Box<[SourceRef]>, has_patterns: bool) {
        let before = self.subscriptions.remove(id).unwrap_or_default();
        for dropped in before.iter().filter(|source| sources.binary_search(source).is_err()) {
            self.at(&id.namespace, dropped, |namespace, source| namespace.unfollow(&source, id));
        }
        for added in sources.iter().filter(|source| before.binary_search(source).is_err()) {
            self.at(&id.namespace, added, |namespace, source| {
                let first = || Slot { followers: Vec::with_capacity(1), read: Arc::default() };
                namespace.followed.entry(source).or_insert_with(first).followers.push(id.clone());
            });
        }
        if !sources.is_empty() {
            self.subscriptions.insert(id.clone(), sources);
        }
        self.with(&id.namespace, |namespace| {
            if has_patterns { namespace.matchers.insert(id.clone()) } else { namespace.matchers.remove(id) }
        });
    }
}

impl Slot {
    fn invalidate(&mut self, touch: &Touch) {
        self.read = Arc::default();
        self.followers.iter().for_each(&**touch);
    }
}

impl Namespace {
    fn unfollow(&mut self, source: &SourceRef, id: &WorkloadId) {
        let Some(slot) = self.followed.get_mut(source) else { return };
        slot.followers.retain(|follower| follower != id);
        if slot.followers.is_empty() {
            self.followed.remove(source);
        }
    }
}

/// The index as a workload in `home` sees it.
struct Listing<'a> {
    index: &'a Index,
    scope: &'a Scope,
    home: &'a str,
}

impl Catalog for Listing<'_> {
    fn visibility(&self, source: &SourceRef) -> Option<Visibility> {
        let namespace = source.namespace().unwrap_or(self.home);
        if !self.scope.source_kinds.contains(&source.kind) || !self.scope.names(namespace) {
            return Some(Visibility::Hidden);
        }
        self.index.namespaces.get(namespace)?.listed.get(&source.at_home()).map(|(_, visibility)| *visibility)
    }

    fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.index.namespaces.get(self.home).into_iter().flat_map(|namespace| namespace.listed.keys())
    }
}
