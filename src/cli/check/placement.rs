//! Annotations that are spelt right, and stand where nothing reads them.

use super::{
    lint,
    object::{Object, walk},
};
use crate::{
    cli::manifests::Mistake,
    model::{
        annotation::{APPROVED, FREEZE, IGNORE, NOTIFY, PIN, PINNED, PREFIX, RERUN, SNAPSHOT, STATE},
        json::Lenient,
        policy::{Dialect, Problem},
        text::quote,
        workload::Kind,
    },
};

pub fn warnings(object: &Object, dialect: &Dialect) -> Vec<Mistake> {
    let misplaced = match object.kind {
        Some(kind) => return [outside_annotations(object, dialect), on_workload(object, kind, dialect)].concat(),
        None if object.kind_name() == "Namespace" => own(object, dialect, on_namespace),
        None if object.source_kind().is_some() => own(object, dialect, |key| on_source(key, object, dialect)),
        // The kind of a patch that has a target may be anything.
        None if object.is_patch => return Vec::new(),
        None => return stray_opt_in(object, dialect).into_iter().collect(),
    };
    [outside_annotations(object, dialect), misplaced].concat()
}

fn on_workload(object: &Object, kind: &Kind, dialect: &Dialect) -> Vec<Mistake> {
    // Where both have the key, the template's is the one that is not read.
    let locate = |Problem { annotation, message }| {
        let place = object.places().into_iter().rfind(|place| object.value().at(place).get(&annotation).is_some())?;
        Some(Mistake { position: object.position_in(&place, &annotation), message })
    };
    let mut found: Vec<_> = dialect.misplaced(kind, object.value()).into_iter().filter_map(locate).collect();
    if !kind.is_batch() && object.annotation(RERUN).is_some() {
        found.push(object.at(RERUN, format!("{RERUN} is for Jobs and CronJobs, and does nothing here")));
    }
    found
}

/// Those of its own annotations of which `why_not` says why they do nothing.
fn own(object: &Object, dialect: &Dialect, why_not: impl Fn(&str) -> Option<String>) -> Vec<Mistake> {
    let present = dialect.annotations().into_iter().filter(|key| object.annotation(key).is_some());
    present.filter_map(|key| Some(object.at(key, format!("{key} {}", why_not(key)?)))).collect()
}

fn on_namespace(key: &str) -> Option<String> {
    let advice = match key {
        PIN => "as an annotation; write it as a label",
        APPROVED | RERUN => "at all; put it on the workload",
        _ if key.starts_with(PREFIX) => return None,
        _ => "at all; only those under restamp.dev/ are defaults for its workloads",
    };
    Some(format!("is not read on a Namespace {advice}"))
}

fn on_source(key: &str, source: &Object, dialect: &Dialect) -> Option<String> {
    let home = if [FREEZE, NOTIFY].contains(&key) { "the Namespace" } else { "the workload" };
    (![IGNORE, dialect.reloader.ignore, dialect.reloader.matches].contains(&key))
        .then(|| format!("does nothing on a {}; put it on {home}", source.kind_name()))
}

/// For an object of no kind that restamp looks after. An operator may still copy it to one that is.
fn stray_opt_in(object: &Object, dialect: &Dialect) -> Option<Mistake> {
    let key = dialect.opt_ins().find(|key| object.annotation(key).is_some())?;
    let kind =
        quote(format!("{} {}", object.value().text("apiVersion").unwrap_or_default(), object.kind_name()).trim());
    let message = format!("{key} does nothing on the kind {kind}; if that embeds a pod template, see --workload-kind");
    Some(object.at(key, message))
}

fn misspelt_labels(object: &Object, dialect: &Dialect) -> Vec<Mistake> {
    let keys = object.value().pairs("metadata.labels").map(|(key, _)| key);
    let ours = keys.filter(|key| key.starts_with(PREFIX) && ![PINNED, SNAPSHOT, STATE].contains(key));
    let locate = |key| {
        Some(Mistake {
            position: object.position_in("metadata.labels", key),
            message: lint::misspelling(key, dialect)?,
        })
    };
    ours.filter_map(locate).collect()
}

/// Those that are written as labels, indented wrongly, or in a map such as that of a CronJob's `jobTemplate`.
fn outside_annotations(object: &Object, dialect: &Dialect) -> Vec<Mistake> {
    let (known, mut found) = (dialect.annotations(), misspelt_labels(object, dialect));
    walk(object.value(), &mut |path, _| {
        let Some((key, parents)) = path.split_last().filter(|(key, _)| known.contains(&key.as_str())) else { return };
        let place = parents.join(".");
        let is_pin_label = key == PIN && place == "metadata.labels" && object.kind_name() == "Namespace";
        // Beside the annotation it is there for something else, and a selector only repeats the labels.
        if object.annotation(key).is_some() || is_pin_label || place.to_ascii_lowercase().contains("selector") {
            return;
        }
        let message = match place.as_str() {
            _ if object.places().contains(&place) => return,
            _ if place.ends_with("labels") => format!("{key} is not read as a label; move it to metadata.annotations"),
            "" => format!("{key} is not read at the top level; move it to metadata.annotations"),
            _ => format!("{key} is not read under {}; move it to metadata.annotations", quote(&place)),
        };
        found.push(Mistake { position: object.document.position(path.iter().map(String::as_str)), message });
    });
    found
}
