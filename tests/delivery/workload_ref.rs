//! Rollouts with a `workloadRef`, and the trigger `restart-at`, with the stand-in controller.

use serde_json::{Value, json};

use crate::{
    harness::{
        lab::Lab,
        manifest::{Manifest, deployment, pod_template, referrer, replica_set, rollout},
        wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    every_kind_of_target_is_stamped_and_the_rollout_is_not,
    the_opt_in_may_be_on_either_object_and_either_may_come_first,
    a_release_through_the_target_is_one_rollout,
    rollouts_that_share_a_target_add_up_their_sources_and_holds,
    the_links_follow_the_reference,
    switching_to_a_workload_ref_takes_the_stamp_off_the_rollout,
    restart_at_replaces_pods_with_no_new_revision,
    restart_at_needs_agreement_and_an_empty_target,
    restart_at_warns_of_a_single_replica,
    a_revert_after_restart_at_still_rolls,
    a_crash_in_the_middle_of_restart_at_neither_repeats_nor_loses_it,
]];

fn target(name: &str) -> Manifest {
    deployment(name).replicas(0).reads("secret/db")
}

/// Creates a target and its Rollout, and waits until restamp has linked the two.
fn deploy_pair(lab: &Lab, target: &Manifest, rollout: &Manifest) -> String {
    lab.create(target);
    let rollout = lab.deploy(rollout);
    lab.await_mark(&target.id(), "rollouts", rollout.trim_start_matches("rollout/"));
    rollout
}

fn every_kind_of_target_is_stamped_and_the_rollout_is_not() {
    let lab = lab();
    lab.set("secret/db", "1");
    let targets = [target("a"), replica_set("b").reads("secret/db"), pod_template("c").reads("secret/db")];
    let rollouts = [0, 1, 2].map(|n| deploy_pair(&lab, &targets[n], &referrer(&format!("r{n}"), &targets[n]).auto()));
    lab.expect_all(&rollouts.each_ref().map(|rollout| (rollout.as_str(), 0)));

    lab.set("secret/db", "2");
    lab.expect_all(&rollouts.each_ref().map(|rollout| (rollout.as_str(), 1)));
    for ((target, rollout), reference) in
        targets.iter().zip(&rollouts).zip(["Deployment/a", "ReplicaSet/b", "PodTemplate/c"])
    {
        lab.replace(target);
        assert!(lab.stamp(&target.id()).is_some());
        assert_eq!(lab.get(rollout)["spec"]["template"], Value::Null);
        assert_eq!(lab.mark(rollout, "workload-ref").as_deref(), Some(reference));
        lab.await_event(rollout, "Restarted: secret/db changed");
    }
    lab.expect_all(&rollouts.each_ref().map(|rollout| (rollout.as_str(), 1)));
    assert_eq!(lab.get("deployment/a")["spec"]["replicas"], 0);
}

fn the_opt_in_may_be_on_either_object_and_either_may_come_first() {
    let lab = lab();
    lab.set("secret/db", "1");
    let mut rollouts = Vec::new();
    for (place, rollout_first) in
        ["rollout", "target", "both"].into_iter().flat_map(|place| [(place, true), (place, false)])
    {
        let name = format!("{place}-{rollout_first}");
        let target = if place == "rollout" { target(&name) } else { target(&name).auto() };
        let rollout = if place == "target" { referrer(&name, &target) } else { referrer(&name, &target).auto() };
        for manifest in if rollout_first { [&rollout, &target] } else { [&target, &rollout] } {
            lab.create(manifest);
        }
        lab.await_mark(&target.id(), "rollouts", &name);
        lab.await_mark(&rollout.id(), "workload-ref", &name);
        rollouts.push(rollout.id());
    }
    let expect = |count| lab.expect_all(&rollouts.iter().map(|rollout| (rollout.as_str(), count)).collect::<Vec<_>>());
    expect(0);
    lab.set("secret/db", "2");
    expect(1);
}

fn a_release_through_the_target_is_one_rollout() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = deploy_pair(&lab, &target("web"), &referrer("web", &target("web")).auto().set("settle", "1m"));
    lab.set("secret/db", "2");
    lab.replace(&target("web").image("app:2"));
    lab.annotate(&web, "settle", None);
    lab.expect(&web, 1);
}

fn rollouts_that_share_a_target_add_up_their_sources_and_holds() {
    let lab = lab();
    lab.set("secret/db", "1");
    lab.set("secret/token", "1");
    let shared = target("shared");
    let one = deploy_pair(&lab, &shared, &referrer("one", &shared).auto().set("ignore", "secret/token"));
    let two = lab.deploy(&referrer("two", &shared).set("sources", "secret/token"));
    assert_eq!(lab.await_mark(&shared.id(), "rollouts", "two"), "one,two");

    lab.set("secret/token", "2");
    lab.expect_all(&[(&one, 1), (&two, 1)]);

    lab.annotate(&two, "trigger", "manual");
    lab.barrier();
    lab.set("secret/db", "2");
    let pending = lab.await_mark(&shared.id(), "pending", "awaiting-approval");
    lab.expect_only(&one, 1);
    lab.annotate(&two, "approved", pending.as_str());
    lab.expect_all(&[(&one, 2), (&two, 2)]);
}

fn the_links_follow_the_reference() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = deploy_pair(&lab, &target("old"), &referrer("web", &target("old")).auto());
    lab.create(&target("new"));

    let moved = lab.replace(&referrer("web", &target("new")).auto()).body;
    assert_eq!(moved["metadata"]["annotations"]["restamp.dev/workload-ref"], "Deployment/new");
    lab.await_mark("deployment/new", "rollouts", "web");
    lab.await_no_mark("deployment/old", "rollouts");
    assert_eq!(lab.mark("deployment/old", "applied"), None);

    lab.delete(&web);
    lab.await_no_mark("deployment/new", "rollouts");
}

fn switching_to_a_workload_ref_takes_the_stamp_off_the_rollout() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&rollout("web").auto().reads("secret/db"));
    lab.create(&target("web"));
    let reference = referrer("web", &target("web")).0["spec"]["workloadRef"].clone();
    lab.patch(
        &web,
        &json!({"spec": {"workloadRef": reference, "template": {"spec": null, "metadata": {"labels": null}}}}),
    );
    assert_eq!((lab.stamp(&web), lab.mark(&web, "applied")), (None, None));

    lab.await_mark("deployment/web", "applied", "");
    lab.expect(&web, 1);
    lab.set("secret/db", "2");
    lab.expect(&web, 2);
}

fn restart_at_replaces_pods_with_no_new_revision() {
    let lab = lab();
    lab.set("secret/db", "1");
    let manifests = [rollout("inline").reads("secret/db"), referrer("ref", &target("ref"))]
        .map(|m| m.auto().set("trigger", "restart-at"));
    let rollouts = [lab.deploy(&manifests[0]), deploy_pair(&lab, &target("ref"), &manifests[1])];

    for (value, pods) in [("2", 4), ("3", 6)] {
        lab.set("secret/db", value);
        lab.expect_all(&[(&rollouts[0], 0), (&rollouts[1], 0)]);
        for (rollout, manifest) in rollouts.iter().zip(&manifests) {
            assert_eq!(lab.history(rollout).len(), pods);
            lab.await_no_mark(rollout, "replacing");
            let restart_at = lab.get(rollout)["spec"]["restartAt"].clone();
            assert_eq!(lab.replace(manifest).body["spec"]["restartAt"], restart_at);
            lab.await_event(rollout, "replacing the pods in place");
        }
    }
}

fn restart_at_needs_agreement_and_an_empty_target() {
    let lab = lab();
    lab.set("secret/db", "1");
    let shared = target("shared").replicas(1);
    let one = deploy_pair(&lab, &shared, &referrer("one", &shared).auto().set("trigger", "restart-at"));
    let two = lab.deploy(&referrer("two", &shared));
    let plain = lab.deploy(&deployment("plain").auto().set("trigger", "restart-at").reads("secret/db"));
    lab.await_mark(&shared.id(), "rollouts", "two");

    lab.set("secret/db", "2");
    lab.await_mark(&plain, "pending", "restart-at is for Argo Rollouts");
    lab.await_event(&one, "needs every Rollout that refers to Deployment/shared to agree");
    lab.annotate(&two, "trigger", "restart-at");
    lab.await_event(&one, "would miss the pods of Deployment/shared itself");
    assert_eq!(lab.values(&one, "secret/db"), ["1", "1"]);
    lab.patch(&shared.id(), &json!({"spec": {"replicas": 0}}));
    lab.expect_all(&[(&one, 0), (&two, 0)]);
}

fn restart_at_warns_of_a_single_replica() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&rollout("web").replicas(1).auto().set("trigger", "restart-at").reads("secret/db"));
    lab.set("secret/db", "2");
    lab.await_event(&web, "Warning SingleReplica");
    lab.expect(&web, 0);
}

fn a_revert_after_restart_at_still_rolls() {
    let lab = lab();
    lab.set("secret/db", "1");
    let web = lab.deploy(&rollout("web").auto().set("trigger", "restart-at").reads("secret/db"));
    lab.set("secret/db", "2");
    lab.expect(&web, 0);
    // The template still carries the stamp of the first value.
    lab.annotate(&web, "trigger", None);
    lab.set("secret/db", "1");
    lab.expect(&web, 1);
}

fn a_crash_in_the_middle_of_restart_at_neither_repeats_nor_loses_it() {
    let lab = private();
    let mut restamp = lab.start(&[]);
    let [kept, reverted] = ["kept", "reverted"].map(|name| {
        lab.set(&format!("secret/{name}"), "1");
        let target = deployment(name).replicas(0).reads(&format!("secret/{name}"));
        deploy_pair(&lab, &target, &referrer(name, &target).auto().set("trigger", "restart-at"))
    });
    lab.expect_all(&[(&kept, 0), (&reverted, 0)]);

    // The first patch goes to the Rollout. With the second refused, restamp is caught between the two.
    let role = lab.path("clusterrole/restamp");
    let rules = lab.plane.api.get(&role).ok().body["rules"].clone();
    let mut narrowed = rules.clone();
    for rule in
        narrowed.as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"].to_string().contains("deployments"))
    {
        rule["verbs"] = json!(["get", "list", "watch"]);
    }
    lab.plane.api.merge(&role, &json!({"rules": narrowed})).ok();
    wait_until("the right to go", || {
        lab.kubectl(&["auth", "can-i", "patch", "deployments", "--as=system:serviceaccount:restamp-system:restamp"])
            .code
            == Some(1)
    });
    for rollout in [&kept, &reverted] {
        lab.set(&rollout.replace("rollout", "secret"), "2");
        wait_until("the pods to be replaced", || lab.history(rollout).len() == 4);
        assert!(lab.mark(rollout, "replacing").is_some());
    }
    restamp.process.kill();
    lab.set("secret/reverted", "1");
    lab.plane.api.merge(&role, &json!({"rules": rules})).ok();

    let _restamp = lab.start(&[]);
    lab.expect_all(&[(&kept, 0), (&reverted, 0)]);
    lab.await_no_mark(&kept, "replacing");
    assert_eq!((lab.history(&kept).len(), lab.history(&reverted).len()), (4, 6));
}
