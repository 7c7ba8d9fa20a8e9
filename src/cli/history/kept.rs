//! Reading the last restart in each revision's copy of the record.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use crate::{
    cli::forbidden::Forbidden,
    cluster::client::{Api, Query, Resource},
    model::{annotation::RECORD, group::Group, json::Lenient, record::Stored, restart::Restart, workload::Revision},
};

/// By the revision's number.
pub async fn of_one(api: &Api, group: &Group, forbidden: &mut Forbidden) -> anyhow::Result<BTreeMap<i64, Restart>> {
    let mut kept = BTreeMap::new();
    let Some(plural) = group.id().kind.revisions else { return Ok(kept) };
    let add = |object: &Value| {
        let revision = Revision::of(object);
        if revision.owner.as_ref() == Some(&group.holder.workload.uid) {
            kept.extend(last_restart_in(object).map(|restart| (revision.number, restart)));
        }
    };
    let revisions = Resource::new("apps/v1", plural);
    let listed = api.list(revisions.within(Some(&group.id().namespace)), Query::default(), add).await;
    forbidden.allow(revisions, listed)?;
    Ok(kept)
}

/// By the uid of the revision's owner. It takes one list of metadata for each kind of revision that the groups have.
pub async fn of_all(
    api: &Api,
    namespace: Option<&str>,
    groups: &[Group],
    forbidden: &mut Forbidden,
) -> anyhow::Result<HashMap<String, Vec<Restart>>> {
    let mut kept = HashMap::<_, Vec<_>>::new();
    for plural in groups.iter().filter_map(|group| group.id().kind.revisions).collect::<BTreeSet<_>>() {
        let add = |object: &Value| {
            if let Some((owner, restart)) = Revision::of(object).owner.zip(last_restart_in(object)) {
                kept.entry(owner).or_default().push(restart);
            }
        };
        let revisions = Resource::new("apps/v1", plural);
        forbidden.allow(revisions, api.list(revisions.within(namespace), Query::METADATA, add).await)?;
    }
    Ok(kept)
}

fn last_restart_in(revision: &Value) -> Option<Restart> {
    Stored::parse(revision.annotation(RECORD)).record()?.restarts.last().cloned()
}
