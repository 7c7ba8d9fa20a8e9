//! The real Argo CD application controller and repo server, and an Application with self-heal and prune on.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    api::path,
    control_plane::ControlPlane,
    git::Repository,
    items,
    lab::Lab,
    manifest::Manifest,
    process::{Process, free_port, scratch, tool},
    text, wait_for,
};

pub const PROGRAMS: &[&str] = &["argocd", "redis-server"];

/// When a commit arrives during a sync, Argo CD can go by an outdated copy of the Application, and skip the next sync.
/// Only its periodic refresh then gets it going, and by default that comes later than a test waits.
const TIMERS: &str = "--self-heal-timeout-seconds=1 --app-resync=10 --app-resync-jitter=0";

pub fn start(plane: &ControlPlane) -> [Process; 3] {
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
            &format!("--namespace=argocd --repo-server=127.0.0.1:{repo_server} --repo-server-plaintext {TIMERS}"),
        ),
    ]
}

pub struct App {
    pub lab: Lab,
    repository: Repository,
}

impl App {
    pub fn in_cluster(plane: &Arc<ControlPlane>, changes: &Value) -> Self {
        let app = Self { lab: Lab::beside_others(plane), repository: Repository::new() };
        // Replacing a target has the Rollouts controller write a status, just as Argo CD replaces the
        // Rollout. Argo CD tries again after a conflict, but by default ever more slowly.
        let retry = json!({"limit": -1, "backoff": {"duration": "1s", "factor": 1}});
        // The first commit has no objects. Under `Replace=true`, Argo CD would try to create one again that its cache has
        // yet to show, and would start the next commit's workloads on the old content before it retries.
        let spec = json!({
            "project": "default",
            "source": {"repoURL": format!("file://{}", app.repository.0.display()), "path": "templates", "targetRevision": app.repository.commit(&[])},
            "destination": {"name": "local", "namespace": app.lab.namespace},
            "syncPolicy": {"automated": {"selfHeal": true, "prune": true}, "retry": retry},
        });
        let application = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": app.lab.namespace}, "spec": spec});
        app.lab.plane.api.create("argocd", &Manifest(application).merged(changes).0).ok();
        app
    }

    pub fn get(&self) -> Value {
        self.lab.plane.api.get(&self.path()).ok().body
    }

    fn path(&self) -> String {
        path("argocd", &format!("application/{}", self.lab.namespace))
    }

    pub fn patch(&self, changes: &Value) {
        self.lab.plane.api.merge(&self.path(), changes).ok();
    }

    pub fn deliver(&self, manifests: &[Manifest]) {
        let commit = self.repository.commit(manifests);
        self.patch(&json!({"spec": {"source": {"targetRevision": commit}}}));
        self.await_app("the commit to be synced", |app| {
            app["status"]["sync"]["revision"] == commit.as_str() && app["status"]["sync"]["status"] == "Synced"
        });
    }

    #[track_caller]
    pub fn await_app(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let app = self.get();
            let status = &app["status"];
            let seen = json!([
                status["sync"]["status"],
                status["health"]["status"],
                status["resources"],
                status["conditions"],
                status["operationState"]["message"]
            ]);
            if app["operation"].is_null() && holds(&app) { Ok(app) } else { Err(seen.to_string()) }
        })
    }

    #[track_caller]
    pub fn await_health(&self, health: &str) {
        self.await_app(&format!("the Application to be {health}"), |app| app["status"]["health"]["status"] == health);
    }

    /// A replace reads and then writes, so mid-rollout a status update can fall between the two.
    pub fn press_sync(&self) {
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
    pub fn out_of_sync(&self) -> Vec<String> {
        self.patch(&json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}));
        let app =
            self.await_app("the refresh", |app| app["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null());
        assert_ne!(app["status"]["sync"]["status"], "Unknown", "{}", app["status"]["conditions"]);
        let differing = items(&app["status"]["resources"]).iter().filter(|resource| resource["status"] != "Synced");
        differing.map(|resource| format!("{}/{}", text(&resource["kind"]), text(&resource["name"]))).collect()
    }

    /// Synced, and not because self-heal has just stepped in.
    #[track_caller]
    pub fn assert_untouched(&self, during: impl FnOnce()) {
        let last_sync = || self.await_app("the last sync to end", |_| true)["status"]["operationState"].clone();
        let before = last_sync();
        during();
        // This option sets the cached object against a dry run, so any write can fall between the two. restamp's last
        // one comes just after the last pod is ready.
        let sees_any_write = self.get()["metadata"]["annotations"].to_string().contains("IncludeMutationWebhook");
        if sees_any_write {
            self.lab.barrier();
        }
        assert_eq!(self.out_of_sync(), [""; 0]);
        if !sees_any_write {
            assert_eq!(last_sync(), before, "self-heal stepped in");
        }
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.lab.plane.api.delete(&self.path());
    }
}
