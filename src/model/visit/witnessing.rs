//! After a write that has changed no followed data, the record gets new witnesses. Otherwise a reader without
//! restamp's key would stay in doubt.
//!
//! No restart depends on that. So it waits for a release that may do it anyway, is tried once, and slows down
//! for a source that keeps being written.

use super::{
    context::VisitState,
    plan::{Action, Assessment, Plan},
};
use crate::model::group::Group;

pub(super) fn refresh(group: &Group, assessment: &mut Assessment, plan: &mut Plan, state: &mut VisitState) {
    let (holder, decision) = (&group.holder, &assessment.decision);
    if plan.action != Action::Rest || plan.marks != holder.marks || !decision.has_outdated_witness() {
        state.memory.witnessing.stop_waiting();
        return;
    }
    // Nothing else is to be written, so a dry run is this one's, and the visit has had its turn.
    let may_write = match &state.facts.dry_run {
        Some(tried) => tried.workload.template_id == holder.workload.template_id,
        None => state.memory.witnessing.take_turn(state.now).map_err(|due| assessment.look_again.push(due)).is_ok(),
    };
    if may_write {
        plan.marks =
            holder.marks.clone().with_edited_record(|record| *record = decision.with_witnesses(record.clone()));
    }
}
