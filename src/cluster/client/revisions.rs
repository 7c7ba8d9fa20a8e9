//! The questions that take a look at a workload's revisions.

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
    workload::{Revision, WorkloadId, kind::REPLICA_SET, template},
};

/// Of one group. It bounds what an admission holds.
const MAX_RETAINED: usize = 100;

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

/// The group's own, oldest first. With `like`, only those that have the labels of that template.
pub async fn retained(api: &Api, group: &Group, like: Option<&Value>) -> Result<Vec<Revision>> {
    let (labels, mut revisions) = (like.map(labels), Vec::new());
    let keep = |object: &Value| {
        revisions.extend(Some(Revision::of(object)).filter(|revision| group.owns(revision)));
        revisions.sort_by_key(|revision| revision.number);
        revisions.drain(..revisions.len().saturating_sub(MAX_RETAINED));
    };
    each(api, group.id(), Query { labels: labels.as_deref(), ..Query::default() }, keep).await?;
    Ok(revisions)
}

/// The selector for the revisions of a template.
fn labels(template: &Value) -> String {
    label_selector(template::own_labels(template))
}

async fn each(api: &Api, id: &WorkloadId, query: Query<'_>, each: impl FnMut(&Value)) -> Result<()> {
    let Some(revisions) = id.kind.revisions else { return Ok(()) };
    api.list(Resource::new("apps/v1", revisions).within(Some(&id.namespace)), query, each).await
}

/// If every aborted revision in the group differs from the stable one in restamp's marks alone: those stable ones.
pub async fn stable_behind_aborts(api: &Api, group: &Group) -> Result<Option<Vec<Revision>>> {
    let mut found = Vec::new();
    for rollout in group.rollouts() {
        let Some(abort) = &rollout.status().abort else { continue };
        let [stable, aborted] = [&abort.stable, &abort.aborted]
            .map(|hash| rollout.id().sibling(&REPLICA_SET, &format!("{}-{hash}", rollout.id().name)));
        let read = async |id| Ok(api.get::<Value>(Path::of(id)).await?.as_ref().map(Revision::of));
        match (read(&stable).await?, read(&aborted).await?) {
            (Some(stable), Some(aborted)) if stable.is_like(&aborted.template) => found.push(stable),
            _ => return Ok(None),
        }
    }
    Ok(Some(found))
}
