//! The stages of a visit that restarts a group. What the API server sends back says whether it did.

use super::{
    annotate,
    context::{VisitState, WebhookMode},
    followed::{FollowedGroup, Stage},
    memory::Failure,
    pinning,
    plan::Assessment,
    pods, reports,
    step::{Lookup, Next},
    vigil::Vigil,
};
use crate::model::{
    decide::Freshness,
    delivery::{Effect, Opening, Via, rerun, restart_at, rollout},
    group::{Group, Member},
    policy::Method,
    record::{LastRestart, Marks},
    report::{Doubt, Notice, Report},
    time::whole_second,
};

impl FollowedGroup<'_> {
    pub(super) fn start(
        &self,
        assessment: Box<Assessment>,
        marks: Marks,
        method: Method,
        state: &mut VisitState,
    ) -> Result<(Stage, Next), Next> {
        let (group, decision, now) = (self.group, &assessment.decision, state.now);
        match method {
            Method::Rollout => {
                state.facts.slot = Some(state.cap.take(group, &decision.cause(), now));
                let asks_webhook = state.context.webhook == WebhookMode::On && !spares_webhook(state);
                let marks = if asks_webhook { rollout::bumped(marks, decision.held_as, now) } else { marks };
                // Should the controller have to stamp, it reads again after this write.
                (state.facts.sources, state.facts.refused) = (None, None);
                Ok((Stage::Bumped(assessment), Next::Apply(Effect::mark(&group.holder, marks).into_iter().collect())))
            }
            Method::RestartAt => {
                let server_time = state.facts.server_time.ok_or(Next::LookUp(Lookup::ServerTime))?;
                state.facts.slot = Some(state.cap.take(group, &decision.changed, now));
                let effects = restart_at::effects(group, decision, server_time, now);
                Ok((Stage::Started(assessment, Via::RestartAt), Next::Apply(effects)))
            }
            Method::Evict => {
                let listed = pods::listed(group, state)?.unwrap_or_default();
                let due = if decision.is_behind() { &pods::to_evict(&listed, decision) } else { &assessment.strays };
                let effect =
                    annotate::effect(&group.holder, &decision.marks_for_eviction(group, &marks, due, now), state)?;
                state.facts.slot = Some(state.cap.take(group, &decision.cause(), now));
                Ok((Stage::Started(assessment, Via::Eviction), Next::Apply(effect.into_iter().collect())))
            }
            Method::Rerun => Ok(self.start_rerun(assessment, state)),
        }
    }

    pub(super) fn start_rerun(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Stage, Next) {
        let (holder, decision) = (&self.group.holder, &assessment.decision);
        let opening = Opening::of(self.group, decision.hash);
        let receipt = opening.receipt;
        let job = rerun::job_id(&holder.workload, receipt);
        // An earlier try wrote the receipt, and this leader does not know that it stopped short of the Job.
        let may_have_run = opening.is_resumed && state.memory.job_to_create != Some(receipt);
        let mut unseen = None;
        if may_have_run {
            let Some(exists) = state.facts.job_exists else {
                return (Stage::FindingJob(assessment), Next::LookUp(Lookup::Job(job)));
            };
            let doubt = (!exists).then(|| Doubt::JobNotFound(job.clone()));
            unseen = doubt.as_ref().map(|doubt| doubt.kept(whole_second(state.now)));
            state.reports.extend(doubt.map(|doubt| Report::on_member(holder, Notice::Doubt(doubt))));
        }
        state.memory.job_to_create = (!may_have_run).then_some(receipt);
        let effects = rerun::effects(opening, decision, may_have_run, unseen, state.now);
        (Stage::Started(assessment, Via::Rerun { job }), Next::Apply(effects))
    }

    pub(super) fn after_bump(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Stage, Next) {
        let bumped = self.holder_now(state);
        if bumped.marks.record != self.group.holder.marks.record {
            return self.after_start(*assessment, &Via::Rollout, state);
        }
        // The reply may show an edit that the cache has yet to bring, so the policy is taken from it.
        let group = Group::new(bumped, self.group.referrers.clone());
        let mut effect = None;
        if let Some(policy) = group.policy(state.context.defaults) {
            if state.facts.sources.is_none() {
                return (Stage::Bumped(assessment), self.read(self.wanted.sources.clone(), Freshness::Live));
            }
            let refused = pinning::note_unanswered(&assessment.decision, state);
            let policy = policy.without_pins(&refused).without_pins(state.facts.refused.as_deref().unwrap_or_default());
            if let Some(live) = Assessment::of(&group, &policy, state) {
                effect = rollout::fall_back(&group, &policy, &live.decision, assessment.decision.held_as, state.now);
                let (namespace, pins) = (group.id().namespace.clone(), live.decision.pinning.to_take);
                if effect.is_some() && !pins.is_empty() && state.facts.refused.is_none() {
                    return (Stage::Bumped(assessment), Next::Apply(vec![Effect::TakeSnapshots { namespace, pins }]));
                }
            }
        }
        let via = if spares_webhook(state) { Via::Rollout } else { Via::Fallback };
        (Stage::Started(assessment, via), Next::Apply(effect.into_iter().collect()))
    }

    pub(super) fn after_start(&self, assessment: Assessment, via: &Via, state: &mut VisitState) -> (Stage, Next) {
        let (before, written) = (&self.group.holder, self.holder_now(state));
        let has_moved = written.marks.record != before.marks.record;
        let template = |holder: &Member| (holder.workload.template_id, holder.marks.stamp.clone());
        let is_in_vain = matches!(via, Via::Rollout | Via::Fallback) && template(&written) == template(before);
        if has_moved && !is_in_vain {
            let Assessment { fetched, reading, decision, change, strays, is_wedged, .. } = assessment;
            let last = written.marks.stored().record().and_then(|record| record.last);
            state.memory.note_restart(last.as_ref(), state.now);
            state.memory.note_current(fetched);
            state.memory.note_reading(&reading, &decision, &written.marks);
            state.memory.vigil = last.as_ref().map(|last| Vigil::begin(last.id(), state.now));
            if !strays.is_empty() {
                let cause = last.iter().flat_map(LastRestart::sources).cloned().collect();
                state.reports.push(Report::on_group(self.group, Notice::Strays { cause, change, wedged: is_wedged }));
            } else if state.facts.job_exists != Some(false) {
                reports::restarted(self.group, &decision.cause(), change, via, decision.is_revert(), state);
            }
            return self.finish(None, state);
        }
        if let Some(earlier) = state.facts.slot.take() {
            state.cap.give_back(self.group.id(), earlier);
        }
        state.memory.failure = None;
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
    state.context.webhook == WebhookMode::On && state.memory.failure == Some(Failure::Unanswered)
}
