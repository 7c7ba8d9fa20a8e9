//! Have the pods started on today's data already, whoever started them?
//!
//! Nothing says what a pod has read, so this goes by when it was created. Every time here is the API
//! server's, to the second, and whatever is in doubt counts as stale.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    decision::{Basis, Decision},
    reading::Reading,
};
use crate::model::{
    annotation::STAMP,
    group::Group,
    json::Lenient,
    policy::Method,
    time::next_whole_second,
    workload::{Progress, Written},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    Stale,
    /// Somebody else's restart will replace all that are stale.
    BeingReplaced,
    Fresh,
}

/// A count of a group's pods. It keeps none of them.
#[derive(Clone, Debug)]
pub struct Census {
    /// A pod that was created at this time or later has read today's data.
    fresh_from: Timestamp,
    /// The hold came with the workload, so its first pods will be fresh too.
    is_copy: bool,
    stamp: Option<String>,
    fresh: i64,
    stale: i64,
    has_other_stamps: bool,
}

impl Census {
    /// An empty one. `None` if there is no telling since when the sources have been as they are.
    pub fn begin(group: &Group, reading: &Reading, decision: &Decision) -> Option<Self> {
        let (holder, is_comparable) = (&group.holder, decision.basis == Basis::Record);
        // A hold on this very config shows that the config was there when the hold was written.
        let is_for_today = holder.marks.held().is_some_and(|held| held.hash == decision.hash || !is_comparable);
        let held = holder.workload.pending_written.filter(|_| is_for_today);
        let is_dated = !decision.has_undated_change && !decision.rebased.owed;
        let written = reading.0.values().filter_map(|is| Some(is.found.as_ref()?.written)).max().unwrap_or_default();
        let fresh_from = match held {
            // A restore writes the sources and the workload within one second.
            Some(Written::Elsewhere) => written.max(holder.workload.created),
            _ if is_dated => next_whole_second(written),
            Some(Written::At(held)) => next_whole_second(written.max(held)),
            None => return None,
        };
        let (is_copy, stamp) = (held == Some(Written::Elsewhere), holder.marks.stamp.clone());
        (!group.id().kind.is_batch() && decision.missing.is_empty()).then_some(Self {
            fresh_from,
            is_copy,
            stamp,
            fresh: 0,
            stale: 0,
            has_other_stamps: false,
        })
    }

    /// Takes the metadata of a pod that has not finished.
    pub fn add(&mut self, pod: &Value) {
        if pod.at("metadata.deletionTimestamp").is_null() {
            *(if pod.created() >= Some(self.fresh_from) { &mut self.fresh } else { &mut self.stale }) += 1;
            self.has_other_stamps |= pod.annotation(STAMP) != self.stamp.as_deref();
        }
    }

    pub fn verdict(&self, group: &Group, method: Method) -> Pods {
        if self.stale == 0 && (self.fresh > 0 || self.is_copy) {
            Pods::Fresh
        } else if self.is_restarting_in_place(group) || (method == Method::Rollout && self.is_rolling_out(group)) {
            Pods::BeingReplaced
        } else {
            Pods::Stale
        }
    }

    fn is_restarting_in_place(&self, group: &Group) -> bool {
        let covers_all = |restart_at| restart_at >= self.fresh_from;
        let (mut rollouts, holder) = (group.rollouts().peekable(), &group.holder);
        rollouts.peek().is_some()
            && rollouts.all(|rollout| rollout.status().restarting.is_some_and(covers_all))
            && (group.referrers.is_empty() || holder.status().replicas == 0)
    }

    /// A rollout that did not move the stamp is not restamp's. This only decides whether to wait for it:
    /// when it ends, the pods are counted again.
    fn is_rolling_out(&self, group: &Group) -> bool {
        let updated: i64 = group.members().map(|member| member.status().updated).sum();
        matches!(group.progress(), Progress::Rolling | Progress::AwaitingPromotion)
            && group.members().any(|member| member.status().has_old_pods)
            && !self.has_other_stamps
            && (1..=self.fresh).contains(&updated)
    }
}
