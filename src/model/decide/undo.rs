//! Telling an undo from any other write.

use std::collections::BTreeSet;

use jiff::Timestamp;
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use serde_json::Value;

use super::write::{Write, Writer};
use crate::model::{
    annotation::{PINS, SETTINGS, STAMP},
    group::{Group, Member},
    json::Lenient,
    record::{Marks, PinMarks},
    restart::Step,
    source::{HashingKey, Pins, SourceRef},
    workload::{Revision, kind::DEPLOYMENT, template},
};

/// Why the revisions are worth a look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// The writer has sent a stamp or pins, as an undo does.
    Marks,
    /// It knows nothing of those, as Helm in a rollback, and may be giving up a rollout that has not finished.
    Template,
}

/// Where an undo goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Back {
    /// To the retained revision that was made then, whose stamp stays.
    ToRevision(Timestamp),
    /// To the last good pins, in a template that no revision has. The stamp is for restamp to work out.
    ToGood,
}

#[derive(Clone, Debug)]
pub(super) struct Undo {
    pub claim: Claim,
    pub back: Back,
    pub stamp: Option<String>,
    pub pins: PinMarks,
    /// The rest of the template stays, and so does its spelling. A Rollout's ReplicaSet has defaults and labels
    /// that the template in Git lacks, and the sync that takes them out again would count as a release.
    pub is_of_config_alone: bool,
}

impl Claim {
    pub fn of(write: Write, old: &Member, sent: &Marks) -> Option<Self> {
        let Write { kind, writer, object, .. } = write;
        let (record, is_release) = (old.marks.stored().record(), !template::same(kind, write.old?, object));
        let is_restarting = record.as_ref().and_then(|it| it.restarts.last()).is_some_and(|it| it.step != Step::Ended);
        let is_by_a_person = matches!(writer, Writer::Kubectl | Writer::Other);
        let has_sent_marks = if old.marks.differ_in_template(sent) {
            // An earlier call of this webhook may have moved them, and the record with them.
            let are_the_writers =
                sent.record == old.marks.record || [STAMP, PINS].iter().any(|it| write.may_have_set(kind.template, it));
            let are_of_an_old_rollout = is_restarting && (sent.stamp.is_some() || writer == Writer::Kubectl);
            (sent.pins.are_intact() || are_of_an_old_rollout) && (are_the_writers || sent.stamp.is_none())
        } else {
            // Any patch leaves the marks as they are, and one that brings an old image back may come with a change of
            // config. Unless that is held, it is a release, which takes the change along.
            sent.pins.are_intact() && is_release && (old.marks.pending.is_some() || write.is_rollout_undo())
        };
        // An operator's template has no stamp to go back to.
        let may_go_back = old.marks.pins.are_there() || (is_restarting && old.workload.controller.is_none());
        match (is_by_a_person && has_sent_marks, is_release && may_go_back) {
            (true, _) => Some(Self::Marks),
            (false, true) => (is_restarting || old.may_have_unfinished_rollout()).then_some(Self::Template),
            (false, false) => None,
        }
    }
}

impl Undo {
    /// `None` if the template that was `sent` goes back to nothing. `group` has the stored marks, and `old` is the
    /// stored template.
    pub fn find(claim: Claim, group: &Group, revisions: &[Revision], old: &Value, sent: &Value) -> Option<Self> {
        let owned: Vec<_> = revisions.iter().filter(|revision| group.owns(revision)).collect();
        let by_marks = || Self::by_marks(group, &owned, old, sent).or_else(|| Self::to_good(group, old, sent));
        (claim == Claim::Marks).then(by_marks).flatten().or_else(|| Self::by_template(group, &owned, old, sent))
    }

    /// The usual undo, which the record bears out without any revision. [`Self::find`] would come to the same marks.
    pub fn by_record(claim: Claim, group: &Group, old: &Value, sent: &Value, key: &HashingKey) -> Option<Self> {
        let record = group.record().filter(|record| claim == Claim::Marks && !record.has_unpinned_change())?;
        let stamp = record.stamp_of_good(key)?;
        let returns_to_it = sent.annotation(STAMP) == Some(&stamp) && old.annotation(STAMP) != Some(&stamp);
        // Should the sources be unreadable, this stamp is what keeps the pods of the good revision.
        Self::to_good(group, old, sent).filter(|_| returns_to_it).map(|undo| Self { stamp: Some(stamp), ..undo })
    }

    fn by_marks(group: &Group, revisions: &[&Revision], old: &Value, sent: &Value) -> Option<Self> {
        // The pods of an unpinned revision that has been replaced have nothing to go back to.
        if !PinMarks::on(sent).are_intact() && !group.has_unfinished_rollout() {
            return None;
        }
        let is_respelled = group.rollouts().next().is_some() && group.is_observed() && group.paused().is_none();
        let present = revisions.iter().max_by_key(|revision| revision.number);
        let present =
            present.filter(|present| is_respelled && present.has_marks_of(old) && !present.has_marks_of(sent));
        let is_marks_alone = template::differ_in_marks_alone(old, sent);
        let undo = |target: &&Revision| {
            let is_like_present = present.is_some_and(|present| present.is_like(&target.template));
            (target.is_like(sent) || (is_like_present && is_marks_alone))
                .then(|| Self { is_of_config_alone: is_like_present, ..Self::to(Claim::Marks, target) })
        };
        revisions.iter().filter(|revision| revision.has_marks_of(sent)).find_map(undo)
    }

    fn to_good(group: &Group, old: &Value, sent: &Value) -> Option<Self> {
        let Marks { stamp, pins: stored, .. } = &group.holder.marks;
        let pins = PinMarks::of(&stored.read().moved_to(&group.good()?.pins));
        let is_undo = pins == PinMarks::on(sent) && pins != *stored && template::differ_in_marks_alone(old, sent);
        is_undo.then(|| Self {
            claim: Claim::Marks,
            back: Back::ToGood,
            stamp: stamp.clone(),
            pins,
            is_of_config_alone: true,
        })
    }

    /// It goes back only to what served before that rollout. Any other revision may have config that was bad.
    fn by_template(group: &Group, revisions: &[&Revision], old: &Value, sent: &Value) -> Option<Self> {
        let is_return = !template::differ_in_marks_alone(old, sent) && group.has_unfinished_rollout();
        let (record, newest) = (group.record(), revisions.iter().map(|it| it.number).max()?);
        let restart = record.and_then(|it| it.restarts.last()).filter(|last| last.step == Step::Rolling);
        let moves_pins =
            restart.zip(record).is_some_and(|(last, record)| last.sources().any(|it| record.is_pinned(it)));
        // A ControllerRevision does not say whether it has pods, and under `Recreate` a ReplicaSet has none left.
        let came_before = |it: &Revision| match group.good() {
            Some(good) if moves_pins => it.pins() == good.pins,
            _ => restart.is_some() && it.number + 1 == newest && it.pins() == Pins::on(old),
        };
        let rank = |it: &Revision| (it.has_ready_pods, !it.has_ready_pods && came_before(it), it.number);
        let alike = revisions.iter().filter(|it| is_return && it.is_like(sent));
        let target = alike
            .filter(|it| it.has_ready_pods || came_before(it) || it.has_marks_of(old))
            .max_by_key(|it| rank(it))?;
        (!target.has_marks_of(old) || !target.pins().is_empty()).then(|| Self::to(Claim::Template, target))
    }

    fn to(claim: Claim, revision: &Revision) -> Self {
        Self {
            claim,
            back: Back::ToRevision(revision.created),
            stamp: revision.stamp().map(str::to_owned),
            pins: PinMarks::on(&revision.template),
            is_of_config_alone: false,
        }
    }

    /// The pinned sources that the revision reads, and has no pin for.
    pub fn unpinned(&self, stored: &Member) -> Vec<SourceRef> {
        let is_read = |source: &SourceRef| stored.workload.usages().is_some_and(|usages| usages.get(source).is_some());
        let kept = self.pins.read();
        stored.marks.pins.read().sources().filter(|source| is_read(source) && !kept.has(source)).cloned().collect()
    }

    /// The marks of `stored`, with those of the template gone back. The decision finds what that rejects.
    pub fn marks(&self, stored: &Member) -> Marks {
        let marks = Marks { stamp: self.stamp.clone(), pins: self.pins.clone(), ..stored.marks.clone() };
        marks.with_edited_record(|mut record| {
            // Otherwise it would look as if another webhook had dropped these pins.
            for source in self.unpinned(stored) {
                record.sources.entry(source).and_modify(|entry| entry.snapshot = None);
            }
            record
        })
    }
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

/// `kubectl rollout undo` gives a Deployment all the annotations that the old ReplicaSet has ever been given. This is the
/// operation that keeps restamp's settings as they are stored, if that takes one.
pub(super) fn keep_settings(write: Write, old: &Member, new: &Member) -> Option<PatchOperation> {
    let (Write { kind, object, .. }, stored) = (write, write.old?);
    if *kind != DEPLOYMENT || !write.is_rollout_undo() || stored.at(kind.template) == object.at(kind.template) {
        return None;
    }
    let in_any_dialect = [old, new].into_iter().flat_map(|it| &it.declared.said).map(|setting| setting.annotation);
    let keys = [stored, object].into_iter().flat_map(|it| it.pairs("metadata.annotations")).map(|(key, _)| key);
    let settings: BTreeSet<_> = keys
        .filter(|key| key.contains("reloader.stakater.com/"))
        .chain(in_any_dialect.chain(SETTINGS).map(|it| it as &str))
        .collect();
    let others = object.pairs("metadata.annotations").filter(|(key, _)| !settings.contains(key));
    let value: Value = others.chain(settings.iter().filter_map(|key| Some((*key, stored.annotation(key)?)))).collect();
    let path = PointerBuf::from_tokens(["metadata", "annotations"]);
    let differ = settings.iter().any(|key| stored.annotation(key) != object.annotation(key));
    differ.then_some(PatchOperation::Add(AddOperation { path, value }))
}
