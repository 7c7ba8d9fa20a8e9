//! Kubernetes I/O.
//!
//! A [`Cluster`] is one replica's picture of the cluster. Every replica keeps the same one, and only
//! the leader acts on it. [`client`] sends requests, [`cache`] is filled by watches, and [`own`] has
//! the objects that belong to restamp itself. [`snapshots`] copies sources.

pub mod cache;
pub mod client;
pub mod own;
pub mod snapshots;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use self::{
    cache::{
        Enqueue, Namespaces, SnapshotUsers, Sources, Workloads,
        watch::{Change, Synced, Watch, Watcher},
    },
    client::{Api, Path, Resource},
    own::OwnSecret,
    snapshots::Snapshots,
};
use crate::model::{
    group::{Group, Member},
    policy::Scope,
    source::{HashingKey, SourceKind},
    workload::{Kind, Role, WorkloadId, kind::ROLLOUT},
};

pub struct Cluster {
    pub api: Api,
    pub scope: Arc<Scope>,
    pub workloads: Arc<Workloads>,
    pub sources: Arc<Sources>,
    pub namespaces: Arc<Namespaces>,
    pub snapshots: Snapshots,
    snapshot_users: OnceLock<SnapshotUsers>,
    watcher: Watcher,
    /// With the watch on Namespaces, these are what an admission needs before it may stamp.
    source_watches: Synced,
    kinds: Mutex<HashMap<&'static Kind, Synced>>,
}

/// The watches that were known to be behind when the cache was read.
pub struct Lag {
    kinds: Vec<&'static Kind>,
    /// Those of sources, or that of Namespaces.
    pub sources: bool,
}

impl Lag {
    /// For what rests on two reads.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.kinds.extend(&other.kinds);
        self.sources |= other.sources;
        self
    }
}

impl Cluster {
    pub fn watch(
        watcher: Watcher,
        scope: Scope,
        system_namespace: &str,
        key: &OwnSecret<HashingKey>,
        enqueue: &Enqueue,
    ) -> Self {
        let (api, scope) = (watcher.api.clone(), Arc::new(scope));
        let workloads = Arc::new(Workloads::new(enqueue.clone()));
        let sources =
            Arc::new(Sources::new(api.clone(), scope.clone(), key.changes(), workloads.clone(), enqueue.clone()));
        let namespaces = Arc::new(Namespaces::new(api.clone(), scope.clone(), system_namespace, workloads.clone()));

        let mut source_watches = Vec::new();
        for &kind in &scope.source_kinds {
            let sources = sources.clone();
            let sink = move |change: Change| sources.index().apply(kind, change);
            let watch =
                Watch { optional: kind == SourceKind::ProviderClass, ..Watch::metadata(Resource::source(kind)) };
            source_watches.push(watcher.start_in(&scope, &watch, sink));
        }
        if scope.source_kinds.contains(&SourceKind::ProviderClass) {
            let (sources, watch) =
                (sources.clone(), Watch { optional: true, ..Watch::metadata(Resource::CSI_POD_STATUSES) });
            source_watches
                .push(watcher.start_in(&scope, &watch, move |change: Change| sources.index().reports_changed(change)));
        }
        source_watches.push(namespaces.follow(&watcher));
        let source_watches: Synced = source_watches.into_iter().collect();
        let check_reads = {
            let sources = sources.clone();
            move || sources.index().forget_unconfirmed()
        };
        watcher.tasks.spawn("the check of sources after a gap", source_watches.clone().on_catching_up(check_reads));
        let (snapshots, snapshot_users) =
            (Snapshots::new(api.clone(), scope.clone(), sources.clone(), source_watches.clone()), OnceLock::new());
        let cluster = Self {
            api,
            scope,
            workloads,
            sources,
            namespaces,
            snapshots,
            snapshot_users,
            watcher,
            source_watches,
            kinds: Mutex::default(),
        };
        cluster.workload_watches();
        cluster
    }

    /// An object that came from a request, read as the cache would read it.
    pub fn member(&self, id: &WorkloadId, object: &serde_json::Value) -> Option<Arc<Member>> {
        let member = Member::of(id.kind, &id.namespace, object, &self.scope.dialect)?;
        Some(member.within(&self.workloads.defaults(&id.namespace)).into())
    }

    /// Those of the Rollouts that exist, read live.
    pub async fn referrers(&self, mut ids: Vec<WorkloadId>) -> client::Result<Vec<Arc<Member>>> {
        ids.retain(|id| self.scope.kinds.contains(&id.kind));
        let read = async |id: WorkloadId| Ok(self.api.get(Path::of(&id)).await?.and_then(|it| self.member(&id, &it)));
        Ok(futures::future::try_join_all(ids.into_iter().map(read)).await?.into_iter().flatten().collect())
    }

    /// Ask before reading the cache: a watch that catches up later does not mend what has been read.
    pub fn lag(&self, namespace: &str) -> Lag {
        let kinds = self.kinds.lock();
        let behind = kinds.iter().filter(|(_, watch)| !watch.within(namespace).is_current());
        Lag { kinds: behind.map(|(kind, _)| *kind).collect(), sources: !self.source_watches.is_current() }
    }

    /// Whether there is a pause, a freeze or a setting that the cache has not shown. It asks only where there is `lag`,
    /// as for some seconds after an outage, when requests succeed again.
    pub async fn has_unseen_settings(&self, group: &Group, is_frozen: bool, lag: &Lag) -> client::Result<bool> {
        let (namespace, defaults) = (&group.id().namespace, &group.holder.namespace);
        for cached in group.members().filter(|it| lag.kinds.contains(&it.id().kind)) {
            let live = self.api.get(Path::of(cached.id())).await?.and_then(|it| self.member(cached.id(), &it));
            if live.is_none_or(|live| !live.has_settings_of(cached)) {
                return Ok(true);
            }
        }
        Ok(lag.sources && self.namespaces.differs(namespace, is_frozen, defaults).await?)
    }

    pub fn source_watches(&self) -> &Synced {
        &self.source_watches
    }

    /// The watches that the controller needs before it may write.
    pub fn all_watches(&self) -> Synced {
        [self.workload_watches(), self.source_watches.clone()].into_iter().collect()
    }

    /// ReplicaSets are many, so a kind that counts only as a target is watched from its first use.
    pub fn watch_kind(&self, kind: &'static Kind) -> Synced {
        let start = || {
            let (workloads, dialect) = (self.workloads.clone(), self.scope.dialect);
            // Rollouts must be listed before anything is written. Without them, the target of a
            // `workloadRef` would look unfollowed and lose its record.
            let watch = Watch {
                optional: kind.custom,
                dispensable: *kind != ROLLOUT && kind.role != Role::Target,
                ..Watch::whole(Resource::workload(kind))
            };
            self.watcher.start_in(&self.scope, &watch, move |change: Change| workloads.apply(kind, change, &dialect))
        };
        self.kinds.lock().entry(kind).or_insert_with(start).clone()
    }

    /// Whether a workload is of a kind that restamp looks after, and so is its `workloadRef`'s target.
    pub fn has_kind_in_scope(&self, id: &WorkloadId) -> bool {
        let target = self.workloads.group(id).and_then(|group| Some(group.holder.workload.target()?.kind));
        target.iter().chain([&id.kind]).all(|kind| self.scope.kinds.contains(kind))
    }

    /// `None` until there is a pin or a snapshot, when their watches start.
    pub fn snapshot_users(&self) -> Option<&SnapshotUsers> {
        let has_any = || !self.workloads.pinned().is_empty() || !self.sources.index().snapshots().is_empty();
        let changed = self.sources.index().snapshot_changes.clone();
        let watch = || SnapshotUsers::watch(&self.watcher, &self.scope, &self.workloads, &changed);
        let start = || self.snapshot_users.get_or_init(watch);
        self.snapshot_users.get().or_else(|| has_any().then(start))
    }

    fn workload_watches(&self) -> Synced {
        self.scope.kinds.iter().filter(|kind| kind.role != Role::Target).map(|kind| self.watch_kind(kind)).collect()
    }
}
