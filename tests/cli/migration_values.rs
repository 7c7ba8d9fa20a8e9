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
        a_helmfile_is_converted,
        a_release_is_known_by_the_chart_that_it_refers_to,
        a_release_with_no_values_needs_none,
        what_was_not_read_is_named,
        values_in_a_secret_are_decoded_as_a_file_is,
        no_value_is_dropped_in_silence,
        settings_that_undo_each_other_are_resolved_and_named,
    ],
    needs &["helm4"] => [
        reloaders_values_become_ours,
        the_flags_of_a_plain_deployment_become_values,
        values_of_any_shape_give_what_the_chart_takes,
    ],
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

fn plain_deployment(mut container: Value) -> Value {
    container["image"] = "mirror.test:5000/stakater/reloader:v1.4.0".into();
    let sidecar = json!({"image": "config-reloader", "args": ["--log-level=trace"]});
    object("apps/v1", "Deployment", "ops", &json!({"template": {"spec": {"containers": [sidecar, container]}}}))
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
    for note in ["helm.values was left out", "\"prod.yaml\" were not read", "it is not a valid path"] {
        assert!(notes.contains(note), "{notes}");
    }

    let k3s = |kind, spec| object("helm.cattle.io/v1", kind, "ops", &spec);
    let chart = k3s("HelmChart", json!({"chart": "reloader", "valuesContent": below}));
    let (ours, _) = converted(&[k3s("HelmChartConfig", json!({"valuesContent": above.to_string()})), chart]);
    assert_eq!(ours, json!({"log": {"level": "debug", "format": "json"}}));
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
}

fn of_several_releases_the_namespace_picks_one() {
    let release = |home, level| helm_release("reloader", home, json!({"values": {"reloader": {"logLevel": level}}}));
    let both = stream(&[release("dev", "debug"), release("prod", "error")]);
    migrate(&both, &[]).fails_with(&["tool in dev at line 1, tool in prod at line 3", "pick one with -n"]);
    assert_eq!(migrate(&both, &["-n", "prod"]).ok(), "log:\n  level: error\n");

    // One whose values are elsewhere counts too, or the other would be converted in its place.
    let elsewhere = helm_release("reloader", "prod", json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]}));
    let both = stream(&[release("dev", "debug"), elsewhere]);
    migrate(&both, &["-n", "prod"]).fails_with(&["Secret \"values\" were not read"]);
}

fn a_helmfile_is_converted() {
    let set = json!([
        {"name": "reloader.logLevel", "value": "debug"},
        {"name": "reloader.namespaces", "values": ["a", "b"]},
        {"name": "reloader.webhookUrl", "file": "url.txt"},
    ]);
    let layers = json!([{"reloader": {"logLevel": "error", "logFormat": "text"}}, "prod.yaml", {"reloader": {"logFormat": "json"}}]);
    let release = json!({
        "name": "tool", "namespace": "ops", "chart": "stakater/reloader", "values": layers, "set": set,
        "setString": [{"name": "reloader.deployment.nodeSelector.pool", "value": "{{ .Values.pool }}"}],
        "secrets": ["alerts.yaml"], "inherit": [{"template": "default"}],
    });
    let other = json!({"name": "nats", "chart": "nats/nats", "values": [{"reloader": {"logLevel": "trace"}}]});
    let (ours, notes) = converted(&[json!({"environments": {"prod": {}}}), json!({"releases": [other, release]})]);
    assert_eq!(ours["log"], json!({"level": "debug", "format": "json"}));
    assert_eq!(ours["scope"], json!({"namespaces": ["a", "b", "ops"]}));
    for note in
        ["\"prod.yaml\" were not", "\"url.txt\" were not", "\"alerts.yaml\" were not", "inherit", "not rendered"]
    {
        assert!(notes.contains(note), "no {note:?} in {notes}");
    }
}

fn a_release_is_known_by_the_chart_that_it_refers_to() {
    let oci = json!({"url": "oci://registry.test/charts/reloader"});
    for (kind, spec) in [("OCIRepository", oci), ("HelmChart", json!({"chart": "reloader"}))] {
        let chart = object("source.toolkit.fluxcd.io/v1", kind, "flux", &spec);
        let release = |mut spec: Value| {
            spec["chartRef"] = json!({"kind": kind, "name": "tool", "namespace": "flux"});
            [chart.clone(), object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "ops", &spec)]
        };
        let (ours, _) = converted(&release(json!({"values": {"image": {"pullPolicy": "Always"}}})));
        assert_eq!(ours, json!({"image": {"pullPolicy": "Always"}}));

        let objects = release(json!({"valuesFrom": [{"kind": "ConfigMap", "name": "values"}]}));
        for input in [&objects[..], &objects[1..]] {
            let said = migrate(&stream(input), &[]).fails_with(&["ConfigMap \"values\" were not read"]);
            assert!(!said.contains("no values"), "{said}");
        }
    }
}

fn a_release_with_no_values_needs_none() {
    let releases = [
        helm_release("reloader", "ops", json!({})),
        application(&json!({})),
        object("helm.cattle.io/v1", "HelmChart", "ops", &json!({"chart": "reloader", "valuesContent": "# none"})),
        json!({"helmCharts": [{"name": "reloader", "repo": "https://charts.test"}]}),
        json!({"releases": [{"name": "tool", "chart": "stakater/reloader"}]}),
        plain_deployment(json!({})),
    ];
    // The first two are what `helm get values` prints, with `-o yaml` and without.
    let files = ["null\n", "USER-SUPPLIED VALUES:\nnull\n", "---\n# reloader: {logLevel: debug}\n", "{} # none"];
    for input in releases.iter().map(Value::to_string).chain(files.map(str::to_owned)) {
        assert_eq!(migrate(&input, &[]).ok(), "{}\n", "{input}");
    }
    // A comment ends with its line, however that ends.
    assert_eq!(migrate("# ours\rreloader: {logLevel: debug}\r", &[]).ok(), "log:\n  level: debug\n");
}

fn what_was_not_read_is_named() {
    let from_secret = helm_release("reloader", "ops", json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]}));
    let mut encrypted = holder("Secret", "values.yaml", "");
    (encrypted["data"]["values.yaml"], encrypted["sops"]) = ("ENC[AES256_GCM,data:AA==]".into(), json!({}));
    let from_git = |source| object("argoproj.io/v1alpha1", "Application", "argocd", &json!({"source": source}));
    let values = json!({"reloader": {"watchGlobally": false}});
    let unknown_form = "at line 1, but not in a form that this command reads";
    for (objects, why) in [
        (vec![from_secret.clone(), encrypted], "decrypt it with sops"),
        (vec![from_secret.clone(), holder("Secret", "other.yaml", "a: b")], "no readable key \"values.yaml\""),
        (vec![from_secret, holder("Secret", "values.yaml", "${VALUES}")], "they are not a map"),
        (vec![from_git(json!({"path": "charts/reloader", "helm": {}}))], "the chart \"charts/reloader\" were not read"),
        (vec![json!({"releases": [{"name": "reloader", "inherit": [{"template": "a"}]}]})], "inherit was not"),
        (vec![from_git(json!({"path": "apps/reloader"}))], unknown_form),
        (vec![holder("ConfigMap", "prod.yaml", &values.to_string())], unknown_form),
        (vec![json!({"resources": ["https://git.test/stakater/Reloader/deployments"]})], unknown_form),
        (vec![object("helm.crossplane.io/v1beta1", "Release", "ops", &json!({"values": values}))], unknown_form),
    ] {
        let said = migrate(&stream(&objects), &[]).fails_with(&[why]);
        assert!(!said.contains("no values"), "{said}");
    }
}

fn values_in_a_secret_are_decoded_as_a_file_is() {
    let text = "\u{feff}reloader: {logLevel: debug}";
    let utf_16 = BASE64_STANDARD.encode(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let mut wrapped = BASE64_STANDARD.encode(text);
    wrapped.insert(20, '\n');
    for encoded in [utf_16, wrapped] {
        let mut secret = holder("Secret", "values.yaml", "");
        secret["data"]["values.yaml"] = encoded.into();
        assert_eq!(converted(&[secret]).0, json!({"log": {"level": "debug"}}));
    }
}

fn the_flags_of_a_plain_deployment_become_values() {
    let args = [
        "--auto-reload-all",
        "--resources-to-ignore",
        "configMaps",
        "--ignored-workload-types=jobs",
        "--ignored-workload-types=cronjobs",
        "--namespaces-to-ignore=a,b",
        "--namespace-selector=\"team=pay\"",
        "--reload-on-create=true",
        "--reload-on-delete=false",
        "--search-match-annotation=my.io/match",
        "--log-level=info",
        "--log-level=warning",
        "--enable-ha=true",
        "--unknown=hunter2",
    ];
    let alert = json!({"name": "ALERT_WEBHOOK_URL", "valueFrom": {"secretKeyRef": {"name": "chat", "key": "url"}}});
    let env = json!([alert, {"name": "POD_NAME", "value": "a"}]);
    let container = json!({"command": ["/manager", "--log-format=json"], "args": args, "env": env, "envFrom": [{}]});
    let (ours, notes) = converted(&[plain_deployment(container)]);
    for note in ["--enable-ha is not needed", "--unknown was not carried", "envFrom was not", "comes from \"chat\""] {
        assert!(notes.contains(note) && !notes.contains("hunter2"), "no {note:?} in {notes}");
    }
    assert_eq!((&ours["extraEnv"], &ours["extraArgs"]), (&json!([alert]), &json!(["--reload-on-create=true"])));
    let rendered = chart::render(&ours);
    let flags = chart::flags(&rendered);
    for flag in [
        "--auto-reload-all=true",
        "--resources-to-ignore=configmaps",
        "--ignored-workload-types=jobs,cronjobs",
        "--search-match-annotation=my.io/match",
        "--log-level=warn",
        "--log-format=json",
    ] {
        assert!(flags.contains(&flag), "no {flag} in {flags:?}");
    }
    assert_eq!(ours["scope"]["ignoredNamespaces"], json!(["a", "b"]));

    let own = json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}});
    for (mut variable, args, expected, note) in [
        (json!({"value": "shop"}), json!([]), json!(["shop"]), ""),
        (own.clone(), json!([]), json!(["ops"]), "assumed that ops is"),
        (own, json!(["--namespaces=a,b"]), json!(["a", "b"]), ""),
        (json!({"value": ""}), json!(["-c", "exec /manager --namespaces=a"]), json!(null), "was not read"),
        (json!({"valueFrom": {"configMapKeyRef": {}}}), json!([]), json!(null), "set scope.namespaces"),
    ] {
        variable["name"] = "KUBERNETES_NAMESPACE".into();
        let (ours, notes) = converted(&[plain_deployment(json!({"args": args, "env": [variable]}))]);
        assert!(ours["scope"]["namespaces"] == expected && notes.contains(note), "{variable} gave {ours} and {notes}");
    }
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
        (json!({"ignoreSecrets": "false"}), json!({}), "Reloader's chart may treat it as true"),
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
