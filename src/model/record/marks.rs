//! The marks: everything that restamp ever writes to a user's object.

use serde_json::Value;

use super::{forgery::Forgery, parse::Stored, stored::Record};
use crate::model::{
    annotation::{MARKS, PENDING, PINNED, PINS, RECORD, REPLACING, REQUESTED, ROLLOUTS, STAMP, STATE, WORKLOAD_REF},
    json::Lenient,
    restart::HeldRestart,
    source::{Checksum, Pins, is_object_name},
    workload::{Kind, WorkloadId, kind::ROLLOUT},
};

/// Kubernetes refuses an object whose annotations, keys and values together, are larger.
const ANNOTATION_BYTES: usize = 256 * 1024;

const PROBE: &str = "probe";

/// Each mark as the text that is stored, readable or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub stamp: Option<String>,
    pub pins: PinMarks,
    pub record: Option<String>,
    pub requested: Option<String>,
    pub pending: Option<String>,
    pub workload_ref: Option<String>,
    pub rollouts: Option<String>,
    pub replacing: Option<String>,
    /// The one label on the object itself.
    pub state: Option<String>,
    /// A Rollout's `spec.restartAt`, which people write too.
    pub restart_at: Option<String>,
}

/// The two marks that stand beside the stamp on a pinned template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinMarks {
    pub map: Option<String>,
    pub label: Option<String>,
}

impl PinMarks {
    pub fn of(pins: &Pins) -> Self {
        let unless_empty = |text: String| (!pins.is_empty()).then_some(text);
        Self { map: unless_empty(pins.to_string()), label: unless_empty("true".to_owned()) }
    }

    pub fn on(template: &Value) -> Self {
        Self { map: template.annotation(PINS).map(str::to_owned), label: template.label(PINNED).map(str::to_owned) }
    }

    pub fn are_there(&self) -> bool {
        self.map.is_some()
    }

    /// Whether there are pins, just as restamp would write them.
    pub fn are_intact(&self) -> bool {
        self.are_there() && *self == Self::of(&self.read())
    }

    /// None counts without the label, since no pod would reach the webhook.
    pub fn read(&self) -> Pins {
        self.map.as_deref().filter(|_| self.label.as_deref() == Some("true")).map(Pins::parse).unwrap_or_default()
    }
}

impl Marks {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let mark = |key| object.annotation(key).map(str::to_owned);
        Self {
            stamp: object.at(kind.template).annotation(STAMP).map(str::to_owned),
            pins: PinMarks::on(object.at(kind.template)),
            record: mark(RECORD),
            requested: mark(REQUESTED),
            pending: mark(PENDING),
            workload_ref: mark(WORKLOAD_REF),
            rollouts: mark(ROLLOUTS),
            replacing: mark(REPLACING),
            state: object.label(STATE).map(str::to_owned),
            restart_at: object.text("spec.restartAt").filter(|_| *kind == ROLLOUT).map(str::to_owned),
        }
    }

    /// What is left after opting out: those on the template and `restartAt`, since removing any would disturb pods.
    #[must_use]
    pub fn opted_out(&self) -> Self {
        Self { restart_at: self.restart_at.clone(), ..Self::default() }.with_template_of(self)
    }

    /// With the stamp and the pins of `other`.
    #[must_use]
    pub fn with_template_of(self, other: &Self) -> Self {
        Self { stamp: other.stamp.clone(), pins: other.pins.clone(), ..self }
    }

    /// With a value in the trigger field that the webhook takes off again. A dry run of it shows whether that answers.
    #[must_use]
    pub fn with_probe(&self) -> Self {
        Self { requested: Some(PROBE.to_owned()), ..self.clone() }
    }

    pub fn has_probe(&self) -> bool {
        self.requested.as_deref() == Some(PROBE)
    }

    pub fn differ_in_template(&self, other: &Self) -> bool {
        self.stamp != other.stamp || self.pins != other.pins
    }

    /// Whether they differ in more than the stamp and the pins.
    pub fn differ_outside_template(&self, other: &Self) -> bool {
        self.annotations() != other.annotations() || self.state != other.state || self.restart_at != other.restart_at
    }

    /// The marks of a Rollout that holds no template of its own. A stamp would make it invalid.
    #[must_use]
    pub fn referring(&self, followed_target: Option<&WorkloadId>) -> Self {
        let workload_ref = followed_target.map(ToString::to_string);
        Self { workload_ref, restart_at: self.restart_at.clone(), ..Self::default() }
    }

    /// With `record`, and with the `pending` line and the label that go with it.
    #[must_use]
    pub fn with_record(&self, record: &Record) -> Self {
        let pending = record.restarts.held().map(HeldRestart::line);
        Self { record: Some(record.to_json()), pending, state: record.label(), ..self.clone() }
    }

    #[must_use]
    pub fn with_edited_record(self, edit: impl FnOnce(Record) -> Record) -> Self {
        self.stored().record().map(|record| self.with_record(&edit(record))).unwrap_or(self)
    }

    pub fn stored(&self) -> Stored {
        Stored::with_pending(self.record.as_deref(), self.pending.as_deref())
    }

    /// The restart that is held back, if any.
    pub fn held(&self) -> Option<HeldRestart> {
        self.pending.as_ref()?;
        self.stored().record()?.restarts.held().cloned()
    }

    /// Hardly any record has one, so this can be asked of many.
    pub fn forgeries(&self) -> Vec<Forgery> {
        let text = self.record.as_deref().filter(|text| text.contains(r#""forgeries":"#));
        Stored::parse(text).record().map(|record| record.forgeries).unwrap_or_default()
    }

    /// Tells whether the record has moved. For one that cannot be read, it goes by the text.
    pub fn record_id(&self) -> Option<Checksum> {
        let text = self.record.as_deref()?;
        Some(self.stored().record().map_or_else(|| Checksum::of(text), |record| record.id()))
    }

    /// The names in `rollouts`.
    pub fn referrers(&self) -> impl Iterator<Item = &str> {
        self.rollouts.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| is_object_name(name))
    }

    pub(super) fn annotations(&self) -> [(&'static str, Option<&str>); 6] {
        [
            (RECORD, &self.record),
            (REQUESTED, &self.requested),
            (PENDING, &self.pending),
            (WORKLOAD_REF, &self.workload_ref),
            (ROLLOUTS, &self.rollouts),
            (REPLACING, &self.replacing),
        ]
        .map(|(key, value)| (key, value.as_deref()))
    }

    pub(super) fn template_annotations(&self) -> [(&'static str, Option<&str>); 2] {
        [(STAMP, self.stamp.as_deref()), (PINS, self.pins.map.as_deref())]
    }

    /// Whether the object's own annotations have room for these marks.
    pub fn fit_on(&self, object: &Value) -> bool {
        fit(object, self.annotations())
    }

    /// Whether the template's annotations have room for the stamp and the pins.
    pub fn stamp_fits_on(&self, template: &Value) -> bool {
        fit(template, self.template_annotations())
    }
}

fn fit<const N: usize>(object: &Value, marks: [(&str, Option<&str>); N]) -> bool {
    let others = object.pairs("metadata.annotations").filter(|(key, _)| !MARKS.contains(key));
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key, value?)));
    others.chain(marks).map(|(key, value)| key.len() + value.len()).sum::<usize>() <= ANNOTATION_BYTES
}
