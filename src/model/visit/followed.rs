//! A visit to a followed group, up to its plan. [`super::restarting`] has the stages of a restart.
//!
//! With no restart it goes from `Plan` to `Marked`. A rollout goes to `Bumped`, and on to `Started` only
//! if the controller has to stamp. Any other method goes to `Started`.
//!
//! A stage is run again from its start after each lookup. `Err` is what it needs first, or an early end.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    annotate,
    context::{RECHECK, VisitState, WebhookMode},
    defaults, evicting, left_behind, outcome, pinning,
    plan::{Action, Assessment, Plan},
    pods, referrers, reports,
    step::{Lookup, Next},
    vigil::Vigil,
    witnessing,
};
use crate::model::{
    decide::{Basis, Freshness, News, Wanted},
    delivery::{Effect, Via, rollout},
    group::{Group, Member},
    policy::{Method, Policy},
    record::{HeldRestart, HoldKind},
    report::{Notice, Report, Revisions, change, doubt},
    schedule::{Hold, Obstacles, Schedule, Settling},
    source::SourceRef,
    time::{after, is_within},
};

const LONGEST_STAMP_RETRY: SignedDuration = SignedDuration::from_mins(15);

/// How far the visit has got.
#[derive(Debug, Default)]
pub(super) enum Stage {
    #[default]
    /// Nothing is written yet. The visit stays here until it has every fact that it needs.
    Plan,
    /// Marks have been put back, and the next visit goes on from there.
    Mended,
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
            Stage::Plan if state.facts.sources.is_none() => {
                self.begin(state).unwrap_or_else(|next| (Stage::Plan, next))
            }
            Stage::Plan => self.plan(state).unwrap_or_else(|next| (Stage::Plan, next)),
            Stage::Mended => self.finish(Some(state.now), state),
            Stage::Marked(assessment, plan) => self.after_marking(*assessment, &plan, state),
            Stage::FindingJob(assessment) => self.start_rerun(assessment, state),
            Stage::Bumped(assessment) => self.after_bump(assessment, state),
            Stage::Started(assessment, via) => self.after_start(*assessment, &via, state),
        };
        *current = reached;
        next
    }

    /// Before any source is read.
    fn begin(&self, state: &mut VisitState) -> Result<(Stage, Next), Next> {
        let (group, holder) = (self.group, &self.group.holder);
        defaults::confirm_settings(group, state)?;
        annotate::check_pace(holder, state)?;
        referrers::check_all_cached(group, state)?;
        if let Some(marks) = state.memory.marks_to_restore(holder, state.now) {
            return Ok((Stage::Mended, Next::Apply(annotate::effect(holder, &marks, state)?.into_iter().collect())));
        }
        state.memory.recorded = holder.marks.record.is_some().then(|| holder.clone());
        reports::problems(holder, &group.referrers, holder.marks.stored().newer().map(|it| it.to_string()), state);
        reports::overflow(group, self.wanted.left_out, state);
        // With no record there is certainly one to write, and that takes a live reading.
        let freshness = if holder.marks.record.is_some() { Freshness::Watched } else { Freshness::Live };
        Err(self.read(self.wanted.sources.clone(), freshness))
    }

    fn plan(&self, state: &mut VisitState) -> Result<(Stage, Next), Next> {
        let Self { group, policy, .. } = *self;
        let (holder, now) = (&group.holder, state.now);
        let mut assessment = pinning::assess(group, policy, state)?;
        if pinning::finds_undo(group, &mut assessment, state)? {
            return self.follow_undo(&assessment, state);
        }
        self.track_last_restart(&mut assessment, state);
        state.cap.observe(group, now);
        evicting::advance(group, self.wanted, &mut assessment, state)?;
        left_behind::find_strays(group, &mut assessment, state)?;
        if policy.has_in_place() {
            left_behind::find_stalling(group, &mut assessment, state)?;
        }
        pods::dispel_doubt(group, &mut assessment, state)?;
        outcome::track(group, &mut assessment, state)?;

        let (decision, held) = (&assessment.decision, holder.marks.held());
        let settling = Settling::observe(state.memory.settling, decision.hash, now);
        let mut plan = self.make_plan(&assessment, held.as_ref(), settling, state)?;
        let may_be_lag =
            decision.news.is_some_and(|news| news == News::Found || !state.memory.is_older_than(&assessment.reading));
        let needs_live = |source: &SourceRef| plan.needs_live(source, group, decision, may_be_lag);
        if let Some(unread) = state.facts.not_live(&self.wanted.sources, needs_live) {
            return Err(self.read(unread, Freshness::Live));
        }
        if plan.action == Action::Restart(Method::Evict) {
            pods::ask_for_eviction(group, state)?;
        }
        let lacks_webhook = match plan.action {
            Action::Hold(Hold::AwaitingSync) => !self.can_sync(&assessment, held.as_ref(), state)?,
            Action::Restart(_) if decision.rests_on_pins(group) => !pinning::webhook_answers(group, state)?,
            _ => false,
        };
        if lacks_webhook {
            plan = self.make_plan(&assessment, held.as_ref(), settling, state)?;
        }

        state.memory.settling = (!matches!(plan.action, Action::Rest | Action::Skip)).then_some(settling);
        if plan.action == Action::BackToStable {
            return Ok((Stage::Mended, Next::Apply(Effect::mark(holder, plan.marks).into_iter().collect())));
        }
        if let Action::Restart(method) = plan.action {
            return self.start(assessment, plan.marks, method, state);
        }
        // The new record is about to replace the copy that a ReplicaSet has kept.
        if state.facts.revisions.is_none() && Revisions::are_needed(group, &assessment.reading, decision) {
            return Err(Next::LookUp(Lookup::Revisions(group.clone())));
        }
        let pods =
            if doubt::needs_pods(group, &assessment.reading, decision) { pods::listed(group, state)? } else { None };
        if let Action::Hold(reason @ (Hold::AtCap { .. } | Hold::Stuck(_))) = &plan.action {
            state.cap.wait(group.id(), &decision.cause(), reason.clone(), held.map_or(now, |held| held.since));
        }
        if plan.marks.record != holder.marks.record {
            let (reading, revisions) = (&assessment.reading, state.facts.revisions.as_ref());
            plan.doubts = doubt::on_rebase(group, reading, decision, revisions, pods.as_deref());
            if let Some(unseen) = doubt::unseen(&plan.doubts, group, reading, revisions, now) {
                plan.marks = plan.marks.with_edited_record(|record| record.unseen = Some(unseen));
            }
        }
        witnessing::refresh(group, &mut assessment, &mut plan, state);
        let effects = annotate::effect(holder, &plan.marks, state)?.into_iter().collect();
        Ok((Stage::Marked(assessment, plan.into()), Next::Apply(effects)))
    }

    /// Brings the record into line with pins that have gone back.
    fn follow_undo(&self, assessment: &Assessment, state: &mut VisitState) -> Result<(Stage, Next), Next> {
        if let Some(unread) = state.facts.not_live(&self.wanted.sources, |_| true) {
            return Err(self.read(unread, Freshness::Live));
        }
        // The status may have moved on, and no longer show that old pods were left.
        let marks = assessment.decision.marks_for_undo(self.group, true, state.now);
        Ok((Stage::Mended, Next::Apply(annotate::effect(&self.group.holder, &marks, state)?.into_iter().collect())))
    }

    fn make_plan(
        &self,
        assessment: &Assessment,
        held: Option<&HeldRestart>,
        settling: Settling,
        state: &mut VisitState,
    ) -> Result<Plan, Next> {
        let (Self { group, policy, .. }, decision, now) = (self, &assessment.decision, state.now);
        let (method, has_strays) = (left_behind::method(group, policy, assessment), !assessment.strays.is_empty());
        let (pods, unhindered) = (pods::census(group, assessment, state)?, Obstacles::default());
        let obstacles =
            if decision.is_behind() || has_strays { defaults::obstacles(group, state)? } else { &unhindered };
        let memory = &*state.memory;
        let schedule = Schedule {
            group,
            policy,
            decision,
            obstacles,
            pods,
            has_strays,
            method,
            cannot_evict: pods::cannot_evict(state),
            cap: state.cap,
            last: decision.rebased.last.as_ref().map(|last| memory.redated(last, now)),
            held,
            unwritten_since: memory.unwritten_since,
            webhook_answers: state.context.webhook != WebhookMode::Off && state.facts.webhook_answers != Some(false),
            stamp_is_dropped: memory.stamp_dropped.is_some_and(|at| is_within(at, stamp_retry(held, at), now)),
            settled: settling.ends(policy.settle).max(if held.is_some() { memory.quiet_until(now) } else { now }),
            now,
        };
        Ok(Plan::new(&schedule, &assessment.change, assessment.must_store_timeline(group, state)))
    }

    /// Only the webhook can let a sync through. A dry run of a bump shows whether it is called for this workload.
    fn can_sync(
        &self,
        assessment: &Assessment,
        held: Option<&HeldRestart>,
        state: &mut VisitState,
    ) -> Result<bool, Next> {
        let (holder, decision) = (&self.group.holder, &assessment.decision);
        let is_promised = held.is_some_and(|held| held.hold == HoldKind::AwaitingSync && held.hash == decision.held_as);
        let is_settled = is_promised || state.facts.webhook_answers.is_some();
        if is_settled || state.context.webhook != WebhookMode::On || decision.basis != Basis::Record {
            return Ok(true);
        }
        let Some(bumped) = state.facts.dry_run.take() else {
            let marks = rollout::bumped(holder.marks.clone(), decision.held_as, state.now);
            return Err(Next::LookUp(Lookup::DryRun { member: holder.clone(), marks: marks.into() }));
        };
        Ok(*state.facts.webhook_answers.insert(bumped.marks.record != holder.marks.record))
    }

    pub(super) fn read(&self, sources: Vec<SourceRef>, freshness: Freshness) -> Next {
        Next::LookUp(Lookup::Sources { namespace: self.group.id().namespace.clone(), sources, freshness })
    }

    /// Notes that the last restart is over. Also reports one that came with somebody else's write, which
    /// the webhook cannot do: it never learns whether a write is stored.
    fn track_last_restart(&self, assessment: &mut Assessment, state: &mut VisitState) {
        let is_revert = assessment.decision.is_revert();
        let record = &mut assessment.decision.rebased;
        let last = record.last.as_mut();
        let is_new = state.memory.note_restart(last.as_deref(), state.now);
        let Some(last) = last else { return };
        last.over |= record.evicting.is_none() && state.memory.completion.observe(self.group, last.id());
        // No write starts a Job.
        if is_new && last.method != Some(Method::Rerun) {
            let change = change::of(&last.cause, &assessment.reading, &state.memory.baseline);
            let via = if last.method == Some(Method::Evict) { Via::Eviction } else { Via::Write };
            if last.undo {
                state.reports.push(Report::on_group(self.group, Notice::RolledBack(last.cause.clone())));
            } else {
                reports::restarted(self.group, &last.cause, change, &via, is_revert, state);
            }
            state.memory.vigil = Some(Vigil::begin(last.id(), state.now));
            state.cap.take(self.group, &last.cause, last.at);
        }
    }

    fn after_marking(&self, assessment: Assessment, plan: &Plan, state: &mut VisitState) -> (Stage, Next) {
        let (group, Assessment { fetched, reading, decision, change, strays, look_again, .. }) =
            (self.group, assessment);
        // An owner that keeps undoing the record has had its one warning.
        if !state.memory.last_write.was_undone() {
            state.reports.extend(plan.doubts.iter().map(|doubt| Report::on_group(group, Notice::Doubt(doubt.clone()))));
        }
        state.reports.extend(outcome::news(group, &plan.marks, state));
        let news = reports::news(&group.holder.marks, plan, &change, !strays.is_empty());
        state.reports.extend(news.map(|notice| Report::on_group(group, notice)));
        state.memory.note_reading(&reading, &decision, &plan.marks);
        match plan.action {
            Action::Rest | Action::Skip => {
                state.memory.note_current(fetched);
                state.memory.quiet_at = Some(group.version());
            }
            // From here on the hold itself shows that this hash has settled.
            Action::Hold(_) => state.memory.settling = None,
            Action::Wait { .. } | Action::Restart(_) | Action::BackToStable => {}
        }
        self.finish(look_again.into_iter().chain(self.next_look(&plan.action, state)).min(), state)
    }

    pub(super) fn holder_now(&self, state: &VisitState) -> Arc<Member> {
        state.facts.marked.as_ref().unwrap_or(&self.group.holder).clone()
    }

    pub(super) fn finish(&self, look_again: Option<Timestamp>, state: &mut VisitState) -> (Stage, Next) {
        if let Some(written) = &state.facts.marked {
            state.memory.note_write(&self.group.holder, written, state.now);
        }
        let slot_expiry = state.cap.slot_expiry(self.group.id(), state.now);
        (Stage::Plan, Next::Done(look_again.into_iter().chain(slot_expiry).min()))
    }

    fn next_look(&self, action: &Action, state: &VisitState) -> Option<Timestamp> {
        let recheck = Some(after(state.now, RECHECK));
        match action {
            Action::Wait { until } => Some(*until),
            Action::Hold(Hold::AwaitingSync) if !self.policy.windows.is_empty() => recheck,
            Action::Hold(Hold::NoWebhook | Hold::PodsWouldBeUnpinned) if state.context.webhook == WebhookMode::On => {
                recheck
            }
            Action::Hold(Hold::RunningJob | Hold::StampDropped | Hold::MayNotEvict | Hold::CannotListPods) => recheck,
            Action::Hold(hold) => hold.until(),
            Action::Rest | Action::Skip | Action::Restart(_) | Action::BackToStable => None,
        }
    }
}

/// As long again as the hold had lasted at the last attempt.
fn stamp_retry(held: Option<&HeldRestart>, attempt: Timestamp) -> SignedDuration {
    held.map_or(RECHECK, |held| attempt.duration_since(held.since).clamp(RECHECK, LONGEST_STAMP_RETRY))
}
