//! A visit to a group whose eviction is under way. It evicts one batch of pods at most.

use jiff::SignedDuration;

use super::{
    context::{RECHECK, Update, VisitState},
    defaults, pods,
    step::Next,
    tracking::EvictionLook,
};
use crate::model::{
    decide::{Decision, Wanted},
    delivery::{
        Effect,
        eviction::{self, Refusal, Turn},
    },
    group::Group,
    report::{Notice, Report, change},
    restart::{Event, Restart},
    schedule::{self, Hold},
    time::{after, is_within},
    workload::Pod,
};

/// No watch tells of a disruption budget, or of a pod that has finished terminating.
const POLL: SignedDuration = SignedDuration::from_secs(2);
const WHILE_BLOCKED: SignedDuration = SignedDuration::from_secs(5);
/// Every look lists all the pods, so a large workload is looked at less often.
const PAUSE_FOR_EACH_POD: SignedDuration = SignedDuration::from_millis(5);
/// But however large it is, it is looked at this soon after a replacement has got ready.
const AFTER_PROGRESS: SignedDuration = SignedDuration::from_millis(1500);

/// What keeps an eviction from going on.
enum Delay {
    /// The pods themselves show it.
    Pods(String),
    Hold(String),
    Refusal(String),
}

pub(super) fn take_turn(
    group: &Group,
    wanted: &Wanted,
    decision: &Decision,
    state: &mut VisitState,
) -> Result<Update, Next> {
    let (record, now) = (&decision.running, state.now);
    let Some((eviction, last)) =
        record.restarts.eviction().zip(record.restarts.last()).filter(|_| !decision.is_behind())
    else {
        return Ok(Update::default());
    };
    if state.context.is_dry_run() {
        return Ok(Update::event(Event::EvictionFinished));
    }
    let EvictionLook { at, pause, version } = state.memory.eviction.as_deref().copied().unwrap_or_default();
    let pause = if version == group.version() { pause } else { pause.min(AFTER_PROGRESS) };
    if state.facts.pods.is_none() && is_within(at, pause, now) {
        return Ok(Update::later(after(at, pause)));
    }
    // A replacement reads what is there now, which the watch may not have brought yet.
    state.facts.require_live(group, &wanted.sources)?;
    let listed = pods::listed(group, state)?;
    let pods = listed.as_deref().unwrap_or_default();
    let delay = match eviction::next(eviction, group, record, pods, now) {
        _ if listed.is_none() => Some(Delay::Refusal(Hold::CannotListPods.to_string())),
        Turn::Done => return Ok(Update::event(Event::EvictionFinished)),
        Turn::Wait(why) => Some(Delay::Pods(why.to_string())),
        Turn::Evict(batch) => evict(&batch, group, decision, state)?,
    };
    track(group, last, pods.iter().filter(|pod| eviction.includes(pod)).count(), delay.as_ref(), state);

    let obstacle = match delay {
        Some(Delay::Hold(why) | Delay::Refusal(why)) => Some(why),
        Some(Delay::Pods(_)) | None => None,
    };
    // A budget's status lags a little behind the pod that has just got ready, so a first refusal may not last.
    let is_still_blocked = obstacle.is_some() && obstacle == eviction.obstacle;
    let pause = PAUSE_FOR_EACH_POD.saturating_mul(pods.len().try_into().unwrap_or(i32::MAX));
    let pause = if is_still_blocked { pause.max(WHILE_BLOCKED) } else { pause };
    state.memory.eviction = Some(EvictionLook { at: now, pause, version: group.version() }.into());
    Ok(Update { event: Some(Event::EvictionBlocked(obstacle)), look_again: Some(after(now, pause.max(POLL))) })
}

fn evict(batch: &[&Pod], group: &Group, decision: &Decision, state: &VisitState) -> Result<Option<Delay>, Next> {
    if let Some(hold) = schedule::interruption(group, decision, defaults::obstacles(group, state)?) {
        return Ok(batch.first().map(|pod| Delay::Hold(format!("pod {} is next, but {hold}", pod.name))));
    }
    let Some(result) = &state.facts.eviction else {
        let (namespace, pods) = (group.id().namespace.clone(), batch.iter().copied().cloned().collect());
        return Err(Next::Apply(vec![Effect::Evict { namespace, pods }]));
    };
    Ok(result.as_ref().err().map(|(name, refusal)| {
        let why = match refusal {
            Refusal::Forbidden => Hold::MayNotEvict.to_string(),
            Refusal::DisruptionBudget if batch.iter().any(|pod| pod.is_ready()) => {
                "a PodDisruptionBudget allows no disruption just now".to_owned()
            }
            Refusal::DisruptionBudget => {
                "a PodDisruptionBudget protects even unready pods until enough others are ready; \
                set its unhealthyPodEvictionPolicy to AlwaysAllow, or delete the pod"
                    .to_owned()
            }
        };
        Delay::Refusal(format!("pod {name} is next, but {why}"))
    }))
}

/// Notes how far the eviction has got, and says once why it waits.
fn track(group: &Group, last: &Restart, remaining: usize, delay: Option<&Delay>, state: &mut VisitState) {
    let (Some(tracking), now) = (state.memory.tracking.as_mut(), state.now) else { return };
    tracking.note_progress(-i64::try_from(remaining).unwrap_or(0), now);
    let why = match delay {
        // Time under a hold does not count towards being stuck.
        Some(Delay::Hold(why)) => {
            tracking.moved = now;
            why
        }
        Some(Delay::Refusal(why)) => why,
        Some(Delay::Pods(why)) if !is_within(tracking.moved, RECHECK, now) => why,
        _ => return,
    };
    if !std::mem::replace(&mut tracking.has_said_it_waits, true) {
        let sources = change::sources(last.sources());
        let message = match remaining {
            0 => format!("the eviction for {sources} has removed every old pod; {why}"),
            _ => format!("the eviction for {sources} has {remaining} of the old pods left; {why}"),
        };
        state.reports.push(Report::on_group(group, Notice::Waiting(message)));
    }
}
