//! Memory, start-up time and the command line's requests, as the cluster grows.

use std::{thread::sleep, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{Cluster, LARGE, PODS_EACH},
    harness::{process::unique, text, wait_until},
    report::{Report, seconds},
    rig::{Rig, Running, Tool, timestamp},
};

pub const PEAK_LARGE: &str = "Peak memory, large cluster, MiB";

const USUAL: Cluster = Cluster { name: "usual cluster", workloads: LARGE.inherited, inherited: 0, ..LARGE };
const LARGER_SOURCES: [Cluster; 2] = [
    Cluster { name: "usual, sources 10 times larger", source_kib: 10, ..USUAL },
    Cluster { name: "the same, applied client-side", source_kib: 10, has_last_applied: true, ..USUAL },
];
const PINNED: Cluster = Cluster { name: "large cluster, pinned", inherited: 0, is_pinned: true, ..LARGE };
const HUGE: Cluster =
    Cluster { name: "four times as large", workloads: 4 * LARGE.workloads, inherited: LARGE.workloads, ..LARGE };
const STARTS: usize = 3;

pub fn measure(tools: &[Tool], goes_on_to_huge: bool, report: &mut Report) {
    let rig = Rig::start();
    let peers = tools.iter().filter(|tool| matches!(tool, Tool::Reloader | Tool::Wave));
    let measure_peers = |measure, report: &mut Report| {
        peers.clone().for_each(|&peer| report.add(measure, peer.name(), level_peak(&rig.run(peer))));
    };
    report.add("Peak memory, empty cluster, MiB", "restamp", level_peak(&rig.run(Tool::Restamp)));
    measure_peers("Peak memory, empty cluster, MiB", report);

    for cluster in LARGER_SOURCES {
        measure_memory(&rig, cluster, adopt(&rig, cluster), report);
    }
    let releases: Vec<_> = tools.iter().copied().filter(|it| it.is_a_build()).collect();
    measure_all(&rig, USUAL, adopt(&rig, USUAL), &[Tool::Restamp], report);
    measure_all(&rig, LARGE, adopt(&rig, LARGE), &releases, report);
    measure_peers(PEAK_LARGE, report);
    if goes_on_to_huge {
        measure_all(&rig, HUGE, adopt(&rig, HUGE), &[Tool::Restamp], report);
    }
}

/// One restamp sees every workload created and pinned, two changes to each, and then the pods.
pub fn measure_pinned(report: &mut Report) {
    let rig = Rig::start();
    let first = rig.run(Tool::Restamp);
    PINNED.grow(&rig);
    for (letter, revisions) in [("y", 2), ("z", 3)] {
        PINNED.roll_out(&rig, 0);
        PINNED.edit_config_maps(&rig, letter);
        rig.await_quiet();
        PINNED.await_snapshots(&rig, revisions);
        rig.await_quiet();
    }
    PINNED.roll_out(&rig, PODS_EACH);
    measure_all(&rig, PINNED, peak_at_rest(&rig, first), &[Tool::Restamp], report);
}

/// Returns the peak of a first start, which adopts every workload.
fn adopt(rig: &Rig, cluster: Cluster) -> f64 {
    rig.uninstall();
    cluster.grow(rig);
    if cluster.source_kib == LARGE.source_kib {
        cluster.roll_out(rig, PODS_EACH);
    }
    peak_at_rest(rig, rig.run(Tool::Restamp))
}

fn peak_at_rest(rig: &Rig, restamp: Running) -> f64 {
    rig.await_quiet();
    let peak = restamp.process().peak_memory();
    drop(restamp);
    peak
}

fn measure_all(rig: &Rig, cluster: Cluster, first_peak: f64, releases: &[Tool], report: &mut Report) {
    for _ in 0..STARTS {
        for &release in releases {
            measure_start(rig, cluster, release, report);
            measure_commands(rig, cluster, release, report);
        }
    }
    measure_memory(rig, cluster, first_peak, report);
}

/// A start that finds nothing changed.
fn measure_start(rig: &Rig, Cluster { name, workloads, .. }: Cluster, tool: Tool, report: &mut Report) {
    rig.await_quiet();
    let started = Timestamp::now();
    let (_running, ready_at) = (rig.run(tool), Timestamp::now());
    let mut requests = rig.await_quiet();
    requests.retain(|request| text(&request["objectRef"]["namespace"]).starts_with("team-"));
    let (reads, writes): (Vec<_>, Vec<_>) = requests.iter().partition(|request| request["verb"] == "get");
    assert!(reads.len() >= 2 * workloads, "only {} sources were read", reads.len());
    let last = reads.iter().map(|read| timestamp(&read["stageTimestamp"])).max().unwrap();
    report.add(&format!("Start to ready, {name}, s"), tool.name(), ready_at.duration_since(started).as_secs_f64());
    report.add(&format!("Start to caught up, {name}, s"), tool.name(), last.duration_since(started).as_secs_f64());
    report.add(&format!("Writes meanwhile, {name}"), tool.name(), writes.len() as f64);
}

fn measure_commands(rig: &Rig, Cluster { name, workloads, .. }: Cluster, tool: Tool, report: &mut Report) {
    let commands =
        [("status", "-A", "current", workloads), ("explain secret/web-0", "--namespace=team-0", "no pod", 1)];
    for (command, scope, verdict, rows) in commands {
        let (mut time, mut printed) = (0.0, String::new());
        let requests =
            rig.requests_for(|| time = seconds(|| printed = rig.command(tool, &format!("{command} {scope}"))));
        assert!(
            printed.matches(verdict).count() >= rows,
            "{}",
            printed.lines().take(20).collect::<Vec<_>>().join("\n")
        );
        report.add(&format!("Requests for `{command} {scope}`, {name}"), tool.name(), requests.len() as f64);
        report.add(&format!("Time for `{command} {scope}`, {name}, s"), tool.name(), time);
    }
}

fn measure_memory(rig: &Rig, Cluster { name, .. }: Cluster, first_peak: f64, report: &mut Report) {
    let second = rig.run(Tool::Restamp);
    rig.await_quiet();
    relist(rig, &second);
    println!("The first start peaked at {first_peak:.1} MiB");
    report.add(&format!("Peak memory, {name}, MiB"), "restamp", peak_at_rest(rig, second).max(first_peak));
}

/// A new API server has no history, so watches that are behind have to list again.
fn relist(rig: &Rig, restamp: &Running) {
    restamp.process().signal("STOP");
    rig.namespace(&unique("unseen"));
    rig.plane.restart_api_server(|| {});
    restamp.process().signal("CONT");
    let mut awaited = vec!["deployments", "secrets", "configmaps"];
    wait_until("every watch to list again", || {
        sleep(Duration::from_secs(1));
        let requests = rig.requests();
        let is_whole = |request: &&Value| {
            request["verb"] == "list"
                && request["objectRef"]["namespace"].is_null()
                && !text(&request["requestURI"]).ends_with("limit=1")
        };
        let lists: Vec<_> = requests.iter().filter(is_whole).filter(|it| it["responseStatus"]["code"] == 200).collect();
        awaited.retain(|resource| !lists.iter().any(|list| list["objectRef"]["resource"] == *resource));
        awaited.is_empty()
    });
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
