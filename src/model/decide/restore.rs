//! The first step of an admission, which reads no source. It gives the object the marks that it should
//! have whatever the writer sent, and finds out whether there is a reason to move the stamp.

use super::{reason::StampReason, write::Writer};
use crate::model::{
    group::Member,
    policy::Method,
    record::{Marks, PinMarks, Record},
};

pub fn on_create(new: &mut Member) -> Option<StampReason> {
    if new.id().kind.is_batch() {
        return (new.marks.record.is_none() && may_be_followed(new)).then_some(StampReason::Follows);
    }
    if new.workload.usages().is_none() {
        new.marks = new.referrer_marks(new.opts_in());
    } else if new.workload.is_flaggers_primary() {
        // They are copies of another workload's.
        new.marks = Marks::default();
    }
    // A forgery in a copied record is about the original's pods, and would have the copy's evicted.
    if !new.marks.forgeries().is_empty() {
        new.marks = new.marks.clone().with_edited_record(Record::without_forgeries);
    }
    // Marks that come with a new object, as from a backup, are for the controller to judge.
    let is_unmarked = new.marks.stamp.is_none() && (new.marks.record.is_none() || has_lost_its_stamp(new));
    let reason = (is_unmarked && may_be_followed(new)).then_some(StampReason::NewPods);
    if reason.is_some() {
        (new.marks.record, new.marks.pins) = (None, PinMarks::default());
    }
    reason
}

/// As when a later webhook has overwritten the template's annotations, and this is the second call.
fn has_lost_its_stamp(new: &Member) -> bool {
    let needs_stamp = |record: Record| record.alias.is_none_or(|alias| alias.stamp.is_some());
    new.workload.usages().is_some()
        && new.marks.pending.is_none()
        && new.marks.stored().record().is_some_and(needs_stamp)
}

/// A second call for a bump finds what the first has stamped, less what a later webhook has dropped. So it
/// starts again from the stored marks.
pub fn on_own_write(old: &Member, new: &mut Member) -> Option<StampReason> {
    answer_probe(old, new);
    let reason = StampReason::of_bump(&old.marks, &new.marks)?;
    let Marks { record, pending, state, .. } = old.marks.clone();
    new.marks = Marks { record, pending, state, ..new.marks.clone() }.with_template_of(&old.marks);
    Some(reason)
}

/// Whether a write of restamp's is one that moves its marks and must leave the pods alone. Another webhook
/// may change the template of any write, and so restart a workload that is held.
pub fn must_keep_template(old: &Member, new: &Member) -> bool {
    let last_restart = |member: &Member| member.marks.stored().record().map(|record| record.restarts.last().cloned());
    let is_own_stamp = match (last_restart(old), last_restart(new)) {
        (Some(before), Some(Some(last))) => {
            before.is_none_or(|before| before.id() != last.id()) && last.method.is_none_or(|how| how == Method::Rollout)
        }
        _ => false,
    };
    // A target gets its first pins ahead of its Rollout, with no restart.
    let is_own_stamp = is_own_stamp || (!old.marks.pins.are_there() && new.marks.pins.are_intact());
    let has_template = old.workload.usages().is_some() && new.workload.usages().is_some();
    has_template && old.marks.differ_outside_template(&new.marks) && !is_own_stamp
}

/// Marks change here only because of this write. Those that were wrong before it are left for the
/// controller to mend, so that a write that changes nothing comes out unchanged.
pub fn on_update(old: &Member, new: &mut Member, same_template: bool, writer: Writer) -> Option<StampReason> {
    answer_probe(old, new);
    put_back(old, new);
    if opts_out(old, new) {
        new.marks = new.marks.opted_out();
    }
    if new.workload.usages().is_none() {
        relink(old, new);
        None
    } else if !same_template || old.workload.usages().is_none() {
        on_new_template(new)
    } else {
        StampReason::of_edit(&old.marks, &new.marks, writer).filter(|_| may_be_followed(new))
    }
}

/// For a write to a Job or a CronJob that edits its template or its annotations, and so what it may follow. If it was
/// followed and has no record, that is for the controller, which may remember one.
pub fn on_batch_edit(old: &Member, new: &Member) -> Option<StampReason> {
    let has_lost_its_record = may_be_followed(old) && old.marks.record.is_none();
    (may_be_followed(new) && !has_lost_its_record).then_some(StampReason::Follows)
}

/// Whether the write is to leave every mark as it is. Only a release can unpin a workload that is not followed.
pub fn is_verbatim(writer: Writer, old: &Member, new: &Member) -> bool {
    writer == Writer::Terraform && (may_be_followed(new) || !old.marks.pins.are_there())
}

/// Whether an operator's workload, as it was `sent`, has lost a stamp that only a restart has put there.
pub fn resets_stamp(old: &Member, sent: &Member) -> bool {
    let has_stamp_alone = old.marks.stamp.is_some() && !old.marks.pins.are_there();
    sent.workload.controller.is_some() && has_stamp_alone && sent.marks.stamp.is_none()
}

/// The marks of an object that nothing follows, once its pods are replaced anyway.
pub fn unstamped(marks: &Marks) -> Marks {
    marks.opted_out().with_template_of(&Marks::default())
}

fn answer_probe(old: &Member, new: &mut Member) {
    if new.marks.has_probe() {
        new.marks.requested = old.marks.requested.clone().filter(|_| !old.marks.has_probe());
    }
}

pub fn put_back(old: &Member, new: &mut Member) {
    // The pods are still those of the old object, and a replace comes with no status.
    (new.workload.status, new.workload.generation) = (old.status().clone(), old.workload.generation);
    (new.workload.uid, new.workload.version) = (old.workload.uid.clone(), old.workload.version);
    (new.workload.created, new.workload.stored_images) = (old.workload.created, old.workload.images);
    let sent = std::mem::replace(&mut new.marks, old.marks.clone());
    // restamp never writes the template of a Job. Any marks in there were copied from elsewhere, and are the owner's.
    if new.id().kind.is_batch() {
        new.marks = new.marks.clone().with_template_of(&sent);
    }
    // Others write these two as well, so they are put back only when they are gone.
    new.marks.requested = sent.requested.or(new.marks.requested.take());
    let is_followed = may_be_followed(new) || old.marks.workload_ref.is_some();
    new.marks.restart_at = sent.restart_at.or(new.marks.restart_at.take().filter(|_| is_followed));
}

fn opts_out(old: &Member, new: &Member) -> bool {
    !may_be_followed(new) && (may_be_followed(old) || (new.declared.disabled && !old.declared.disabled))
}

/// For a Rollout with a `workloadRef`.
fn relink(old: &Member, new: &mut Member) {
    if new.workload.template != old.workload.template || (new.opts_in() && !old.opts_in()) {
        new.marks = new.referrer_marks(new.opts_in());
    }
}

fn on_new_template(new: &mut Member) -> Option<StampReason> {
    new.marks.workload_ref = None;
    if may_be_followed(new) {
        return Some(StampReason::NewPods);
    }
    new.marks = unstamped(&new.marks);
    None
}

/// As far as the object alone tells. A Rollout that refers to it may have opted it in, and pins go only with a rollout.
fn may_be_followed(member: &Member) -> bool {
    let Marks { rollouts, pins, record, .. } = &member.marks;
    if member.is_disabled() {
        pins.are_there() && record.is_some()
    } else {
        member.opts_in() || rollouts.is_some() || pins.are_there()
    }
}
