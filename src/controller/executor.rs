//! Applying a visit's effects. Every write that the controller makes to a user's object is here.

use std::sync::Arc;

use futures::{FutureExt as _, future::LocalBoxFuture};

use crate::{
    cluster::{
        Cluster,
        client::{Path, Result, jobs},
    },
    model::{
        delivery::{Effect, rerun},
        group::{Group, Member},
        record::Marks,
        report::Notice,
        visit::Fact,
        workload::WorkloadId,
    },
};

pub trait Executor {
    fn apply(&self, effect: Effect) -> LocalBoxFuture<'_, Result<Fact>>;

    /// A workload's group, with the marks that earlier effects have left on it.
    fn group(&self, id: &WorkloadId) -> Option<Group>;

    /// What to tell people, for a notice that takes the effects to be real.
    fn reword(&self, notice: Notice) -> Notice {
        notice
    }
}

/// Writes to the cluster.
pub struct Live(pub Arc<Cluster>);

impl Executor for Live {
    fn apply(&self, effect: Effect) -> LocalBoxFuture<'_, Result<Fact>> {
        async move {
            match effect {
                Effect::Mark { member, marks } => self.mark(member, &marks).await.map(Fact::Marked),
                Effect::CreateJob { job, original, if_refused } => self.create_job(&job, original, &if_refused).await,
            }
        }
        .boxed_local()
    }

    fn group(&self, id: &WorkloadId) -> Option<Group> {
        self.0.workloads.group(id)
    }
}

impl Live {
    async fn mark(&self, member: Arc<Member>, marks: &Marks) -> Result<Arc<Member>> {
        let reply = self.0.api.patch(Path::of(member.id()), member.patch_to(marks)).await?;
        Ok(self.0.member(member.id(), &reply).unwrap_or(member))
    }

    async fn create_job(&self, job: &WorkloadId, original: Arc<Member>, if_refused: &Marks) -> Result<Fact> {
        let api = &self.0.api;
        // If the original has been deleted, the next effect fails.
        if let Some(object) = api.get(Path::of(original.id())).await?
            && let Err(error) = jobs::create(api, job, &rerun::job(original.id(), &object, &job.name)).await
            && !jobs::exists(api, job).await?
        {
            self.mark(original, if_refused).await?;
            return Err(error);
        }
        Ok(Fact::JobCreated)
    }
}
