//! A visit to a followed group, stage by stage.
//!
//! ```text
//! Plan ─► Marked                          no restart: the record or the hold is written
//!    └──► Start ─► Bumped ─► Started      a rollout; Started only if the controller has to stamp
//!              └───────────► Started      any other method
//! ```

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    plan::{Action, Assessment, Plan},
    reports,
    step::{Lookup, Next},
    turn::{Turn, WebhookMode},
};
use crate::model::{
    decide::{Decision, Fetched, Freshness, MAX_SOURCES, Reading, Wanted},
    delivery::{Effect, Via, rerun, restart_at, rollout},
    group::{Group, Member},
    policy::{Method, Policy},
    record::{Marks, Receipt},
    report::{Doubt, Notice, Report, change, doubt},
    schedule::{Hold, Obstacles, Schedule, Settling},
    time::after,
};

/// For what no watch reports: a window that closes, a rerun that ends, and a freeze that is polled.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// What the next step has to do. Each stage is named after what has happened, or is about to.
#[derive(Debug, Default)]
pub(super) enum Stage {
    #[default]
    Plan,
    Marked(Box<Assessment>, Box<Plan>),
    Start(Box<Assessment>, Box<Marks>, Method),
    Bumped(Box<Assessment>),
    Started(Box<Assessment>, Via),
}

impl Stage {
    pub fn is_restarting(&self) -> bool {
        matches!(self, Self::Start(..) | Self::Bumped(_) | Self::Started(..))
    }
}

pub(super) struct FollowedGroup<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub wanted: &'a Wanted,
}

impl FollowedGroup<'_> {
    pub fn step(&self, stage: &mut Stage, turn: &mut Turn) -> Next {
        let (following, next) = match std::mem::take(stage) {
            Stage::Plan => self.plan(turn),
            Stage::Marked(assessment, plan) => self.after_marking(assessment, plan, turn),
            Stage::Start(assessment, marks, method) => self.start(assessment, marks, method, turn),
            Stage::Bumped(assessment) => self.after_bump(assessment, turn),
            Stage::Started(assessment, via) => self.after_start(assessment, &via, turn),
        };
        *stage = following;
        next
    }

    fn plan(&self, turn: &mut Turn) -> (Stage, Next) {
        let Self { group, policy, .. } = *self;
        let (holder, now) = (&group.holder, turn.now);
        let Some((freshness, fetched)) = &turn.facts.sources else { return (Stage::Plan, self.begin(turn)) };
        let freshness = *freshness;
        let Some(mut assessment) = assess(group, policy, fetched, turn) else { return (Stage::Plan, Next::Done(None)) };
        self.track_last_restart(&mut assessment, turn);

        let (decision, unhindered) = (&assessment.decision, Obstacles::default());
        let Some(obstacles) = (if decision.is_behind() { turn.facts.obstacles.as_ref() } else { Some(&unhindered) })
        else {
            return (Stage::Plan, Next::LookUp(Lookup::Obstacles(group.clone())));
        };
        turn.cap.observe(group, now);
        let held = holder.marks.held();
        let settling = Settling::observe(turn.memory.settling, decision.hash, now);
        let settled = settling.ends(policy.settle).max(if held.is_some() { turn.memory.quiet_until } else { now });
        let can_sync = turn.context.webhook != WebhookMode::Off;
        let schedule =
            Schedule { group, policy, decision, obstacles, cap: turn.cap, held: held.as_ref(), can_sync, settled, now };
        let plan = Plan::new(&schedule, &assessment.change);
        if freshness != Freshness::Live && plan.needs_live_reading(holder) {
            return (Stage::Plan, self.read(Freshness::Live));
        }

        turn.memory.settling = matches!(plan.action, Action::Wait { .. } | Action::Restart(_)).then_some(settling);
        match &plan.action {
            Action::Restart(method) => return self.start(assessment, plan.marks.into(), *method, turn),
            Action::Hold(reason @ (Hold::AtCap { .. } | Hold::Stuck(_))) => {
                turn.cap.wait(group.id(), &decision.changed, reason.clone(), held.map_or(now, |held| held.since));
            }
            _ => {}
        }
        let effects = Effect::mark(holder, plan.marks.clone()).into_iter().collect();
        (Stage::Marked(assessment, plan.into()), Next::Apply(effects))
    }

    /// Before anything is read.
    fn begin(&self, turn: &mut Turn) -> Next {
        let (holder, left_out) = (&self.group.holder, self.wanted.left_out);
        if let Some(until) = turn.memory.awaits_watch(&holder.marks, turn.now) {
            return Next::Done(Some(until));
        }
        let newer = holder.marks.stored().newer().map(|newer| newer.to_string());
        let overflow = (left_out > 0).then(|| {
            format!("{left_out} sources are not followed, since {MAX_SOURCES} is the limit; narrow the patterns")
        });
        reports::problems(holder, &self.group.referrers, newer.into_iter().chain(overflow), turn);
        // With no record there is certainly one to write, and that takes a live reading.
        self.read(if holder.marks.record.is_some() { Freshness::Watched } else { Freshness::Live })
    }

    fn read(&self, freshness: Freshness) -> Next {
        let namespace = self.group.id().namespace.clone();
        Next::LookUp(Lookup::Sources { namespace, wanted: self.wanted.clone(), freshness })
    }

    /// Notes that the last restart is over. Also reports one that came with somebody else's write, which
    /// the webhook cannot do: it has no side effects.
    fn track_last_restart(&self, assessment: &mut Assessment, turn: &mut Turn) {
        let last = assessment.decision.rebased.last.as_mut();
        let is_new = turn.memory.note_restart(last.as_deref());
        let Some(last) = last else { return };
        last.over |= turn.memory.completion.observe(self.group, last.id());
        if is_new {
            let change = change::of(&last.cause, &assessment.reading, &turn.memory.baseline);
            reports::restarted(self.group, &last.cause, change, &Via::Write, turn);
            turn.cap.take(self.group, &last.cause, last.at);
        }
    }

    fn after_marking(&self, assessment: Box<Assessment>, plan: Box<Plan>, turn: &mut Turn) -> (Stage, Next) {
        let (group, Assessment { reading, decision, .. }) = (self.group, &*assessment);
        if plan.marks.record != group.holder.marks.record {
            if turn.facts.newest_revision.is_none() && doubt::needs_newest_revision(group, reading, decision) {
                return (Stage::Marked(assessment, plan), Next::LookUp(Lookup::NewestRevision(group.clone())));
            }
            let doubts = doubt::on_rebase(group, reading, decision, turn.facts.newest_revision.flatten());
            turn.reports.extend(doubts.into_iter().map(|doubt| Report::on_group(group, Notice::Doubt(doubt))));
        }
        let hold = reports::hold(&group.holder.marks, &plan, decision);
        turn.reports.extend(hold.map(|notice| Report::on_group(group, notice)));
        if plan.action == Action::Rest {
            turn.memory.baseline = assessment.fetched;
        }
        self.finish(self.next_look(&plan.action, turn), turn)
    }

    fn start(&self, assessment: Box<Assessment>, marks: Box<Marks>, method: Method, turn: &mut Turn) -> (Stage, Next) {
        let (group, holder, decision, now) = (self.group, &self.group.holder, &assessment.decision, turn.now);
        match method {
            Method::Rollout => {
                turn.cap.take(group, &decision.changed, now);
                let effect = if turn.context.webhook == WebhookMode::On {
                    rollout::bump(holder, *marks, decision.hash, now)
                } else {
                    Effect::mark(holder, *marks)
                };
                // Should the controller have to stamp, it reads again after this write.
                turn.facts.sources = None;
                (Stage::Bumped(assessment), Next::Apply(effect.into_iter().collect()))
            }
            Method::RestartAt => {
                turn.cap.take(group, &decision.changed, now);
                let effects = restart_at::effects(group, decision, now);
                (Stage::Started(assessment, Via::RestartAt), Next::Apply(effects))
            }
            Method::Rerun => {
                let receipt = Receipt::new(&holder.marks, decision.hash);
                let job = rerun::job_id(&holder.workload, receipt);
                let has_begun = Receipt::open(&holder.marks, &holder.marks) == Some(receipt);
                let may_have_run = has_begun && turn.memory.job_to_create != Some(receipt);
                match turn.facts.job_exists {
                    None if may_have_run => {
                        return (Stage::Start(assessment, marks, method), Next::LookUp(Lookup::Job(job)));
                    }
                    Some(false) => {
                        turn.reports.push(Report::on_member(holder, Notice::Doubt(Doubt::JobNotFound(job.clone()))))
                    }
                    _ => {}
                }
                turn.memory.job_to_create = (!may_have_run).then_some(receipt);
                let effects = rerun::effects(holder, decision, may_have_run, now);
                (Stage::Started(assessment, Via::Rerun { job }), Next::Apply(effects))
            }
        }
    }

    fn after_bump(&self, assessment: Box<Assessment>, turn: &mut Turn) -> (Stage, Next) {
        let bumped = self.holder_now(turn);
        if bumped.marks.record != self.group.holder.marks.record {
            return self.after_start(assessment, &Via::Rollout, turn);
        }
        // The reply may show an edit that the cache has yet to bring, so the policy is taken from it.
        let group = Group::new(bumped, self.group.referrers.clone());
        let mut effect = None;
        if let Some(policy) = group.policy(turn.context.defaults) {
            let Some((_, fetched)) = &turn.facts.sources else {
                return (Stage::Bumped(assessment), self.read(Freshness::Live));
            };
            let live = assess(&group, &policy, fetched, turn);
            effect = live.and_then(|live| {
                rollout::fall_back(&group, &policy, &live.decision, assessment.decision.hash, turn.now)
            });
        }
        (Stage::Started(assessment, Via::Fallback), Next::Apply(effect.into_iter().collect()))
    }

    /// The record that came back says whether there was a restart.
    fn after_start(&self, assessment: Box<Assessment>, via: &Via, turn: &mut Turn) -> (Stage, Next) {
        let written = self.holder_now(turn);
        if written.marks.record == self.group.holder.marks.record {
            turn.cap.release(self.group.id());
        } else {
            let Assessment { fetched, decision, change, .. } = *assessment;
            turn.memory.note_restart(written.marks.stored().record().and_then(|record| record.last).as_ref());
            (turn.memory.settling, turn.memory.baseline) = (None, fetched);
            reports::restarted(self.group, &decision.changed, change, via, turn);
        }
        self.finish(None, turn)
    }

    fn holder_now(&self, turn: &Turn) -> Arc<Member> {
        turn.facts.marked.as_ref().unwrap_or(&self.group.holder).clone()
    }

    fn finish(&self, look_again: Option<Timestamp>, turn: &mut Turn) -> (Stage, Next) {
        turn.memory.note_write(&self.group.holder.marks, &self.holder_now(turn).marks, turn.now);
        let slot_expiry = turn.cap.slot_expiry(self.group.id(), turn.now);
        (Stage::Plan, Next::Done(look_again.into_iter().chain(slot_expiry).min()))
    }

    fn next_look(&self, action: &Action, turn: &Turn) -> Option<Timestamp> {
        let (recheck, polls_freeze) = (Some(after(turn.now, RECHECK)), !turn.context.watches_namespaces);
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
fn assess(group: &Group, policy: &Policy, fetched: &[Fetched], turn: &Turn) -> Option<Box<Assessment>> {
    let reading = Reading::new(group, policy, fetched);
    let decision = Decision::new(&group.holder, policy, &reading, &turn.context.key).ok()?;
    let change = change::found_by(&decision, &reading, &turn.memory.baseline);
    Some(Assessment { fetched: fetched.into(), reading, decision, change }.into())
}
