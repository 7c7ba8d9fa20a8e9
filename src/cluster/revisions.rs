//! The two questions that take a look at a workload's revisions. Both are rare.

use jiff::Timestamp;

use super::api::{Api, Path, Query, Resource, Result};
use crate::model::{group::Group, json::Lenient, kind::REPLICA_SET, template};

/// When the group's newest revision was made.
pub async fn newest(api: &Api, group: &Group) -> Result<Option<Timestamp>> {
    let id = &group.holder.id;
    let Some(revisions) = id.kind.revisions else { return Ok(None) };
    let Some(object) = api.get(Path::of(id)).await? else { return Ok(None) };
    let labels = object.at(id.kind.template).pairs("metadata.labels").map(|(key, value)| format!("{key}={value}"));
    let labels = labels.collect::<Vec<_>>().join(",");

    let mut newest = None;
    let revisions = Resource::new("apps/v1", revisions).within(Some(&id.namespace));
    api.list(revisions, Query { labels: Some(&labels), ..Query::METADATA }, |revision| {
        let mut owners = revision.items("metadata.ownerReferences").iter().filter_map(|owner| owner.text("uid"));
        if owners.any(|uid| group.members().any(|member| member.uid == uid)) {
            newest = newest.max(revision.text("metadata.creationTimestamp").and_then(|time| time.parse().ok()));
        }
    })
    .await?;
    Ok(newest)
}

/// Whether every aborted revision in the group differs from the stable one in the stamp alone.
pub async fn aborts_are_config_only(api: &Api, group: &Group) -> Result<bool> {
    for rollout in group.rollouts() {
        let Some(abort) = &rollout.status.abort else { continue };
        let [stable, aborted] = [&abort.stable, &abort.aborted]
            .map(|hash| rollout.id.sibling(&REPLICA_SET, &format!("{}-{hash}", rollout.id.name)));
        match (api.get(Path::of(&stable)).await?, api.get(Path::of(&aborted)).await?) {
            (Some(stable), Some(aborted)) if template::differ_in_stamp_alone(&stable, &aborted) => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}
