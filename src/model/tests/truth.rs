//! Promise 7, and strays, over random histories of one workload: whenever a reader is told `current`, every pod
//! runs today's data, and in the end they all do.
//!
//! The oracle knows nothing of records or stamps. It sees what each pod has read, and when restamp has looked.

use std::{cell::RefCell, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};
use serde_json::{Value, json};

use super::{
    driver::{Fault, Trace},
    owner::{self, Moment, Owner, Pod},
    pods::keep_bookkeeping,
    seeded,
    world::{Leader, World, manifest},
};
use crate::model::{
    decide::Writer,
    json::Lenient,
    report::{Notice, Standing, State},
    workload::kind::{DEPLOYMENT, ROLLOUT, STATEFUL_SET},
};

const SOURCES: [&str; 2] = ["configmap/app", "secret/db"];
/// No pod gets ready on this value of the ConfigMap.
const BROKEN: u8 = 2;
/// This value is a further key, and a patch that removes it leaves no time.
const EXTRA_KEY: u8 = 3;

type Config = [u8; 2];

#[derive(Clone, Copy, Debug)]
struct Spec {
    strategy: owner::Strategy,
    trigger: &'static str,
    in_place: &'static str,
    settle: i64,
    replicas: u8,
    reads_further: bool,
    author: Author,
}

/// Who writes the workload.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Person,
    Operator,
    Terraform,
}

impl Author {
    fn writer(self) -> Writer {
        if self == Self::Terraform { Writer::Terraform } else { Writer::Other }
    }
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Put(usize, u8),
    Revert,
    /// A write that changes no data.
    Label(usize),
    Visit,
    FaultyVisit(Fault),
    Failover,
    Lag(bool),
    /// The workload's controller and the kubelet each take a step.
    Step,
    Scale(u8),
    DeletePod(usize),
    RestartContainer(usize),
    /// The other image, and back.
    Release,
    /// A release that adds a source, or drops it again.
    Reselect,
    Promote,
    Abort,
    Approve,
    Freeze(bool),
    SpendBudget(bool),
}

fn spec() -> impl Strategy<Value = Spec> {
    use owner::Strategy::{Canary, OnDelete, Ordered, Rolling};
    let (strategies, triggers) =
        (vec![Rolling, Canary, Canary, Ordered, OnDelete], vec!["rollout", "rollout", "manual"]);
    (
        select(strategies),
        select(triggers),
        select(vec!["false", "false", "true", "secret/*"]),
        select(vec![0, 3]),
        1..4_u8,
        select(vec![Author::Person, Author::Person, Author::Operator, Author::Terraform]),
    )
        .prop_map(|(strategy, trigger, in_place, settle, replicas, author)| Spec {
            strategy,
            trigger,
            in_place,
            settle,
            replicas,
            reads_further: false,
            author,
        })
}

/// With the milliseconds that pass before it. Many fall within one second, where the API server's times tie.
fn op() -> impl Strategy<Value = (i64, Op)> {
    let seldom = || prop::bool::weighted(0.4);
    let op = prop_oneof![
        5 => (0..2_usize, 0..4_u8).prop_map(|(source, value)| Op::Put(source, value)),
        4 => Just(Op::Revert),
        16 => Just(Op::Visit),
        14 => Just(Op::Step),
        2 => (0..3_usize).prop_map(Op::DeletePod),
        2 => (0..3_usize).prop_map(Op::RestartContainer),
        2 => (1..4_u8).prop_map(Op::Scale),
        1 => (0..2_usize).prop_map(Op::Label),
        1 => select(vec![Fault::Refused, Fault::AnswerLost]).prop_map(Op::FaultyVisit),
        1 => seldom().prop_map(Op::Lag),
        1 => seldom().prop_map(Op::Freeze),
        1 => seldom().prop_map(Op::SpendBudget),
        4 => Just(Op::Abort),
        6 => select(vec![Op::Failover, Op::Release, Op::Reselect, Op::Promote, Op::Approve]),
    ];
    (select(vec![130, 410, 1_300, 4_100]), op)
}

/// The sources from one change to the next.
#[derive(Debug)]
struct Period {
    config: Config,
    began: Timestamp,
    /// The write that began it has left no time.
    is_undated: bool,
    first_seen: Option<Timestamp>,
    /// The same, though restamp may have forgotten it since.
    first_visit: Option<Timestamp>,
    /// restamp has seen it for its whole settle time.
    has_settled: bool,
}

impl Period {
    fn new(config: Config, began: Timestamp) -> Self {
        Self { config, began, is_undated: false, first_seen: None, first_visit: None, has_settled: false }
    }
}

struct History<'a> {
    spec: Spec,
    world: World,
    owner: Owner,
    periods: Vec<Period>,
    /// The cluster's latest resource version.
    version: u64,
    image: u8,
    approved: String,
    seen: &'a RefCell<BTreeMap<String, usize>>,
}

impl<'a> History<'a> {
    fn start(spec: Spec, seen: &'a RefCell<BTreeMap<String, usize>>) -> Self {
        let mut world = World::new(match spec.strategy {
            owner::Strategy::Rolling => &DEPLOYMENT,
            owner::Strategy::Canary => &ROLLOUT,
            owner::Strategy::Ordered | owner::Strategy::OnDelete => &STATEFUL_SET,
        });
        world.defaults.storm_brake = false;
        for source in SOURCES.into_iter().chain(["configmap/further"]) {
            write_source(&mut world, source, 0, 1, true);
        }
        world.write(workload(&world, spec, 0, ""), spec.author.writer());
        world.object_mut()["metadata"]["generation"] = 1.into();
        let periods = vec![Period::new([0, 0], world.now)];
        let owner = Owner::new(spec.strategy, &world);
        let mut history = Self { spec, world, owner, periods, version: 1, image: 0, approved: String::new(), seen };
        for op in [Op::Step, Op::Step, Op::Step, Op::Step, Op::Visit, Op::Visit] {
            history.apply(6_000, op);
        }
        history
    }

    fn config(&self) -> Config {
        self.periods.last().unwrap().config
    }

    fn tick(&mut self) -> Moment {
        self.version += 1;
        Moment(self.world.now, self.version)
    }

    fn note(&self, situation: impl Into<String>) {
        *self.seen.borrow_mut().entry(situation.into()).or_default() += 1;
    }

    fn apply(&mut self, milliseconds: i64, op: Op) {
        self.world.now += SignedDuration::from_millis(milliseconds);
        match op {
            Op::Put(source, value) => self.put(source, value),
            Op::Revert => {
                let earlier = self.periods[self.periods.len().saturating_sub(2)].config;
                (0..2).for_each(|source| self.put(source, earlier[source]));
            }
            Op::Label(source) => self.label(source),
            Op::Visit => drop(self.visit(None)),
            Op::FaultyVisit(fault) => drop(self.visit(Some((0, fault)))),
            Op::Failover => {
                self.world.leader = Leader::default();
                self.forget_what_has_not_settled();
            }
            Op::Lag(lags) => self.world.lag(lags),
            Op::Step => self.step(),
            Op::DeletePod(index) if index < self.owner.pods.len() => drop(self.owner.pods.remove(index)),
            Op::RestartContainer(index) if index < self.owner.pods.len() => self.start_container(index),
            Op::DeletePod(_) | Op::RestartContainer(_) => {}
            Op::Scale(replicas) => self.edit(|it| it.spec.replicas = replicas),
            Op::Release => self.edit(|it| it.image = (it.image + 1) % 2),
            Op::Reselect => {
                self.forget_what_has_not_settled();
                self.periods.push(Period::new(self.config(), self.world.now));
                self.edit(|it| it.spec.reads_further ^= true);
            }
            Op::Approve => {
                let hash = self.world.marks().held().map(|held| held.hash.to_string());
                self.edit(|it| it.approved = hash.unwrap_or_default());
            }
            Op::Promote => self.owner.promote(),
            Op::Abort => self.owner.is_aborted = self.owner.is_in_canary(),
            Op::Freeze(is_frozen) => self.world.is_frozen = is_frozen,
            Op::SpendBudget(is_spent) => self.world.budget_is_spent = is_spent,
        }
        self.world.pods = Some(self.owner.objects());
    }

    fn forget_what_has_not_settled(&mut self) {
        self.periods.iter_mut().filter(|it| !it.has_settled).for_each(|it| it.first_seen = None);
    }

    fn put(&mut self, source: usize, value: u8) {
        let mut config = self.config();
        let before = std::mem::replace(&mut config[source], value);
        if before != value {
            if self.periods.last().unwrap().first_seen.is_none() {
                self.forget_what_has_not_settled();
            }
            let Moment(_, version) = self.tick();
            let is_undated = (before, value) == (EXTRA_KEY, 0);
            write_source(&mut self.world, SOURCES[source], value, version, !is_undated);
            self.periods.push(Period { is_undated, ..Period::new(config, self.world.now) });
        }
    }

    fn label(&mut self, source: usize) {
        let Moment(_, version) = self.tick();
        let object = self.world.metadata.get_mut(&SOURCES[source].parse().unwrap()).unwrap();
        object["metadata"]["resourceVersion"] = version.to_string().into();
    }

    fn edit(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        let before = self.world.objects.clone();
        self.world.write(workload(&self.world, self.spec, self.image, &self.approved), self.spec.author.writer());
        keep_bookkeeping(&before, &mut self.world);
    }

    fn start_container(&mut self, index: usize) {
        let (now, works) = (self.tick(), self.config()[0] != BROKEN);
        self.owner.pods[index].start(now, self.periods.len() - 1, works);
    }

    fn step(&mut self) {
        if let Some(index) = self.owner.pods.iter().position(|pod| pod.started.is_none()) {
            self.start_container(index);
        }
        let now = self.tick();
        self.owner.step(&mut self.world, now);
    }

    fn visit(&mut self, fault: Option<(usize, Fault)>) -> Trace {
        let (before, now) = (self.world.objects.clone(), self.world.now);
        let trace = self.world.visit_to(&self.world.web.clone(), fault);
        keep_bookkeeping(&before, &mut self.world);
        if !trace.has_failed && self.world.lagging.is_none() {
            // The manual's limit: a removal counts as made 10 seconds before restamp saw it.
            let Period { config, began, is_undated, first_seen, .. } = *self.periods.last().unwrap();
            if is_undated && first_seen.is_none() && now.duration_since(began) > SignedDuration::from_secs(10) {
                self.periods.push(Period::new(config, now));
            }
            self.periods.iter_mut().for_each(|period| period.first_visit = period.first_visit.or(Some(now)));
            let period = self.periods.last_mut().unwrap();
            let seen_for = now.duration_since(*period.first_seen.get_or_insert(now));
            period.has_settled |= seen_for > SignedDuration::from_secs(self.spec.settle + 2);
        }
        for uid in std::mem::take(&mut self.world.evicted) {
            assert!(!self.world.is_frozen || !self.approved.is_empty(), "an eviction got past a freeze");
            let index = self.owner.pods.iter().position(|pod| pod.uid == uid).unwrap();
            let pod = self.owner.pods.remove(index);
            self.check_eviction(&pod);
        }
        for report in std::mem::take(&mut self.world.reports) {
            self.note(match &report.notice {
                Notice::Held(held) => held.hold.to_string(),
                Notice::Restarted { via, .. } => format!("{via:?}"),
                Notice::Strays { wedged: true, .. } => "wedged".to_owned(),
                notice => notice.reason().to_owned(),
            });
        }
        trace
    }

    /// An evicted pod has read other data than the sources have, or else one of the manual's limits applies.
    fn check_eviction(&self, pod: &Pod) {
        if pod.started.is_some_and(|(_, read)| self.periods[read].config != self.config()) {
            return self.note("an eviction");
        }
        let excuse = self.excuse_for_evicting(pod);
        self.note(format!(
            "excused: {}",
            excuse.unwrap_or_else(|| panic!("a needless eviction of {pod:?}: {:?}", self.periods))
        ));
    }

    fn excuse_for_evicting(&self, pod: &Pod) -> Option<&'static str> {
        let second = |time: Timestamp| time.as_second();
        let start = pod.started.map_or(pod.created(), |(start, _)| start);
        let changes = || self.periods.iter().zip(&self.periods[1..]).filter(|(before, it)| before.config != it.config);
        // Adding or removing a key could have hidden a removal, which restamp dates by when it has looked.
        let is_in_the_dark = |(before, period): (&Period, &Period)| {
            let looked = period.first_visit.unwrap_or(Timestamp::MAX);
            let from = if period.is_undated { before.began } else { period.began };
            (0..2).any(|it| (before.config[it] == EXTRA_KEY) != (period.config[it] == EXTRA_KEY))
                && (second(from)..=second(looked)).contains(&second(start))
        };
        let is_unready_and_due = !pod.is_ready
            && (self.owner.is_outdated(pod) || Some(pod.created()) < self.world.object().time("spec.restartAt"));
        if changes().any(|(_, period)| second(period.began) == second(start)) {
            Some("it started in the second of a change")
        } else if changes().any(is_in_the_dark) {
            Some("it started around a change that left no time")
        } else if is_unready_and_due {
            Some("it was not ready, and its own controller was to replace it")
        } else if pod.started.is_none() && start < self.periods.last().unwrap().began {
            Some("it was created before the change, and had yet to start")
        } else if !pod.is_ready && pod.earlier_reads.iter().any(|read| self.periods[*read].config != self.config()) {
            Some("it had the wrong data when it was chosen, and had not got ready on the right")
        } else {
            None
        }
    }

    /// The manual's limit: restamp knows nothing of data that was gone again before it had seen it, and may forget
    /// data that had not settled.
    fn stale_pods(&self) -> Vec<&Pod> {
        let is_stale = |period: &Period| period.config != self.config() && period.first_seen.is_some();
        self.owner
            .pods
            .iter()
            .filter(|pod| pod.started.is_some_and(|(_, read)| is_stale(&self.periods[read])))
            .collect()
    }

    fn standing(&self, has_key: bool) -> Standing {
        self.world.standing(has_key, None)
    }

    fn check_readers(&self) {
        let latest = self.periods.last().unwrap();
        for has_key in [true, false] {
            // A change that had not settled may be in the leader's memory alone, until that acts on the revert.
            let is_known = if has_key { latest.first_seen.is_some() } else { latest.has_settled };
            let mut stale = self.stale_pods();
            stale.retain(|pod| pod.started.is_some_and(|(_, read)| is_known || self.periods[read].has_settled));
            let told = self.standing(has_key).state;
            assert!(
                told != State::Current || stale.is_empty(),
                "current, with key {has_key}, at {}: {stale:?}\n{:?}\n{}",
                self.world.now,
                self.periods,
                self.world.object()["metadata"]
            );
            self.note(format!("{told}, with key {has_key}"));
        }
    }

    /// Lets every controller and every timer run, until nothing has changed for a while.
    fn come_to_rest(&mut self) {
        let mut quiet = 0;
        for _ in 0..200 {
            let before = (self.world.objects.clone(), self.world.pods.clone());
            [Op::Step, Op::Visit].into_iter().for_each(|op| self.apply(1_600, op));
            quiet = if before == (self.world.objects.clone(), self.world.pods.clone()) { quiet + 1 } else { 0 };
            match quiet {
                0 => self.check_readers(),
                1 => self.world.now += SignedDuration::from_secs(5),
                _ => return,
            }
        }
        panic!("the controllers do not come to rest");
    }

    /// People promote, approve and delete, as `restamp status` asks them to.
    fn do_what_is_asked(&mut self) {
        for _ in 0..4 {
            self.come_to_rest();
            if [self.standing(true).state, State::of(&self.world.group(), self.world.now).0] == [State::Current; 2] {
                break;
            }
            self.owner.is_aborted = false;
            [Op::Promote, Op::Approve].into_iter().for_each(|op| self.apply(500, op));
            let Standing { state, reason, .. } = self.standing(true);
            if state == State::AwaitingDeletion {
                self.owner.pods.clear();
            } else if self.spec.strategy == owner::Strategy::OnDelete && self.spec.in_place != "true" {
                self.owner.pods.retain(|pod| pod.is_ready || !reason.contains("to become ready or finish terminating"));
            }
        }
        self.come_to_rest();
    }

    /// People lift every hold, mend the config, and do what restamp leaves to them.
    fn check_the_end(&mut self) {
        [Op::Lag(false), Op::Freeze(false), Op::SpendBudget(false), Op::Visit]
            .into_iter()
            .for_each(|op| self.apply(500, op));
        if self.config()[0] == BROKEN {
            self.apply(500, Op::Put(0, 0));
        }
        self.do_what_is_asked();
        let stale = self.stale_pods();
        assert!(
            stale.is_empty(),
            "{stale:?} stays stale: {:?}\n{}",
            self.standing(true),
            self.world.object()["metadata"]
        );

        // Somebody deletes the pods that restamp could not know of. All the rest must hold as ever.
        while let Some(index) = self
            .owner
            .pods
            .iter()
            .position(|it| it.started.is_some_and(|(_, read)| self.periods[read].config != self.config()))
        {
            self.note("excused: it started on data that restamp never saw, or forgot");
            self.apply(500, Op::DeletePod(index));
            self.do_what_is_asked();
        }
        let (standing, metadata) = (self.standing(true), &self.world.object()["metadata"]);
        assert_eq!(standing.state, State::Current, "{standing:?}\n{metadata}\n{:?}", self.owner);
        assert_eq!(State::of(&self.world.group(), self.world.now).0, State::Current, "{metadata}");
        [0, 900_000].into_iter().for_each(|milliseconds| self.apply(milliseconds, Op::Visit));
        assert_eq!(self.standing(false).state, State::Current, "without the key: {}", self.world.object()["metadata"]);
    }
}

fn write_source(world: &mut World, source: &str, value: u8, version: u64, leaves_a_time: bool) {
    let text = (value % EXTRA_KEY).to_string();
    world.put(source, &[("value", text.as_str()), ("extra", "")][..=usize::from(value == EXTRA_KEY)]);
    world.note_write(source, version, leaves_a_time.then_some(world.now));
}

fn workload(world: &World, spec: Spec, image: u8, approved: &str) -> Value {
    let settings = json!({
        "restamp.dev/auto": "true", "restamp.dev/trigger": spec.trigger, "restamp.dev/in-place": spec.in_place,
        "restamp.dev/settle": format!("{}s", spec.settle), "restamp.dev/approved": approved,
    });
    let mut reads = vec![json!({"configMapRef": {"name": "app"}}), json!({"secretRef": {"name": "db"}})];
    reads.extend(spec.reads_further.then(|| json!({"configMapRef": {"name": "further"}})));
    let mut object = manifest(
        world.web.kind,
        &settings,
        &json!({"containers": [{"image": format!("app:{image}"), "envFrom": reads}]}),
    );
    object["spec"]["replicas"] = spec.replicas.into();
    if spec.author == Author::Operator {
        object["metadata"]["ownerReferences"] = json!([{"kind": "App", "name": "web", "controller": true}]);
    }
    if spec.strategy == owner::Strategy::OnDelete {
        object["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    }
    object
}

#[test]
fn current_is_true_and_no_pod_is_left_behind() {
    let seen = RefCell::default();
    let outcome = TestRunner::new(seeded(300)).run(&(spec(), vec(op(), 10..70)), |(spec, ops)| {
        let mut history = History::start(spec, &seen);
        for (milliseconds, op) in ops {
            history.apply(milliseconds, op);
            history.check_readers();
        }
        history.check_the_end();
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));

    println!("{seen:#?}");

    // A property holds of anything that never comes up.
    let ways = ["Rollout", "RestartAt", "Eviction", "Write", "an eviction", "StrayPods", "wedged", "RestartNotNeeded"];
    let holds = ["freeze", "aborted", "during-rollout", "awaiting-approval", "RestartWaiting", "RestartAborted"];
    let states = ["current, with key false", "unknown, with key false", "settling, with key true"];
    for situation in ways.iter().chain(&holds).chain(&states) {
        assert!(seen.borrow().contains_key(*situation), "no history had {situation:?}: {seen:?}");
    }
}
