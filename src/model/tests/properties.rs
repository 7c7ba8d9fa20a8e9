//! Promises 1 to 3 over random histories, and promise 4 over random objects.
//!
//! The oracle knows nothing of digests, records or stamps. It keeps the plain values that the pods
//! are taken to have, and a restart is whatever would make Kubernetes replace them.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{
    seeded,
    world::{Data, World, manifest},
};
use crate::model::{
    annotation::{MARKS, RECORD, REQUESTED, SETTINGS, STAMP},
    decide::Writer,
    record::Marks,
    restart::{HeldFor, HoldKind},
    source::{HashingKey, SourceRef},
    workload::kind::{self, DEPLOYMENT, ROLLOUT},
};

const REQUIRED: &str = "configmap/required";
const OPTIONAL: &str = "configmap/optional";
const NAMED: &str = "secret/named";
const MATCHED: &str = "secret/match-1";
const SOURCES: [&str; 4] = [REQUIRED, OPTIONAL, NAMED, MATCHED];

/// `auto`, `sources` and `ignore`, and the keys that they follow in each of [`SOURCES`].
const POLICIES: [([&str; 3], [&str; 4]); 5] = [
    (["true", "", ""], ["x", "xy", "", ""]),
    (["true", "secret/named, secret/match-*", ""], ["x", "xy", "xy", "xy"]),
    (["true", "cm/required, secret/named:y", "cm/optional:y"], ["xy", "x", "y", ""]),
    (["false", "secret/match-*:x", ""], ["", "", "", "x"]),
    (["false", "", ""], ["", "", "", ""]),
];

#[derive(Clone, Debug)]
enum Op {
    Put(&'static str, [Option<u8>; 2]),
    Delete(&'static str),
    Policy(usize),
    Trigger(&'static str),
    Freeze(bool),
    Approve,
    Image(u8),
    Replace(Writer),
    Label,
    /// `kubectl rollout undo` to a revision of the same image: an old stamp and old marks.
    Undo(usize),
    Forge,
    Visit {
        webhook_is_up: bool,
    },
    LoseKey,
}

fn op() -> impl Strategy<Value = Op> {
    let value = || prop::option::weighted(0.85, 0..3_u8);
    prop_oneof![
        6 => (select(&SOURCES[..]), [value(), value()]).prop_map(|(source, data)| Op::Put(source, data)),
        2 => select(&SOURCES[..]).prop_map(Op::Delete),
        2 => (0..POLICIES.len()).prop_map(Op::Policy),
        2 => select(&["rollout", "rollout", "restart-at", "manual", "sync"][..]).prop_map(Op::Trigger),
        1 => prop::bool::weighted(0.3).prop_map(Op::Freeze),
        1 => (0..3_u8).prop_map(Op::Image),
        2 => select(&[Writer::GitOps, Writer::Other][..]).prop_map(Op::Replace),
        1 => (0..40_usize).prop_map(Op::Undo),
        3 => select(&[Op::Approve, Op::Label, Op::Forge, Op::LoseKey][..]),
        8 => prop::bool::weighted(0.8).prop_map(|webhook_is_up| Op::Visit { webhook_is_up }),
    ]
}

/// The keys that were followed, and their values; `None` for a source that pods had to wait for
/// or that did not match yet.
type Taken = (String, Option<Data>);

struct History {
    world: World,
    policy: usize,
    trigger: &'static str,
    approved: String,
    image: u8,
    earlier: Vec<Value>,
    taken: BTreeMap<&'static str, Taken>,
    /// A change was held when the key was lost, and is due whatever happens to the sources.
    owed: bool,
}

impl History {
    fn manifest(&self) -> Value {
        let ([auto, sources, ignore], _) = POLICIES[self.policy];
        let annotations = json!({
            "restamp.dev/auto": auto, "restamp.dev/sources": sources, "restamp.dev/ignore": ignore,
            "restamp.dev/trigger": self.trigger, "restamp.dev/approved": self.approved,
        });
        let container = json!({
            "image": self.image,
            "env": [{"valueFrom": {"configMapKeyRef": {"name": "required", "key": "x"}}}],
            "envFrom": [{"configMapRef": {"name": "optional", "optional": true}}],
        });
        let mut object = manifest(self.world.web.kind, &annotations, &json!({"containers": [container]}));
        object["status"] = json!({"phase": "Healthy"});
        object
    }

    fn values(&self, source: &str, keys: &str) -> Option<Data> {
        let data = self.world.sources.get(&source.parse::<SourceRef>().unwrap());
        let data = data.map(|data| data.clone().into_iter().filter(|(key, _)| keys.contains(key.as_str())).collect());
        if source == OPTIONAL || source == NAMED { data.or(Some(Data::new())) } else { data }
    }

    fn followed(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        SOURCES.into_iter().zip(POLICIES[self.policy].1).filter(|(_, keys)| !keys.is_empty())
    }

    fn has_changed(&self, source: &str) -> bool {
        let Some((keys, Some(then))) = self.taken.get(source) else { return false };
        self.values(source, keys).is_some_and(|now| now != *then)
    }

    fn is_stale(&self) -> bool {
        self.owed || self.followed().any(|(source, _)| self.has_changed(source))
    }

    /// restamp takes note of the sources: of all, or of those that it has no older note of.
    fn take(&mut self, afresh: bool) {
        let take = |(source, keys): (&'static str, &str)| {
            let lacks_x = source == REQUIRED && self.values(source, "x").is_some_and(|data| data.is_empty());
            let keys = if lacks_x { keys.replace('x', "") } else { keys.to_owned() };
            let now = self.values(source, &keys);
            let kept = self.taken.get(source).filter(|_| !afresh && (now.is_none() || self.has_changed(source)));
            (source, kept.cloned().unwrap_or((keys, now)))
        };
        self.taken = self.followed().map(take).collect();
        self.owed &= !afresh && !self.taken.is_empty();
    }

    fn pods(&self) -> (Value, Value) {
        let spec = &self.world.object()["spec"];
        (json!([spec["template"]["spec"], self.world.marks().stamp]), spec["restartAt"].clone())
    }

    fn visit(&mut self) {
        for _ in 0..3 {
            let (before, was_stale) = (self.pods(), self.is_stale());
            self.world.now += SignedDuration::from_secs(1);
            self.world.visit();
            assert!(self.pods() == before || was_stale, "a needless restart");
            self.take(self.pods() != before);
        }
        let settled = self.world.object().clone();
        self.world.visit();
        assert_eq!(*self.world.object(), settled, "the controller does not come to rest");
        assert!(
            !self.is_stale() || self.world.marks().pending.is_some(),
            "a change with no restart and no visible reason"
        );
    }

    fn apply(&mut self, op: &Op) {
        let (before, was_stale, image) = (self.pods(), self.is_stale(), self.image);
        let awaits_sync = self.world.marks().pending.is_some_and(|pending| pending.contains("awaiting-sync"));
        let mut live = self.world.object().clone();
        self.earlier.push(live.clone());
        match *op {
            Op::Put(source, values) => {
                let data = ["x", "y"]
                    .into_iter()
                    .zip(values)
                    .filter_map(|(key, value)| Some((key.into(), value?.to_string())));
                self.world.sources.insert(source.parse().unwrap(), data.collect());
            }
            Op::Delete(source) => drop(self.world.sources.remove(&source.parse::<SourceRef>().unwrap())),
            Op::Freeze(frozen) => self.world.is_frozen = frozen,
            Op::Policy(policy) => self.policy = policy,
            Op::Trigger(trigger) => self.trigger = trigger,
            Op::Image(image) => self.image = image,
            Op::Approve => self.approved = self.world.marks().pending.unwrap_or_default(),
            Op::Replace(writer) => self.world.write(self.manifest(), writer),
            Op::Label => live["metadata"]["labels"]["n"] = self.earlier.len().into(),
            Op::Undo(index) => {
                let old = &self.earlier[index % self.earlier.len()];
                live["spec"]["template"]["metadata"] = old["spec"]["template"]["metadata"].clone();
                for mark in MARKS {
                    json_patch::merge(
                        &mut live["metadata"]["annotations"],
                        &json!({mark: old["metadata"]["annotations"][mark]}),
                    );
                }
            }
            Op::Forge => {
                live["spec"]["template"]["metadata"]["annotations"][STAMP] = "forged".into();
                json_patch::merge(
                    &mut live["metadata"]["annotations"],
                    &json!({RECORD: "{}", REQUESTED: self.earlier.len().to_string()}),
                );
            }
            Op::Visit { webhook_is_up } => {
                self.world.webhook_is_up = webhook_is_up;
                self.visit();
                self.world.webhook_is_up = true;
                return;
            }
            Op::LoseKey => return self.lose_key(),
        }
        match op {
            Op::Policy(_) | Op::Trigger(_) | Op::Image(_) | Op::Approve => {
                self.world.write(self.manifest(), Writer::Other)
            }
            Op::Label | Op::Undo(_) | Op::Forge => self.world.write(live, Writer::Other),
            _ => {}
        }

        // Only a visit tells opting out and in again from a replace that dropped the record.
        if self.followed().next().is_none() {
            self.world.leader.memories.clear();
        }
        // An owner who opts out may take `restartAt` away, which restarts nothing.
        let restarted = self.pods().0 != before.0 || (self.pods().1 != before.1 && !self.pods().1.is_null());
        let is_a_sync = matches!(op, Op::Replace(Writer::GitOps)) && awaits_sync && was_stale;
        assert!(!restarted || self.image != image || is_a_sync, "{op:?} restarted the pods");
        if restarted || self.followed().next().is_none() {
            self.take(true);
        }
    }

    /// A change that restamp has not seen by then is a stated limit, so it sees them first.
    fn lose_key(&mut self) {
        self.visit();
        let never_started = self.taken.get(REQUIRED).is_some_and(|(_, data)| data.is_none());
        self.owed |= self.world.marks().held().is_some_and(|held| held.held_for == HeldFor::Change) && !never_started;
        self.world.key = HashingKey([self.world.key.0[0].wrapping_add(1); 32]);
        self.taken.clear();
        self.take(false);
        self.visit();
    }

    fn assert_no_drift(&self) {
        let live = self.world.object();
        let awaits_sync = self.world.marks().held().is_some_and(|p| p.hold == HoldKind::AwaitingSync);
        for writer in [Writer::Other, if awaits_sync { Writer::RolloutsController } else { Writer::GitOps }] {
            assert_eq!(self.world.dry_run(live.clone(), writer), *live);
        }
        let (replaced, marks) = (self.world.dry_run(self.manifest(), Writer::Other), self.world.marks());
        let replaced = Marks::of(self.world.web.kind, &replaced);
        assert_eq!((replaced.stamp, replaced.record, replaced.pending), (marks.stamp, marks.record, marks.pending));
    }
}

/// Any JSON, with the member names and the values that restamp looks for turning up often.
fn any_json() -> impl Strategy<Value = Value> {
    let names = "metadata annotations spec template containers envFrom secretRef name volumes workloadRef kind restartAt status";
    let name = select(names.split(' ').chain(MARKS).chain(SETTINGS).collect::<Vec<_>>());
    let words = select(&["true", "db", "Deployment", "secret/*", "restart-at", r#"{"v":1,"key":"","sources":{}}"#][..]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        words.prop_map(Value::from),
        "\\PC{0,12}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => vec((name.clone(), inner), 0..4).prop_map(|members| members.into_iter().collect()),
        ]
    })
}

fn has_odd_marks(value: &Value) -> bool {
    let is_odd = |(name, inner): (&String, &Value)| match name.as_str() {
        "metadata" | "annotations" | "spec" | "template" => {
            !inner.is_object() && !inner.is_null() || has_odd_marks(inner)
        }
        name => (MARKS.contains(&name) || name == "restartAt") && !inner.is_string(),
    };
    value.as_object().is_some_and(|members| members.iter().any(is_odd))
}

/// An opted-in workload with some of its parts overwritten.
fn damaged() -> impl Strategy<Value = Value> {
    let parts = [
        "/spec",
        "/spec/template",
        "/spec/template/metadata",
        "/spec/template/metadata/annotations",
        "/spec/template/spec",
        "/metadata/annotations",
        "/template/metadata",
        "/status",
    ];
    vec((select(parts.to_vec()), any_json()), 0..3).prop_map(|damage| {
        let template = json!({"metadata": {"annotations": {"restamp.dev/auto": "true"}}, "spec": {}});
        let mut object =
            manifest(&ROLLOUT, &json!({"restamp.dev/sources": "secret/db", "restamp.dev/rollouts": "a"}), &json!({}));
        json_patch::merge(&mut object, &json!({"spec": {"template": template}, "template": template, "status": {}}));
        for (pointer, value) in damage {
            object.pointer_mut(pointer).into_iter().for_each(|part| *part = value.clone());
        }
        object
    })
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn no_history_misses_a_restart_adds_one_or_drifts(
        is_rollout: bool,
        is_adopted: bool,
        policy in 0..POLICIES.len(),
        ops in vec(op(), 1..40),
    ) {
        let mut world = World::new(if is_rollout { &ROLLOUT } else { &DEPLOYMENT });
        for source in SOURCES {
            world.put(source, &[("x", "0"), ("y", "0")]);
        }
        let (approved, earlier, taken) = Default::default();
        let mut history = History { world, policy, trigger: "rollout", approved, image: 0, earlier, taken, owed: false };
        history.world.webhook_is_up = !is_adopted;
        history.world.write(history.manifest(), Writer::Other);
        history.world.webhook_is_up = true;
        history.visit();

        let lift = [Op::Freeze(false), Op::Trigger("rollout"), Op::Put(REQUIRED, [Some(0), None]), Op::Visit { webhook_is_up: true }];
        for op in ops.iter().chain(&lift) {
            history.apply(op);
            history.assert_no_drift();
        }
        prop_assert!(!history.is_stale());
        prop_assert_eq!(history.world.marks().pending, None);
        // No pod is replaced here, so restamp watches the restart for as long as its trial can last.
        for _ in 0..2 {
            history.world.visit();
            history.world.now += SignedDuration::from_hours(1);
        }
        prop_assert_eq!(history.world.visit().look_again, None);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn the_patch_applies_to_any_object_and_once_is_enough(
        kind in select(&kind::ALL[..]),
        old in prop::option::of(damaged()),
        new in damaged(),
    ) {
        let mut world = World::new(kind);
        world.put("secret/db", &[("x", "0")]);
        for object in old.into_iter().chain([new]) {
            world.write(object, Writer::Other);
            // The controller only ever meets what the API server would have stored.
            if !has_odd_marks(world.object()) {
                world.visit();
            }
        }
    }
}
