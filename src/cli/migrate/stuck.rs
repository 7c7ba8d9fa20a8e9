//! Releasing what Reloader or Wave has left stuck.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::finding::Finding;
use crate::{
    cli::finder::Finder,
    cluster::client::{Path, Query, Resource},
    model::{group::Member, json::Lenient},
};

const CONFLICT_RETRIES: usize = 3;

/// Their markers stay: removing one is a rollout.
pub async fn release(finder: &Finder, member: &Member, finding: &Finding) -> anyhow::Result<()> {
    let (api, path) = (&finder.api, Path::of(member.id()));
    // Without this, deleting the workload would delete its sources with it.
    for resource in [Resource::CONFIG_MAPS, Resource::SECRETS].into_iter().filter(|_| finding.owns_sources) {
        let (namespace, mut tied) = (&*member.id().namespace, BTreeSet::new());
        let note = |source: &Value| {
            let index = source
                .items("metadata.ownerReferences")
                .iter()
                .position(|owner| owner.text("uid") == Some(&member.workload.uid));
            tied.extend(source.text("metadata.name").map(str::to_owned).zip(index));
        };
        api.list(resource.within(Some(namespace)), Query::METADATA, note).await?;
        for (name, index) in tied {
            let owner = format!("/metadata/ownerReferences/{index}");
            let removal = json!([{"op": "test", "path": format!("{owner}/uid"), "value": member.workload.uid}, {"op": "remove", "path": owner}]);
            api.patch(resource.object(namespace, &name), serde_json::from_value(removal)?).await?;
        }
    }
    // The patch fits one version of the workload, and its controller or restamp may have written another since.
    let mut released = api.merge(path, &finding.release).await;
    for _ in 0..CONFLICT_RETRIES {
        if !released.as_ref().is_err_and(|error| error.code() == Some(409)) {
            break;
        }
        let object: Option<Value> = api.get(path).await?;
        let Some(latest) = object.and_then(|object| Finding::of(member, &object, &finder.dialect)) else {
            return Ok(());
        };
        released = api.merge(path, &latest.release).await;
    }
    released?;
    Ok(())
}
