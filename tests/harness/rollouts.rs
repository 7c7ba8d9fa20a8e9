//! Argo Rollouts: the real controller where its path is given, or else a stand-in.
//!
//! The stand-in keeps one ReplicaSet for each template, and scales the others down once that is ready. Of a strategy
//! it knows only a canary's endless pause. It honours `workloadRef`, `restartAt`, `status.abort` and `revisionHistoryLimit`.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    process::Command,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    api::{Api, path},
    control_plane::ControlPlane,
    items,
    lab::Lab,
    mirror::Mirror,
    process::{Process, free_port, given},
    text, wait_for,
};

pub const REAL: &[&str] = &["ARGO_ROLLOUTS_BIN", "ARGO_ROLLOUTS_CRDS"];

const REVISION: &str = "rollout.argoproj.io/revision";
/// The controller's writes are entered under the name of its program, which in a cluster is this.
const PROGRAM: &str = "rollouts-controller";

pub fn start_real(plane: &ControlPlane) -> Process {
    plane.apply_file(&given("ARGO_ROLLOUTS_CRDS"));
    let program = plane.directory.join(PROGRAM);
    std::os::unix::fs::symlink(given("ARGO_ROLLOUTS_BIN"), program).unwrap();
    spawn_real(plane)
}

/// For a cluster that has had [`start_real`].
pub fn spawn_real(plane: &ControlPlane) -> Process {
    let ports = [format!("--metricsPort={}", free_port()), format!("--healthzPort={}", free_port())];
    let mut command = Command::new(plane.directory.join(PROGRAM));
    Process::spawn(
        "argo-rollouts",
        plane.aim(&mut command).args(ports).args(["--leader-elect=false", "--qps=500", "--burst=500"]),
    )
}

/// What people do with a Rollout of the real controller.
impl Lab {
    #[track_caller]
    pub fn await_pause(&self, what: &str, revision: i64) {
        wait_for("the Rollout to pause", || {
            let (status, rollouts) = (self.get(what)["status"].clone(), self.rollouts(what));
            let is_newest = |set: &Value| {
                set["metadata"]["labels"]["rollouts-pod-template-hash"] == status["currentPodHash"]
                    && text(&set["metadata"]["annotations"]["rollout.argoproj.io/revision"])
                        == (revision + 1).to_string()
            };
            let is_paused =
                status["phase"] == "Paused" && rollouts == revision && self.revisions(what).iter().any(is_newest);
            is_paused.then_some(()).ok_or(format!("{rollouts} rollouts, {status}"))
        });
    }

    /// Up to 1.9, the controller puts the answer to its own write into its cache, over any newer event.
    /// It can so miss a promotion that follows its pause at once, and it takes another event to show it.
    pub fn promote(&self, what: &str) {
        let place = |status: &Value| json!([status["currentStepIndex"], status["blueGreen"]["activeSelector"]]);
        let paused_at = place(&self.get(what)["status"]);
        wait_for("the controller to act on the promotion", || {
            let rollout = self.get(what);
            if place(&rollout["status"]) != paused_at {
                return Ok(());
            }
            let version = &rollout["metadata"]["resourceVersion"];
            let promotion = json!({"metadata": {"resourceVersion": version}, "status": {"pauseConditions": null}});
            self.plane.api.merge(&self.path(&format!("{what}/status")), &promotion);
            self.nudge(what, &rollout);
            Err(rollout["status"].to_string())
        });
    }

    /// The controller can miss this too.
    pub fn scale_rollout(&self, what: &str, replicas: u32) {
        self.scale(what, replicas);
        wait_for("the controller to observe the scale", || {
            let rollout = self.get(what);
            if rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"].to_string().as_str() {
                return Ok(());
            }
            self.nudge(what, &rollout);
            Err(rollout["status"].to_string())
        });
    }

    /// The controller can miss an abort just as it can a promotion.
    pub fn abort(&self, what: &str) {
        wait_for("the controller to act on the abort", || {
            let rollout = self.get(what);
            if rollout["status"]["phase"] == "Degraded" {
                return Ok(());
            }
            self.patch(&format!("{what}/status"), &json!({"status": {"abort": true}}));
            self.nudge(what, &rollout);
            Err(rollout["status"].to_string())
        });
    }

    /// Has the controller look at the Rollout again.
    fn nudge(&self, what: &str, rollout: &Value) {
        self.patch(what, &json!({"metadata": {"labels": {"nudged": rollout["metadata"]["resourceVersion"]}}}));
    }
}

pub fn start_stand_in(plane: &ControlPlane) {
    plane.define("argoproj.io/v1alpha1", "Rollout", &json!({"status": {}}));
    let (alive, api) = (Arc::downgrade(&plane.kubelet), plane.api.clone());
    let stand_in = StandIn {
        rollouts: Mirror::of(&api, "argoproj.io", "v1alpha1", "Rollout"),
        deployments: Mirror::of(&api, "apps", "v1", "Deployment"),
        replica_sets: Mirror::of(&api, "apps", "v1", "ReplicaSet"),
        pod_templates: Mirror::of(&api, "", "v1", "PodTemplate"),
        api,
    };
    std::thread::spawn(move || {
        // The versions at which each Rollout last needed nothing.
        let mut at_rest = HashMap::new();
        while alive.strong_count() > 0 {
            for rollout in stand_in.rollouts.all() {
                let (target, sets) = (stand_in.target(&rollout), stand_in.replica_sets_of(&rollout));
                let objects = [&rollout].into_iter().chain(&target).chain(&sets);
                let versions: Vec<_> = objects.map(|object| object.metadata.resource_version.clone()).collect();
                if at_rest.get(&rollout.metadata.uid) != Some(&versions) {
                    let json = |object: &Arc<DynamicObject>| json!(**object);
                    let sets: Vec<_> = sets.iter().map(json).collect();
                    if stand_in.reconcile(&json(&rollout), target.as_ref().map(json), &sets) == Some(true) {
                        at_rest.insert(rollout.metadata.uid.clone(), versions);
                    }
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}

struct StandIn {
    api: Api,
    rollouts: Mirror,
    deployments: Mirror,
    replica_sets: Mirror,
    pod_templates: Mirror,
}

impl StandIn {
    fn target(&self, rollout: &DynamicObject) -> Option<Arc<DynamicObject>> {
        let reference = &rollout.data["spec"]["workloadRef"];
        let mirror = match reference["kind"].as_str()? {
            "Deployment" => &self.deployments,
            "ReplicaSet" => &self.replica_sets,
            "PodTemplate" => &self.pod_templates,
            _ => return None,
        };
        let (namespace, name) = (&rollout.metadata.namespace, reference["name"].as_str());
        mirror.matching(|target| target.namespace == *namespace && target.name.as_deref() == name).pop()
    }

    fn replica_sets_of(&self, rollout: &DynamicObject) -> Vec<Arc<DynamicObject>> {
        let uid = rollout.metadata.uid.as_ref();
        self.replica_sets.matching(|set| set.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == uid))
    }

    /// Takes one step, and says whether none was needed.
    fn reconcile(&self, rollout: &Value, target: Option<Value>, sets: &[Value]) -> Option<bool> {
        let (meta, spec, status) = (&rollout["metadata"], &rollout["spec"], &rollout["status"]);
        let (namespace, name, replicas) = (text(&meta["namespace"]), text(&meta["name"]), spec["replicas"].as_i64()?);
        let target_generation = target.as_ref().map(|target| target["metadata"]["generation"].to_string());
        let mut template = match target {
            None if spec["workloadRef"]["kind"].is_string() => return None,
            None => spec.get("template")?.clone(),
            Some(target) => target.get("template").or(target.pointer("/spec/template"))?.clone(),
        };
        template["metadata"]["labels"].as_object()?;
        if template["metadata"]["annotations"] == json!({}) {
            template["metadata"].as_object_mut()?.remove("annotations");
        }
        let hash =
            format!("{:08x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(template.to_string()) >> 32);
        template["metadata"]["labels"]["rollouts-pod-template-hash"] = hash.clone().into();
        let set_name = format!("{name}-{hash}");

        let revision = |set: &Value| text(&set["metadata"]["annotations"][REVISION]).parse().unwrap_or(0);
        let newest: u32 = sets.iter().map(revision).max().unwrap_or(0);
        let current = sets.iter().find(|set| set["metadata"]["name"] == set_name.as_str());
        if current.is_none_or(|set| revision(set) < newest) {
            let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": name, "uid": meta["uid"], "controller": true});
            let metadata = json!({"name": set_name, "ownerReferences": [owner], "labels": template["metadata"]["labels"], "annotations": {REVISION: (newest + 1).to_string()}});
            let spec = json!({"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
            self.api.apply(
                namespace,
                &json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}),
                "stand-in",
            );
            return None;
        }

        let is_aborted = status["abort"] == true && status["currentPodHash"] == hash.as_str();
        let is_up = !is_aborted && current?["status"]["readyReplicas"].as_i64().unwrap_or(0) >= replicas;
        let is_paused = is_up && awaits_promotion(rollout, &hash);
        let stable = if is_up && !is_paused { hash.as_str() } else { status["stableRS"].as_str().unwrap_or(&hash) };
        let mut is_at_rest = true;
        for set in sets {
            let set_hash = text(&set["metadata"]["labels"]["rollouts-pod-template-hash"]);
            let url = path(namespace, &format!("replicaset/{name}-{set_hash}"));
            let wanted = if set_hash == stable || (set_hash == hash && !is_aborted) { replicas } else { 0 };
            let newer = sets.iter().filter(|other| revision(other) > revision(set)).count() as u64;
            let is_expired = spec["revisionHistoryLimit"].as_u64().is_some_and(|limit| newer > limit);
            if set["spec"]["replicas"] != wanted {
                self.api.merge(&url, &json!({"spec": {"replicas": wanted}}));
                is_at_rest = false;
            } else if is_expired && set_hash != stable && set["status"]["replicas"] == 0 {
                self.api.delete(&url);
                is_at_rest = false;
            }
        }

        let phase = match (is_aborted, is_up, is_paused) {
            (true, ..) => "Degraded",
            (_, false, _) => "Progressing",
            (_, _, true) => "Paused",
            _ => "Healthy",
        };
        let mut next = json!({
            "observedGeneration": meta["generation"].to_string(), "workloadObservedGeneration": target_generation,
            "currentPodHash": hash, "stableRS": stable, "abort": is_aborted, "restartedAt": status["restartedAt"],
            "phase": phase, "pauseConditions": is_paused.then(|| json!([{"reason": "CanaryPauseStep"}])),
        });
        // These are how restamp knows that a canary, paused or aborted, has left the stable pods.
        if has_pause(rollout) {
            let total = |field| sets.iter().filter_map(|set| set["status"][field].as_i64()).sum::<i64>();
            for field in ["replicas", "readyReplicas", "availableReplicas"] {
                next[field] = total(field).into();
            }
            next["updatedReplicas"] = current?["status"]["replicas"].as_i64().unwrap_or(0).into();
        }
        if spec["restartAt"] != status["restartedAt"] {
            is_at_rest = false;
            if self.restart(namespace, name, &spec["restartAt"]).is_some() {
                next["restartedAt"] = spec["restartAt"].clone();
            }
        }
        if next.as_object()?.iter().any(|(field, value)| status[field] != *value) {
            let unless_moved = json!({"resourceVersion": meta["resourceVersion"]});
            self.api.merge(
                &path(namespace, &format!("rollout/{name}/status")),
                &json!({"metadata": unless_moved, "status": next}),
            );
            is_at_rest = false;
        }
        Some(is_at_rest)
    }

    /// `None` unless every pod from before then is gone.
    fn restart(&self, namespace: &str, name: &str, at: &Value) -> Option<()> {
        let at = text(at).parse().ok().filter(|at| *at < Timestamp::now())?;
        let pods = self.api.get(&path(namespace, "pod?labelSelector=rollouts-pod-template-hash")).body;
        for pod in pods["items"].as_array()? {
            let meta = &pod["metadata"];
            let is_ours =
                text(&meta["ownerReferences"][0]["name"]).rsplit_once('-').is_some_and(|(owner, _)| owner == name);
            if is_ours && text(&meta["creationTimestamp"]).parse::<Timestamp>().ok()? < at {
                let reply = self.api.delete(&path(namespace, &format!("pod/{}", text(&meta["name"]))));
                (reply.is_ok() || reply.status == 404).then_some(())?;
            }
        }
        Some(())
    }
}

fn has_pause(rollout: &Value) -> bool {
    items(&rollout["spec"]["strategy"]["canary"]["steps"]).contains(&json!({"pause": {}}))
}

/// To promote a canary is to take its `pauseConditions` away.
fn awaits_promotion(rollout: &Value, hash: &str) -> bool {
    let status = &rollout["status"];
    let is_canary = status["stableRS"].as_str().is_some_and(|stable| stable != hash);
    let is_promoted =
        status["phase"] == "Paused" && status["currentPodHash"] == hash && status["pauseConditions"].is_null();
    is_canary && !is_promoted && has_pause(rollout)
}
