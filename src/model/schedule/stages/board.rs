//! What the leader keeps of the changes that are on their way, and when it reviews them.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    follower::{Clearance, Follower},
    ladder::FEWEST,
    part::{Change, Part, Place, address},
    review::{Answer, Declared, Review, Turn},
    roll_call::RollCalls,
    trial::PATIENCE,
    visited::Visited,
};
use crate::model::{
    decide::Reading,
    group::Group,
    policy::{Defaults, Policy},
    record::{Halt, HaltOrder, Record},
    source::{SourceKind, SourceRef},
    time::after,
    workload::{Usages, WorkloadId},
};

/// A review looks at every follower. Between two of them there is this long for each, which keeps their cost linear.
const PAUSE_FOR_EACH: SignedDuration = SignedDuration::from_micros(100);
/// A freeze lifts for all at once, and the first to be visited are not the best to go.
const GATHERING: SignedDuration = SignedDuration::from_millis(500);

#[derive(Debug, Default)]
pub struct Stages {
    /// Only those with a part in some change.
    followers: BTreeMap<WorkloadId, Follower>,
    /// How many of them each change has.
    sizes: HashMap<Change, usize>,
    declared: Declared,
    calls: RollCalls,
    /// The workloads that a halt waits to see pass. A new leader takes them from the records.
    blamed: HashSet<u32>,
    review: Review,
    /// Something has happened since that review.
    is_outdated: bool,
    /// When the present pause between reviews began, and how long it is.
    pause: (Timestamp, SignedDuration),
    woken: Vec<WorkloadId>,
}

/// What visits tell it.
impl Stages {
    /// For a new leader, which has yet to visit any of `groups`.
    pub fn new(groups: impl Iterator<Item = Group>, defaults: &Defaults, now: Timestamp) -> Self {
        let mut stages = Self::default();
        let groups: Vec<_> = groups.collect();
        let followed = || groups.iter().filter_map(|group| Some((group, group.policy(defaults)?)));
        followed().for_each(|(group, policy)| stages.declare(group.id(), policy.stage));
        for (group, policy) in followed() {
            let held = group.holder.marks.pending.as_ref().and_then(|_| group.holder.marks.stored().record());
            stages.blamed.extend(held.iter().flat_map(Record::halts).flat_map(|(_, halt)| halt.failed()));
            let is_ordered = stages.declared.contains_key(&group.id().namespace);
            let sources = group.usages().into_iter().flat_map(Usages::sources).chain(policy.named());
            for source in
                sources.filter(|it| is_ordered || (it.kind == SourceKind::ConfigMap && policy.staging.is_on()))
            {
                stages.calls.call(&(None, source.at_home()), 0, [group.id()], now);
            }
        }
        stages
    }

    /// What the visit is to [`Self::enter`]. It has no part in a change that can have no stages.
    pub fn follower(&mut self, visited: Visited) -> Follower {
        let id = visited.group.id();
        self.declare(id, visited.policy.stage);
        let is_ordered = self.declared.contains_key(&id.namespace);
        let mut follower = visited.follower(self.followers.get(id), self.is_blamed(id));
        follower.parts.retain(|part| is_ordered || part.change.is_some() || matches!(part.place, Place::Halted(_)));
        follower
    }

    /// A part of `follower` in a change that is news, and whose subscribers have yet to be called on.
    pub fn uncalled<'a>(&self, id: &WorkloadId, follower: &'a Follower) -> Option<&'a Part> {
        let known = || self.followers.get(id).into_iter().flat_map(Follower::awaits_turn);
        let is_news = |part: &&Part| known().all(|known| known.data != part.data);
        follower.awaits_turn().filter(is_news).find(|it| !self.calls.has_called(address(id, &it.source), it.version))
    }

    pub fn call(&mut self, caller: &WorkloadId, part: &Part, mut subscribers: Vec<WorkloadId>, now: Timestamp) {
        let (namespace, source) = address(caller, &part.source);
        let has_answered = |id: &WorkloadId| {
            self.followers.get(id).and_then(|it| it.part(&source)).is_some_and(|it| it.version == part.version)
        };
        subscribers.retain(|id| id != caller && !has_answered(id));
        self.calls.call(&(Some(namespace), source), part.version, &subscribers, now);
        self.woken.extend(subscribers);
        self.is_outdated = true;
    }

    pub fn enter(&mut self, id: &WorkloadId, follower: Follower, reading: &Reading) {
        let seen = |(namespace, source): &(Option<_>, SourceRef)| {
            let named =
                reading.0.keys().find(|it| Some(address(id, it)) == namespace.clone().zip(Some(source.clone())));
            named.map(|source| reading.version(source))
        };
        self.is_outdated |= self.calls.hear(id, seen);
        self.replace(id, Some(follower).filter(|follower| !follower.parts.is_empty()));
    }

    /// For a workload that is gone, or not followed.
    pub fn leave(&mut self, id: &WorkloadId) {
        self.is_outdated |= self.calls.hear(id, |_| None);
        self.declare(id, 0);
        self.replace(id, None);
    }

    pub fn note_clearance(&mut self, id: &WorkloadId, clearance: Clearance, now: Timestamp) {
        let Some(follower) = self.followers.get_mut(id).filter(|it| it.waits_for().next().is_some()) else { return };
        let clearance = match (follower.clearance, clearance) {
            // Trying again does not win it more time.
            (Clearance::Going { until: earlier }, Clearance::Going { until }) if until <= after(now, PATIENCE) => {
                Clearance::Going { until: until.min(earlier) }
            }
            _ => clearance,
        };
        if follower.clearance == Clearance::Kept && clearance == Clearance::FREE && !self.is_outdated {
            self.pause = (now, self.pause.1.max(GATHERING));
        }
        self.is_outdated |= std::mem::replace(&mut follower.clearance, clearance) != clearance;
    }

    fn is_blamed(&self, id: &WorkloadId) -> bool {
        !self.blamed.is_empty() && self.blamed.contains(&Halt::name_of(id))
    }

    fn declare(&mut self, id: &WorkloadId, stage: i32) {
        if self.declared.get(&id.namespace).and_then(|stages| stages.get(id)).copied().unwrap_or(0) == stage {
            return;
        }
        let stages = self.declared.entry(id.namespace.clone()).or_default();
        stages.remove(id);
        stages.extend((stage != 0).then(|| (id.clone(), stage)));
        if stages.is_empty() {
            self.declared.remove(&id.namespace);
        }
        self.is_outdated = true;
    }

    fn replace(&mut self, id: &WorkloadId, follower: Option<Follower>) {
        if self.followers.get(id) == follower.as_ref() {
            return;
        }
        let earlier = self.followers.remove(id);
        // Its turn was for other content.
        if !earlier.as_ref().zip(follower.as_ref()).is_some_and(|(was, is)| was.waits_for().eq(is.waits_for())) {
            self.review.answers.remove(id);
        }
        for change in earlier.iter().flat_map(changes) {
            if self.sizes.get_mut(change).map(|size| std::mem::replace(size, *size - 1)) == Some(1) {
                self.sizes.remove(change);
            }
        }
        follower.iter().flat_map(changes).for_each(|change| *self.sizes.entry(change.clone()).or_default() += 1);
        self.followers.extend(follower.map(|follower| (id.clone(), follower)));
        self.is_outdated = true;
    }
}

/// What it tells them.
impl Stages {
    pub fn turn(&mut self, id: &WorkloadId, now: Timestamp) -> Turn {
        if self.followers.get(id).is_none_or(|follower| self.needs_no_review(id, follower, now)) {
            return Turn::Go;
        }
        self.review_if_due(now);
        self.review.answers.get(id).map(|answer| answer.turn.clone()).unwrap_or_default()
    }

    /// Most changes restart too few workloads to have stages, and must not wait for anybody else's.
    fn needs_no_review(&self, id: &WorkloadId, follower: &Follower, now: Timestamp) -> bool {
        let is_small = |part: &Part| {
            let known = part.change.as_ref().and_then(|change| self.sizes.get(change)).copied().unwrap_or(0);
            known + self.calls.awaited(address(id, &part.source), now) < FEWEST
        };
        let is_ordered = self.declared.contains_key(&id.namespace);
        follower.awaits_turn().all(|part| !is_ordered && part.held_in.is_none() && is_small(part))
    }

    pub fn halt_orders(&self, id: &WorkloadId) -> &[HaltOrder] {
        self.review.answers.get(id).map_or(&[], |answer| &answer.halts)
    }

    pub fn is_awaited(&self, id: &WorkloadId) -> bool {
        self.review.answers.get(id).is_some_and(|answer| answer.is_awaited)
    }

    /// Whether what the group has read of `source` is kept from other workloads.
    pub fn is_halted(&self, id: &WorkloadId, policy: &Policy, source: &SourceRef, reading: &Reading) -> bool {
        let change = || Change::of(id, source, reading.found(source), policy.staging);
        self.review.halted_at.contains(&address(id, source))
            || (!self.review.halted.is_empty() && change().is_some_and(|change| self.review.halted.contains(&change)))
    }

    /// Removes and returns those that need a visit.
    pub fn wake(&mut self, now: Timestamp) -> Vec<WorkloadId> {
        self.review_if_due(now);
        std::mem::take(&mut self.woken)
    }

    /// When [`Self::wake`] may have news, with no visit in between.
    pub fn next_review(&self, now: Timestamp) -> Option<Timestamp> {
        let ((since, pause), due) = (self.pause, if self.is_outdated { Some(now) } else { self.review.again });
        due.map(|due| if (since..after(since, pause)).contains(&now) { due.max(after(since, pause)) } else { due })
    }

    fn review_if_due(&mut self, now: Timestamp) {
        if self.next_review(now).is_none_or(|due| now < due) {
            return;
        }
        let mut review = Review::of(&self.followers, &self.declared, &self.calls, now);
        let is_news = |(id, answer): &(&WorkloadId, &Answer)| {
            let is_due = self.followers.get(id).is_some_and(|it| it.awaits_turn().next().is_some());
            let was = self.review.answers.get(id).cloned().unwrap_or_default();
            (is_due && answer.turn.is_news_after(&was.turn))
                || (answer.is_awaited && !was.is_awaited)
                || (!answer.halts.is_empty() && answer.halts != was.halts)
        };
        self.woken.extend(review.answers.iter().filter(is_news).map(|(id, _)| id.clone()));

        // Those that have yet to answer may have halts too.
        if self.calls.unheard().next().is_none() {
            self.blamed.clear();
        }
        self.blamed.extend(&review.blamed);
        let is_past =
            |part: &Part| part.is_past(now) && part.change.as_ref().is_none_or(|it| !review.unfinished.contains(it));
        let past =
            self.followers.iter().filter(|(id, follower)| follower.parts.iter().all(is_past) && !self.is_blamed(id));
        for id in past.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.replace(&id, None);
            review.answers.remove(&id);
        }
        self.sizes.shrink_to_fit();
        let tidy_up = (!self.followers.is_empty()).then(|| after(now, PATIENCE));
        review.again = [review.again, self.calls.forget_old(now), tidy_up].into_iter().flatten().min();
        let size = i32::try_from(self.followers.len() + self.calls.size()).unwrap_or(i32::MAX);
        (self.review, self.is_outdated, self.pause) = (review, false, (now, PAUSE_FOR_EACH.saturating_mul(size)));
    }
}

fn changes(follower: &Follower) -> impl Iterator<Item = &Change> {
    follower.parts.iter().filter_map(|part| part.change.as_ref())
}
