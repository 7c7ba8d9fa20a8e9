//! What to do about a followed group, once its sources are read.

use jiff::Timestamp;

use super::context::VisitState;
use crate::model::{
    decide::{Basis, Decision, Fetched, Reading},
    group::{Group, Restart},
    policy::{Method, Policy},
    record::{HeldRestart, Marks, Receipt},
    report::change,
    schedule::{Hold, Schedule, Timing},
    source::SourceRef,
};

/// A reading, and what it means.
#[derive(Debug)]
pub(super) struct Assessment {
    pub fetched: Box<[Fetched]>,
    pub reading: Reading,
    pub decision: Decision,
    /// What happened to the sources, in words.
    pub change: String,
}

impl Assessment {
    /// Of the sources that the visit has read. `None` for a record of a newer version.
    pub fn of(group: &Group, policy: &Policy, state: &VisitState) -> Option<Box<Self>> {
        let fetched = state.facts.sources.as_deref()?;
        let reading = Reading::new(group, policy, fetched);
        let decision = Decision::new(&group.holder, policy, &reading, &state.context.key).ok()?;
        let change = change::found_by(&decision, &reading, &state.memory.baseline);
        Some(Self { fetched: fetched.into(), reading, decision, change }.into())
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    /// The marks that the holder is to have, before any restart.
    pub marks: Marks,
    pub action: Action,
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
}

impl Plan {
    pub fn new(schedule: &Schedule, change: &str) -> Self {
        let Schedule { group, policy, decision, now, .. } = *schedule;
        let found = &group.holder.marks;
        let replacing = Receipt::on(found, found).map(|receipt| receipt.to_string());
        let marks = Marks { rollouts: group.referrer_list(), workload_ref: None, replacing, ..found.clone() };
        let mut record = decision.rebased.clone();
        record.held = schedule.held.cloned();

        if let Some(Restart::Starting(receipt)) = Restart::of(group, now) {
            // Pods may be restarting already, so this is finished whatever the holds or the policy say now.
            if receipt.hash == decision.hash {
                let method = if group.id().kind.is_batch() { Method::Rerun } else { Method::RestartAt };
                return Self { marks, action: Action::Restart(method) };
            }
            // They were restarted onto data that is gone again, so neither hash describes them.
            record.owed = true;
            if !decision.is_stored(&record) {
                return Self { marks: marks.with_record(&record), action: Action::Wait { until: now } };
            }
        }

        let action = match schedule.timing() {
            // The restart moves the record itself.
            Timing::Now if decision.basis == Basis::Record => {
                return Self { marks, action: Action::Restart(policy.method) };
            }
            // It needs a record to move, so that is written first.
            Timing::Now => Action::Wait { until: now },
            Timing::NotNeeded => return Self { marks: decision.marks_for_fresh_pods(&marks), action: Action::Skip },
            Timing::Settling { until } => Action::Wait { until },
            Timing::NotDue => {
                record.held = None;
                Action::Rest
            }
            Timing::Held(hold) => {
                record.held = Some(held_restart(schedule, &hold, change));
                Action::Hold(hold)
            }
        };
        let mut marks = marks.with_record(&record);
        // A later release may have stored fields that this one does not know, and they stay.
        if decision.is_stored(&record) {
            marks.record.clone_from(&found.record);
        }
        Self { marks, action }
    }

    /// The watches run apart, so the cached sources may be older than the workload, and whatever is written
    /// must rest on a live reading. A bump need not, since the webhook takes its own. Nor need a source that
    /// agrees with the record: if it has changed, the watch will bring that. But the beginning or the end of a
    /// hold, and the fate of a restart that is half done, rest on all of them.
    pub fn needs_live(&self, source: &SourceRef, group: &Group, decision: &Decision) -> bool {
        let found = &group.holder.marks;
        let rests_on_all = || found.pending.is_some() != self.marks.pending.is_some() || group.receipt().is_some();
        match self.action {
            Action::Restart(Method::RestartAt | Method::Rerun) | Action::Skip => true,
            _ => self.marks != *found && (!decision.agrees_on(source) || rests_on_all()),
        }
    }
}

fn held_restart(schedule: &Schedule, hold: &Hold, change: &str) -> HeldRestart {
    let hash = schedule.decision.hash;
    // An earlier leader may have known which keys changed, and new words alone are not worth a write.
    let change = schedule.held.filter(|held| held.hash == hash).map_or(change, |held| &held.change);
    HeldRestart {
        method: Some(schedule.policy.method),
        hash,
        hold: hold.kind(),
        since: schedule.since(),
        next_attempt: hold.until(),
        undated: schedule.decision.changed_undated_in_hold,
        change: change.to_owned(),
        reason: hold.to_string(),
    }
}
