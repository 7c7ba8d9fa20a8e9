//! Where and how a pod template uses sources.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::{
    json::Lenient,
    source::{KeySet, Pins, SourceKind, SourceRef},
};

/// A container, by its position in the pod spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Regular(u32),
    Init(u32),
}

/// A place in a pod spec that names a source. The numbers are positions in their lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Env { container: Container, variable: u32 },
    EnvFrom { container: Container, entry: u32 },
    Volume { volume: u32 },
    Projected { volume: u32, projection: u32 },
}

impl Site {
    /// The JSON pointer, from a template or a pod, to the name of the source of that kind.
    pub fn pointer(self, kind: SourceKind) -> Option<String> {
        let (selector, name) = self.fields(kind)?;
        let list = |container| match container {
            Container::Regular(index) => format!("containers/{index}"),
            Container::Init(index) => format!("initContainers/{index}"),
        };
        let entry = match self {
            Self::Env { container, variable } => format!("{}/env/{variable}", list(container)),
            Self::EnvFrom { container, entry } => format!("{}/envFrom/{entry}", list(container)),
            Self::Volume { volume } => format!("volumes/{volume}"),
            Self::Projected { volume, projection } => format!("volumes/{volume}/projected/sources/{projection}"),
        };
        Some(format!("/spec/{entry}/{}/{name}", selector.replace('.', "/")))
    }

    /// The path to the selector for a source of that kind, and the selector's field for the name.
    fn fields(self, kind: SourceKind) -> Option<(&'static str, &'static str)> {
        use SourceKind::{ConfigMap, ProviderClass, Secret};
        Some(match (self, kind) {
            (Self::Env { .. }, ConfigMap) => ("valueFrom.configMapKeyRef", "name"),
            (Self::Env { .. }, Secret) => ("valueFrom.secretKeyRef", "name"),
            (Self::EnvFrom { .. }, ConfigMap) => ("configMapRef", "name"),
            (Self::EnvFrom { .. }, Secret) => ("secretRef", "name"),
            (Self::Volume { .. } | Self::Projected { .. }, ConfigMap) => ("configMap", "name"),
            (Self::Volume { .. }, Secret) => ("secret", "secretName"),
            (Self::Projected { .. }, Secret) => ("secret", "name"),
            (Self::Volume { .. }, ProviderClass) => ("csi.volumeAttributes", "secretProviderClass"),
            (_, ProviderClass) => return None,
        })
    }
}

/// All of a template's references to one source, taken together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub sites: Vec<Site>,
    pub keys: KeySet,
    /// `Some` if pods cannot start without the source, with the keys that it must have.
    pub required: Option<BTreeSet<String>>,
    /// Some container would start without the source, even if another would not.
    pub optional: bool,
    /// False if it is only in volumes that no container mounts. An injected sidecar still may.
    pub mounted: bool,
    /// A Secret of a Job with a CSI volume. If the driver syncs it, it exists only while a pod runs.
    pub may_be_synced: bool,
}

/// Sorted by source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usages(Box<[(SourceRef, Usage)]>);

impl Usages {
    /// Of a pod template, or of a pod.
    pub fn of(template: &Value) -> Self {
        let regular = (0..).map(Container::Regular).zip(template.items("spec.containers"));
        let containers = regular.chain((0..).map(Container::Init).zip(template.items("spec.initContainers")));
        let (mut found, mut mounts) = (Collector::default(), BTreeSet::new());
        for (container, spec) in containers {
            for (entry, value) in (0..).zip(spec.items("envFrom")) {
                found.add(Site::EnvFrom { container, entry }, value, true);
            }
            for (variable, value) in (0..).zip(spec.items("env")) {
                found.add(Site::Env { container, variable }, value, true);
            }
            mounts.extend(spec.items("volumeMounts").iter().map(|mount| mount.text("name")));
        }
        for (volume, spec) in (0..).zip(template.items("spec.volumes")) {
            let mounted = mounts.contains(&spec.text("name"));
            found.add(Site::Volume { volume }, spec, mounted);
            for (projection, value) in (0..).zip(spec.items("projected.sources")) {
                found.add(Site::Projected { volume, projection }, value, mounted);
            }
        }
        Self(found.0.into_iter().collect())
    }

    /// For a template that has no pod between its runs.
    #[must_use]
    pub(super) fn for_batch(mut self) -> Self {
        let has_class = self.provider_classes().next().is_some();
        for (source, usage) in &mut self.0 {
            usage.may_be_synced = has_class && source.kind == SourceKind::Secret;
        }
        self
    }

    /// Those of a pod, each under the name of the source and not that of its snapshot.
    #[must_use]
    pub fn before_pinning(self, pins: &Pins) -> Self {
        let sources: BTreeMap<_, _> = pins.iter().map(|(source, pin)| (pin.target(source), source)).collect();
        let rename = |(name, usage)| (sources.get(&name).map_or(name, |source| (*source).clone()), usage);
        Self(self.0.into_iter().map(rename).collect::<BTreeMap<_, _>>().into_iter().collect())
    }

    pub fn provider_classes(&self) -> impl Iterator<Item = &SourceRef> {
        self.sources().filter(|source| source.kind == SourceKind::ProviderClass)
    }

    pub fn get(&self, source: &SourceRef) -> Option<&Usage> {
        let index = self.0.binary_search_by(|(candidate, _)| candidate.cmp(source)).ok()?;
        self.0.get(index).map(|(_, usage)| usage)
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.iter().map(|(source, _)| source)
    }

    /// The sources that pods cannot start without, and the keys that each must have.
    pub fn required(&self) -> impl Iterator<Item = (&SourceRef, &BTreeSet<String>)> {
        self.0.iter().filter_map(|(source, usage)| Some((source, usage.required.as_ref()?)))
    }
}

#[derive(Default)]
struct Collector(BTreeMap<SourceRef, Usage>);

impl Collector {
    /// `entry` is the variable, the `envFrom` item, the volume or the projection at `site`.
    fn add(&mut self, site: Site, entry: &Value, mounted: bool) {
        for kind in [SourceKind::ConfigMap, SourceKind::Secret, SourceKind::ProviderClass] {
            let Some((path, name)) = site.fields(kind) else { continue };
            let selector = entry.at(path);
            let Some(source) = selector.text(name).and_then(|name| SourceRef::new(kind, name)) else { continue };
            let items = selector.items("items").iter().chain([selector]);
            let named: BTreeSet<_> = items.filter_map(|item| item.text("key")).map(str::to_owned).collect();

            let first = || Usage {
                sites: Vec::with_capacity(1),
                keys: KeySet::NONE,
                required: None,
                optional: false,
                mounted,
                may_be_synced: false,
            };
            let usage = self.0.entry(source).or_insert_with(first);
            usage.sites.push(site);
            usage.mounted |= mounted;
            usage.optional |= mounted && selector.flag("optional");
            // The kubelet sets up only the volumes that something mounts.
            if mounted && kind != SourceKind::ProviderClass && !selector.flag("optional") {
                usage.required.get_or_insert_default().extend(named.iter().cloned());
            }
            usage.keys = usage.keys.union(&if named.is_empty() { KeySet::ALL } else { KeySet::Only(named) });
        }
    }
}
