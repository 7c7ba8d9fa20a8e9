//! The doubts that come up in a visit, and those that end.

use super::{
    assessment::Assessment,
    context::VisitState,
    pods::listed,
    step::{Lookup, Next},
};
use crate::model::{
    decide::Decision,
    freshness::judge_each,
    group::Group,
    record::{History, Record},
    report::{Revisions, Suspects, Suspicion},
    workload::{Pod, Progress},
};

/// The running record with the doubts that there are now, and those of them that are new.
pub(super) fn review(
    group: &Group,
    Assessment { reading, decision, .. }: &Assessment,
    state: &mut VisitState,
) -> Result<(Record, Vec<Suspicion>), Next> {
    // The new record is about to replace the copy that a ReplicaSet has kept.
    if state.facts.revisions.is_none() && Revisions::are_needed(group, reading, decision) {
        return Err(Next::LookUp(Lookup::Revisions(group.clone())));
    }
    let mut record = decision.running.clone();
    if record.doubt().is_some() && have_ended(group, decision, state)? {
        record.histories().for_each(History::clear_doubts);
    }
    let suspects =
        Suspects { group, reading, decision, revisions: state.facts.revisions.as_ref(), pods: None, now: state.now };
    let pods = if suspects.need_pods() { listed(group, state)? } else { None };
    let suspicions = Suspects { pods: pods.as_deref(), ..suspects }.suspicions();
    Ok((suspicions.iter().fold(record, |record, suspicion| suspicion.keep_in(record)), suspicions))
}

/// A doubt ends with the last pod that it is about, whoever has replaced that. That of a CronJob ends with its next run.
fn have_ended(group: &Group, decision: &Decision, state: &mut VisitState) -> Result<bool, Next> {
    let (record, version, now) = (&decision.running, Some(group.version()), state.now);
    let mut histories = record.sources.values().map(|entry| &entry.history);
    if group.id().kind.is_batch() {
        return Ok(histories.flat_map(History::doubts).all(|(_, until)| until < group.holder.status().last_scheduled));
    }
    let is_at_rest = group.progress() == Progress::Complete && !group.has_old_pods() && !group.is_evicting();
    if !is_at_rest || decision.is_behind() || state.memory.versions.listed == version {
        return Ok(false);
    }
    let is_in_doubt =
        |pod: &Pod| !pod.is_terminating() && judge_each(pod, group, record, now).any(|(_, it)| it.doubt().is_some());
    let have_ended = match listed(group, state)? {
        Some(pods) => !pods.iter().any(is_in_doubt),
        None => group.is_rolled_out() && histories.all(History::are_doubts_being_replaced),
    };
    state.memory.versions.listed = version.filter(|_| !have_ended);
    Ok(have_ended)
}
