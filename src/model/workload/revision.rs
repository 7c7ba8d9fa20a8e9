//! A ReplicaSet or a ControllerRevision: one template that a workload has had.

use jiff::Timestamp;
use serde_json::Value;

use super::template;
use crate::model::{annotation::STAMP, json::Lenient, source::Pins};

const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// The labels by which controllers tell their ReplicaSets apart.
const HASH_LABELS: [&str; 2] = ["pod-template-hash", ROLLOUT_HASH];
/// The annotations that number a ReplicaSet.
const NUMBERS: [&str; 2] = ["deployment.kubernetes.io/revision", "rollout.argoproj.io/revision"];

#[derive(Clone, Debug)]
pub struct Revision {
    /// As `kubectl rollout history` shows it.
    pub number: i64,
    pub created: Timestamp,
    /// The uid of its controller.
    pub owner: Option<String>,
    /// Only a ReplicaSet says.
    pub has_ready_pods: bool,
    /// As its workload had it, less what the controller has added.
    pub template: Value,
    /// What an undo by Argo Rollouts' plugin leaves in of that, if anything.
    decorated: Option<Value>,
}

impl Revision {
    pub fn of(object: &Value) -> Self {
        let mut decorated = Self::template_in(object).clone();
        // A ControllerRevision holds a strategic merge patch.
        decorated.as_object_mut().and_then(|fields| fields.remove("$patch"));
        remove(&mut decorated, "labels", |key| HASH_LABELS.contains(&key));
        let template = undecorated(decorated.clone(), object);
        Self {
            number: object.number("revision").or_else(|| Self::annotated_number(object)).unwrap_or(0),
            created: object.created().unwrap_or_default(),
            owner: object.controller().and_then(|owner| Some(owner.text("uid")?.to_owned())),
            has_ready_pods: object.number("status.readyReplicas") > Some(0),
            decorated: (decorated != template).then_some(decorated),
            template,
        }
    }

    pub fn template_in(object: &Value) -> &Value {
        object.at(if object.get("revision").is_some() { "data.spec.template" } else { "spec.template" })
    }

    /// That of a ReplicaSet, whose metadata is enough for this.
    pub fn annotated_number(object: &Value) -> Option<i64> {
        NUMBERS.iter().find_map(|key| object.annotation(key)?.parse().ok())
    }

    pub fn stamp(&self) -> Option<&str> {
        self.template.annotation(STAMP)
    }

    pub fn pins(&self) -> Pins {
        Pins::on(&self.template)
    }

    pub fn has_marks_of(&self, template: &Value) -> bool {
        self.stamp() == template.annotation(STAMP) && self.pins() == Pins::on(template)
    }

    /// Whether `other` is its template, restamp's marks aside.
    pub fn is_like(&self, other: &Value) -> bool {
        [&self.template].into_iter().chain(&self.decorated).any(|own| template::differ_in_marks_alone(own, other))
    }
}

/// Less the ephemeral metadata and the anti-affinity that the Rollouts controller adds.
fn undecorated(mut template: Value, replica_set: &Value) -> Value {
    let ephemeral = replica_set.annotation("rollout.argoproj.io/ephemeral-metadata");
    let ephemeral: Value = ephemeral.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    for map in ["labels", "annotations"] {
        remove(&mut template, map, |key| ephemeral.at(map).get(key).is_some());
    }
    if let Some(Value::Object(rules)) = template.pointer_mut("/spec/affinity/podAntiAffinity") {
        let is_injected = |term: &Value| {
            let expressions = term.get("podAffinityTerm").unwrap_or(term).items("labelSelector.matchExpressions");
            expressions.iter().any(|expression| expression.text("key") == Some(ROLLOUT_HASH))
        };
        rules.values_mut().filter_map(Value::as_array_mut).for_each(|terms| terms.retain(|term| !is_injected(term)));
        rules.retain(|_, terms| terms.as_array().is_none_or(|terms| !terms.is_empty()));
        // Argo Rollouts tells an empty map from none.
        for (parent, field) in [("/spec/affinity", "podAntiAffinity"), ("/spec", "affinity")] {
            if let Some(Value::Object(members)) = template.pointer_mut(parent) {
                members.retain(|key, value| key != field || value.as_object().is_none_or(|map| !map.is_empty()));
            }
        }
    }
    template
}

fn remove(template: &mut Value, map: &str, is_added: impl Fn(&str) -> bool) {
    if let Some(Value::Object(members)) = template.pointer_mut(&format!("/metadata/{map}")) {
        members.retain(|key, _| !is_added(key));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_anti_affinity_that_argo_rollouts_adds_is_taken_out() {
        let injected = json!({"labelSelector": {"matchExpressions": [{"key": ROLLOUT_HASH, "operator": "In"}]}});
        let own = json!({"matchLabelKeys": [ROLLOUT_HASH]});
        let spec = |terms: Value| json!({"affinity": {"podAntiAffinity": {"required": terms}}});
        let undecorated = |spec| Revision::of(&json!({"spec": {"template": {"spec": spec}}})).template["spec"].take();
        assert_eq!(undecorated(spec(json!([own, injected]))), spec(json!([own])));
        assert_eq!(undecorated(spec(json!([{"podAffinityTerm": injected}]))), json!({}));
    }
}
