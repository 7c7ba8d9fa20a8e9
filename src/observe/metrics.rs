//! Metrics. Their names and labels are part of restamp's interface.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::workload_metrics::{self, Sample};
use crate::model::{delivery::Via, report::State, source::SourceRef, workload::WorkloadId};

type Labels<const N: usize, V = &'static str> = [(&'static str, V); N];

/// How an admission ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Untouched,
    /// Marks were put back or dropped, and the stamp did not move.
    Restored,
    Stamped,
    /// A pod was pointed at all its snapshots.
    Pinned,
    /// A pod was left to read some pinned source as it is.
    Unpinned,
    /// The sources could not be read in time.
    Failed,
    Unreadable,
    /// Too large, too slow, or one too many.
    Refused,
}

impl Outcome {
    const ALL: [Self; 8] = [
        Self::Untouched,
        Self::Restored,
        Self::Stamped,
        Self::Pinned,
        Self::Unpinned,
        Self::Failed,
        Self::Unreadable,
        Self::Refused,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Untouched => "untouched",
            Self::Restored => "restored",
            Self::Stamped => "stamped",
            Self::Pinned => "pinned",
            Self::Unpinned => "unpinned",
            Self::Failed => "failed",
            Self::Unreadable => "unreadable",
            Self::Refused => "refused",
        }
    }
}

pub struct Metrics {
    registry: Registry,
    /// The states that only the controller knows of, and since when.
    unwritten: Mutex<HashMap<WorkloadId, (State, Timestamp)>>,
    names_workloads: bool,
    restarts: Family<Labels<2>, Counter>,
    admissions: Family<Labels<1>, Histogram>,
    refused_callers: Counter,
    certificate: Gauge,
    leader: Gauge,
    leases_lost: Counter,
    watches: Family<Labels<2, String>, Gauge>,
    failures: Family<Labels<1>, Counter>,
    notifications: Family<Labels<1>, Counter>,
    reloads: Family<Labels<1>, Counter>,
    /// A gauge, since a counter's name would have to end in `_total`.
    reloads_by_namespace: Option<Family<Labels<2, String>, Gauge>>,
}

impl Metrics {
    pub fn new(by_namespace: bool) -> Self {
        let mut registry = Registry::default();
        let latency =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.000_125, 2.0, 16))) as fn() -> _);
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let metrics = Self {
            restarts: register!(
                "restamp_restarts",
                "Restarts, by the kind of source and by how they came about",
                Family::default()
            ),
            admissions: register!("restamp_admission_duration_seconds", "Time to answer a review", latency),
            refused_callers: register!(
                "restamp_refused_callers",
                "Calls to the webhook with no proof that they came from the API server",
                Counter::default()
            ),
            certificate: register!(
                "restamp_certificate_expiry_timestamp_seconds",
                "When the serving certificate expires, or 0",
                Gauge::default()
            ),
            leader: register!("restamp_leader", "1 on the replica that runs the controller", Gauge::default()),
            leases_lost: register!("restamp_leases_lost", "Times that this replica lost the Lease", Counter::default()),
            watches: register!("restamp_watch_up", "0 while a watch is failing", Family::default()),
            failures: register!(
                "restamp_api_failures",
                "Failed requests; forbidden ones lack a permission",
                Family::default()
            ),
            notifications: register!(
                "restamp_notifications",
                "Notifications by outcome; a digest counts for each that it holds",
                Family::default()
            ),
            reloads: register!("reloader_reload_executed", "Restarts, under Reloader's name", Family::default()),
            reloads_by_namespace: by_namespace.then(|| {
                register!(
                    "reloader_reload_executed_total_by_namespace",
                    "The same for each namespace",
                    Family::default()
                )
            }),
            registry,
            unwritten: Mutex::default(),
            names_workloads: false,
        };
        metrics.start_from_zero();
        metrics
    }

    /// With `true`, workloads that are not at rest get series of their own.
    #[must_use]
    pub fn naming_workloads(self, names_workloads: bool) -> Self {
        Self { names_workloads, ..self }
    }

    /// Prometheus sees no increase in a series that appears with its first count.
    fn start_from_zero(&self) {
        let series = [
            (&self.failures, "reason", &["forbidden", "other"][..]),
            (&self.notifications, "outcome", &["sent", "failed", "dropped"]),
            (&self.reloads, "success", &["true", "false"]),
        ];
        for (family, label, values) in series {
            values.iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
        }
        for cause in ["configmap", "secret", "secretproviderclass", "several", "unknown"] {
            for via in ["rollout", "restart-at", "eviction", "fallback", "rerun", "write"] {
                drop(self.restarts.get_or_create(&[("cause", cause), ("via", via)]));
            }
        }
        for outcome in Outcome::ALL {
            drop(self.admissions.get_or_create(&[("outcome", outcome.label())]));
        }
    }

    /// Starts the series of a namespace that has a followed workload.
    pub fn follow(&self, namespace: &str) {
        for (family, success) in
            self.reloads_by_namespace.iter().flat_map(|family| [(family, "true"), (family, "false")])
        {
            drop(family.get_or_create(&[("success", success.to_owned()), ("namespace", namespace.to_owned())]));
        }
    }

    pub fn restart(&self, cause: &[SourceRef], via: &Via) {
        let cause = match cause {
            [] => "unknown",
            [first, rest @ ..] if rest.iter().all(|other| other.kind == first.kind) => first.kind.as_str(),
            _ => "several",
        };
        let via = match via {
            Via::Rollout => "rollout",
            Via::RestartAt => "restart-at",
            Via::Eviction => "eviction",
            Via::Fallback => "fallback",
            Via::Rerun { .. } => "rerun",
            Via::Write => "write",
        };
        self.restarts.get_or_create(&[("cause", cause), ("via", via)]).inc();
    }

    pub fn reload(&self, namespace: &str, succeeded: bool) {
        let success = if succeeded { "true" } else { "false" };
        self.reloads.get_or_create(&[("success", success)]).inc();
        if let Some(family) = &self.reloads_by_namespace {
            family.get_or_create(&[("success", success.to_owned()), ("namespace", namespace.to_owned())]).inc();
        }
    }

    pub fn notifications(&self, outcome: &'static str, count: usize) {
        self.notifications.get_or_create(&[("outcome", outcome)]).inc_by(count as u64);
    }

    pub fn admission(&self, outcome: Outcome, took: Duration) {
        self.admissions.get_or_create(&[("outcome", outcome.label())]).observe(took.as_secs_f64());
    }

    pub fn refused_caller(&self) {
        self.refused_callers.inc();
    }

    pub fn failure(&self, is_forbidden: bool) {
        self.failures.get_or_create(&[("reason", if is_forbidden { "forbidden" } else { "other" })]).inc();
    }

    pub fn watch_failing(&self, resource: &str, namespace: Option<&str>, is_failing: bool) {
        let labels = [("resource", resource.to_owned()), ("within", namespace.unwrap_or("cluster").to_owned())];
        self.watches.get_or_create(&labels).set((!is_failing).into());
    }

    pub fn lost_lease(&self) {
        self.leases_lost.inc();
    }

    pub fn set_leader(&self, is_leader: bool) {
        self.leader.set(is_leader.into());
        self.unwritten.lock().clear();
    }

    /// For a workload with a restart due that its marks do not show, or with `None`, that has none any more.
    pub fn note_unwritten(&self, id: &WorkloadId, state: Option<State>) {
        let mut unwritten = self.unwritten.lock();
        match state {
            Some(state) => unwritten.entry(id.clone()).or_insert((state, Timestamp::now())).0 = state,
            None => drop(unwritten.remove(id)),
        }
    }

    pub fn unwritten(&self, id: &WorkloadId) -> Option<(State, Option<Timestamp>)> {
        self.unwritten.lock().get(id).map(|(state, since)| (*state, Some(*since)))
    }

    /// `workloads` is read on the leader alone, so that a sum over the replicas is right.
    pub fn encode(&self, workloads: impl Iterator<Item = Sample>, certificate: Option<Timestamp>) -> String {
        let workloads = (self.leader.get() == 1).then_some(workloads).into_iter().flatten();
        let of_workloads = workload_metrics::registry(workloads, self.names_workloads, Timestamp::now());
        self.certificate.set(certificate.map_or(0, Timestamp::as_second));
        let mut body = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut body, &self.registry).and_then(|()| text::encode(&mut body, &of_workloads));
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_unpinned_pod_shows_as_an_increase() {
        let text = Metrics::new(false).encode(std::iter::empty(), None);
        assert!(text.contains(r#"restamp_admission_duration_seconds_count{outcome="unpinned"} 0"#));
    }
}
