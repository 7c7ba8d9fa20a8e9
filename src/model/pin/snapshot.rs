//! The object that restamp creates as a copy of a source.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::{
    annotation::{SNAPSHOT, SNAPSHOT_OF},
    json::Lenient,
    source::{Pin, SourceKind, SourceRef},
};

/// Of the metadata of `object` it has only the labels with these keys. With the rest, Argo CD would prune it, and
/// replicators would spread it.
pub fn snapshot(source: &SourceRef, pin: Pin, object: &Value, label_keys: &[String]) -> Value {
    let copied = label_keys.iter().filter_map(|key| Some((key.as_str(), object.label(key)?)));
    let mut labels: BTreeMap<_, _> = copied.collect();
    labels.insert(SNAPSHOT, "true");
    let is_secret = source.kind == SourceKind::Secret;
    let mut snapshot = json!({
        "apiVersion": "v1",
        "kind": if is_secret { "Secret" } else { "ConfigMap" },
        "metadata": {
            "name": pin.target(source).name(),
            "labels": labels,
            "annotations": {SNAPSHOT_OF: source},
        },
        "immutable": true,
    });
    let content = json!({"type": is_secret.then_some("Opaque"), "data": object.at("data"), "binaryData": object.at("binaryData")});
    json_patch::merge(&mut snapshot, &content);
    snapshot
}
