//! `restamp approve` for many workloads, and what `cleanup` says of changes that nobody has approved.

use serde_json::json;

use crate::{
    harness::{lab::Lab, manifest::deployment},
    stage::{lab, private},
};

scenarios![[
    it_takes_names_labels_a_source_or_all,
    a_change_that_is_settling_is_waited_for,
    cleanup_names_the_changes_that_it_discards,
]];

fn hold(lab: &Lab, name: &str) -> String {
    let source = format!("secret/{name}");
    lab.set(&source, "1");
    lab.set("secret/shared", "1");
    let manifest = deployment(name).replicas(1).auto().set("trigger", "manual").reads(&source).reads("secret/shared");
    let workload = lab.deploy(&manifest.merged(&json!({"metadata": {"labels": {"team": name}}})));
    // restamp names the changed key only if it has seen the data before.
    lab.barrier();
    lab.set(&source, "2");
    lab.await_mark(&workload, "pending", "awaiting-approval");
    workload
}

fn it_takes_names_labels_a_source_or_all() {
    let lab = lab();
    let workloads = ["a", "b", "c", "d", "e"].map(|name| hold(&lab, name));
    let approve = |arguments: &[&str]| lab.restamp(&[&["approve"], arguments].concat()).ok();
    let are_approved = || workloads.each_ref().map(|workload| u8::from(lab.mark(workload, "approved").is_some()));

    let shown = approve(&["--all", "--dry-run"]);
    assert!(shown.matches("would approve").count() == 5 && shown.contains("(secret/e changed (key value))"), "{shown}");
    assert_eq!(are_approved(), [0; 5]);
    let steps: [(&[&str], _); 5] = [
        (&["secret/shared"], [0; 5]),
        (&["deploy/a", "deploy/b"], [1, 1, 0, 0, 0]),
        (&["-l", "team=c"], [1, 1, 1, 0, 0]),
        (&["secret/d"], [1, 1, 1, 1, 0]),
        (&["--all", "--wait"], [1; 5]),
    ];
    for (arguments, expected) in steps {
        approve(arguments);
        assert_eq!(are_approved(), expected, "{arguments:?}");
    }
    assert!(approve(&["deploy/a"]).contains("is approved already"));
    lab.expect_all(&workloads.each_ref().map(|workload| (workload.as_str(), 1)));
}

fn a_change_that_is_settling_is_waited_for() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().set("trigger", "manual").set("settle", "2s").reads("secret/db"));
    lab.set("secret/db", "2");
    lab.restamp(&["approve", &web, "--wait"]).ok();
    assert_eq!(lab.values(&web, "secret/db"), ["2"; 2]);
}

fn cleanup_names_the_changes_that_it_discards() {
    let lab = private();
    let restamp = lab.start(&[]);
    hold(&lab, "web");
    lab.deploy(&deployment("calm").auto());
    drop(restamp);
    lab.uninstall();
    for (arguments, verb) in [(&["cleanup", "--dry-run"][..], "would discard"), (&["cleanup"], "discarding")] {
        let warning = format!(
            "warning: {verb} a restart of Deployment/web in {} (secret/web changed (key value), held as awaiting-approval); restart it by hand\n",
            lab.namespace
        );
        assert_eq!(lab.restamp(arguments).stderr, warning);
    }
}
