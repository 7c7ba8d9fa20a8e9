//! Work that namespaces take turns at, so that one which is slow or fails cannot hold up the others for long.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt as _, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::{
    cluster::client::{Error, Result},
    controller::reconcile::Reconciler,
};

const CONCURRENT: usize = 8;
/// How long a namespace sits out after a failure.
const REST: Duration = Duration::from_secs(20);

pub struct Turns<'a> {
    reconciler: &'a Reconciler,
    verb: &'static str,
    longest: Duration,
    failed: Mutex<HashMap<Arc<str>, Instant>>,
}

impl<'a> Turns<'a> {
    pub fn new(reconciler: &'a Reconciler, verb: &'static str, longest: Duration) -> Self {
        Self { reconciler, verb, longest, failed: Mutex::default() }
    }

    /// What is left undone comes round again.
    pub async fn take<T>(&self, mut chores: BTreeMap<Arc<str>, T>, work: impl AsyncFn(&Arc<str>, T) -> Result<()>) {
        let Reconciler { cluster, metrics, .. } = self.reconciler;
        self.failed.lock().retain(|_, at| at.elapsed() < REST);
        chores.retain(|namespace, _| {
            cluster.namespaces.in_scope(namespace) && !self.failed.lock().contains_key(namespace)
        });
        let turn = async |(namespace, chores): (Arc<str>, T)| {
            let late = |_| {
                Err(Error::new(
                    self.verb,
                    format!("the snapshots in {namespace}"),
                    format!("it took over {:?}", self.longest),
                ))
            };
            if let Err(error) = timeout(self.longest, work(&namespace, chores)).await.unwrap_or_else(late) {
                warn!("{error}");
                metrics.failure(error.is_forbidden());
                self.failed.lock().insert(namespace, Instant::now());
            }
        };
        stream::iter(chores).for_each_concurrent(CONCURRENT, turn).await;
    }
}
