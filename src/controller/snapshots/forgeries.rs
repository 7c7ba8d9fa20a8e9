//! Another object under a snapshot's name. The pods that may have read it go first, then the object, and then the
//! snapshot is made again. Meanwhile new pods read the source.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    evictions::{Case, Eviction, Evictions},
    telling::{Telling, owns},
};
use crate::{
    cluster::{
        cache::{Forged, PINNED_ONLY},
        client::{Result, pods},
        snapshots::{Mode, Unavailable},
    },
    controller::reconcile::Reconciler,
    model::{
        freshness::may_have_read,
        group::Group,
        record::Forgery,
        report::{Notice, PodFault, Remedy, SnapshotTrouble},
        source::Pins,
        workload::{Owner, Pod, Usages},
    },
};

/// Of one namespace, at one look. Any others come round again.
const MAX_READERS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Forgeries<'a> {
    pub reconciler: &'a Reconciler,
    pub evictions: &'a Evictions<'a>,
    pub telling: &'a Telling<'a>,
    pub namespace: &'a Arc<str>,
}

/// One look at the namespace's pinned pods.
#[derive(Default)]
struct Look {
    /// Each with the position of a forgery that it may have read.
    readers: Vec<(usize, Pod)>,
    is_cut_short: bool,
    owners: HashMap<Option<Owner>, Health>,
    newest: Timestamp,
}

#[derive(Default)]
struct Health {
    ready: i64,
    /// Some pod is on its way in or out.
    is_unsettled: bool,
}

impl Forgeries<'_> {
    /// Returns whether any is left to see to.
    pub async fn mend(&self, all: &[Forged]) -> Result<bool> {
        let (mut look, mut is_unfinished) = (self.look(all).await?, false);
        for (position, forged) in all.iter().enumerate() {
            let readers = look.readers.extract_if(.., |(it, _)| *it == position).map(|(_, pod)| pod).collect();
            is_unfinished |= self.mend_one(forged, readers, &mut look).await?;
        }
        Ok(is_unfinished)
    }

    async fn look(&self, all: &[Forged]) -> Result<Look> {
        let (mut look, now) = (Look::default(), Timestamp::now());
        let keep = |pod: Pod, _: &Value| {
            let health = look.owners.entry(pod.owner.clone()).or_default();
            let is_up = pod.is_ready() && !pod.is_terminating();
            health.ready += i64::from(is_up);
            health.is_unsettled |= !is_up && !pod.is_stuck_terminating(now);
            look.newest = look.newest.max(pod.created);
            let reached: Vec<_> =
                (0..).zip(all).filter(|(_, it)| may_have_read(&pod, &it.forgery)).map(|(at, _)| at).collect();
            let pod = without_usages(pod);
            let room = MAX_READERS - look.readers.len();
            look.is_cut_short |= reached.len() > room;
            look.readers.extend(reached.into_iter().take(room).map(|position| (position, pod.clone())));
        };
        pods::each(&self.reconciler.cluster.api, Some(self.namespace), Some(PINNED_ONLY), keep).await?;
        Ok(look)
    }

    async fn mend_one(&self, forged: &Forged, readers: Vec<Pod>, look: &mut Look) -> Result<bool> {
        let (Self { reconciler, namespace, .. }, now) = (*self, Timestamp::now());
        let (address, mut is_there) = ((namespace.clone(), forged.forgery.name()), forged.forgery.until.is_none());
        let is_read = look.is_cut_short || readers.iter().any(|pod| Forgery::must_outlast(pod, now));
        if is_there && is_read {
            self.tell(forged, Remedy::AwaitsPods);
        }
        let mut is_in_the_way = !is_read;
        for pod in readers.iter().filter(|pod| !pod.is_terminating()) {
            is_in_the_way |= matches!(self.replace(forged, pod, look).await?, Some(Eviction::Pointless { .. }));
        }
        if is_there && is_in_the_way {
            is_there = !self.remove(forged).await?;
            if !is_there {
                self.evictions.begin_again(&address);
            }
        }
        if !is_there && !is_read {
            reconciler.cluster.sources.index().ledger.close(&address, forged);
        }
        Ok(is_read || (is_there && !self.telling.pinning(namespace, &address.1).is_empty()))
    }

    /// A pod that serves goes only while the others of its workload do, and not in a freeze. `None` if it stays.
    async fn replace(&self, forged: &Forged, pod: &Pod, look: &mut Look) -> Result<Option<Eviction>> {
        let (Self { reconciler, evictions, telling, namespace }, snapshot) = (*self, forged.forgery.name());
        let notice = |pod, refusal| {
            Notice::Snapshot(SnapshotTrouble::Pod { pod, fault: PodFault::ReadForgery(forged.forgery.name()), refusal })
        };
        if pod.owner.is_none() {
            let refusal = Some("no controller would replace it".to_owned());
            telling.tell(namespace, &[], &pod.uid, &notice(pod.name.clone(), refusal));
            return Ok(None);
        }
        let health = look.owners.entry(pod.owner.clone()).or_default();
        if pod.is_ready() {
            let wanted = || {
                let group = telling.group_of(namespace, pod);
                group.iter().flat_map(Group::members).find(|it| owns(it, pod)).map_or(0, |it| it.status().replicas)
            };
            if health.is_unsettled
                || reconciler.cluster.namespaces.frozen(namespace).is_some()
                || health.ready < wanted()
            {
                return Ok(None);
            }
            health.is_unsettled = true;
        }
        evictions.evict(Case { namespace, snapshot, pod, newest: look.newest }, telling, notice).await.map(Some)
    }

    /// Returns whether the object is gone.
    async fn remove(&self, forged: &Forged) -> Result<bool> {
        let snapshots = &self.reconciler.cluster.snapshots;
        if let Some(refusal) = snapshots.delete_forged(self.namespace, forged, Mode::Create).await? {
            self.tell(forged, Remedy::Stays(refusal.to_string()));
            return Ok(false);
        }
        let key = self.reconciler.key.wait().await;
        let why = snapshots.restore_after(self.namespace, &forged.forgery, &key).await?;
        let is_gone = !matches!(why, Some(Unavailable::Forged));
        let remedy = match why {
            None => Remedy::Restored,
            Some(why) if is_gone => Remedy::Lost(why.to_string()),
            Some(_) => Remedy::Stays("a finalizer keeps it, or somebody has created it again".to_owned()),
        };
        self.tell(forged, remedy);
        Ok(is_gone)
    }

    fn tell(&self, forged: &Forged, remedy: Remedy) {
        let snapshot = forged.forgery.name();
        let groups = self.telling.pinning(self.namespace, &snapshot);
        if groups.is_empty() && remedy == Remedy::Restored {
            let (address, now) = ((self.namespace.clone(), snapshot.clone()), Timestamp::now());
            self.reconciler.cluster.sources.index().ledger.note_replaced(address, now, now);
        }
        let notice = Notice::Snapshot(SnapshotTrouble::Forged { snapshot, remedy });
        self.telling.tell(self.namespace, &groups, &forged.uid, &notice);
    }
}

/// They may take a MiB for each pod.
pub fn without_usages(mut pod: Pod) -> Pod {
    (pod.usages, pod.missed_pins) = (Usages::default(), Pins::default());
    pod
}
