//! Reading sources: from the index where it has them, and from the API server otherwise.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, watch};

use super::{
    ledger::{Found, Minted},
    shared_read::UnderWay,
    source_index::SourceIndex,
    workloads::{Enqueue, Workloads},
};
use crate::{
    cluster::client::{
        Api, Resource, Result,
        fetch::{Versioned, fetch, fetch_version, synced_secrets},
    },
    model::{
        decide::{Fetched, Freshness, MAX_SOURCES, Missing},
        group::Group,
        pin::Address,
        policy::Scope,
        source::{HashingKey, SourceKind, SourceRef, is_snapshot_name},
        workload::Usages,
    },
};

/// For one workload.
const CONCURRENT_READS: usize = 8;
/// In all. Each may bring a MiB, and holds a few copies of it for a moment.
const CONCURRENT_FETCHES: usize = 16;

pub struct Sources {
    pub(super) api: Api,
    pub(super) scope: Arc<Scope>,
    index: Mutex<SourceIndex>,
    pub(super) fetches: Semaphore,
    /// The key, and the workloads' records, tell a snapshot from a forgery.
    pub(super) key: watch::Receiver<Option<HashingKey>>,
    pub(super) workloads: Arc<Workloads>,
    pub(super) inspections: Mutex<UnderWay<(Address, Minted), Found>>,
}

impl Sources {
    pub fn new(
        api: Api,
        scope: Arc<Scope>,
        key: watch::Receiver<Option<HashingKey>>,
        workloads: Arc<Workloads>,
        enqueue: Enqueue,
    ) -> Self {
        let index = Mutex::new(SourceIndex::new(scope.clone(), enqueue));
        Self {
            api,
            scope,
            index,
            fetches: Semaphore::new(CONCURRENT_FETCHES),
            key,
            workloads,
            inspections: Mutex::default(),
        }
    }

    pub fn index(&self) -> MutexGuard<'_, SourceIndex> {
        self.index.lock()
    }

    /// `home` is the workload's namespace.
    pub async fn read(&self, home: &str, sources: Vec<SourceRef>, freshness: Freshness) -> Result<Vec<Fetched>> {
        let read = |source: SourceRef| async move {
            let (read, freshness) = self.index().shared_read(home, &source, freshness);
            let mut answer = read.get(freshness, self.fetch(home, &source, freshness)).await?;
            // It has shared the request of somebody who needed less.
            while freshness == Freshness::Live && answer.read_at.is_none() {
                answer = read.get(freshness, self.fetch(home, &source, freshness)).await?;
            }
            Ok((source, answer.source))
        };
        stream::iter(sources).map(read).buffered(CONCURRENT_READS).try_collect().await
    }

    /// A change is read from etcd however little is asked for, so that the bump which follows can reuse that read.
    async fn fetch(&self, home: &str, source: &SourceRef, freshness: Freshness) -> Result<Versioned> {
        let _permit = self.fetches.acquire().await;
        if is_snapshot_name(source.name()) && source.namespace().is_none() && SourceKind::CORE.contains(&source.kind) {
            return Box::pin(self.fetch_snapshot(home, source)).await;
        }
        let at_rest = self.index().version_at_rest(home, source).filter(|_| freshness == Freshness::Watched);
        if let Some(version) = at_rest
            && let Some(answer) = fetch_version(&self.api, &self.scope, home, source, version).await?
        {
            return Ok(answer);
        }
        fetch(&self.api, &self.scope, home, source, |report| self.index().mounts.is_remount(home, report)).await
    }

    /// What the group's pods require and would not find, followed or not. A source is read only if the
    /// template names keys in it, and only of a kind that restamp may read.
    pub async fn missing(&self, group: &Group, freshness: Freshness) -> Result<Vec<Missing>> {
        let (home, Some(usages)) = (&group.id().namespace, group.usages()) else { return Ok(Vec::new()) };
        let absent = match freshness {
            Freshness::Watched => self.index().absent(group),
            Freshness::Live => self.absent(home, usages).await?,
        };
        let mut missing = Vec::new();
        for source in absent {
            if !self.is_synced(home, usages, &source).await? {
                missing.push(Missing::source(&source));
            }
        }
        let required: BTreeMap<_, _> = (usages.required())
            .filter(|(source, keys)| !keys.is_empty() && self.scope.source_kinds.contains(&source.kind))
            .take(MAX_SOURCES)
            .collect();
        let read = self.read(home, required.keys().copied().cloned().collect(), freshness).await?;
        let lacking = |(source, found): &Fetched| Missing::keys(source, required.get(source)?, found.as_ref()?);
        Ok(missing.into_iter().chain(read.iter().filter_map(lacking)).collect())
    }

    /// The required sources that the API server does not have.
    async fn absent(&self, home: &str, usages: &Usages) -> Result<Vec<SourceRef>> {
        let (required, mut absent) = (usages.required().map(|(source, _)| source), Vec::new());
        for source in required.filter(|source| self.scope.source_kinds.contains(&source.kind)).take(MAX_SOURCES) {
            if !self.api.exists(Resource::source(source.kind).object(home, source.name())).await? {
                absent.push(source.clone());
            }
        }
        Ok(absent)
    }

    /// Whether a new pod's CSI volume brings this Secret along. With no right to read the class, it may.
    async fn is_synced(&self, home: &str, usages: &Usages, secret: &SourceRef) -> Result<bool> {
        if !usages.get(secret).is_some_and(|usage| usage.may_be_synced) {
            return Ok(false);
        }
        for class in usages.provider_classes().take(MAX_SOURCES) {
            if !self.scope.source_kinds.contains(&class.kind)
                || synced_secrets(&self.api, home, class).await?.iter().any(|name| name == secret.name())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
