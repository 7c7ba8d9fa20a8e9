//! What a visit reports, and how it keeps from saying anything twice.

use std::sync::Arc;

use super::{
    assessment::Assessment,
    context::{VisitState, WebhookMode},
    plan::{Action, Plan},
    tracking::Tracking,
};
use crate::model::{
    decide::{Decision, MAX_SOURCES},
    delivery::Via,
    group::{Group, Member},
    policy::Method,
    record::{Doubt, Record},
    report::{Notice, Report, Suspicion, change, trouble},
    restart::{HeldFor, HoldKind, NotUndone, Restart},
    schedule::Hold,
    source::SourceRef,
};

/// What is wrong with `member`'s annotations, and `further` problems. Its referrers hear of them too.
pub(super) fn problems(
    member: &Arc<Member>,
    referrers: &[Arc<Member>],
    further: impl IntoIterator<Item = String>,
    state: &mut VisitState,
) {
    let problems: Vec<_> = member.problems().map(|problem| problem.message).chain(further).collect();
    if state.memory.reported.note_problems(&problems) {
        let about = [std::slice::from_ref(member), referrers].concat();
        let report = |problem| Report { about: about.clone(), notice: Notice::Misconfigured(problem) };
        state.reports.extend(problems.into_iter().map(report));
    }
}

/// Reports a restart that came with somebody else's write. The webhook cannot: it never learns whether a write is stored.
pub(super) fn restart_by_a_write(
    group: &Group,
    Assessment { reading, decision, .. }: &Assessment,
    state: &mut VisitState,
) {
    let last = decision.running.restarts.last();
    // The visit that reports an automatic undo also stores its hold. An earlier leader may not have lived to do either.
    let is_untold = last.is_some_and(|last| last.undoes.is_some())
        && decision.running.undone_failure().is_some()
        && decision.running.restarts.held().is_none()
        && state.memory.reported.is_first_visit();
    let is_new = state.memory.reported.note_restart(last, state.now) || is_untold;
    // No write starts a Job.
    let Some(last) = last.filter(|last| is_new && last.method != Some(Method::Rerun)) else { return };
    let change = change::of(&last.cause, reading, &state.memory.baseline);
    state.memory.tracking = Some(Tracking::begin(last, Some(change.clone()), state.now));
    state.traffic.note_restart(state.now);
    state.cap.take(group, last.at);
    if let Some(failure) = &last.undoes {
        state.reports.push(Report::on_group(group, Notice::Undone(trouble::of_undo(failure, &last.cause))));
    } else if last.undo {
        let (pinned, unpinned) = last.cause.iter().cloned().partition(|source| decision.running.is_pinned(source));
        state.reports.push(Report::on_group(group, Notice::RolledBack { pinned, unpinned }));
    } else {
        let via = if last.method == Some(Method::Evict) { Via::Eviction } else { Via::Write };
        restarted(group, &decision.running, &last.cause, change, &via, decision.is_revert(), state);
    }
}

/// For what this visit has just stored of the last restart's health.
pub(super) fn of_health(group: &Group, decision: &Decision, state: &mut VisitState) {
    let Some((last, stored)) = decision.running.restarts.last().zip(decision.recorded.restarts.last()) else { return };
    // An earlier release has reported an outcome that it stored with no trouble.
    let has_begun_to_fail = last.has_failing_pods() && !stored.has_failing_pods() && stored.trouble.is_some();
    let not_undone = |restart: &Restart| restart.trouble.as_ref()?.not_undone;
    let is_given_up =
        not_undone(stored).is_some_and(NotUndone::puts_it_off) && not_undone(last).is_some_and(|it| !it.puts_it_off());
    if let Some(outcome) = last
        .outcome
        .filter(|_| last.trouble.is_some() && (last.outcome != stored.outcome || has_begun_to_fail || is_given_up))
    {
        let pods = state.facts.pods.iter().flatten().next().map_or(&[][..], |pods| pods);
        state.reports.push(Report::on_group(
            group,
            Notice::WentWrong(outcome, trouble::of(outcome, last, group, pods, state.now)),
        ));
        // If the pods recover, that is news.
        if let Some(tracking) = &mut state.memory.tracking {
            (tracking.was_over, tracking.has_reported_completion) = (false, false);
        }
    }
}

/// `record` is the one that the restart has left.
pub(super) fn restarted(
    group: &Group,
    record: &Record,
    cause: &[SourceRef],
    change: String,
    via: &Via,
    is_revert: bool,
    state: &mut VisitState,
) {
    let restarted = Notice::Restarted { cause: cause.to_vec(), change, via: via.clone() };
    state.reports.push(Report::on_group(group, restarted));
    let readmitted = record.restarts.last().into_iter().flat_map(|last| last.readmits.clone());
    state.reports.extend(readmitted.map(|(source, why)| Report::on_group(group, Notice::Readmitted(source, why))));
    let immutable: Vec<_> =
        record.sources_with(&Doubt::WasImmutable).into_iter().filter(|it| cause.contains(it)).collect();
    if !immutable.is_empty() {
        let suspicion = Suspicion::new(Doubt::WasImmutable, immutable, state.now);
        state.reports.push(Report::on_group(group, Notice::Doubt(suspicion)));
    }
    if *via == Via::Fallback && state.context.webhook == WebhookMode::On {
        state.reports.push(Report::on_member(&group.holder, Notice::WebhookBypassed));
    }
    // The pods that a revert spares are those that the change had spared.
    if let Some(spared) = group.holder.status().spared.filter(|_| *via != Via::Eviction && !is_revert) {
        state.reports.push(Report::on_member(&group.holder, Notice::PodsStay(spared)));
    }
    let without_surge = group.rollouts().filter(|rollout| *via == Via::RestartAt && rollout.status().replicas == 1);
    state.reports.extend(without_surge.map(|rollout| Report::on_member(rollout, Notice::SingleReplica)));
}

/// Once, however the number changes.
pub(super) fn overflow(group: &Group, left_out: usize, state: &mut VisitState) {
    if !std::mem::replace(&mut state.memory.reported.overflow, left_out > 0) && left_out > 0 {
        let problem =
            format!("{left_out} sources are not followed, since {MAX_SOURCES} is the limit; narrow the patterns");
        state.reports.push(Report::on_group(group, Notice::Misconfigured(problem)));
    }
}

/// What has become of a hold, now that a `plan` with no restart is written.
pub(super) fn of_hold(group: &Group, plan: &Plan, change: &str, has_strays: bool) -> Option<Notice> {
    let was = group.holder.marks.held();
    match plan.action {
        // The Event for an automatic undo has said so.
        Action::Hold(Hold::RolledBack(_)) if group.record().is_some_and(|it| it.undone_failure().is_some()) => None,
        // So has that for the halt.
        Action::Hold(Hold::Halted { ref behind, .. }) if behind.is_empty() => None,
        // Most workloads of a shared source wait for a stage, and an Event would double what that costs.
        Action::Hold(Hold::EarlierStage(..))
        | Action::Wait { .. }
        | Action::AwaitTurn
        | Action::Restart(_)
        | Action::BackToStable => None,
        Action::Rest => was.filter(|was| was.hold != HoldKind::EarlierStage).map(|was| Notice::HoldEnded(was.hold)),
        Action::Skip => Some(Notice::NotNeeded { change: was.map_or_else(|| change.to_owned(), |held| held.change) }),
        Action::Hold(_) => {
            let is = plan.marks.held()?;
            // Whoever is to approve or sync needs to hear of each new hash, and strays are news under any hold.
            let hash_counts = has_strays
                || matches!(is.hold, HoldKind::AwaitingApproval | HoldKind::AwaitingSync | HoldKind::RolledBack);
            let is_known = was.is_some_and(|was| was.reason == is.reason && (was.hash == is.hash || !hash_counts));
            (!is_known)
                .then(|| if is.held_for == HeldFor::Change { Notice::Held(is) } else { Notice::CannotStart(is.reason) })
        }
    }
}
