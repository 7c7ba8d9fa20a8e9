//! What keeps Argo CD from reporting snapshots as orphaned resources. They belong to no Application.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    cli::output::Format,
    model::{group::Group, policy::Policy, source::SourceKind},
};

const SNAPSHOT_NAMES: &str = "restamp-*";

/// A merge patch for an `AppProject`, with its comments. `None` if nothing is pinned.
pub fn exception<'a>(followed: impl Iterator<Item = (&'a Group, Policy)>) -> anyhow::Result<Option<String>> {
    let mut kinds = BTreeSet::new();
    for (group, policy) in followed {
        kinds.extend(policy.asks_for_pins().then_some(SourceKind::ConfigMap));
        kinds.extend(group.holder.marks.pins.read().sources().map(|source| source.kind));
    }
    if kinds.is_empty() {
        return Ok(None);
    }
    let ignored: Vec<_> = kinds.into_iter().map(rule).collect();
    Ok(Some(format!(
        "# Merge this into the AppProject, keeping what its lists already hold.\n\
         # - the snapshots of pinned config belong to no Application\n\
         # Skip it if the project has no spec.orphanedResources, since adding that turns the monitoring on.\n{}",
        Format::Yaml.render(&json!({"spec": {"orphanedResources": {"ignore": ignored}}}))?
    )))
}

/// With no group, it matches the core group alone.
fn rule(kind: SourceKind) -> Value {
    json!({"kind": if kind == SourceKind::Secret { "Secret" } else { "ConfigMap" }, "name": SNAPSHOT_NAMES})
}
