//! What clusters store. A failure here means that an upgrade would restart workloads, or could not
//! read them. The digests were worked out apart from this code, from the format in the manual.

use serde_json::json;

use super::world::{World, manifest};
use crate::model::{
    decide::Writer,
    record::{HoldKind, Marks, NewerRecord, Stored},
    source::{KeySet, Source},
    workload::kind::DEPLOYMENT,
};

#[test]
fn the_stamp_and_the_record() {
    let mut world = World::new(&DEPLOYMENT);
    world.put("configmap/app", &[("b", "2"), ("a", "1")]);
    world.put("secret/db", &[("password", "hunter2"), ("unread", "x")]);
    let container = json!({
        "envFrom": [{"configMapRef": {"name": "app"}}, {"secretRef": {"name": "extra", "optional": true}}],
        "env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}],
    });
    world.write(
        manifest(&DEPLOYMENT, &json!({"restamp.dev/auto": "true"}), &json!({"containers": [container]})),
        Writer::Other,
    );

    assert_eq!(world.marks().stamp.unwrap(), "5165779c497d3016b8eb633c452ca7fd");
    let record = concat!(
        r#"{"v":1,"key":"06bad9df","sources":{"configmap/app":{"digest":"e3cf3bf6a6db0f521a69081c950b5766"},"#,
        r#""secret/db":{"digest":"9e9ef48ab1012f53ae407f455dea782e","keys":{"only":["password"]}},"secret/extra":{}}}"#,
    );
    assert_eq!(world.marks().record.unwrap(), record);
    assert_eq!(world.visit().effects, 0);
}

#[test]
fn a_record_with_every_field() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{"digest":"00112233445566778899aabbccddeeff","keys":{"except":["salt"]}}},"#,
        r#""departed":{"secret/b":{"digest":"ffeeddccbbaa99887766554433221100"}},"#,
        r#""alias":{"hash":"00112233445566778899aabbccddeeff","stamp":"old"},"owed":true,"#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["secret/a"],"previous":"2027-01-04T11:59:00Z","brake":2,"over":true},"trigger":"restart-at"}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), text);
}

#[test]
fn what_is_not_a_record_of_this_version() {
    assert_eq!(Stored::parse(Some(r#"{"v":2}"#)), Stored::Newer(NewerRecord(2)));
    for text in ["", "[1]", r#"{"v":0}"#, r#"{"v":1}"#, r#"{"v":1,"key":"","sources":{"secret/../x":{}}}"#] {
        assert_eq!(Stored::parse(Some(text)), Stored::Garbage, "{text}");
    }
}

#[test]
fn a_pending_line() {
    let text = "00112233445566778899aabbccddeeff | secret/db changed | window: a | b: c | since 2027-01-04T12:00:00Z | next attempt 2027-01-05T01:00:00Z";
    let held = Marks { pending: Some(text.to_owned()), ..Marks::default() }.held().unwrap();
    assert_eq!((held.hold, held.reason.as_str()), (HoldKind::Window, "a | b: c"));
    assert_eq!(held.line(), text);
}

#[test]
fn a_digest_covers_where_a_value_is_and_where_it_ends() {
    let world = World::new(&DEPLOYMENT);
    let digest = |namespace, name: &str, data: &[(&str, &[u8])]| {
        world.key.digest(namespace, &name.parse().unwrap(), &Source::new(data.iter().copied()), &KeySet::ALL)
    };
    let all = [
        digest("a", "secret/b", &[("k", b"v")]),
        digest("x", "secret/b", &[("k", b"v")]),
        digest("a", "configmap/b", &[("k", b"v")]),
        digest("a", "secret/x", &[("k", b"v")]),
        digest("a", "secret/b", &[("kv", b"")]),
        digest("a", "secret/b", &[("k", b"v"), ("l", b"")]),
    ];
    assert_eq!(std::collections::BTreeSet::from(all).len(), all.len());
}
