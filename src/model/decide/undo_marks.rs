//! The marks for a template that goes back, whoever takes it there.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    decision::Decision,
    marks::{may_be_blocked, standing},
    reading::Reading,
    undo::Back,
};
use crate::model::{
    group::{Group, Member},
    policy::Method,
    record::{Good, Marks, Record},
    restart::{Due, Event, Start},
    source::SourceRef,
    time::whole_second,
    workload::Revision,
};

impl Decision {
    /// The holder's marks for a template that has gone `back`, by a write or past the webhook. Its pins stay.
    pub fn marks_for_undo(&self, group: &Group, back: Option<Back>, now: Timestamp) -> Marks {
        self.undone(group, back, self.running.clone(), None, now)
    }

    /// The same for an automatic undo of `failure`. `stable` are the Rollout's stable revisions, if it is in a canary.
    pub fn marks_for_automatic_undo(&self, group: &Group, stable: &[Revision], failure: &str, now: Timestamp) -> Marks {
        let (mut record, holder) = (self.running.clone(), &group.holder);
        record.rolled_back.iter_mut().for_each(|it| it.failure = Some(failure.to_owned()));
        if !record.good.as_ref().is_some_and(|good| good.is_in(&record.sources)) {
            record.good = Some(Good::of(&record.key, &record.sources, holder.workload.images, whole_second(now)));
        }
        // With any other stamp than its stable revision has, Argo Rollouts would begin a canary of the good config.
        let stable = stable.iter().find(|revision| revision.pins() == holder.marks.pins.read());
        let stamp = stable.map(|it| Marks { stamp: it.stamp().map(str::to_owned), ..holder.marks.clone() });
        match stamp.filter(|_| !record.has_unpinned_change()) {
            Some(marks) => {
                self.undone(&group.with_holder(holder.with_marks(marks).into()), None, record, Some(failure), now)
            }
            None => self.undone(group, Some(Back::ToGood), record, Some(failure), now),
        }
    }

    fn undone(
        &self,
        group: &Group,
        back: Option<Back>,
        mut record: Record,
        failure: Option<&str>,
        now: Timestamp,
    ) -> Marks {
        let (marks, rejection) = (&group.holder.marks, &self.pinning.rejection);
        let stamp = if back == Some(Back::ToGood) {
            record.alias.clone_from(&self.recorded.alias);
            record.stamp_for(record.hash(&self.key))
        } else {
            marks.stamp.clone()
        };
        // Only pinned config goes back, so new pods do not get all that this stamp stood for.
        if record.alias != self.recorded.alias {
            record.retire_stamps();
        }
        // Whoever goes back beyond the last good config has undone that too.
        if let Some(Back::ToRevision(created)) = back
            && !rejection.undone.is_empty()
            && !self.pinning.served.is_empty()
            && group.good().is_some_and(|good| created < good.replaced && !good.is_in(&record.sources))
        {
            record.good = Some(Good::of(&record.key, &record.sources, group.holder.workload.images, created));
        }
        // The undone rollout may also have carried a change to a source that is not pinned. Pods of the restored
        // revision never got that, so they still need a restart. If it is rejected, that restart is held.
        let may_have_strays = record.has_unpinned_change()
            || (!rejection.undone.is_empty() && failure.is_none() && may_be_blocked(group));
        let is_held = rejection.sources.keys().any(|source| !record.is_pinned(source));
        let due = is_held.then_some(Due::Restart).or(may_have_strays.then_some(Due::Check));
        let began = (!rejection.undone.is_empty()).then(|| Start {
            cause: rejection.undone.clone(),
            pinned: rejection.undone.iter().filter(|source| record.is_pinned(source)).cloned().collect(),
            approval: None,
            undo: true,
            undoes: failure.map(str::to_owned),
            before: standing(group, record.pins(), group.holder.workload.images),
            readmits: BTreeMap::new(),
            ..self.start(group, Method::Rollout, &record, now)
        });
        // What was due or held before the undo still is.
        let (next, held) = (record.restarts.next().max(due), record.restarts.held().cloned());
        let events = [began.map(Event::Began), next.map(Event::BecameDue), held.map(Event::Held)];
        self.with_stamp(marks, stamp, record.advanced(events.into_iter().flatten(), now))
    }

    /// Whether a write that only happens to have a retained revision's template is better taken as a release: it comes
    /// with new config, or gets that revision's stamp and pins in any case. The template has those already.
    pub(super) fn is_a_release_after_all(&self, group: &Group, reading: &Reading) -> bool {
        let is_new = |source: &SourceRef| match self.running.sources.get(source) {
            Some(entry) if entry.snapshot.is_some() => self.differs_on(source),
            entry => entry.is_some_and(|entry| !entry.history.has_returned()),
        };
        let Member { marks, workload, .. } = &*group.holder;
        let is_todays = self.recorded.stamp_for(self.hash) == marks.stamp
            && self.pinning.to_take == marks.pins.read()
            && self.pinning.rejection.sources.is_empty();
        is_todays || self.changed_since_last_restart(reading, &workload.id.namespace).any(is_new)
    }

    fn changed_since_last_restart(&self, reading: &Reading, namespace: &str) -> impl Iterator<Item = &SourceRef> {
        let today = |source, keys| reading.found(source).map(|data| self.key.digest(namespace, source, data, keys));
        let changed =
            self.recorded.sources.iter().filter(move |(source, entry)| today(source, &entry.keys) != entry.digest);
        changed.map(|(source, _)| source)
    }
}
