//! The shapes that values of restamp's chart have, and reading one of Reloader's as such.
//!
//! Reloader's chart has next to no schema, so a value gets into the output only through one of these.

use serde_json::{Map, Value};

use crate::{
    model::{
        policy::{LabelSelector, is_label_text, value},
        source::is_object_name,
    },
    observe::logs,
};

/// Its error says what the value should have been.
pub type Shaped<T> = Result<T, &'static str>;

pub fn boolean(value: &Value) -> Shaped<bool> {
    value::boolean(&text(value).unwrap_or_default()).or(Err("true or false"))
}

pub fn count(value: &Value) -> Shaped<u32> {
    text(value).ok().and_then(|text| text.trim().parse().ok()).ok_or("a whole number")
}

pub fn text(value: &Value) -> Shaped<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("text"),
    }
}

pub fn map(value: &Value) -> Shaped<Map<String, Value>> {
    value.as_object().cloned().ok_or("a map")
}

/// As labels and annotations are. A null takes a default of Reloader's away.
pub fn map_of_texts(value: &Value) -> Shaped<Map<String, Value>> {
    let members = map(value)?.into_iter().filter(|(_, value)| !value.is_null());
    members.map(|(key, value)| Ok((key, text(&value).or(Err("a map of texts"))?.into()))).collect()
}

pub fn list_of_maps(value: &Value) -> Shaped<Vec<Value>> {
    value.as_array().filter(|items| items.iter().all(Value::is_object)).cloned().ok_or("a list of maps")
}

/// A list, or one string with commas.
pub fn namespaces(value: &Value) -> Shaped<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let joined = items.iter().map(text).collect::<Shaped<Vec<_>>>().or(Err("a list of namespaces"))?.join(",");
    let names = joined.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    names.map(|name| is_object_name(name).then(|| name.to_owned()).ok_or("a list of namespaces")).collect()
}

/// One string with commas.
pub fn batch_kinds(value: &Value) -> Shaped<Vec<String>> {
    let kind =
        |kind: &str| matches!(kind, "jobs" | "cronjobs").then(|| kind.to_owned()).ok_or("jobs, cronjobs or both");
    text(value)?.split(',').map(kind).collect()
}

/// The key under `scope` for a kind of source.
pub fn source_switch(value: &Value) -> Shaped<&'static str> {
    match text(value)?.to_ascii_lowercase().as_str() {
        "secrets" => Ok("secrets"),
        "configmaps" => Ok("configMaps"),
        _ => Err("either secrets or configmaps"),
    }
}

pub fn selector(value: &Value) -> Shaped<String> {
    text(value).ok().filter(|text| text.parse::<LabelSelector>().is_ok()).ok_or("a label selector, as in team=pay")
}

pub fn annotation_key(value: &Value) -> Shaped<String> {
    text(value).ok().filter(|text| is_label_text(text)).ok_or("an annotation key")
}

/// Each is a name, or a map that has one.
pub fn pull_secrets(value: &Value) -> Shaped<Vec<String>> {
    let names = value.as_array().and_then(|all| all.iter().map(|it| text(it.get("name").unwrap_or(it)).ok()).collect());
    names.ok_or("a list of the names of Secrets")
}

/// As Prometheus writes them: whole numbers, with the larger units first.
pub fn interval(value: &Value) -> Shaped<String> {
    let is_interval = |text: &String| {
        let mut units = ["y", "w", "d", "h", "m", "s", "ms"].into_iter();
        let mut used = text.split(|c: char| c.is_ascii_digit()).filter(|unit| !unit.is_empty());
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.ends_with(char::is_alphabetic)
            && used.all(|unit| units.any(|known| known == unit))
    };
    text(value).ok().filter(is_interval).ok_or("a duration, as in 30s")
}

pub fn log_format(value: &Value) -> Shaped<String> {
    let format = text(value).map(|text| text.to_ascii_lowercase()).ok();
    format.filter(|format| matches!(&**format, "text" | "json")).ok_or("text or json")
}

pub fn log_level(value: &Value) -> Shaped<String> {
    logs::level(&text(value)?).map(|level| level.to_string()).or(Err("a log level"))
}

pub fn pull_policy(value: &Value) -> Shaped<String> {
    let policy = text(value).ok().filter(|policy| matches!(&**policy, "Always" | "IfNotPresent" | "Never"));
    policy.ok_or("Always, IfNotPresent or Never")
}
