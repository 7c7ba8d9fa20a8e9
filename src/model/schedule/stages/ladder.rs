//! The default stages of one change: two workloads, then a tenth of all, then the rest.
//!
//! A stage is a number of places, and no list of workloads. Only a pass fills a place for good, so whoever fails, cannot
//! tell or disappears makes way for the next.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    follower::{Follower, Role},
    part::{Part, Place},
    trial::{Tried, Verdict},
};
use crate::model::{record::Halt, restart::Stage, workload::WorkloadId};

/// A change that restarts fewer healthy workloads has no default stages.
pub const FEWEST: usize = 5;
const FIRST: usize = 2;
/// So many failures halt a change, unless more have passed.
const FAILURES: usize = 2;
/// A source is busy once so many changes have overtaken a workload that waits.
const BUSY: u32 = 3;

/// The stage of the workload that has so many before it, out of `all`.
pub fn stage_at(before: usize, all: usize) -> Stage {
    Stage::Default(1 + u8::from(before >= FIRST) + u8::from(before >= FIRST + tenth(all)))
}

fn tenth(all: usize) -> usize {
    all.div_ceil(10)
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    passed: usize,
    failed: usize,
    /// Those that have had a place, and given no verdict.
    silent: usize,
    /// Those that have a place, or have had one.
    chosen: usize,
}

impl Tally {
    /// A namespace has one vote on halting the others: as failures and passes.
    fn vote(self) -> (usize, usize) {
        let is_against = self.failed > 0 && self.failed >= self.passed;
        (is_against.into(), (!is_against && self.passed > 0).into())
    }
}

#[derive(Debug, Default)]
pub struct Ladder<'a> {
    healthy: usize,
    /// A hold names one of its stages. Those go on, however few workloads are left.
    has_begun: bool,
    namespaces: HashMap<&'a str, Tally>,
    /// The sum of their votes.
    votes: (usize, usize),
    passed: HashSet<u32>,
    canaries: usize,
    failed: Vec<u32>,
    /// The places that are taken, with no verdict so far.
    taken: usize,
    /// Those that have been told to wait.
    queued: usize,
    pub is_busy: bool,
    /// Of the content before this.
    earlier: Tally,
    /// Those that still try it.
    finishing: usize,
    /// When a place is next given up for lack of a verdict.
    pub next_lapse: Option<Timestamp>,
}

/// Counting.
impl<'a> Ladder<'a> {
    pub fn add(&mut self, id: &'a WorkloadId, follower: &Follower, part: &Part, now: Timestamp) {
        let counts = !follower.risk.is_unhealthy;
        self.healthy += usize::from(counts);
        self.has_begun |= part.held_in.is_some() && !part.is_reached();
        self.is_busy |= part.overtaken >= BUSY;
        let mut tally = self.namespaces.get(&*id.namespace).copied().unwrap_or_default();
        let before = tally.vote();
        let place = match part.place {
            _ if follower.role == Role::StandsApart => None,
            Place::Reached(tried) => self.add_trial(id, tried, &mut tally, now).filter(|_| counts),
            Place::Waiting(earlier) => {
                let verdict = earlier.map(|it| it.verdict);
                let going = follower.is_going_until(now).or(follower.is_braked_until(now));
                self.earlier.passed += usize::from(verdict == Some(Verdict::Passed));
                self.earlier.failed += usize::from(verdict == Some(Verdict::Failed));
                let finishing = earlier.and_then(|it| it.is_awaited_until(now)).filter(|_| going.is_none());
                self.finishing += usize::from(finishing.is_some());
                self.note_lapse(finishing);
                going.filter(|_| counts || follower.role == Role::TakesTurns)
            }
            Place::Halted(_) => None,
        };
        self.taken += usize::from(place.is_some());
        tally.chosen += usize::from(place.is_some() || part.is_reached());
        self.note_lapse(place);
        self.votes = (self.votes.0 - before.0 + tally.vote().0, self.votes.1 - before.1 + tally.vote().1);
        self.namespaces.insert(&id.namespace, tally);
    }

    /// Returns until when it has a place.
    fn add_trial(&mut self, id: &WorkloadId, tried: Tried, tally: &mut Tally, now: Timestamp) -> Option<Timestamp> {
        let awaited = tried.is_awaited_until(now);
        match tried.verdict {
            Verdict::Passed => {
                self.passed.insert(Halt::name_of(id));
                tally.passed += 1;
            }
            Verdict::CanaryPassed => self.canaries += 1,
            Verdict::Failed => {
                self.failed.push(Halt::name_of(id));
                tally.failed += 1;
            }
            _ => tally.silent += usize::from(awaited.is_none()),
        }
        awaited
    }

    fn note_lapse(&mut self, time: Option<Timestamp>) {
        self.next_lapse = self.next_lapse.into_iter().chain(time.filter(|it| *it < Timestamp::MAX)).min();
    }
}

/// Deciding.
impl Ladder<'_> {
    pub fn is_staged(&self) -> bool {
        self.healthy >= FEWEST || self.has_begun
    }

    /// A canary makes way for a workload that can finish. If its replacement is a canary too, that has to do.
    fn passes(&self) -> usize {
        self.passed.len() + self.canaries.saturating_sub(FIRST)
    }

    fn is_open_to_all(&self) -> bool {
        self.passes() >= FIRST + tenth(self.healthy)
    }

    /// For a workload in `namespace`, which would wait in `stage`.
    pub fn halt(&self, namespace: &str, stage: Stage) -> Option<Halt> {
        let own = self.tally(namespace);
        let (failed, passed) = (self.votes.0 - own.vote().0 + own.failed, self.votes.1 - own.vote().1 + own.passed);
        (self.is_staged() && failed >= FAILURES.max(passed)).then(|| Halt::after(&self.failed, Some(stage)))
    }

    /// For a namespace that has had no part in it so far.
    pub fn halts_a_newcomer(&self) -> bool {
        self.halt("", Stage::LAST_DEFAULT).is_some()
    }

    pub fn has_passed(&self, name: u32) -> bool {
        self.passed.contains(&name)
    }

    pub fn has_room(&self) -> bool {
        let (passes, tenth) = (self.passes(), tenth(self.healthy));
        let places = match passes {
            _ if self.is_open_to_all() => return true,
            FIRST.. => FIRST + tenth - passes,
            // The next failure halts it, so no more than one is put at risk.
            _ if !self.failed.is_empty() => 1,
            // No content of a busy source lasts through a stage, so its passes carry over. But all never go at once.
            _ if self.is_busy && self.earlier.passed >= FIRST && self.earlier.failed == 0 => FIRST.max(tenth),
            _ => FIRST - passes,
        };
        self.taken + if self.is_busy { self.finishing } else { 0 } < places
    }

    /// Gives a place to the next in line, or else has it wait. Returns its stage.
    pub fn line_up(&mut self, goes: bool) -> Stage {
        let before = self.passes() + self.taken + self.queued;
        *if goes { &mut self.taken } else { &mut self.queued } += 1;
        stage_at(if goes { before } else { before.max(FIRST) }, self.healthy)
    }

    /// How often a workload of this namespace has failed or given no verdict, and how many have been chosen.
    pub fn record_of(&self, namespace: &str) -> (usize, usize) {
        let Tally { failed, silent, chosen, .. } = self.tally(namespace);
        (failed + silent, chosen)
    }

    fn tally(&self, namespace: &str) -> Tally {
        self.namespaces.get(namespace).copied().unwrap_or_default()
    }
}
