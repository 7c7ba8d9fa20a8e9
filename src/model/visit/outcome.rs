//! What becomes of the last restart. A completion is only reported. A bad outcome goes into the record, so that
//! it is reported once, whoever leads.

use jiff::SignedDuration;

use super::{context::VisitState, plan::Assessment, pods, step::Next, vigil::Vigil};
use crate::model::{
    group::{Group, restart},
    policy::Method,
    record::{Marks, Outcome, Phase},
    report::{Notice, Report, trouble},
    time::after,
    workload::{Pod, Progress},
};

/// Just after a new template, a status may still tell of the failure before it.
const LINGERING: SignedDuration = SignedDuration::from_secs(2);

pub(super) fn track(group: &Group, assessment: &mut Assessment, state: &mut VisitState) -> Result<(), Next> {
    let (decision, now) = (&mut assessment.decision, state.now);
    let has_unchecked_pods = !decision.is_behind() && decision.rebased.phase() != Phase::Checked;
    let awaits_strays = has_unchecked_pods && decision.has_restarted_for_today() && !state.memory.cannot_list_pods;
    let (is_evicting, is_due) = (decision.rebased.evicting.is_some(), decision.is_behind() || has_unchecked_pods);
    let Some(last) = decision.rebased.last.as_mut() else { return Ok(()) };
    if last.method == Some(Method::Evict) && !is_evicting && !last.over {
        // Unless a further change has cut it short, it has got to its end.
        if is_due {
            return Ok(());
        }
        (last.over, last.outcome) = (true, None);
    }
    let has_no_progress =
        group.id().kind.is_batch() || (group.holder.status().undated && last.method != Some(Method::Evict));
    if state.context.is_dry_run() || has_no_progress || (last.over && last.outcome.is_some()) {
        return Ok(());
    }

    let watched = state.memory.vigil.filter(|vigil| vigil.restart == last.id());
    let vigil = state.memory.vigil.insert(watched.unwrap_or_else(|| Vigil {
        has_completed: last.outcome.is_none() && restart::rolling(group, now).is_none(),
        ..Vigil::begin(last.id(), now)
    }));
    if !is_evicting && (last.over || restart::is_complete(group, last)) {
        if !awaits_strays {
            last.over |= last.outcome.take().is_some() || !group.is_rolled_out();
            if !std::mem::replace(&mut vigil.has_completed, true) {
                state.reports.push(Report::on_group(group, Notice::Completed(last.sources().cloned().collect())));
            }
        }
        return Ok(());
    }
    if vigil.has_completed || !group.is_observed() {
        return Ok(());
    }

    let is_in_place = last.method == Some(Method::RestartAt);
    if !is_evicting {
        vigil.note_progress(group.count(|status| if is_in_place { status.ready } else { status.updated }), now);
    }
    let cannot_fail =
        restart::progress(group, last) == Progress::Rolling && (is_in_place || group.holder.status().never_fails);
    let failure = restart::failure(group, last).filter(|_| !is_evicting);
    vigil.failed = failure.and(vigil.failed.or(Some(now)).min(Some(now)));
    let suspicion = match failure {
        Some(Outcome::Failed) => vigil.failed.map(|since| (Outcome::Failed, after(since, LINGERING))),
        Some(outcome) => Some((outcome, now)),
        None => {
            (is_evicting || cannot_fail).then(|| (Outcome::Stuck, after(vigil.moved, group.holder.status().deadline)))
        }
    };
    let before = last.outcome;
    last.outcome = match suspicion {
        Some((outcome, certain)) if certain <= now => Some(outcome),
        Some((outcome, certain)) => {
            assessment.look_again.push(certain);
            before.filter(|before| *before == outcome && (outcome != Outcome::Stuck || !vigil.has_seen_it_move))
        }
        None => None,
    };
    // The report names pods.
    if last.outcome.is_some() && last.outcome != before {
        let pods = pods::listed(group, state)?.unwrap_or_default();
        let is_updated = last.method == Some(Method::Rollout) && !is_evicting && !group.has_old_pods();
        if is_updated && last.outcome == Some(Outcome::Stuck) && lack_only_room(&pods) {
            (last.over, last.outcome) = (true, None);
        }
    }
    Ok(())
}

/// A DaemonSet has a pod for a node with no room too, and that is not the config's doing.
fn lack_only_room(pods: &[Pod]) -> bool {
    pods.iter().any(|pod| pod.is_unschedulable) && pods.iter().all(|pod| pod.is_ready() || pod.is_unschedulable)
}

/// The report of a bad outcome that `written` is the first to have.
pub(super) fn news(group: &Group, written: &Marks, state: &VisitState) -> Option<Report> {
    let last = written.stored().record()?.last?;
    let outcome = last
        .outcome
        .filter(|outcome| *outcome != Outcome::Superseded)
        .filter(|_| group.record().is_some_and(|it| it.last.is_some_and(|was| was.outcome != last.outcome)))?;
    let pods = state.facts.pods.iter().flatten().next().map_or(&[][..], |pods| pods);
    Some(Report::on_group(group, Notice::WentWrong(outcome, trouble::of(outcome, &last, group, pods))))
}
