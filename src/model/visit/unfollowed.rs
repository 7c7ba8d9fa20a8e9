//! A visit to an object that restamp has no sources to read for. Only its own marks are kept true.
//!
//! That includes a Rollout with a `workloadRef`: the visits to its target restart it.

use std::sync::Arc;

use super::{
    annotate,
    context::VisitState,
    defaults,
    memory::Memory,
    referrers, reports,
    step::{Lookup, Next, TargetLookup},
};
use crate::model::{
    group::Member,
    policy::Defaults,
    record::{Marks, Receipt},
    workload::WorkloadId,
};

pub(super) fn forget(id: &WorkloadId, state: &mut VisitState) -> Next {
    state.cap.release(id);
    state.stages.leave(id);
    *state.memory = Memory::default();
    Next::Done(None)
}

pub(super) fn step(member: &Arc<Member>, state: &mut VisitState) -> Result<Next, Next> {
    if let Some(written) = &state.facts.marked {
        state.memory.last_write.note(member, written, state.now);
        return Ok(Next::Done(None));
    }
    defaults::confirm_opt_out(member, state)?;
    state.memory.forget_sources();
    annotate::check_pace(member, state)?;
    // The watch on Rollouts may be behind, and a record that is dropped cannot be had back.
    if referrers::live_group(member, state)?.policy(state.context.defaults).is_some() {
        return Ok(referrers::await_watch(state));
    }
    state.cap.release(member.id());
    state.stages.leave(member.id());
    let (marks, dangling) = match (member.workload.target(), &state.facts.target) {
        (None, _) => (member.marks.opted_out(), None),
        (Some(id), None) => return Err(Next::LookUp(Lookup::Target(id.clone()))),
        (Some(id), Some(target)) => {
            (referrer_marks(member, target, state.context.defaults), dangling(member, id, target))
        }
    };
    reports::problems(member, &[], dangling, state);
    Ok(annotate::effect(member, &marks, state)?.map_or(Next::Done(None), |effect| Next::Apply(vec![effect])))
}

fn referrer_marks(rollout: &Member, target: &TargetLookup, defaults: &Defaults) -> Marks {
    let TargetLookup::Found(group) = target else { return rollout.referrer_marks(rollout.opts_in()) };
    let is_followed = group.policy(defaults).is_some();
    let receipt = Receipt::on(&rollout.marks, &group.holder.marks).filter(|_| is_followed);
    let state = group.holder.marks.state.clone().filter(|_| is_followed);
    Marks { replacing: receipt.map(|receipt| receipt.to_string()), state, ..rollout.referrer_marks(is_followed) }
}

fn dangling(rollout: &Member, id: &WorkloadId, target: &TargetLookup) -> Option<String> {
    let why = match target {
        TargetLookup::Found(_) => return None,
        TargetLookup::Missing => "does not exist, or is a ReplicaSet that a controller owns",
        TargetLookup::OutOfScope => "is of a kind that restamp is configured to ignore",
    };
    rollout
        .opts_in()
        .then(|| format!("restamp cannot follow {}: its workloadRef names {id}, which {why}", rollout.id()))
}
