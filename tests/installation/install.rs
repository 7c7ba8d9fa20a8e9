//! The chart, the plain manifests, and `restamp cleanup`. tests/node runs them on a real node.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    harness::{
        api::{APPLY, JSON, location, path},
        chart::{self, find, render, template},
        control_plane::SYSTEM,
        documents, items,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, stateful_set},
        process::{project, run, scratch, tool},
        text, wait_until,
    },
    stage::{SHARED, lab, private},
};

scenarios![
    needs &["helm4"] => [
        the_plain_manifests_equal_the_chart,
        an_overlay_moves_everything_to_its_namespace,
        the_chart_refuses_what_it_does_not_understand,
        the_chart_refuses_just_the_values_that_run_exits_on,
        the_chart_refuses_just_the_extra_flags_that_run_exits_on,
        the_chart_knows_every_flag_and_time_zone,
        annotations_and_the_scrape_interval_reach_their_objects,
        each_destination_is_named_and_has_its_url_mounted,
        values_that_an_upgrade_reuses_may_lack_the_new_ones,
        the_values_for_failures_become_flags_and_only_a_cluster_wide_install_reads_nodes,
        pinning_is_switched_off_with_its_rights,
        every_option_gives_valid_objects_that_meet_the_restricted_level,
        alerts_and_the_dashboard_use_metrics_that_exist,
    ],
    [the_webhook_is_not_called_for_other_workloads, cleanup_waits_for_the_uninstall_and_restarts_nothing],
];

fn kustomize(directory: &Path) -> Vec<Value> {
    documents(&run(tool("kubectl").arg("kustomize").arg(directory)).ok())
}

fn sorted(objects: Vec<Value>) -> Vec<Value> {
    let mut objects: Vec<_> = objects.into_iter().filter(|object| object["kind"] != "Namespace").collect();
    objects.sort_by_key(|object| Manifest(object.clone()).id());
    objects
}

fn the_plain_manifests_equal_the_chart() {
    assert_eq!(template(&json!({})).ok(), template(&json!({})).ok());
    assert_eq!(
        sorted(kustomize(&project("webhook-config"))),
        sorted(render(&json!({}))),
        "run scripts/render-manifests"
    );
    let with_cert_manager = render(&json!({"certificate": {"mode": "cert-manager"}}));
    assert_eq!(unlabelled(kustomize(&project("certs"))), unlabelled(with_cert_manager));
}

fn unlabelled(objects: Vec<Value>) -> Vec<Value> {
    let unlabel = |object| Manifest(object).merged(&json!({"metadata": {"labels": null}})).0;
    sorted(objects).into_iter().map(unlabel).collect()
}

fn an_overlay_moves_everything_to_its_namespace() {
    let (lab, overlay) = (lab(), scratch("overlay"));
    for base in ["webhook-config", "certs"] {
        run(Command::new("cp").arg("-r").args([&project(base), &overlay])).ok();
    }
    let moved = |base: &str| {
        let kustomization = json!({"namespace": lab.namespace, "resources": [base]});
        fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        kustomize(&overlay)
    };
    for (base, mode) in [("webhook-config", "self-managed"), ("certs", "cert-manager")] {
        let (moved, values) = (moved(base), json!({"namespaceOverride": lab.namespace, "certificate": {"mode": mode}}));
        assert!(!json!(moved).to_string().contains(SYSTEM), "{base} leaves the old name behind");
        assert_eq!(unlabelled(moved), unlabelled(render(&values)));
    }

    // The policy binds the account where it now is. The shared cluster has an object of this name already.
    let (moved, name) = (moved("webhook-config"), lab.namespace.as_str());
    let policy = find(&moved, "ValidatingWebhookConfiguration").clone();
    let policy = Manifest(policy).merged(&json!({"metadata": {"name": name}})).0;
    lab.plane.api.create("", &policy).ok();
    let account = format!("--as=system:serviceaccount:{name}:restamp");
    let create = |secret: &str, namespace: &str| {
        let arguments = ["create", "secret", "generic", secret, "--dry-run=server", "--namespace", namespace];
        lab.plane.kubectl(&[&arguments[..], &[&account, "--as-group=system:masters"]].concat())
    };
    wait_until("the policy to take effect", || create("other", name).stderr.contains("only snapshots"));
    create("restamp-key", name).ok();
    create("restamp-key", "default").fails_with(&["only snapshots"]);
    lab.plane.api.delete(&location("", &policy)).ok();
}

fn the_chart_refuses_what_it_does_not_understand() {
    let cases = [
        (json!({"scope": {"ignoredKinds": ["deploys"]}}), "use any of"),
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"webhook": {"timeout": 3}}), "timeout"),
        (json!({"restarts": {"defaultTrigger": "never"}}), "defaultTrigger"),
        (json!({"restarts": {"settle": 5}}), "settle"),
        (json!({"restarts": {"onFailure": "rollback"}}), "onFailure"),
        (json!({"restarts": {"bake": "5x"}}), r#"restarts.bake has "5x"; use a duration"#),
        (json!({"extraArgs": ["--on-failure=halt"]}), "take it out of extraArgs and set restarts.onFailure"),
        (json!({"certificate": {"mode": "existing-secret"}}), "needs certificate.secretName"),
        (json!({"scope": {"secrets": false, "configMaps": false}}), "nothing to follow"),
        (json!({"scope": {"namespaces": [""]}}), "an empty name"),
        (json!({"notifications": {"destinations": {"default": {"secretName": "a"}}}}), "cannot have default"),
        (json!({"notifications": {"destinations": {"Team_A": {"secretName": "a"}}}}), "Team_A"),
        (json!({"notifications": {"destinations": {"a": {"secretName": "a", "url": "https://chat.test"}}}}), "url"),
        (json!({"metrics": {"interval": "often"}}), "interval"),
        (json!({"metrics": {"port": 10250}}), "are both 10250"),
        (json!({"metrics": {"port": null}}), "port"),
        (json!({"webhook": {"port": 65536}}), "port"),
        (
            json!({"extraEnv": [{"name": "ALERT_ON_RELOAD", "value": "true"}, {"name": "ALERT_WEBHOOK_URL", "value": "chat"}]}),
            "ALERT_WEBHOOK_URL in extraEnv has a bad value",
        ),
        (json!({"hostNetwork": true}), "is the kubelet's"),
        (json!({"restarts": {"window": "garbage"}}), r#"restarts.window has "garbage"; write it as Mon-Fri"#),
        (json!({"extraArgs": ["--settle=1s"]}), "take it out of extraArgs and set restarts.settle"),
        (
            json!({"extraArgs": ["--notify-url=chat.test/token"]}),
            "--notify-url in extraArgs has a bad value; use an http",
        ),
        (
            json!({"webhook": {"manageNamespaceSelector": false, "namespaceExpressions": [{}]}}),
            "scope.namespaceSelector",
        ),
    ];
    for (values, message) in cases {
        let output = template(&values);
        assert!(output.code == Some(1) && output.stderr.contains(message), "{output:?}");
    }
}

fn container(rendered: &[Value]) -> &Value {
    &find(rendered, "Deployment")["spec"]["template"]["spec"]["containers"][0]
}

/// The flags are read before the kubeconfig is, so that error means that all were understood.
fn run_starts(container: &Value) -> bool {
    let variables = items(&container["env"]).iter().filter(|variable| variable["valueFrom"].is_null());
    let mut restamp = Command::new(crate::harness::restamp::binary());
    restamp.envs(variables.map(|variable| (text(&variable["name"]), text(&variable["value"]))));
    let output = run(restamp.arg("--kubeconfig=/absent").args(items(&container["args"]).iter().map(text)));
    assert!(output.stderr.contains("(see --help)") || output.stderr.contains("kubeconfig"), "{output:?}");
    output.code == Some(1)
}

/// The chart's verdict on each set of values must be the binary's on the container that they stand for.
fn agree_with_run(cases: impl IntoIterator<Item = Value>) {
    let unchecked = scratch("chart").join("restamp");
    run(Command::new("cp").arg("-r").args([&project("charts/restamp"), &unchecked])).ok();
    fs::write(unchecked.join("templates/_checks.tpl"), r#"{{ define "restamp.check" }}{{ end }}"#).unwrap();

    let mut disagreements = Vec::new();
    for values in cases {
        let checked = template(&values);
        let is_refused = checked.code != Some(0);
        // Anything else is a template that broke.
        assert!(!is_refused || checked.stderr.contains("execution error at"), "{values}: {checked:?}");
        let yaml = if is_refused { chart::template_with("helm4", &unchecked, &values).ok() } else { checked.stdout };
        if run_starts(container(&documents(&yaml))) == is_refused {
            disagreements.push(format!("{values} is {}", if is_refused { "refused" } else { "rendered" }));
        }
    }
    assert_eq!(disagreements, [""; 0]);
}

/// Values with each of `texts` at `path`.
fn each(path: &str, texts: &Value) -> Vec<Value> {
    let nest = |value: &Value| path.rsplit('.').fold(value.clone(), |value, key| json!({key: value}));
    items(texts).iter().map(nest).collect()
}

fn the_chart_refuses_just_the_values_that_run_exits_on() {
    let kind = |api_version, plural, template| json!([{"apiVersion": api_version, "kind": "App", "plural": plural, "template": template}]);
    let cases = [
        each(
            "restarts.settle",
            &json!([null, "0", "1h 30 mins", "1.5h", "1.5d", "1.5h1m", "1m1h", "1s1s", "5x", "1..2s", "1mo"]),
        ),
        each("restarts.minInterval", &json!(["52w2d", "366d1s", "1s500ms"])),
        each("restarts.bake", &json!(["0"])),
        each("restarts.onFailure", &json!(["continue"])),
        each("restarts.stagePause", &json!([0, "0", "90s"])),
        each("restarts.stageCopies", &json!([false])),
        each("pin.snapshotGrace", &json!(["1000ms", "999ms"])),
        each(
            "pin.snapshotLabels",
            &json!([
                ["team", "a.test/B_c"],
                ["team=a"],
                ["a/b/c"],
                ["a-"],
                ["a".repeat(64)],
                ["a", "restamp.dev/snapshot"]
            ]),
        ),
        each("restarts.stormBrake", &json!([null])),
        each("restarts.maxConcurrentRollouts", &json!([1_000_000])),
        each("log.level", &json!([null])),
        each(
            "restarts.window",
            &json!([
                "mo - THURS, sun 2:00 – 24:00 america/new_york;\n* ; daily UTC; 22:00-02:00",
                "garbage",
                ";",
                "UTC",
                "M",
                "Mon-Fri-Sat",
                "Mon 02:00",
                "02:00-2:00",
                "24:00-01:00",
                "02:60-04:00",
                "Mon Mars/Olympus",
                "Mon UTC later",
                "Sat;".repeat(257),
            ]),
        ),
        each(
            "scope.namespaceSelector",
            &json!(["a, !b,c=d , e != f,g==,h:*,i.j/k in (l, m),n notin (o)", "a in b", "a in (b", "a=b c", "a>1"]),
        ),
        each("scope.sourceSelector", &json!(["\"a=b\"", "!a=b"])),
        each("scope.namespaces", &json!([["a", "1"], ["Team"]])),
        each("scope.ignoredNamespaces", &json!([["kube-*"], ["a", ""]])),
        each("follow.reloaderAnnotations.auto", &json!(["a.test/auto", "it's"])),
        each(
            "follow.workloadKinds",
            &json!([
                kind("a.test/v1", "apps", ".spec.pod"),
                kind("v1", "apps", ""),
                kind("a.test/v1", "Apps", ""),
                kind("a.test/v1", "apps", "pods[0]")
            ]),
        ),
    ];
    agree_with_run(cases.concat());
}

fn the_chart_refuses_just_the_extra_flags_that_run_exits_on() {
    let arguments = json!([
        [
            "--leader-elect",
            "no",
            "--ca-lifetime",
            "PT1H",
            "--enable-ha",
            "--reload-strategy=annotations",
            "--tls-name=a",
            "--tls-name=b",
            "--ignored-workload-types=ds,Jobs.batch",
            "--enable-pprof=\"false\"",
            "--is-Argo-Rollouts=x",
        ],
        ["--nonsense"],
        ["stray"],
        ["--settle=1s"],
        ["--window"],
        ["--enable-ha", "true"],
        ["--leader-elect=maybe"],
        ["--ca-lifetime=14s"],
        ["--admission-url=http://a.test"],
        ["--ignored-workload-types=pods"],
        ["--resources-to-ignore=pods"],
    ]);
    let variable = |name, value| json!([{"name": name, "value": value}]);
    let variables = json!([
        variable("RESTAMP_WINDOW", "garbage"),
        variable("RESTAMP_WINDOW", ""),
        variable("RESTAMP_CA_LIFETIME", "01:00:00"),
        variable("RESTAMP_SETTLE", "the flag wins"),
    ]);
    agree_with_run([each("extraArgs", &arguments), each("extraEnv", &variables)].concat());
    template(&json!({"restarts": {"window": "$(WINDOW)"}, "extraArgs": ["--ca-lifetime=$(LIFETIME)"]})).ok();
}

fn the_chart_knows_every_flag_and_time_zone() {
    let read = |file: &str| fs::read_to_string(project("charts/restamp/files").join(file)).unwrap();
    let (zones, bundled) = (read("time-zones.txt"), jiff::tz::TimeZoneDatabase::bundled());
    let zones: BTreeSet<_> = zones.lines().map(str::to_owned).collect();
    let bundled: BTreeSet<_> = bundled.available().map(|name| name.to_string()).collect();
    assert_eq!(zones.symmetric_difference(&bundled).collect::<Vec<_>>(), [""; 0], "mend time-zones.txt");

    // Unlike --help, the completions have the hidden flags too.
    let completions = run(Command::new(crate::harness::restamp::binary()).args(["completion", "fish"])).ok();
    let of_run = completions.lines().filter(|line| line.contains("using_subcommand run\""));
    let flags = of_run.filter_map(|line| line.split(" -l ").nth(1)?.split(' ').next()).filter(|flag| *flag != "help");
    let syntax = documents(&read("flags.yaml")).remove(0);
    let known: BTreeSet<_> = syntax["flags"].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(known.symmetric_difference(&flags.collect()).collect::<Vec<_>>(), [&""; 0], "mend flags.yaml");
}

fn annotations_and_the_scrape_interval_reach_their_objects() {
    let own = |whose: &str| json!({"for": whose, "restamp.dev/enabled": "true"});
    let rendered = render(&json!({
        "commonAnnotations": {"team": "a", "for": "all"}, "deploymentAnnotations": own("Deployment"),
        "service": {"annotations": own("Service")}, "serviceAccount": {"annotations": own("ServiceAccount")},
        "webhook": {"annotations": own("MutatingWebhookConfiguration")}, "certificate": {"mode": "cert-manager"},
        "metrics": {"serviceMonitor": true, "interval": "1m30s", "alerts": true, "dashboard": true},
        "networkPolicy": {"enabled": true},
    }));
    for object in &rendered {
        let (kind, annotations) = (text(&object["kind"]), &object["metadata"]["annotations"]);
        let has_its_own = ["Deployment", "Service", "ServiceAccount", "MutatingWebhookConfiguration"].contains(&kind);
        assert_eq!(
            [&annotations["team"], &annotations["for"]],
            ["a", if has_its_own { kind } else { "all" }],
            "{kind}"
        );
    }
    assert_eq!(find(&rendered, "Deployment")["metadata"]["annotations"]["restamp.dev/enabled"], "false");
    assert_eq!(
        find(&rendered, "ServiceMonitor")["spec"]["endpoints"],
        json!([{"port": "metrics", "interval": "1m30s"}])
    );
}

fn each_destination_is_named_and_has_its_url_mounted() {
    let destinations = json!({
        "payments": {"secretName": "chats", "key": "pay", "sink": "slack"}, "search": {"secretName": "search"}, "gone": null,
    });
    let rendered = render(&json!({"notifications": {"sink": "teams", "destinations": destinations}}));
    let flags = chart::flags(&rendered);
    assert!(
        flags.windows(2).any(|it| it == ["--notify-destinations=payments=slack,search=teams", "--notify-dir=/notify"]),
        "{flags:?}"
    );
    // With a subPath, a rotated URL would never arrive.
    assert_eq!(
        container(&rendered)["volumeMounts"],
        json!([{"name": "notify", "mountPath": "/notify", "readOnly": true}])
    );
    let file = |secret, key, path| json!({"secret": {"name": secret, "optional": true, "items": [{"key": key, "path": path}]}});
    assert_eq!(
        find(&rendered, "Deployment")["spec"]["template"]["spec"]["volumes"],
        json!([{"name": "notify", "projected": {"sources": [file("chats", "pay", "payments"), file("search", "url", "search")]}}])
    );
}

fn values_that_an_upgrade_reuses_may_lack_the_new_ones() {
    let absent = json!({
        "commonAnnotations": null, "deploymentAnnotations": null, "service": null, "notifications": {"destinations": null},
        "webhook": {"annotations": null, "manageNamespaceSelector": null},
        "metrics": {"serviceMonitor": true, "interval": null, "perWorkload": null},
    });
    assert_eq!(render(&absent), render(&json!({"metrics": {"serviceMonitor": true}})));
}

fn the_values_for_failures_become_flags_and_only_a_cluster_wide_install_reads_nodes() {
    let last_flags = |values: Value| chart::flags(&render(&values)).join(" ").split("=10m").last().unwrap().to_owned();
    let given = json!({"restarts": {"bake": "1m", "onFailure": "halt", "stagePause": 0, "stageCopies": false}, "metrics": {"perWorkload": true}});
    assert_eq!(
        last_flags(given),
        " --bake=1m --on-failure=halt --stage-pause=0 --stage-copies=false --per-workload-metrics=true"
    );
    let reused = json!({"restarts": {"bake": null, "onFailure": null, "stagePause": null, "stageCopies": null}});
    assert_eq!(last_flags(reused), "", "reused values lack these");

    let verbs_on_nodes = |values: Value| -> Value {
        let rendered = render(&values);
        let rules = rendered.iter().flat_map(|object| items(&object["rules"]));
        rules.filter(|rule| rule["resources"] == json!(["nodes"])).map(|rule| rule["verbs"].clone()).collect()
    };
    assert_eq!(verbs_on_nodes(json!({})), json!([["get"]]));
    assert_eq!(verbs_on_nodes(json!({"scope": {"namespaces": ["shop"]}})), json!([]));
}

fn pinning_is_switched_off_with_its_rights() {
    let copies = |values: Value| {
        let rendered = render(&values);
        let rules = items(&find(&rendered, "ClusterRole")["rules"]).to_vec();
        let resources =
            rules.iter().find(|rule| rule["verbs"] == json!(["create", "delete"])).map(|it| it["resources"].clone());
        let all = json!(rendered).to_string();
        for part in ["pin.restamp.dev", "namespace.restamp.dev", "restamp-snapshots-only", "--snapshot-grace"] {
            assert_eq!(all.contains(part), resources.is_some(), "{part} with {values}");
        }
        assert_eq!(all.contains("--pin=false"), resources.is_none());
        resources
    };
    assert_eq!(copies(json!({})), Some(json!(["configmaps"])));
    assert_eq!(copies(json!({"pin": {"secrets": true}})), Some(json!(["configmaps", "secrets"])));
    let unset = json!({"snapshotGrace": null, "snapshotLabels": null, "failurePolicy": null, "policy": null});
    assert_eq!(render(&json!({"pin": unset})), render(&json!({})), "reused values lack these");
    // The last is what an upgrade that reuses the first release's values has.
    for off in [
        json!({"pin": {"enabled": false}}),
        json!({"webhook": {"enabled": false}}),
        json!({"dryRun": true}),
        json!({"pin": null}),
    ] {
        assert_eq!(copies(off), None);
    }
}

fn every_option_gives_valid_objects_that_meet_the_restricted_level() {
    let lab = lab();
    lab.patch(
        &format!("namespace/{}", lab.namespace),
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}),
    );
    let everything = json!({
        "image": {"digest": format!("sha256:{}", "0".repeat(64))}, "imagePullSecrets": [{"name": "pull"}],
        "pin": {"secrets": true, "snapshotGrace": "1h", "failurePolicy": "Fail"},
        "restarts": {"window": "Sat,Sun; 02:00-03:00 Europe/Berlin", "maxConcurrentRollouts": 5},
        "scope": {"namespaceSelector": "team in (a, b)", "sourceSelector": "!skip", "ignoredNamespaces": ["x"], "ignoredKinds": ["podtemplates"]},
        "webhook": {"objectSelector": {"matchLabels": {"a": "b"}}, "namespaceExpressions": [{"key": "team", "operator": "Exists"}]},
        "certificate": {"mode": "existing-secret", "secretName": "tls", "caBundle": "PEM", "clientCAConfigMap": "ca"},
        "metrics": {"dashboard": true, "alerts": true, "serviceMonitor": true, "perWorkload": true, "labels": {"release": "monitoring"}},
        "notifications": {"secretName": "chat", "destinations": {"1": {"secretName": "chat", "key": "2"}}},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}]},
        "podDisruptionBudget": {"bounds": {"maxUnavailable": null, "minAvailable": 1}},
        "commonLabels": {"team": "a"}, "podLabels": {"b": "c"}, "podAnnotations": {"d": "e"}, "fullnameOverride": "other",
        "nodeSelector": {"f": "g"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "high",
        "extraEnv": [{"name": "A", "value": "b"}], "extraVolumes": [{"name": "v", "emptyDir": {}}], "extraVolumeMounts": [{"name": "v", "mountPath": "/v"}],
        "extraObjects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{ .Release.Name }}-extra"}}],
    });
    let namespaced = json!({"scope": {"namespaces": [lab.namespace]}, "webhook": {"enabled": false}, "replicas": 1});
    for mut values in [json!({}), everything, namespaced] {
        values["namespaceOverride"] = lab.namespace.clone().into();
        values["fullnameOverride"] = "other".into();
        let rendered = render(&values);
        for object in rendered.iter().filter(|object| object["apiVersion"] != "monitoring.coreos.com/v1") {
            // The shared cluster has a registration of this name already.
            let mut object = object.clone();
            if object["kind"] == "MutatingWebhookConfiguration" {
                object["metadata"]["name"] = "other".into();
            }
            let url =
                format!("{}?dryRun=All&fieldManager=test&fieldValidation=Strict", location(&lab.namespace, &object));
            assert_eq!(lab.plane.api.send("PATCH", &url, APPLY, &object).ok().warnings, [""; 0]);
        }
        assert!(run_starts(container(&rendered)));
    }
}

fn alerts_and_the_dashboard_use_metrics_that_exist() {
    let lab = lab();
    lab.barrier();
    let exposed = SHARED.restamp.http("/metrics").unwrap().1;
    let rendered = chart::render(&json!({"metrics": {"alerts": true, "dashboard": true}}));
    let dashboard = text(&find(&rendered, "ConfigMap")["data"]["restamp.json"]);
    assert_eq!(serde_json::from_str::<Value>(dashboard).unwrap()["uid"], "restamp");
    let manual = fs::read_to_string(project("docs/operations.md")).unwrap();
    let used = format!("{} {dashboard} {manual}", find(&rendered, "PrometheusRule")["spec"]);
    let names: Vec<_> =
        used.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("restamp_")).collect();
    assert!(names.len() > 20);
    // These two are off by default. tests/tools/alerts.rs asks for them.
    for name in names.into_iter().filter(|name| !["restamp_workload_state", "restamp_workload_trouble"].contains(name))
    {
        assert!(exposed.lines().any(|line| line.starts_with(name)), "{name} is not exposed");
    }
}

fn the_webhook_is_not_called_for_other_workloads() {
    let lab = private();
    let restamp = lab.start(&[]);
    let calls = || restamp.metric("restamp_admission_duration_seconds_count");
    let before = calls();
    for manifest in [deployment("plain").with("note", "x").on_template("note", "y"), stateful_set("bare")] {
        lab.deploy(&manifest);
        lab.replace(&manifest.image("app:2"));
    }
    Lab::named(&lab.plane, SYSTEM).create(&deployment("own").replicas(0).auto());
    assert_eq!(calls(), before);

    // Once for the Deployment, and not for its ReplicaSet, its status or its scale.
    let web = lab.deploy(&deployment("web").auto());
    lab.kubectl(&["scale", "--replicas=1", &web]).ok();
    lab.await_running(&web);
    assert_eq!(calls(), before + 1.0);

    // Where pin may be the default, once more for the creation of any workload.
    lab.kubectl(&["label", "namespace", &lab.namespace, "restamp.dev/pin=false"]).ok();
    let calls_for = |method: &str, url: String, manifest: &Manifest| {
        let before = calls();
        lab.plane.api.send(method, &format!("{url}?dryRun=All"), JSON, &manifest.0).ok();
        calls() - before
    };
    let creation = |manifest: Manifest| calls_for("POST", lab.path("deployment"), &manifest);
    wait_until("the label to take effect", || creation(deployment("new")) == 1.0);
    assert_eq!(creation(deployment("new").auto()), 2.0);
    assert_eq!(calls_for("PUT", lab.path("deployment/plain"), &deployment("plain")), 0.0);
}

fn cleanup_waits_for_the_uninstall_and_restarts_nothing() {
    let lab = private();
    let mut restamp = lab.start(&["--leader-elect"]);
    lab.set("secret/db", "1");
    let target = deployment("api").replicas(0).reads("secret/db");
    lab.create(&target);
    let workloads = [deployment("web").auto().reads("secret/db"), referrer("api", &target).auto()]
        .map(|manifest| lab.deploy(&manifest));
    lab.barrier();
    lab.set("secret/db", "2");
    lab.expect_all(&[(&workloads[0], 1), (&workloads[1], 1)]);
    let snapshot =
        || (workloads.each_ref().map(|w| lab.pod_uids(w)), ["deployment/web", "deployment/api"].map(|w| lab.stamp(w)));
    let before = snapshot();

    assert!(lab.restamp(&["cleanup"]).stderr.contains("restamp is running as"));
    // An uninstall takes the Role first, so the Lease is not released.
    restamp.process.kill();
    assert!(Lab::new(&lab.plane).restamp(&["cleanup"]).stderr.contains("nothing has restamp's annotations"));
    lab.plane.api.delete(&path(SYSTEM, "lease/restamp")).ok();
    for flags in [&[][..], &["--webhook=false"]] {
        let _restamp = lab.start(flags);
        // `cleanup` gives the marks only seconds to come back.
        lab.barrier();
        assert!(lab.restamp(&["cleanup"]).stderr.contains("came back"));
    }

    lab.uninstall();
    assert_eq!(lab.restamp(&["cleanup", "--dry-run"]).ok().lines().count(), 3);
    assert_eq!(lab.restamp(&["cleanup"]).ok().lines().count(), 3);
    for what in ["deployment/web", "deployment/api", "rollout/api"] {
        let annotations = lab.get(what)["metadata"]["annotations"].to_string().replace("restamp.dev/auto", "");
        assert!(!annotations.contains("restamp.dev/"), "{annotations}");
    }
    workloads.iter().for_each(|workload| lab.await_running(workload));
    assert_eq!(snapshot(), before);
}
