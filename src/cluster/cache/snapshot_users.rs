//! The revisions and pods that have pins. Only a leader that has seen a pin or a snapshot watches them.
//!
//! Of an object with very many names only some are kept. No snapshot in use is deleted for that, since a live look
//! comes before each deletion.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    watch::{Change, Synced, Watch, Watcher},
    workloads::Workloads,
};
use crate::{
    cluster::client::{Resource, snapshot_users::revision_resources},
    model::{
        group::Group,
        pin::{Address, User},
        policy::Scope,
        workload::WorkloadId,
    },
};

/// The selector for the label `pinned`.
pub const PINNED_ONLY: &str = "restamp.dev/pinned=true";
/// A replica that leads no longer goes on watching, and nothing takes these from it.
const MAX_RELEASED: usize = 10_000;
/// What the names of one pod or revision may take. That is enough for as many pins as a template can have.
const MOST_BYTES_FOR_EACH: usize = 96 << 10;
/// What they may always take, so that one namespace cannot crowd out the others.
const FREE_BYTES_FOR_EACH: usize = 1 << 10;
/// What all together may take beyond that.
const SHARED_BYTES: usize = 8 << 20;

pub struct SnapshotUsers {
    index: Arc<Mutex<Index>>,
    pub synced: Synced,
}

#[derive(Default)]
struct Index {
    /// By namespace.
    users: HashMap<Arc<str>, Users>,
    /// The snapshots that have lost a user since the last look.
    released: HashSet<Address>,
    missed: Tally,
    ailing: Tally,
    shared_bytes: usize,
}

/// The pods of one revision are alike, and share one [`User`].
#[derive(Default)]
struct Users {
    by_name: HashMap<Name, Arc<User>>,
    distinct: HashSet<Arc<User>>,
}

/// Stands for an object's resource and name, which are only ever compared. The hash is keyed, so nobody can make two
/// names collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u64);

/// How many pods of some sort each workload has, if any.
#[derive(Default)]
struct Tally(HashMap<WorkloadId, usize>);

impl SnapshotUsers {
    /// `changed` is told of each change that bears on a snapshot.
    pub fn watch(watcher: &Watcher, scope: &Scope, workloads: &Arc<Workloads>, changed: &Arc<Notify>) -> Self {
        let index = Arc::<Mutex<Index>>::default();
        let start = |resource: Resource| {
            let (index, workloads, changed) = (index.clone(), workloads.clone(), changed.clone());
            let of_this_resource = RandomState::new();
            let read = move |object: &Value| match resource {
                Resource::PODS => User::of_pod(object),
                _ => User::of_revision(object),
            };
            let sink = move |change: Change| {
                let name = Name(of_this_resource.hash_one(change.name));
                let (user, mut index) = (change.object.map(read), index.lock());
                let to_visit = index.count(change.namespace, name, user.as_ref());
                if index.set(change.namespace, name, user) {
                    changed.notify_one();
                }
                drop(index);
                to_visit.iter().for_each(|owner| workloads.enqueue_holder(owner));
            };
            watcher.start_in(scope, &Watch { labels: Some(PINNED_ONLY), ..Watch::whole(resource) }, sink)
        };
        let synced = revision_resources(&scope.kinds).into_iter().chain([Resource::PODS]).map(start).collect();
        Self { index, synced }
    }

    /// With its namespace. Those that are alike come once.
    pub fn each(&self, mut each: impl FnMut(&Arc<str>, &User)) {
        for (namespace, users) in &self.index.lock().users {
            users.distinct.iter().for_each(|user| each(namespace, user));
        }
    }

    pub fn each_by_name(&self, mut each: impl FnMut(&Arc<str>, Name, &User)) {
        for (namespace, users) in &self.index.lock().users {
            users.by_name.iter().for_each(|(name, user)| each(namespace, *name, user));
        }
    }

    /// Whether a live pod of the group reads a source that its revision pins. Owners go by name, so it takes a list
    /// of the pods to be sure. The holder is enqueued whenever such a pod comes, changes or goes.
    pub fn has_pod_that_missed_its_pins(&self, group: &Group) -> bool {
        self.index.lock().missed.of(group) > 0
    }

    /// How many of the group's pods are ailing, likewise. `None` while the watch is behind.
    pub fn ailing_pods(&self, group: &Group) -> Option<usize> {
        self.synced.within(&group.id().namespace).is_current().then(|| self.index.lock().ailing.of(group))
    }

    /// The snapshots that have lost a user since the last call.
    pub fn take_released(&self) -> HashSet<Address> {
        std::mem::take(&mut self.index.lock().released)
    }
}

impl Tally {
    fn of(&self, group: &Group) -> usize {
        group.members().filter_map(|member| self.0.get(member.id())).sum()
    }

    /// For a pod that has counted for the owner `before`, and now counts for the one `after`.
    fn shift(&mut self, [before, after]: &[Option<WorkloadId>; 2]) {
        if let Some(owner) = after {
            *self.0.entry(owner.clone()).or_default() += 1;
        }
        if let Some((owner, count @ 2..)) = before.as_ref().and_then(|owner| self.0.remove_entry(owner)) {
            self.0.insert(owner, count - 1);
        }
    }
}

impl Users {
    fn get(&self, name: Name) -> Option<&User> {
        self.by_name.get(&name).map(Arc::as_ref)
    }

    fn replace(&mut self, name: Name, user: Option<User>) -> Option<Arc<User>> {
        let before = self.by_name.remove(&name);
        // One reference is here, and one in `distinct`.
        if let Some(last) = before.as_ref().filter(|before| Arc::strong_count(before) == 2) {
            self.distinct.remove(last);
        }
        if let Some(user) = user {
            let shared = self.distinct.get(&user).cloned().unwrap_or_else(|| user.into());
            self.distinct.insert(shared.clone());
            self.by_name.insert(name, shared);
        }
        before
    }
}

impl Index {
    /// For a `user` that is about to be set. Returns the owners that need a visit for that.
    fn count(&mut self, namespace: &str, name: Name, user: Option<&User>) -> Vec<WorkloadId> {
        let before = self.users.get(namespace).and_then(|users| users.get(name));
        let owners = |counts: fn(&User) -> bool| {
            [before, user].map(|user| Some(user.filter(|it| counts(it))?.owner.as_ref()?.id(namespace)))
        };
        let (missed, ailing) = (owners(|it| it.has_missed_its_pins), owners(|it| it.is_ailing));
        self.missed.shift(&missed);
        self.ailing.shift(&ailing);
        missed.into_iter().chain(ailing).flatten().collect()
    }

    /// Returns whether that is a change.
    fn set(&mut self, namespace: &str, name: Name, user: Option<User>) -> bool {
        let namespace = Arc::<str>::from(namespace);
        let users = self.users.entry(namespace.clone()).or_default();
        let shared = |user: Option<&User>| user.map_or(0, |user| user.bytes().saturating_sub(FREE_BYTES_FOR_EACH));
        let of_others = self.shared_bytes - shared(users.get(name));
        let room = (FREE_BYTES_FOR_EACH + SHARED_BYTES - of_others).min(MOST_BYTES_FOR_EACH);
        let user = user.map(|user| user.within(room));
        self.shared_bytes = of_others + shared(user.as_ref());
        if users.get(name) == user.as_ref() {
            return false;
        }
        let before = users.replace(name, user);
        if users.by_name.is_empty() {
            self.users.remove(&namespace);
        }
        let room = MAX_RELEASED.saturating_sub(self.released.len());
        self.released.extend(before.iter().flat_map(|it| it.snapshots()).take(room).map(|it| (namespace.clone(), it)));
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(label: &str, reads: &str, phase: &str) -> User {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "my-web-5d", "controller": true});
        User::of_pod(&json!({
            "metadata": {
                "labels": {label: "5d"},
                "annotations": {"restamp.dev/pins": "configmap/app=restamp-app-absent"},
                "ownerReferences": [owner],
            },
            "spec": {"containers": [{"envFrom": [{"configMapRef": {"name": reads}}]}]},
            "status": {"phase": phase},
        }))
    }

    #[test]
    fn large_pods_take_bounded_room_and_crowd_out_no_usual_one() {
        let names = |count: usize| {
            let name = |n| json!({"configMapRef": {"name": format!("restamp-{}-{n:032}", "x".repeat(200))}});
            User::of_pod(&json!({"spec": {"containers": [{"envFrom": (0..count).map(name).collect::<Vec<_>>()}]}}))
        };
        let (mut index, large) = (Index::default(), names(1000));
        (0..200).for_each(|n| _ = index.set("tenant", Name(n), Some(large.clone())));
        let kept: usize = index.users["tenant"].by_name.values().map(|user| user.bytes()).sum();
        assert!(kept <= SHARED_BYTES + 200 * FREE_BYTES_FOR_EACH, "{kept}");
        index.set("shop", Name(0), Some(names(3)));
        assert_eq!(index.users["shop"].get(Name(0)), Some(&names(3)));
        (0..200).for_each(|n| _ = index.set("tenant", Name(n), None));
        assert_eq!(index.shared_bytes, 0);
    }

    #[test]
    fn pods_that_are_alike_are_kept_once_and_until_the_last_goes() {
        let (mut users, in_phase) = (Users::default(), |phase| Some(pod("pod-template-hash", "app", phase)));
        let mut replace = |name, user| {
            users.replace(Name(name), user);
            users.distinct.len()
        };
        assert_eq!([1, 2, 3].map(|name| replace(name, in_phase("Running"))), [1, 1, 1]);
        assert_eq!([1, 2, 3].map(|name| replace(name, in_phase("Failed"))), [2, 2, 1]);
        assert_eq!([1, 2, 3].map(|name| replace(name, None)), [1, 1, 0]);
    }

    #[test]
    fn a_workload_counts_while_any_live_pod_has_missed_its_pins() {
        let mut index = Index::default();
        let mut set = |name: char, user: Option<User>| {
            let name = Name(name.into());
            let is_enqueued = !index.count("shop", name, user.as_ref()).is_empty();
            index.set("shop", name, user);
            (is_enqueued, index.missed.0.keys().map(ToString::to_string).collect::<String>())
        };
        let (label, web) = ("pod-template-hash", "Deployment/my-web".to_owned());
        assert_eq!(set('a', Some(pod(label, "restamp-app-absent", "Running"))), (false, String::new()));
        for name in ['b', 'b', 'c'] {
            assert_eq!(set(name, Some(pod(label, "app", "Running"))), (true, web.clone()));
        }
        assert_eq!(set('b', None), (true, web));
        assert_eq!(set('c', Some(pod(label, "app", "Failed"))), (true, String::new()));
        assert_eq!(set('d', Some(pod("rollouts-pod-template-hash", "app", "Pending"))).1, "Rollout/my-web");
    }
}
