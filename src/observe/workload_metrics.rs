//! The series that say where the workloads stand.
//!
//! Each scrape builds them anew from the records. So a new leader shows what an earlier one did, and no series outlasts
//! its cause.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::model::{
    group::Group,
    record::{Record, RolledBack},
    report::State,
    restart::HoldKind,
    workload::WorkloadId,
};

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

const UNDONE: &str = "undone";
/// What needs a person. A state cannot tell: `held` hides a failure behind it, and who made an undo.
const TROUBLES: [&str; 3] = ["failed", "stuck", UNDONE];

/// One followed workload, at one scrape.
pub struct Sample {
    id: WorkloadId,
    state: State,
    on_old_config_since: Option<Timestamp>,
    hold: Option<HoldKind>,
    troubles: Vec<&'static str>,
}

impl Sample {
    pub fn of(group: &Group, state: State, on_old_config_since: Option<Timestamp>, now: Timestamp) -> Self {
        let failure = Some(State::of_last_restart(group, now)).filter(|it| matches!(it, State::Failed | State::Stuck));
        let undone = group.record().and_then(Record::undone_failure).map(|_| UNDONE);
        Self {
            id: group.id().clone(),
            state,
            on_old_config_since,
            hold: group.record().and_then(hold).filter(|hold| State::of_hold(*hold) == state),
            troubles: failure.map(State::as_str).into_iter().chain(undone).collect(),
        }
    }

    fn named<const N: usize>(&self, labels: [(&'static str, &str); N]) -> Vec<(&'static str, String)> {
        let id = [("namespace", &*self.id.namespace), ("kind", self.id.kind.name), ("name", &*self.id.name)];
        id.into_iter().chain(labels).map(|(label, value)| (label, value.to_owned())).collect()
    }
}

/// An undo is in the record a moment before its hold is.
fn hold(record: &Record) -> Option<HoldKind> {
    record.restarts.held().map(|held| held.hold).or(record.rolled_back.as_ref().map(RolledBack::hold))
}

pub fn registry(samples: impl Iterator<Item = Sample>, names_workloads: bool, now: Timestamp) -> Registry {
    let mut counts = BTreeMap::from(State::ALL.map(|state| (state.as_str(), 0)));
    let (mut oldest, mut troubled) = (counts.clone(), BTreeMap::from(TROUBLES.map(|trouble| (trouble, 0))));
    let (named_states, named_troubles) = (Gauges::default(), Gauges::default());
    for sample in samples {
        let state = sample.state.as_str();
        let age = sample.on_old_config_since.map_or(0, |since| now.duration_since(since).as_secs());
        *counts.entry(state).or_default() += 1;
        oldest.entry(state).and_modify(|oldest| *oldest = age.max(*oldest));
        if names_workloads && sample.state != State::Current {
            let hold = sample.hold.map(|hold| hold.to_string()).unwrap_or_default();
            named_states.get_or_create(&sample.named([("state", state), ("hold", &hold)])).set(1);
        }
        for &trouble in &sample.troubles {
            *troubled.entry(trouble).or_default() += 1;
            if names_workloads {
                named_troubles.get_or_create(&sample.named([("trouble", trouble)])).set(1);
            }
        }
    }

    let mut registry = Registry::default();
    registry.register("restamp_workloads", "Followed workloads by state, from the leader", by("state", counts));
    registry.register(
        "restamp_old_config_age_seconds",
        "The longest that a workload in this state has run old config",
        by("state", oldest),
    );
    registry.register(
        "restamp_troubled_workloads",
        "Workloads whose restart has failed, is stuck, or was undone by restamp, from the leader",
        by("trouble", troubled),
    );
    if names_workloads {
        registry.register("restamp_workload_state", "1 for each workload that is not current", named_states);
        registry.register("restamp_workload_trouble", "1 for each workload that has this trouble", named_troubles);
    }
    registry
}

fn by(label: &'static str, values: BTreeMap<&str, i64>) -> Gauges {
    let gauges = Gauges::default();
    for (name, value) in values {
        gauges.get_or_create(&vec![(label, name.to_owned())]).set(value);
    }
    gauges
}
