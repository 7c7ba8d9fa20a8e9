//! What a visit does about pins, before it plans.
//!
//! Pinning a source takes a rollout, which must not be in vain. So the visit first tries whether the snapshot can
//! be created, and whether the webhook answers. If not, the source stays unpinned, and it tries again later.

use jiff::{SignedDuration, Timestamp};

use super::{
    assessment::Assessment,
    context::VisitState,
    memory::Trial,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Decision, Wanted},
    group::Group,
    policy::{Policy, Unpinned, Why},
    report::{Notice, Report},
    source::Pins,
    time::{after, is_within},
};

const RETRY: SignedDuration = SignedDuration::from_secs(30);
const MAX_REPORTS: usize = 16;
const NO_WEBHOOK: &str =
    "restamp's webhook does not answer for this workload; check that it is running, and registered for this namespace";

/// The assessment, less the new pins that cannot be had.
pub(super) fn assess(group: &Group, policy: &Policy, state: &mut VisitState) -> Result<Box<Assessment>, Next> {
    let mut assessment = Assessment::of(group, policy, state).ok_or(Next::Done(None))?;
    let added = assessment.decision.pinning.added.clone();
    if added.is_empty() {
        state.memory.pin_trial = None;
        report(group, policy, &assessment, state);
        return Ok(assessment);
    }
    let is_fresh = |trial: &&Trial| is_within(trial.at, RETRY, state.now) && trial.sources.iter().eq(added.sources());
    let trial = match state.memory.pin_trial.as_deref().filter(is_fresh) {
        Some(trial) => trial.clone(),
        None => trial(&added, try_out(group, &added, state)?, state.now),
    };
    let policy = policy.without_pins(&trial.refused);
    if !trial.refused.is_empty() {
        assessment = Assessment::of(group, &policy, state).ok_or(Next::Done(None))?;
        assessment.look_again = Some(after(trial.at, RETRY));
    }
    state.memory.pin_trial = Some(trial.into());
    report(group, &policy, &assessment, state);
    Ok(assessment)
}

/// For a bump that the webhook has left unstamped. Until it answers, no pod would get a new pin.
pub(super) fn note_unanswered(decision: &Decision, state: &mut VisitState) -> Vec<Unpinned> {
    let added = &decision.pinning.added;
    state.memory.pin_trial = (!added.is_empty()).then(|| trial(added, for_want_of_a_webhook(added), state.now).into());
    for_want_of_a_webhook(added)
}

/// The group with what its revisions remember of an undo, where the record may not and a pinned source differs.
pub(super) fn recall(group: &Group, policy: &Policy, state: &VisitState) -> Result<Group, Next> {
    let differs = || {
        let decision = Assessment::of(group, policy, state).map(|it| it.decision);
        decision.is_some_and(|it| policy.pins.sources().any(|source| it.differs_on(source)))
    };
    if !group.may_have_forgotten(&policy.pins) || !(group.aborted().is_some() || differs()) {
        return Ok(group.clone());
    }
    let trail = state.facts.trail.as_ref().ok_or_else(|| Next::LookUp(Lookup::Trail(group.clone())))?;
    let group = group.recalling(&policy.pins, trail);
    state.facts.require_live(&group, &Wanted::snapshots_to_compare(&group, policy))?;
    Ok(group)
}

pub(super) fn webhook_answers(group: &Group, state: &mut VisitState) -> Result<bool, Next> {
    if let Some(answers) = state.facts.webhook_answers {
        return Ok(answers);
    }
    let Some(probed) = state.facts.dry_run.take() else {
        let marks = group.holder.marks.with_probe();
        return Err(Next::LookUp(Lookup::DryRun { member: group.holder.clone(), marks: marks.into() }));
    };
    Ok(*state.facts.webhook_answers.insert(!probed.marks.has_probe()))
}

fn trial(added: &Pins, refused: Vec<Unpinned>, at: Timestamp) -> Trial {
    Trial { at, sources: added.sources().cloned().collect(), refused }
}

fn try_out(group: &Group, added: &Pins, state: &mut VisitState) -> Result<Vec<Unpinned>, Next> {
    if !webhook_answers(group, state)? {
        return Ok(for_want_of_a_webhook(added));
    }
    let lookup = || Next::LookUp(Lookup::Snapshots { namespace: group.id().namespace.clone(), pins: added.clone() });
    state.facts.refused.take().ok_or_else(lookup)
}

fn for_want_of_a_webhook(pins: &Pins) -> Vec<Unpinned> {
    pins.sources().map(|source| Unpinned { source: source.clone(), why: Why::Refused(NO_WEBHOOK.to_owned()) }).collect()
}

fn report(group: &Group, policy: &Policy, assessment: &Assessment, state: &mut VisitState) {
    let unpinned = assessment.decision.pinning.unpinned(group, policy, &assessment.reading);
    // A dry run pins nothing, and stands in for an install that would.
    if !state.context.is_dry_run() && state.memory.reported.note_unpinned(&unpinned) {
        let notice = |unpinned: &Unpinned| match unpinned.why {
            Why::Off => Notice::Misconfigured(unpinned.to_string()),
            _ => Notice::Unpinned(unpinned.to_string()),
        };
        state.reports.extend(unpinned.iter().take(MAX_REPORTS).map(|it| Report::on_group(group, notice(it))));
    }
}
