//! What a pod template consumes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    json::Lenient,
    source::{Keys, SourceKind, SourceRef},
};

/// All of a template's references to one source, taken together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub keys: Keys,
    /// `Some` if pods cannot start without the source, with the keys that it must have.
    pub required: Option<BTreeSet<String>>,
    /// False if it is only in volumes that no container mounts. An injected sidecar still may.
    pub mounted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usages(Box<[(SourceRef, Usage)]>);

impl Usages {
    pub fn of(template: &Value) -> Self {
        use SourceKind::{ConfigMap, ProviderClass, Secret};
        let containers = || template.items("spec.containers").iter().chain(template.items("spec.initContainers"));
        let mut found = Collector::default();
        for container in containers() {
            for from in container.items("envFrom") {
                found.add(ConfigMap, from.at("configMapRef"), "name", true);
                found.add(Secret, from.at("secretRef"), "name", true);
            }
            for variable in container.items("env") {
                found.add(ConfigMap, variable.at("valueFrom.configMapKeyRef"), "name", true);
                found.add(Secret, variable.at("valueFrom.secretKeyRef"), "name", true);
            }
        }
        let mounts: BTreeSet<_> = containers().flat_map(|c| c.items("volumeMounts")).map(|m| m.text("name")).collect();
        for volume in template.items("spec.volumes") {
            let mounted = mounts.contains(&volume.text("name"));
            found.add(ConfigMap, volume.at("configMap"), "name", mounted);
            found.add(Secret, volume.at("secret"), "secretName", mounted);
            found.add(ProviderClass, volume.at("csi.volumeAttributes"), "secretProviderClass", mounted);
            for projected in volume.items("projected.sources") {
                found.add(ConfigMap, projected.at("configMap"), "name", mounted);
                found.add(Secret, projected.at("secret"), "name", mounted);
            }
        }
        Self(found.0.into_iter().collect())
    }

    pub fn get(&self, source: &SourceRef) -> Option<&Usage> {
        let index = self.0.binary_search_by(|(candidate, _)| candidate.cmp(source)).ok()?;
        self.0.get(index).map(|(_, usage)| usage)
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.iter().map(|(source, _)| source)
    }

    /// The sources that pods cannot start without.
    pub fn required(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.iter().filter(|(_, usage)| usage.required.is_some()).map(|(source, _)| source)
    }
}

#[derive(Default)]
struct Collector(BTreeMap<SourceRef, Usage>);

impl Collector {
    fn add(&mut self, kind: SourceKind, reference: &Value, name_field: &str, mounted: bool) {
        let Some(source) = reference.text(name_field).and_then(|name| SourceRef::new(kind, name)) else { return };
        let selectors = reference.items("items").iter().chain([reference]);
        let named: BTreeSet<_> = selectors.filter_map(|item| item.text("key")).map(str::to_owned).collect();

        let usage = self.0.entry(source).or_insert(Usage { keys: Keys::NONE, required: None, mounted });
        usage.mounted |= mounted;
        // The kubelet sets up only the volumes that something mounts.
        if mounted && kind != SourceKind::ProviderClass && !reference.flag("optional") {
            usage.required.get_or_insert_default().extend(named.iter().cloned());
        }
        usage.keys = usage.keys.union(&if named.is_empty() { Keys::ALL } else { Keys::Only(named) });
    }
}
