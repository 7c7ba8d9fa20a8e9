//! The real Argo Rollouts controller. Each scenario runs for an inline template and for a
//! `workloadRef`, under both triggers.

use std::{
    sync::{Arc, LazyLock},
    thread,
};

use serde_json::{Value, json};

use crate::harness::{
    control_plane::ControlPlane,
    kubelet::{BROKEN, CRASHING, READY_AFTER},
    lab::Lab,
    manifest::{Manifest, deployment, referrer, rollout},
    process::Process,
    restamp::{APART, Restamp, give_admissions_time},
    rollouts::{self, REAL},
    wait_until,
};

scenarios![needs REAL => [
    a_canary_with_an_experiment_step_rolls_once,
    a_blue_green_rolls_for_a_named_secret_and_awaits_promotion,
    a_change_mid_canary_while_scaling_ends_on_current_config,
    reverting_the_config_is_a_fast_rollback,
    an_aborted_release_stays_aborted_unless_it_was_config_alone,
    orphaned_pods_are_taken_over_as_they_run,
    two_canaries_that_crash_halt_a_shared_change,
]];

const REPLICAS: u32 = 4;
const WEB: &str = "rollout/web";

pub static CLUSTER: LazyLock<(Arc<ControlPlane>, Process, Restamp)> = LazyLock::new(|| {
    let plane = Arc::new(ControlPlane::start());
    let (controller, restamp) = (rollouts::start_real(&plane), Restamp::start(&plane, &[APART]));
    give_admissions_time(&plane);
    (plane, controller, restamp)
});

struct Case {
    lab: Lab,
    by_reference: bool,
    in_place: bool,
}

fn each_case(triggers: &[bool], scenario: impl Fn(&Case) + Sync) {
    let scenario = &scenario;
    thread::scope(|scope| {
        for (&in_place, by_reference) in triggers.iter().flat_map(|trigger| [(trigger, false), (trigger, true)]) {
            let named = thread::Builder::new().name(format!("by_reference={by_reference} in_place={in_place}"));
            named
                .spawn_scoped(scope, move || scenario(&Case { lab: Lab::new(&CLUSTER.0), by_reference, in_place }))
                .unwrap();
        }
    });
}

impl Case {
    /// The opt-in is on the Rollout alone. The template is spelled as the controller will not.
    fn deploy(&self, strategy: &Value) {
        let lab = &self.lab;
        lab.set("secret/db", "1");
        lab.set("secret/token", "1");
        let fill = |manifest: Manifest| {
            let spelling = json!({"resources": {"limits": {"cpu": "0.5", "memory": "1024Mi"}}, "stdin": false});
            manifest.reads("secret/db").container(&spelling).on_template(READY_AFTER, "1")
        };
        let target = fill(deployment("web").replicas(0));
        let manifest = if self.by_reference { referrer("web", &target) } else { fill(rollout("web")) };
        if self.by_reference {
            lab.create(&target);
        }
        let mut manifest = manifest.replicas(REPLICAS).auto().set("sources", "secret/token");
        manifest.0["spec"]["strategy"] = strategy.clone();
        lab.deploy(&manifest.set("trigger", if self.in_place { "restart-at" } else { "rollout" }));
        lab.await_mark(self.holder(), "applied", "secret/token");
        lab.expect(WEB, 0);
    }

    fn holder(&self) -> &'static str {
        if self.by_reference { "deployment/web" } else { WEB }
    }

    fn set_image(&self, image: &str) {
        let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]);
        self.lab.plane.api.send("PATCH", &self.lab.path(self.holder()), "application/json-patch+json", &patch).ok();
    }

    /// What the strategies here allow: a surge loses no pod, and a restart evicts one at a time.
    fn floor(&self) -> usize {
        REPLICAS as usize - usize::from(self.in_place)
    }

    fn status(&self) -> Value {
        self.lab.get(WEB)["status"].clone()
    }
}

fn canary(steps: &Value) -> Value {
    json!({"canary": {"maxUnavailable": 0, "maxSurge": 1, "steps": steps}})
}

fn a_canary_with_an_experiment_step_rolls_once() {
    each_case(&[false, true], |case| {
        let experiment =
            json!({"experiment": {"duration": "2s", "templates": [{"name": "baseline", "specRef": "stable"}]}});
        case.deploy(&canary(&json!([{"setWeight": 25}, experiment, {"pause": {"duration": "1s"}}])));
        let fewest = case.lab.fewest_ready(|| {
            case.lab.set("secret/db", "2");
            case.lab.expect(WEB, (!case.in_place).into());
        });
        assert!(fewest >= case.floor(), "only {fewest} pods were ready");
        assert_eq!(case.lab.list("experiment").len(), usize::from(!case.in_place));
        assert_eq!(case.lab.history(WEB).len(), 2 * REPLICAS as usize + usize::from(!case.in_place));
        if case.by_reference {
            assert_eq!(case.lab.get("deployment/web")["spec"]["replicas"], 0);
        }
    });
}

fn a_blue_green_rolls_for_a_named_secret_and_awaits_promotion() {
    each_case(&[false, true], |case| {
        let lab = &case.lab;
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}], "clusterIP": "None"});
        lab.create(&Manifest(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}),
        ));
        case.deploy(
            &json!({"blueGreen": {"activeService": "web", "autoPromotionEnabled": false, "scaleDownDelaySeconds": 1}}),
        );
        let active = || lab.get("service/web")["spec"]["selector"].clone();
        let before = active();

        let fewest = case.lab.fewest_ready(|| {
            lab.set("secret/token", "2");
            if !case.in_place {
                case.lab.await_pause(WEB, 1);
                assert_eq!(active(), before);
                wait_until("the metric", || {
                    CLUSTER.2.metric(r#"restamp_workloads{state="awaiting-promotion"}"#) >= 1.0
                });
                case.lab.promote(WEB);
            }
            wait_until("every pod to have the new token", || {
                lab.values(WEB, "secret/token") == ["2"; REPLICAS as usize]
            });
            lab.expect(WEB, (!case.in_place).into());
        });
        assert!(fewest >= case.floor(), "only {fewest} pods were ready");
        assert_eq!(active() == before, case.in_place);
    });
}

fn a_change_mid_canary_while_scaling_ends_on_current_config() {
    each_case(&[false, true], |case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])));
        let fewest = case.lab.fewest_ready(|| {
            case.set_image("app:2");
            case.lab.await_pause(WEB, 1);
            lab.patch("rollout/web/scale", &json!({"spec": {"replicas": 5}}));
            lab.set("secret/db", "2");
            lab.patch("rollout/web/scale", &json!({"spec": {"replicas": 6}}));
            if case.in_place {
                wait_until("stable and canary pods to be replaced", || lab.values(WEB, "secret/db") == ["2"; 6]);
            }
            let rollouts = if case.in_place { 1 } else { 2 };
            case.lab.await_pause(WEB, rollouts);
            assert_eq!(case.status()["currentStepIndex"], 1);
            case.lab.promote(WEB);
            lab.expect(WEB, rollouts);
        });
        assert!(fewest >= case.floor(), "only {fewest} pods were ready");
        assert!(lab.pods(WEB).iter().all(|pod| pod["spec"]["containers"][0]["image"] == "app:2"));
    });
}

fn reverting_the_config_is_a_fast_rollback() {
    each_case(&[false], |case| {
        case.deploy(&canary(&json!([{"setWeight": 25}, {"pause": {}}])));
        let stable = case.status()["stableRS"].clone();
        case.lab.set("secret/db", "2");
        case.lab.await_pause(WEB, 1);
        case.lab.set("secret/db", "1");
        case.lab.expect(WEB, 2);
        assert_eq!(case.status()["stableRS"], stable);
    });
}

fn an_aborted_release_stays_aborted_unless_it_was_config_alone() {
    each_case(&[false], |case| {
        let lab = &case.lab;
        let mut strategy = canary(&json!([{"setWeight": 25}, {"pause": {}}]));
        json_patch::merge(
            &mut strategy,
            &json!({"canary": {
                "canaryMetadata": {"labels": {"role": "canary"}}, "stableMetadata": {"labels": {"role": "stable"}},
                "antiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": {"weight": 1}},
            }}),
        );
        case.deploy(&strategy);
        let abort = |rollouts| {
            wait_until("the new revision", || {
                lab.rollouts(WEB) == rollouts && case.status()["currentPodHash"] != case.status()["stableRS"]
            });
            lab.abort(WEB);
        };
        lab.set("secret/db", BROKEN);
        abort(1);
        lab.set("secret/db", "2");
        case.lab.await_pause(WEB, 2);
        case.lab.promote(WEB);
        lab.expect(WEB, 2);

        case.set_image("app:bad");
        case.lab.await_pause(WEB, 3);
        abort(3);
        lab.set("secret/db", "3");
        lab.await_mark(case.holder(), "pending", "aborted: a restart would start the aborted release");
        lab.expect_only(WEB, 3);
        assert_eq!(case.status()["abort"], true);
    });
}

fn orphaned_pods_are_taken_over_as_they_run() {
    let (lab, manifest) = (Lab::new(&CLUSTER.0), rollout("web").reads("secret/db"));
    lab.set("secret/db", "1");
    let pods = lab.pod_uids(&lab.deploy(&manifest));
    lab.kubectl(&["delete", WEB, "--cascade=orphan"]).ok();
    lab.create(&manifest.auto()).warns("left the orphaned pods running");
    lab.expect(WEB, 0);
    assert_eq!(lab.pod_uids(WEB), pods);
    lab.set("secret/db", "2");
    lab.expect(WEB, 1);
}

fn two_canaries_that_crash_halt_a_shared_change() {
    const SHARED: &str = "configmap/shared";
    let lab = Lab::new(&CLUSTER.0);
    lab.set(SHARED, "good");
    let canary = json!({"strategy": {"canary": {"steps": [{"setWeight": 50}, {"pause": {}}]}}});
    let deploy = |n: usize| {
        let name = format!("app-{n}");
        let target = deployment(&name).replicas(0).pinned().reads(SHARED);
        let by_reference = n.is_multiple_of(2).then(|| lab.create(&target));
        let manifest = by_reference.map_or_else(|| rollout(&name).pinned().reads(SHARED), |_| referrer(&name, &target));
        lab.deploy(&manifest.replicas(2).spec(&canary))
    };
    let workloads: Vec<_> = (0..5).map(deploy).collect();
    for what in &workloads {
        wait_until("its status", || lab.get(what)["status"]["phase"] == "Healthy");
    }
    lab.barrier();

    lab.set(SHARED, CRASHING);
    wait_until("a halt", || lab.list("rollout?labelSelector=restamp.dev/state=halted").len() == 3);
    workloads.iter().for_each(|what| lab.await_values(what, SHARED, &["good"; 2]));
    let was_hit = |what: &&String| lab.history(what).iter().any(|pod| pod.config[SHARED]["value"] == CRASHING);
    assert_eq!(workloads.iter().filter(was_hit).count(), 2);
}
