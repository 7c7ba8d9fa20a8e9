//! Checking where workloads stand, with the caller's own rights.
//!
//! A [`Surveyor`] takes a [`Survey`] as often as it is asked. That has a [`Subject`] for each group, and the
//! [`Consumer`]s of each source that was named. It takes a few lists, however many workloads there are,
//! and reads no value of a Secret that nothing follows.

mod consumers;
mod demand;
mod forgeries;
mod listing;
mod sources;
mod subject;
mod surroundings;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

pub use self::{
    consumers::Consumer,
    subject::{Followed, Subject},
};
use self::{
    consumers::{Named, User},
    demand::Demand,
    sources::{Hidden, Sources},
    surroundings::Surroundings,
};
use super::{
    area::Area,
    finder::{self, Finder},
    forbidden::Forbidden,
    selection::Selection,
};
use crate::{
    cluster::client::{Resource, pods},
    model::{
        group::{Group, Member},
        json::Lenient,
        source::SourceRef,
        workload::{Owner, Pod},
    },
};

pub struct Survey {
    pub subjects: Vec<Subject>,
    pub consumers: BTreeMap<SourceRef, Vec<Consumer>>,
    /// When the data of each named source last changed.
    pub last_changes: BTreeMap<SourceRef, Timestamp>,
    /// Those of the named sources that something uses, and that do not exist.
    pub absent: Vec<SourceRef>,
    /// What holds up every restart: a freeze, or a restamp that is not running.
    pub warnings: Vec<String>,
    pub has_key: bool,
    pub has_pods: bool,
    pub now: Timestamp,
}

impl Survey {
    /// The subject of a consumer that follows the source.
    pub fn follower(&self, consumer: &Consumer) -> Option<(&Subject, &Followed)> {
        let subject = self.subjects.get(consumer.followed?.1)?;
        Some((subject, subject.followed.as_ref()?))
    }

    /// Naming a workload that restamp does not follow is a mistake.
    pub fn check_followed(&self, selection: &Selection) -> anyhow::Result<()> {
        let mut named = self.subjects.iter().filter(|subject| subject.is_selected && !selection.names.is_empty());
        if let Some(name) = named.find(|subject| subject.followed.is_none()).map(Subject::name) {
            bail!("{name} is not followed; `restamp explain {name}` says why");
        }
        Ok(())
    }

    /// Whether it is about no source, and no workload that restamp follows.
    pub fn is_empty(&self) -> bool {
        self.consumers.is_empty() && self.followed().next().is_none()
    }

    /// The followed groups that were selected, or that follow a source which was.
    pub fn followed(&self) -> impl Iterator<Item = (&Subject, &Followed)> {
        let followers: HashSet<_> = self.consumers.values().flatten().filter_map(|it| Some(it.followed?.1)).collect();
        let chosen =
            self.subjects.iter().enumerate().filter(move |(index, it)| it.is_selected || followers.contains(index));
        chosen.filter_map(|(_, subject)| Some((subject, subject.followed.as_ref()?)))
    }
}

pub struct Surveyor<'a> {
    finder: &'a Finder,
    namespace: Option<&'a str>,
    system: &'a str,
    selection: &'a Selection,
    sources: Sources<'a>,
    pub forbidden: Forbidden,
}

#[derive(Default)]
struct Pods {
    by_owner: HashMap<(String, Owner), Vec<Pod>>,
    users: HashMap<SourceRef, Vec<User>>,
}

impl<'a> Surveyor<'a> {
    pub fn new(finder: &'a Finder, namespace: Option<&'a str>, system: &'a str, selection: &'a Selection) -> Self {
        Self {
            finder,
            namespace,
            system,
            selection,
            sources: Sources::new(finder, namespace),
            forbidden: Forbidden::default(),
        }
    }

    /// It reads the workloads first. Whatever happens to sources and pods meanwhile then shows as a difference.
    pub async fn take(&mut self) -> anyhow::Result<Survey> {
        self.selection.check(self.namespace)?;
        let area = Area::read(&self.finder.api, self.namespace).await?;
        let (groups, named) = (self.groups(&area).await?, self.selection.sources());
        let surroundings = Surroundings::read(&self.finder.api, &area, self.system).await?;
        let demands = self.read_sources(&groups, &named).await?;
        let mut pods = self.pods(&named).await?;

        let assess = |((group, is_selected), demand): ((Group, bool), Option<Demand>)| {
            let pods = pods.as_mut().and_then(|pods| pods.take(&group));
            let followed = demand.map(|it| Followed::assess(&group, it, pods.as_deref(), &self.sources, &surroundings));
            Subject { group, followed, pods, is_selected }
        };
        let subjects: Vec<_> = groups.into_iter().zip(demands).map(assess).collect();
        let home = self.namespace.unwrap_or_default();
        let (mut consumers, mut last_changes, mut absent) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for name in named {
            let address = sources::address(home, &name);
            let outline = |Hidden| self.sources.outline(&address).cloned().map(Some).ok_or(Hidden);
            let Ok(source) = self.sources.get(&address).or_else(outline) else {
                bail!("you may not read {name} in {home}; ask for `get` and `list` on {}", Resource::source(name.kind));
            };
            let users = pods.as_ref().and_then(|pods| pods.users.get(&name)).map_or(&[][..], Vec::as_slice);
            let (source, now) = (source.as_deref(), surroundings.now);
            let versions_matter = source.is_some_and(|it| users.iter().any(|user| user.may_have_a_removed_key(it)));
            let shares_etcd_with_pods = versions_matter && self.shares_etcd_with_pods(&name).await?;
            let named = Named { name: &name, source, subjects: &subjects, shares_etcd_with_pods, now };
            let found = named.consumers(users);
            last_changes.extend(named.last_change(&found).map(|time| (name.clone(), time)));
            if source.is_none() {
                ensure!(!found.is_empty(), "there is no {name} in {home}");
                absent.push(name.clone());
            }
            consumers.insert(name, found);
        }
        let Surroundings { now, key, warnings, .. } = surroundings;
        Ok(Survey {
            subjects,
            consumers,
            last_changes,
            absent,
            warnings,
            has_key: key.is_some(),
            has_pods: pods.is_some(),
            now,
        })
    }

    /// A caller who may not find out is told what is safe, and true of most clusters.
    async fn shares_etcd_with_pods(&self, source: &SourceRef) -> anyhow::Result<bool> {
        let (pods, sources) =
            (Resource::PODS.within(self.namespace), Resource::source(source.kind).within(self.namespace));
        Ok(Forbidden::ignore(self.finder.api.share_an_etcd(pods, sources).await)?.unwrap_or(true))
    }

    /// Each with whether it is selected.
    async fn groups(&mut self, area: &Area<'_>) -> anyhow::Result<Vec<(Group, bool)>> {
        let (selection, mut groups) = (self.selection, BTreeMap::new());
        if selection.names.is_empty() || !selection.sources().is_empty() {
            let mut matches = HashSet::new();
            let note = |member: &Member, object: &Value| {
                if selection.matches(object) {
                    matches.insert(member.id().clone());
                }
            };
            let all = self.finder.groups(area, &mut self.forbidden, note).await?;
            for group in all.into_iter().filter(|group| group.usages().is_some()) {
                let is_selected = group.members().any(|member| matches.contains(member.id()));
                if is_selected || !selection.names.is_empty() {
                    groups.insert(group.id().clone(), (group, is_selected));
                }
            }
        }
        for named in selection.workloads() {
            let (_, group) = self.finder.find(named, area, &mut self.forbidden).await?;
            groups.insert(group.id().clone(), (group, true));
        }
        Ok(groups.into_values().collect())
    }

    /// What each group follows. Of a source that is only `named`, the outline will do.
    async fn read_sources(
        &mut self,
        groups: &[(Group, bool)],
        named: &[SourceRef],
    ) -> anyhow::Result<Vec<Option<Demand>>> {
        self.sources.list().await?;
        let addresses = named.iter().map(|source| sources::address(self.namespace.unwrap_or_default(), source));
        let mut wanted: BTreeSet<_> = addresses.filter(|address| self.sources.outline(address).is_none()).collect();
        let (mut demands, mut followed) = (Vec::new(), BTreeSet::new());
        for (group, _) in groups {
            let home = &group.id().namespace;
            let demand = finder::policy(group).map(|policy| Demand::of(group, policy, self.sources.listing(home)));
            for (source, stand_in) in demand.iter().flat_map(|demand| &demand.sources) {
                wanted.extend(stand_in.is_none().then(|| sources::address(home, source)));
                followed.insert(sources::address(home, source));
            }
            for evidence in demand.iter().flat_map(|it| forgeries::to_read(group, &it.policy.pins, &self.sources)) {
                wanted.insert(sources::address(home, &evidence));
                followed.insert(sources::address(home, &evidence));
            }
            demands.push(demand);
        }
        let is_for_many = self.selection.names.is_empty() || !named.is_empty();
        self.sources.read(wanted, &followed, is_for_many, &mut self.forbidden).await?;
        Ok(demands)
    }

    async fn pods(&mut self, named: &[SourceRef]) -> anyhow::Result<Option<Pods>> {
        let mut pods = Pods::default();
        let add = |pod: Pod, object: &Value| {
            for source in named {
                pods.users.entry(source.clone()).or_default().extend(User::of(source, &pod, object));
            }
            if let Some(owner) = pod.owner.clone() {
                let namespace = object.text("metadata.namespace").unwrap_or_default().to_owned();
                pods.by_owner.entry((namespace, owner)).or_default().push(pod);
            }
        };
        let listed = pods::each(&self.finder.api, self.namespace, None, add).await;
        Ok(self.forbidden.allow("pods", listed)?.map(|()| pods))
    }
}

impl Pods {
    fn take(&mut self, group: &Group) -> Option<Vec<Pod>> {
        let keys = group.members().flat_map(|member| Owner::all(&member.workload));
        let keys = keys.map(|owner| (group.id().namespace.to_string(), owner));
        let pods: Vec<_> = keys.filter_map(|key| self.by_owner.remove(&key)).flatten().collect();
        (!group.id().kind.is_batch() && group.accounts_for(&pods)).then_some(pods)
    }
}
