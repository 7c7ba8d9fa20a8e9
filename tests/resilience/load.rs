//! Floods, slow peers and large clusters.

use std::{
    io::{Read as _, Write as _},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use serde_json::json;

use crate::{
    harness::{
        api::{Api, JSON},
        documents,
        lab::STAMP,
        manifest::{Manifest, deployment},
        process::project,
        proxy::{Fault, Proxy},
        restamp::{Restamp, Tls, admission_path, await_webhook},
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_flood_is_shed_within_the_charts_memory_limit,
    slow_reads_do_not_cost_a_replace_its_marks,
    a_slow_first_list_leaves_it_live_and_unready,
    a_slow_look_for_orphans_does_not_cost_a_new_workload_its_stamp,
    past_the_limit_on_sources_comes_a_warning,
    a_restart_takes_seven_requests_and_unfollowed_churn_none,
]];

fn review(object: &Manifest, old: Option<&Manifest>) -> String {
    let request = json!({
        "uid": "1", "kind": {"group": "apps", "kind": "Deployment"}, "namespace": "default",
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" }, "object": object.0, "oldObject": old.map(|old| &old.0),
    });
    json!({"request": request}).to_string()
}

#[track_caller]
fn assert_a_replace_gets_its_stamp_back(webhook: &Api, path: &str) {
    let web = deployment("web").auto();
    let body = review(&web, Some(&web.clone().on_template(STAMP, "stamp")));
    let reply = webhook.send_bytes("POST", path, JSON, body.into()).ok();
    assert!(reply.body["response"]["patch"].is_string(), "{reply:?}");
}

fn a_flood_is_shed_within_the_charts_memory_limit() {
    let lab = private();
    let restamp = lab.start(&[]);
    let template = review(&deployment("web").auto().container(&json!({"args": "ARGUMENTS"})), None);
    let review = |arguments: &str| template.replace("\"ARGUMENTS\"", arguments).into_bytes();
    let repeated = |item: &str, count| review(&format!("[{}0]", item.repeat(count)));
    let bodies =
        [review(&format!("\"{}\"", "x".repeat(7_000_000))), repeated("0,", 3_400_000), repeated("{\"a\":1},", 38_000)];
    let path = &admission_path(&lab.plane);
    let (answered, usual) = (AtomicUsize::new(0), restamp.webhook(&lab.plane));

    std::thread::scope(|scope| {
        for body in bodies.iter().cycle().take(30) {
            let (webhook, answered) = (restamp.webhook(&lab.plane), &answered);
            scope.spawn(move || {
                for _ in 0..3 {
                    let reply = webhook.send_bytes("POST", path, JSON, body.clone());
                    assert!(reply.status != 200 || reply.body["response"]["allowed"] == true, "{reply:?}");
                    answered.fetch_add(usize::from(reply.status == 200), Relaxed);
                }
            });
        }
        wait_until("a large review to be answered", || answered.load(Relaxed) > 0);
        // A connection that sends no head within 5 seconds is closed, so none is opened ahead of time.
        let begin_a_large_review = |_| {
            let mut stream = restamp.connect(&lab.plane);
            let _ = write!(stream, "POST {path} HTTP/1.1\r\nhost: restamp\r\ncontent-length: 7000000\r\n\r\n{{");
            stream
        };
        let is_shed = |stream: &mut Tls| {
            let mut status = [0; 12];
            stream.read_exact(&mut status).is_ok() && status.ends_with(b"503")
        };
        wait_until("a review to be shed", || {
            let mut held: Vec<_> = (0..60).map(begin_a_large_review).collect();
            assert_a_replace_gets_its_stamp_back(&usual, path);
            held.iter_mut().any(is_shed)
        });
    });

    let kept_open = |mut stream: Tls| {
        write!(stream, "GET {path} HTTP/1.1\r\nhost: restamp\r\n\r\n").ok()?;
        stream.read_exact(&mut [0]).ok().map(|()| stream)
    };
    let idle: Vec<_> = (0..600).filter_map(|_| kept_open(restamp.connect(&lab.plane))).collect();
    assert!((400..=513).contains(&idle.len()), "{} connections", idle.len());
    assert_eq!(restamp.http("/livez").unwrap().0, 200);
    drop(idle);

    await_webhook(&lab.plane);
    let values = documents(&std::fs::read_to_string(project("charts/restamp/values.yaml")).unwrap());
    let limit: f64 = text(&values[0]["resources"]["limits"]["memory"]).trim_end_matches("Mi").parse().unwrap();
    // What is left is for the largest cluster.
    assert!(restamp.process.peak_memory() < limit - 40.0, "{} MiB", restamp.process.peak_memory());
}

fn slow_reads_do_not_cost_a_replace_its_marks() {
    let lab = private();
    let proxy = Proxy::start(&lab.plane, Fault::None);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_ready();
    let path = &admission_path(&lab.plane);
    proxy.set(Fault::Delay(Duration::from_mins(1)));

    // Together they need more room than there is, and each would keep its share for 20 seconds.
    let (webhook, answered) = (restamp.webhook(&lab.plane), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for n in 0..40 {
            let web = deployment("web").auto().reads(&format!("secret/a-{n}")).reads(&format!("secret/b-{n}"));
            let body = review(&web.container(&json!({"env": vec![json!({"name": "A"}); 1000]})), None);
            let (webhook, answered) = (&webhook, &answered);
            scope.spawn(move || {
                let reply = webhook.send_bytes("POST", &format!("{path}?timeout=30s"), JSON, body.into());
                answered.fetch_add(usize::from(reply.status == 200), Relaxed);
            });
        }
        restamp.await_log("too many writes are waiting");
        assert_a_replace_gets_its_stamp_back(&webhook, path);
    });
    assert_eq!(answered.into_inner(), 40);
}

fn a_slow_first_list_leaves_it_live_and_unready() {
    let lab = private();
    let earlier = lab.start(&[]);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    drop(earlier);
    lab.set("secret/db", "2");

    let proxy = Proxy::start(&lab.plane, Fault::StallLists);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    wait_until("it to be live", || restamp.http("/livez").is_some());
    for churn in 0..30 {
        lab.set("configmap/other", &churn.to_string());
        assert_eq!((restamp.http("/livez").unwrap().0, restamp.http("/readyz").unwrap().0), (200, 503));
    }
    assert_eq!(lab.rollouts(&web), 0);
    proxy.set(Fault::None);
    lab.expect(&web, 1);
}

fn a_slow_look_for_orphans_does_not_cost_a_new_workload_its_stamp() {
    let lab = private();
    let proxy = Proxy::start(&lab.plane, Fault::None);
    let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
    restamp.await_ready();
    await_webhook(&lab.plane);
    lab.set("secret/db", "1");

    proxy.set(Fault::StallLists);
    let created = lab.create(&deployment("web").auto().reads("secret/db"));
    assert!(created.body["spec"]["template"]["metadata"]["annotations"][STAMP].is_string(), "{:?}", created.warnings);
    created.warns("could not look for orphaned pods");

    // Its Namespace may have opted it in just now.
    lab.annotate("deployment/web", "auto", None).warns("will catch up");
    assert!(lab.mark("deployment/web", "applied").is_some());
    proxy.set(Fault::None);
    lab.await_no_mark("deployment/web", "applied");
}

fn past_the_limit_on_sources_comes_a_warning() {
    let lab = lab();
    for n in 0..258 {
        lab.set(&format!("configmap/many-{n}"), "1");
    }
    lab.set("secret/db", "1");
    lab.barrier();
    let web = lab.deploy(&deployment("web").auto().set("sources", "configmap/many-*").reads("secret/db"));
    lab.await_event(&web, "3 sources are not followed, since 256 is the limit");
    lab.await_mark(&web, "applied", "");
    lab.set("secret/db", "2");
    lab.expect(&web, 1);
}

fn a_restart_takes_seven_requests_and_unfollowed_churn_none() {
    let lab = private();
    let _restamp = lab.start(&[]);
    lab.set("secret/db", "1");
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db").reads("configmap/app"));
    let requests = || {
        lab.barrier();
        // An Event's name is in its body, so the barriers' cannot be told from the workload's here.
        let requests = lab.requests().into_iter().filter(|request| request["objectRef"]["resource"] != "events");
        requests.count() + lab.events(&web).len()
    };
    let before = requests();
    for churn in 0..20 {
        lab.set("secret/unfollowed", &churn.to_string());
    }
    assert_eq!(requests(), before);
    lab.set("secret/db", "2");
    lab.expect(&web, 1);
    lab.await_event(&web, "RestartCompleted");
    lab.await_end_of_restart(&web);
    assert_eq!(requests(), before + 7);
}
