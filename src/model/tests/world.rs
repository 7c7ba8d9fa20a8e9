//! An API server in memory, with the real admission in front of it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::{
    decide::{Admission, Decision, Fetched, Freshness, Reading, Reply, Wanted, Write, Writer},
    group::{Group, Member, Trail},
    json::Lenient,
    pin::{PodPins, Taken},
    policy::{Defaults, Dialect, NamespaceDefaults, Pinnable, Policy, Unpinned, Why},
    record::Marks,
    report::{Evidence, Report, Standing},
    schedule::Fleet,
    source::{HashingKey, Pin, Pins, Source, SourceRef, Visibility, is_snapshot_name},
    time::whole_second,
    visit::{Memory, WebhookMode},
    workload::{Kind, Pod, ReplicaSets, Revision, WorkloadId, symptom},
};

pub const NAMESPACE: &str = "shop";

pub type Data = BTreeMap<String, String>;

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct World {
    /// The workload that most tests have alone.
    pub web: WorkloadId,
    pub objects: BTreeMap<WorkloadId, Value>,
    /// The workloads of its namespace that other worlds play.
    pub neighbours: Vec<WorkloadId>,
    pub sources: BTreeMap<SourceRef, Data>,
    /// The sources as the watch has them, while that is behind.
    pub lagging: Option<BTreeMap<SourceRef, Data>>,
    /// The metadata of the sources that have any, and what the watch has of it while that is behind.
    pub metadata: BTreeMap<SourceRef, Value>,
    lagging_metadata: BTreeMap<SourceRef, Value>,
    /// Those of `web`. `None` if restamp may not list pods.
    pub pods: Option<Vec<Value>>,
    /// By uid, for whoever plays the pods' controller.
    pub evicted: Vec<String>,
    /// How often restamp has listed them.
    pub pod_lists: usize,
    pub nodes_are_ready: bool,
    pub may_evict: bool,
    pub budget_is_spent: bool,
    pub jobs: Vec<WorkloadId>,
    pub is_frozen: bool,
    /// What a read of the Namespace finds. The cache has no defaults.
    pub namespace: NamespaceDefaults,
    /// No snapshot can be created.
    pub quota_is_full: bool,
    pub replica_sets: Vec<Value>,
    pub key: HashingKey,
    pub now: Timestamp,
    pub defaults: Defaults,
    pub webhook: WebhookMode,
    pub webhook_is_up: bool,
    /// Otherwise it gives up where it would read the sources.
    pub webhook_can_read: bool,
    /// Its registration for pods is another than that for workloads.
    pub pods_reach_webhook: bool,
    pub leader: Leader,
    pub reports: Vec<Report>,
}

/// What a failover loses.
#[derive(Debug, Default)]
pub struct Leader {
    pub memories: BTreeMap<WorkloadId, Memory>,
    pub fleet: Fleet,
}

pub fn manifest(kind: &Kind, annotations: &Value, pod_spec: &Value) -> Value {
    let mut object = json!({
        "apiVersion": kind.api_version, "kind": kind.name,
        "metadata": {"name": "web", "uid": "1", "annotations": annotations},
    });
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec});
    *kind.template.split('.').fold(&mut object, |parent, name| &mut parent[name]) = template;
    object
}

fn visibility(source: &SourceRef) -> Visibility {
    if is_snapshot_name(source.name()) { Visibility::Snapshot } else { Visibility::Plain }
}

impl World {
    pub fn new(kind: &'static Kind) -> Self {
        Self {
            web: WorkloadId::new(kind, NAMESPACE, "web"),
            objects: BTreeMap::new(),
            neighbours: Vec::new(),
            sources: BTreeMap::new(),
            lagging: None,
            metadata: BTreeMap::new(),
            lagging_metadata: BTreeMap::new(),
            pods: None,
            evicted: Vec::new(),
            pod_lists: 0,
            nodes_are_ready: true,
            may_evict: true,
            budget_is_spent: false,
            jobs: Vec::new(),
            is_frozen: false,
            namespace: NamespaceDefaults::default(),
            quota_is_full: false,
            replica_sets: Vec::new(),
            key: HashingKey([7; 32]),
            now: "2027-01-04T12:00:00Z".parse().unwrap(),
            defaults: Defaults {
                pinnable: Pinnable::Known { config_maps: true, secrets: false },
                ..Defaults::default()
            },
            webhook: WebhookMode::On,
            webhook_is_up: true,
            webhook_can_read: true,
            pods_reach_webhook: true,
            leader: Leader::default(),
            reports: Vec::new(),
        }
    }

    pub fn put(&mut self, source: &str, data: &[(&str, &str)]) {
        self.sources.insert(source.parse().unwrap(), data.iter().map(|(k, v)| ((*k).into(), (*v).into())).collect());
    }

    /// Gives a source the metadata that a write leaves. One that only removes a key leaves no `time`.
    pub fn note_write(&mut self, source: &str, version: u64, time: Option<Timestamp>) {
        let created = json!({"metadata": {"uid": source, "creationTimestamp": whole_second(self.now)}});
        let metadata = &mut self.metadata.entry(source.parse().unwrap()).or_insert(created)["metadata"];
        metadata["resourceVersion"] = version.to_string().into();
        if let Some(time) = time.map(whole_second) {
            metadata["managedFields"] = json!([{"manager": "owner", "time": time, "fieldsV1": {"f:data": {}}}]);
        }
    }

    /// The watch on sources falls behind, or catches up.
    pub fn lag(&mut self, lags: bool) {
        if lags != self.lagging.is_some() {
            (self.lagging, self.lagging_metadata) = (lags.then(|| self.sources.clone()), self.metadata.clone());
        }
    }

    pub fn object(&self) -> &Value {
        &self.objects[&self.web]
    }

    /// For a change that no webhook sees.
    pub fn object_mut(&mut self) -> &mut Value {
        self.objects.get_mut(&self.web).unwrap()
    }

    pub fn marks(&self) -> Marks {
        Marks::of(self.web.kind, self.object())
    }

    pub fn group(&self) -> Group {
        self.group_of(&self.web).unwrap()
    }

    pub fn member(&self, id: &WorkloadId) -> Option<Arc<Member>> {
        Member::of(id.kind, &id.namespace, self.objects.get(id)?, &Dialect::default()).map(Arc::new)
    }

    pub fn group_of(&self, id: &WorkloadId) -> Option<Group> {
        let refers = |(_, object): &(_, &Value)| object.text("spec.workloadRef.name") == Some(&id.name);
        let referrers = self.objects.iter().filter(refers).filter_map(|(id, _)| self.member(id));
        Some(Group::new(self.member(id)?, referrers).among_neighbours(|id| self.member(id)))
    }

    pub fn wanted(&self, group: &Group, policy: &Policy) -> Wanted {
        let listed = self.lagging.as_ref().unwrap_or(&self.sources).keys();
        Wanted::of(
            group,
            policy,
            &listed.map(|source| (source.clone(), visibility(source))).collect::<BTreeMap<_, _>>(),
        )
    }

    pub fn fetch(&self, wanted: &[SourceRef], freshness: Freshness) -> Vec<Fetched> {
        let (sources, metadata) = match &self.lagging {
            Some(lagging) if freshness == Freshness::Watched => (lagging, &self.lagging_metadata),
            _ => (&self.sources, &self.metadata),
        };
        let read = |source: &SourceRef| {
            let data = Source::new(sources.get(source)?.iter().map(|(k, v)| (k.as_str(), v.as_bytes())));
            Some(Arc::new(data.described(visibility(source), metadata.get(source).unwrap_or(&Value::Null))))
        };
        wanted.iter().map(|source| (source.clone(), read(source))).collect()
    }

    pub fn listed_pods(&self) -> Option<Vec<Pod>> {
        Some(self.pods.as_ref()?.iter().map(|pod| Pod::of(pod, &ReplicaSets::default())).collect())
    }

    /// As the watch on pinned pods counts them.
    pub fn ailing_pods(&self) -> Option<usize> {
        Some(self.pods.as_ref()?.iter().filter(|pod| symptom::is_ailing(pod)).count())
    }

    /// What a reader is told, who finds `failure` among the Events.
    pub fn standing(&self, has_key: bool, failure: Option<&(Timestamp, String)>) -> Standing {
        let (group, pods, now) = (self.group(), self.listed_pods(), self.now);
        let policy = group.policy(&self.defaults).unwrap();
        let reading =
            Reading::new(&group, &policy, &self.fetch(&self.wanted(&group, &policy).sources, Freshness::Live));
        let decision = has_key.then(|| Decision::new(&group, &policy, &reading, &self.key, None, now).unwrap());
        let (decision, pods) = (decision.as_ref(), pods.as_deref());
        let evidence = Evidence {
            group: &group,
            reading: &reading,
            hidden: &[],
            decision,
            pods,
            restamp_is_down: false,
            failure,
            now,
        };
        Standing::of(&evidence, &policy)
    }

    /// Where the webhook spares itself the revisions, they must have made no difference.
    pub fn review(&self, id: &WorkloadId, object: &Value, writer: Writer) -> Reply {
        let by_revisions = |admission: &mut Admission, group: &Group| admission.find_undo(group, &self.revisions());
        let mut has_spared = false;
        let reply = self.review_with(id, object, writer, |admission, group| {
            let usual = admission.find_usual_undo(group, &self.key);
            has_spared = usual.is_some();
            usual.or_else(|| by_revisions(admission, group))
        });
        if has_spared {
            assert_eq!(reply, self.review_with(id, object, writer, by_revisions));
        }
        reply
    }

    fn review_with(
        &self,
        id: &WorkloadId,
        object: &Value,
        writer: Writer,
        find_undo: impl FnOnce(&mut Admission, &Group) -> Option<Pins>,
    ) -> Reply {
        let defaults = &NamespaceDefaults::default();
        let write =
            Write { kind: id.kind, namespace: &id.namespace, defaults, writer, object, old: self.objects.get(id) };
        let Some(mut admission) = Admission::begin(write, &Dialect::default()).filter(|_| self.webhook_is_up) else {
            return Reply::default();
        };
        let lost = |pins: Pins| {
            let lost = pins.present().filter(|(source, pin)| !self.can_have(source, *pin));
            lost.map(|(source, _)| source.clone()).collect::<Vec<_>>()
        };
        if let Some(pins) = admission.copied_pins() {
            admission.start_afresh(&lost(pins));
        }
        if admission.template_to_look_for().is_some() {
            let group = self.group_in(&admission);
            if let Some(pins) = find_undo(&mut admission, &group) {
                admission.honour(&lost(pins));
            }
        }
        self.stamp(&mut admission);
        if admission.reconsider() {
            self.stamp(&mut admission);
        }
        if admission.template_to_confirm().is_some() && !admission.confirm(object) {
            self.stamp(&mut admission);
        }
        admission.finish()
    }

    fn group_in(&self, admission: &Admission) -> Group {
        let referrers = admission.referrers().iter().filter_map(|id| self.member(id)).collect();
        admission.group(referrers).among_neighbours(|id| self.member(id))
    }

    pub fn revisions(&self) -> Vec<Revision> {
        self.replica_sets.iter().map(Revision::of).collect()
    }

    pub fn trail(&self, group: &Group) -> Trail {
        let mut trail = Trail::default();
        self.replica_sets.iter().for_each(|revision| trail.add(group.members().map(|it| &**it), revision));
        trail
    }

    fn stamp(&self, admission: &mut Admission) {
        let mut group = self.group_in(admission);
        if admission.may_stamp()
            && self.webhook_can_read
            && let Some(policy) = admission.join(&group, &self.defaults)
        {
            if !admission.is_undo() && group.may_have_forgotten(&policy.pins) {
                group = group.recalling(&policy.pins, &self.trail(&group));
            }
            let fetched = self.fetch(&self.wanted(&group, &policy).sources, Freshness::Live);
            let refused =
                self.refusals(&admission.snapshots_to_take(&group, &policy, &fetched, &self.key, self.now)).refused;
            admission.stamp(&group, &policy.without_pins(&refused), &fetched, &self.key, self.now);
        }
    }

    /// What would be stored of a new pod.
    pub fn admit_pod(&self, mut pod: Value) -> Value {
        if self.webhook_is_up && self.pods_reach_webhook {
            let pins = PodPins::of(&pod, self.defaults.pinnable);
            let patch = pins.reply(&self.unavailable(&pins)).patch;
            json_patch::patch(&mut pod, &patch).unwrap();
        }
        pod
    }

    /// The sources whose snapshot a new pod cannot have.
    pub fn unavailable(&self, pod: &PodPins) -> Vec<(SourceRef, String)> {
        let lacks_a_key = |source, pin: Pin| {
            let snapshot = self.sources.get(&pin.target(source));
            snapshot.is_some_and(|data| pod.required(source).any(|key| !data.contains_key(key)))
        };
        let unavailable = pod.pins.present().filter(|(it, pin)| !self.can_have(it, *pin) || lacks_a_key(it, *pin));
        unavailable.map(|(source, _)| (source.clone(), "unavailable".into())).collect()
    }

    /// Whether the snapshot exists, or can be made.
    pub fn can_have(&self, source: &SourceRef, pin: Pin) -> bool {
        let today = self.fetch(std::slice::from_ref(source), Freshness::Live).remove(0).1;
        let is_today =
            today.is_some_and(|data| pin == Pin::Snapshot(self.key.snapshot_id(&self.web.namespace, source, &data)));
        self.sources.contains_key(&pin.target(source)) || (is_today && !self.quota_is_full)
    }

    pub fn refusals(&self, pins: &Pins) -> Taken {
        let refused = pins.present().filter(|(source, pin)| !self.can_have(source, *pin));
        let refused = refused.map(|(source, _)| Unpinned { source: source.clone(), why: Why::Refused("quota".into()) });
        Taken { fetched: Vec::new(), refused: refused.collect() }
    }

    pub fn take_snapshots(&mut self, pins: &Pins) {
        for (source, pin) in pins.present() {
            if self.can_have(source, pin) && !self.sources.contains_key(&pin.target(source)) {
                self.sources.insert(pin.target(source), self.sources[source].clone());
            }
        }
    }

    /// What would be stored. On the way it checks that the patch applies, and that a second
    /// invocation finds nothing to do.
    pub fn admit(&self, id: &WorkloadId, mut object: Value, writer: Writer) -> Value {
        if let Some(old) = self.objects.get(id).filter(|old| old.version() > 0) {
            object["metadata"]["resourceVersion"] = old.version().into();
        }
        let patch = self.review(id, &object, writer).patch;
        json_patch::patch(&mut object, &patch).unwrap_or_else(|why| panic!("{why}: {patch:?}"));
        assert_eq!(self.review(id, &object, writer).patch, [], "after {patch:?}");
        object
    }

    pub fn store(&mut self, id: &WorkloadId, object: Value, writer: Writer) {
        let mut object = self.admit(id, object, writer);
        if self.objects.get(id) != Some(&object) {
            object["metadata"]["resourceVersion"] = (object.version() + 1).into();
        }
        if self.webhook_is_up {
            self.take_snapshots(&Pins::on(object.at(id.kind.template)));
        }
        self.objects.insert(id.clone(), object);
    }

    pub fn dry_run(&self, object: Value, writer: Writer) -> Value {
        self.admit(&self.web, object, writer)
    }

    pub fn write(&mut self, object: Value, writer: Writer) {
        self.store(&self.web.clone(), object, writer);
    }
}
