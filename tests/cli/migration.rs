//! Reloader's flags, the rest of both dialects, `--dry-run` and `restamp migrate`.

use serde_json::{Value, json};

use crate::{
    harness::{
        control_plane::RESTAMP_USER,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, rollout, source},
        proxy::{Fault, Proxy},
        restamp::Restamp,
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    reloaders_command_line_runs_with_its_meaning,
    auto_reload_all_follows_the_silent,
    pause_period_gathers_changes_and_never_pauses,
    a_setting_that_is_not_read_gets_a_warning_and_holds_nothing,
    waves_annotations_work_and_other_namespaces_need_a_flag,
    a_dry_run_reports_and_writes_nothing,
    migrate_lists_differences_and_releases_what_is_stuck,
    migrate_tries_again_after_a_conflict_but_not_for_good,
    an_owner_that_keeps_resetting_the_template_undoes_nothing,
]];

const AUTO: &str = "reloader.stakater.com/auto";
const WAVE: &str = "wave.pusher.com/update-on-config-change";

fn reloaders_command_line_runs_with_its_meaning() {
    let lab = private();
    let flags = "--reload-strategy=annotations --reload-on-create=true --reload-on-delete=true --sync-after-restart --enable-ha \
        --is-Argo-Rollouts=false --enable-pprof --pprof-addr=:6060 --log-format=json --log-level=debug --ignored-workload-types=jobs,cronjobs \
        --auto-annotation=my.io/auto --configmap-auto-annotation=my.io/cm-auto --secret-auto-annotation=my.io/s-auto \
        --configmap-annotation=my.io/cm --secret-annotation=my.io/s --auto-search-annotation=my.io/search --search-match-annotation=my.io/match \
        --ignore-annotation=my.io/ignore --pause-deployment-annotation=my.io/pause --pause-deployment-time-annotation=my.io/paused-at \
        METRICS_COUNT_BY_NAMESPACE=enabled RELOADER_NAMESPACE=restamp-system POD_NAMESPACE=restamp-system";
    lab.leave_out(&["Rollout", "CronJob", "Job"]);
    let restamp = lab.start(&flags.split_whitespace().collect::<Vec<_>>());
    assert_eq!(restamp.http("/live").unwrap().0, 200);
    assert!(restamp.http("/metrics").unwrap().1.contains("reloader_reload_executed_total{success=\"false\"} 0"));
    for needless in [
        "--reload-strategy",
        "--sync-after-restart",
        "--enable-ha",
        "--enable-pprof",
        "--pprof-addr",
        "RELOADER_NAMESPACE",
    ] {
        assert_eq!(restamp.process.log().matches(&format!("{needless} is not needed")).count(), 1, "{needless}");
    }

    let write = |value| {
        lab.apply(&source("configmap/app", &[("value", value)]).with("my.io/match", "true"));
        lab.apply(&source("secret/hidden", &[("value", value)]).with("my.io/ignore", "true"));
        lab.set("secret/db", value);
    };
    write("1");
    let reader =
        |name, key, value| deployment(name).replicas(1).with(key, value).reads("configmap/app").reads("secret/db");
    let followed = [
        ("a", "my.io/auto", "true"),
        ("b", "my.io/cm-auto", "true"),
        ("c", "my.io/s-auto", "true"),
        ("d", "my.io/cm", "app"),
        ("e", "my.io/s", "db"),
        ("f", "my.io/search", "true"),
    ];
    let followed = followed.map(|(name, key, value)| lab.deploy(&reader(name, key, value)));
    let left = [
        reader("replaced-key", AUTO, "true"),
        deployment("hidden").with("my.io/s", "hidden"),
        reader("gathers", "my.io/auto", "true").with("my.io/pause", "1h"),
        rollout("off").with("my.io/auto", "true").reads("secret/db"),
    ];
    let left = left.map(|manifest| lab.deploy(&manifest));
    let comes = lab.deploy(&deployment("comes").with("my.io/s", "later"));
    assert!(lab.stamp(&comes).is_some(), "the registration does not follow the keys");

    // However slow the writes are, a workload that follows two of them restarts once.
    lab.freeze("true");
    write("2");
    lab.set("secret/later", "1");
    lab.barrier();
    lab.freeze(None);
    lab.expect_all(&followed.iter().chain([&comes]).map(|workload| (workload.as_str(), 1)).collect::<Vec<_>>());
    assert_eq!(left.map(|workload| lab.rollouts(&workload)), [0; 4]);
    lab.await_mark("deployment/gathers", "pending", "pause-period");
    let by_namespace =
        format!("reloader_reload_executed_total_by_namespace{{success=\"true\",namespace=\"{}\"}}", lab.namespace);
    for name in [by_namespace.as_str(), "reloader_reload_executed_total{"] {
        let agrees = |count| count > 0.0 && count == restamp.metric("restamp_restarts_total");
        wait_until(name, || agrees(restamp.metric(name)));
    }
}

fn auto_reload_all_follows_the_silent() {
    let lab = private();
    let elsewhere = Lab::new(&lab.plane);
    let restamp = Restamp::spawn(
        &lab.plane.kubeconfig("restamp"),
        &["--auto-reload-all", &format!("KUBERNETES_NAMESPACE={}", lab.namespace)],
    );
    restamp.await_ready();
    let probe = || {
        lab.plane.api.send("POST", &lab.path("deployment?dryRun=All"), "application/json", &deployment("plain").0).body
    };
    wait_until("the webhook to stamp a workload with no annotation", || probe().to_string().contains("config-hash"));
    for lab in [&*lab, &elsewhere] {
        lab.set("secret/db", "1");
        lab.deploy(&deployment("silent").reads("secret/db"));
    }
    let declines = lab.deploy(&deployment("declines").with(AUTO, "false").reads("secret/db"));

    elsewhere.set("secret/db", "2");
    lab.set("secret/db", "2");
    lab.expect("deployment/silent", 1);
    assert_eq!((lab.rollouts(&declines), elsewhere.rollouts("deployment/silent")), (0, 0));
    assert!(lab.restamp(&["explain", "deploy/silent"]).ok().contains("by --auto-reload-all"));
}

fn pause_period_gathers_changes_and_never_pauses() {
    let lab = lab();
    lab.set("secret/db", "1");
    let period = "deployment.reloader.stakater.com/pause-period";
    let web = lab.deploy(&deployment("web").with(AUTO, "true").with(period, "1h").reads("secret/db"));
    lab.set("secret/db", "2");
    let first = lab.await_mark(&web, "pending", "pause-period");
    lab.set("secret/db", "3");
    wait_until("the second change", || lab.mark(&web, "pending").as_ref() != Some(&first));
    assert_eq!(lab.mark(&web, "pending").unwrap().rsplit('|').next(), first.rsplit('|').next(), "the deadline moved");
    lab.patch(&web, &json!({"metadata": {"annotations": {period: "5s"}}}));
    lab.expect(&web, 1);
    assert!(!json!(lab.requests()).to_string().contains("paused"));
}

fn a_setting_that_is_not_read_gets_a_warning_and_holds_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = deployment("web").with(AUTO, "true").on_template("deployment.reloader.stakater.com/pause-period", "1h");
    lab.create(&web.reads("secret/db")).warns("pause-period is not read on the pod template");
    lab.await_running("deployment/web");
    lab.set("secret/db", "2");
    lab.expect("deployment/web", 1);
}

fn waves_annotations_work_and_other_namespaces_need_a_flag() {
    let lab = private();
    let shared = Lab::new(&lab.plane);
    let restamp = lab.start(&[]);
    shared.set("secret/token", "1");
    lab.set("secret/db", "1");
    let manifest = deployment("web")
        .with(WAVE, "true")
        .with("wave.pusher.com/extra-secrets", &format!("{}/token", shared.namespace));
    lab.create(&manifest.reads("secret/db")).warns("needs --cross-namespace-sources");
    lab.await_running("deployment/web");
    shared.set("secret/token", "2");
    lab.set("secret/db", "2");
    lab.expect("deployment/web", 1);

    drop(restamp);
    let _restamp = lab.start(&["--cross-namespace-sources"]);
    lab.expect("deployment/web", 1);
    shared.set("secret/token", "3");
    lab.expect("deployment/web", 2);
    lab.await_event("deployment/web", &format!("secret/{}/token changed", shared.namespace));
}

fn a_dry_run_reports_and_writes_nothing() {
    let lab = private();
    let earlier = lab.plane.audit(RESTAMP_USER).len();
    lab.set("secret/db", "1");
    let target = deployment("api").replicas(0).reads("secret/db");
    lab.create(&target);
    let manifests = [deployment("web").reads("secret/db"), referrer("api", &target).set("trigger", "restart-at")];
    let workloads = manifests.map(|manifest| lab.deploy(&manifest.auto()));
    let restamp =
        Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--dry-run", "--leader-elect", "--log-level=debug"]);
    wait_until("both to be adopted", || restamp.process.log().matches("moved the record").count() == 2);

    for (value, count) in [("2", 1), ("3", 2)] {
        lab.set("secret/db", value);
        for workload in &workloads {
            wait_until("the report", || {
                lab.events(workload)
                    .iter()
                    .filter(|event| event.contains("WouldRestart: secret/db changed (key value)"))
                    .count()
                    == count
            });
        }
    }
    for request in lab.plane.audit(RESTAMP_USER).split_off(earlier) {
        assert!(
            ["get", "list", "watch"].contains(&text(&request["verb"])) || request["objectRef"]["resource"] == "events",
            "{request}"
        );
    }
}

fn migrate_lists_differences_and_releases_what_is_stuck() {
    let lab = lab();
    lab.set("secret/db", "1");
    let marker = json!({"env": [{"name": "STAKATER_DB_SECRET", "value": "abc"}]});
    let paused =
        lab.deploy(&deployment("paused").container(&marker).with(AUTO, "true").reads_key("secret/db", "value"));
    lab.patch(&paused, &json!({"metadata": {"annotations": {"deployment.reloader.stakater.com/paused-at": "2020-01-01T00:00:00Z"}}, "spec": {"paused": true}}));
    let by_owner = lab.deploy(&deployment("by-owner").with(AUTO, "true"));
    lab.patch(&by_owner, &json!({"spec": {"paused": true}}));
    let parked =
        deployment("parked").with(WAVE, "true").with("wave.pusher.com/scheduling-disabled", "default-scheduler");
    lab.create(&parked.pod_spec(&json!({"schedulerName": "wave.pusher.com/invalid"})));
    let legacy =
        deployment("legacy").with(WAVE, "true").on_template("wave.pusher.com/config-hash", "abc").reads("secret/db");
    let legacy = lab.deploy(&legacy.merged(&json!({"metadata": {"finalizers": ["wave.pusher.com/finalizer"]}})));
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "legacy", "uid": lab.get(&legacy)["metadata"]["uid"]});
    lab.patch("secret/db", &json!({"metadata": {"ownerReferences": [owner]}}));
    lab.deploy(&deployment("plain").auto());
    lab.await_running("deployment/parked");
    let templates = || [&paused, &legacy].map(|workload| Manifest(lab.get(workload)).template().clone());
    let before = templates();

    let report: Value = serde_json::from_str(&lab.restamp(&["migrate", "-o", "json"]).ok()).unwrap();
    let summary: Vec<_> = report["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!([item["workload"], item["tools"][0], item["stuck"].as_array().unwrap().len()]))
        .collect();
    assert_eq!(
        json!(summary),
        json!([
            ["Deployment/by-owner", "reloader", 0],
            ["Deployment/legacy", "wave", 1],
            ["Deployment/parked", "wave", 1],
            ["Deployment/paused", "reloader", 1]
        ])
    );
    assert!(lab.restamp(&["migrate"]).ok().contains("only the keys that it reads count in secret/db"));

    assert_eq!(lab.restamp(&["migrate", "--apply"]).ok().matches("released: ").count(), 3);
    assert_eq!([&paused, &by_owner].map(|workload| lab.get(workload)["spec"]["paused"] == true), [false, true]);
    assert_eq!(lab.get("deployment/parked")["spec"]["template"]["spec"]["schedulerName"], "default-scheduler");
    assert_eq!(
        [&lab.get(&legacy)["metadata"]["finalizers"], &lab.get("secret/db")["metadata"]["ownerReferences"]],
        [&Value::Null; 2]
    );
    lab.expect_all(&[(&paused, 0), (&legacy, 0)]);
    assert_eq!(templates(), before);
    assert!(!lab.restamp(&["migrate"]).ok().contains("stuck"));
}

fn migrate_tries_again_after_a_conflict_but_not_for_good() {
    let lab = lab();
    let web = lab.deploy(&deployment("web").with(AUTO, "true"));
    let paused_at = json!({"deployment.reloader.stakater.com/paused-at": "2020-01-01T00:00:00Z"});
    lab.patch(&web, &json!({"metadata": {"annotations": paused_at}, "spec": {"paused": true}}));
    let migrate = |conflicts| {
        let proxy = Proxy::start(&lab.plane, Fault::Overtake(conflicts));
        (lab.restamp_as(&proxy.kubeconfig, &["migrate", "--apply"]), lab.get(&web)["spec"]["paused"] == true)
    };

    let (output, is_paused) = migrate(u64::MAX);
    output.fails_with(&["1 could not be released; run it again"]);
    assert!(is_paused);
    lab.expect_only(&web, 0);

    let (output, is_paused) = migrate(1);
    assert!(output.ok().contains("released: ") && !is_paused);
}

fn an_owner_that_keeps_resetting_the_template_undoes_nothing() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifest = deployment("web").with(AUTO, "true").reads("secret/db");
    let web = lab.deploy(&manifest);
    lab.set("secret/db", "2");
    wait_until("the pods to be replaced", || {
        lab.replace_with(&manifest, "fieldManager=operator");
        lab.values(&web, "secret/db") == ["2", "2"]
    });
    lab.expect(&web, 1);
    let is_stored = |request: &&Value| {
        let is_dry_run = text(&request["requestURI"]).contains("dryRun");
        request["verb"] == "patch" && request["responseStatus"]["code"] == 200 && !is_dry_run
    };
    // The bump, the end of the restart and, if the workload moved while the change was settling, its history.
    let writes = lab.requests().iter().filter(is_stored).count();
    assert!((1..=3).contains(&writes), "{writes} writes");
}
