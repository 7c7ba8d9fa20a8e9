//! Deleting the snapshots that no pod and no template needs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    cli::{finder::Finder, forbidden::Forbidden, output::print},
    cluster::client::{Query, Resource, snapshot_users},
    model::{
        annotation::SNAPSHOT,
        json::Lenient,
        policy::Pinnable,
        source::{SourceKind, SourceRef, is_snapshot_name},
    },
};

#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    /// `None` for all, as is `only`.
    pub namespace: Option<&'a str>,
    pub only: Option<SourceKind>,
    /// What restamp goes on pinning.
    pub pinnable: Pinnable,
    pub dry_run: bool,
}

/// Returns how many there were. One that only an old revision names is the way back while restamp pins its kind.
/// Otherwise it goes, since no pod would be pointed at it.
pub async fn clean(
    finder: &Finder,
    Sweep { namespace, only, pinnable, dry_run }: Sweep<'_>,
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
    let mut kept_for_undo = BTreeSet::new();
    for (namespace, snapshots) in &found {
        let named = forbidden
            .allow("all that may use a snapshot", snapshot_users::look(api, namespace, &finder.kinds).await)?;
        for snapshot in snapshots {
            let outcome = match &named {
                None => {
                    format!("left {snapshot} in {namespace}: you are not allowed to list everything that may use it")
                }
                Some(named) if named.by_pods.contains(snapshot) => {
                    format!("left {snapshot} in {namespace}: a pod needs it")
                }
                Some(named) if named.by_templates.contains(snapshot) => {
                    format!("left {snapshot} in {namespace}: a template names it")
                }
                Some(named) if named.by_revisions.contains(snapshot) && pinnable.includes(snapshot.kind) => {
                    kept_for_undo.insert(snapshot.kind);
                    format!("left {snapshot} in {namespace}: an undo needs it")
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
    for kind in kept_for_undo {
        eprintln!("{}", advice(kind, pinnable));
    }
    Ok(found.values().map(Vec::len).sum())
}

/// How to be rid of the snapshots that were left for an undo.
fn advice(kind: SourceKind, pinnable: Pinnable) -> String {
    let (kinds, flag) = (Resource::source(kind), if kind == SourceKind::Secret { "--pin-secrets" } else { "--pin" });
    let why = if pinnable == Pinnable::Unknown {
        format!(
            "restamp's Lease does not say whether it still pins {kinds}, so the snapshots of retained revisions stay; \
             check --system-namespace, or delete them with kubectl if it runs with {flag}=false"
        )
    } else {
        format!(
            "restamp still pins {kinds}, so the snapshots of retained revisions stay; to delete them, first run it with \
             {flag}=false, or lower the workload's revisionHistoryLimit"
        )
    };
    format!("{why}. After an uninstall, leave out --snapshots-only")
}
