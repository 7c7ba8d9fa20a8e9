//! Counting a group's pods. No watch covers those.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    api::Api,
    collection::Query,
    error::Result,
    path::{Path, Resource},
};
use crate::model::{decide::Census, group::Group, json::Lenient};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// `None` if the group has no selector that names labels. Expressions are left out: a pod too many can only
/// keep a restart due.
pub async fn count(api: &Api, group: &Group, mut census: Box<Census>) -> Result<Option<Box<Census>>> {
    let mut selectors = BTreeSet::new();
    for member in group.members() {
        let object: Value = api.get(Path::of(member.id())).await?.unwrap_or_default();
        // A DeploymentConfig's selector is a plain map.
        let labels = object.pairs("spec.selector.matchLabels").chain(object.pairs("spec.selector"));
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        // A Rollout may go by its target's selector, and a PodTemplate has none.
        if !labels.is_empty() {
            selectors.insert(labels.join(","));
        } else if !object.at("spec.selector").is_null() {
            return Ok(None);
        }
    }
    for labels in &selectors {
        let query = Query { labels: Some(labels), fields: Some(UNFINISHED), ..Query::METADATA };
        api.list(Resource::PODS.within(Some(&group.id().namespace)), query, |pod| census.add(pod)).await?;
    }
    Ok((!selectors.is_empty()).then_some(census))
}
