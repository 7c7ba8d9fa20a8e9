//! kube's watcher, with what it leaves to its caller.
//!
//! kube's reflector will not do: it keeps whole objects, holds two copies of them during a relist,
//! and drops those that vanished meanwhile without an event. The bare watcher has no deadline for a
//! list, retries a refused one every second, and cannot wait for a CRD to be installed.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt as _;
use kube::runtime::watcher::{self, Event};
use tokio::{sync::watch, time};
use tracing::{info, warn};

use super::{
    raw::Raw,
    seen::{Change, Seen},
    synced::{Health, Synced},
};
use crate::{
    cluster::client::{Api, Error, PAGE, Resource},
    model::policy::Scope,
    observe::metrics::Metrics,
    retry,
};

const PAGE_DEADLINE: Duration = Duration::from_mins(1);
/// kube gives up on a silent watch before this, so only a request that hangs gets here.
const QUIET_DEADLINE: Duration = Duration::from_mins(30);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    pub metadata_only: bool,
    /// A custom resource, which counts as empty until its definition is installed.
    pub optional: bool,
    /// If RBAC refuses it, it counts as empty, so that it holds up nothing else.
    pub dispensable: bool,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Watch {
    pub fn whole(resource: Resource) -> Self {
        Self { resource, metadata_only: false, optional: false, dispensable: false, namespace: None, name: None }
    }

    pub fn metadata(resource: Resource) -> Self {
        Self { metadata_only: true, ..Self::whole(resource) }
    }

    pub fn one(resource: Resource, namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: Some(name.to_owned()), ..Self::whole(resource) }
    }
}

/// Starts watches, which then run as long as the process.
#[derive(Clone)]
pub struct Watcher {
    pub api: Api,
    pub metrics: Arc<Metrics>,
}

impl Watcher {
    pub fn start(&self, watch: Watch, sink: impl FnMut(Change) + Send + 'static) -> Synced {
        let health = watch::Sender::default();
        let synced = Synced::one(watch.namespace.as_deref(), health.subscribe());
        tokio::spawn(WatchTask { watcher: self.clone(), watch, seen: Seen::new(sink), health, unserved: 0 }.run());
        synced
    }

    /// One watch for the cluster, or one for each of the scope's namespaces.
    pub fn start_in(&self, scope: &Scope, watch: &Watch, sink: impl FnMut(Change) + Clone + Send + 'static) -> Synced {
        if scope.is_cluster_wide() {
            return self.start(watch.clone(), sink);
        }
        let each =
            scope.namespaces.iter().map(|namespace| Watch { namespace: Some(namespace.clone()), ..watch.clone() });
        each.map(|watch| self.start(watch, sink.clone())).collect()
    }

    fn events<const METADATA: bool>(
        &self,
        watch: &Watch,
    ) -> impl futures::Stream<Item = watcher::Result<Event<Raw<METADATA>>>> + use<METADATA> {
        let (client, resource) = (self.api.kube_client(), watch.resource.dynamic());
        let api = match &watch.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
            None => kube::Api::all_with(client, &resource),
        };
        let field_selector = watch.name.as_ref().map(|name| format!("metadata.name={name}"));
        watcher::watcher(api, watcher::Config { field_selector, ..watcher::Config::default().page_size(PAGE) })
    }
}

struct WatchTask {
    watcher: Watcher,
    watch: Watch,
    seen: Seen,
    health: watch::Sender<Health>,
    /// How many times its CRD was there and the resource still was not served.
    unserved: u32,
}

impl WatchTask {
    async fn run(mut self) {
        loop {
            if self.watch.metadata_only { self.stream::<true>().await } else { self.stream::<false>().await }
        }
    }

    /// Returns when it has to start over.
    async fn stream<const METADATA: bool>(&mut self) {
        let mut events = pin!(self.watcher.events::<METADATA>(&self.watch));
        loop {
            let Health { is_listing, failures, .. } = *self.health.borrow();
            let deadline = match (is_listing, failures) {
                (true, _) => PAGE_DEADLINE,
                (false, 0) => QUIET_DEADLINE,
                // A watch that comes back after an outage says nothing until something happens.
                (false, _) => LONGEST_RETRY,
            };
            match time::timeout(deadline, events.next()).await {
                Ok(Some(Ok(Event::Init))) => {
                    self.begin_list();
                    continue;
                }
                Ok(Some(Ok(Event::InitApply(object) | Event::Apply(object)))) => self.seen.apply(&object),
                Ok(Some(Ok(Event::Delete(object)))) => self.seen.delete(&object),
                Ok(Some(Ok(Event::InitDone))) => self.finish_list(),
                Ok(Some(Err(error))) => match self.describe(&error) {
                    error if error.is_not_found() && self.watch.optional => return self.await_definition().await,
                    error if error.code() == Some(410) => continue,
                    error => {
                        self.fail(&error).await;
                        continue;
                    }
                },
                Err(_) if !is_listing => {}
                Ok(None) | Err(_) => return self.fail(&Error::new("list", self.watch.resource, "no answer")).await,
            }
            self.report(|health| health.failures = 0);
        }
    }

    fn begin_list(&mut self) {
        self.seen.begin_list();
        self.report(|health| health.is_listing = true);
    }

    fn finish_list(&mut self) {
        self.seen.finish_list();
        self.report(|health| *health = Health { has_listed: true, ..Health::default() });
    }

    fn report(&self, change: impl FnOnce(&mut Health)) {
        let mut now = *self.health.borrow();
        change(&mut now);
        if self.health.send_if_modified(|health| std::mem::replace(health, now) != now)
            && (now.has_listed || now.failures > 0)
        {
            let Watch { resource, namespace, .. } = &self.watch;
            self.watcher.metrics.watch_failing(resource.plural, namespace.as_deref(), now.failures > 0);
        }
    }

    fn describe(&self, error: &watcher::Error) -> Error {
        let what = self.watch.resource.within(self.watch.namespace.as_deref());
        match error {
            watcher::Error::InitialListFailed(error) => Error::of_client("list", what, error),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                Error::of_client("watch", what, error)
            }
            watcher::Error::WatchError(status) => Error::of_status("watch", what, status),
            other @ watcher::Error::NoResourceVersion => Error::new("watch", what, other),
        }
    }

    async fn fail(&mut self, error: &Error) {
        warn!("{error}");
        self.watcher.metrics.failure(error.is_forbidden());
        self.report(|health| {
            health.was_refused |= error.is_forbidden();
            health.has_listed |= error.is_forbidden() && self.watch.dispensable;
            health.failures = health.failures.saturating_add(1);
        });
        let failures = self.health.borrow().failures;
        time::sleep(retry::delay(failures, LONGEST_RETRY)).await;
    }

    async fn await_definition(&mut self) {
        if !self.health.borrow().has_listed {
            info!("the cluster has no {}; they are picked up once it does", self.watch.resource);
        }
        self.begin_list();
        self.finish_list();
        // Where restamp has no cluster-wide rights, it asks again from time to time.
        if self.watch.namespace.is_none() {
            let definition = Watch::one(Resource::DEFINITIONS, None, &self.watch.resource.to_string());
            let mut events = pin!(self.watcher.events::<true>(&definition));
            while let Some(Ok(event)) = events.next().await {
                if matches!(event, Event::InitApply(_) | Event::Apply(_)) {
                    // The resource is served a moment later, or never if the CRD lacks our version.
                    self.unserved = self.unserved.saturating_add(1);
                    return time::sleep(retry::delay(self.unserved, LONGEST_RETRY)).await;
                }
            }
        }
        time::sleep(LONGEST_RETRY).await;
    }
}
