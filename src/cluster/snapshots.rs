//! Creating snapshots. It is the one place where restamp holds a source's values for longer than it takes to hash them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::Retryable as _;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tracing::info;

use super::{
    cache::{Sources, UnderWay, watch::Synced},
    client::{
        Api, Error, Query, Resource, Result,
        fetch::{self, Version},
    },
};
use crate::model::{
    decide::Freshness,
    pin::{self, Address, Taken},
    policy::{Scope, Unpinned, Why},
    source::{HashingKey, Pin, Pins, Source, SourceRef, Visibility},
};
use crate::retry;

/// For one workload or pod.
const CONCURRENT: usize = 2;
/// In all. Each may hold a few copies of a MiB.
const CONCURRENT_COPIES: usize = 6;
const MAX_LOST: usize = 4096;
const QUOTA_CONFLICTS: usize = 3;
const LONGEST_RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Create,
    /// Only asks whether the API server would take it.
    DryRun,
}

/// Why a snapshot that does not exist cannot be made again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its snapshot is gone, and so is the source")]
    NoSource,
    #[error("its snapshot is gone, and the source has changed since")]
    Changed,
    #[error("its snapshot is gone, and restamp {0}")]
    Refused(Error),
}

pub struct Snapshots {
    api: Api,
    scope: Arc<Scope>,
    sources: Arc<Sources>,
    source_watches: Synced,
    copies: Semaphore,
    under_way: Mutex<UnderWay<(Address, Mode), ()>>,
    /// The snapshots that are gone for good, each with the version of its source that could not bring it back.
    lost: Mutex<HashMap<Address, (Option<Version>, Unavailable)>>,
}

impl Snapshots {
    pub fn new(api: Api, scope: Arc<Scope>, sources: Arc<Sources>, source_watches: Synced) -> Self {
        let (under_way, lost) = Default::default();
        Self { api, scope, sources, source_watches, copies: Semaphore::new(CONCURRENT_COPIES), under_way, lost }
    }

    /// Why the snapshot could not be made again, if its source has not been written since.
    pub fn known_loss(&self, namespace: &str, source: &SourceRef, pin: Pin) -> Option<Unavailable> {
        let is_current = self.source_watches.within(namespace).is_current();
        let version = self.sources.index().version(namespace, source);
        let (then, why) = self.lost.lock().get(&(namespace.into(), pin.target(source))).cloned()?;
        (is_current && then == version).then_some(why)
    }

    /// The index is no help while a watch is known to be behind.
    fn in_doubt(&self, namespace: &str, pins: &Pins) -> Vec<(SourceRef, Pin)> {
        if self.source_watches.within(namespace).is_current() {
            return self.unlisted(namespace, pins);
        }
        pins.present().map(|(source, pin)| (source.clone(), pin)).collect()
    }

    /// Those of `pins` whose snapshots the index lacks.
    pub fn unlisted(&self, namespace: &str, pins: &Pins) -> Vec<(SourceRef, Pin)> {
        let index = self.sources.index();
        let unlisted = pins.present().filter(|(source, pin)| !index.has_snapshot(namespace, &pin.target(source)));
        unlisted.map(|(source, pin)| (source.clone(), pin)).collect()
    }

    /// For a stamp. Where the index lacks a snapshot, it copies the source as it finds that now.
    pub async fn take(&self, namespace: &str, pins: &Pins, key: &HashingKey, mode: Mode) -> Result<Taken> {
        let take = |(source, pin)| self.take_one(namespace, source, pin, key, mode);
        let add = async |mut all: Taken, one| {
            all.add(one);
            Ok(all)
        };
        stream::iter(self.in_doubt(namespace, pins))
            .map(take)
            .buffered(CONCURRENT)
            .try_fold(Taken::default(), add)
            .await
    }

    /// Workloads that share a source all come at once. If the first makes the very snapshot that they expect, the
    /// others send nothing.
    async fn take_one(
        &self,
        namespace: &str,
        source: SourceRef,
        expected: Pin,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Taken> {
        let shared = self.under_way.lock().join(((namespace.into(), expected.target(&source)), mode));
        let mut own = Ok(Taken::default());
        let copy = async {
            let copied = self.copy(namespace, source, key, mode).await;
            let is_as_expected = copied.as_ref().is_ok_and(|(pin, _)| *pin == Some(expected));
            own = copied.map(|(_, taken)| taken);
            is_as_expected.then_some(()).ok_or(())
        };
        let _ = shared.get(Freshness::Watched, copy).await;
        own
    }

    /// With the pin of the snapshot, if there is one now.
    async fn copy(
        &self,
        namespace: &str,
        source: SourceRef,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<(Option<Pin>, Taken)> {
        let _permit = self.copies.acquire().await;
        let Some((object, data)) = self.read(namespace, &source).await? else {
            return Ok((None, Taken { fetched: vec![(source, None)], refused: Vec::new() }));
        };
        let pin = Pin::Snapshot(key.snapshot_id(namespace, &source, &data));
        let refusal = self.create(namespace, &source, pin, &object, mode).await?;
        let refused = refusal.map(|error| Unpinned { source: source.clone(), why: Why::Refused(error.to_string()) });
        let taken = refused.is_none().then_some(pin);
        Ok((taken, Taken { fetched: vec![(source, Some(data.into()))], refused: refused.into_iter().collect() }))
    }

    /// For pins that are given. Makes each snapshot that is gone again if it can, and returns the others.
    pub async fn restore(
        &self,
        namespace: &str,
        pins: &Pins,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Vec<(SourceRef, Unavailable)>> {
        let restore = |(source, pin): (SourceRef, Pin)| async move {
            Ok(self.restore_one(namespace, &source, pin, key, mode).await?.map(|why| (source, why)))
        };
        let outcomes = stream::iter(self.in_doubt(namespace, pins)).map(restore).buffered(CONCURRENT);
        Ok(outcomes.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// `None` once the snapshot is there.
    async fn restore_one(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Option<Unavailable>> {
        if self.exists(namespace, &pin.target(source)).await? {
            return Ok(None);
        }
        if let Some(why) = self.known_loss(namespace, source, pin) {
            return Ok(Some(why));
        }
        let _permit = self.copies.acquire().await;
        let (version, why) = match self.read(namespace, source).await? {
            None => (None, Unavailable::NoSource),
            Some((object, data)) if pin == Pin::Snapshot(key.snapshot_id(namespace, source, &data)) => {
                return Ok(self.create(namespace, source, pin, &object, mode).await?.map(Unavailable::Refused));
            }
            Some((object, _)) => (Some(Version::of(&object)), Unavailable::Changed),
        };
        let mut lost = self.lost.lock();
        if lost.len() >= MAX_LOST {
            lost.clear();
        }
        lost.insert((namespace.into(), pin.target(source)), (version, why.clone()));
        Ok(Some(why))
    }

    async fn read(&self, namespace: &str, source: &SourceRef) -> Result<Option<(Value, Source)>> {
        let object = self.api.get(Resource::source(source.kind).object(namespace, source.name())).await?;
        Ok(object.map(|object| {
            let data = fetch::reduce(&self.scope, source.kind, &object);
            (object, data)
        }))
    }

    /// Returns the refusal, if there is one that another try would meet too.
    async fn create(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        object: &Value,
        mode: Mode,
    ) -> Result<Option<Error>> {
        let collection = Resource::source(source.kind).within(Some(namespace));
        let snapshot = pin::snapshot(source, pin, object, &self.scope.snapshot_labels);
        let create = async || match mode {
            Mode::Create => self.api.create(collection, &snapshot).await,
            Mode::DryRun => self.api.dry_run_create(collection, &snapshot).await,
        };
        let retries = retry::backoff(LONGEST_RETRY).with_max_times(QUOTA_CONFLICTS);
        match create.retry(retries).when(Error::is_quota_conflict).await {
            Ok(_) if mode == Mode::Create => {
                info!(namespace, snapshot = %pin.target(source), "took a snapshot of {source}")
            }
            Ok(_) => {}
            // Somebody else was faster. A quota speaks before the API server looks for that.
            Err(_) if self.exists(namespace, &pin.target(source)).await? => {}
            Err(error) if error.is_passing() || error.is_quota_conflict() => return Err(error),
            Err(error) => return Ok(Some(error)),
        }
        Ok(None)
    }

    /// A list by name brings no values.
    async fn exists(&self, namespace: &str, snapshot: &SourceRef) -> Result<bool> {
        let (by_name, mut exists) = (format!("metadata.name={}", snapshot.name()), false);
        let (collection, query) = (
            Resource::source(snapshot.kind).within(Some(namespace)),
            Query { fields: Some(&by_name), ..Query::METADATA },
        );
        self.api
            .list(collection, query, |object| exists = self.scope.visibility(object) == Visibility::Snapshot)
            .await?;
        Ok(exists)
    }
}
