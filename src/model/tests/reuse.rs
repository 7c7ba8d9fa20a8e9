//! Which of the leader's reads its own bump may go by.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::world::{NAMESPACE, World, manifest};
use crate::model::{
    annotation::{APPROVED, PIN, REQUESTED, SOURCES},
    decide::{Admission, Cached, Decision, Freshness, Reading, Reuse, Write, Writer},
    delivery::rollout,
    json::Lenient,
    policy::{Dialect, NamespaceDefaults},
    workload::kind::DEPLOYMENT,
};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";
const A_MOMENT: Option<SignedDuration> = Some(SignedDuration::from_millis(5));

fn write(world: &mut World, source: &str, value: &str, version: u64) {
    world.put(source, &[("value", value)]);
    let metadata = json!({"metadata": {"uid": source, "resourceVersion": version.to_string()}});
    world.metadata.insert(source.parse().unwrap(), metadata);
}

/// The record has version 10 of both sources, and the leader's cache has other data of `APP` at this version.
fn changed(annotations: &Value, version: u64) -> World {
    let mut world = World::new(&DEPLOYMENT);
    write(&mut world, APP, "recorded", 10);
    write(&mut world, DB, "recorded", 10);
    let pod_spec = json!({"containers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]});
    world.write(manifest(&DEPLOYMENT, annotations, &pod_spec), Writer::Other);
    write(&mut world, APP, "cached", version);
    world
}

fn followed(version: u64) -> World {
    changed(&json!({SOURCES: format!("{APP},{DB}")}), version)
}

fn reuse(mut world: World, age: Option<SignedDuration>, is_approved: bool) -> Reuse {
    let (group, now) = (world.group(), world.now);
    let policy = group.policy(&world.defaults).unwrap();
    let fetched = world.fetch(&world.wanted(&group, &policy).sources, Freshness::Watched);
    let reading = Reading::new(&group, &policy, &fetched);
    let hash = Decision::new(&group, &policy, &reading, &world.key, None, now).unwrap().held_as;
    if is_approved {
        world.object_mut()["metadata"]["annotations"][APPROVED] = hash.to_string().into();
    }

    let mut object = world.object().clone();
    object["metadata"]["annotations"][REQUESTED] = rollout::bumped(world.marks(), hash, now).requested.into();
    let (defaults, old) = (&NamespaceDefaults::default(), Some(world.object()));
    let bump =
        Write { kind: &DEPLOYMENT, namespace: NAMESPACE, defaults, writer: Writer::Restamp, object: &object, old };
    let mut admission = Admission::begin(bump, &Dialect::default()).unwrap();
    assert!(admission.may_stamp(), "{}", object.at("metadata"));
    let group = admission.group(Vec::new());
    let policy = admission.join(&group, &world.defaults).unwrap();
    let cached = fetched.into_iter().map(|fetched| Cached { fetched, age }).collect();
    admission.reuse(&group, &policy, cached, &world.key, now)
}

fn reused(world: World, age: Option<SignedDuration>, is_approved: bool) -> Vec<String> {
    reuse(world, age, is_approved).fetched.iter().map(|(source, _)| source.to_string()).collect()
}

#[test]
fn a_changed_source_is_read_again_unless_it_has_only_just_been() {
    assert_eq!(reused(followed(11), A_MOMENT, false), [APP, DB]);
    assert_eq!(reused(followed(11), Some(SignedDuration::from_millis(51)), false), [DB]);
    assert_eq!(reused(followed(11), None, false), [DB]);
}

/// Otherwise a release would be followed by a restart onto the data from before it.
#[test]
fn a_read_from_before_the_records_is_not_reused_however_recent() {
    assert_eq!(reused(followed(9), A_MOMENT, false), [DB]);
}

#[test]
fn an_approved_change_has_everything_read_again() {
    assert_eq!(reused(followed(11), A_MOMENT, true), [""; 0]);
}

#[test]
fn a_bump_of_a_pinned_source_expects_its_snapshot() {
    let expected = |world| reuse(world, None, false).to_take.sources().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(expected(changed(&json!({PIN: "true"}), 11)), [APP]);
    assert_eq!(expected(followed(11)), [""; 0]);
}
