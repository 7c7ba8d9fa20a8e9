//! Keeping a forgery in the record for as long as one of the group's pods may have read it.

use jiff::Timestamp;

use super::{
    context::{RECHECK, VisitState},
    pods,
    step::{Lookup, Next},
};
use crate::model::{
    freshness::may_have_read,
    group::Group,
    record::{MAX_FORGERIES, Record},
    time::after,
};

pub(super) fn ask(group: &Group, state: &VisitState) -> Result<(), Next> {
    let may_have_any = group.holder.marks.pins.are_there() || group.record().is_some_and(|it| !it.forgeries.is_empty());
    if may_have_any && state.facts.forgeries.is_none() {
        return Err(Next::LookUp(Lookup::Forgeries(group.clone())));
    }
    Ok(())
}

/// With when to look again: no status shows that a terminating pod has gone.
pub(super) fn keep_in(
    mut record: Record,
    group: &Group,
    state: &VisitState,
) -> Result<(Record, Option<Timestamp>), Next> {
    let mut forgeries = state.facts.forgeries.clone().unwrap_or_default();
    if !forgeries.is_empty()
        && let Some(pods) = pods::listed(group, state)?
    {
        forgeries.retain(|forgery| pods.iter().any(|pod| may_have_read(pod, forgery)));
    }
    forgeries.sort();
    forgeries.truncate(MAX_FORGERIES);
    let look_again = (!forgeries.is_empty()).then(|| after(state.now, RECHECK));
    record.forgeries = forgeries;
    Ok((record, look_again))
}
