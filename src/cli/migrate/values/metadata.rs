//! Labels and annotations, and the monitor, which Prometheus picks by its labels.

use serde_json::{Map, Value};

use super::{conversion::Conversion, release::Release, shape};
use crate::model::{json::Lenient, text::quote};

/// restamp's chart sets these itself.
const RESERVED: [&str; 3] = ["app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/version"];
/// Reloader's chart sets these too, from the name of the release.
const NAMING: [&str; 2] = ["app", "release"];

const ANNOTATIONS: [(&str, &str); 4] = [
    ("reloader.deployment.annotations", "deploymentAnnotations"),
    ("reloader.deployment.pod.annotations", "podAnnotations"),
    ("reloader.service.annotations", "service.annotations"),
    ("reloader.serviceAccount.annotations", "serviceAccount.annotations"),
];

/// The names that an install of Reloader goes by.
pub struct Identity(Vec<String>);

impl Identity {
    pub fn of(release: &Release) -> Self {
        let overrides = ["nameOverride", "fullnameOverride"].into_iter().filter_map(|path| release.values.text(path));
        Self(overrides.chain(release.name.as_deref()).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// Whether the key is one that says which application a pod is of.
    pub fn is_naming(key: &str) -> bool {
        RESERVED.contains(&key) || NAMING.contains(&key)
    }

    /// Whether the label says that a pod is Reloader's.
    pub fn is_named_by(&self, key: &str, value: &str) -> bool {
        let value = value.to_ascii_lowercase();
        let is_name = |name: &String| value == *name || value.strip_suffix(name).is_some_and(|it| it.ends_with('-'));
        value.contains("reloader") || (Self::is_naming(key) && self.0.iter().any(is_name))
    }
}

pub fn carry(values: &mut Conversion, identity: &Identity) {
    for (from, to) in ANNOTATIONS {
        let annotations = take(values, from, |_, _| None);
        values.set(to, annotations);
    }
    let why_not = |key: &str, value: &str| {
        let is_its_makers = ["provider", "group"].contains(&key) && value.contains("stakater");
        let is_reloaders =
            RESERVED.contains(&key) || key == "version" || is_its_makers || identity.is_named_by(key, value);
        is_reloaders.then_some("it describes Reloader")
    };
    let lists = ["reloader.deployment.labels", "reloader.matchLabels"].map(|path| take(values, path, why_not));
    let mut common: Map<_, _> = lists.into_iter().flatten().collect();
    // The monitor gets the common labels too, and no key may be there twice.
    for (key, value) in monitor(values) {
        match common.get(&key) {
            Some(same) if *same == value => continue,
            Some(_) => values.set("podLabels", common.remove_entry(&key).into_iter().collect::<Value>()),
            None => {}
        }
        values.set("metrics.labels", Map::from_iter([(key, value)]));
    }
    values.set("commonLabels", common);
    for object in ["service", "serviceAccount", "rbac"] {
        let verdict = "was not carried over: commonLabels would put them on every object";
        values.dismiss(&format!("reloader.{object}.labels"), verdict);
    }
}

/// Returns its labels.
fn monitor(values: &mut Conversion) -> Map<String, Value> {
    let [of_service, of_pods] = ["service", "pod"].map(|of| values.switch(&format!("reloader.{of}Monitor.enabled")));
    values.set("metrics.serviceMonitor", of_service.max(of_pods));
    if of_pods == Some(true) {
        values.note("reloader.podMonitor became a ServiceMonitor; check that your Prometheus selects those".to_owned());
    }
    let monitor = if of_pods == Some(true) && of_service != of_pods { "podMonitor" } else { "serviceMonitor" };
    values.carry(&format!("reloader.{monitor}.interval"), "metrics.interval", shape::interval);
    let why_not = |key: &str, _: &str| RESERVED.contains(&key).then_some("restamp's chart sets it");
    take(values, &format!("reloader.{monitor}.labels"), why_not)
}

/// The map at `path`, less the members for which there is a reason why not.
fn take(
    values: &mut Conversion,
    path: &str,
    why_not: impl Fn(&str, &str) -> Option<&'static str>,
) -> Map<String, Value> {
    let mut members = values.take(path, shape::map_of_texts).unwrap_or_default();
    members.retain(|key, value| {
        let text = value.as_str().unwrap_or_default();
        let is_template = key.contains("{{") || text.contains("{{");
        let why =
            is_template.then_some("restamp's chart does not render templates there").or_else(|| why_not(key, text));
        why.map(|why| values.leave(&format!("{} in {path}", quote(key)), why)).is_none()
    });
    members
}
