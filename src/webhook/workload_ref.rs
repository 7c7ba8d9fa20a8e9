//! A Rollout and the target of its `workloadRef` are two objects, and only one of them may ask for pins. Whichever is
//! created second, the target has its pins before the Rollouts controller can make a revision of it.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use backon::Retryable as _;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::workloads::{BRIEFLY, Webhook};
use crate::{
    cluster::{
        client::{Error, Path, Query, Resource},
        snapshots::Mode,
    },
    model::{
        annotation::WORKLOAD_REF,
        decide::{Admission, Write, Writer},
        group::{Group, MAX_REFERRERS, Member},
        json::Lenient,
        policy::Pinnable,
        workload::{WorkloadId, kind::ROLLOUT},
    },
    retry,
};

/// The Rollouts controller learns of the two by different watches, and must have the target's pins first.
const HEAD_START: Duration = Duration::from_millis(300);
const CONFLICTS: usize = 3;
const LONGEST_RETRY: Duration = Duration::from_millis(100);

impl Webhook {
    pub(super) async fn prepare_workload_ref(&self, admission: &mut Admission<'_>, mode: Mode) -> anyhow::Result<()> {
        if self.defaults.pinnable == Pinnable::NOTHING || !self.cluster.scope.kinds.contains(&&ROLLOUT) {
            return Ok(());
        }
        if admission.may_be_awaited() {
            let group = admission.group(self.cluster.referrers(self.awaiting(admission.id()).await).await?);
            if !group.referrers.is_empty() && group.policy(&self.defaults).is_some_and(|it| it.asks_for_pins()) {
                admission.expect_pods_of(&group);
            }
        } else if let Some(rollout) = admission.new_referrer().filter(|_| mode == Mode::Create) {
            // A target that is new itself is being written by its own controller.
            let is_outdated = |error: &anyhow::Error| error.downcast_ref().is_some_and(Error::is_outdated);
            let pin = (|| self.pin_target(rollout)).retry(retry::backoff(LONGEST_RETRY).with_max_times(CONFLICTS));
            Box::pin(pin.when(is_outdated))
                .await
                .map_err(|why| anyhow!("its first revision may start without pinned config: {why}"))?;
        }
        Ok(())
    }

    /// The Rollouts that refer to `target`. One apply often brings both, so the cache may lack them.
    async fn awaiting(&self, target: &WorkloadId) -> Vec<WorkloadId> {
        let (mut rollouts, name) = (self.cluster.workloads.referrers(target), target.to_string());
        let add = |rollout: &Value| {
            let refers = rollout.annotation(WORKLOAD_REF) == Some(&name) && rollouts.len() < MAX_REFERRERS;
            rollouts.extend(rollout.text("metadata.name").filter(|_| refers).map(|it| target.sibling(&ROLLOUT, it)));
        };
        // Most clusters have no Rollouts, and the cache is seldom wrong.
        let collection = Resource::workload(&ROLLOUT).within(Some(&target.namespace));
        let _ = timeout(BRIEFLY, self.cluster.api.list(collection, Query::METADATA, add)).await;
        rollouts.into_iter().take(MAX_REFERRERS).collect()
    }

    async fn pin_target(&self, rollout: &Arc<Member>) -> anyhow::Result<()> {
        let (cluster, id) = (&self.cluster, rollout.workload.target());
        let Some(id) = id.filter(|id| cluster.scope.kinds.contains(&id.kind)) else { return Ok(()) };
        let Some(object) = cluster.api.get::<Value>(Path::of(id)).await? else { return Ok(()) };
        let Some(target) = cluster.member(id, &object) else { return Ok(()) };
        let others = Group::listed_referrers(&target).into_iter().filter(|it| it != rollout.id()).collect();
        let mut referrers = cluster.referrers(others).await?;
        referrers.push(rollout.clone());

        let group = Group::new(target.clone(), referrers.clone());
        let is_frozen = cluster.namespaces.frozen(&id.namespace).is_some();
        let is_due = |policy| group.is_to_be_pinned_for(rollout.id(), &policy, is_frozen, Timestamp::now());
        let (kind, namespace, defaults) = (id.kind, &*id.namespace, &rollout.namespace);
        let write = Write { kind, namespace, defaults, writer: Writer::Restamp, object: &object, old: Some(&object) };
        let admission = Admission::begin(write, &cluster.scope.dialect);
        let Some(mut admission) = admission.filter(|_| group.policy(&self.defaults).is_some_and(is_due)) else {
            return Ok(());
        };
        admission.expect_pods_of(&group);
        if let Some((group, policy, fetched, key)) = self.read_for(&mut admission, referrers, Mode::Create).await?
            && admission.stamp(&group, &policy, &fetched, &key, Timestamp::now())
            && admission.marks().pins.are_there()
        {
            cluster.api.patch(Path::of(id), target.patch_to(admission.marks())).await?;
            sleep(HEAD_START).await;
        }
        Ok(())
    }
}
