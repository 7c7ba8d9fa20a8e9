//! Applying a visit's effects. Every write that a visit makes to a user's object is here.

use std::sync::Arc;

use futures::{FutureExt as _, future::LocalBoxFuture};

use crate::{
    cluster::{
        Cluster,
        client::{Error, Path, Result, jobs, pods},
        own::OwnSecret,
        snapshots::Mode,
    },
    model::{
        delivery::{Effect, eviction::Refusal, rerun},
        group::{Group, Member},
        record::Marks,
        report::Notice,
        source::HashingKey,
        visit::Fact,
        workload::{Pod, WorkloadId},
    },
};

pub trait Executor {
    fn apply(&self, effect: Effect) -> LocalBoxFuture<'_, Result<Fact>>;

    /// What giving `member` these marks would store.
    fn try_out(&self, member: Arc<Member>, marks: Marks) -> LocalBoxFuture<'_, Result<Arc<Member>>>;

    fn may_evict(&self, namespace: Arc<str>) -> LocalBoxFuture<'_, Result<bool>>;

    /// A workload's group, with the marks that earlier effects have left on it.
    fn group(&self, id: &WorkloadId) -> Option<Group>;

    /// What to tell people, for a notice that takes the effects to be real.
    fn reword(&self, notice: Notice) -> Notice {
        notice
    }
}

/// Writes to the cluster.
pub struct Live {
    pub cluster: Arc<Cluster>,
    pub key: OwnSecret<HashingKey>,
}

impl Executor for Live {
    fn apply(&self, effect: Effect) -> LocalBoxFuture<'_, Result<Fact>> {
        async move {
            match effect {
                Effect::Mark { member, marks } => self.mark(member, &marks).await.map(Fact::Marked),
                Effect::CreateJob { job, original, if_refused } => self.create_job(&job, original, &if_refused).await,
                Effect::Evict { namespace, pods } => self.evict(&namespace, pods).await,
                Effect::TakeSnapshots { namespace, pins } => {
                    let key = self.key.wait().await;
                    self.cluster.snapshots.take(&namespace, &pins, &key, Mode::Create).await.map(Fact::Snapshots)
                }
            }
        }
        .boxed_local()
    }

    fn try_out(&self, member: Arc<Member>, marks: Marks) -> LocalBoxFuture<'_, Result<Arc<Member>>> {
        async move {
            let reply = self.cluster.api.dry_run_patch(Path::of(member.id()), member.patch_to(&marks)).await?;
            Ok(self.cluster.member(member.id(), &reply).unwrap_or(member))
        }
        .boxed_local()
    }

    fn may_evict(&self, namespace: Arc<str>) -> LocalBoxFuture<'_, Result<bool>> {
        async move { pods::may_evict(&self.cluster.api, &namespace).await }.boxed_local()
    }

    fn group(&self, id: &WorkloadId) -> Option<Group> {
        self.cluster.workloads.group(id)
    }
}

impl Live {
    async fn mark(&self, member: Arc<Member>, marks: &Marks) -> Result<Arc<Member>> {
        let reply = self.cluster.api.patch(Path::of(member.id()), member.patch_to(marks)).await?;
        Ok(self.cluster.member(member.id(), &reply).map_or(member, |reply| self.cluster.workloads.share(reply)))
    }

    async fn evict(&self, namespace: &str, pods: Vec<Pod>) -> Result<Fact> {
        for pod in pods {
            match pods::evict(&self.cluster.api, namespace, &pod).await {
                Err(error) if error.is_disruption_budget() => {
                    return Ok(Fact::EvictionRefused(pod.name, Refusal::DisruptionBudget));
                }
                Err(error) if error.is_forbidden() => return Ok(Fact::EvictionRefused(pod.name, Refusal::Forbidden)),
                // A pod that has gone already needs no eviction.
                Err(error) if !error.is_outdated() => return Err(error),
                _ => {}
            }
        }
        Ok(Fact::Evicted)
    }

    async fn create_job(&self, job: &WorkloadId, original: Arc<Member>, if_refused: &Marks) -> Result<Fact> {
        let api = &self.cluster.api;
        // If the original has been deleted, the next effect fails.
        let Some(object) = api.get(Path::of(original.id())).await.map_err(Error::with_nothing_done)? else {
            return Ok(Fact::JobCreated);
        };
        let Err(error) = jobs::create(api, job, &rerun::job(original.id(), &object, &job.name)).await else {
            return Ok(Fact::JobCreated);
        };
        match api.exists(Path::of(job)).await {
            Ok(true) => Ok(Fact::JobCreated),
            Ok(false) => Err(self.mark(original, if_refused).await.err().unwrap_or(error).with_nothing_done()),
            Err(_) => Err(error),
        }
    }
}
