//! Creating snapshots. It is the one place where restamp holds a source's values for longer than it takes to hash them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::Retryable as _;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::{
    cache::{Forged, Found, Minted, PINNED_ONLY, Sources, UnderWay, watch::Synced},
    client::{
        Api, Error, Resource, Result,
        fetch::{self, Version},
        pods,
    },
};
use crate::model::{
    annotation::REPLACES_FORGERY,
    decide::Freshness,
    freshness::may_have_read,
    json::Lenient,
    pin::{self, Address, KeyNames, PodPins, Taken},
    policy::{Scope, Unpinned, Why},
    record::Forgery,
    report::State,
    source::{HashingKey, Pin, Pins, Source, SourceRef},
    text,
};
use crate::retry;

/// For one workload or pod.
const CONCURRENT: usize = 2;
/// In all. Each may hold a few copies of a MiB.
const CONCURRENT_COPIES: usize = 6;
const QUOTA_CONFLICTS: usize = 3;
const LONGEST_RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Create,
    /// Only asks whether the API server would take it.
    DryRun,
}

/// Why pods cannot be pointed at a snapshot.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its snapshot is gone, and so is the original")]
    NoSource,
    #[error("its snapshot is gone, and the original has changed since")]
    Changed,
    #[error("its snapshot is gone, and restamp {0}")]
    Refused(Error),
    #[error("another object has its snapshot's name")]
    Forged,
    #[error("its snapshot lacks {}", text::keys(.0))]
    Lacks(BTreeSet<String>),
}

pub struct Snapshots {
    api: Api,
    scope: Arc<Scope>,
    sources: Arc<Sources>,
    source_watches: Synced,
    copies: Semaphore,
    under_way: Mutex<UnderWay<(Address, Mode), ()>>,
}

impl Snapshots {
    pub fn new(api: Api, scope: Arc<Scope>, sources: Arc<Sources>, source_watches: Synced) -> Self {
        Self {
            api,
            scope,
            sources,
            source_watches,
            copies: Semaphore::new(CONCURRENT_COPIES),
            under_way: Mutex::default(),
        }
    }

    /// Why a snapshot could not be made again, if that takes no request to tell.
    pub fn known_loss(&self, namespace: &str, source: &SourceRef, pin: Pin, key: &HashingKey) -> Option<Unavailable> {
        let index = self.sources.index();
        match index.version(namespace, source) {
            None => Some(Unavailable::NoSource),
            Some(_) => (index.todays_pin(namespace, source, key)? != pin).then_some(Unavailable::Changed),
        }
    }

    /// For a workload with these pins that is otherwise current. Its record says nothing of what is under their names.
    pub fn state(&self, namespace: &Arc<str>, pins: &Pins) -> (State, Option<Timestamp>) {
        let index = self.sources.index();
        let names = || pins.iter().map(|(source, pin)| pin.target(source));
        let forged_since = |name| Some(index.ledger.forged(&(namespace.clone(), name))?.forgery.since);
        match names().filter_map(forged_since).min() {
            Some(since) => (State::MayBeStale, Some(since)),
            None if names().any(|it| index.found(namespace, &it).is_none()) => (State::Unknown, None),
            None => (State::Current, None),
        }
    }

    /// The index is no help while a watch is known to be behind.
    pub fn is_watched(&self, namespace: &str) -> bool {
        self.source_watches.within(namespace).is_current()
    }

    /// Those of `pins` whose snapshots the index does not vouch for.
    fn in_doubt(&self, namespace: &str, pins: &Pins, minted: Minted) -> Vec<(SourceRef, Pin)> {
        let (is_watched, index) = (self.is_watched(namespace), self.sources.index());
        let is_sure = |source, pin: Pin| match (pin, index.found(namespace, &pin.target(source))) {
            (Pin::Absent, found) => minted == Minted::Today || found == Some(Found::Missing),
            (_, found) => is_watched && found.is_some_and(|found| found.is_trusted() && minted.is_settled_by(found)),
        };
        let in_doubt = pins.iter().filter(|(source, pin)| !is_sure(source, *pin));
        in_doubt.map(|(source, pin)| (source.clone(), pin)).collect()
    }

    /// The object that the watch shows under the snapshot's name, once it is checked. `None` if it shows none.
    async fn watched(&self, namespace: &str, source: &SourceRef, pin: Pin, minted: Minted) -> Result<Option<Found>> {
        let found = self.sources.index().found(namespace, &pin.target(source));
        Ok(match found.filter(|found| minted.is_settled_by(*found)) {
            _ if !self.is_watched(namespace) => None,
            Some(Found::Missing) => None,
            Some(found) => Some(found),
            None => Some(self.sources.inspect(namespace, source, pin, minted).await?),
        })
    }

    /// For a stamp. Where the index lacks a snapshot, it copies the source as it finds that now.
    pub async fn take(&self, namespace: &str, pins: &Pins, key: &HashingKey, mode: Mode) -> Result<Taken> {
        let take = |(source, pin)| self.take_one(namespace, source, pin, key, mode);
        let add = async |mut all: Taken, one| {
            all.add(one);
            Ok(all)
        };
        stream::iter(self.in_doubt(namespace, pins, Minted::Today))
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
        if self.watched(namespace, &source, expected, Minted::Today).await?.is_some_and(Found::is_trusted) {
            return Ok(Taken::default());
        }
        let shared = self.under_way.lock().join(((namespace.into(), expected.target(&source)), mode));
        let mut own = Ok(Taken::default());
        let copy = async {
            let copied = self.copy(namespace, source, key, mode).await;
            let is_as_expected = copied.as_ref().is_ok_and(|(pin, _)| *pin == Some(expected));
            own = copied.map(|(_, taken)| taken);
            is_as_expected.then_some(()).ok_or(())
        };
        let _ = shared.get(Freshness::Watched, Box::pin(copy)).await;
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
        let refusal = match self.sources.forged(&(namespace.into(), pin.target(&source))) {
            Some(forged) if Box::pin(self.has_readers(namespace, &forged)).await? => Some(awaits_readers(&forged)),
            _ => self.put(namespace, &source, pin, &object, mode).await?,
        };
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
        let outcomes = stream::iter(self.in_doubt(namespace, pins, Minted::Earlier)).map(restore).buffered(CONCURRENT);
        Ok(outcomes.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// The same for a new pod, which must also find each key that it requires.
    pub async fn serve(
        &self,
        namespace: &str,
        pod: &PodPins,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Vec<(SourceRef, Unavailable)>> {
        let mut unavailable = self.restore(namespace, &pod.pins, key, mode).await?;
        for (source, pin) in pod.pins.present().filter(|(source, _)| pod.required(source).next().is_some()) {
            if unavailable.iter().all(|(other, _)| other != source)
                && let Some(keys) = self.keys(namespace, &pin.target(source)).await?
            {
                let lacking = pod.lacking(source, &keys);
                unavailable.extend((!lacking.is_empty()).then(|| (source.clone(), Unavailable::Lacks(lacking))));
            }
        }
        Ok(unavailable)
    }

    /// The pod's sources whose snapshots it would take a request to vouch for. One that a policy has given it stays
    /// unless something is known against it, as it would while restamp is down: the source may have rejected content.
    /// That the watch lacks it is not enough, since a watch may lag unnoticed while requests fail.
    pub fn unconfirmed(&self, namespace: &str, pod: &PodPins) -> Vec<SourceRef> {
        let index = self.sources.index();
        let serves = |source, pin: Pin| {
            let found = index.found(namespace, &pin.target(source));
            let keys = index.ledger.keys(&(namespace.into(), pin.target(source)));
            let lacks_a_key = |keys: &KeyNames| !pod.lacking(source, keys).is_empty();
            if pod.has_snapshot_of(source) {
                return found != Some(Found::Forged) && !keys.as_ref().is_some_and(lacks_a_key);
            }
            (pin == Pin::Absent && found == Some(Found::Missing))
                || (found.is_some_and(Found::is_trusted) && !lacks_a_key(&keys.unwrap_or_default()))
        };
        pod.pins.iter().filter(|(source, pin)| !serves(source, *pin)).map(|(source, _)| source.clone()).collect()
    }

    /// Those of a snapshot that has been checked, or of a source. `None` if there is no such object.
    pub async fn keys(&self, namespace: &str, name: &SourceRef) -> Result<Option<KeyNames>> {
        if let Some(keys) = self.sources.index().ledger.keys(&(namespace.into(), name.clone())) {
            return Ok(Some(keys));
        }
        let _permit = self.copies.acquire().await;
        Ok(self.read(namespace, name).await?.map(|(_, data)| KeyNames::of(&data)))
    }

    /// `None` once the snapshot is there.
    pub async fn restore_one(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Option<Unavailable>> {
        let found = match self.watched(namespace, source, pin, Minted::Earlier).await? {
            // The watch may have yet to show that the true one is back.
            None | Some(Found::Forged) => self.sources.find(namespace, source, pin, Minted::Earlier).await?,
            Some(found) => found,
        };
        // Somebody else may have deleted a forgery, which a kubelet still holds for a pod.
        let address = (namespace.into(), pin.target(source));
        if found == Found::Missing
            && pin != Pin::Absent
            && let Some(forged) = self.sources.forged(&address)
        {
            if Box::pin(self.has_readers(namespace, &forged)).await? {
                return Ok(Some(Unavailable::Forged));
            }
            self.sources.index().ledger.close(&address, &forged);
        }
        self.take_again(found, namespace, source, pin, key, mode).await
    }

    /// For a forgery that restamp has just deleted. `None` once the true snapshot is there.
    pub async fn restore_after(
        &self,
        namespace: &str,
        Forgery { source, pin, .. }: &Forgery,
        key: &HashingKey,
    ) -> Result<Option<Unavailable>> {
        let found = self.sources.find(namespace, source, *pin, Minted::Earlier).await?;
        self.take_again(found, namespace, source, *pin, key, Mode::Create).await
    }

    /// `found` is what the name has now. `None` once the snapshot is there.
    async fn take_again(
        &self,
        found: Found,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        key: &HashingKey,
        mode: Mode,
    ) -> Result<Option<Unavailable>> {
        match found {
            Found::Forged => return Ok(Some(Unavailable::Forged)),
            Found::Missing if pin != Pin::Absent => {}
            Found::Missing | Found::Trusted { .. } => return Ok(None),
        }
        // A source that was created a moment ago is not in the index yet.
        if self.is_watched(namespace)
            && matches!(self.known_loss(namespace, source, pin, key), Some(Unavailable::Changed))
        {
            return Ok(Some(Unavailable::Changed));
        }
        let _permit = self.copies.acquire().await;
        let Some((object, data)) = self.read(namespace, source).await? else { return Ok(Some(Unavailable::NoSource)) };
        let today = Pin::Snapshot(key.snapshot_id(namespace, source, &data));
        if pin == today {
            return Ok(Box::pin(self.put(namespace, source, pin, &object, mode)).await?.map(Unavailable::Refused));
        }
        self.sources.index().note_todays_pin((namespace.into(), source.clone()), Version::of(&object), today, key);
        Ok(Some(Unavailable::Changed))
    }

    /// Returns the refusal, if there is one that another try would meet too.
    pub async fn delete_forged(&self, namespace: &str, forged: &Forged, mode: Mode) -> Result<Option<Error>> {
        let name = forged.forgery.name();
        let path = Resource::source(name.kind).object(namespace, name.name());
        if !forged.may_be_deleted {
            return Ok(Some(Error::new("delete", path, "it lacks the label of a snapshot, so it is not restamp's")));
        }
        match self.api.delete_uid(path, &forged.uid, mode == Mode::DryRun).await {
            Err(error) if error.is_passing() => Err(error),
            outcome => Ok(outcome.err()),
        }
    }

    async fn read(&self, namespace: &str, source: &SourceRef) -> Result<Option<(Value, Source)>> {
        let object = self.api.get(Resource::source(source.kind).object(namespace, source.name())).await?;
        Ok(object.map(|object| {
            let data = fetch::reduce(&self.scope, source.kind, &object);
            (object, data)
        }))
    }

    /// Sees to it that the name has a copy of `object`. Returns the refusal, if there is one that another try would
    /// meet too.
    async fn put(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        object: &Value,
        mode: Mode,
    ) -> Result<Option<Error>> {
        let mut snapshot = pin::snapshot(source, pin, object, &self.scope.snapshot_labels);
        let mut created = self.create(namespace, source, pin, &snapshot, mode).await?;
        let address = (namespace.into(), pin.target(source));
        let forged = self.sources.index().ledger.forged(&address).cloned();
        if let (Some((Found::Forged, _)), Some(forged)) = (&created, forged) {
            let refusal = self.make_way(namespace, &forged, mode).await?;
            if refusal.is_some() || mode == Mode::DryRun {
                return Ok(refusal);
            }
            warn!(namespace, snapshot = %address.1, "deleted another object that had this snapshot's name");
            self.sources.index().ledger.close(&address, &forged);
            // Only the leader sends Events about snapshots, and this is how it learns.
            let note = json!({"metadata": {"annotations": {REPLACES_FORGERY: forged.forgery.since}}});
            json_patch::merge(&mut snapshot, &note);
            created = self.create(namespace, source, pin, &snapshot, mode).await?;
        }
        Ok(created.map(|(_, refusal)| refusal))
    }

    /// Deletes a forgery that no pod has read. Any other is left to the leader, which first replaces those pods.
    async fn make_way(&self, namespace: &str, forged: &Forged, mode: Mode) -> Result<Option<Error>> {
        if self.has_readers(namespace, forged).await? {
            return Ok(Some(awaits_readers(forged)));
        }
        self.delete_forged(namespace, forged, mode).await
    }

    /// Whether a pod is left that the true snapshot has to wait for.
    async fn has_readers(&self, namespace: &str, forged: &Forged) -> Result<bool> {
        let (mut has_any, now) = (false, Timestamp::now());
        let look = |pod, _: &Value| has_any |= may_have_read(&pod, &forged.forgery) && Forgery::must_outlast(&pod, now);
        pods::each(&self.api, Some(namespace), Some(PINNED_ONLY), look).await?;
        Ok(has_any)
    }

    /// `None` once the snapshot is there. Otherwise, what is in its way, and the refusal.
    async fn create(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        snapshot: &Value,
        mode: Mode,
    ) -> Result<Option<(Found, Error)>> {
        let (collection, name) = (Resource::source(source.kind).within(Some(namespace)), pin.target(source));
        let create = async || match mode {
            Mode::Create => self.api.create(collection, snapshot).await,
            Mode::DryRun => self.api.dry_run_create(collection, snapshot).await,
        };
        let retries = retry::backoff(LONGEST_RETRY).with_max_times(QUOTA_CONFLICTS);
        match create.retry(retries).when(Error::is_quota_conflict).await {
            Ok(stored) if ["data", "binaryData", "immutable"].iter().any(|it| stored.at(it) != snapshot.at(it)) => {
                // It would count as a forgery, and so would the next.
                if let Some(uid) = stored.text("metadata.uid").filter(|_| mode == Mode::Create) {
                    self.api.delete_uid(collection.named(name.name()), uid, false).await?;
                }
                Ok(Some((Found::Missing, Error::new("create", name, "another admission webhook changes its content"))))
            }
            Ok(stored) if mode == Mode::Create => {
                info!(namespace, snapshot = %name, "took a snapshot of {source}");
                self.sources.judge(namespace, source, pin, &stored, Minted::Today).await.map(|_| None)
            }
            Ok(_) => Ok(None),
            // Somebody else may have been faster. A quota speaks before the API server looks for that.
            Err(error) => match self.sources.find(namespace, source, pin, Minted::Today).await? {
                Found::Trusted { .. } => Ok(None),
                _ if error.is_passing() || error.is_quota_conflict() => Err(error),
                found => Ok(Some((found, error))),
            },
        }
    }
}

fn awaits_readers(forged: &Forged) -> Error {
    let why = "another object took that name, and pods that may have read it have not been replaced yet";
    Error::new("create", forged.forgery.name(), why)
}
