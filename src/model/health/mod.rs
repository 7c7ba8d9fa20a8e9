//! Did the restart go well?
//!
//! [`health`] is the one answer, for every kind and every method. It runs the checks below on a [`Trial`], and the
//! first that has something to say decides. Pods that fail are the config's fault unless there is an excuse.

mod deadline;
mod excuses;
mod failing;
mod stall;
mod trial;

use jiff::Timestamp;

pub use self::{deadline::deadline, excuses::were_crashing_before, stall::lacks_only_room, trial::Trial};
use crate::model::restart::{Excuse, Outcome, Trouble};

const CHECKS: [fn(&Trial) -> Option<Health>; 5] = [
    the_canary_was_aborted,
    failing::a_known_failure_goes_on,
    failing::half_of_the_new_pods_fail,
    stall::the_rollout_has_stopped,
    the_bake_has_ended,
];

/// A time is when the answer may change with no change to any pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// Nothing is wrong so far.
    Undecided(Option<Timestamp>),
    Passed,
    /// The config is to blame. The text says which pods fail, and how.
    Failed(Outcome, String),
    Inconclusive(Outcome, String, Excuse),
    /// The verdict in the record stands.
    StillFailing(Option<Timestamp>),
}

pub fn health(trial: &Trial) -> Health {
    CHECKS.iter().find_map(|check| check(trial)).unwrap_or(Health::Undecided(None))
}

impl Health {
    /// As the record stores it.
    pub fn trouble(self) -> Option<(Outcome, Trouble)> {
        let (outcome, what, excuse) = match self {
            Self::Failed(outcome, what) => (outcome, what, None),
            Self::Inconclusive(outcome, what, excuse) => (outcome, what, Some(excuse)),
            Self::Undecided(_) | Self::Passed | Self::StillFailing(_) => return None,
        };
        Some((outcome, Trouble { what, excuse, not_undone: None }))
    }
}

fn the_canary_was_aborted(trial: &Trial) -> Option<Health> {
    (trial.overdue == Some(Outcome::Aborted)).then(|| Health::Failed(Outcome::Aborted, String::new()))
}

fn the_bake_has_ended(trial: &Trial) -> Option<Health> {
    trial.last.bakes_until.filter(|until| *until <= trial.now).map(|_| Health::Passed)
}
