//! A stand-in for the kubelet. No container runs: a pod "starts" by remembering the config in its
//! namespace, and stays Pending while something that it requires is missing.
//!
//! A pod that reads the value [`BROKEN`] never gets ready, and one with the annotation
//! [`READY_AFTER`] takes that many seconds. A test that must see a rollout half done uses
//! [`Kubelet::withhold_readiness`], since a busy machine can miss any number of seconds. On [`CRASHING`], a pod gets
//! ready and crashes after [`CRASH_AFTER`] seconds, again and again. Its first two restarts come at once, and the later
//! ones as slowly as a real kubelet's. [`Kubelet::crash_on`] makes any other value do that, from a moment of the test's
//! choice.
//!
//! It reports each container's state as a real kubelet does, with two differences. A pod's containers all start at
//! once, and its phase is Pending until it has first been ready.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use base64::prelude::*;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};

pub use super::objects::config::{BROKEN, CRASHING, Config, consumed, crashes};
use super::{
    api::{Api, JSON, path},
    items,
    lab::Lab,
    mirror::Mirror,
    text, wait_until,
};

pub const READY_AFTER: &str = "test/ready-after";
/// The default is 1.
pub const CRASH_AFTER: &str = "test/crash-after";

const TICK: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(300);

#[derive(Clone, Debug)]
pub struct Started {
    pub namespace: String,
    pub app: String,
    pub image: String,
    at: Timestamp,
    /// Everything in the namespace when its containers last started. A source that the pod has a snapshot of is as
    /// it is in there.
    pub config: Arc<Config>,
}

#[derive(Default)]
pub struct Kubelet {
    started: Mutex<HashMap<String, Started>>,
    /// Namespaces in which no pod gets ready for now.
    withheld: Mutex<HashSet<String>>,
    /// Namespaces in which no container starts for now.
    stalled: Mutex<HashSet<String>>,
    /// The pods whose containers are to exit, by uid, each with the state that follows.
    exits: Mutex<HashMap<String, State>>,
    /// The values that have come to crash a pod.
    fatal: Mutex<HashSet<String>>,
}

/// A namespace's config, and the second in which the kubelet began to read it.
type Reading = (Timestamp, Config);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    ToStart,
    /// For a volume, or else for the environment of the containers with these names.
    Waiting(Vec<String>),
    /// It gets ready at that time, if at all.
    Running(Option<Instant>),
    Ready,
    Crashed,
}

/// What has become of one pod's containers.
#[derive(Default)]
struct Life {
    state: State,
    /// The state and the number of starts that the API server has been told of.
    reported: (State, u32),
    retry: Option<Instant>,
    starts: u32,
    first_start: Option<Timestamp>,
    latest_start: Option<Timestamp>,
    /// When the run before this one began and ended.
    last_run: Option<(Timestamp, Timestamp)>,
    /// When its config makes it crash or, after that, when it starts again.
    next_in_loop: Option<Instant>,
    /// What its containers have read.
    values: Vec<String>,
}

impl Life {
    fn is_reported(&self) -> bool {
        self.state == self.reported.0 && self.starts == self.reported.1
    }

    fn is_due(&self) -> bool {
        let has_work = match self.state {
            State::ToStart | State::Waiting(_) => true,
            State::Running(ready_at) => ready_at.is_some_and(|at| at <= Instant::now()),
            State::Ready | State::Crashed => false,
        };
        (has_work || !self.is_reported()) && self.retry.is_none_or(|at| at <= Instant::now())
    }

    fn succumb_to(&mut self, fatal: &HashSet<String>) {
        if self.state == State::Ready && self.values.iter().any(|value| fatal.contains(value)) {
            self.next_in_loop.get_or_insert_with(|| Instant::now() + RETRY);
        }
    }

    /// Only once the API server has been told of the step before.
    fn go_round_a_crash_loop(&mut self) {
        if !self.is_reported() || self.next_in_loop.is_none_or(|at| Instant::now() < at) {
            return;
        }
        let back_off =
            self.starts.checked_sub(3).map_or(RETRY, |more| Duration::from_secs((20 << more.min(4)).min(300)));
        let has_crashed = self.state == State::Crashed;
        self.exit(if has_crashed { State::ToStart } else { State::Crashed });
        self.next_in_loop = (!has_crashed).then(|| Instant::now() + back_off);
    }

    fn exit(&mut self, next: State) {
        self.last_run = self.latest_start.take().map(|start| (start, this_second())).or(self.last_run);
        (self.state, self.retry, self.next_in_loop) = (next, None, None);
    }

    fn status(&self, spec: &Value) -> Value {
        let all = |field: &str| {
            let is_one_off = |container: &Value| field == "initContainers" && container["restartPolicy"] != "Always";
            items(&spec[field]).iter().map(|it| self.container_status(it, is_one_off(it))).collect::<Vec<_>>()
        };
        let mut status = json!({
            "startTime": self.first_start,
            "containerStatuses": all("containers"),
            "initContainerStatuses": all("initContainers"),
        });
        let is_ready = self.state == State::Ready;
        if is_ready || self.last_run.is_some() {
            let ready = if is_ready { "True" } else { "False" };
            status["phase"] = "Running".into();
            status["conditions"] = json!([{"type": "Ready", "status": ready, "lastTransitionTime": this_second()}]);
        }
        status
    }

    /// An init container runs once, however often the others restart.
    fn container_status(&self, container: &Value, is_one_off: bool) -> Value {
        let ended = |code: u8, reason: &str, (start, end): (Timestamp, Timestamp)| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": start, "finishedAt": end}});
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        let name = text(&container["name"]);
        if let Some(start) = self.first_start.filter(|_| is_one_off) {
            let state = ended(0, "Completed", (start, start));
            return json!({"name": name, "image": container["image"], "ready": true, "restartCount": 0, "state": state});
        }
        let state = match &self.state {
            State::Running(_) | State::Ready => json!({"running": {"startedAt": self.latest_start}}),
            State::Waiting(names) if names.iter().any(|it| it == name) => waiting("CreateContainerConfigError"),
            State::ToStart | State::Waiting(_) => waiting("ContainerCreating"),
            State::Crashed => waiting("CrashLoopBackOff"),
        };
        json!({
            "name": name, "image": container["image"], "state": state,
            "ready": self.state == State::Ready, "started": self.latest_start.is_some(),
            "restartCount": self.starts.saturating_sub(1),
            "lastState": self.last_run.map(|run| ended(1, "Error", run)),
        })
    }
}

fn this_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
}

impl Kubelet {
    pub fn start(api: &Api) -> Arc<Self> {
        let kubelet = Arc::new(Self::default());
        let (alive, api, pods) = (Arc::downgrade(&kubelet), api.clone(), Mirror::of(api, "", "v1", "Pod"));
        std::thread::spawn(move || {
            let mut lives = HashMap::<_, Life>::new();
            while let Some(kubelet) = alive.upgrade() {
                // The pods that start together share one reading of their namespace.
                let mut readings = HashMap::new();
                let mut exits = std::mem::take(&mut *kubelet.exits.lock().unwrap());
                for pod in pods.all() {
                    let life = lives.entry(pod.metadata.uid.clone()).or_default();
                    if let Some(next) = pod.metadata.uid.as_ref().and_then(|uid| exits.remove(uid)) {
                        life.exit(next);
                    }
                    life.succumb_to(&kubelet.fatal.lock().unwrap());
                    life.go_round_a_crash_loop();
                    if life.is_due() {
                        kubelet.advance(&api, &pod, life, &mut readings);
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

    pub fn has_just_started_a_pod(&self, namespace: &str) -> bool {
        let second = Timestamp::now().as_second();
        self.started.lock().unwrap().values().any(|pod| pod.namespace == namespace && pod.at.as_second() == second)
    }

    /// Pods in `namespace` start, but none gets ready until `during` has returned.
    pub fn withhold_readiness<T>(&self, namespace: &str, during: impl FnOnce() -> T) -> T {
        self.withheld.lock().unwrap().insert(namespace.to_owned());
        let result = during();
        self.withheld.lock().unwrap().remove(namespace);
        result
    }

    /// From now on, each ready pod that has read `value` keeps crashing.
    pub fn crash_on(&self, value: &str) {
        self.fatal.lock().unwrap().insert(value.to_owned());
    }

    /// For a long run, whose pods would add up.
    pub fn forget(&self, uid: &str) {
        self.started.lock().unwrap().remove(uid);
    }

    /// Every pod of `app` that has ever started.
    pub fn history(&self, namespace: &str, app: &str) -> Vec<Started> {
        let started = self.started.lock().unwrap();
        let mut pods: Vec<_> =
            started.values().filter(|pod| pod.namespace == namespace && pod.app == app).cloned().collect();
        pods.sort_by_key(|pod| pod.at);
        pods
    }

    /// It writes the status once at most, so a pod that gets ready at once costs one write.
    fn advance(
        &self,
        api: &Api,
        pod: &DynamicObject,
        life: &mut Life,
        readings: &mut HashMap<String, Option<Reading>>,
    ) {
        let pod = serde_json::to_value(pod).unwrap();
        let (meta, namespace) = (&pod["metadata"], text(&pod["metadata"]["namespace"]));
        life.retry = Some(Instant::now() + RETRY);
        if matches!(life.state, State::ToStart | State::Waiting(_)) {
            if self.stalled.lock().unwrap().contains(namespace) {
                return;
            }
            let read = || {
                let before = this_second();
                config(api, namespace).map(|config| (before, config))
            };
            let Some(reading) = readings.entry(namespace.to_owned()).or_insert_with(read) else { return };
            self.start_containers(&pod, life, reading);
        }
        let may_be_ready = matches!(life.state, State::Running(Some(at)) if at <= Instant::now());
        if may_be_ready && !self.withheld.lock().unwrap().contains(namespace) {
            life.state = State::Ready;
        }
        if !life.is_reported() {
            let status = json!({"metadata": {"uid": meta["uid"]}, "status": life.status(&pod["spec"])});
            let reply = api.merge(&path(namespace, &format!("pod/{}/status", text(&meta["name"]))), &status);
            if reply.status != 0 && reply.status < 429 {
                life.reported = (life.state.clone(), life.starts);
            }
        }
    }

    fn start_containers(&self, pod: &Value, life: &mut Life, (time, config): &Reading) {
        let (meta, spec) = (&pod["metadata"], &pod["spec"]);
        let Some(read) = consumed(spec, config) else {
            let has_volumes = consumed(&spec["volumes"], config).is_some();
            let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
            let lacking = containers.filter(|container| has_volumes && consumed(container, config).is_none());
            life.state = State::Waiting(lacking.map(|container| text(&container["name"]).to_owned()).collect());
            return;
        };
        let mut config = config.clone();
        for (source, snapshot) in snapshots(pod) {
            match config.get(&snapshot).cloned() {
                Some(data) => config.insert(source, data),
                None => config.remove(&source),
            };
        }
        let started = Started {
            namespace: text(&meta["namespace"]).to_owned(),
            app: text(&meta["labels"]["app"]).to_owned(),
            image: text(&spec["containers"][0]["image"]).to_owned(),
            at: Timestamp::now(),
            config: config.into(),
        };
        self.started.lock().unwrap().insert(text(&meta["uid"]).to_owned(), started);
        life.values = read.values().flat_map(BTreeMap::values).cloned().collect();
        let is_broken = life.values.iter().any(|value| value == BROKEN);
        let delay = Duration::from_secs(text(&meta["annotations"][READY_AFTER]).parse().unwrap_or(0));
        life.state = State::Running((!is_broken).then(|| Instant::now() + delay));
        let lasts = Duration::from_secs(text(&meta["annotations"][CRASH_AFTER]).parse().unwrap_or(1));
        life.next_in_loop = crashes(&read).then(|| Instant::now() + lasts);
        life.starts += 1;
        life.first_start.get_or_insert(*time);
        life.latest_start = Some(*time);
    }
}

/// What happens to containers on their node. Each pod is given by name, and must have started.
impl Lab {
    /// They exit, and start again on today's config. Returns once the pod's status shows that, or what they wait for.
    #[track_caller]
    pub fn restart_containers(&self, pod: &str) {
        self.end_containers(pod, State::ToStart);
    }

    /// They exit, and stay in `CrashLoopBackOff` until they are restarted.
    #[track_caller]
    pub fn crash_containers(&self, pod: &str) {
        self.end_containers(pod, State::Crashed);
    }

    /// Once it is deleted, it terminates until it is deleted by force, since no kubelet says that it is done.
    #[track_caller]
    pub fn put_on_a_lost_node(&self, pod: &str, node: &str) {
        let binding = json!({"metadata": {"name": pod}, "target": {"name": node}});
        self.plane.api.send("POST", &self.path(&format!("pod/{pod}/binding")), JSON, &binding).ok();
    }

    /// As during a kubelet's back-off, no container starts until `during` has returned.
    pub fn while_no_container_starts<T>(&self, during: impl FnOnce() -> T) -> T {
        self.plane.kubelet.stalled.lock().unwrap().insert(self.namespace.clone());
        let result = during();
        self.plane.kubelet.stalled.lock().unwrap().remove(&self.namespace);
        result
    }

    #[track_caller]
    fn end_containers(&self, pod: &str, next: State) {
        let pod = format!("pod/{pod}");
        let container = || self.get(&pod)["status"]["containerStatuses"][0].clone();
        wait_until("the kubelet's first report", || container().is_object());
        let (uid, before) = (text(&self.get(&pod)["metadata"]["uid"]).to_owned(), container());
        self.plane.kubelet.exits.lock().unwrap().insert(uid, next);
        wait_until("the containers to exit", || {
            let now = container();
            now["state"] != before["state"] || now["restartCount"] != before["restartCount"]
        });
    }
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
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
