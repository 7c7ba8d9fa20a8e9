//! `restamp diff` for files and for a source. A preview is held against what the same files then do.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second, items,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, source},
        process::{Output, run, scratch, tool},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![
    [
        exactly_the_predicted_workloads_restart,
        copies_are_one_change_in_the_stages_that_it_then_takes,
        what_was_undone_or_halted_is_known_without_the_key,
        hiding_or_showing_a_pinned_source_restarts_with_no_key_changed,
        showing_a_source_restarts_nothing_where_the_lease_says_that_nothing_is_pinned,
        flags_say_which_files_count_and_who_applies_them,
        a_mistake_is_placed_and_repeats_no_value,
    ],
    needs &["helm3", "helm4"] => [the_keys_are_those_that_each_way_of_applying_leaves],
];

fn file(manifests: &[&Manifest]) -> String {
    let path = scratch("preview").join("all.yaml");
    fs::write(&path, manifests.iter().map(|it| format!("---\n{}\n", it.0)).collect::<Vec<_>>().concat()).unwrap();
    path.display().to_string()
}

#[track_caller]
fn report(output: &Output) -> Value {
    assert_eq!(output.code, Some(1), "{output:?}");
    output.stdout.parse().unwrap()
}

/// For each workload that uses the source: its hold, or else its outcome.
fn fates(report: &Value, source: &str) -> BTreeMap<String, String> {
    let entry = items(&report["sources"]).iter().find(|it| it["source"] == source).unwrap();
    let fate = |it: &Value| text(if it["hold"].is_null() { &it["outcome"] } else { &it["hold"] }).to_owned();
    items(&entry["workloads"]).iter().map(|it| (text(&it["workload"]).to_lowercase(), fate(it))).collect()
}

/// The same for somebody who may only read, and only here, as for one who has restamp's key.
#[track_caller]
fn preview(lab: &Lab, reader: &Path, file: &str) -> Value {
    let arguments = ["diff", "-f", file, "-o", "json"];
    let [admins, readers] = [lab.restamp(&arguments), lab.restamp_as(reader, &arguments)].map(|it| report(&it));
    assert_eq!(admins["sources"], readers["sources"]);
    readers
}

fn exactly_the_predicted_workloads_restart() {
    let lab = lab();
    let (app, db, extra) = ("configmap/app", "secret/db", "configmap/extra-1");
    let secret = |password: &str| source(db, &[]).merged(&json!({"stringData": {"password": password}}));
    let before = file(&[&source(app, &[("a", "1"), ("b", "1"), ("old", "1")]), &secret("hunter2")]);
    lab.kubectl(&["apply", "-f", &before]).ok();
    let one = |name| deployment(name).replicas(1);
    let target = deployment("target").replicas(0).auto().reads(db);
    let workloads = [
        one("whole").auto().reads(app),
        one("pinned").pinned().reads_key(app, "a"),
        one("other-key").auto().reads_key(app, "b"),
        one("needs-old").auto().reads_key(app, "old"),
        one("manual").auto().set("trigger", "manual").reads(db),
        one("unfollowed").reads(app),
        one("pattern").set("sources", "configmap/extra-*"),
        one("optional").auto().may_read(extra),
        referrer("canary", &target).replicas(1),
    ];
    lab.create(&target);
    workloads.iter().for_each(|it| drop(lab.create(it)));
    let ids = workloads.map(|it| it.id());
    ids.iter().for_each(|id| lab.await_running(id));
    lab.barrier();
    let pods = || ids.each_ref().map(|id| lab.pod_uids(id));
    let (old_pods, reader) = (pods(), lab.reader("tenant", &["*"]));

    let same = lab.restamp(&["diff", "-f", &before]);
    assert_eq!((same.code, &*same.stdout), (Some(0), ""), "{same:?}");
    let changed = source(app, &[("a", "2"), ("b", "1"), ("new", "1")]);
    let after = file(&[&changed, &secret("hunter3"), &source(extra, &[("x", "1")]), &one("passed-over")]);
    let sources = || [lab.list("configmap"), lab.list("secret")];
    let (stored, predicted) = (sources(), preview(&lab, &reader, &after));
    let shown = lab.restamp(&["diff", "-f", &after]);
    assert_eq!(sources(), stored);
    for part in ["changes key a; adds key new; removes key old", "-1\n+2", "4 workloads would restart, and 2 would"] {
        assert!(shown.stdout.contains(part), "no {part:?} in {}", shown.stdout);
    }
    assert!(shown.stderr.contains("skipped 1 object"), "{shown:?}");
    let all = format!("{shown:?}{predicted}");
    assert!(!all.contains("hunter") && !all.contains("aHVudGVy"), "{all}");

    let fates: BTreeMap<_, _> = [app, db, extra].into_iter().flat_map(|source| fates(&predicted, source)).collect();
    let fates = ids.each_ref().map(|id| fates[id].as_str());
    assert_eq!(
        fates,
        ["restart", "restart", "none", "blocked", "awaiting-approval", "none", "none", "restart", "restart"]
    );
    await_next_second();
    lab.kubectl(&["apply", "-f", &after]).ok();
    let restarting = ids.iter().zip(fates).filter(|(_, fate)| *fate == "restart").map(|(id, _)| (id.as_str(), 1));
    lab.expect_all(&restarting.collect::<Vec<_>>());
    for (((id, fate), old), new) in ids.iter().zip(fates).zip(old_pods).zip(pods()) {
        assert_eq!(old != new, fate == "restart", "{id}");
        match fate {
            "restart" | "none" => assert_eq!(lab.mark(id, "pending"), None, "{id}"),
            hold => drop(lab.await_mark(id, "pending", hold)),
        }
    }
}

fn copies_are_one_change_in_the_stages_that_it_then_takes() {
    let lab = private();
    let start = || lab.start(&["--stage-pause=1h"]);
    let restamp = start();
    let other = Lab::new(&lab.plane);
    let mut copies = Vec::new();
    for lab in [&*lab, &other] {
        lab.set("configmap/shared", "1");
        let workloads = ["a", "b", "c"].map(|name| deployment(name).replicas(1).auto().reads("configmap/shared"));
        workloads.iter().for_each(|it| drop(lab.create(it)));
        workloads.iter().for_each(|it| drop(lab.await_state(&it.id(), "current")));
        workloads.iter().for_each(|it| lab.await_running(&it.id()));
        let home = json!({"metadata": {"namespace": lab.namespace}});
        copies.push(source("configmap/shared", &[("value", "2")]).merged(&home));
    }
    let file = file(&copies.iter().collect::<Vec<_>>());
    let shown = lab.restamp(&["diff", "-f", &file]).stdout;
    assert!(shown.contains("in 2 namespaces") && shown.matches("-1\n+2").count() == 1, "{shown}");
    assert!(shown.contains("2 would restart: stage 1 of 3, not pinned"), "{shown}");

    let predicted = report(&lab.restamp(&["diff", "-f", &file, "-o", "json"]));
    // So that it sees both copies change at once, however slow the apply is.
    drop(restamp);
    lab.plane.kubectl(&["apply", "--server-side", "--field-manager=owner", "-f", &file]).ok();
    let _restamp = start();
    for effect in items(&predicted["sources"]).iter().flat_map(|it| items(&it["workloads"])) {
        let home = if effect["namespace"] == *lab.namespace { &*lab } else { &other };
        let id = text(&effect["workload"]).to_lowercase();
        match effect["stages"][0]["default"].as_u64().unwrap() {
            1 => home.await_values(&id, "configmap/shared", &["2"]),
            stage => drop(home.await_mark(&id, "pending", &format!("stage {stage} of 3"))),
        }
    }
}

fn the_keys_are_those_that_each_way_of_applying_leaves() {
    let lab = lab();
    let map = |name: &str, fields: Value| source(name, &[]).merged(&json!({"data": null})).merged(&fields);
    let mut with_a_null = map("configmap/null", json!({"data": {"a": "1"}}));
    with_a_null.0["data"]["b"] = Value::Null;
    let first = json!({"data": {"a": "MQ==", "b": "MQ=="}});
    let cases = [
        (map("configmap/fewer", first.clone()), map("configmap/fewer", json!({"data": {"a": "2", "c": "1"}}))),
        (map("configmap/binary", first.clone()), map("configmap/binary", json!({"binaryData": {"c": "AA\n=="}}))),
        (map("configmap/null", first.clone()), with_a_null),
        (map("secret/encoded", first), map("secret/encoded", json!({"data": {"a": "Mg=="}, "stringData": {"a": "1"}}))),
        (
            map("secret/plain", json!({"stringData": {"a": "1", "b": "1"}})),
            map("secret/plain", json!({"stringData": {"a": "2"}})),
        ),
    ];
    let chart = scratch("chart");
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: preview, version: 1.0.0}").unwrap();
    let apply = |way: &str, file: &str| match way {
        "helm3" | "helm4" => {
            fs::copy(file, chart.join("templates/all.yaml")).unwrap();
            let mut helm = tool(way);
            lab.plane.aim(&mut helm).args(["upgrade", "--install", "-n", &lab.namespace, way]).arg(&chart);
            run(&mut helm).ok()
        }
        "server" => lab.kubectl(&["apply", "--server-side", "--field-manager=tool", "-f", file]).ok(),
        _ => lab.kubectl(&["apply", "-f", file]).ok(),
    };
    for way in ["client", "server", "created", "helm3", "helm4"] {
        let named = |it: &Manifest| {
            it.clone().merged(&json!({"metadata": {"name": format!("{}-{way}", text(&it.0["metadata"]["name"]))}}))
        };
        let (before, after): (Vec<_>, Vec<_>) =
            cases.iter().map(|(before, after)| (named(before), named(after))).unzip();
        let [first, second] = [&before, &after].map(|all| file(&all.iter().collect::<Vec<_>>()));
        drop(if way == "created" { lab.kubectl(&["create", "-f", &first]).ok() } else { apply(way, &first) });
        for id in before.iter().map(Manifest::id) {
            lab.plane.api.apply(&lab.namespace, &source(&id, &[("guest", "1")]).0, "operator").ok();
        }
        let content = |id: &str| {
            let object = lab.get(id);
            let maps = ["data", "binaryData"].map(|field| object[field].as_object().cloned().unwrap_or_default());
            maps.into_iter().flatten().collect::<BTreeMap<_, _>>()
        };
        let old: BTreeMap<_, _> = before.iter().map(|it| (it.id(), content(&it.id()))).collect();
        let predicted = report(&lab.restamp(&["diff", "-f", &second, "-o", "json"]));
        apply(way, &second);
        for (id, old) in old {
            let new = content(&id);
            let only_in = |a: &BTreeMap<String, Value>, b: &BTreeMap<_, _>| {
                a.keys().filter(|key| !b.contains_key(*key)).cloned().collect::<Vec<_>>()
            };
            let changed: Vec<_> = old.keys().filter(|key| new.get(*key).is_some_and(|it| *it != old[*key])).collect();
            let real = json!({"added": only_in(&new, &old), "changed": changed, "removed": only_in(&old, &new)});
            let entry = items(&predicted["sources"]).iter().find(|it| it["source"] == *id);
            assert_eq!(entry.map(|it| &it["keys"]), (old != new).then_some(&real), "{id}");
        }
    }
}

fn what_was_undone_or_halted_is_known_without_the_key() {
    let lab = lab();
    let app = |value, other| source("configmap/app", &[("value", value), ("other", other)]);
    lab.apply(&app("good", "1"));
    lab.set("secret/db", "1");
    let manual = |name| deployment(name).replicas(1).set("trigger", "manual").reads("configmap/app");
    let workloads = [
        deployment("undone").replicas(1).pinned().reads("configmap/app"),
        manual("first").pinned(),
        manual("second").pinned(),
        manual("unpinned").auto().reads("secret/db"),
    ];
    let [undone, waiting @ ..] = workloads.map(|it| lab.deploy(&it));
    lab.put("configmap/app", &[("value", "bad"), ("other", "1")]);
    lab.await_values(&undone, "configmap/app", &["bad"]);
    lab.await_state(&undone, "current");
    lab.restamp(&["undo", &undone, "--wait"]).ok();
    lab.await_mark(&undone, "pending", "rolled-back");
    waiting.iter().for_each(|id| drop(lab.await_mark(id, "pending", "awaiting-approval")));

    let diff = lab.restamp(&["diff", "configmap/app"]);
    assert!(diff.stdout.contains("in 3 workloads (") && diff.stdout.matches("-good\n+bad").count() == 1, "{diff:?}");
    assert!(diff.stderr.contains("Deployment/unpinned: not pinned; configmap/app has changed"), "{diff:?}");

    let reader = lab.reader("tenant", &["*"]);
    for (manifest, expected) in [
        (app("good", "1"), ["none", "none", "none"]),
        (app("bad", "2"), ["rolled-back", "awaiting-approval", "awaiting-approval"]),
        (app("fixed", "1"), ["restart", "awaiting-approval", "awaiting-approval"]),
    ] {
        let fates = fates(&preview(&lab, &reader, &file(&[&manifest])), "configmap/app");
        assert_eq!([&undone, &waiting[0], &waiting[2]].map(|id| fates[id].as_str()), expected, "{manifest:?}");
    }

    let version = lab.get("configmap/app")["metadata"]["resourceVersion"].take();
    lab.annotate(&waiting[2], "requested", &*format!("halt configmap/app={}", text(&version)));
    lab.await_mark(&waiting[2], "pending", "halted");
    let rotation = file(&[&source("secret/db", &[("value", "2")])]);
    assert_eq!(fates(&preview(&lab, &reader, &rotation), "secret/db")[&waiting[2]], "halted");
}

fn hiding_or_showing_a_pinned_source_restarts_with_no_key_changed() {
    let (lab, app) = (lab(), "configmap/app");
    lab.set(app, "1");
    let one = |name| deployment(name).replicas(1).reads(app);
    let [pinned, plain] = [one("pinned").pinned(), one("plain").auto()].map(|it| lab.deploy(&it));
    let ignored = json!({"metadata": {"annotations": {"restamp.dev/ignore": "true"}}});
    let shown = source(app, &[("value", "1")]);
    for (manifest, rollouts) in [(shown.clone().merged(&ignored), 1), (shown, 2)] {
        let predicted = report(&lab.restamp(&["diff", "-f", &file(&[&manifest]), "-o", "json"]));
        lab.apply(&manifest);
        lab.expect_all(&[(&pinned, rollouts), (&plain, 0)]);
        let fates = fates(&predicted, app);
        assert_eq!([&*fates[&pinned], &*fates[&plain]], ["restart", "none"], "{predicted}");
    }
}

fn showing_a_source_restarts_nothing_where_the_lease_says_that_nothing_is_pinned() {
    let (lab, app) = (private(), "configmap/app");
    let restamp = lab.start(&["--leader-elect", "--pin=false"]);
    wait_until("restamp to lead", || restamp.leads());
    let shown = source(app, &[("value", "1")]);
    lab.apply(&shown.clone().merged(&json!({"metadata": {"annotations": {"restamp.dev/ignore": "true"}}})));
    let web = lab.deploy(&deployment("web").replicas(1).reads(app).pinned());

    let predicted = report(&lab.restamp(&["diff", "-f", &file(&[&shown]), "-o", "json"]));
    lab.apply(&shown);
    lab.expect_all(&[(&web, 0)]);
    assert_eq!(fates(&predicted, app)[&web], "none", "{predicted}");
}

fn flags_say_which_files_count_and_who_applies_them() {
    let (lab, app) = (lab(), "configmap/app");
    let whole = source(app, &[("a", "1"), ("b", "1")]);
    lab.plane.api.apply(&lab.namespace, &whole.0, "tool").ok();
    let top = scratch("preview");
    fs::create_dir(top.join("deeper")).unwrap();
    fs::write(top.join("same.json"), whole.0.to_string()).unwrap();
    fs::write(top.join("deeper/new.json"), source("configmap/new", &[("a", "1")]).0.to_string()).unwrap();
    let top = top.to_str().unwrap();
    assert_eq!(lab.restamp(&["diff", "-f", top]).ok(), "");
    assert_eq!(report(&lab.restamp(&["diff", "-f", top, "-R", "-o", "json"]))["sources"][0]["source"], "configmap/new");

    let fewer = file(&[&source(app, &[("a", "1")])]);
    for (manager, removes) in [("--field-manager=other", false), ("--field-manager=tool", true)] {
        let shown = lab.restamp(&["diff", "-f", &fewer, manager]);
        assert_eq!(shown.stdout.contains("removes key b"), removes, "{shown:?}");
        lab.kubectl(&["apply", "--server-side", manager, "-f", &fewer]).ok();
        assert_eq!(lab.get(app)["data"]["b"].is_null(), removes);
    }
}

fn a_mistake_is_placed_and_repeats_no_value() {
    let lab = lab();
    lab.create(&source("secret/sealed", &[("password", "1")]).merged(&json!({"immutable": true})));
    let path = scratch("preview").join("db.yaml");
    for (name, rest, expected) in [
        ("db", "stringData:\n  password: @hunter2", "db.yaml:5:13: cannot read it as YAML"),
        (
            "db",
            "stringData:\n  password: 4815162342",
            "db.yaml:5:3: the value of password in stringData of secret/db is not a",
        ),
        ("db", "stringData: {password=hunter2}", "a key in stringData of secret/db is not valid"),
        ("db", "stringData: hunter2", "must be a map"),
        ("db", "stringData:\nhunter2: x", "db.yaml:5:1: secret/db cannot have this field"),
        ("db", "data:\n  password: hunter2!", "is not base64"),
        ("db", "data:\n  password: ENC[hunter2]\nsops: {}", "is encrypted with SOPS"),
        ("sealed", "stringData:\n  password: hunter2", "it is immutable"),
    ] {
        fs::write(&path, format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n{rest}\n")).unwrap();
        let Output { code, stdout, stderr } = lab.restamp(&["diff", "-f", path.parent().unwrap().to_str().unwrap()]);
        assert!(code == Some(2) && stdout.is_empty() && stderr.contains(expected), "{code:?} {stdout}{stderr}");
        assert!(["hunter2", "4815162342", "@"].iter().all(|value| !stderr.contains(value)), "{stderr}");
    }
}
