//! The controller. It runs on the leader, and decides when a stale workload restarts.

mod jobs;
mod links;
mod memory;
pub mod queue;
mod reconcile;
mod report;
pub mod shadows;
mod triggers;

use std::{collections::HashMap, num::NonZeroUsize, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt as _, StreamExt as _, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, error, info};

use self::{memory::Memory, queue::Queue, shadows::Shadows};
use crate::{
    cluster::{
        Cluster, client,
        own::{Events, OwnSecret},
    },
    model::{
        digest::Key,
        group::Group,
        marks::Marks,
        notice::Notice,
        policy::Defaults,
        slots::Slots,
        workload::{Workload, WorkloadId},
    },
    observe::metrics::Metrics,
    retry,
};

const WORKERS: usize = 16;
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// One failure is the weather; this many in a row are worth an Event.
const FAILURES_WORTH_AN_EVENT: u32 = 3;
/// Timers do not follow the wall clock across a jump or a suspend, and windows go by that.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

pub struct Controller {
    pub cluster: Arc<Cluster>,
    pub queue: Arc<Queue>,
    pub key: OwnSecret<Key>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub defaults: Defaults,
    pub max_concurrent_rollouts: Option<NonZeroUsize>,
    /// Whether a webhook is expected to answer at all.
    pub has_webhook: bool,
    /// `Some` in a dry run.
    pub shadows: Option<Shadows>,
}

/// One term of leadership. Whatever it keeps can be lost at any moment at no cost but time.
pub struct Term<'a> {
    controller: &'a Controller,
    slots: Mutex<Slots>,
}

impl std::ops::Deref for Term<'_> {
    type Target = Controller;

    fn deref(&self) -> &Controller {
        self.controller
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.cluster.sources.index().unsubscribe_all();
    }
}

impl Controller {
    /// Runs until it is dropped. It spawns nothing, so no write is sent after that.
    pub async fn run(&self) {
        self.key.wait().await;
        let term = Term { controller: self, slots: Mutex::new(self.slots_in_use()) };
        let queue = self.queue.open();
        let mut keys = self.key.changes();
        keys.mark_changed();
        info!("the controller is running");

        let mut memories = HashMap::<WorkloadId, Box<Memory>>::new();
        let mut running = FuturesUnordered::new();
        loop {
            self.events.defer(running.len() > WORKERS / 2);
            tokio::select! {
                Ok(()) = keys.changed() => self.cluster.workloads.enqueue_all(None),
                id = queue.pop(), if running.len() < WORKERS => {
                    let memory = memories.remove(&id).unwrap_or_default();
                    running.push(term.visit(id, memory));
                }
                Some((id, memory)) = running.next() => {
                    queue.done(&id);
                    memories.extend(memory.map(|memory| (id, memory)));
                }
            }
        }
    }

    /// Counts the rollouts that an earlier leader started.
    fn slots_in_use(&self) -> Slots {
        let (mut slots, now) = (Slots::new(self.max_concurrent_rollouts), Timestamp::now());
        for group in self.cluster.workloads.groups().take_while(|_| self.max_concurrent_rollouts.is_some()) {
            if let Some(last) = group.restart_under_way(now) {
                slots.take(&group, &last.cause, last.at);
                slots.observe(&group, now);
            }
        }
        slots
    }

    fn group(&self, id: &WorkloadId) -> Option<Group> {
        let group = self.cluster.workloads.group(id);
        match (&self.shadows, &group) {
            (Some(shadows), Some(group)) => return Some(shadows.cast(group)),
            (Some(shadows), None) => shadows.forget(id),
            (None, _) => {}
        }
        group
    }

    /// Moves a workload's marks, provided that they are as its view has them. Returns the result.
    async fn write(&self, workload: &Workload, marks: &Marks) -> client::Result<Workload> {
        let Workload { id, uid, layout, .. } = workload;
        if workload.marks == *marks {
            return Ok(workload.clone());
        }
        if let Some(shadows) = &self.shadows {
            self.queue.push(id);
            return Ok(shadows.write(workload, marks));
        }
        let patch = workload.marks.conditional_patch(marks, id.kind, *layout, uid);
        let reply = self.cluster.api.patch(client::Path::of(id), patch).await?;
        Ok(self.cluster.view(id, &reply).unwrap_or_else(|| workload.clone()))
    }
}

impl Term<'_> {
    /// Reconciles one workload, and sees to it that it is visited again if need be.
    async fn visit(&self, id: WorkloadId, mut memory: Box<Memory>) -> (WorkloadId, Option<Box<Memory>>) {
        if let Some(retry) = memory.retry_at.filter(|retry| Instant::now() < *retry) {
            self.queue.push_at(&id, retry);
            return (id, Some(memory));
        }
        match AssertUnwindSafe(self.reconcile(&id, &mut memory)).catch_unwind().await {
            Ok(Ok(wake)) => {
                memory.failures = 0;
                if let Some(wake) = wake {
                    let wait = wake.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
                    self.queue.push_at(&id, Instant::now() + wait.min(LONGEST_SLEEP));
                }
            }
            Ok(Err(error)) => self.retry(&id, &mut memory, &error),
            Err(_) => {
                error!(namespace = &*id.namespace, workload = %id, "skipped after an internal error; please report it");
            }
        }
        self.slots.lock().wake(Timestamp::now()).iter().for_each(|waiter| self.queue.push(waiter));
        (id, memory.is_in_use().then_some(memory))
    }

    fn retry(&self, id: &WorkloadId, memory: &mut Memory, error: &client::Error) {
        memory.failures = memory.failures.saturating_add(1);
        let retry = Instant::now() + retry::delay(memory.failures, LONGEST_RETRY);
        self.queue.push_at(id, retry);
        debug!(namespace = &*id.namespace, workload = %id, "{error}");
        // The watch is about to bring what has changed, and may cut that wait short.
        if error.is_outdated() && memory.failures < FAILURES_WORTH_AN_EVENT {
            return;
        }
        memory.retry_at = Some(retry);
        self.metrics.failure(error.is_forbidden());
        if memory.failures.is_multiple_of(FAILURES_WORTH_AN_EVENT)
            && (memory.failures / FAILURES_WORTH_AN_EVENT).is_power_of_two()
            && let Some(group) = self.cluster.workloads.group(id)
        {
            self.events.publish(group.members(), &Notice::warning("Failed", format!("{error}; trying again")));
        }
    }
}
