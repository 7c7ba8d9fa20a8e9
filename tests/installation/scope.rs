//! Least privilege: each scope, under exactly the RBAC and the flags that the chart gives it.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::{Api, location},
        chart,
        control_plane::RESTAMP_USER,
        lab::Lab,
        manifest::{deployment, source, stateful_set},
        process::unique,
        restamp::Restamp,
        text, wait_for, wait_until,
    },
    stage::{lab, private},
};

scenarios![
    needs &["helm4"] => [
        a_namespaced_install_makes_no_cluster_wide_request,
        without_secrets_and_other_kinds_none_is_asked_for,
        a_namespace_admin_can_install_it,
    ],
    [selectors_bind_the_webhook_and_the_controller_alike, a_namespace_that_refuses_holds_up_no_other, a_write_in_a_namespace_that_refuses_is_told_why],
];

/// Runs restamp as a user that has the rendered roles and nothing else.
pub fn confined(lab: &Lab, values: &Value, test: impl FnOnce(&Restamp, &dyn Fn() -> Vec<Value>)) {
    let mut values = values.clone();
    json_patch::merge(&mut values, &json!({"fullnameOverride": "confined", "webhook": {"enabled": false}}));
    let (rendered, api) = (chart::render(&values), &lab.plane.api);
    let roles: Vec<_> = rendered.iter().filter(|object| text(&object["kind"]).contains("Role")).cloned().collect();
    for mut role in roles.clone() {
        if role["subjects"].is_array() {
            role["subjects"] = json!([{"kind": "User", "name": "confined"}]);
        }
        api.apply("", &role, "harness").ok();
    }
    wait_until("the rights", || lab.kubectl(&["auth", "can-i", "list", "configmaps", "--as=confined"]).code == Some(0));
    let earlier = lab.plane.audit("confined").len();
    let restamp = Restamp::spawn(
        &lab.plane.kubeconfig("confined"),
        &[&chart::flags(&rendered)[..], &["--leader-elect"]].concat(),
    );
    restamp.await_ready();

    let requests = || lab.plane.audit("confined").split_off(earlier);
    test(&restamp, &requests);
    let refused: Vec<_> = requests().into_iter().filter(|request| request["responseStatus"]["code"] == 403).collect();
    assert_eq!(refused, [Value::Null; 0]);
    for role in roles {
        api.delete(&location("", &role));
    }
}

fn a_namespaced_install_makes_no_cluster_wide_request() {
    let a = private();
    let [b, c] = [(); 2].map(|()| Lab::new(&a.plane));
    confined(&a, &json!({"scope": {"namespaces": [a.namespace, b.namespace]}}), |_, requests| {
        for lab in [&*a, &b, &c] {
            lab.set("secret/db", "1");
            lab.deploy(&deployment("web").auto().reads("secret/db"));
        }
        b.annotate(&format!("namespace/{}", b.namespace), "freeze", "true");
        for lab in [&*a, &b] {
            lab.await_mark("deployment/web", "applied", "");
        }
        for lab in [&c, &b, &*a] {
            lab.set("secret/db", "2");
        }
        a.expect("deployment/web", 1);
        b.await_mark("deployment/web", "pending", "freeze");
        b.annotate(&format!("namespace/{}", b.namespace), "freeze", None);
        b.expect("deployment/web", 1);
        assert_eq!((c.rollouts("deployment/web"), c.mark("deployment/web", "applied")), (0, None));
        assert!(!a.events("deployment/web").concat().contains("WebhookBypassed"));
        for request in requests().iter().filter(|request| request["requestURI"] != "/version") {
            assert!(text(&request["requestURI"]).contains("/namespaces/"), "{request}");
        }
    });
}

/// Nobody can grant a right that they lack.
fn a_namespace_admin_can_install_it() {
    let lab = lab();
    for part in ["admin", "edit", "view"] {
        let role = format!("--clusterrole=system:aggregate-to-{part}");
        lab.kubectl(&["create", "rolebinding", part, &role, "--user=tenant"]).ok();
    }
    let scope =
        json!({"namespaces": [lab.namespace], "ignoredKinds": ["podtemplates", "deploymentconfigs", "rollouts"]});
    let values = json!({"namespaceOverride": lab.namespace, "scope": scope, "webhook": {"enabled": false}});
    let admin = Api::from_kubeconfig(&lab.plane.kubeconfig("tenant"));
    wait_until("the rights", || admin.get(&lab.path("pod")).is_ok());
    for object in chart::render(&values) {
        admin.create("", &object).ok();
    }
}

/// As one does that has been deleted, and its Role with it.
fn a_namespace_that_refuses_holds_up_no_other() {
    let a = private();
    let [b, system] = [(); 2].map(|()| Lab::new(&a.plane));
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let grant = |namespace: &str| a.plane.grant("confined", Some(namespace), "everything", &everything);
    let namespaces = format!("--namespaces={},{}", a.namespace, b.namespace);
    let own = format!("--system-namespace={}", system.namespace);
    grant(&system.namespace);
    let restamp =
        Restamp::spawn(&a.plane.kubeconfig("confined"), &[&namespaces, &own, "--webhook=false", "--leader-elect"]);
    restamp.await_log("grant that in RBAC");
    assert_eq!(restamp.http("/readyz").unwrap().0, 503);
    assert!(restamp.metric("restamp_leader ") < 1.0, "it leads, and sees nothing");

    for lab in [&*a, &b] {
        lab.set("secret/db", "1");
        let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
        grant(&lab.namespace);
        restamp.await_ready();
        lab.await_mark(&web, "applied", "");
        lab.set("secret/db", "2");
        lab.expect(&web, 1);
    }
}

fn a_write_in_a_namespace_that_refuses_is_told_why() {
    let refusing = private();
    let home = Lab::new(&refusing.plane);
    let all_of = |group| json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]);
    home.plane.grant("confined", Some(&home.namespace), "everything", &all_of("*"));
    home.plane.grant("confined", None, "registers", &all_of("admissionregistration.k8s.io"));
    let namespaces = format!("--namespaces={},{}", refusing.namespace, home.namespace);
    let own = format!("--system-namespace={}", home.namespace);
    let restamp = Restamp::spawn(&home.plane.kubeconfig("confined"), &[&namespaces, &own]);
    restamp.await_ready();

    let created = wait_for("the API server to call the webhook", || {
        let created = refusing.create(&deployment(&unique("web")).replicas(0).auto().reads("secret/db"));
        if created.warnings.is_empty() { Err("no warning".to_owned()) } else { Ok(created) }
    });
    created.warns("is not allowed to list this namespace's");
}

fn without_secrets_and_other_kinds_none_is_asked_for() {
    let lab = private();
    let kinds = ["statefulsets", "daemonsets", "rollouts", "podtemplates"];
    confined(&lab, &json!({"scope": {"secrets": false, "ignoredKinds": kinds}}), |_, requests| {
        lab.set("secret/db", "1");
        lab.set("configmap/app", "1");
        let [web, db] = [deployment("web"), stateful_set("db")]
            .map(|m| lab.deploy(&m.auto().reads("secret/db").reads("configmap/app")));
        assert!(!lab.await_mark(&web, "applied", "configmap/app").contains("secret/"));
        let story = lab.restamp(&["explain", &web]).ok();
        assert!(
            story.lines().any(|line| line.contains("secret/db") && line.contains("outside restamp's scope")),
            "{story}"
        );
        lab.set("secret/db", "2");
        lab.set("configmap/app", "2");
        wait_until("the restart", || lab.values(&web, "configmap/app") == ["2", "2"]);
        assert_eq!((lab.rollouts(&web), lab.rollouts(&db)), (1, 0));
        for object in requests().iter().map(|request| &request["objectRef"]) {
            let is_others_secret = object["resource"] == "secrets" && object["namespace"] != "restamp-system";
            assert!(!is_others_secret && !kinds.contains(&text(&object["resource"])), "{object}");
        }
    });
}

fn selectors_bind_the_webhook_and_the_controller_alike() {
    let inside = private();
    let [outside, ignored] = [(); 2].map(|()| Lab::new(&inside.plane));
    let select = |lab: &Lab| {
        lab.patch(&format!("namespace/{}", lab.namespace), &json!({"metadata": {"labels": {"team": inside.namespace}}}))
    };
    select(&inside);
    select(&ignored);
    let flags = [
        format!("--namespace-selector=team={}", inside.namespace),
        format!("--namespaces-to-ignore={}", ignored.namespace),
    ];
    let restamp = Restamp::spawn(
        &inside.plane.kubeconfig("restamp"),
        &[&flags[0], &flags[1], "--resource-label-selector=!private"],
    );
    restamp.await_ready();
    let manifest = deployment("web").auto().reads("secret/db").reads("secret/private");
    let write = |lab: &Lab, value| {
        lab.apply(
            &source("secret/private", &[("value", value)]).merged(&json!({"metadata": {"labels": {"private": "yes"}}})),
        );
    };
    for lab in [&*inside, &outside, &ignored] {
        lab.set("secret/db", "1");
        write(lab, "1");
    }
    let probe = format!("{}?dryRun=All", inside.path("deployment"));
    wait_until("the webhook", || {
        inside
            .plane
            .api
            .send("POST", &probe, "application/json", &deployment("x").auto().0)
            .body
            .to_string()
            .contains("config-hash")
    });
    inside.barrier();
    let stamps = [&*inside, &outside, &ignored].map(|lab| lab.stamp(&lab.deploy(&manifest)).is_some());
    assert_eq!(stamps, [true, false, false]);

    write(&inside, "2");
    inside.expect_only("deployment/web", 0);
    for lab in [&outside, &ignored, &*inside] {
        lab.set("secret/db", "2");
    }
    inside.expect("deployment/web", 1);
    assert_eq!([&outside, &ignored].map(|lab| lab.requests().len()), [0, 0]);
    assert!(!inside.plane.audit(RESTAMP_USER).iter().any(|request| request["objectRef"]["name"] == "private"));

    select(&outside);
    outside.await_mark("deployment/web", "applied", "secret/db");
}
