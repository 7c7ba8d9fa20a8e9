//! What a pod reads, worked out from its spec alone.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{items, text};

/// No pod gets ready on this value.
pub const BROKEN: &str = "broken";
/// A pod gets ready on any value that begins so, and crashes a little later.
pub const CRASHING: &str = "crashing";

/// Whether a pod that has `read` this is going to crash.
pub fn crashes(read: &Config) -> bool {
    read.values().flat_map(BTreeMap::values).any(|value| value.starts_with(CRASHING))
}

/// The data of each source, by `kind/name`.
pub type Config = BTreeMap<String, BTreeMap<String, String>>;

/// What a pod with this spec reads from `config`, or `None` if it cannot start.
pub fn consumed(spec: &Value, config: &Config) -> Option<Config> {
    let mut read = Config::new();
    let mut pending = vec![spec];
    while let Some(value) = pending.pop() {
        pending.extend(items(value));
        for (field, inner) in value.as_object().into_iter().flatten() {
            let kind = match field.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => "configmap",
                "secret" | "secretRef" | "secretKeyRef" => "secret",
                _ => {
                    pending.push(inner);
                    continue;
                }
            };
            let source = format!("{kind}/{}{}", text(&inner["name"]), text(&inner["secretName"]));
            let keys: Vec<_> =
                items(&inner["items"]).iter().chain([inner]).filter_map(|item| item["key"].as_str()).collect();
            let data = config.get(&source);
            if inner["optional"] != true && !data.is_some_and(|data| keys.iter().all(|key| data.contains_key(*key))) {
                return None;
            }
            let wanted = data.into_iter().flatten().filter(|(key, _)| keys.is_empty() || keys.contains(&key.as_str()));
            read.entry(source).or_default().extend(wanted.map(|(key, value)| (key.clone(), value.clone())));
        }
    }
    Some(read)
}
