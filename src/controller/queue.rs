//! The work queue. It has one entry per workload at most, which is its bound.
//!
//! kube's `Controller` will not do. It wants a reflector of whole objects of one kind, and its
//! debounce has no upper limit, so a busy workload could wait for good.

use std::collections::{BTreeSet, HashMap, HashSet};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{self, Instant},
};

use crate::model::workload::WorkloadId;

#[derive(Default)]
pub struct Queue {
    /// `None` on a replica that is not the leader.
    state: Mutex<Option<State>>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    due: HashMap<WorkloadId, Instant>,
    /// The same entries by time, without those that are being worked on.
    order: BTreeSet<(Instant, WorkloadId)>,
    running: HashSet<WorkloadId>,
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
        if let Some(later) = state.due.insert(id.clone(), at) {
            state.order.remove(&(later, id.clone()));
        }
        if !state.running.contains(id) {
            state.order.insert((at, id.clone()));
            self.changed.notify_one();
        }
    }
}

impl Open<'_> {
    /// The next entry that is due. It is not handed out again until it is [`done`](Self::done).
    pub async fn pop(&self) -> WorkloadId {
        loop {
            let next = match self.0.state.lock().as_mut() {
                Some(state) => match state.order.first().cloned() {
                    Some((at, id)) if at <= Instant::now() => {
                        state.order.pop_first();
                        state.due.remove(&id);
                        state.running.insert(id.clone());
                        return id;
                    }
                    first => first.map(|(at, _)| at),
                },
                None => None,
            };
            match next {
                Some(at) => drop(time::timeout_at(at, self.0.changed.notified()).await),
                None => self.0.changed.notified().await,
            }
        }
    }

    pub fn done(&self, id: &WorkloadId) {
        if let Some(state) = self.0.state.lock().as_mut() {
            state.running.remove(id);
            state.order.extend(state.due.get(id).map(|at| (*at, id.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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

    #[tokio::test(start_paused = true)]
    async fn a_closed_queue_keeps_nothing() {
        let queue = Queue::default();
        queue.push(&id("a"));
        assert_eq!(queue.open().pop().now_or_never(), None);
    }
}
