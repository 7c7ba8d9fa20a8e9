//! `restamp check`, which needs no cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::harness::{
    documents, items,
    manifest::{
        Manifest, cron_job, daemon_set, deployment, job, referrer, replica_set, rollout, source, stateful_set, workload,
    },
    process::{Output, project, run, scratch, tool},
    restamp::binary,
    text,
};

scenarios![
[
    it_says_what_each_workload_will_follow,
    each_mistake_has_its_position,
    it_says_what_is_pinned_and_what_cannot_be,
    every_way_of_saving_a_file_reads_the_same,
    a_directory_is_read_whole,
    what_is_too_large_or_broken_is_refused,
    yaml_that_kubectl_takes_is_not_refused,
    json_objects_in_a_row_keep_their_positions,
    input_with_nothing_to_check_fails,
    each_environment_is_checked_with_its_own_copies,
    a_namespaces_defaults_count,
    a_kustomize_patch_is_no_workload_and_no_error,
    what_stands_where_it_is_not_read_gets_a_warning,
    a_setting_with_no_opt_in_gets_a_warning,
    a_name_one_slip_from_a_consumed_source_gets_a_warning,
    what_is_right_passes_a_strict_check,
    annotations_inside_values_get_a_hint_to_render,
    each_line_says_what_a_change_does,
    a_restart_that_would_outrun_the_first_crash_gets_a_note,
    a_patch_that_may_add_a_probe_silences_that_note,
    the_state_label_is_a_mark_like_the_others,
    utf_16_with_no_byte_order_mark_is_refused_by_name,
    only_a_chart_with_templates_is_skipped,
    a_resource_that_cannot_be_read_is_named,
],
needs &["kubectl"] => [
    the_workloads_are_those_that_kustomize_builds,
    what_a_kustomization_uses_for_other_purposes_is_no_object,
    spellings_that_only_kubectl_takes_read_as_it_reads_them,
],
];

const AUTO: &str = "reloader.stakater.com/auto";
const PAUSE: &str = "deployment.reloader.stakater.com/pause-period";
const RELOAD: &str = "secret.reloader.stakater.com/reload";
const WAVE: &str = "wave.pusher.com/update-on-config-change";

fn check(input: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let file = scratch("check").join("input");
    fs::write(&file, input).unwrap();
    run(Command::new(binary())
        .args(["check", "-"])
        .args(flags)
        .env("KUBECONFIG", "/absent")
        .stdin(fs::File::open(file).unwrap()))
}

fn stream(manifests: &[&Manifest]) -> String {
    manifests.iter().map(|manifest| manifest.0.to_string()).collect::<Vec<_>>().join("\n---\n")
}

fn repository(files: &[(&str, String)]) -> PathBuf {
    let root = scratch("repository");
    for (name, text) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
    root
}

fn check_files(files: &[(&str, String)], arguments: &[&str]) -> Output {
    check_in(&repository(files), arguments)
}

fn check_in(root: &Path, arguments: &[&str]) -> Output {
    run(Command::new(binary()).arg("check").args(arguments).current_dir(root))
}

/// A file with a Deployment of that name, which has opted in.
fn followed(name: &str) -> String {
    stream(&[&deployment(name).auto().reads("secret/db")])
}

/// The names of the workloads in a JSON report, sorted.
fn names(report: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(report).unwrap();
    let mut names: Vec<_> = items(&report["workloads"]).iter().map(|it| text(&it["workload"]).to_owned()).collect();
    names.sort();
    names
}

/// The same for what the real Kustomize builds from a directory.
fn names_when_built(directory: &Path) -> Vec<String> {
    let built = run(tool("kubectl").arg("kustomize").arg(directory)).ok();
    names(&check(built, &["-ojson"]).ok())
}

/// It is the only finding, and fails a strict check alone.
#[track_caller]
fn assert_warns(manifest: &Manifest, part: &str) {
    let report: Value = serde_json::from_str(&check(stream(&[manifest]), &["-o", "json"]).ok()).unwrap();
    assert!(
        matches!(items(&report["warnings"]), [it] if text(&it["message"]).contains(part)),
        "no {part:?} in {report}"
    );
    assert_eq!(check(stream(&[manifest]), &["--strict"]).code, Some(1));
}

fn labelled(manifest: Manifest, key: &str) -> Manifest {
    manifest.merged(&json!({"metadata": {"labels": {key: "true"}}}))
}

fn namespace() -> Manifest {
    Manifest(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}))
}

fn sample(name: &str) -> String {
    fs::read_to_string(project(&format!("tests/manifests/{name}.yaml"))).unwrap()
}

fn it_says_what_each_workload_will_follow() {
    let expected = "\
<stdin>:5:1: Deployment/web, trigger rollout, follows
  configmap/app     all keys      by restamp.dev/auto
  secret/^tls-.*$   key tls.crt   by restamp.dev/sources
<stdin>:40:5: Rollout/api through Deployment/api, trigger manual, follows
  secret/db   key password   by reloader.stakater.com/auto
workloads followed: 2, errors: 0
";
    assert_eq!(check(sample("good"), &[]).ok(), expected);
}

fn it_says_what_is_pinned_and_what_cannot_be() {
    let web =
        deployment("web").reads("configmap/app").reads("secret/db").auto().set("pin", "configmap/app, secret/pull");
    let report = check(format!("{}\n---\n{}", web.0, cron_job("report").pinned().0), &[]).ok();
    for part in [
        "configmap/app   all keys   by restamp.dev/auto, pinned\n",
        "secret/db       all keys   by restamp.dev/auto\n",
        "warning: secret/pull is not pinned: no variable or volume reads it",
        "warning: restamp.dev/pin does nothing on a CronJob",
    ] {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
    let mistyped = check(deployment("web").set("pin", "ture").0.to_string(), &[]);
    assert!(mistyped.code == Some(1) && mistyped.stdout.contains("restamp.dev/pin: cannot read"), "{mistyped:?}");
}

fn each_mistake_has_its_position() {
    let output = check(sample("bad"), &[]);
    let expected = [
        "6:5: warning: restamp.dev/auto must be a string for Kubernetes to accept it; write \"true\"",
        "30:40: warning: restamp.dev/auto does nothing on the kind \"apps/v1 deployment\"",
        "7:5: error: \"restamp.dev/setle\" is not an annotation that restamp reads; the nearest is restamp.dev/settle",
        "8:5: error: restamp.dev/window: cannot read \"weekends\"",
        "9:5: error: reloader.stakater.com/search: \"True\" reads as off",
        "10:5: error: \"reloader.stakatar.com/auto\" is not an annotation that restamp reads; the nearest is reloader.stakater.com/auto",
        "15:9: error: restamp.dev/config-hash is written by restamp",
        "22:3: error: the workloadRef of Rollout/api names Deployment/gone",
        "26:38: error: restamp.dev/freeze: cannot read \"ture\"",
    ];
    let found: Vec<_> =
        output.stdout.lines().filter(|line| line.contains("error: ") || line.contains("warning: ")).collect();
    assert_eq!((output.code, found.len()), (Some(1), expected.len()), "{found:#?}");
    for (line, start) in found.iter().zip(expected) {
        assert!(line.starts_with(&format!("<stdin>:{start}")), "{line}");
    }
    let report: Value = serde_json::from_str(&check(sample("bad"), &["-o", "json"]).stdout).unwrap();
    assert_eq!((&report["mistakes"][0]["line"], &report["mistakes"][0]["file"]), (&json!(7), &json!("<stdin>")));
}

fn every_way_of_saving_a_file_reads_the_same() {
    let follows = |input: Vec<u8>| {
        let report: Value = serde_json::from_str(&check(input, &["-o", "json"]).ok()).unwrap();
        report["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .map(|w| json!([w["workload"], w["trigger"], w["follows"]]))
            .collect::<Vec<_>>()
    };
    let (yaml, objects) = (sample("good"), documents(&sample("good")));
    let marked = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let commented = format!("\u{feff}# Настройки 上线\n{yaml}");
    let forms = [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        commented.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        yaml.replace("---\napiVersion", "---\n\u{feff}apiVersion").into_bytes(),
        yaml.replace("\"true\"", "true").into_bytes(),
        [b"# caf\xe9\n", yaml.as_bytes()].concat(),
        serde_json::to_string_pretty(&objects).unwrap().replace("  ", "\t").into_bytes(),
        objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n").into_bytes(),
        objects.iter().map(Value::to_string).collect::<String>().into_bytes(),
        objects.iter().map(|object| format!("{object:#}\n").replace("  ", "")).collect::<String>().into_bytes(),
        objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into_bytes(),
    ];
    let expected = follows(yaml.into_bytes());
    for (index, form) in forms.into_iter().enumerate() {
        assert_eq!(follows(form), expected, "form {index}");
    }
}

fn a_directory_is_read_whole() {
    let good = sample("good");
    let (first, second) = good.split_once("  - apiVersion: apps/v1").unwrap();
    let files = [
        ("a/one.yaml", first.to_owned()),
        ("b/two.YML", format!("  - apiVersion: apps/v1{}", second.replace("*theirs", "{}"))),
    ];
    let ignored =
        [(".git/x.yaml", "{"), ("chart/Chart.yaml", ""), ("chart/templates/x.yaml", "{{ a }} b"), ("notes.txt", "{")]
            .map(|(name, text)| (name, text.to_owned()));
    let root = repository(&[&files[..], &ignored].concat());
    std::os::unix::fs::symlink(&root, root.join("loop")).unwrap();
    let output = run(Command::new(binary()).args(["check", "."]).current_dir(&root));
    assert!(output.stderr.contains("skipped the chart ./chart"));
    assert!(output.ok().contains("./b/two.YML:2:5: Rollout/api through Deployment/api"));
    assert_eq!(run(Command::new(binary()).args(["check", "absent.yaml"])).code, Some(2));
}

fn what_is_too_large_or_broken_is_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(",")));
    let cases = [
        (format!("a0: &a0 x\n{}", levels.collect::<String>()), "alias"),
        ("#".repeat((32 << 20) + 1), "32 MiB"),
        ("[".repeat(100_000), "cannot read it"),
        ("kind: Deployment\nmetadata:\n  name: a\n name: b\n".to_owned(), "<stdin>:4:"),
        ("apiVersion: v1\nkind:\u{a0}Secret\nmetadata: {}\n".to_owned(), "has a no-break space"),
    ];
    for (input, message) in cases {
        let output = check(input, &[]);
        assert!(output.code == Some(2) && output.stdout.contains(message), "{output:?}");
    }
}

fn yaml_that_kubectl_takes_is_not_refused() {
    let comments = "        # a note\n".repeat(200);
    let nested = format!("{}1{}", "{a: ".repeat(100), "}".repeat(100));
    let merges = "  - <<: *base\n".repeat(10_001);
    let beside = |data: &str| format!("{}---\nkind: Other\n{data}\n", sample("good"));
    for input in [
        sample("good").replacen("      containers:\n", &format!("      containers:\n{comments}"), 1),
        beside("commit: 12e4567\nlimit: .inf"),
        beside("null: a key"),
        beside(&format!("schema: {nested}")),
        beside(&format!("base: &base {{a: 1}}\nall:\n{merges}")),
    ] {
        assert!(check(input, &[]).ok().contains("workloads followed: 2"));
    }
}

fn json_objects_in_a_row_keep_their_positions() {
    let (fine, bad) = (source("secret/db", &[]).0, deployment("web").auto().set("window", "soon").0.to_string());
    let (width, column) = (fine.to_string().len(), bad.find("\"restamp.dev/window").unwrap() + 1);
    for (input, position) in [
        (format!("{fine}\n\n{bad}"), format!("3:{column}")),
        (format!("{fine}\n{fine} {bad}"), format!("2:{}", width + 1 + column)),
        (format!("{fine}\n{fine}\n{{\"a\": [}}"), "3:7".to_owned()),
    ] {
        let output = check(input, &[]);
        assert!(output.stdout.contains(&format!("<stdin>:{position}: error: ")), "no {position} in {output:?}");
    }
}

fn input_with_nothing_to_check_fails() {
    for input in ["", "\n", "---\n# Source: shop/templates/all.yaml\n---\n", "Error: chart not found\n", "null"] {
        let output = check(input, &[]);
        assert!(output.code == Some(2) && output.stdout.contains("holds no Kubernetes object"), "{output:?}");
    }
    // This is an answer, from a command that has worked.
    check("{apiVersion: v1, kind: List, items: []}", &["--strict"]).ok();

    let files = [("full/web.yaml", sample("good")), ("full/off.yaml", "# off".into()), ("bare/notes.txt", "a".into())];
    for (arguments, code) in [
        (&["bare"][..], 2),
        (&["full/off.yaml"], 2),
        (&["full", "-"], 2),
        (&["full", "--strict"], 0),
        (&["full/web.yaml", "full/off.yaml"], 0),
        (&["full/web.yaml", "full/off.yaml", "--strict"], 1),
    ] {
        assert_eq!(check_files(&files, arguments).code, Some(code), "{arguments:?}");
    }
}

fn each_environment_is_checked_with_its_own_copies() {
    let follows = |files: &[(&str, &[&Manifest])]| {
        let files: Vec<_> = files.iter().map(|(name, manifests)| (*name, stream(manifests))).collect();
        let report: Value = serde_json::from_str(&check_files(&files, &[".", "./", "-o", "json"]).ok()).unwrap();
        let row = |it: &Value| format!("{} {}", text(&it["trigger"]), text(&it["follows"][0]["source"]));
        items(&report["workloads"]).iter().map(row).collect::<Vec<_>>()
    };
    let [dev, prod] = ["secret/dev", "secret/prod"].map(|secret| deployment("shop").replicas(0).reads(secret));
    let eager = referrer("shop", &dev).auto();
    let manual = eager.clone().set("trigger", "manual");

    let both = ["rollout secret/dev", "manual secret/prod"];
    assert_eq!(follows(&[("dev/a.yaml", &[&dev, &eager]), ("prod/a.yaml", &[&prod, &manual])]), both);
    assert_eq!(follows(&[("all.yaml", &[&dev, &eager, &prod, &manual])]), both);
    let apart = |[a, b, c, d]: [&str; 4]| follows(&[(a, &[&dev]), (b, &[&eager]), (c, &[&prod]), (d, &[&manual])]);
    assert_eq!(apart(["dev/a.yaml", "dev/b.yaml", "prod/b.yaml", "prod/a.yaml"]), both);
    assert_eq!(apart(["pods/dev.yaml", "rollouts/dev.yaml", "pods/prod.yaml", "rollouts/prod.yaml"]), both);
    assert_eq!(
        follows(&[("base/a.yaml", &[&dev]), ("dev/a.yaml", &[&eager]), ("prod/a.yaml", &[&manual])]),
        ["rollout secret/dev", "manual secret/dev"]
    );
    assert_eq!(
        follows(&[("base/a.yaml", &[&eager]), ("dev/a.yaml", &[&dev]), ("prod/a.yaml", &[&prod])]),
        ["rollout secret/dev", "rollout secret/prod"]
    );
    let placed = dev.clone().merged(&json!({"metadata": {"namespace": "shop"}}));
    assert_eq!(follows(&[("a.yaml", &[&placed, &eager])]), ["rollout secret/dev"]);

    let (web, db) = (deployment("web").auto().reads("secret/db"), source("secret/db", &[]));
    let hidden = db.clone().set("ignore", "true");
    assert_eq!(
        follows(&[("dev/a.yaml", &[&web, &db]), ("prod/a.yaml", &[&web, &hidden])]),
        ["rollout secret/db", "rollout "]
    );

    let wrong = stream(&[&prod.replicas(2), &eager.clone().set("trigger", "restart-at")]);
    let output = check_files(&[("dev/a.yaml", stream(&[&dev, &eager])), ("prod/a.yaml", wrong)], &["."]);
    let error = output.stdout.lines().find(|line| line.contains("error: restamp.dev/trigger: restart-at would miss"));
    assert!(output.code == Some(1) && error.is_some_and(|line| line.starts_with("./prod/a.yaml:3:")), "{output:?}");
}

fn a_namespaces_defaults_count() {
    let web = deployment("web").reads("secret/db").set("settle", "1m");
    let elsewhere = deployment("other").reads("secret/db").merged(&json!({"metadata": {"namespace": "other"}}));
    let [dev, prod] =
        ["rollout", "manual"].map(|trigger| namespace().auto().set("trigger", trigger).set("notify", "ops"));
    let files = [
        ("dev/namespace.yaml", stream(&[&dev])),
        ("dev/web.yaml", stream(&[&web, &elsewhere])),
        ("prod/namespace.yaml", stream(&[&prod])),
        ("prod/web.yaml", stream(&[&web])),
        ("third/web.yaml", stream(&[&deployment("third").reads("secret/db")])),
    ];
    let report: Value = serde_json::from_str(&check_files(&files, &[".", "--strict", "-ojson"]).ok()).unwrap();
    let row = |it: &Value| [&it["workload"], &it["trigger"], &it["follows"][0]["source"]].map(text).join(" ");
    assert_eq!(
        items(&report["workloads"]).iter().map(row).collect::<Vec<_>>(),
        ["Deployment/web rollout secret/db", "Deployment/web manual secret/db"]
    );

    let output = check(stream(&[&namespace().auto().set("window", "nights"), &web]), &["-ojson"]);
    assert_eq!((output.code, output.stdout.matches("cannot read").count()), (Some(1), 1), "{output:?}");
}

fn a_kustomize_patch_is_no_workload_and_no_error() {
    let whole = stream(&[&deployment("web").set("settle", "1m").reads("secret/db")]);
    let bare = Manifest(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}})).auto();
    let with_pods = bare.clone().pod_spec(&json!({"containers": [{"name": "app", "image": "app:2"}]}));
    let overlay = |list: &str, patch: &Manifest| {
        let kustomization = format!("resources: [../base]\n{list}");
        [
            ("base/web.yaml", whole.clone()),
            ("prod/kustomization.yaml", kustomization),
            ("prod/p/on.yaml", stream(&[patch])),
        ]
    };
    for (files, path) in [
        (overlay("patches: [{path: p/on.yaml}]", &bare), "."),
        (overlay("patchesStrategicMerge: [./p/on.yaml]", &with_pods), "."),
        (overlay("patches: [{path: p/on.yaml}]", &with_pods), "prod/p/on.yaml"),
        (overlay("", &bare), "."),
    ] {
        let report = check_files(&files, &[path, "--strict"]).ok();
        assert!(report.contains("note: restamp.dev/auto is in a Kustomize patch"), "{report}");
        assert!(report.contains("`kustomize build`") && report.contains("workloads followed: 0"), "{report}");
    }
    let output = check_files(&overlay("patches: [{path: p/on.yaml}]", &bare.clone().set("window", "soon")), &["."]);
    assert!(output.code == Some(1) && output.stdout.contains("error: restamp.dev/window"), "{output:?}");

    let mut report = cron_job("report").set("rerun", "true");
    report.0["spec"]["jobTemplate"] = report.0["spec"]["jobTemplate"]["spec"].take();
    for broken in
        [stream(&[&report]), format!("{whole}\n---\n{}", stream(&[&bare.clone().spec(&json!({"selector": {}}))]))]
    {
        assert_eq!(check(broken, &[]).code, Some(1));
    }
    assert_eq!(
        check(format!("{whole}\n---\n{}", stream(&[&bare])), &["--strict"])
            .stdout
            .matches("if this is a patch")
            .count(),
        1
    );
    check_files(
        &overlay("commonAnnotations: {restamp.dev/auto: 'true'}", &source("secret/db", &[])),
        &[".", "--strict"],
    )
    .ok();
    check_files(&overlay("images: []", &bare), &["prod/kustomization.yaml"]).ok();

    assert_warns(&bare, "if this is a patch");
    let output = check(stream(&[&deployment("web").auto().spec(&json!({"template": null}))]), &[]);
    assert!(output.code == Some(1) && output.stdout.contains("it has no pod template"), "{output:?}");
}

fn what_stands_where_it_is_not_read_gets_a_warning() {
    let (plain, web) = (|| deployment("web"), || deployment("web").with(AUTO, "true"));
    let on_pods = json!({"template": {"metadata": {"labels": {"restamp.dev/auto": "true"}}}});
    let on_jobs = json!({"jobTemplate": {"metadata": {"annotations": {AUTO: "true"}}}});
    let (not_on_pods, strategy) = ("is not read on the pod template", "reloader.stakater.com/rollout-strategy");
    for (manifest, part) in [
        (labelled(plain(), AUTO), "reloader.stakater.com/auto is not read as a label"),
        (plain().spec(&on_pods), "restamp.dev/auto is not read as a label"),
        (labelled(source("secret/db", &[]), "reloader.stakater.com/match"), "is not read as a label"),
        (labelled(namespace(), "restamp.dev/freeze"), "is not read as a label"),
        (plain().merged(&json!({"metadata": {AUTO: "true"}})), "is not read under \"metadata\""),
        (cron_job("report").spec(&on_jobs), "is not read under \"spec.jobTemplate.metadata.annotations\""),
        (web().on_template(PAUSE, "1m"), not_on_pods),
        (web().on_template("secrets.exclude.reloader.stakater.com/reload", "db"), not_on_pods),
        (rollout("api").auto().on_template(strategy, "restart"), not_on_pods),
        (plain().on_template(WAVE, "true"), not_on_pods),
        (web().on_template(RELOAD, "db"), "while the Deployment has reloader.stakater.com/auto"),
        (stateful_set("db").auto().on_template(PAUSE, "1m"), "is for Deployments"),
        (web().with(strategy, "restart"), "is for Argo Rollouts"),
        (web().with("reloader.stakater.com/ignore", "true"), "belongs on a ConfigMap or a Secret"),
        (web().with("wave.pusher.com/extra-secrets", "db"), "does nothing without wave.pusher.com/update"),
        (cron_job("report").with(WAVE, "true"), "does nothing on a CronJob; use restamp.dev/rerun"),
        (web().set("rerun", "true"), "is for Jobs and CronJobs"),
        (source("secret/db", &[]).set("trigger", "manual"), "does nothing on a Secret; put it on the workload"),
        (labelled(namespace(), "restamp.dev/pinn"), "the nearest is restamp.dev/pin"),
        (namespace().pinned(), "write it as a label"),
        (namespace().with(AUTO, "true"), "is not read on a Namespace"),
    ] {
        assert_warns(&manifest, part);
    }
}

fn a_setting_with_no_opt_in_gets_a_warning() {
    let unless = "unless its namespace, a workloadRef partner or a flag opts it in";
    assert_warns(&deployment("web").set("trigger", "manual"), unless);
    assert_warns(&deployment("web").on_template("restamp.dev/in-place", "true"), unless);
    assert_warns(&deployment("web").with(PAUSE, "1m"), unless);
    assert_warns(&cron_job("report").auto(), "add restamp.dev/rerun");
    assert_warns(&replica_set("api").with(AUTO, "true"), "no Rollout in these manifests names ReplicaSet/api");
    check(stream(&[&deployment("web").set("trigger", "manual")]), &["--strict", "--auto-reload-all"]).ok();
}

fn a_name_one_slip_from_a_consumed_source_gets_a_warning() {
    let web = || deployment("web").reads("secret/shop-db").reads("configmap/app.conf");
    for (manifest, meant) in [
        (web().with(RELOAD, "other, shop-bd"), "secret/shop-db"),
        (web().set("sources", "secret/shop-d:password"), "secret/shop-db"),
        (web().set("sources", "configmap/shop-db"), "secret/shop-db"),
        (web().auto().set("ignore", "secret/shopdb"), "secret/shop-db"),
        (web().with(WAVE, "true").with("wave.pusher.com/extra-secrets", "shop-dbs"), "secret/shop-db"),
        (web().on_template("configmap.reloader.stakater.com/reload", "app.cnf"), "configmap/app.conf"),
    ] {
        assert_warns(&manifest, &format!("did you mean {meant}?"));
    }
}

fn what_is_right_passes_a_strict_check() {
    let web = || deployment("web").reads("secret/db-1");
    let target = deployment("api").replicas(0).set("settle", "1m");
    let everywhere = web().with(AUTO, "true").with(PAUSE, "1m").on_template(AUTO, "true").on_template(PAUSE, "1m");
    let cases: [&[&Manifest]; 10] = [
        &[&everywhere],
        &[&web().with(RELOAD, "db-1").on_template(AUTO, "true")],
        &[&labelled(web().auto(), "restamp.dev/auto")],
        &[&labelled(namespace().auto().set("trigger", "manual"), "restamp.dev/pin")],
        &[&labelled(source("configmap/app-1", &[]).set("snapshot-of", "app"), "restamp.dev/snapshot")],
        &[&target, &referrer("api", &target).auto()],
        &[&web().set("enabled", "false").set("settle", "1m")],
        &[&web().with(RELOAD, "db-1,db-2,unrelated")],
        &[&web().with(RELOAD, "db.1")],
        &[&web().with(RELOAD, "db-2"), &source("secret/db-2", &[])],
    ];
    for manifests in cases {
        assert!(check(stream(manifests), &["--strict"]).ok().ends_with("errors: 0, warnings: 0\n"));
    }
}

fn annotations_inside_values_get_a_hint_to_render() {
    let report = check(sample("embedded"), &["--strict"]).ok();
    let notes: Vec<_> = report.lines().filter_map(|line| line.split_once(": note: ")).collect();
    let expected = [
        ("<stdin>:8:7", "helm template"),
        ("<stdin>:17:7", "helm template"),
        ("<stdin>:28:14", "helm template"),
        ("<stdin>:34:3", "helm template"),
        ("<stdin>:37:3", "helm template"),
        ("<stdin>:42:5", "kustomize build"),
    ];
    assert_eq!(notes.len(), expected.len(), "{report}");
    for ((position, note), (line, command)) in notes.into_iter().zip(expected) {
        assert!(position == line && note.starts_with(AUTO) && note.contains(command), "{report}");
    }
    let values = json!({"podAnnotations": {AUTO: "true", "restamp.dev/setle": "1m"}});
    assert_warns(&Manifest(values), "the nearest is restamp.dev/settle");
}

fn each_line_says_what_a_change_does() {
    let report = || cron_job("report").set("rerun", "true");
    let strategy = |strategy| stateful_set("db").auto().spec(&json!({"updateStrategy": strategy}));
    let on_delete = || strategy(json!({"type": "OnDelete"}));
    let in_place = || deployment("web").auto().set("in-place", "true");
    let config = workload("apps.openshift.io/v1", "DeploymentConfig", "web").auto();
    for (manifest, part) in [
        (report(), "CronJob/report, each change starts a Job, follows"),
        (cron_job("report").with(RELOAD, "db"), "CronJob/report, each change starts a Job, follows"),
        (report().set("in-place", "true"), "CronJob/report, each change starts a Job, follows"),
        (report().set("trigger", "manual"), "trigger manual, each approved change starts a Job, follows"),
        (report().spec(&json!({"suspend": true})), "starts a Job once CronJob/report is resumed"),
        (job("load").set("rerun", "true"), "Job/load, each change starts a copy of the Job, follows"),
        (on_delete(), "StatefulSet/db, each change reaches only the pods that you delete"),
        (on_delete().set("in-place", "true"), "StatefulSet/db, each change replaces its pods in place"),
        (strategy(json!({"rollingUpdate": {"partition": 1}})), "rolls only the pods that its partition allows"),
        (config.spec(&json!({"triggers": []})), "each change waits for a rollout that you start"),
        (in_place().set("trigger", "sync"), "trigger sync, each approved change replaces its pods in place"),
        (in_place().reads("configmap/app").pinned(), "Deployment/web, trigger rollout, follows"),
        (in_place().set("in-place", "secret/db"), "by restamp.dev/auto, in place\n"),
        (deployment("web").auto().spec(&json!({"paused": true})), "is held until Deployment/web is resumed"),
        (deployment("web").auto().set("window", "soon"), "is held until the annotations are fixed"),
        (rollout("api").auto().set("trigger", "restart-at"), "Rollout/api, trigger restart-at, follows"),
    ] {
        let report = check(stream(&[&manifest.reads("secret/db")]), &[]).stdout;
        assert!(report.contains(part), "no {part:?} in {report}");
    }
    let json: Value = serde_json::from_str(&check(stream(&[&report()]), &["-ojson"]).ok()).unwrap();
    let row = &json["workloads"][0];
    assert_eq!((text(&row["trigger"]), text(&row["outcome"])), ("rollout", "each change starts a Job"));
}

/// The workloads that a report has the note on readiness for.
fn unguarded(report: &str) -> Vec<&str> {
    let notes = report.lines().filter_map(|line| line.split_once(": note: ")?.1.split_once(" has no readiness probe"));
    notes.map(|(workload, _)| workload).collect()
}

fn a_restart_that_would_outrun_the_first_crash_gets_a_note() {
    let probe = json!({"tcpSocket": {"port": 80}});
    let strategy = |manifest: Manifest, strategy: Value| manifest.spec(&json!({"strategy": strategy}));
    let canary = |name, steps: Value| strategy(rollout(name), json!({"canary": {"steps": steps}}));
    let blue_green = |name, settings: Value| strategy(rollout(name), json!({"canary": null, "blueGreen": settings}));
    let updated = |manifest: Manifest, strategy: Value| manifest.spec(&json!({"updateStrategy": strategy}));
    let sidecar = json!({"initContainers": [{"name": "proxy", "restartPolicy": "Always", "readinessProbe": probe}]});
    let noted = [
        deployment("plain"),
        deployment("single").replicas(1),
        deployment("autoscaled").spec(&json!({"replicas": null})),
        deployment("live").container(&json!({"livenessProbe": probe})).spec(&json!({"minReadySeconds": 0})),
        stateful_set("db"),
        daemon_set("agent"),
        updated(stateful_set("evicted"), json!({"type": "OnDelete"})).set("in-place", "true"),
        canary("weights", json!([{"setWeight": 50}, {"setWeight": 100}, {"pause": {}}])),
        canary("restarted", json!([{"pause": {}}])).set("trigger", "restart-at"),
        blue_green("switched", json!({"activeService": "a"})),
    ];
    let spared = [
        deployment("probed").container(&json!({"readinessProbe": probe})),
        deployment("starting").container(&json!({"startupProbe": probe})),
        deployment("meshed").pod_spec(&sidecar),
        deployment("gated").pod_spec(&json!({"readinessGates": [{"conditionType": "a.test/b"}]})),
        deployment("patient").spec(&json!({"minReadySeconds": 30})),
        deployment("off").replicas(0),
        deployment("opted-out").set("enabled", "false"),
        deployment("follows-nothing").set("ignore", "secret/db"),
        deployment("single-in-place").replicas(1).set("in-place", "true"),
        strategy(deployment("recreated"), json!({"type": "Recreate"})),
        strategy(deployment("at-once"), json!({"rollingUpdate": {"maxUnavailable": "100%"}})),
        stateful_set("single").replicas(1),
        updated(stateful_set("by-hand"), json!({"type": "OnDelete"})),
        updated(stateful_set("partitioned"), json!({"rollingUpdate": {"partition": 1}})),
        canary("paused", json!([{"setWeight": 50}, {"pause": {}}])),
        blue_green("promoted", json!({"autoPromotionEnabled": false})),
        job("load").set("rerun", "true"),
        cron_job("report").set("rerun", "true"),
    ];
    let all: Vec<_> = noted.iter().chain(&spared).map(|it| it.clone().auto().reads("secret/db")).collect();
    let report = check(stream(&all.iter().collect::<Vec<_>>()), &["--strict"]).ok();
    let name = |it: &Manifest| format!("{}/{}", text(&it.0["kind"]), text(&it.0["metadata"]["name"]));
    assert_eq!(unguarded(&report), noted.each_ref().map(name));

    // The probe is the target's to have, and minReadySeconds the Rollout's.
    let (target, patient) = (deployment("api").replicas(0).reads("secret/db"), json!({"minReadySeconds": 30}));
    let api = referrer("api", &target).auto();
    for (target, api, expected) in [
        (target.clone().spec(&patient), api.clone(), &["Rollout/api"][..]),
        (target.clone(), api.clone().spec(&patient), &[]),
        (target.container(&json!({"readinessProbe": probe})), api, &[]),
    ] {
        assert_eq!(unguarded(&check(stream(&[&target, &api]), &["--strict"]).ok()), expected);
    }
}

fn a_patch_that_may_add_a_probe_silences_that_note() {
    let patch = |name, spec: Value| {
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}).to_string()
    };
    let patient = || json!({"minReadySeconds": 30});
    let operation = json!([{"op": "add", "path": "/spec/template/spec/containers/0/readinessProbe", "value": {}}]);
    let (listed, aimed) = (json!({"path": "p.yaml"}), json!({"path": "p.yaml", "target": {"kind": "Deployment"}}));
    let inline = json!({"patch": operation.to_string(), "target": {"kind": "Deployment"}});
    for (entry, patch, expected) in [
        (&listed, patch("web", json!({"replicas": 3})), &["Deployment/api", "Deployment/web"][..]),
        (&listed, patch("web", patient()), &["Deployment/api"]),
        (&aimed, patch("any", patient()), &[]),
        (&aimed, operation.to_string(), &[]),
        (&inline, String::new(), &[]),
    ] {
        let kustomization = json!({"resources": ["api.yaml", "web.yaml"], "patches": [entry]}).to_string();
        let files = [
            ("api.yaml", followed("api")),
            ("web.yaml", followed("web")),
            ("kustomization.yaml", kustomization),
            ("p.yaml", patch),
        ];
        assert_eq!(unguarded(&check_files(&files, &["."]).ok()), expected, "{files:?}");
    }
}

fn the_state_label_is_a_mark_like_the_others() {
    let output = check(stream(&[&labelled(deployment("web").auto(), "restamp.dev/state")]), &["--strict"]);
    assert!(output.stdout.contains("error: restamp.dev/state is written by restamp"), "{output:?}");
    assert!(output.code == Some(1) && output.stdout.ends_with("errors: 1, warnings: 0\n"), "{output:?}");
}

fn utf_16_with_no_byte_order_mark_is_refused_by_name() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let output = check(sample("good").encode_utf16().flat_map(bytes).collect::<Vec<_>>(), &[]);
        let cause = "UTF-16 with no byte order mark does; save it as UTF-8";
        assert!(output.code == Some(2) && output.stdout.contains(cause), "{output:?}");
    }
}

fn only_a_chart_with_templates_is_skipped() {
    let chart = || "{apiVersion: v2, name: versions, version: 1.0.0}".to_owned();
    let files = [
        ("plain/Chart.yaml", chart()),
        ("plain/templates/.gitkeep", String::new()),
        ("plain/web.yaml", followed("beside")),
        ("plain/charts/cache/Chart.yaml", chart()),
        ("plain/charts/cache/templates/all.yaml", "{{ a }} b".to_owned()),
        ("mixed/Chart.yaml", chart()),
        ("mixed/templates/kustomization.yaml", "{{ a }} b".to_owned()),
        ("mixed/files/settings.yaml", "{{ a }} b".to_owned()),
        ("mixed/extras/kustomization.yaml", "resources: [web.yaml]".to_owned()),
        ("mixed/extras/web.yaml", followed("listed")),
    ];
    assert_eq!(
        names(&check_files(&files, &[".", "--strict", "-ojson"]).ok()),
        ["Deployment/beside", "Deployment/listed"]
    );

    let misspelt = ("plain/api.yaml", stream(&[&deployment("api").set("atuo", "true")]));
    let output = check_files(&[&files[..], &[misspelt]].concat(), &["."]);
    assert!(output.code == Some(1) && output.stdout.contains("./plain/api.yaml:1:"), "{output:?}");
}

fn the_workloads_are_those_that_kustomize_builds() {
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [agent.yml]}";
    let root = repository(&[
        ("prod/kustomization.yaml", "resources: [web.txt, .hidden/api, ../base]\ncomponents: [../agent]".to_owned()),
        ("prod/web.txt", followed("web")),
        ("prod/.hidden/api", followed("api")),
        ("base/Kustomization", "bases: [./nested/]".to_owned()),
        ("base/unlisted.yaml", followed("unlisted")),
        ("base/nested/kustomization.yml", "resources: [db.manifest]".to_owned()),
        ("base/nested/db.manifest", followed("db")),
        ("agent/kustomization.yaml", component.to_owned()),
        ("agent/agent.yml", followed("agent")),
    ]);
    let built = names_when_built(&root.join("prod"));
    assert_eq!(built.len(), 4);
    for (directory, paths) in [
        ("", &["prod"][..]),
        ("", &["prod/kustomization.yaml"]),
        ("", &["agent", "prod/", "./prod"]),
        ("prod", &["."]),
        ("prod", &["kustomization.yaml"]),
    ] {
        let report = check_in(&root.join(directory), &[paths, &["--strict", "-ojson"]].concat()).ok();
        assert_eq!(names(&report), built, "{paths:?}");
    }
    assert!(check_in(&root, &["prod"]).ok().contains("\nbase/nested/db.manifest:1:"));
}

fn what_a_kustomization_uses_for_other_purposes_is_no_object() {
    let kustomization = "
resources: [web.yaml]
patches: [{path: scale.patch}]
configMapGenerator:
  - {name: files, files: [web.yaml, runner.yaml, settings=broken.json], envs: [env.yml]}
secretGenerator: [{name: helm, files: [values.yaml=chart.yaml]}]
generators: [generator.yaml]
transformers:
  - patcher.yaml
  - '{apiVersion: builtin, kind: PatchStrategicMergeTransformer, metadata: {name: a}, paths: [inline.yaml]}'
";
    let plugin = |kind, rest| format!("{{apiVersion: builtin, kind: {kind}, metadata: {{name: b}}, {rest}}}");
    let misspelt = stream(&[&deployment("runner").auto().set("setle", "1m")]);
    let root = repository(&[
        ("app/kustomization.yaml", kustomization.to_owned()),
        ("app/web.yaml", followed("web")),
        ("app/scale.patch", followed("web")),
        ("app/runner.yaml", misspelt.clone()),
        ("app/broken.json", "{{ not: json".to_owned()),
        ("app/env.yml", "A={b: [".to_owned()),
        ("app/chart.yaml", format!("podAnnotations: {{{AUTO}: 'true'}}\n---\n{misspelt}")),
        ("app/generator.yaml", plugin("ConfigMapGenerator", "files: [generated.yaml]")),
        ("app/generated.yaml", misspelt.clone()),
        ("app/patcher.yaml", plugin("PatchTransformer", "path: patched.yaml")),
        ("app/patched.yaml", followed("web")),
        ("app/inline.yaml", followed("web")),
        ("helm/kustomization.yaml", "helmCharts: [{name: a, valuesFile: a.yaml}]".to_owned()),
        ("helm/a.yaml", misspelt),
    ]);
    let report = check_in(&root, &[".", "--strict", "-ojson"]).ok();
    assert_eq!(names(&report), names_when_built(&root.join("app")));
    for part in ["sits in Helm values", "scale.patch"] {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
    // As a commit hook names it.
    let report = check_in(&root, &["app/runner.yaml", "app/broken.json", "--strict"]).ok();
    assert_eq!(report.matches("note: a kustomization uses it, but not as a resource").count(), 2, "{report}");
}

fn a_resource_that_cannot_be_read_is_named() {
    let resources = "resources:\n- gone.yaml\n- https://me:hunter2@git.test/shop//base\n- ../b\n- broken.txt\n- '-'";
    let files = [
        ("a/kustomization.yaml", resources.to_owned()),
        ("a/broken.txt", "a: b\n c: d".to_owned()),
        ("b/kustomization.yaml", "resources: [../a, .]".to_owned()),
    ];
    let output = check_files(&files, &["a"]);
    for part in [
        "a/kustomization.yaml:2:3: warning: the resource \"gone.yaml\" is not there",
        "a/kustomization.yaml:3:3: note: this resource is remote",
        "a/broken.txt:2:3: error: cannot read it",
    ] {
        assert!(output.stdout.contains(part), "no {part:?} in {output:?}");
    }
    assert!(output.code == Some(2) && !output.stdout.contains("hunter2"), "{output:?}");
}

fn spellings_that_only_kubectl_takes_read_as_it_reads_them() {
    let file = project("tests/manifests/lenient.yaml");
    let mut kubectl = tool("kubectl");
    kubectl.args(["label", "--local", "a=b", "-ojson", "-f"]).arg(file).env("KUBECONFIG", "/absent");
    let expected = check(run(&mut kubectl).ok(), &[]).ok();
    assert!(expected.contains("secret/db") && expected.contains("configmap/app"), "{expected}");

    for yaml in [sample("lenient"), sample("lenient").replace('\n', "\r\n"), sample("lenient").replace('\n', "\r")] {
        let report = check(yaml, &["--strict"]).ok();
        let rows = |report: &str| report.lines().filter(|it| it.starts_with("  ")).collect::<Vec<_>>().join("\n");
        assert_eq!(rows(&report), rows(&expected));
        assert!(report.starts_with("<stdin>:17:1: Deployment/web, trigger manual"), "{report}");
    }
    // What only looks like an alias keeps its spelling, and an alias to nothing is still an error.
    let output = check(sample("lenient").replace(": manual", ": \"*name: [-]\""), &[]);
    assert!(output.stdout.contains("cannot read \"*name: [-]\""), "{output:?}");
    let output = check(sample("lenient").replace("*trigger:", "*other:"), &[]);
    assert!(output.code == Some(2) && output.stdout.contains("<stdin>:25:5: error: "), "{output:?}");
}
