//! One new pod on its way through the webhook.

use std::collections::BTreeSet;

use json_patch::{PatchOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::Value;

use super::keys::KeyNames;
use crate::model::{
    annotation::PINS,
    decide::Reply,
    json::Lenient,
    policy::Pinnable,
    source::{Pin, Pins, SourceRef},
    workload::{Pod, Usages},
};

#[derive(Debug)]
pub struct PodPins {
    /// Those of its pins whose source it reads, itself or by the snapshot.
    pub pins: Pins,
    usages: Usages,
    is_readable: bool,
}

impl PodPins {
    pub fn of(pod: &Value, pinnable: Pinnable) -> Self {
        let (usages, pins) = (Usages::of(pod), Pins::on(pod));
        let read = usages.clone().before_pinning(&pins);
        let pins = pins.filter(|source| pinnable.includes(source.kind) && read.get(source).is_some());
        Self { pins, usages, is_readable: Pins::is_readable(pod.annotation(PINS).unwrap_or_default()) }
    }

    /// For the pins that `pod` has missed, and that its replacement would ask for again.
    pub fn missed_by(pod: &Pod) -> Self {
        Self { pins: pod.missed_pins.clone(), usages: pod.usages.clone(), is_readable: true }
    }

    /// The keys of `source` that some container cannot start without, by either name.
    pub fn required(&self, source: &SourceRef) -> impl Iterator<Item = &String> {
        let snapshot = self.pins.get(source).and_then(|pin| self.usages.get(&pin.target(source)));
        self.usages.get(source).into_iter().chain(snapshot).filter_map(|usage| usage.required.as_ref()).flatten()
    }

    /// Those of them that a snapshot with `keys` lacks.
    pub fn lacking(&self, source: &SourceRef, keys: &KeyNames) -> BTreeSet<String> {
        self.required(source).filter(|key| !keys.has(key)).cloned().collect()
    }

    /// Whether it has come with the snapshot in place of `source`, as from an admission policy.
    pub fn has_snapshot_of(&self, source: &SourceRef) -> bool {
        self.pins.get(source).is_some_and(|pin| self.usages.get(&pin.target(source)).is_some())
    }

    /// For a pod that is not restamp's to pin. An admission policy knows less of the scope, and may have pinned it.
    pub fn unpin(&self) -> Reply {
        let patch =
            self.pins.iter().flat_map(|(source, pin)| self.rename(&pin.target(source), source).collect::<Vec<_>>());
        Reply { patch: patch.collect(), ..Reply::default() }
    }

    /// `unavailable` are the sources whose snapshot cannot be had, each with why not. A pod may name snapshots
    /// already, on a second call or from a backup, so for those it is pointed back at the source.
    pub fn reply(&self, unavailable: &[(SourceRef, String)]) -> Reply {
        let mut reply = Reply::default();
        reply.warnings.extend((!self.is_readable).then(|| {
            format!(
                "cannot read all of {PINS}, so the pod reads some ConfigMaps or Secrets directly instead of their \
                     snapshots"
            )
        }));
        for (source, pin) in self.pins.iter() {
            let snapshot = pin.target(source);
            let is_required =
                [source, &snapshot].iter().any(|it| self.usages.get(it).is_some_and(|it| it.required.is_some()));
            let why = match unavailable.iter().find(|(unavailable, _)| unavailable == source) {
                _ if pin == Pin::Absent && is_required => Some("it did not exist when the revision was made"),
                unavailable => unavailable.map(|(_, why)| why.as_str()),
            };
            reply
                .warnings
                .extend(why.map(|why| format!("the pod reads {source} directly instead of its snapshot: {why}")));
            let (from, to) = if why.is_some() { (&snapshot, source) } else { (source, &snapshot) };
            reply.patch.extend(self.rename(from, to));
        }
        reply
    }

    fn rename(&self, from: &SourceRef, to: &SourceRef) -> impl Iterator<Item = PatchOperation> {
        let sites = self.usages.get(from).into_iter().flat_map(|usage| &usage.sites);
        let paths = sites.filter_map(|site| PointerBuf::parse(site.pointer(from.kind)?).ok());
        paths.map(|path| PatchOperation::Replace(ReplaceOperation { path, value: to.name().into() }))
    }
}
