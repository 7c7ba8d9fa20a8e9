//! Reruns: one Job for each change, for the CronJobs and Jobs that ask for it.

use jiff::Timestamp;

use super::{Term, memory::Memory, reconcile::Judged};
use crate::{
    cluster::api::{Path, Query, Resource, Result},
    model::{
        kind::JOB,
        marks::{Marks, Replacing},
        notice::Notice,
        rerun,
        workload::Workload,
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
        let (api, holder) = (&self.cluster.api, &judged.group.holder);
        let note = Replacing::new(&holder.marks, judged.decision.hash);
        let job = holder.id.sibling(&JOB, &rerun::name(holder, note));
        let is_inherited = holder.marks.replacing == Some(note.to_string()) && memory.rerunning != Some(note);

        memory.rerunning = Some(note).filter(|_| !is_inherited);
        let noted = self.write(holder, &Marks { replacing: Some(note.to_string()), ..holder.marks.clone() }).await?;
        if is_inherited {
            // An earlier try got this far. Its Job may have run and been cleaned up since.
            if api.get(Path::of(&job)).await?.is_none() {
                let message = format!(
                    "restamp stopped while starting {job}, which is not there; if it never ran, start it by hand"
                );
                self.events.publish([holder], &Notice::warning("MayBeStale", message));
            }
        } else if self.shadows.is_none()
            && let Some(original) = api.get(Path::of(&holder.id)).await?
        {
            let jobs = Resource::workload(&JOB).within(Some(&job.namespace));
            if let Err(error) = api.create(jobs, &rerun::job(&holder.id, &original, &job.name)).await
                && api.get(Path::of(&job)).await?.is_none()
            {
                // Nothing has begun after all, so the next try goes through every hold again.
                self.write(&noted, &Marks { replacing: None, ..noted.marks.clone() }).await?;
                return Err(error);
            }
            memory.rerunning = None;
        }
        self.write(
            &noted,
            &judged.decision.in_place(&Marks { replacing: None, ..noted.marks.clone() }, Timestamp::now()),
        )
        .await
    }
}
