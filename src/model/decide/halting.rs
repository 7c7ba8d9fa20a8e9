//! How a halt gets into the record. From there on it is a rejection like any other.

use super::{case::Case, compare::Comparison};
use crate::model::{
    record::{Halt, HaltOrder, Marks, Rejected, Rejecter, RolledBack},
    restart::HoldKind,
    source::SourceRef,
};

/// A value for the trigger field that halts each source at this resource version. A bump is conditional on that field,
/// so no rollout begins after it is written.
pub fn halt_request<'a>(sources: impl IntoIterator<Item = (&'a SourceRef, u64)>) -> String {
    sources.into_iter().fold("halt".to_owned(), |request, (source, version)| format!("{request} {source}={version}"))
}

/// What the [`halt_request`] in these marks asks for, if they have one.
pub fn requested_halts(marks: &Marks) -> impl Iterator<Item = (SourceRef, u64)> {
    let request = marks.requested.as_deref().and_then(|it| it.strip_prefix("halt "));
    let items = request.into_iter().flat_map(str::split_whitespace).filter_map(|item| item.split_once('='));
    items.filter_map(|(source, version)| Some((source.parse().ok()?, version.parse().ok()?)))
}

impl Case<'_> {
    /// What a person has asked for, and what the leader has found.
    pub(super) fn halt_orders(self, comparison: &Comparison) -> Vec<HaltOrder> {
        let Self { group, recorded, key, .. } = self;
        let stage = recorded.restarts.held().and_then(|held| held.stage);
        let order = |source, version, halt| HaltOrder { source, version, halt: Some(halt) };
        let requested =
            requested_halts(&group.holder.marks).map(|(source, version)| order(source, version, Halt::by_hand(stage)));

        // A hold that says so stands, though nothing else in the record does.

        let is_held = recorded
            .restarts
            .held()
            .is_some_and(|held| held.hold == HoldKind::Halted && held.hash == comparison.hash(key));
        let held = comparison.changed.iter().filter(|_| is_held && recorded.rolled_back.is_none());
        let held = held.map(|source| order(source.clone(), self.reading.version(source), Halt::after(&[], stage)));
        group.halt_orders().iter().cloned().chain(requested).chain(held).collect()
    }

    pub(super) fn obey(self, order: HaltOrder, comparison: &Comparison, rolled_back: &mut RolledBack) {
        let HaltOrder { source, version, halt } = order;
        let Some(observed) = self.reading.0.get(&source).filter(|_| self.reading.version(&source) == version) else {
            return;
        };
        let standing = rolled_back.rejected.get(&source).filter(|it| self.is_today(&source, it));
        let is_due = comparison.changed.contains(&source) || self.recorded.restarts.due_for().contains(&source);
        match (halt, standing) {
            (Some(halt), None) if is_due => {
                let keys = observed.followed.keys.clone();
                let digest = self.digest(&source, observed.found.as_deref(), &keys);
                rolled_back.undo = self.group.holder.workload.version;
                rolled_back
                    .rejected
                    .insert(source, Rejected { by: Rejecter::Halt(halt), ..Rejected::new(digest, keys) });
            }
            (None, Some(rejected)) if rejected.halt().is_some() => drop(rolled_back.rejected.remove(&source)),
            _ => {}
        }
    }
}
