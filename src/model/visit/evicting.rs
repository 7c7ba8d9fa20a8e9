//! A visit to a group whose eviction is under way. It evicts one pod at most.

use jiff::SignedDuration;

use super::{
    context::{RECHECK, VisitState},
    defaults,
    plan::Assessment,
    pods,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Freshness, Wanted},
    delivery::{
        Effect,
        eviction::{self, Turn},
    },
    group::Group,
    report::{Notice, Report, change},
    schedule::{self, Hold},
    time::{after, is_within},
};

/// No watch tells of a disruption budget, or of a pod that has finished terminating.
const POLL: SignedDuration = SignedDuration::from_secs(2);
const AFTER_A_REFUSAL: SignedDuration = SignedDuration::from_secs(5);
/// Every look lists all the pods, so a large workload is looked at less often.
const PAUSE_FOR_EACH_POD: SignedDuration = SignedDuration::from_millis(5);

pub(super) fn advance(
    group: &Group,
    wanted: &Wanted,
    assessment: &mut Assessment,
    state: &mut VisitState,
) -> Result<(), Next> {
    let (decision, now) = (&assessment.decision, state.now);
    let Some(eviction) = decision.rebased.evicting.as_ref().filter(|_| !decision.is_behind()) else { return Ok(()) };
    if state.context.is_dry_run() {
        assessment.decision.rebased.evicting = None;
        return Ok(());
    }
    let (looked, pause) = state.memory.looked_at_eviction;
    if state.facts.pods.is_none() && is_within(looked, pause, now) {
        assessment.look_again.push(after(looked, pause));
        return Ok(());
    }
    // A replacement reads what is there now, which the watch may not have brought yet.
    if let Some(sources) = state.facts.not_live(&wanted.sources, |_| true) {
        return Err(Next::LookUp(Lookup::Sources {
            namespace: group.id().namespace.clone(),
            sources,
            freshness: Freshness::Live,
        }));
    }
    let listed = pods::listed(group, state)?;
    let all = listed.as_deref().unwrap_or_default();
    let (mut wait, mut obstacle, mut is_held) = (None, None, false);
    match eviction::next(eviction, group, all, now) {
        _ if listed.is_none() => obstacle = Some(Hold::CannotListPods.to_string()),
        Turn::Done => {
            assessment.decision.rebased.evicting = None;
            return Ok(());
        }
        Turn::Wait(why) => wait = Some(why.to_string()),
        Turn::Evict(pod) => {
            let obstacles = defaults::obstacles(group, state)?;
            let hold = schedule::interruption(group, decision, obstacles);
            is_held = hold.is_some();
            obstacle = match (hold, &state.facts.eviction) {
                (Some(hold), _) => Some(format!("pod {} is next, but {hold}", pod.name)),
                (None, Some(result)) => result.as_ref().err().map(|why| format!("pod {} is next, but {why}", pod.name)),
                (None, None) => {
                    let (namespace, pod) = (group.id().namespace.clone(), pod.clone().into());
                    return Err(Next::Apply(vec![Effect::Evict { namespace, pod }]));
                }
            };
        }
    }

    let remaining = all.iter().filter(|pod| eviction.includes(pod)).count();
    let last = decision.rebased.last.as_ref();
    if let Some((vigil, last)) = state.memory.vigil.as_mut().zip(last) {
        vigil.note_progress(-i64::try_from(remaining).unwrap_or(0), now);
        // Time under a hold does not count towards being stuck.
        vigil.moved = if is_held { now } else { vigil.moved };
        let long_wait = wait.filter(|_| !is_within(vigil.moved, RECHECK, now));
        if let Some(why) = obstacle.as_ref().or(long_wait.as_ref())
            && !std::mem::replace(&mut vigil.has_said_it_waits, true)
        {
            let sources = change::sources(last.sources());
            let message = match remaining {
                0 => format!("the eviction for {sources} has taken every old pod; {why}"),
                _ => format!("the eviction for {sources} has {remaining} to go; {why}"),
            };
            state.reports.push(Report::on_group(group, Notice::Waiting(message)));
        }
    }
    let pause = PAUSE_FOR_EACH_POD.saturating_mul(all.len().try_into().unwrap_or(i32::MAX));
    let pause = if obstacle.is_some() { pause.max(AFTER_A_REFUSAL) } else { pause };
    state.memory.looked_at_eviction = (now, pause);
    assessment.look_again.push(after(now, pause.max(POLL)));
    assessment.decision.rebased.evicting.iter_mut().for_each(|eviction| eviction.obstacle = obstacle.take());
    Ok(())
}
