//! The object that restamp creates as a copy of a source.

use serde_json::{Value, json};

use crate::model::{
    annotation::{SNAPSHOT, SNAPSHOT_OF},
    json::Lenient,
    source::{Pin, SourceKind, SourceRef},
};

/// It has none of the metadata of `object`: Argo CD would prune it, and replicators would spread it.
pub fn snapshot(source: &SourceRef, pin: Pin, object: &Value) -> Value {
    let is_secret = source.kind == SourceKind::Secret;
    let mut snapshot = json!({
        "apiVersion": "v1",
        "kind": if is_secret { "Secret" } else { "ConfigMap" },
        "metadata": {
            "name": pin.target(source).name(),
            "labels": {SNAPSHOT: "true"},
            "annotations": {SNAPSHOT_OF: source},
        },
        "immutable": true,
    });
    let content = json!({"type": is_secret.then_some("Opaque"), "data": object.at("data"), "binaryData": object.at("binaryData")});
    json_patch::merge(&mut snapshot, &content);
    snapshot
}
