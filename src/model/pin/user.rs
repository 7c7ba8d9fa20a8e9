//! What a template, a revision or a pod needs of the snapshots.

use serde_json::Value;

use super::{keys::KeyNames, owner::NamedOwner};
use crate::model::{
    json::Lenient,
    source::{Pin, Pins, SourceRef, is_snapshot_name},
    workload::{Revision, Usages, symptom},
};

/// About what a name takes beside its text: its place in a list, and the heads of its allocations.
const BYTES_FOR_A_NAME: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pins: Box<[(SourceRef, Pin)]>,
    /// The snapshots that its spec names, and its pins do not.
    others: Box<[SourceRef]>,
    /// Of a pod that has a container to start, and a controller to replace it: the snapshots that this takes.
    pub waits_for: Box<[Wait]>,
    pub owner: Option<NamedOwner>,
    /// It is a live pod that reads a snapshot in place of a source.
    pub has_followed_its_pins: bool,
    /// It is a live pod that reads a source which its revision pins.
    pub has_missed_its_pins: bool,
    /// It is a live pod that keeps crashing, or cannot create a container.
    pub is_ailing: bool,
}

/// A pod cannot start until the target of `pin` exists, and has these keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub source: SourceRef,
    pub pin: Pin,
    pub keys: KeyNames,
}

impl User {
    pub fn of_template(template: &Value) -> Self {
        Self::new(&Pins::on(template), &Usages::of(template))
    }

    pub fn of_revision(revision: &Value) -> Self {
        Self { owner: NamedOwner::of(revision), ..Self::of_template(Revision::template_in(revision)) }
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
        let (pins, usages) = (Pins::on(pod), Usages::of(pod));
        let wait = |(source, pin): (&SourceRef, Pin)| {
            let required = usages.get(&pin.target(source))?.required.as_ref()?;
            Some(Wait { source: source.clone(), pin, keys: KeyNames::new(required.iter().map(String::as_str)) })
        };
        let can_be_helped = is_waiting && is_live && pod.has_controller();
        Self {
            waits_for: pins.iter().filter(|_| can_be_helped).filter_map(wait).collect(),
            owner: NamedOwner::of(pod),
            has_followed_its_pins: is_live && pins.iter().any(|(it, pin)| usages.get(&pin.target(it)).is_some()),
            has_missed_its_pins: is_live && pins.sources().any(|source| usages.get(source).is_some()),
            is_ailing: is_live && symptom::is_ailing(pod),
            ..Self::new(&pins, &usages)
        }
    }

    fn new(pins: &Pins, usages: &Usages) -> Self {
        let mut pinned: Vec<_> = pins.snapshots().collect();
        pinned.sort_unstable();
        let others = usages.sources().filter(|it| is_snapshot_name(it.name()) && pinned.binary_search(it).is_err());
        let pins = pins.iter().map(|(source, pin)| (source.clone(), pin)).collect();
        Self { pins, others: others.cloned().collect(), ..Self::default() }
    }

    pub fn pins(&self) -> impl Iterator<Item = (&SourceRef, Pin)> {
        self.pins.iter().map(|(source, pin)| (source, *pin))
    }

    pub fn snapshots(&self) -> impl Iterator<Item = SourceRef> {
        let present = self.pins().filter(|(_, pin)| *pin != Pin::Absent);
        present.map(|(source, pin)| pin.target(source)).chain(self.others.iter().cloned())
    }

    /// About what its names take.
    pub fn bytes(&self) -> usize {
        let names = self.pins.iter().map(|(source, _)| source).chain(&self.others);
        names.map(bytes).chain(self.waits_for.iter().map(Wait::bytes)).sum()
    }

    /// With as many of its names as fit into `room` bytes, the most useful first.
    #[must_use]
    pub fn within(self, mut room: usize) -> Self {
        let mut fits = |bytes| room.checked_sub(bytes).map(|left| room = left).is_some();
        Self {
            waits_for: self.waits_for.into_iter().filter(|wait| fits(wait.bytes())).collect(),
            pins: self.pins.into_iter().filter(|(source, _)| fits(bytes(source))).collect(),
            others: self.others.into_iter().filter(|snapshot| fits(bytes(snapshot))).collect(),
            ..self
        }
    }
}

impl Wait {
    pub fn bytes(&self) -> usize {
        bytes(&self.source) + self.keys.bytes()
    }
}

fn bytes(name: &SourceRef) -> usize {
    BYTES_FOR_A_NAME + name.name().len()
}
