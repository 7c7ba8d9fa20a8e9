//! Workloads that something else owns. The operators here are stand-ins, each with one habit of real ones.

use std::{cell::Cell, process::Command};

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        lab::Lab,
        manifest::{Manifest, deployment, source, stateful_set},
        process::{Process, free_port, given},
        text, wait_for, wait_until,
    },
    stage::{lab, private},
};

scenarios![
    [
        an_operator_gets_its_own_template_until_the_config_changes,
        one_that_restarts_on_any_difference_comes_to_rest,
        one_that_resets_the_template_gets_one_rollout_and_one_warning,
        one_that_resets_the_labels_is_not_fought,
        a_release_that_goes_back_leaves_no_pod_on_old_config,
        orphans_are_replaced_only_if_their_config_has_changed,
        flaggers_primary_follows_only_what_goes_in_place,
    ],
    needs &["FLAGGER_BIN", "FLAGGER_CRDS"] => [flagger_tests_a_change_before_the_primary_gets_it],
];

const DB: &str = "secret/db";
const FIGHT: &str = "OwnerResetsTemplate";

/// Its owner exists, or the garbage collector would take it.
pub fn owned(lab: &Lab, manifest: Manifest) -> Manifest {
    let uid = lab.apply(&source("configmap/owner", &[])).body["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "controller": true});
    manifest.merged(&json!({"metadata": {"ownerReferences": [owner]}}))
}

fn write_as_operator(lab: &Lab, manifest: &Manifest) {
    lab.replace_with(manifest, "fieldManager=operator");
}

fn has_own_template(lab: &Lab, manifest: &Manifest) -> bool {
    let annotations = |mut it: Manifest| it.template()["metadata"]["annotations"].take();
    annotations(Manifest(lab.get(&manifest.id()))) == annotations(manifest.clone())
}

fn an_operator_gets_its_own_template_until_the_config_changes() {
    let lab = lab();
    lab.set(DB, "1");
    for manifest in [deployment("web"), stateful_set("store")] {
        let manifest = owned(&lab, manifest.auto().reads(DB).on_template("own", "1"));
        let what = lab.deploy(&manifest);
        assert!(has_own_template(&lab, &manifest));
        write_as_operator(&lab, &manifest.clone().image("app:2"));
        lab.expect(&what, 1);
        assert!(has_own_template(&lab, &manifest));

        lab.set(DB, &what);
        lab.expect(&what, 2);
        assert!(lab.stamp(&what).is_some());
        write_as_operator(&lab, &manifest.clone().image("app:3"));
        lab.expect(&what, 3);
        assert!(has_own_template(&lab, &manifest));

        // The release comes within this settle time, and takes the annotation off again.
        lab.annotate(&what, "settle", "1h");
        lab.barrier();
        lab.set(DB, "with a release");
        write_as_operator(&lab, &manifest.clone().image("app:4"));
        lab.expect(&what, 4);
        lab.await_state(&what, "current");
        lab.delete(&what);
    }
}

fn one_that_restarts_on_any_difference_comes_to_rest() {
    let lab = lab();
    lab.set(DB, "1");
    let (base, restarts) = (owned(&lab, deployment("web").auto().reads(DB)), Cell::new(0));
    let desired = || base.clone().on_template("restarts", &restarts.get().to_string());
    let reconcile = || {
        if !has_own_template(&lab, &desired()) {
            restarts.set(restarts.get() + 1);
            write_as_operator(&lab, &desired());
        }
    };
    let web = lab.deploy(&desired());
    reconcile();
    assert_eq!(restarts.get(), 0);

    lab.set(DB, "2");
    wait_for("the pods to be replaced", || {
        reconcile();
        lab.on_current_config(&web)
    });
    for _ in 0..2 {
        lab.barrier();
        reconcile();
    }
    assert_eq!(restarts.get(), 1);
    lab.await_state(&web, "current");
}

fn one_that_resets_the_template_gets_one_rollout_and_one_warning() {
    let lab = lab();
    lab.set(DB, "1");
    let manifest = owned(&lab, deployment("web").auto().reads(DB));
    let web = lab.deploy(&manifest);
    let reset = |manifest: &Manifest| (0..12).for_each(|_| write_as_operator(&lab, manifest));
    reset(&manifest);
    lab.barrier();
    assert_eq!(lab.count_events(&web, FIGHT), 0);

    lab.set(DB, "2");
    wait_until("the pods to be replaced", || {
        write_as_operator(&lab, &manifest);
        lab.values(&web, DB) == ["2", "2"]
    });
    reset(&manifest);
    assert!(lab.await_event(&web, FIGHT).contains("restamp.dev/in-place"));
    lab.expect(&web, 1);
    assert_eq!(lab.count_events(&web, FIGHT), 1);
    // Another replica would give its Event the same name.
    lab.get(&format!("event/web.{}", text(&lab.get(&web)["metadata"]["uid"])));

    // The advice ends the fight.
    let manifest = manifest.set("in-place", "true");
    reset(&manifest);
    lab.expect(&web, 1);
    lab.kubectl(&["rollout", "restart", &web]).ok();
    lab.expect(&web, 2);
    write_as_operator(&lab, &manifest);
    lab.expect(&web, 3);
    lab.set(DB, "3");
    lab.expect(&web, 3);
    assert!(has_own_template(&lab, &manifest));
}

/// With no stamp, the template that it goes back to is that of pods from before the change.
fn one_that_resets_the_labels_is_not_fought() {
    let lab = lab();
    lab.set(DB, "1");
    let manifest = owned(&lab, deployment("web").auto().set("trigger", "manual").reads(DB));
    let web = lab.deploy(&manifest);
    lab.set(DB, "2");
    lab.await_label(&web, "awaiting-approval");
    let writes =
        || lab.requests().iter().filter(|it| it["verb"] == "patch" && it["objectRef"]["name"] == "web").count();
    lab.barrier();
    let before = writes();
    for _ in 0..12 {
        write_as_operator(&lab, &manifest);
    }
    lab.barrier();
    assert_eq!((writes(), lab.count_events(&web, "Warning")), (before, 0));
    lab.await_label(&web, "awaiting-approval");
    lab.restamp(&["approve", &web]).ok();
    lab.expect(&web, 1);
}

fn a_release_that_goes_back_leaves_no_pod_on_old_config() {
    let lab = lab();
    lab.set(DB, "1");
    let slow = json!({"minReadySeconds": 3600, "progressDeadlineSeconds": 7200});
    let manifest = owned(&lab, deployment("web").auto().reads(DB));
    let web = lab.deploy(&manifest);
    write_as_operator(&lab, &manifest.clone().spec(&slow));
    await_next_second();
    lab.set(DB, "2");
    wait_until("the restart to begin", || lab.stamp(&web).is_some());
    write_as_operator(&lab, &manifest.clone().spec(&slow).image("app:2"));
    write_as_operator(&lab, &manifest);
    assert_eq!(lab.stamp(&web), None);

    lab.await_state(&web, "awaiting-approval");
    lab.barrier();
    assert_eq!(lab.count_events(&web, "HoldEnded"), 0);
    assert!(lab.values(&web, DB).contains(&"1".to_owned()));
    lab.restamp(&["approve", &web]).ok();
    lab.await_values(&web, DB, &["2", "2"]);
}

fn orphans_are_replaced_only_if_their_config_has_changed() {
    let lab = lab();
    lab.set(DB, "1");
    await_next_second();
    let manifest = owned(&lab, deployment("web").auto().reads(DB));
    let web = lab.deploy(&manifest);
    let create_again = |meanwhile: &dyn Fn()| {
        lab.kubectl(&["delete", &web, "--cascade=orphan"]).ok();
        meanwhile();
        lab.create(&manifest)
    };
    assert_eq!(create_again(&|| {}).warnings, [""; 0]);
    lab.expect(&web, 0);
    await_next_second();
    create_again(&|| lab.set(DB, "2")).warns("the orphaned pods will be replaced");
    lab.expect(&web, 1);
}

fn flaggers_primary_follows_only_what_goes_in_place() {
    let lab = lab();
    for name in ["configmap/app", "configmap/app-primary", "secret/named", DB] {
        lab.set(name, "1");
    }
    let with_settings = |it: Manifest| it.reads(DB).set("sources", "configmap/app, secret/named, secret/db");
    let target = lab.create(&with_settings(deployment("web").replicas(0).reads("configmap/app")).pinned()).body;
    let owner =
        json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "web", "uid": "1", "controller": true});
    let copy = |name: &str| {
        let metadata = json!({"annotations": target["metadata"]["annotations"], "ownerReferences": [owner]});
        let template = json!({"metadata": {"annotations": target["spec"]["template"]["metadata"]["annotations"]}});
        deployment(name)
            .reads(DB)
            .reads("configmap/app-primary")
            .merged(&json!({"metadata": metadata, "spec": {"template": template}}))
    };
    let primary = lab.deploy(&copy("web-primary"));
    let rotating = lab.deploy(&copy("other-primary").set("in-place", "configmap/app, secret/db"));
    assert_eq!([&primary, &rotating].map(|what| (lab.stamp(what), lab.pins(what).len())), [(None, 0), (None, 0)]);
    assert!(lab.restamp(&["explain", &primary]).ok().contains("Flagger restarts it"));

    let pods = [&primary, &rotating].map(|what| lab.pod_uids(what));
    lab.set("configmap/app", "2");
    lab.set("secret/named", "2");
    lab.barrier();
    assert_eq!([&primary, &rotating].map(|what| lab.pod_uids(what)), pods);
    lab.set(DB, "2");
    lab.await_values(&rotating, DB, &["2", "2"]);
    lab.expect_only(&rotating, 0);
    assert_eq!(lab.pod_uids(&primary), pods[0]);
}

fn flagger_tests_a_change_before_the_primary_gets_it() {
    const NAMED: &str = "secret/named";
    let lab = private();
    let _restamp = lab.start(&[]);
    lab.plane.apply_file(&given("FLAGGER_CRDS"));
    wait_until("Flagger's kinds", || lab.kubectl(&["get", "canaries,metrictemplates,alertproviders"]).code == Some(0));
    let mut command = Command::new(given("FLAGGER_BIN"));
    command.arg("-kubeconfig").arg(lab.plane.kubeconfig("admin")).args([
        format!("-namespace={}", lab.namespace),
        format!("-port={}", free_port()),
        format!("-metrics-server=http://127.0.0.1:{}", free_port()),
        "-mesh-provider=kubernetes".to_owned(),
        "-control-loop-interval=1s".to_owned(),
    ]);
    let _flagger = Process::spawn("flagger", &mut command);

    lab.set(NAMED, "1");
    let (web, primary) = (lab.deploy(&deployment("web").set("sources", NAMED)), "deployment/web-primary");
    let spec = json!({
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "service": {"port": 80},
        "analysis": {"interval": "10s", "iterations": 1, "threshold": 5},
    });
    let canary =
        json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "metadata": {"name": "web"}, "spec": spec});
    let canaries = format!("/apis/flagger.app/v1beta1/namespaces/{}/canaries", lab.namespace);
    lab.plane.api.send("POST", &canaries, "application/json", &canary).ok();
    let await_phase = |phase: &str| {
        wait_for(phase, || {
            let status: Value = lab.plane.api.get(&format!("{canaries}/web")).body["status"].take();
            if text(&status["phase"]) == phase { Ok(()) } else { Err(status.to_string()) }
        })
    };
    await_phase("Initialized");

    lab.set(NAMED, "2");
    await_phase("Progressing");
    lab.await_values(&web, NAMED, &["2", "2"]);
    assert_eq!(lab.values(primary, NAMED), ["1", "1"]);
    await_phase("Succeeded");
    lab.expect(primary, 1);
    assert_eq!(lab.values(primary, NAMED), ["2", "2"]);
}
