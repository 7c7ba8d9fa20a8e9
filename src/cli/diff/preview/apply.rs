//! What an apply would leave of a source.
//!
//! `kubectl diff` has the API server work that out in a dry run. But that takes the right to write, and answers only
//! for kubectl: where Helm or Flux applies the file, it would keep the keys that those remove. Every tool sets the
//! file's keys and removes those that it set before, and the live object shows which tool that is, and what it set.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::manifest::{Field, Manifest};
use crate::model::{json::Lenient, source::SourceKind};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const CLIENT_SIDE: &str = "kubectl-client-side-apply";
const HELM: [&str; 2] = ["helm", "helm-controller"];
/// The field managers that apply whole manifests. Any other may only add a key of its own to somebody else's object.
const DEPLOYERS: [&str; 5] = ["kubectl", "argocd-controller", "kustomize-controller", "helm", "helm-controller"];

/// Who applies the file, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "how", content = "fieldManager", rename_all = "kebab-case")]
pub enum Applier {
    /// It removes the keys that the last-applied annotation has. After a `kubectl create` there are none.
    ClientSide,
    /// It removes the keys that this field manager alone owns.
    ServerSide(String),
    /// Helm 3 removes the keys of its last release. This field manager owns them, which spares reading that.
    Helm(String),
}

impl Applier {
    /// The one with this field manager's name.
    pub fn named(manager: &str, live: &Value) -> Self {
        let mut known = Self::all(live).map(|(applier, _)| applier).filter(|it| it.manager() == manager);
        let unknown = || if manager == CLIENT_SIDE { Self::ClientSide } else { Self::ServerSide(manager.to_owned()) };
        known.next().unwrap_or_else(unknown)
    }

    /// Of those that have applied `live`, the one that has set the most of the file's keys, and then the latest.
    pub fn of(live: &Value, manifest: &Manifest) -> Self {
        let stored: BTreeSet<_> = Field::CONTENT.iter().flat_map(|it| live.pairs(it.path())).map(|it| it.0).collect();
        let rank = |(applier, entry): (Self, &Value)| {
            let own: BTreeSet<_> = Field::CONTENT.into_iter().flat_map(|field| applier.has_set(live, field)).collect();
            let shared = manifest.keys().filter(|key| own.contains(*key)).count();
            let is_deployer = applier == Self::ClientSide || DEPLOYERS.contains(&applier.manager());
            // If the file has none of today's keys, it is likely to be by whoever has set most of those.
            let may_be_author = manifest.keys().all(|key| !stored.contains(key)) && 2 * own.len() > stored.len();
            (is_deployer || shared > 0 || may_be_author).then(|| ((shared, is_deployer, entry.time("time")), applier))
        };
        Self::all(live).filter_map(rank).max_by_key(|(rank, _)| *rank).map_or(Self::ClientSide, |(_, applier)| applier)
    }

    /// Each with its entry in `managedFields`, if it has one.
    fn all(live: &Value) -> impl Iterator<Item = (Self, &Value)> {
        let entries = || live.items("metadata.managedFields").iter();
        // A server-side apply by kubectl keeps the annotation up to date, and goes by what it owns all the same.
        let is_annotator = |entry: &&Value| {
            !is_apply(entry) && owned_by(entry, Field::Annotations).any(|annotation| annotation == LAST_APPLIED)
        };
        let client_side = live.annotation(LAST_APPLIED).map(|_| entries().find(is_annotator).unwrap_or(&Value::Null));
        let others = entries().filter_map(|entry| {
            let manager = entry.text("manager")?;
            let has_content = Field::CONTENT.into_iter().any(|field| owned_by(entry, field).next().is_some());
            match is_apply(entry) {
                true if has_content => Some((Self::ServerSide(manager.to_owned()), entry)),
                false if HELM.contains(&manager) => Some((Self::Helm(manager.to_owned()), entry)),
                _ => None,
            }
        });
        client_side.map(|entry| (Self::ClientSide, entry)).into_iter().chain(others)
    }

    fn manager(&self) -> &str {
        match self {
            Self::ClientSide => CLIENT_SIDE,
            Self::ServerSide(manager) | Self::Helm(manager) => manager,
        }
    }

    fn is_author_of(&self, entry: &Value) -> bool {
        entry.text("manager") == Some(self.manager()) && is_apply(entry) == matches!(self, Self::ServerSide(_))
    }

    /// The keys that its last apply had in `field`.
    fn has_set(&self, live: &Value, field: Field) -> BTreeSet<String> {
        if *self == Self::ClientSide {
            let last: Value = live.annotation(LAST_APPLIED).and_then(|it| it.parse().ok()).unwrap_or_default();
            return last.at(field.path()).as_object().into_iter().flat_map(Map::keys).cloned().collect();
        }
        let own = live.items("metadata.managedFields").iter().filter(|entry| self.is_author_of(entry));
        own.flat_map(|entry| owned_by(entry, field)).map(str::to_owned).collect()
    }

    /// The keys of `field` that go, unless the file sets them. A key that has left `stringData` is never among them,
    /// since the API server stores no such field to remove it from.
    fn removes(&self, live: &Value, manifest: &Manifest, field: Field) -> BTreeSet<String> {
        let mut keys = self.has_set(live, field);
        let is_dropped = !keys.is_empty() && !manifest.fields.contains_key(&field) && field != Field::Annotations;
        match self {
            Self::ServerSide(_) => {
                let others = live.items("metadata.managedFields").iter().filter(|entry| !self.is_author_of(entry));
                let shared: BTreeSet<_> = others.flat_map(|entry| owned_by(entry, field)).collect();
                keys.retain(|key| !shared.contains(key.as_str()));
            }
            // What Helm wrote in `stringData`, it owns in `data`.
            Self::Helm(_) if is_dropped && manifest.fields.contains_key(&Field::StringData) => keys.clear(),
            // The patch then sets the whole map to null, whoever owns its keys.
            Self::ClientSide | Self::Helm(_) if is_dropped => {
                keys.extend(live.pairs(field.path()).map(|(key, _)| key.to_owned()));
            }
            Self::ClientSide | Self::Helm(_) => {}
        }
        keys.retain(|key| !manifest.has(field, key));
        keys
    }

    /// `live` is null if the source does not exist.
    pub fn apply(&self, live: &Value, manifest: &Manifest) -> Value {
        let is_patch = !live.is_null() && !matches!(self, Self::ServerSide(_));
        let merged = |field: Field| {
            let mut map = live.at(field.path()).as_object().cloned().unwrap_or_default();
            self.removes(live, manifest, field).iter().for_each(|key| drop(map.remove(key)));
            for (key, value) in manifest.fields.get(&field).into_iter().flatten() {
                match value {
                    None if is_patch => map.remove(key),
                    value => map.insert(key.clone(), value.clone().unwrap_or_default().into()),
                };
            }
            map
        };
        let mut metadata = live.at("metadata").as_object().cloned().unwrap_or_default();
        metadata.insert("name".to_owned(), manifest.source.name().into());
        metadata.insert("annotations".to_owned(), merged(Field::Annotations).into());
        let mut data = merged(Field::Data);
        data.extend(merged(Field::StringData));
        let secret_type = manifest.secret_type.as_deref().or(live.text("type"));
        json!({"metadata": metadata, "type": secret_type, "data": data, "binaryData": merged(Field::BinaryData)})
    }
}

/// Why the API server would refuse to turn `live` into `applied`.
pub fn refusal(kind: SourceKind, live: &Value, applied: &Value) -> Option<&'static str> {
    let differs = |path| !live.pairs(path).eq(applied.pairs(path));
    if live.flag("immutable") && (differs("data") || differs("binaryData")) {
        Some("it is immutable; give the new content another name, or delete the old one first")
    } else if kind == SourceKind::Secret && !live.is_null() && live.text("type") != applied.text("type") {
        Some("its type cannot change; give it another name, or delete the old one first")
    } else if applied.pairs("binaryData").any(|(key, _)| applied.at("data").get(key).is_some()) {
        Some("a key would be in both data and binaryData; remove the old one first")
    } else {
        None
    }
}

fn is_apply(entry: &Value) -> bool {
    entry.text("operation") == Some("Apply")
}

/// The keys of `field` that an entry of `managedFields` owns.
fn owned_by(entry: &Value, field: Field) -> impl Iterator<Item = &str> {
    let map = field.path().split('.').try_fold(entry.at("fieldsV1"), |fields, name| fields.get(format!("f:{name}")));
    map.and_then(Value::as_object).into_iter().flat_map(Map::keys).filter_map(|key| key.strip_prefix("f:"))
}
