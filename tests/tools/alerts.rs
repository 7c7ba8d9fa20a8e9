//! The metrics as Prometheus sees them, and the chart's alert rules under promtool.

use serde_json::{Value, json};

use crate::{
    harness::{
        chart, items,
        kubelet::CRASHING,
        manifest::deployment,
        process::{run, scratch, tool},
        restamp::Restamp,
        text, wait_for,
    },
    stage::private,
};

scenarios![
    [every_counter_starts_at_zero],
    needs &["helm4", "promtool"] => [
        each_alert_fires_for_its_own_fault_and_install_alone,
        trouble_alerts_within_minutes_under_the_workloads_own_namespace,
        a_real_failure_and_a_real_undo_alert_until_they_are_mended,
    ],
];

fn every_counter_starts_at_zero() {
    let lab = private();
    let restamp = lab.start(&[]);
    let series = || {
        let body = restamp.http("/metrics").unwrap().1;
        let lines = body.lines().filter(|line| !line.starts_with('#') && !line.starts_with("restamp_watch_up"));
        let mut names: Vec<_> = lines.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect();
        names.sort();
        names
    };
    let before = series();
    lab.barrier();
    assert!(restamp.metric("restamp_restarts_total") > 0.0);
    assert_eq!(series(), before);
}

/// A series with the labels that it has besides `namespace`, and its value each minute.
type Series = (&'static str, &'static str, &'static str);

const LEADS: Series = ("restamp_leader", "", "1+0x120");
const CERTIFICATE: Series = ("restamp_certificate_expiry_timestamp_seconds", "", "9000000+0x120");
const FALLBACK: Series = ("restamp_restarts_total", r#"via="fallback""#, "0+0x100 1+0x20");

const FAILED: &str = "RestampRestartHasFailed";
const UNDONE: &str = "RestampConfigWasUndone";

/// What the install shows, and the alert that is due after two hours.
const CASES: [(&[Series], Option<&str>); 17] = [
    (&[LEADS, CERTIFICATE], None),
    (&[("restamp_leader", "", "0+0x120")], Some("RestampHasNoLeader")),
    (&[], Some("RestampHasNoLeader")),
    (&[LEADS, ("restamp_api_failures_total", r#"reason="forbidden""#, "0+1x120")], Some("RestampLacksAPermission")),
    (&[LEADS, ("restamp_watch_up", r#"resource="secrets""#, "0+0x120")], Some("RestampWatchIsDown")),
    (
        &[LEADS, ("restamp_admission_duration_seconds_count", r#"outcome="failed""#, "0+1x120")],
        Some("RestampWebhookIsFailing"),
    ),
    (&[LEADS, CERTIFICATE, FALLBACK], Some("RestampWebhookIsBypassed")),
    (&[LEADS, (CERTIFICATE.0, "", "0+0x120"), FALLBACK], None),
    (&[LEADS, ("reloader_reload_executed_total", r#"success="false""#, "0+2x120")], Some("RestampRestartsAreFailing")),
    (&[LEADS, ("reloader_reload_executed_total", r#"success="false""#, "0+0x117 3+0x3")], None),
    (&[LEADS, (CERTIFICATE.0, "", "86400+0x120")], Some("RestampCertificateIsExpiring")),
    (
        &[LEADS, ("restamp_old_config_age_seconds", r#"state="blocked""#, "0+60x120")],
        Some("RestampWorkloadIsStuckOnOldConfig"),
    ),
    (
        &[LEADS, ("restamp_old_config_age_seconds", r#"state="held""#, "700000+60x120")],
        Some("RestampWorkloadIsLongOnOldConfig"),
    ),
    (&[LEADS, ("restamp_troubled_workloads", r#"trouble="stuck""#, "1+0x120")], Some(FAILED)),
    (&[LEADS, ("restamp_troubled_workloads", r#"trouble="undone""#, "1+0x120")], Some(UNDONE)),
    (&[LEADS, ("restamp_workload_trouble", r#"name="web",trouble="stuck""#, "1+0x120")], Some(FAILED)),
    (&[LEADS, ("restamp_workload_trouble", r#"name="web",trouble="undone""#, "1+0x120")], Some(UNDONE)),
];

fn each_alert_fires_for_its_own_fault_and_install_alone() {
    for (selector, ours) in [("", r#"namespace="restamp-system""#), (r#"job="mine""#, r#"job="mine""#)] {
        let rules = &rules(selector);
        for rule in items(&rules["groups"][0]["rules"]) {
            assert!(CASES.iter().any(|(_, alert)| *alert == Some(text(&rule["alert"]))), "no case for {rule}");
        }
        let input = |install: &str, (name, labels, values): &Series| json!({"series": format!("{name}{{{install},{labels}}}"), "values": values});
        // Another install has a leader, and every fault that there is.
        let all = CASES.iter().enumerate().flat_map(|(n, (series, _))| series.iter().map(move |series| (n, series)));
        let others: Vec<_> = all.map(|(n, series)| input(&format!(r#"namespace="other-{n}""#), series)).collect();
        let case = |(series, alert): &(&[Series], Option<&str>)| {
            let series: Vec<_> = series.iter().map(|series| input(ours, series)).chain(others.clone()).collect();
            let firing: Vec<_> = alert
                .iter()
                .map(|alert| json!({"labels": format!(r#"{{alertname="{alert}"}}"#), "value": 1}))
                .collect();
            let check = json!({"expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#, "eval_time": "2h", "exp_samples": firing});
            json!({"interval": "1m", "input_series": series, "promql_expr_test": [check]})
        };
        promtool(rules, &CASES.iter().map(case).collect::<Vec<_>>());
    }
}

fn rules(selector: &str) -> Value {
    let rendered = chart::render(&json!({"metrics": {"alerts": true, "alertSelector": selector}}));
    chart::find(&rendered, "PrometheusRule")["spec"].clone()
}

#[track_caller]
fn promtool(rules: &Value, tests: &[Value]) {
    let (directory, tests) = (scratch("alerts"), json!({"rule_files": ["rules.json"], "tests": tests}));
    for (file, content) in [("rules.json", rules), ("tests.json", &tests)] {
        std::fs::write(directory.join(file), content.to_string()).unwrap();
    }
    run(tool("promtool").current_dir(&directory).args(["test", "rules", "tests.json"])).ok();
}

/// Each series has a value each minute. At each of these minutes, just those alerts on trouble fire, by name and labels.
fn timeline(series: &[(String, &str)], expected: &[(u32, &[(&str, &str)])]) -> Value {
    let input: Vec<_> = series.iter().map(|(series, values)| json!({"series": series, "values": values})).collect();
    let firing = format!(
        r#"count without (alertstate, severity) (ALERTS{{alertstate="firing", alertname=~"{FAILED}|{UNDONE}"}})"#
    );
    let sample =
        |(alert, labels): &(&str, &str)| json!({"labels": format!(r#"{{alertname="{alert}",{labels}}}"#), "value": 1});
    let checks = expected.iter().map(|(minute, alerts)| {
        json!({"expr": firing, "eval_time": format!("{minute}m"), "exp_samples": alerts.iter().map(sample).collect::<Value>()})
    });
    json!({"interval": "1m", "input_series": input, "promql_expr_test": checks.collect::<Value>()})
}

fn trouble_alerts_within_minutes_under_the_workloads_own_namespace() {
    // Prometheus renames the workload's label only if the target has one of that name too.
    for (selector, target, namespace) in
        [("", r#"namespace="restamp-system""#, "exported_namespace"), (r#"job="mine""#, r#"job="mine""#, "namespace")]
    {
        let count = |pod, trouble| format!(r#"restamp_troubled_workloads{{{target},pod="{pod}",trouble="{trouble}"}}"#);
        let named = |pod, trouble| {
            let web = format!(r#"{namespace}="shop",kind="Deployment",name="web""#);
            format!(r#"restamp_workload_trouble{{{target},pod="{pod}",{web},trouble="{trouble}"}}"#)
        };
        let mut tests = Vec::new();
        for (alert, trouble, due) in [(FAILED, "failed", 4), (UNDONE, "undone", 1)] {
            // It begins in minute 1. Nobody leads in minute 5, and it is mended in minute 8.
            let counts = [(count("a", trouble), "0 1 1 1 1 stale"), (count("b", trouble), "0 0 0 0 0 0 1 1 0 0 0")];
            let of_web = [(named("a", trouble), "_ 1 1 1 1 stale"), (named("b", trouble), "_ _ _ _ _ _ 1 1 stale")];
            let web = r#"namespace="shop",kind="Deployment",name="web""#;
            for (series, labels) in [(counts.to_vec(), ""), ([counts, of_web].concat(), web)] {
                let firing = &[(alert, labels)][..];
                tests.push(timeline(&series, &[(0, &[]), (due, firing), (5, firing), (7, firing), (10, &[])]));
            }
        }
        let undone_at_once = [(count("a", "failed"), "0 1 0+0x5"), (count("a", "undone"), "0 0 1+0x5")];
        tests.push(timeline(&undone_at_once, &[2, 3, 4, 5].map(|minute| (minute, &[(UNDONE, "")][..]))));
        promtool(&rules(selector), &tests);
    }
}

/// The lines of `/metrics` that show trouble or name a workload, sorted.
fn shown(restamp: &Restamp) -> Vec<String> {
    let body = restamp.http("/metrics").unwrap().1;
    let is_shown = |line: &&str| {
        line.starts_with("restamp_workload_") || (line.starts_with("restamp_troubled_") && !line.ends_with(" 0"))
    };
    let mut lines: Vec<_> = body.lines().filter(is_shown).map(str::to_owned).collect();
    lines.sort();
    lines
}

#[track_caller]
fn await_shown(restamp: &Restamp, expected: &[String]) {
    wait_for(&format!("{expected:#?}"), || match shown(restamp) {
        lines if lines == expected => Ok(()),
        lines => Err(format!("{lines:#?}")),
    });
}

/// What fires once the chart's `ServiceMonitor` has had these lines for three minutes.
#[track_caller]
fn assert_fires(lines: &[String], alerts: &[(&str, &str)]) {
    let scraped = |line: &String| {
        let series = line.strip_suffix(" 1").unwrap().replace("{namespace=", "{exported_namespace=");
        (series.replace('{', r#"{namespace="restamp-system","#), "1+0x3")
    };
    promtool(&rules(""), &[timeline(&lines.iter().map(scraped).collect::<Vec<_>>(), &[(3, alerts)])]);
}

fn a_real_failure_and_a_real_undo_alert_until_they_are_mended() {
    let lab = private();
    let mut first = lab.start(&[]);
    let set = |name, value| lab.set(&format!("configmap/{name}"), value);
    for (name, on_failure) in [("undone", "undo"), ("failed", "halt"), ("by-hand", "undo"), ("calm", "undo")] {
        set(name, "good");
        let manifest = deployment(name).replicas(1).pinned().reads(&format!("configmap/{name}"));
        lab.deploy(&manifest.set("on-failure", on_failure));
    }
    lab.barrier();
    for (name, value) in [("undone", CRASHING), ("failed", CRASHING), ("by-hand", "unwanted")] {
        set(name, value);
    }
    lab.await_values("deployment/by-hand", "configmap/by-hand", &["unwanted"]);
    lab.kubectl(&["rollout", "undo", "deployment/by-hand"]).ok();
    lab.await_rolled_back("deployment/by-hand");

    let counts = ["failed", "undone"].map(|it| format!(r#"restamp_troubled_workloads{{trouble="{it}"}} 1"#));
    await_shown(&first, &counts);
    assert_fires(&counts, &[(FAILED, ""), (UNDONE, "")]);

    // A fix that waits changes the state, and the pods go on failing.
    lab.annotate("deployment/failed", "trigger", "manual");
    set("failed", "fixed");
    lab.await_mark("deployment/failed", "pending", "awaiting-approval");

    first.process.kill();
    let next = lab.start(&["--per-workload-metrics"]);
    let id = |name| format!(r#"namespace="{}",kind="Deployment",name="{name}""#, lab.namespace);
    let state =
        |name, state, hold| format!(r#"restamp_workload_state{{{},state="{state}",hold="{hold}"}} 1"#, id(name));
    let trouble = |name| format!(r#"restamp_workload_trouble{{{},trouble="{name}"}} 1"#, id(name));
    let named = [
        state("by-hand", "held", "rolled-back"),
        state("failed", "awaiting-approval", "awaiting-approval"),
        state("undone", "held", "rolled-back"),
        trouble("failed"),
        trouble("undone"),
    ];
    let all = [&counts[..], &named].concat();
    await_shown(&next, &all);
    assert_fires(&all, &[(FAILED, &id("failed")), (UNDONE, &id("undone"))]);

    set("undone", "good");
    lab.annotate("deployment/failed", "trigger", None);
    lab.delete("deployment/by-hand");
    await_shown(&next, &[]);
}
