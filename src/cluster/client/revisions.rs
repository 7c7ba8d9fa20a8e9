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
    group::{Group, Member, Trail},
    json::Lenient,
    report::Revisions,
    workload::{Revision, WorkloadId, kind::REPLICA_SET, template},
};

const MAX_CANDIDATES: usize = 4;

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

/// The group's own, oldest first.
pub async fn all(api: &Api, group: &Group) -> Result<Vec<Revision>> {
    gather(api, group, None, |_| {}).await
}

pub async fn trail(api: &Api, group: &Group) -> Result<Trail> {
    let mut trail = Trail::default();
    each(api, group.id(), Query::default(), |revision| trail.add(group.members().map(|it| &**it), revision)).await?;
    Ok(trail)
}

/// The newest of them, and a few that `template` may be an undo to. Each is a whole template, so no more are held.
pub async fn like(api: &Api, group: &Group, template: &Value, stored: &Value) -> Result<Vec<Revision>> {
    let trim = |revisions: &mut Vec<Revision>| {
        let newest = revisions.pop();
        let likeness = |it: &Revision| (it.has_marks_of(template) && !it.has_marks_of(stored), it.is_like(template));
        revisions.retain(|revision| likeness(revision) != (false, false));
        revisions.sort_by_cached_key(|revision| (likeness(revision), revision.has_ready_pods, revision.number));
        revisions.drain(..revisions.len().saturating_sub(MAX_CANDIDATES));
        revisions.extend(newest);
    };
    // Argo Rollouts' undo sends labels that its controller has put on the pods, and that no ReplicaSet has itself.
    let shared = template::own_labels(template).filter(|(key, value)| stored.label(key) == Some(value));
    gather(api, group, Some(&label_selector(shared)), trim).await
}

async fn gather(
    api: &Api,
    group: &Group,
    labels: Option<&str>,
    trim: impl Fn(&mut Vec<Revision>),
) -> Result<Vec<Revision>> {
    let mut revisions = Vec::new();
    let add = |object: &Value| {
        if let Some(revision) = Some(Revision::of(object)).filter(|revision| group.owns(revision)) {
            revisions.push(revision);
            revisions.sort_by_key(|revision| revision.number);
            trim(&mut revisions);
        }
    };
    each(api, group.id(), Query { labels, ..Query::default() }, add).await?;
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

/// The stable revision of a Rollout, if its canary differs from that in restamp's marks alone.
pub async fn stable_behind_config_canary(api: &Api, rollout: &Member) -> Result<Option<Revision>> {
    let Some(canary) = &rollout.status().canary else { return Ok(None) };
    let read = async |hash| {
        let id = rollout.id().sibling(&REPLICA_SET, &format!("{}-{hash}", rollout.id().name));
        Ok(api.get::<Value>(Path::of(&id)).await?.as_ref().map(Revision::of))
    };
    let (stable, newest) = (read(&canary.stable).await?, read(&canary.newest).await?);
    Ok(stable.filter(|stable| newest.is_some_and(|newest| stable.is_like(&newest.template))))
}
