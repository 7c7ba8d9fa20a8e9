//! The questions that take a look at a workload's revisions. No watch covers those.

use serde_json::Value;

use super::{
    api::Api,
    collection::{Query, label_selector},
    error::Result,
    path::{Path, Resource},
};
use crate::model::{
    decide::Orphan,
    group::Group,
    json::Lenient,
    report::Revisions,
    workload::{WorkloadId, kind::REPLICA_SET, template},
};

pub async fn of(api: &Api, group: &Group) -> Result<Revisions> {
    let (id, mut revisions) = (group.id(), Revisions::default());
    let labels = match api.get::<Value>(Path::of(id)).await? {
        None => return Ok(revisions),
        Some(object) if id.kind.revisions.is_none() => return Ok(Revisions::of_kind_with_none(&object)),
        Some(object) => labels(object.at(id.kind.template)),
    };
    each(api, id, Query { labels: Some(&labels), ..Query::METADATA }, |revision| revisions.add(group, revision))
        .await?;
    Ok(revisions)
}

/// Of the revisions that nothing owns and that a new workload with `template` will adopt, the one in use.
pub async fn orphan(api: &Api, id: &WorkloadId, template: &Value) -> Result<Option<Orphan>> {
    let (labels, mut in_use) = (labels(template), None);
    let query = Query { labels: Some(&labels), ..Query::default() };
    each(api, id, query, |revision| Orphan::consider(&mut in_use, revision)).await?;
    Ok(in_use)
}

/// The selector for the revisions of a template.
fn labels(template: &Value) -> String {
    label_selector(template.pairs("metadata.labels"))
}

async fn each(api: &Api, id: &WorkloadId, query: Query<'_>, each: impl FnMut(&Value)) -> Result<()> {
    let Some(revisions) = id.kind.revisions else { return Ok(()) };
    api.list(Resource::new("apps/v1", revisions).within(Some(&id.namespace)), query, each).await
}

/// Whether every aborted revision in the group differs from the stable one in the stamp alone.
pub async fn aborts_are_config_only(api: &Api, group: &Group) -> Result<bool> {
    for rollout in group.rollouts() {
        let Some(abort) = &rollout.status().abort else { continue };
        let [stable, aborted] = [&abort.stable, &abort.aborted]
            .map(|hash| rollout.id().sibling(&REPLICA_SET, &format!("{}-{hash}", rollout.id().name)));
        match (api.get::<Value>(Path::of(&stable)).await?, api.get::<Value>(Path::of(&aborted)).await?) {
            (Some(stable), Some(aborted)) if template::differ_in_stamp_alone(&stable, &aborted) => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}
