//! A visit to a followed group, up to its plan. [`super::restarting`] has the phases of a restart.
//!
//! With no restart it goes from `Plan` to `Marked`. A rollout goes to `Bumped`, and on to `Started` only
//! if the controller has to stamp. Any other method goes to `Started`.
//!
//! The plan is made in steps, each of which takes values and returns one: read the sources, judge the pods, advance
//! the restart, schedule what is due, and say which effects that has.
//!
//! A phase is run again from its start after each lookup. `Err` is what it needs first, or an early end.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    annotate,
    assessment::Assessment,
    checkup::Patient,
    context::{RECHECK, VisitState, WebhookMode},
    defaults, doubts, evicting, forgeries, housekeeping, missed_pins, outcome, pinning,
    plan::{Action, Plan},
    pods, referrers, reports,
    rounds::Rounds,
    staging,
    step::{Lookup, Next},
    strays, undoing,
};
use crate::model::{
    decide::{Basis, Decision, Freshness, Wanted},
    delivery::{Effect, Via, rollout},
    freshness::Census,
    group::{Group, Member},
    policy::{Method, Policy},
    report::{Notice, Report},
    restart::{HeldRestart, HoldKind},
    schedule::{Hold, Obstacles, Schedule, Settling, Turn},
    time::{after, is_within},
};

const LONGEST_STAMP_RETRY: SignedDuration = SignedDuration::from_mins(15);

/// How far the visit has got.
#[derive(Debug, Default)]
pub(super) enum Phase {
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

impl Phase {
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
    pub fn step(&self, current: &mut Phase, state: &mut VisitState) -> Next {
        let (reached, next) = match std::mem::take(current) {
            Phase::Plan if state.facts.sources.is_none() => {
                self.begin(state).unwrap_or_else(|next| (Phase::Plan, next))
            }
            Phase::Plan => self.plan(state).unwrap_or_else(|next| (Phase::Plan, next)),
            Phase::Mended => self.finish(Some(state.now), state),
            Phase::Marked(assessment, plan) => self.after_marking(*assessment, &plan, state),
            Phase::FindingJob(assessment) => self.start_rerun(assessment, state),
            Phase::Bumped(assessment) => self.after_bump(assessment, state),
            Phase::Started(assessment, via) => self.after_start(*assessment, &via, state),
        };
        *current = reached;
        next
    }

    /// Before any source is read.
    fn begin(&self, state: &mut VisitState) -> Result<(Phase, Next), Next> {
        let (group, holder) = (self.group, &self.group.holder);
        state.facts.halt_orders = state.stages.halt_orders(group.id()).to_vec();
        forgeries::ask(group, state)?;
        defaults::confirm_settings(group, state)?;
        annotate::check_pace(holder, state)?;
        referrers::check_all_cached(group, state)?;
        if let Some(marks) = state.memory.marks_to_restore(holder, state.now) {
            return Ok((Phase::Mended, Next::Apply(annotate::effect(holder, &marks, state)?.into_iter().collect())));
        }
        state.memory.recorded = holder.marks.record.is_some().then(|| holder.clone());
        reports::problems(holder, &group.referrers, group.stored().newer().map(|it| it.to_string()), state);
        if group.stored().newer().is_some() {
            state.stages.leave(group.id());
        }
        reports::overflow(group, self.wanted.left_out, state);
        // With no record there is certainly one to write, and that takes a live reading.
        let freshness = if holder.marks.record.is_some() { Freshness::Watched } else { Freshness::Live };
        Err(Next::read(group, self.wanted.sources.clone(), freshness))
    }

    fn plan(&self, state: &mut VisitState) -> Result<(Phase, Next), Next> {
        let Self { group, policy, .. } = *self;
        let informed = pinning::recall(group, policy, state)?.with_halt_orders(&state.facts.halt_orders);
        let read = pinning::assess(&informed, policy, state)?;
        if !read.decision.pinning.rejection.undone.is_empty() {
            return self.follow_undo(&read.decision, state);
        }
        staging::warn_a_newcomer(group, policy, &read.reading, state);
        reports::restart_by_a_write(group, &read, state);
        state.cap.observe(group, state.now);
        let assessment = self.judge_and_advance(*read, state)?;
        let (undo, update) = undoing::prepare(group, policy, self.wanted, &assessment.decision, state)?;
        let mut assessment =
            Assessment { decision: assessment.decision.advanced(update.event, state.now), ..assessment };
        let at_the_gate = staging::enter(group, policy, &assessment, state)?;
        assessment.look_again = [assessment.look_again, update.look_again, at_the_gate].into_iter().flatten().min();
        let plan = self.schedule(&assessment, state)?;
        // A fix that can go out at once takes the place of the undo.
        if let Some(marks) = undo.filter(|undo| !plan.delivers_a_fix(undo, &assessment)) {
            return Ok((Phase::Mended, Next::Apply(Effect::mark(&group.holder, marks).into_iter().collect())));
        }
        self.effects(assessment.into(), plan, state)
    }

    /// Takes in what the pods and the status show.
    fn judge_and_advance(&self, read: Assessment, state: &mut VisitState) -> Result<Assessment, Next> {
        let (&Self { group, policy, wanted }, now) = (self, state.now);
        let (record, mut suspicions) = doubts::review(group, &read, state)?;
        let (record, look_for_readers) = forgeries::keep_in(record, group, state)?;
        let decision = read.decision.with_running(record);
        let eviction = evicting::take_turn(group, wanted, &decision, state)?;
        let decision = decision.advanced(eviction.event, now);
        let (strays, check) = strays::find(group, policy, &decision, state)?;
        let decision = decision.advanced(check.event, now);
        let missed = missed_pins::find(group, policy, &read.reading, &decision, state)?;
        let strays = missed.strays.filter(|_| strays.pods.is_empty()).unwrap_or(strays);
        let record = missed.suspicion.iter().fold(decision.running.clone(), |record, it| it.keep_in(record));
        // A doubt that is only dated anew has had its Event.
        suspicions.extend(missed.suspicion.filter(|it| decision.recorded.sources_with(&it.doubt).is_empty()));
        let decision = decision.with_running(record);
        let on_trial = outcome::on_trial(group, &decision, state);
        let patient = on_trial.map(|last| Patient { group, policy, wanted, reading: &read.reading, last });
        let (health, checkup) = patient.map(|it| it.examine(state)).transpose()?.unwrap_or_default();
        let decision = decision.advanced(health.event, now);
        let outcome = outcome::follow(group, &decision, state)?;
        let decision = decision.advanced(outcome.event, now);
        let way_back = undoing::clear_the_way(group, &decision, state)?;
        let bake = outcome::bake(group, policy, &decision, state);
        let decision = decision.advanced(bake.event, now);

        let look_again = [
            read.look_again,
            look_for_readers,
            eviction.look_again,
            check.look_again,
            missed.look_again,
            health.look_again,
            outcome.look_again,
            way_back.look_again,
            bake.look_again,
        ];
        let look_again = look_again.into_iter().flatten().min();
        let change = strays.change.clone().unwrap_or(read.change);
        Ok(Assessment { decision, change, strays, suspicions, checkup, look_again, ..read })
    }

    /// The plan, once it rests on live readings and on a webhook that answers, where it has to.
    fn schedule(&self, assessment: &Assessment, state: &mut VisitState) -> Result<Plan, Next> {
        let (group, decision) = (self.group, &assessment.decision);
        let settling = Settling::observe(state.memory.attempt().settling, decision.hash, state.now);
        let plan = self.make_plan(assessment, settling, state)?;
        state
            .facts
            .require_live(group, self.wanted.sources.iter().filter(|it| plan.needs_live(it, group, assessment)))?;
        if plan.action == Action::Restart(Method::Evict) {
            pods::ask_for_eviction(group, state)?;
        }
        let has_webhook = match plan.action {
            Action::Hold(Hold::AwaitingSync) => self.can_sync(decision, state)?,
            Action::Restart(_) if decision.rests_on_pins(group) => pinning::webhook_answers(group, state)?,
            _ => true,
        };
        let plan = if has_webhook { plan } else { self.make_plan(assessment, settling, state)? };
        state.memory.attempt_mut().settling = (!matches!(plan.action, Action::Rest | Action::Skip)).then_some(settling);
        Ok(plan)
    }

    fn effects(&self, assessment: Box<Assessment>, plan: Plan, state: &mut VisitState) -> Result<(Phase, Next), Next> {
        let (group, decision) = (self.group, &assessment.decision);
        if plan.replaces_strays(&assessment) {
            missed_pins::note_replacing(&assessment.strays.pods, state);
        }
        match &plan.action {
            Action::BackToStable => {
                return Ok((Phase::Mended, Next::Apply(Effect::mark(&group.holder, plan.marks).into_iter().collect())));
            }
            &Action::Restart(method) => return self.start(assessment, plan.marks, method, state),
            Action::Hold(Hold::AtCap { .. }) => {
                let since = decision.running.restarts.held().map_or(state.now, |held| held.since);
                state.cap.wait(group.id(), since);
            }
            _ => {}
        }
        let plan = housekeeping::apply(group, decision, plan, state);
        let effects = annotate::effect(&group.holder, &plan.marks, state)?.into_iter().collect();
        Ok((Phase::Marked(assessment, plan.into()), Next::Apply(effects)))
    }

    /// Brings the record into line with pins that have gone back past the webhook, or to a Rollout's stable revision.
    fn follow_undo(&self, decision: &Decision, state: &mut VisitState) -> Result<(Phase, Next), Next> {
        state.facts.require_live(self.group, &self.wanted.sources)?;
        let marks = decision.marks_for_undo(self.group, None, state.now);
        Ok((Phase::Mended, Next::Apply(annotate::effect(&self.group.holder, &marks, state)?.into_iter().collect())))
    }

    fn make_plan(&self, assessment: &Assessment, settling: Settling, state: &mut VisitState) -> Result<Plan, Next> {
        let (Self { group, policy, .. }, Assessment { decision, strays, .. }, now) = (self, assessment, state.now);
        let (held, has_strays) = (decision.running.restarts.held(), !strays.pods.is_empty());
        let (turn, unhindered) = (state.stages.turn(group.id(), now), Obstacles::default());
        // Writing the hold looks like pods that come and go. They are listed once, when its turn has come.
        state.facts.has_had_its_turn |= turn == Turn::Go;
        let is_in_line = !state.facts.has_had_its_turn && held.is_some_and(|held| held.hold == HoldKind::EarlierStage);
        let census = if is_in_line { Census::SomeStale } else { pods::census(group, decision, state)? };
        let obstacles =
            if decision.is_behind() || has_strays { defaults::obstacles(group, state)? } else { &unhindered };
        // A pod that its rollout waits for is down already, so waiting for a further change would save no restart.
        let settle = if strays.block_their_rollout { SignedDuration::ZERO } else { policy.settle };
        let memory = &*state.memory;
        let schedule = Schedule {
            group,
            policy,
            decision,
            obstacles,
            census,
            has_strays,
            method: strays.method.unwrap_or(decision.method),
            cannot_evict: pods::cannot_evict(state),
            turn,
            cap: state.cap,
            last: decision.running.restarts.last().map(|last| memory.reported.redated(last, now)),
            held,
            unwritten_since: memory.attempt().unwritten_since,
            webhook_answers: state.context.webhook != WebhookMode::Off && state.facts.webhook_answers != Some(false),
            stamp_is_dropped: memory
                .attempt()
                .stamp_dropped
                .is_some_and(|at| is_within(at, stamp_retry(held, at), now)),
            settled: settling.ends(settle).max(if held.is_some() { memory.quiet_until(now) } else { now }),
            now,
        };
        let plan = Plan::new(&schedule, assessment, memory.versions.at_rest != Some(group.version()));
        state.stages.note_clearance(group.id(), staging::clearance(&plan.action, state.context.webhook, now), now);
        Ok(plan)
    }

    /// Only the webhook can let a sync through. A dry run of a bump shows whether it is called for this workload.
    fn can_sync(&self, decision: &Decision, state: &mut VisitState) -> Result<bool, Next> {
        let (holder, held) = (&self.group.holder, decision.running.restarts.held());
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

    fn after_marking(&self, assessment: Assessment, plan: &Plan, state: &mut VisitState) -> (Phase, Next) {
        let (group, Assessment { fetched, reading, decision, change, strays, suspicions, checkup, look_again, .. }) =
            (self.group, assessment);
        // An owner that keeps undoing the record has had its one warning.
        if !state.memory.last_write.was_undone() {
            state.reports.extend(suspicions.into_iter().map(|it| Report::on_group(group, Notice::Doubt(it))));
        }
        if let Some((tracking, checkup)) = state.memory.tracking.as_mut().zip(checkup) {
            tracking.rounds = Rounds::after(checkup);
        }
        reports::of_health(group, &decision, state);
        staging::report_halts(group, &reading, &decision, state);
        let notice = reports::of_hold(group, plan, &change, !strays.pods.is_empty());
        state.reports.extend(notice.map(|notice| Report::on_group(group, notice)));
        let is_unsaved = matches!(plan.action, Action::Wait { .. } | Action::AwaitTurn)
            && plan.marks.record == group.holder.marks.record;
        state
            .memory
            .note_reading(&reading, (is_unsaved && !decision.is_stored(&decision.running)).then_some(&decision));
        match plan.action {
            Action::Rest | Action::Skip => {
                state.memory.note_current(fetched);
                state.memory.versions.at_rest = Some(group.version());
            }
            // From here on the hold itself shows that this hash has settled.
            Action::Hold(_) => state.memory.attempt_mut().settling = None,
            Action::Wait { .. } | Action::AwaitTurn | Action::Restart(_) | Action::BackToStable => {}
        }
        self.finish(
            [look_again, plan.look_again, self.next_look(&plan.action, state)].into_iter().flatten().min(),
            state,
        )
    }

    pub(super) fn holder_now(&self, state: &VisitState) -> Arc<Member> {
        state.facts.marked.as_ref().unwrap_or(&self.group.holder).clone()
    }

    pub(super) fn finish(&self, look_again: Option<Timestamp>, state: &mut VisitState) -> (Phase, Next) {
        if let Some(written) = &state.facts.marked {
            state.memory.note_write(&self.group.holder, written, state.now);
        }
        let slot_expiry = state.cap.slot_expiry(self.group.id(), state.now);
        (Phase::Plan, Next::Done(look_again.into_iter().chain(slot_expiry).min()))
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
            Action::Rest | Action::AwaitTurn | Action::Skip | Action::Restart(_) | Action::BackToStable => None,
        }
    }
}

/// As long again as the hold had lasted at the last attempt.
fn stamp_retry(held: Option<&HeldRestart>, attempt: Timestamp) -> SignedDuration {
    held.map_or(RECHECK, |held| attempt.duration_since(held.since).clamp(RECHECK, LONGEST_STAMP_RETRY))
}
