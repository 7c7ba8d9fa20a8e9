//! What a group's status says of its last restart.

use jiff::{SignedDuration, Timestamp};

use super::referrers::Group;
use crate::model::{
    policy::Method,
    restart::{Outcome, Restart, Step},
    time::{after, is_within},
    workload::{Progress, Status},
};

/// A `restartAt` that is this much later than restamp's last restart is somebody else's.
const OWN_RESTART_AT: SignedDuration = SignedDuration::from_mins(1);
/// Whoever has lived with a failure for longer may have reasons, and must not be surprised by an undo.
pub const OLD_FAILURE: SignedDuration = SignedDuration::from_hours(1);

/// The last restart, while it is under way. The status shows its end before the controller has stored that, and
/// also while no controller runs.
pub fn active(group: &Group, now: Timestamp) -> Option<Restart> {
    let last = group.last_restart()?.clone();
    let is_active = match (&last.step, of(group, &last)) {
        (Step::Ended, _) => false,
        (Step::Evicting(_), _) => true,
        // A further change has interrupted the eviction, and no status tells which pods were left.
        _ if last.method == Some(Method::Evict) => true,
        (_, Progress::Complete) => false,
        // Past the deadline, a pod that is merely unready is not the restart's doing, unless that was seen to be stuck.
        (_, Progress::Rolling) => {
            is_within(last.at, group.holder.status().deadline, now)
                || has_pods_from_before(group, &last)
                || may_never_have_finished(group, &last, now)
                || last.outcome.is_some()
        }
        (_, Progress::AwaitingDeletion | Progress::AwaitingPromotion | Progress::Failed) => true,
    };
    is_active.then_some(last)
}

/// How far `last` has got. A `restartAt` is not to blame for a release that is paused or aborted beside it.
pub fn of(group: &Group, last: &Restart) -> Progress {
    if !is_beside_a_release(group, last) {
        return group.progress();
    }
    let is_done = |status: &Status| status.restarting.is_none() && status.ready >= status.replicas;
    let are_done = group.is_observed() && group.rollouts().all(|rollout| is_done(rollout.status()));
    if are_done { Progress::Complete } else { Progress::Rolling }
}

/// Whether `last` has reached every pod.
pub fn is_complete(group: &Group, last: &Restart) -> bool {
    group.is_rolled_out() || (is_beside_a_release(group, last) && of(group, last) == Progress::Complete)
}

/// When `last` is taken to have ended, if nobody saw that. Too late a time would blame it for crashes after its bake.
pub fn ended_by(group: &Group, last: &Restart, now: Timestamp) -> Timestamp {
    after(last.at, group.deadline()).min(now)
}

/// Whether the pods from before `last` are gone, though their replacements may not be ready.
pub fn has_replaced_all(group: &Group, last: &Restart) -> bool {
    group.is_observed() && !has_pods_from_before(group, last)
}

/// How the status says that `last` has gone wrong, if it does.
pub fn failure(group: &Group, last: &Restart) -> Option<Outcome> {
    let outcome = if group.aborted().is_some() { Outcome::Aborted } else { Outcome::Failed };
    (of(group, last) == Progress::Failed).then_some(outcome)
}

/// Whether every pod has had the template's snapshots. A release or a rotation may be under way all the same.
pub fn have_pins_rolled_out(group: &Group, now: Timestamp) -> bool {
    let Some((record, last)) = group.record().and_then(|it| Some((it, it.restarts.last()?))) else { return true };
    // Pods that are replaced in place stay in their revision, so a canary goes on beyond that restart.
    if last.is_in_place() {
        return last.pinned.is_empty() || !group.has_old_pods();
    }
    active(group, now).is_none() || !last.sources().any(|source| record.is_pinned(source))
}

/// What becomes of the restart that is under way, if another begins now.
pub fn outcome_if_cut_short(group: &Group, now: Timestamp) -> Option<Outcome> {
    active(group, now).map(|last| failure(group, &last).or(last.outcome).unwrap_or(Outcome::Superseded))
}

fn is_beside_a_release(group: &Group, last: &Restart) -> bool {
    let is_releasing =
        group.has_old_pods() || group.aborted().is_some() || group.progress() == Progress::AwaitingPromotion;
    last.method == Some(Method::RestartAt) && last.carries.is_empty() && is_releasing
}

fn has_pods_from_before(group: &Group, last: &Restart) -> bool {
    let is_its_own = |restart_at| restart_at < after(last.at, OWN_RESTART_AT);
    group.members().any(|member| member.status().has_old_pods || member.status().restarting.is_some_and(is_its_own))
}

/// Every pod is new, and the last of them may never have started. Only a StatefulSet's status says whether it has.
fn may_never_have_finished(group: &Group, last: &Restart, now: Timestamp) -> bool {
    // Without `before` an earlier release began it, which may have left its end unwritten long ago.
    let is_all_down = last.before.is_some() && group.has_no_ready_pod() && group.unavailable() > 0;
    // After so long it more likely finished unwatched, and its config must not be blamed for what came later.
    let is_recent = is_within(last.at, group.holder.status().deadline.saturating_add(OLD_FAILURE), now);
    group.holder.status().is_unproven || (is_all_down && is_recent)
}
