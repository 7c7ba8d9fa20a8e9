//! The chart on AKS, GKE Autopilot and EKS Fargate. Helm, Argo CD and the API server are real, and the platforms
//! are stand-ins.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    harness::{
        api::{JSON, path},
        argo_cd::{self, App},
        chart::{self, Release, find, registration, render},
        control_plane::{ControlPlane, RESTAMP_USER, SYSTEM},
        items,
        lab::Lab,
        manifest::{Manifest, deployment},
        process::{free_port, given},
        restamp::{Restamp, await_webhook},
        service::Service,
        wait_until,
    },
    installation::upgrade::is_from_the_first_release,
    resilience::strangers::await_strangers_refused,
    stage::private,
};

scenarios![
    needs &["helm3", "helm4"] => [upgrades_pass_where_the_platform_rewrites_selectors],
    needs &["helm4"] => [
        with_no_selector_the_same_namespaces_reach_the_webhook,
        restamp_registers_itself_as_the_chart_does_and_fights_no_platform,
        one_value_moves_the_webhook_off_the_kubelets_port,
    ],
    needs &["helm4", "argocd", "redis-server"] => [argo_cd_sees_no_drift_on_either_platform],
    needs &["helm3", "helm4", "RELEASED_RESTAMP_BIN", "RELEASED_COMMIT"] => [a_release_on_aks_upgrades_with_its_values],
];

#[derive(Clone, Copy, Debug)]
enum Platform {
    /// Its admissions enforcer is a controller, which a registration may opt out of.
    Aks,
    /// There is no opting out, and the namespaces differ between versions. The real one rewrites during admission,
    /// which an API server lets no webhook of ours do. This one writes afterwards, so it also comes to own the field.
    Autopilot,
}

impl Platform {
    fn values(self) -> Value {
        match self {
            Self::Aks => json!({}),
            Self::Autopilot => json!({"webhook": {"manageNamespaceSelector": false}}),
        }
    }

    /// Adds what each selector lacks, and says whether there was any.
    fn rewrite(self, plane: &ControlPlane) -> bool {
        let not_in = |key: &str, values: &[&str]| json!({"key": key, "operator": "NotIn", "values": values});
        let (manager, required) = match self {
            Self::Aks => (
                "admissionsenforcer",
                vec![not_in("control-plane", &["true"]), not_in("kubernetes.azure.com/managedby", &["aks"])],
            ),
            Self::Autopilot => (
                "autopilot",
                vec![not_in("kubernetes.io/metadata.name", &["kube-system", "gke-gmp-system", "gke-managed-cim"])],
            ),
        };
        let stored = registration(plane);
        if matches!(self, Self::Aks) && stored["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true" {
            return false;
        }
        let rewritten = |webhook: &Value| {
            let present = items(&webhook["namespaceSelector"]["matchExpressions"]);
            let all: Vec<_> = present.iter().chain(required.iter().filter(|it| !present.contains(it))).collect();
            (all.len() > present.len())
                .then(|| json!({"name": webhook["name"], "namespaceSelector": {"matchExpressions": all}}))
        };
        let webhooks: Vec<_> = items(&stored["webhooks"]).iter().filter_map(rewritten).collect();
        let url = path("", &format!("mutatingwebhookconfiguration/restamp?fieldManager={manager}"));
        plane.api.send("PATCH", &url, "application/strategic-merge-patch+json", &json!({"webhooks": webhooks})).ok();
        !webhooks.is_empty()
    }
}

fn merged(values: Value, more: &Value) -> Value {
    Manifest(values).merged(more).0
}

fn upgrades_pass_where_the_platform_rewrites_selectors() {
    let lab = private();
    let narrowed = json!({"scope": {"ignoredNamespaces": ["left-out"]}});
    let is_narrowed =
        || items(&registration(&lab.plane)["webhooks"]).iter().all(|it| it.to_string().contains("left-out"));
    for program in ["helm3", "helm4"] {
        for platform in [Platform::Aks, Platform::Autopilot] {
            let release = Release::new(&lab.plane, program, free_port());
            release.upgrade(&platform.values(), &[]).ok();
            platform.rewrite(&lab.plane);
            release.upgrade(&merged(platform.values(), &narrowed), &[]).ok();
            assert!(is_narrowed());
            assert!(!platform.rewrite(&lab.plane), "{program} has undone the work of {platform:?}");
        }
    }

    // Where the enforcer has had its way, its additions stay. Only a change of the selector has to be forced.
    let release = Release::new(&lab.plane, "helm4", free_port());
    release.upgrade(&json!({"webhook": {"annotations": {"admissions.enforcer/disabled": "false"}}}), &[]).ok();
    assert!(Platform::Aks.rewrite(&lab.plane));
    release.upgrade(&json!({}), &[]).ok();
    release.upgrade(&narrowed, &[]).fails_with(&["admissionsenforcer"]);
    release.upgrade(&narrowed, &["--force-conflicts"]).ok();
    assert!(is_narrowed());
    release.upgrade(&json!({}), &[]).ok();
}

fn with_no_selector_the_same_namespaces_reach_the_webhook() {
    let lab = private();
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--tls-name=127.0.0.1"]);
    let [ignored, unlisted] = [(); 2].map(|()| Lab::new(&lab.plane));
    let listed = [&lab.namespace, &ignored.namespace, "default", "kube-system", SYSTEM];
    let values = json!({
        "scope": {"namespaces": listed, "ignoredNamespaces": [ignored.namespace]},
        "webhook": {"failurePolicy": "Fail"}, "pin": {"failurePolicy": "Fail"},
    });
    let release = Release::new(&lab.plane, "helm4", restamp.admission_port);
    release.upgrade(&merged(Platform::Autopilot.values(), &values), &[]).ok();
    restamp.await_ready();
    await_webhook(&lab.plane);

    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": {"restamp.dev/pinned": "true"}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    let writes = [("deployment", deployment("web").auto().0), ("pod", pod), ("deployment", deployment("plain").0)];
    let create = |namespace: &str, (kind, object): &(&str, Value)| {
        lab.plane.api.send("POST", &path(namespace, &format!("{kind}?dryRun=All")), JSON, object)
    };
    let calls = || restamp.metric("restamp_admission_duration_seconds_count");
    let before = calls();
    create(&lab.namespace, &writes[2]).ok();
    assert_eq!(calls(), before + 1.0, "its Namespace may make pin the default");

    // With restamp down, a write fails just where it would have been sent. A workload that does not use restamp never does.
    drop(restamp);
    assert_eq!(writes.each_ref().map(|write| create(&lab.namespace, write).is_ok()), [false, false, true]);
    for namespace in ["kube-system", SYSTEM, &ignored.namespace, &unlisted.namespace] {
        assert_eq!(writes.each_ref().map(|write| create(namespace, write).is_ok()), [true; 3], "in {namespace}");
    }
}

fn restamp_registers_itself_as_the_chart_does_and_fights_no_platform() {
    let lab = private();
    // The chart has one rule for each API version, and restamp one for each kind.
    let comparable = |registration: &Value| {
        let entry = |webhook: &Value| {
            let of_rule = |rule: &Value| {
                let rest = json!([rule["apiGroups"], rule["apiVersions"], rule["operations"]]);
                items(&rule["resources"]).iter().map(|resource| format!("{resource} {rest}")).collect::<Vec<_>>()
            };
            let mut rules: Vec<_> = items(&webhook["rules"]).iter().flat_map(of_rule).collect();
            rules.sort();
            json!([webhook["name"], webhook["namespaceSelector"], webhook["matchConditions"], rules])
        };
        json!([
            registration["metadata"]["annotations"],
            items(&registration["webhooks"]).iter().map(entry).collect::<Value>()
        ])
    };
    let fitted = json!({
        "scope": {"namespaces": ["default", &lab.namespace], "ignoredNamespaces": ["left-out"], "ignoredKinds": ["jobs"]},
        "follow": {
            "reloaderAnnotations": {"auto": "example.com/auto"},
            "workloadKinds": [{"apiVersion": "example.com/v1", "kind": "Widget", "plural": "widgets", "template": "spec.pod"}],
        },
    });
    for values in [fitted, json!({"follow": {"all": true}}), json!({"pin": {"enabled": false}})] {
        let rendered = render(&values);
        let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &chart::flags(&rendered));
        restamp.await_log("registered the webhook");
        assert_eq!(comparable(&registration(&lab.plane)), comparable(find(&rendered, "MutatingWebhookConfiguration")));
    }

    lab.uninstall();
    let _restamp = lab.start(&[]);
    let writes = || {
        let requests = lab.plane.audit(RESTAMP_USER);
        requests
            .iter()
            .filter(|it| it["verb"] == "patch" && it["objectRef"]["resource"] == "mutatingwebhookconfigurations")
            .count()
    };
    lab.barrier();
    let before = writes();
    assert!(!Platform::Aks.rewrite(&lab.plane));
    assert!(Platform::Autopilot.rewrite(&lab.plane));
    lab.barrier();
    assert!(!Platform::Autopilot.rewrite(&lab.plane));
    assert_eq!(writes(), before);
}

fn one_value_moves_the_webhook_off_the_kubelets_port() {
    let rendered = render(&json!({"webhook": {"port": 10260}, "networkPolicy": {"enabled": true}}));
    assert!(!json!(rendered).to_string().contains("10250"));
    let container = &find(&rendered, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--admission-listen=:10260")));
    assert!(items(&container["ports"]).contains(&json!({"name": "admission", "containerPort": 10260})));
    // By name, so that old and new pods both answer while the port changes.
    assert_eq!(find(&rendered, "Service")["spec"]["ports"][1]["targetPort"], "admission");
}

fn argo_cd_sees_no_drift_on_either_platform() {
    let plane = Arc::new(ControlPlane::start());
    let _argo_cd = argo_cd::start(&plane);
    // With no self-heal, drift stays to be seen.
    let app = App::in_cluster(&plane, &json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}));
    let deliver = |values: Value| {
        let rendered =
            render(&merged(values, &json!({"webhook": {"url": format!("https://127.0.0.1:{}", free_port())}})));
        app.deliver(&[Manifest(find(&rendered, "MutatingWebhookConfiguration").clone())]);
    };
    deliver(Platform::Aks.values());
    Platform::Aks.rewrite(&plane);
    assert_eq!(app.out_of_sync(), [""; 0]);

    Platform::Autopilot.rewrite(&plane);
    wait_until("the drift that the value is for", || app.out_of_sync() == ["MutatingWebhookConfiguration/restamp"]);
    deliver(Platform::Autopilot.values());
    assert!(Platform::Autopilot.rewrite(&plane));
    app.press_sync();
    assert!(!Platform::Autopilot.rewrite(&plane));
    assert_eq!(app.out_of_sync(), [""; 0]);
}

fn a_release_on_aks_upgrades_with_its_values() {
    let released = chart::released();
    for program in ["helm3", "helm4"] {
        let (lab, service) = (private(), Service::start());
        let (release, kubeconfig) = (Release::new(&lab.plane, program, service.port), lab.plane.kubeconfig("restamp"));
        let serve = |restamp: Restamp| {
            restamp.serve_behind(&service, &lab.plane);
            restamp
        };
        let values = json!({"restarts": {"window": "daily"}, "scope": {"ignoredNamespaces": ["left-out"]}});
        release.upgrade_to(&released, &values, &[]).ok();
        let old = serve(Restamp::spawn_binary(&given("RELEASED_RESTAMP_BIN"), &kubeconfig, &["--tls-name=127.0.0.1"]));
        // Later releases opt out of that.
        assert_eq!(Platform::Aks.rewrite(&lab.plane), is_from_the_first_release());
        lab.set("secret/db", "1");
        let web = lab.deploy(&deployment("web").auto().reads("secret/db"));

        release.upgrade(&json!({}), &["--reuse-values"]).ok();
        release.upgrade(&json!({"pin": {"enabled": true}}), &["--reuse-values"]).ok();
        await_webhook(&lab.plane);
        drop(old);
        let installed = [lab.plane.api.get(&path(SYSTEM, "deployment/released")).ok().body];
        let new = serve(Restamp::spawn(&kubeconfig, &chart::flags(&installed)));
        lab.expect(&web, 0);
        lab.set("secret/db", "2");
        lab.expect(&web, 1);
        await_strangers_refused(&lab, &new);
    }
}
