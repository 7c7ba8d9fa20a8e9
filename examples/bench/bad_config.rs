//! A change to a shared ConfigMap, with every tool at its defaults, real workload controllers, and pods that can crash.

use std::{
    collections::HashSet,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use kube::api::DynamicObject;

use crate::{
    consumers::{CONFIG_MAP, Consumers, FAN_OUT, LONGEST_WAIT, await_a_first_restart},
    harness::{
        PATIENCE,
        kubelet::{CRASHING, Started, is_ready},
        mirror::Mirror,
        process::unique,
        wait_until,
    },
    report::{Figure, Report},
    rig::{DEFAULTS, Rig, Tool},
};

pub const REACHED: &str = "Workloads of 1,000 that a crashing ConfigMap reaches in 4 minutes";
const STILL_ON_IT: &str = "Of those, still on it then";
const GOOD_CHANGE: &str = "A good change, until a pod of each of the 1,000 has read it, s";
const UNDO: &str = "From the crash that decides it to the undo's write, s";

const UNDOS: usize = 5;

pub fn measure(tools: &[Tool], report: &mut Report) {
    for &tool in tools.iter().filter(|tool| matches!(tool, Tool::Restamp | Tool::Reloader | Tool::Wave)) {
        with_a_fleet(tool, |fleet| report.add(GOOD_CHANGE, tool.name(), fleet.change(&unique("good")).1));
        with_a_fleet(tool, |fleet| {
            let (reached, _) = fleet.change(CRASHING);
            report.add(REACHED, tool.name(), reached as f64);
            report.add(STILL_ON_IT, tool.name(), fleet.still_on(CRASHING) as f64);
        });
    }
    let rig = Rig::with_pods();
    let _running = rig.run_with(Tool::Restamp, &DEFAULTS);
    (0..UNDOS).for_each(|_| report.add(UNDO, Tool::Restamp.name(), Fleet::start(&rig, 1).time_the_undo()));
}

/// Each change gets a cluster of its own. A peer with a rate limit would still be at work on the one before, and a
/// thousand crashing pods would be a load on the next.
fn with_a_fleet(tool: Tool, measure: impl FnOnce(&Fleet)) {
    let rig = Rig::with_pods();
    // restamp pins the workloads as they are created.
    let restamp = (tool == Tool::Restamp).then(|| rig.run_with(tool, &DEFAULTS));
    let fleet = Fleet::start(&rig, FAN_OUT);
    let _running = restamp.unwrap_or_else(|| {
        let peer = rig.run_with(tool, &DEFAULTS);
        await_a_first_restart(&rig);
        peer
    });
    measure(&fleet);
}

/// Pinned Deployments of one pod each.
struct Fleet<'a> {
    rig: &'a Rig,
    consumers: Consumers<'a>,
    count: usize,
    pods: Mirror,
}

impl<'a> Fleet<'a> {
    fn start(rig: &'a Rig, count: usize) -> Self {
        let consumers = Consumers::with(rig, count, |web| web.replicas(1).pinned());
        let fleet = Self { rig, consumers, count, pods: Mirror::of(&rig.plane.api, "", "v1", "Pod") };
        wait_until("one ready pod for each workload", || {
            let pods = fleet.of_ours(&fleet.pods);
            pods.len() == count && pods.iter().all(|pod| is_ready(&pod.data))
        });
        fleet
    }

    /// Returns how many workloads have started a pod on `value`, and how long it took until all had.
    fn change(&self, value: &str) -> (usize, Figure) {
        let (kubelet, namespace) = (&self.rig.plane.kubelet, &self.consumers.namespace);
        let mut spared: Vec<_> = (0..self.count).map(|n| format!("web-{n}")).collect();
        let started = Instant::now();
        self.consumers.set(CONFIG_MAP, value);
        while !spared.is_empty() && started.elapsed() < LONGEST_WAIT {
            sleep(Duration::from_secs(1));
            spared.retain(|app| !kubelet.history(namespace, app).iter().any(|pod| has_read(pod, value)));
        }
        let time = started.elapsed().as_secs_f64().round();
        (self.count - spared.len(), if spared.is_empty() { time.into() } else { Figure::Over(time) })
    }

    /// How many workloads have a pod that has read `value`.
    fn still_on(&self, value: &str) -> usize {
        let pods = self.of_ours(&self.pods);
        let started = pods.iter().filter_map(|pod| self.rig.plane.kubelet.pod(pod.metadata.uid.as_ref()?));
        started.filter(|pod| has_read(pod, value)).map(|pod| pod.app).collect::<HashSet<_>>().len()
    }

    /// For a fleet of one. Its pod's third crash decides it.
    fn time_the_undo(&self) -> f64 {
        let deployments = Mirror::of(&self.rig.plane.api, "apps", "v1", "Deployment");
        let good = self.consumers.templates().remove(0);
        self.consumers.set(CONFIG_MAP, CRASHING);
        let crashed = time_of(|| {
            self.of_ours(&self.pods).iter().any(|pod| {
                let container = &pod.data["status"]["containerStatuses"][0];
                container["restartCount"] == 2 && container["state"]["waiting"].is_object()
            })
        });
        let undone = time_of(|| self.of_ours(&deployments).iter().any(|web| web.data["spec"]["template"] == good));
        (undone - crashed).as_secs_f64()
    }

    fn of_ours(&self, objects: &Mirror) -> Vec<Arc<DynamicObject>> {
        objects.matching(|metadata| metadata.namespace.as_ref() == Some(&self.consumers.namespace))
    }
}

fn has_read(pod: &Started, value: &str) -> bool {
    pod.config.get(CONFIG_MAP).is_some_and(|data| data["value"] == value)
}

/// To the millisecond, which the harness's own waits are too lazy for.
fn time_of(holds: impl Fn() -> bool) -> Instant {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "timed out");
        sleep(Duration::from_millis(1));
    }
    Instant::now()
}
