//! Which pods count as started on today's data.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::world::{World, manifest};
use crate::model::{
    annotation::STAMP,
    decide::{Census, Decision, Pods, Reading, Writer},
    policy::Method,
    source::{Source, Visibility},
    workload::{self, ReplicaSets, kind::DEPLOYMENT},
};

/// A pod: its revision, how many seconds after the change it was created, and its resource version.
type Pod = (&'static str, i64, u64);

/// The source was changed a minute ago, in resource version 100. One pod is of the newest revision.
fn verdict(pods: &[Pod]) -> Pods {
    let mut world = World::new(&DEPLOYMENT);
    world.put("secret/db", &[("value", "1")]);
    world.write(manifest(&DEPLOYMENT, &json!({"restamp.dev/sources": "secret/db"}), &json!({})), Writer::Other);
    world.object_mut()["status"] = json!({"replicas": pods.len(), "updatedReplicas": 1});
    let changed = world.now - SignedDuration::from_mins(1);
    let written = json!({"metadata": {"resourceVersion": "100", "managedFields": [{"time": changed, "fieldsV1": {"f:data": {}}}]}});
    let source = Source::new([("value", &b"2"[..])]).described(Visibility::Plain, &written);

    let group = world.group();
    let policy = group.policy(&world.defaults).unwrap();
    let reading = Reading::new(&group, &policy, &[("secret/db".parse().unwrap(), Some(source.into()))]);
    let decision = Decision::new(&group, &policy, &reading, &world.key, None, world.now).unwrap();
    let mut census = Census::begin(&group, &reading, &decision, world.now).unwrap();
    let pod = |&(revision, age, version): &Pod| -> Value {
        json!({"metadata": {
            "ownerReferences": [{"uid": revision, "controller": true}], "creationTimestamp": changed + SignedDuration::from_secs(age),
            "resourceVersion": version, "annotations": {STAMP: world.marks().stamp},
        }})
    };
    pods.iter().for_each(|each| census.add(&workload::Pod::of(&pod(each), &ReplicaSets::default())));
    census.verdict(&group, Method::Rollout)
}

#[test]
fn a_pod_is_fresh_only_if_every_sign_says_so() {
    assert_eq!(verdict(&[("a", 1, 101)]), Pods::Fresh);
    let doubtful = [("in the same second", 0, 101), ("dated in the future", 3600, 101), ("written before it", 30, 99)];
    for pod in doubtful {
        assert_eq!(verdict(&[pod]), Pods::Stale, "{pod:?}");
    }
    assert_eq!(verdict(&[]), Pods::Stale);
}

#[test]
fn only_a_rollout_that_began_after_the_change_is_waited_for() {
    assert_eq!(verdict(&[("old", -9, 50), ("new", 1, 101)]), Pods::BeingReplaced);
    assert_eq!(verdict(&[("old", -9, 50), ("new", -1, 60), ("old", 1, 101)]), Pods::Stale);
}
