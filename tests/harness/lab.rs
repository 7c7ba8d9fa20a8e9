//! One test's namespace, and what a user would look at in it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{
    api::{self, JSON, Reply, path},
    await_next_second,
    control_plane::{ControlPlane, RESTAMP_USER},
    items,
    kubelet::{self, Started},
    manifest::{Manifest, cron_job, daemon_set, deployment, job, rollout, source, stateful_set},
    process::{Output, run, unique},
    restamp, text, wait_for, wait_until,
};

pub const STAMP: &str = "restamp.dev/config-hash";

pub fn pins_in(template: &Value) -> Vec<String> {
    let pins =
        text(&template["metadata"]["annotations"]["restamp.dev/pins"]).split(',').filter_map(|pin| pin.split_once('='));
    pins.map(|(source, name)| format!("{}/{name}", source.split('/').next().unwrap())).collect()
}

pub struct Lab {
    pub plane: Arc<ControlPlane>,
    pub namespace: String,
    unwatched: Mutex<Vec<&'static str>>,
    /// The kinds that the test has named, if its barriers are only for its own namespace.
    kinds_in_use: Option<Mutex<HashSet<String>>>,
    /// Nothing in the audit log before this is about the namespace.
    audit_start: u64,
}

impl Lab {
    pub fn new(plane: &Arc<ControlPlane>) -> Self {
        let audit_start = plane.audit_length();
        let mut lab = Self::named(plane, &unique("lab"));
        lab.audit_start = audit_start;
        lab
    }

    /// For a cluster that tests share. A [`Self::barrier`] then speaks for this namespace alone, and so can skip
    /// the workload kinds that it has never had.
    pub fn beside_others(plane: &Arc<ControlPlane>) -> Self {
        let mut lab = Self::new(plane);
        lab.kinds_in_use = Some(Mutex::default());
        lab
    }

    pub fn named(plane: &Arc<ControlPlane>, namespace: &str) -> Self {
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        plane.api.apply("", &object, "harness").ok();
        Self {
            plane: plane.clone(),
            namespace: namespace.to_owned(),
            unwatched: Mutex::default(),
            kinds_in_use: None,
            audit_start: 0,
        }
    }

    pub fn path(&self, what: &str) -> String {
        self.note_kind(what);
        path(&self.namespace, what)
    }

    fn note_kind(&self, what: &str) {
        if let Some(kinds) = &self.kinds_in_use {
            kinds.lock().unwrap().extend(what.split(['/', '?']).next().map(str::to_lowercase));
        }
    }

    /// The list finds what another program has made, and the notes what has been deleted since.
    fn may_have_had(&self, kind: &str) -> bool {
        let Some(kinds) = &self.kinds_in_use else { return true };
        let kind = kind.to_lowercase();
        let is_noted = kinds.lock().unwrap().contains(&kind);
        is_noted || {
            let reply = self.plane.api.get(&path(&self.namespace, &kind));
            !reply.is_ok() || !items(&reply.body["items"]).is_empty()
        }
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.plane.api.get(&self.path(what)).ok().body
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.plane.api.list(&self.path(kind))
    }

    #[track_caller]
    pub fn create(&self, manifest: &Manifest) -> Reply {
        self.note_kind(text(&manifest.0["kind"]));
        self.plane.api.create(&self.namespace, &manifest.0).ok()
    }

    /// A server-side apply.
    #[track_caller]
    pub fn apply(&self, manifest: &Manifest) -> Reply {
        self.note_kind(text(&manifest.0["kind"]));
        self.plane.api.apply(&self.namespace, &manifest.0, "owner").ok()
    }

    /// A PUT of the bare manifest, as `kubectl replace` or Argo CD's `Replace=true` sends.
    #[track_caller]
    pub fn replace(&self, manifest: &Manifest) -> Reply {
        self.replace_with(manifest, "")
    }

    #[track_caller]
    pub fn replace_with(&self, manifest: &Manifest, query: &str) -> Reply {
        let url = api::location(&self.namespace, &manifest.0);
        wait_for("a replace with no conflict", || {
            let version = &self.plane.api.get(&url).ok().body["metadata"]["resourceVersion"];
            let object = manifest.clone().merged(&json!({"metadata": {"resourceVersion": version}}));
            Some(self.plane.api.send("PUT", &format!("{url}?{query}"), JSON, &object.0))
                .filter(|r| r.status != 409)
                .ok_or("409".into())
        })
        .ok()
    }

    #[track_caller]
    pub fn patch(&self, what: &str, changes: &Value) -> Reply {
        self.plane.api.merge(&self.path(what), changes).ok()
    }

    /// Sets one of restamp's annotations or, with `None`, removes it.
    #[track_caller]
    pub fn annotate<'a>(&self, what: &str, setting: &str, value: impl Into<Option<&'a str>>) -> Reply {
        self.patch(what, &json!({"metadata": {"annotations": {format!("restamp.dev/{setting}"): value.into()}}}))
    }

    #[track_caller]
    pub fn delete(&self, what: &str) {
        self.plane.api.delete(&self.path(what)).ok();
    }

    /// Creates a source, or sets all its data. It lets the second pass in which a pod has started, since no time would
    /// tell on which side of the write that was.
    #[track_caller]
    pub fn put(&self, name: &str, data: &[(&str, &str)]) {
        if self.plane.kubelet.has_just_started_a_pod(&self.namespace) {
            await_next_second();
        }
        self.apply(&source(name, data));
    }

    /// The same, for a source with the one key `value`.
    #[track_caller]
    pub fn set(&self, name: &str, value: &str) {
        self.put(name, &[("value", value)]);
    }

    /// As one change, however long the writes take.
    #[track_caller]
    pub fn set_together(&self, values: &[(&str, &str)]) {
        self.freeze("true");
        values.iter().for_each(|(name, value)| self.set(name, value));
        self.barrier();
        self.freeze(None);
    }

    /// Has the API server refuse updates that break `rule`, for the objects whose `label` is this
    /// namespace's name. Returns once it refuses `probe`: an object, and a patch by restamp to it.
    pub fn refuse_updates(&self, label: &str, group: &str, resource: &str, rule: &str, probe: (&str, &Value)) {
        let policy = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": self.namespace}, "spec": spec});
        let rules =
            json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]}]);
        let constraints = json!({"objectSelector": {"matchLabels": {label: self.namespace}}, "resourceRules": rules});
        let spec =
            json!({"matchConstraints": constraints, "validations": [{"expression": rule, "message": "change freeze"}]});
        self.plane.api.create("", &policy("ValidatingAdmissionPolicy", spec)).ok();
        self.plane
            .api
            .create(
                "",
                &policy(
                    "ValidatingAdmissionPolicyBinding",
                    json!({"policyName": self.namespace, "validationActions": ["Deny"]}),
                ),
            )
            .ok();
        let url = self.path(&format!("{}?dryRun=All&fieldManager=restamp", probe.0));
        wait_until("the policy to bite", || !self.plane.api.merge(&url, probe.1).is_ok());
    }

    /// Takes that back.
    pub fn allow_updates(&self) {
        let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
        self.plane.api.delete(&format!("{bindings}/{}", self.namespace)).ok();
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        self.plane.kubectl(&[&["--namespace", &self.namespace], arguments].concat())
    }

    pub fn restamp_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(restamp::binary());
        self.plane.aim(&mut command).args(arguments).args(["-n", &self.namespace]);
        command
    }

    pub fn restamp(&self, arguments: &[&str]) -> Output {
        run(&mut self.restamp_command(arguments))
    }

    /// Lets `user` read these resources in this namespace. Returns their kubeconfig.
    pub fn reader(&self, user: &str, resources: &[&str]) -> PathBuf {
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
        self.plane.grant(user, Some(&self.namespace), user, &rules);
        let may = |resource| self.kubectl(&["auth", "can-i", "list", resource, "--as", user]).code == Some(0);
        wait_until("the rights", || {
            ["deployments", "pods", "secrets"]
                .iter()
                .all(|it| may(it) == (resources == ["*"] || resources.contains(it)))
        });
        self.plane.kubeconfig(user)
    }

    /// Runs restamp with the rights of whoever has this kubeconfig.
    pub fn restamp_as(&self, kubeconfig: &Path, arguments: &[&str]) -> Output {
        run(self.restamp_command(arguments).env("KUBECONFIG", kubeconfig))
    }

    /// The workload's row in `restamp status`.
    #[track_caller]
    pub fn status(&self, what: &str) -> Value {
        serde_json::from_str::<Value>(&self.restamp(&["status", what, "-ojson"]).ok()).unwrap()["items"][0].take()
    }

    #[track_caller]
    pub fn await_state(&self, what: &str, state: &str) -> Value {
        wait_for(&format!("{what} to be {state}"), || {
            let row = self.status(what);
            if row["state"] == state { Ok(row) } else { Err(row.to_string()) }
        })
    }

    /// A rollout gets no further than its first new pod until `during` has returned.
    pub fn while_no_pod_gets_ready<T>(&self, during: impl FnOnce() -> T) -> T {
        self.plane.kubelet.withhold_readiness(&self.namespace, during)
    }

    pub fn scale(&self, what: &str, replicas: u32) {
        self.patch(what, &json!({"spec": {"replicas": replicas}}));
    }

    pub fn mark(&self, what: &str, mark: &str) -> Option<String> {
        self.get(what)["metadata"]["annotations"][format!("restamp.dev/{mark}")].as_str().map(str::to_owned)
    }

    pub fn record(&self, what: &str) -> Value {
        self.mark(what, "applied").map(|record| serde_json::from_str(&record).unwrap()).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_mark(&self, what: &str, mark: &str, part: &str) -> String {
        wait_for(&format!("{part:?} in the {mark} of {what}"), || match self.mark(what, mark) {
            Some(value) if value.contains(part) => Ok(value),
            other => Err(format!("{other:?}")),
        })
    }

    #[track_caller]
    pub fn await_no_mark(&self, what: &str, mark: &str) {
        wait_for(&format!("the {mark} of {what} to go"), || self.mark(what, mark).map_or(Ok(()), Err));
    }

    /// restamp writes its record once more after the last pod is ready.
    #[track_caller]
    pub fn await_end_of_restart(&self, what: &str) {
        wait_for(&format!("the record of {what} to show the restart's end"), || {
            let last = self.record(what)["last"].take();
            if last["step"] == "ended" { Ok(()) } else { Err(last.to_string()) }
        });
    }

    pub fn stamp(&self, what: &str) -> Option<String> {
        Manifest(self.get(what)).template()["metadata"]["annotations"][STAMP].as_str().map(str::to_owned)
    }

    /// The snapshots that a workload's template names, as `kind/name`.
    pub fn pins(&self, what: &str) -> Vec<String> {
        pins_in(Manifest(self.get(what)).template())
    }

    /// All that the namespace has, as `kind/name`.
    pub fn snapshots(&self) -> Vec<String> {
        let of = |kind| {
            self.list(&format!("{kind}?labelSelector=restamp.dev/snapshot"))
                .into_iter()
                .map(move |it| format!("{kind}/{}", text(&it["metadata"]["name"])))
        };
        ["configmap", "secret"].into_iter().flat_map(of).collect()
    }

    /// Deletes a pod that has read `value`, and returns once it is gone.
    pub fn delete_pod_on(&self, what: &str, source: &str, value: &str) {
        let pod = self.pods_on(what, source, value).remove(0);
        let uid = self.get(&format!("pod/{pod}"))["metadata"]["uid"].take();
        self.delete(&format!("pod/{pod}?gracePeriodSeconds=0"));
        wait_until("the pod to go", || !self.pod_uids(what).contains(&text(&uid).to_owned()));
    }

    /// Creates a workload and waits until it runs.
    #[track_caller]
    pub fn deploy(&self, manifest: &Manifest) -> String {
        self.create(manifest);
        self.await_running(&manifest.id());
        manifest.id()
    }

    /// The ReplicaSets or ControllerRevisions of a workload.
    pub fn revisions(&self, what: &str) -> Vec<Value> {
        self.revisions_of(&self.get(what))
    }

    fn revisions_of(&self, workload: &Value) -> Vec<Value> {
        let kind = match text(&workload["kind"]) {
            "StatefulSet" | "DaemonSet" => "controllerrevision",
            _ => "replicaset",
        };
        self.list(kind)
            .into_iter()
            .filter(|revision| revision["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"])
            .collect()
    }

    /// How many times its own controller has begun a new revision after the first.
    pub fn rollouts(&self, what: &str) -> i64 {
        let number = |revision: &Value| {
            let annotated =
                |group| text(&revision["metadata"]["annotations"][format!("{group}/revision")]).parse().ok();
            revision["revision"].as_i64().or(annotated("rollout.argoproj.io")).or(annotated("deployment.kubernetes.io"))
        };
        self.revisions(what).iter().filter_map(number).max().unwrap_or(0) - 1
    }

    pub fn pods(&self, what: &str) -> Vec<Value> {
        self.pods_of(&self.get(what))
    }

    fn pods_of(&self, workload: &Value) -> Vec<Value> {
        let owners: Vec<_> =
            self.revisions_of(workload).iter().chain([workload]).map(|o| o["metadata"]["uid"].clone()).collect();
        self.list("pod")
            .into_iter()
            .filter(|pod| owners.contains(&pod["metadata"]["ownerReferences"][0]["uid"]))
            .collect()
    }

    pub fn pod_uids(&self, what: &str) -> Vec<String> {
        self.pods(what).iter().map(|pod| text(&pod["metadata"]["uid"]).to_owned()).collect()
    }

    /// The `value` in `source` when each of the workload's pods started.
    pub fn values(&self, what: &str, source: &str) -> Vec<String> {
        let pods = self.pod_uids(what).into_iter().filter_map(|uid| self.plane.kubelet.pod(&uid));
        let mut values: Vec<_> = pods
            .map(|pod| pod.config.get(source).and_then(|data| data.get("value")).cloned().unwrap_or_default())
            .collect();
        values.sort();
        values
    }

    #[track_caller]
    pub fn await_values(&self, what: &str, source: &str, expected: &[&str]) {
        wait_for(&format!("the pods of {what} to have read {expected:?}"), || {
            let values = self.values(what, source);
            if values == expected { Ok(()) } else { Err(format!("{values:?}")) }
        });
    }

    /// The names of the pods that started on this `value` in `source`.
    pub fn pods_on(&self, what: &str, source: &str, value: &str) -> Vec<String> {
        let has_read = |pod: &Value| {
            self.plane
                .kubelet
                .pod(text(&pod["metadata"]["uid"]))
                .is_some_and(|pod| pod.config[source]["value"] == value)
        };
        self.pods(what).into_iter().filter(has_read).map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
    }

    /// The pods that restamp has evicted, in order.
    pub fn evicted(&self) -> Vec<String> {
        let is_eviction =
            |it: &Value| it["objectRef"]["subresource"] == "eviction" && it["responseStatus"]["code"] == 201;
        self.requests().into_iter().filter(is_eviction).map(|it| text(&it["objectRef"]["name"]).to_owned()).collect()
    }

    /// Every pod labelled with the workload's name that has ever started, in that order.
    pub fn history(&self, what: &str) -> Vec<Started> {
        self.plane.kubelet.history(&self.namespace, what.split_once('/').unwrap().1)
    }

    /// The pods, if they are as many as asked for, ready, and of one revision that is the latest.
    pub fn running(&self, what: &str) -> Result<Vec<Value>, String> {
        let object = self.get(what);
        let (status, wanted) = (&object["status"], object["spec"]["replicas"].as_u64().unwrap_or(1));
        let observed = status["observedGeneration"].to_string().replace('"', "");
        let is_all = |count: &str| status[count].as_u64().unwrap_or(0) == wanted;
        let is_updated = match text(&object["kind"]) {
            "Rollout" => status["phase"] == "Healthy" && status["stableRS"] == status["currentPodHash"],
            // restamp goes by the status, which can be well behind the pods.
            "DaemonSet" => ["updatedNumberScheduled", "numberAvailable"].into_iter().all(is_all),
            "Deployment" | "StatefulSet" => ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(is_all),
            _ => is_all("updatedReplicas"),
        };
        if !is_updated || observed.parse() != Ok(object["metadata"]["generation"].as_i64().unwrap()) {
            return Err(format!("generation {}, status {status}", object["metadata"]["generation"]));
        }

        let pods = self.pods_of(&object);
        let revision = |pod: &Value| {
            ["pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"]
                .map(|l| pod["metadata"]["labels"][l].clone())
        };
        let ready = pods.iter().filter(|pod| kubelet::is_ready(pod) && revision(pod) == revision(&pods[0])).count();
        if ready == pods.len() && ready as u64 == wanted {
            Ok(pods)
        } else {
            let ending = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).count();
            Err(format!("{ready} of {} pods ready and alike, {ending} terminating, status {status}", pods.len()))
        }
    }

    #[track_caller]
    pub fn await_running(&self, what: &str) {
        wait_for(&format!("{what} to run"), || self.running(what));
    }

    /// Whether every pod runs, and has read what it would read now.
    pub fn on_current_config(&self, what: &str) -> Result<(), String> {
        let pods = self.running(what)?;
        let now = kubelet::config(&self.plane.api, &self.namespace).ok_or("no answer")?;
        for pod in pods {
            let started = self.plane.kubelet.pod(text(&pod["metadata"]["uid"])).ok_or("not started")?;
            let spec = kubelet::unpinned_spec(&pod);
            let (has, would) = (kubelet::consumed(&spec, &started.config), kubelet::consumed(&spec, &now));
            if has != would {
                return Err(format!("{} has read {has:?}, and the sources say {would:?}", pod["metadata"]["name"]));
            }
        }
        Ok(())
    }

    /// For a test whose restamp leaves these kinds alone, so that no barrier waits for them.
    pub fn leave_out(&self, kinds: &[&'static str]) {
        self.unwatched.lock().unwrap().extend(kinds);
    }

    /// Returns once restamp has dealt with everything written so far, which is how a test knows
    /// that nothing more will happen. It sends a change through the watch of each workload kind, and
    /// then through that of each source kind, where each takes the usual settle time.
    #[track_caller]
    pub fn barrier(&self) {
        let name = unique("barrier");
        self.pass_the_other_kinds(&name);
        let (what, sources) = (format!("deployment/{name}"), [format!("configmap/{name}"), format!("secret/{name}")]);
        self.create(&deployment(&name).replicas(0).set("sources", &sources.join(",")));
        self.await_mark(&what, "applied", "");
        for name in &sources {
            // The rest of the record may be written while the change is still settling.
            let marks = || {
                let marks = self.get(&what)["metadata"]["annotations"].take();
                let record = text(&marks["restamp.dev/applied"]).parse::<Value>().unwrap_or_default();
                (record["sources"][name]["digest"].clone(), marks["restamp.dev/pending"].clone())
            };
            let before = marks();
            self.apply(&source(name, &[("value", "1")]));
            wait_until("restamp to pass the barrier", || marks() != before);
        }
        for object in sources.iter().rev().chain([&what]).rev() {
            self.delete(object);
        }
    }

    /// Each object gets a stray mark. The webhook leaves that, and the controller takes it off once its
    /// watch has got so far. None has pods, and none is restarted, so no count moves.
    #[track_caller]
    fn pass_the_other_kinds(&self, name: &str) {
        let suspended = json!({"suspend": true});
        let others = [
            stateful_set(name).replicas(0),
            daemon_set(name).pod_spec(&json!({"nodeSelector": {"no": "node"}})),
            rollout(name).replicas(0),
            cron_job(name).spec(&suspended),
            job(name).spec(&suspended),
        ];
        let unwatched = self.unwatched.lock().unwrap().clone();
        let mut created = Vec::new();
        let matters = |kind: &str| !unwatched.contains(&kind) && self.may_have_had(kind);
        for manifest in others.into_iter().filter(|manifest| matters(text(&manifest.0["kind"]))) {
            let marked = manifest.set("enabled", "false").set("requested", "barrier");
            let reply = self.plane.api.create(&self.namespace, &marked.0);
            // Not every cluster has Argo Rollouts.
            if reply.status != 404 {
                assert_eq!(reply.ok().body["metadata"]["annotations"]["restamp.dev/requested"], "barrier");
                created.push(marked.id());
            }
        }
        for what in created {
            self.await_no_mark(&what, "requested");
            self.delete(&format!("{what}?propagationPolicy=Background"));
        }
    }

    /// Each workload has had exactly so many rollouts, and all its pods are on current config.
    #[track_caller]
    pub fn expect_all(&self, expected: &[(&str, i64)]) {
        let arrive = |what: &str, count| {
            wait_for(&format!("{count} rollouts of {what}, ending on current config"), || match self.rollouts(what) {
                so_far if so_far < count => Err(format!("{so_far} rollouts")),
                _ => self.on_current_config(what),
            });
        };
        for (what, count) in expected {
            arrive(what, *count);
        }
        self.barrier();
        for (what, count) in expected {
            arrive(what, *count);
            assert_eq!(self.rollouts(what), *count, "rollouts of {what}");
        }
    }

    #[track_caller]
    pub fn expect(&self, what: &str, rollouts: i64) {
        self.expect_all(&[(what, rollouts)]);
    }

    /// It has had exactly so many rollouts, whatever its pods run.
    #[track_caller]
    pub fn expect_only(&self, what: &str, rollouts: i64) {
        self.barrier();
        wait_until("its controller to catch up", || {
            let object = self.get(what);
            object["status"]["observedGeneration"].to_string().replace('"', "").parse().ok()
                == object["metadata"]["generation"].as_i64()
        });
        assert_eq!(self.rollouts(what), rollouts, "rollouts of {what}");
    }

    /// restamp's Events about an object, as `Type Reason: message`.
    pub fn events(&self, what: &str) -> Vec<String> {
        let about = |event: &Value| {
            format!(
                "{}/{}",
                text(&event["involvedObject"]["kind"]).to_lowercase(),
                text(&event["involvedObject"]["name"])
            )
        };
        let events = self
            .list("event")
            .into_iter()
            .filter(|event| event["source"]["component"] == "restamp" && about(event) == what);
        events
            .map(|event| format!("{} {}: {}", text(&event["type"]), text(&event["reason"]), text(&event["message"])))
            .collect()
    }

    #[track_caller]
    pub fn await_event(&self, what: &str, part: &str) -> String {
        wait_for(&format!("an Event about {what} with {part:?}"), || {
            let events = self.events(what);
            events.iter().find(|event| event.contains(part)).cloned().ok_or(format!("{events:?}"))
        })
    }

    /// How many of those have `part` in them.
    pub fn count_events(&self, what: &str, part: &str) -> usize {
        self.events(what).iter().filter(|event| event.contains(part)).count()
    }

    /// Sets or, with `None`, lifts a freeze on the namespace. Returns once restamp knows.
    pub fn freeze<'a>(&self, value: impl Into<Option<&'a str>>) {
        self.annotate(&format!("namespace/{}", self.namespace), "freeze", value);
        self.barrier();
    }

    /// Sets or, with `None`, removes the label that makes `pin` the namespace's default.
    pub fn pin_by_default(&self, value: Option<&str>) {
        let label = json!({"metadata": {"labels": {"restamp.dev/pin": value}}});
        self.patch(&format!("namespace/{}", self.namespace), &label);
    }

    /// The requests that restamp has made in this namespace, but for those of barriers.
    pub fn requests(&self) -> Vec<Value> {
        let is_ours = |entry: &Value| {
            // A list has no name, but selects by it.
            let is_barrier =
                [&entry["objectRef"]["name"], &entry["requestURI"]].iter().any(|at| text(at).contains("barrier-"));
            entry["objectRef"]["namespace"] == self.namespace.as_str() && !is_barrier
        };
        self.plane
            .audit_from(self.audit_start, RESTAMP_USER, &format!("{:?}", self.namespace))
            .into_iter()
            .filter(is_ours)
            .collect()
    }
}

/// No namespace controller runs, and other tests go on in the same cluster.
impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for event in self.list("event").iter().filter(|event| event["source"]["component"] == "restamp") {
                eprintln!("Event {} {}: {}", event["involvedObject"]["name"], event["reason"], event["message"]);
            }
        }
        for kind in
            ["rollout", "cronjob", "job", "deployment", "statefulset", "daemonset", "replicaset", "podtemplate", "pod"]
        {
            self.plane.api.delete(&self.path(kind));
        }
        self.plane.api.delete(&self.path("configmap?labelSelector=restamp.dev/snapshot"));
    }
}
