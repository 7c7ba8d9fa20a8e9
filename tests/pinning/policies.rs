//! The chart's mutating admission policies, on an API server that has them switched on.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::{
    delivery::owners::owned,
    harness::{
        api::JSON,
        chart::Release,
        control_plane::{ControlPlane, SYSTEM, WORKLOAD_CONTROLLERS},
        documents,
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, rollout, stateful_set},
        process::{project, run, tool},
        restamp::{Restamp, await_webhook},
        rollouts,
        service::Service,
        text, wait_until,
    },
    pinning::pinned::{APP, WEB, web},
};

scenarios![
    needs &["helm4"] => [they_are_rendered_only_where_they_are_served_and_can_follow_restamp],
    needs &["helm4", "Kubernetes 1.34.3"] => [
        pins_and_marks_hold_while_restamp_is_down_and_until_it_is_uninstalled,
        an_undo_works_while_restamp_is_down_and_a_lost_snapshot_waits_for_it,
        the_webhook_has_the_last_word,
        they_keep_to_the_scope_and_refuse_nothing,
    ],
];

const DB: &str = "secret/db";
const STATE: &str = "restamp.dev/state";
const ID: &str = "0123456789abcdef0123456789abcdef";

/// The policies are the whole cluster's, so its tests take turns.
static CLUSTER: LazyLock<Mutex<Arc<ControlPlane>>> = LazyLock::new(|| {
    let flags =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    let plane = ControlPlane::with(WORKLOAD_CONTROLLERS, &flags);
    rollouts::start_stand_in(&plane);
    Mutex::new(plane.into())
});

/// The chart, and a namespace in which `configmap/app` is "good".
struct Install {
    release: Release,
    service: Service,
    lab: Lab,
    _turn: MutexGuard<'static, Arc<ControlPlane>>,
}

impl Install {
    fn new(values: &Value) -> Self {
        let plane = CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
        let (lab, service) = (Lab::new(&plane), Service::start());
        lab.set(APP, "good");
        let install = Self { release: Release::new(&plane, "helm4", service.port), service, lab, _turn: plane };
        install.release.upgrade(values, &[]).ok();
        install
    }

    /// Starts restamp under the chart's service account, once the API server applies both policies.
    fn start(&self, flags: &[&str]) -> Restamp {
        let probe = marked(deployment("probe"));
        self.lab.create(&probe);
        wait_until("the policies", || pins(&self.lab, &pod(&probe)) && keeps_marks(&self.lab, &deployment("probe")));
        self.lab.delete(&probe.id());

        let flags = [&["--tls-name=127.0.0.1", "--storm-brake=false"], flags].concat();
        let restamp = Restamp::spawn(&self.release.kubeconfig(), &flags);
        self.service.route([restamp.admission_port]);
        await_webhook(&self.lab.plane);
        restamp
    }
}

/// With marks such as restamp would write, and no pods.
fn marked(manifest: Manifest) -> Manifest {
    let pins = format!("{APP}=restamp-app-{ID},{DB}=restamp-db-{ID}");
    let manifest = manifest.reads(APP).reads(DB).pod_spec(&json!({"nodeSelector": {"no": "node"}}));
    let manifest = if manifest.0["kind"] == "DaemonSet" { manifest } else { manifest.replicas(0) };
    (manifest.set("applied", "{}").on_template("restamp.dev/config-hash", ID).on_template("restamp.dev/pins", &pins))
        .spec(&json!({"template": {"metadata": {"labels": {"restamp.dev/pinned": "true"}}}}))
}

fn pod(workload: &Manifest) -> Manifest {
    let template = Manifest(workload.clone().template().take());
    template.merged(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}))
}

/// The spec that the pod would get, as text.
fn admitted(lab: &Lab, pod: &Manifest) -> String {
    lab.plane.api.send("POST", &lab.path("pod?dryRun=All"), JSON, &pod.0).ok().body["spec"].to_string()
}

fn pins(lab: &Lab, pod: &Manifest) -> bool {
    admitted(lab, pod).contains("restamp-app-")
}

fn keeps_marks(lab: &Lab, manifest: &Manifest) -> bool {
    lab.replace_with(manifest, "dryRun=All").body["spec"].to_string().contains("restamp.dev/pins")
}

fn they_are_rendered_only_where_they_are_served_and_can_follow_restamp() {
    let render = |version: &str, served: &[&str], values: Value| {
        let mut helm = tool("helm4");
        helm.args(["template", "restamp", "--namespace", SYSTEM, "--kube-version", version]);
        helm.args(served.iter().map(|it| format!("-a=admissionregistration.k8s.io/{it}/MutatingAdmissionPolicy")));
        let rendered = documents(&run(helm.arg(format!("--set-json={values}")).arg(project("charts/restamp"))).ok());
        let policies = rendered.iter().filter(|object| object["kind"] == "MutatingAdmissionPolicy");
        // An API server that has just started answers 503 for a custom resource that a policy matches.
        assert!(policies.clone().all(|policy| !policy.to_string().contains("argoproj.io")));
        let name = |it: &Value| {
            format!("{} {}", text(&it["apiVersion"]).rsplit('/').next().unwrap(), text(&it["metadata"]["name"]))
        };
        policies.map(name).collect::<Vec<_>>()
    };
    assert_eq!(render("1.36.0", &["v1beta1", "v1"], json!({})), ["v1 restamp-pins", "v1 restamp-keep-marks"]);
    assert_eq!(render("1.34.3-gke.1", &["v1beta1"], json!({}))[0], "v1beta1 restamp-pins");
    assert_eq!(render("1.34.2", &["v1beta1"], json!({})), [""; 0]);
    assert_eq!(render("1.35.0", &[], json!({})), [""; 0]);

    let with = |values| render("1.36.0", &["v1"], values);
    assert_eq!(with(json!({"webhook": {"mutatingPolicies": null}})).len(), 2, "reused values lack it");
    assert_eq!(with(json!({"pin": {"enabled": false}})), ["v1 restamp-keep-marks"]);
    let only_rollouts = json!({"scope": {"ignoredKinds": ["deployments", "statefulsets", "daemonsets"]}});
    assert_eq!(with(only_rollouts), ["v1 restamp-pins"]);
    for off in [
        json!({"webhook": {"mutatingPolicies": false}}),
        json!({"webhook": {"enabled": false}}),
        json!({"dryRun": true}),
        json!({"extraArgs": ["--namespaces-to-ignore", "shop"]}),
        json!({"extraEnv": [{"name": "RESTAMP_PIN", "value": "false"}]}),
        json!({"scope": {"namespaceSelector": "$(SELECTOR)"}}),
        json!({"scope": {"namespaceSelector": "team=a/b"}}),
    ] {
        assert_eq!(with(off.clone()), [""; 0], "{off}");
    }
}

fn pins_and_marks_hold_while_restamp_is_down_and_until_it_is_uninstalled() {
    let install = Install::new(&json!({"pin": {"secrets": true}}));
    let (lab, mut restamp) = (&install.lab, install.start(&["--pin-secrets"]));
    lab.set(DB, "good");
    let init =
        json!({"initContainers": [{"name": "init", "image": "app:1", "envFrom": [{"secretRef": {"name": "db"}}]}]});
    let projected =
        json!({"sources": [{"configMap": {"name": "app"}}, {"secret": {"name": "db"}}, {"downwardAPI": {}}]});
    let shape = |manifest: Manifest| {
        (manifest.reads(APP).reads_key(APP, "value").reads_key(DB, "value").pod_spec(&init))
            .may_read("configmap/late")
            .mounts(json!({"configMap": {"name": "app"}}))
            .mounts(json!({"secret": {"secretName": "db"}}))
            .mounts(json!({"projected": projected}))
            .mounts(json!({"emptyDir": {}}))
            .set("pin", "configmap/app, configmap/late, secret/db")
    };
    let manifests = [deployment("web"), stateful_set("store"), daemon_set("agent"), rollout("api")].map(shape);
    let workloads = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    lab.barrier();
    let sources_of = |pod: &Value| ["containers", "initContainers", "volumes"].map(|list| pod["spec"][list].clone());
    let by_the_webhook = sources_of(&lab.pods(WEB)[0]);

    restamp.process.kill();
    for source in [APP, DB, "configmap/late"] {
        lab.set(source, "bad");
    }
    for manifest in &manifests[..3] {
        let marks = |it: Value| (it["metadata"]["annotations"]["restamp.dev/applied"].clone(), it["spec"].clone());
        let before = marks(lab.get(&manifest.id()));
        assert_eq!(marks(lab.replace_with(manifest, "dryRun=All").body), before);
        assert_eq!(marks(lab.replace(manifest).body), before);
    }
    for what in &workloads {
        lab.delete_pod_on(what, APP, "good");
        lab.await_all_on(what, "good");
        assert!(lab.values(what, DB).iter().all(|value| value == "good"), "{what}");
        assert!(lab.values(what, "configmap/late").iter().all(String::is_empty), "{what}");
        assert_eq!(lab.rollouts(what), 0, "{what}");
    }
    assert!(lab.pods(WEB).iter().all(|pod| sources_of(pod) == by_the_webhook));

    // A release stays on the snapshots too.
    lab.replace(&manifests[0].clone().image("app:2"));
    wait_until("the release", || lab.rollouts(WEB) == 1);
    lab.await_all_on(WEB, "good");

    let Install { release, ref lab, .. } = install;
    let installed =
        || lab.kubectl(&["get", "mutatingadmissionpolicies,mutatingadmissionpolicybindings", "-oname"]).ok();
    assert_eq!(installed().lines().count(), 4);
    drop(release);
    assert_eq!(installed(), "");
    wait_until("the API server to forget them", || !pins(lab, &pod(&marked(deployment("probe")))));
    lab.scale(WEB, 3);
    lab.await_values(WEB, APP, &["bad", "good", "good"]);
}

fn an_undo_works_while_restamp_is_down_and_a_lost_snapshot_waits_for_it() {
    let install = Install::new(&json!({}));
    let (lab, mut restamp) = (&install.lab, install.start(&[]));
    lab.set("configmap/other", "good");
    let other = lab.deploy(&deployment("other").replicas(1).pinned().reads("configmap/other"));
    lab.deploy(&web());
    lab.roll(WEB, "bad");
    lab.barrier();

    restamp.process.kill();
    lab.kubectl(&["rollout", "undo", WEB]).ok();
    lab.await_all_on(WEB, "good");
    let pods = lab.pod_uids(WEB);
    lab.delete(&lab.pins(&other)[0]);
    lab.scale(&other, 2);
    wait_until("the new pod", || lab.pods(&other).len() == 2);

    let _restamp = install.start(&[]);
    lab.await_values(&other, "configmap/other", &["good"; 2]);
    lab.await_rolled_back(WEB);
    lab.barrier();
    assert_eq!(lab.pod_uids(WEB), pods);
}

fn the_webhook_has_the_last_word() {
    let install = Install::new(&json!({}));
    let (lab, mut restamp) = (&install.lab, install.start(&[]));
    let plain = deployment("web").reads(APP);
    lab.deploy(&plain);
    lab.replace(&web());
    lab.expect(WEB, 1);
    let undo = lab.kubectl(&["rollout", "undo", WEB, "--dry-run=server"]);
    assert!(undo.stderr.contains("that revision is from before pinning"), "{undo:?}");

    lab.roll(WEB, "bad");
    lab.kubectl(&["rollout", "undo", WEB]).ok();
    lab.await_all_on(WEB, "good");
    lab.await_rolled_back(WEB);
    assert_eq!(lab.replace(&web()).warnings, [""; 0]);
    lab.expect_only(WEB, 3);
    assert_eq!(lab.values(WEB, APP), ["good"; 2]);

    // The policy points a pod at a snapshot that is gone, before the webhook's first call and again before its second.
    let gone = pod(&marked(deployment("gone")));
    assert!(!pins(lab, &gone));

    // A replace that opts out takes off the pins with one rollout, and then the record.
    lab.set(APP, "good");
    lab.await_no_mark(WEB, "pending");
    lab.replace(&plain);
    lab.expect(WEB, 4);
    lab.await_no_mark(WEB, "applied");
    lab.replace(&plain.image("app:2"));
    lab.expect(WEB, 5);
    assert!(!lab.get(WEB)["spec"].to_string().contains("restamp.dev/"));

    let operated = owned(lab, deployment("operated").replicas(1).auto().reads(APP));
    let what = lab.deploy(&operated);
    lab.roll(&what, "new");
    (0..12).for_each(|_| drop(lab.replace_with(&operated, "fieldManager=operator")));
    lab.await_event(&what, "OwnerResetsTemplate");

    let followed = lab.deploy(&deployment("followed").replicas(0).auto().reads(APP));
    restamp.process.kill();
    lab.restamp(&["cleanup"]).ok();
    assert_eq!(lab.mark(&followed, "applied"), None);
}

fn they_keep_to_the_scope_and_refuse_nothing() {
    let install = Install::new(&json!({
        "scope": {
            "namespaceSelector": "team in (a, b), !skip, tier != test", "ignoredNamespaces": ["ignored"],
            "ignoredKinds": ["daemonsets", "rollouts"],
        },
        "webhook": {"objectSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}},
    }));
    let (lab, workload) = (&install.lab, marked(deployment("web")));
    let furnish = |lab: &Lab, labels: Value| {
        lab.patch(&format!("namespace/{}", lab.namespace), &json!({"metadata": {"labels": labels}}));
        lab.create(&workload);
    };
    let outside = [
        ("ignored", json!({"team": "a"})),
        ("other-team", json!({"team": "c"})),
        ("skipped", json!({"team": "a", "skip": ""})),
        ("test-tier", json!({"team": "a", "tier": "test"})),
    ];
    let outside = outside.map(|(name, labels)| {
        let other = Lab::named(&lab.plane, name);
        furnish(&other, labels);
        other
    });
    let (bare, pinned) = (deployment("web"), pod(&workload));
    furnish(lab, json!({"team": "b"}));
    wait_until("the policies", || pins(lab, &pinned) && keeps_marks(lab, &bare) && !pins(&outside[0], &pinned));
    for other in &outside {
        assert!(!pins(other, &pinned) && !keeps_marks(other, &bare), "{}", other.namespace);
    }
    assert!(!admitted(lab, &pinned).contains("restamp-db-"), "Secrets are not pinned");

    let skip = json!({"metadata": {"labels": {"skip": ""}}});
    for manifest in [daemon_set("agent"), deployment("skipped").merged(&skip)] {
        lab.create(&marked(manifest.clone()));
        assert!(!keeps_marks(lab, &manifest), "{}", manifest.id());
    }
    let of = |kind: &str, label: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": true});
        pins(lab, &pinned.clone().merged(&json!({"metadata": {"ownerReferences": [owner], "labels": {label: "1"}}})))
    };
    assert!(of("StatefulSet", "controller-revision-hash") && of("ReplicaSet", "pod-template-hash"));
    assert!(!of("DaemonSet", "controller-revision-hash") && !of("ReplicaSet", "rollouts-pod-template-hash"));

    // None of these may keep a pod from starting.
    for name in ["restamp-app-absent", &format!("restamp-other-{ID}"), "restamp-App!", "a=b", ""] {
        let odd = pinned.clone().with("restamp.dev/pins", &format!("{APP}={name}"));
        assert!(admitted(lab, &odd).contains(r#"{"name":"app"}"#), "{name}");
    }
    let (long, snapshot) = ("a".repeat(253), format!("restamp-{}-{ID}", "a".repeat(212)));
    let reader = pod(&marked(deployment("long").reads(&format!("configmap/{long}"))));
    assert!(
        admitted(lab, &reader.with("restamp.dev/pins", &format!("configmap/{long}={snapshot}"))).contains(&snapshot)
    );

    // The label comes back with the record, whatever other labels the write has.
    let labelled =
        |manifest: &Manifest, labels: Value| manifest.clone().merged(&json!({"metadata": {"labels": labels}}));
    let labels = |sent: &Manifest| lab.replace_with(sent, "dryRun=All").body["metadata"]["labels"].take();
    assert_eq!(labels(&bare), Value::Null);
    lab.replace(&labelled(&workload, json!({STATE: "rolled-back", "old": "a"})));
    assert_eq!(labels(&bare), json!({STATE: "rolled-back"}));
    assert_eq!(labels(&labelled(&bare, json!({"new": "b"}))), json!({STATE: "rolled-back", "new": "b"}));
    assert_eq!(labels(&labelled(&bare, json!({STATE: "held"}))), json!({STATE: "held"}));
    assert_eq!(labels(&bare.clone().set("applied", "{}")), Value::Null);

    // There is no room for the marks beside these.
    let full = "é".repeat((256 * 1024 - "note".len()) / 2);
    assert!(!keeps_marks(lab, &bare.clone().with("note", &full).on_template("note", &full)));
}
