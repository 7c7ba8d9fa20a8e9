//! A snapshot that has vanished is made again while its source still matches. If that cannot be done, the pods that
//! wait for it are evicted: their replacements find it gone, and get the source.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::turns::Turns;
use crate::{
    cluster::{
        cache::{PINNED_ONLY, SnapshotUsers},
        client::{Result, pods},
        snapshots::{Mode, Unavailable},
    },
    controller::reconcile::Reconciler,
    model::{
        pin::{Address, User},
        report::{Notice, Report},
        source::{Pin, Pins, SourceRef},
        workload::{Owner, Pod},
    },
};

/// A rollout is a burst of events, and one round is enough for all of them.
const PACE: Duration = Duration::from_secs(1);
/// No event here tells of a template, or of a source that matches again.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_TURN: Duration = Duration::from_secs(15);
/// How long to leave it after a create or an eviction has been refused.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(30);

pub struct Mending<'a> {
    reconciler: &'a Reconciler,
    refused_snapshots: Mutex<HashMap<Address, Instant>>,
    /// By the pod's uid.
    refused_evictions: Mutex<HashMap<String, Instant>>,
}

/// The pins of one namespace whose snapshots have vanished.
#[derive(Default)]
struct Vanished {
    /// Some pod waits for these.
    awaited: BTreeSet<(SourceRef, Pin)>,
    others: BTreeSet<(SourceRef, Pin)>,
}

impl<'a> Mending<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self { reconciler, refused_snapshots: Mutex::default(), refused_evictions: Mutex::default() }
    }

    pub async fn run(&self) {
        let (cluster, turns) = (&self.reconciler.cluster, Turns::new(self.reconciler, "mend", LONGEST_TURN));
        let changed = cluster.sources.index().snapshot_changes.clone();
        loop {
            self.refused_snapshots.lock().retain(|_, at| at.elapsed() < AFTER_A_REFUSAL);
            self.refused_evictions.lock().retain(|_, at| at.elapsed() < AFTER_A_REFUSAL);
            if let Some(users) = cluster.snapshot_users() {
                turns
                    .take(self.vanished(users), async |namespace, vanished| self.mend(namespace, vanished).await)
                    .await;
            }
            let _ = timeout(LONGEST_PAUSE, changed.notified()).await;
            sleep(PACE).await;
        }
    }

    fn vanished(&self, users: &SnapshotUsers) -> BTreeMap<Arc<str>, Vanished> {
        let (cluster, pinnable) = (&self.reconciler.cluster, self.reconciler.defaults.pinnable);
        let mut vanished = BTreeMap::<_, Vanished>::new();
        let mut note = |namespace: &Arc<str>, user: &User| {
            for (source, pin) in user.pins().filter(|(source, _)| pinnable.includes(source.kind)) {
                let snapshot = pin.target(source);
                if !cluster.sources.index().has_snapshot(namespace, &snapshot) {
                    let Vanished { awaited, others } = vanished.entry(namespace.clone()).or_default();
                    (if user.waits_for.contains(&snapshot) { awaited } else { others }).insert((source.clone(), pin));
                }
            }
        };
        cluster
            .workloads
            .pinned()
            .iter()
            .for_each(|it| note(&it.id().namespace, &User::of_pins(&it.marks.pins.read())));
        users.each(note);
        vanished
    }

    async fn mend(&self, namespace: &Arc<str>, Vanished { awaited, others }: Vanished) -> Result<()> {
        let mut lost = Vec::new();
        for (source, pin) in &awaited {
            lost.extend(self.restore(namespace, source, *pin).await?.map(|_| pin.target(source)));
        }
        if !lost.is_empty() {
            self.evict_waiting(namespace, &lost).await?;
        }
        for (source, pin) in others.difference(&awaited) {
            let was_refused = self.refused_snapshots.lock().contains_key(&(namespace.clone(), pin.target(source)));
            if !was_refused && self.reconciler.cluster.snapshots.known_loss(namespace, source, *pin).is_none() {
                self.restore(namespace, source, *pin).await?;
            }
        }
        Ok(())
    }

    /// `None` once it is there.
    async fn restore(&self, namespace: &Arc<str>, source: &SourceRef, pin: Pin) -> Result<Option<Unavailable>> {
        let (pins, key) = (Pins::from_iter([(source.clone(), pin)]), self.reconciler.key.wait().await);
        let why = self.reconciler.cluster.snapshots.restore(namespace, &pins, &key, Mode::Create).await?.pop();
        if let Some((_, Unavailable::Refused(_))) = why {
            self.refused_snapshots.lock().insert((namespace.clone(), pin.target(source)), Instant::now());
        }
        Ok(why.map(|(_, why)| why))
    }

    async fn evict_waiting(&self, namespace: &str, lost: &[SourceRef]) -> Result<()> {
        let (cluster, mut waiting) = (&self.reconciler.cluster, Vec::new());
        let keep = |pod: Pod, object: &Value| {
            let waits = User::of_pod(object).waits_for.iter().any(|snapshot| lost.contains(snapshot));
            waiting.extend((waits && !self.refused_evictions.lock().contains_key(&pod.uid)).then_some(pod));
        };
        pods::each(&cluster.api, Some(namespace), Some(PINNED_ONLY), keep).await?;
        let groups: Vec<_> = cluster.workloads.groups().filter(|group| *group.id().namespace == *namespace).collect();
        for pod in waiting {
            let refusal = match pods::evict(&cluster.api, namespace, &pod).await {
                Ok(()) => None,
                Err(error) if error.is_outdated() => continue,
                Err(error) if error.is_unanswered() => return Err(error),
                Err(error) => Some(error.to_string()),
            };
            self.refused_evictions.lock().extend(refusal.is_some().then(|| (pod.uid.clone(), Instant::now())));
            let mut members = groups.iter().map(|group| &group.holder);
            let owner = members.find(|member| Owner::all(&member.workload).any(|owner| pod.owner == Some(owner)));
            let notice = Notice::SnapshotLost { pod: pod.name, refusal };
            if let Some(owner) = owner {
                self.reconciler.publish(Report::on_member(owner, notice));
            } else {
                warn!(namespace, "{notice}");
            }
        }
        Ok(())
    }
}
