//! What an undo needs and a survey does not keep: whole pod templates, and the revisions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::refusal::Refusal;
use crate::{
    cli::forbidden::Forbidden,
    cluster::client::{Api, Path, Query, Resource},
    model::{
        group::{Group, Member},
        json::Lenient,
        workload::{Revision, WorkloadId},
    },
};

/// More workloads of one kind than this take a list, and not a request each.
const FEW: usize = 4;

#[derive(Default)]
pub struct Material {
    templates: HashMap<WorkloadId, Value>,
    /// By the uid of their owner, oldest first.
    revisions: HashMap<String, Vec<Revision>>,
    forbidden: Forbidden,
}

impl Material {
    pub async fn read(api: &Api, namespace: Option<&str>, groups: &[&Group]) -> anyhow::Result<Self> {
        let mut material = Self::default();
        material.read_templates(api, namespace, groups).await?;
        material.read_revisions(api, namespace, groups).await?;
        Ok(material)
    }

    async fn read_templates(&mut self, api: &Api, namespace: Option<&str>, groups: &[&Group]) -> anyhow::Result<()> {
        let mut by_kind = BTreeMap::<_, HashSet<_>>::new();
        for group in groups {
            by_kind.entry(group.id().kind).or_default().insert(group.id());
        }
        for (kind, wanted) in by_kind {
            let mut keep = |object: &Value| {
                let name = object.text("metadata.namespace").zip(object.text("metadata.name"));
                let id = name.map(|(namespace, name)| WorkloadId::new(kind, namespace, name));
                self.templates
                    .extend(id.filter(|id| wanted.contains(id)).map(|id| (id, object.at(kind.template).clone())));
            };
            if wanted.len() > FEW && Forbidden::ignore(api.list_kind(kind, namespace, &mut keep).await)?.is_some() {
                continue;
            }
            for id in &wanted {
                let read = self.forbidden.allow(Resource::workload(kind), api.get::<Value>(Path::of(id)).await)?;
                read.flatten().iter().for_each(&mut keep);
            }
        }
        Ok(())
    }

    async fn read_revisions(&mut self, api: &Api, namespace: Option<&str>, groups: &[&Group]) -> anyhow::Result<()> {
        let owners: HashSet<_> = groups.iter().flat_map(|it| it.members()).map(|it| &*it.workload.uid).collect();
        for plural in groups.iter().filter_map(|group| group.id().kind.revisions).collect::<BTreeSet<_>>() {
            let keep = |object: &Value| {
                if let Some(owner) = object.controller().and_then(|it| it.text("uid")).filter(|it| owners.contains(it))
                {
                    self.revisions.entry(owner.to_owned()).or_default().push(Revision::of(object));
                }
            };
            let resource = Resource::new("apps/v1", plural);
            let listed = api.list(resource.within(namespace), Query::default(), keep).await;
            self.forbidden.allow(resource, listed)?;
        }
        self.revisions.values_mut().for_each(|revisions| revisions.sort_by_key(|revision| revision.number));
        Ok(())
    }

    pub fn template(&self, group: &Group) -> Result<&Value, Refusal> {
        let resource = Resource::workload(group.id().kind);
        let missing = if self.forbidden.has(resource) { Refusal::Forbidden("get", resource) } else { Refusal::Gone };
        self.templates.get(group.id()).ok_or(missing)
    }

    /// Those that `named` goes by.
    pub fn revisions(&self, group: &Group, named: &Member) -> Result<&[Revision], Refusal> {
        let resource = group.id().kind.revisions.map(|plural| Resource::new("apps/v1", plural));
        if let Some(resource) = resource.filter(|resource| self.forbidden.has(*resource)) {
            return Err(Refusal::Forbidden("list", resource));
        }
        Ok(self.revisions.get(&group.revision_owner(named).workload.uid).map_or(&[], Vec::as_slice))
    }
}
