//! A workload and its Namespace come by different watches, and one apply may move a setting from the one to the
//! other. A view that has only half of that must drop no record, lift no hold and begin no restart.

use jiff::SignedDuration;

use super::{
    context::{RECHECK, VisitState},
    step::{Lookup, Next},
};
use crate::model::{
    decide::Freshness,
    group::{Group, Member},
    schedule::Obstacles,
    source::Checksum,
    time::after,
};

/// The change asks for another visit once the cache has it. This is for one that is taken back before that.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(2);

pub(super) fn confirm_opt_out(member: &Member, state: &VisitState) -> Result<(), Next> {
    let would_drop_record = member.marks.record.is_some() && !member.declared.disabled;
    if would_drop_record { confirm(member, Freshness::Live, state) } else { Ok(()) }
}

/// For a group that has gained or lost a setting of its own since the last visit.
pub(super) fn confirm_settings(group: &Group, state: &mut VisitState) -> Result<(), Next> {
    let names = group.members().flat_map(|member| &member.declared.said).map(|setting| setting.annotation);
    let settings = Checksum::of(&names.collect::<String>());
    if state.memory.settings.is_some_and(|before| before != settings) {
        confirm(&group.holder, Freshness::Live, state)?;
    }
    state.memory.settings = Some(settings);
    Ok(())
}

/// A restart must not go by a Namespace as it was at the last poll, or by what a broken watch has last shown.
pub(super) fn obstacles<'a>(group: &Group, state: &'a VisitState) -> Result<&'a Obstacles, Next> {
    confirm(&group.holder, Freshness::Watched, state)?;
    let obstacles = state.facts.obstacles.as_ref().ok_or_else(|| Next::LookUp(Lookup::Obstacles(group.clone())))?;
    if obstacles.is_view_outdated { Err(Next::Done(Some(after(state.now, RECHECK)))) } else { Ok(obstacles) }
}

fn confirm(member: &Member, freshness: Freshness, state: &VisitState) -> Result<(), Next> {
    match state.facts.defaults.iter().find(|(found_as, _)| *found_as == freshness) {
        None => Err(Next::LookUp(Lookup::Defaults { namespace: member.id().namespace.clone(), freshness })),
        Some((_, found)) if *found != member.namespace => Err(Next::Done(Some(after(state.now, LOOK_AGAIN)))),
        Some(_) => Ok(()),
    }
}
