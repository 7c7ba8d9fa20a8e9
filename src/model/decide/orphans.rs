//! Orphaned pods: those that a delete with `--cascade=orphan` left running, and that a new object
//! with the same selector will adopt.
//!
//! The record went with the old object, so nothing says what those pods have read. All that follows
//! is a guess from times: the pods are taken to be current unless a source was written after their
//! revision was made. The writer is told which way the guess went.

use jiff::Timestamp;
use serde_json::Value;

use super::{decision::Decision, reading::Reading};
use crate::model::{
    annotation::STAMP,
    json::Lenient,
    policy::Need,
    record::{Marks, PinMarks},
    source::{HashingKey, SourceRef},
    text::list,
    workload::Revision,
};

/// A ReplicaSet or a ControllerRevision that nothing owns.
#[derive(Clone, Debug)]
pub struct Orphan {
    stamp: Option<String>,
    pins: PinMarks,
    created: Timestamp,
    /// A ControllerRevision's number, or how many pods a ReplicaSet has.
    rank: i64,
}

impl Orphan {
    /// Keeps in `in_use` the orphan that most likely has the pods, of all the revisions seen.
    pub fn consider(in_use: &mut Option<Self>, revision: &Value) {
        let rank = revision.number("revision").or_else(|| revision.number("spec.replicas")).unwrap_or(0);
        let template = Revision::template_in(revision);
        if rank > in_use.as_ref().map_or(0, |orphan| orphan.rank) && !revision.has_controller() {
            let stamp = template.annotation(STAMP).map(str::to_owned);
            *in_use = revision.created().map(|created| Self { stamp, pins: PinMarks::on(template), created, rank });
        }
    }

    /// Takes the marks of a new object that has just been stamped. Gives it the orphan's stamp if the
    /// pods are to stay, and returns a warning for the writer.
    pub(super) fn adopt(
        self,
        marks: &mut Marks,
        reading: &Reading,
        decision: &Decision,
        key: &HashingKey,
        now: Timestamp,
    ) -> Option<String> {
        // The lack of a stamp says nothing of what the pods have read.
        let is_unstamped = self.stamp.is_none() && marks.stamp.is_none();
        if self.stamp == marks.stamp && self.pins == marks.pins && !is_unstamped {
            return None;
        }
        if marks.pins.are_there() && !self.pins.are_there() {
            return Some("the orphaned pods will be replaced, because their config is not pinned yet".to_owned());
        }
        // The controller compares their snapshots with the sources, so those need no guess. It also finds out whether
        // today's content has been undone, so their pins stay until it has.
        let pins = self.pins.read();
        let is_blocked = !decision.missing.is_empty();
        let has_todays_stamp = marks.stamp.is_none() && self.stamp == Some(decision.hash.to_string());
        let suspects = list(self.suspects(reading).filter(|source| !pins.has(source) && !has_todays_stamp));
        if !is_blocked && !suspects.is_empty() {
            if !pins.is_empty() {
                let record = decision.running.clone().with_stamp(self.stamp.as_deref(), key).with_all_pods_stale(now);
                *marks = Marks { stamp: self.stamp, pins: self.pins, ..marks.with_record(&record) };
            } else if is_unstamped {
                *marks = marks.clone().with_edited_record(|record| record.with_all_pods_stale(now));
            }
            return Some(format!("the orphaned pods will be replaced, since {suspects} may have changed"));
        }
        let record = decision.running.clone().with_stamp(self.stamp.as_deref(), key);
        // Pods that run while a required source is missing have read an earlier one.
        let record = if is_blocked { record.with_all_pods_stale(now) } else { record };
        *marks = Marks { stamp: self.stamp, pins: self.pins, ..marks.with_record(&record) };
        let why = if is_blocked {
            "for now; they are replaced once new pods can start"
        } else {
            "since no source is newer than their revision"
        };
        (is_blocked || !(is_unstamped || has_todays_stamp)).then(|| format!("left the orphaned pods running {why}"))
    }

    /// The sources that may have changed since the pods started.
    fn suspects<'a>(&self, reading: &'a Reading) -> impl Iterator<Item = &'a SourceRef> {
        // A deletion leaves no time. For stamped pods, a stamp other than today's hints at one. For
        // pods with no stamp, nothing suggests that the source was ever there.
        let is_stamped = self.stamp.is_some();
        let absent = reading
            .0
            .iter()
            .filter(move |(_, is)| is_stamped && is.found.is_none() && is.followed.need == Need::Optional);
        reading.written_after(self.created).chain(absent.map(|(source, _)| source))
    }
}
