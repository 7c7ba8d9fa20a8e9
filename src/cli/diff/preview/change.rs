//! One source, as it is and as the files would leave it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    apply::{self, Applier},
    manifest::Manifest,
};
use crate::{
    cli::{diff::unified, manifests::Position},
    cluster::client::fetch,
    model::{
        policy::Scope,
        source::{KeySet, Source, SourceKind, SourceRef},
    },
};

pub struct Change {
    pub namespace: String,
    pub source: SourceRef,
    pub position: Position,
    pub applier: Applier,
    /// `None` if it does not exist.
    pub live: Option<Arc<Source>>,
    pub applied: Arc<Source>,
    /// The unified diff of a ConfigMap. Of a Secret, nothing but fingerprints is kept.
    pub diff: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Keys {
    pub added: BTreeSet<String>,
    pub changed: BTreeSet<String>,
    pub removed: BTreeSet<String>,
}

impl Change {
    /// `manager` applies it, if the caller says who does. `Err` says why the apply would be refused.
    pub fn new(
        namespace: &str,
        manifest: &Manifest,
        live: Option<&Value>,
        manager: Option<&str>,
        scope: &Scope,
    ) -> Result<Self, &'static str> {
        let (source, before) = (&manifest.source, live.unwrap_or(&Value::Null));
        let applier = manager.map_or_else(|| Applier::of(before, manifest), |manager| Applier::named(manager, before));
        let after = applier.apply(before, manifest);
        apply::refusal(source.kind, before, &after).map_or(Ok(()), Err)?;
        let diff = || unified::of(source, &KeySet::ALL, (live, "today"), (Some(&after), "after the apply"));
        Ok(Self {
            namespace: namespace.to_owned(),
            source: source.clone(),
            position: manifest.position.clone(),
            applier,
            live: live.map(|live| fetch::reduce(scope, source.kind, live).into()),
            applied: fetch::reduce(scope, source.kind, &after).into(),
            diff: if source.kind == SourceKind::ConfigMap { diff() } else { Vec::new() },
        })
    }

    /// With the metadata of a write at that time.
    pub fn written_at(&self, now: Timestamp) -> Arc<Source> {
        let mut source = Source::clone(&self.applied);
        source.created = self.live.as_ref().map_or(now, |live| live.created);
        (source.written, source.touched, source.is_unedited) = (now, Some(now), self.live.is_none());
        source.version = source.version.saturating_add(1);
        source.into()
    }

    /// Whether there is one, in anything that restamp goes by.
    pub fn is_real(&self) -> bool {
        self.live.is_none() || self.touches(&KeySet::ALL) || self.alters_visibility()
    }

    pub fn alters_visibility(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.visibility != self.applied.visibility)
    }

    pub fn touches(&self, keys: &KeySet) -> bool {
        !self.differing(keys).is_empty()
    }

    fn differing(&self, keys: &KeySet) -> BTreeSet<String> {
        self.applied.changed_since(self.live.as_deref().unwrap_or(&Source::default()), keys)
    }

    pub fn keys(&self) -> Keys {
        let mut keys = Keys::default();
        for key in self.differing(&KeySet::ALL) {
            match (self.live.as_ref().and_then(|live| live.get(&key)), self.applied.get(&key)) {
                (None, _) => keys.added.insert(key),
                (_, None) => keys.removed.insert(key),
                _ => keys.changed.insert(key),
            };
        }
        keys
    }

    /// What the workloads in `namespace` call the source.
    pub fn known_in(&self, namespace: &str) -> Option<SourceRef> {
        if self.namespace == namespace {
            Some(self.source.clone())
        } else {
            SourceRef::foreign(self.source.kind, &self.namespace, self.source.name())
        }
    }
}
