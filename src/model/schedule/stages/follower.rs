//! All that the stages know of one workload.

use jiff::{SignedDuration, Timestamp};

use super::{
    part::{Part, Place},
    trial::{Tried, Verdict},
};
use crate::model::{
    decide::{Decision, Observed, Reading},
    group::Group,
    policy::{Gate, OnFailure, Policy},
    restart::Stage,
    source::SourceRef,
    time::after,
};

/// One that is free to go within this time may be chosen, so that the choice is not left to which timer fires first.
const SOON: SignedDuration = SignedDuration::from_secs(5);

/// What the holds other than the stages say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    FreeAt(Timestamp),
    Kept,
    /// If it has tried the content before, it is still the one to try this, and others wait for it.
    Braked {
        until: Timestamp,
    },
    /// It has had its turn, and keeps its place until then.
    Going {
        until: Timestamp,
    },
}

impl Readiness {
    pub const FREE: Self = Self::FreeAt(Timestamp::MIN);
}

/// The first to go are those that risk least and tell most. Each field weighs more than those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are compared in this order")]
pub(super) struct Risk {
    /// Its restart will give no verdict, or only after somebody has acted.
    pub tells_nothing: bool,
    pub is_unhealthy: bool,
    is_unpinned: bool,
    has_one_pod: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Follower {
    pub parts: Vec<Part>,
    pub(super) readiness: Readiness,
    /// The value of its `stage`.
    pub(super) stage: i32,
    /// The default stage that its hold names.
    pub(super) held_in: Option<Stage>,
    pub(super) held_since: Option<Timestamp>,
    pub(super) risk: Risk,
    pub(super) role: Role,
    pub(super) wants_pods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    TakesTurns,
    /// It has nothing to lose, or has a reason to go at once. Its verdict counts as any other.
    GoesAhead,
    /// With `on-failure: continue`, it waits for nobody, and its failure holds nobody.
    StandsApart,
}

impl Follower {
    /// `earlier` is how the last visit found it.
    pub fn of(
        group: &Group,
        policy: &Policy,
        reading: &Reading,
        decision: &Decision,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Self {
        let due = if decision.is_behind() { decision.cause() } else { Vec::new() };
        let part = |(source, observed @ Observed { found, followed, .. }): (&SourceRef, &Observed)| {
            let earlier = earlier.and_then(|earlier| earlier.part(source));
            let is_due = due.contains(source) && !decision.pinning.repinned.contains(source);
            let place = place(group, policy, decision, source, is_due, earlier.is_some(), now)?;
            let part = Part::new(source, found.as_deref(), &followed.keys, place);
            let part = part.after(earlier, group.id(), observed, policy.staging);
            (earlier.is_some() || !part.is_past(now)).then_some(part)
        };
        let parts = reading.0.iter().filter_map(part).collect();
        let mut follower = Self::new(group, policy, parts, decision.goes_ahead(group, now));
        follower.readiness = match earlier.filter(|earlier| earlier.waits_for().eq(follower.waits_for())) {
            Some(earlier) => earlier.readiness,
            None => Readiness::FREE,
        };
        follower
    }

    pub(super) fn new(group: &Group, policy: &Policy, parts: Vec<Part>, goes_ahead: bool) -> Self {
        let (replicas, is_batch) = (group.count(|status| status.replicas), group.id().kind.is_batch());
        let held = group.record().and_then(|record| record.restarts.held());
        let is_spared = group.members().any(|member| member.status().spared.is_some()) && !policy.has_in_place();
        let risk = Risk {
            tells_nothing: is_batch || is_spared || policy.gate == Gate::Sync,
            is_unhealthy: !group.has_healthy_pods_at_stake(),
            is_unpinned: parts.iter().any(|part| part.is_waiting() && !policy.pins.has(&part.source)),
            has_one_pod: replicas < 2,
        };
        let role = match policy.on_failure {
            OnFailure::Continue => Role::StandsApart,
            _ if goes_ahead || group.has_no_ready_pod() => Role::GoesAhead,
            _ => Role::TakesTurns,
        };
        Self {
            parts,
            readiness: Readiness::FREE,
            stage: policy.stage,
            held_in: held.and_then(|held| held.stage).filter(|stage| matches!(stage, Stage::Default(_))),
            held_since: held.map(|held| held.since),
            risk,
            role,
            wants_pods: is_batch || replicas > 0,
        }
    }

    pub(super) fn part(&self, source: &SourceRef) -> Option<&Part> {
        self.parts.iter().find(|part| part.source == *source)
    }

    /// What its turn is for.
    pub(super) fn waits_for(&self) -> impl Iterator<Item = impl PartialEq> {
        self.parts.iter().filter(|part| part.is_waiting()).map(|part| part.data)
    }

    /// The parts in which it has to wait for its turn.
    pub fn awaits_turn(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_waiting() && self.role == Role::TakesTurns)
    }

    pub(super) fn is_exposed(&self, now: Timestamp) -> bool {
        self.parts.iter().any(|part| part.is_exposed(now))
    }

    /// Until when it has a place in a stage, though its restart has yet to begin.
    pub(super) fn is_going_until(&self, now: Timestamp) -> Option<Timestamp> {
        match self.readiness {
            Readiness::Going { until } => Some(until).filter(|until| now < *until),
            _ => (self.role == Role::GoesAhead && self.is_free(now)).then_some(Timestamp::MAX),
        }
    }

    /// A source that keeps coming back bad must not reach others while its first workloads are braked.
    pub(super) fn is_braked_until(&self, now: Timestamp) -> Option<Timestamp> {
        let Readiness::Braked { until } = self.readiness else { return None };
        (self.is_exposed(now) && !self.is_free(now)).then_some(until)
    }

    pub(super) fn is_free(&self, now: Timestamp) -> bool {
        match self.readiness {
            Readiness::FreeAt(time) | Readiness::Braked { until: time } => time <= after(now, SOON),
            Readiness::Kept => false,
            Readiness::Going { .. } => true,
        }
    }

    /// Whether its restart has nothing left but the pause.
    pub fn is_pausing(&self) -> bool {
        self.parts.iter().filter_map(Part::tried).any(|tried| tried.verdict == Verdict::Pausing)
    }

    pub fn pass(&mut self) {
        self.pausing().for_each(|it| it.verdict = if it.has_ended { Verdict::Passed } else { Verdict::CanaryPassed });
    }

    pub fn give_no_verdict(&mut self) {
        self.pausing().for_each(|tried| tried.verdict = Verdict::NoPods);
    }

    fn pausing(&mut self) -> impl Iterator<Item = &mut Tried> {
        self.parts.iter_mut().filter_map(Part::tried_mut).filter(|tried| tried.verdict == Verdict::Pausing)
    }

    /// For a dry run, which replaces no pod and so would wait for good.
    pub fn pass_unseen(&mut self) {
        let trials = self.parts.iter_mut().filter_map(Part::tried_mut);
        trials.for_each(|tried| (tried.verdict, tried.has_ended) = (Verdict::Passed, true));
    }
}

/// `None` if it has no part in any change to `source`. If it `had_one`, a later restart for another source goes on with it.
fn place(
    group: &Group,
    policy: &Policy,
    decision: &Decision,
    source: &SourceRef,
    is_due: bool,
    had_one: bool,
    now: Timestamp,
) -> Option<Place> {
    let (record, rejection) = (&decision.running, &decision.pinning.rejection);
    let is_last = record.restarts.last().is_some_and(|last| last.sources().any(|it| it == source));
    let tried = || Tried::of(group, policy, record, source, now);
    match (rejection.sources.contains_key(source), rejection.halt_of(source)) {
        (true, Some(halt)) => Some(Place::Halted(halt.clone())),
        (true, None) => Some(Place::Reached(Tried::undone(record, now))),
        _ if is_due && record.failed_on().contains(source) => Some(Place::Waiting(Some(Tried::undone(record, now)))),
        _ if is_due => Some(Place::Waiting(tried().filter(|tried| is_last && tried.is_recent(now)))),
        // Its pods have other data, and will until the source is whole again.
        _ if decision.differs_on(source) => None,
        _ => tried().filter(|_| is_last || had_one).map(Place::Reached),
    }
}
