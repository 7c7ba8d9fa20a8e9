//! What to do about a followed group, once its sources are read.

use jiff::Timestamp;

use super::context::VisitState;
use crate::model::{
    decide::{Basis, Decision, Fetched, Reading},
    group::{Group, Restart},
    policy::{Method, Policy},
    record::{End, HeldRestart, Marks, Phase, Receipt, Timeline},
    report::{Doubt, change},
    schedule::{Hold, Schedule, Timing},
    source::SourceRef,
    workload::Pod,
};

/// A reading, and what it means.
#[derive(Debug)]
pub(super) struct Assessment {
    pub fetched: Box<[Fetched]>,
    pub reading: Reading,
    pub decision: Decision,
    /// What happened to the sources, in words.
    pub change: String,
    pub strays: Vec<Pod>,
    /// Their own controller would wait for good for one of them to get ready.
    pub is_wedged: bool,
    /// Times at which to come back, whatever the plan.
    pub look_again: Vec<Timestamp>,
}

impl Assessment {
    /// Of the sources that the visit has read. `None` for a record of a newer version.
    pub fn of(group: &Group, policy: &Policy, state: &VisitState) -> Option<Box<Self>> {
        let fetched = state.facts.sources.as_deref()?;
        let reading = Reading::new(group, policy, fetched);
        let recollection = state.memory.recollection(group);
        let decision =
            Decision::new(group, policy, &reading, &state.context.key, recollection.as_ref(), state.now).ok()?;
        let change = change::found_by(&decision, &reading, &state.memory.baseline);
        let (strays, look_again) = Default::default();
        Some(Self { fetched: fetched.into(), reading, decision, change, strays, is_wedged: false, look_again }.into())
    }

    /// Whether a change that is still settling is worth a write, so that a revert finds it whoever leads then. It is if
    /// a pod may have started on it, or if its sources do not show when it was made.
    pub fn must_store_timeline(&self, group: &Group, state: &VisitState) -> bool {
        let Self { reading, decision, .. } = self;
        let is_stored =
            |change: &End| decision.recorded.timeline.iter().flat_map(Timeline::changes).any(|it| it == *change);
        let is_shown = |End(second, version)| {
            let mut found = reading.0.values().filter_map(|observed| observed.found.as_ref());
            found.any(|source| (source.written, source.version) == (second, version))
        };
        let changes = decision.rebased.timeline.iter().flat_map(Timeline::changes);
        let is_at_risk =
            state.memory.quiet_at != Some(group.version()) || !changes.filter(|it| !is_stored(it)).all(is_shown);
        !self.strays.is_empty() || (is_at_risk && decision.recorded.phase() != Phase::Pending)
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    /// The marks that the holder is to have, before any restart.
    pub marks: Marks,
    pub action: Action,
    /// What moving the record so may cover up.
    pub doubts: Vec<Doubt>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Rest,
    Wait {
        until: Timestamp,
    },
    Hold(Hold),
    Restart(Method),
    /// The record moves with no restart, since the pods are on today's data already.
    Skip,
    /// The template gets the marks of the stable revision. The next visit finds that, as it would any undo.
    BackToStable,
}

impl Plan {
    pub fn new(schedule: &Schedule, change: &str, must_store_timeline: bool) -> Self {
        let (marks, action) = Self::decide(schedule, change, must_store_timeline);
        Self { marks, action, doubts: Vec::new() }
    }

    fn decide(schedule: &Schedule, change: &str, must_store_timeline: bool) -> (Marks, Action) {
        let Schedule { group, decision, now, .. } = *schedule;
        let found = &group.holder.marks;
        let replacing = Receipt::on(found, found).map(|receipt| receipt.to_string());
        let marks = Marks { rollouts: group.referrer_list(), workload_ref: None, replacing, ..found.clone() };
        let mut record = decision.rebased.clone();
        record.held = schedule.held.cloned();

        if let Some(Restart::Starting(receipt)) = Restart::of(group, now) {
            // Pods may be restarting already, so this is finished whatever the holds or the policy say now.
            if receipt.hash == decision.hash {
                let method = if group.id().kind.is_batch() { Method::Rerun } else { Method::RestartAt };
                return (marks, Action::Restart(method));
            }
            // They were restarted onto data that is gone again, so neither hash describes them.
            record.owed = true;
            if !decision.is_stored(&record) {
                return (marks.with_record(&record), Action::Wait { until: now });
            }
        }

        let action = match schedule.timing() {
            // Only a new stamp rolls a stray, and only a restart that is owed gets one.
            Timing::Now if schedule.has_strays && schedule.method == Method::Rollout => {
                record.owed = true;
                Action::Wait { until: now }
            }
            // The restart moves the record itself.
            Timing::Now if decision.basis == Basis::Record => return (marks, Action::Restart(schedule.method)),
            // It needs a record to move, so that is written first.
            Timing::Now => Action::Wait { until: now },
            Timing::BackToStable(marks) => return (*marks, Action::BackToStable),
            Timing::NotNeeded => return (decision.marks_for_fresh_pods(&marks), Action::Skip),
            Timing::Settling { until } => {
                let mut as_stored = record.clone();
                as_stored.timeline.clone_from(&decision.recorded.timeline);
                if !must_store_timeline && decision.is_stored(&as_stored) {
                    record = as_stored;
                }
                Action::Wait { until }
            }
            Timing::NotDue => {
                record.held = None;
                Action::Rest
            }
            Timing::Held(hold) => {
                record.held = Some(held_restart(schedule, &hold, change));
                Action::Hold(hold)
            }
        };
        // A later release may have stored fields that this one does not know, and they stay.
        if decision.is_stored(&record) {
            return (Marks { record: found.record.clone(), ..marks.with_record(&record) }, action);
        }
        (marks.with_record(&decision.with_witnesses(record)), action)
    }

    /// The watches run apart, so the cached sources may be older than the workload, and whatever is written
    /// must rest on a live reading. A bump need not, since the webhook takes its own. Nor need a source that
    /// agrees with the record: if it has changed, the watch will bring that. But the beginning or the end of a
    /// hold, and the fate of a restart that is half done, rest on all of them. So does a change that is entered in
    /// the timeline, if it `may_be_lag`.
    pub fn needs_live(&self, source: &SourceRef, group: &Group, decision: &Decision, may_be_lag: bool) -> bool {
        let found = &group.holder.marks;
        let rests_on_all = || found.pending.is_some() != self.marks.pending.is_some() || group.receipt().is_some();
        match self.action {
            Action::Restart(Method::RestartAt | Method::Evict | Method::Rerun)
            | Action::Skip
            | Action::BackToStable => true,
            Action::Rest | Action::Wait { .. } | Action::Hold(_) if may_be_lag => true,
            _ => self.marks != *found && (!decision.agrees_on(source) || rests_on_all()),
        }
    }
}

fn held_restart(schedule: &Schedule, hold: &Hold, change: &str) -> HeldRestart {
    let decision = schedule.decision;
    let hash = decision.pinning.approval.filter(|_| matches!(hold, Hold::RolledBack(_))).unwrap_or(decision.held_as);
    // An earlier leader may have known which keys changed, and new words alone are not worth a write.
    let change =
        schedule.held.filter(|held| held.hash == hash && !schedule.has_strays).map_or(change, |held| &held.change);
    HeldRestart {
        method: Some(if matches!(hold, Hold::RolledBack(_)) { Method::Rollout } else { schedule.method }),
        hash,
        hold: hold.kind(),
        since: schedule.since(),
        next_attempt: hold.until(),
        undated: decision.changed_undated_in_hold,
        change: change.to_owned(),
        reason: hold.to_string(),
    }
}
