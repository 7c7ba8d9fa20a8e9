//! The requests behind a rerun. The cache leaves out the Jobs that a CronJob owns.

use serde_json::Value;

use super::{api::Api, collection::Query, error::Result, path::Resource};
use crate::model::{
    delivery::rerun,
    workload::{Workload, WorkloadId, kind::JOB},
};

pub async fn create(api: &Api, id: &WorkloadId, job: &Value) -> Result<()> {
    api.for_admission().create(Resource::workload(&JOB).within(Some(&id.namespace)), job).await.map(drop)
}

/// Whether a run of this CronJob is unfinished. Its status lists only the scheduled ones.
pub async fn is_any_running(api: &Api, cron_job: &Workload) -> Result<bool> {
    let (jobs, mut found) = (Resource::workload(&JOB).within(Some(&cron_job.id.namespace)), false);
    api.list(jobs, Query::default(), |job| found |= rerun::is_running_for(job, &cron_job.uid)).await?;
    Ok(found)
}
