//! One workload's own controller and its kubelet, with pods as the API server shows them. Unlike [`super::pods`], it
//! has canaries, scaling, readiness and container restarts. It knows nothing of restamp.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::world::World;
use crate::model::{json::Lenient, source::Checksum, time::whole_second, workload::Revision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// A surge of one.
    Rolling,
    /// One pod, and a pause.
    Canary,
    /// The highest ordinal first, and nothing while a pod is unready.
    Ordered,
    OnDelete,
}

/// A moment, by the API server's clock and by its resource version.
#[derive(Clone, Copy, Debug)]
pub struct Moment(pub Timestamp, pub u64);

#[derive(Clone, Debug)]
pub struct Pod {
    pub uid: String,
    ordinal: usize,
    template: Value,
    /// As admission has left it.
    spec: Value,
    created: Timestamp,
    version: u64,
    /// When its container last started, and which state of the sources it read.
    pub started: Option<(Timestamp, usize)>,
    /// The states that it read before that.
    pub earlier_reads: Vec<usize>,
    pub is_ready: bool,
    readiness_changed: Timestamp,
    /// When each run that has crashed began and ended.
    pub crashes: Vec<(Timestamp, Timestamp)>,
    /// Why its container is not running, as the kubelet says it.
    pub waits_with: Option<&'static str>,
}

#[derive(Debug)]
pub struct Owner {
    strategy: Strategy,
    pub pods: Vec<Pod>,
    /// The template that it last saw and, for a canary, the one that it would go back to.
    template: Value,
    stable: Value,
    pub is_aborted: bool,
    aborted_at: Option<Timestamp>,
    restarted_at: Value,
    /// Of its latest rollout: the most pods that have been updated and ready, and since when. `None` once it has finished.
    progress: Option<(usize, Timestamp)>,
    /// How many times it has begun a new revision after the first.
    pub rollouts: usize,
}

impl Pod {
    pub fn start(&mut self, Moment(now, version): Moment, state: usize, works: bool) {
        self.earlier_reads.extend(self.started.map(|(_, read)| read));
        (self.started, self.version, self.waits_with) = (Some((now, state)), version, None);
        self.set_ready(works, now);
    }

    pub fn set_ready(&mut self, is_ready: bool, now: Timestamp) {
        if std::mem::replace(&mut self.is_ready, is_ready) != is_ready {
            self.readiness_changed = now;
        }
    }

    pub fn crash(&mut self, now: Timestamp) {
        self.crashes.extend(self.started.map(|(start, _)| (start, now)));
        self.waits_with = Some("CrashLoopBackOff");
        self.set_ready(false, now);
    }

    /// When the kubelet starts a container that has crashed.
    pub fn back_off_ends(&self) -> Option<Timestamp> {
        let (_, end) = self.crashes.last().filter(|_| self.waits_with.is_some())?;
        let seconds = [0, 10, 20, 40, 80, 160].get(self.crashes.len() - 1).unwrap_or(&300);
        Some(*end + SignedDuration::from_secs(*seconds))
    }

    pub fn created(&self) -> Timestamp {
        self.created
    }

    pub fn name(&self) -> String {
        format!("web-{}", self.ordinal)
    }

    pub fn spec(&self) -> &Value {
        &self.spec
    }

    fn object(&self) -> Value {
        let started = self.started.map(|(time, _)| whole_second(time));
        let state = match self.waits_with {
            Some(reason) => json!({"waiting": {"reason": reason}}),
            None => json!({"running": {"startedAt": started}}),
        };
        let ended = |&(start, end): &(_, _)| json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": whole_second(start), "finishedAt": whole_second(end)}});
        let restarts = self.crashes.len().saturating_sub(self.waits_with.is_some().into());
        json!({
            "metadata": {
                "name": self.name(), "uid": self.uid, "resourceVersion": self.version.to_string(),
                "creationTimestamp": whole_second(self.created), "annotations": self.template.at("annotations"),
                "ownerReferences": [{"controller": true, "uid": self.template.to_string()}],
            },
            "spec": self.spec,
            "status": {
                "startTime": whole_second(self.created),
                "containerStatuses": [{"state": state, "ready": self.is_ready, "restartCount": restarts, "lastState": self.crashes.last().map(ended)}],
                "conditions": [{
                    "type": "Ready", "status": if self.is_ready { "True" } else { "False" },
                    "lastTransitionTime": whole_second(self.readiness_changed),
                }],
            },
        })
    }
}

impl Owner {
    pub fn new(strategy: Strategy, world: &World) -> Self {
        let (template, restarted_at) = (template(world), Value::Null);
        let stable = template.clone();
        Self {
            strategy,
            pods: Vec::new(),
            stable,
            template,
            is_aborted: false,
            aborted_at: None,
            restarted_at,
            progress: None,
            rollouts: 0,
        }
    }

    pub fn objects(&self) -> Vec<Value> {
        self.pods.iter().map(Pod::object).collect()
    }

    pub fn is_outdated(&self, pod: &Pod) -> bool {
        self.strategy == Strategy::Ordered && pod.template != self.template
    }

    pub fn is_in_canary(&self) -> bool {
        self.strategy == Strategy::Canary && self.stable != self.template
    }

    pub fn promote(&mut self) {
        if self.pods.iter().any(|pod| pod.template == self.template && pod.is_ready) && !self.is_aborted {
            self.stable.clone_from(&self.template);
        }
    }

    /// Reads its spec, creates or deletes one pod at most, and writes its status.
    pub fn step(&mut self, world: &mut World, now: Moment) {
        let (spec, template) = (world.object().at("spec"), template(world));
        self.is_aborted &= template == self.template;
        self.rollouts += usize::from(template != self.template);
        self.progress = (template != self.template).then_some((0, now.0)).or(self.progress);
        self.template = template;
        let (replicas, restart_at) = (spec["replicas"].as_u64().unwrap().try_into().unwrap(), spec.time("restartAt"));
        match self.strategy {
            Strategy::Rolling | Strategy::Canary => self.move_replica_sets(replicas, restart_at, now),
            Strategy::Ordered | Strategy::OnDelete => self.move_ordinals(replicas, now),
        }
        if restart_at.is_some_and(|at| at <= now.0 && self.pods.iter().all(|pod| pod.created >= at)) {
            self.restarted_at = spec.at("restartAt").clone();
        }
        for pod in self.pods.iter_mut().filter(|pod| pod.version == now.1 && pod.started.is_none()) {
            pod.spec = world.admit_pod(pod.object())["spec"].take();
        }
        self.aborted_at = self.aborted_at.or(Some(whole_second(now.0))).filter(|_| self.is_aborted);
        self.write_revisions(world, now.0);
        self.write_status(world, replicas);
    }

    /// A ReplicaSet gets its workload's annotations for as long as it is the newest, and a ControllerRevision only once.
    fn write_revisions(&self, world: &mut World, now: Timestamp) {
        let (object, name) = (world.object().clone(), |template: &Value| format!("web-{}", hash(template)));
        let (sets, newest) = (&mut world.replica_sets, name(&self.template));
        let is_newest = |set: &Value| set.text("metadata.name") == Some(&newest);
        let number = sets.last().map_or(1, |last| Revision::of(last).number + i64::from(!is_newest(last)));
        let mut set = sets.extract_if(.., |set| is_newest(set)).last().unwrap_or_else(|| {
            let owner = json!({"uid": object.at("metadata.uid"), "controller": true});
            let metadata = json!({"name": newest, "creationTimestamp": whole_second(now), "ownerReferences": [owner]});
            json!({"metadata": metadata, "spec": {"template": object.at("spec.template")}})
        });
        let has_replica_sets = matches!(self.strategy, Strategy::Rolling | Strategy::Canary);
        if has_replica_sets || set.at("metadata.annotations").is_null() {
            json_patch::merge(&mut set, &json!({"metadata": {"annotations": object.at("metadata.annotations")}}));
        }
        set["metadata"]["annotations"]["deployment.kubernetes.io/revision"] = number.to_string().into();
        sets.push(set);
        for set in sets.iter_mut().filter(|_| has_replica_sets) {
            let is_its = |pod: &&Pod| pod.is_ready && set.text("metadata.name") == Some(&name(&pod.template));
            set["status"] = json!({"readyReplicas": self.pods.iter().filter(is_its).count()});
        }
    }

    fn move_replica_sets(&mut self, replicas: usize, restart_at: Option<Timestamp>, now: Moment) {
        let canaries = usize::from(!self.is_aborted);
        let wanted = if self.is_in_canary() {
            vec![(self.template.clone(), canaries), (self.stable.clone(), replicas)]
        } else {
            vec![(self.template.clone(), replicas)]
        };
        let count = |template: &Value| self.pods.iter().filter(|pod| pod.template == *template).count();
        let quota = |pod: &Pod| wanted.iter().find(|(template, _)| pod.template == *template).map_or(0, |it| it.1);
        let ready = self.pods.iter().filter(|pod| pod.is_ready).count();
        let is_spare = |pod: &Pod| count(&pod.template) > quota(pod) && (!pod.is_ready || ready > replicas);
        let is_due = |pod: &Pod| ready >= replicas && restart_at.is_some_and(|at| pod.created < at && at <= now.0);
        let lacking = wanted.iter().find(|(template, wanted)| count(template) < *wanted);
        if let Some(index) = self.pods.iter().position(|pod| is_spare(pod) || is_due(pod)) {
            self.pods.remove(index);
        } else if let Some((template, _)) = lacking.filter(|_| self.pods.len() <= replicas || self.is_in_canary()) {
            self.create(template.clone(), now.1.try_into().unwrap(), now);
        }
    }

    fn move_ordinals(&mut self, replicas: usize, now: Moment) {
        self.pods.retain(|pod| pod.ordinal < replicas);
        let lacking = (0..replicas).find(|ordinal| self.pods.iter().all(|pod| pod.ordinal != *ordinal));
        let may_go_on = self.pods.iter().all(|pod| pod.is_ready || lacking.is_some_and(|it| pod.ordinal > it));
        let old = self.pods.iter().filter(|pod| pod.template != self.template).map(|pod| pod.ordinal).max();
        match lacking {
            Some(ordinal) if may_go_on => self.create(self.template.clone(), ordinal, now),
            None if may_go_on && self.strategy == Strategy::Ordered => self.pods.retain(|pod| Some(pod.ordinal) != old),
            _ => {}
        }
    }

    fn create(&mut self, template: Value, ordinal: usize, Moment(created, version): Moment) {
        let uid = format!("pod-{version}");
        self.pods.push(Pod {
            uid,
            ordinal,
            spec: template.at("spec").clone(),
            template,
            created,
            version,
            started: None,
            earlier_reads: Vec::new(),
            is_ready: false,
            readiness_changed: created,
            crashes: Vec::new(),
            waits_with: None,
        });
    }

    fn write_status(&mut self, world: &mut World, replicas: usize) {
        let updated = self.pods.iter().filter(|pod| pod.template == self.template).count();
        let ready = self.pods.iter().filter(|pod| pod.is_ready).count();
        let phase = match self.is_in_canary() {
            _ if self.is_aborted => "Degraded",
            true => "Paused",
            false if [updated, ready, self.pods.len()] == [replicas; 3] => "Healthy",
            false => "Progressing",
        };
        if self.strategy == Strategy::Ordered && phase == "Healthy" {
            self.stable.clone_from(&self.template);
        }
        let arrived = self.pods.iter().filter(|pod| pod.template == self.template && pod.is_ready).count();
        self.progress = self
            .progress
            .filter(|_| phase != "Healthy")
            .map(|most| if arrived > most.0 { (arrived, world.now) } else { most });
        let deadline = SignedDuration::from_secs(world.object().number("spec.progressDeadlineSeconds").unwrap_or(600));
        let reason = match self.progress {
            None if self.rollouts > 0 => "NewReplicaSetAvailable",
            Some((_, since)) if world.now > since + deadline => "ProgressDeadlineExceeded",
            _ => "ReplicaSetUpdated",
        };
        let object = world.object_mut();
        let status = json!({
            "observedGeneration": object.at("metadata.generation"), "replicas": self.pods.len(),
            "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready,
            "conditions": [{"type": "Progressing", "reason": reason}],
            "phase": phase, "abort": self.is_aborted, "abortedAt": self.aborted_at, "restartedAt": self.restarted_at,
            "stableRS": hash(&self.stable), "currentPodHash": hash(&self.template),
            "currentRevision": hash(&self.stable), "updateRevision": hash(&self.template),
        });
        if object["status"] != status {
            object["metadata"]["resourceVersion"] = (object.version() + 1).into();
            object["status"] = status;
        }
    }
}

fn hash(template: &Value) -> String {
    Checksum::of(&template.to_string()).to_string()
}

fn template(world: &World) -> Value {
    let template = world.object().at("spec.template");
    let annotations = template.pairs("metadata.annotations").collect::<std::collections::BTreeMap<_, _>>();
    json!({"annotations": annotations, "spec": template.at("spec")})
}
