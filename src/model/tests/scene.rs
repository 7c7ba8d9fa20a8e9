//! One workload as its user meets it, in the model's world. After each thing that the user does, the controllers and
//! restamp run until they have nothing more to do just then. What the pods have read is the truth.
//!
//! restamp gets a visit only where the controller would make one: after a change, or when it has asked for one.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    objects::{
        config::{BROKEN, Config, consumed, crashes},
        manifest::Manifest,
    },
    owner::{Moment, Owner, Pod, Strategy},
    pods::keep_bookkeeping,
    world::{Data, Leader, World},
};
use crate::model::{
    decide::Writer,
    group::UndoTarget,
    json::Lenient,
    report::{Report, Standing, State},
    source::{Pin, SourceRef},
    time::whole_second,
    visit::WebhookMode,
    workload::{
        Usages, WorkloadId,
        kind::{self, DEPLOYMENT, STATEFUL_SET},
    },
};

const TICK: SignedDuration = SignedDuration::from_millis(250);
/// So many ticks with no change are a rest. They outlast the pause between two evictions.
const REST: usize = 12;

/// All that restamp's watches bring.
type Watched = (BTreeMap<WorkloadId, Value>, BTreeMap<SourceRef, Value>, bool, Option<usize>);

#[derive(Debug)]
pub struct Start {
    /// By the names of the sources, whether or not it has found snapshots in their place.
    pub read: Config,
    /// The webhook was up.
    pub was_admitted: bool,
    /// The pod is new.
    pub is_first: bool,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct Scene {
    pub world: World,
    owner: Option<Owner>,
    /// The sources, as each container has found them.
    readings: Vec<Config>,
    /// Every start of a container so far.
    pub starts: Vec<Start>,
    /// The cluster's latest resource version.
    version: u64,
    /// What restamp's last visit went by, and when it has asked for the next.
    visited: Option<(Watched, Option<Timestamp>)>,
    /// The pods that restamp has evicted, in order.
    pub evicted: Vec<String>,
    /// The most pods that have been missing or unready at once, since the workload first ran.
    pub most_unavailable: usize,
    pub pods_get_ready: bool,
    /// How long a container runs on config that crashes it, or in an outage.
    pub crash_after: SignedDuration,
    /// Something that the pods depend on is down, so they all keep crashing.
    pub has_an_outage: bool,
    /// The pod of this name never gets ready.
    pub has_a_broken_volume: Option<&'static str>,
    /// No new pod gets a container, for this reason of the kubelet's.
    pub new_pods_wait_with: Option<&'static str>,
    pub owner_is_up: bool,
    pub restamp_is_up: bool,
}

/// What a user does.
impl Scene {
    pub fn new() -> Self {
        Self {
            world: World::new(&DEPLOYMENT),
            owner: None,
            readings: Vec::new(),
            starts: Vec::new(),
            version: 0,
            visited: None,
            evicted: Vec::new(),
            most_unavailable: 0,
            pods_get_ready: true,
            crash_after: SignedDuration::from_secs(5),
            has_an_outage: false,
            has_a_broken_volume: None,
            new_pods_wait_with: None,
            owner_is_up: true,
            restamp_is_up: true,
        }
    }

    /// A workload that runs, with `value` in each of `sources`.
    pub fn of(manifest: &Manifest, sources: &[&str], value: &str) -> Self {
        let mut scene = Self::new();
        sources.iter().for_each(|source| scene.set(source, value));
        scene.deploy(manifest);
        scene
    }

    /// Returns the webhook's warnings.
    pub fn deploy(&mut self, manifest: &Manifest) -> Vec<String> {
        let kind = kind::ALL.into_iter().find(|kind| manifest.0["kind"] == kind.name).unwrap();
        self.world.web = self.world.web.sibling(kind, manifest.0.text("metadata.name").unwrap());
        let identity = json!({"uid": "1", "generation": 1, "creationTimestamp": whole_second(self.world.now)});
        let object = manifest.clone().merged(&json!({"metadata": identity})).0;
        let warnings = self.world.review(&self.world.web, &object, Writer::Other).warnings;
        self.world.write(object, Writer::Other);
        let strategy = match manifest.0.text("spec.updateStrategy.type") {
            Some("OnDelete") => Strategy::OnDelete,
            _ if manifest.0.at("spec.strategy.canary.steps").is_array() => Strategy::Canary,
            _ if *kind == STATEFUL_SET => Strategy::Ordered,
            _ => Strategy::Rolling,
        };
        self.owner = Some(Owner::new(strategy, &self.world));
        self.come_to_rest();
        self.most_unavailable = 0;
        warnings
    }

    /// Creates a source, or sets all its data.
    pub fn put(&mut self, source: &str, data: &[(&str, &str)]) {
        let version = self.moment().1;
        self.put_at(source, data, version);
        self.come_to_rest();
    }

    /// The same with no time passing, for a source that has this `version` in other scenes too.
    pub fn put_at(&mut self, source: &str, data: &[(&str, &str)], version: u64) {
        self.world.put(source, data);
        self.world.note_write(source, version, Some(self.world.now));
    }

    /// The same, for a source with the one key `value`.
    pub fn set(&mut self, source: &str, value: &str) {
        self.put(source, &[("value", value)]);
    }

    /// By a patch, which leaves no time.
    pub fn remove_key(&mut self, source: &str, key: &str) {
        let Moment(_, version) = self.moment();
        self.world.sources.get_mut(&source.parse().unwrap()).unwrap().remove(key).unwrap();
        self.world.note_write(source, version, None);
        self.come_to_rest();
    }

    pub fn delete(&mut self, source: &str) {
        let source = source.parse().unwrap();
        self.world.sources.remove(&source).unwrap();
        self.world.metadata.remove(&source);
        self.come_to_rest();
    }

    /// Returns the webhook's warnings.
    pub fn edit(&mut self, change: impl FnOnce(Manifest) -> Manifest) -> Vec<String> {
        self.edit_as(Writer::Other, change)
    }

    pub fn edit_as(&mut self, writer: Writer, change: impl FnOnce(Manifest) -> Manifest) -> Vec<String> {
        let warnings = self.write(writer, change);
        self.come_to_rest();
        warnings
    }

    /// The same with no time passing.
    pub fn write(&mut self, writer: Writer, change: impl FnOnce(Manifest) -> Manifest) -> Vec<String> {
        let (before, object) = (self.world.objects.clone(), change(Manifest(self.world.object().clone())).0);
        let warnings = self.world.review(&self.world.web, &object, writer).warnings;
        self.world.write(object, writer);
        keep_bookkeeping(&before, &mut self.world);
        warnings
    }

    /// As `kubectl rollout undo`, to the revision that is so many before the latest.
    pub fn undo(&mut self, back: usize) -> Vec<String> {
        let template = self.world.replica_sets.iter().nth_back(back).unwrap().at("spec.template").clone();
        self.edit_as(Writer::Kubectl, |it| with_template(it, template))
    }

    /// As `restamp undo`. Returns whether it has found anything to go back to.
    pub fn undo_to_last_good(&mut self) -> bool {
        let (group, revisions) = (self.world.group(), self.world.revisions());
        let template = self.world.object().at("spec.template");
        let targets = UndoTarget::all(&group, &revisions, template, None).unwrap_or_default();
        let Some(UndoTarget { template, .. }) = targets.into_iter().next() else { return false };
        self.edit(|it| with_template(it, template));
        true
    }

    pub fn abort(&mut self, is_aborted: bool) {
        self.owner().is_aborted = is_aborted;
        self.come_to_rest();
    }

    pub fn promote(&mut self) {
        self.owner().promote();
        self.come_to_rest();
    }

    /// With the hold, and with what the leader remembers.
    pub fn lose_record(&mut self) {
        let annotations = self.world.object_mut()["metadata"]["annotations"].as_object_mut().unwrap();
        annotations.retain(|key, _| !["restamp.dev/applied", "restamp.dev/pending"].contains(&key.as_str()));
        (self.world.leader, self.visited) = (Leader::default(), None);
    }

    /// Sets one of restamp's annotations or, with `None`, removes it.
    pub fn annotate<'a>(&mut self, setting: &str, value: impl Into<Option<&'a str>>) {
        self.edit(|it| {
            it.merged(&json!({"metadata": {"annotations": {format!("restamp.dev/{setting}"): value.into()}}}))
        });
    }

    pub fn approve(&mut self) {
        self.annotate("approved", self.world.marks().held().unwrap().hash.to_string().as_str());
    }

    pub fn freeze(&mut self, is_frozen: bool) {
        self.world.is_frozen = is_frozen;
        self.come_to_rest();
    }

    pub fn delete_pod(&mut self, name: &str) {
        let index = self.index_of(name);
        self.owner().pods.remove(index);
        self.come_to_rest();
    }

    /// With no time passing.
    pub fn lose_pods(&mut self) {
        self.owner().pods.clear();
    }

    pub fn restart_containers(&mut self, name: &str) {
        self.start_containers(self.index_of(name));
        self.come_to_rest();
    }

    /// Its container exits, and starts again at once.
    pub fn crash(&mut self, name: &str) {
        let (index, now) = (self.index_of(name), self.world.now);
        self.owner().pods[index].crash(now);
        self.restart_containers(name);
    }

    /// kill -9, `meanwhile`, and a new start.
    pub fn restart_restamp(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        (self.restamp_is_up, self.world.webhook_is_up) = (false, false);
        meanwhile(self);
        (self.restamp_is_up, self.world.webhook_is_up) = (true, self.world.webhook == WebhookMode::On);
        (self.world.leader, self.visited) = (Leader::default(), None);
        self.come_to_rest();
    }

    /// There is no leader for that long. Another replica serves the webhook.
    pub fn fail_over(&mut self, gap: SignedDuration) {
        self.restamp_is_up = false;
        self.wait(gap);
        self.restart_restamp(|_| {});
    }

    /// While nothing happens, time passes in longer steps.
    pub fn wait(&mut self, time: SignedDuration) {
        let until = self.world.now + time;
        while self.world.now < until {
            if !self.tick_and_compare() {
                self.world.now += (TICK * 7).min(until.duration_since(self.world.now) - TICK).max(SignedDuration::ZERO);
            }
        }
    }

    /// Returns whether anything has changed.
    pub fn tick_and_compare(&mut self) -> bool {
        let before = (self.world.objects.clone(), self.world.pods.clone());
        self.tick();
        (&before.0, &before.1) != (&self.world.objects, &self.world.pods)
    }

    pub fn come_to_rest(&mut self) {
        let mut quiet = 0;
        for _ in 0..2_000 {
            if quiet == REST {
                return;
            }
            quiet = if self.tick_and_compare() { 0 } else { quiet + 1 };
        }
        panic!("the controllers do not come to rest");
    }
}

/// What a user sees.
impl Scene {
    pub fn rollouts(&self) -> usize {
        self.owner.as_ref().unwrap().rollouts
    }

    /// The label `state`.
    pub fn label(&self) -> String {
        self.world.marks().state.unwrap_or_default()
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.pods().iter().map(Pod::name).collect()
    }

    /// The `value` in `source` when each pod started.
    pub fn values(&self, source: &str) -> Vec<&str> {
        let mut values: Vec<_> = self.pods().iter().filter_map(|pod| self.value(pod, source)).collect();
        values.sort_unstable();
        values
    }

    /// What each pod has read of `source`.
    pub fn contents(&self, source: &str) -> Vec<&Data> {
        let read = |pod: &Pod| self.readings[pod.started?.1].get(&name_in(pod, source));
        self.pods().iter().filter_map(read).collect()
    }

    /// The names of the pods that started on this `value` in `source`.
    pub fn pods_on(&self, source: &str, value: &str) -> Vec<String> {
        self.pods().iter().filter(|pod| self.value(pod, source) == Some(value)).map(Pod::name).collect()
    }

    /// It has had exactly so many rollouts, and all its pods run what they would read now.
    #[track_caller]
    pub fn expect(&self, rollouts: usize) {
        assert_eq!((self.rollouts(), self.pods().len()), (rollouts, self.replicas()), "{:#?}", self.events());
        for pod in self.pods() {
            let has = self.read_by(pod);
            assert!(pod.is_ready && has == consumed(pod.spec(), &self.config()), "{pod:?}: {:#?}", self.events());
        }
    }

    /// The row in `restamp status`.
    #[track_caller]
    pub fn expect_state(&self, state: State) -> Standing {
        let standing = self.world.standing(true, None);
        assert_eq!(standing.state, state, "{standing:?}");
        standing
    }

    /// Returns the whole line.
    #[track_caller]
    pub fn expect_pending(&self, part: &str) -> String {
        let pending = self.world.marks().pending.unwrap_or_default();
        assert!(pending.contains(part), "no {part:?} in {pending:?}");
        pending
    }

    /// As `Type Reason: message`.
    pub fn events(&self) -> Vec<String> {
        let line = |Report { notice, .. }: &Report| format!("{:?} {}: {notice}", notice.severity(), notice.reason());
        self.world.reports.iter().map(line).collect()
    }

    pub fn count_events(&self, part: &str) -> usize {
        self.events().iter().filter(|event| event.contains(part)).count()
    }

    #[track_caller]
    pub fn expect_event(&self, part: &str) {
        assert!(self.count_events(part) > 0, "no {part:?} in {:#?}", self.events());
    }
}

/// The cluster.
impl Scene {
    fn owner(&mut self) -> &mut Owner {
        self.owner.as_mut().unwrap()
    }

    pub fn pods(&self) -> &[Pod] {
        &self.owner.as_ref().unwrap().pods
    }

    fn replicas(&self) -> usize {
        self.world.object().number("spec.replicas").unwrap().try_into().unwrap()
    }

    fn index_of(&self, name: &str) -> usize {
        self.pods().iter().position(|pod| pod.name() == name).unwrap()
    }

    /// `None` until it has started.
    fn read_by(&self, pod: &Pod) -> Option<Config> {
        consumed(pod.spec(), &self.readings[pod.started?.1])
    }

    fn value(&self, pod: &Pod, source: &str) -> Option<&str> {
        Some(self.readings[pod.started?.1].get(&name_in(pod, source))?.get("value")?)
    }

    fn config(&self) -> Config {
        self.world.sources.iter().map(|(source, data)| (source.to_string(), data.clone())).collect()
    }

    fn moment(&mut self) -> Moment {
        self.version += 1;
        Moment(self.world.now, self.version)
    }

    fn tick(&mut self) {
        self.world.now += TICK;
        if self.owner.is_none() {
            return;
        }
        (0..self.pods().len()).for_each(|index| self.run_containers(index));
        let (now, owner) = (self.moment(), self.owner.as_mut().unwrap());
        if self.owner_is_up {
            owner.step(&mut self.world, now);
        }
        self.world.pods = Some(owner.objects());
        self.visit_if_due();
        let ready = self.pods().iter().filter(|pod| pod.is_ready).count();
        self.most_unavailable = self.most_unavailable.max(self.replicas().saturating_sub(ready));
    }

    fn run_containers(&mut self, index: usize) {
        let (pod, now) = (&self.pods()[index], self.world.now);
        if let Some(reason) = self.new_pods_wait_with.filter(|_| pod.started.is_none()) {
            self.owner().pods[index].waits_with = Some(reason);
        } else if pod.started.is_none() || pod.back_off_ends().is_some_and(|end| end <= now) {
            self.start_containers(index);
        }
        let pod = &self.pods()[index];
        let Some(((start, _), read)) = pod.started.zip(self.read_by(pod)).filter(|_| pod.waits_with.is_none()) else {
            return;
        };
        if (crashes(&read) || self.has_an_outage) && start + self.crash_after <= now {
            return self.owner().pods[index].crash(now);
        }
        let works = read.values().flat_map(Data::values).all(|value| value != BROKEN);
        if works && self.pods_get_ready && self.has_a_broken_volume != Some(&pod.name()) {
            self.owner().pods[index].set_ready(true, now);
        }
    }

    /// They wait while something that they require is missing.
    fn start_containers(&mut self, index: usize) {
        let (config, now, reading) = (self.config(), self.moment(), self.readings.len());
        if consumed(self.pods()[index].spec(), &config).is_some() {
            let pod = &self.pods()[index];
            let sources = config.keys().filter(|source| !source.contains("/restamp-"));
            let read = sources.filter_map(|source| Some((source.clone(), config.get(&name_in(pod, source))?.clone())));
            self.starts.push(Start {
                read: read.collect(),
                was_admitted: self.world.webhook_is_up,
                is_first: pod.started.is_none(),
            });
            self.readings.push(config);
            self.owner().pods[index].start(now, reading, false);
        }
    }

    /// The leader asks for a visit, for what it has found elsewhere.
    pub fn wake(&mut self) {
        self.visited = None;
    }

    fn visit_if_due(&mut self) {
        let ailing = self.world.ailing_pods().filter(|_| self.world.marks().pins.are_there());
        let watched = (self.world.objects.clone(), self.world.metadata.clone(), self.world.is_frozen, ailing);
        let is_due = |(seen, again): &(_, Option<_>)| *seen != watched || again.is_some_and(|at| at <= self.world.now);
        if self.world.neighbours.is_empty() && !self.world.leader.fleet.wake(self.world.now).is_empty() {
            self.visited = None;
        }
        if !self.restamp_is_up || !self.visited.as_ref().is_none_or(is_due) {
            return;
        }
        let look_again = self.world.visit().look_again;
        keep_bookkeeping(&watched.0, &mut self.world);
        self.visited = Some((watched, look_again));
        for uid in std::mem::take(&mut self.world.evicted) {
            let index = self.pods().iter().position(|pod| pod.uid == uid).unwrap();
            let pod = self.owner().pods.remove(index);
            self.evicted.push(pod.name());
        }
    }
}

fn with_template(mut manifest: Manifest, template: Value) -> Manifest {
    *manifest.template() = template;
    manifest
}

/// The name under which `pod` reads `source`.
fn name_in(pod: &Pod, source: &str) -> String {
    let (usages, source) = (Usages::of(&json!({"spec": pod.spec()})), source.parse().unwrap());
    usages.sources().find(|name| Pin::named(name, &source).is_some()).unwrap_or(&source).to_string()
}
