//! One visit by the controller to one workload.
//!
//! A [`Visit`] starts from a [`View`] of the workload, the cluster's [`Context`], and the [`Memory`] of
//! earlier visits. Each [`Step`] gives the reports to publish and what comes [`Next`]: a [`Lookup`] to
//! answer, effects to apply, or the end. The caller hands each result back as a [`Fact`], and decides
//! nothing itself. The controller, its dry run and the property tests all drive this same code.

mod annotate;
mod assessment;
mod checkup;
mod context;
mod defaults;
mod doubts;
mod evicting;
mod followed;
mod forgeries;
mod housekeeping;
mod last_write;
mod memory;
mod missed_pins;
mod outcome;
mod pace;
mod pinning;
mod plan;
mod pods;
mod referrers;
mod reported;
mod reports;
mod restarting;
mod rounds;
mod staging;
mod step;
mod strays;
mod tracking;
mod undoing;
mod unfollowed;

use std::{convert::identity, sync::Arc};

use jiff::Timestamp;

use self::{
    context::VisitState,
    followed::{FollowedGroup, Phase},
    memory::Failure,
    step::Facts,
};
pub use self::{
    context::{Context, WebhookMode},
    memory::Memory,
    step::{Fact, Lookup, Next, Step, TargetLookup},
};
use crate::model::{
    decide::Wanted,
    delivery::Effect,
    group::{Group, Member},
    policy::{Defaults, Policy},
    schedule::{Fleet, RolloutCap},
    workload::WorkloadId,
};

/// The workload as the cache has it.
pub enum View {
    /// It is deleted, or out of scope.
    Gone(WorkloadId),
    Unfollowed(Arc<Member>),
    Followed {
        group: Group,
        policy: Box<Policy>,
        wanted: Wanted,
    },
}

impl View {
    /// `subscribe` returns the sources to read. It is called only for a group that is followed.
    pub fn of(
        id: &WorkloadId,
        group: Option<Group>,
        defaults: &Defaults,
        subscribe: impl FnOnce(&Group, &Policy) -> Wanted,
    ) -> Self {
        let Some(group) = group.filter(|group| !group.holder.workload.deleting) else { return Self::Gone(id.clone()) };
        match group.policy(defaults) {
            Some(policy) => Self::Followed { wanted: subscribe(&group, &policy), group, policy: policy.into() },
            None => Self::Unfollowed(group.holder),
        }
    }
}

pub struct Visit<'a> {
    view: View,
    context: Context<'a>,
    memory: &'a mut Memory,
    facts: Facts,
    phase: Phase,
}

impl<'a> Visit<'a> {
    pub fn new(view: View, context: Context<'a>, memory: &'a mut Memory) -> Self {
        Self { view, context, memory, facts: Facts::default(), phase: Phase::Plan }
    }

    /// A restart has its slot and its place in a stage when this returns, so that no other visit can take the same.
    pub fn step(&mut self, Fleet { cap, stages, traffic }: &mut Fleet, now: Timestamp) -> Step {
        let Self { view, context, memory, facts, phase } = self;
        let mut state = VisitState { context, memory, facts, cap, stages, traffic, now, reports: Vec::new() };
        let next = match view {
            View::Gone(id) => unfollowed::forget(id, &mut state),
            View::Unfollowed(member) => unfollowed::step(member, &mut state).unwrap_or_else(identity),
            View::Followed { group, policy, wanted } => FollowedGroup { group, policy, wanted }.step(phase, &mut state),
        };
        let next = match next {
            Next::Done(again) => Next::Done(again.into_iter().chain(state.memory.last_write.overdue_at(now)).min()),
            next => next,
        };
        Step { reports: state.reports, next }
    }

    pub fn learn(&mut self, fact: Fact) {
        if matches!(fact, Fact::JobCreated) {
            self.memory.attempt_mut().job_to_create = None;
        }
        self.facts.add(fact);
    }

    /// Ends a visit whose lookup or effect has failed. `unanswered` is an effect that may have been applied
    /// even so. Returns whether a restart failed with it.
    pub fn abandon(mut self, cap: &mut RolloutCap, unanswered: Option<&Effect>) -> bool {
        let (View::Followed { group, .. }, true) = (&self.view, self.phase.is_restarting()) else { return false };
        if matches!(unanswered, Some(Effect::CreateJob { .. })) {
            self.memory.attempt_mut().job_to_create = None;
        }
        // The next visit sees whether pods are being replaced. One that keeps failing must not keep the slot.
        let may_have_begun = unanswered.is_some() || self.facts.marked.is_some();
        let failure = if unanswered.is_some() { Failure::Unanswered } else { Failure::Refused };
        let has_failed_before = self.memory.attempt_mut().failure.replace(failure).is_some();
        if let Some(earlier) = self.facts.slot.take().filter(|_| has_failed_before || !may_have_begun) {
            cap.give_back(group.id(), earlier);
        }
        true
    }
}
