//! A reading of a group's sources, and what it means.

use jiff::Timestamp;

use super::{context::VisitState, rounds::Checkup};
use crate::model::{
    decide::{Decision, Fetched, Reading},
    group::Group,
    policy::{Method, Policy},
    report::{Suspicion, change},
    restart::HeldFor,
    source::SourceRef,
    workload::Pod,
};

#[derive(Debug)]
pub(super) struct Assessment {
    pub fetched: Box<[Fetched]>,
    pub reading: Reading,
    pub decision: Decision,
    /// What happened to the sources, in words.
    pub change: String,
    pub held_for: HeldFor,
    /// The leader has seen a change that the record does not have.
    pub has_unsaved_histories: bool,
    pub strays: Strays,
    pub suspicions: Vec<Suspicion>,
    pub checkup: Option<Checkup>,
    /// When to come back, whatever the plan.
    pub look_again: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Strays {
    pub pods: Vec<Pod>,
    /// How they get replaced, and what they have started on, in words. `None` if there are none.
    pub method: Option<Method>,
    pub change: Option<String>,
    /// Their own controller would wait for good for one of them to get ready.
    pub block_their_rollout: bool,
}

impl Assessment {
    /// Of the sources that the visit has read, before any look at the pods. `None` for a record of a newer version.
    pub fn of(group: &Group, policy: &Policy, state: &VisitState) -> Option<Box<Self>> {
        let (fetched, baseline) = (state.facts.sources.as_deref()?, &state.memory.baseline);
        let (reading, watched) = (Reading::new(group, policy, fetched), state.memory.watched(group.record()));
        let decision = Decision::new(group, policy, &reading, &state.context.key, watched.as_ref(), state.now).ok()?;
        Some(Box::new(Self {
            fetched: fetched.into(),
            change: change::found_by(&decision, &reading, baseline),
            held_for: change::held_for(&decision, &reading, baseline),
            has_unsaved_histories: watched.is_some_and(|it| !it.unsaved.is_empty()),
            reading,
            decision,
            strays: Strays::default(),
            suspicions: Vec::new(),
            checkup: None,
            look_again: None,
        }))
    }

    /// Whether a new leader would find from the sources alone all that this one has seen of their changes. It would if
    /// there has been only one, and that has left its time.
    pub fn can_be_found_again(&self) -> bool {
        let is_shown = |source: &SourceRef| {
            let changed = self.decision.running.sources.get(source).and_then(|entry| entry.history.last_change());
            !self.has_unsaved_histories && changed == self.reading.found(source).map(|found| found.written)
        };
        self.decision.just_changed.iter().all(is_shown)
    }

    /// Whether what looks like a change may be a watch that is behind the record. It is not if it is the first since
    /// the record was written, and has a later version than that saw.
    pub fn may_be_outdated(&self, source: &SourceRef) -> bool {
        let entry = self.decision.recorded.sources.get(source).filter(|entry| !entry.has_pending_change());
        let witness = entry.and_then(|entry| entry.witness).filter(|_| !self.has_unsaved_histories);
        let is_newer =
            witness.zip(self.reading.found(source)).is_some_and(|(witness, found)| witness.is_older_than(found));
        self.decision.just_changed.contains(source) && !is_newer
    }
}
