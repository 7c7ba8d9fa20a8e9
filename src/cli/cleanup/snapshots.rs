//! Deleting the snapshots that no pod and no template needs.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    cli::{finder::Finder, forbidden::Forbidden, output::print},
    cluster::client::{Query, Resource, snapshot_users},
    model::{
        annotation::SNAPSHOT,
        json::Lenient,
        source::{SourceKind, SourceRef, is_snapshot_name},
    },
};

#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    /// `None` for all, as is `only`.
    pub namespace: Option<&'a str>,
    pub only: Option<SourceKind>,
    pub dry_run: bool,
}

/// Returns how many there were. One that only an old revision names goes, since no pod would be pointed at it.
pub async fn clean(
    finder: &Finder,
    Sweep { namespace, only, dry_run }: Sweep<'_>,
    forbidden: &mut Forbidden,
) -> anyhow::Result<usize> {
    let (api, labels, mut found) = (&finder.api, format!("{SNAPSHOT}=true"), BTreeMap::<_, Vec<_>>::new());
    for kind in SourceKind::CORE.into_iter().filter(|kind| only.is_none_or(|only| only == *kind)) {
        let add = |object: &Value| {
            let snapshot = object
                .text("metadata.name")
                .filter(|name| is_snapshot_name(name))
                .and_then(|name| SourceRef::new(kind, name));
            found.entry(object.text("metadata.namespace").unwrap_or_default().to_owned()).or_default().extend(snapshot);
        };
        let (resource, query) = (Resource::source(kind), Query { labels: Some(&labels), ..Query::METADATA });
        forbidden.allow(resource, api.list(resource.within(namespace), query, add).await)?;
    }
    for (namespace, snapshots) in &found {
        let named = forbidden
            .allow("all that may use a snapshot", snapshot_users::look(api, namespace, &finder.kinds).await)?;
        for snapshot in snapshots {
            let outcome = match &named {
                None => format!("left {snapshot} in {namespace}: there is no telling what needs it"),
                Some(named) if named.by_pods.contains(snapshot) => {
                    format!("left {snapshot} in {namespace}: a pod needs it")
                }
                Some(named) if named.by_templates.contains(snapshot) => {
                    format!("left {snapshot} in {namespace}: a template names it")
                }
                Some(_) if dry_run => format!("would delete {snapshot} in {namespace}"),
                Some(_) => {
                    api.delete(Resource::source(snapshot.kind).object(namespace, snapshot.name())).await?;
                    format!("deleted {snapshot} in {namespace}")
                }
            };
            print(outcome)?;
        }
    }
    Ok(found.values().map(Vec::len).sum())
}
