//! Which namespaces are in scope, and what each has set.

use std::{
    collections::HashMap,
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tracing::warn;

use super::{
    watch::{Change, Synced, Watch, Watcher},
    workloads::Workloads,
};
use crate::{
    cluster::client::{Api, Query, Resource, Result},
    model::{
        annotation::NOTIFY,
        decide::Freshness,
        json::Lenient,
        policy::{self, NamespaceDefaults, Scope},
    },
};

/// With a list of namespaces each is read this often, since a Role cannot grant a watch on it.
const POLL: Duration = Duration::from_secs(10);

/// Its defaults are kept with the workloads.
struct Namespace {
    selected: bool,
    frozen: bool,
    notify: Option<Arc<str>>,
}

pub struct Namespaces {
    api: Api,
    scope: Arc<Scope>,
    system: Arc<str>,
    workloads: Arc<Workloads>,
    known: RwLock<HashMap<Box<str>, Namespace>>,
    /// When the read of each began whose answer counts. A slower, earlier one must not undo that.
    asked: Mutex<HashMap<Box<str>, Instant>>,
    warned: Once,
}

impl Namespaces {
    pub fn new(api: Api, scope: Arc<Scope>, system: &str, workloads: Arc<Workloads>) -> Self {
        Self {
            api,
            scope,
            system: system.into(),
            workloads,
            known: RwLock::default(),
            asked: Mutex::default(),
            warned: Once::new(),
        }
    }

    /// Keeps them up to date for as long as the process runs.
    pub fn follow(self: &Arc<Self>, watcher: &Watcher) -> Synced {
        if self.scope.is_cluster_wide() {
            let this = self.clone();
            let apply = move |change: Change| this.apply(change.name, change.object);
            return watcher.start(Watch::metadata(Resource::NAMESPACES), apply);
        }
        let poll = |name: &str, bears_on| {
            let (this, name) = (self.clone(), Arc::<str>::from(name));
            watcher.poll(bears_on, POLL, move || {
                let (this, name) = (this.clone(), name.clone());
                async move { this.get(&name).await }
            })
        };
        let listed = self.scope.namespaces.iter().filter(|name| ***name != *self.system);
        listed.map(|name| poll(name, Some(name))).chain([poll(&self.system, None)]).collect()
    }

    pub fn in_scope(&self, namespace: &str) -> bool {
        let is_selected = || self.known.read().get(namespace).is_some_and(|namespace| namespace.selected);
        self.scope.names(namespace) && (self.scope.namespace_selector.is_empty() || is_selected())
    }

    /// The namespace whose freeze holds restarts in `namespace`: itself, or restamp's own.
    pub fn frozen(&self, namespace: &Arc<str>) -> Option<Arc<str>> {
        let known = self.known.read();
        [namespace, &self.system].into_iter().find(|name| known.get(&***name).is_some_and(|it| it.frozen)).cloned()
    }

    /// The destinations that the namespace has chosen for its notifications, as it wrote them.
    pub fn notify(&self, namespace: &str) -> Option<Arc<str>> {
        self.known.read().get(namespace)?.notify.clone()
    }

    /// Where there is no watch, `Watched` reads all that bears on a restart in `namespace`, freezes included.
    pub async fn defaults(&self, namespace: &str, freshness: Freshness) -> Result<NamespaceDefaults> {
        match (freshness, self.scope.is_cluster_wide()) {
            (Freshness::Live, true) => return Ok(NamespaceDefaults::of(&self.list_one(namespace).await?)),
            (Freshness::Live, false) => self.get(namespace).await?,
            (Freshness::Watched, false) => futures::try_join!(self.get(namespace), self.get(&self.system)).map(drop)?,
            (Freshness::Watched, true) => {}
        }
        Ok(self.workloads.defaults(namespace))
    }

    /// Whether `namespace` has left the scope, or has another freeze or other defaults. A poll cannot be behind.
    pub async fn differs(&self, namespace: &str, is_frozen: bool, defaults: &NamespaceDefaults) -> Result<bool> {
        if !self.scope.is_cluster_wide() {
            return Ok(false);
        }
        let (own, system) = futures::try_join!(self.list_one(namespace), self.list_one(&self.system))?;
        let has_freeze = [&own, &system].iter().any(|object| policy::freezes(|key| object.annotation(key)));
        let is_selected = self.scope.namespace_selector.matches(&own);
        Ok(!is_selected || has_freeze != is_frozen || NamespaceDefaults::of(&own) != *defaults)
    }

    /// Null if there is none. The chart grants no `get` on them all.
    async fn list_one(&self, namespace: &str) -> Result<Value> {
        let (by_name, mut found) = (format!("metadata.name={namespace}"), Value::Null);
        let query = Query { fields: Some(&by_name), ..Query::METADATA };
        self.api.list(Resource::NAMESPACES.within(None), query, |it| found = it.clone()).await?;
        Ok(found)
    }

    async fn get(&self, name: &str) -> Result<()> {
        let began = Instant::now();
        match self.api.get(Resource::NAMESPACES.within(None).named(name)).await {
            // What it had set stays, so that a lapse in RBAC lifts no hold.
            Err(error) if error.is_forbidden() => {
                self.warned.call_once(|| warn!("{error}; until then a freeze or a default there has no effect"));
            }
            namespace => {
                let (namespace, mut asked) = (namespace?, self.asked.lock());
                if asked.get(name).is_none_or(|latest| *latest <= began) {
                    asked.insert(name.into(), began);
                    self.apply(name, namespace.as_ref());
                }
            }
        }
        Ok(())
    }

    fn apply(&self, name: &str, object: Option<&Value>) {
        self.workloads.set_defaults(name, object.map(NamespaceDefaults::of).unwrap_or_default());
        let Some(object) = object else {
            self.known.write().remove(name);
            return;
        };
        let selected = self.scope.namespace_selector.matches(object);
        let (frozen, notify) =
            (policy::freezes(|key| object.annotation(key)), object.annotation(NOTIFY).map(Arc::from));
        let before = self.known.write().insert(name.into(), Namespace { selected, frozen, notify });
        let before = before.map_or((self.scope.namespace_selector.is_empty(), false), |it| (it.selected, it.frozen));
        if before != (selected, frozen) {
            self.workloads.enqueue_all(Some(name).filter(|name| **name != *self.system));
        }
    }
}
