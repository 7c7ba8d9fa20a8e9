//! Telling the owner of a pinned workload that has left restamp's scope. Its pods keep their snapshots, and no change
//! reaches them. restamp has been told to leave it alone, so it restarts nothing.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::sleep;

use crate::{
    cluster::{Cluster, cache::SnapshotUsers},
    controller::reconcile::Reconciler,
    model::{
        report::{Notice, SnapshotTrouble},
        workload::WorkloadId,
    },
};

const PAUSE: Duration = Duration::from_secs(10);
/// The watch on Namespaces may be behind the others, so a workload has to be found twice.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn report(Reconciler { cluster, events, .. }: &Reconciler) {
    let (mut told, mut suspects) = (HashSet::new(), HashSet::new());
    loop {
        let users = cluster.snapshot_users();
        let is_listed = users.is_none_or(|users| users.synced.is_usable());
        let stranded = users.filter(|_| is_listed).map(|users| find(cluster, users)).unwrap_or_default();
        told.retain(|id| stranded.contains_key(id));
        for (id, uid) in stranded.iter().filter(|(id, _)| suspects.contains(*id)) {
            let by = if cluster.namespaces.in_scope(&id.namespace) { "kind" } else { "namespace" };
            events.publish_by_name(id, uid, &Notice::Snapshot(SnapshotTrouble::OutOfScope { by }));
            told.insert(id.clone());
        }
        suspects = stranded.into_keys().filter(|id| !told.contains(id)).collect();
        sleep(if suspects.is_empty() && is_listed { PAUSE } else { SECOND_LOOK }).await;
    }
}

/// Each with its uid. A pinned template counts too, unless its pods show that it has been restarted since.
fn find(cluster: &Cluster, users: &SnapshotUsers) -> HashMap<WorkloadId, String> {
    let (mut uids, mut on_snapshots, mut on_sources) = (HashMap::new(), HashSet::new(), HashSet::new());
    users.each(|namespace, user| {
        let Some(owner) = &user.owner else { return };
        let id = owner.id(namespace);
        if !cluster.namespaces.in_scope(namespace) || !cluster.has_kind_in_scope(&id) {
            uids.extend(owner.uid.as_deref().map(|uid| (id.clone(), uid.to_owned())));
            on_sources.extend(user.has_missed_its_pins.then(|| id.clone()));
            on_snapshots.extend(user.has_followed_its_pins.then_some(id));
        }
    });
    for member in cluster.workloads.pinned().iter().filter(|it| !cluster.namespaces.in_scope(&it.id().namespace)) {
        let owners = cluster.workloads.referrers(member.id());
        if owners.is_empty() && !on_sources.contains(member.id()) {
            on_snapshots.insert(member.id().clone());
        }
        uids.insert(member.id().clone(), member.workload.uid.clone());
    }
    on_snapshots.iter().filter_map(|id| uids.remove_entry(id)).collect()
}
