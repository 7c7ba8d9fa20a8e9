//! Commands that act on a source, in one namespace or in all. Each test has a name of its own for its source, since
//! `-A` also sees the other tests' namespaces.

use serde_json::{Value, json};

use crate::{
    harness::{items, lab::Lab, manifest::deployment, process::unique, text},
    stage::lab,
};

scenarios![[a_source_is_shown_approved_and_waited_for_in_all_namespaces]];

/// The namespace and the workload of each row in this field of the command's JSON.
fn rows(lab: &Lab, arguments: &[&str], field: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&lab.restamp(&[arguments, &["-ojson"]].concat()).ok()).unwrap();
    let name = |row: &Value| format!("{} in {}", text(&row["workload"]), text(&row["namespace"]));
    sorted(items(&report[field]).iter().map(name))
}

fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

fn a_source_is_shown_approved_and_waited_for_in_all_namespaces() {
    let (labs, team) = ([lab(), lab()], unique("team"));
    let (shared, web) = (format!("secret/{team}"), "deployment/web");
    let [first, second] = &labs;
    for command in ["status", "explain", "wait", "approve", "history"] {
        first.restamp(&[command, &shared, "-A"]).fails_with(&[&format!("there is no {shared} in any namespace")]);
        first.restamp(&[command, web, "-A"]).fails_with(&["give its namespace with -n"]);
    }
    for lab in &labs {
        lab.set(&shared, "1");
        let manifest = deployment("web").replicas(1).auto().set("trigger", "manual").reads(&shared);
        lab.deploy(&manifest.merged(&json!({"metadata": {"labels": {"team": team}}})));
        lab.set(&shared, "2");
    }
    second.set("secret/other", "1");
    let other = second.deploy(&deployment("other").replicas(1).auto().reads("secret/other"));
    second.set("secret/other", "2");
    second.await_values(&other, "secret/other", &["2"]);
    labs.iter().for_each(|lab| drop(lab.await_mark(web, "pending", "awaiting-approval")));

    let both = sorted(labs.iter().map(|lab| format!("Deployment/web in {}", lab.namespace)));
    let names_both = |said: String| assert!(both.iter().all(|name| said.contains(name)), "{said}");
    assert_eq!(rows(first, &["status", &shared, "-A"], "items"), both);
    assert_eq!(rows(first, &["explain", &shared, "-A"], "consumers"), both);
    names_both(first.restamp(&["explain", &shared, "-A"]).ok());
    names_both(first.restamp(&["approve", "-A", "-l", &format!("team={team}"), "--dry-run"]).ok());

    // One namespace that has the new value does not answer for the other.
    first.restamp(&["approve", &shared, "--wait"]).ok();
    let lagging = format!("Deployment/web in {}: awaiting-approval", second.namespace);
    first.restamp(&["wait", &shared, "-A", "--timeout=0"]).fails_with(&[&lagging]);
    first.restamp(&["approve", &shared, "-A"]).ok();
    first.restamp(&["wait", &shared, "-A"]).ok();
    labs.iter().for_each(|lab| assert_eq!(lab.values(web, &shared), ["2"]));

    assert_eq!(rows(first, &["history", &shared, "-A"], "items"), both);
    let history = second.restamp(&["history", &shared]).ok();
    assert!(history.starts_with("WORKLOAD") && history.lines().count() == 2, "{history}");
}
