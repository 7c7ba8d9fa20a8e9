//! A stand-in for the kubelet. No container runs: a pod "starts" by remembering the config in its
//! namespace, and stays Pending while something that it requires is missing.
//!
//! A pod that reads the value [`BROKEN`] never gets ready, and one with the annotation
//! [`READY_AFTER`] takes that many seconds. A test that must see a rollout half done uses
//! [`Kubelet::withhold_readiness`], since a busy machine can miss any number of seconds.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use base64::prelude::*;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    api::{Api, path},
    items,
    mirror::Mirror,
    text,
};

pub const BROKEN: &str = "broken";
pub const READY_AFTER: &str = "test/ready-after";

const TICK: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(300);

/// The data of each source, by `kind/name`.
pub type Config = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Debug)]
pub struct Started {
    pub namespace: String,
    pub app: String,
    pub image: String,
    /// Everything in the namespace at that moment. A source that the pod has a snapshot of is as it is in there.
    pub config: Arc<Config>,
}

#[derive(Default)]
pub struct Kubelet {
    started: Mutex<HashMap<String, Started>>,
    /// Namespaces in which no pod gets ready for now.
    withheld: Mutex<HashSet<String>>,
}

enum Phase {
    Waiting(Instant),
    Starting(Instant),
    Settled,
}

impl Kubelet {
    pub fn start(api: &Api) -> Arc<Self> {
        let kubelet = Arc::new(Self::default());
        let (alive, api, pods) = (Arc::downgrade(&kubelet), api.clone(), Mirror::of(api, "", "v1", "Pod"));
        std::thread::spawn(move || {
            let mut phases = HashMap::new();
            while let Some(kubelet) = alive.upgrade() {
                // The pods that start together share one reading of their namespace.
                let mut readings = HashMap::new();
                for pod in pods.all() {
                    let phase =
                        phases.entry(pod.metadata.uid.clone()).or_insert_with(|| Phase::Waiting(Instant::now()));
                    if matches!(phase, Phase::Waiting(at) | Phase::Starting(at) if *at <= Instant::now()) {
                        *phase = kubelet.advance(&api, &pod, phase, &mut readings);
                    }
                }
                std::thread::sleep(TICK);
            }
        });
        kubelet
    }

    pub fn pod(&self, uid: &str) -> Option<Started> {
        self.started.lock().unwrap().get(uid).cloned()
    }

    /// Pods in `namespace` start, but none gets ready until `during` has returned.
    pub fn withhold_readiness<T>(&self, namespace: &str, during: impl FnOnce() -> T) -> T {
        self.withheld.lock().unwrap().insert(namespace.to_owned());
        let result = during();
        self.withheld.lock().unwrap().remove(namespace);
        result
    }

    /// For a long run, whose pods would add up.
    pub fn forget(&self, uid: &str) {
        self.started.lock().unwrap().remove(uid);
    }

    /// Every pod of `app` that has ever started.
    pub fn history(&self, namespace: &str, app: &str) -> Vec<Started> {
        self.started
            .lock()
            .unwrap()
            .values()
            .filter(|pod| pod.namespace == namespace && pod.app == app)
            .cloned()
            .collect()
    }

    fn advance(
        &self,
        api: &Api,
        pod: &DynamicObject,
        phase: &Phase,
        readings: &mut HashMap<String, Option<Config>>,
    ) -> Phase {
        let pod = serde_json::to_value(pod).unwrap();
        let (meta, retry) = (&pod["metadata"], Instant::now() + RETRY);
        let namespace = text(&meta["namespace"]);
        if matches!(phase, Phase::Starting(_)) {
            if self.withheld.lock().unwrap().contains(namespace) {
                return Phase::Starting(retry);
            }
            let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
            let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": now}]);
            let status =
                json!({"metadata": {"uid": meta["uid"]}, "status": {"phase": "Running", "conditions": conditions}});
            let reply = api.merge(&path(namespace, &format!("pod/{}/status", text(&meta["name"]))), &status);
            return if reply.status == 0 || reply.status >= 429 { Phase::Starting(retry) } else { Phase::Settled };
        }
        let reading = readings.entry(namespace.to_owned()).or_insert_with(|| config(api, namespace));
        let Some(config) = reading else { return Phase::Waiting(retry) };
        let Some(read) = consumed(&pod["spec"], config) else { return Phase::Waiting(retry) };
        let mut config = config.clone();
        for (source, snapshot) in snapshots(&pod) {
            match config.get(&snapshot).cloned() {
                Some(data) => config.insert(source, data),
                None => config.remove(&source),
            };
        }
        let started = Started {
            namespace: namespace.to_owned(),
            app: text(&meta["labels"]["app"]).to_owned(),
            image: text(&pod["spec"]["containers"][0]["image"]).to_owned(),
            config: config.into(),
        };
        self.started.lock().unwrap().insert(text(&meta["uid"]).to_owned(), started);
        if read.values().flat_map(BTreeMap::values).any(|value| value == BROKEN) {
            return Phase::Settled;
        }
        Phase::Starting(
            Instant::now() + Duration::from_secs(text(&meta["annotations"][READY_AFTER]).parse().unwrap_or(0)),
        )
    }
}

/// Each source that the pod's spec names a snapshot in place of, with that snapshot. Both are `kind/name`.
pub fn snapshots(pod: &Value) -> Vec<(String, String)> {
    let pins =
        text(&pod["metadata"]["annotations"]["restamp.dev/pins"]).split(',').filter_map(|pin| pin.split_once('='));
    let named = pins.filter(|(_, name)| pod["spec"].to_string().contains(&format!("\"{name}\"")));
    named.map(|(source, name)| (source.to_owned(), format!("{}/{name}", source.split('/').next().unwrap()))).collect()
}

/// The pod's spec, with the sources' names in place of their snapshots'.
pub fn unpinned_spec(pod: &Value) -> Value {
    let name = |object: &str| object.split_once('/').unwrap().1.to_owned();
    let rename = |spec: String, (source, snapshot): (String, String)| spec.replace(&name(&snapshot), &name(&source));
    serde_json::from_str(&snapshots(pod).into_iter().fold(pod["spec"].to_string(), rename)).unwrap()
}

/// `None` if the API server did not answer.
pub fn config(api: &Api, namespace: &str) -> Option<Config> {
    let mut config = Config::new();
    for (kind, plain, encoded) in [("configmap", "data", "binaryData"), ("secret", "", "data")] {
        for source in
            Some(api.get(&path(namespace, kind))).filter(super::api::Reply::is_ok)?.body["items"].as_array()?
        {
            let pairs = |field: &str| {
                source[field].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
            };
            let decode = |value| String::from_utf8_lossy(&BASE64_STANDARD.decode(value).unwrap()).into_owned();
            let data = pairs(plain)
                .map(|(key, value)| (key, value.to_owned()))
                .chain(pairs(encoded).map(|(key, value)| (key, decode(value))));
            config.insert(format!("{kind}/{}", text(&source["metadata"]["name"])), data.collect());
        }
    }
    Some(config)
}

/// What a pod with this spec reads from `config`, or `None` if it cannot start.
pub fn consumed(spec: &Value, config: &Config) -> Option<Config> {
    let mut read = Config::new();
    let mut pending = vec![spec];
    while let Some(value) = pending.pop() {
        pending.extend(items(value));
        for (field, inner) in value.as_object().into_iter().flatten() {
            let kind = match field.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => "configmap",
                "secret" | "secretRef" | "secretKeyRef" => "secret",
                _ => {
                    pending.push(inner);
                    continue;
                }
            };
            let source = format!("{kind}/{}{}", text(&inner["name"]), text(&inner["secretName"]));
            let keys: Vec<_> =
                items(&inner["items"]).iter().chain([inner]).filter_map(|item| item["key"].as_str()).collect();
            let data = config.get(&source);
            if inner["optional"] != true && !data.is_some_and(|data| keys.iter().all(|key| data.contains_key(*key))) {
                return None;
            }
            let wanted = data.into_iter().flatten().filter(|(key, _)| keys.is_empty() || keys.contains(&key.as_str()));
            read.entry(source).or_default().extend(wanted.map(|(key, value)| (key.clone(), value.clone())));
        }
    }
    Some(read)
}
