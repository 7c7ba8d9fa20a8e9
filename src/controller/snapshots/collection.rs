//! Deleting the snapshots that have had no user for the grace period.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{info, warn};

use super::turns::Turns;
use crate::{
    cluster::{
        cache::SnapshotUsers,
        client::{Resource, Result, snapshot_users},
    },
    controller::reconcile::Reconciler,
    model::{
        pin::{Address, Collector},
        source::{SourceKind, SourceRef},
        visit::WebhookMode,
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// One round sees that a snapshot is unused, and a later one that its time is up. Both fit in a minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_TURN: Duration = Duration::from_mins(2);

pub struct Collection<'a> {
    reconciler: &'a Reconciler,
    collector: Mutex<Collector>,
    pause: Duration,
}

/// restamp has no right to delete a kind that it does not pin, and such a snapshot may hold an old password.
pub fn warn_of_leftovers(Reconciler { cluster, defaults, webhook, .. }: &Reconciler) {
    let snapshots = cluster.sources.index().snapshots();
    for kind in SourceKind::CORE.into_iter().filter(|kind| !defaults.pinnable.includes(*kind)) {
        let (left, kinds) = (snapshots.iter().filter(|(_, it)| it.kind == kind).count(), Resource::source(kind));
        if left > 0 && *webhook != WebhookMode::Assumed {
            warn!(
                "{kinds} are not pinned, so {left} snapshots stay; run `restamp cleanup -A --snapshots-only={kinds}`"
            );
        }
    }
}

impl<'a> Collection<'a> {
    pub fn new(reconciler: &'a Reconciler, grace: SignedDuration) -> Self {
        let pause = (grace.unsigned_abs() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Self { reconciler, collector: Collector::new(grace).into(), pause }
    }

    pub async fn run(&self) {
        let (cluster, pinnable) = (&self.reconciler.cluster, self.reconciler.defaults.pinnable);
        let turns = Turns::new(self.reconciler, "collect", LONGEST_TURN);
        loop {
            if let Some(users) = cluster.snapshot_users() {
                // With a watch that is behind, no grace period begins or goes on.
                let mut existing = cluster.sources.index().snapshots();
                existing.retain(|(namespace, it)| {
                    pinnable.includes(it.kind) && users.synced.within(namespace).is_current()
                });
                let due = self.collector.lock().mark(self.unused(users, existing), Timestamp::now());
                turns.take(due, async |namespace, due| self.collect(namespace, due).await).await;
            }
            sleep(self.pause).await;
        }
    }

    /// Those of the `existing` that had no user at any moment since the last round.
    fn unused(&self, users: &SnapshotUsers, existing: Vec<Address>) -> BTreeSet<Address> {
        let mut unused = BTreeSet::from_iter(existing);
        users.take_released().iter().for_each(|address| _ = unused.remove(address));
        let mut note_use = |namespace: &Arc<str>, snapshot| _ = unused.remove(&(namespace.clone(), snapshot));
        users.each(|namespace, user| user.snapshots().for_each(|snapshot| note_use(namespace, snapshot)));
        for member in self.reconciler.cluster.workloads.pinned() {
            let (pins, good) = (member.marks.pins.read(), member.marks.stored().good_snapshots());
            pins.snapshots().chain(good).for_each(|snapshot| note_use(&member.id().namespace, snapshot));
        }
        unused
    }

    async fn collect(&self, namespace: &Arc<str>, due: Vec<SourceRef>) -> Result<()> {
        let cluster = &self.reconciler.cluster;
        let candidates: HashSet<_> = due.iter().cloned().collect();
        let is_due = |snapshot: &SourceRef| candidates.contains(snapshot);
        let named = snapshot_users::look_for(&cluster.api, namespace, &cluster.scope.kinds, is_due).await?;
        let named = [named.by_templates, named.by_revisions, named.by_pods].into_iter().flatten().collect();
        let garbage = self.collector.lock().sweep(namespace, due, &named);
        for snapshot in garbage.into_iter().filter(|snapshot| !self.is_reused(namespace, snapshot)) {
            cluster.api.delete(Resource::source(snapshot.kind).object(namespace, snapshot.name())).await?;
            info!(namespace = &**namespace, %snapshot, "deleted a snapshot that nothing names");
            self.collector.lock().note_deleted(&(namespace.clone(), snapshot));
        }
        Ok(())
    }

    /// Since the live look. A reuse that comes later still is of today's content, so that snapshot is made again.
    fn is_reused(&self, namespace: &Arc<str>, snapshot: &SourceRef) -> bool {
        let mut templates = self.reconciler.cluster.workloads.pinned();
        templates.retain(|member| member.id().namespace == *namespace);
        templates.iter().any(|member| member.marks.pins.map.as_ref().is_some_and(|map| map.contains(snapshot.name())))
    }
}
