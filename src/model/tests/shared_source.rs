//! Many workloads under one leader. Each is a [`Scene`] with a copy of the sources, and they share a clock.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{objects::manifest::Manifest, scene::Scene};
use crate::model::{
    decide::{Writer, halt_request},
    policy::Staging,
    restart::HeldRestart,
    schedule::{Fleet, Stages},
    source::HashingKey,
    workload::WorkloadId,
};

pub const SHARED: &str = "configmap/shared";
pub const OTHER: &str = "configmap/other";
pub const DB: &str = "secret/db";
pub const GOOD: &str = "good";
pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);

pub struct SharedSource {
    pub scenes: Vec<Scene>,
    fleet: Fleet,
    pub now: Timestamp,
    /// The latest resource version of any source.
    version: u64,
}

/// What a user does.
impl SharedSource {
    /// Each workload runs in its namespace, with the settings of a default install.
    pub fn of(workloads: impl IntoIterator<Item = (String, Manifest)>) -> Self {
        Self::with(Staging::default(), workloads)
    }

    pub fn with(staging: Staging, workloads: impl IntoIterator<Item = (String, Manifest)>) -> Self {
        let start = |(namespace, manifest): (String, Manifest)| {
            let mut scene = Scene::new();
            let defaults = &mut scene.world.defaults;
            (defaults.staging, defaults.bake, defaults.storm_brake) = (staging, 5 * MINUTE, true);
            (defaults.settle, scene.crash_after) = (SignedDuration::from_secs(5), MINUTE / 2);
            scene.world.web = WorkloadId::new(scene.world.web.kind, &namespace, &scene.world.web.name);
            [SHARED, OTHER, DB].iter().for_each(|source| scene.put_at(source, &[("value", GOOD)], 1));
            scene.deploy(&manifest.auto());
            scene.starts.clear();
            scene
        };
        let scenes: Vec<_> = workloads.into_iter().map(start).collect();
        let now = scenes.iter().map(|scene| scene.world.now).max().unwrap() + MINUTE;
        let mut shared = Self { scenes, fleet: Fleet::default(), now, version: 1 };
        shared.fail_over();
        shared.wait(SignedDuration::from_secs(2));
        shared
    }

    /// In every namespace.
    pub fn set(&mut self, source: &str, value: &str) {
        self.put_in(|_| true, source, &[("value", value)]);
    }

    pub fn put_in(&mut self, namespaces: impl Fn(&str) -> bool, source: &str, data: &[(&str, &str)]) {
        self.version += 1;
        for scene in self.scenes.iter_mut().filter(|scene| namespaces(&scene.world.web.namespace)) {
            scene.put_at(source, data, self.version);
        }
    }

    pub fn edit(&mut self, index: usize, change: impl FnOnce(Manifest) -> Manifest) -> Vec<String> {
        self.scenes[index].write(Writer::Other, change)
    }

    pub fn approve(&mut self, index: usize) {
        let hash = self.held(index).unwrap().hash.to_string();
        self.edit(index, |it| it.set("approved", &hash));
    }

    /// As `restamp undo SOURCE` does for a workload that has yet to get the change.
    pub fn halt(&mut self, index: usize, source: &str) {
        let source = source.parse().unwrap();
        let version = self.scenes[index].world.metadata[&source]["metadata"]["resourceVersion"].as_str().unwrap();
        let request = halt_request([(&source, version.parse().unwrap())]);
        self.edit(index, |it| it.merged(&json!({"metadata": {"annotations": {"restamp.dev/requested": request}}})));
    }

    pub fn delete(&mut self, index: usize) {
        self.fleet.stages.leave(&self.scenes.remove(index).world.web);
        self.introduce();
    }

    /// All its pods go at once.
    pub fn drain(&mut self, index: usize) {
        self.scenes[index].lose_pods();
    }

    pub fn freeze(&mut self, is_frozen: bool) {
        self.scenes.iter_mut().for_each(|scene| scene.world.is_frozen = is_frozen);
    }

    pub fn fail_over(&mut self) {
        let groups = self.scenes.iter().map(|scene| scene.world.group());
        self.fleet =
            Fleet { stages: Stages::new(groups, &self.scenes[0].world.defaults, self.now), ..Fleet::default() };
        self.introduce();
        for scene in &mut self.scenes {
            scene.world.leader.memories.clear();
            scene.wake();
        }
    }

    pub fn lose_key(&mut self) {
        for scene in &mut self.scenes {
            scene.world.key = HashingKey([scene.world.key.0[0] + 1; 32]);
            scene.wake();
        }
    }

    fn introduce(&mut self) {
        let ids: Vec<WorkloadId> = self.scenes.iter().map(|scene| scene.world.web.clone()).collect();
        for scene in &mut self.scenes {
            scene.world.neighbours =
                ids.iter().filter(|id| id.namespace == scene.world.web.namespace).cloned().collect();
        }
    }

    /// While nothing happens, time passes in longer steps.
    pub fn wait(&mut self, time: SignedDuration) {
        let (until, mut step) = (self.now + time, 1);
        while self.now < until {
            self.now = until.min(self.now + SignedDuration::from_secs(step));
            step = if self.tick() { 1 } else { (2 * step).min(8) };
        }
    }

    /// The same, while the leader does not get round to `these`.
    pub fn wait_without_visiting(&mut self, these: &[usize], time: SignedDuration) {
        these.iter().for_each(|index| self.scenes[*index].restamp_is_up = false);
        self.wait(time);
        these.iter().for_each(|index| self.scenes[*index].restamp_is_up = true);
    }

    /// Returns how long that took.
    #[track_caller]
    pub fn wait_until(&mut self, longest: SignedDuration, is_done: impl Fn(&Self) -> bool) -> SignedDuration {
        let began = self.now;
        while !is_done(self) {
            assert!(self.now < began + longest, "it is not done after {longest:#}: {}", self.describe());
            self.wait(SignedDuration::from_secs(4));
        }
        self.now.duration_since(began)
    }

    /// Returns whether anything has changed.
    fn tick(&mut self) -> bool {
        let mut has_changed = false;
        for scene in &mut self.scenes {
            scene.world.now = self.now - SignedDuration::from_millis(250);
            std::mem::swap(&mut self.fleet, &mut scene.world.leader.fleet);
            has_changed |= scene.tick_and_compare();
            std::mem::swap(&mut self.fleet, &mut scene.world.leader.fleet);
        }
        let woken = self.fleet.wake(self.now);
        self.scenes.iter_mut().filter(|scene| woken.contains(&scene.world.web)).for_each(Scene::wake);
        has_changed || !woken.is_empty()
    }
}

/// What a user sees.
impl SharedSource {
    /// The workloads in which any container has ever started on this `value`.
    pub fn hit_by(&self, source: &str, value: &str) -> Vec<usize> {
        self.those(|scene| {
            scene.starts.iter().any(|start| start.read[source].get("value").is_some_and(|it| it == value))
        })
    }

    /// Those whose pods are all ready, and have all read it.
    pub fn running(&self, source: &str, value: &str) -> Vec<usize> {
        self.those(|scene| {
            scene.pods().iter().all(|pod| pod.is_ready) && scene.values(source).iter().all(|it| *it == value)
        })
    }

    pub fn do_all_run(&self, source: &str, value: &str) -> bool {
        self.running(source, value).len() == self.scenes.len()
    }

    pub fn held_as(&self, hold: &str) -> Vec<usize> {
        self.those(|scene| scene.world.marks().held().is_some_and(|held| held.hold.to_string() == hold))
    }

    pub fn held(&self, index: usize) -> Option<HeldRestart> {
        self.scenes[index].world.marks().held()
    }

    pub fn those(&self, is_one: impl Fn(&Scene) -> bool) -> Vec<usize> {
        (0..self.scenes.len()).filter(|index| is_one(&self.scenes[*index])).collect()
    }

    pub fn describe(&self) -> String {
        let line = |scene: &Scene| {
            let (id, held) = (&scene.world.web, scene.world.marks().held().map(|held| (held.hold, held.stage)));
            let reasons: Vec<_> = scene.world.reports.iter().map(|report| report.notice.reason()).collect();
            format!("\n{}/{id}: {:?} [{}] {held:?} {reasons:?}", id.namespace, scene.values(SHARED), scene.label())
        };
        self.scenes.iter().map(line).collect()
    }
}
