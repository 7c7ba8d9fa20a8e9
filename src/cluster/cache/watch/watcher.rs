//! Starting watches, which then run as long as the process.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    seen::{Change, Seen},
    synced::Synced,
    task::{Watch, WatchTask},
};
use crate::{cluster::client::Api, model::policy::Scope, observe::metrics::Metrics, tasks::Tasks};

#[derive(Clone)]
pub struct Watcher {
    pub api: Api,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
}

impl Watcher {
    pub fn start(&self, watch: Watch, sink: impl FnMut(Change) + Send + Sync + 'static) -> Synced {
        let (health, name) = (watch::Sender::default(), format!("the watch of {}", watch.path()));
        let synced = Synced::one(watch.namespace.as_deref(), health.subscribe());
        self.tasks.spawn(name, WatchTask::new(&self.api, self.metrics.clone(), watch, Seen::new(sink), health).run());
        synced
    }

    /// One watch for the cluster, or one for each of the scope's namespaces.
    pub fn start_in(
        &self,
        scope: &Scope,
        watch: &Watch,
        sink: impl FnMut(Change) + Clone + Send + Sync + 'static,
    ) -> Synced {
        if scope.is_cluster_wide() {
            return self.start(watch.clone(), sink);
        }
        let each =
            scope.namespaces.iter().map(|namespace| Watch { namespace: Some(namespace.clone()), ..watch.clone() });
        each.map(|watch| self.start(watch, sink.clone())).collect()
    }
}
