//! A shared change goes out in stages, and a bad one stops. What takes minutes is in the model's scenes.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    harness::{
        await_next_second,
        chat::{Chat, Service},
        control_plane::RESTAMP_USER,
        items,
        kubelet::{BROKEN, CRASHING},
        lab::Lab,
        manifest::{Manifest, deployment, stateful_set},
        restamp::Restamp,
        text, wait_for, wait_until,
    },
    pinning::pinned::APP,
    stage::{lab, private},
};

scenarios![[
    a_bad_value_hits_two_of_thirty_and_all_end_on_the_good_config,
    a_good_change_reaches_each_once_and_one_that_waits_costs_one_write,
    one_whose_pods_are_replaced_while_it_waits_is_let_go,
    a_database_takes_a_password_before_its_clients,
    an_unpinned_workload_keeps_a_rotation_behind_a_halt,
    followers_of_a_source_in_another_namespace_share_its_stages,
    a_refusal_by_an_api_server_that_is_starting_opens_no_stage,
    a_dry_run_reports_every_stage,
]];

const DB: &str = "secret/db";

/// Deployments of one pod that follow copies of `configmap/app`, dealt out over `labs`.
struct Followers<'a>(Vec<(&'a Lab, String)>);

impl<'a> Followers<'a> {
    fn deploy(labs: &[&'a Lab], count: usize, shape: impl Fn(Manifest) -> Manifest) -> Self {
        labs.iter().for_each(|lab| lab.set(APP, "good"));
        let create = |(n, lab): (usize, &&'a Lab)| {
            let manifest = shape(deployment(&format!("app-{n}")).replicas(1).auto().reads(APP));
            lab.create(&manifest);
            (*lab, manifest.id())
        };
        let followers = Self(labs.iter().cycle().take(count).enumerate().map(create).collect());
        followers.0.iter().for_each(|(lab, what)| lab.await_running(what));
        // restamp has seen that they are ready.
        labs[0].barrier();
        followers
    }

    /// Those of which some pod has ever started on `value`.
    fn hit_by(&self, value: &str) -> Vec<&(&'a Lab, String)> {
        self.0.iter().filter(|(lab, what)| lab.started_on(what, 0).iter().any(|it| it == value)).collect()
    }
}

fn count_with_label(labs: &[&Lab], state: &str) -> usize {
    labs.iter().map(|lab| lab.list(&format!("deployment?labelSelector=restamp.dev/state={state}")).len()).sum()
}

fn a_bad_value_hits_two_of_thirty_and_all_end_on_the_good_config() {
    let first = private();
    let others = [(); 5].map(|()| Lab::new(&first.plane));
    let labs: Vec<&Lab> = [&*first].into_iter().chain(&others).collect();
    let chat = Chat::like(Service::Slack);
    let flags = ["--settle=5s", "--notify-format=slack", &format!("--notify-url={}", chat.url)];
    let mut restamp = first.start(&flags);
    let followers = Followers::deploy(&labs, 30, |it| it.pinned().spec(&json!({"progressDeadlineSeconds": 20})));

    for (round, value) in [CRASHING, BROKEN].into_iter().enumerate() {
        labs.iter().for_each(|lab| lab.set(APP, value));
        wait_until("two to be hit", || followers.hit_by(value).len() >= 2);
        if value == BROKEN {
            restamp.process.kill();
            restamp = first.start(&flags);
        }
        wait_until("a halt", || count_with_label(&labs, "halted") + followers.hit_by(value).len() == 30);
        assert!(followers.hit_by(value).len() <= 4, "{} are hit", followers.hit_by(value).len());
        followers.0.iter().for_each(|(lab, what)| lab.await_all_on(what, "good"));
        wait_until("the chat to hear", || chat.bodies().concat().matches("Held the workloads").count() > 2 * round);

        let status = first.restamp(&["status", APP, "-A"]).ok();
        assert!(status.contains("configmap/app: halted"), "{status}");
        first.restamp(&["wait", APP, "-A"]).fails_with(&["waiting cannot help", "has failed in other workloads"]);
    }
    let newcomer = first.deploy(&deployment("newcomer").replicas(0).pinned().reads(APP));
    assert!(first.await_event(&newcomer, "Warning RejectedConfigDeployed").contains("is halted"));

    labs.iter().for_each(|lab| lab.set(APP, "good"));
    wait_until("the halts to end", || count_with_label(&labs, "halted") == 0);
    first.barrier();
    let untouched = followers.0.iter().filter(|(lab, what)| lab.rollouts(what) == 0).count();
    assert!(untouched >= 26, "only {untouched} were never restarted");
    assert_eq!(chat.bodies().iter().filter(|body| body.contains("halted")).count(), 2, "{:#?}", chat.bodies());
}

/// `TEST_FOLLOWERS` sets how many there are. A thousand need more than the harness's patience on two cores.
fn a_good_change_reaches_each_once_and_one_that_waits_costs_one_write() {
    let count = std::env::var("TEST_FOLLOWERS").map_or(12, |count| count.parse().unwrap());
    let (lab, tenth) = (private(), usize::div_ceil(count, 10));
    let _restamp = lab.start(&["--stage-pause=3s"]);
    let followers = Followers::deploy(&[&lab], count, |it| it);
    let (before, began) = (lab.requests().len(), Instant::now());

    lab.while_no_pod_gets_ready(|| {
        lab.set(APP, "new");
        wait_until("all but two to be held", || count_with_label(&[&lab], "held") == count - 2);
        wait_until("the first two", || followers.hit_by("new").len() == 2);
        lab.barrier();
        let status = lab.restamp(&["status", APP]).ok();
        let line = |stage| status.lines().find(|line| line.contains(stage)).unwrap_or_else(|| panic!("{status}"));
        assert!(line("stage 1").ends_with("2 rolling") && line("stage 2").ends_with(&format!("{tenth} waiting")));
        let first: Vec<_> =
            followers.hit_by("new").into_iter().map(|(_, what)| what.trim_start_matches("deployment/")).collect();
        assert!(first.iter().all(|name| line("waiting for").contains(name)), "{status}");

        let requests = lab.requests().split_off(before);
        let is_for_the_first = |it: &&Value| {
            let name = text(&it["objectRef"]["name"]).split('.').next().unwrap();
            first.iter().any(|first| name == *first || text(&it["requestURI"]).contains(&format!("%3D{first}&")))
        };
        let others = requests.iter().filter(|it| !is_for_the_first(it) && it["objectRef"]["resource"] != "configmaps");
        let (writes, rest): (Vec<&Value>, Vec<&Value>) = others.partition(|it| it["verb"] == "patch");
        let (dry_runs, writes) =
            writes.into_iter().partition::<Vec<&Value>, _>(|it| text(&it["requestURI"]).contains("dryRun"));
        assert_eq!((dry_runs.len(), writes.len()), (count - 2, count - 2));
        assert!(rest.len() < count - 2, "{:#?}", rest.iter().map(|it| &it["requestURI"]).collect::<Vec<_>>());
    });
    let waited = lab.restamp(&["wait", APP]).ok();
    assert!(waited.contains("has the latest value"), "{waited}");
    eprintln!("{count} workloads took {:?}", began.elapsed());
    lab.barrier();
    for (_, what) in &followers.0 {
        let started: Vec<_> = lab.history(what).iter().map(|pod| pod.config[APP]["value"].clone()).collect();
        assert_eq!(started, ["good", "new"], "{what}");
    }

    let time = |value: &Value| text(value).parse::<Timestamp>().unwrap();
    let times = |pod: &Value| {
        let ready = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "Ready").unwrap();
        (time(&pod["metadata"]["creationTimestamp"]), time(&ready["lastTransitionTime"]))
    };
    let mut pods: Vec<_> = lab.list("pod").iter().map(times).collect();
    pods.sort_unstable();
    for passed in [2, 2 + tenth] {
        let ready = pods[..passed].iter().map(|(_, ready)| *ready).max().unwrap();
        assert!(ready + Duration::from_secs(3) <= pods[passed].0, "after {passed}: {pods:?}");
    }
}

/// The look at its pods and the live reading take time, in which the stages are reviewed. No scene has that.
fn one_whose_pods_are_replaced_while_it_waits_is_let_go() {
    let first = private();
    let second = Lab::new(&first.plane);
    let _restamp = first.start(&["--stage-pause=1s"]);
    let ahead = Followers::deploy(&[&first], 2, |it| it);
    let behind = Followers::deploy(&[&second], 4, |it| it.replicas(2));
    let what = &behind.0[0].1;

    first.while_no_pod_gets_ready(|| {
        first.set(APP, "new");
        wait_until("the first two", || ahead.hit_by("new").len() == 2);
        second.set(APP, "new");
        wait_until("the others to be held", || count_with_label(&[&second], "held") == 4);
        await_next_second();
        for values in [["good", "new"], ["new", "new"]] {
            second.delete_pod_on(what, APP, "good");
            second.await_values(what, APP, &values);
            second.await_running(what);
            second.barrier();
        }
    });
    second.await_no_mark(what, "pending");
    second.expect(what, 0);
}

fn a_database_takes_a_password_before_its_clients() {
    let lab = lab();
    lab.set(DB, "1");
    let database = lab.deploy(&stateful_set("db").replicas(1).auto().reads(DB).set("stage", "-1"));
    let client = lab.deploy(&deployment("web").auto().reads(DB));
    let typo = lab.create(&deployment("api").auto().reads(DB).set("stage", "last"));
    assert!(typo.warnings.concat().contains("use a whole number"), "{:?}", typo.warnings);
    lab.await_running("deployment/api");
    lab.barrier();

    lab.while_no_pod_gets_ready(|| {
        lab.set(DB, "2");
        lab.await_mark(&client, "pending", "earlier-stage: it is in stage 0");
        lab.await_values(&database, DB, &["2"]);
        lab.expect_only(&client, 0);
        for subject in [&client, DB] {
            let story = lab.restamp(&["explain", subject]).ok();
            assert!(story.contains("waiting for StatefulSet/db"), "{story}");
        }
    });
    lab.expect_all(&[(&database, 1), (&client, 1)]);
    lab.await_mark("deployment/api", "pending", "misconfigured: restamp.dev/stage");
}

fn an_unpinned_workload_keeps_a_rotation_behind_a_halt() {
    let lab = lab();
    lab.set(DB, "1");
    let followers = Followers::deploy(&[&lab], 5, |it| it.reads(DB));
    lab.set(APP, CRASHING);
    wait_until("a halt", || count_with_label(&[&lab], "halted") == 3);
    let halted = lab.list("deployment?labelSelector=restamp.dev/state=halted");
    let what = format!("deployment/{}", text(&halted[0]["metadata"]["name"]));

    lab.set(DB, "2");
    assert!(lab.await_event(&what, "secret/db waits too").starts_with("Warning Held"));
    lab.restamp(&["wait", DB]).fails_with(&["waiting cannot help", "secret/db waits too"]);
    lab.restamp(&["approve", DB]).ok();
    lab.barrier();
    assert_eq!((lab.values(&what, DB), followers.hit_by(CRASHING).len()), (vec!["1".to_owned()], 2));

    lab.set(APP, "good");
    lab.expect(&what, 1);
    assert_eq!(lab.started_on(&what, 0), ["good"]);
}

fn followers_of_a_source_in_another_namespace_share_its_stages() {
    let home = private();
    let labs = [(); 2].map(|()| Lab::new(&home.plane));
    let _restamp = home.start(&["--cross-namespace-sources", "--stage-copies=false", "--stage-pause=1h"]);
    home.set(APP, "good");
    let follow = |it: Manifest| {
        it.with("wave.pusher.com/update-on-config-change", "true")
            .with("wave.pusher.com/extra-configmaps", &format!("{}/app", home.namespace))
    };
    let labs = labs.each_ref();
    let followers = Followers::deploy(&labs, 6, follow);

    home.set(APP, "new");
    let by_turn = || followers.0.iter().partition::<Vec<_>, _>(|(lab, what)| lab.rollouts(what) == 0);
    wait_until("two to go and four to be held", || by_turn().1.len() == 2 && count_with_label(&labs, "held") == 4);
    let (held, first) = by_turn();

    let (lab, what) = held[0];
    let pending = lab.mark(what, "pending").unwrap();
    let advised: Vec<_> = pending.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    for command in [&advised[..], &["explain", what, "--cross-namespace-sources"]] {
        let story = lab.restamp(command).ok();
        let names_the_first =
            |line: &str| first.iter().all(|(_, what)| line.contains(what.trim_start_matches("deployment/")));
        assert!(story.lines().filter(|line| line.contains("waiting for")).any(names_the_first), "{story}");
    }
}

fn a_dry_run_reports_every_stage() {
    let lab = private();
    lab.set(APP, "good");
    let manifest =
        |n: i32| deployment(&format!("app-{n}")).replicas(1).auto().reads(APP).set("stage", &(n / 5).to_string());
    let workloads: Vec<_> = (0..6).map(|n| lab.deploy(&manifest(n))).collect();
    let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--dry-run"]);
    restamp.await_ready();
    // It may adopt them after a change, so changes go on until it has seen one.
    let mut round = 0;
    wait_for("a report for each", || {
        let silent: Vec<_> = workloads.iter().filter(|what| lab.count_events(what, "WouldRestart") == 0).collect();
        round += 1;
        (round % 20 == 1).then(|| lab.set(APP, &round.to_string()));
        silent.is_empty().then_some(()).ok_or(format!("{silent:?}"))
    });
    assert!(workloads.iter().all(|what| lab.rollouts(what) == 0 && lab.mark(what, "pending").is_none()));
}

/// Until it has read the roles, it refuses every read as if restamp lacked the right.
fn a_refusal_by_an_api_server_that_is_starting_opens_no_stage() {
    let lab = private();
    let _restamp = lab.start(&["--stage-pause=1s"]);
    let followers = Followers::deploy(&[&lab], 5, |it| it);
    let restarted = || followers.0.iter().filter(|(_, what)| lab.rollouts(what) > 0).count();

    lab.without_rights(&["pods"], || {
        let rules = lab.get("clusterrole/restamp")["rules"].take();
        lab.while_no_pod_gets_ready(|| {
            lab.set(APP, "new");
            wait_until("the first stage", || restarted() == 2);
            let blind = rules.to_string().replace(r#"["get","list","watch","patch"]"#, r#"["list","watch","patch"]"#);
            lab.patch("clusterrole/restamp", &json!({"rules": blind.parse::<Value>().unwrap()}));
            let may_get = ["auth", "can-i", "get", "deployments", "--as", RESTAMP_USER];
            wait_until("the refusals", || lab.kubectl(&may_get).code != Some(0));
        });
        let keeps_trying = |(_, what): &&(_, String)| lab.count_events(what, "Failed: cannot get deployments") > 0;
        wait_until("restamp to judge the first stage", || {
            restarted() > 2 || followers.0.iter().filter(keeps_trying).count() >= 2
        });
        assert_eq!(restarted(), 2, "a stage has opened, though nobody has looked at the pods");

        // An install that only lacks the right to list pods goes by the status.
        lab.patch("clusterrole/restamp", &json!({"rules": rules}));
        followers.0.iter().for_each(|(lab, what)| lab.await_all_on(what, "new"));
    });
}
