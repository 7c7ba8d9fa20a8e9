//! Where a workload stands, as far as its own record and status tell. A standing checks that against more.

use jiff::Timestamp;

use crate::model::{
    group::{Group, progress},
    policy::Method,
    record::History,
    restart::{Outcome, Restart, State},
};

impl State {
    /// The state and, if pods run on old config, since when. The metrics and the command line both start from this.
    pub fn of(group: &Group, now: Timestamp) -> (Self, Option<Timestamp>) {
        let Some(record) = group.record() else { return (Self::Unrecorded, None) };
        let restarts = &record.restarts;
        let (held, last) = (restarts.held(), restarts.last());
        let histories = || record.sources.values().map(|entry| &entry.history);
        let changed = histories().filter(|history| history.has_changed()).filter_map(History::last_change).min();
        // Pods that were replaced in place have stayed in their revision, so a canary of pinned config goes on.
        let has_passed_a_canary =
            last.is_some_and(|last| last.is_in_place() && !last.pinned.is_empty()) && group.has_old_pods();

        if group.receipt().is_some() {
            (Self::Rolling, held.map(|held| held.since))
        } else if let Some(held) = held {
            (Self::of_hold(held.hold), Some(held.since))
        } else if let Some(failed) = last.filter(|last| last.has_failing_pods()) {
            (Self::Failed, Some(failed.at))
        } else if let Some(active) = progress::active(group, now) {
            (Self::of_last_restart(group, now), Some(active.at))
        } else if record.rolled_back.is_some() && group.aborted().is_none() {
            (Self::Held, last.map(|last| last.at))
        } else if record.has_pending_change() || restarts.is_restart_due() {
            (Self::Settling, changed)
        } else if restarts.is_check_due() {
            (Self::MayBeStale, changed)
        } else if let Some((_, until)) = histories().find_map(|history| history.doubts().next()) {
            (Self::MayBeStale, until.or(changed))
        } else if has_passed_a_canary {
            (Self::of_progress(group.progress()), last.map(|last| last.at))
        } else {
            (Self::Current, None)
        }
    }

    /// That of its last restart, whatever is held behind it.
    pub fn of_last_restart(group: &Group, now: Timestamp) -> Self {
        match progress::active(group, now) {
            _ if group.last_restart().is_some_and(Restart::has_failing_pods) => Self::Failed,
            None => Self::Current,
            Some(last) if last.outcome == Some(Outcome::Stuck) => Self::Stuck,
            Some(last) if last.method == Some(Method::Evict) || group.is_evicting() => Self::Rolling,
            Some(last) => Self::of_progress(progress::of(group, &last)),
        }
    }
}
