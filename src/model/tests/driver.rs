//! Drives the real visit against a [`World`], as the controller does against a cluster.

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::Value;

use super::world::World;
use crate::model::{
    decide::{Freshness, Writer},
    delivery::{Effect, eviction::Refusal},
    group::{Group, Member},
    policy::Dialect,
    record::Marks,
    report::Revisions,
    schedule::Obstacles,
    visit::{Context, Fact, Lookup, Next, Step, TargetLookup, View, Visit},
    workload::WorkloadId,
};

/// A visit that takes more steps than this is going in circles.
const MAX_STEPS: usize = 32;

/// What befalls one effect of a visit. Each ends the visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Refused,
    /// It is applied, and the controller gets an error.
    AnswerLost,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub live_reads: usize,
    pub effects: usize,
    pub has_failed: bool,
    pub look_again: Option<Timestamp>,
}

impl World {
    pub fn visit(&mut self) -> Trace {
        self.visit_to(&self.web.clone(), None)
    }

    /// `fault` comes with the number of effects that succeed before it.
    pub fn visit_to(&mut self, id: &WorkloadId, fault: Option<(usize, Fault)>) -> Trace {
        self.visit_as_cached(id, self.group_of(id), fault)
    }

    pub fn visit_as_cached(&mut self, id: &WorkloadId, group: Option<Group>, fault: Option<(usize, Fault)>) -> Trace {
        let (defaults, mut memory) = (self.defaults.clone(), self.leader.memories.remove(id).unwrap_or_default());
        let view = View::of(id, group, &defaults, |group, policy| self.wanted(group, policy));
        let context = Context { defaults: &defaults, key: self.key.clone(), webhook: self.webhook };
        let (mut visit, mut trace) = (Visit::new(view, context, &mut memory), Trace::default());
        if let Err(effect) = self.drive(&mut visit, &mut trace, fault) {
            trace.has_failed = true;
            let is_unanswered = fault.is_some_and(|(_, fault)| fault == Fault::AnswerLost);
            visit.abandon(&mut self.leader.fleet.cap, is_unanswered.then_some(&*effect));
        }
        self.leader.memories.insert(id.clone(), memory);
        trace
    }

    /// `Err` with the effect that fails.
    fn drive(
        &mut self,
        visit: &mut Visit,
        trace: &mut Trace,
        fault: Option<(usize, Fault)>,
    ) -> Result<(), Box<Effect>> {
        for _ in 0..MAX_STEPS {
            let Step { reports, next } = visit.step(&mut self.leader.fleet, self.now);
            self.reports.extend(reports);
            match next {
                Next::LookUp(lookup) => {
                    trace.live_reads +=
                        usize::from(matches!(lookup, Lookup::Sources { freshness: Freshness::Live, .. }));
                    self.pod_lists += usize::from(matches!(lookup, Lookup::Pods(_)));
                    visit.learn(self.look_up(lookup));
                }
                Next::Apply(effects) => {
                    for effect in effects {
                        let fault = fault.filter(|(before, _)| *before == trace.effects).map(|(_, fault)| fault);
                        trace.effects += usize::from(fault != Some(Fault::Refused));
                        visit.learn(self.apply(effect.clone(), fault).ok_or(effect)?);
                    }
                }
                Next::Done(look_again) => {
                    trace.look_again = look_again;
                    return Ok(());
                }
            }
        }
        panic!("the visit does not end");
    }

    fn look_up(&self, lookup: Lookup) -> Fact {
        match lookup {
            Lookup::Sources { sources, freshness, .. } => Fact::Sources(freshness, self.fetch(&sources, freshness)),
            Lookup::Defaults { freshness, .. } => Fact::Defaults(freshness, self.namespace.clone()),
            Lookup::Subscribers { source, .. } => {
                Fact::Subscribers(source, self.objects.keys().chain(&self.neighbours).cloned().collect())
            }
            Lookup::Obstacles(_) => {
                let frozen = self.is_frozen.then(|| self.web.namespace.clone());
                Fact::Obstacles(Obstacles { frozen, aborts_are_config_only: true, ..Obstacles::default() })
            }
            Lookup::Pods(_) => Fact::Pods(self.listed_pods().map(Into::into)),
            Lookup::MayEvict(_) => Fact::MayEvict(self.may_evict),
            Lookup::Revisions(_) => Fact::Revisions(Revisions::default()),
            Lookup::Trail(group) => Fact::Trail(self.trail(&group)),
            Lookup::Forgeries(_) => Fact::Forgeries(Vec::new()),
            Lookup::MissedPins(_) => {
                Fact::MissedPins(self.listed_pods().into_iter().flatten().any(|pod| !pod.missed_pins.is_empty()))
            }
            Lookup::Ailing(_) => Fact::Ailing(self.ailing_pods()),
            Lookup::UnreadyNodes(nodes) => {
                Fact::UnreadyNodes(nodes.into_iter().filter(|_| !self.nodes_are_ready).collect())
            }
            Lookup::Served { pods, .. } => Fact::Served(
                pods.into_iter().filter(|pod| self.unavailable(pod).is_empty()).map(|it| it.pins).collect(),
            ),
            Lookup::Referrers(ids) => Fact::Referrers(ids.iter().filter_map(|id| self.member(id)).collect()),
            Lookup::DryRun { member, marks } => {
                let (id, object) =
                    (member.id(), self.admit(member.id(), self.patched(&member, &marks), Writer::Restamp));
                Fact::DryRun(Member::of(id.kind, &id.namespace, &object, &Dialect::default()).unwrap().into())
            }
            Lookup::ServerTime => Fact::ServerTime(None),
            Lookup::Snapshots { pins, .. } => Fact::Snapshots(self.refusals(&pins)),
            Lookup::Target(id) => Fact::Target(self.group_of(&id).map_or(TargetLookup::Missing, TargetLookup::Found)),
            Lookup::Job(id) => Fact::JobExists(self.jobs.contains(&id)),
        }
    }

    fn apply(&mut self, effect: Effect, fault: Option<Fault>) -> Option<Fact> {
        match effect {
            Effect::Mark { .. } | Effect::Evict { .. } | Effect::TakeSnapshots { .. }
                if fault == Some(Fault::Refused) => {}
            Effect::TakeSnapshots { pins, .. } => {
                self.take_snapshots(&pins);
                return fault.is_none().then(|| Fact::Snapshots(self.refusals(&pins)));
            }
            Effect::Evict { pods, .. } if self.budget_is_spent => {
                return Some(Fact::EvictionRefused(pods[0].name.clone(), Refusal::DisruptionBudget));
            }
            Effect::Evict { pods, .. } => {
                self.evicted.extend(pods.into_iter().map(|pod| pod.uid));
                return fault.is_none().then_some(Fact::Evicted);
            }
            Effect::Mark { member, marks } => {
                self.mark(&member, &marks);
                return fault.is_none().then(|| Fact::Marked(self.member(member.id()).unwrap()));
            }
            Effect::CreateJob { original, if_refused, .. } if fault == Some(Fault::Refused) => {
                self.mark(&original, &if_refused)
            }
            Effect::CreateJob { job, .. } => {
                if !self.jobs.contains(&job) {
                    self.jobs.push(job);
                }
                return fault.is_none().then_some(Fact::JobCreated);
            }
        }
        None
    }

    fn mark(&mut self, member: &Member, marks: &Marks) {
        self.store(member.id(), self.patched(member, marks), Writer::Restamp);
    }

    /// Nobody writes during a visit here, so every condition of the patch must be met.
    fn patched(&self, member: &Member, marks: &Marks) -> Value {
        let mut object = self.objects[member.id()].clone();
        for operation in member.patch_to(marks) {
            match operation {
                PatchOperation::Test(test) => {
                    assert_eq!(object.pointer(test.path.as_str()).unwrap_or(&Value::Null), &test.value)
                }
                operation => json_patch::patch(&mut object, &[operation]).unwrap(),
            }
        }
        object
    }
}
