//! A watched copy of one collection, for the stand-ins.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt as _;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
    runtime::{WatchStreamExt as _, reflector, watcher},
};

use super::{RUNTIME, api::Api};

pub struct Mirror {
    store: reflector::Store<DynamicObject>,
    task: tokio::task::JoinHandle<()>,
}

impl Mirror {
    pub fn of(api: &Api, group: &str, version: &str, kind: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let mut writer = reflector::store::Writer::new(resource.clone());
        let store = writer.as_reader();
        let objects = kube::Api::<DynamicObject>::all_with(api.0.clone(), &resource);
        // It lists again after any error, since etcd may have been restored.
        let follow = async move {
            loop {
                let events = watcher(objects.clone(), watcher::Config::default());
                let mut events = pin!(events.modify(|object| object.metadata.managed_fields = None));
                while let Some(Ok(event)) = events.next().await {
                    writer.apply_watcher_event(&event);
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        Self { store, task: RUNTIME.spawn(follow) }
    }

    pub fn all(&self) -> Vec<Arc<DynamicObject>> {
        self.store.state()
    }

    pub fn matching(&self, wanted: impl Fn(&ObjectMeta) -> bool) -> Vec<Arc<DynamicObject>> {
        self.all().into_iter().filter(|object| wanted(&object.metadata)).collect()
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.task.abort();
    }
}
