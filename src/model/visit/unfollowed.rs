//! A visit to an object that restamp has no sources to read for. Only its own marks are kept true.
//!
//! That includes a Rollout with a `workloadRef`: the visits to its target restart it.

use std::sync::Arc;

use super::{
    memory::Memory,
    reports,
    step::{Lookup, Next, Target},
    turn::Turn,
};
use crate::model::{
    delivery::Effect,
    group::Member,
    policy::Defaults,
    record::{Marks, Receipt},
    workload::WorkloadId,
};

pub(super) fn forget(id: &WorkloadId, turn: &mut Turn) -> Next {
    turn.cap.release(id);
    *turn.memory = Memory::default();
    Next::Done(None)
}

pub(super) fn step(member: &Arc<Member>, turn: &mut Turn) -> Next {
    if turn.facts.marked.is_some() {
        return Next::Done(None);
    }
    turn.cap.release(member.id());
    turn.memory.forget_sources();
    let (marks, dangling) = match (member.workload.target(), &turn.facts.target) {
        (None, _) => (member.marks.opted_out(), None),
        (Some(id), None) => return Next::LookUp(Lookup::Target(id.clone())),
        (Some(id), Some(target)) => {
            (referrer_marks(member, target, turn.context.defaults), dangling(member, id, target))
        }
    };
    reports::problems(member, &[], dangling, turn);
    Effect::mark(member, marks).map_or(Next::Done(None), |effect| Next::Apply(vec![effect]))
}

fn referrer_marks(rollout: &Member, target: &Target, defaults: &Defaults) -> Marks {
    let Target::Found(group) = target else { return rollout.referrer_marks(rollout.opts_in()) };
    let is_followed = group.policy(defaults).is_some();
    let receipt = Receipt::open(&rollout.marks, &group.holder.marks).filter(|_| is_followed);
    Marks { replacing: receipt.map(|receipt| receipt.to_string()), ..rollout.referrer_marks(is_followed) }
}

fn dangling(rollout: &Member, id: &WorkloadId, target: &Target) -> Option<String> {
    let why = match target {
        Target::Found(_) => return None,
        Target::Missing => "does not exist, or is a ReplicaSet that a controller owns",
        Target::OutOfScope => "is of a kind that restamp is set to leave alone",
    };
    rollout
        .opts_in()
        .then(|| format!("restamp cannot follow {}: its workloadRef names {id}, which {why}", rollout.id()))
}
