//! Two replicas: starting, stopping, and losing the Lease.

use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        control_plane::{RESTAMP_USER, SYSTEM},
        lab::Lab,
        manifest::deployment,
        process::project,
        restamp::{Restamp, admission_path, await_webhook},
        service::Service,
        traffic::all_stamped,
        wait_for, wait_until,
    },
    stage::private,
};

scenarios![[
    replicas_that_start_at_once_agree_on_one_ca_and_one_key,
    a_rolling_restart_leaves_no_workload_unstamped,
    a_leader_that_was_frozen_writes_nothing_when_it_wakes,
    a_missing_permission_shows_with_its_fix,
    an_api_server_restart_loses_nothing,
]];

fn replica(lab: &Lab, service: &Service, flags: &[&str]) -> Restamp {
    Restamp::spawn(&lab.plane.kubeconfig("restamp"), &[&["--leader-elect", &service.flag()], flags].concat())
}

/// Two replicas behind a Service, the leader first.
pub fn pair(lab: &Lab, flags: &[&str]) -> (Service, [Restamp; 2]) {
    let service = Service::start();
    let mut replicas = [(); 2].map(|()| replica(lab, &service, flags));
    replicas.iter().for_each(Restamp::await_ready);
    replicas.sort_by_key(|replica| !replica.leads());
    service.route(replicas.iter().map(|replica| replica.admission_port));
    await_webhook(&lab.plane);
    (service, replicas)
}

fn replicas_that_start_at_once_agree_on_one_ca_and_one_key() {
    let lab = private();
    lab.plane.apply_file(&project("webhook-config/registration.yaml"));
    // With no election each makes both, and the API server picks the winner.
    let replicas = [(); 2]
        .map(|()| Restamp::spawn(&lab.plane.kubeconfig("restamp"), &["--tls-name=127.0.0.1", "--log-format=json"]));
    replicas.iter().for_each(Restamp::await_ready);
    let kind = json!({"group": "apps", "kind": "Deployment"});
    let review = json!({"request": {"uid": "1", "kind": kind, "operation": "CREATE", "namespace": "default", "object": deployment("web").auto().0}});
    let patches = replicas.each_ref().map(|replica| {
        replica.webhook(&lab.plane).send("POST", &admission_path(&lab.plane), "application/json", &review).ok().body
                ["response"]["patch"]
                .clone()
    });
    assert!(patches[0].is_string() && patches[0] == patches[1]);

    // The watch can make a replica ready before the answer to its own write has come.
    let log = wait_for("both creations in the log", || {
        let log = replicas.each_ref().map(|replica| replica.process.log()).concat();
        if log.matches("created Secret").count() >= 2 { Ok(log) } else { Err(log) }
    });
    assert_eq!(log.matches("created Secret").count(), 2, "{log}");
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string()));
}

fn a_rolling_restart_leaves_no_workload_unstamped() {
    let lab = private();
    let flags = ["--shutdown-delay=10s"];
    let (service, old) = pair(&lab, &flags);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let mut replicas = Vec::from(old);

    all_stamped(&lab, || {
        for _ in 0..2 {
            let (mut leaving, coming) = (replicas.remove(0), replica(&lab, &service, &flags));
            coming.await_ready();
            replicas.push(coming);
            let was_leader = leaving.leads();
            leaving.process.signal("TERM");
            wait_until("it to turn unready", || leaving.http("/readyz").is_none_or(|(status, _)| status == 503));
            service.route(replicas.iter().map(|replica| replica.admission_port));
            assert_eq!(leaving.process.exit_code(), Some(0));
            assert!(!was_leader || leaving.process.log().contains("released the Lease"));
        }
    });
    lab.set("secret/db", "2");
    lab.expect(&web, 1);
}

fn a_leader_that_was_frozen_writes_nothing_when_it_wakes() {
    let lab = private();
    let (service, [first, second]) = pair(&lab, &[]);
    service.route([second.admission_port]);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().set("settle", "3s").reads("secret/db"));

    lab.set("secret/db", "2");
    first.process.signal("STOP");
    lab.expect(&web, 1);
    lab.await_end_of_restart(&web);
    lab.barrier();
    let writes = || lab.requests().iter().filter(|request| request["verb"] == "patch").count();
    let before = writes();
    first.process.signal("CONT");
    first.await_log("lost the Lease and stopped writing");
    lab.expect(&web, 1);
    assert_eq!((writes(), first.leads(), first.metric("restamp_leases_lost_total")), (before, false, 1.0));
    first.await_ready();
}

fn a_missing_permission_shows_with_its_fix() {
    let lab = private();
    let restamp = lab.start(&["--leader-elect"]);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db"));
    let (api, role) = (&lab.plane.api, path(SYSTEM, "role/restamp-own"));
    let rules = api.get(&role).ok().body["rules"].clone();
    let narrowed: Value =
        serde_json::from_str(&rules.to_string().replace(r#"["get","update"]"#, r#"["get"]"#)).unwrap();
    api.merge(&role, &json!({"rules": narrowed})).ok();

    restamp.await_log(&format!("User \"{RESTAMP_USER}\" cannot update resource \"leases\""));
    restamp.await_log("grant that in RBAC; nothing is restarted while no replica holds the Lease");
    wait_until("it to step down", || !restamp.leads());
    assert!(restamp.metric(r#"restamp_api_failures_total{reason="forbidden"}"#) > 0.0);
    assert_eq!(restamp.http("/readyz").unwrap().0, 200, "it can still serve");
    lab.set("secret/db", "2");
    api.merge(&role, &json!({"rules": rules})).ok();
    lab.expect(&web, 1);
}

fn an_api_server_restart_loses_nothing() {
    let lab = private();
    let restamp = lab.start(&["--leader-elect"]);
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").auto().set("settle", "2s").reads("secret/db"));
    let watch = r#"restamp_watch_up{resource="secrets",within="cluster"}"#;
    lab.set("secret/db", "2");
    lab.plane.restart_api_server(|| {
        wait_until("the metric to show it", || restamp.metric(watch) == 0.0);
        assert_eq!(restamp.http("/livez").unwrap().0, 200);
    });
    lab.expect(&web, 1);
    wait_until("the watch to be back", || restamp.metric(watch) == 1.0);
}
