//! The cap on concurrent rollouts, for one source that feeds hundreds of workloads.
//!
//! A rollout has a slot until it completes or passes its progress deadline. From then on it counts as
//! stuck. The leader keeps all this in memory, and a new leader counts again from the records.

use std::{collections::HashMap, num::NonZeroUsize};

use jiff::{SignedDuration, Timestamp};

use super::hold::Hold;
use crate::model::{
    group::{Group, progress},
    source::SourceRef,
    time::{after, is_within},
    workload::{Progress, WorkloadId},
};

/// This many stuck rollouts on one source hold the rest of its consumers.
const STUCK: usize = 3;
/// So many restarts, each straight after the last, are a fan-out.
const FAN_OUT: u32 = 20;
const STRAIGHT_AFTER: SignedDuration = SignedDuration::from_millis(250);

#[derive(Debug)]
struct Slot {
    cause: Vec<SourceRef>,
    /// From then on the rollout is stuck, and no longer counts towards the limit.
    deadline: Timestamp,
}

/// The slot that a workload had before its latest restart, if any.
#[derive(Debug)]
pub struct Replaced(Option<Slot>);

#[derive(Debug)]
struct Waiter {
    since: Timestamp,
    changed: Vec<SourceRef>,
    hold: Hold,
}

#[derive(Debug, Default)]
pub struct RolloutCap {
    limit: Option<NonZeroUsize>,
    slots: HashMap<WorkloadId, Slot>,
    waiters: HashMap<WorkloadId, Waiter>,
    /// When the latest restart began, and how many have come in a row.
    streak: (Timestamp, u32),
}

impl RolloutCap {
    /// Counts the restarts that are rolling among `groups`.
    pub fn new(limit: Option<NonZeroUsize>, groups: impl Iterator<Item = Group>, now: Timestamp) -> Self {
        let mut cap = Self { limit, ..Self::default() };
        for group in groups.take_while(|_| limit.is_some()) {
            if let Some(last) = progress::active(&group, now) {
                cap.take(&group, &last.cause, last.at);
                cap.observe(&group, now);
            }
        }
        cap
    }

    /// What keeps `id` from restarting for the `changed` sources.
    pub fn hold(&self, id: &WorkloadId, changed: &[SourceRef], now: Timestamp) -> Option<Hold> {
        let limit = self.limit?.get();
        let own = self.slots.get(id);
        if own.is_some_and(|slot| now < slot.deadline) {
            return None;
        }
        // The stuck ones themselves must be free to take the mended source.
        let bad = changed.iter().find(|source| own.is_none() && self.stuck_on(id, source, now) >= STUCK);
        bad.cloned().map(Hold::Stuck).or_else(|| (self.free(now) == 0).then_some(Hold::AtCap { limit }))
    }

    /// Counts a restart that began at `since`.
    pub fn take(&mut self, group: &Group, cause: &[SourceRef], since: Timestamp) -> Replaced {
        let (latest, count) = self.streak;
        self.streak = (since, if is_within(latest, STRAIGHT_AFTER, since) { count.saturating_add(1) } else { 1 });
        let slot = self.limit.map(|_| Slot { cause: cause.to_vec(), deadline: deadline(group, since) });
        Replaced(slot.and_then(|slot| self.slots.insert(group.id().clone(), slot)))
    }

    /// Whether many restarts are beginning just now, so that a write which can wait should.
    pub fn is_in_a_fan_out(&self, now: Timestamp) -> bool {
        self.streak.1 >= FAN_OUT && is_within(self.streak.0, STRAIGHT_AFTER, now)
    }

    /// Undoes [`Self::take`] for a restart that did not begin. An earlier one may still be rolling.
    pub fn give_back(&mut self, id: &WorkloadId, Replaced(earlier): Replaced) {
        self.release(id);
        self.slots.extend(earlier.map(|slot| (id.clone(), slot)));
    }

    /// Frees the group's slot if its rollout has ended.
    pub fn observe(&mut self, group: &Group, now: Timestamp) {
        match (group.progress(), self.slots.get_mut(group.id())) {
            (Progress::Complete | Progress::AwaitingDeletion, Some(_)) if !group.is_evicting() => {
                self.release(group.id())
            }
            (Progress::Failed, Some(slot)) => slot.deadline = slot.deadline.min(now),
            // Only a restart that is dated in the future has a later one.
            (_, Some(slot)) => slot.deadline = slot.deadline.min(deadline(group, now)),
            (_, None) => {}
        }
    }

    /// When the slot that `id` has runs out.
    pub fn slot_expiry(&self, id: &WorkloadId, now: Timestamp) -> Option<Timestamp> {
        self.slots.get(id).map(|slot| slot.deadline).filter(|deadline| now < *deadline)
    }

    pub fn release(&mut self, id: &WorkloadId) {
        self.slots.remove(id);
    }

    pub fn wait(&mut self, id: &WorkloadId, changed: &[SourceRef], hold: Hold, since: Timestamp) {
        self.waiters.insert(id.clone(), Waiter { since, changed: changed.to_vec(), hold });
    }

    /// Removes and returns the waiters that need a visit: those that may go now, longest wait first,
    /// and those that are now held for another reason.
    pub fn wake(&mut self, now: Timestamp) -> Vec<WorkloadId> {
        let holds = self.waiters.iter().map(|(id, waiter)| (waiter, id, self.hold(id, &waiter.changed, now)));
        let mut changed: Vec<_> = holds.filter(|(waiter, _, hold)| hold.as_ref() != Some(&waiter.hold)).collect();
        changed.sort_by_key(|(waiter, id, _)| (waiter.since, *id));
        let (clear, held): (Vec<_>, Vec<_>) = changed.into_iter().partition(|(_, _, hold)| hold.is_none());
        let woken: Vec<_> = clear.into_iter().take(self.free(now)).chain(held).map(|(_, id, _)| id.clone()).collect();
        for id in &woken {
            self.waiters.remove(id);
        }
        woken
    }

    fn free(&self, now: Timestamp) -> usize {
        let taken = self.slots.values().filter(|slot| now < slot.deadline).count();
        self.limit.map_or(0, NonZeroUsize::get).saturating_sub(taken)
    }

    fn stuck_on(&self, near: &WorkloadId, source: &SourceRef, now: Timestamp) -> usize {
        let stuck = self.slots.iter().filter(|(id, slot)| id.namespace == near.namespace && slot.deadline <= now);
        stuck.filter(|(_, slot)| slot.cause.contains(source)).count()
    }
}

fn deadline(group: &Group, since: Timestamp) -> Timestamp {
    group.members().map(|member| after(since, member.status().deadline)).max().unwrap_or(since)
}
