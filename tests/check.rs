//! `restamp check`, which needs no cluster.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::harness::{
    documents,
    manifest::{cron_job, deployment},
    process::{Output, project, run, scratch},
    restamp::binary,
};

scenarios![[
    it_says_what_each_workload_will_follow,
    each_mistake_has_its_position,
    it_says_what_is_pinned_and_what_cannot_be,
    every_way_of_saving_a_file_reads_the_same,
    a_directory_is_read_whole,
    what_is_too_large_or_broken_is_refused,
]];

fn check(input: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let file = scratch("check").join("input");
    fs::write(&file, input).unwrap();
    run(Command::new(binary())
        .args(["check", "-"])
        .args(flags)
        .env("KUBECONFIG", "/absent")
        .stdin(fs::File::open(file).unwrap()))
}

fn sample(name: &str) -> String {
    fs::read_to_string(project(&format!("tests/manifests/{name}.yaml"))).unwrap()
}

fn it_says_what_each_workload_will_follow() {
    let expected = "\
<stdin>:5:1: Deployment/web, trigger rollout, follows
  configmap/app     all keys      by restamp.dev/auto
  secret/^tls-.*$   key tls.crt   by restamp.dev/sources
<stdin>:38:5: Rollout/api through Deployment/api, trigger manual, follows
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
        "6:5: warning: restamp.dev/auto must be a string for Kubernetes to take it; write \"true\"",
        "30:40: warning: restamp.dev/auto does nothing on the kind \"apps/v1 deployment\"",
        "7:5: error: \"restamp.dev/setle\" is not an annotation that restamp reads; the nearest is restamp.dev/settle",
        "8:5: error: restamp.dev/window: cannot read \"weekends\"",
        "9:5: error: reloader.stakater.com/search: \"True\" reads as off",
        "10:5: error: \"reloader.stakatar.com/auto\" is not an annotation that restamp reads; the nearest is reloader.stakater.com/auto",
        "15:9: error: restamp.dev/config-hash is restamp's to write",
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
    let forms = [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        yaml.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        yaml.replace("\"true\"", "true").into_bytes(),
        [b"# caf\xe9\n", yaml.as_bytes()].concat(),
        serde_json::to_string_pretty(&objects).unwrap().replace("  ", "\t").into_bytes(),
        objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into_bytes(),
    ];
    let expected = follows(yaml.into_bytes());
    for (index, form) in forms.into_iter().enumerate() {
        assert_eq!(follows(form), expected, "form {index}");
    }
    assert!(check("", &[]).ok().contains("workloads followed: 0"));
}

fn a_directory_is_read_whole() {
    let root = scratch("repository");
    let good = sample("good");
    let (first, second) = good.split_once("  - apiVersion: apps/v1").unwrap();
    let files = [
        ("a/one.yaml", first.to_owned()),
        ("b/two.YML", format!("  - apiVersion: apps/v1{}", second.replace("*theirs", "{}"))),
    ];
    let ignored =
        [(".git/x.yaml", "{"), ("chart/Chart.yaml", ""), ("chart/templates/x.yaml", "{{ a }} b"), ("notes.txt", "{")]
            .map(|(name, text)| (name, text.to_owned()));
    for (name, text) in files.iter().chain(&ignored) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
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
    ];
    for (input, message) in cases {
        let output = check(input, &[]);
        assert!(output.code == Some(2) && output.stdout.contains(message), "{output:?}");
    }
}
