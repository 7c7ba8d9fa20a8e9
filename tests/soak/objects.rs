//! Reading the objects that the soak meets.

use std::collections::BTreeMap;

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::Value;

use super::cast::source_of;
use crate::harness::{
    items,
    kubelet::{self, Started},
    lab::STAMP,
    text,
};

const PINS: &str = "restamp.dev/pins";

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// As `kind/name`.
pub fn id(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]).to_lowercase(), name(object))
}

/// One etcd orders these across all kinds, so they are the soak's clock.
pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

pub fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

/// One of restamp's annotations.
pub fn mark<'a>(object: &'a Value, mark: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][format!("restamp.dev/{mark}")].as_str()
}

/// Empty if it has none.
pub fn state_label(workload: &Value) -> &str {
    text(&workload["metadata"]["labels"]["restamp.dev/state"])
}

/// That of the change which is held.
pub fn pending_hash(holder: &Value) -> Option<&str> {
    mark(holder, "pending")?.split(' ').next()
}

/// That of a ConfigMap or a Secret.
pub fn value_of(source: &Value) -> Option<String> {
    let stored = source["data"]["value"].as_str()?;
    let decode = || String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap();
    Some(if source["kind"] == "Secret" { decode() } else { stored.to_owned() })
}

pub fn template(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

/// That of a ReplicaSet or a ControllerRevision, as its workload had it.
pub fn template_of_revision(revision: &Value) -> Value {
    let mut template = template(revision.get("data").unwrap_or(revision)).clone();
    template.as_object_mut().unwrap().remove("$patch");
    template["metadata"]["labels"].as_object_mut().unwrap().retain(|label, _| !label.ends_with("-hash"));
    template
}

pub fn stamp_and_pins(template: &Value) -> [Option<&str>; 2] {
    [STAMP, PINS].map(|key| template["metadata"]["annotations"][key].as_str())
}

/// The snapshot that a template or a pod has for each source. Both are `kind/name`.
pub fn pins(template: &Value) -> BTreeMap<&str, String> {
    let pins = text(&template["metadata"]["annotations"][PINS]).split(',').filter_map(|pin| pin.split_once('='));
    pins.map(|(source, snapshot)| (source, format!("{}/{snapshot}", source.split_once('/').unwrap().0))).collect()
}

/// Whether two templates differ in more than restamp's marks, and the empty fields that Argo Rollouts adds.
pub fn is_release(before: &Value, after: &Value) -> bool {
    fn essence(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(essence).collect(),
            Value::Object(fields) => {
                let own = fields.iter().filter(|(key, _)| !key.starts_with("restamp.dev/"));
                let own = own.map(|(key, value)| (key.clone(), essence(value))).filter(|(_, value)| !value.is_null());
                Some(own.collect::<serde_json::Map<_, _>>()).filter(|own| !own.is_empty()).into()
            }
            other => other.clone(),
        }
    }
    essence(before) != essence(after)
}

pub fn is_aborted(rollout: &Value) -> bool {
    rollout["status"]["abort"] == true
}

pub fn awaits_promotion(rollout: &Value) -> bool {
    !items(&rollout["status"]["pauseConditions"]).is_empty() && !is_aborted(rollout)
}

/// The value that a pod has got of each source, by whatever name it asked for that.
pub fn reading(pod: &Value, started: &Started) -> BTreeMap<String, String> {
    let read = kubelet::consumed(&pod["spec"], &started.config).unwrap();
    let values = read.into_values().flat_map(BTreeMap::into_values);
    values.map(|value| (source_of(&value).to_owned(), value)).collect()
}
