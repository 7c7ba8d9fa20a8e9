//! Telling Kustomize's patches from whole objects, and which of those they may change.

use std::collections::{HashMap, HashSet};

use super::{embedded, object::Object};
use crate::{
    cli::manifests::Mistake,
    model::{json::Lenient, policy::Dialect, workload::Kind},
};

/// Even if no kustomization lists it as one, a workload with no pods is a patch if another file has the whole one.
pub fn mark_unlisted(objects: &mut [Object]) {
    let identity = |object: &Object| (object.kind, object.name().to_owned());
    let mut whole = HashMap::<_, HashSet<_>>::new();
    for object in objects.iter().filter(|object| has_pods(object)) {
        whole.entry(identity(object)).or_default().insert(object.document.file().to_owned());
    }
    for object in objects.iter_mut().filter(|object| is_fragment(object)) {
        object.is_patch |= whole.get(&identity(object)).is_some_and(|files| !files.contains(object.document.file()));
    }
}

fn has_pods(object: &Object) -> bool {
    let has = |path: &str| object.value().at(path).is_object();
    object.kind.is_some_and(|kind| has(&format!("{}.spec", kind.template)) || has("spec.workloadRef"))
}

/// A workload that lacks its selector as well as its pods was not meant to stand alone.
pub fn is_fragment(object: &Object) -> bool {
    // A Job or a CronJob needs no selector, so there it goes by the first step to the pods.
    let first_step = |kind: &Kind| kind.template.split_inclusive('.').take(2).collect::<String>();
    let needed = |kind: &Kind| if kind.is_batch() { first_step(kind) } else { "spec.selector".to_owned() };
    !has_pods(object) && object.kind.is_some_and(|kind| object.value().at(needed(kind).trim_end_matches('.')).is_null())
}

pub fn hint(object: &Object, dialect: &Dialect) -> Option<Mistake> {
    let known = object.is_patch.then(|| dialect.annotations())?;
    let key = known.into_iter().find(|key| object.annotation(key).is_some())?;
    let advice = "pipe `kustomize build` into `restamp check -`";
    Some(object.at(key, format!("{key} is in a Kustomize patch, so only its own annotations were checked; {advice}")))
}

/// The workloads in which Kustomize may set certain fields.
pub enum Touched<'a> {
    Named(HashSet<(Option<&'static Kind>, &'a str)>),
    /// A patch goes by a target or stands in a kustomization, so only rendering shows where it lands.
    Any,
}

impl<'a> Touched<'a> {
    pub fn in_any_of(fields: &[&str], objects: &'a [Object]) -> Self {
        let identity = |object: &'a Object| (object.kind, object.name());
        let (patches, whole): (Vec<_>, Vec<_>) =
            objects.iter().partition(|it| it.is_patch || embedded::is_for_kustomize(&it.document));
        let names_a_field = |patch: &&Object| {
            let text = patch.value().to_string();
            fields.iter().any(|field| text.contains(field))
        };
        let named: HashSet<_> = patches.into_iter().filter(names_a_field).map(identity).collect();
        let workloads = whole.into_iter().filter(|it| it.kind.is_some()).map(identity).collect();
        if named.is_subset(&workloads) { Self::Named(named) } else { Self::Any }
    }

    pub fn may_include(&self, workload: &'a Object) -> bool {
        match self {
            Self::Named(named) => named.contains(&(workload.kind, workload.name())),
            Self::Any => true,
        }
    }
}
