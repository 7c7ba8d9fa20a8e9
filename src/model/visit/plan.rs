//! What to do about a followed group, once its sources are read and its pods judged.

use jiff::Timestamp;

use super::assessment::Assessment;
use crate::model::{
    decide::{Basis, Decision},
    group::Group,
    policy::Method,
    record::{Marks, Receipt, Record},
    restart::{Due, Event, HeldRestart, State},
    schedule::{Hold, Schedule, Timing},
    source::SourceRef,
};

#[derive(Debug)]
pub(super) struct Plan {
    /// The marks that the holder is to have, before any restart.
    pub marks: Marks,
    pub action: Action,
    /// For a write that has been put off.
    pub look_again: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Rest,
    Wait {
        until: Timestamp,
    },
    /// The stages ask for a visit once they know whose turn it is.
    AwaitTurn,
    Hold(Hold),
    Restart(Method),
    /// The record moves with no restart, since the pods are on today's data already.
    Skip,
    /// The template gets the marks of the stable revision. The next visit finds that, as it would any undo.
    BackToStable,
}

impl Plan {
    /// `pods_may_have_started` is false if nothing has happened to the group since no restart was last due.
    pub fn new(schedule: &Schedule, assessment: &Assessment, pods_may_have_started: bool) -> Self {
        let mut plan = Self::by_the_record(schedule, assessment, pods_may_have_started);
        if let Some(state) = plan.closer_state(schedule) {
            plan.marks.state = Some(state.to_string());
        }
        plan
    }

    /// What the label is to say where the status or the plan tells more than the record.
    fn closer_state(&self, &Schedule { group, decision, now, .. }: &Schedule) -> Option<State> {
        let says = |marks: &Marks, state: State| marks.state.as_deref() == Some(state.as_str());
        let mut awaiting = [State::AwaitingPromotion, State::AwaitingDeletion].into_iter();
        match self.action {
            // A GitOps tool would otherwise fail the very sync that brings the fix.
            Action::Wait { .. } if decision.is_behind() && decision.may_mend() => Some(State::Settling),
            _ if !says(&self.marks, State::Rolling) => None,
            // Each write of the record hides the status for a moment.
            _ if !group.is_observed() => awaiting.find(|state| says(&group.holder.marks, *state)),
            _ => awaiting.find(|state| *state == State::of_last_restart(group, now)),
        }
    }

    fn by_the_record(schedule: &Schedule, assessment: &Assessment, pods_may_have_started: bool) -> Self {
        let Schedule { group, decision, now, .. } = *schedule;
        let (found, record) = (&group.holder.marks, decision.running.clone());
        let replacing = Receipt::on(found, found).map(|receipt| receipt.to_string());
        let marks = Marks { rollouts: group.referrer_list(), workload_ref: None, replacing, ..found.clone() };
        let with = |marks, action| Self { marks, action, look_again: None };
        let storing = |record: Record, action| {
            // A later release may have stored fields that this one does not know, and they stay.
            if decision.is_stored(&record) {
                return with(Marks { record: found.record.clone(), ..marks.with_record(&record) }, action);
            }
            with(marks.with_record(&decision.with_witnesses(record)), action)
        };

        match group.receipt() {
            // Pods may be restarting already, so this is finished whatever the holds or the policy say now.
            Some(receipt) if receipt.hash == decision.hash => {
                let method = if group.id().kind.is_batch() { Method::Rerun } else { Method::RestartAt };
                return with(marks, Action::Restart(method));
            }
            // They were restarted onto data that is gone again, so neither hash describes them.
            Some(_) if !record.restarts.is_restart_due() => {
                return storing(record.with_all_pods_stale(now), Action::Wait { until: now });
            }
            _ => {}
        }
        let has_stored_change = decision.recorded.has_pending_change();
        match schedule.timing() {
            // A stray has the template's stamp, so a rollout replaces it only as a part of all the pods.
            Timing::Now if schedule.has_strays && schedule.method == Method::Rollout => {
                storing(record.advanced([Event::BecameDue(Due::Restart)], now), Action::Wait { until: now })
            }
            // The restart moves the record itself.
            Timing::Now if decision.basis == Basis::Record && !decision.has_unstored_halts() => {
                with(marks, Action::Restart(schedule.method))
            }
            // It needs a record to move, so that is written first.
            Timing::Now => storing(record, Action::Wait { until: now }),
            Timing::BackToStable(marks) => with(*marks, Action::BackToStable),
            Timing::NotNeeded => with(decision.marks_for_current_pods(group, &marks, now), Action::Skip),
            // Most changes are delivered a moment later, and a write for each would double the cost of a fan-out.
            // One is worth it if a revert, whoever leads then, could otherwise not find the pods that started meanwhile.
            timing @ (Timing::Settling { .. } | Timing::AwaitsTurn) => {
                let action =
                    if let Timing::Settling { until } = timing { Action::Wait { until } } else { Action::AwaitTurn };
                let is_at_risk = pods_may_have_started || !assessment.can_be_found_again();
                let is_worth_a_write = schedule.has_strays || (is_at_risk && !has_stored_change);
                storing(unless_only_history(record, decision, is_worth_a_write), action)
            }
            // If a change came and went and every pod is known to be right, there is nothing to remember.
            Timing::NotDue => {
                let is_worth_a_write = has_stored_change || !group.is_rolled_out();
                storing(
                    unless_only_history(record.advanced([Event::HoldLifted], now), decision, is_worth_a_write),
                    Action::Rest,
                )
            }
            Timing::Held(hold) => {
                let event = Event::Held(held_restart(schedule, &hold, assessment));
                storing(record.advanced([event], now), Action::Hold(hold))
            }
        }
    }

    /// Whether it gives the pods new content of a source that `undo` would take back.
    pub fn delivers_a_fix(&self, undo: &Marks, Assessment { decision, .. }: &Assessment) -> bool {
        let (failed, good) = (self.marks.pins.read(), undo.pins.read());
        let has_a_fix = decision.changed.iter().any(|source| failed.get(source) != good.get(source));
        matches!(self.action, Action::Restart(_) | Action::BackToStable) && has_a_fix
    }

    /// By an eviction, or by a rollout that it makes due.
    pub fn replaces_strays(&self, assessment: &Assessment) -> bool {
        let is_restart_due = || self.marks.stored().record().is_some_and(|record| record.restarts.is_restart_due());
        !assessment.strays.pods.is_empty() && (matches!(self.action, Action::Restart(_)) || is_restart_due())
    }

    /// The watches run apart, so the cached sources may be older than the workload, and whatever is written
    /// must rest on a live reading. A bump need not, since the webhook takes its own. Nor need a source that
    /// agrees with the record: if it has changed, the watch will bring that. But the beginning or the end of a
    /// hold, and the fate of a restart that is half done, rest on all of them.
    pub fn needs_live(&self, source: &SourceRef, group: &Group, assessment: &Assessment) -> bool {
        let found = &group.holder.marks;
        let rests_on_all = || found.pending.is_some() != self.marks.pending.is_some() || group.receipt().is_some();
        match self.action {
            Action::Restart(Method::RestartAt | Method::Evict | Method::Rerun)
            | Action::Skip
            | Action::BackToStable => true,
            Action::Rest | Action::Wait { .. } | Action::AwaitTurn | Action::Hold(_)
                if assessment.may_be_outdated(source) =>
            {
                true
            }
            // It costs each of a thousand workloads its write alone. Their restarts read what they go by.
            Action::Hold(Hold::EarlierStage(..)) => false,
            _ => self.marks != *found && (!assessment.decision.agrees_on(source) || rests_on_all()),
        }
    }
}

/// The stored record if `record` differs from it only in when its sources changed, and that is not worth a write.
fn unless_only_history(record: Record, decision: &Decision, is_worth_a_write: bool) -> Record {
    let mut as_stored = record.clone();
    for (entry, stored) in as_stored.sources.values_mut().zip(decision.recorded.sources.values()) {
        if entry.history.doubts().eq(stored.history.doubts()) {
            entry.history.clone_from(&stored.history);
        }
    }
    if !is_worth_a_write && decision.is_stored(&as_stored) { as_stored } else { record }
}

fn held_restart(schedule: &Schedule, hold: &Hold, assessment: &Assessment) -> HeldRestart {
    let (decision, is_rolled_back) = (schedule.decision, hold.kind().is_rejection());
    let hash = decision.pinning.rejection.approval.filter(|_| is_rolled_back).unwrap_or(decision.held_as);
    // An earlier leader may have known which keys changed, and new words alone are not worth a write.
    let same = schedule.held.filter(|held| held.hash == hash && !schedule.has_strays);
    HeldRestart {
        method: Some(if is_rolled_back { Method::Rollout } else { schedule.method }),
        hash,
        hold: hold.kind(),
        held_for: same.filter(|held| held.hold == hold.kind()).map_or(assessment.held_for, |held| held.held_for),
        since: schedule.since(),
        next_attempt: hold.until(),
        stage: hold.stage().map(|(_, stage)| stage),
        stage_of: hold.stage().map(|(source, _)| source.clone()),
        change: same.map_or(&assessment.change, |held| &held.change).clone(),
        reason: hold.to_string(),
    }
}
