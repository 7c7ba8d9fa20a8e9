//! A visit to a followed group, stage by stage.
//!
//! With no restart it goes from `Plan` to `Marked`. A rollout goes to `Bumped`, and on to `Started` only
//! if the controller has to stamp. Any other method goes to `Started`.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    context::{VisitState, WebhookMode},
    plan::{Action, Assessment, Plan},
    reports,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Decision, Fetched, Freshness, MAX_SOURCES, Reading, Wanted},
    delivery::{Effect, Opening, Via, rerun, restart_at, rollout},
    group::{Group, Member},
    policy::{Method, Policy},
    record::Marks,
    report::{Doubt, Notice, Report, change, doubt},
    schedule::{Hold, Obstacles, Schedule, Settling},
    time::after,
};

/// For what no watch reports: a window that closes, a rerun that ends, and a freeze that is polled.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// How far the visit has got.
#[derive(Debug, Default)]
pub(super) enum Stage {
    #[default]
    /// Nothing is written yet. The visit stays here until it has every fact that it needs.
    Plan,
    /// The marks of a plan with no restart are written.
    Marked(Box<Assessment>, Box<Plan>),
    /// A rerun was begun earlier, and the visit has asked whether its Job exists.
    FindingJob(Box<Assessment>),
    /// The trigger field is written.
    Bumped(Box<Assessment>),
    /// Every effect of the restart is applied.
    Started(Box<Assessment>, Via),
}

impl Stage {
    pub fn is_restarting(&self) -> bool {
        matches!(self, Self::FindingJob(_) | Self::Bumped(_) | Self::Started(..))
    }
}

pub(super) struct FollowedGroup<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub wanted: &'a Wanted,
}

impl FollowedGroup<'_> {
    pub fn step(&self, current: &mut Stage, state: &mut VisitState) -> Next {
        let (reached, next) = match std::mem::take(current) {
            Stage::Plan => self.plan(state),
            Stage::Marked(assessment, plan) => self.after_marking(assessment, plan, state),
            Stage::FindingJob(assessment) => self.start_rerun(assessment, state),
            Stage::Bumped(assessment) => self.after_bump(assessment, state),
            Stage::Started(assessment, via) => self.after_start(assessment, &via, state),
        };
        *current = reached;
        next
    }

    fn plan(&self, state: &mut VisitState) -> (Stage, Next) {
        let Self { group, policy, .. } = *self;
        let (holder, now) = (&group.holder, state.now);
        let Some((freshness, fetched)) = &state.facts.sources else { return (Stage::Plan, self.begin(state)) };
        let freshness = *freshness;
        let Some(mut assessment) = assess(group, policy, fetched, state) else {
            return (Stage::Plan, Next::Done(None));
        };
        self.track_last_restart(&mut assessment, state);

        let (decision, unhindered) = (&assessment.decision, Obstacles::default());
        let Some(obstacles) = (if decision.is_behind() { state.facts.obstacles.as_ref() } else { Some(&unhindered) })
        else {
            return (Stage::Plan, Next::LookUp(Lookup::Obstacles(group.clone())));
        };
        state.cap.observe(group, now);
        let held = holder.marks.held();
        let settling = Settling::observe(state.memory.settling, decision.hash, now);
        let settled = settling.ends(policy.settle).max(if held.is_some() { state.memory.quiet_until } else { now });
        let can_sync = state.context.webhook != WebhookMode::Off;
        let schedule = Schedule {
            group,
            policy,
            decision,
            obstacles,
            cap: state.cap,
            held: held.as_ref(),
            can_sync,
            settled,
            now,
        };
        let plan = Plan::new(&schedule, &assessment.change);
        if freshness != Freshness::Live && plan.needs_live_reading(holder) {
            return (Stage::Plan, self.read(Freshness::Live));
        }

        state.memory.settling = matches!(plan.action, Action::Wait { .. } | Action::Restart(_)).then_some(settling);
        match &plan.action {
            Action::Restart(method) => return self.start(assessment, plan.marks, *method, state),
            Action::Hold(reason @ (Hold::AtCap { .. } | Hold::Stuck(_))) => {
                state.cap.wait(group.id(), &decision.changed, reason.clone(), held.map_or(now, |held| held.since));
            }
            _ => {}
        }
        let effects = Effect::mark(holder, plan.marks.clone()).into_iter().collect();
        (Stage::Marked(assessment, plan.into()), Next::Apply(effects))
    }

    /// Before anything is read.
    fn begin(&self, state: &mut VisitState) -> Next {
        let (holder, left_out) = (&self.group.holder, self.wanted.left_out);
        if let Some(until) = state.memory.awaits_watch(&holder.marks, state.now) {
            return Next::Done(Some(until));
        }
        let newer = holder.marks.stored().newer().map(|newer| newer.to_string());
        let overflow = (left_out > 0).then(|| {
            format!("{left_out} sources are not followed, since {MAX_SOURCES} is the limit; narrow the patterns")
        });
        reports::problems(holder, &self.group.referrers, newer.into_iter().chain(overflow), state);
        // With no record there is certainly one to write, and that takes a live reading.
        self.read(if holder.marks.record.is_some() { Freshness::Watched } else { Freshness::Live })
    }

    fn read(&self, freshness: Freshness) -> Next {
        let namespace = self.group.id().namespace.clone();
        Next::LookUp(Lookup::Sources { namespace, wanted: self.wanted.clone(), freshness })
    }

    /// Notes that the last restart is over. Also reports one that came with somebody else's write, which
    /// the webhook cannot do: it has no side effects.
    fn track_last_restart(&self, assessment: &mut Assessment, state: &mut VisitState) {
        let last = assessment.decision.rebased.last.as_mut();
        let is_new = state.memory.note_restart(last.as_deref());
        let Some(last) = last else { return };
        last.over |= state.memory.completion.observe(self.group, last.id());
        if is_new {
            let change = change::of(&last.cause, &assessment.reading, &state.memory.baseline);
            reports::restarted(self.group, &last.cause, change, &Via::Write, state);
            state.cap.take(self.group, &last.cause, last.at);
        }
    }

    fn after_marking(&self, assessment: Box<Assessment>, plan: Box<Plan>, state: &mut VisitState) -> (Stage, Next) {
        let (group, Assessment { reading, decision, .. }) = (self.group, &*assessment);
        if plan.marks.record != group.holder.marks.record {
            if state.facts.newest_revision.is_none() && doubt::needs_newest_revision(group, reading, decision) {
                return (Stage::Marked(assessment, plan), Next::LookUp(Lookup::NewestRevision(group.clone())));
            }
            let doubts = doubt::on_rebase(group, reading, decision, state.facts.newest_revision.flatten());
            state.reports.extend(doubts.into_iter().map(|doubt| Report::on_group(group, Notice::Doubt(doubt))));
        }
        let hold = reports::hold(&group.holder.marks, &plan, decision);
        state.reports.extend(hold.map(|notice| Report::on_group(group, notice)));
        if plan.action == Action::Rest {
            state.memory.baseline = assessment.fetched;
        }
        self.finish(self.next_look(&plan.action, state), state)
    }

    fn start(
        &self,
        assessment: Box<Assessment>,
        marks: Marks,
        method: Method,
        state: &mut VisitState,
    ) -> (Stage, Next) {
        let (group, holder, decision, now) = (self.group, &self.group.holder, &assessment.decision, state.now);
        match method {
            Method::Rollout => {
                state.cap.take(group, &decision.changed, now);
                let effect = if state.context.webhook == WebhookMode::On {
                    rollout::bump(holder, marks, decision.hash, now)
                } else {
                    Effect::mark(holder, marks)
                };
                // Should the controller have to stamp, it reads again after this write.
                state.facts.sources = None;
                (Stage::Bumped(assessment), Next::Apply(effect.into_iter().collect()))
            }
            Method::RestartAt => {
                state.cap.take(group, &decision.changed, now);
                let effects = restart_at::effects(group, decision, now);
                (Stage::Started(assessment, Via::RestartAt), Next::Apply(effects))
            }
            Method::Rerun => self.start_rerun(assessment, state),
        }
    }

    fn start_rerun(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Stage, Next) {
        let (holder, decision) = (&self.group.holder, &assessment.decision);
        let opening = Opening::of(self.group, decision.hash);
        let receipt = opening.receipt;
        let job = rerun::job_id(&holder.workload, receipt);
        // An earlier try wrote the receipt, and this leader does not know that it stopped short of the Job.
        let may_have_run = opening.is_resumed && state.memory.job_to_create != Some(receipt);
        if may_have_run {
            let Some(exists) = state.facts.job_exists else {
                return (Stage::FindingJob(assessment), Next::LookUp(Lookup::Job(job)));
            };
            let doubt = (!exists).then(|| Notice::Doubt(Doubt::JobNotFound(job.clone())));
            state.reports.extend(doubt.map(|notice| Report::on_member(holder, notice)));
        }
        state.memory.job_to_create = (!may_have_run).then_some(receipt);
        let effects = rerun::effects(opening, decision, may_have_run, state.now);
        (Stage::Started(assessment, Via::Rerun { job }), Next::Apply(effects))
    }

    fn after_bump(&self, assessment: Box<Assessment>, state: &mut VisitState) -> (Stage, Next) {
        let bumped = self.holder_now(state);
        if bumped.marks.record != self.group.holder.marks.record {
            return self.after_start(assessment, &Via::Rollout, state);
        }
        // The reply may show an edit that the cache has yet to bring, so the policy is taken from it.
        let group = Group::new(bumped, self.group.referrers.clone());
        let mut effect = None;
        if let Some(policy) = group.policy(state.context.defaults) {
            let Some((_, fetched)) = &state.facts.sources else {
                return (Stage::Bumped(assessment), self.read(Freshness::Live));
            };
            let live = assess(&group, &policy, fetched, state);
            effect = live.and_then(|live| {
                rollout::fall_back(&group, &policy, &live.decision, assessment.decision.hash, state.now)
            });
        }
        (Stage::Started(assessment, Via::Fallback), Next::Apply(effect.into_iter().collect()))
    }

    /// The record that came back says whether there was a restart.
    fn after_start(&self, assessment: Box<Assessment>, via: &Via, state: &mut VisitState) -> (Stage, Next) {
        let written = self.holder_now(state);
        if written.marks.record == self.group.holder.marks.record {
            state.cap.release(self.group.id());
        } else {
            let Assessment { fetched, decision, change, .. } = *assessment;
            state.memory.note_restart(written.marks.stored().record().and_then(|record| record.last).as_ref());
            (state.memory.settling, state.memory.baseline) = (None, fetched);
            reports::restarted(self.group, &decision.changed, change, via, state);
        }
        self.finish(None, state)
    }

    fn holder_now(&self, state: &VisitState) -> Arc<Member> {
        state.facts.marked.as_ref().unwrap_or(&self.group.holder).clone()
    }

    fn finish(&self, look_again: Option<Timestamp>, state: &mut VisitState) -> (Stage, Next) {
        state.memory.note_write(&self.group.holder.marks, &self.holder_now(state).marks, state.now);
        let slot_expiry = state.cap.slot_expiry(self.group.id(), state.now);
        (Stage::Plan, Next::Done(look_again.into_iter().chain(slot_expiry).min()))
    }

    fn next_look(&self, action: &Action, state: &VisitState) -> Option<Timestamp> {
        let (recheck, polls_freeze) = (Some(after(state.now, RECHECK)), !state.context.watches_namespaces);
        match action {
            Action::Wait { until } => Some(*until),
            Action::Hold(Hold::Frozen { .. } | Hold::AwaitingSync) if polls_freeze => recheck,
            Action::Hold(Hold::AwaitingSync) if !self.policy.windows.is_empty() => recheck,
            Action::Hold(Hold::RunningJob) => recheck,
            Action::Hold(hold) => hold.until(),
            Action::Rest | Action::Restart(_) => None,
        }
    }
}

/// `None` for a record of a newer version.
fn assess(group: &Group, policy: &Policy, fetched: &[Fetched], state: &VisitState) -> Option<Box<Assessment>> {
    let reading = Reading::new(group, policy, fetched);
    let decision = Decision::new(&group.holder, policy, &reading, &state.context.key).ok()?;
    let change = change::found_by(&decision, &reading, &state.memory.baseline);
    Some(Assessment { fetched: fetched.into(), reading, decision, change }.into())
}
