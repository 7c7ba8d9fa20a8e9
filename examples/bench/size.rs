//! Memory and start-up time, as the cluster grows.

use std::{thread::sleep, time::Duration};

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    harness::{
        api::{JSON, path},
        control_plane::RESTAMP_USER,
        manifest::source,
        process::unique,
        text, wait_until,
    },
    report::Report,
    rig::{Rig, Running, Tool, each, opted_in},
};

pub const PEAK_LARGE: &str = "Peak memory, large cluster, MiB";

#[derive(Clone, Copy)]
struct Cluster {
    name: &'static str,
    workloads: usize,
    source_kib: usize,
    /// As a client-side apply leaves them, with a copy of the data in their metadata.
    has_last_applied: bool,
}

const LARGE: usize = 5000;
const USUAL: Cluster = Cluster { name: "usual cluster", workloads: LARGE / 10, source_kib: 1, has_last_applied: false };
const CLUSTERS: [Cluster; 4] = [
    USUAL,
    Cluster { name: "usual, sources 10 times larger", source_kib: 10, ..USUAL },
    Cluster { name: "the same, applied client-side", source_kib: 10, has_last_applied: true, ..USUAL },
    Cluster { name: "large cluster", workloads: LARGE, ..USUAL },
];
/// Of half a MiB each, in the large cluster.
const UNFOLLOWED: usize = 2048;

pub fn measure(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    let peers = tools.iter().filter(|tool| matches!(tool, Tool::Reloader | Tool::Wave));
    let measure_peers = |measure, report: &mut Report| {
        peers.clone().for_each(|&peer| report.add(measure, peer.name(), level_peak(&rig.run(peer))));
    };
    report.add("Peak memory, empty cluster, MiB", "restamp", level_peak(&rig.run(Tool::Restamp)));
    measure_peers("Peak memory, empty cluster, MiB", report);

    for cluster in CLUSTERS {
        grow(&rig, cluster);
        measure_restamp(&rig, cluster, report);
    }
    measure_peers(PEAK_LARGE, report);
}

/// A first start, which adopts every workload, and a second that finds nothing changed.
fn measure_restamp(rig: &Rig, Cluster { name: cluster, workloads, source_kib, .. }: Cluster, report: &mut Report) {
    let first = rig.run(Tool::Restamp);
    rig.await_quiet();
    let first_peak = first.process().peak_memory();
    drop(first);

    let (earlier, started) = (rig.plane.audit(RESTAMP_USER).len(), Timestamp::now());
    let (second, ready_at) = (rig.run(Tool::Restamp), Timestamp::now());
    rig.await_quiet();
    let mut requests = rig.plane.audit(RESTAMP_USER).split_off(earlier);
    requests.retain(|request| text(&request["objectRef"]["namespace"]).starts_with("team-"));
    let (reads, others): (Vec<_>, Vec<_>) = requests.iter().partition(|request| request["verb"] == "get");
    assert!(reads.len() >= 2 * workloads, "only {} sources were read", reads.len());
    let last =
        reads.iter().map(|request| text(&request["stageTimestamp"]).parse::<Timestamp>().unwrap()).max().unwrap();
    if source_kib == USUAL.source_kib {
        report.add(&format!("Start to ready, {cluster}, s"), "restamp", ready_at.duration_since(started).as_secs_f64());
        report.add(&format!("Start to caught up, {cluster}, s"), "restamp", last.duration_since(started).as_secs_f64());
        report.add(&format!("Writes meanwhile, {cluster}"), "restamp", others.len() as f64);
    }

    relist(rig, &second);
    report.add(&format!("Peak memory, {cluster}, MiB"), "restamp", second.process().peak_memory().max(first_peak));
}

/// A new API server has no history, so watches that are behind have to list again.
fn relist(rig: &Rig, restamp: &Running) {
    let lists = || {
        let requests = rig.plane.audit(RESTAMP_USER);
        ["deployments", "secrets", "configmaps"].map(|resource| {
            let is_first_page = |uri: &str| uri.contains(&format!("v1/{resource}?")) && !uri.contains("continue=");
            let is_whole = |request: &&Value| request["verb"] == "list" && request["objectRef"]["namespace"].is_null();
            requests.iter().filter(is_whole).filter(|request| is_first_page(text(&request["requestURI"]))).count()
        })
    };
    let before = lists();
    restamp.process().signal("STOP");
    rig.namespace(&unique("unseen"));
    rig.plane.restart_api_server(|| {});
    restamp.process().signal("CONT");
    wait_until("every watch to list again", || {
        sleep(Duration::from_secs(1));
        lists().iter().zip(before).all(|(now, before)| *now > before)
    });
    rig.await_quiet();
}

/// A peer may not have caught up by then, so its true peak can only be higher.
fn level_peak(running: &Running) -> f64 {
    let mut peak = 0.0;
    wait_until("its memory to level off", || {
        sleep(Duration::from_secs(10));
        std::mem::replace(&mut peak, running.process().peak_memory()) * 1.02 > peak
    });
    peak
}

/// Workloads with two sources each, 100 to a namespace, and their share of the
/// Secrets that nothing follows.
fn grow(rig: &Rig, Cluster { workloads, source_kib, has_last_applied, .. }: Cluster) {
    let (api, home) = (&rig.plane.api, |n: usize| format!("team-{}", n / 100));
    (0..workloads).step_by(100).for_each(|n| rig.namespace(&home(n)));
    let (value, blob) = ("x".repeat(256 * source_kib), BASE64_STANDARD.encode("x".repeat(512 << 10)));
    rig.uninstall();
    // Each cluster's workloads are new, so that restamp has the same work to do in all.
    (0..workloads).step_by(100).for_each(|n| drop(api.delete(&path(&home(n), "deployment")).ok()));
    each(0..workloads, |n| {
        let (home, sources) = (home(n), [format!("secret/web-{n}"), format!("configmap/web-{n}")]);
        for name in &sources {
            let mut manifest = source(name, &["a", "b", "c", "d"].map(|key| (key, value.as_str())));
            if has_last_applied {
                let copy = manifest.0.to_string();
                manifest = manifest.with("kubectl.kubernetes.io/last-applied-configuration", &copy);
            }
            api.apply(&home, &manifest.0, "bench").ok();
        }
        api.create(&home, &opted_in(&format!("web-{n}")).reads(&sources[0]).reads(&sources[1]).0).ok();
        if n * UNFOLLOWED / LARGE != (n + 1) * UNFOLLOWED / LARGE {
            let body = format!(r#"{{"metadata":{{"name":"unfollowed-{n}"}},"data":{{"blob":"{blob}"}}}}"#);
            let reply = api.send_bytes("POST", &path(&home, "secret"), JSON, body.into());
            assert!(reply.is_ok() || reply.status == 409, "{reply:?}");
        }
    });
}
