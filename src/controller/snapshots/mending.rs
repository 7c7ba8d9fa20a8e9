//! A snapshot that has vanished is made again while its source still matches. If that cannot be done, or the snapshot
//! lacks a key, the pods that wait for it are evicted: their replacements get the source.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    chores::Chores,
    evictions::{Case, Eviction, Evictions},
    forgeries::{Forgeries, without_usages},
    telling::Telling,
    turns::Turns,
};
use crate::{
    cluster::{
        cache::{Found, Minted, PINNED_ONLY},
        client::{Result, pods},
        snapshots::{Mode, Unavailable},
    },
    controller::reconcile::Reconciler,
    model::{
        pin::{Address, KeyNames, User, Wait},
        report::{Notice, PodFault, Remedy, SnapshotTrouble},
        source::{HashingKey, Pin, SourceRef},
        workload::Pod,
    },
    retry,
};

/// A rollout is a burst of events, and one round is enough for all of them.
const PACE: Duration = Duration::from_secs(1);
/// No event here tells of a template, or of a source that matches again.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_TURN: Duration = Duration::from_secs(15);
/// How much of a turn goes to snapshots that no pod waits for. The rest of those come in the next.
const SLICE: Duration = Duration::from_secs(4);
/// How long to leave it after a create has been refused, and at most after an eviction has.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(30);
/// So many refusals of one kind in a namespace, and the other requests would meet the same quota or policy.
const MAX_REFUSALS: usize = 8;
/// What the waiting pods of one namespace may take at one look. Any others come round again.
const MAX_WAITING_BYTES: usize = 1 << 20;
const BYTES_FOR_A_POD: usize = 512;

pub struct Mending<'a> {
    reconciler: &'a Reconciler,
    evictions: Evictions<'a>,
    telling: Telling<'a>,
    refused_snapshots: Mutex<HashMap<Address, Instant>>,
    /// By namespace, while it has chores.
    looks: Mutex<HashMap<Arc<str>, Look>>,
}

/// The last look at a namespace's pods.
#[derive(Clone, Copy)]
struct Look {
    /// That of the chores then.
    state: u64,
    /// Since that state began.
    tries: u32,
    /// `None` if only another state is worth another look.
    again: Option<Instant>,
}

impl<'a> Mending<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        let (evictions, telling) = (Evictions::new(reconciler), Telling::new(reconciler));
        Self { reconciler, evictions, telling, refused_snapshots: Mutex::default(), looks: Mutex::default() }
    }

    pub async fn run(&self) {
        let (cluster, turns) = (&self.reconciler.cluster, Turns::new(self.reconciler, "mend", LONGEST_TURN));
        let changed = cluster.sources.index().snapshot_changes.clone();
        loop {
            self.refused_snapshots.lock().retain(|_, at| at.elapsed() < AFTER_A_REFUSAL);
            let began = Instant::now();
            if let Some(users) = cluster.snapshot_users() {
                let key = self.reconciler.key.wait().await;
                let chores = Chores::find(self.reconciler, users, &key);
                self.evictions.forget_the_quiet(&chores);
                self.looks.lock().retain(|namespace, _| chores.contains_key(namespace));
                self.tell_of_replacements();
                turns.take(chores, async |namespace, chores| self.mend(namespace, chores, &key).await).await;
            }
            let again = self.looks.lock().values().filter_map(|look| look.again).filter(|at| *at > began).min();
            let _ = timeout_at(again.into_iter().fold(began + LONGEST_PAUSE, Instant::min), changed.notified()).await;
            sleep(PACE).await;
        }
    }

    fn tell_of_replacements(&self) {
        let (cluster, now) = (&self.reconciler.cluster, Timestamp::now());
        let replaced = cluster.sources.index().ledger.take_replaced(now);
        for ((namespace, snapshot), at) in replaced.into_iter().filter(|((it, _), _)| cluster.namespaces.in_scope(it)) {
            let groups = self.telling.pinning(&namespace, &snapshot);
            // A new workload is stored only after its snapshots.
            if groups.is_empty() {
                cluster.sources.index().ledger.note_replaced((namespace, snapshot), at, now);
            } else {
                let notice = Notice::Snapshot(SnapshotTrouble::Forged { snapshot, remedy: Remedy::Restored });
                self.telling.tell(&namespace, &groups, &now.to_string(), &notice);
            }
        }
    }

    async fn mend(&self, namespace: &Arc<str>, chores: Chores, key: &HashingKey) -> Result<()> {
        let Self { reconciler, evictions, telling, .. } = self;
        let last = self.looks.lock().get(namespace).copied().filter(|last| last.state == chores.state);
        if last.is_none_or(|last| last.again.is_some_and(|again| again <= Instant::now())) {
            let mut is_unfinished = self.help_waiting(namespace, &chores.awaited, key).await?;
            if !chores.forged.is_empty() {
                is_unfinished |= Forgeries { reconciler, evictions, telling, namespace }.mend(&chores.forged).await?;
            }
            let tries = last.map_or(1, |last| last.tries.saturating_add(1));
            let again = is_unfinished.then(|| Instant::now() + retry::delay(tries, AFTER_A_REFUSAL));
            self.looks.lock().insert(namespace.clone(), Look { state: chores.state, tries, again });
        }
        self.check_and_restore(namespace, &chores, key).await
    }

    async fn check_and_restore(&self, namespace: &Arc<str>, chores: &Chores, key: &HashingKey) -> Result<()> {
        let (cluster, end) = (&self.reconciler.cluster, Instant::now() + SLICE);
        let has_time = |_: &_| Instant::now() < end && cluster.snapshots.is_watched(namespace);
        for (source, pin) in chores.unchecked.iter().take_while(has_time) {
            cluster.sources.inspect(namespace, source, *pin, Minted::Earlier).await?;
        }
        for (source, pin) in chores.vanished.difference(&chores.awaited).take_while(has_time) {
            self.restore(namespace, source, *pin, key).await?;
        }
        if Instant::now() >= end {
            cluster.sources.index().snapshot_changes.notify_one();
        }
        Ok(())
    }

    fn would_be_refused(&self, namespace: &Arc<str>, snapshot: &SourceRef) -> bool {
        let refused = self.refused_snapshots.lock();
        let alike = || refused.keys().filter(|(other, it)| other == namespace && it.kind == snapshot.kind);
        alike().any(|(_, it)| it == snapshot) || alike().count() >= MAX_REFUSALS
    }

    /// Returns whether it is there. One read of a source settles that for all of its snapshots.
    async fn restore(&self, namespace: &Arc<str>, source: &SourceRef, pin: Pin, key: &HashingKey) -> Result<bool> {
        let snapshots = &self.reconciler.cluster.snapshots;
        let is_lost = snapshots.is_watched(namespace) && snapshots.known_loss(namespace, source, pin, key).is_some();
        if is_lost || self.would_be_refused(namespace, &pin.target(source)) {
            return Ok(false);
        }
        let why = snapshots.restore_one(namespace, source, pin, key, Mode::Create).await?;
        if let Some(Unavailable::Refused(_)) = why {
            self.refused_snapshots.lock().insert((namespace.clone(), pin.target(source)), Instant::now());
        }
        Ok(why.is_none())
    }

    /// Returns whether any pod is worth another try.
    async fn help_waiting(
        &self,
        namespace: &Arc<str>,
        awaited: &BTreeSet<(SourceRef, Pin)>,
        key: &HashingKey,
    ) -> Result<bool> {
        let (cluster, mut lost, mut outdated) = (&self.reconciler.cluster, BTreeSet::new(), BTreeSet::new());
        for (source, pin) in awaited {
            let snapshot = pin.target(source);
            if *pin == Pin::Absent || cluster.sources.index().found(namespace, &snapshot).is_some_and(Found::is_trusted)
            {
                outdated.insert(snapshot);
            } else if !self.restore(namespace, source, *pin, key).await? {
                lost.insert(snapshot);
            }
        }
        if lost.is_empty() && outdated.is_empty() {
            return Ok(false);
        }

        let (mut waiting, mut bytes, mut newest) = (Vec::new(), 0, Timestamp::MIN);
        let keep = |pod: Pod, object: &Value| {
            newest = newest.max(pod.created);
            let mut waits = User::of_pod(object).waits_for.into_vec();
            waits.retain(|wait| [&lost, &outdated].iter().any(|set| set.contains(&wait.pin.target(&wait.source))));
            if !waits.is_empty() && bytes <= MAX_WAITING_BYTES {
                bytes += BYTES_FOR_A_POD + waits.iter().map(Wait::bytes).sum::<usize>();
                waiting.push((without_usages(pod), waits));
            }
        };
        pods::each(&cluster.api, Some(namespace), Some(PINNED_ONLY), keep).await?;

        let (mut keys, mut refusals) = (HashMap::new(), 0);
        for (pod, waits) in &waiting {
            if refusals >= MAX_REFUSALS {
                break;
            }
            for wait in waits {
                let snapshot = wait.pin.target(&wait.source);
                let is_lost = lost.contains(&snapshot);
                if is_lost || self.has_only_the_source(namespace, wait, &mut keys).await? {
                    let fault = if is_lost { PodFault::SnapshotLost } else { PodFault::LacksKey(wait.source.clone()) };
                    let notice = |pod, refusal| Notice::Snapshot(SnapshotTrouble::Pod { pod, fault, refusal });
                    let eviction =
                        self.evictions.evict(Case { namespace, snapshot, pod, newest }, &self.telling, notice);
                    refusals += usize::from(matches!(
                        eviction.await?,
                        Eviction::Refused | Eviction::Pointless { for_good: false }
                    ));
                    break;
                }
            }
        }
        Ok(refusals > 0)
    }

    /// Whether the source has what the pod waits for, and the snapshot does not. `known` spares the same read twice.
    async fn has_only_the_source(
        &self,
        namespace: &str,
        Wait { source, pin, keys }: &Wait,
        known: &mut HashMap<SourceRef, Option<KeyNames>>,
    ) -> Result<bool> {
        let mut serves = async |name: SourceRef| {
            let found = match known.entry(name) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let found = self.reconciler.cluster.snapshots.keys(namespace, entry.key()).await?;
                    entry.insert(found)
                }
            };
            Ok(found.as_ref().is_some_and(|found| found.has_all(keys)))
        };
        Ok(!serves(pin.target(source)).await? && serves(source.clone()).await?)
    }
}
