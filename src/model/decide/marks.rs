//! The marks for each way of delivering what a decision has found. [`super::undo_marks`] has those for going back.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    basis::Basis,
    decision::{Decision, OnRelease},
    rejection::Rejection,
};
use crate::model::{
    freshness::strays,
    group::{Group, progress},
    policy::Method,
    record::{Doubt, Entry, Good, History, Marks, PinMarks, Record},
    restart::{Before, Due, Event, Eviction, Readmission, Restart, Start, Step},
    source::{Checksum, Pins, SourceRef},
    time::{after, whole_second},
    workload::{Images, Pod, Workload, kind::STATEFUL_SET},
};

impl Decision {
    /// The holder's marks for a template that is changing anyway.
    pub fn marks_for_new_template(&self, group: &Group, now: Timestamp) -> Marks {
        let marks = &group.holder.marks;
        // Its controller will leave pods as they are, so the eviction is still due.
        if self.is_behind() && self.is_in_place && group.holder.status().spared.is_some() {
            return marks.clone();
        }
        let overtaken = self.running.restarts.last().filter(|last| progress::has_replaced_all(group, last));
        let has_completed = |last: &&Restart| last.step == Step::Rolling && group.is_rolled_out();
        let ended = overtaken.filter(has_completed).map(|last| whole_second(progress::ended_by(group, last, now)));
        let events = [overtaken.map(|_| Event::Overtaken), ended.map(|ended| Event::Baking(after(ended, self.bake)))];
        let mut record =
            self.with_first_doubts(group, self.record_for_new_revision()).advanced(events.into_iter().flatten(), now);
        // The running record's alias keeps today's stamp on today's template. A new template has no use for it.
        record.alias.clone_from(&self.recorded.alias);
        // In both cases some pods may run other config than their stamp stands for. Retiring the stamps also voids the
        // receipt, so the controller does not finish a `restartAt` that this release makes needless.
        if record.restarts.is_restart_due() || group.receipt().is_some() {
            record.retire_stamps();
        }
        if self.on_release == OnRelease::Moves {
            return self.with_next_stamp(group, marks, record, now);
        }
        // With no stamp to tell them by, the pods of a revision that is returned to would pass for new.
        let stamp = marks.stamp.clone().filter(|_| self.on_release == OnRelease::Stays);
        let may_have_old_pods = self.is_behind() || (stamp != marks.stamp && !group.is_rolled_out());
        let check = may_have_old_pods && record.recently_changed().next().is_some();
        if check {
            record.retire_stamps();
        }
        self.new_revision(group, marks, stamp, record, check.then_some(Due::CheckAfterRelease), now)
    }

    /// The marks of a Job or a CronJob with the sources that it now follows. A change that is due stays due.
    pub fn marks_for_followed_sources(&self, group: &Group) -> Option<Marks> {
        // The controller has something to say of each of these, and a receipt holds only for the record that it names.
        let is_left_to_controller = self.basis == Basis::Garbage
            || !self.arrived.is_empty()
            || self.stamp_has_moved(group)
            || group.receipt().is_some();
        let record = self.with_first_doubts(group, self.with_witnesses(self.running.clone()));
        (!is_left_to_controller && !self.is_stored(&self.running)).then(|| group.holder.marks.with_record(&record))
    }

    /// If a write brings the first record and no stamp, nothing else sets the pods from before it apart.
    pub(super) fn written_before_first_record(&self, group: &Group) -> impl Iterator<Item = &(SourceRef, Timestamp)> {
        let is_first = self.basis != Basis::Record && self.on_release != OnRelease::Moves;
        let last_started = Some(group.created()).max(group.holder.status().last_scheduled);
        self.newly_followed.iter().filter(move |(_, written)| is_first && Some(*written) > last_started)
    }

    fn with_first_doubts(&self, group: &Group, mut record: Record) -> Record {
        for (source, written) in self.written_before_first_record(group) {
            record.sources.entry(source.clone()).and_modify(|it| it.doubt(Doubt::WrittenBeforeFollowed, *written));
        }
        record
    }

    /// The holder's `marks` with a stamp that differs from the present one, so that the pods roll.
    pub fn marks_for_rollout(&self, group: &Group, now: Timestamp) -> Marks {
        let marks = &group.holder.marks;
        if let Some(record) = self.record_for_rollback(group, now) {
            return self.new_revision(group, marks, record.stamp_for(record.hash(&self.key)), record, None, now);
        }
        let mut record = self.record_for_new_revision();
        if record.restarts.is_restart_due() {
            record.retire_stamps();
        }
        self.with_next_stamp(group, marks, record, now)
    }

    /// `marks` for `restartAt` or a rerun, which leave the template, and so the stamp, as it is.
    pub fn marks_for_same_template(&self, group: &Group, marks: &Marks, method: Method, now: Timestamp) -> Marks {
        let mut record = self.todays_record();
        match method {
            Method::Rerun => record.histories().for_each(|history| *history = History::default()),
            _ => record.retire_stamps(),
        }
        self.with_stamp(marks, marks.stamp.clone(), self.delivered(group, record, method, now))
    }

    /// The holder's marks for a `restartAt` that somebody else has set. Its new pods may come within this very second.
    pub(super) fn marks_for_their_restart(&self, group: &Group, now: Timestamp) -> Marks {
        let marks = &group.holder.marks;
        self.marks_for_same_template(group, marks, Method::RestartAt, now).with_edited_record(|mut record| {
            record.histories().for_each(|history| history.note_template(marks.stamp.as_deref(), true, now));
            record
        })
    }

    /// `marks` that begin the eviction of `pods`: for a change, or else as strays.
    pub fn marks_for_eviction(&self, group: &Group, marks: &Marks, pods: &[Pod], now: Timestamp) -> Marks {
        let mut record = self.todays_record();
        let first = if self.is_behind() {
            record.retire_stamps();
            record = self.delivered(group, record, Method::Evict, now);
            None
        } else if self.has_restarted_for_today() || progress::active(group, now).is_some() {
            // The strays are what that restart has left undone.
            (!strays::await_release(group, &record)).then_some(Event::Checked)
        } else {
            let missed = pods.iter().flat_map(|pod| pod.missed_pins.sources()).cloned();
            let cause: BTreeSet<_> = self.cause().into_iter().chain(missed).collect();
            Some(Event::Began(Start { cause: Vec::from_iter(cause), ..self.start(group, Method::Evict, &record, now) }))
        };
        let record = record.advanced(first.into_iter().chain([Event::EvictionBegan(Eviction::of(pods, now))]), now);
        self.with_stamp(marks, marks.stamp.clone(), record)
    }

    /// `marks` for pods that have all started on today's data, with no restart of restamp's.
    pub fn marks_for_current_pods(&self, group: &Group, marks: &Marks, now: Timestamp) -> Marks {
        // Where restamp replaces the pods itself, nothing else is going to finish the last restart.
        let is_left = progress::active(group, now)
            .is_some_and(|last| [last.method, Some(self.method)].contains(&Some(Method::Evict)));
        let events = is_left.then_some(Event::Abandoned).into_iter().chain([Event::NotNeeded]);
        let mut record = self.todays_record().advanced(events, now);
        record.retire_stamps();
        self.with_stamp(marks, marks.stamp.clone(), record)
    }

    fn todays_record(&self) -> Record {
        let mut record = self.running.with_sources(self.today.clone());
        for (source, entry) in &mut record.sources {
            entry.history = self.running.sources.get(source).map(|it| it.history.clone()).unwrap_or_default();
        }
        let goes_out = |source: &SourceRef| {
            self.changed.contains(source) || self.pinning.rejection.readmitted.contains_key(source)
        };
        record.rolled_back.iter_mut().for_each(|it| it.rejected.retain(|source, _| !goes_out(source)));
        record.rolled_back.take_if(|it| it.rejected.is_empty());
        record
    }

    /// The same, less the config of an aborted canary.
    fn record_for_new_revision(&self) -> Record {
        let mut record = self.todays_record();
        for (source, good) in &self.pinning.rejection.restored {
            record
                .sources
                .entry(source.clone())
                .and_modify(|it| *it = Entry { history: it.history.clone(), ..good.clone() });
        }
        record
    }

    /// A Secret's rotation in place can be waiting behind a ConfigMap's rollout when that ConfigMap is reverted. This is
    /// then the record of the stable revision. Going back to that leaves the rotation due, and spares it a canary.
    fn record_for_rollback(&self, group: &Group, now: Timestamp) -> Option<Record> {
        let waiting = self.running.unpinned().filter(|(source, _)| self.changed_in_place.contains(source));
        let mut record = self.todays_record();
        record.sources.extend(waiting.map(|(source, entry)| (source.clone(), entry.clone())));
        let hash = record.hash(&self.key);
        let is_as_at_first = |entry: &Entry| entry.history.first_data().is_none_or(|first| first == entry.data());
        let is_return =
            record.sources.values().all(is_as_at_first) && record.stamp_for(hash) != group.holder.marks.stamp;
        let needs_new_revision = !self.pinning.repinned.is_empty() || record.restarts.is_restart_due();
        (hash != self.hash && is_return && !needs_new_revision && progress::active(group, now).is_some())
            .then_some(record)
    }

    /// `marks` with the stamp for today's config.
    fn with_next_stamp(&self, group: &Group, marks: &Marks, record: Record, now: Timestamp) -> Marks {
        let stamp = self.next_stamp(marks, &record);
        let may_have_strays = if self.is_behind() {
            record.has_returned() || may_be_blocked(group) || progress::active(group, now).is_some()
        } else {
            // A check leaves the pods of old revisions to their controller. If this release goes back to such a revision,
            // its pods stay, and so they need a check of their own.
            stamp != marks.stamp && !group.is_rolled_out() && record.has_returned()
        };
        self.new_revision(group, marks, stamp, record, may_have_strays.then_some(Due::Check), now)
    }

    fn next_stamp(&self, marks: &Marks, record: &Record) -> Option<String> {
        let hash = record.hash(&self.key);
        let stamp = record.stamp_for(hash);
        // Pods with this stamp may have been restarted in place onto other config. Only another stamp replaces them.
        let is_on_stale_pods = if stamp == marks.stamp {
            self.is_behind()
        } else {
            record.alias.as_ref().is_some_and(|alias| alias.stamp == stamp && alias.hash != hash)
        };
        if is_on_stale_pods {
            Some(Checksum::of(&format!("{hash} {}", stamp.unwrap_or_default())).to_string())
        } else {
            stamp
        }
    }

    /// `marks` for a new template, with `stamp` and with the pins that go with it.
    fn new_revision(
        &self,
        group: &Group,
        marks: &Marks,
        stamp: Option<String>,
        mut record: Record,
        check: Option<Due>,
        now: Timestamp,
    ) -> Marks {
        // The pods that there are keep what they have read of a source that only now comes to be followed.
        for (source, written) in self.newly_followed.iter().filter(|(it, _)| !self.recorded.sources.contains_key(it)) {
            let entry = record.sources.get_mut(source).filter(|entry| entry.history.is_empty());
            entry.into_iter().for_each(|entry| entry.begin_history(*written));
        }
        let has_moved = stamp != marks.stamp;
        let is_on_no_pod = has_moved && group.is_observed() && !group.has_old_pods();
        let is_plain = has_moved && record.alias.as_ref().is_none_or(|alias| alias.stamp != stamp) && stamp.is_some();
        for (source, entry) in &mut record.sources {
            entry.snapshot = self.pinning.next.get(source);
            entry.history.note_replacing();
            if !entry.has_pending_change() {
                let is_new = is_on_no_pod || (is_plain && !entry.history.has_returned());
                entry.history.note_template(stamp.as_deref(), !is_new, now);
            }
        }
        record.pins_dropped = false;
        let record = self.delivered(group, record, Method::Rollout, now).advanced(check.map(Event::BecameDue), now);
        Marks { pins: PinMarks::of(&self.pinning.next), ..self.with_stamp(marks, stamp, record) }
    }

    /// `record`, once new pods get its config.
    fn delivered(&self, group: &Group, mut record: Record, method: Method, now: Timestamp) -> Record {
        let Rejection { sources, restored, readmitted, .. } = &self.pinning.rejection;
        let leaves_an_abort = method == Method::Rollout && !(restored.is_empty() && readmitted.is_empty());
        if !self.is_behind() && !leaves_an_abort {
            let stays = !sources.is_empty() && record.restarts.held().is_some_and(|it| it.hold.is_rejection());
            return record.advanced((!stays).then_some(Event::HoldLifted), now);
        }
        record.good = self.good_once_replaced_by(group, &record, now).or(record.good);
        record.histories().for_each(History::note_replacing);
        let start = self.start(group, method, &record, now);
        record.advanced([Event::Began(start)], now)
    }

    /// The config that the pods run, if it is to count as good once `next` takes its place. A revert says that it was not.
    fn good_once_replaced_by(&self, group: &Group, next: &Record, now: Timestamp) -> Option<Good> {
        let running =
            Good::of(&self.running.key, &self.running.sources, group.holder.workload.stored_images, whole_second(now));
        let is_revert =
            next.good.as_ref().is_some_and(|it| it.is_in(&next.sources) && !it.is_in(&self.running.sources));
        let is_failing = self.running.restarts.has_failing_pods();
        let has_proved_itself = progress::have_pins_rolled_out(group, now) && group.is_healthy() && !is_failing;
        (!running.pins.is_empty() && !self.changed.is_empty() && has_proved_itself && !is_revert).then_some(running)
    }

    pub(super) fn start(&self, group: &Group, method: Method, record: &Record, now: Timestamp) -> Start {
        let Rejection { restored, readmitted, .. } = &self.pinning.rejection;
        // A release that does no more than leave an aborted canary's config out takes that back.
        let undo = !self.is_behind() && method == Method::Rollout && readmitted.is_empty() && !restored.is_empty();
        let left_out = || restored.keys().filter(|_| method == Method::Rollout).cloned();
        let pinned = self.changed.iter().filter(|source| self.pinning.served.contains(source)).cloned();
        let Workload { images, stored_images, .. } = group.holder.workload;
        let (pins, images) = if undo {
            (record.pins(), images)
        } else if readmitted.values().any(|why| *why == Readmission::SecondTry) {
            (self.running.pins(), images)
        } else if progress::have_pins_rolled_out(group, now) {
            (self.running.pins(), stored_images)
        } else {
            (Pins::default(), stored_images)
        };
        Start {
            before: standing(group, pins, images),
            undoes: None,
            method,
            hash: record.hash(&self.key),
            earlier_hash: self.running.hash(&self.key),
            cause: if undo { left_out().collect() } else { self.cause() },
            pinned: if undo { left_out().collect() } else { pinned.collect() },
            approval: Some(self.held_as).filter(|hash| self.is_approved && *hash != self.hash),
            undo,
            readmits: readmitted
                .clone()
                .into_iter()
                .filter(|_| method == Method::Rollout || self.is_behind())
                .collect(),
            leaves_out: left_out().filter(|_| !undo).collect(),
            cuts_short: progress::outcome_if_cut_short(group, now),
            has_old_pods: group.has_old_pods(),
            is_aborted: group.aborted().is_some(),
            aborted_at: group.aborted_at(),
        }
    }

    pub(super) fn with_stamp(&self, marks: &Marks, stamp: Option<String>, record: Record) -> Marks {
        let record = record.with_stamp(stamp.as_deref(), &self.key);
        Marks { stamp, ..marks.with_record(&record) }
    }
}

/// How the group stands before a restart, with the config and the images that an undo of that would go back to.
pub(super) fn standing(group: &Group, pins: Pins, images: Images) -> Before {
    // A scale-up may have yet to make its pods. Whether the unready ones fail or only start, the pods will show.
    let pods = group.count(|status| status.replicas.min(status.pods.max(1)));
    let ready = group.count(|status| status.ready);
    let unavailable = pods.saturating_sub(ready).max(0);
    Before { at: None, failing: ready < unavailable, unavailable, pins, images }
}

/// Whether it is a StatefulSet with an unready pod, which can keep it from rolling.
pub(super) fn may_be_blocked(group: &Group) -> bool {
    *group.id().kind == STATEFUL_SET && group.holder.status().ready < group.holder.status().replicas
}
