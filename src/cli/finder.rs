//! Finding workloads with the caller's own rights, which may reach no further than one namespace.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use serde_json::Value;

use super::{area::Area, arguments::Named, forbidden::Forbidden};
use crate::{
    cluster::client::{self, Api, Path, Resource, revisions},
    model::{
        group::{Group, Member},
        json::Lenient,
        policy::{Defaults, Dialect, Policy},
        workload::{
            Kind, Revision, Role, Template, WorkloadId,
            kind::{self, DEPLOYMENT, ROLLOUT},
        },
    },
};

/// To workloads. Each is an admission too, and restamp's webhook has others to serve.
pub const CONCURRENT_WRITES: usize = 16;

/// Finds workloads, and reads them as `restamp run` would.
pub struct Finder {
    pub api: Api,
    pub kinds: Vec<&'static Kind>,
    pub dialect: Dialect,
}

impl Finder {
    /// The command line cannot see the flags of `restamp run`. If a workload has a record and has
    /// not opted in, those flags must include `--auto-reload-all`.
    fn view(&self, kind: &'static Kind, object: &Value, area: &Area) -> Option<Arc<Member>> {
        let namespace = object.text("metadata.namespace").unwrap_or_default();
        let defaults = area.defaults(namespace);
        let view = |dialect| Some(Member::of(kind, namespace, object, dialect)?.within(&defaults));
        let workload = view(&self.dialect)?;
        let marks = &workload.marks;
        let is_by_flag =
            marks.record.is_some() && marks.rollouts.is_none() && !marks.pins.are_there() && !workload.opts_in();
        if is_by_flag { view(&Dialect { auto_all: true, ..self.dialect }) } else { Some(workload) }.map(Arc::new)
    }

    pub async fn workload(&self, id: &WorkloadId, area: &Area<'_>) -> client::Result<Option<Arc<Member>>> {
        Ok(self.api.get(Path::of(id)).await?.and_then(|object| self.view(id.kind, &object, area)))
    }

    /// The workload itself, and the group that it restarts with.
    pub async fn find(
        &self,
        named: &Named,
        area: &Area<'_>,
        forbidden: &mut Forbidden,
    ) -> anyhow::Result<(Arc<Member>, Group)> {
        let namespace = area.namespace.unwrap_or_default();
        let id =
            WorkloadId::new(Kind::typed(&self.kinds, &named.kind).map_err(anyhow::Error::msg)?, namespace, &named.name);
        let Some(named) = self.workload(&id, area).await? else {
            area.check_exists()?;
            bail!("there is no {id} in {namespace}");
        };
        let holder = match &named.workload.template {
            Template::Inline(_) => named.clone(),
            Template::Unusable(why) => bail!("restamp cannot follow {id}: {why}"),
            Template::Target(target) => self
                .workload(target, area)
                .await?
                .with_context(|| format!("{id} refers to {target}, which does not exist"))?,
        };
        let mut rollouts = vec![named.clone()];
        if kind::TARGETS.contains(&holder.id().kind) {
            self.each(&ROLLOUT, area, forbidden, |workload, _| rollouts.push(workload)).await?;
        }
        Ok((named, Group::new(holder, rollouts)))
    }

    /// Oldest first.
    pub async fn revisions(&self, named: &Member, group: &Group) -> client::Result<Vec<Revision>> {
        let owner = group.revision_owner(named);
        let mut revisions = revisions::all(&self.api, group).await?;
        revisions.retain(|revision| revision.owner.as_ref() == Some(&owner.workload.uid));
        Ok(revisions)
    }

    /// Hands over each workload of a kind, with its whole object.
    pub async fn each(
        &self,
        kind: &'static Kind,
        area: &Area<'_>,
        forbidden: &mut Forbidden,
        mut each: impl FnMut(Arc<Member>, &Value),
    ) -> anyhow::Result<()> {
        let listed = self.api.list_kind(kind, area.namespace, |object| {
            self.view(kind, object, area).into_iter().for_each(|workload| each(workload, object));
        });
        forbidden.allow(Resource::workload(kind), listed.await).map(drop)
    }

    /// Every workload, each with its referrers. `each` sees the whole objects go by.
    pub async fn groups(
        &self,
        area: &Area<'_>,
        forbidden: &mut Forbidden,
        mut each: impl FnMut(&Member, &Value),
    ) -> anyhow::Result<Vec<Group>> {
        let mut all = Vec::<Arc<Member>>::new();
        // The kinds that count only as targets come after Rollouts, and are listed only if one refers to them.
        for &kind in &self.kinds {
            if kind.role != Role::Target
                || all.iter().filter_map(|member| member.workload.target()).any(|target| target.kind == kind)
            {
                let keep = |workload: Arc<Member>, object: &Value| {
                    each(&workload, object);
                    all.push(workload);
                };
                self.each(kind, area, forbidden, keep).await?;
            }
        }
        if let Some(note) =
            forbidden.note().filter(|_| all.is_empty() && forbidden.has(Resource::workload(&DEPLOYMENT)))
        {
            bail!("{note} in {}", area.namespace.unwrap_or("all namespaces; name one with -n"));
        }
        if all.is_empty() {
            area.check_exists()?;
        }
        Ok(Group::all(all))
    }
}

/// The policy as the command line can know it. Of the cluster's defaults, a record shows only the trigger and the stages.
pub fn policy(group: &Group) -> Option<Policy> {
    let (trigger, staging) = group.record().map(|record| (record.trigger, record.staging)).unwrap_or_default();
    group.policy(&Defaults { trigger, staging, ..Defaults::default() })
}
