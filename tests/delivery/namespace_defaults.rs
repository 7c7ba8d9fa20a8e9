//! A Namespace's settings are the defaults for its workloads.

use serde_json::{Value, json};

use crate::{
    delivery::owners::owned,
    harness::{
        items, kubelet,
        lab::{Lab, pins_in},
        manifest::{deployment, referrer},
        other_webhook::{Conduct, OtherWebhook, Turn},
        process::unique,
        text, wait_until,
    },
    installation::scope::confined,
    stage::{SHARED, lab, private},
};

scenarios![
    [
        they_count_unless_a_workload_has_its_own,
        pin_reaches_a_workload_at_its_creation,
        a_rollout_keeps_its_target_out_and_so_does_the_namespace,
        in_place_and_sources_are_defaults_too,
        a_mistake_is_reported_and_holds_those_who_go_by_it,
    ],
    needs &["helm4"] => [a_namespaced_install_goes_by_them_too],
];

const DB: &str = "secret/db";

fn set(lab: &Lab, setting: &str, value: impl Into<Option<&'static str>>) {
    lab.annotate(&format!("namespace/{}", lab.namespace), setting, value);
}

/// What `explain` says of each setting.
fn origins(lab: &Lab, what: &str) -> Vec<String> {
    let story: Value = serde_json::from_str(&lab.restamp(&["explain", what, "-ojson"]).ok()).unwrap();
    let line = |it: &Value| format!("{}={} {}", text(&it["name"]), text(&it["value"]), text(&it["from"]));
    items(&story["settings"]).iter().map(|it| line(it).replace(&lab.namespace, "lab")).collect()
}

fn they_count_unless_a_workload_has_its_own() {
    let lab = lab();
    lab.set(DB, "1");
    let plain = deployment("plain").reads(DB);
    let target = deployment("target").replicas(0).reads(DB);
    lab.create(&target);
    let [plain_id, eager, out, pair] = [
        plain.clone(),
        deployment("eager").reads(DB).set("trigger", "rollout"),
        deployment("out").reads(DB).set("auto", "false"),
        referrer("pair", &target).set("trigger", "rollout"),
    ]
    .map(|manifest| lab.deploy(&manifest));
    set(&lab, "trigger", "manual");
    set(&lab, "auto", "true");
    let late = lab.deploy(&deployment("late").reads(DB));
    for what in [&plain_id, &eager, &target.id(), &late] {
        lab.await_mark(what, "applied", DB);
    }
    lab.expect_all(&[(&plain_id, 0), (&eager, 0), (&out, 0), (&pair, 0), (&late, 0)]);

    lab.set(DB, "2");
    lab.expect_all(&[(&eager, 1), (&pair, 1)]);
    for what in [&plain_id, &late] {
        lab.await_state(what, "awaiting-approval");
    }
    assert_eq!([&plain_id, &out].map(|what| lab.values(what, DB)), [["1", "1"]; 2]);
    assert_eq!(lab.mark(&out, "applied"), None);
    assert_eq!(
        origins(&lab, &eager),
        ["restamp.dev/trigger=rollout Deployment/eager", "restamp.dev/auto=true Namespace/lab"]
    );
    let story = lab.restamp(&["explain", &plain_id]).ok();
    assert!(story.lines().any(|it| it.contains("trigger: \"manual\"") && it.contains("from Namespace/")), "{story}");

    lab.restamp(&["approve", &plain_id]).ok();
    lab.expect(&plain_id, 1);
    lab.replace(&plain);
    lab.expect(&plain_id, 1);

    set(&lab, "auto", None);
    lab.await_no_mark(&late, "applied");
    lab.expect_only(&late, 0);
    lab.expect_only(&plain_id, 1);
}

fn pin_reaches_a_workload_at_its_creation() {
    const APP: &str = "configmap/app";
    let (name, label) = (unique("lab"), json!({"restamp.dev/pin": "true"}));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": label}});
    SHARED.plane.api.create("", &namespace).ok();
    let lab = Lab::named(&SHARED.plane, &name);
    lab.set(APP, "1");
    let other_webhook = OtherWebhook::start(&lab, Turn::After, Conduct::OverwritesAnnotations);
    let created = lab.create(&deployment("web").reads(APP)).body;
    assert_eq!(pins_in(&created["spec"]["template"]).len(), 1, "{created}");
    drop(other_webhook);
    let others = [deployment("out").reads(APP).set("pin", "false"), owned(&lab, deployment("owned").reads(APP))];
    let [out, owned] = others.map(|manifest| lab.deploy(&manifest));
    let web = "deployment/web";
    lab.expect_all(&[(web, 0), (&out, 0), (&owned, 0)]);
    assert_eq!([web, &out, &owned].map(|what| lab.pins(what).len()), [1, 0, 0]);

    lab.set(APP, "2");
    lab.expect(web, 1);
    lab.kubectl(&["rollout", "undo", web]).ok();
    lab.await_values(web, APP, &["1", "1"]);

    lab.annotate(&out, "pin", None);
    lab.expect(&out, 1);
    assert_eq!(lab.pins(&out).len(), 1);
    lab.pin_by_default(None);
    lab.expect(&out, 2);
    assert_eq!(lab.pins(&out).len(), 0);
}

fn a_rollout_keeps_its_target_out_and_so_does_the_namespace() {
    const APP: &str = "configmap/app";
    let lab = lab();
    lab.set(APP, "1");
    let target = deployment("target").replicas(0).reads(APP);
    lab.create(&target);
    let rollout = lab.deploy(&referrer("web", &target).set("enabled", "false"));
    let other = lab.deploy(&deployment("other").reads(APP));
    lab.barrier();
    lab.pin_by_default(Some("true"));
    lab.expect(&other, 1);
    lab.replace(&target.clone().image("app:2"));
    lab.expect(&rollout, 1);
    assert_eq!([&target.id(), &other].map(|what| lab.pins(what).len()), [0, 1]);

    set(&lab, "enabled", "false");
    wait_until("pods that read the source", || lab.pods(&other).iter().all(|pod| kubelet::snapshots(pod).is_empty()));
    assert_eq!((lab.rollouts(&other), lab.pins(&other).len()), (2, 0));
    lab.replace(&deployment("other").reads(APP).image("app:2"));
    assert_eq!((lab.pins(&other).len(), lab.stamp(&other)), (0, None));
}

fn in_place_and_sources_are_defaults_too() {
    let lab = lab();
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web"));
    set(&lab, "in-place", "secret/db");
    set(&lab, "sources", DB);
    lab.await_mark(&web, "applied", DB);
    lab.set(DB, "2");
    lab.await_values(&web, DB, &["2", "2"]);
    lab.await_state(&web, "current");
    assert_eq!((lab.rollouts(&web), lab.evicted().len()), (0, 2));

    // Whoever cannot see why it is followed must not be told that it is current.
    let blind = lab.reader("tenant", &["deployments", "replicasets", "pods", "secrets", "configmaps"]);
    let status = lab.restamp_as(&blind, &["status", &web, "-ojson"]).ok();
    assert!(status.contains("\"unknown\"") && status.contains("`get` the Namespace"), "{status}");
}

fn a_mistake_is_reported_and_holds_those_who_go_by_it() {
    let lab = lab();
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web").auto().reads(DB));
    let own = lab.deploy(&deployment("own").auto().reads(DB).set("trigger", "rollout"));
    set(&lab, "trigger", "manaul");
    set(&lab, "pin", "true");
    let cannot_read = format!("Namespace {}: restamp.dev/trigger: cannot read \"manaul\"", lab.namespace);
    lab.await_event(&web, &cannot_read);
    lab.await_event(&web, "restamp.dev/pin is a label on a Namespace");
    lab.create(&deployment("new").auto().replicas(0)).warns(&cannot_read);

    lab.set(DB, "2");
    lab.await_mark(&web, "pending", &cannot_read);
    lab.expect(&own, 1);
    assert_eq!(lab.values(&web, DB), ["1", "1"]);
    set(&lab, "trigger", None);
    lab.expect(&web, 1);
}

/// It cannot watch Namespaces, and polls them.
fn a_namespaced_install_goes_by_them_too() {
    let lab = private();
    lab.set(DB, "1");
    let web = lab.deploy(&deployment("web").reads(DB));
    set(&lab, "auto", "true");
    confined(&lab, &json!({"scope": {"namespaces": [lab.namespace]}, "restarts": {"settle": "0s"}}), |_, _| {
        lab.await_mark(&web, "applied", DB);
        set(&lab, "trigger", "manual");
        lab.set(DB, "2");
        lab.await_mark(&web, "pending", "approval");
        assert_eq!(lab.rollouts(&web), 0);
        set(&lab, "trigger", None);
        lab.expect(&web, 1);

        // Settings move to the Namespace in one apply, between two polls, and the held change stays held.
        let own = lab.deploy(
            &deployment("own").reads(DB).set("sources", "secret/named").set("auto", "false").set("trigger", "manual"),
        );
        lab.await_mark(&own, "applied", "secret/named");
        lab.set("secret/named", "1");
        let held = lab.await_mark(&own, "pending", "approval");
        set(&lab, "sources", "secret/named");
        set(&lab, "trigger", "manual");
        let neither = json!({"restamp.dev/sources": null, "restamp.dev/trigger": null});
        lab.patch(&own, &json!({"metadata": {"annotations": neither}}));
        lab.await_mark(&web, "applied", "secret/named");
        lab.expect_only(&own, 0);
        assert_eq!(lab.mark(&own, "pending"), Some(held));
    });
}
