//! What clusters store. A failure here means that an upgrade would restart workloads, or could not
//! read them. The digests were worked out apart from this code, from the format in the manual.

use serde_json::json;

use super::world::{World, manifest};
use crate::model::{
    decide::Writer,
    record::{Halt, Marks, NewerRecord, Receipt, Stored},
    restart::HoldKind,
    source::{Checksum, KeySet, Source, Visibility, Witness},
    workload::{Images, kind::DEPLOYMENT},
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
        r#"{"v":1,"key":"06bad9df","sources":{"configmap/app":{"digest":"e3cf3bf6a6db0f521a69081c950b5766","names":228792884},"#,
        r#""secret/db":{"digest":"9e9ef48ab1012f53ae407f455dea782e","keys":{"only":["password"]}},"secret/extra":{}}}"#,
    );
    assert_eq!(world.marks().record.unwrap(), record);
    assert_eq!(world.visit().effects, 0);
}

/// During an upgrade, replicas of two releases answer at the one path.
#[test]
fn the_token_in_the_webhooks_path() {
    assert_eq!(World::new(&DEPLOYMENT).key.webhook_token().to_string(), "8ecdedc918efcfe5b137f3238a26ad90");
}

#[test]
fn a_record_with_every_field() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{"digest":"00112233445566778899aabbccddeeff","keys":{"except":["salt"]}}},"#,
        r#""departed":{"secret/b":{"digest":"ffeeddccbbaa99887766554433221100"}},"#,
        r#""alias":{"hash":"00112233445566778899aabbccddeeff","stamp":"old"},"next":"restart","#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["secret/a"],"previous":"2027-01-04T11:59:00Z","brake":2,"step":"ended"},"trigger":"restart-at"}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), text);
}

#[test]
fn a_record_with_every_field_about_pods() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{"digest":"00112233445566778899aabbccddeeff","witness":[17,99],"#,
        r#""immutable":true,"history":[{"data":"older","doubt":"foreign-record","replacing":true},"#,
        r#"{"since":"2027-01-04T10:00:00Z","data":"absent"},{"since":"2027-01-04T10:10:00Z","data":"forgotten"},"#,
        r#"{"since":"2027-01-04T10:20:00Z","data":"missing"},{"since":"2027-01-04T10:30:00Z","data":"changing"},"#,
        r#"{"since":"2027-01-04T11:00:00Z","data":1122867,"names":3,"doubt":{"job-not-found":"Job/a"},"#,
        r#""templates":[{"stamp":5},{"stamp":6,"reused":true}]}]}},"next":"check-after-release","#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["secret/a"],"method":"evict","#,
        r#""step":{"evicting":{"pods":[4,5],"since":"2027-01-04T12:00:00Z","obstacle":"a budget"}},"#,
        r#""outcome":"stuck","supersedes":"aborted","carries":["secret/b"]}}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), text);
}

#[test]
fn the_pins_and_the_names_of_snapshots() {
    let mut world = World::new(&DEPLOYMENT);
    world.put("configmap/app", &[("b", "2"), ("a", "1")]);
    let container =
        json!({"envFrom": [{"configMapRef": {"name": "app"}}, {"configMapRef": {"name": "extra", "optional": true}}]});
    world.write(
        manifest(&DEPLOYMENT, &json!({"restamp.dev/pin": "true"}), &json!({"containers": [container]})),
        Writer::Other,
    );

    let metadata = &world.object()["spec"]["template"]["metadata"];
    let pins = "configmap/app=restamp-app-d9220d2f452d6a6cae42ba42fa7fadb4,configmap/extra=restamp-extra-absent";
    assert_eq!(
        [&metadata["annotations"]["restamp.dev/pins"], &metadata["labels"]["restamp.dev/pinned"]],
        [pins, "true"]
    );
    let record = concat!(
        r#"{"v":1,"key":"06bad9df","sources":{"configmap/app":{"digest":"e3cf3bf6a6db0f521a69081c950b5766","names":228792884,"#,
        r#""snapshot":"d9220d2f452d6a6cae42ba42fa7fadb4"},"configmap/extra":{"snapshot":"absent"}}}"#,
    );
    assert_eq!(world.marks().record.unwrap(), record);
    assert_eq!(world.visit().effects, 0);

    let binary = json!({"binaryData": {"b": "Mg==", "a": "MQ=="}});
    let binary = Source::new([("a", &b"1"[..]), ("b", b"2")]).described(Visibility::Plain, &binary);
    let id = world.key.snapshot_id("shop", &"configmap/app".parse().unwrap(), &binary);
    assert_eq!(id.to_string(), "ef76bf492d5a1b7f9fafdd6163f310dc");
    let approval = world.key.approval_after_undo("0".repeat(32).parse().unwrap(), 17);
    assert_eq!(approval.to_string(), "8489e2c2f065f5b5ce5173a2e14d9b93");
}

#[test]
fn a_record_with_every_field_about_pins() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"configmap/a":{"snapshot":"00112233445566778899aabbccddeeff"}},"#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":["configmap/a"],"pinned":["configmap/a"],"#,
        r#""approval":"00112233445566778899aabbccddeeff","undo":true},"#,
        r#""rolledBack":{"undo":17,"rejected":{"configmap/a":{"digest":"ffeeddccbbaa99887766554433221100","keys":{"only":["k"]}},"#,
        r#""configmap/b":{}}},"pinsDropped":true}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), text);
}

#[test]
fn a_record_with_every_field_about_good_and_rejected_config() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"configmap/a":{"history":[{"data":"older","doubt":"missed-pins"}]}},"#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":[],"readmits":{"configmap/a":"approved","configmap/b":"new-image","#,
        r#""configmap/c":"required-key","configmap/d":"no-snapshot"},"endsAbort":"2027-01-04T11:00:00Z"},"#,
        r#""good":{"pins":{"configmap/a":"00112233445566778899aabbccddeeff","configmap/b":"absent"},"#,
        r#""data":{"key":"0a1b2c3d","sources":{"configmap/a":{"digest":"ffeeddccbbaa99887766554433221100"}}},"images":4,"#,
        r#""replaced":"2027-01-04T10:00:00Z"},"#,
        r#""rolledBack":{"undo":17,"rejected":{"configmap/a":{"snapshot":"ffeeddccbbaa99887766554433221100"}},"images":5,"#,
        r#""stable":{"pins":{},"images":6,"replaced":"2027-01-04T09:00:00Z"}}}"#,
    );
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), text);
}

#[test]
fn a_record_with_forgeries() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{},"forgeries":["#,
        r#"{"source":"configmap/a","snapshot":"00112233445566778899aabbccddeeff","since":"2027-01-04T10:00:00Z"},"#,
        r#"{"source":"secret/b","snapshot":"absent","since":"2027-01-04T10:00:00Z","until":"2027-01-04T11:00:00Z"}]}"#,
    );
    let marks = Marks { record: Some(text.to_owned()), ..Marks::default() };
    assert_eq!((marks.stored().record().unwrap().to_json(), marks.forgeries().len()), (text.to_owned(), 2));
}

#[test]
fn what_stands_for_the_images_of_good_config() {
    let spec =
        json!({"containers": [{"name": "b", "image": "b:2"}], "initContainers": [{"name": "a", "image": "a:1"}]});
    assert_eq!(json!(Images::of(&json!({"spec": spec}))), 3_631_637_809_u32);
}

#[test]
fn a_witness_says_nothing_of_a_secrets_values() {
    let witness = |name: &str, value: &[u8]| {
        let object = json!({"metadata": {"uid": "abc", "resourceVersion": "17"}});
        let source = Source::new([("k", value)]).described(Visibility::Plain, &object);
        json!(Witness::of(&name.parse().unwrap(), &source, &KeySet::ALL))
    };
    assert_eq!(witness("configmap/a", b"v"), json!([17, 75_044_591_u32]));
    assert_eq!([b"v", b"w"].map(|value| witness("secret/a", value)), [(); 2].map(|()| json!([17, 957_246_896_u32])));
}

#[test]
fn the_stamp_after_a_restart_in_place() {
    let record = Stored::parse(Some(r#"{"v":1,"key":"0a0b0c0d","sources":{},"inPlace":2}"#)).record().unwrap();
    // The first half of the SHA-256 of the hash, a space and the count.
    assert_eq!(record.stamp_for("0".repeat(32).parse().unwrap()).unwrap(), "3abdf46d434dc7468895cb6d7ef48100");
}

#[test]
fn what_is_not_a_record_of_this_version() {
    assert_eq!(Stored::parse(Some(r#"{"v":2}"#)), Stored::Newer(NewerRecord(2)));
    for text in ["", "[1]", r#"{"v":0}"#, r#"{"v":1}"#, r#"{"v":1,"key":"","sources":{"secret/../x":{}}}"#] {
        assert_eq!(Stored::parse(Some(text)), Stored::Garbage, "{text}");
    }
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

#[test]
fn a_held_restart_and_then_a_rolling_one() {
    let mut world = World::new(&DEPLOYMENT);
    let manifest = |approved| {
        let annotations = json!({"restamp.dev/sources": "configmap/app", "restamp.dev/window": "13:00-14:00", "restamp.dev/approved": approved});
        manifest(&DEPLOYMENT, &annotations, &json!({}))
    };
    world.put("configmap/app", &[("b", "2"), ("a", "1")]);
    world.write(manifest(""), Writer::Other);
    world.sources.clear();
    world.visit();

    let hash = world.key.hash([]).to_string();
    // Nobody saw when the source went, so no pod counts as being from before that.
    let sources = |entry: &str, templates: &str| {
        let history = r#"{"data":3822009334},{"since":"1970-01-01T00:00:00Z","data":"changing"},{"since":"2027-01-04T12:00:00Z","data":"absent""#;
        format!(
            r#"{{"v":1,"key":"06bad9df","sources":{{"configmap/app":{{{entry}"history":[{history}{templates}}}]}}}},"#
        )
    };
    let fill = |text: &str| Some(text.replace("HASH", &hash));
    let held = sources(r#""digest":"e3cf3bf6a6db0f521a69081c950b5766","names":228792884,"#, "")
        + r#""held":{"method":"rollout","hash":"HASH","hold":"window","for":"change","since":"2027-01-04T12:00:00Z","#
        + r#""nextAttempt":"2027-01-04T13:00:00Z","change":"configmap/app was deleted","reason":"it is outside 13:00-14:00"}}"#;
    let line = "HASH | configmap/app was deleted | window: it is outside 13:00-14:00 | since 2027-01-04T12:00:00Z | next attempt 2027-01-04T13:00:00Z";
    assert_eq!([world.marks().record, world.marks().pending], [&held, line].map(fill));

    world.write(manifest(&hash), Writer::Other);
    world.visit();
    let rolling = sources("", r#","templates":[{"stamp":STAMP}]"#)
        .replace("STAMP", &Checksum::of(&hash).short().to_string())
        + r#""last":{"at":"2027-01-04T12:00:00Z","cause":["configmap/app"],"method":"rollout","hash":"HASH","#
        + r#""before":{"failing":true,"unavailable":1,"images":3820012610}}}"#;
    let rolling = fill(&rolling);
    assert_eq!([world.marks().record, world.marks().pending], [rolling, None]);
}

#[test]
fn a_trial_and_an_automatic_undo() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{},"last":{"at":"2027-01-04T12:00:00Z","cause":["configmap/a"],"step":"ended","#,
        r#""outcome":"failed","undo":true,"readmits":{"configmap/a":"second-try"},"undoes":"pod a crashed","#,
        r#""before":{"at":"2027-01-04T11:00:00Z","failing":true,"unavailable":2,"pins":{"configmap/a":"absent"},"images":7},"#,
        r#""bakesUntil":"2027-01-04T12:06:00Z","#,
        r#""trouble":{"what":"pod b crashed","excuse":"EXCUSE","notUndone":"WHY"}},"#,
        r#""rolledBack":{"undo":3,"rejected":{"configmap/a":{"by":"automatic-undo","witness":[1,2]}},"failure":"pod a crashed"}}"#,
    );
    let excuses = "stalled unseen good-config-fails unwatched failing-before old-pods-fail missing-source";
    let reasons =
        "not-pinned secret new-image approved on-failure invalid-setting freeze paused no-snapshot no-webhook";
    for (excuse, why) in excuses.split(' ').cycle().zip(reasons.split(' ')) {
        let text = text.replace("EXCUSE", excuse).replace("WHY", why);
        assert_eq!(Stored::parse(Some(&text)).record().unwrap().to_json(), text);
    }
    let later = Stored::parse(Some(&text.replace("EXCUSE", "new"))).record().unwrap();
    assert_eq!(later.restarts.last().unwrap().trouble, None, "an unknown excuse must not put the blame on the config");
}

#[test]
fn a_halt_and_its_stage() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{},"next":"restart","dueFor":["secret/b"],"#,
        r#""held":{"hash":"00112233445566778899aabbccddeeff","hold":"HOLD","for":"change","#,
        r#""since":"2027-01-04T12:00:00Z","stage":{"default":2},"stageOf":"configmap/a","change":"","reason":""},"#,
        r#""last":{"at":"2027-01-04T11:00:00Z","cause":[],"replaces":7},"staging":{"pause":"PT30S","copies":false},"#,
        r#""rolledBack":{"undo":3,"rejected":{"configmap/a":{"by":{"halt":{"failed":[1,2],"stage":{"declared":-1}}}},"#,
        r#""secret/b":{"by":{"halt":{}}}}}}"#,
    );
    for stored in ["halted", "stuck-rollouts"] {
        let record = Stored::parse(Some(&text.replace("HOLD", stored))).record().unwrap();
        assert_eq!(record.to_json(), text.replace("HOLD", "halted"));
    }
    assert_eq!(Halt::name_of(&World::new(&DEPLOYMENT).web), Checksum::of("shop/Deployment/web").short());
}

#[test]
fn the_name_of_every_hold() {
    let names = "blocked misconfigured freeze paused aborted rolled-back during-rollout min-interval pause-period concurrency-policy \
        brake window unobserved earlier-stage halted max-concurrent-rollouts awaiting-approval awaiting-sync";
    for name in names.split(' ') {
        assert_eq!(serde_json::from_value::<HoldKind>(name.into()).unwrap().to_string(), name);
    }
}

#[test]
fn a_receipt_is_for_what_the_record_says_the_pods_were_given() {
    let record = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{"digest":"00112233445566778899aabbccddeeff","witness":[1,2]}},"#,
        r#""inPlace":2,"next":"check","last":{"at":"2027-01-04T12:00:00Z","cause":[],"step":"ended"}}"#,
    );
    let (holder, hash) = (Marks { record: Some(record.to_owned()), ..Marks::default() }, "0".repeat(32));
    let expected = format!("79f9b042df77499a63d6581d2149b38f with {hash}");
    assert_eq!(Receipt::new(&holder, hash.parse().unwrap()).to_string(), expected);
}

#[test]
fn what_a_later_release_adds_does_not_spoil_the_record() {
    let text = concat!(
        r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{"history":[{"data":"new"}]}},"new":1,"held":{"phase":"new"},"next":"new","#,
        r#""last":{"at":"2027-01-04T12:00:00Z","cause":[],"method":"new","hash":{},"step":"new"}}"#,
    );
    let known = r#"{"v":1,"key":"0a0b0c0d","sources":{"secret/a":{}},"last":{"at":"2027-01-04T12:00:00Z","cause":[]}}"#;
    assert_eq!(Stored::parse(Some(text)).record().unwrap().to_json(), known);
}
