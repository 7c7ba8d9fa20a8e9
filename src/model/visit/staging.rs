//! What a visit tells the stages, and the look at the pods that opens the next one.

use jiff::{SignedDuration, Timestamp};

use super::{
    assessment::Assessment,
    context::{RECHECK, VisitState, WebhookMode},
    plan::Action,
    pods,
    step::{Lookup, Next},
};
use crate::model::{
    decide::{Decision, Reading},
    group::Group,
    health::{Steadiness, Trial, steadiness},
    policy::Policy,
    report::{Notice, Report},
    restart::Restart,
    schedule::{Clearance, Hold, PATIENCE, Visited, content_of},
    time::{after, is_within, next_whole_second},
    workload::Progress,
};

/// A workload counts as new for this long.
const NEW: SignedDuration = SignedDuration::from_mins(1);

/// Says how the group stands with each source. Returns when to come back.
pub(super) fn enter(
    group: &Group,
    policy: &Policy,
    Assessment { reading, decision, .. }: &Assessment,
    state: &mut VisitState,
) -> Result<Option<Timestamp>, Next> {
    let (id, now) = (group.id(), state.now);
    let mut follower = state.stages.follower(Visited { group, policy, reading, decision, now });
    while let Some(part) = state.stages.uncalled(id, &follower) {
        let answer = state.facts.subscribers.take().filter(|(source, _)| *source == part.source);
        let lookup = || Lookup::Subscribers { namespace: id.namespace.clone(), source: part.source.clone() };
        state.stages.call(id, part, answer.ok_or_else(|| Next::LookUp(lookup()))?.1, now);
    }
    let mut look_again = None;
    if state.context.is_dry_run() {
        follower.pass_unseen();
    } else if let Some(last) = decision.running.restarts.last()
        && state.stages.is_awaited(id)
        && follower.is_pausing()
    {
        match look_at_the_pods(group, policy, last, state)? {
            Steadiness::By(time) if time <= now => follower.pass(),
            Steadiness::By(time) => look_again = Some(time),
            Steadiness::Unready => look_again = Some(after(now, RECHECK)),
            Steadiness::NoPods => follower.give_no_verdict(),
        }
    }
    state.stages.enter(id, follower, reading);
    Ok(look_again)
}

/// It lists them once the pause can have ended, and so usually just once.
fn look_at_the_pods(
    group: &Group,
    policy: &Policy,
    last: &Restart,
    state: &mut VisitState,
) -> Result<Steadiness, Next> {
    let (pause, now) = (policy.staging.pause, state.now);
    let ended = last.bakes_until.map_or(last.at, |until| after(until, -policy.bake));
    let earliest = after(next_whole_second(ended), pause);
    if now < earliest {
        return Ok(Steadiness::By(earliest));
    }
    if state.facts.pods.is_none() {
        if group.progress() == Progress::Rolling {
            return Ok(Steadiness::Unready);
        }
        let turn = *state.memory.next_gate.get_or_insert_with(|| state.traffic.book_checkup(now));
        if now < turn && is_within(now, PATIENCE, turn) {
            return Ok(Steadiness::By(turn));
        }
    }
    let pods = pods::listed(group, state)?;
    let found = steadiness(&Trial::at_a_glance(group, last, pods.as_deref(), now), pause);
    state.memory.next_gate = match found {
        Steadiness::By(time) => Some(time).filter(|time| now < *time),
        // Once they are ready, they have the whole pause before them.
        Steadiness::Unready => Some(after(now, pause.min(RECHECK))),
        Steadiness::NoPods => None,
    };
    Ok(found)
}

/// What the plan shows of the holds that come before the stages.
pub(super) fn clearance(action: &Action, webhook: WebhookMode, now: Timestamp) -> Clearance {
    let going = Clearance::Going { until: after(now, PATIENCE) };
    match action {
        Action::Wait { until } if now < *until => Clearance::FreeAt(*until),
        Action::Wait { .. } | Action::AwaitTurn | Action::Hold(Hold::EarlierStage(..)) => Clearance::FREE,
        Action::Restart(_) | Action::BackToStable => going,
        // The cap lets everybody through in the end.
        Action::Hold(Hold::AtCap { .. }) => Clearance::Going { until: Timestamp::MAX },
        // It takes no try to find that out.
        Action::Hold(Hold::NoWebhook) if webhook == WebhookMode::Off => Clearance::Kept,
        Action::Hold(hold) if hold.comes_after_the_stages() => going,
        Action::Hold(Hold::Brake { until }) => Clearance::Braked { until: *until },
        Action::Hold(hold) => hold.until().map_or(Clearance::Kept, Clearance::FreeAt),
        Action::Rest | Action::Skip => Clearance::Kept,
    }
}

/// Nothing can keep a halted change from a workload that has no earlier snapshot.
pub(super) fn warn_a_newcomer(group: &Group, policy: &Policy, reading: &Reading, state: &mut VisitState) {
    let created = group.created();
    if state.memory.reported.is_first_visit() && group.last_restart().is_none() && is_within(created, NEW, state.now) {
        let started_on = reading.present().filter(|(_, found)| found.written <= created).map(|(source, _)| source);
        let halted = started_on.filter(|source| state.stages.is_halted(group.id(), policy, source, reading));
        let notices: Vec<_> = halted.map(|source| Notice::CreatedDuringHalt(source.clone())).collect();
        state.reports.extend(notices.into_iter().map(|notice| Report::on_group(group, notice)));
    }
}

/// For each halt that this visit has stored.
pub(super) fn report_halts(group: &Group, reading: &Reading, decision: &Decision, state: &mut VisitState) {
    let is_new = |(source, _): &(_, _)| decision.recorded.halts().all(|(stored, _)| stored != *source);
    for (source, halt) in decision.running.halts().filter(is_new) {
        let content = content_of(source, reading.found(source));
        let reason = Hold::Halted { source: source.clone(), halt: halt.clone(), behind: Vec::new() }.to_string();
        state.reports.push(Report::on_group(group, Notice::Halted { source: source.clone(), content, reason }));
    }
}
