//! Rollouts that take their template from a `workloadRef`. Their restarts are their target's
//! business; here their own marks are kept true.

use std::{sync::Arc, time::Duration};

use super::{Term, memory::Memory};
use crate::{
    cluster::client::{Error, Resource, Result},
    model::{
        marks::Marks,
        workload::{Workload, WorkloadId},
    },
};

const FIRST_LIST: Duration = Duration::from_secs(10);

impl Term<'_> {
    pub(super) async fn link(&self, rollout: &Arc<Workload>, target: &WorkloadId, memory: &mut Memory) -> Result<()> {
        let is_in_scope = self.cluster.scope.kinds.contains(&target.kind);
        let first_list = async { self.cluster.watch_kind(target.kind).within(&target.namespace).wait().await };
        if is_in_scope && tokio::time::timeout(FIRST_LIST, first_list).await.is_err() {
            return Err(Error::new("list", Resource::workload(target.kind), "no answer yet; see restamp's log"));
        }
        let group = self.group(target);
        let dangling = (group.is_none() && rollout.opts_in()).then(|| {
            let why = if is_in_scope {
                "does not exist, or is a ReplicaSet that a controller owns"
            } else {
                "is of a kind that restamp is set to leave alone"
            };
            format!("restamp cannot follow {}: its workloadRef names {target}, which {why}", rollout.id)
        });
        self.report_problems([rollout], rollout.problems().map(|problem| problem.message).chain(dangling), memory);

        let marks = match group {
            Some(group) => group.referrer_marks(rollout, group.policy(&self.defaults).is_some()),
            None => Marks::referring(rollout, rollout.opts_in()),
        };
        self.write(rollout, &marks).await.map(drop)
    }
}
