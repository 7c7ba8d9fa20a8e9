//! The obstacles to a restart that take a look at a group's own revisions and Jobs.

use super::{api::Api, error::Result, jobs, revisions};
use crate::model::{group::Group, schedule::Obstacles};

/// With no freeze, and no source missing. Most groups take no request.
pub async fn of(api: &Api, group: &Group) -> Result<Obstacles> {
    let (holder, mut aborts_are_config_only, mut stable) = (&group.holder.workload, true, Vec::new());
    for rollout in group.rollouts().filter(|it| it.status().is_aborted || group.holder.marks.pins.are_there()) {
        let found = revisions::stable_behind_config_canary(api, rollout).await?;
        aborts_are_config_only &= found.is_some() || !rollout.status().is_aborted;
        stable.extend(found);
    }
    let has_running_job = holder.status.runs_alone && jobs::is_any_running(api, holder).await?;
    Ok(Obstacles { aborts_are_config_only, stable, has_running_job, ..Obstacles::default() })
}
