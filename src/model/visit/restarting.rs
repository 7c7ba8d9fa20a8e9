//! The phases of a visit that restarts a group. What the API server sends back says whether it did.

use super::{
    annotate,
    assessment::Assessment,
    context::{VisitState, WebhookMode},
    followed::{FollowedGroup, Phase},
    memory::Failure,
    pinning, pods, reports,
    step::{Lookup, Next},
    tracking::Tracking,
};
use crate::model::{
    decide::Freshness,
    delivery::{Effect, Via, rerun, restart_at, rollout},
    group::Member,
    policy::Method,
    record::{Doubt, Marks, Receipt},
    report::{Notice, Report, Suspicion},
    restart::Restart,
};

impl FollowedGroup<'_> {
    pub(super) fn start(
        &self,
        assessment: Box<Assessment>,
        marks: Marks,
        method: Method,
        state: &mut VisitState,
    ) -> Result<(Phase, Next), Next> {
        let (group, decision, now) = (self.group, &assessment.decision, state.now);
        match method {
            Method::Rollout => {
                state.facts.slot = Some(state.cap.take(group, now));
                let asks_webhook = state.context.webhook == WebhookMode::On && !spares_webhook(state);
                let marks = if asks_webhook { rollout::bumped(marks, decision.held_as, now) } else { marks };
                // Should the controller have to stamp, it reads again after this write.
                (state.facts.sources, state.facts.refused) = (None, None);
                Ok((Phase::Bumped(assessment), Next::Apply(Effect::mark(&group.holder, marks).into_iter().collect())))
            }
            Method::RestartAt => {
                let server_time = state.facts.server_time.ok_or(Next::LookUp(Lookup::ServerTime))?;
                state.facts.slot = Some(state.cap.take(group, now));
                let effects = restart_at::effects(group, decision, server_time, now);
                Ok((Phase::Started(assessment, Via::RestartAt), Next::Apply(effects)))
            }
            Method::Evict => {
                let listed = pods::listed(group, state)?.unwrap_or_default();
                let due = if decision.is_behind() {
                    &pods::to_evict(&listed, group, decision, now)
                } else {
                    &assessment.strays.pods
                };
                let effect =
                    annotate::effect(&group.holder, &decision.marks_for_eviction(group, &marks, due, now), state)?;
                state.facts.slot = Some(state.cap.take(group, now));
                Ok((Phase::Started(assessment, Via::Eviction), Next::Apply(effect.into_iter().collect())))
            }
            Method::Rerun => Ok(self.start_rerun(assessment, state)),
        }
    }

    pub(super) fn start_rerun(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Phase, Next) {
        let (holder, decision) = (&self.group.holder, &assessment.decision);
        let begun = self.group.receipt_for(decision.hash);
        let receipt = begun.unwrap_or_else(|| Receipt::new(&holder.marks, decision.hash));
        let job = rerun::job_id(&holder.workload, receipt);
        // An earlier try wrote the receipt, and this leader does not know that it stopped short of the Job.
        let may_have_run = begun.is_some() && state.memory.attempt().job_to_create != begun;
        let doubt = match state.facts.job_exists {
            None if may_have_run => return (Phase::FindingJob(assessment), Next::LookUp(Lookup::Job(job))),
            exists => (exists == Some(false)).then(|| Doubt::JobNotFound(job.to_string())),
        };
        let notice = doubt.clone().map(|doubt| Notice::Doubt(Suspicion::new(doubt, [], state.now)));
        state.reports.extend(notice.map(|notice| Report::on_member(holder, notice)));
        state.memory.attempt_mut().job_to_create = (!may_have_run).then_some(receipt);
        let effects = rerun::effects(self.group, decision, receipt, may_have_run, doubt.as_ref(), state.now);
        (Phase::Started(assessment, Via::Rerun { job }), Next::Apply(effects))
    }

    pub(super) fn after_bump(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Phase, Next) {
        let bumped = self.holder_now(state);
        if bumped.marks.record != self.group.holder.marks.record {
            return self.after_start(*assessment, &Via::Rollout, state);
        }
        // The reply may show an edit that the cache has yet to bring, so the policy is taken from it.
        let group = self.group.with_holder(bumped);
        let mut effect = None;
        if let Some(policy) = group.policy(state.context.defaults) {
            if state.facts.sources.is_none() {
                return (Phase::Bumped(assessment), Next::read(&group, self.wanted.sources.clone(), Freshness::Live));
            }
            let refused = pinning::note_unanswered(&assessment.decision, state);
            let policy = policy.without_pins(&refused).without_pins(state.facts.refused.as_deref().unwrap_or_default());
            if let Some(live) = Assessment::of(&group, &policy, state) {
                effect = rollout::fall_back(&group, &policy, &live.decision, assessment.decision.held_as, state.now);
                let (namespace, pins) = (group.id().namespace.clone(), live.decision.pinning.to_take);
                if effect.is_some() && !pins.is_empty() && state.facts.refused.is_none() {
                    return (Phase::Bumped(assessment), Next::Apply(vec![Effect::TakeSnapshots { namespace, pins }]));
                }
            }
        }
        let via = if spares_webhook(state) { Via::Rollout } else { Via::Fallback };
        (Phase::Started(assessment, via), Next::Apply(effect.into_iter().collect()))
    }

    pub(super) fn after_start(&self, assessment: Assessment, via: &Via, state: &mut VisitState) -> (Phase, Next) {
        let (before, written) = (&self.group.holder, self.holder_now(state));
        let has_moved = written.marks.record != before.marks.record;
        let template = |holder: &Member| (holder.workload.template_id, holder.marks.stamp.clone());
        let is_in_vain = matches!(via, Via::Rollout | Via::Fallback) && template(&written) == template(before);
        if let Some(record) = written.marks.stored().record().filter(|_| has_moved && !is_in_vain) {
            let (Assessment { fetched, reading, decision, change, strays, .. }, last) =
                (assessment, record.restarts.last());
            state.traffic.note_restart(state.now);
            state.memory.reported.note_restart(last, state.now);
            state.memory.note_current(fetched);
            state.memory.note_reading(&reading, None);
            state.memory.tracking = last.map(|last| Tracking::begin(last, Some(change.clone()), state.now));
            if !strays.pods.is_empty() {
                let cause = last.into_iter().flat_map(Restart::sources).cloned().collect();
                state.reports.push(Report::on_group(
                    self.group,
                    Notice::Strays { cause, change, wedged: strays.block_their_rollout },
                ));
            } else if state.facts.job_exists != Some(false) {
                reports::restarted(self.group, &record, &decision.cause(), change, via, decision.is_revert(), state);
            }
            return self.finish(None, state);
        }
        if let Some(earlier) = state.facts.slot.take() {
            state.cap.give_back(self.group.id(), earlier);
        }
        state.memory.attempt_mut().failure = None;
        let end = self.finish(None, state);
        if has_moved {
            // The visit that this write causes finds the record untrue, and puts this one back.
            state.memory.recorded = Some(before.clone());
        }
        end
    }
}

/// After a bump that got no answer, the controller stamps. When the webhook does, the API server calls earlier
/// webhooks again, and with one that is dead that takes longer than any write may.
fn spares_webhook(state: &VisitState) -> bool {
    state.context.webhook == WebhookMode::On && state.memory.attempt().failure == Some(Failure::Unanswered)
}
