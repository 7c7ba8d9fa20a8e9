//! The stored state of a workload's restarts, and the one table that changes it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    eviction::Eviction,
    held::HeldRestart,
    state::{Due, Outcome, Restart, Start, Step},
    trial::{Before, NotUndone, Trouble},
};
use crate::model::{field, policy::Method, source::SourceRef};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarts {
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    next: Option<Due>,
    /// The sources that a restart is due for, where the digests that showed this have been lost.
    #[serde(
        default,
        rename = "dueFor",
        deserialize_with = "field::if_known",
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    due_for: BTreeSet<SourceRef>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    held: Option<HeldRestart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Restart>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A source that is not pinned has other data than restamp last saw.
    SourceChanged,
    BecameDue(Due),
    /// A restart is due for these sources, and the record is losing the digests that show it.
    DigestsLost(BTreeSet<SourceRef>),
    /// The release that a check was waiting for has finished.
    ReleaseFinished,
    /// No stray is left that an eviction does not have.
    Checked,
    Held(HeldRestart),
    HoldLifted,
    /// Every pod has the latest data, though restamp has not replaced it.
    NotNeeded,
    Began(Start),
    /// These pods are to go, as a part of the last restart.
    EvictionBegan(Eviction),
    /// What keeps the eviction from going on, if anything.
    EvictionBlocked(Option<String>),
    EvictionFinished,
    /// What the old pods show, where the status has said otherwise.
    WasFailing(bool),
    /// The last restart has gone wrong.
    Troubled(Outcome, Trouble),
    NotUndone(NotUndone),
    /// It is getting on again.
    Recovered,
    /// The last restart has reached every pod.
    Completed,
    /// A crash counts against it until then.
    Baking(Timestamp),
    Passed,
    /// Its old pods are gone, and what the status shows from now on is not its doing.
    Overtaken,
    /// What it has left undone is no longer needed.
    Abandoned,
}

impl Restarts {
    #[must_use]
    pub fn advance(self, event: Event, now: Timestamp) -> Self {
        use Step::{Ended, Evicting, Rolling};
        let Self { next, mut due_for, held, last } = self;
        let step = last.as_ref().map_or(Ended, |last| last.step.clone());
        let restart = || last.clone().unwrap_or_default();
        let with = |changed: Restart| last.is_some().then_some(changed);
        let moved = |step| with(Restart { step, ..restart() });
        let cleared = || restart().without_trouble();
        let is_failing = last.as_ref().is_some_and(Restart::has_failing_pods);

        let (next, held, last) = match (event, step) {
            (Event::BecameDue(due), _) => (next.max(Some(due)), held, last),
            (Event::DigestsLost(sources), _) => {
                due_for.extend(sources);
                (Some(Due::Restart), held, last)
            }
            (Event::ReleaseFinished, _) if next == Some(Due::CheckAfterRelease) => (Some(Due::Check), held, last),
            (Event::Checked, _) if next != Some(Due::Restart) => (None, held, last),
            (Event::Held(hold), _) => (next, Some(hold), last),
            (Event::HoldLifted, _) => (next, None, last),
            (Event::NotNeeded, _) => (None, None, last),

            (Event::Began(start), step) => {
                let step = match (start.method, step) {
                    (Method::Rerun, _) => Ended,
                    // A new revision for a pinned source may replace no pod, so the rotation has to go on.
                    (Method::Rollout, evicting @ Evicting(_)) => evicting,
                    _ => Rolling,
                };
                (None, None, Some(Restart { step, ..Restart::begin(last.as_ref(), start, now) }))
            }

            (Event::EvictionBegan(eviction), _) => {
                (next, None, with(Restart { step: Evicting(eviction), bakes_until: None, ..restart() }))
            }
            (Event::EvictionBlocked(why), Evicting(eviction)) => (next, held, moved(Evicting(eviction.blocked(why)))),
            (Event::EvictionFinished, Evicting(_)) => (next, held, moved(Rolling)),
            // Which pods are to go is worked out again: by the restart for that change or, if none comes, by a check.
            (Event::SourceChanged, Evicting(_)) => (next.max(Some(Due::Check)), held, moved(Rolling)),

            (Event::Completed | Event::Overtaken, Rolling) if is_failing => (next, held, moved(Ended)),
            (Event::Completed, Rolling) => (next, held, with(Restart { step: Ended, ..cleared() })),
            (Event::Overtaken, Rolling) => (next, held, with(Restart { step: Ended, trouble: None, ..restart() })),
            (Event::Abandoned, Rolling | Evicting(_)) => {
                let outcome = restart().outcome.or(Some(Outcome::Superseded));
                (next, held, with(Restart { step: Ended, outcome, before: None, ..cleared() }))
            }

            (Event::WasFailing(failing), _) => {
                let before = restart().before.map(|before| Before { failing, ..before });
                (next, held, with(Restart { before, ..restart() }))
            }
            (Event::Troubled(outcome, trouble), _) => {
                (next, held, with(Restart { outcome: Some(outcome), trouble: Some(trouble), ..restart() }))
            }
            (Event::NotUndone(why), _) => {
                let trouble = restart().trouble.map(|trouble| Trouble { not_undone: Some(why), ..trouble });
                (next, held, with(Restart { trouble, ..restart() }))
            }
            // The pods may only have been replaced, and be about to fail again. So they bake anew.
            (Event::Recovered, _) => (next, held, with(Restart { bakes_until: None, ..cleared() })),
            (Event::Baking(until), Ended) if restart().awaits_its_bake() => {
                (next, held, with(Restart { bakes_until: Some(until), ..restart() }))
            }
            (Event::Passed, Ended) if !is_failing => {
                (next, held, with(Restart { before: None, bakes_until: None, ..restart() }))
            }
            _ => (next, held, last),
        };
        Self { next, due_for: if next == Some(Due::Restart) { due_for } else { BTreeSet::new() }, held, last }
    }

    pub fn due_for(&self) -> &BTreeSet<SourceRef> {
        &self.due_for
    }

    pub fn next(&self) -> Option<Due> {
        self.next
    }

    pub fn held(&self) -> Option<&HeldRestart> {
        self.held.as_ref()
    }

    pub fn last(&self) -> Option<&Restart> {
        self.last.as_ref()
    }

    pub fn has_failing_pods(&self) -> bool {
        self.last().is_some_and(Restart::has_failing_pods)
    }

    pub fn is_restart_due(&self) -> bool {
        self.next == Some(Due::Restart)
    }

    pub fn is_check_due(&self) -> bool {
        matches!(self.next, Some(Due::Check | Due::CheckAfterRelease))
    }

    pub fn eviction(&self) -> Option<&Eviction> {
        match &self.last.as_ref()?.step {
            Step::Evicting(eviction) => Some(eviction),
            Step::Rolling | Step::Ended => None,
        }
    }
}
