//! Workloads that share their sources, and a watch that times the writes to them.

use std::{
    collections::HashMap,
    convert::identity,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use futures::StreamExt as _;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    api::PartialObjectMeta,
    runtime::{WatchStreamExt as _, watcher},
};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::{
    controllers::finish_rollout,
    harness::{
        RUNTIME,
        api::path,
        manifest::{Manifest, source},
        process::unique,
        wait_until,
    },
    rig::{Rig, each, opted_in},
};

pub const SECRET: &str = "secret/db";
pub const CONFIG_MAP: &str = "configmap/app";
pub const FAN_OUT: usize = 1000;
pub const LONGEST_WAIT: Duration = Duration::from_mins(4);
/// Between timed writes, so that each meets a cluster at rest.
pub const PAUSE: Duration = Duration::from_millis(100);

/// A namespace of Deployments that all read one Secret and one ConfigMap.
pub struct Consumers<'a> {
    rig: &'a Rig,
    pub namespace: String,
    /// Of each: its generation, and when the watch first showed that.
    seen: Arc<Mutex<HashMap<String, (i64, Instant)>>>,
    watch: tokio::task::JoinHandle<()>,
}

impl<'a> Consumers<'a> {
    pub fn create(rig: &'a Rig, count: usize) -> Self {
        Self::with(rig, count, identity)
    }

    /// Each pins the ConfigMap.
    pub fn pinned(rig: &'a Rig, count: usize) -> Self {
        Self::with(rig, count, Manifest::pinned)
    }

    pub fn with(rig: &'a Rig, count: usize, settings: fn(Manifest) -> Manifest) -> Self {
        let (api, namespace) = (&rig.plane.api, unique("speed"));
        rig.namespace(&namespace);
        for name in [SECRET, CONFIG_MAP] {
            api.create(&namespace, &source(name, &[("value", "0")]).0).ok();
        }
        // Wave would spend its allowance on first stamps, so the workloads come with theirs.
        let hash = Sha256::digest(r#"{"configMaps":{"app":{"value":"MA=="}},"secrets":{"db":{"value":"MA=="}}}"#);
        each(0..count, |n| {
            let web = settings(opted_in(&format!("web-{n}"))).reads(SECRET).reads(CONFIG_MAP);
            api.create(&namespace, &web.on_template("wave.pusher.com/config-hash", &hex::encode(hash)).0).ok();
        });

        let seen = Arc::<Mutex<HashMap<_, _>>>::default();
        let (deployments, noted) =
            (kube::Api::<PartialObjectMeta<Deployment>>::namespaced(api.0.clone(), &namespace), seen.clone());
        let objects = watcher(deployments, watcher::Config::default()).default_backoff().applied_objects();
        let watch = RUNTIME.spawn(objects.for_each(move |object| {
            if let Ok(PartialObjectMeta { metadata, .. }) = object {
                let now = (metadata.generation.unwrap(), Instant::now());
                let mut noted = noted.lock().unwrap();
                let entry = noted.entry(metadata.name.unwrap()).or_insert(now);
                *entry = if entry.0 < now.0 { now } else { *entry };
            }
            std::future::ready(())
        }));
        wait_until("the watch", || seen.lock().unwrap().len() == count);
        Self { rig, namespace, seen, watch }
    }

    /// The same, once the running tool is at work.
    pub fn ready(rig: &'a Rig, count: usize) -> Self {
        let consumers = Self::create(rig, count);
        await_a_first_restart(rig);
        let is_untouched = consumers.seen.lock().unwrap().values().all(|(generation, _)| *generation == 1);
        assert!(is_untouched, "the tool wrote before any change");
        consumers
    }

    pub fn write(&self, name: &str) {
        self.set(name, &unique("value"));
    }

    pub fn set(&self, name: &str, value: &str) {
        self.rig.plane.api.apply(&self.namespace, &source(name, &[("value", value)]).0, "bench").ok();
    }

    pub fn templates(&self) -> Vec<Value> {
        let deployments = self.rig.plane.api.list(&path(&self.namespace, "deployment"));
        deployments.iter().map(|deployment| deployment["spec"]["template"].clone()).collect()
    }

    /// As their controller would, so that the next change does not find a restart under way.
    pub fn finish_rollouts(&self) {
        for web in self.rig.plane.api.list(&path(&self.namespace, "deployment")) {
            finish_rollout(self.rig, &web);
        }
        sleep(PAUSE);
    }

    /// From the start of a write to the source until the watch has shown a write to each Deployment.
    pub fn change(&self, source: &str, patience: Duration) -> Option<Duration> {
        let started = Instant::now();
        self.write(source);
        while started.elapsed() < patience {
            sleep(PAUSE);
            let seen = self.seen.lock().unwrap();
            let times = || seen.iter().filter(|(name, _)| name.starts_with("web-")).map(|(_, (_, at))| *at);
            if times().all(|at| at > started) {
                return Some(times().max()? - started);
            }
        }
        None
    }

    /// The time to the last template write, while each rollout finishes as soon as it has begun. For Deployments that
    /// nothing has written to so far.
    pub fn change_among_rollouts(&self, source: &str) -> Duration {
        let get = |name: &str| self.rig.plane.api.get(&path(&self.namespace, &format!("deployment/{name}"))).ok().body;
        let (before, mut written) = (self.templates(), HashMap::new());
        let started = Instant::now();
        self.write(source);
        while written.len() < before.len() {
            assert!(started.elapsed() < LONGEST_WAIT, "{} templates were written", written.len());
            sleep(PAUSE);
            let mut moved = self.seen.lock().unwrap().clone();
            moved.retain(|name, (generation, _)| *generation > 1 && !written.contains_key(name));
            for (name, (_, at)) in moved {
                let web = get(&name);
                if !before.contains(&web["spec"]["template"]) {
                    finish_rollout(self.rig, &web);
                    written.insert(name, at);
                }
            }
        }
        written.into_values().max().unwrap() - started
    }
}

/// Reloader gives no other sign that it has started.
pub fn await_a_first_restart(rig: &Rig) {
    let canary = Consumers::create(rig, 1);
    wait_until("a first restart", || canary.change(SECRET, Duration::from_secs(2)).is_some());
}

impl Drop for Consumers<'_> {
    fn drop(&mut self) {
        self.watch.abort();
        self.rig.plane.api.delete(&path(&self.namespace, "deployment"));
    }
}
