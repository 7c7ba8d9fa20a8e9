//! `restamp migrate --values`, which needs no cluster.

use std::{fs, process::Command};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::{
    chart, documents, items,
    process::{Output, project, run, scratch},
    restamp::binary,
};

scenarios![
    [
        the_values_are_found_wherever_they_are_kept,
        layers_of_values_win_as_they_do_in_each_tool,
        a_file_that_holds_none_is_refused,
        of_several_releases_the_namespace_picks_one,
        no_value_is_dropped_in_silence,
        settings_that_undo_each_other_are_resolved_and_named,
    ],
    needs &["helm4"] => [reloaders_values_become_ours, values_of_any_shape_give_what_the_chart_takes],
];

fn migrate(input: &str, flags: &[&str]) -> Output {
    let file = scratch("values").join("input");
    fs::write(&file, input).unwrap();
    let mut command = Command::new(binary());
    command.args(["migrate", "--values", "-"]).args(flags).env("KUBECONFIG", "/absent");
    run(command.stdin(fs::File::open(file).unwrap()))
}

/// restamp's values, and the notes.
#[track_caller]
fn converted(objects: &[Value]) -> (Value, String) {
    let output = migrate(&stream(objects), &["-o", "json"]);
    let notes = output.stderr.clone();
    (serde_json::from_str(&output.ok()).unwrap(), notes)
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n")
}

fn sample() -> String {
    fs::read_to_string(project("tests/manifests/reloader-values.yaml")).unwrap()
}

fn object(api_version: &str, kind: &str, namespace: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "tool", "namespace": namespace}, "spec": spec})
}

fn helm_release(chart: &str, namespace: &str, mut spec: Value) -> Value {
    spec["chart"] = json!({"spec": {"chart": chart}});
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", namespace, &spec)
}

fn application(helm: &Value) -> Value {
    let spec = json!({"destination": {"namespace": "ops"}, "source": {"chart": "reloader", "helm": helm}});
    object("argoproj.io/v1alpha1", "Application", "argocd", &spec)
}

fn holder(kind: &str, key: &str, text: &str) -> Value {
    let text = if kind == "Secret" { BASE64_STANDARD.encode(text) } else { text.to_owned() };
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "values", "namespace": "ops"}, "data": {key: text}})
}

/// The JSON pointer to each scalar and each list.
fn leaves(value: &Value) -> Vec<String> {
    let Some(members) = value.as_object() else { return vec![String::new()] };
    let within = |(key, inner): (&String, _)| {
        let step = key.replace('/', "~1");
        leaves(inner).into_iter().map(move |rest| format!("/{step}{rest}"))
    };
    members.iter().flat_map(within).collect()
}

fn the_values_are_found_wherever_they_are_kept() {
    let values = json!({"reloader": {"autoReloadAll": true, "watchGlobally": false}});
    let text = "reloader:\n  autoReloadAll: true\n  watchGlobally: false\n";
    let parameters = [("reloader.autoReloadAll", "true"), ("reloader.watchGlobally", "false")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    let from = |kind| helm_release("reloader", "ops", json!({"valuesFrom": [{"kind": kind, "name": "values"}]}));
    let sources = json!([{"ref": "files"}, {"chart": "reloader", "helm": {"values": text}}]);
    let template = json!({"template": {"spec": {"destination": {"namespace": "ops"}, "sources": sources}}});
    let other = helm_release("nats", "ops", json!({"values": {"reloader": {"logLevel": "debug"}}}));
    let cases = [
        (vec![values.clone()], "default"),
        (vec![json!({"reloader": values})], "default"),
        (vec![json!({"restarter": values, "shop": {"replicas": 3}})], "default"),
        (vec![json!({"platform": {"restarter": values}})], "default"),
        (vec![other, helm_release("reloader", "ops", json!({"values": values}))], "ops"),
        (vec![helm_release("all", "flux", json!({"targetNamespace": "ops", "values": {"restarter": values}}))], "ops"),
        (vec![holder("ConfigMap", "values.yaml", text), from("ConfigMap")], "ops"),
        (vec![from("Secret"), holder("Secret", "values.yaml", text)], "ops"),
        (vec![holder("ConfigMap", "values.yaml", text)], "ops"),
        (vec![application(&json!({"values": text}))], "ops"),
        (vec![application(&json!({"valuesObject": values}))], "ops"),
        (vec![application(&json!({"parameters": parameters}))], "ops"),
        (vec![object("argoproj.io/v1alpha1", "ApplicationSet", "argocd", &template)], "ops"),
        (vec![object("helm.cattle.io/v1", "HelmChart", "ops", &json!({"valuesContent": text}))], "ops"),
        (vec![json!({"helmCharts": [{"name": "reloader", "namespace": "ops", "valuesInline": values}]})], "ops"),
    ];
    for (objects, home) in cases {
        let expected = json!({"follow": {"all": true}, "scope": {"namespaces": [home]}});
        assert_eq!(converted(&objects).0, expected, "{objects:?}");
    }
    let global = json!({"imagePullSecrets": ["login"]});
    for values in [json!({"global": global}), json!({"global": global, "restarter": {"reloader": {"enableHA": true}}})]
    {
        assert_eq!(converted(&[values]).0, json!({"imagePullSecrets": [{"name": "login"}]}));
    }
}

fn layers_of_values_win_as_they_do_in_each_tool() {
    let below = "reloader: {logLevel: error, logFormat: json}";
    let above = json!({"reloader": {"logLevel": "debug"}});
    let references = json!([{"kind": "ConfigMap", "name": "values"}, {"kind": "Secret", "name": "elsewhere"}]);
    let release = helm_release("reloader", "ops", json!({"values": above, "valuesFrom": references}));
    let (ours, notes) = converted(&[release, holder("ConfigMap", "values.yaml", below)]);
    assert_eq!(ours, json!({"log": {"level": "debug", "format": "json"}}));
    assert!(notes.contains("the values in Secret \"elsewhere\" were not read"), "{notes}");

    let parameters = [
        ("reloader.logLevel", "trace"),
        ("reloader.deployment.tolerations[0].key", "infra"),
        (r"reloader.deployment.nodeSelector.example\.com/pool", "007"),
        ("reloader.namespaces[99999999999]", "a"),
    ];
    let parameters = parameters.map(|(name, value)| json!({"name": name, "value": value}));
    let helm = json!({"values": below, "valuesObject": above, "parameters": parameters, "valueFiles": ["prod.yaml"]});
    let (ours, notes) = converted(&[application(&helm)]);
    let pool = json!({"example.com/pool": "007"});
    assert_eq!(ours, json!({"log": {"level": "trace"}, "tolerations": [{"key": "infra"}], "nodeSelector": pool}));
    for note in ["helm.values was left out", "\"prod.yaml\" were not read", "it is no valid path"] {
        assert!(notes.contains(note), "{notes}");
    }
}

fn a_file_that_holds_none_is_refused() {
    let none = "holds no values of Reloader's chart";
    let elsewhere = json!({"valuesFrom": [{"kind": "ConfigMap", "name": "values"}]});
    for (input, why) in [
        (String::new(), none),
        ("image: {repository: nginx, pullPolicy: Always}".to_owned(), none),
        (
            stream(&[helm_release("reloader", "${NS}", json!({"values": {"reloader": {"watchGlobally": false}}}))]),
            "with -n",
        ),
        ("replicaCount: 2\nimage: {tag: v1}\nreloader: {enabled: true}".to_owned(), none),
        (stream(&[object("apps/v1", "Deployment", "ops", &json!({}))]), none),
        (stream(&[helm_release("shop", "ops", json!({"values": {"image": {"tag": "v1"}}}))]), none),
        (stream(&[helm_release("reloader", "ops", elsewhere)]), "ConfigMap \"values\" were not read"),
        (stream(&[application(&json!({"valueFiles": ["prod.yaml"]}))]), "\"prod.yaml\" were not read"),
        (stream(&[application(&json!({"values": "a: b\n c: d"}))]), "<stdin>:1:1: in helm.values:2:"),
    ] {
        let output = migrate(&input, &[]);
        assert_eq!(output.stdout, "", "{input}");
        output.fails_with(&[why]);
    }
    // What `helm get values` prints for an install with none.
    assert_eq!(migrate("null\n", &[]).ok(), "{}\n");
}

fn of_several_releases_the_namespace_picks_one() {
    let release = |home, level| helm_release("reloader", home, json!({"values": {"reloader": {"logLevel": level}}}));
    let both = stream(&[release("dev", "debug"), release("prod", "error")]);
    migrate(&both, &[]).fails_with(&["tool in dev at line 1, tool in prod at line 3", "pick one with -n"]);
    assert_eq!(migrate(&both, &["-n", "prod"]).ok(), "log:\n  level: error\n");
}

/// Without any one value, either the output or the notes are different.
fn no_value_is_dropped_in_silence() {
    let all = documents(&sample()).remove(0);
    let whole = converted(std::slice::from_ref(&all));
    // The first is also a label of every object, and the second is implied by the list of namespaces.
    let implied = ["/reloader/podMonitor/labels/team", "/reloader/watchGlobally"];
    for leaf in leaves(&all).into_iter().filter(|leaf| !implied.contains(&leaf.as_str())) {
        let (mut fewer, (parent, key)) = (all.clone(), leaf.rsplit_once('/').unwrap());
        fewer.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(&key.replace("~1", "/"));
        assert_ne!(converted(&[fewer]), whole, "{leaf} makes no difference");
    }
}

fn settings_that_undo_each_other_are_resolved_and_named() {
    let mixed = json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["reloader", "db"]}]}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [mixed]}});
    let other = json!({"labelSelector": {"matchLabels": {"app": "stakater-forecastle"}}, "namespaces": ["portal"]});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [other]}});
    let budget = json!({"podDisruptionBudget": {"enabled": true}});
    let cases = [
        (
            json!({"ignoreSecrets": true, "ignoreConfigMaps": true}),
            json!({"scope": {"secrets": false}}),
            "nothing would be left to follow",
        ),
        (json!({"ignoreSecrets": "false"}), json!({}), "Reloader's chart may take it for true"),
        (json!({"podDisruptionBudget": {"minAvailable": 1}}), json!({}), "that budget is off"),
        (
            json!({"podDisruptionBudget": {"enabled": true, "minAvailable": 2}}),
            budget.clone(),
            "no node could be drained",
        ),
        (
            json!({"podDisruptionBudget": {"enabled": true, "minAvailable": "60%"}}),
            budget.clone(),
            "minAvailable was not",
        ),
        (json!({"podDisruptionBudget": {"enabled": true, "maxUnavailable": 0}}), budget, "maxUnavailable was not"),
        (json!({"deployment": {"affinity": apart}}), json!({"affinity": apart}), ""),
        (json!({"deployment": {"env": {"open": {"POD_NAME": "a"}}}}), json!({}), "restamp's chart sets it"),
        (json!({"deployment": {"env": {"open": {"TZ": ""}}}}), json!({}), "env.open.TZ was not carried over"),
        (json!({"deployment": {"replicas": 1}}), json!({}), "a webhook needs two"),
        (json!({"serviceAccount": {"name": "reloader"}}), json!({}), "Reloader's release owns that account"),
        (json!({"deployment": {"affinity": affinity}}), json!({"affinity": affinity}), "still names Reloader"),
        (
            json!({"isOpenshift": true, "deployment": {"securityContext": {"runAsUser": 1}}}),
            json!({"podSecurityContext": {"runAsUser": null, "runAsGroup": null}}),
            "runAsUser was not carried over",
        ),
        (
            json!({"deployment": {"labels": {"team": "a"}}, "serviceMonitor": {"labels": {"team": "b"}, "timeout": "1s"}}),
            json!({"podLabels": {"team": "a"}, "metrics": {"labels": {"team": "b"}}}),
            "reloader.serviceMonitor.timeout was not carried over",
        ),
    ];
    for (theirs, expected, note) in cases {
        let (ours, notes) = converted(&[json!({"reloader": theirs})]);
        assert!(ours == expected && notes.contains(note), "{theirs} gave {ours} and {notes}");
    }
}

fn reloaders_values_become_ours() {
    let output = migrate(&sample(), &["-n", "ops"]);
    for note in [
        "image.tag was not carried over",
        "reloader.deployment.resources was not carried over",
        "reloader.deployment.hostUsers was not carried over",
        "isArgoRollouts is not needed",
        "put ALERT_WEBHOOK_URL into a Secret",
    ] {
        assert!(output.stderr.contains(note), "no {note:?} in {output:?}");
    }
    assert!(!format!("{output:?}").contains("hunter2"));

    let rendered = chart::render(&documents(&output.ok())[0]);
    let flags = chart::flags(&rendered);
    for flag in [
        "--auto-reload-all=true",
        "--namespaces=a,b,ops",
        "--resources-to-ignore=secrets",
        "--ignored-workload-types=jobs",
        "--reload-on-create=true",
        "--log-level=warn",
        "--secret-annotation=my.io/secret",
    ] {
        assert!(flags.contains(&flag), "no {flag} in {flags:?}");
    }
    let at = |kind, pointer: &str| chart::find(&rendered, kind).pointer(pointer).cloned().unwrap_or_default();
    let pod = |pointer| at("Deployment", &format!("/spec/template/{pointer}"));
    let ours = json!({"matchLabels": {"app.kubernetes.io/name": "restamp"}});
    let apart = pod("spec/affinity/podAntiAffinity");
    let required = &apart["requiredDuringSchedulingIgnoredDuringExecution"];
    for (found, expected) in [
        (at("Deployment", "/spec/replicas"), json!(3)),
        (at("Deployment", "/metadata/annotations/example.com~1owner"), json!("sre")),
        (at("Service", "/metadata/annotations/example.com~1scrape"), json!("true")),
        (at("ServiceMonitor", "/metadata/labels/release"), json!("monitoring")),
        (at("ServiceMonitor", "/metadata/labels/team"), json!("sre")),
        (at("ServiceMonitor", "/spec/endpoints/0/interval"), json!("1m30s")),
        (at("PodDisruptionBudget", "/spec/minAvailable"), json!("50%")),
        (at("PodDisruptionBudget", "/spec/maxUnavailable"), json!(null)),
        (pod("metadata/labels/cost"), json!("42")),
        (pod("metadata/labels/provider"), json!(null)),
        (pod("metadata/labels/app.kubernetes.io~1name"), json!("restamp")),
        (pod("metadata/annotations/example.com~1mesh"), json!("off")),
        (pod("spec/imagePullSecrets"), json!([{"name": "login"}, {"name": "mirror"}])),
        (pod("spec/serviceAccountName"), json!("platform")),
        (pod("spec/nodeSelector"), json!({"node-role.kubernetes.io/infra": ""})),
        (pod("spec/volumes/0/configMap/defaultMode"), json!(0o444)),
        (pod("spec/containers/0/securityContext/privileged"), json!(false)),
        (pod("spec/topologySpreadConstraints/0/labelSelector"), ours.clone()),
        (required[0]["labelSelector"].clone(), ours.clone()),
        (required[1]["labelSelector"].clone(), json!({"matchLabels": {"app": "database"}})),
        (apart["preferredDuringSchedulingIgnoredDuringExecution"][0]["podAffinityTerm"]["labelSelector"].clone(), ours),
    ] {
        assert_eq!(found, expected);
    }
    assert!(items(&pod("spec/containers/0/env")).contains(&json!({"name": "ALERT_ON_RELOAD", "value": "true"})));
    assert!(rendered.iter().all(|object| object["kind"] != "Role" && object["kind"] != "ServiceAccount"));
}

fn values_of_any_shape_give_what_the_chart_takes() {
    let all = documents(&sample()).remove(0);
    let leaves = leaves(&all);
    // Then the same for the maps that hold them, but for those that hold everything.
    let parents = leaves.iter().map(|leaf| leaf.rsplit_once('/').unwrap().0.to_owned());
    let parents: Vec<_> = parents.filter(|it| !["", "/reloader", "/reloader/deployment"].contains(&&**it)).collect();
    let shapes = [json!("some text"), json!(-1.5), json!(true), json!([7]), json!({"a": [{}]}), json!(null)];
    for (places, shape) in [&leaves, &parents].into_iter().flat_map(|places| shapes.iter().map(move |it| (places, it)))
    {
        let mut theirs = all.clone();
        for place in places {
            theirs.pointer_mut(place).into_iter().for_each(|slot| slot.clone_from(shape));
        }
        let (ours, _) = converted(&[theirs]);
        let output = chart::template(&ours);
        assert_eq!(output.code, Some(0), "{shape} gave {ours}: {}", output.stderr);
    }
}
