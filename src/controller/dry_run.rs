//! `--dry-run`: an executor that keeps the marks in memory, and creates nothing.

use std::{collections::HashMap, future, sync::Arc};

use futures::{FutureExt as _, future::LocalBoxFuture};
use parking_lot::Mutex;

use super::{executor::Executor, queue::Queue};
use crate::{
    cluster::{Cluster, client::Result},
    model::{
        delivery::Effect,
        group::{Group, Member},
        pin::Taken,
        record::Marks,
        report::Notice,
        visit::Fact,
        workload::WorkloadId,
    },
};

pub struct DryRun {
    cluster: Arc<Cluster>,
    queue: Arc<Queue>,
    /// With the uid of the object that they are for.
    marks: Mutex<HashMap<WorkloadId, (String, Marks)>>,
}

impl DryRun {
    pub fn new(cluster: Arc<Cluster>, queue: Arc<Queue>) -> Self {
        Self { cluster, queue, marks: Mutex::default() }
    }
}

impl Executor for DryRun {
    fn apply(&self, effect: Effect) -> LocalBoxFuture<'_, Result<Fact>> {
        let fact = match effect {
            Effect::Mark { member, marks } => {
                self.marks.lock().insert(member.id().clone(), (member.workload.uid.clone(), marks.clone()));
                // A real write would come back through the watch.
                self.queue.push(member.id());
                Fact::Marked(member.with_marks(marks).into())
            }
            Effect::CreateJob { .. } => Fact::JobCreated,
            Effect::Evict { .. } => Fact::Evicted,
            Effect::TakeSnapshots { .. } => Fact::Snapshots(Taken::default()),
        };
        future::ready(Ok(fact)).boxed_local()
    }

    fn try_out(&self, member: Arc<Member>, marks: Marks) -> LocalBoxFuture<'_, Result<Arc<Member>>> {
        future::ready(Ok(member.with_marks(marks).into())).boxed_local()
    }

    fn may_evict(&self, _: Arc<str>) -> LocalBoxFuture<'_, Result<bool>> {
        future::ready(Ok(true)).boxed_local()
    }

    /// The marks of a real restamp that runs beside this one are hidden: its key is another.
    fn group(&self, id: &WorkloadId) -> Option<Group> {
        let Some(group) = self.cluster.workloads.group(id) else {
            self.marks.lock().remove(id);
            return None;
        };
        let marks = self.marks.lock();
        let overlay = |member: &Arc<Member>| {
            let own = marks.get(member.id()).filter(|(uid, _)| *uid == member.workload.uid);
            Arc::new(member.with_marks(own.map_or_else(|| member.marks.opted_out(), |(_, marks)| marks.clone())))
        };
        Some(Group::new(overlay(&group.holder), group.referrers.iter().map(overlay)))
    }

    fn reword(&self, notice: Notice) -> Notice {
        match notice {
            Notice::Restarted { change, .. } | Notice::Strays { change, .. } => Notice::WouldRestart { change },
            notice => notice,
        }
    }
}
