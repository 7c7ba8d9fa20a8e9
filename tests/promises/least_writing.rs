//! Promises 5 and 6, read from the API server's audit log and from all that restamp publishes.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    harness::{
        items,
        manifest::{daemon_set, deployment, referrer, rollout, source, stateful_set},
        text,
    },
    stage::{SHARED, lab},
};

scenarios![[
    restamp_sends_only_small_patches_of_its_own_fields,
    a_restart_changes_nothing_but_the_stamp,
    sources_that_nobody_follows_are_never_fetched,
    a_secret_value_appears_nowhere,
]];

fn restamp_sends_only_small_patches_of_its_own_fields() {
    let lab = lab();
    lab.set("secret/db", "1");
    let target = deployment("target").replicas(0).reads("secret/db");
    lab.create(&target);
    let inline =
        [deployment("a"), stateful_set("b"), daemon_set("c"), rollout("d"), rollout("e").set("trigger", "restart-at")];
    let manifests = inline.map(|manifest| manifest.reads("secret/db")).into_iter().chain([referrer("f", &target)]);
    let workloads: Vec<_> = manifests.map(|manifest| lab.deploy(&manifest.auto())).collect();
    lab.barrier();
    lab.delete("secret/db");
    lab.await_mark(&workloads[0], "pending", "");
    lab.set("secret/db", "2");
    lab.expect_all(&workloads.iter().map(|w| (w.as_str(), i64::from(w != "rollout/e"))).collect::<Vec<_>>());

    let requests = lab.requests();
    let writes: Vec<_> = requests.iter().filter(|request| !["get", "list"].contains(&text(&request["verb"]))).collect();
    assert!(writes.len() > workloads.len());
    for write in writes {
        let (verb, object) = (text(&write["verb"]), &write["objectRef"]);
        if (verb, text(&object["resource"])) == ("create", "events") {
            continue;
        }
        assert_eq!((verb, &object["subresource"]), ("patch", &Value::Null), "{write}");
        assert!(
            ["deployments", "statefulsets", "daemonsets", "rollouts"].contains(&text(&object["resource"])),
            "{write}"
        );
        assert!(text(&write["requestURI"]).replace("dryRun=All&", "").ends_with("?fieldManager=restamp"), "{write}");
        assert!(write["requestObject"].to_string().len() < 3072, "{write}");
        for operation in write["requestObject"].as_array().unwrap().iter().filter(|operation| operation["op"] != "test")
        {
            let path = text(&operation["path"]);
            let is_own = path.starts_with("/metadata/annotations/restamp.dev~1")
                || path == "/metadata/labels/restamp.dev~1state"
                || (["/metadata/annotations", "/metadata/labels"].contains(&path) && operation["value"] == json!({}));
            assert!(is_own || (path == "/spec/restartAt" && object["name"] == "e"), "{write}");
        }
    }
}

fn a_restart_changes_nothing_but_the_stamp() {
    let lab = lab();
    lab.set("secret/db", "1");
    let hook = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}, "env": [{"name": "A", "value": "b"}]});
    let manifests =
        [deployment("web"), rollout("api").spec(&json!({"notYetInvented": {"list": [1, null], "zero": 0}}))];
    let workloads = manifests.map(|manifest| lab.deploy(&manifest.auto().reads("secret/db").container(&hook)));
    let spec = |workload: &String| lab.get(workload)["spec"].to_string().replace(&lab.stamp(workload).unwrap(), "");
    let before = workloads.each_ref().map(spec);

    lab.set("secret/db", "2");
    let secret = lab.get("secret/db");
    lab.expect_all(&[(&workloads[0], 1), (&workloads[1], 1)]);
    assert_eq!(workloads.each_ref().map(spec), before);
    assert_eq!(lab.get("secret/db"), secret);
    for replica_set in lab.list("replicaset") {
        assert!(items(&replica_set["metadata"]["managedFields"]).iter().all(|entry| entry["manager"] != "restamp"));
    }
}

fn sources_that_nobody_follows_are_never_fetched() {
    let lab = lab();
    lab.apply(&source("secret/hidden", &[("value", "1")]).set("ignore", "true"));
    for name in ["followed", "ignored", "unused", "not-opted-in"] {
        lab.set(&format!("secret/{name}"), "1");
    }
    lab.barrier();
    let web = deployment("web").auto().set("ignore", "secret/ignored");
    lab.deploy(&web.reads("secret/followed").reads("secret/ignored").reads("secret/hidden"));
    lab.deploy(&deployment("other").reads("secret/not-opted-in"));
    for name in ["followed", "ignored", "unused", "not-opted-in"] {
        lab.set(&format!("secret/{name}"), "2");
    }
    lab.expect("deployment/web", 1);

    let requests = lab.requests();
    let mut fetched: Vec<_> = requests
        .iter()
        .filter(|r| r["objectRef"]["resource"] == "secrets")
        .map(|r| text(&r["objectRef"]["name"]))
        .collect();
    fetched.dedup();
    assert_eq!(fetched, ["followed"]);
}

fn a_secret_value_appears_nowhere() {
    let lab = lab();
    let marker = "hunter2-planted-marker";
    let plant = |suffix: &str| {
        let value = format!("{marker}{suffix}");
        let secret = source("secret/db", &[("value", &value)]);
        lab.apply(
            &secret
                .clone()
                .with("kubectl.kubernetes.io/last-applied-configuration", &json!([secret.0, value]).to_string()),
        );
    };
    plant("");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let held = lab.deploy(&deployment("held").auto().set("trigger", "manual").reads("secret/db"));
    plant("!");
    lab.expect(&web, 1);
    lab.await_event(&held, "Held");

    let published = json!([
        lab.list("deployment"),
        lab.list("event"),
        SHARED.restamp.http("/metrics").unwrap().1,
        SHARED.restamp.process.log()
    ])
    .to_string();
    let unkeyed = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(format!("{marker}!")));
    for form in [marker, BASE64_STANDARD.encode(marker).get(..28).unwrap(), unkeyed.get(..16).unwrap()] {
        assert!(!published.contains(form), "{form} was published");
    }
}
