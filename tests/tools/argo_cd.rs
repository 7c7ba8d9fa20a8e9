//! The real Argo CD application controller and repo server, with self-heal, prune and restamp's health checks on.

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use crate::harness::{
    api::location,
    argo_cd::{self, App, PROGRAMS},
    chart,
    control_plane::ControlPlane,
    documents, items,
    kubelet::CRASHING,
    lab::Lab,
    manifest::{Manifest, deployment, referrer, rollout, source},
    process::{Process, project, scratch},
    restamp::{APART, Restamp, await_webhook},
    rollouts, text, wait_for, wait_until,
};

scenarios![needs PROGRAMS => [
    the_default_apply_sees_nothing,
    server_side_apply_sees_nothing,
    replace_sees_nothing,
    server_side_diff_with_webhooks_sees_nothing,
    under_sync_the_app_is_out_of_sync_until_a_sync_restarts_it,
    a_declared_restart_at_is_ignored_as_printed,
    the_default_apply_leaves_an_undo_alone,
    replace_leaves_an_undo_alone,
    server_side_diff_leaves_an_undo_alone,
    self_heal_of_a_checksum_leaves_rejected_config_out,
    snapshots_are_no_orphans_with_the_printed_exception,
    an_automatic_undo_is_degraded_until_git_reverts_or_fixes_it,
    the_wait_hook_fails_a_bad_sync_and_passes_the_fix,
], needs &["argocd", "redis-server", "helm4"] => [restamps_own_app_stays_synced]];

const WORKLOADS: [&str; 2] = ["deployment/web", "rollout/api"];

static CLUSTER: LazyLock<(Arc<ControlPlane>, Restamp, [Process; 3])> = LazyLock::new(|| {
    let plane = Arc::new(ControlPlane::start());
    rollouts::start_stand_in(&plane);
    // These tests restart each workload more often than the brake allows.
    let (restamp, argo_cd) = (Restamp::start(&plane, &["--storm-brake=false", APART]), argo_cd::start(&plane));
    let file = scratch("health").join("health.yaml");
    fs::write(&file, Lab::new(&plane).restamp(&["gitops", "argocd", "--health"]).ok()).unwrap();
    let patch =
        ["-n", "argocd", "patch", "configmap/argocd-cm", "--type=merge", "--patch-file", file.to_str().unwrap()];
    plane.kubectl(&patch).ok();
    (plane, restamp, argo_cd)
});

impl App {
    fn new(changes: &Value) -> Self {
        Self::in_cluster(&CLUSTER.0, changes)
    }

    fn declare_as_printed(&self) {
        let printed = documents(&self.lab.restamp(&["gitops", "argocd"]).ok());
        assert_eq!(printed.len(), 1);
        self.patch(&printed[0]);
    }

    fn expect(&self, rollouts: i64) {
        self.lab.expect_all(&WORKLOADS.map(|workload| (workload, rollouts)));
    }
}

fn manifests(config: &str, image: &str, trigger: &str) -> Vec<Manifest> {
    let shape = |manifest: Manifest| manifest.reads("configmap/app").reads("secret/db").image(image);
    let target = shape(deployment("api").replicas(0));
    let followed = [shape(deployment("web")), referrer("api", &target)];
    let followed = followed.map(|manifest| manifest.auto().set("trigger", trigger));
    [&followed[..], &[target, source("configmap/app", &[("value", config)])]].concat()
}

fn sees_nothing(declared: &Value) {
    let app = App::new(declared);
    let lab = &app.lab;
    lab.set("secret/db", "1");
    app.deliver(&manifests("1", "app:1", "rollout"));
    app.expect(0);
    assert!(lab.restamp(&["gitops", "argocd"]).ok().starts_with("# Argo CD needs no declaration"));

    // A config commit, and Sync pressed while the new pods are not yet ready.
    lab.while_no_pod_gets_ready(|| {
        app.deliver(&manifests("2", "app:1", "rollout"));
        wait_until("the rollouts to begin", || WORKLOADS.iter().all(|workload| lab.rollouts(workload) == 1));
        app.press_sync();
    });
    app.assert_untouched(|| app.expect(1));

    // A Secret rotated outside Git: held at first, then rolled out.
    let namespace = format!("namespace/{}", lab.namespace);
    lab.annotate(&namespace, "freeze", "true");
    app.assert_untouched(|| {
        lab.set("secret/db", "2");
        lab.await_mark("deployment/web", "pending", "freeze");
        lab.await_mark("deployment/api", "pending", "freeze");
    });
    app.press_sync();
    lab.expect_only("deployment/web", 1);
    app.assert_untouched(|| {
        lab.annotate(&namespace, "freeze", None);
        app.expect(2);
    });

    // Config and an image in one commit, and so within the settle time.
    for (config, image) in [("2", "app:1"), ("3", "app:2")] {
        let mut commit = manifests(config, image, "rollout");
        commit[..WORKLOADS.len()].iter_mut().for_each(|it| *it = it.clone().slow_to_settle());
        app.deliver(&commit);
        lab.barrier();
    }
    app.assert_untouched(|| app.expect(3));
    for pod in WORKLOADS.iter().flat_map(|workload| lab.history(workload)) {
        assert_eq!(pod.image == "app:2", pod.config["configmap/app"]["value"] == "3", "{pod:?}");
    }
}

fn sync_option(option: &str) -> Value {
    json!({"spec": {"syncPolicy": {"syncOptions": [option]}}})
}

fn the_default_apply_sees_nothing() {
    sees_nothing(&json!({}));
}

fn server_side_apply_sees_nothing() {
    sees_nothing(&sync_option("ServerSideApply=true"));
}

fn replace_sees_nothing() {
    sees_nothing(&sync_option("Replace=true"));
}

fn server_side_diff_with_webhooks_sees_nothing() {
    let options = json!({"argocd.argoproj.io/compare-options": "ServerSideDiff=true,IncludeMutationWebhook=true"});
    sees_nothing(&json!({"metadata": {"annotations": options}}));
}

fn leaves_an_undo_alone(declared: &Value) {
    let (app, all) = (App::new(declared), ["deployment/web", "rollout/inline", "rollout/api"]);
    let lab = &app.lab;
    let deliver = |config| {
        let shape = |manifest: Manifest| manifest.pinned().reads("configmap/app");
        let target = shape(deployment("api").replicas(0));
        let workloads = [shape(deployment("web")), shape(rollout("inline")), referrer("api", &target), target];
        app.deliver(&[&workloads[..], &[source("configmap/app", &[("value", config)])]].concat());
    };
    let await_all_on = |config| all.iter().for_each(|what| lab.await_all_on(what, config));
    deliver("good");
    await_all_on("good");
    deliver("bad");
    app.assert_untouched(|| await_all_on("bad"));

    let snapshots = || lab.snapshots().iter().map(|it| lab.get(it)["metadata"]["uid"].take()).collect::<Vec<_>>();
    let before = snapshots();
    app.assert_untouched(|| {
        lab.kubectl(&["rollout", "undo", all[0]]).ok();
        all[1..].iter().for_each(|what| drop(lab.restamp(&["undo", what]).ok()));
        await_all_on("good");
    });
    app.press_sync();
    lab.barrier();
    for what in all {
        lab.await_state(what, "held");
        assert_eq!((lab.rollouts(what), lab.values(what, "configmap/app")), (2, vec!["good".to_owned(); 2]), "{what}");
    }
    assert_eq!((before.len(), snapshots()), (2, before), "no snapshot is pruned");

    deliver("better");
    app.assert_untouched(|| await_all_on("better"));
}

fn the_default_apply_leaves_an_undo_alone() {
    leaves_an_undo_alone(&json!({}));
}

fn replace_leaves_an_undo_alone() {
    leaves_an_undo_alone(&sync_option("Replace=true"));
}

fn server_side_diff_leaves_an_undo_alone() {
    let options = json!({"argocd.argoproj.io/compare-options": "ServerSideDiff=true,IncludeMutationWebhook=true"});
    leaves_an_undo_alone(&json!({"metadata": {"annotations": options}}));
}

fn self_heal_of_a_checksum_leaves_rejected_config_out() {
    let (app, web) = (App::new(&json!({})), "deployment/web");
    let lab = &app.lab;
    for config in ["good", "bad"] {
        let manifest = deployment("web").pinned().reads("configmap/app").on_template("checksum/config", config);
        app.deliver(&[manifest.slow_to_settle(), source("configmap/app", &[("value", config)])]);
        lab.await_all_on(web, config);
    }
    let before = lab.history(web).len();
    lab.kubectl(&["rollout", "undo", web]).ok();
    wait_until("self-heal", || lab.get(web)["spec"]["template"]["metadata"]["annotations"]["checksum/config"] == "bad");
    lab.await_all_on(web, "good");
    lab.await_rolled_back(web);
    assert_eq!((lab.started_on(web, before), app.out_of_sync()), (vec!["good".to_owned()], vec![]));
}

fn pinned_web(config: &str) -> Vec<Manifest> {
    vec![deployment("web").pinned().reads("configmap/app"), source("configmap/app", &[("value", config)])]
}

fn an_automatic_undo_is_degraded_until_git_reverts_or_fixes_it() {
    let (app, web) = (App::new(&json!({})), "deployment/web");
    let lab = &app.lab;
    let deliver_bad_config = |config| {
        app.deliver(&pinned_web(config));
        app.assert_untouched(|| {
            lab.await_rolled_back(web);
            lab.await_all_on(web, "good");
            app.await_health("Degraded");
        });
    };
    app.deliver(&pinned_web("good"));
    lab.await_all_on(web, "good");
    app.await_health("Healthy");

    deliver_bad_config(CRASHING);
    let (pods, started) = (lab.pod_uids(web), lab.history(web).len());
    app.press_sync();
    lab.expect_only(web, 2);
    assert_eq!(app.out_of_sync(), [""; 0]);
    assert_eq!(app.get()["status"]["health"]["status"], "Degraded", "though every pod is ready");

    app.deliver(&pinned_web("good"));
    app.await_health("Healthy");
    lab.expect(web, 2);
    assert_eq!((lab.pod_uids(web), lab.history(web).len()), (pods, started));

    deliver_bad_config("crashing too");
    app.deliver(&pinned_web("fixed"));
    app.assert_untouched(|| lab.await_all_on(web, "fixed"));
    app.await_health("Healthy");
}

fn the_wait_hook_fails_a_bad_sync_and_passes_the_fix() {
    let (app, web) = (App::new(&json!({})), "deployment/web");
    let lab = &app.lab;
    let retry = |limit: i32| app.patch(&json!({"spec": {"syncPolicy": {"retry": {"limit": limit}}}}));
    let recipe = fs::read_to_string(project("docs/recipes/argocd-wait-hook.yaml")).unwrap();
    let hook: Vec<_> = documents(&recipe.replace("[wait, ", "[wait, --baked, ")).into_iter().map(Manifest).collect();
    let sync = |config| {
        let ((), mut hooks) = lab.playing_hooks(|| app.deliver(&[pinned_web(config), hook.clone()].concat()));
        (app.get()["status"]["operationState"]["phase"].take(), hooks.pop())
    };
    app.deliver(&pinned_web("good"));
    lab.await_all_on(web, "good");

    retry(0);
    let (phase, hook) = sync(CRASHING);
    assert_eq!(phase, "Failed");
    // On a busy machine, the health check can fail the sync before the hook starts.
    if let Some(hook) = hook {
        hook.fails_with(&["waiting cannot help Deployment/web"]);
    }
    lab.await_rolled_back(web);
    lab.await_all_on(web, "good");
    app.await_health("Degraded");

    // The first try fails if Argo CD looks before restamp has seen the fix.
    retry(-1);
    lab.annotate(&format!("namespace/{}", lab.namespace), "bake", "1s");
    lab.barrier();
    let (phase, hook) = sync("fixed");
    hook.unwrap().ok();
    assert_eq!((phase, lab.values(web, "configmap/app")), (json!("Succeeded"), vec!["fixed".to_owned(); 2]));
    app.await_health("Healthy");
}

fn snapshots_are_no_orphans_with_the_printed_exception() {
    let api = &CLUSTER.0.api;
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "monitored"},
        "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "orphanedResources": {"warn": true}},
    });
    api.create("argocd", &project).ok();
    let app = App::new(&json!({"spec": {"project": "monitored"}}));
    app.deliver(&pinned_web("1"));
    app.lab.set("configmap/forgotten", "1");
    let await_orphans = |count: &str| {
        wait_for(&format!("a warning of {count}"), || {
            assert_eq!(app.out_of_sync(), [""; 0]);
            let conditions = app.get()["status"]["conditions"].take();
            let warns = |it: &Value| it["type"] == "OrphanedResourceWarning" && text(&it["message"]).contains(count);
            if items(&conditions).iter().any(warns) { Ok(()) } else { Err(conditions.to_string()) }
        });
    };
    await_orphans("2 orphaned");

    let printed = documents(&app.lab.restamp(&["gitops", "argocd"]).ok());
    assert_eq!(printed.len(), 1);
    api.merge(&location("argocd", &project), &printed[0]).ok();
    await_orphans("1 orphaned");
    assert!(app.lab.restamp(&["gitops", "flux"]).ok().contains("needs no declaration"));
}

fn under_sync_the_app_is_out_of_sync_until_a_sync_restarts_it() {
    let app = App::new(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}));
    let lab = &app.lab;
    lab.set("secret/db", "1");
    app.deliver(&manifests("1", "app:1", "sync"));
    app.expect(0);
    app.declare_as_printed();
    app.press_sync();
    assert_eq!(app.out_of_sync(), [""; 0]);

    lab.set("secret/db", "2");
    lab.await_mark("deployment/web", "pending", "awaiting-sync");
    lab.await_mark("deployment/api", "pending", "awaiting-sync");
    assert!(lab.restamp(&["explain", "ro/api"]).ok().contains("Held:         awaiting-sync"));
    assert_eq!(app.out_of_sync(), ["Deployment/api", "Deployment/web"]);
    lab.expect_only("deployment/web", 0);
    assert_eq!(lab.rollouts("rollout/api"), 0);

    app.press_sync();
    app.expect(1);
    assert_eq!(app.out_of_sync(), [""; 0]);
    app.press_sync();
    app.expect(1);

    // With self-heal, nobody has to press anything.
    app.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}}));
    lab.set("secret/db", "3");
    app.expect(2);
}

fn a_declared_restart_at_is_ignored_as_printed() {
    let app = App::new(&json!({}));
    let lab = &app.lab;
    lab.set("secret/db", "1");
    let manifest = |name| rollout(name).auto().set("trigger", "restart-at").reads("secret/db");
    app.deliver(&[manifest("plain"), manifest("declared").spec(&json!({"restartAt": "2020-01-01T00:00:00Z"}))]);
    lab.expect_all(&[("rollout/plain", 0), ("rollout/declared", 0)]);
    assert!(lab.restamp(&["gitops", "argocd", "rollout/plain"]).ok().contains("needs no declaration"));
    app.declare_as_printed();

    app.assert_untouched(|| {
        lab.set("secret/db", "2");
        lab.expect_all(&[("rollout/plain", 0), ("rollout/declared", 0)]);
    });
    let restart_at = lab.get("rollout/declared")["spec"]["restartAt"].clone();
    app.press_sync();
    assert_eq!(lab.get("rollout/declared")["spec"]["restartAt"], restart_at);
}

fn restamps_own_app_stays_synced() {
    let plane = Arc::new(ControlPlane::start());
    let _argo_cd = argo_cd::start(&plane);
    let restamp = Restamp::spawn(&plane.kubeconfig("restamp"), &["--tls-name=127.0.0.1"]);
    let app = App::in_cluster(&plane, &json!({}));
    let rendered = chart::render(&json!({"webhook": {"url": format!("https://127.0.0.1:{}", restamp.admission_port)}}));
    app.deliver(&rendered.into_iter().map(Manifest).collect::<Vec<_>>());
    await_webhook(&plane);

    let bundle =
        || app.lab.get("mutatingwebhookconfiguration/restamp")["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let injected = bundle();
    for _ in 0..2 {
        app.assert_untouched(|| {});
        app.press_sync();
        assert_eq!(bundle(), injected);
    }
}
