//! Real Helm, 3 and 4.

use crate::{
    harness::{
        git::Repository,
        manifest::{deployment, referrer, rollout, source},
        process::{run, tool},
    },
    stage::lab,
};

scenarios![needs &["helm3"] => [helm_3_causes_no_rollout_beyond_its_own, helm_3_leaves_an_undo_alone], needs &["helm4"] => [helm_4_causes_no_rollout_beyond_its_own, helm_4_leaves_an_undo_alone]];

fn helm_3_causes_no_rollout_beyond_its_own() {
    life_of_a_release("helm3", &["--force"]);
}

fn helm_4_causes_no_rollout_beyond_its_own() {
    life_of_a_release("helm4", &["--force-replace", "--server-side=false"]);
}

fn helm_3_leaves_an_undo_alone() {
    leaves_an_undo_alone("helm3", &["--force"]);
}

fn helm_4_leaves_an_undo_alone() {
    leaves_an_undo_alone("helm4", &["--force-replace", "--server-side=false"]);
}

fn leaves_an_undo_alone(program: &str, forced: &[&str]) {
    let (lab, chart, web) = (lab(), Repository::new(), "deployment/web");
    let upgrade = |config: &str, flags: &[&str]| {
        chart.commit(&[
            deployment("web").pinned().reads("configmap/app"),
            source("configmap/app", &[("value", config)]),
        ]);
        let mut helm = tool(program);
        lab.plane.aim(&mut helm).args(["-n", &lab.namespace, "upgrade", "--install", "app"]);
        run(helm.arg(&chart.0).args(flags)).ok();
    };
    for config in ["good", "bad"] {
        upgrade(config, &[]);
        lab.await_all_on(web, config);
    }
    lab.kubectl(&["rollout", "undo", web]).ok();
    lab.await_all_on(web, "good");
    lab.await_rolled_back(web);
    upgrade("bad", &[]);
    upgrade("bad", forced);
    lab.expect_only(web, 2);
    assert_eq!((lab.values(web, "configmap/app"), lab.snapshots().len()), (vec!["good".to_owned(); 2], 2));
}

fn life_of_a_release(program: &str, forced: &[&str]) {
    let (lab, chart) = (lab(), Repository::new());
    let helm =
        |arguments: &[&str]| run(lab.plane.aim(&mut tool(program)).args(["-n", &lab.namespace]).args(arguments)).ok();
    let upgrade = |config: &str, image: &str, flags: &[&str]| {
        let shape = |manifest: crate::harness::manifest::Manifest| {
            manifest.reads("configmap/app").reads("secret/db").image(image)
        };
        let target = shape(deployment("ref").replicas(0));
        let followed = [shape(deployment("web")), shape(rollout("inline")), referrer("ref", &target)]
            .map(|m| m.auto().set("settle", "5s"));
        chart.commit(&[&followed[..], &[target, source("configmap/app", &[("value", config)])]].concat());
        helm(&[&["upgrade", "--install", "app", chart.0.to_str().unwrap()], flags].concat());
    };
    let expect = |rollouts| {
        lab.expect_all(&[("deployment/web", rollouts), ("rollout/inline", rollouts), ("rollout/ref", rollouts)])
    };
    lab.set("secret/db", "1");
    upgrade("1", "app:1", &[]);
    expect(0);
    lab.set("secret/db", "2");
    expect(1);

    upgrade("1", "app:1", &[]);
    expect(1);
    upgrade("2", "app:2", &[]);
    expect(2);
    upgrade("2", "app:2", forced);
    expect(2);
    helm(&["rollback", "app", "2"]);
    expect(3);
    for pod in ["deployment/web", "rollout/inline", "rollout/ref"].iter().flat_map(|workload| lab.history(workload)) {
        assert_eq!(pod.image, format!("app:{}", pod.config["configmap/app"]["value"]));
    }
}
