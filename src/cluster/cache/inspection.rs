//! Checking the content of an object that has a snapshot's name, once for each uid.
//!
//! That is one read if the key gives its id. Otherwise it also takes the source, and the records that may describe it.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    ledger::{Forged, Found, Minted},
    snapshot_users::PINNED_ONLY,
    sources::Sources,
};
use crate::{
    cluster::client::{
        Query, Resource, Result,
        fetch::{self, Uid, Version, Versioned},
        snapshot_users::revision_resources,
    },
    model::{
        annotation::{RECORD, SNAPSHOT_OF},
        decide::Freshness,
        json::Lenient,
        pin::{Address, Claim, Verdict},
        record::Stored,
        source::{HashingKey, Pin, SourceRef, Visibility},
    },
};

impl Sources {
    /// What the API server has under the name now. It reads values only of an object that is new to it.
    pub async fn find(&self, namespace: &str, source: &SourceRef, pin: Pin, minted: Minted) -> Result<Found> {
        let (address, mut listed) = ((namespace.into(), pin.target(source)), None);
        let by_name = format!("metadata.name={}", address.1.name());
        let (collection, query) = (Resource::source(source.kind), Query { fields: Some(&by_name), ..Query::METADATA });
        let keep = |object: &Value| listed = Some((Uid::of(object), self.scope.visibility(object)));
        self.api.list(collection.within(Some(namespace)), query, keep).await?;
        let Some((uid, visibility)) = listed else { return Ok(Found::Missing) };
        let known = self.index().ledger.verdict(&address, Some(uid)).map(|verdict| Found::of(verdict, visibility));
        match known.filter(|found| minted.is_settled_by(*found)) {
            Some(found) => Ok(found),
            None => self.inspect(namespace, source, pin, minted).await,
        }
    }

    /// Reads the object and checks it. The pods of a new revision all come at once, and share that.
    pub async fn inspect(&self, namespace: &str, source: &SourceRef, pin: Pin, minted: Minted) -> Result<Found> {
        let name = pin.target(source);
        let shared = self.inspections.lock().join(((namespace.into(), name.clone()), minted));
        let inspect = async {
            let _permit = self.fetches.acquire().await;
            let Some(object) = self.get(namespace, &name).await? else { return Ok(Found::Missing) };
            let verdict = self.judge(namespace, source, pin, &object, minted).await?;
            Ok(Found::of(verdict, self.scope.visibility(&object)))
        };
        shared.get(Freshness::Watched, Box::pin(inspect)).await
    }

    /// The forgery that has had this name, unless its readers have been seen to. Only a record may know of it.
    pub fn forged(&self, address @ (namespace, name): &Address) -> Option<Forged> {
        let mut stored = self.workloads.forgeries(namespace);
        stored.retain(|forgery| forgery.name() == *name);
        let mut index = self.index();
        index.recall_forgeries(namespace, &stored);
        index.ledger.forged(address).cloned()
    }

    /// For a visit or an admission, to which a forgery is no snapshot.
    pub(super) async fn fetch_snapshot(&self, namespace: &str, name: &SourceRef) -> Result<Versioned> {
        let read_at = Some(Instant::now());
        let Some(object) = self.get(namespace, name).await? else {
            return Ok(Versioned { read_at, ..Versioned::default() });
        };
        let mut data = fetch::reduce(&self.scope, name.kind, &object);
        if data.visibility == Visibility::Snapshot
            && let Some((source, pin)) = pin_behind(name, &object)
            && self.judge(namespace, &source, pin, &object, Minted::Earlier).await? == Verdict::Forged
        {
            data.visibility = Visibility::Hidden;
        }
        Ok(Versioned { version: Some(Version::of(&object)), source: Some(Arc::new(data)), read_at })
    }

    /// For an `object` with the name that `pin` gives to a snapshot of `source`.
    pub async fn judge(
        &self,
        namespace: &str,
        source: &SourceRef,
        pin: Pin,
        object: &Value,
        minted: Minted,
    ) -> Result<Verdict> {
        let address = (namespace.into(), pin.target(source));
        let known = self.index().ledger.verdict(&address, Some(Uid::of(object)));
        if let Some(known) = known.filter(|known| *known != Verdict::Unproven || minted == Minted::Earlier) {
            return Ok(known);
        }
        let (data, key) = (fetch::reduce(&self.scope, source.kind, object), self.key().await);
        let claim = Claim { namespace, source, pin, data: &data, key: key.as_ref() };
        let verdict = match claim.verdict() {
            Verdict::Unproven if minted == Minted::Today || Box::pin(self.is_refuted(&claim)).await? => Verdict::Forged,
            verdict => verdict,
        };
        self.index().note_verdict(&claim, object, verdict, Timestamp::now());
        Ok(verdict)
    }

    async fn is_refuted(&self, claim: &Claim<'_>) -> Result<bool> {
        let Claim { namespace, source, pin, .. } = *claim;
        let name = pin.target(source);
        let earlier = self.index().ledger.trusted_content(&(namespace.into(), name.clone()));
        if let Some(earlier) = earlier {
            return Ok(earlier != claim.content());
        }
        let today = self.get(namespace, source).await?.map(|it| fetch::reduce(&self.scope, source.kind, &it));
        let id = pin.to_string();
        let refutes = |record: Option<&str>| {
            let record = Stored::parse(record.filter(|text| text.contains(&id))).record();
            record.is_some_and(|record| claim.is_refuted_by_record(&record, today.as_ref()))
        };
        let mut is_refuted = today.as_ref().is_some_and(|today| claim.is_refuted_by_source(today))
            || (self.workloads.pinned().iter())
                .any(|member| *member.id().namespace == *namespace && refutes(member.marks.record.as_deref()));
        // A revision has a copy of the record that its workload had then.
        for resource in revision_resources(&self.scope.kinds) {
            if !is_refuted {
                let query = Query { labels: Some(PINNED_ONLY), ..Query::METADATA };
                let ask = |revision: &Value| is_refuted |= refutes(revision.annotation(RECORD));
                self.api.list(resource.within(Some(namespace)), query, ask).await?;
            }
        }
        Ok(is_refuted)
    }

    async fn get(&self, namespace: &str, name: &SourceRef) -> Result<Option<Value>> {
        self.api.get(Resource::source(name.kind).object(namespace, name.name())).await
    }

    async fn key(&self) -> Option<HashingKey> {
        self.key.clone().wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// The name has the source's own, unless that is very long.
fn pin_behind(name: &SourceRef, object: &Value) -> Option<(SourceRef, Pin)> {
    let stem = name.name().split_once('-').and_then(|(_, rest)| SourceRef::new(name.kind, rest.rsplit_once('-')?.0));
    let said = object.annotation(SNAPSHOT_OF).and_then(|source| source.parse::<SourceRef>().ok());
    let mut sources = said.into_iter().filter(|source| source.namespace().is_none()).chain(stem);
    sources.find_map(|source| Pin::named(name, &source).map(|pin| (source, pin)))
}
