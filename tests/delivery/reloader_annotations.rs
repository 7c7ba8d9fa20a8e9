//! Manifests that were written for Reloader, through the real registration. The rules one by one
//! are unit tests of the policy.

use crate::{
    harness::manifest::{deployment, referrer, source, stateful_set},
    stage::lab,
};

scenarios![[each_mode_follows_what_it_would_under_reloader, a_workload_ref_rollout_restarts_under_either_strategy]];

fn each_mode_follows_what_it_would_under_reloader() {
    let lab = lab();
    let write = |value| {
        lab.set("secret/db", value);
        lab.apply(&source("configmap/marked", &[("value", value)]).with("reloader.stakater.com/match", "true"));
        lab.apply(&source("configmap/hidden", &[("value", value)]).with("reloader.stakater.com/ignore", "true"));
    };
    write("1");
    let (auto, search) = ("reloader.stakater.com/auto", "reloader.stakater.com/search");
    let cases = [
        (deployment("auto").with(auto, "true").reads("secret/db"), 1),
        (stateful_set("on-template").on_template(auto, "T").reads("secret/db"), 1),
        (deployment("pattern").with("secret.reloader.stakater.com/reload", "other, d."), 1),
        (deployment("search").with(search, "true").reads("configmap/marked"), 1),
        (deployment("unmarked").with(search, "true").reads("secret/db"), 0),
        (deployment("other-type").with("configmap.reloader.stakater.com/auto", "true").reads("secret/db"), 0),
        (deployment("hidden").with(auto, "true").reads("configmap/hidden"), 0),
        (
            deployment("excluded")
                .with(auto, "true")
                .with("secrets.exclude.reloader.stakater.com/reload", "db")
                .reads("secret/db"),
            0,
        ),
    ];
    for (manifest, _) in &cases {
        lab.deploy(&manifest.clone().set("settle", "1s"));
    }
    lab.barrier();
    write("2");
    let ids = cases.each_ref().map(|(manifest, _)| manifest.id());
    lab.expect_all(&[(&ids[0], 1), (&ids[1], 1), (&ids[2], 1), (&ids[3], 1)]);
    assert_eq!(ids.map(|id| lab.rollouts(&id)), cases.map(|(_, rollouts)| rollouts));
}

fn a_workload_ref_rollout_restarts_under_either_strategy() {
    let lab = lab();
    lab.set("secret/db", "1");
    let [rolled, restarted] = ["rollout", "restart"].map(|strategy| {
        let target = deployment(strategy).replicas(0).reads("secret/db");
        lab.create(&target);
        let rollout = referrer(strategy, &target).with("reloader.stakater.com/auto", "true");
        let rollout = lab.deploy(&rollout.with("reloader.stakater.com/rollout-strategy", strategy));
        lab.await_mark(&target.id(), "applied", "");
        rollout
    });
    lab.set("secret/db", "2");
    lab.expect_all(&[(&rolled, 1), (&restarted, 0)]);
}
