//! Pinned config under the real Argo Rollouts controller. Each scenario runs for an inline template and for a `workloadRef`.

use std::thread;

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        kubelet::CRASHING,
        lab::Lab,
        manifest::{Manifest, deployment, disruption_budget, referrer, rollout},
        rollouts::REAL,
        text, wait_for, wait_until,
    },
    pinning::{
        pinned::APP,
        undos::{create_workload_refs_in_either_order, expect_one_pinned_revision},
    },
    tools::argo_rollouts::CLUSTER,
};

scenarios![needs REAL => [
    a_canary_alone_reads_the_new_config_through_a_scale_up_and_an_abort,
    a_preview_alone_reads_the_new_config_through_a_scale_up_and_an_abort,
    a_rotation_after_an_abort_leaves_the_aborted_config_out,
    a_revert_finds_the_stable_revision_after_a_rotation_in_place,
    an_undo_leaves_an_unfinished_rotation_to_restart_at,
    it_does_so_for_a_restart_at_of_the_owner_too,
    an_aborted_source_that_is_not_pinned_still_holds_a_rotation,
    an_undo_of_a_promoted_config_goes_back_to_its_replica_set,
    aborted_config_stays_out_of_a_release_and_of_another_teams_edit,
    the_plugins_undo_goes_back_whatever_labels_the_stable_pods_have,
    a_workload_ref_has_one_pinned_revision_in_either_order,
    a_canary_that_crashes_goes_back_to_the_stable_pods_by_itself,
    an_automatic_undo_of_a_promoted_config_says_that_it_awaits_a_promotion,
]];

const WEB: &str = "rollout/web";

struct Case {
    lab: Lab,
    holder: &'static str,
}

fn each_case(scenario: impl Fn(&Case) + Sync) {
    let scenario = &scenario;
    thread::scope(|scope| {
        for holder in [WEB, "deployment/web"] {
            let run = move || scenario(&Case { lab: Lab::new(&CLUSTER.0), holder });
            thread::Builder::new().name(holder.to_owned()).spawn_scoped(scope, run).unwrap();
        }
    });
}

impl Case {
    fn deploy(&self, strategy: &Value, shape: impl Fn(Manifest) -> Manifest) {
        let lab = &self.lab;
        lab.set(APP, "good");
        lab.put("secret/db", &[("value", "1")]);
        let fill = |manifest: Manifest| shape(manifest.pinned().auto().reads(APP).reads("secret/db"));
        let target = fill(deployment("web").replicas(0));
        let mut manifest = if self.holder == WEB { fill(rollout("web")) } else { referrer("web", &target) };
        if self.holder != WEB {
            lab.create(&target);
        }
        manifest.0["spec"]["strategy"] = strategy.clone();
        lab.deploy(&manifest);
        lab.await_state(WEB, "current");
    }

    fn template(&self) -> Value {
        self.lab.get(self.holder)["spec"]["template"].take()
    }

    fn stable_pods(&self) -> Vec<String> {
        self.lab.pods_on(WEB, APP, "good")
    }

    /// Argo Rollouts can say that it has restarted before the last new pod has started.
    fn await_rotation(&self, value: &str) {
        self.lab.restamp(&["wait", "secret/db", "--timeout=90s"]).ok();
        assert!(self.lab.values(WEB, "secret/db").iter().all(|read| read == value));
        self.lab.await_values(WEB, "secret/db", &[value; 2]);
    }

    fn scale_up_and_lose_pods(&self, replicas: u32, expected: &[&str]) {
        self.lab.scale_rollout(WEB, replicas);
        self.lab.await_values(WEB, APP, expected);
        for value in ["good", "bad"].into_iter().filter(|value| expected.contains(value)) {
            self.lab.delete_pod_on(WEB, APP, value);
            self.lab.await_values(WEB, APP, expected);
        }
    }

    fn block_evictions(&self) {
        self.lab.create(&disruption_budget("all"));
        self.lab.patch("poddisruptionbudget/all/status", &json!({"status": {"observedGeneration": 1}}));
    }

    fn undo_and_let_restart_at_finish(&self, first_template: &Value) {
        let lab = &self.lab;
        lab.restamp(&["undo", WEB]).ok();
        wait_until("the hold", || lab.status(WEB)["pending"]["hold"] == "rolled-back");
        assert_eq!(&self.template(), first_template);
        lab.delete("poddisruptionbudget/all");
        // Argo Rollouts would try again only after half a minute.
        lab.patch(WEB, &json!({"metadata": {"labels": {"nudge": "1"}}}));
        lab.await_values(WEB, "secret/db", &["2"; 2]);
        lab.await_all_on(WEB, "good");
        assert_eq!(lab.revisions(WEB).len(), 2);
    }

    fn abort_and_revert(&self, first_template: &Value) {
        let (lab, aborted_template) = (&self.lab, self.template());
        lab.abort(WEB);
        lab.await_values(WEB, APP, &["good"; 4]);
        self.scale_up_and_lose_pods(5, &["good"; 5]);
        lab.await_event(WEB, "was aborted");
        assert!(lab.await_state(WEB, "failed")["reason"].to_string().contains("the stable pods keep their own config"));
        assert_eq!(self.template(), aborted_template, "nothing is written for an abort");

        // A key that nothing reads makes no difference to which revision this is.
        let pods = self.stable_pods();
        lab.put(APP, &[("value", "good"), ("unread", "new")]);
        lab.await_state(WEB, "current");
        lab.await_running(WEB);
        assert_eq!((&self.template(), self.stable_pods(), lab.evicted().len()), (first_template, pods, 0));
    }
}

fn by_key(mut manifest: Manifest) -> Manifest {
    manifest.template()["spec"]["containers"][0]["envFrom"].as_array_mut().unwrap().remove(0);
    manifest.reads_key(APP, "value")
}

fn canary(steps: &Value) -> Value {
    json!({"canary": {"maxUnavailable": 0, "steps": steps}})
}

fn a_canary_alone_reads_the_new_config_through_a_scale_up_and_an_abort() {
    each_case(|case| {
        let lab = &case.lab;
        let templates = json!([{"name": "baseline", "specRef": "stable"}, {"name": "candidate", "specRef": "canary"}]);
        case.deploy(
            &canary(
                &json!([{"experiment": {"duration": "3s", "templates": templates}}, {"setWeight": 50}, {"pause": {}}]),
            ),
            by_key,
        );
        let first = case.template();
        lab.set(APP, "bad");
        for (template, value) in [("baseline", "good"), ("candidate", "bad")] {
            let read = wait_for(&format!("the pod of the {template}"), || {
                let pod = lab.list("pod").into_iter().find(|pod| text(&pod["metadata"]["name"]).contains(template));
                pod.and_then(|pod| lab.plane.kubelet.pod(text(&pod["metadata"]["uid"]))).ok_or_else(String::new)
            });
            assert_eq!(read.config[APP]["value"], value);
        }
        lab.await_pause(WEB, 1);
        lab.await_values(WEB, APP, &["bad", "good"]);
        case.scale_up_and_lose_pods(4, &["bad", "bad", "good", "good"]);
        let mut old_pods: Vec<_> =
            serde_json::from_value::<Vec<String>>(lab.await_state(WEB, "awaiting-promotion")["oldPods"].take())
                .unwrap();
        old_pods.sort();
        assert_eq!(old_pods, case.stable_pods());
        assert!(lab.restamp(&["diff", WEB]).ok().contains("-good\n+bad"));
        case.abort_and_revert(&first);
    });
}

fn a_preview_alone_reads_the_new_config_through_a_scale_up_and_an_abort() {
    each_case(|case| {
        let lab = &case.lab;
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
        lab.create(&Manifest(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}),
        ));
        let strategy = json!({"activeService": "web", "autoPromotionEnabled": false, "abortScaleDownDelaySeconds": 1, "activeMetadata": {"labels": {"role": "active"}}});
        case.deploy(&json!({"blueGreen": strategy}), by_key);
        let first = case.template();
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        case.scale_up_and_lose_pods(4, &[["bad"; 4], ["good"; 4]].concat());
        case.abort_and_revert(&first);
    });
}

fn a_rotation_after_an_abort_leaves_the_aborted_config_out() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |manifest| {
            manifest.set("in-place", "secret/db")
        });
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        // In place it passes a canary, and an aborted one, since each pod keeps its own revision.
        lab.set("secret/db", "2");
        lab.await_values(WEB, "secret/db", &["2"; 2]);
        assert_eq!(lab.values(WEB, APP), ["bad", "good"]);
        lab.abort(WEB);
        lab.await_values(WEB, APP, &["good"; 2]);
        lab.set("secret/db", "3");
        case.await_rotation("3");
        assert_eq!(lab.values(WEB, APP), ["good"; 2]);
        lab.await_state(WEB, "failed");
        let release = json!({"spec": {"template": {"metadata": {"labels": {"release": "next"}}}}});
        let url = lab.path(&format!("{}?dryRun=All", case.holder));
        lab.plane.api.merge(&url, &release).warns("the pods keep the earlier configmap/app");

        // As a rollout, it is a canary of its own with the stable config.
        lab.annotate(case.holder, "in-place", None);
        lab.set("secret/db", "4");
        lab.await_pause(WEB, 2);
        lab.await_values(WEB, "secret/db", &["3", "4"]);
        lab.promote(WEB);
        lab.await_values(WEB, "secret/db", &["4"; 2]);
        lab.await_all_on(WEB, "good");
        lab.await_rolled_back(case.holder);
        let blames = |event: &&String| event.contains("RestartAborted") && event.contains("secret/db");
        assert_eq!(lab.events(WEB).iter().find(blames), None);
        let history = lab.restamp(&["history", WEB]).ok();
        assert!(!history.lines().any(|line| line.contains("secret/db") && line.contains("aborted")), "{history}");
    });
}

fn a_revert_finds_the_stable_revision_after_a_rotation_in_place() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |it| it.set("in-place", "secret/db"));
        let first = case.template();
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        lab.set("secret/db", "2");
        case.await_rotation("2");
        let stable = case.stable_pods();

        lab.roll(WEB, "good");
        lab.await_state(WEB, "current");
        assert_eq!((case.template(), lab.values(WEB, "secret/db")), (first, vec!["2".to_owned(); 2]));
        assert!(case.stable_pods().contains(&stable[0]));
    });
}

fn an_undo_leaves_an_unfinished_rotation_to_restart_at() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |it| it.set("in-place", "secret/db"));
        let first = case.template();
        case.block_evictions();
        await_next_second();
        lab.set("secret/db", "2");
        lab.await_event(WEB, "Restarted");
        lab.set(APP, "bad");
        wait_until("a second revision", || lab.revisions(WEB).len() == 2);
        case.undo_and_let_restart_at_finish(&first);
    });
}

fn it_does_so_for_a_restart_at_of_the_owner_too() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |it| it);
        let first = case.template();
        case.block_evictions();
        await_next_second();
        lab.set_together(&[("secret/db", "2"), (APP, "bad")]);
        lab.await_pause(WEB, 1);
        let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap();
        lab.patch(WEB, &json!({"spec": {"restartAt": now}}));
        case.undo_and_let_restart_at_finish(&first);
    });
}

fn an_aborted_source_that_is_not_pinned_still_holds_a_rotation() {
    each_case(|case| {
        let lab = &case.lab;
        lab.set("configmap/other", "good");
        let shape = |it: Manifest| it.reads("configmap/other").set("pin", APP);
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), shape);
        let first = case.template();
        lab.set_together(&[(APP, "bad"), ("configmap/other", "bad")]);
        lab.await_pause(WEB, 1);
        lab.abort(WEB);
        lab.set("secret/db", "2");
        lab.await_mark(case.holder, "pending", "aborted: new pods would also get the value of");

        // With all of it reverted, the stable revision has what it takes, but for any stray.
        lab.set_together(&[("secret/db", "1"), (APP, "good"), ("configmap/other", "good")]);
        lab.restamp(&["wait", WEB, "--timeout=90s"]).ok();
        assert_eq!((case.template(), lab.values(WEB, "configmap/other")), (first, vec!["good".to_owned(); 2]));
    });
}

fn an_undo_of_a_promoted_config_goes_back_to_its_replica_set() {
    each_case(|case| {
        let lab = &case.lab;
        let mut strategy = canary(&json!([{"setWeight": 50}, {"pause": {}}]));
        strategy["canary"]["stableMetadata"] = json!({"labels": {"role": "stable"}});
        case.deploy(&strategy, |manifest| manifest);
        let first = case.template();
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        lab.promote(WEB);
        lab.await_all_on(WEB, "bad");

        assert!(lab.restamp(&["undo", WEB, "--wait"]).ok().contains("the old config is in a canary; promote it"));
        assert_eq!(case.template(), first, "it is spelled as it was, so a GitOps tool finds no diff");
        lab.promote(WEB);
        lab.await_all_on(WEB, "good");
        wait_until("the hold", || lab.status(WEB)["pending"]["hold"] == "rolled-back");
        assert_eq!(lab.revisions(WEB).len(), 2);
    });
}

fn aborted_config_stays_out_of_a_release_and_of_another_teams_edit() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |manifest| manifest);
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        lab.abort(WEB);
        lab.await_values(WEB, APP, &["good"; 2]);
        let before = lab.history(WEB).len();

        lab.put(APP, &[("value", "bad"), ("theirs", "1")]);
        lab.await_mark(case.holder, "pending", "revert or fix key value of configmap/app");
        let image = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "app:2"}]);
        lab.plane.api.send("PATCH", &lab.path(case.holder), "application/json-patch+json", &image).ok();
        lab.await_pause(WEB, 2);
        lab.promote(WEB);
        lab.await_all_on(WEB, "good");
        assert_eq!(lab.started_on(WEB, before), ["good"]);

        lab.put(APP, &[("value", "fixed"), ("theirs", "1")]);
        lab.await_values(WEB, APP, &["fixed", "good"]);
    });
}

fn the_plugins_undo_goes_back_whatever_labels_the_stable_pods_have() {
    each_case(|case| {
        let lab = &case.lab;
        let mut strategy = canary(&json!([{"setWeight": 50}, {"pause": {}}]));
        strategy["canary"]["stableMetadata"] = json!({"labels": {"role": "stable"}});
        case.deploy(&strategy, |manifest| manifest);
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        let before = lab.history(WEB).len();

        // What `kubectl argo rollouts undo` sends.
        let is_stable = |set: &Value| set["spec"]["template"]["metadata"]["labels"]["role"] == "stable";
        let mut template = lab.revisions(WEB).into_iter().find(is_stable).unwrap()["spec"]["template"].take();
        template["metadata"]["labels"].as_object_mut().unwrap().remove("rollouts-pod-template-hash");
        let patch = json!([{"op": "replace", "path": "/spec/template", "value": template}]);
        let url = lab.path(&format!("{}?fieldManager=kubectl-argo-rollouts", case.holder));
        lab.plane.api.send("PATCH", &url, "application/json-patch+json", &patch).ok();
        lab.await_all_on(WEB, "good");
        lab.await_rolled_back(case.holder);
        assert!(!lab.started_on(WEB, before).contains(&"bad".to_owned()) && lab.revisions(WEB).len() == 2);
    });
}

fn a_workload_ref_has_one_pinned_revision_in_either_order() {
    let lab = Lab::new(&CLUSTER.0);
    lab.set(APP, "good");
    let strategy = canary(&json!([{"setWeight": 50}, {"pause": {}}]));
    expect_one_pinned_revision(&lab, &create_workload_refs_in_either_order(&lab, &strategy));
}

fn a_canary_that_crashes_goes_back_to_the_stable_pods_by_itself() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |manifest| manifest);
        let (template, pods) = (case.template(), case.stable_pods());
        lab.set(APP, CRASHING);
        lab.await_undo(WEB);
        assert!(lab.await_event(WEB, "Warning RolledBack").contains("after configmap/app changed (key value)"));
        assert_eq!((case.template(), lab.revisions(WEB).len()), (template, 2));
        assert!(case.stable_pods().iter().any(|pod| pods.contains(pod)), "the stable pods were all replaced");
        lab.set(APP, "good");
        lab.await_label(WEB, "");
        assert_eq!(lab.rollouts(WEB), 2);
    });
}

fn an_automatic_undo_of_a_promoted_config_says_that_it_awaits_a_promotion() {
    each_case(|case| {
        let lab = &case.lab;
        case.deploy(&canary(&json!([{"setWeight": 50}, {"pause": {}}])), |manifest| manifest);
        lab.set(APP, "bad");
        lab.await_pause(WEB, 1);
        lab.await_label(WEB, "awaiting-promotion");
        lab.promote(WEB);
        lab.await_all_on(WEB, "bad");
        let pod = lab.pods_on(WEB, APP, "bad").remove(0);
        (0..2).for_each(|_| lab.restart_containers(&pod));
        lab.crash_containers(&pod);
        lab.await_event(WEB, "Warning RestartWaiting: the undo of configmap/app awaits a promotion");
        lab.await_pause(WEB, 2);
        lab.promote(WEB);
        lab.await_all_on(WEB, "good");
    });
}
