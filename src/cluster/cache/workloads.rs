//! A reduced view of every workload, and which Rollouts refer to which.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::RwLock;

use super::watch::Change;
use crate::model::{
    group::{Group, Member},
    policy::{Dialect, NamespaceDefaults},
    record::Forgery,
    workload::{Kind, WorkloadId},
};

/// Asks for a visit to a workload that something has happened to.
pub type Enqueue = Arc<dyn Fn(&WorkloadId) + Send + Sync>;

pub struct Workloads {
    index: RwLock<Index>,
    enqueue: Enqueue,
}

#[derive(Default)]
struct Index {
    views: HashMap<WorkloadId, Arc<Member>>,
    /// By target, whether or not that exists.
    referrers: HashMap<WorkloadId, BTreeSet<WorkloadId>>,
    /// Of the few records that have any. Each new snapshot asks for them, which must not take a look at every workload.
    forgeries: HashMap<WorkloadId, Vec<Forgery>>,
    /// Of the namespaces that have any. Each view has its namespace's.
    defaults: HashMap<Box<str>, NamespaceDefaults>,
    /// Replies to the controller's writes that the watch has yet to bring.
    replies: HashMap<WorkloadId, Weak<Member>>,
}

impl Index {
    fn defaults(&self, namespace: &str) -> NamespaceDefaults {
        self.defaults.get(namespace).cloned().unwrap_or_default()
    }

    /// Other indexes keep the id of whichever view they first saw, so each view gets the same.
    fn shared_id(&self, id: WorkloadId) -> WorkloadId {
        self.views.get_key_value(&id).map_or(id, |(shared, _)| shared.clone())
    }
}

impl Workloads {
    pub fn new(enqueue: Enqueue) -> Self {
        Self { index: RwLock::default(), enqueue }
    }

    pub fn group(&self, id: &WorkloadId) -> Option<Group> {
        let index = self.index.read();
        let referrers = index.referrers.get(id).into_iter().flatten().filter_map(|id| index.views.get(id).cloned());
        Some(Group::new(index.views.get(id)?.clone(), referrers).among_neighbours(|id| index.views.get(id).cloned()))
    }

    pub fn member(&self, id: &WorkloadId) -> Option<Arc<Member>> {
        self.index.read().views.get(id).cloned()
    }

    /// The Rollouts that refer to `target`, whether or not that exists.
    pub fn referrers(&self, target: &WorkloadId) -> BTreeSet<WorkloadId> {
        self.index.read().referrers.get(target).cloned().unwrap_or_default()
    }

    pub fn defaults(&self, namespace: &str) -> NamespaceDefaults {
        self.index.read().defaults(namespace)
    }

    pub fn set_defaults(&self, namespace: &str, defaults: NamespaceDefaults) {
        let mut index = self.index.write();
        if index.defaults(namespace) == defaults {
            return;
        }
        for (id, view) in index.views.iter_mut().filter(|(id, _)| *id.namespace == *namespace) {
            *view = Member::clone(view).within(&defaults).into();
            (self.enqueue)(id);
        }
        if defaults == NamespaceDefaults::default() {
            index.defaults.remove(namespace);
        } else {
            index.defaults.insert(namespace.into(), defaults);
        }
    }

    /// The reply to a write, as the one copy that the cache has or will have. The controller remembers it, and
    /// would otherwise hold thousands of workloads twice while it adopts them.
    pub fn share(&self, mut reply: Arc<Member>) -> Arc<Member> {
        let mut index = self.index.write();
        Arc::make_mut(&mut reply).workload.id = index.shared_id(reply.id().clone());
        match index.views.get(reply.id()).map(|cached| (cached.workload.version.cmp(&reply.workload.version), cached)) {
            Some((Ordering::Equal, cached)) if cached.marks == reply.marks => return cached.clone(),
            Some((Ordering::Less, _)) => drop(index.replies.insert(reply.id().clone(), Arc::downgrade(&reply))),
            _ => {}
        }
        reply
    }

    pub fn ids(&self) -> Vec<WorkloadId> {
        self.index.read().views.keys().cloned().collect()
    }

    /// Those whose template has pins.
    pub fn pinned(&self) -> Vec<Arc<Member>> {
        self.index.read().views.values().filter(|member| member.marks.pins.are_there()).cloned().collect()
    }

    /// Those that the records in this namespace have.
    pub fn forgeries(&self, namespace: &str) -> Vec<Forgery> {
        let index = self.index.read();
        let near = index.forgeries.iter().filter(|(id, _)| *id.namespace == *namespace);
        near.flat_map(|(_, forgeries)| forgeries).cloned().collect()
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.ids().into_iter().filter_map(|id| self.group(&id))
    }

    /// Enqueues every workload in `namespace` or, with `None`, in the cluster.
    pub fn enqueue_all(&self, namespace: Option<&str>) {
        let ids = self.ids().into_iter().filter(|id| namespace.is_none_or(|namespace| *id.namespace == *namespace));
        ids.for_each(|id| (self.enqueue)(&id));
    }

    /// Enqueues the workload that has the template of `id`: itself, or the target of its `workloadRef`.
    pub fn enqueue_holder(&self, id: &WorkloadId) {
        if let Some(view) = self.index.read().views.get(id) {
            (self.enqueue)(view.workload.target().unwrap_or(id));
        }
    }

    pub fn apply(&self, kind: &'static Kind, change: Change, dialect: &Dialect) {
        let view = change.object.and_then(|object| Member::of(kind, change.namespace, object, dialect));
        let forgeries = view.as_ref().map(|view| view.marks.forgeries()).filter(|it| !it.is_empty());
        let mut index = self.index.write();
        let id = index.shared_id(WorkloadId::new(kind, change.namespace, change.name));
        index.forgeries.remove(&id);
        index.forgeries.extend(forgeries.map(|forgeries| (id.clone(), forgeries)));
        let reply = index.replies.remove(&id).and_then(|reply| reply.upgrade());
        let view = view.map(|view| {
            let mut view = view.within(&index.defaults(change.namespace));
            view.workload.id = id.clone();
            let is_same =
                |it: &Arc<Member>| it.workload.version == view.workload.version && it.namespace == view.namespace;
            reply.filter(is_same).unwrap_or_else(|| view.into())
        });
        let before = index.views.remove(&id);
        if before.is_none() && view.is_none() {
            return;
        }
        index.views.extend(view.clone().map(|view| (id.clone(), view)));

        let (old_target, new_target) =
            (before.as_ref().and_then(|v| v.workload.target()), view.as_ref().and_then(|v| v.workload.target()));
        if let Some(target) = old_target
            && let Some(referrers) = index.referrers.get_mut(target)
            && referrers.remove(&id)
            && referrers.is_empty()
        {
            index.referrers.remove(target);
        }
        if let Some(target) = new_target {
            index.referrers.entry(target.clone()).or_default().insert(id.clone());
        }
        let targets = old_target.into_iter().chain(new_target);
        let referrers = targets.clone().chain([&id]).filter_map(|target| index.referrers.get(target)).flatten();
        targets.chain([&id]).chain(referrers).for_each(&*self.enqueue);
    }
}
