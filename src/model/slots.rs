//! The cap on concurrent rollouts, for one source that feeds hundreds of workloads.

use std::{collections::HashMap, num::NonZeroUsize};

use jiff::Timestamp;

use super::{group::Group, hold::Hold, pacing::after, source::SourceRef, status::Progress, workload::WorkloadId};

/// This many stuck rollouts on one source hold the rest of its consumers.
const STUCK: usize = 3;

#[derive(Debug)]
struct Flight {
    cause: Vec<SourceRef>,
    /// From then on it is stuck, and has given up its slot.
    deadline: Timestamp,
}

#[derive(Debug)]
struct Waiter {
    since: Timestamp,
    changed: Vec<SourceRef>,
    hold: Hold,
}

#[derive(Debug, Default)]
pub struct Slots {
    limit: Option<NonZeroUsize>,
    flights: HashMap<WorkloadId, Flight>,
    waiters: HashMap<WorkloadId, Waiter>,
}

impl Slots {
    pub fn new(limit: Option<NonZeroUsize>) -> Self {
        Self { limit, ..Self::default() }
    }

    /// What keeps `id` from restarting for the `changed` sources.
    pub fn hold(&self, id: &WorkloadId, changed: &[SourceRef], now: Timestamp) -> Option<Hold> {
        let limit = self.limit?.get();
        let own = self.flights.get(id);
        if own.is_some_and(|flight| now < flight.deadline) {
            return None;
        }
        // The stuck ones themselves must be free to take the mended source.
        let bad = changed.iter().find(|source| own.is_none() && self.stuck_on(id, source, now) >= STUCK);
        bad.cloned().map(Hold::Stuck).or_else(|| (self.free(now) == 0).then_some(Hold::Crowded { limit }))
    }

    /// Counts a restart that began at `since`.
    pub fn take(&mut self, group: &Group, cause: &[SourceRef], since: Timestamp) {
        if self.limit.is_some() {
            let deadline = group.members().map(|member| after(since, member.status.deadline)).max().unwrap_or(since);
            self.flights.insert(group.holder.id.clone(), Flight { cause: cause.to_vec(), deadline });
        }
    }

    /// Follows a restart's progress.
    pub fn observe(&mut self, group: &Group, now: Timestamp) {
        match (group.progress(), self.flights.get_mut(&group.holder.id)) {
            (Progress::Complete | Progress::AwaitingDeletion, _) => self.release(&group.holder.id),
            (Progress::Failed, Some(flight)) => flight.deadline = flight.deadline.min(now),
            _ => {}
        }
    }

    /// When the slot that `id` has will lapse.
    pub fn lapse(&self, id: &WorkloadId, now: Timestamp) -> Option<Timestamp> {
        self.flights.get(id).map(|flight| flight.deadline).filter(|deadline| now < *deadline)
    }

    pub fn release(&mut self, id: &WorkloadId) {
        self.flights.remove(id);
    }

    pub fn wait(&mut self, id: &WorkloadId, changed: &[SourceRef], hold: Hold, since: Timestamp) {
        self.waiters.insert(id.clone(), Waiter { since, changed: changed.to_vec(), hold });
    }

    /// Takes out those who may go now, longest wait first, and those whose reason has changed.
    pub fn wake(&mut self, now: Timestamp) -> Vec<WorkloadId> {
        let holds = self.waiters.iter().map(|(id, waiter)| (waiter, id, self.hold(id, &waiter.changed, now)));
        let mut news: Vec<_> = holds.filter(|(waiter, _, hold)| hold.as_ref() != Some(&waiter.hold)).collect();
        news.sort_by_key(|(waiter, id, _)| (waiter.since, *id));
        let (clear, held): (Vec<_>, Vec<_>) = news.into_iter().partition(|(_, _, hold)| hold.is_none());
        let woken: Vec<_> = clear.into_iter().take(self.free(now)).chain(held).map(|(_, id, _)| id.clone()).collect();
        for id in &woken {
            self.waiters.remove(id);
        }
        woken
    }

    fn free(&self, now: Timestamp) -> usize {
        let taken = self.flights.values().filter(|flight| now < flight.deadline).count();
        self.limit.map_or(0, NonZeroUsize::get).saturating_sub(taken)
    }

    fn stuck_on(&self, near: &WorkloadId, source: &SourceRef, now: Timestamp) -> usize {
        let stuck = self.flights.iter().filter(|(id, flight)| id.namespace == near.namespace && flight.deadline <= now);
        stuck.filter(|(_, flight)| flight.cause.contains(source)).count()
    }
}
