//! A SecretProviderClass as a source. Its data is the object versions that pods report having mounted.
//!
//! Pods notice a rotation one by one, so for a while their reports disagree. Each set of versions is
//! dated by its first report, and the newest set is the current one. What a pod mounts as it starts
//! does not count as a rotation, since some providers give every pod versions of its own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::content::{Reported, Source};
use crate::model::json::Lenient;

#[derive(Debug, Default)]
pub struct Reports {
    rotated_to: BTreeMap<Versions, Reported>,
    /// What some pod has had since it started.
    baseline: Option<Versions>,
}

type Versions = BTreeMap<String, String>;

impl Reports {
    /// Takes in a `SecretProviderClassPodStatus`, if it is about `class`.
    pub fn add(&mut self, class: &str, pod_status: &Value) {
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
        let writers =
            pod_status.items("metadata.managedFields").iter().filter(|entry| entry.at("fieldsV1.f:status").is_object());
        let second = writers.filter_map(|entry| entry.text("time")?.parse().ok()).map(Timestamp::as_second).max();
        let order = pod_status.number("metadata.resourceVersion").map(i64::unsigned_abs);
        let reported = Reported(second.unwrap_or(0), order.unwrap_or(0));
        self.rotated_to.entry(versions).and_modify(|first| *first = reported.min(*first)).or_insert(reported);
    }

    /// `None` while no pod has it mounted.
    pub fn source(self) -> Option<Source> {
        let (versions, reported) = self
            .rotated_to
            .into_iter()
            .max_by_key(|(_, reported)| *reported)
            .or(self.baseline.map(|versions| (versions, Reported(0, 0))))?;
        let mut source = Source::new(versions.iter().map(|(id, version)| (id.as_str(), version.as_bytes())));
        source.reported = Some(reported);
        source.written = Timestamp::from_second(reported.0).unwrap_or_default();
        Some(source)
    }
}
