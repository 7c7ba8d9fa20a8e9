//! Promises 1 and 2, the holds and the cap, over random histories of several workloads: with referrers,
//! pods, a watch that lags, and a controller that fails or dies between any two effects.
//!
//! The oracle knows nothing of digests, records or stamps. It sees the values that each pod has read,
//! and a restart is whatever makes Kubernetes replace pods or start a Job.

use std::{cell::RefCell, collections::BTreeMap, num::NonZeroUsize};

use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};
use serde_json::{Value, json};

use super::{
    driver::{Fault, Trace},
    pods::{self, Config, Owner, REPLICAS},
    seeded,
    world::{Data, Leader, NAMESPACE, World, manifest},
};
use crate::model::{
    decide::Writer,
    delivery::Via,
    report::{Notice, Report, State},
    schedule::RolloutCap,
    source::SourceRef,
    workload::{
        Progress, WorkloadId,
        kind::{CRON_JOB, DEPLOYMENT, ROLLOUT},
    },
};

const APPS: usize = 3;
/// Few, so that a release often returns to a revision which still has pods.
const IMAGES: u8 = 2;
const MIN_INTERVAL: SignedDuration = SignedDuration::from_secs(30);
const PROGRESS_DEADLINE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Deployment,
    Rollout,
    /// A Deployment with no pods, and this many Rollouts that refer to it.
    Referred(usize),
    CronJob,
}

#[derive(Clone, Copy, Debug)]
struct Spec {
    shape: Shape,
    trigger: &'static str,
    /// One further annotation.
    setting: (&'static str, &'static str),
}

#[derive(Clone, Copy, Debug)]
enum Op {
    /// Sets an app's own source or, with `None`, the one that all share.
    Put(Option<usize>, u8),
    /// Takes the last change to a source back.
    Revert,
    Visit(usize),
    /// A visit with a fault after so many effects. With `true`, the leader dies of it.
    FaultyVisit(usize, (usize, Fault), bool),
    /// A visit that no webhook answers.
    UnaidedVisit(usize),
    Failover,
    /// The watch on sources falls behind, or catches up.
    Lag(bool),
    ReplacePod(usize),
    Release(usize),
    Sync(usize),
    Approve(usize),
    Pause(usize, bool),
    Freeze(bool),
    CleanUpJobs,
    Pass(i64),
}

fn spec() -> impl Strategy<Value = Spec> {
    use Shape::{CronJob, Deployment, Referred, Rollout};
    let ways = vec![
        (Deployment, "rollout"),
        (Deployment, "manual"),
        (Deployment, "sync"),
        (Rollout, "rollout"),
        (Rollout, "restart-at"),
        (Referred(1), "rollout"),
        (Referred(2), "manual"),
        (Referred(2), "sync"),
        (Referred(1), "restart-at"),
        (Referred(2), "restart-at"),
        (Referred(3), "restart-at"),
        (CronJob, "rollout"),
        (CronJob, "rollout"),
        (CronJob, "manual"),
    ];
    let settings =
        vec![("settle", "0"), ("settle", "0"), ("settle", "3s"), ("min-interval", "30s"), ("during-rollout", "wait")];
    (select(ways), select(settings)).prop_map(|((shape, trigger), setting)| Spec { shape, trigger, setting })
}

fn op() -> impl Strategy<Value = Op> {
    let (app, seldom) = (|| 0..APPS, || prop::bool::weighted(0.3));
    let fault = (0..3_usize, select(vec![Fault::Refused, Fault::AnswerLost]));
    prop_oneof![
        7 => (prop::option::of(app()), 0..3_u8).prop_map(|(app, value)| Op::Put(app, value)),
        3 => Just(Op::Revert),
        10 => app().prop_map(Op::Visit),
        7 => (app(), fault, any::<bool>()).prop_map(|(app, fault, dies)| Op::FaultyVisit(app, fault, dies)),
        2 => app().prop_map(Op::UnaidedVisit),
        6 => app().prop_map(Op::ReplacePod),
        1 => app().prop_map(Op::Release),
        2 => app().prop_map(Op::Sync),
        2 => app().prop_map(Op::Approve),
        1 => (app(), seldom()).prop_map(|(app, is_paused)| Op::Pause(app, is_paused)),
        1 => seldom().prop_map(Op::Freeze),
        2 => seldom().prop_map(Op::Lag),
        3 => select(vec![Op::Failover, Op::CleanUpJobs, Op::Pass(40), Op::Pass(700)]),
    ]
}

/// Mostly one op. Left to chance, a fault would seldom hit a restart, and more seldom have a change follow it.
fn ops() -> impl Strategy<Value = Vec<Op>> {
    let cut_short = (0..APPS, 0..3_u8, 1..3_usize, any::<bool>(), prop_oneof![Just(Op::Revert), op()]).prop_map(
        |(app, value, effects, dies, next)| {
            vec![
                Op::Put(Some(app), value),
                Op::FaultyVisit(app, (effects, Fault::Refused), dies),
                Op::ReplacePod(app),
                next,
            ]
        },
    );
    prop_oneof![10 => op().prop_map(|op| vec![op]), 1 => cut_short]
}

/// One group, and what the oracle knows of it.
struct App {
    spec: Spec,
    holder: WorkloadId,
    owners: Vec<Owner>,
    image: u8,
    is_paused: bool,
    /// The hash that its owner has approved, and the config that `pending` showed it for.
    approved: Option<(String, Config)>,
    shown: Option<(String, Config)>,
    /// Of a CronJob: the config of its last run.
    last_run: Config,
    /// The config of a restart that a fault has cut short.
    half_done: Option<Config>,
    /// More has happened since that fault, so restamp cannot know what the pods have read.
    in_doubt: bool,
    last_restart: Option<Timestamp>,
    /// Since when a restart by the controller has been rolling, while that is certain to have a slot.
    rolling_since: Option<Timestamp>,
    restarts: usize,
}

impl App {
    fn members(&self) -> Vec<WorkloadId> {
        let referrers = self.owners.iter().map(|owner| &owner.id).filter(|id| **id != self.holder);
        referrers.chain([&self.holder]).cloned().collect()
    }

    /// As it is in Git. The settings are on the referrers, where there are any.
    fn manifest(&self, id: &WorkloadId) -> Value {
        let Spec { shape, trigger, setting: (setting, value) } = self.spec;
        let settings = json!({
            "restamp.dev/auto": "true", "restamp.dev/rerun": "true", "restamp.dev/trigger": trigger,
            format!("restamp.dev/{setting}"): value, "restamp.dev/approved": self.approved.as_ref().map_or("", |(hash, _)| hash),
        });
        let reads = ["shared", &self.holder.name].map(|name| json!({"configMapRef": {"name": name}}));
        let mut object =
            manifest(id.kind, &settings, &json!({"containers": [{"image": self.image, "envFrom": reads}]}));
        let pods = json!({"replicas": REPLICAS, "paused": self.is_paused, "suspend": self.is_paused});
        json_patch::merge(&mut object, &json!({"metadata": {"name": id.name}, "spec": pods}));
        if *id != self.holder {
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": self.holder.name});
            json_patch::merge(&mut object, &json!({"spec": {"template": null, "workloadRef": target}}));
        } else if matches!(shape, Shape::Referred(_)) {
            json_patch::merge(&mut object, &json!({"metadata": {"annotations": null}, "spec": {"replicas": 0}}));
        }
        object
    }
}

struct Fleet<'a> {
    world: World,
    earlier_sources: BTreeMap<SourceRef, Data>,
    apps: Vec<App>,
    cap: Option<NonZeroUsize>,
    /// How often each situation has come up, over all histories.
    seen: &'a RefCell<BTreeMap<String, usize>>,
}

impl<'a> Fleet<'a> {
    fn start(specs: &[Spec], cap: usize, seen: &'a RefCell<BTreeMap<String, usize>>) -> Self {
        let mut fleet = Self {
            world: World::new(&DEPLOYMENT),
            earlier_sources: BTreeMap::new(),
            apps: Vec::new(),
            cap: NonZeroUsize::new(cap),
            seen,
        };
        fleet.world.put("configmap/shared", &[("value", "0")]);
        for (index, &spec) in specs.iter().enumerate() {
            fleet.deploy(index, spec);
        }
        fleet.earlier_sources = fleet.world.sources.clone();
        fleet.fail_over();
        fleet.come_to_rest();
        fleet
    }

    fn deploy(&mut self, index: usize, spec: Spec) {
        let id = |kind, name: String| WorkloadId::new(kind, NAMESPACE, &name);
        let kind = match spec.shape {
            Shape::Deployment | Shape::Referred(_) => &DEPLOYMENT,
            Shape::Rollout => &ROLLOUT,
            Shape::CronJob => &CRON_JOB,
        };
        let holder = id(kind, format!("app-{index}"));
        let owners = match spec.shape {
            Shape::Referred(count) => (0..count).map(|n| id(&ROLLOUT, format!("app-{index}-{n}"))).collect(),
            Shape::CronJob => vec![],
            _ => vec![holder.clone()],
        };
        let mut app = App {
            spec,
            holder,
            owners: Vec::new(),
            image: 0,
            is_paused: false,
            approved: None,
            shown: None,
            last_run: [0, 0],
            half_done: None,
            in_doubt: false,
            last_restart: None,
            rolling_since: None,
            restarts: 0,
        };
        self.world.put(&format!("configmap/app-{index}"), &[("value", "0")]);
        for id in owners.iter().chain([&app.holder]) {
            self.world.store(id, app.manifest(id), Writer::GitOps);
        }
        app.owners = owners.into_iter().map(|id| Owner::start(id, app.holder.clone(), &self.world, [0, 0])).collect();
        self.apps.push(app);
    }

    fn config(&self, app: usize) -> Config {
        let value = |source: String| self.world.sources[&source.parse().unwrap()]["value"].parse().unwrap();
        ["configmap/shared".to_owned(), format!("configmap/app-{app}")].map(value)
    }

    fn note(&self, situation: impl Into<String>) {
        *self.seen.borrow_mut().entry(situation.into()).or_default() += 1;
    }

    fn apply(&mut self, op: Op) {
        self.world.now += SignedDuration::from_secs(1);
        match op {
            Op::Put(app, value) => self.put(app, value),
            Op::Revert => self.set_sources(self.earlier_sources.clone()),
            Op::Visit(app) => drop(self.visit(app, None)),
            Op::FaultyVisit(app, fault, dies) => {
                if self.visit(app, Some(fault)).has_failed && dies {
                    self.fail_over();
                }
            }
            Op::UnaidedVisit(app) => {
                self.world.webhook_is_up = false;
                self.visit(app, None);
                self.world.webhook_is_up = true;
            }
            Op::Failover => self.fail_over(),
            Op::Lag(lags) => self.world.lag(lags),
            Op::ReplacePod(app) => self.replace_pod(app),
            Op::Release(app) => {
                self.apps[app].image = (self.apps[app].image + 1) % IMAGES;
                self.write_manifests(app, Writer::Other, true);
            }
            Op::Sync(app) => self.write_manifests(app, Writer::GitOps, false),
            Op::Approve(app) => {
                self.apps[app].approved = self.apps[app].shown.clone();
                self.write_manifests(app, Writer::Other, false);
            }
            Op::Pause(app, is_paused) => {
                self.apps[app].is_paused = is_paused;
                self.write_manifests(app, Writer::Other, false);
            }
            Op::Freeze(is_frozen) => self.world.is_frozen = is_frozen,
            Op::CleanUpJobs => self.world.jobs.clear(),
            Op::Pass(seconds) => self.world.now += SignedDuration::from_secs(seconds),
        }
    }

    fn put(&mut self, app: Option<usize>, value: u8) {
        let source = app.map_or_else(|| "configmap/shared".to_owned(), |app| format!("configmap/app-{app}"));
        let mut sources = self.world.sources.clone();
        sources.insert(source.parse().unwrap(), [("value".to_owned(), value.to_string())].into());
        self.set_sources(sources);
    }

    fn set_sources(&mut self, sources: BTreeMap<SourceRef, Data>) {
        self.earlier_sources = std::mem::replace(&mut self.world.sources, sources);
        for app in 0..APPS {
            self.apps[app].in_doubt |= self.apps[app].half_done.is_some_and(|begun| begun != self.config(app));
        }
    }

    fn fail_over(&mut self) {
        let groups = self.apps.iter().filter_map(|app| self.world.group_of(&app.holder));
        let cap = RolloutCap::new(self.cap, groups, self.world.now);
        self.world.leader = Leader::default();
        self.world.leader.fleet.cap = cap;
    }

    fn replace_pod(&mut self, index: usize) {
        let config = self.config(index);
        let app = &mut self.apps[index];
        for owner in &mut app.owners {
            owner.replace_one(config, self.world.now);
            owner.write_status(&mut self.world);
        }
        app.rolling_since.take_if(|_| app.owners.iter().all(Owner::is_done));
    }

    /// Has the owners read their specs. Returns what each that is told to restart was meant to run before.
    fn restarts(&mut self, index: usize) -> Vec<Config> {
        let config = self.config(index);
        self.apps[index].owners.iter_mut().filter_map(|owner| owner.notice(&self.world, config)).collect()
    }

    /// A replace of each object, which drops every mark.
    fn write_manifests(&mut self, index: usize, writer: Writer, is_release: bool) {
        let (before, config) = (self.world.objects.clone(), self.config(index));
        for id in self.apps[index].members() {
            self.world.store(&id, self.apps[index].manifest(&id), writer);
        }
        pods::keep_bookkeeping(&before, &mut self.world);
        let restarts = self.restarts(index);
        let app = &mut self.apps[index];
        if restarts.is_empty() {
            return;
        }
        let is_awaited = writer == Writer::GitOps && app.spec.trigger == "sync" && !restarts.contains(&config);
        assert!(is_release || is_awaited, "a write that changed nothing restarted {}", app.holder);
        (app.half_done, app.in_doubt, app.rolling_since) = (None, false, None);
        app.restarts += 1;
        self.note(if is_release { "a release" } else { "a sync" });
    }

    /// Visits the referrers and then the holder. The fault is for the holder's visit.
    fn visit(&mut self, index: usize, fault: Option<(usize, Fault)>) -> Trace {
        let (before, jobs, reports) = (self.world.objects.clone(), self.world.jobs.len(), self.world.reports.len());
        let (holder, config) = (self.apps[index].holder.clone(), self.config(index));
        let was_idle = self.world.group_of(&holder).unwrap().progress() == Progress::Complete;
        let mut trace = Trace::default();
        for id in self.apps[index].members() {
            trace = self.world.visit_to(&id, fault.filter(|_| id == holder));
        }
        pods::keep_bookkeeping(&before, &mut self.world);

        let mut restarts = self.restarts(index);
        let may_not_have_run =
            self.world.reports[reports..].iter().any(|report| report.notice.reason() == "MayBeStale");
        if self.world.jobs.len() > jobs {
            restarts.push(self.apps[index].last_run);
        }
        if self.world.jobs.len() > jobs || may_not_have_run {
            self.apps[index].last_run = config;
        }
        if !restarts.is_empty() {
            self.check_restart(index, &restarts, was_idle);
        }
        self.keep_track(index, &trace, !restarts.is_empty());
        for report in &self.world.reports[reports..] {
            self.note(match &report.notice {
                Notice::Held(held) => held.hold.to_string(),
                Notice::Restarted { via: Via::Rerun { .. }, .. } => "Rerun".to_owned(),
                Notice::Restarted { via, .. } => format!("{via:?}"),
                notice => notice.reason().to_owned(),
            });
        }
        trace
    }

    /// The controller has just restarted pods that were meant to run `earlier`.
    fn check_restart(&self, index: usize, earlier: &[Config], was_idle: bool) {
        let (app, config, now) = (&self.apps[index], self.config(index), self.world.now);
        assert!(app.in_doubt || !earlier.contains(&config), "a needless restart of {}", app.holder);
        if app.in_doubt {
            self.note("the config changes after a fault");
        }
        if app.half_done == Some(config) {
            return self.note("a restart is finished after a fault");
        }
        if app.approved.as_ref().is_some_and(|(_, approved)| *approved == config) {
            return self.note("an approval");
        }
        let is_gated = matches!(app.spec.trigger, "manual" | "sync");
        assert!(!is_gated && !app.is_paused && !self.world.is_frozen, "{} got past a hold", app.holder);
        let is_too_soon = app.last_restart.is_some_and(|last| now < last + MIN_INTERVAL);
        let is_way_back = !was_idle && app.owners.iter().flat_map(Owner::pods).any(|pod| pod.meant == config);
        let is_too_soon = is_too_soon && !is_way_back;
        assert!(app.spec.setting.0 != "min-interval" || !is_too_soon, "{} got past its interval", app.holder);
        let has_slot = |app: &&App| app.rolling_since.is_some_and(|since| now < since + PROGRESS_DEADLINE);
        let rolling = self.apps.iter().filter(has_slot).count();
        assert!(!was_idle || self.cap.is_none_or(|cap| rolling < cap.get()), "{} got past the cap", app.holder);
    }

    /// The one thing that is taken from restamp's marks: whether its writes for a restart are all made.
    fn is_half_done(&self, index: usize) -> bool {
        self.world.group_of(&self.apps[index].holder).unwrap().receipt().is_some()
    }

    fn keep_track(&mut self, index: usize, trace: &Trace, has_restarted: bool) {
        let (config, now, is_half_done) = (self.config(index), self.world.now, self.is_half_done(index));
        let app = &mut self.apps[index];
        let group = self.world.group_of(&app.holder).unwrap();
        let hash = group.holder.marks.pending.as_deref().and_then(|line| line.split(' ').next()).map(str::to_owned);
        if hash.as_ref() != app.shown.as_ref().map(|(hash, _)| hash) {
            // While the watch is behind, a hold's hash may be for earlier config, which the oracle cannot name.
            app.shown = hash.filter(|_| self.world.lagging.is_none()).map(|hash| (hash, config));
        }
        let was_half_done = app.half_done.is_some();
        app.half_done = app.half_done.or(Some(config)).filter(|_| is_half_done);
        app.restarts += usize::from(!was_half_done && (has_restarted || is_half_done));
        if has_restarted && !is_half_done {
            (app.in_doubt, app.last_restart) = (false, Some(now));
        }
        // A restart that is cut short may be counted from a later visit, or by a new leader not at all.
        if has_restarted {
            app.rolling_since = (!trace.has_failed && !app.owners.iter().all(Owner::is_done)).then_some(now);
        }
    }

    /// Lets every controller and every timer run, until a whole round changes nothing.
    fn come_to_rest(&mut self) {
        self.world.lagging = None;
        for _ in 0..20 {
            let (before, mut timers) = (self.world.objects.clone(), Vec::new());
            for app in 0..APPS {
                self.world.now += SignedDuration::from_secs(1);
                self.replace_pod(app);
                timers.extend(self.visit(app, None).look_again);
            }
            let is_rolling = self.apps.iter().flat_map(|app| &app.owners).any(|owner| !owner.is_done());
            match timers.into_iter().min() {
                _ if is_rolling || self.world.objects != before => {}
                Some(timer) => self.world.now = self.world.now.max(timer),
                None => return,
            }
        }
        panic!("the controller does not come to rest");
    }

    /// restamp may not list pods here, so strays stay. [`super::truth`] is about those.
    fn is_current(&self, index: usize) -> bool {
        let (app, config) = (&self.apps[index], self.config(index));
        let mut pods = app.owners.iter().flat_map(Owner::pods);
        pods.all(|pod| pod.read == config || pod.meant == config)
            && (app.spec.shape != Shape::CronJob || app.last_run == config)
    }

    fn check_the_end(&mut self) {
        self.come_to_rest();
        for (index, app) in self.apps.iter().enumerate() {
            let (state, _) = State::of(&self.world.group_of(&app.holder).unwrap(), self.world.now);
            let is_visible = app.shown.is_some() && state != State::Current;
            assert!(self.is_current(index) || is_visible, "{} is stale, and nothing says so", app.holder);
        }
        self.apply(Op::Freeze(false));
        (0..APPS).for_each(|app| self.apply(Op::Pause(app, false)));
        self.come_to_rest();
        for app in 0..APPS {
            self.apply(if self.apps[app].spec.trigger == "sync" { Op::Sync(app) } else { Op::Approve(app) });
            self.come_to_rest();
        }
        for app in 0..APPS {
            // Its turn under the cap may have come only after its sync.
            self.apply(Op::Sync(app));
            self.come_to_rest();
        }
        for (index, app) in self.apps.iter().enumerate() {
            assert!(self.is_current(index), "{} has missed a restart: {:#?}", app.holder, app.owners);
            let (state, _) = State::of(&self.world.group_of(&app.holder).unwrap(), self.world.now);
            assert!(matches!(state, State::Current | State::MayBeStale), "{} is {state}", app.holder);
            let is_about_it = |report: &&Report| report.notice.is_restart() && *report.about[0].id() == app.holder;
            let reported = self.world.reports.iter().filter(is_about_it).count();
            assert!(reported <= app.restarts, "{reported} reports of {} restarts of {}", app.restarts, app.holder);
        }
    }
}

#[test]
fn no_fleet_misses_a_restart_adds_one_or_gets_past_a_hold() {
    let seen = RefCell::default();
    let histories = (vec(spec(), APPS), 0..3_usize, vec(ops(), 10..60));
    let outcome = TestRunner::new(seeded(200)).run(&histories, |(specs, cap, ops)| {
        let mut fleet = Fleet::start(&specs, cap, &seen);
        ops.into_iter().flatten().for_each(|op| fleet.apply(op));
        fleet.check_the_end();
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));

    // A property holds of anything that never comes up.
    let ways = ["Rollout", "Fallback", "RestartAt", "Rerun", "Write", "a release", "a sync", "an approval"];
    let holds = ["freeze", "paused", "min-interval", "during-rollout", "max-concurrent-rollouts", "unobserved"];
    let faults = ["a restart is finished after a fault", "the config changes after a fault", "MayBeStale"];
    for situation in ways.iter().chain(&holds).chain(&faults) {
        assert!(seen.borrow().contains_key(*situation), "no history had {situation:?}: {seen:?}");
    }
}
