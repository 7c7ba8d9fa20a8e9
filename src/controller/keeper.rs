//! Keeping the snapshots in step with their users: it deletes those that nothing names, makes those again that have
//! vanished, and evicts the pods that wait for one in vain.
//!
//! This is no visit's business, since a snapshot is shared, and outlives the template that it was taken for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt as _, stream};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::reconcile::Reconciler;
use crate::{
    cluster::{
        cache::PINNED_ONLY,
        client::{Resource, Result, fetch::Version, pods, snapshot_users},
        snapshots::{Mode, Unavailable},
    },
    model::{
        pin::{Address, Collector, User},
        report::{Notice, Report},
        source::{Pin, Pins, SourceRef},
        time::is_within,
        workload::{Owner, Pod},
    },
};

/// A rollout is a burst of events, and one round is enough for all of them.
const PACE: Duration = Duration::from_secs(1);
/// No event here tells of a template, or that a refusal has ended.
const LONGEST_SLEEP: SignedDuration = SignedDuration::from_secs(20);
const CONCURRENT_NAMESPACES: usize = 8;
/// For one namespace in one round, so that it cannot hold up the others for long.
const TURN: Duration = Duration::from_secs(20);

pub struct Keeper<'a> {
    reconciler: &'a Reconciler,
    collector: Mutex<Collector>,
    /// The snapshots that could not be made again.
    lost: Mutex<HashMap<Address, Lost>>,
    /// When the chores of a namespace last failed.
    failed: Mutex<HashMap<Arc<str>, Timestamp>>,
}

#[derive(Clone, Copy)]
enum Lost {
    /// For as long as the source has this version.
    WithSourceAt(Option<Version>),
    RefusedAt(Timestamp),
}

/// What there is to do in one namespace.
#[derive(Default)]
struct Chores {
    vanished: BTreeSet<(SourceRef, Pin)>,
    /// Those of them that some pod waits for.
    awaited: BTreeSet<SourceRef>,
    unused: Vec<SourceRef>,
}

impl<'a> Keeper<'a> {
    pub fn new(reconciler: &'a Reconciler, grace: SignedDuration) -> Self {
        Self { reconciler, collector: Collector::new(grace).into(), lost: Mutex::default(), failed: Mutex::default() }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        let changed = self.reconciler.cluster.sources.index().snapshot_changes.clone();
        loop {
            let chores = stream::iter(self.chores(Timestamp::now()));
            chores
                .for_each_concurrent(CONCURRENT_NAMESPACES, |(namespace, chores)| self.take_turn(namespace, chores))
                .await;
            let now = Timestamp::now();
            let due = self.collector.lock().next_due(now).map_or(LONGEST_SLEEP, |due| due.duration_since(now));
            let _ = timeout(due.min(LONGEST_SLEEP).unsigned_abs(), changed.notified()).await;
            sleep(PACE).await;
        }
    }

    /// It takes no request to find them.
    fn chores(&self, now: Timestamp) -> BTreeMap<Arc<str>, Chores> {
        let (cluster, pinnable) = (&self.reconciler.cluster, self.reconciler.defaults.pinnable);
        let existing: HashSet<_> = cluster.sources.index().snapshots().into_iter().collect();
        let templates = cluster.workloads.pinned();
        if existing.is_empty() && templates.is_empty() {
            return BTreeMap::new();
        }
        let (users, mut chores, mut used) = (cluster.snapshot_users(), BTreeMap::<_, Chores>::new(), HashSet::new());
        let mut note = |namespace: &Arc<str>, user: &User| {
            used.extend(user.snapshots().map(|snapshot| (namespace.clone(), snapshot)));
            for (source, pin) in user.pins().filter(|(source, _)| pinnable.includes(source.kind)) {
                let snapshot = pin.target(source);
                if !existing.contains(&(namespace.clone(), snapshot.clone())) {
                    let chores = chores.entry(namespace.clone()).or_default();
                    chores.vanished.insert((source.clone(), pin));
                    chores.awaited.extend(user.waits_for.contains(&snapshot).then_some(snapshot));
                }
            }
        };
        templates.iter().for_each(|it| note(&it.id().namespace, &User::of_pins(&it.marks.pins.read())));
        let released = users.each(&mut note);
        used.extend(released);

        self.lost.lock().retain(|address, _| used.contains(address) && !existing.contains(address));
        // With a watch that is behind, no grace period begins or goes on.
        let is_known = |(namespace, snapshot): &Address| {
            pinnable.includes(snapshot.kind) && users.synced.within(namespace).is_current()
        };
        for (namespace, unused) in self.collector.lock().mark(existing.into_iter().filter(is_known), &used, now) {
            chores.entry(namespace).or_default().unused = unused;
        }
        let mut failed = self.failed.lock();
        failed.retain(|_, at| is_within(*at, LONGEST_SLEEP, now));
        chores.retain(|namespace, _| cluster.namespaces.in_scope(namespace) && !failed.contains_key(namespace));
        chores
    }

    async fn take_turn(&self, namespace: Arc<str>, Chores { vanished, awaited, unused }: Chores) {
        let work = async {
            let mended = self.mend(&namespace, vanished, awaited).await;
            self.collect(&namespace, unused).await.and(mended)
        };
        // What is left when the time is up comes round again.
        if let Ok(Err(error)) = timeout(TURN, work).await {
            warn!("{error}");
            self.reconciler.metrics.failure(error.is_forbidden());
            self.failed.lock().insert(namespace, Timestamp::now());
        }
    }

    async fn mend(
        &self,
        namespace: &Arc<str>,
        vanished: BTreeSet<(SourceRef, Pin)>,
        mut awaited: BTreeSet<SourceRef>,
    ) -> Result<()> {
        let (cluster, key) = (&self.reconciler.cluster, self.reconciler.key.wait().await);
        for (source, pin) in vanished {
            let (address, now) = ((namespace.clone(), pin.target(&source)), Timestamp::now());
            let version = cluster.sources.index().version(namespace, &source);
            let is_still_lost = self.lost.lock().get(&address).is_some_and(|lost| match *lost {
                Lost::WithSourceAt(then) => then == version,
                Lost::RefusedAt(then) => is_within(then, LONGEST_SLEEP, now),
            });
            // No pod goes on the index's word alone.
            if is_still_lost && !awaited.contains(&address.1) {
                continue;
            }
            match cluster
                .snapshots
                .restore(namespace, &Pins::from_iter([(source, pin)]), &key, Mode::Create)
                .await?
                .pop()
            {
                None => drop(awaited.remove(&address.1)),
                Some((_, Unavailable::Refused(_))) => drop(self.lost.lock().insert(address, Lost::RefusedAt(now))),
                Some(_) => drop(self.lost.lock().insert(address, Lost::WithSourceAt(version))),
            }
        }
        if awaited.is_empty() { Ok(()) } else { self.evict_waiting(namespace, &awaited).await }
    }

    /// Their replacements find the snapshot gone, and get the source.
    async fn evict_waiting(&self, namespace: &str, lost: &BTreeSet<SourceRef>) -> Result<()> {
        let (cluster, mut waiting) = (&self.reconciler.cluster, Vec::new());
        let keep = |pod: Pod, object: &Value| {
            waiting
                .extend(User::of_pod(object).waits_for.iter().any(|snapshot| lost.contains(snapshot)).then_some(pod));
        };
        pods::each(&cluster.api, Some(namespace), Some(PINNED_ONLY), keep).await?;
        let groups: Vec<_> = cluster.workloads.groups().filter(|group| *group.id().namespace == *namespace).collect();
        for pod in waiting {
            match pods::evict(&cluster.api, namespace, &pod).await {
                Err(error) if error.is_outdated() => continue,
                evicted => evicted?,
            }
            let mut members = groups.iter().map(|group| &group.holder);
            let owner = members.find(|member| Owner::all(&member.workload).any(|owner| pod.owner == Some(owner)));
            match owner {
                Some(owner) => self.reconciler.publish(Report::on_member(owner, Notice::Unstuck(pod.name))),
                None => warn!(namespace, "{}", Notice::Unstuck(pod.name)),
            }
        }
        Ok(())
    }

    async fn collect(&self, namespace: &Arc<str>, unused: Vec<SourceRef>) -> Result<()> {
        let cluster = &self.reconciler.cluster;
        if unused.is_empty() {
            return Ok(());
        }
        let named = snapshot_users::look(&cluster.api, namespace, &cluster.scope.kinds).await?;
        let named = [named.by_templates, named.by_revisions, named.by_pods].into_iter().flatten().collect();
        let garbage = self.collector.lock().sweep(namespace, unused, &named);
        for snapshot in garbage {
            cluster.api.delete(Resource::source(snapshot.kind).object(namespace, snapshot.name())).await?;
            info!(namespace = &**namespace, %snapshot, "deleted a snapshot that nothing names");
        }
        Ok(())
    }
}
