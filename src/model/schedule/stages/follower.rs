//! All that the stages know of one workload.

use jiff::{SignedDuration, Timestamp};

use super::{
    part::Part,
    trial::{Tried, Verdict},
};
use crate::model::{
    group::Group,
    policy::{Gate, OnFailure, Policy},
    source::{Checksum, SourceRef},
    time::after,
};

/// One that is free to go within this time may be chosen, so that the choice is not left to which timer fires first.
const SOON: SignedDuration = SignedDuration::from_secs(5);

/// What the holds other than the stages say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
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

impl Clearance {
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
    pub(super) clearance: Clearance,
    /// The value of its `stage`.
    pub(super) stage: i32,
    /// Stands for its last restart.
    pub(super) restart: Option<Checksum>,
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
            clearance: Clearance::FREE,
            stage: policy.stage,
            restart: None,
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
        match self.clearance {
            Clearance::Going { until } => Some(until).filter(|until| now < *until),
            _ => (self.role == Role::GoesAhead && self.is_free(now)).then_some(Timestamp::MAX),
        }
    }

    /// A source that keeps coming back bad must not reach others while its first workloads are braked.
    pub(super) fn is_braked_until(&self, now: Timestamp) -> Option<Timestamp> {
        let Clearance::Braked { until } = self.clearance else { return None };
        (self.is_exposed(now) && !self.is_free(now)).then_some(until)
    }

    pub(super) fn is_free(&self, now: Timestamp) -> bool {
        match self.clearance {
            Clearance::FreeAt(time) | Clearance::Braked { until: time } => time <= after(now, SOON),
            Clearance::Kept => false,
            Clearance::Going { .. } => true,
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
