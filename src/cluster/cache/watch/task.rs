//! One watch: list, follow, and after any break make sure that nothing was missed.
//!
//! kube's watcher will not do. It reads a whole page of any size, and it resumes unchecked from the
//! version that it has. After etcd is restored, that version is in the future, and the watch says nothing.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt as _, TryStreamExt as _};
use tokio::{
    sync::watch,
    time::{self, Instant},
};
use tracing::{info, warn};

use super::{seen::Seen, synced::Health};
use crate::{
    cluster::client::{Api, Error, Event, Path, Query, Resource, Result},
    observe::metrics::Metrics,
    retry,
};

const REQUEST_DEADLINE: Duration = Duration::from_mins(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A connection that ends sooner counts towards the backoff, even with no error.
const LASTING: Duration = Duration::from_secs(5);
/// A watch that resumes first brings what it has missed, and nothing marks the end of that.
const REPLAY: Duration = Duration::from_secs(1);
/// So many early ends in a row are usual.
const QUICK_TRIES: u32 = 3;
/// How often to ask for a resource that is not served, since an aggregated API has no CRD to announce it: if
/// there is some sign of it, and if there is none.
const ABSENCE_POLL: Duration = Duration::from_secs(30);
const IDLE_ABSENCE_POLL: Duration = Duration::from_secs(280);
/// Removing a kind deletes its objects first. A 404 while some are known is more likely a server that is
/// starting, so it is believed only after this many tries.
const DOUBTED_404S: u32 = 6;

#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    pub metadata_only: bool,
    /// Not every cluster serves it. It counts as empty until this one does.
    pub optional: bool,
    /// If RBAC refuses it, it counts as empty, so that it holds up nothing else.
    pub dispensable: bool,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<&'static str>,
}

impl Watch {
    pub fn whole(resource: Resource) -> Self {
        Self {
            resource,
            metadata_only: false,
            optional: false,
            dispensable: false,
            namespace: None,
            name: None,
            labels: None,
        }
    }

    pub fn metadata(resource: Resource) -> Self {
        Self { metadata_only: true, ..Self::whole(resource) }
    }

    pub fn one(resource: Resource, namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: Some(name.to_owned()), ..Self::whole(resource) }
    }

    pub(super) fn path(&self) -> Path<'_> {
        self.resource.within(self.namespace.as_deref())
    }
}

pub(super) struct WatchTask {
    api: Api,
    metrics: Arc<Metrics>,
    watch: Watch,
    seen: Seen,
    health: watch::Sender<Health>,
    /// The resource version to resume from. `None` if it has to list.
    position: Option<String>,
    /// Since when the present connection has been open.
    opened: Option<Instant>,
    was_served: bool,
    /// 404s in a row.
    absences: u32,
}

impl WatchTask {
    pub fn new(api: &Api, metrics: Arc<Metrics>, watch: Watch, seen: Seen, health: watch::Sender<Health>) -> Self {
        Self {
            api: api.clone().with_deadline(REQUEST_DEADLINE),
            metrics,
            watch,
            seen,
            health,
            position: None,
            opened: None,
            was_served: false,
            absences: 0,
        }
    }

    pub async fn run(mut self) {
        let mut tries = 0_u32;
        loop {
            let outcome = self.list_and_follow().await;
            let has_lasted = self.opened.take().is_some_and(|opened| opened.elapsed() >= LASTING);
            tries = if has_lasted { 1 } else { tries.saturating_add(1) };
            let is_absent = outcome.as_ref().is_err_and(Error::is_not_found) && self.watch.optional;
            self.absences = if is_absent { self.absences.saturating_add(1) } else { 0 };
            match outcome {
                Err(_) if is_absent && (self.seen.is_empty() || self.absences > DOUBTED_404S) => {
                    tries = if self.await_resource().await { tries } else { 1 };
                }
                Err(error) if error.code() == Some(410) && tries <= QUICK_TRIES => self.begin_list(),
                Err(error) => self.fail(&error),
                // The backoff is long enough by now to hide a whole outage.
                Ok(()) if tries > QUICK_TRIES => self.begin_list(),
                Ok(()) => {}
            }
            time::sleep(retry::delay(tries, LONGEST_RETRY)).await;
        }
    }

    /// Returns when the connection ends.
    async fn list_and_follow(&mut self) -> Result<()> {
        let (watch, by_name) =
            (self.watch.clone(), self.watch.name.as_ref().map(|name| format!("metadata.name={name}")));
        let query = Query { metadata_only: watch.metadata_only, labels: watch.labels, fields: by_name.as_deref() };
        let is_resumed = self.position.is_some();
        let position = match self.position.clone() {
            Some(position) => position,
            None => self.list(query).await?,
        };
        let mut events = pin!(self.api.watch(watch.path(), query, &position).await?);
        if is_resumed && self.has_gone_back(&position, query).await? {
            self.begin_list();
            return Ok(());
        }
        (self.opened, self.was_served) = (Some(Instant::now()), true);
        if is_resumed && let Ok(ended) = time::timeout(REPLAY, self.follow(&mut events)).await {
            return ended;
        }
        self.report(|health| health.failures = 0);
        self.follow(&mut events).await
    }

    async fn follow(&mut self, events: &mut (impl Stream<Item = Result<Event>> + Unpin)) -> Result<()> {
        while let Some(event) = events.try_next().await? {
            self.position = Some(match event {
                Event::Applied(object) => self.seen.apply(object.raw()),
                Event::Deleted(object) => self.seen.delete(object.raw()),
                Event::Bookmark(version) => version,
            });
        }
        Ok(())
    }

    async fn has_gone_back(&self, position: &str, query: Query<'_>) -> Result<bool> {
        let (path, number) = (self.watch.path(), |version: &str| version.parse::<u64>().ok());
        let present = self.api.resource_version(path, query).await?;
        let has_gone_back = number(&present).is_some_and(|present| Some(present) < number(position));
        if has_gone_back {
            warn!("{path} have gone back from version {position} to {present}, as after a restore; listing again");
        }
        Ok(has_gone_back)
    }

    async fn list(&mut self, query: Query<'_>) -> Result<String> {
        self.begin_list();
        let position = self.api.list_raw(self.watch.path(), query, |raw| drop(self.seen.apply(raw))).await?;
        self.finish_list();
        Ok(self.position.insert(position).clone())
    }

    fn begin_list(&mut self) {
        self.position = None;
        self.seen.begin_list();
        self.report(|health| health.is_listing = true);
    }

    fn finish_list(&mut self) {
        self.seen.finish_list();
        self.report(|health| *health = Health { has_listed: true, failures: health.failures, ..Health::default() });
    }

    fn fail(&mut self, error: &Error) {
        // A restore shows in the version only until new writes pass ours, but it always takes an outage.
        if error.is_unanswered() || matches!(error.code(), Some(404 | 410)) {
            self.position = None;
        }
        warn!("{error}");
        self.metrics.failure(error.is_forbidden());
        self.report(|health| {
            health.was_refused |= error.is_forbidden();
            health.has_listed |= error.is_forbidden() && self.watch.dispensable;
            health.failures = health.failures.saturating_add(1);
        });
    }

    /// Counts the resource as empty, and returns when it is worth asking for it again: with true if its CRD
    /// exists. It is then served in a moment, or never if the CRD lacks our version.
    async fn await_resource(&mut self) -> bool {
        if !self.health.borrow().has_listed {
            info!("the cluster has no {}; they are picked up once it does", self.watch.resource);
        }
        self.begin_list();
        self.finish_list();
        self.report(|health| health.failures = 0);
        // With a list of namespaces, restamp has no right to watch CRDs.
        let can_watch = self.watch.namespace.is_none();
        let definition = async {
            let is_defined = can_watch && self.await_definition().await;
            if !is_defined {
                time::sleep(LONGEST_RETRY).await;
            }
            is_defined
        };
        let is_expected =
            !can_watch || self.was_served || !matches!(self.api.serves(self.watch.resource).await, Ok(false));
        time::timeout(if is_expected { ABSENCE_POLL } else { IDLE_ABSENCE_POLL }, definition).await.unwrap_or(false)
    }

    /// Returns true once the resource's CRD exists, and false if that cannot be watched.
    async fn await_definition(&self) -> bool {
        let by_name = format!("metadata.name={}", self.watch.resource);
        let query = Query { fields: Some(&by_name), ..Query::METADATA };
        let (definitions, mut exists) = (Resource::DEFINITIONS.within(None), false);
        let Ok(position) = self.api.list_raw(definitions, query, |_| exists = true).await else { return false };
        if exists {
            return true;
        }
        let Ok(events) = self.api.watch(definitions, query, &position).await else { return false };
        pin!(events).any(async |event| matches!(event, Ok(Event::Applied(_)))).await
    }

    fn report(&self, change: impl FnOnce(&mut Health)) {
        let mut now = *self.health.borrow();
        change(&mut now);
        if self.health.send_if_modified(|health| std::mem::replace(health, now) != now)
            && (now.has_listed || now.failures > 0)
        {
            let Watch { resource, namespace, .. } = &self.watch;
            self.metrics.watch_failing(resource.plural, namespace.as_deref(), now.failures > 0);
        }
    }
}
