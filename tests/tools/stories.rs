//! What a platform engineer goes through with bad config, under the real Argo CD and the real Argo Rollouts. Each
//! story runs for an inline template and for a `workloadRef`, and asserts what each pod has read.

use std::{
    fs,
    sync::{
        Arc, LazyLock, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use serde_json::{Value, json};

use crate::harness::{
    api::path,
    argo_cd::{self, App},
    await_next_second,
    chat::Chat,
    control_plane::{ControlPlane, SYSTEM},
    documents, items,
    kubelet::BROKEN,
    lab::Lab,
    manifest::{Manifest, deployment, job, referrer, rollout, source},
    process::{Process, project},
    restamp::{APART, Restamp},
    rollouts, text, wait_until,
};

scenarios![needs &[argo_cd::PROGRAMS, rollouts::REAL].concat() => [
    an_abort_and_a_revert_leave_no_pod_on_the_bad_config,
    post_sync_hooks_wait_for_the_restart,
    a_restart_that_fails_or_is_aborted_is_reported,
    what_was_aborted_stays_aborted,
    a_password_goes_in_place_and_a_config_map_by_canary,
    nobody_is_told_current_while_a_pod_has_the_old_password,
]];

const WEB: &str = "rollout/web";
const APP: &str = "configmap/app";
const DB: &str = "secret/db";

struct Cluster {
    plane: Arc<ControlPlane>,
    chat: Chat,
    /// The story that stops it has the cluster to itself.
    restamp: RwLock<Restamp>,
    _controllers: (Process, [Process; 3]),
}

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let (plane, chat) = (Arc::new(ControlPlane::start()), Chat::start());
    let controllers = (rollouts::start_real(&plane), argo_cd::start(&plane));
    Cluster { restamp: start_restamp(&plane, &chat).into(), plane, chat, _controllers: controllers }
});

fn start_restamp(plane: &ControlPlane, chat: &Chat) -> Restamp {
    let url = format!("--notify-url={}", chat.url);
    Restamp::start(plane, &["--leader-elect=true", "--storm-brake=false", "--shutdown-delay=0s", APART, &url])
}

/// A four-replica canary in Git. Its password is not.
struct Shop {
    app: App,
    by_reference: bool,
    /// Merged into the Rollout.
    changes: Value,
    others: Vec<Manifest>,
}

fn both_ways(story: impl Fn(Shop) + Sync) {
    let (_running, story) = (CLUSTER.restamp.read(), &story);
    thread::scope(|scope| {
        for by_reference in [false, true] {
            let named = thread::Builder::new().name(format!("by_reference={by_reference}"));
            named.spawn_scoped(scope, move || story(Shop::new(by_reference))).unwrap();
        }
    });
}

impl Shop {
    fn new(by_reference: bool) -> Self {
        let app = App::in_cluster(&CLUSTER.plane, &json!({}));
        app.lab.set(DB, "old");
        app.await_app("the first sync", |app| app["status"]["sync"]["status"] == "Synced");
        Self { app, by_reference, changes: json!({}), others: Vec::new() }
    }

    fn set(&mut self, setting: &str, value: &str) {
        self.changes["metadata"]["annotations"][format!("restamp.dev/{setting}")] = value.into();
    }

    fn holder(&self) -> &'static str {
        if self.by_reference { "deployment/web" } else { WEB }
    }

    fn commit(&self, config: &str, image: &str) {
        let fill = |manifest: Manifest| manifest.reads(APP).reads(DB).image(image);
        let target = fill(deployment("web").replicas(0));
        let steps = json!({"strategy": {"canary": {"maxUnavailable": 0, "steps": [{"setWeight": 25}, {"pause": {}}]}}});
        let web = if self.by_reference { referrer("web", &target) } else { fill(rollout("web")) };
        let web = web.replicas(4).auto().spec(&steps).merged(&self.changes);
        let manifests = [web, source(APP, &[("value", config)])].into_iter().chain(self.by_reference.then_some(target));
        self.app.deliver(&manifests.chain(self.others.clone()).collect::<Vec<_>>());
    }

    fn open(&self) -> &Lab {
        self.commit("good", "app:1");
        self.app.lab.await_mark(self.holder(), "applied", DB);
        self.app.lab.expect(WEB, 0);
        await_next_second();
        &self.app.lab
    }

    /// Returns once the stable ReplicaSet is back at four, of which one has read the bad config.
    fn abort_bad_config(&self, revision: i64) {
        self.commit("bad", "app:1");
        self.app.lab.await_pause(WEB, revision);
        self.app.lab.await_values(WEB, APP, &["bad", "good", "good", "good"]);
        self.abort();
        self.app.lab.await_values(WEB, APP, &["bad", "good", "good", "good"]);
    }

    fn abort(&self) {
        let lab = &self.app.lab;
        lab.abort(WEB);
        let stable = lab.get(WEB)["status"]["stableRS"].clone();
        let is_stable = |pod: &Value| {
            pod["metadata"]["labels"]["rollouts-pod-template-hash"] == stable && pod["status"]["phase"] == "Running"
        };
        wait_until("the stable pods", || lab.pods(WEB).iter().map(is_stable).eq([true; 4]));
    }

    fn await_report(&self, reason: &str, part: &str) {
        assert!(self.app.lab.await_event(WEB, reason).contains(part), "{:?}", self.app.lab.events(WEB));
        CLUSTER.chat.await_message(&[reason, &format!("{}:", self.app.lab.namespace), part]);
    }
}

fn an_abort_and_a_revert_leave_no_pod_on_the_bad_config() {
    both_ways(|shop| {
        let lab = shop.open();
        let stable = lab.get(WEB)["status"]["stableRS"].clone();
        shop.abort_bad_config(1);
        let (spared, stray) = (lab.pods_on(WEB, APP, "good"), lab.pods_on(WEB, APP, "bad"));

        shop.commit("good", "app:1");
        lab.restamp(&["wait", WEB, "--timeout=80s"]).ok();
        assert_eq!(lab.values(WEB, APP), ["good"; 4]);
        lab.expect(WEB, 2);
        assert_eq!((lab.evicted(), &lab.get(WEB)["status"]["stableRS"]), (stray.clone(), &stable));
        assert!(spared.iter().all(|pod| lab.pods_on(WEB, APP, "good").contains(pod)));
        shop.await_report("StrayPods", &stray[0]);
        assert_eq!(shop.app.out_of_sync(), [""; 0]);
    });
}

fn nobody_is_told_current_while_a_pod_has_the_old_password() {
    let mut restamp = CLUSTER.restamp.write().unwrap();
    let shops = [false, true].map(|by_reference| {
        let mut shop = Shop::new(by_reference);
        shop.changes = json!({"metadata": {"labels": {"guard": shop.app.lab.namespace}}, "spec": {"strategy": {"canary": {"steps": []}}}});
        shop.set("settle", "1h");
        shop.open();
        shop
    });
    let are = |state: &str, reason: &str, password: &str| {
        for Shop { app: App { lab, .. }, .. } in &shops {
            let row = lab.await_state(WEB, state);
            assert!(text(&row["reason"]).contains(reason), "{row}");
            assert_eq!(lab.values(WEB, DB), [password; 4]);
            let is_safe_to_revoke = lab.restamp(&["wait", DB, "--timeout=0"]).code == Some(0);
            assert_eq!(
                (is_safe_to_revoke, items(&row["oldPods"]).len()),
                if state == "current" { (true, 0) } else { (false, 4) }
            );
        }
    };
    let stop = |restamp: &mut Restamp| {
        restamp.process.signal("TERM");
        restamp.process.exit_code();
    };
    are("current", "", "old");

    shops.iter().for_each(|shop| shop.app.lab.set(DB, "new"));
    are("settling", "secret/db changed", "old");
    stop(&mut restamp);
    are("stale", "restamp is not running", "old");

    for shop in &shops {
        let (lab, (group, resource)) =
            (&shop.app.lab, if shop.by_reference { ("apps", "deployments") } else { ("argoproj.io", "rollouts") });
        let probe = lab.patch(shop.holder(), &json!({"metadata": {"labels": {"guard": lab.namespace}}})).body;
        let rule = format!(
            "request.options.?fieldManager.orValue('') != 'restamp' || object.metadata.uid != {}",
            probe["metadata"]["uid"]
        );
        lab.refuse_updates(
            "guard",
            group,
            resource,
            &rule,
            (shop.holder(), &json!({"metadata": {"labels": {"probe": "1"}}})),
        );
    }
    let shops = shops.map(|mut shop| {
        shop.set("settle", "0s");
        shop.commit("good", "app:1");
        shop
    });
    *restamp = start_restamp(&CLUSTER.plane, &CLUSTER.chat);
    for Shop { app: App { lab, .. }, .. } in &shops {
        assert!(text(&lab.await_state(WEB, "failing")["reason"]).contains("change freeze"));
        lab.restamp(&["wait", DB]).fails_with(&["failing", "waiting cannot help"]);
        assert_eq!(lab.values(WEB, DB), ["old"; 4]);
    }

    // The key is lost while nothing runs, so the change can no longer be seen.
    stop(&mut restamp);
    CLUSTER.plane.api.delete(&path(SYSTEM, "secret/restamp-key")).ok();
    shops.iter().for_each(|shop| shop.app.lab.allow_updates());
    *restamp = start_restamp(&CLUSTER.plane, &CLUSTER.chat);
    for Shop { app: App { lab, .. }, .. } in &shops {
        assert_eq!(items(&lab.await_state(WEB, "may-be-stale")["oldPods"]).len(), 4);
        lab.restamp(&["wait", DB]).fails_with(&["may-be-stale", "restart them by hand"]);
        assert_eq!(lab.values(WEB, DB), ["old"; 4]);
        lab.kubectl(&["delete", "pods", "--all"]).ok();
        lab.restamp(&["wait", DB, "--timeout=80s"]).ok();
        lab.await_values(WEB, DB, &["new"; 4]);
        lab.await_state(WEB, "current");
    }
}

/// Plays the kubelet for the hooks' pods. Returns what the Rollout's pods had read as each smoke test began.
fn run_hooks(lab: &Lab, is_over: &AtomicBool) -> Vec<Vec<String>> {
    let mut seen = Vec::new();
    while !is_over.load(Relaxed) {
        for pod in lab.list("pod?labelSelector=job-name&fieldSelector=status.phase%3DRunning") {
            if items(&pod["spec"]["containers"][0]["args"]).is_empty() {
                seen.push(lab.values(WEB, APP));
            } else {
                let output = lab.run_container(&pod);
                assert_eq!((output.code, &*output.stderr), (Some(0), ""));
            }
            lab.patch(
                &format!("pod/{}/status", text(&pod["metadata"]["name"])),
                &json!({"status": {"phase": "Succeeded"}}),
            );
        }
        thread::sleep(std::time::Duration::from_millis(100));
    }
    seen
}

fn post_sync_hooks_wait_for_the_restart() {
    both_ways(|mut shop| {
        shop.set("settle", "10s");
        shop.changes["spec"] =
            json!({"strategy": {"canary": {"steps": [{"setWeight": 25}, {"pause": {"duration": "2s"}}]}}});
        shop.open();
        let recipe = documents(&fs::read_to_string(project("docs/recipes/argocd-wait-hook.yaml")).unwrap());
        let smoke_test = job("smoke").with("argocd.argoproj.io/hook", "PostSync");
        shop.others = recipe.into_iter().map(Manifest).chain([smoke_test]).collect();

        let is_over = AtomicBool::new(false);
        let seen = thread::scope(|scope| {
            let hooks = scope.spawn(|| run_hooks(&shop.app.lab, &is_over));
            let synced = scope.spawn(|| {
                shop.commit("better", "app:1");
                shop.app.await_app("the hooks", |app| app["status"]["operationState"]["phase"] == "Succeeded");
            });
            let synced = synced.join();
            is_over.store(true, Relaxed);
            synced.and(hooks.join()).unwrap()
        });
        assert_eq!(seen, [["better"; 4]]);
    });
}

fn a_restart_that_fails_or_is_aborted_is_reported() {
    both_ways(|mut shop| {
        shop.changes["spec"] = json!({"progressDeadlineSeconds": 15});
        let lab = shop.open();
        shop.commit(BROKEN, "app:1");
        shop.await_report("RestartFailed", "the restart for configmap/app has failed");
        let canary = lab.pods_on(WEB, APP, BROKEN).remove(0);
        assert!(lab.await_event(WEB, "RestartFailed").contains(&canary));
        lab.restamp(&["wait", WEB]).fails_with(&["failed", "waiting cannot help"]);

        shop.abort_bad_config(2);
        shop.await_report("RestartAborted", "the canary for configmap/app was aborted");
        let story = lab.restamp(&["explain", WEB]).ok();
        assert!(story.contains("was aborted") && !story.contains("get ready"), "{story}");

        shop.commit("mended", "app:1");
        lab.await_pause(WEB, 3);
        assert_eq!(lab.count_events(WEB, "RestartCompleted"), 0);
        lab.promote(WEB);
        shop.await_report("RestartCompleted", "the restart for configmap/app has reached every pod");
        lab.await_values(WEB, APP, &["mended"; 4]);
        let history: Value = serde_json::from_str(&lab.restamp(&["history", WEB, "-ojson"]).ok()).unwrap();
        let outcomes: Vec<_> = items(&history["items"]).iter().map(|row| text(&row["outcome"])).collect();
        assert!(outcomes.ends_with(&["aborted", "completed"]), "{history}");
    });
}

fn what_was_aborted_stays_aborted() {
    both_ways(|shop| {
        let lab = shop.open();
        shop.abort_bad_config(1);
        lab.set(DB, "new");
        lab.await_mark(shop.holder(), "pending", "aborted: new pods would also get the value of configmap/app");
        lab.expect_only(WEB, 1);
        assert_eq!(
            (lab.values(WEB, APP), lab.values(WEB, DB)),
            (strings(&["bad", "good", "good", "good"]), strings(&["old"; 4]))
        );

        shop.commit("good", "app:1");
        lab.await_pause(WEB, 2);
        lab.promote(WEB);
        lab.expect(WEB, 2);

        shop.commit("good", "app:bad");
        lab.await_pause(WEB, 3);
        shop.abort();
        lab.set(DB, "newer");
        lab.await_mark(shop.holder(), "pending", "aborted: a restart would start the aborted release");
        let warning = "would start the aborted release of Rollout/web again";
        assert!(lab.restamp(&["explain", WEB]).ok().contains(warning));
        for arguments in [&["approve", "--all"][..], &["approve", DB], &["approve", WEB, "--dry-run"]] {
            assert!(lab.restamp(arguments).stderr.contains(warning));
        }
        lab.expect_only(WEB, 3);
        assert!(lab.restamp(&["approve", WEB]).stderr.contains(warning));
        lab.await_pause(WEB, 4);
        lab.await_values(WEB, DB, &["new", "new", "new", "newer"]);
    });
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn a_password_goes_in_place_and_a_config_map_by_canary() {
    both_ways(|mut shop| {
        shop.set("in-place", "secret/*");
        let lab = shop.open();
        lab.set(DB, "new");
        lab.restamp(&["wait", DB, "--timeout=80s"]).ok();
        assert!(lab.values(WEB, DB).iter().all(|password| password == "new"));
        lab.expect(WEB, 0);

        // `restartAt` evicts nothing while a pod is unready, so it cannot take a bad password back.
        lab.set(DB, BROKEN);
        lab.await_values(WEB, DB, &[BROKEN, "new", "new", "new"]);
        let stalling = lab.pods_on(WEB, DB, BROKEN).remove(0);
        lab.set(DB, "new");
        lab.expect(WEB, 0);
        shop.await_report("StrayPods", &format!("{stalling} started on an older value of secret/db"));

        // Every new pod would read the canary's config too, so the next password waits for it.
        shop.commit("better", "app:1");
        lab.await_pause(WEB, 1);
        lab.await_values(WEB, APP, &["better", "good", "good", "good"]);
        lab.set(DB, "newer");
        lab.await_mark(shop.holder(), "pending", "every new pod would also get the change to configmap/app");
        assert_eq!(lab.values(WEB, DB), ["new"; 4]);
        lab.promote(WEB);
        lab.expect(WEB, 1);
        assert_eq!(shop.app.out_of_sync(), [""; 0]);

        // An image's canary holds no password back, and is none of its doing.
        lab.restamp(&["wait", WEB, "--timeout=80s"]).ok();
        shop.commit("better", "app:2");
        lab.await_pause(WEB, 2);
        for password in ["paused", "aborted"] {
            lab.set(DB, password);
            lab.restamp(&["wait", DB, "--timeout=80s"]).ok();
            assert!(lab.values(WEB, DB).iter().all(|value| value == password));
            shop.abort();
        }
        assert_eq!(lab.count_events(WEB, "RestartAborted"), 0);
    });
}
