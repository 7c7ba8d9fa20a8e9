//! Whose turn it is, from all that is known of every follower.
//!
//! There is one line for all changes, and a workload goes if each of its changes has room. So two changes that would
//! order the same workloads differently cannot wait for each other.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    follower::{Clearance, Follower},
    ladder::Ladder,
    order::Order,
    part::{Address, Change, Part, Place, address},
    roll_call::RollCalls,
    trial::Verdict,
};
use crate::model::{
    record::{Halt, HaltOrder},
    restart::Stage,
    source::SourceRef,
    workload::WorkloadId,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Turn {
    Go,
    /// It gets a visit once that is known.
    #[default]
    Undecided,
    Wait(SourceRef, Stage),
}

impl Turn {
    /// A hold keeps the default stage that it has first named, so another is not worth a visit.
    pub(super) fn is_news_after(&self, earlier: &Self) -> bool {
        match (earlier, self) {
            (_, Self::Undecided) | (Self::Wait(_, Stage::Default(_)), Self::Wait(_, Stage::Default(_))) => false,
            _ => self != earlier,
        }
    }
}

/// What one workload is told.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub turn: Turn,
    pub halts: Vec<HaltOrder>,
    /// Somebody waits to hear whether its pods are steady.
    pub is_awaited: bool,
}

#[derive(Debug, Default)]
pub struct Review {
    pub answers: HashMap<WorkloadId, Answer>,
    /// The default stage of each that has been lined up.
    pub stages: HashMap<WorkloadId, Stage>,
    /// The changes that somebody waits for, or is halted on.
    pub unfinished: HashSet<Change>,
    /// The changes that are halted for a namespace with no part in them so far.
    pub halted: HashSet<Change>,
    /// The sources of which some follower has a halt.
    pub halted_at: HashSet<Address>,
    /// The workloads that a halt waits to see pass.
    pub blamed: HashSet<u32>,
    /// When time alone changes the answers.
    pub again: Option<Timestamp>,
}

/// The `stage` of each workload that has one, by namespace.
pub type Declared = HashMap<Arc<str>, HashMap<WorkloadId, i32>>;

type Member<'a> = (&'a WorkloadId, &'a Follower);

struct Field<'a> {
    orders: HashMap<(&'a str, &'a SourceRef), Order>,
    ladders: HashMap<&'a Change, Ladder<'a>>,
    calls: &'a RollCalls,
    now: Timestamp,
}

impl Review {
    pub fn of(
        followers: &BTreeMap<WorkloadId, Follower>,
        declared: &Declared,
        calls: &RollCalls,
        now: Timestamp,
    ) -> Self {
        let (mut field, mut review, mut line) =
            (Field::of(followers, declared, calls, now), Self::default(), Vec::new());
        for member @ (id, follower) in followers {
            let halts: Vec<_> = follower.parts.iter().filter_map(|part| field.halt_order(member, part)).collect();
            let turn = if halts.is_empty() { field.turn_without_a_place(member) } else { Some(Turn::Undecided) };
            line.extend(turn.is_none().then_some(member));
            review.answers.insert(id.clone(), Answer { turn: turn.unwrap_or_default(), halts, is_awaited: false });
            for part in follower.parts.iter().filter(|part| !part.is_reached()) {
                review.unfinished.extend(part.change.clone());
                if let Place::Halted(halt) = &part.place {
                    review.halted_at.insert(address(id, &part.source));
                    review.blamed.extend(halt.failed());
                }
            }
        }
        for (id, follower) in field.best_first(line) {
            let Some((turn, stage)) = field.line_up(follower) else { continue };
            review.answers.entry(id.clone()).or_default().turn = turn;
            review.stages.insert(id.clone(), stage);
        }
        for id in field.awaited(followers, &review) {
            review.answers.entry(id.clone()).or_default().is_awaited = true;
        }
        let halted = field.ladders.iter().filter(|(_, ladder)| ladder.halts_a_newcomer());
        review.halted = halted.map(|(change, _)| (*change).clone()).collect();
        review.again = field.ladders.values().filter(|it| it.is_staged()).filter_map(|it| it.next_lapse).min();
        review
    }
}

impl<'a> Field<'a> {
    fn of(
        followers: &'a BTreeMap<WorkloadId, Follower>,
        declared: &Declared,
        calls: &'a RollCalls,
        now: Timestamp,
    ) -> Self {
        let mut field = Self { orders: HashMap::new(), ladders: HashMap::new(), calls, now };
        for (id, follower, part) in parts(followers) {
            if declared.contains_key(&id.namespace) {
                field.orders.entry((&id.namespace, &part.source)).or_default().add(id, follower, part);
            }
            if let Some(change) = &part.change {
                field.ladders.entry(change).or_default().add(id, follower, part, now);
            }
        }
        // Whoever has yet to answer may be due.
        for (id, source) in calls.unheard() {
            if let Some(stages) = declared.get(&id.namespace) {
                let order = field.orders.entry((&id.namespace, source)).or_default();
                order.add_unfinished(stages.get(id).copied().unwrap_or(0));
            }
        }
        field
    }

    fn order(&self, id: &'a WorkloadId, part: &'a Part) -> Option<&Order> {
        self.orders.get(&(&*id.namespace, &part.source))
    }

    /// `None` unless the change is staged.
    fn ladder(&self, part: &Part) -> Option<&Ladder<'a>> {
        self.ladders.get(part.change.as_ref()?).filter(|ladder| ladder.is_staged())
    }

    fn halt_order(&self, (id, follower): Member<'a>, part: &'a Part) -> Option<HaltOrder> {
        let (order, ladder) = (self.order(id, part), self.ladder(part));
        let halt = || {
            let by_default = || ladder?.halt(&id.namespace, part.held_in.unwrap_or(Stage::LAST_DEFAULT));
            order.and_then(|order| order.halt(follower.stage)).or_else(by_default)
        };
        let is_over = |stored: &Halt| {
            let has_passed = |name: &u32| match stored.stage {
                Some(Stage::Declared(_)) => order.is_some_and(|order| order.has_passed(*name)),
                _ => ladder.is_some_and(|ladder| ladder.has_passed(*name)),
            };
            !stored.failed().is_empty() && stored.failed().iter().all(has_passed) && halt().is_none()
        };
        let halt = match &part.place {
            Place::Waiting(_) if follower.awaits_turn().next().is_some() => Some(halt()?),
            Place::Halted(stored) if is_over(stored) => None,
            _ => return None,
        };
        Some(HaltOrder { source: part.source.clone(), version: part.version, halt })
    }

    /// `None` if it takes a place in a default stage to go.
    fn turn_without_a_place(&self, (id, follower): Member<'a>) -> Option<Turn> {
        let is_calling = |part: &Part| self.calls.awaited(address(id, &part.source), self.now) > 0;
        let has_a_lower_stage = |part: &&'a Part| self.order(id, part).is_some_and(|order| order.keeps(follower.stage));
        if follower.awaits_turn().next().is_none() || follower.is_going_until(self.now).is_some() {
            Some(Turn::Go)
        } else if follower.awaits_turn().any(is_calling) {
            Some(Turn::Undecided)
        } else if let Some(part) = follower.awaits_turn().find(has_a_lower_stage) {
            Some(Turn::Wait(part.source.clone(), Stage::Declared(follower.stage)))
        } else if follower.awaits_turn().all(|part| self.ladder(part).is_none()) {
            Some(Turn::Go)
        } else {
            (!follower.is_free(self.now)).then_some(Turn::Undecided)
        }
    }

    fn best_first(&self, line: Vec<Member<'a>>) -> Vec<Member<'a>> {
        let mut alike = HashMap::<_, usize>::new();
        let rank = |member @ (id, follower): Member<'a>| {
            let (part, ladder) = follower.awaits_turn().find_map(|part| Some((part, self.ladder(part)?)))?;
            let (letdowns, chosen) = ladder.record_of(&id.namespace);
            let has_let_its_turn_pass = matches!(follower.clearance, Clearance::Going { .. });
            let merit = (
                // What it has tried may be bad, and this may be the fix.
                !follower.is_exposed(self.now),
                has_let_its_turn_pass,
                // On a busy source the same few must not go each time.
                ladder.is_busy.then(|| follower.held_since.unwrap_or(Timestamp::MAX)),
                follower.risk.tells_nothing,
                // One tenant's workloads must not use up the time of all.
                letdowns,
                follower.risk,
            );
            // Namespaces take turns among equals.
            let neighbours = alike.entry((&part.change, &id.namespace, merit)).or_insert(chosen);
            *neighbours += 1;
            Some(((merit, *neighbours), member))
        };
        let mut ranked: Vec<_> = line.into_iter().filter_map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, member)| member).collect()
    }

    /// With its latest stage in any of its changes.
    fn line_up(&mut self, follower: &Follower) -> Option<(Turn, Stage)> {
        // On a busy source, a trial would never end if each change began it anew.
        let is_closed = |part: &&Part| {
            self.ladder(part).is_some_and(|it| !it.has_room() || (it.is_busy && part.is_exposed(self.now)))
        };
        let closed = follower.awaits_turn().find(is_closed);
        let changes = follower.awaits_turn().filter_map(|part| part.change.as_ref());
        let line_up =
            |change| Some(self.ladders.get_mut(change).filter(|it| it.is_staged())?.line_up(closed.is_none()));
        let stage = changes.filter_map(line_up).max()?;
        Some((closed.map_or(Turn::Go, |part| Turn::Wait(part.source.clone(), stage)), stage))
    }

    /// Those whose pods are worth a list: a pass of theirs would open a stage, or end a halt.
    fn awaited(
        &self,
        followers: &'a BTreeMap<WorkloadId, Follower>,
        Review { answers, blamed, .. }: &Review,
    ) -> Vec<&'a WorkloadId> {
        let mut queued = HashSet::new();
        for (id, _, part) in parts(followers) {
            let is_queued = answers.get(id).is_some_and(|it| matches!(it.turn, Turn::Wait(_, Stage::Default(_))));
            queued.extend(part.change.as_ref().filter(|_| is_queued && part.is_waiting()));
        }
        let is_awaited = |(id, _, part): &(&WorkloadId, &Follower, &Part)| {
            let speaks_for_it = part.is_reached() || self.ladder(part).is_some_and(|ladder| ladder.is_busy);
            let is_queued_for = speaks_for_it && part.change.as_ref().is_some_and(|change| queued.contains(change));
            part.tried().is_some_and(|tried| tried.verdict == Verdict::Pausing)
                && self.ladder(part).is_some()
                && (is_queued_for || blamed.contains(&Halt::name_of(id)))
        };
        parts(followers).filter(is_awaited).map(|(id, ..)| id).collect()
    }
}

fn parts(followers: &BTreeMap<WorkloadId, Follower>) -> impl Iterator<Item = (&WorkloadId, &Follower, &Part)> {
    followers.iter().flat_map(|(id, follower)| follower.parts.iter().map(move |part| (id, follower, part)))
}
