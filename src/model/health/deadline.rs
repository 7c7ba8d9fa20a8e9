//! When a rollout that has not finished has had its time.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    group::{Group, progress},
    policy::Method,
    restart::{Outcome, Restart, Step},
    time::after,
    workload::Progress,
};

/// Just after a new template, a status may still tell of the failure before it.
const LINGERING: SignedDuration = SignedDuration::from_secs(2);

/// What becomes of `last` if it gets no further, and when. It last got on when it `moved`, and its status has called it
/// failed since `gave_up`.
pub fn deadline(group: &Group, last: &Restart, moved: Timestamp, gave_up: Timestamp) -> Option<(Outcome, Timestamp)> {
    let (status, stuck) = (group.holder.status(), (Outcome::Stuck, after(moved, group.deadline())));
    let cannot_fail = last.method == Some(Method::RestartAt) || (status.never_fails && !status.undated);
    match (&last.step, progress::failure(group, last)) {
        (Step::Ended, _) => None,
        (Step::Evicting(_), _) => Some(stuck),
        (Step::Rolling, Some(Outcome::Failed)) => Some((Outcome::Failed, after(gave_up, LINGERING))),
        (Step::Rolling, Some(outcome)) => Some((outcome, Timestamp::MIN)),
        (Step::Rolling, None) => (cannot_fail && progress::of(group, last) == Progress::Rolling).then_some(stuck),
    }
}
