//! Reading sources: from the index where it has them, and from the API server otherwise.

use std::sync::Arc;

use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use super::{source_index::SourceIndex, workloads::Enqueue};
use crate::{
    cluster::client::{Api, Result, fetch::fetch},
    model::{
        decide::{Fetched, Freshness, Wanted},
        policy::Scope,
        source::SourceRef,
    },
};

/// For one workload.
const CONCURRENT_READS: usize = 8;
/// In all. Each may bring a MiB, and holds a few copies of it for a moment.
const CONCURRENT_FETCHES: usize = 16;

pub struct Sources {
    api: Api,
    scope: Arc<Scope>,
    index: Mutex<SourceIndex>,
    fetches: Semaphore,
}

impl Sources {
    pub fn new(api: Api, scope: Arc<Scope>, enqueue: Enqueue) -> Self {
        let index = Mutex::new(SourceIndex::new(scope.clone(), enqueue));
        Self { api, scope, index, fetches: Semaphore::new(CONCURRENT_FETCHES) }
    }

    pub fn index(&self) -> MutexGuard<'_, SourceIndex> {
        self.index.lock()
    }

    /// `home` is the workload's namespace.
    pub async fn read(&self, home: &str, wanted: &Wanted, freshness: Freshness) -> Result<Vec<Fetched>> {
        let read = |source: SourceRef| async move {
            let (read, freshness) = self.index().shared_read(home, &source, freshness);
            let request = async {
                let _permit = self.fetches.acquire().await;
                fetch(&self.api, &self.scope, home, &source).await
            };
            let answer = read.get(freshness, request).await?;
            Ok((source, answer.source))
        };
        stream::iter(wanted.sources.clone()).map(read).buffered(CONCURRENT_READS).try_collect().await
    }
}
