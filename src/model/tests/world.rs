//! One workload and its sources, with the webhook and the controller applied as pure functions.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::{Value, json};

use crate::model::{
    admission::{Admission, Occasion, Reply, Write, Writer},
    decision::Decision,
    digest::Key,
    group::Group,
    kind::Kind,
    marks::{Marks, Replacing},
    plan::{Plan, Situation, Step, Surroundings},
    policy::{Defaults, Dialect, Policy},
    reading::{Reading, Wanted},
    source::{Source, SourceRef, Visibility},
    workload::Workload,
};

pub const NAMESPACE: &str = "shop";

pub type Data = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct World {
    pub kind: &'static Kind,
    /// Null until it is created.
    pub object: Value,
    pub sources: BTreeMap<SourceRef, Data>,
    pub key: Key,
    pub now: Timestamp,
    pub defaults: Defaults,
    pub surroundings: Surroundings,
    pub webhook_is_up: bool,
}

pub fn manifest(kind: &Kind, annotations: &Value, pod_spec: &Value) -> Value {
    json!({
        "apiVersion": kind.api_version, "kind": kind.name,
        "metadata": {"name": "web", "uid": "1", "annotations": annotations},
        "spec": {"template": {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}},
    })
}

impl World {
    pub fn new(kind: &'static Kind) -> Self {
        Self {
            kind,
            object: Value::Null,
            sources: BTreeMap::new(),
            key: Key([7; 32]),
            now: "2027-01-04T12:00:00Z".parse().unwrap(),
            defaults: Defaults::default(),
            surroundings: Surroundings::default(),
            webhook_is_up: true,
        }
    }

    pub fn put(&mut self, source: &str, data: &[(&str, &str)]) {
        self.sources.insert(source.parse().unwrap(), data.iter().map(|(k, v)| ((*k).into(), (*v).into())).collect());
    }

    pub fn group(&self) -> Group {
        Group::new(Workload::of(self.kind, NAMESPACE, &self.object, &Dialect::default()).unwrap().into(), [])
    }

    pub fn marks(&self) -> Marks {
        Marks::of(self.kind, &self.object)
    }

    pub fn decide(&self, group: &Group) -> Option<(Policy, Decision)> {
        let policy = group.policy(&self.defaults)?;
        let catalog: BTreeMap<_, _> = self.sources.keys().map(|source| (source.clone(), Visibility::Plain)).collect();
        let fetch = |source: SourceRef| {
            let found =
                self.sources.get(&source).map(|data| Source::new(data.iter().map(|(k, v)| (k.as_str(), v.as_bytes()))));
            (source, found.map(Arc::new))
        };
        let fetched: Vec<_> = Wanted::of(group, &policy, &catalog).sources.into_iter().map(fetch).collect();
        let decision = Decision::new(group, &policy, &Reading::new(group, &policy, &fetched), &self.key).ok()?;
        Some((policy, decision))
    }

    pub fn review(&self, object: &Value, writer: Writer) -> Reply {
        let old = Some(&self.object).filter(|old| !old.is_null());
        let write = Write { kind: self.kind, namespace: NAMESPACE, writer, object, old };
        let Some(mut admission) = Admission::begin(write, &Dialect::default()).filter(|_| self.webhook_is_up) else {
            return Reply::default();
        };
        if let Some((policy, decision)) = self.decide(&Group::new(admission.workload().clone(), [])) {
            admission.stamp(&policy, &decision, self.now);
        }
        admission.finish()
    }

    /// What would be stored. On the way it checks that the patch applies, and that a second
    /// invocation finds nothing to do.
    pub fn dry_run(&self, mut object: Value, writer: Writer) -> Value {
        let patch = self.review(&object, writer).patch;
        json_patch::patch(&mut object, &patch).unwrap_or_else(|why| panic!("{why}: {patch:?}"));
        assert_eq!(self.review(&object, writer).patch, [], "after {patch:?}");
        object
    }

    pub fn write(&mut self, object: Value, writer: Writer) {
        self.object = self.dry_run(object, writer);
    }

    pub fn plan(&self) -> Option<Plan> {
        let group = &self.group();
        let (policy, decision) = &self.decide(group)?;
        let surroundings = &self.surroundings;
        Some(
            Situation { group, policy, decision, surroundings, change: "a change", settled: self.now, now: self.now }
                .plan(),
        )
    }

    /// One visit by the controller.
    pub fn visit(&mut self) {
        let Some(Plan { marks, step }) = self.plan() else { return self.patch(&self.marks().opted_out()) };
        let (policy, decision) = self.decide(&self.group()).unwrap();
        match step {
            Step::Roll => {
                let before = self.marks().record;
                self.patch(&Marks { requested: Some(Occasion::request(decision.hash, self.now)), ..marks });
                if self.marks().record == before {
                    let occasion = Occasion::Requested(Some(decision.hash));
                    self.patch(&occasion.stamp(&self.marks(), &policy, &decision, self.now).unwrap());
                }
            }
            Step::RestartInPlace => {
                let replacing = Some(Replacing::new(&marks, decision.hash).to_string());
                self.patch(&Marks { restart_at: Some(self.now.to_string()), replacing, ..marks });
                self.patch(&decision.in_place(&Marks { replacing: None, ..self.marks() }, self.now));
            }
            _ => self.patch(&marks),
        }
    }

    fn patch(&mut self, marks: &Marks) {
        let (holder, mut object) = (self.group().holder, self.object.clone());
        for operation in holder.marks.conditional_patch(marks, self.kind, holder.layout, &holder.uid) {
            match operation {
                PatchOperation::Test(test) => {
                    assert_eq!(object.pointer(test.path.as_str()).unwrap_or(&Value::Null), &test.value)
                }
                operation => json_patch::patch(&mut object, &[operation]).unwrap(),
            }
        }
        self.write(object, Writer::Restamp);
    }
}
