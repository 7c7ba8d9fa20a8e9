//! The work queue. It has one entry per workload at most, which is its bound.
//!
//! Namespaces take turns. A visit that is slow, as behind another webhook that hangs, soon gives up its
//! worker, and then counts only against its own namespace and a far larger total.
//!
//! kube's `Controller` will not do. It wants a reflector of whole objects of one kind, and its
//! debounce has no upper limit, so a busy workload could wait for good.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{self, Instant},
};

use crate::model::workload::WorkloadId;

/// Visits at once: of those that are not slow, and of those in one namespace.
const WORKERS: usize = 16;
const SLOW: Duration = Duration::from_millis(500);
/// Visits at once, slow ones included. Past the first, only a namespace with none under way gets one.
const CROWDED: usize = 48;
const MAX_VISITS: usize = 128;

#[derive(Default)]
pub struct Queue {
    /// `None` on a replica that is not the leader.
    state: Mutex<Option<State>>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    due: HashMap<WorkloadId, Instant>,
    /// Since when each has been worked on.
    running: HashMap<WorkloadId, Instant>,
    lanes: HashMap<Arc<str>, Lane>,
    /// The namespaces that have an entry waiting, by [`Lane::turn`].
    turns: BTreeSet<(Instant, Arc<str>)>,
}

/// One namespace's part of the queue.
#[derive(Default)]
struct Lane {
    /// Its entries by time, without those that are being worked on.
    waiting: BTreeSet<(Instant, WorkloadId)>,
    running: usize,
    last_served: Option<Instant>,
}

impl Lane {
    /// Being served sends it to the back, however long its next entry has waited.
    fn turn(&self) -> Option<Instant> {
        self.waiting.first().map(|(at, _)| self.last_served.map_or(*at, |served| served.max(*at)))
    }
}

impl State {
    fn edit<T>(&mut self, namespace: &Arc<str>, edit: impl FnOnce(&mut Lane) -> T) -> T {
        let lane = self.lanes.entry(namespace.clone()).or_default();
        if let Some(turn) = lane.turn() {
            self.turns.remove(&(turn, namespace.clone()));
        }
        let result = edit(lane);
        self.turns.extend(lane.turn().map(|turn| (turn, namespace.clone())));
        if lane.waiting.is_empty() && lane.running == 0 {
            self.lanes.remove(namespace);
        }
        result
    }

    /// The namespace that is served next, and the earliest time for that.
    fn next_turn(&self, now: Instant) -> Option<(Instant, Arc<str>)> {
        let share = match self.running.len() {
            ..CROWDED => WORKERS,
            CROWDED..MAX_VISITS => 1,
            _ => 0,
        };
        let has_room = |namespace: &Arc<str>| self.lanes.get(namespace).is_some_and(|lane| lane.running < share);
        let (turn, namespace) = self.turns.iter().find(|(_, namespace)| has_room(namespace))?;
        let workers_busy_until = self.running.values().map(|since| *since + SLOW).filter(|slow| now < *slow);
        let is_full = workers_busy_until.clone().count() >= WORKERS;
        let worker_free = workers_busy_until.min().filter(|_| is_full).unwrap_or(*turn);
        Some((worker_free.max(*turn), namespace.clone()))
    }

    fn start(&mut self, namespace: &Arc<str>, now: Instant) -> Option<WorkloadId> {
        let id = self.edit(namespace, |lane| {
            let (_, id) = lane.waiting.pop_first()?;
            (lane.running, lane.last_served) = (lane.running + 1, Some(now));
            Some(id)
        })?;
        self.due.remove(&id);
        self.running.insert(id.clone(), now);
        Some(id)
    }
}

/// The queue takes entries for as long as this lives.
pub struct Open<'a>(&'a Queue);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        *self.0.state.lock() = None;
    }
}

impl Queue {
    pub fn open(&self) -> Open<'_> {
        *self.state.lock() = Some(State::default());
        Open(self)
    }

    pub fn push(&self, id: &WorkloadId) {
        self.push_at(id, Instant::now());
    }

    /// The earlier time wins, so whoever takes an entry must check its own deadlines.
    pub fn push_at(&self, id: &WorkloadId, at: Instant) {
        let mut state = self.state.lock();
        let Some(state) = state.as_mut().filter(|state| state.due.get(id).is_none_or(|due| at < *due)) else { return };
        let later = state.due.insert(id.clone(), at);
        if !state.running.contains_key(id) {
            state.edit(&id.namespace, |lane| {
                if let Some(later) = later {
                    lane.waiting.remove(&(later, id.clone()));
                }
                lane.waiting.insert((at, id.clone()));
            });
            self.changed.notify_one();
        }
    }
}

impl Open<'_> {
    /// The next entry that is due and that there is room for. It is not handed out again until it is
    /// [`done`](Self::done).
    pub async fn pop(&self) -> WorkloadId {
        loop {
            let (now, mut next) = (Instant::now(), None);
            if let Some(state) = self.0.state.lock().as_mut()
                && let Some((at, namespace)) = state.next_turn(now)
            {
                if at <= now
                    && let Some(id) = state.start(&namespace, now)
                {
                    return id;
                }
                next = Some(at);
            }
            match next {
                Some(at) => drop(time::timeout_at(at, self.0.changed.notified()).await),
                None => self.0.changed.notified().await,
            }
        }
    }

    pub fn done(&self, id: &WorkloadId) {
        if let Some(state) = self.0.state.lock().as_mut()
            && state.running.remove(id).is_some()
        {
            let again = state.due.get(id).map(|at| (*at, id.clone()));
            state.edit(&id.namespace, |lane| {
                lane.running -= 1;
                lane.waiting.extend(again);
            });
            self.0.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt as _;

    use super::*;
    use crate::model::workload::kind::DEPLOYMENT;

    fn id(name: &str) -> WorkloadId {
        WorkloadId::new(&DEPLOYMENT, "shop", name)
    }

    #[tokio::test(start_paused = true)]
    async fn the_earlier_time_wins_and_an_entry_comes_once() {
        let (queue, start) = (Queue::default(), Instant::now());
        let open = queue.open();
        for (name, seconds) in [("a", 9), ("b", 5), ("a", 2), ("a", 7)] {
            queue.push_at(&id(name), start + Duration::from_secs(seconds));
        }
        assert_eq!((open.pop().await, start.elapsed().as_secs()), (id("a"), 2));
        open.done(&id("a"));
        assert_eq!((open.pop().await, start.elapsed().as_secs()), (id("b"), 5));
        assert!(time::timeout(Duration::from_mins(1), open.pop()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn an_entry_that_is_being_worked_on_waits_for_that_to_end() {
        let queue = Queue::default();
        let open = queue.open();
        queue.push(&id("a"));
        open.pop().await;
        queue.push(&id("a"));
        assert_eq!(open.pop().now_or_never(), None);
        open.done(&id("a"));
        assert_eq!(open.pop().now_or_never(), Some(id("a")));
    }

    /// Fills the queue from so many namespaces, and takes all that it hands out. No visit ends.
    async fn hang(queue: &Queue, namespaces: usize) -> (Open<'_>, Vec<WorkloadId>) {
        let (open, mut taken) = (queue.open(), Vec::new());
        for (namespace, name) in (0..namespaces).flat_map(|namespace| (0..20).map(move |name| (namespace, name))) {
            queue.push(&WorkloadId::new(&DEPLOYMENT, &format!("hung-{namespace}"), &name.to_string()));
        }
        time::advance(Duration::from_millis(1)).await;
        while let Ok(id) = time::timeout(Duration::from_mins(1), open.pop()).await {
            taken.push(id);
        }
        (open, taken)
    }

    #[tokio::test(start_paused = true)]
    async fn visits_that_hang_leave_room_for_another_namespace() {
        for (namespaces, hanging) in [(1, WORKERS), (8, CROWDED), (100, 100)] {
            let queue = Queue::default();
            let (open, taken) = hang(&queue, namespaces).await;
            queue.push(&id("a"));
            assert_eq!((taken.len(), open.pop().now_or_never()), (hanging, Some(id("a"))));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn there_is_a_bound_on_all_visits_and_on_those_that_begin_at_once() {
        let queue = Queue::default();
        let (open, taken) = hang(&queue, 200).await;
        assert_eq!(taken.len(), MAX_VISITS);
        taken.iter().for_each(|id| open.done(id));
        assert_eq!(std::iter::from_fn(|| open.pop().now_or_never()).count(), WORKERS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_closed_queue_keeps_nothing() {
        let queue = Queue::default();
        queue.push(&id("a"));
        assert_eq!(queue.open().pop().now_or_never(), None);
    }
}
