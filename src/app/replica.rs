//! One running restamp: how it becomes the leader, and what it tells probes and Prometheus.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{
        Cluster,
        cache::watch::Synced,
        own::{Election, OwnSecret, random},
    },
    controller::Controller,
    model::{group::Group, policy::Defaults, report::State, source::HashingKey},
    observe::{endpoints, metrics::Metrics, workload_metrics::Sample},
    webhook::Trust,
};

/// What every replica has, leader or not.
pub struct Replica {
    pub cluster: Arc<Cluster>,
    pub metrics: Arc<Metrics>,
    pub key: OwnSecret<HashingKey>,
    /// `None` without the webhook.
    pub trust: Option<Trust>,
    pub defaults: Defaults,
    pub stopping: CancellationToken,
}

impl Replica {
    /// Leads whenever it has the Lease or, with none, always.
    pub async fn contend(&self, mut election: Option<&mut Election>, controller: &Controller) {
        // A replica that cannot see the cluster must not keep the Lease from one that can.
        self.cluster.all_watches().wait_until(Synced::is_usable).await;
        loop {
            let lead = Box::pin(self.lead(controller));
            match &mut election {
                Some(election) => election.lead(lead).await,
                None => lead.await,
            }
            self.metrics.set_leader(false);
        }
    }

    /// Everything that writes. It runs until it is dropped.
    async fn lead(&self, controller: &Controller) {
        self.metrics.set_leader(true);
        let trust = futures::future::OptionFuture::from(self.trust.as_ref().map(Trust::keep));
        tokio::join!(self.key.keep(|| random().map(HashingKey), |_| Ok(None)), trust, controller.run());
    }

    /// `None` unless the group is followed.
    fn sample(&self, group: &Group) -> Option<Sample> {
        let (policy, now) = (group.policy(&self.defaults)?, Timestamp::now());
        let (state, since) = match (State::of(group, now), self.metrics.unwritten(group.id())) {
            ((State::Current | State::MayBeStale, _), Some(unwritten)) | (_, Some(unwritten @ (State::Failing, _))) => {
                unwritten
            }
            ((State::Current, _), _) => self.cluster.snapshots.state(&group.id().namespace, &policy.pins),
            (recorded, _) => recorded,
        };
        Some(Sample::of(group, state, since, now))
    }
}

impl endpoints::Observed for Replica {
    fn metrics(&self) -> String {
        let groups =
            self.cluster.workloads.groups().filter(|group| self.cluster.namespaces.in_scope(&group.id().namespace));
        let samples = groups.filter_map(|group| self.sample(&group));
        self.metrics.encode(samples, self.trust.as_ref().and_then(|trust| trust.serving.expires()))
    }

    fn readiness(&self) -> Result<(), &'static str> {
        if self.stopping.is_cancelled() {
            Err("stopping")
        } else if !self.cluster.all_watches().is_usable() {
            Err("listing workloads, ConfigMaps and Secrets")
        } else if self.key.get().is_none() {
            Err("waiting for the leader to create the Secret restamp-key")
        } else {
            self.trust.as_ref().map_or(Ok(()), |trust| trust.readiness(Timestamp::now()))
        }
    }
}
