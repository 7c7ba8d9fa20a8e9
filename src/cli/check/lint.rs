//! Mistakes that no cluster would report, since to restamp the annotation is simply not there.

use serde_json::Value;

use crate::model::{
    annotation::{AUTO, FREEZE, IGNORE, MARKS, PREFIX, RERUN_OF, SOURCES},
    json::Lenient,
    policy::{self, Dialect, Problem, WAVE_OPT_IN, value},
    text::quote,
    workload::Kind,
};

/// What the other tools write themselves.
const THEIR_MARKERS: [&str; 3] =
    ["reloader.stakater.com/last-reloaded-from", "wave.pusher.com/config-hash", "wave.pusher.com/scheduling-disabled"];

/// A key this close to a known one is taken for a slip, whatever its domain.
const SLIP: usize = 3;

pub fn misspelling(key: &str, dialect: &Dialect) -> Option<String> {
    let known = dialect.annotations();
    if [&known[..], &MARKS, &THEIR_MARKERS, &[RERUN_OF]].concat().contains(&key) || key.len() > 320 {
        return None;
    }
    let (distance, nearest) =
        known.iter().map(|known| (strsim::damerau_levenshtein(known, &key.to_ascii_lowercase()), known)).min()?;
    let is_in_a_known_domain =
        [PREFIX, "reloader.stakater.com/", "wave.pusher.com/"].iter().any(|domain| key.contains(domain));
    (is_in_a_known_domain || distance <= SLIP)
        .then(|| format!("{} is not an annotation that restamp reads; the nearest is {nearest}", quote(key)))
}

/// Reloader and Wave take few spellings of true, and say nothing of the others.
pub fn values_that_read_as_off(object: &Value, kind: &Kind, dialect: &Dialect) -> Vec<Problem> {
    let keys = &dialect.reloader;
    let switches = [keys.auto, keys.config_map.auto, keys.secret.auto, keys.search, WAVE_OPT_IN];
    let check = |key: &str| {
        let text = object.annotation(key).or_else(|| object.at(kind.template).annotation(key))?;
        let is_on = text == "true" || (key != keys.search && key != WAVE_OPT_IN && policy::is_go_true(text));
        let message = || format!("{key}: {} reads as off; use \"true\" or \"false\"", quote(text));
        (!is_on && !text.is_empty() && value::boolean(text) != Ok(false))
            .then(|| Problem { annotation: key.to_owned(), message: message() })
    };
    switches.into_iter().filter_map(check).collect()
}

/// The same for the switches on a Namespace or on a source.
pub fn values_on_other_objects(object: &Value, dialect: &Dialect) -> Vec<Problem> {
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

/// For an object of no kind that restamp looks after. An operator may still copy it to one that is.
pub fn stray_opt_in(object: &Value, dialect: &Dialect) -> Option<Problem> {
    let mut opt_ins = [AUTO, SOURCES, WAVE_OPT_IN].into_iter().chain(dialect.reloader.opt_ins());
    let key = opt_ins.find(|key| object.annotation(key).is_some())?;
    let kind = quote(["apiVersion", "kind"].map(|field| object.text(field).unwrap_or_default()).join(" ").trim());
    let message = format!("{key} does nothing on the kind {kind}; if that embeds a pod template, see --workload-kind");
    Some(Problem { annotation: key.to_owned(), message })
}
