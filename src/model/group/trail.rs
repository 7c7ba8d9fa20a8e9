//! What a workload's revisions remember of an undo, for when its record does not.

use jiff::Timestamp;
use serde_json::Value;

use super::member::Member;
use crate::model::{
    annotation::RECORD,
    json::Lenient,
    record::{Good, Record, Stored},
    source::{Pin, Pins, SourceRef},
    workload::{Images, Revision},
};

/// Three times what Kubernetes retains by default.
const MAX_REVISIONS: usize = 32;

/// The newest revisions, oldest first, without their templates.
#[derive(Clone, Debug, Default)]
pub struct Trail(Vec<Footprint>);

#[derive(Clone, Debug)]
struct Footprint {
    name: String,
    number: i64,
    created: Timestamp,
    pins: Pins,
    images: Images,
    /// The copy of the record that its controller has given it, less the sources.
    record: Option<Record>,
}

/// What a [`Trail`] adds to the record.
#[derive(Clone, Debug, Default)]
pub struct Recalled {
    /// The pins that the template has gone back from.
    pub left: Pins,
    pub good: Option<Good>,
    /// The config of the stable revision, behind an aborted canary.
    pub stable: Option<Good>,
    /// What the template's own revision has kept of the record.
    pub record: Option<Record>,
}

impl Trail {
    /// Takes any revision in the namespace. A workload that has just been created again has yet to adopt its orphans.
    pub fn add<'a>(&mut self, mut members: impl Iterator<Item = &'a Member>, object: &Value) {
        let (revision, name) = (Revision::of(object), object.text("metadata.name").unwrap_or_default());
        let is_of = |member: &Member| match &revision.owner {
            Some(owner) => *owner == member.workload.uid,
            None => name.rsplit_once('-').is_some_and(|(workload, _)| *workload == *member.id().name),
        };
        if members.any(is_of) {
            self.0.push(Footprint {
                name: name.to_owned(),
                number: revision.number,
                created: revision.created,
                pins: revision.pins(),
                images: Images::of(&revision.template),
                record: Stored::parse(object.annotation(RECORD)).record().map(|it| it.with_sources([].into())),
            });
            self.0.sort_by_key(|it| it.number);
            self.0.drain(..self.0.len().saturating_sub(MAX_REVISIONS));
        }
    }

    /// For a template whose record is lost. Any revision may be one that was undone, since releases may have followed.
    pub(super) fn after_a_loss(&self, pins: &Pins) -> Recalled {
        let record = self.0.iter().rfind(|it| it.pins == *pins).and_then(|it| it.record.clone());
        let left = |(source, pin): (&SourceRef, Pin)| {
            let left = self.0.iter().rfind(|it| self.has_gone_back(it, source, pin))?;
            Some((source.clone(), left.pins.get(source)?))
        };
        Recalled {
            left: pins.iter().filter_map(left).collect(),
            good: record.clone().and_then(|it| it.good),
            stable: None,
            record,
        }
    }

    /// For a template whose record an undo may have replaced with an old one. Only the last move can be that undo.
    pub(super) fn after_a_replacement(&self, pins: &Pins) -> Recalled {
        // Its controller may have yet to renumber the revision that is back.
        let before = self.0.iter().rev().take(2).find(|it| it.pins != *pins);
        let left = before.map(|before| {
            let has_gone_back =
                |source: &SourceRef| pins.get(source).is_some_and(|it| self.has_gone_back(before, source, it));
            before.pins.clone().filter(has_gone_back)
        });
        Recalled { left: left.unwrap_or_default(), ..Recalled::default() }
    }

    /// The config of the ReplicaSet with this name, which a Rollout calls stable.
    pub(super) fn stable(&self, name: &str) -> Option<Good> {
        let stable = self.0.iter().find(|it| it.name == name && !it.pins.is_empty())?;
        Some(Good { pins: stable.pins.clone(), data: None, images: stable.images, replaced: stable.created })
    }

    /// Whether `revision` has another snapshot of `source`, and came after one that had `pin`.
    fn has_gone_back(&self, revision: &Footprint, source: &SourceRef, pin: Pin) -> bool {
        let has_it = |pins: &Pins| pins.get(source) == Some(pin);
        let good = revision.record.as_ref().and_then(|record| record.good.as_ref());
        // Two revisions can be made in one second, and then only what the later one has kept tells their order.
        let came_after = good.is_some_and(|good| has_it(&good.pins))
            || self.0.iter().any(|earlier| has_it(&earlier.pins) && earlier.created < revision.created);
        revision.pins.has(source) && !has_it(&revision.pins) && came_after
    }
}
