//! Checking where workloads stand, with the caller's own rights.
//!
//! A [`Surveyor`] takes a [`Survey`] as often as it is asked. That has a [`Subject`] for each group, and an
//! [`Instance`] of each named source, with its [`Consumer`]s, for each namespace that has or uses it. It takes a few
//! lists, however many workloads there are, and reads no value of a Secret that nothing follows.

mod consumers;
mod demand;
mod listing;
mod snapshots;
mod sources;
mod subject;
mod surroundings;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

pub use self::{
    consumers::{Consumer, Instance},
    subject::{Followed, Subject},
};
use self::{
    consumers::{Named, User},
    demand::Demand,
    sources::{Address, Sources},
    surroundings::Surroundings,
};
use super::{
    area::Area,
    finder::{self, Finder},
    forbidden::Forbidden,
    naming::Name,
    selection::Selection,
};
use crate::{
    cluster::client::{self, Api, Resource, pods},
    model::{
        group::{Group, Member},
        json::Lenient,
        source::SourceRef,
        workload::{Owner, Pod},
    },
};

pub struct Survey {
    pub subjects: Vec<Subject>,
    /// By name, and then by namespace.
    pub instances: Vec<Instance>,
    /// `None` for all.
    pub namespace: Option<String>,
    /// What holds up every restart: a freeze, or a restamp that is not running.
    pub warnings: Vec<String>,
    pub has_key: bool,
    pub has_pods: bool,
    pub now: Timestamp,
}

impl Survey {
    /// What a line calls an object of that namespace.
    pub fn name_in(&self, namespace: &str, object: impl std::fmt::Display) -> Name {
        Name::new(object, namespace, self.namespace.as_deref())
    }

    pub fn name_of(&self, subject: &Subject) -> Name {
        self.name_in(&subject.group.id().namespace, subject.name())
    }

    /// Each workload that follows a named source, once for each that it follows.
    pub fn followers(&self) -> impl Iterator<Item = (&Instance, &Subject, &Followed)> {
        self.instances.iter().flat_map(move |instance| {
            let followers = instance.consumers.iter().filter_map(|consumer| self.follower(consumer));
            followers.map(move |(subject, followed)| (instance, subject, followed))
        })
    }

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
        self.instances.is_empty() && self.followed().next().is_none()
    }

    /// The followed groups that were selected, or that follow a source which was.
    pub fn followed(&self) -> impl Iterator<Item = (&Subject, &Followed)> {
        let consumers = self.instances.iter().flat_map(|instance| &instance.consumers);
        let followers: HashSet<_> = consumers.filter_map(|it| Some(it.followed?.1)).collect();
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
    users: HashMap<Address, Vec<User>>,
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
        let pods = Pods::list(&self.finder.api, self.namespace, &named);
        let (demands, pods) = tokio::join!(self.read_sources(&groups, &named, &area), pods);
        let (demands, mut pods) = (demands?, self.forbidden.allow("pods", pods)?);

        let assess = |((group, is_selected), demand): ((Group, bool), Option<Demand>)| {
            let pods = pods.as_mut().and_then(|pods| pods.take(&group));
            let followed = demand.map(|it| Followed::assess(&group, it, pods.as_deref(), &self.sources, &surroundings));
            Subject { group, followed, pods, is_selected }
        };
        let subjects: Vec<_> = groups.into_iter().zip(demands).map(assess).collect();
        let Surroundings { now, key, warnings, .. } = surroundings;
        let (has_pods, users) = (pods.is_some(), pods.unwrap_or_default().users);
        let mut instances = Vec::new();
        for name in named.iter().collect::<BTreeSet<_>>() {
            instances.extend(self.instances(name, &area, &subjects, &users, now).await?);
        }
        let namespace = self.namespace.map(str::to_owned);
        Ok(Survey { subjects, instances, namespace, warnings, has_key: key.is_some(), has_pods, now })
    }

    /// A kind of workload that the caller may not list, so that a search has missed all of those.
    pub fn unlisted_kind(&self) -> Option<Resource> {
        self.finder.kinds.iter().map(|kind| Resource::workload(kind)).find(|it| self.forbidden.has(*it))
    }

    /// One for each namespace that has the source or uses it. Having none at all is an error.
    async fn instances(
        &self,
        name: &SourceRef,
        area: &Area<'_>,
        subjects: &[Subject],
        users: &HashMap<Address, Vec<User>>,
        now: Timestamp,
    ) -> anyhow::Result<Vec<Instance>> {
        let with_users = users.keys().filter(|(_, source)| source == name).map(|(namespace, _)| &**namespace);
        let namespaces = area.names().chain(self.sources.namespaces()).chain(with_users);
        let mut places: BTreeMap<_, Vec<_>> = namespaces.map(|it| ((it, name), Vec::new())).collect();
        for (index, subject) in subjects.iter().enumerate() {
            let recorded = subject.group.record().into_iter().flat_map(|record| record.sources.keys());
            let foreign = recorded.filter(|it| self.namespace.is_none() && *it != name && it.at_home() == *name);
            for known_as in foreign.chain([name]) {
                places.entry((&subject.group.id().namespace, known_as)).or_default().push((index, subject));
            }
        }
        let (mut instances, mut shares_etcd) = (Vec::new(), None);
        for ((namespace, name), subjects) in places {
            let Ok(found) = self.sources.get_or_outline(&sources::address(namespace, name)) else {
                let resource = Resource::source(name.kind);
                bail!("you are not allowed to read {name} in {namespace}; ask for `get` and `list` on {resource}");
            };
            let users = users.get(&(namespace.to_owned(), name.clone())).map_or(&[][..], Vec::as_slice);
            let source = found.as_deref();
            if shares_etcd.is_none()
                && source.is_some_and(|it| users.iter().any(|user| user.may_have_a_removed_key(it)))
            {
                shares_etcd = Some(self.shares_etcd_with_pods(name).await?);
            }
            let named =
                Named { name, source, subjects: &subjects, shares_etcd_with_pods: shares_etcd == Some(true), now };
            let consumers = named.consumers(users);
            if source.is_some() || !consumers.is_empty() {
                let (namespace, last_change) = (namespace.to_owned(), named.last_change(&consumers));
                instances.push(Instance { namespace, name: name.clone(), source: found, last_change, consumers });
            }
        }
        ensure!(!instances.is_empty(), "there is no {name} in {}", self.namespace.unwrap_or("any namespace"));
        Ok(instances)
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
        area: &Area<'_>,
    ) -> anyhow::Result<Vec<Option<Demand>>> {
        self.sources.list().await?;
        let homes: BTreeSet<_> = area.names().chain(groups.iter().map(|(group, _)| &*group.id().namespace)).collect();
        let addresses = homes.iter().flat_map(|home| named.iter().map(|source| sources::address(home, source)));
        let mut wanted: BTreeSet<_> = addresses.filter(|address| self.sources.outline(address).is_none()).collect();
        let (mut demands, mut followed) = (Vec::new(), BTreeSet::new());
        for (group, _) in groups {
            let home = &group.id().namespace;
            let demand = finder::policy(group).map(|policy| Demand::of(group, policy, self.sources.listing(home)));
            for (source, stand_in) in demand.iter().flat_map(|demand| &demand.sources) {
                wanted.extend(stand_in.is_none().then(|| sources::address(home, source)));
                followed.insert(sources::address(home, source));
            }
            for evidence in demand.iter().flat_map(|it| snapshots::to_read(group, &it.policy.pins, &self.sources)) {
                wanted.insert(sources::address(home, &evidence));
                followed.insert(sources::address(home, &evidence));
            }
            demands.push(demand);
        }
        let is_for_many = self.selection.names.is_empty() || !named.is_empty();
        self.sources.read(wanted, &followed, is_for_many, &mut self.forbidden).await?;
        Ok(demands)
    }
}

impl Pods {
    async fn list(api: &Api, namespace: Option<&str>, named: &[SourceRef]) -> client::Result<Self> {
        let mut pods = Self::default();
        let add = |pod: Pod, object: &Value| {
            let namespace = object.text("metadata.namespace").unwrap_or_default().to_owned();
            for source in named {
                if let Some(user) = User::of(source, &pod, object) {
                    pods.users.entry((namespace.clone(), source.clone())).or_default().push(user);
                }
            }
            if let Some(owner) = pod.owner.clone() {
                pods.by_owner.entry((namespace, owner)).or_default().push(pod);
            }
        };
        pods::each(api, namespace, None, add).await?;
        Ok(pods)
    }

    fn take(&mut self, group: &Group) -> Option<Vec<Pod>> {
        let keys = group.members().flat_map(|member| Owner::all(&member.workload));
        let keys = keys.map(|owner| (group.id().namespace.to_string(), owner));
        let pods: Vec<_> = keys.filter_map(|key| self.by_owner.remove(&key)).flatten().collect();
        (!group.id().kind.is_batch() && group.accounts_for(&pods)).then_some(pods)
    }
}
