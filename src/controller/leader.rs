//! The controller's main loop: workers, timers and retries.

use std::{collections::HashMap, num::NonZeroUsize, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt as _, StreamExt as _, stream::FuturesUnordered};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, error, info};

use super::{queue::Queue, reconcile::Reconciler, snapshots};
use crate::{
    cluster::{cache::Sources, client},
    model::{
        report::{Notice, Report, State},
        schedule::{Fleet, RolloutCap, Stages},
        visit::Memory,
        workload::WorkloadId,
    },
    retry,
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A single failure is normal in any cluster. This many in a row are worth an Event.
const FAILURES_WORTH_AN_EVENT: u32 = 3;
/// Windows go by the wall clock, which timers do not keep up with across a jump or a suspend.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

pub struct Controller {
    pub reconciler: Reconciler,
    pub queue: Arc<Queue>,
    pub max_concurrent_rollouts: Option<NonZeroUsize>,
    pub snapshot_grace: SignedDuration,
}

/// What is kept of a workload between visits, for as long as this replica leads.
#[derive(Default)]
struct Tracked {
    memory: Memory,
    /// In a row.
    failures: u32,
    retry_at: Option<Instant>,
}

/// Ends the subscriptions to sources when leadership ends.
struct Subscriptions<'a>(&'a Sources);

impl Drop for Subscriptions<'_> {
    fn drop(&mut self) {
        self.0.index().unsubscribe_all();
    }
}

impl Controller {
    /// Runs until it is dropped. It spawns nothing, so no write is sent after that.
    pub async fn run(&self) {
        self.reconciler.cluster.sources.index().ledger.forget_old_forgeries(Timestamp::now());
        tokio::join!(self.visit_all(), snapshots::keep(&self.reconciler, self.snapshot_grace));
    }

    async fn visit_all(&self) {
        let Reconciler { cluster, events, key, defaults, .. } = &self.reconciler;
        key.wait().await;
        let _subscriptions = Subscriptions(&cluster.sources);
        let fleet = Mutex::new(Fleet {
            cap: RolloutCap::new(self.max_concurrent_rollouts, cluster.workloads.groups(), Timestamp::now()),
            stages: Stages::new(cluster.workloads.groups(), defaults, Timestamp::now()),
            ..Fleet::default()
        });
        let queue = self.queue.open();
        let mut keys = key.changes();
        keys.mark_changed();
        info!("the controller is running");

        let mut tracked = HashMap::<WorkloadId, Box<Tracked>>::new();
        let mut running = FuturesUnordered::new();
        loop {
            if fleet.lock().traffic.is_in_a_fan_out(Timestamp::now()) {
                events.defer();
            }
            let next_review = fleet.lock().stages.next_review(Timestamp::now());
            tokio::select! {
                () = tokio::time::sleep_until(timer(next_review.unwrap_or(Timestamp::MAX))) => self.wake(&fleet),
                Ok(()) = keys.changed() => cluster.workloads.enqueue_all(None),
                id = queue.pop() => {
                    let workload = tracked.remove(&id).unwrap_or_default();
                    running.push(self.work(id, workload, &fleet));
                }
                Some((id, workload)) = running.next() => {
                    queue.done(&id);
                    if workload.failures > 0 || workload.memory.is_worth_keeping() {
                        tracked.insert(id, workload);
                    }
                }
            }
        }
    }

    /// Reconciles one workload, and queues it again if need be.
    async fn work(
        &self,
        id: WorkloadId,
        mut tracked: Box<Tracked>,
        fleet: &Mutex<Fleet>,
    ) -> (WorkloadId, Box<Tracked>) {
        if let Some(retry) = tracked.retry_at.filter(|retry| Instant::now() < *retry) {
            self.queue.push_at(&id, retry);
            return (id, tracked);
        }
        match AssertUnwindSafe(self.reconciler.reconcile(&id, &mut tracked.memory, fleet)).catch_unwind().await {
            Ok(Ok(look_again)) => {
                tracked.failures = 0;
                if let Some(time) = look_again {
                    self.queue.push_at(&id, timer(time));
                }
            }
            Ok(Err(error)) => self.retry(&id, &mut tracked, &error),
            Err(_) => {
                error!(namespace = &*id.namespace, workload = %id, "skipped after an internal error; please report it");
            }
        }
        let unwritten = if tracked.failures >= FAILURES_WORTH_AN_EVENT { State::Failing } else { State::Settling };
        self.reconciler.metrics.note_unwritten(&id, tracked.memory.is_settling().then_some(unwritten));
        self.wake(fleet);
        (id, tracked)
    }

    fn wake(&self, fleet: &Mutex<Fleet>) {
        fleet.lock().wake(Timestamp::now()).iter().for_each(|waiter| self.queue.push(waiter));
    }

    fn retry(&self, id: &WorkloadId, Tracked { failures, retry_at, .. }: &mut Tracked, error: &client::Error) {
        *failures = failures.saturating_add(1);
        let retry = Instant::now() + retry::delay(*failures, LONGEST_RETRY);
        self.queue.push_at(id, retry);
        debug!(namespace = &*id.namespace, workload = %id, "{error}");
        // The object has changed. The watch is about to bring that, and may cut the wait short.
        if error.is_outdated() && *failures < FAILURES_WORTH_AN_EVENT {
            return;
        }
        *retry_at = Some(retry);
        self.reconciler.metrics.failure(error.is_forbidden());
        // At 3, 6, 12 failures and so on.
        if failures.is_multiple_of(FAILURES_WORTH_AN_EVENT)
            && (*failures / FAILURES_WORTH_AN_EVENT).is_power_of_two()
            && let Some(group) = self.reconciler.cluster.workloads.group(id)
        {
            self.reconciler.publish(Report::on_group(&group, Notice::Failed(error.to_string())));
        }
    }
}

fn timer(time: Timestamp) -> Instant {
    let wait = time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
    Instant::now() + wait.min(LONGEST_SLEEP)
}
