//! The automatic undo: whether config that has failed goes back, the one write that takes it back, and
//! the pods that stand in its way.
//!
//! That write moves the pins, the stamp and the record together, so no crash of restamp's can leave it half done.

use super::{
    assessment::Assessment,
    context::{RECHECK, Update, VisitState},
    defaults, pinning, pods,
    step::Next,
};
use crate::model::{
    decide::{Basis, Decision, Wanted},
    delivery::Effect,
    freshness::strays::blocks_its_rollout,
    group::{Group, progress},
    policy::{Occasion, OnFailure, Policy},
    record::{Marks, PinMarks},
    report::{Notice, Report, trouble},
    restart::{Before, Event, NotUndone, Readmission, Restart},
    source::{SourceKind, SourceRef},
    time::{after, is_future},
    workload::{Pod, kind::STATEFUL_SET},
};

/// The holder's marks for the undo if one is due, or else what the record is to say of why there is none.
pub(super) fn prepare(
    group: &Group,
    policy: &Policy,
    wanted: &Wanted,
    decision: &Decision,
    state: &mut VisitState,
) -> Result<(Option<Marks>, Update), Next> {
    let last =
        decision.running.restarts.last().filter(|last| last.has_failing_pods() && decision.basis == Basis::Record);
    let failure = last.and_then(|last| Some((last, last.before.as_ref()?, last.trouble.as_ref()?)));
    let Some((last, before, trouble)) = failure.filter(|(.., trouble)| trouble.excuse.is_none()) else {
        return Ok(Default::default());
    };
    let marks = match objection(group, policy, last, before) {
        Some(why) => Err(why),
        None => go_back(group, wanted, decision, before, &trouble.what, state)?,
    };
    Ok(match marks {
        Ok(marks) => (Some(marks), Update::default()),
        Err(why) => {
            let look_again = (why == NotUndone::NoWebhook).then(|| after(state.now, RECHECK));
            (None, Update { event: Some(Event::NotUndone(why)), look_again })
        }
    })
}

/// What speaks against an undo, as far as that shows with no request.
fn objection(group: &Group, policy: &Policy, last: &Restart, before: &Before) -> Option<NotUndone> {
    let moved = policy.pins.iter().filter(|(source, pin)| before.pins.get(source).is_some_and(|it| it != *pin));
    let moved: Vec<_> = moved.map(|(source, _)| source).collect();
    let changed: Vec<_> = moved.iter().copied().chain(last.sources()).collect();
    let can_go_back = |source: &&SourceRef| policy.pins.has(source) && before.pins.has(source);
    let objections = [
        (NotUndone::Secret, changed.iter().any(|source| source.kind != SourceKind::ConfigMap)),
        (NotUndone::NotPinned, moved.is_empty() || !changed.iter().all(can_go_back)),
        (NotUndone::NewImage, before.images != group.holder.workload.images),
        (NotUndone::Approved, last.readmits.values().any(|why| *why == Readmission::Approved)),
        (NotUndone::InvalidSetting, policy.bars_undo),
        (NotUndone::OnFailure, policy.on_failure != OnFailure::Undo),
        (NotUndone::Paused, group.paused().is_some()),
    ];
    objections.into_iter().find_map(|(why, applies)| applies.then_some(why))
}

/// Decides as for a template that has gone back already, which is how any undo comes to reject content.
fn go_back(
    group: &Group,
    wanted: &Wanted,
    decision: &Decision,
    before: &Before,
    failure: &str,
    state: &mut VisitState,
) -> Result<Result<Marks, NotUndone>, Next> {
    if defaults::obstacles(group, state)?.frozen.is_some() {
        return Ok(Err(NotUndone::Freeze));
    }
    let marks = group.holder.marks.with_record(&decision.running);
    let marks = Marks { pins: PinMarks::of(&marks.pins.read().moved_to(&before.pins)), ..marks };
    let back = group.with_holder(group.holder.with_marks(marks).into());
    let policy = back.policy(state.context.defaults).ok_or(Next::Done(None))?.on(Occasion::AutomaticUndo);
    let sources = [wanted.sources.clone(), Wanted::snapshots_to_compare(&back, &policy)].concat();
    state.facts.require_live(group, &sources)?;
    let undo = Assessment::of(&back, &policy, state).ok_or(Next::Done(None))?.decision;
    let left = back.departure(&policy.pins).left;
    if !left.sources().all(|it| undo.pinning.served.contains(it) && undo.pinning.rejection.undone.contains(it)) {
        return Ok(Err(NotUndone::NoSnapshot));
    }
    if !pinning::webhook_answers(group, state)? {
        return Ok(Err(NotUndone::NoWebhook));
    }
    // The failure may be from before a freeze. With the pods at hand, the checkup has seen whether it goes on.
    pods::listed(group, state)?;
    let stable = &defaults::obstacles(group, state)?.stable;
    Ok(Ok(undo.marks_for_automatic_undo(&back, stable, failure, state.now)))
}

/// Evicts the pods that a StatefulSet would wait for before it goes back. They are not ready, so that takes nothing
/// down, and needs no turn. A pod may crash only while it waits to be replaced, so each new status gets a look.
pub(super) fn clear_the_way(group: &Group, decision: &Decision, state: &mut VisitState) -> Result<Update, Next> {
    let (version, now) = (Some(group.version()), state.now);
    let may_wait =
        *group.id().kind == STATEFUL_SET && group.is_observed() && group.has_old_pods() && group.unavailable() > 0;
    let undo = progress::active(group, now).filter(|last| may_wait && last.undoes.is_some());
    let Some(undo) = undo.filter(|_| state.memory.versions.cleared != version) else { return Ok(Update::default()) };
    if group.paused().is_some() || defaults::obstacles(group, state)?.frozen.is_some() {
        return Ok(Update::default());
    }
    let blocks = |pod: &&Pod| {
        !pod.is_terminating()
            && !is_future(pod.created, undo.at)
            && blocks_its_rollout(pod, group, &decision.running, now)
    };
    let pods: Vec<_> = pods::listed(group, state)?.unwrap_or_default().iter().filter(blocks).cloned().collect();
    match &state.facts.eviction {
        None if !pods.is_empty() => {
            Err(Next::Apply(vec![Effect::Evict { namespace: group.id().namespace.clone(), pods }]))
        }
        Some(Err((pod, _))) => {
            let is_news =
                state.memory.tracking.as_mut().is_some_and(|it| !std::mem::replace(&mut it.has_said_it_waits, true));
            let notice = is_news.then(|| Notice::UndoWaits(trouble::of_blocked_undo(&undo, pod)));
            state.reports.extend(notice.map(|notice| Report::on_group(group, notice)));
            Ok(Update::later(after(now, RECHECK)))
        }
        _ => {
            state.memory.versions.cleared = version;
            Ok(Update::default())
        }
    }
}
