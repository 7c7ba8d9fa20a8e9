//! Listing and evicting pods, and looking at their nodes.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use serde_json::{Value, json};

use super::{
    api::Api,
    collection::{Query, label_selector},
    error::Result,
    path::{Path, Resource},
};
use crate::model::{
    group::Group,
    json::Lenient,
    workload::{Owner, Pod, ReplicaSets, kind::REPLICA_SET, symptom},
};

pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// Of one group. It bounds what a visit holds, and the size of an eviction in the record.
const MAX_PODS: usize = 10_000;

/// Hands over each pod that has not finished, with its whole object.
pub async fn each(
    api: &Api,
    namespace: Option<&str>,
    labels: Option<&str>,
    mut each: impl FnMut(Pod, &Value),
) -> Result<()> {
    let (mut replica_sets, query) = (ReplicaSets::default(), Query { labels, ..Query::METADATA });
    api.list(Resource::workload(&REPLICA_SET).within(namespace), query, |it| replica_sets.add(it)).await?;
    let query = Query { labels, fields: Some(UNFINISHED), metadata_only: false };
    api.list(Resource::PODS.within(namespace), query, |pod| each(Pod::of(pod, &replica_sets), pod)).await
}

/// Label selectors that find the group's pods, and maybe others.
pub async fn selectors(api: &Api, group: &Group) -> Result<BTreeSet<String>> {
    let mut selectors = BTreeSet::new();
    for member in group.members() {
        let object: Value = api.get(Path::of(member.id())).await?.unwrap_or_default();
        // A Rollout may go by its target's selector, and a PodTemplate has none.
        if group.referrers.is_empty() || !object.at("spec.selector").is_null() {
            // A DeploymentConfig's is a plain map. Expressions are left out, since owners decide anyway.
            selectors
                .insert(label_selector(object.pairs("spec.selector.matchLabels").chain(object.pairs("spec.selector"))));
        }
    }
    Ok(selectors)
}

/// The pods that the group owns. `None` if there are too many, or if its kind owns them in a way that restamp
/// cannot follow.
pub async fn of(api: &Api, group: &Group, selectors: &BTreeSet<String>) -> Result<Option<Vec<Pod>>> {
    let owners: Vec<_> = group.members().flat_map(|member| Owner::all(&member.workload)).map(Some).collect();
    let (mut pods, mut uids) = (Vec::new(), BTreeSet::new());
    for labels in selectors {
        let keep = |pod: Pod, _: &Value| {
            if owners.contains(&pod.owner) && pods.len() <= MAX_PODS && uids.insert(pod.uid.clone()) {
                pods.push(pod);
            }
        };
        each(api, Some(&group.id().namespace), Some(labels), keep).await?;
    }
    Ok((pods.len() <= MAX_PODS && group.accounts_for(&pods)).then_some(pods))
}

/// Those of the nodes with these names that are gone, or not ready. Without the right to read them, restamp goes
/// by the pods alone.
pub async fn unready_nodes(api: &Api, names: Vec<String>) -> Result<BTreeSet<String>> {
    let mut unready = BTreeSet::new();
    for name in names {
        match api.get::<Value>(Resource::NODES.within(None).named(&name)).await {
            Err(error) if error.is_forbidden() => break,
            node => unready.extend((!node?.is_some_and(|node| symptom::is_node_ready(&node))).then_some(name)),
        }
    }
    Ok(unready)
}

/// The API server honours disruption budgets, and spares a namesake. A condition on the pod's version would fail only
/// after the budget had been charged, which then stays spent for two minutes.
pub async fn evict(api: &Api, namespace: &str, pod: &Pod) -> Result<()> {
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    api.for_admission().post("evict", Resource::PODS.object(namespace, &pod.name), "eviction", &eviction).await
}

pub async fn may_evict(api: &Api, namespace: &str) -> Result<bool> {
    let [namespace, verb, resource, subresource] =
        [namespace, "create", "pods", "eviction"].map(|it| Some(it.to_owned()));
    let resource_attributes = Some(ResourceAttributes { namespace, verb, resource, subresource, ..Default::default() });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    Ok(api.create(Resource::ACCESS_REVIEWS.within(None), &review).await?.status.is_some_and(|status| status.allowed))
}
