//! Real Helm, 3 and 4.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::{
        api::JSON,
        documents,
        git::Repository,
        items,
        kubelet::CRASHING,
        lab::Lab,
        manifest::{self, Manifest, deployment, referrer, rollout, source},
        process::{run, tool},
        wait_for, wait_until,
    },
    stage::{lab, private},
};

scenarios![
    needs &["helm3"] => [helm_3_causes_no_rollout_beyond_its_own, helm_3_leaves_an_undo_alone, the_hook_has_helm_3_roll_bad_config_back],
    needs &["helm4"] => [
        helm_4_causes_no_rollout_beyond_its_own,
        helm_4_leaves_an_undo_alone,
        the_hook_has_helm_4_roll_bad_pinned_config_back,
        the_hook_has_restamps_image_and_spares_a_release_with_nothing_followed,
    ],
];

fn helm_3_causes_no_rollout_beyond_its_own() {
    life_of_a_release("helm3", &["--force"]);
}

fn helm_4_causes_no_rollout_beyond_its_own() {
    life_of_a_release("helm4", &["--force-replace", "--server-side=false"]);
}

fn helm_3_leaves_an_undo_alone() {
    leaves_an_undo_alone("helm3", &["--force"]);
}

fn helm_4_leaves_an_undo_alone() {
    leaves_an_undo_alone("helm4", &["--force-replace", "--server-side=false"]);
}

fn the_hook_has_helm_3_roll_bad_config_back() {
    upgrades_with_the_hook("helm3", "--atomic", deployment("web"));
}

fn the_hook_has_helm_4_roll_bad_pinned_config_back() {
    upgrades_with_the_hook("helm4", "--rollback-on-failure", deployment("web").pinned());
}

/// Gives `user` what the built-in role `admin` has where Argo Rollouts is installed.
fn make_admin(lab: &Lab, user: &str) {
    let mut rules = vec![json!({"apiGroups": ["argoproj.io"], "resources": ["rollouts"], "verbs": ["*"]})];
    for role in ["admin", "edit", "view"] {
        let role = lab.kubectl(&["get", "clusterrole", &format!("system:aggregate-to-{role}"), "-ojson"]).ok();
        rules.extend_from_slice(items(&documents(&role)[0]["rules"]));
    }
    lab.plane.grant(user, Some(&lab.namespace), user, &rules.into());
    wait_until("the rights", || lab.kubectl(&["auth", "can-i", "create", "roles", "--as", user]).code == Some(0));
}

/// A namespace's admin runs Helm, and the Namespace opts the workload in.
fn upgrades_with_the_hook(program: &str, rolls_back: &str, workload: Manifest) {
    let (lab, chart, web, app) = (private(), Repository::new(), "deployment/web", "configmap/app");
    let _restamp = lab.start(&["--storm-brake=false"]);
    let workload = workload.reads(app).reads("secret/db");
    lab.set("secret/db", "1");
    lab.annotate(&format!("namespace/{}", lab.namespace), "auto", "true");
    make_admin(&lab, "tenant");
    let hook = |flags: &[&str]| lab.restamp(&[&["gitops", "helm", "--image=restamp:1"], flags].concat()).ok();
    let (baked, plain) = (hook(&["--baked"]), hook(&[]));
    assert!(baked.contains("helm upgrade --timeout 21m") && plain.contains("helm upgrade --timeout 16m"));
    let upgrade = |config: &str, hook: &str, flags: &[&str]| {
        chart.commit(&[workload.clone(), source(app, &[("value", config)])]);
        fs::write(chart.0.join("templates/restamp-wait.yaml"), hook).unwrap();
        let mut helm = tool(program);
        lab.plane.aim(&mut helm).args(["-n", &lab.namespace, "--kube-as-user=tenant", "upgrade", "--install", "app"]);
        let (helm, mut hooks) = lab.playing_hooks(|| run(helm.arg(&chart.0).args(flags)));
        assert!(hooks.len() <= 1, "a rollback has no hook: {hooks:?}");
        (helm, hooks.pop())
    };
    let fails = |config, flags: &[&str]| {
        let (helm, hook) = upgrade(config, &baked, flags);
        helm.fails_with(&["post-upgrade hooks failed"]);
        hook.unwrap().fails_with(&["waiting cannot help Deployment/web"]);
    };
    let passes = |config| {
        let (helm, hook) = upgrade(config, &plain, &[rolls_back]);
        assert_eq!(lab.values(web, app), [config; 2], "{helm:?} {hook:?}");
        hook.unwrap().ok();
        helm.ok();
    };
    upgrade("first", &plain, &[]).0.ok();
    lab.expect(web, 0);
    passes("good");

    fails(CRASHING, &[rolls_back]);
    assert_eq!(lab.get(app)["data"]["value"], "good");
    lab.await_all_on(web, "good");
    lab.await_state(web, "current");

    fails("crashing too", &[]);
    passes("fixed");
    let is_the_hooks = |binding: &Value| binding["subjects"][0]["kind"] == "ServiceAccount";
    assert!(!lab.list("rolebinding").iter().any(is_the_hooks), "the hook's rights end with it");
}

fn the_hook_has_restamps_image_and_spares_a_release_with_nothing_followed() {
    let (lab, chart, image) = (lab(), Repository::new(), "registry.example.com/restamp:1");
    let print = || lab.restamp(&["gitops", "helm", "--system-namespace", &lab.namespace]);
    print().fails_with(&["--image", "no Deployment"]);
    lab.create(&deployment("restamp").replicas(0).container(&json!({"name": "restamp", "image": image})));
    let rendered = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "rendered"}}});
    lab.create(&deployment("other").auto().merged(&rendered));
    chart.commit(&[deployment("web").replicas(0)]);
    fs::write(chart.0.join("templates/restamp-wait.yaml"), print().ok()).unwrap();
    let helm = |arguments: &[&str]| {
        run(lab.plane.aim(&mut tool("helm4")).args(["-n", &lab.namespace]).args(arguments).arg(&chart.0)).ok()
    };

    let rendered = helm(&["template", "app", "--set=imagePullSecrets[0]=a,imagePullSecrets[1].name=b"]);
    let job = documents(&rendered).into_iter().find(|it| it["kind"] == "Job").unwrap();
    let pod = &job["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], image);
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "a"}, {"name": "b"}]));
    lab.kubectl(&["label", "namespace", &lab.namespace, "pod-security.kubernetes.io/warn=restricted"]).ok();
    let warnings = |job: &Value| {
        let url = format!("{}?dryRun=All", lab.path("job"));
        lab.plane.api.send("POST", &url, JSON, job).ok().warnings
    };
    wait_until("the level to apply", || !warnings(&manifest::job("plain").0).is_empty());
    assert_eq!(warnings(&job), [""; 0]);

    helm(&["install", "app"]);
    let (_, mut hooks) = lab.playing_hooks(|| helm(&["upgrade", "app"]));
    let said = hooks.pop().unwrap().ok();
    assert!(said.starts_with("restamp follows no workload of the release app in"), "{said}");

    let wait = |release| lab.restamp(&["wait", "--helm-release", release]);
    wait("misspelled").fails_with(&["there is no workload of the release misspelled"]);
    assert_eq!(wait("rendered").ok().trim(), "Deployment/other: every pod has the latest config");
}

fn leaves_an_undo_alone(program: &str, forced: &[&str]) {
    let (lab, chart, web) = (lab(), Repository::new(), "deployment/web");
    let upgrade = |config: &str, flags: &[&str]| {
        chart.commit(&[
            deployment("web").pinned().reads("configmap/app"),
            source("configmap/app", &[("value", config)]),
        ]);
        run_helm(&lab, program, &[&["upgrade", "--install", "app", chart.0.to_str().unwrap()], flags].concat());
    };
    for config in ["good", "bad"] {
        upgrade(config, &[]);
        lab.await_all_on(web, config);
    }
    lab.kubectl(&["rollout", "undo", web]).ok();
    lab.await_all_on(web, "good");
    lab.await_rolled_back(web);
    upgrade("bad", &[]);
    upgrade("bad", forced);
    lab.expect_only(web, 2);
    assert_eq!((lab.values(web, "configmap/app"), lab.snapshots().len()), (vec!["good".to_owned(); 2], 2));
}

/// A replace reads and then writes, and a status or restamp's record can be written between the two.
fn run_helm(lab: &Lab, program: &str, arguments: &[&str]) -> String {
    let attempt = || {
        let output = run(lab.plane.aim(&mut tool(program)).args(["-n", &lab.namespace]).args(arguments));
        if output.stderr.contains("the object has been modified") { Err(output.stderr) } else { Ok(output) }
    };
    wait_for("Helm to meet no conflict", attempt).ok()
}

fn life_of_a_release(program: &str, forced: &[&str]) {
    let (lab, chart) = (lab(), Repository::new());
    let helm = |arguments: &[&str]| run_helm(&lab, program, arguments);
    let release = |config: &str, image: &str, settle: fn(Manifest) -> Manifest, flags: &[&str]| {
        let shape = |manifest: Manifest| manifest.reads("configmap/app").reads("secret/db").image(image);
        let target = shape(deployment("ref").replicas(0));
        let followed =
            [shape(deployment("web")), shape(rollout("inline")), referrer("ref", &target)].map(|m| settle(m.auto()));
        chart.commit(&[&followed[..], &[target, source("configmap/app", &[("value", config)])]].concat());
        helm(&[&["upgrade", "--install", "app", chart.0.to_str().unwrap()], flags].concat());
    };
    let upgrade = |config, image, flags| release(config, image, Manifest::slow_to_settle, flags);
    let expect = |rollouts| {
        lab.expect_all(&[("deployment/web", rollouts), ("rollout/inline", rollouts), ("rollout/ref", rollouts)])
    };
    lab.set("secret/db", "1");
    release("1", "app:1", std::convert::identity, &[]);
    expect(0);
    lab.set("secret/db", "2");
    expect(1);

    upgrade("1", "app:1", &[]);
    expect(1);
    upgrade("2", "app:2", &[]);
    expect(2);
    upgrade("2", "app:2", forced);
    expect(2);
    helm(&["rollback", "app", "2"]);
    expect(3);
    for pod in ["deployment/web", "rollout/inline", "rollout/ref"].iter().flat_map(|workload| lab.history(workload)) {
        assert_eq!(pod.image, format!("app:{}", pod.config["configmap/app"]["value"]));
    }
}
