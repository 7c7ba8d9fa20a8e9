//! No snapshot is collected while a pod, a revision or a template names it, however far the watches are behind.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::seeded;
use crate::model::{
    pin::{Collector, PodPins, User},
    policy::Pinnable,
    source::{Pin, Pins, SourceRef},
    time::after,
    workload::Revision,
};

const GRACE: SignedDuration = SignedDuration::from_mins(10);
const CONTENTS: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Template,
    ReplicaSet,
    ControllerRevision,
    Pod,
    /// It has got past the webhook, and names the snapshot in its annotation alone.
    UnpinnedPod,
    /// It has lost its labels and annotations, and names the snapshot in its spec alone.
    CopyOfAPod,
}

#[derive(Clone, Debug)]
enum Step {
    /// One of a few objects of that shape comes to name this content, or goes.
    Set(Shape, u8, Option<u8>),
    /// A snapshot is taken for a write that is never stored.
    Take(u8),
    Lag(bool),
    Wait(i64),
    Failover,
    Round,
}

fn step() -> impl Strategy<Value = Step> {
    use Shape::*;
    let shape = prop::sample::select(vec![Template, ReplicaSet, ControllerRevision, Pod, UnpinnedPod, CopyOfAPod]);
    prop_oneof![
        6 => (shape, 0..2_u8, prop::option::weighted(0.5, 0..CONTENTS)).prop_map(|(shape, slot, content)| Step::Set(shape, slot, content)),
        1 => (0..CONTENTS).prop_map(Step::Take),
        2 => any::<bool>().prop_map(Step::Lag),
        4 => prop::sample::select(vec![-20, 1, 6, 11]).prop_map(Step::Wait),
        1 => Just(Step::Failover),
        6 => Just(Step::Round),
    ]
}

fn pin(content: u8) -> (SourceRef, Pin) {
    ("configmap/app".parse().unwrap(), format!("{content:032}").parse().unwrap())
}

fn snapshot(content: u8) -> SourceRef {
    let (source, pin) = pin(content);
    pin.target(&source)
}

/// As the keeper reads the object that Kubernetes would have.
fn user(shape: Shape, content: u8) -> User {
    let template = json!({
        "metadata": {"annotations": {"restamp.dev/pins": Pins::from_iter([pin(content)]).to_string()}},
        "spec": {"containers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]},
    });
    let mut pod = template.clone();
    json_patch::patch(&mut pod, &PodPins::of(&template, Pinnable::Unknown).reply(&[]).patch).unwrap();
    let of_revision = |revision: Value| User::of_template(Revision::template_in(&revision));
    match shape {
        Shape::Template => User::of_template(&template),
        Shape::ReplicaSet => of_revision(json!({"spec": {"template": template}})),
        Shape::ControllerRevision => of_revision(json!({"revision": 1, "data": {"spec": {"template": template}}})),
        Shape::Pod => User::of_pod(&pod),
        Shape::UnpinnedPod => User::of_pod(&template),
        Shape::CopyOfAPod => User::of_pod(&json!({"spec": pod["spec"]})),
    }
}

type Objects = BTreeMap<(Shape, u8), u8>;

fn named(objects: &Objects) -> HashSet<SourceRef> {
    objects.iter().flat_map(|((shape, _), content)| user(*shape, *content).snapshots().collect::<Vec<_>>()).collect()
}

struct Namespace {
    objects: Objects,
    /// The objects as the watches have them, while those are behind.
    lagging: Option<Objects>,
    snapshots: BTreeSet<SourceRef>,
    collector: Collector,
    /// How much time had passed when a round last saw each snapshot new or in use.
    last_needed: HashMap<SourceRef, SignedDuration>,
    passed: SignedDuration,
    now: Timestamp,
}

impl Namespace {
    fn round(&mut self) {
        let name = Arc::<str>::from("shop");
        let mut watched = self.lagging.clone().unwrap_or_else(|| self.objects.clone());
        watched.retain(|(shape, _), _| *shape != Shape::CopyOfAPod);
        let used: HashSet<_> = named(&watched).into_iter().map(|snapshot| (name.clone(), snapshot)).collect();
        self.last_needed.extend(used.iter().map(|(_, snapshot)| (snapshot.clone(), self.passed)));
        let existing = self.snapshots.iter().map(|snapshot| (name.clone(), snapshot.clone()));
        let due =
            self.collector.mark(existing.filter(|it| !used.contains(it)), self.now).remove(&name).unwrap_or_default();
        for garbage in self.collector.sweep(&name, due, &named(&self.objects)) {
            assert!(!self.objects.values().any(|content| snapshot(*content) == garbage), "{garbage} is in use");
            assert!(self.passed - self.last_needed[&garbage] >= GRACE, "{garbage} has not had its grace");
            self.snapshots.remove(&garbage);
            self.collector.note_deleted(&(name.clone(), garbage));
        }
    }

    fn take(&mut self, content: u8) {
        if self.snapshots.insert(snapshot(content)) {
            self.last_needed.insert(snapshot(content), self.passed);
        }
    }

    /// A negative wait is a clock that steps back.
    fn wait(&mut self, wait: SignedDuration) {
        (self.now, self.passed) = (after(self.now, wait), self.passed + wait.max(SignedDuration::ZERO));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_snapshot_goes_once_nothing_names_it_and_no_sooner(steps in prop::collection::vec(step(), 1..60)) {
        let (objects, lagging, snapshots, last_needed, passed) = Default::default();
        let now = "2027-01-04T12:00:00Z".parse().unwrap();
        let mut it = Namespace { objects, lagging, snapshots, collector: Collector::new(GRACE), last_needed, passed, now };
        for step in steps {
            match step {
                Step::Set(shape, slot, None) => drop(it.objects.remove(&(shape, slot))),
                Step::Set(shape, slot, Some(content)) => {
                    it.take(content);
                    it.objects.insert((shape, slot), content);
                }
                Step::Take(content) => it.take(content),
                Step::Lag(lags) => it.lagging = it.lagging.take().or_else(|| Some(it.objects.clone())).filter(|_| lags),
                Step::Wait(minutes) => it.wait(SignedDuration::from_mins(minutes)),
                Step::Failover => it.collector = Collector::new(GRACE),
                Step::Round => it.round(),
            }
        }
        it.lagging = None;
        it.round();
        it.wait(GRACE);
        it.round();
        prop_assert_eq!(it.snapshots, it.objects.values().map(|content| snapshot(*content)).collect::<BTreeSet<_>>());
    }
}
