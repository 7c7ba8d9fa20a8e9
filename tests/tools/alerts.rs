//! The metrics as Prometheus sees them, and the chart's alert rules under promtool.

use serde_json::{Value, json};

use crate::{
    harness::{
        chart, items,
        process::{run, scratch, tool},
        text,
    },
    stage::private,
};

scenarios![
    [every_counter_starts_at_zero],
    needs &["helm4", "promtool"] => [each_alert_fires_for_its_own_fault_and_install_alone],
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

/// What the install shows, and the alert that is due after two hours.
const CASES: [(&[Series], Option<&str>); 13] = [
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
];

fn each_alert_fires_for_its_own_fault_and_install_alone() {
    for (selector, ours) in [("", r#"namespace="restamp-system""#), (r#"job="mine""#, r#"job="mine""#)] {
        let rendered = chart::render(&json!({"metrics": {"alerts": true, "alertSelector": selector}}));
        let rules = &chart::find(&rendered, "PrometheusRule")["spec"];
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
        let tests = json!({"rule_files": ["rules.json"], "tests": CASES.iter().map(case).collect::<Value>()});
        let directory = scratch("alerts");
        for (file, content) in [("rules.json", rules), ("tests.json", &tests)] {
            std::fs::write(directory.join(file), content.to_string()).unwrap();
        }
        run(tool("promtool").current_dir(&directory).args(["test", "rules", "tests.json"])).ok();
    }
}
