//! What becomes of the last restart: it completes, fails, or gets stuck.

use jiff::SignedDuration;

use super::{
    context::{Update, VisitState},
    pods, referrers,
    step::Next,
    tracking::Tracking,
};
use crate::model::{
    decide::Decision,
    group::{Group, progress},
    policy::Method,
    report::{Notice, Report, trouble},
    restart::{Event, Outcome, Restart, Step},
    time::after,
    workload::{Pod, Progress},
};

/// Just after a new template, a status may still tell of the failure before it.
const LINGERING: SignedDuration = SignedDuration::from_secs(2);
const DURING_A_FAN_OUT: SignedDuration = SignedDuration::from_secs(5);

pub(super) fn follow(group: &Group, decision: &Decision, state: &mut VisitState) -> Result<Update, Next> {
    let (restarts, now) = (&decision.running.restarts, state.now);
    let Some(last) = restarts.last().filter(|last| last.step != Step::Ended || last.outcome.is_none()) else {
        return Ok(Update::default());
    };
    let is_an_eviction = last.method == Some(Method::Evict);
    let has_evicted_all = is_an_eviction && last.step == Step::Rolling;
    // A further change has cut that eviction short.
    if has_evicted_all && (decision.is_behind() || restarts.is_check_due()) {
        return Ok(Update::default());
    }
    let shows_no_progress = group.id().kind.is_batch() || (group.holder.status().undated && !is_an_eviction);
    if state.context.is_dry_run() || shows_no_progress {
        return Ok(Update { event: has_evicted_all.then_some(Event::Completed), look_again: None });
    }

    // One that had finished before this leader first looked is not worth an Event.
    let tracking = state.memory.tracking.filter(|it| it.restart == last.id()).unwrap_or_else(|| Tracking {
        has_reported_completion: last.outcome.is_none() && progress::active(group, now).is_none(),
        ..Tracking::begin(last.id(), now)
    });
    state.memory.tracking = Some(tracking);
    let has_completed = match last.step {
        Step::Evicting(_) => false,
        Step::Rolling => has_evicted_all || tracking.has_reported_completion || is_complete(group, last, state)?,
        Step::Ended => true,
    };
    if has_completed { Ok(complete(group, decision, last, state)) } else { look_for_trouble(group, last, state) }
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
    if let Some(tracking) = state.memory.tracking.as_mut().filter(|it| !it.has_reported_completion) {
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
    if can_wait && state.cap.is_in_a_fan_out(state.now) {
        Update::later(after(state.now, DURING_A_FAN_OUT))
    } else {
        Update::event(Event::Completed)
    }
}

/// A bad outcome goes into the record, so that it is reported once, whoever leads.
fn look_for_trouble(group: &Group, last: &Restart, state: &mut VisitState) -> Result<Update, Next> {
    let (Some(tracking), now) = (state.memory.tracking.as_mut().filter(|_| group.is_observed()), state.now) else {
        return Ok(Update::default());
    };
    let (is_evicting, is_restart_at) = (matches!(last.step, Step::Evicting(_)), last.method == Some(Method::RestartAt));
    if !is_evicting {
        tracking.note_progress(group.count(|status| if is_restart_at { status.ready } else { status.updated }), now);
    }
    let status = group.holder.status();
    let cannot_fail =
        is_evicting || (progress::of(group, last) == Progress::Rolling && (is_restart_at || status.never_fails));
    let failure = progress::failure(group, last).filter(|_| !is_evicting);
    tracking.failed = failure.and(tracking.failed.or(Some(now)).min(Some(now)));
    let suspected = match failure {
        Some(Outcome::Failed) => tracking.failed.map(|since| (Outcome::Failed, after(since, LINGERING))),
        Some(outcome) => Some((outcome, now)),
        None => cannot_fail.then(|| (Outcome::Stuck, after(tracking.moved, status.deadline))),
    };
    let outcome = match suspected {
        Some((outcome, certain)) if certain <= now => outcome,
        Some((outcome, certain)) => {
            let has_recovered =
                last.outcome != Some(outcome) || (outcome == Outcome::Stuck && tracking.has_seen_it_move);
            return Ok(Update { event: has_recovered.then_some(Event::Troubled(None)), look_again: Some(certain) });
        }
        None => return Ok(Update::event(Event::Troubled(None))),
    };
    if last.outcome == Some(outcome) {
        return Ok(Update::default());
    }
    // The report names pods.
    let pods = pods::listed(group, state)?.unwrap_or_default();
    let is_updated = last.method == Some(Method::Rollout) && !is_evicting && !group.has_old_pods();
    let has_done_its_part = is_updated && outcome == Outcome::Stuck && lack_only_room(&pods);
    Ok(Update::event(if has_done_its_part { Event::Completed } else { Event::Troubled(Some(outcome)) }))
}

/// A DaemonSet has a pod for a node with no room too, and that is not the config's doing.
fn lack_only_room(pods: &[Pod]) -> bool {
    pods.iter().any(|pod| pod.is_unschedulable) && pods.iter().all(|pod| pod.is_ready() || pod.is_unschedulable)
}

/// For a bad outcome that this visit has just stored.
pub(super) fn report_of_trouble(group: &Group, decision: &Decision, state: &VisitState) -> Option<Report> {
    let (last, stored) = (decision.running.restarts.last()?, decision.recorded.restarts.last()?);
    let outcome = last.outcome.filter(|_| last.outcome != stored.outcome)?;
    let pods = state.facts.pods.iter().flatten().next().map_or(&[][..], |pods| pods);
    Some(Report::on_group(group, Notice::WentWrong(outcome, trouble::of(outcome, last, group, pods, state.now))))
}
