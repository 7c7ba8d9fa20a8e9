//! How many pods serve, at every moment.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::StreamExt as _;
use kube::runtime::{reflector, watcher};
use serde_json::Value;

use super::{RUNTIME, kubelet::is_ready, lab::Lab, text, wait_until};

impl Lab {
    /// Runs `change`, and returns the fewest pods that were ready at any moment of it.
    pub fn fewest_ready(&self, change: impl FnOnce()) -> usize {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.plane.api.0.clone(), &self.namespace);
        let ((store, writer), fewest) = (reflector::store(), Arc::new(AtomicUsize::new(usize::MAX)));
        let seen = fewest.clone();
        let count = move |event| {
            if matches!(event, Ok(watcher::Event::InitDone | watcher::Event::Apply(_) | watcher::Event::Delete(_))) {
                let pods: Vec<Value> = store.state().iter().map(|pod| serde_json::to_value(&**pod).unwrap()).collect();
                let serves = |pod: &&Value| is_ready(pod) && !text(&pod["metadata"]["name"]).contains("baseline");
                seen.fetch_min(pods.iter().filter(serves).count(), Relaxed);
            }
            std::future::ready(())
        };
        let task = RUNTIME.spawn(reflector(writer, watcher(pods, watcher::Config::default())).for_each(count));
        wait_until("the pods to be counted", || fewest.load(Relaxed) < usize::MAX);
        change();
        task.abort();
        fewest.load(Relaxed)
    }
}
