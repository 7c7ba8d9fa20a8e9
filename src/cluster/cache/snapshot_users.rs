//! The revisions and pods that have pins. Only a leader that has seen a pin or a snapshot watches them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::watch::{Change, Synced, Watch, Watcher};
use crate::{
    cluster::client::{Resource, snapshot_users::revision_resources},
    model::{
        pin::{Address, User},
        policy::Scope,
        workload::Revision,
    },
};

/// The selector for the label `pinned`.
pub const PINNED_ONLY: &str = "restamp.dev/pinned=true";
/// A replica that leads no longer goes on watching, and nothing takes these from it.
const MAX_RELEASED: usize = 10_000;

pub struct SnapshotUsers {
    index: Arc<Mutex<Index>>,
    pub synced: Synced,
}

#[derive(Default)]
struct Index {
    /// By namespace, and then by resource and name.
    users: HashMap<Arc<str>, HashMap<Box<str>, User>>,
    /// The snapshots that have lost a user since the last look.
    released: HashSet<Address>,
}

impl SnapshotUsers {
    /// `changed` is told of each change that bears on a snapshot.
    pub fn watch(watcher: &Watcher, scope: &Scope, changed: &Arc<Notify>) -> Self {
        let index = Arc::<Mutex<Index>>::default();
        let start = |resource: Resource| {
            let (index, changed) = (index.clone(), changed.clone());
            let read = move |object: &Value| match resource {
                Resource::PODS => User::of_pod(object),
                _ => User::of_template(Revision::template_in(object)),
            };
            let sink = move |change: Change| {
                if index.lock().set(
                    change.namespace,
                    &format!("{}/{}", resource.plural, change.name),
                    change.object.map(read),
                ) {
                    changed.notify_one();
                }
            };
            watcher.start_in(scope, &Watch { labels: Some(PINNED_ONLY), ..Watch::whole(resource) }, sink)
        };
        let synced = revision_resources(&scope.kinds).into_iter().chain([Resource::PODS]).map(start).collect();
        Self { index, synced }
    }

    pub fn each(&self, mut each: impl FnMut(&Arc<str>, &User)) {
        for (namespace, users) in &self.index.lock().users {
            users.values().for_each(|user| each(namespace, user));
        }
    }

    /// The snapshots that have lost a user since the last call.
    pub fn take_released(&self) -> HashSet<Address> {
        std::mem::take(&mut self.index.lock().released)
    }
}

impl Index {
    /// Returns whether that is a change.
    fn set(&mut self, namespace: &str, name: &str, user: Option<User>) -> bool {
        let namespace = Arc::<str>::from(namespace);
        let users = self.users.entry(namespace.clone()).or_default();
        if users.get(name) == user.as_ref() {
            return false;
        }
        let before = match user {
            Some(user) => users.insert(name.into(), user),
            None => users.remove(name),
        };
        if users.is_empty() {
            self.users.remove(&namespace);
        }
        let room = MAX_RELEASED.saturating_sub(self.released.len());
        self.released.extend(before.iter().flat_map(User::snapshots).take(room).map(|it| (namespace.clone(), it)));
        true
    }
}
