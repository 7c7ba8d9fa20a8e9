//! The end of the last restart: it completes, and bakes.

use super::{
    context::{Update, VisitState},
    referrers,
    step::Next,
    tracking::Tracking,
};
use crate::model::{
    decide::Decision,
    group::{Group, progress},
    policy::{Method, Policy},
    report::{Notice, Report, trouble},
    restart::{Event, Restart, Step},
    time::{after, whole_second},
    workload::Progress,
};

/// The last restart, if there is still something to learn of it. The leader tracks it from here on.
pub(super) fn on_trial<'a>(group: &Group, decision: &'a Decision, state: &mut VisitState) -> Option<&'a Restart> {
    let is_followed = !state.context.is_dry_run() && !group.id().kind.is_batch();
    let Some(last) = decision.running.restarts.last().filter(|last| is_followed && last.is_on_trial()) else {
        state.memory.tracking = None;
        state.memory.note_health(group.is_healthy(), state.now);
        return None;
    };
    if state.memory.tracking.as_ref().is_none_or(|it| it.restart != last.id()) {
        let mut tracking = Tracking::begin(last, None, state.now);
        tracking.was_over = last.outcome.is_none() && progress::active(group, state.now).is_none();
        // That is not worth an Event.
        tracking.has_reported_completion = tracking.was_over;
        state.memory.tracking = Some(tracking);
    }
    Some(last)
}

pub(super) fn follow(group: &Group, decision: &Decision, state: &mut VisitState) -> Result<Update, Next> {
    let restarts = &decision.running.restarts;
    let Some(last) = restarts.last() else { return Ok(Update::default()) };
    let has_evicted_all = last.method == Some(Method::Evict) && last.step == Step::Rolling;
    // A further change has cut that eviction short.
    if has_evicted_all && (decision.is_behind() || restarts.is_check_due()) {
        return Ok(Update::default());
    }
    let Some(tracking) = &state.memory.tracking else {
        return Ok(Update { event: has_evicted_all.then_some(Event::Completed), look_again: None });
    };
    let has_completed = match last.step {
        Step::Evicting(_) => false,
        Step::Rolling if has_evicted_all => true,
        Step::Rolling if group.holder.status().undated => return Ok(without_a_status(group, last, state)),
        Step::Rolling => tracking.has_reported_completion || is_complete(group, last, state)?,
        Step::Ended => last.outcome.is_none() && (last.bakes_until.is_some() || has_rolled_out(group, decision)),
    };
    Ok(if has_completed { complete(group, decision, last, state) } else { say_if_an_undo_waits(group, last, state) })
}

/// For a kind whose status may describe an earlier spec, only the pods show the end, or else the time.
fn without_a_status(group: &Group, last: &Restart, state: &VisitState) -> Update {
    let (deadline, pods) = (after(last.at, group.deadline()), state.facts.pods.iter().flatten().next());
    let are_all_new = pods.is_some_and(|pods| pods.iter().all(|pod| pod.stamp == group.holder.marks.stamp));
    match progress::active(group, state.now) {
        Some(_) => Update::default(),
        None if are_all_new || deadline <= state.now => Update::event(Event::Completed),
        None => Update::later(deadline),
    }
}

/// A `restartAt` is written to each Rollout, and the watch on those may have yet to bring it.
fn is_complete(group: &Group, last: &Restart, state: &VisitState) -> Result<bool, Next> {
    let may_be_behind = last.method == Some(Method::RestartAt) && !group.referrers.is_empty();
    Ok(progress::is_complete(group, last)
        && (!may_be_behind || progress::is_complete(&referrers::live_group(&group.holder, state)?, last)))
}

fn complete(group: &Group, decision: &Decision, last: &Restart, state: &mut VisitState) -> Update {
    let may_have_strays = decision.running.restarts.is_check_due()
        && decision.has_restarted_for_today()
        && !state.memory.reported.unchecked_pods;
    if may_have_strays {
        return Update::default();
    }
    let is_news = |tracking: &&mut Box<Tracking>| !tracking.has_reported_completion && !last.has_failing_pods();
    if let Some(tracking) = state.memory.tracking.as_mut().filter(is_news) {
        tracking.has_reported_completion = true;
        let notice = if last.undo {
            Notice::UndoCompleted(last.cause.clone())
        } else {
            Notice::Completed(last.sources().cloned().collect())
        };
        state.reports.push(Report::on_group(group, notice));
    }
    // For as long as the status shows the end to every reader, the write can wait for the restarts of others.
    let can_wait = last.step == Step::Rolling && last.outcome.is_none() && progress::active(group, state.now).is_none();
    let until = state.traffic.puts_off_until(last.at, state.now).filter(|_| can_wait);
    until.map_or(Update::event(Event::Completed), Update::later)
}

/// Whoever has undone by hand is there to see it.
fn say_if_an_undo_waits(group: &Group, last: &Restart, state: &mut VisitState) -> Update {
    let progress =
        Some(group.progress()).filter(|it| matches!(it, Progress::AwaitingPromotion | Progress::AwaitingDeletion));
    if let Some((progress, tracking)) = progress.zip(state.memory.tracking.as_mut())
        && last.undoes.is_some()
        && last.step == Step::Rolling
        && !std::mem::replace(&mut tracking.has_said_it_waits, true)
    {
        state.reports.push(Report::on_group(group, Notice::UndoWaits(trouble::of_waiting_undo(last, progress))));
    }
    Update::default()
}

/// For a restart that has ended. Unless it has only just completed, a release has overtaken it or its pods have failed,
/// and then they must all be ready first.
fn has_rolled_out(group: &Group, decision: &Decision) -> bool {
    let has_just_completed = decision.recorded.restarts.last().is_some_and(|stored| stored.step != Step::Ended);
    has_just_completed || (group.is_rolled_out() && group.unavailable() == 0)
}

/// The bake begins with the write that stores the end of the rollout.
pub(super) fn bake(group: &Group, policy: &Policy, decision: &Decision, state: &mut VisitState) -> Update {
    let last = decision.running.restarts.last().filter(|last| last.step == Step::Ended && last.awaits_its_bake());
    let last = last.filter(|_| has_rolled_out(group, decision));
    let Some((last, tracking)) = last.zip(state.memory.tracking.as_mut()) else { return Update::default() };
    if policy.bake.is_zero() {
        return Update::event(Event::Passed);
    }
    tracking.rounds.note_end_of_rollout(group);
    let ended = if tracking.was_over { progress::ended_by(group, last, state.now) } else { state.now };
    let until = after(whole_second(ended), policy.bake);
    Update { event: Some(Event::Baking(until)), look_again: Some(until) }
}
