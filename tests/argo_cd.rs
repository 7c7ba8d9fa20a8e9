//! The real Argo CD application controller and repo server, with self-heal and prune on.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::harness::{
    api::path,
    chart,
    control_plane::ControlPlane,
    documents,
    git::Repository,
    items,
    kubelet::READY_AFTER,
    lab::Lab,
    manifest::{Manifest, deployment, referrer, rollout, source},
    process::{Process, free_port, scratch, tool},
    restamp::{Restamp, await_webhook},
    rollouts, text, wait_for, wait_until,
};

scenarios![needs &["argocd", "redis-server"] => [
    the_default_apply_sees_nothing,
    server_side_apply_sees_nothing,
    replace_sees_nothing,
    server_side_diff_with_webhooks_sees_nothing,
    under_sync_the_app_is_out_of_sync_until_a_sync_restarts_it,
    a_declared_restart_at_is_ignored_as_printed,
], needs &["argocd", "redis-server", "helm4"] => [restamps_own_app_stays_synced]];

const WORKLOADS: [&str; 2] = ["deployment/web", "rollout/api"];

static CLUSTER: LazyLock<(Arc<ControlPlane>, Restamp, [Process; 3])> = LazyLock::new(|| {
    let plane = Arc::new(ControlPlane::start());
    rollouts::start_stand_in(&plane);
    // These tests restart each workload more often than the brake allows.
    let (restamp, argo_cd) = (Restamp::start(&plane, &["--storm-brake=false"]), start(&plane));
    (plane, restamp, argo_cd)
});

fn start(plane: &ControlPlane) -> [Process; 3] {
    for kind in ["Application", "AppProject"] {
        plane.define("argoproj.io/v1alpha1", kind, &json!({}));
    }
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(plane.kubeconfig("admin")).unwrap()).unwrap();
    let access = json!({"bearerToken": kubeconfig["users"][0]["user"]["token"], "tlsClientConfig": {"insecure": true}});
    plane.apply_yaml(&format!(
        r"
{{apiVersion: v1, kind: Namespace, metadata: {{name: argocd}}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: argocd-cm, namespace: argocd, labels: {{app.kubernetes.io/part-of: argocd}}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: argocd-secret, namespace: argocd, labels: {{app.kubernetes.io/part-of: argocd}}}}
stringData: {{server.secretkey: unused}}
---
apiVersion: v1
kind: Secret
metadata: {{name: local, namespace: argocd, labels: {{argocd.argoproj.io/secret-type: cluster}}}}
stringData: {{name: local, server: 'https://127.0.0.1:{port}', config: '{access}'}}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {{name: default, namespace: argocd}}
spec: {{sourceRepos: ['*'], destinations: [{{server: '*', namespace: '*'}}], clusterResourceWhitelist: [{{group: '*', kind: '*'}}]}}",
        port = plane.port
    ));

    let (redis, repo_server, home) = (free_port(), free_port(), scratch("argocd"));
    let component = |name: &str, flags: &str| {
        let mut command = tool("argocd");
        plane
            .aim(&mut command)
            .current_dir(&home)
            .env("TMPDIR", &home)
            .env("ARGOCD_BINARY_NAME", name)
            .env("ARGOCD_GPG_ENABLED", "false");
        let common = format!("--redis=127.0.0.1:{redis} --metrics-port={} --loglevel=warn", free_port());
        Process::spawn(name, command.args(common.split(' ')).args(flags.split(' ')))
    };
    [
        Process::spawn(
            "redis",
            tool("redis-server").current_dir(&home).args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &redis.to_string(),
            ]),
        ),
        component(
            "argocd-repo-server",
            &format!("--disable-tls --address=127.0.0.1 --metrics-address=127.0.0.1 --port={repo_server}"),
        ),
        component(
            "argocd-application-controller",
            &format!(
                "--namespace=argocd --repo-server=127.0.0.1:{repo_server} --repo-server-plaintext --self-heal-timeout-seconds=1"
            ),
        ),
    ]
}

struct App {
    lab: Lab,
    repository: Repository,
}

impl App {
    fn new(changes: &Value) -> Self {
        Self::in_cluster(&CLUSTER.0, changes)
    }

    fn in_cluster(plane: &Arc<ControlPlane>, changes: &Value) -> Self {
        let app = Self { lab: Lab::new(plane), repository: Repository::new() };
        // Replacing a target has the Rollouts controller write a status, just as Argo CD replaces the
        // Rollout. Argo CD tries again after a conflict, but by default ever more slowly.
        let retry = json!({"limit": -1, "backoff": {"duration": "1s", "factor": 1}});
        let spec = json!({
            "project": "default",
            "source": {"repoURL": format!("file://{}", app.repository.0.display()), "path": "templates", "targetRevision": app.repository.commit(&[source("configmap/app", &[])])},
            "destination": {"name": "local", "namespace": app.lab.namespace},
            "syncPolicy": {"automated": {"selfHeal": true, "prune": true}, "retry": retry},
        });
        let application = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": app.lab.namespace}, "spec": spec});
        app.lab.plane.api.create("argocd", &Manifest(application).merged(changes).0).ok();
        app
    }

    fn get(&self) -> Value {
        self.lab.plane.api.get(&self.path()).ok().body
    }

    fn path(&self) -> String {
        path("argocd", &format!("application/{}", self.lab.namespace))
    }

    fn patch(&self, changes: &Value) {
        self.lab.plane.api.merge(&self.path(), changes).ok();
    }

    fn deliver(&self, manifests: &[Manifest]) {
        let commit = self.repository.commit(manifests);
        self.patch(&json!({"spec": {"source": {"targetRevision": commit}}}));
        self.await_app("the commit to be synced", |app| {
            app["status"]["sync"]["revision"] == commit.as_str() && app["status"]["sync"]["status"] == "Synced"
        });
    }

    #[track_caller]
    fn await_app(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let app = self.get();
            let status = &app["status"];
            let seen = json!([
                status["sync"]["status"],
                status["resources"],
                status["conditions"],
                status["operationState"]["message"]
            ]);
            if app["operation"].is_null() && holds(&app) { Ok(app) } else { Err(seen.to_string()) }
        })
    }

    /// A replace reads and then writes, so mid-rollout a status update can fall between the two.
    fn press_sync(&self) {
        let options = &self.await_app("the last sync to end", |_| true)["spec"]["syncPolicy"]["syncOptions"];
        let sync = wait_for("a sync with no conflict", || {
            self.patch(&json!({"operation": {"sync": {"prune": true, "syncOptions": options}}}));
            let has_ended = |app: &Value| app["status"]["operationState"]["phase"] != "Running";
            let sync = self.await_app("the sync to end", has_ended)["status"]["operationState"].clone();
            if text(&sync["message"]).contains("the object has been modified") {
                Err(sync.to_string())
            } else {
                Ok(sync)
            }
        });
        assert_eq!(sync["phase"], "Succeeded", "{sync}");
    }

    /// The resources that differ. Diffs are cached, so this forces a fresh one.
    fn out_of_sync(&self) -> Vec<String> {
        self.patch(&json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}));
        let app =
            self.await_app("the refresh", |app| app["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null());
        assert_ne!(app["status"]["sync"]["status"], "Unknown", "{}", app["status"]["conditions"]);
        let differing = items(&app["status"]["resources"]).iter().filter(|resource| resource["status"] != "Synced");
        differing.map(|resource| format!("{}/{}", text(&resource["kind"]), text(&resource["name"]))).collect()
    }

    /// Synced, and not because self-heal has just stepped in.
    #[track_caller]
    fn assert_untouched(&self, during: impl FnOnce()) {
        let last_sync = || self.await_app("the last sync to end", |_| true)["status"]["operationState"].clone();
        let before = last_sync();
        during();
        assert_eq!(self.out_of_sync(), [""; 0]);
        // This option sets the cached object against a dry run, so any write can fall between the two.
        if !self.get()["metadata"]["annotations"].to_string().contains("IncludeMutationWebhook") {
            assert_eq!(last_sync(), before, "self-heal stepped in");
        }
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

impl Drop for App {
    fn drop(&mut self) {
        self.lab.plane.api.delete(&self.path());
    }
}

fn manifests(config: &str, image: &str, trigger: &str) -> Vec<Manifest> {
    let shape = |manifest: Manifest| {
        manifest.reads("configmap/app").reads("secret/db").image(image).on_template(READY_AFTER, "3")
    };
    let target = shape(deployment("api").replicas(0));
    let followed = [shape(deployment("web")), referrer("api", &target)];
    let followed = followed.map(|manifest| manifest.auto().set("trigger", trigger).set("settle", "5s"));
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
    app.deliver(&manifests("2", "app:1", "rollout"));
    wait_until("the rollouts to begin", || WORKLOADS.iter().all(|workload| lab.rollouts(workload) == 1));
    app.press_sync();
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

    app.deliver(&manifests("3", "app:2", "rollout"));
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
    let _argo_cd = start(&plane);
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
