//! CronJobs and Jobs, DeploymentConfigs, declared kinds, and the Secrets Store CSI driver's reports.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    harness::{
        api::location,
        await_next_second, chart,
        control_plane::ControlPlane,
        lab::Lab,
        manifest::{self, Manifest, deployment, stateful_set, workload},
        restamp::{Restamp, await_webhook},
        service::Service,
        text, wait_until,
    },
    installation::scope::confined,
    stage::{Private, lab, private},
};

scenarios![
    [
        only_those_who_ask_get_a_job_and_one_for_each_change,
        a_change_straight_after_the_write_that_follows_it_starts_a_job,
        a_rerun_obeys_suspend_and_the_concurrency_policy,
        a_crash_never_starts_a_job_twice,
        a_deployment_config_is_stamped,
    ],
    needs &["helm4"] => [a_declared_kind_works_with_what_the_chart_derives, a_csi_rotation_is_one_rollout_however_pods_report_it, a_pod_that_takes_over_a_csi_report_is_no_rotation, a_secret_that_the_csi_driver_syncs_blocks_no_rerun],
];

fn job(name: &str) -> Manifest {
    manifest::job(name).reads("secret/db")
}

fn cron_job(name: &str) -> Manifest {
    manifest::cron_job(name).reads("secret/db")
}

fn reruns(lab: &Lab, name: &str) -> Vec<Value> {
    lab.list("job")
        .into_iter()
        .filter(|job| text(&job["metadata"]["name"]).starts_with(&format!("{name}-restamp-")))
        .collect()
}

#[track_caller]
fn expect_reruns(lab: &Lab, expected: &[(&str, usize)]) {
    wait_until("the Jobs", || expected.iter().all(|(name, count)| reruns(lab, name).len() >= *count));
    lab.barrier();
    assert_eq!(expected.iter().map(|(name, _)| (*name, reruns(lab, name).len())).collect::<Vec<_>>(), expected);
}

fn adopt(lab: &Lab, manifest: &Manifest) -> String {
    lab.create(manifest);
    lab.await_mark(&manifest.id(), "applied", "secret/db");
    manifest.id()
}

fn only_those_who_ask_get_a_job_and_one_for_each_change() {
    let lab = lab();
    lab.set("secret/db", "1");
    lab.create(&cron_job("auto").auto());
    let asks = cron_job("asks").set("rerun", "true");
    adopt(&lab, &asks);
    adopt(&lab, &cron_job("theirs").on_template("reloader.stakater.com/auto", "true"));
    let once = adopt(&lab, &job("once").on_template("reloader.stakater.com/auto", "true"));
    let original = lab.get(&once);

    for (value, count) in [("2", 1), ("3", 2)] {
        lab.set("secret/db", value);
        lab.replace(&asks);
        expect_reruns(&lab, &[("auto", 0), ("asks", count), ("theirs", count), ("once", count)]);
    }
    assert_eq!(lab.list("job").len(), 7);
    assert_eq!(
        (&lab.get(&once)["metadata"]["uid"], &lab.get(&once)["spec"]),
        (&original["metadata"]["uid"], &original["spec"])
    );
    let started = &reruns(&lab, "asks")[0]["metadata"];
    assert_eq!((text(&started["ownerReferences"][0]["name"]), text(&started["labels"]["from"])), ("asks", "asks"));
    lab.await_event("cronjob/asks", &format!("started Job/{}", text(&started["name"])));
    wait_until("a pod on the last value", || {
        lab.history(&once).iter().any(|pod| pod.config["secret/db"]["value"] == "3")
    });
    assert_eq!(lab.stamp("cronjob/asks"), None);
}

/// No controller sees any of it until the end, since the leader looks after another namespace.
fn a_change_straight_after_the_write_that_follows_it_starts_a_job() {
    let (lab, service) = (private(), Service::start());
    let spawn = |flags: &[&str]| Restamp::spawn(&lab.plane.kubeconfig("restamp"), flags);
    spawn(&[&service.flag()]).await_ready();
    let leader = spawn(&["--leader-elect", "--webhook=false", "--namespaces=default"]);
    wait_until("a leader", || leader.leads());
    let follower = spawn(&["--leader-elect", &service.flag()]);
    follower.serve_behind(&service, &lab.plane);
    lab.set("secret/db", "1");
    lab.set("secret/other", "1");

    lab.create(&cron_job("new").set("rerun", "true"));
    lab.create(&job("once").set("rerun", "true"));
    lab.create(&cron_job("opted"));
    lab.annotate("cronjob/opted", "rerun", "true");
    let edited = manifest::cron_job("edited").set("rerun", "true").reads("secret/other");
    lab.create(&edited);
    lab.replace(&edited.reads("secret/db"));
    lab.set("secret/db", "2");
    lab.create(&cron_job("later").set("rerun", "true"));
    assert!(!follower.leads());

    leader.process.signal("TERM");
    expect_reruns(&lab, &[("new", 1), ("once", 1), ("opted", 1), ("edited", 1), ("later", 0)]);
    for what in ["cronjob/new", "job/once", "cronjob/opted", "cronjob/edited"] {
        wait_until("a pod on the change", || {
            lab.history(what).iter().any(|pod| pod.config["secret/db"]["value"] == "2")
        });
        assert_eq!(lab.stamp(what), None);
    }
}

fn a_rerun_obeys_suspend_and_the_concurrency_policy() {
    let lab = lab();
    lab.set("secret/db", "1");
    let suspended = adopt(&lab, &cron_job("suspended").set("rerun", "true").spec(&json!({"suspend": true})));
    let alone = adopt(&lab, &cron_job("alone").set("rerun", "true").spec(&json!({"concurrencyPolicy": "Forbid"})));
    let replaces = cron_job("replaces").set("rerun", "true").spec(&json!({"concurrencyPolicy": "Replace"}));
    let replaces = adopt(&lab, &replaces);
    lab.set("secret/db", "2");
    expect_reruns(&lab, &[("suspended", 0), ("alone", 1), ("replaces", 1)]);
    lab.set("secret/db", "3");
    lab.await_mark(&replaces, "pending", "concurrency-policy");
    lab.await_mark(&alone, "pending", "concurrency-policy");
    lab.await_mark(&suspended, "pending", "is suspended");
    for held in [&alone, &suspended] {
        lab.restamp(&["approve", held]).ok();
    }
    expect_reruns(&lab, &[("suspended", 0), ("alone", 1)]);

    lab.patch(&suspended, &json!({"spec": {"suspend": false}}));
    for pod in lab.list("pod?labelSelector=app=alone") {
        lab.patch(
            &format!("pod/{}/status", text(&pod["metadata"]["name"])),
            &json!({"status": {"phase": "Succeeded"}}),
        );
    }
    expect_reruns(&lab, &[("suspended", 1), ("alone", 2), ("replaces", 1)]);
}

fn a_crash_never_starts_a_job_twice() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    lab.set("secret/db", "1");
    let names = ["kept", "cleaned"];
    for name in names {
        adopt(
            &lab,
            &cron_job(name).set("rerun", "true").merged(&json!({"metadata": {"labels": {"caught": lab.namespace}}})),
        );
    }
    // With the record held still, restamp is caught between creating the Job and noting that.
    let rule =
        "object.metadata.annotations['restamp.dev/applied'] == oldObject.metadata.annotations['restamp.dev/applied']";
    let probe = json!({"metadata": {"annotations": {"restamp.dev/applied": "{}"}}});
    lab.refuse_updates("caught", "batch", "cronjobs", rule, ("cronjob/kept", &probe));
    lab.set("secret/db", "2");
    for name in names {
        lab.await_event(&format!("cronjob/{name}"), "Warning Failed");
    }
    restamp.process.kill();
    assert_eq!(names.map(|name| reruns(&lab, name).len()), [1, 1]);
    lab.delete(&format!("job/{}", text(&reruns(&lab, "cleaned")[0]["metadata"]["name"])));
    wait_until("it to go", || reruns(&lab, "cleaned").is_empty());
    for name in names {
        lab.patch(&format!("cronjob/{name}"), &json!({"metadata": {"labels": {"caught": null}}}));
    }

    let _restamp = lab.start(&[]);
    lab.await_event("cronjob/cleaned", "MayBeStale");
    lab.await_no_mark("cronjob/kept", "replacing");
    expect_reruns(&lab, &[("kept", 1), ("cleaned", 0)]);
    lab.await_event("cronjob/kept", "started Job/");
    assert_eq!(lab.count_events("cronjob/cleaned", "started Job/"), 0);
}

/// No controller for these kinds runs here, so the template's generation stands for a rollout.
fn assert_stamped_once(lab: &Lab, manifest: &Manifest, template: &str) {
    let stamp = || {
        lab.get(&manifest.id()).pointer(template).unwrap()["metadata"]["annotations"]["restamp.dev/config-hash"].clone()
    };
    lab.set("secret/db", "1");
    lab.create(manifest);
    let first = stamp();
    assert!(first.is_string());
    lab.set("secret/db", "2");
    lab.await_event(&manifest.id(), "Restarted");
    lab.replace(manifest);
    lab.barrier();
    assert_ne!(stamp(), first);
    assert_eq!(lab.get(&manifest.id())["metadata"]["generation"], 2);
}

fn a_deployment_config_is_stamped() {
    let lab = lab();
    lab.plane.define("apps.openshift.io/v1", "DeploymentConfig", &json!({"status": {}}));
    let manifest = workload("apps.openshift.io/v1", "DeploymentConfig", "web")
        .auto()
        .reads("secret/db")
        .spec(&json!({"triggers": [{"type": "ImageChange"}]}));
    assert_stamped_once(&lab, &manifest, "/spec/template");
    lab.await_event(&manifest.id(), "no ConfigChange trigger");
}

fn a_declared_kind_works_with_what_the_chart_derives() {
    let plane = Arc::new(ControlPlane::start());
    plane.define("example.com/v1", "Widget", &json!({}));
    let kinds = json!([{"apiVersion": "example.com/v1", "kind": "Widget", "plural": "widgets", "template": "spec.workers.pod"}]);
    let values = |port: u16| json!({"follow": {"workloadKinds": kinds}, "webhook": {"url": format!("https://127.0.0.1:{port}")}});
    let rendered = chart::render(&values(1));
    plane.api.apply("", chart::find(&rendered, "ClusterRole"), "harness").ok();
    let restamp = Restamp::spawn(&plane.kubeconfig("restamp"), &chart::flags(&rendered));
    plane
        .api
        .create("", chart::find(&chart::render(&values(restamp.admission_port)), "MutatingWebhookConfiguration"))
        .ok();
    restamp.await_ready();
    await_webhook(&plane);

    let pod = deployment("web").on_template("restamp.dev/auto", "true").reads("secret/db").template().clone();
    let widget = Manifest(
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "web"}, "spec": {"workers": {"pod": pod}}}),
    );
    let lab = Lab::new(&plane);
    assert_stamped_once(&lab, &widget, "/spec/workers/pod");
    assert!(
        lab.restamp(&["explain", "widget/web", "--workload-kind=example.com/v1:Widget:widgets:spec.workers.pod"])
            .ok()
            .contains("secret/db")
    );
}

const CSI: &str = "secrets-store.csi.x-k8s.io/v1";

fn with_csi() -> Private {
    let lab = private();
    for kind in ["SecretProviderClass", "SecretProviderClassPodStatus"] {
        lab.plane.define(CSI, kind, &json!({}));
    }
    lab
}

fn object(kind: &str, name: &str) -> Manifest {
    Manifest(json!({"apiVersion": CSI, "kind": kind, "metadata": {"name": name}}))
}

fn vault_volume() -> Value {
    json!({"csi": {"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "vault"}}})
}

/// The provider gives each pod versions of its own, so every such mistake would cause the next.
fn a_pod_that_takes_over_a_csi_report_is_no_rotation() {
    let lab = with_csi();
    let (values, db) = (json!({"follow": {"csi": true}}), "statefulset/db");
    // A second owner that stays keeps the garbage collector from deleting the report with its pod.
    let report = |mounted: &str| {
        let owner = |kind, object: Value| json!({"apiVersion": object["apiVersion"], "kind": kind, "name": object["metadata"]["name"], "uid": object["metadata"]["uid"]});
        let owners = [owner("Pod", lab.get("pod/db-0")), owner("StatefulSet", lab.get(db))];
        let status = json!({"secretProviderClassName": "vault", "podName": "db-0", "objects": [{"id": "db/password", "version": mounted}]});
        let report = object("SecretProviderClassPodStatus", "db-0");
        lab.apply(&report.merged(&json!({"metadata": {"ownerReferences": owners}, "status": status})));
    };
    confined(&lab, &values, |_, _| {
        lab.create(&object("SecretProviderClass", "vault"));
        lab.deploy(&stateful_set("db").replicas(1).auto().mounts(vault_volume()));
        report("of the first pod");
        lab.await_mark(db, "applied", "secretproviderclass/vault");
        report("rotated");
        lab.expect(db, 1);
        let record = lab.mark(db, "applied");
        report("of the second pod");
        wait_until("the report to be seen", || lab.mark(db, "applied") != record);
        lab.expect(db, 1);
    });
    // This restamp never saw the report change hands.
    confined(&lab, &values, |_, _| {
        lab.expect(db, 1);
        report("rotated again");
        lab.expect(db, 2);
    });
}

fn a_secret_that_the_csi_driver_syncs_blocks_no_rerun() {
    let lab = with_csi();
    confined(&lab, &json!({"follow": {"csi": true}}), |_, _| {
        lab.create(&object("SecretProviderClass", "vault").spec(&json!({"secretObjects": [{"secretName": "synced"}]})));
        lab.set("secret/db", "1");
        lab.set("secret/synced", "1");
        for name in ["synced", "absent"] {
            adopt(&lab, &cron_job(name).set("rerun", "true").mounts(vault_volume()).reads(&format!("secret/{name}")));
        }
        lab.delete("secret/synced");
        expect_reruns(&lab, &[("synced", 0), ("absent", 0)]);
        lab.set("secret/db", "2");
        lab.await_mark(
            "cronjob/absent",
            "pending",
            "blocked: new pods cannot start while secret/absent does not exist",
        );
        expect_reruns(&lab, &[("synced", 1), ("absent", 0)]);
        lab.set("secret/synced", "1");
        expect_reruns(&lab, &[("synced", 1)]);
    });
}

fn a_csi_rotation_is_one_rollout_however_pods_report_it() {
    let lab = with_csi();
    let report = |pod, mounted: &str| {
        let status = json!({"secretProviderClassName": "vault", "podName": pod, "objects": [{"id": "db/password", "version": mounted}]});
        lab.apply(&object("SecretProviderClassPodStatus", pod).merged(&json!({"status": status})));
    };
    let remove =
        |pod| lab.plane.api.delete(&location(&lab.namespace, &object("SecretProviderClassPodStatus", pod).0)).ok();

    confined(&lab, &json!({"follow": {"csi": true}}), |_, _| {
        lab.create(&object("SecretProviderClass", "vault"));
        let follows = |manifest: Manifest| manifest.with("secretproviderclass.reloader.stakater.com/auto", "true");
        let web = lab.deploy(&follows(deployment("web").mounts(vault_volume())));
        let late = deployment("late").mounts(vault_volume());
        lab.deploy(&late);
        report("a", "1");
        report("b", "1");
        lab.await_mark(&web, "applied", "secretproviderclass/vault");
        lab.expect(&web, 0);

        await_next_second();
        report("a", "2");
        lab.expect(&web, 1);
        lab.await_event(&web, "secretproviderclass/vault changed (key db/password)");
        lab.replace(&follows(late.clone()));
        lab.await_event(
            &late.id(),
            "MayBeStale: restamp.dev/applied is missing, and secretproviderclass/vault was written after",
        );
        // Only the pod that has not noticed is left; then it notices; then new pods come.
        remove("a");
        lab.expect(&web, 1);
        report("b", "2");
        report("c", "2");
        report("d", "its own");
        lab.expect(&web, 1);

        report("c", "1");
        lab.expect(&web, 2);
    });
}
