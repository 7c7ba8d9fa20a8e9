//! Promises 1 and 2 while a watch is down, behind or refused, and after etcd is restored.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    harness::{
        control_plane::{ControlPlane, RESTAMP_USER, WORKLOAD_CONTROLLERS},
        lab::{Lab, pins_in},
        manifest::{deployment, referrer, rollout},
        proxy::{Fault, Proxy},
        restamp::{Restamp, await_webhook},
        text, wait_until,
    },
    stage::private,
};

scenarios![[
    changes_after_a_restore_of_etcd_are_seen,
    a_restore_is_seen_by_a_watch_that_was_forbidden_throughout,
    a_kind_that_is_not_served_for_a_while_is_watched_again,
    a_watch_that_is_refused_as_expired_lists_again_and_does_not_spin,
    a_list_that_outlasts_the_api_servers_history_ends_and_misses_nothing,
    a_page_that_fails_does_not_start_its_list_over,
    a_list_is_not_current_until_its_watch_is_open,
    a_workload_watch_that_lags_repeats_no_event,
    a_new_leader_that_has_yet_to_see_a_rollout_leaves_its_target_alone,
    a_restart_takes_along_a_change_that_the_watch_has_yet_to_bring,
    a_source_that_came_and_went_unwatched_is_not_missed,
    a_hold_that_a_broken_watch_has_yet_to_bring_is_kept,
    an_abort_that_a_broken_watch_has_yet_to_bring_holds_a_restart,
    a_deletion_that_a_broken_watch_has_yet_to_bring_blocks_a_restart,
    a_namespace_that_has_left_the_scope_unwatched_gets_no_restart,
    a_release_goes_by_a_default_that_a_broken_watch_has_yet_to_bring,
    a_freeze_that_a_mended_watch_brings_during_a_visit_is_kept,
    a_trigger_that_a_mended_watch_brings_during_a_visit_is_kept,
    a_watch_that_resumes_after_a_failure_gets_time_to_bring_what_it_missed,
]];

struct Proxied {
    proxy: Proxy,
    restamp: Restamp,
}

impl Proxied {
    fn start(lab: &Lab) -> Self {
        Self::with_flags(lab, &[])
    }

    fn with_flags(lab: &Lab, flags: &[&str]) -> Self {
        let proxy = Proxy::start(&lab.plane, Fault::None);
        let restamp = Restamp::spawn(&proxy.kubeconfig, flags);
        restamp.await_ready();
        await_webhook(&lab.plane);
        Self { proxy, restamp }
    }

    fn await_watch_up(&self, resource: &str, value: u8) {
        let sample = format!(r#"restamp_watch_up{{resource="{resource}",within="cluster"}} {value}"#);
        wait_until(&sample, || self.restamp.http("/metrics").unwrap().1.contains(&sample));
    }

    fn refuse_watch(&self, resource: &'static str) {
        self.proxy.set(Fault::Refuse(resource, 429));
        self.await_watch_up(resource, 0);
    }

    /// Makes `change` while the watch of `resource` is down, and edits `configmap/app`. Returns after the time that a
    /// restart for that would take, with the watch let through again.
    fn edit_after_unseen(&self, lab: &Lab, resource: &'static str, change: impl FnOnce()) {
        let control = Lab::new(&lab.plane);
        control.set("configmap/app", "1");
        let web = control.deploy(&deployment("web").auto().reads("configmap/app").set("settle", "2s"));
        lab.barrier();

        self.refuse_watch(resource);
        change();
        lab.set("configmap/app", "2");
        control.set("configmap/app", "2");
        control.await_values(&web, "configmap/app", &["2"; 2]);
        self.proxy.set(Fault::None);
    }

    fn blind(&self) {
        self.proxy.set(Fault::BlindToSecrets);
        self.await_watch_up("secrets", 0);
        self.restamp.await_log("cannot watch secrets: HTTP status 503");
    }
}

fn a_restart_takes_along_a_change_that_the_watch_has_yet_to_bring() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("secret/db", "1");
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db").reads("configmap/app"));
    lab.barrier();

    proxied.blind();
    lab.set("secret/db", "2");
    lab.set("configmap/app", "2");
    wait_until("the restart", || lab.rollouts(&web) == 1);
    proxied.proxy.set(Fault::None);
    lab.expect(&web, 1);
}

fn a_source_that_came_and_went_unwatched_is_not_missed() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    let manifest = deployment("web").auto().may_read("secret/extra");
    lab.apply(&manifest);
    lab.expect(&manifest.id(), 0);

    proxied.blind();
    lab.set("secret/extra", "1");
    lab.apply(&manifest.clone().image("app:2"));
    wait_until("the release", || lab.rollouts(&manifest.id()) == 1 && lab.on_current_config(&manifest.id()).is_ok());
    lab.delete("secret/extra");
    // A new API server has no history to resume from.
    lab.plane.restart_api_server(|| {});
    proxied.proxy.set(Fault::None);
    lab.expect(&manifest.id(), 2);
}

fn changes_after_a_restore_of_etcd_are_seen() {
    let lab = Lab::new(&Arc::new(ControlPlane::start()));
    let restamp = Restamp::start(&lab.plane, &["--storm-brake=false"]);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let backup = lab.plane.back_up();

    // One that is frozen meanwhile sees no outage, and has only the version to go by.
    for (round, signals) in [(1, None), (2, Some(["STOP", "CONT"]))] {
        lab.plane.pass_revisions(1500);
        lab.set("secret/db", "lost");
        lab.expect(&web, round);
        signals.iter().for_each(|[stop, _]| restamp.process.signal(stop));
        lab.plane.restore(&backup);
        signals.iter().for_each(|[_, resume]| restamp.process.signal(resume));
        lab.expect(&web, 0);
        lab.set("secret/db", "2");
        lab.expect(&web, 1);
        lab.await_event(&web, "Restarted");
        assert_eq!(lab.count_events(&web, "Restarted"), 1);
    }
    restamp.await_log("have gone back from version");
}

/// An API server that is starting forbids everything. By the next try, new writes may have passed the watch's version.
fn a_restore_is_seen_by_a_watch_that_was_forbidden_throughout() {
    let lab = Lab::new(&Arc::new(ControlPlane::with(WORKLOAD_CONTROLLERS, &["--watch-cache-sizes=secrets#0"])));
    let proxied = Proxied::start(&lab);
    lab.set("secret/needed", "1");
    lab.set("configmap/app", "1");
    let web =
        lab.deploy(&deployment("web").set("sources", "configmap/app").reads("configmap/app").reads("secret/needed"));
    lab.delete("secret/needed");
    let backup = lab.plane.back_up();
    lab.set("secret/needed", "lost");
    lab.barrier();

    proxied.proxy.set(Fault::Refuse("secrets", 403));
    proxied.await_watch_up("secrets", 0);
    lab.plane.restore(&backup);
    lab.plane.pass_revisions(300);
    proxied.proxy.set(Fault::None);
    proxied.await_watch_up("secrets", 1);
    lab.barrier();
    lab.set("configmap/app", "2");
    lab.await_mark(&web, "pending", "secret/needed does not exist");
}

/// As a kind that an aggregated API serves: no CRD tells when it is there.
fn a_kind_that_is_not_served_for_a_while_is_watched_again() {
    let lab = private();
    lab.set("secret/db", "1");
    let web = lab.deploy(&rollout("web").auto().reads("secret/db"));
    let proxy = Proxy::hiding_definitions(&lab.plane, Fault::Refuse("rollouts", 404));
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_log("the cluster has no rollouts");
    proxy.set(Fault::None);
    lab.await_mark(&web, "applied", "");
    lab.barrier();

    // Once objects are known, a 404 does not make restamp forget them.
    proxy.set(Fault::Refuse("rollouts", 404));
    restamp.await_log("cannot list rollouts.argoproj.io: HTTP status 404");
    lab.set("secret/db", "2");
    lab.await_event(&web, "Restarted: secret/db changed (key value)");
    proxy.set(Fault::None);
    lab.expect(&web, 1);
}

fn a_watch_that_is_refused_as_expired_lists_again_and_does_not_spin() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.barrier();

    let (before, began) = (lists_begun(&lab), Instant::now());
    proxied.proxy.set(Fault::Refuse("secrets", 410));
    proxied.restamp.await_log("cannot watch secrets: HTTP status 410");
    lab.set("secret/db", "2");
    wait_until("the restart", || lab.rollouts(&web) == 1);
    assert!(lists_begun(&lab) - before <= 5 + usize::try_from(began.elapsed().as_secs()).unwrap());
}

/// How often restamp has asked for the first page of all Secrets.
fn lists_begun(lab: &Lab) -> usize {
    let requests = lab.plane.audit_naming(RESTAMP_USER, "/api/v1/secrets?limit=100");
    requests.iter().filter(|request| !text(&request["requestURI"]).contains("continue=")).count()
}

/// Secrets are listed by name, so these put `a…` on the first page and `z…` on a later one.
fn fill_a_page(lab: &Lab) {
    (0..=100).for_each(|index| lab.set(&format!("secret/filler-{index}"), "1"));
}

/// With no watch cache, a compaction does at once what time would: it expires continue tokens and versions.
fn a_list_that_outlasts_the_api_servers_history_ends_and_misses_nothing() {
    let lab = Lab::new(&ControlPlane::with(WORKLOAD_CONTROLLERS, &["--watch-cache-sizes=secrets#0"]).into());
    fill_a_page(&lab);
    let mut earlier = Restamp::start(&lab.plane, &[]);
    lab.set("configmap/app", "1");
    let [edited, deleted] = ["edited", "needed"].map(|what| ["a", "z"].map(|page| format!("{page}-{what}")));
    [&edited, &deleted].into_iter().flatten().for_each(|name| lab.set(&format!("secret/{name}"), "1"));
    let followers = edited.each_ref().map(|name| lab.deploy(&deployment(name).auto().reads(&format!("secret/{name}"))));
    let needy = deleted.each_ref().map(|name| {
        let manifest = deployment(name).set("sources", "configmap/app").reads("configmap/app");
        lab.deploy(&manifest.reads(&format!("secret/{name}")))
    });
    lab.barrier();
    earlier.process.kill();

    let (proxy, before, mut restamp) = (Proxy::start(&lab.plane, Fault::None), lists_begun(&lab), None);
    proxy.catch("/secrets?limit=100&continue=", || restamp = Some(Restamp::spawn(&proxy.kubeconfig, &[])));
    edited.iter().for_each(|name| lab.set(&format!("secret/{name}"), "2"));
    deleted.iter().for_each(|name| lab.delete(&format!("secret/{name}")));
    proxy.await_in_a_watch("last-word", || lab.set("secret/last-word", "1"));
    lab.plane.compact();
    proxy.release();

    restamp.as_ref().unwrap().await_ready();
    followers.iter().for_each(|what| lab.expect(what, 1));
    lab.set("configmap/app", "2");
    needy.iter().for_each(|what| drop(lab.await_mark(what, "pending", "blocked")));
    let pages = lab.plane.audit_naming(RESTAMP_USER, "continue=");
    assert!(pages.iter().any(|page| page["responseStatus"]["code"] == 410), "no token has expired");
    assert_eq!(lists_begun(&lab) - before, 1);
}

fn a_page_that_fails_does_not_start_its_list_over() {
    let lab = private();
    fill_a_page(&lab);
    let (proxy, before) = (Proxy::start(&lab.plane, Fault::StumblingPages), lists_begun(&lab));
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_log("cannot list secrets: HTTP status 429");
    restamp.await_ready();
    assert_eq!(lists_begun(&lab) - before, 1);
    lab.delete("secret");
}

fn a_list_is_not_current_until_its_watch_is_open() {
    let lab = private();
    let (control, proxy, mut restamp) = (Lab::new(&lab.plane), Proxy::start(&lab.plane, Fault::None), None);
    proxy.catch("/namespaces?watch=", || restamp = Some(Restamp::spawn(&proxy.kubeconfig, &[])));
    restamp.as_ref().unwrap().await_ready();
    await_webhook(&lab.plane);
    let [web, later] = [(&*lab, "0s"), (&control, "2s")].map(|(lab, settle)| {
        lab.set("configmap/app", "1");
        lab.deploy(&deployment("web").auto().reads("configmap/app").set("settle", settle))
    });

    lab.annotate(&format!("namespace/{}", lab.namespace), "freeze", "true");
    [&*lab, &control].iter().for_each(|lab| lab.set("configmap/app", "2"));
    control.await_values(&later, "configmap/app", &["2"; 2]);
    assert_eq!(lab.rollouts(&web), 0);
    proxy.release();
    lab.await_mark(&web, "pending", "freeze");
}

fn a_workload_watch_that_lags_repeats_no_event() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    lab.barrier();
    lab.set("secret/db", "2");
    lab.expect(&web, 1);

    proxied.proxy.set(Fault::StallWatchOf("deployments"));
    lab.set("secret/db", "3");
    wait_until("the restart", || lab.rollouts(&web) == 2);
    // Each of these has the workload visited, as the cache had it before the restart.
    let began = Instant::now();
    wait_until("the lag to last", || {
        lab.patch("secret/db", &json!({"metadata": {"labels": {"at": began.elapsed().as_millis().to_string()}}}));
        began.elapsed() > Duration::from_secs(4)
    });
    proxied.proxy.set(Fault::None);
    lab.expect(&web, 2);
    let each_restart = [
        "Normal Restarted: secret/db changed (key value); rolling the pods",
        "Normal RestartCompleted: the restart for secret/db has reached every pod",
    ];
    wait_until("the outcomes", || lab.count_events(&web, "RestartCompleted") == 2);
    assert_eq!(lab.events(&web), each_restart.repeat(2));
}

fn a_new_leader_that_has_yet_to_see_a_rollout_leaves_its_target_alone() {
    let lab = private();
    let leader = lab.start(&["--leader-elect"]);
    let proxy = Proxy::start(&lab.plane, Fault::StallWatchOf("rollouts"));
    let follower = Restamp::spawn(&proxy.kubeconfig, &["--leader-elect"]);
    follower.await_ready();
    lab.set("secret/db", "1");
    // The second would be followed even with no Rollout, and restarted with no approval.
    let targets = [deployment("a"), deployment("b").auto()].map(|target| target.replicas(0).reads("secret/db"));
    let rollouts = targets.each_ref().map(|target| {
        lab.create(target);
        let rollout =
            lab.deploy(&referrer(text(&target.0["metadata"]["name"]), target).auto().set("trigger", "manual"));
        lab.await_mark(&target.id(), "rollouts", "");
        rollout
    });
    lab.set("secret/db", "2");
    let held = targets.each_ref().map(|target| Some(lab.await_mark(&target.id(), "pending", "awaiting-approval")));

    leader.process.signal("TERM");
    wait_until("the other to lead", || follower.leads());
    lab.leave_out(&["Rollout"]);
    lab.barrier();
    assert_eq!(targets.each_ref().map(|target| lab.mark(&target.id(), "pending")), held);
    proxy.set(Fault::None);
    for rollout in &rollouts {
        lab.annotate(rollout, "trigger", None);
        lab.expect(rollout, 1);
    }
}

/// The webhook would know of a pause or a window, but has no part in an eviction, and sees no Namespace.
fn a_hold_that_a_broken_watch_has_yet_to_bring_is_kept() {
    let cluster = private();
    let proxied = Proxied::start(&cluster);
    for (resource, hold) in [("namespaces", "freeze"), ("deployments", "awaiting-approval")] {
        let lab = Lab::new(&cluster.plane);
        lab.set("configmap/app", "1");
        let web = lab.deploy(&deployment("web").auto().reads("configmap/app").set("in-place", "true"));
        proxied.edit_after_unseen(&lab, resource, || {
            match resource {
                "namespaces" => lab.annotate(&format!("namespace/{}", lab.namespace), "freeze", "true"),
                _ => lab.annotate(&web, "trigger", "manual"),
            };
        });
        lab.await_mark(&web, "pending", hold);
        assert_eq!(lab.values(&web, "configmap/app"), ["1"; 2]);
        assert_eq!(lab.count_events(&web, "Restarted"), 0);
    }
}

fn an_abort_that_a_broken_watch_has_yet_to_bring_holds_a_restart() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("configmap/app", "1");
    let canary = json!({"strategy": {"canary": {"steps": [{"pause": {}}]}}});
    let manifest = rollout("web").auto().reads("configmap/app").spec(&canary);
    let web = lab.deploy(&manifest);
    lab.apply(&manifest.image("app:2"));
    wait_until("the canary", || lab.get(&web)["status"]["phase"] == "Paused");
    proxied.edit_after_unseen(&lab, "rollouts", || {
        lab.patch(&format!("{web}/status"), &json!({"status": {"abort": true}}));
    });
    assert_eq!(lab.rollouts(&web), 1, "the release alone");
    lab.await_mark(&web, "pending", "aborted");
}

fn a_deletion_that_a_broken_watch_has_yet_to_bring_blocks_a_restart() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("configmap/app", "1");
    lab.set("secret/unfollowed", "1");
    let manifest = deployment("web").set("sources", "configmap/app").reads("configmap/app").reads("secret/unfollowed");
    let web = lab.deploy(&manifest);
    proxied.edit_after_unseen(&lab, "secrets", || {
        lab.delete("secret/unfollowed");
    });
    assert_eq!(lab.rollouts(&web), 0);
    lab.await_mark(&web, "pending", "blocked");
    lab.set("secret/unfollowed", "1");
    lab.expect(&web, 1);
}

fn a_namespace_that_has_left_the_scope_unwatched_gets_no_restart() {
    let lab = private();
    let proxied = Proxied::with_flags(&lab, &["--namespace-selector=!left"]);
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").auto().reads("configmap/app"));
    proxied.edit_after_unseen(&lab, "namespaces", || {
        lab.patch(&format!("namespace/{}", lab.namespace), &json!({"metadata": {"labels": {"left": "true"}}}));
    });
    assert_eq!(lab.rollouts(&web), 0);
}

/// Otherwise the right pins would take a second rollout.
fn a_release_goes_by_a_default_that_a_broken_watch_has_yet_to_bring() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("configmap/app", "1");
    // The second has no opt-in of its own. With no annotation at all, its updates would not come to the webhook.
    let manifests = [deployment("followed").auto(), deployment("inheriting").set("settle", "1s")];
    let manifests = manifests.map(|it| it.reads("configmap/app"));
    let workloads = manifests.each_ref().map(|manifest| lab.deploy(manifest));

    for (rollouts, pin) in [(1, Some("true")), (2, None)] {
        proxied.refuse_watch("namespaces");
        lab.pin_by_default(pin);
        for manifest in &manifests {
            // Dry runs can be repeated: the webhook goes by its cache if the Namespace is slow to come.
            wait_until(&format!("a release of {} to go by pin={pin:?}", manifest.id()), || {
                let released = lab.replace_with(&manifest.clone().image("app:2"), "dryRun=All").body;
                pins_in(&released["spec"]["template"]).len() == usize::from(pin.is_some())
            });
        }
        proxied.proxy.set(Fault::None);
        lab.expect_all(&workloads.each_ref().map(|what| (what.as_str(), rollouts)));
    }
}

fn a_freeze_that_a_mended_watch_brings_during_a_visit_is_kept() {
    mend_during_a_visit("namespaces", ("freeze", "true"), "freeze");
}

fn a_trigger_that_a_mended_watch_brings_during_a_visit_is_kept() {
    mend_during_a_visit("deployments", ("trigger", "manual"), "awaiting-approval");
}

/// The visit begins without the setting, and waits for an answer until the watch has brought it.
fn mend_during_a_visit(resource: &'static str, (setting, value): (&str, &str), hold: &str) {
    let lab = private();
    let proxied = Proxied::start(&lab);
    let [web, witness] = ["web", "witness"].map(|name| {
        let source = format!("secret/{name}");
        lab.set(&source, "1");
        // With no settle time, the first visit is the one that would restart it.
        let manifest = deployment(name).auto().reads(&source).set("settle", "0s");
        // The webhook would know of the workload's own trigger, but has no part in an eviction.
        lab.deploy(&if resource == "deployments" { manifest.set("in-place", "true") } else { manifest })
    });
    lab.barrier();

    proxied.refuse_watch(resource);
    let (annotated, slow_request) = match resource {
        "namespaces" => (vec![format!("namespace/{}", lab.namespace)], format!("name%3D{}", lab.namespace)),
        _ => (vec![web.clone(), witness.clone()], "/secrets/web".to_owned()),
    };
    for object in &annotated {
        lab.annotate(object, setting, value);
    }
    proxied.proxy.catch(&slow_request, || lab.set("secret/web", "2"));
    proxied.proxy.set(Fault::None);
    proxied.await_watch_up(resource, 1);
    lab.set("secret/witness", "2");
    lab.await_mark(&witness, "pending", hold);

    proxied.proxy.release();
    let is_held = || lab.mark(&web, "pending").is_some_and(|pending| pending.contains(hold));
    wait_until("a hold or a restart", || is_held() || lab.count_events(&web, "Restarted") > 0);
    assert_eq!(lab.count_events(&web, "Restarted"), 0);
    assert_eq!(lab.values(&web, "secret/web"), ["1"; 2]);
}

fn a_watch_that_resumes_after_a_failure_gets_time_to_bring_what_it_missed() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    proxied.refuse_watch("namespaces");
    proxied.proxy.catch("/namespaces?watch=", || {});
    proxied.proxy.set(Fault::None);

    let resumed = Instant::now();
    proxied.proxy.release();
    proxied.await_watch_up("namespaces", 1);
    assert!(resumed.elapsed() >= Duration::from_secs(1), "after {:?}", resumed.elapsed());
}
