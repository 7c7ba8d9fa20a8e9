//! A live look for everything in a namespace that names a snapshot.

use std::collections::HashSet;

use serde_json::Value;

use super::{api::Api, collection::Query, error::Result, path::Resource};
use crate::model::{
    annotation::RECORD,
    json::Lenient,
    pin::User,
    record::Stored,
    source::SourceRef,
    workload::{
        Kind, Revision,
        kind::{DAEMON_SET, REPLICA_SET, STATEFUL_SET},
    },
};

/// The snapshots that are named, by what names them.
#[derive(Debug, Default)]
pub struct Named {
    pub by_templates: HashSet<SourceRef>,
    /// By those that a controller owns, and by a record as its last good config.
    pub by_revisions: HashSet<SourceRef>,
    pub by_pods: HashSet<SourceRef>,
}

/// Where workloads of these kinds keep their revisions.
pub fn revision_resources(kinds: &[&'static Kind]) -> Vec<Resource> {
    let has_controller_revisions = [&STATEFUL_SET, &DAEMON_SET].iter().any(|kind| kinds.contains(kind));
    [Resource::workload(&REPLICA_SET)]
        .into_iter()
        .chain(has_controller_revisions.then_some(Resource::CONTROLLER_REVISIONS))
        .collect()
}

pub async fn look(api: &Api, namespace: &str, kinds: &[&'static Kind]) -> Result<Named> {
    look_for(api, namespace, kinds, |_| true).await
}

/// Keeps only the names that matter, since one pod can have thousands.
///
/// A name goes from a template to a revision to a pod, so lists in that order cannot miss one that is on its way.
/// They go by no label, since a copy of a pod may have none.
pub async fn look_for(
    api: &Api,
    namespace: &str,
    kinds: &[&'static Kind],
    matters: impl Fn(&SourceRef) -> bool,
) -> Result<Named> {
    let (mut named, within) = (Named::default(), Some(namespace));
    let add =
        |set: &mut HashSet<_>, template: &Value| set.extend(User::of_template(template).snapshots().filter(&matters));
    let good_snapshots = |object: &Value| -> Vec<_> {
        Stored::parse(object.annotation(RECORD)).good_snapshots().into_iter().filter(&matters).collect()
    };
    for kind in kinds.iter().filter(|kind| kind.can_pin() && ***kind != REPLICA_SET) {
        let add = |object: &Value| {
            add(&mut named.by_templates, object.at(kind.template));
            named.by_revisions.extend(good_snapshots(object));
        };
        api.list_kind(kind, within, add).await?;
    }
    for resource in revision_resources(kinds) {
        let add = |object: &Value| {
            let set = if object.has_controller() { &mut named.by_revisions } else { &mut named.by_templates };
            add(set, Revision::template_in(object));
            // It may be the target of a `workloadRef`.
            if !object.has_controller() {
                named.by_revisions.extend(good_snapshots(object));
            }
        };
        api.list(resource.within(within), Query::default(), add).await?;
    }
    api.list(Resource::PODS.within(within), Query::default(), |pod: &Value| add(&mut named.by_pods, pod)).await?;
    Ok(named)
}
