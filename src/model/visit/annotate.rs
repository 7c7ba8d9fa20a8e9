//! Writing marks where no pod is to be replaced.
//!
//! Every write goes through the cluster's other webhooks, and one that is newer than the workload may
//! change its template. restamp's own webhook takes that back, but it may be absent, or not have the
//! last word. So each such write is a dry run first.

use std::sync::Arc;

use super::{
    context::{RECHECK, VisitState},
    last_write::Pause,
    step::{Lookup, Next},
};
use crate::model::{
    delivery::Effect,
    group::Member,
    record::Marks,
    report::{Notice, Report},
    time::after,
};

/// Before a visit reads or writes anything. `Err` ends it.
pub(super) fn check_pace(member: &Arc<Member>, state: &mut VisitState) -> Result<(), Next> {
    match state.memory.last_write.pause(member, state.now) {
        None => Ok(()),
        Some(Pause::ForTheWatch) => Err(Next::Done(None)),
        Some(Pause::Contested { until, is_new }) => {
            state.reports.extend(is_new.then(|| Report::on_member(member, Notice::Contested)));
            Err(Next::Done(Some(until)))
        }
    }
}

/// The write that gives `member` these marks, or else what the visit has to do instead.
pub(super) fn effect(member: &Arc<Member>, marks: &Marks, state: &mut VisitState) -> Result<Option<Effect>, Next> {
    let (effect, workload) = (Effect::mark(member, marks.clone()), &member.workload);
    if effect.is_none() || workload.usages().is_none() || workload.id.kind.is_batch() {
        return Ok(effect);
    }
    let Some(tried) = &state.facts.dry_run else {
        return Err(Next::LookUp(Lookup::DryRun { member: member.clone(), marks: marks.clone().into() }));
    };
    if tried.workload.template_id == workload.template_id {
        state.memory.note_unwritable(None);
        return Ok(effect);
    }
    // With another version, it may be the owner who has changed the template.
    if tried.workload.version == workload.version && state.memory.note_unwritable(Some(marks)) {
        state.reports.push(Report::on_member(member, Notice::Unwritable(marks.pending.clone())));
    }
    Err(Next::Done(Some(after(state.now, RECHECK))))
}
