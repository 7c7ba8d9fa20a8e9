//! The writes that no restart depends on: the end of the last one or of its bake, the label, and new witnesses. If
//! another webhook would change the pod template in such a write, it is left out with no warning. During a fan-out, the
//! hold that follows an undo waits too.
//!
//! After a write that has changed no followed data, a reader without restamp's key stays in doubt until the record has
//! a new witness. That waits for a release which may bring it anyway, and slows down for a source that keeps being
//! written.

use super::{
    context::VisitState,
    plan::{Action, Plan},
};
use crate::model::{
    decide::Decision,
    group::Group,
    record::Marks,
    restart::{Event, HoldKind, Restart, Step},
};

pub(super) fn apply(group: &Group, decision: &Decision, plan: Plan, state: &mut VisitState) -> Plan {
    let holder = &group.holder;
    if let Some(last) = decision.recorded.restarts.last()
        && let Some(until) = state.traffic.puts_off_until(last.at, state.now)
        && only_tells_of_an_undo(last, decision, &plan)
    {
        return Plan { marks: holder.marks.clone(), action: Action::Wait { until }, ..plan };
    }
    let is_harmless = state.facts.dry_run.as_ref().map(|it| it.workload.template_id == holder.workload.template_id);
    let label = plan.marks.state.clone();
    let with_record =
        |record| Marks { state: label.clone(), ..holder.marks.with_record(&decision.with_witnesses(record)) };
    let ended = decision.running.restarts.last().filter(|last| last.step == Step::Ended && last.trouble.is_none());
    let bake = ended.map(|last| last.bakes_until.map_or(Event::Passed, Event::Baking));
    let only_ends = || {
        plan.marks
            == with_record(decision.recorded.clone().advanced([Event::Completed].into_iter().chain(bake), state.now))
    };
    let only_labels =
        plan.marks != holder.marks && plan.marks == Marks { state: label.clone(), ..holder.marks.clone() };
    // An operator that keeps taking the label off wins. A contest would pause all that restamp does for the workload.
    let is_contested = only_labels && state.memory.last_write.was_undone();
    if is_contested || (is_harmless == Some(false) && (only_labels || only_ends())) {
        return Plan { marks: holder.marks.clone(), ..plan };
    }
    if plan.action != Action::Rest || plan.marks != holder.marks || !decision.has_outdated_witness() {
        state.memory.witnessing.stop_waiting();
        return plan;
    }
    // The visit comes here twice: before the dry run of this write, when it has to wait its turn, and after it.
    match is_harmless.map_or_else(|| state.memory.witnessing.take_turn(state.now).map(|()| true), Ok) {
        Ok(true) => Plan { marks: with_record(decision.recorded.clone()), ..plan },
        Ok(false) => plan,
        Err(due) => Plan { look_again: Some(due), ..plan },
    }
}

/// The undo itself has stored what it rejects, so its hold can wait for the undos of other workloads. That of an
/// automatic undo cannot: it is how a new leader knows that people have been told.
fn only_tells_of_an_undo(last: &Restart, decision: &Decision, plan: &Plan) -> bool {
    matches!(&plan.action, Action::Hold(hold) if hold.kind() == HoldKind::RolledBack)
        && decision.recorded.restarts.held().is_none()
        && last.undo
        && last.undoes.is_none()
        && decision.is_stored(&decision.running)
}
