//! What a visit reports, and how it keeps from saying anything twice.

use std::sync::Arc;

use super::{
    context::{VisitState, WebhookMode},
    plan::{Action, Plan},
};
use crate::model::{
    decide::MAX_SOURCES,
    delivery::Via,
    group::{Group, Member},
    record::{HoldKind, Marks},
    report::{Notice, Report},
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
    if state.memory.note_problems(&problems) {
        let about = [std::slice::from_ref(member), referrers].concat();
        let report = |problem| Report { about: about.clone(), notice: Notice::Misconfigured(problem) };
        state.reports.extend(problems.into_iter().map(report));
    }
}

pub(super) fn restarted(
    group: &Group,
    cause: &[SourceRef],
    change: String,
    via: &Via,
    is_revert: bool,
    state: &mut VisitState,
) {
    let restarted = Notice::Restarted { cause: cause.to_vec(), change, via: via.clone() };
    state.reports.push(Report::on_group(group, restarted));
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
    if !std::mem::replace(&mut state.memory.reported_overflow, left_out > 0) && left_out > 0 {
        let problem =
            format!("{left_out} sources are not followed, since {MAX_SOURCES} is the limit; narrow the patterns");
        state.reports.push(Report::on_group(group, Notice::Misconfigured(problem)));
    }
}

/// What is new, now that a `plan` with no restart is written.
pub(super) fn news(before: &Marks, plan: &Plan, change: &str, has_strays: bool) -> Option<Notice> {
    let was = before.held();
    match plan.action {
        Action::Rest => Some(Notice::HoldEnded(was?.hold)),
        Action::Skip => Some(Notice::NotNeeded { change: was.map_or_else(|| change.to_owned(), |held| held.change) }),
        Action::Hold(_) => {
            let is = plan.marks.held()?;
            // Whoever is to approve or sync needs to hear of each new hash, and strays are news under any hold.
            let hash_counts = has_strays
                || matches!(is.hold, HoldKind::AwaitingApproval | HoldKind::AwaitingSync | HoldKind::RolledBack);
            let is_known = was.is_some_and(|was| was.reason == is.reason && (was.hash == is.hash || !hash_counts));
            (!is_known).then(|| if is.is_for_a_change() { Notice::Held(is) } else { Notice::CannotStart(is.reason) })
        }
        Action::Wait { .. } | Action::Restart(_) | Action::BackToStable => None,
    }
}
