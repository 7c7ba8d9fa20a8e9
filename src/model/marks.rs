//! The marks: everything restamp ever writes to a user's object, and the patch that moves them.

use std::{fmt, str::FromStr};

use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::Value;

use super::{
    annotation::{MARKS, PENDING, RECORD, REPLACING, REQUESTED, ROLLOUTS, STAMP, WORKLOAD_REF},
    digest::Digest,
    json::Lenient,
    kind::{Kind, ROLLOUT},
    source::is_object_name,
    workload::Workload,
};

/// Kubernetes refuses an object whose annotations, keys and values together, are larger.
const ANNOTATION_BYTES: usize = 256 * 1024;

/// Each mark as the text that is stored, readable or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub stamp: Option<String>,
    pub record: Option<String>,
    pub requested: Option<String>,
    pub pending: Option<String>,
    pub workload_ref: Option<String>,
    pub rollouts: Option<String>,
    pub replacing: Option<String>,
    /// A Rollout's `spec.restartAt`, which people write too.
    pub restart_at: Option<String>,
}

impl Marks {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let mark = |key| object.annotation(key).map(str::to_owned);
        Self {
            stamp: object.at(kind.template).annotation(STAMP).map(str::to_owned),
            record: mark(RECORD),
            requested: mark(REQUESTED),
            pending: mark(PENDING),
            workload_ref: mark(WORKLOAD_REF),
            rollouts: mark(ROLLOUTS),
            replacing: mark(REPLACING),
            restart_at: object.text("spec.restartAt").filter(|_| *kind == ROLLOUT).map(str::to_owned),
        }
    }

    /// What is left after opting out: removing either of these would disturb pods.
    #[must_use]
    pub fn opted_out(&self) -> Self {
        Self { stamp: self.stamp.clone(), restart_at: self.restart_at.clone(), ..Self::default() }
    }

    /// The marks of a Rollout that holds no template of its own. A stamp would make it invalid.
    pub fn referring(rollout: &Workload, followed: bool) -> Self {
        let workload_ref = rollout.target().filter(|_| followed).map(ToString::to_string);
        Self { workload_ref, stamp: None, ..rollout.marks.opted_out() }
    }

    /// Stands for the record's exact text.
    pub fn record_id(&self) -> Digest {
        Digest::of_public(self.record.as_deref().unwrap_or_default())
    }

    /// The names in `rollouts`.
    pub fn referrers(&self) -> impl Iterator<Item = &str> {
        self.rollouts.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| is_object_name(name))
    }

    fn annotations(&self) -> [(&'static str, Option<&str>); 6] {
        [
            (RECORD, &self.record),
            (REQUESTED, &self.requested),
            (PENDING, &self.pending),
            (WORKLOAD_REF, &self.workload_ref),
            (ROLLOUTS, &self.rollouts),
            (REPLACING, &self.replacing),
        ]
        .map(|(key, value)| (key, value.as_deref()))
    }

    /// Whether the object's own annotations have room for these marks.
    pub fn fit_on(&self, object: &Value) -> bool {
        fit(object, self.annotations())
    }

    /// Whether the template's annotations have room for the stamp.
    pub fn stamp_fits_on(&self, template: &Value) -> bool {
        fit(template, [(STAMP, self.stamp.as_deref())])
    }

    /// The operations that turn these marks into `to`, on an object of that layout.
    pub fn patch(&self, to: &Self, kind: &Kind, layout: Layout) -> Vec<PatchOperation> {
        self.edits(to, kind, layout).into_iter().flat_map(|edit| edit.operations).collect()
    }

    /// The same for an object that may have moved on. It applies only while the record, and
    /// whatever it overwrites, is as it was; other writers cannot starve it, as they could one
    /// that is conditional on the resource version.
    pub fn conditional_patch(&self, to: &Self, kind: &Kind, layout: Layout, uid: &str) -> Vec<PatchOperation> {
        let edits = self.edits(to, kind, layout);
        let mut conditions = vec![test(pointer(&["metadata", "uid"]), Some(uid))];
        if layout.annotations == ANNOTATIONS.len() && self.record == to.record {
            conditions.push(test(pointer(&["metadata", "annotations", RECORD]), self.record.as_deref()));
        }
        conditions.extend(edits.iter().flat_map(|edit| edit.conditions.clone()));
        conditions.extend(edits.into_iter().flat_map(|edit| edit.operations));
        conditions
    }

    fn edits(&self, to: &Self, kind: &Kind, layout: Layout) -> [Edit; 3] {
        let annotations = self.annotations().into_iter().zip(to.annotations());
        [
            Edit::new(&ANNOTATIONS, layout.annotations, annotations.map(|((key, from), (_, to))| (key, from, to))),
            Edit::new(&stamp_parents(kind), layout.template, [(STAMP, self.stamp.as_deref(), to.stamp.as_deref())]),
            Edit::new(&["spec"], layout.spec, [("restartAt", self.restart_at.as_deref(), to.restart_at.as_deref())]),
        ]
    }
}

fn fit<const N: usize>(object: &Value, marks: [(&str, Option<&str>); N]) -> bool {
    let others = object.pairs("metadata.annotations").filter(|(key, _)| !MARKS.contains(key));
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key, value?)));
    others.chain(marks).map(|(key, value)| key.len() + value.len()).sum::<usize>() <= ANNOTATION_BYTES
}

const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];

fn stamp_parents(kind: &Kind) -> Vec<&'static str> {
    kind.template.split('.').chain(ANNOTATIONS).collect()
}

/// How many of the maps on the way to each mark exist. A patch must create the others, or it
/// fails, and a webhook's failed patch blocks the write whatever the failure policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    annotations: usize,
    template: usize,
    spec: usize,
}

impl Layout {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let depth = |path: &[&str]| {
            let mut value = object;
            path.iter().map_while(|name| value.get(name).filter(|v| v.is_object()).map(|map| value = map)).count()
        };
        Self { annotations: depth(&ANNOTATIONS), template: depth(&stamp_parents(kind)), spec: depth(&["spec"]) }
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

/// The note beside a new `spec.restartAt`: the restart that takes this record to that hash has
/// begun. A crash before the record moves then cannot repeat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replacing {
    pub record: Digest,
    pub hash: Digest,
}

impl Replacing {
    pub fn new(holder: &Marks, hash: Digest) -> Self {
        Self { record: holder.record_id(), hash }
    }

    /// The note on `rollout`, unless the record that it replaces has moved since.
    pub fn unfinished(rollout: &Marks, holder: &Marks) -> Option<Self> {
        rollout.replacing.as_ref()?.parse().ok().filter(|note: &Self| note.record == holder.record_id())
    }
}

impl fmt::Display for Replacing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", self.record, self.hash)
    }
}

impl FromStr for Replacing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (record, hash) = text.split_once(" with ").ok_or("expected RECORD with HASH")?;
        Ok(Self { record: record.parse()?, hash: hash.parse()? })
    }
}
