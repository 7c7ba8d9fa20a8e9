//! The cap on concurrent rollouts, for one source that feeds hundreds of workloads.
//!
//! A rollout has a slot until it completes or goes wrong. The leader keeps that in memory, and a new leader counts
//! again from the records.

use std::{collections::HashMap, num::NonZeroUsize};

use jiff::{SignedDuration, Timestamp};

use super::hold::Hold;
use crate::model::{
    group::{Group, progress},
    time::after,
    workload::{Progress, WorkloadId},
};

/// However short a deadline is, the verdict may take this long after it.
const VERDICT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug)]
struct Slot {
    since: Timestamp,
    /// From then on the rollout no longer counts towards the limit.
    expires: Timestamp,
}

/// The slot that a workload had before its latest restart, if any.
#[derive(Debug)]
pub struct Replaced(Option<Slot>);

#[derive(Debug, Default)]
pub struct RolloutCap {
    limit: Option<NonZeroUsize>,
    slots: HashMap<WorkloadId, Slot>,
    /// Since when each has waited for a slot.
    waiters: HashMap<WorkloadId, Timestamp>,
}

impl RolloutCap {
    /// Counts the restarts among `groups` that are rolling.
    pub fn new(limit: Option<NonZeroUsize>, groups: impl Iterator<Item = Group>, now: Timestamp) -> Self {
        let mut cap = Self { limit, ..Self::default() };
        for group in groups.take_while(|_| limit.is_some()) {
            if let Some(last) = progress::active(&group, now) {
                cap.take(&group, last.at);
            }
            cap.observe(&group, now);
        }
        cap
    }

    pub fn hold(&self, id: &WorkloadId, now: Timestamp) -> Option<Hold> {
        let limit = self.limit?.get();
        (self.slot_expiry(id, now).is_none() && self.free(now) == 0).then_some(Hold::AtCap { limit })
    }

    /// Counts a restart that began at `since`.
    pub fn take(&mut self, group: &Group, since: Timestamp) -> Replaced {
        let slot = self.limit.map(|_| Slot { since, expires: after(since, group.deadline()) });
        Replaced(slot.and_then(|slot| self.slots.insert(group.id().clone(), slot)))
    }

    /// Undoes [`Self::take`] for a restart that did not begin. An earlier one may still be rolling.
    pub fn give_back(&mut self, id: &WorkloadId, Replaced(earlier): Replaced) {
        self.slots.remove(id);
        self.slots.extend(earlier.map(|slot| (id.clone(), slot)));
    }

    /// Frees the group's slot if its rollout has ended.
    pub fn observe(&mut self, group: &Group, now: Timestamp) {
        let (id, progress) = (group.id(), group.progress());
        let is_done = matches!(progress, Progress::Complete | Progress::AwaitingDeletion) && !group.is_evicting();
        if is_done || group.last_restart().is_some_and(|last| last.outcome.is_some()) {
            self.slots.remove(id);
        } else if let Some(slot) = self.slots.get_mut(id) {
            // Only a restart that is dated in the future has a later one.
            slot.since = slot.since.min(now);
            // A verdict comes a little after the deadline, and the next workloads must not go in between.
            let grace = if progress == Progress::AwaitingPromotion {
                SignedDuration::ZERO
            } else {
                group.deadline().max(VERDICT)
            };
            slot.expires = after(after(slot.since, group.deadline()), grace);
        }
    }

    /// When the slot that `id` has runs out.
    pub fn slot_expiry(&self, id: &WorkloadId, now: Timestamp) -> Option<Timestamp> {
        self.slots.get(id).map(|slot| slot.expires).filter(|expires| now < *expires)
    }

    /// For a workload that is gone, or not followed.
    pub fn release(&mut self, id: &WorkloadId) {
        self.slots.remove(id);
    }

    pub fn wait(&mut self, id: &WorkloadId, since: Timestamp) {
        self.waiters.insert(id.clone(), since);
    }

    /// Removes and returns the waiters that may go now, longest wait first.
    pub fn wake(&mut self, now: Timestamp) -> Vec<WorkloadId> {
        let free = self.free(now);
        if free == 0 {
            return Vec::new();
        }
        let mut waiters: Vec<_> = self.waiters.iter().map(|(id, since)| (since, id)).collect();
        waiters.sort_unstable();
        let woken: Vec<_> = waiters.into_iter().take(free).map(|(_, id)| id.clone()).collect();
        for id in &woken {
            self.waiters.remove(id);
        }
        woken
    }

    fn free(&self, now: Timestamp) -> usize {
        let taken = self.slots.values().filter(|slot| now < slot.expires).count();
        self.limit.map_or(0, NonZeroUsize::get).saturating_sub(taken)
    }
}
