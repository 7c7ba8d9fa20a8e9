//! A Rollout's `spec.restartAt`: Argo Rollouts replaces the pods, with no new revision.
//!
//! Each Rollout gets its `restartAt` together with a receipt, and the record moves last. After a crash,
//! a Rollout that has the receipt is skipped. A later visit clears the receipts of referrers.

use std::sync::Arc;

use jiff::Timestamp;

use super::effect::Effect;
use crate::model::{
    decide::Decision,
    group::Group,
    policy::Method,
    record::{Marks, Receipt},
    time::{by_server_clock, next_whole_second},
};

/// `server_time` is the API server's clock, cut off at the second.
pub fn effects(group: &Group, decision: &Decision, server_time: Option<Timestamp>, now: Timestamp) -> Vec<Effect> {
    let mut holder = group.holder.clone();
    let receipt = group.receipt_for(decision.hash).unwrap_or_else(|| Receipt::new(&holder.marks, decision.hash));
    let replacing = Some(receipt.to_string());
    // The API server's clock dates the pods. If ours is ahead of it the restart waits, and if ours is
    // behind, the newest pods are spared.
    let present = by_server_clock(server_time, now);
    // Argo Rollouts spares the pods that were created in the second of `restartAt`.
    let restart_at = Some(next_whole_second(present).to_string());

    let mut effects = Vec::new();
    for rollout in group.rollouts().filter(|rollout| rollout.marks.replacing != replacing) {
        let marks = Marks { restart_at: restart_at.clone(), replacing: replacing.clone(), ..rollout.marks.clone() };
        if rollout.id() == holder.id() {
            holder = Arc::new(rollout.with_marks(marks.clone()));
        }
        effects.extend(Effect::mark(rollout, marks));
    }
    let marks = Marks { rollouts: group.referrer_list(), replacing: None, ..holder.marks.clone() };
    effects.extend(Effect::mark(&holder, decision.marks_for_same_template(group, &marks, Method::RestartAt, now)));
    effects
}
