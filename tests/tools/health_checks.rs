//! The health checks that `restamp gitops` prints, over one table of states. Argo CD's are run by Argo CD, and must
//! agree with its own. Flux's are run by the API server's CEL, and must give the verdicts of kstatus.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    harness::{
        documents, items,
        lab::Lab,
        manifest::{Manifest, daemon_set, deployment, stateful_set},
        process::{run, scratch, tool},
        restamp, text, wait_until,
    },
    stage::lab,
};

scenarios![
    [flux_agrees_with_kstatus_but_for_trouble, a_flag_for_another_tool_is_refused],
    needs &["argocd"] => [argo_cd_agrees_with_its_own_checks_but_for_trouble],
];

const TROUBLES: [&str; 4] = ["failed", "stuck", "rolled-back", "halted"];

fn at_rest() -> [Manifest; 3] {
    let replicas = json!({"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2});
    let stateful = json!({"currentReplicas": 2, "currentRevision": "a", "updateRevision": "a"});
    let nodes = json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2, "numberReady": 2});
    let web = deployment("web").spec(&json!({"progressDeadlineSeconds": 600})).status(&replicas);
    [
        web.progressing("NewReplicaSetAvailable"),
        stateful_set("db").status(&replicas).status(&stateful).partition(0),
        daemon_set("agent").status(&nodes),
    ]
    .map(|it| it.merged(&json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 2}})))
}

/// Each with what kstatus says of it.
fn untroubled() -> Vec<(Manifest, &'static str)> {
    let [web, db, agent] = at_rest();
    let with = |workload: &Manifest, status| workload.clone().status(&status);
    let new = |workload: &Manifest| with(workload, Value::Null).status(&json!({}));
    let updating = with(&db, json!({"updatedReplicas": 1, "currentReplicas": 1, "updateRevision": "b"}));
    let behind = with(&agent, json!({"updatedNumberScheduled": null}));
    let on_delete = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}});
    vec![
        (web.clone().labelled("held"), "current"),
        (new(&web), "waiting"),
        (web.clone().spec(&json!({"paused": true})), "current"),
        (with(&web, json!({"observedGeneration": 1})).progressing("ProgressDeadlineExceeded"), "waiting"),
        (web.clone().progressing("ProgressDeadlineExceeded"), "failed"),
        (web.clone().progressing("ReplicaSetUpdated"), "waiting"),
        (web.clone().replicas(3), "waiting"),
        (with(&web, json!({"replicas": 3})).labelled("rolling"), "waiting"),
        (with(&web, json!({"availableReplicas": null})), "waiting"),
        (
            new(&web).replicas(0).status(&json!({"observedGeneration": 2})).progressing("NewReplicaSetAvailable"),
            "current",
        ),
        (db.clone().labelled("settling"), "current"),
        (new(&db), "waiting"),
        (with(&db, json!({"readyReplicas": 1})), "waiting"),
        (updating.clone(), "waiting"),
        (updating.clone().partition(1), "current"),
        (updating.clone().spec(&on_delete), "current"),
        (updating.spec(&json!({"updateStrategy": {"rollingUpdate": null}})), "waiting"),
        (db.merged(&json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}})), "waiting"),
        (agent.clone(), "current"),
        (new(&agent), "waiting"),
        (with(&agent, json!({"numberAvailable": 1})), "waiting"),
        (behind.clone(), "waiting"),
        (behind.spec(&on_delete), "waiting"),
    ]
}

/// Every trouble and every kind, with pods that look well.
fn troubled() -> impl Iterator<Item = Manifest> {
    TROUBLES.into_iter().zip(at_rest().into_iter().cycle()).map(|(state, workload)| workload.labelled(state))
}

impl Manifest {
    fn status(self, changes: &Value) -> Self {
        self.merged(&json!({"status": changes}))
    }

    fn progressing(self, reason: &str) -> Self {
        let status = if reason == "ProgressDeadlineExceeded" { "False" } else { "True" };
        let progressing = json!({"type": "Progressing", "status": status, "reason": reason});
        self.status(&json!({"conditions": [{"type": "Available", "status": "True"}, progressing]}))
    }

    fn partition(self, partition: u32) -> Self {
        self.spec(&json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": partition}}}))
    }

    fn labelled(self, state: &str) -> Self {
        self.merged(&json!({"metadata": {"namespace": "shop", "labels": {"restamp.dev/state": state}}}))
    }
}

fn gitops_with_no_cluster(arguments: &[&str]) -> Command {
    let mut command = Command::new(restamp::binary());
    command.arg("gitops").args(arguments).env("KUBECONFIG", scratch("nothing").join("config"));
    command
}

fn a_flag_for_another_tool_is_refused() {
    run(&mut gitops_with_no_cluster(&["flux", "--health"])).fails_with(&["only for argocd"]);
    run(&mut gitops_with_no_cluster(&["argocd", "--baked"])).fails_with(&["only for helm"]);
    run(&mut gitops_with_no_cluster(&["helm", "deploy/web"])).fails_with(&["name no workload"]);
    run(&mut gitops_with_no_cluster(&["helm"])).fails_with(&["give it with --image"]);
}

fn argo_cd_agrees_with_its_own_checks_but_for_trouble() {
    let directory = scratch("health");
    let write = |name: &str, manifest: &Manifest| {
        fs::write(directory.join(name), manifest.0.to_string()).unwrap();
        directory.join(name)
    };
    let patch = documents(&run(&mut gitops_with_no_cluster(&["argocd", "--health"])).ok()).remove(0);
    let settings = Manifest(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}}));
    let (built_in, printed) = (write("built-in.json", &settings), write("printed.json", &settings.merged(&patch)));
    let health = |workload: &Manifest, settings: &Path| {
        let mut argocd = tool("argocd");
        argocd.args(["admin", "settings", "resource-overrides", "health"]).arg(write("workload.json", workload));
        let output = run(argocd.arg("--argocd-cm-path").arg(settings)).ok();
        ["STATUS: ", "MESSAGE: "].map(|it| output.lines().find_map(|line| line.strip_prefix(it)).unwrap().to_owned())
    };
    for (workload, _) in untroubled() {
        assert_eq!(health(&workload, &printed)[0], health(&workload, &built_in)[0], "{workload:?}");
    }
    for workload in troubled() {
        let [status, message] = health(&workload, &printed);
        let advice = format!("restamp explain {} -n shop", workload.id());
        assert!(status == "Degraded" && message.to_lowercase().ends_with(&advice), "{status}: {message}");
    }
}

fn flux_agrees_with_kstatus_but_for_trouble() {
    let lab = lab();
    lab.create(&deployment("plain").replicas(0).auto());
    lab.create(&deployment("charted").replicas(0).auto().with("meta.helm.sh/release-name", "app"));
    let printed = documents(&lab.restamp(&["gitops", "flux"]).ok());
    assert_eq!((printed.len(), &printed[0]), (3, &json!({})), "the first patch is only what a trigger needs");
    for (patch, (owner, on_trouble)) in
        printed[1..].iter().zip([("Kustomization", "failed"), ("HelmRelease", "waiting")])
    {
        let verdict = evaluator(&lab, owner, patch);
        for (workload, expected) in untroubled().into_iter().chain(troubled().map(|it| (it, on_trouble))) {
            assert_eq!(verdict(&workload), expected, "{owner}: {workload:?}");
        }
    }
}

/// One expression that goes through the printed ones in Flux's order, with the variables that Flux gives them.
fn as_flux_evaluates(patch: &Value) -> String {
    let for_kind = |entry: &Value| {
        let [waiting, failed, current] =
            ["inProgress", "failed", "current"].map(|it| entry[it].as_str().unwrap_or("false"));
        let verdict = format!("({waiting}) ? 'waiting' : ({failed}) ? 'failed' : ({current}) ? 'current' : 'waiting'");
        format!("object.workload.kind == {} ? ({verdict}) : ", entry["kind"])
    };
    let by_kind: String = items(&patch["spec"]["healthCheckExprs"]).iter().map(for_kind).collect();
    let is_unobserved = "has(status.observedGeneration) && status.observedGeneration != metadata.generation";
    let bind = |inner, name| format!("[object.workload.{name}].map({name}, {inner})[0]");
    ["metadata", "spec", "status"].into_iter().fold(format!("{is_unobserved} ? 'waiting' : {by_kind}'none'"), bind)
}

/// An admission policy refuses each object of a kind that is made up for it, and its message is the verdict.
fn evaluator<'a>(lab: &'a Lab, owner: &str, patch: &Value) -> impl Fn(&Manifest) -> String + 'a {
    let (api, name) = (&lab.plane.api, format!("{}.health.test", owner.to_lowercase()));
    let api_version = format!("{name}/v1");
    lab.plane.define(&api_version, "Question", &json!({}));
    let rule = json!({"apiGroups": [name], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]});
    let validation =
        json!({"expression": "false", "messageExpression": format!("'verdict=' + {}", as_flux_evaluates(patch))});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        api.create("", &object).ok();
    }
    let ask = move |workload: &Manifest| {
        let question = json!({"apiVersion": api_version, "kind": "Question", "metadata": {"generateName": "q"}, "workload": workload.0});
        api.create(&lab.namespace, &question)
    };
    wait_until("the policy to bite", || ask(&at_rest()[0]).status == 422);
    move |workload| text(&ask(workload).body["message"]).rsplit("verdict=").next().unwrap().to_owned()
}
