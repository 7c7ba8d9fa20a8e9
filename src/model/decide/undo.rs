//! Telling an undo from any other write that has pins in it.

use serde_json::Value;

use super::write::{Write, Writer};
use crate::model::{
    annotation::{PINS, STAMP},
    group::{Group, Member},
    record::{Marks, Rejected},
    source::SourceRef,
    workload::{Revision, template},
};

/// How a write brings back a retained revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Undo {
    /// The rest of the template stays, and so does its spelling. A ReplicaSet has defaults that a Rollout in Git
    /// lacks, and the sync that takes them out again would count as a release.
    OfConfigAlone,
    OfTheTemplate,
}

/// Whether the revisions are worth a look.
pub(super) fn is_possible(write: Write, old: &Marks, sent: &Marks) -> bool {
    let Write { kind, writer, object, .. } = write;
    if !matches!(writer, Writer::Kubectl | Writer::Other) || !sent.pins.are_intact() {
        return false;
    }
    if old.differ_in_template(sent) {
        // An earlier call of this webhook may have moved them, and the record with them.
        return sent.record == old.record || [STAMP, PINS].iter().any(|key| write.may_have_set(kind.template, key));
    }
    // Any patch leaves the marks as they are. With nothing kept out, a release comes to the same as an undo, and it
    // takes along a change that came with it.
    let keeps_out = old.pending.is_some() || old.stored().record().is_some_and(|record| record.rolled_back.is_some());
    keeps_out && write.old.is_some_and(|old| !template::same(kind, old, object))
}

/// `None` if `sent` is not the template of one of the group's `revisions`.
pub(super) fn of(group: &Group, revisions: &[Revision], old: &Value, sent: &Value) -> Option<Undo> {
    let owned = || revisions.iter().filter(|revision| group.owns(revision));
    let is_respelled = group.id().kind.custom && group.is_observed() && group.paused().is_none();
    let present = owned().max_by_key(|revision| revision.number);
    let present = present.filter(|present| is_respelled && present.has_marks_of(old) && !present.has_marks_of(sent));
    let is_marks_alone = template::differ_in_marks_alone(old, sent);
    let undo = |target: &Revision| match present {
        Some(present) if present.is_like(&target.template) && (is_marks_alone || target.is_like(sent)) => {
            Some(Undo::OfConfigAlone)
        }
        _ => target.is_like(sent).then_some(Undo::OfTheTemplate),
    };
    owned().filter(|revision| revision.has_marks_of(sent)).find_map(undo)
}

/// The pinned sources that the revision reads, and has no pin for.
pub(super) fn unpinned(stored: &Member, sent: &Marks) -> Vec<SourceRef> {
    let is_read = |source: &SourceRef| stored.workload.usages().is_some_and(|usages| usages.get(source).is_some());
    let kept = sent.pins.read();
    stored.marks.pins.read().sources().filter(|source| is_read(source) && !kept.has(source)).cloned().collect()
}

/// The marks of `stored` with the template's as they were sent. The decision finds what a pin that moves takes back,
/// so only what a pin that comes back does is noted here.
pub(super) fn marks(stored: &Member, sent: &Marks) -> Marks {
    let (before, after) = (stored.marks.pins.read(), sent.pins.read());
    stored.marks.clone().with_template_of(sent).with_edited_record(|mut record| {
        for (source, entry) in record.sources.iter().filter(|(source, _)| after.has(source) && !before.has(source)) {
            let rolled_back = record.rolled_back.get_or_insert_default();
            rolled_back.undo = stored.workload.version;
            rolled_back.rejected.insert(source.clone(), Rejected::of(entry));
        }
        // Otherwise it would look as if another webhook had dropped these pins.
        for source in unpinned(stored, sent) {
            record.sources.entry(source).and_modify(|entry| entry.snapshot = None);
        }
        record
    })
}

/// Whether it may be an undo to a revision that has no pins. Nothing tells that from a bare manifest but the writer,
/// or an old stamp.
pub(super) fn is_to_before_pinning(write: Write, old: &Marks, sent: &Marks) -> bool {
    let is_undo = match write.writer {
        Writer::Kubectl => true,
        Writer::Other => sent.stamp.is_some() && sent.stamp != old.stamp,
        _ => false,
    };
    is_undo && old.pins.are_there() && !sent.pins.are_there()
}
