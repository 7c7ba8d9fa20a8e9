//! What a template, a revision or a pod needs of the snapshots.

use serde_json::Value;

use super::owner::NamedOwner;
use crate::model::{
    json::Lenient,
    source::{Pin, Pins, SourceRef, is_snapshot_name},
    workload::Usages,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pins: Box<[(SourceRef, Pin)]>,
    /// The snapshots that its spec names, and its pins do not.
    others: Box<[SourceRef]>,
    /// Of a pod that has a container to start, and a controller to replace it: the snapshots that this takes.
    pub waits_for: Box<[SourceRef]>,
    pub owner: Option<NamedOwner>,
    /// It is a live pod that reads a source which its revision pins.
    pub has_missed_its_pins: bool,
}

impl User {
    pub fn of_template(template: &Value) -> Self {
        let pins = Pins::on(template);
        let usages = Usages::of(template).before_pinning(&pins);
        let others = usages.sources().filter(|source| is_snapshot_name(source.name())).cloned().collect();
        Self { others, ..Self::of_pins(&pins) }
    }

    pub fn of_pins(pins: &Pins) -> Self {
        Self { pins: pins.present().map(|(source, pin)| (source.clone(), pin)).collect(), ..Self::default() }
    }

    pub fn of_pod(pod: &Value) -> Self {
        let containers =
            || pod.items("status.containerStatuses").iter().chain(pod.items("status.initContainerStatuses"));
        // One that runs an init container has its volumes, and may be halfway through a migration.
        let has_begun = containers().any(|container| container.at("state.running").is_object());
        let is_waiting = (pod.text("status.phase") == Some("Pending") && !has_begun)
            || containers()
                .any(|container| container.text("state.waiting.reason") == Some("CreateContainerConfigError"));
        let is_live = pod.at("metadata.deletionTimestamp").is_null()
            && !matches!(pod.text("status.phase"), Some("Succeeded" | "Failed"));
        let usages = Usages::of(pod);
        let has_missed_its_pins = is_live && Pins::on(pod).sources().any(|source| usages.get(source).is_some());
        let usages = if is_waiting && is_live && pod.has_controller() { usages } else { Usages::default() };
        let required = usages.required().map(|(source, _)| source).filter(|source| is_snapshot_name(source.name()));
        let (waits_for, owner) = (required.cloned().collect(), NamedOwner::of(pod));
        Self { waits_for, owner, has_missed_its_pins, ..Self::of_template(pod) }
    }

    pub fn pins(&self) -> impl Iterator<Item = (&SourceRef, Pin)> {
        self.pins.iter().map(|(source, pin)| (source, *pin))
    }

    pub fn snapshots(&self) -> impl Iterator<Item = SourceRef> {
        self.pins().map(|(source, pin)| pin.target(source)).chain(self.others.iter().cloned())
    }
}
