//! Promise 4 among tenants: what one namespace holds or does costs no other.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    harness::{
        api::{JSON, location},
        await_next_second,
        lab::Lab,
        manifest::{deployment, job},
        other_webhook::{Conduct, OtherWebhook, Turn},
        wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_webhook_that_hangs_in_one_namespace_holds_up_no_other,
    a_dead_webhook_with_a_long_timeout_stops_no_restart,
    an_owner_that_keeps_dropping_the_record_is_backed_off_from,
    patterns_past_the_budget_get_a_warning_and_little_memory,
    large_objects_are_listed_in_little_memory,
    a_new_match_costs_a_read_of_itself_and_past_the_limit_no_warning,
]];

fn patterns_past_the_budget_get_a_warning_and_little_memory() {
    let lab = private();
    let restamp = lab.start(&[]);
    for n in 0..30 {
        // The first two are each too complex. The others are too much together, and no two are alike.
        let pattern = |item| if n < 2 { "a{6000}".to_owned() } else { format!("a{{700}}-{n}-{item}") };
        let list = (0..256).map(pattern).collect::<Vec<_>>().join(",");
        let greedy = ["configmap", "secret", "secretproviderclass"]
            .iter()
            .fold(deployment(&format!("greedy-{n}")).replicas(0).auto(), |manifest, kind| {
                manifest.with(&format!("{kind}.reloader.stakater.com/reload"), &list)
            });
        lab.create(&greedy).warns("the object's patterns are too many or too complex");
    }
    lab.await_event(
        "deployment/greedy-29",
        "Warning Misconfigured: configmap.reloader.stakater.com/reload: skipped all",
    );

    let many: Vec<_> = (0..256).map(|n| format!("secret/team-{n}-database-credentials-*")).collect();
    lab.set("secret/team-255-database-credentials-a", "1");
    let web = lab.deploy(&deployment("web").set("sources", &many.join(",")));
    lab.await_mark(&web, "applied", "team-255");
    lab.set("secret/team-255-database-credentials-a", "2");
    lab.expect(&web, 1);
    assert!(restamp.process.peak_memory() < 64.0, "{} MiB", restamp.process.peak_memory());
}

fn large_objects_are_listed_in_little_memory() {
    let lab = private();
    let suspended = |name: &str| job(name).spec(&json!({"suspend": true}));
    for n in 0..100 {
        lab.create(&suspended(&format!("large-{n}")).container(&json!({"args": ["x,".repeat(500_000)]})));
    }
    // Under a MB in etcd, and 100 MB once it is parsed.
    lab.create(&suspended("many-maps").pod_spec(&json!({"hostAliases": vec![json!({"ip": "::1"}); 120_000]})));
    lab.set("secret/db", "1");
    lab.create(&suspended("the-last").set("rerun", "true").reads("secret/db"));

    let restamp = lab.start(&[]);
    lab.await_mark("job/the-last", "applied", "secret/db");
    assert!(restamp.process.peak_memory() < 100.0, "{} MiB", restamp.process.peak_memory());
    assert_eq!(restamp.process.log().matches("it has too many fields").count(), 1);
}

fn a_webhook_that_hangs_in_one_namespace_holds_up_no_other() {
    let hung = private();
    let (_restamp, lab) = (hung.start(&[]), Lab::new(&hung.plane));
    for lab in [&hung, &lab] {
        lab.set("secret/db", "1");
    }
    for n in 0..120 {
        hung.create(&deployment(&format!("web-{n}")).replicas(0).auto().reads("secret/db"));
    }
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let stamp = lab.stamp(&web);
    let _other = OtherWebhook::start(&hung, Turn::After, Conduct::Hangs(10));
    hung.set("secret/db", "2");
    wait_until("the first restart to get past it", || {
        hung.list("event").iter().any(|event| event["reason"] == "Restarted")
    });

    lab.set("secret/db", "2");
    wait_until("the restart", || lab.stamp(&web) != stamp);
    // In one queue for all, it would have come after every one of those.
    let still_waiting = hung.list("deployment").iter().filter(|it| it["metadata"]["generation"] == 1).count();
    assert!(still_waiting >= 16, "it came after all but {still_waiting}");
    lab.expect(&web, 1);
}

fn a_dead_webhook_with_a_long_timeout_stops_no_restart() {
    // The one that comes before is called again if restamp's webhook changes the write.
    let labs = [Turn::Before, Turn::After].map(|turn| {
        let lab = lab();
        lab.set("secret/db", "1");
        let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
        lab.barrier();
        let other = OtherWebhook::start(&lab, turn, Conduct::Hangs(20));
        lab.set("secret/db", "2");
        (other, web, lab)
    });
    for (_, web, lab) in &labs {
        lab.await_event(web, "Restarted: secret/db changed (key value); rolling the pods");
        lab.expect(web, 1);
    }
}

fn a_new_match_costs_a_read_of_itself_and_past_the_limit_no_warning() {
    let lab = private();
    let _restamp = lab.start(&[]);
    let create = |range: std::ops::Range<u32>| range.for_each(|n| lab.set(&format!("secret/s-{n}"), "1"));
    create(0..200);
    let [web, held] = [("web", "rollout"), ("held", "manual")]
        .map(|(name, trigger)| lab.deploy(&deployment(name).set("sources", "secret/s-*").set("trigger", trigger)));
    lab.await_mark(&held, "applied", "secret/s-199");
    lab.set("secret/s-0", "2");
    lab.await_mark(&held, "pending", "awaiting-approval");
    lab.expect(&web, 1);

    let reads = || lab.requests().iter().filter(|request| request["objectRef"]["resource"] == "secrets").count();
    let before = reads();
    create(200..201);
    lab.await_mark(&held, "applied", "secret/s-200");
    lab.await_mark(&web, "applied", "secret/s-200");
    lab.barrier();
    assert!(reads() <= before + 6, "{} reads", reads() - before);

    create(201..257);
    lab.await_event(&web, "256 is the limit");
    for n in 257..260 {
        create(n..n + 1);
        lab.barrier();
    }
    assert_eq!(lab.count_events(&web, "Warning"), 1);
}

fn an_owner_that_keeps_dropping_the_record_is_backed_off_from() {
    let lab = private();
    lab.set("secret/db", "1");
    let manifest = deployment("web").auto().reads("secret/db");
    let web = lab.deploy(&manifest);
    await_next_second();
    lab.set("secret/db", "2");

    let (has_stopped, url) = (AtomicBool::new(false), location(&lab.namespace, &manifest.0));
    let _restamp = std::thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            while !has_stopped.load(Relaxed) && began.elapsed() < Duration::from_mins(2) {
                if lab.mark(&web, "applied").is_some() {
                    lab.plane.api.send("PUT", &url, JSON, &manifest.0);
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let restamp = lab.start(&["--webhook=false"]);
        // The promise is about a rate, so this is a time to measure over.
        std::thread::sleep(Duration::from_secs(20));
        has_stopped.store(true, Relaxed);
        restamp
    });
    let patches = lab.requests().iter().filter(|request| request["verb"] == "patch").count();
    assert!((2..=5).contains(&patches), "{patches} patches");
    lab.await_event(&web, "Warning CannotRecord: another writer keeps removing");
    assert_eq!(["CannotRecord", "MayBeStale"].map(|reason| lab.count_events(&web, reason)), [1, 1]);

    // It is made while there is no record.
    lab.set("secret/db", "3");
    lab.expect(&web, 1);
}
