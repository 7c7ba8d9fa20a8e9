//! A holder lists its referrers. If the cache disagrees with that list, the watch on Rollouts may be behind
//! the one that brought the holder, as it is for a new leader.

use std::sync::Arc;

use super::{
    context::{RECHECK, VisitState},
    step::{Lookup, Next},
};
use crate::model::{
    group::{Group, Member},
    time::{after, is_within},
};

/// `holder`, with those of its listed referrers that still refer to it.
pub(super) fn live_group(holder: &Arc<Member>, state: &VisitState) -> Result<Group, Next> {
    let listed = Group::listed_referrers(holder);
    match &state.facts.referrers {
        None if !listed.is_empty() => Err(Next::LookUp(Lookup::Referrers(listed))),
        live => Ok(Group::new(holder.clone(), live.iter().flatten().cloned())),
    }
}

/// `Err` if the cache lacks a referrer. That one's holds and sources would not count.
pub(super) fn check_all_cached(group: &Group, state: &mut VisitState) -> Result<(), Next> {
    let is_cached = |name: &str| group.referrers.iter().any(|referrer| *referrer.id().name == *name);
    if group.holder.marks.referrers().all(is_cached) {
        state.memory.awaits_referrer = None;
        return Ok(());
    }
    let live = live_group(&group.holder, state)?;
    if !live.referrers.iter().all(|referrer| is_cached(&referrer.id().name)) {
        return Err(await_watch(state));
    }
    // The webhook pins a target while it reviews the new Rollout, which therefore does not exist yet.
    let (marks, before) = (&group.holder.marks, state.memory.recorded.as_ref().map(|it| &it.marks));
    if marks.pins.are_there() && before.is_none_or(|before| before.rollouts != marks.rollouts) {
        let since = *state.memory.awaits_referrer.get_or_insert(state.now);
        if is_within(since, RECHECK, state.now) {
            return Err(Next::Done(Some(after(since, RECHECK))));
        }
    }
    Ok(())
}

pub(super) fn await_watch(state: &VisitState) -> Next {
    Next::Done(Some(after(state.now, RECHECK)))
}
