//! Mistakes that no cluster would report, since to restamp the annotation is simply not there.

use serde_json::Value;

use super::object::Object;
use crate::{
    cli::manifests::Mistake,
    model::{
        annotation::{FREEZE, IGNORE, MARKS, PREFIX, RERUN_OF, SNAPSHOT_OF, STATE},
        json::Lenient,
        policy::{self, Dialect, Problem, WAVE_OPT_IN, value},
        text::quote,
    },
};

pub const DOMAINS: [&str; 3] = [PREFIX, "reloader.stakater.com/", "wave.pusher.com/"];

/// What the other tools write themselves.
const THEIR_MARKERS: [&str; 3] =
    ["reloader.stakater.com/last-reloaded-from", "wave.pusher.com/config-hash", "wave.pusher.com/scheduling-disabled"];

/// A key this close to a known one is taken for a slip, whatever its domain.
const SLIP: usize = 3;

pub fn mistakes(object: &Object, dialect: &Dialect) -> Vec<Mistake> {
    let mut found = Vec::new();
    for place in object.places() {
        for (key, _) in object.value().at(&place).as_object().into_iter().flatten() {
            let message =
                if MARKS.contains(&key.as_str()) { Some(committed_mark(key)) } else { misspelling(key, dialect) };
            found.extend(message.map(|message| Mistake { position: object.position_in(&place, key), message }));
        }
    }
    if object.value().label(STATE).is_some() {
        found.push(Mistake { position: object.position_in("metadata.labels", STATE), message: committed_mark(STATE) });
    }
    let bad_values = values_on_other_objects(object.value(), dialect);
    found.into_iter().chain(bad_values.into_iter().map(|problem| object.locate(problem))).collect()
}

fn committed_mark(key: &str) -> String {
    format!("{key} is written by restamp; remove it from the manifest, or it always shows as a diff")
}

pub fn misspelling(key: &str, dialect: &Dialect) -> Option<String> {
    let known = dialect.annotations();
    if [&known[..], &MARKS, &THEIR_MARKERS, &[RERUN_OF, SNAPSHOT_OF]].concat().contains(&key) || key.len() > 320 {
        return None;
    }
    let (distance, nearest) =
        known.iter().map(|known| (strsim::damerau_levenshtein(known, &key.to_ascii_lowercase()), known)).min()?;
    let is_in_a_known_domain = DOMAINS.iter().any(|domain| key.contains(domain));
    (is_in_a_known_domain || distance <= SLIP)
        .then(|| format!("{} is not an annotation that restamp reads; the nearest is {nearest}", quote(key)))
}

/// Reloader and Wave take few spellings of true, and say nothing of the others.
pub fn values_that_read_as_off(object: &Object, dialect: &Dialect) -> Vec<Problem> {
    let keys = &dialect.reloader;
    let switches = [keys.auto, keys.config_map.auto, keys.secret.auto, keys.search, WAVE_OPT_IN];
    let check = |key: &str| {
        let text = object.annotation(key)?;
        let is_on = text == "true" || (key != keys.search && key != WAVE_OPT_IN && policy::is_go_true(text));
        let message = || format!("{key}: {} reads as off; use \"true\" or \"false\"", quote(text));
        (!is_on && !text.is_empty() && value::boolean(text) != Ok(false))
            .then(|| Problem { annotation: key.to_owned(), message: message() })
    };
    switches.into_iter().filter_map(check).collect()
}

/// The same for the switches on a Namespace or on a source.
fn values_on_other_objects(object: &Value, dialect: &Dialect) -> Vec<Problem> {
    let keys = &dialect.reloader;
    let check = |key: &str| {
        let text = object.annotation(key).filter(|text| !text.is_empty())?;
        let is_understood = match value::boolean(text) {
            Ok(true) => key.starts_with(PREFIX) || text == "true",
            understood => understood.is_ok(),
        };
        let message = format!("{key}: cannot read {}; use \"true\" or \"false\"", quote(text));
        (!is_understood).then(|| Problem { annotation: key.to_owned(), message })
    };
    match object.text("kind") {
        Some("Namespace") => check(FREEZE).into_iter().collect(),
        Some("ConfigMap" | "Secret") => [IGNORE, keys.ignore, keys.matches].into_iter().filter_map(check).collect(),
        _ => Vec::new(),
    }
}

/// Reads `true` as `"true"`, and says that the API server will not.
pub fn quote_values(object: &mut Object, dialect: &Dialect) -> Vec<Mistake> {
    let (known, mut quoted) = (dialect.annotations(), Vec::new());
    for place in object.places() {
        let map = object.document.value.pointer_mut(&format!("/{}", place.replace('.', "/")));
        for (key, value) in map.and_then(Value::as_object_mut).into_iter().flatten() {
            if (key.starts_with(PREFIX) || known.contains(&key.as_str())) && !value.is_string() && !value.is_null() {
                *value = value.to_string().into();
                let message = format!("{key} must be a string for Kubernetes to accept it; write {value}");
                quoted.push((place.clone(), key.clone(), message));
            }
        }
    }
    quoted
        .into_iter()
        .map(|(place, key, message)| Mistake { position: object.position_in(&place, &key), message })
        .collect()
}
