//! Is a restart under way, and is the last one over?
//!
//! A restart is over once its old pods are gone. Writing that down each time would cost a request, so
//! it is usually read from the status. But a release, a scale-up or a failing pod looks like an
//! unfinished restart too. So the record gets `over` when one of those comes after a finished restart:
//! from the webhook, by [`ends_before_release`], or from the controller, by [`Completion`].

use jiff::{SignedDuration, Timestamp};

use super::referrers::Group;
use crate::model::{
    policy::Method,
    record::{HeldRestart, LastRestart, Outcome, Receipt},
    source::Checksum,
    time::{after, is_within},
    workload::{Progress, Status},
};

/// A `restartAt` that is this much later than restamp's last restart is somebody else's.
const OWN_RESTART_AT: SignedDuration = SignedDuration::from_mins(1);

/// A group's restart, by its phase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Restart {
    /// It is due, and a hold keeps it back.
    Held(HeldRestart),
    /// Some of its writes are made, and the record has yet to move.
    Starting(Receipt),
    /// The record has moved, and Kubernetes is replacing the pods.
    Rolling(LastRestart),
}

impl Restart {
    /// The newest restart that is not over. An earlier one may still be rolling behind it.
    pub fn of(group: &Group, now: Timestamp) -> Option<Self> {
        (group.receipt().map(Self::Starting))
            .or_else(|| group.holder.marks.held().map(Self::Held))
            .or_else(|| rolling(group, now).map(Self::Rolling))
    }
}

/// The last restart, unless it is over.
pub fn rolling(group: &Group, now: Timestamp) -> Option<LastRestart> {
    let record = group.record()?;
    let last = record.last.filter(|last| !last.over || record.evicting.is_some())?;
    let is_rolling = match progress(group, &last) {
        _ if record.evicting.is_some() || last.method == Some(Method::Evict) => true,
        Progress::Complete => false,
        // Past the deadline, a pod that is merely unready is not the restart's doing, unless that was seen to be stuck.
        Progress::Rolling => {
            is_within(last.at, group.holder.status().deadline, now)
                || has_pods_from_before(group, &last)
                || last.outcome.is_some()
        }
        Progress::AwaitingDeletion | Progress::AwaitingPromotion | Progress::Failed => true,
    };
    is_rolling.then_some(last)
}

/// Whether `last` is over by the time that somebody writes a new template.
pub fn ends_before_release(group: &Group, last: &LastRestart) -> bool {
    group.is_observed() && !has_pods_from_before(group, last) && !group.is_evicting()
}

/// How far `last` has got. A `restartAt` is not to blame for a release that is paused or aborted beside it.
pub fn progress(group: &Group, last: &LastRestart) -> Progress {
    if !is_beside_a_release(group, last) {
        return group.progress();
    }
    let is_done = |status: &Status| status.restarting.is_none() && status.ready >= status.replicas;
    let are_done = group.is_observed() && group.rollouts().all(|rollout| is_done(rollout.status()));
    if are_done { Progress::Complete } else { Progress::Rolling }
}

/// Whether `last` has reached every pod.
pub fn is_complete(group: &Group, last: &LastRestart) -> bool {
    group.is_rolled_out() || (is_beside_a_release(group, last) && progress(group, last) == Progress::Complete)
}

fn is_beside_a_release(group: &Group, last: &LastRestart) -> bool {
    let is_releasing =
        group.has_old_pods() || group.aborted().is_some() || group.progress() == Progress::AwaitingPromotion;
    last.method == Some(Method::RestartAt) && last.carries.is_empty() && is_releasing
}

/// How the status says that `last` has gone wrong, if it does.
pub fn failure(group: &Group, last: &LastRestart) -> Option<Outcome> {
    let outcome = if group.aborted().is_some() { Outcome::Aborted } else { Outcome::Failed };
    (progress(group, last) == Progress::Failed).then_some(outcome)
}

pub fn outcome_if_cut_short(group: &Group, last: &LastRestart) -> Outcome {
    failure(group, last).or(last.outcome).unwrap_or(Outcome::Superseded)
}

/// The restart that the controller has seen finish.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion(Option<Checksum>);

impl Completion {
    /// Takes in the group's status. Returns true if the restart with this id finished earlier, and the
    /// status now shows something that could be taken for it.
    pub fn observe(&mut self, group: &Group, last: Checksum) -> bool {
        let progress = group.progress();
        let looks_unfinished = progress > Progress::Rolling || group.has_old_pods();
        if group.is_rolled_out() {
            self.0 = Some(last);
        }
        looks_unfinished && self.0 == Some(last)
    }
}

fn has_pods_from_before(group: &Group, last: &LastRestart) -> bool {
    let is_its_own = |restart_at| restart_at < after(last.at, OWN_RESTART_AT);
    group.members().any(|member| member.status().has_old_pods || member.status().restarting.is_some_and(is_its_own))
}
