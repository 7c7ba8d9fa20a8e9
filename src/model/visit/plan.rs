//! What to do about a followed group, once its sources are read.

use jiff::Timestamp;

use crate::model::{
    decide::{Basis, Decision, Fetched, Reading},
    group::{Member, Restart},
    policy::Method,
    record::{HeldRestart, Marks, Receipt},
    schedule::{Hold, Schedule, Timing},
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

#[derive(Debug)]
pub(super) struct Plan {
    /// The marks that the holder is to have, before any restart.
    pub marks: Marks,
    pub action: Action,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Rest,
    Wait { until: Timestamp },
    Hold(Hold),
    Restart(Method),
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

    /// The watches run apart, so the cached sources may be older than the workload. Whatever is
    /// written must rest on a live reading. A bump need not, since the webhook takes its own.
    pub fn needs_live_reading(&self, holder: &Member) -> bool {
        self.marks != holder.marks || matches!(self.action, Action::Restart(method) if method != Method::Rollout)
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
        change: change.to_owned(),
        reason: hold.to_string(),
    }
}
