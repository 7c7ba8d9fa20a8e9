//! Reruns: one Job for each change, for the CronJobs and Jobs that ask for it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Term, memory::Memory, reconcile::Judged};
use crate::{
    cluster::client::{Path, Query, Resource, Result},
    model::{
        kind::JOB,
        marks::{Marks, Replacing},
        notice::Notice,
        rerun,
        workload::{Workload, WorkloadId},
    },
};

impl Term<'_> {
    /// Whether a run of this CronJob is unfinished. Its status lists only the scheduled ones.
    pub(super) async fn has_running_job(&self, cron_job: &Workload) -> Result<bool> {
        let mut found = false;
        let jobs = Resource::workload(&JOB).within(Some(&cron_job.id.namespace));
        self.cluster.api.list(jobs, Query::default(), |job| found |= rerun::is_running_for(job, &cron_job.uid)).await?;
        Ok(found)
    }

    /// Notes the rerun, creates the Job, and moves the record.
    pub(super) async fn rerun(&self, judged: &Judged<'_>, memory: &mut Memory) -> Result<Workload> {
        let holder = &judged.group.holder;
        let note = Replacing::new(&holder.marks, judged.decision.hash);
        let job = holder.id.sibling(&JOB, &rerun::name(holder, note));
        // An earlier try got as far as the note. Its Job may have run and been cleaned up since.
        let may_have_run = holder.marks.replacing == Some(note.to_string()) && memory.rerunning != Some(note);

        memory.rerunning = (!may_have_run).then_some(note);
        let noted = self.write(holder, &Marks { replacing: Some(note.to_string()), ..holder.marks.clone() }).await?;
        if may_have_run {
            self.warn_if_absent(holder, &job).await?;
        } else if self.shadows.is_none() {
            self.start_job(&noted, &job).await?;
            memory.rerunning = None;
        }
        self.write(&noted, &judged.decision.in_place(&without_note(&noted), Timestamp::now())).await
    }

    async fn start_job(&self, noted: &Workload, job: &WorkloadId) -> Result<()> {
        let api = &self.cluster.api;
        let Some(original) = api.get(Path::of(&noted.id)).await? else { return Ok(()) };
        let jobs = Resource::workload(&JOB).within(Some(&job.namespace));
        if let Err(error) = api.create(jobs, &rerun::job(&noted.id, &original, &job.name)).await
            && api.get::<serde_json::Value>(Path::of(job)).await?.is_none()
        {
            // Nothing has begun after all, so the next try goes through every hold again.
            self.write(noted, &without_note(noted)).await?;
            return Err(error);
        }
        Ok(())
    }

    async fn warn_if_absent(&self, holder: &Arc<Workload>, job: &WorkloadId) -> Result<()> {
        if self.cluster.api.get::<serde_json::Value>(Path::of(job)).await?.is_none() {
            let message =
                format!("restamp stopped while starting {job}, which is not there; if it never ran, start it by hand");
            self.events.publish([holder], &Notice::warning("MayBeStale", message));
        }
        Ok(())
    }
}

fn without_note(workload: &Workload) -> Marks {
    Marks { replacing: None, ..workload.marks.clone() }
}
