//! A SecretProviderClass as a source. Its data is the object versions that pods report having mounted.
//!
//! Pods notice a rotation one by one, so for a while their reports disagree. Each set of versions is
//! dated by its first report, and the newest set is the current one. What a pod mounts as it starts
//! does not count as a rotation, since some providers give every pod versions of its own.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    content::{Reported, Source},
    digest::Checksum,
};
use crate::model::json::Lenient;

/// Which pod each `SecretProviderClassPodStatus` is about. A StatefulSet's new pod has the old one's name,
/// so the driver may update that pod's report and not create another.
#[derive(Debug, Default)]
pub struct Mounts(HashMap<Checksum, Mount>);

#[derive(Debug)]
struct Mount {
    pod: Checksum,
    /// The generation in which the report passed to this pod. `None` if that was not seen.
    taken_over: Option<i64>,
}

impl Mounts {
    /// Takes in a watch event. `pod_status` is its metadata, or `None` once it is deleted.
    pub fn observe(&mut self, namespace: &str, name: &str, pod_status: Option<&Value>) {
        let key = Self::key(namespace, name);
        let Some(pod_status) = pod_status else {
            self.0.remove(&key);
            return;
        };
        let pod = pod_of(pod_status);
        let mount = self.0.entry(key).or_insert(Mount { pod, taken_over: None });
        if mount.pod != pod {
            *mount = Mount { pod, taken_over: pod_status.number("metadata.generation") };
        }
    }

    /// Whether this is the first report of a pod that has taken it over. It may be newer than the watch.
    pub fn is_remount(&self, namespace: &str, pod_status: &Value) -> bool {
        let mount = self.0.get(&Self::key(namespace, pod_status.text("metadata.name").unwrap_or_default()));
        let generation = pod_status.number("metadata.generation");
        mount.is_some_and(|mount| mount.pod != pod_of(pod_status) || generation <= mount.taken_over)
    }

    fn key(namespace: &str, name: &str) -> Checksum {
        Checksum::of(&format!("{namespace}/{name}"))
    }
}

fn pod_of(pod_status: &Value) -> Checksum {
    Checksum::of(
        pod_status.items("metadata.ownerReferences").iter().find_map(|pod| pod.text("uid")).unwrap_or_default(),
    )
}

#[derive(Debug, Default)]
pub struct Reports {
    rotated_to: BTreeMap<Versions, Reported>,
    /// What some pod has had since it started.
    baseline: Option<Versions>,
    remounted: Option<Reported>,
}

type Versions = BTreeMap<String, String>;

impl Reports {
    /// Takes in a `SecretProviderClassPodStatus`, if it is about `class`.
    pub fn add(&mut self, class: &str, pod_status: &Value, is_remount: bool) {
        let version = |object: &Value| {
            Some((object.text("id")?.to_owned(), object.text("version").unwrap_or_default().to_owned()))
        };
        let versions: BTreeMap<_, _> = pod_status.items("status.objects").iter().filter_map(version).collect();
        if pod_status.text("status.secretProviderClassName") != Some(class) || versions.is_empty() {
            return;
        }
        if pod_status.number("metadata.generation") <= Some(1) {
            self.baseline = Some(versions);
            return;
        }
        let written = pod_status.managers(&["status"]).filter_map(|entry| entry.time("time")).max();
        let reported = Reported(written.map_or(0, Timestamp::as_second), pod_status.version());
        if is_remount {
            (self.baseline, self.remounted) = (Some(versions), self.remounted.max(Some(reported)));
        } else {
            self.rotated_to.entry(versions).and_modify(|first| *first = reported.min(*first)).or_insert(reported);
        }
    }

    /// `None` while no pod has it mounted.
    pub fn source(self) -> Option<Source> {
        let (versions, reported) = self
            .rotated_to
            .into_iter()
            .max_by_key(|(_, reported)| *reported)
            .or(self.baseline.map(|versions| (versions, Reported(0, 0))))?;
        let mut source = Source::new(versions.iter().map(|(id, version)| (id.as_str(), version.as_bytes())));
        (source.reported, source.remounted) = (Some(reported), self.remounted);
        Some(source)
    }
}
