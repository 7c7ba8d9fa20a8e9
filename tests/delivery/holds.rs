//! Every hold: it holds, `restamp explain` names it, and the restart follows when it lifts.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    harness::{
        control_plane::{ControlPlane, SYSTEM},
        kubelet::{BROKEN, READY_AFTER},
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, rollout, stateful_set},
        restamp::Restamp,
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    the_brake_slows_a_flapping_source_and_spares_other_workloads,
    a_window_opens_by_the_clock,
    an_approval_lifts_every_hold_but_a_missing_source,
    a_freeze_holds_a_namespace,
    a_paused_workload_is_held_and_stays_paused,
    an_aborted_release_is_not_revived,
    an_aborted_config_change_takes_the_next_one,
    on_delete_and_partitioned_workloads_are_stamped_with_a_warning,
    flags_set_the_defaults_and_holds_survive_kill_9,
    the_cap_lets_a_few_go_at_a_time,
    a_later_release_is_not_taken_for_the_last_restart,
    a_later_release_is_told_apart_without_the_webhook_too,
    restart_at_waits_for_the_rollouts_controller,
]];

fn web() -> Manifest {
    deployment("web").auto().reads("secret/db")
}

fn start(lab: &Lab, manifest: &Manifest) -> String {
    lab.set("secret/db", "1");
    lab.deploy(manifest)
}

/// Everything that names the hold does, and no write by anybody gets past it.
#[track_caller]
fn assert_held(lab: &Lab, what: &str, hold: &str) {
    lab.await_mark(what, "pending", &format!("| {hold}: "));
    lab.await_event(what, &format!("held ({hold})"));
    let explanation = lab.restamp(&["explain", what]).ok();
    assert!(explanation.contains(&format!("Held:         {hold}: ")), "{explanation}");

    let stamp = lab.stamp(what);
    for query in ["", "?fieldManager=argocd-controller", "?fieldManager=kustomize-controller&dryRun=All"] {
        let written = lab
            .patch(&format!("{what}{query}"), &json!({"metadata": {"labels": {"poke": query.len().to_string()}}}))
            .body;
        assert_eq!(
            Manifest(written).template()["metadata"]["annotations"]["restamp.dev/config-hash"].as_str(),
            stamp.as_deref()
        );
    }
}

fn restarted_at(lab: &Lab, what: &str) -> Timestamp {
    let record: Value = serde_json::from_str(&lab.mark(what, "applied").unwrap()).unwrap();
    text(&record["last"]["at"]).parse().unwrap()
}

/// A window that opens at the next whole minute after `wait`, and that time.
fn window_in(wait: SignedDuration) -> (String, Timestamp) {
    let opens = Timestamp::from_second(((Timestamp::now() + wait).as_second() / 60 + 1) * 60).unwrap();
    let local = |time: Timestamp, format| time.in_tz("Asia/Kathmandu").unwrap().strftime(format).to_string();
    (
        format!(
            "{}-{} Asia/Kathmandu",
            local(opens, "%a %H:%M"),
            local(opens + SignedDuration::from_hours(1), "%H:%M")
        ),
        opens,
    )
}

fn a_window_opens_by_the_clock() {
    let lab = lab();
    let web = start(&lab, &web());
    let (window, opens) = window_in(SignedDuration::from_hours(5));
    lab.annotate(&web, "window", window.as_str());
    lab.barrier();
    lab.set("secret/db", "2");
    assert_held(&lab, &web, "window");
    lab.await_mark(&web, "pending", &format!("next attempt {opens}"));
    lab.set("secret/db", "3");
    lab.barrier();

    let (window, opens) = window_in(SignedDuration::from_secs(2));
    lab.annotate(&web, "window", window.as_str());
    lab.expect(&web, 1);
    assert!(restarted_at(&lab, &web) >= opens);
}

fn an_approval_lifts_every_hold_but_a_missing_source() {
    let lab = lab();
    lab.set("secret/token", "1");
    let web = start(&lab, &web().set("window", &window_in(SignedDuration::from_hours(5)).0).reads("secret/token"));
    lab.annotate(&format!("namespace/{}", lab.namespace), "freeze", "true");
    lab.delete("secret/token");
    lab.set("secret/db", "2");
    let pending = lab.await_mark(&web, "pending", "secret/db changed");
    assert!(lab.restamp(&["approve", &web]).stderr.contains("an approval cannot help"));
    lab.annotate(&web, "approved", pending.as_str());
    lab.expect_only(&web, 0);

    lab.set("secret/token", "1");
    assert_held(&lab, &web, "freeze");
    lab.restamp(&["approve", &web]).ok();
    lab.expect(&web, 1);
}

fn a_freeze_holds_a_namespace() {
    let (lab, other) = (lab(), lab());
    let (frozen, free) = (start(&lab, &web()), start(&other, &web()));
    let namespace = format!("namespace/{}", lab.namespace);
    lab.annotate(&namespace, "freeze", "Yes");
    lab.barrier();
    lab.set("secret/db", "2");
    other.set("secret/db", "2");
    assert_held(&lab, &frozen, "freeze");
    other.expect(&free, 1);
    lab.annotate(&namespace, "freeze", "false");
    lab.expect(&frozen, 1);
}

fn a_paused_workload_is_held_and_stays_paused() {
    let lab = lab();
    let web = start(&lab, &web());
    lab.kubectl(&["rollout", "pause", &web]).ok();
    lab.set("secret/db", "2");
    assert_held(&lab, &web, "paused");
    assert_eq!(lab.get(&web)["spec"]["paused"], true);
    lab.kubectl(&["rollout", "resume", &web]).ok();
    lab.expect(&web, 1);
}

fn abort(lab: &Lab, what: &str) {
    let status = || lab.get(what)["status"].clone();
    wait_until("the new revision", || status()["currentPodHash"] != status()["stableRS"]);
    lab.patch(&format!("{what}/status"), &json!({"status": {"abort": true}}));
    wait_until("the abort", || status()["phase"] == "Degraded");
}

fn an_aborted_release_is_not_revived() {
    let lab = lab();
    let good = rollout("web").auto().reads("secret/db");
    let web = start(&lab, &good);
    lab.replace(&good.clone().image("app:bad").on_template(READY_AFTER, "3600"));
    abort(&lab, &web);
    lab.set("secret/db", "2");
    assert_held(&lab, &web, "aborted");
    lab.expect_only(&web, 1);

    lab.replace(&good);
    lab.expect(&web, 2);
}

fn an_aborted_config_change_takes_the_next_one() {
    let lab = lab();
    let web = start(&lab, &rollout("web").auto().reads("secret/db"));
    lab.set("secret/db", BROKEN);
    abort(&lab, &web);
    lab.set("secret/db", "3");
    lab.expect(&web, 2);
}

fn on_delete_and_partitioned_workloads_are_stamped_with_a_warning() {
    let lab = lab();
    lab.set("secret/db", "1");
    let strategy = |strategy: Value| json!({"updateStrategy": strategy});
    let cases = [
        (
            stateful_set("on-delete").spec(&strategy(json!({"type": "OnDelete"}))),
            "OnDelete, which leaves its pods on the old config",
            vec!["1", "1"],
        ),
        (
            daemon_set("daemon").spec(&strategy(json!({"type": "OnDelete"}))),
            "OnDelete, which leaves its pods on the old config",
            vec!["1"],
        ),
        (
            stateful_set("partitioned").spec(&strategy(json!({"rollingUpdate": {"partition": 1}}))),
            "partition 1 leaves the pods below it",
            vec!["1", "2"],
        ),
    ];
    for (manifest, ..) in &cases {
        lab.deploy(&manifest.clone().auto().reads("secret/db"));
    }
    lab.set("secret/db", "2");
    for (manifest, warning, values) in cases {
        assert!(lab.await_event(&manifest.id(), "Warning PodsStay").contains(warning));
        wait_until("the state", || lab.restamp(&["explain", &manifest.id()]).ok().contains("awaiting-deletion"));
        lab.expect_only(&manifest.id(), 1);
        assert_eq!(lab.values(&manifest.id(), "secret/db"), values);
    }
}

fn the_brake_slows_a_flapping_source_and_spares_other_workloads() {
    let lab = lab();
    let web = start(&lab, &web().set("settle", "0s"));
    lab.set("configmap/calm", "1");
    let calm = lab.deploy(&deployment("calm").auto().reads("configmap/calm"));
    let mut writes = 0;
    let mut flap = |until: &dyn Fn() -> bool| {
        wait_until("the flapping to show", || {
            writes += 1;
            lab.put("secret/db", &[("value", BROKEN), ("nonce", &writes.to_string())]);
            until()
        });
    };
    flap(&|| lab.mark(&web, "pending").is_some());
    let third = restarted_at(&lab, &web);
    assert!(lab.await_event(&web, "Warning Held").contains("secret/db changed"));
    lab.set("configmap/calm", "2");
    flap(&|| lab.rollouts(&calm) == 1);

    // The gap runs out by itself, and an approval does not wait for the next.
    lab.set("secret/db", "last");
    wait_until("the last value", || lab.values(&web, "secret/db") == ["last", "last"]);
    assert!(restarted_at(&lab, &web).duration_since(third).as_secs() >= 30);
    assert!(lab.revisions(&web).len() <= 5);
    let fourth = restarted_at(&lab, &web);
    lab.set("secret/db", "approved");
    lab.await_mark(&web, "pending", &format!("next attempt {}", fourth + SignedDuration::from_secs(60)));
    assert_held(&lab, &web, "brake");
    lab.restamp(&["approve", "--wait", &web]).ok();
    assert!(restarted_at(&lab, &web).duration_since(fourth).as_secs() < 60);
}

fn flags_set_the_defaults_and_holds_survive_kill_9() {
    let lab = private();
    let window = format!("--window={}", window_in(SignedDuration::from_hours(5)).0);
    let flags = ["--default-trigger=manual", "--min-interval=1h", "--during-rollout=wait", &window];
    let mut restamp = lab.start(&flags);
    lab.set("secret/db", "1");
    lab.set("secret/early", "1");
    let base = |name| deployment(name).auto().reads("secret/db");
    let open = |name| base(name).set("trigger", "rollout").set("window", "daily").reads("secret/early");
    let cases = [
        (base("a"), "awaiting-approval"),
        (base("b").set("trigger", "rollout"), "window"),
        (open("c"), "min-interval"),
        (open("d").set("min-interval", "0"), "during-rollout"),
    ];
    for (manifest, _) in &cases {
        lab.deploy(manifest);
    }
    lab.set("secret/early", BROKEN);
    wait_until("the first restarts", || {
        lab.rollouts("deployment/c") == 1 && lab.values("deployment/d", "secret/early").contains(&BROKEN.into())
    });
    lab.set("secret/db", "2");
    let pending = cases.each_ref().map(|(manifest, hold)| lab.await_mark(&manifest.id(), "pending", hold));
    assert!(lab.restamp(&["explain", "deploy/a"]).ok().contains("Trigger:      manual"));

    restamp.process.kill();
    let restamp = lab.start(&flags);
    lab.barrier();
    assert_eq!(cases.each_ref().map(|(manifest, _)| lab.mark(&manifest.id(), "pending").unwrap()), pending);
    assert_eq!(restamp.metric(r#"restamp_workloads{state="held"}"#), 3.0);

    drop(restamp);
    let system = format!("namespace/{SYSTEM}");
    lab.annotate(&system, "freeze", "true");
    lab.set("secret/early", "3");
    let _restamp = lab.start(&[]);
    lab.await_mark("deployment/a", "pending", "freeze: Namespace restamp-system");
    lab.annotate(&system, "freeze", None);
    lab.expect_all(&[("deployment/a", 1), ("deployment/b", 1), ("deployment/c", 2), ("deployment/d", 2)]);
}

fn consumers(lab: &Lab, count: usize, shape: impl Fn(Manifest) -> Manifest) -> Vec<String> {
    lab.set("secret/tls", "1");
    let manifests: Vec<_> =
        (0..count).map(|n| shape(deployment(&format!("web-{n}")).replicas(1).auto().reads("secret/tls"))).collect();
    for manifest in &manifests {
        lab.create(manifest);
    }
    manifests.iter().map(Manifest::id).inspect(|workload| lab.await_running(workload)).collect()
}

fn the_cap_lets_a_few_go_at_a_time() {
    let lab = private();
    let flags = ["--max-concurrent-rollouts=2"];
    let mut restamp = lab.start(&flags);
    let workloads = consumers(&lab, 6, |manifest| manifest);
    // Those that have begun, and those of them that still have their old pod.
    let progress = || {
        let pods = lab.list("pod");
        let of = |workload: &String| {
            pods.iter().filter(|pod| workload.ends_with(text(&pod["metadata"]["labels"]["app"]))).count()
        };
        (
            workloads.iter().filter(|workload| lab.rollouts(workload) > 0).count(),
            workloads.iter().filter(|w| of(w) > 1).count(),
        )
    };
    lab.set("secret/tls", BROKEN);
    wait_until("two to begin", || progress() == (2, 2));
    let waiting = workloads.iter().find(|workload| lab.rollouts(workload) == 0).unwrap();
    assert_held(&lab, waiting, "max-concurrent-rollouts");

    restamp.process.kill();
    let _restamp = lab.start(&flags);
    lab.barrier();
    assert_eq!(progress(), (2, 2));

    lab.set("secret/tls", "3");
    wait_until("all to finish", || {
        assert!(progress().1 <= 2, "over the cap");
        workloads.iter().all(|workload| lab.values(workload, "secret/tls") == ["3"])
    });
    assert_eq!(workloads.iter().map(|workload| lab.rollouts(workload)).sum::<i64>(), 8);
}

fn a_later_release_is_not_taken_for_the_last_restart() {
    fail_releases_after_a_restart("--webhook=true");
}

fn a_later_release_is_told_apart_without_the_webhook_too() {
    fail_releases_after_a_restart("--webhook=false");
}

fn fail_releases_after_a_restart(webhook: &str) {
    let lab = private();
    let flags = ["--max-concurrent-rollouts=1", webhook];
    let mut restamp = lab.start(&flags);
    let workloads = consumers(&lab, 4, |manifest| manifest);
    lab.barrier();
    lab.set("secret/tls", "2");
    lab.expect_all(&workloads.iter().map(|workload| (workload.as_str(), 1)).collect::<Vec<_>>());
    let (bystander, failing) = workloads.split_first().unwrap();
    for workload in failing {
        let never_ready = json!({"metadata": {"annotations": {READY_AFTER: "3600"}}});
        lab.patch(workload, &json!({"spec": {"progressDeadlineSeconds": 1, "template": never_ready}}));
        wait_until("the release to fail", || lab.get(workload).to_string().contains("ProgressDeadlineExceeded"));
    }
    lab.barrier();
    let age = |restamp: &Restamp| restamp.metric("restamp_old_config_age_seconds{");
    assert_eq!(age(&restamp), 0.0, "every pod has today's config");
    assert_eq!(lab.events(&failing[0]).concat().matches("Restarted").count(), 1);

    for workload in failing {
        lab.annotate(workload, "trigger", "manual");
    }
    restamp.process.kill();
    let restamp = lab.start(&flags);
    let changed = Timestamp::now();
    lab.set("secret/tls", "3");
    lab.expect(bystander, 2);
    wait_until("the age of the held change", || age(&restamp) >= 2.0);
    let held = restamp.metric(r#"restamp_old_config_age_seconds{state="awaiting-approval"}"#);
    assert!((2.0..=changed.duration_until(Timestamp::now()).as_secs_f64() + 1.0).contains(&held), "{held}");
}

fn restart_at_waits_for_the_rollouts_controller() {
    let lab = Lab::new(&ControlPlane::start().into());
    lab.plane.define("argoproj.io/v1alpha1", "Rollout", &json!({"status": {}}));
    let _restamp = Restamp::start(&lab.plane, &[]);
    lab.set("secret/db", "1");
    lab.create(&rollout("web").auto().set("trigger", "restart-at").reads("secret/db"));
    lab.set("secret/db", "2");
    assert_held(&lab, "rollout/web", "unobserved");
    assert_eq!(lab.get("rollout/web")["spec"]["restartAt"], Value::Null);

    lab.patch("rollout/web/status", &json!({"status": {"observedGeneration": "1"}}));
    wait_until("the restart", || lab.get("rollout/web")["spec"]["restartAt"].is_string());
    lab.await_no_mark("rollout/web", "pending");
}
