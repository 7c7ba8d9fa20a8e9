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
    time::next_whole_second,
};

pub fn effects(group: &Group, decision: &Decision, now: Timestamp) -> Vec<Effect> {
    let receipt = Some(Receipt::new(&group.holder.marks, decision.hash).to_string());
    // Argo Rollouts spares the pods that were created in the second of `restartAt`.
    let restart_at = Some(next_whole_second(now).to_string());

    let (mut effects, mut holder) = (Vec::new(), group.holder.clone());
    for rollout in group.rollouts().filter(|rollout| rollout.marks.replacing != receipt) {
        let marks = Marks { restart_at: restart_at.clone(), replacing: receipt.clone(), ..rollout.marks.clone() };
        if rollout.id() == group.id() {
            holder = Arc::new(rollout.with_marks(marks.clone()));
        }
        effects.extend(Effect::mark(rollout, marks));
    }
    let marks = Marks { rollouts: group.referrer_list(), replacing: None, ..holder.marks.clone() };
    effects.extend(Effect::mark(&holder, decision.marks_for_same_template(&marks, Method::RestartAt, now)));
    effects
}
