//! The JSON Patch that moves an object's marks.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use super::marks::Marks;
use crate::model::{
    annotation::{PINNED, RECORD, STATE},
    json::Lenient,
    workload::Kind,
};

/// The operations that turn the marks `from` into `to`, on an object of that layout.
pub fn between(from: &Marks, to: &Marks, kind: &Kind, layout: Layout) -> Vec<PatchOperation> {
    edits(from, to, kind, layout).into_iter().flat_map(|edit| edit.operations).collect()
}

/// The same, for an object that may have changed since it was read. The patch applies only if the
/// record, and each mark that it overwrites, is still as in `from`. A condition on the resource
/// version would let a busy writer starve it.
pub fn conditional(from: &Marks, to: &Marks, kind: &Kind, layout: Layout, uid: &str) -> Vec<PatchOperation> {
    let edits = edits(from, to, kind, layout);
    let mut conditions = vec![test(pointer(&["metadata", "uid"]), Some(uid))];
    if layout.annotations == ANNOTATIONS.len() && from.record == to.record {
        conditions.push(test(pointer(&["metadata", "annotations", RECORD]), from.record.as_deref()));
    }
    conditions.extend(edits.iter().flat_map(|edit| edit.conditions.clone()));
    conditions.extend(edits.into_iter().flat_map(|edit| edit.operations));
    conditions
}

/// `template`, with the stamp and the pins of `marks`.
pub fn with_marks(template: &Value, marks: &Marks) -> Value {
    let mut template = template.clone();
    let on_template = marks.template_annotations().map(|(key, value)| ("annotations", key, value));
    for (map, key, value) in on_template.into_iter().chain([("labels", PINNED, marks.pins.label.as_deref())]) {
        if template.at("metadata").at(map).get(key).and_then(Value::as_str) != value {
            json_patch::merge(&mut template, &json!({"metadata": {map: {key: value}}}));
        }
    }
    template
}

/// The operation that gives an object this pod template.
pub fn template(kind: &Kind, template: &Value) -> PatchOperation {
    let path = PointerBuf::from_tokens(kind.template.split('.'));
    PatchOperation::Add(AddOperation { path, value: template.clone() })
}

/// The same, provided that it still has the template `from`.
pub fn swap_template(kind: &Kind, from: &Value, to: &Value) -> Vec<PatchOperation> {
    let path = PointerBuf::from_tokens(kind.template.split('.'));
    vec![PatchOperation::Test(TestOperation { path, value: from.clone() }), template(kind, to)]
}

fn edits(from: &Marks, to: &Marks, kind: &Kind, layout: Layout) -> [Edit; 5] {
    let annotations = from.annotations().into_iter().zip(to.annotations()).map(change);
    let on_template = from.template_annotations().into_iter().zip(to.template_annotations()).map(change);
    let on_template = Edit::new(&in_template(kind, "annotations"), layout.template, on_template);
    // The two maps have the same parents, which only one edit may create.
    let labels = in_template(kind, "labels");
    let created = if on_template.operations.is_empty() { 0 } else { labels.len() - 1 };
    let label = [(PINNED, from.pins.label.as_deref(), to.pins.label.as_deref())];
    let annotations = Edit::new(&ANNOTATIONS, layout.annotations, annotations);
    let own_labels = layout.labels.max(usize::from(!annotations.operations.is_empty()));
    [
        annotations,
        Edit::new(&LABELS, own_labels, [(STATE, from.state.as_deref(), to.state.as_deref())]),
        on_template,
        Edit::new(&labels, created.max(layout.template_labels), label),
        Edit::new(&["spec"], layout.spec, [("restartAt", from.restart_at.as_deref(), to.restart_at.as_deref())]),
    ]
}

fn change<K, V>(((key, from), (_, to)): ((K, V), (K, V))) -> (K, V, V) {
    (key, from, to)
}

const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];
const LABELS: [&str; 2] = ["metadata", "labels"];

fn in_template(kind: &Kind, map: &'static str) -> Vec<&'static str> {
    kind.template.split('.').chain(["metadata", map]).collect()
}

/// How many of the maps on the way to each mark exist. A patch must create the others, or it
/// fails, and a webhook's failed patch blocks the write whatever the failure policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    annotations: usize,
    labels: usize,
    template: usize,
    template_labels: usize,
    spec: usize,
}

impl Layout {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let depth = |path: &[&str]| {
            let mut value = object;
            path.iter().map_while(|name| value.get(name).filter(|v| v.is_object()).map(|map| value = map)).count()
        };
        Self {
            annotations: depth(&ANNOTATIONS),
            labels: depth(&LABELS),
            template: depth(&in_template(kind, "annotations")),
            template_labels: depth(&in_template(kind, "labels")),
            spec: depth(&["spec"]),
        }
    }
}

/// Changes to the members of one map.
#[derive(Default)]
struct Edit {
    conditions: Vec<PatchOperation>,
    operations: Vec<PatchOperation>,
}

impl Edit {
    fn new<'a>(
        parents: &[&str],
        existing: usize,
        members: impl IntoIterator<Item = (&'a str, Option<&'a str>, Option<&'a str>)>,
    ) -> Self {
        let mut edit = Self::default();
        let changed: Vec<_> = members.into_iter().filter(|(_, from, to)| from != to).collect();
        if changed.is_empty() {
            return edit;
        }
        for depth in existing..parents.len() {
            let path = PointerBuf::from_tokens(parents.iter().take(depth + 1).copied());
            if depth == existing {
                edit.conditions.push(test(path.clone(), None));
            }
            edit.operations.push(PatchOperation::Add(AddOperation { path, value: serde_json::Map::new().into() }));
        }
        for (key, from, to) in changed {
            let path = PointerBuf::from_tokens(parents.iter().copied().chain([key]));
            if existing == parents.len() {
                edit.conditions.push(test(path.clone(), from));
            }
            edit.operations.push(match to {
                Some(value) => PatchOperation::Add(AddOperation { path, value: value.into() }),
                None => PatchOperation::Remove(RemoveOperation { path }),
            });
        }
        edit
    }
}

fn pointer(tokens: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(tokens.iter().copied())
}

/// The API server takes a test for null to mean that the member is absent.
fn test(path: PointerBuf, value: Option<&str>) -> PatchOperation {
    PatchOperation::Test(TestOperation { path, value: value.into() })
}
