//! What each annotation follows, in each dialect.

use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{NAMESPACE, manifest};
use crate::model::{
    decide::{MAX_SOURCES, Wanted},
    group::{Group, Member},
    policy::{self, Defaults, Dialect, LabelSelector, NamespaceDefaults, Policy, Trigger, value},
    source::{SourceRef, Visibility},
    workload::{
        Kind,
        kind::{DEPLOYMENT, JOB, ROLLOUT},
        template,
    },
};

const SOURCES: [&str; 9] = [
    "configmap/app",
    "configmap/app-conf",
    "configmap/marked",
    "configmap/unmounted",
    "secret/app",
    "secret/db",
    "secret/hidden",
    "secret/pull",
    "secret/stray",
];

fn pod_spec() -> Value {
    json!({
        "initContainers": [{"volumeMounts": [{"name": "second"}]}],
        "containers": [{
            "envFrom": [{"configMapRef": {"name": "app"}}, {"secretRef": {"name": "hidden"}}],
            "env": [{"valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}],
        }],
        "volumes": [
            {"name": "first", "configMap": {"name": "marked"}},
            {"name": "second", "projected": {"sources": [{"configMap": {"name": "marked"}}]}},
            {"name": "idle", "configMap": {"name": "unmounted"}},
            {"name": "csi", "csi": {"nodePublishSecretRef": {"name": "pull"}}},
        ],
        "imagePullSecrets": [{"name": "pull"}],
        "ephemeralContainers": [{"envFrom": [{"secretRef": {"name": "pull"}}]}],
    })
}

/// `key=value` pairs, with `R` for Reloader's domain, `W` for Wave's and `D` for restamp's.
fn annotations(pairs: &[&str]) -> Value {
    let expand = |key: &str| {
        key.replace("R/", "reloader.stakater.com/").replace("D/", "restamp.dev/").replace("W/", "wave.pusher.com/")
    };
    pairs.iter().map(|pair| pair.split_once('=').unwrap()).map(|(key, value)| (expand(key), value.to_owned())).collect()
}

fn workload(kind: &'static Kind, on_workload: &[&str], on_template: &[&str]) -> Arc<Member> {
    read(kind, on_workload, on_template, &Dialect::default())
}

fn read(kind: &'static Kind, on_workload: &[&str], on_template: &[&str], dialect: &Dialect) -> Arc<Member> {
    let mut object = manifest(kind, &annotations(on_workload), &pod_spec());
    object["spec"]["template"]["metadata"]["annotations"] = annotations(on_template);
    Member::of(kind, NAMESPACE, &object, dialect).unwrap().into()
}

fn referrer(name: &str, pairs: &[&str]) -> Arc<Member> {
    let spec = json!({"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let object =
        json!({"kind": "Rollout", "metadata": {"name": name, "annotations": annotations(pairs)}, "spec": spec});
    Member::of(&ROLLOUT, NAMESPACE, &object, &Dialect::default()).unwrap().into()
}

fn followed_by(group: &Group, defaults: &Defaults) -> String {
    let Some(policy) = group.policy(defaults) else { return String::new() };
    let follow = |name: &str| {
        let visibility = match name {
            "configmap/marked" | "secret/stray" => Visibility::Matched,
            "secret/hidden" => Visibility::Hidden,
            _ => Visibility::Plain,
        };
        let followed = policy.follows(&name.parse().unwrap(), group.usages(), Some(visibility))?;
        let name = name.replace("configmap/", "c/").replace("secret/", "s/");
        Some(if followed.keys.is_all() { name } else { format!("{name}({})", followed.keys) })
    };
    SOURCES.into_iter().filter_map(follow).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(on_workload: &[&str], on_template: &[&str], expected: &str) {
    let group = Group::new(workload(&DEPLOYMENT, on_workload, on_template), []);
    assert_eq!(followed_by(&group, &Defaults::default()), expected, "{on_workload:?} {on_template:?}");
}

const CONSUMED: &str = "c/app c/marked c/unmounted s/db(key password)";
const REFERENCED: &str = "c/app c/marked s/db(key password)";

#[test]
fn our_values_are_read_as_people_type_them() {
    for on in ["true", "True", " yes\n", "ON", "\"true\""] {
        check(&[&format!("D/auto={on}")], &[], CONSUMED);
    }
    for list in ["secret/app,configmap/app-conf", "Secrets/APP ,\n cm / app-conf,", "- secret/app\n- configmaps/app-c*"]
    {
        check(&[&format!("D/sources={list}")], &[], "c/app-conf s/app");
    }
    check(&["D/sources=secret/db:User, secret/db:x"], &[], "s/db(keys User, x)");
    check(&["D/sources=secret/[a-d]?, cm/app.conf, secret/[!a-r]*"], &[], "s/db s/stray");
}

#[test]
fn the_workloads_value_wins_over_the_templates() {
    check(&[], &["D/auto=true"], CONSUMED);
    check(&["D/auto=false"], &["D/auto=true"], "");
    check(&["D/sources=secret/app"], &["D/sources=secret/db", "D/ignore=secret/app:salt"], "s/app(all keys but salt)");
    check(&["D/auto=true", "R/auto=true"], &["D/enabled=off"], "");
}

#[test]
fn ignore_beats_every_rule_of_either_dialect() {
    check(&["D/auto=true", "D/ignore=cm/*, secret/db:password"], &[], "");
    check(&["R/auto=true", "D/sources=secret/app", "D/ignore=secret/*"], &[], "c/app c/marked");
}

#[test]
fn reloader_auto_takes_gos_booleans_and_only_mounted_volumes() {
    for on in ["1", "t", "T", "true", "True", "TRUE"] {
        check(&[&format!("R/auto={on}")], &[], REFERENCED);
    }
    for off in ["yes", "on", " true", "tRUE", "false", ""] {
        check(&[&format!("R/auto={off}")], &[], "");
    }
    check(&["configmap.R/auto=true"], &[], "c/app c/marked");
    check(&[], &["secret.R/auto=1"], "s/db(key password)");
}

#[test]
fn reloader_search_is_literal_and_needs_a_reference() {
    check(&["R/search=true"], &[], "c/marked");
    check(&["R/search=True"], &[], "");
    check(&["R/match=true", "R/ignore=true", "secret.R/reload=app"], &[], "s/app");
}

#[test]
fn reloader_patterns_get_no_group() {
    let patterns = [
        ("app", "c/app"),
        ("app.conf", "c/app-conf"),
        ("a|ked", "c/app c/app-conf c/marked"),
        ("*", "c/app c/app-conf c/marked c/unmounted"),
        ("*-conf", "c/app-conf"),
        ("app-*", "c/app"),
        ("ap{1,3}", ""),
        (", ,", ""),
        ("a(b, marked ", "c/marked"),
    ];
    for (pattern, expected) in patterns {
        check(&[&format!("configmap.R/reload={pattern}")], &[], expected);
    }
    check(&["secret.R/reload=db,hidden"], &[], "s/db");
}

#[test]
fn reloader_chooses_one_set_for_each_kind_of_source() {
    check(&["R/auto=false"], &["R/auto=true"], "");
    check(&["R/search=no"], &["secret.R/reload=app"], "");
    check(&["secret.R/reload=app"], &["R/auto=true"], "c/app c/marked s/app");
    check(
        &["R/auto=false", "secret.R/reload=app", "R/search=true", "secret.R/auto=true"],
        &[],
        "c/marked s/app s/db(key password)",
    );
}

#[test]
fn reloader_exclusions_are_exact_and_on_the_workload_alone() {
    check(&["configmaps.exclude.R/reload= app , mark.*"], &["R/auto=true"], "c/marked s/db(key password)");
    check(&["secrets.exclude.R/reload=app", "secret.R/reload=app"], &[], "");
    check(&[], &["R/auto=true", "secrets.exclude.R/reload=db"], REFERENCED);
}

#[test]
fn a_sources_own_annotations() {
    let cases = [
        ("D/ignore=Yes", Visibility::Hidden),
        ("R/ignore=true", Visibility::Hidden),
        ("R/ignore=True", Visibility::Plain),
        ("R/match=true", Visibility::Matched),
        ("R/match=1", Visibility::Plain),
    ];
    for (pair, expected) in cases {
        let annotations = annotations(&[pair]);
        assert_eq!(policy::visibility(&Dialect::default(), |key| annotations[key].as_str()), expected, "{pair}");
    }
}

fn policy_of(holder: Arc<Member>, referrers: &[&[&str]]) -> Option<Policy> {
    let referrers = referrers.iter().enumerate().map(|(n, pairs)| referrer(&format!("r{n}"), pairs));
    Group::new(holder, referrers).policy(&Defaults::default())
}

#[test]
fn reloaders_rollout_strategy_is_exact_and_for_rollouts() {
    let trigger = |kind, pairs: &[&str]| policy_of(workload(kind, pairs, &["R/auto=true"]), &[]).unwrap().trigger();
    assert_eq!(trigger(&ROLLOUT, &["R/rollout-strategy=restart"]), Trigger::RestartAt);
    assert_eq!(trigger(&ROLLOUT, &["R/rollout-strategy=Restart"]), Trigger::Rollout);
    assert_eq!(trigger(&ROLLOUT, &["R/rollout-strategy=restart", "D/trigger=manual"]), Trigger::Manual);
    assert_eq!(trigger(&DEPLOYMENT, &["R/rollout-strategy=restart"]), Trigger::Rollout);
}

#[test]
fn referrers_add_up_and_the_most_careful_wins() {
    let target = || workload(&DEPLOYMENT, &["D/settle=9s"], &[]);
    let group =
        Group::new(target(), [referrer("a", &["D/auto=true", "D/ignore=cm/*"]), referrer("b", &["D/sources=cm/app"])]);
    assert_eq!(followed_by(&group, &Defaults::default()), "c/app s/db(key password)");

    let policy =
        policy_of(target(), &[&["D/auto=true", "D/trigger=sync", "D/settle=1s"], &["D/trigger=manual"], &[]]).unwrap();
    assert_eq!((policy.trigger(), policy.settle.as_secs(), policy.fault), (Trigger::Manual, 9, None));
    assert!(
        policy_of(target(), &[&["D/auto=true"], &["D/enabled=false"]]).unwrap().fault.unwrap().contains("Rollout/r1")
    );
    assert!(policy_of(workload(&DEPLOYMENT, &["D/auto=true"], &[]), &[&["D/enabled=false"]]).is_none());
}

#[test]
fn past_the_limit_consumed_sources_come_first() {
    let group = Group::new(workload(&DEPLOYMENT, &["D/sources=secret/*"], &[]), []);
    let catalog: std::collections::BTreeMap<SourceRef, _> =
        (0..300).map(|n| (format!("secret/a{n}").parse().unwrap(), Visibility::Plain)).collect();
    let wanted = Wanted::of(&group, &group.policy(&Defaults::default()).unwrap(), &catalog);
    assert_eq!((wanted.sources.len(), wanted.left_out), (MAX_SOURCES, 46));
    assert_eq!(wanted.sources[0].to_string(), "secret/db");
}

#[test]
fn templates_are_compared_by_meaning() {
    let same = |kind, a: &Value, b: &Value| {
        template::same(kind, &manifest(kind, &json!({}), a), &manifest(kind, &json!({}), b))
    };
    let limit = |quantity: Value| json!({"containers": [{"resources": {"limits": {"x": quantity}}}]});
    for (a, b) in [
        (json!(0.5), "500m"),
        (json!(1), "1"),
        (json!("1024Mi"), "1Gi"),
        (json!("1e3"), "1k"),
        (json!("1.5Gi"), "1536Mi"),
        (json!("0.1n"), "1n"),
    ] {
        assert!(same(&ROLLOUT, &limit(a.clone()), &limit(b.into())), "{a} {b}");
    }
    assert!(same(&ROLLOUT, &json!({"hostNetwork": false, "volumes": [], "dnsConfig": {"x": null}}), &json!({})));
    let volume = |secret, misplaced| json!({"volumes": [{"name": "v", "secret": {"secretName": secret}, "readOnly": misplaced}]});
    assert!(same(&ROLLOUT, &volume("a", Some(true)), &volume("a", None)));
    assert!(!same(&ROLLOUT, &volume("a", None), &volume("b", None)));
    assert!(!same(&ROLLOUT, &json!({"volumes": [{"name": "a"}]}), &json!({"volumes": [{"name": "b"}]})));
    assert!(!same(&ROLLOUT, &limit("1G".into()), &limit("1Gi".into())));
    assert!(!same(&ROLLOUT, &json!({"securityContext": {"runAsUser": 0}}), &json!({})));
    assert!(!same(&ROLLOUT, &json!({"nodeSelector": {"gpu": ""}}), &json!({})));
    assert!(!same(&ROLLOUT, &json!({"args": ["0.5"]}), &json!({"args": ["500m"]})));
    assert!(!same(&DEPLOYMENT, &json!({"newPointerField": false}), &json!({})));
}

#[test]
fn label_selectors() {
    let object = json!({"metadata": {"labels": {"team": "a", "tier": "web"}}});
    let cases = [
        ("", true),
        ("team=a, tier==web", true),
        ("team in (a, b),!gone,tier notin (db)", true),
        ("\"team:a,tier:*\"", true),
        ("other!=x", true),
        ("team!=a", false),
        ("team,other=*", false),
    ];
    for (text, expected) in cases {
        assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&object), expected, "{text}");
    }
    for text in ["a in (b", "a b", "=x", "a within (b)"] {
        assert!(text.parse::<LabelSelector>().is_err(), "{text}");
    }
}

#[test]
fn auto_reload_all_takes_whoever_says_nothing() {
    let all = Dialect { auto_all: true, ..Dialect::default() };
    let followed =
        |kind, pairs: &[&str]| followed_by(&Group::new(read(kind, pairs, &[], &all), []), &Defaults::default());
    for pairs in [&[][..], &["R/auto="], &["R/search=true"], &["secret.R/reload=none"]] {
        assert_eq!(followed(&DEPLOYMENT, pairs), REFERENCED, "{pairs:?}");
    }
    for pair in ["R/auto=false", "R/auto=yes", "D/auto=false", "D/enabled=false"] {
        assert_eq!(followed(&DEPLOYMENT, &[pair]), "", "{pair}");
    }
    assert_eq!(followed(&DEPLOYMENT, &["secret.R/auto=no"]), "c/app c/marked");
    assert_eq!(followed(&JOB, &[]), "");
    // This referrer was read without the flag, as one that opts out is.
    assert_eq!(
        followed_by(&Group::new(read(&DEPLOYMENT, &[], &[], &all), [referrer("a", &[])]), &Defaults::default()),
        ""
    );
}

#[test]
fn a_job_is_followed_only_if_it_asks_for_reruns() {
    let followed = |pairs: &[&str]| followed_by(&Group::new(workload(&JOB, pairs, &[]), []), &Defaults::default());
    assert_eq!(followed(&["D/auto=true"]), "");
    assert_eq!(followed(&["R/auto=true", "D/rerun=false"]), "");
    assert_eq!(followed(&["R/auto=true"]), REFERENCED);
    assert_eq!(followed(&["D/rerun=true"]), CONSUMED);
    assert_eq!(followed(&["D/rerun=true", "D/sources=secret/app"]), "s/app");
}

#[test]
fn wave_is_literal_and_on_the_workload_alone() {
    let on = "W/update-on-config-change=true";
    check(&[on], &[], CONSUMED);
    check(&["W/update-on-config-change=True"], &[], "");
    check(&[], &[on], "");
    check(&["W/extra-secrets=app"], &[], "");
    check(
        &[on, "W/extra-secrets=shop/app,db,a/b/c", "W/extra-configmaps=x, app-conf"],
        &[],
        "c/app c/app-conf c/marked c/unmounted s/app s/db",
    );
    let problems = &workload(&DEPLOYMENT, &[on, "W/extra-secrets=other/app"], &[]).declared.problems;
    assert!(problems[0].message.contains("--cross-namespace-sources"));
}

#[test]
fn pause_periods() {
    let period = |kind, text: &str| {
        let holder = workload(kind, &["R/auto=true", &format!("deployment.R/pause-period={text}")], &[]);
        let (problems, policy) = (holder.declared.problems.len(), policy_of(holder, &[]).unwrap());
        (policy.pause_period.as_millis(), problems, policy.fault.is_some())
    };
    for (text, millis) in [("1h30m", 5_400_000), ("1.5s", 1500), ("2000µs", 2), ("0", 0), ("-5s", 0)] {
        assert_eq!(period(&DEPLOYMENT, text), (millis, 0, false), "{text}");
    }
    assert_eq!(
        [period(&DEPLOYMENT, "5"), period(&DEPLOYMENT, ""), period(&ROLLOUT, "5s")],
        [(0, 1, true), (0, 1, true), (0, 1, false)]
    );
}

/// `pin` goes into a label.
fn namespace(pairs: &[&str]) -> NamespaceDefaults {
    let (labels, rest): (Vec<_>, Vec<_>) = pairs.iter().partition(|pair| pair.starts_with("D/pin="));
    let metadata = json!({"name": "shop", "labels": annotations(&labels), "annotations": annotations(&rest)});
    NamespaceDefaults::of(&json!({"metadata": metadata}))
}

fn within(on_namespace: &[&str], holder: &Member, referrers: &[&[&str]]) -> Group {
    let inherit = |member: &Member| Arc::new(member.clone().within(&namespace(on_namespace)));
    let named = referrers.iter().zip(["a", "b"]).map(|(pairs, name)| inherit(&referrer(name, pairs)));
    Group::new(inherit(holder), named)
}

#[test]
fn a_namespace_fills_in_what_a_workload_leaves_unsaid() {
    let cases: [(&[&str], &[&str], &str); 14] = [
        (&["D/auto=true"], &[], CONSUMED),
        (&["D/auto=true"], &["D/auto=false"], ""),
        (&["D/auto=true"], &["R/auto=false"], ""),
        (&["D/auto=true"], &["secret.R/auto=false"], ""),
        (&["D/auto=true"], &["W/update-on-config-change=false"], ""),
        (&["D/auto=true"], &["D/enabled=false"], ""),
        (&["D/auto=false"], &["D/auto=true"], CONSUMED),
        (&["D/auto=true", "D/ignore=cm/*"], &[], "s/db(key password)"),
        (&["D/auto=true", "D/ignore=cm/*"], &["D/ignore="], CONSUMED),
        (&["D/sources=secret/db"], &["D/sources=cm/app"], "c/app"),
        (&["D/enabled=false"], &["D/auto=true"], ""),
        (&["D/enabled=false", "D/auto=true"], &["D/enabled=true"], CONSUMED),
        (&["D/pin=true"], &[], "c/app c/marked c/unmounted"),
        (&["D/pin=true"], &["D/pin=false"], ""),
    ];
    for (on_namespace, own, expected) in cases {
        let (bare, with_own) = (workload(&DEPLOYMENT, &[], &[]), workload(&DEPLOYMENT, own, &[]));
        let alone = [&with_own, &workload(&DEPLOYMENT, &[], own)].map(|it| within(on_namespace, it, &[]));
        let pairs = [within(on_namespace, &with_own, &[&[]]), within(on_namespace, &bare, &[own])];
        for group in alone.iter().chain(&pairs) {
            assert_eq!(followed_by(group, &Defaults::default()), expected, "{on_namespace:?} {own:?}");
        }
        assert_eq!(alone[0].holder.opts_in(), !expected.is_empty(), "{on_namespace:?} {own:?}");
    }
}

#[test]
fn a_namespace_stands_between_a_workload_and_the_flags() {
    let defaults = Defaults { trigger: Trigger::Sync, settle: value::duration("9s").unwrap(), ..Defaults::default() };
    let resolve = |on_namespace, own: &[&str]| {
        let holder = workload(&DEPLOYMENT, &[own, &["D/auto=true"]].concat(), &[]);
        let policy = within(on_namespace, &holder, &[]).policy(&defaults).unwrap();
        (policy.trigger(), policy.settle.as_secs(), policy.windows.len(), policy.fault.is_some())
    };
    let strict = &["D/trigger=manual", "D/settle=5s", "D/window=02:00-04:00"][..];
    assert_eq!(resolve(&[], &[]), (Trigger::Sync, 9, 0, false));
    assert_eq!(resolve(strict, &[]), (Trigger::Manual, 5, 1, false));
    assert_eq!(resolve(strict, &["D/trigger=rollout", "D/settle=1s"]), (Trigger::Rollout, 1, 1, false));
    assert_eq!(resolve(&["D/trigger=restart-at"], &[]), (Trigger::Rollout, 9, 0, false));
    assert!(resolve(&["D/window=at night"], &[]).3);
    assert!(!resolve(&["D/window=at night"], &["D/window=02:00-04:00"]).3);

    let by_flag = read(&DEPLOYMENT, &[], &[], &Dialect { auto_all: true, ..Dialect::default() });
    assert_eq!([&[][..], &["D/auto=false"]].map(|it| within(it, &by_flag, &[]).holder.opts_in()), [true, false]);
}

#[test]
fn a_namespace_starts_no_job_and_names_what_it_cannot_use() {
    let on_namespace = ["D/auto=true", "D/rerun=true", "D/triger=manual", "D/freeze=true", "D/notify=ops"];
    let jobs = [&[][..], &["D/rerun=true"]].map(|own| within(&on_namespace, &workload(&JOB, own, &[]), &[]));
    assert_eq!(jobs.map(|job| job.policy(&Defaults::default()).is_some()), [false, true]);

    let metadata = json!({"name": "shop", "labels": annotations(&["D/trigger=manual"]), "annotations": annotations(&on_namespace)});
    let defaults = NamespaceDefaults::of(&json!({"metadata": metadata}));
    assert_eq!(
        defaults.problems().iter().map(|it| it.message.replace("restamp.dev/", "")).collect::<Vec<_>>(),
        [
            "Namespace shop: rerun belongs on a workload, and does nothing here",
            "Namespace shop: \"triger\" is not a restamp annotation; the nearest is trigger",
            "Namespace shop: trigger is an annotation, and does nothing as a label",
        ]
    );
}
