//! What somebody has read for themselves about a group, and what that says of its sources and its pods.

use std::sync::Arc;

use jiff::Timestamp;

use super::doubt::{self, Doubt};
use crate::model::{
    decide::{Decision, Reading, Snapshot, Verdict},
    group::Group,
    policy::{Method, Need},
    record::{Entry, LastRestart, Phase, Record, Unseen},
    source::{Likeness, Source, SourceRef},
    time::{is_future, next_whole_second},
    workload::Pod,
};

/// All of it must have been read after the group was.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub group: &'a Group,
    /// Of the followed sources, less those that are `hidden`.
    pub reading: &'a Reading,
    /// The sources that the reader has no right to read.
    pub hidden: &'a [SourceRef],
    /// `None` without the key that the record was made under.
    pub decision: Option<&'a Decision>,
    /// `None` if they cannot be listed.
    pub pods: Option<&'a [Pod]>,
    /// Its Lease has run out.
    pub restamp_is_down: bool,
    /// The latest Event in which restamp says that it cannot write to the group.
    pub failure: Option<&'a (Timestamp, String)>,
    pub now: Timestamp,
}

/// How a source compares with the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Same,
    /// It has been written, and only the key could tell whether followed data has changed.
    Rewritten,
    /// The record has it, and the reader finds no annotation that follows it.
    Unexplained,
    Hidden,
    Changed,
}

impl Evidence<'_> {
    /// The sources that are not known to be as the record has them.
    pub fn findings(&self, record: &Record) -> Vec<(Finding, SourceRef)> {
        let entries = record.sources.iter().chain(&record.departed);
        let findings = entries.map(|(source, entry)| (self.finding(source, entry), source.clone()));
        findings.filter(|(finding, _)| *finding != Finding::Same).collect()
    }

    fn finding(&self, source: &SourceRef, entry: &Entry) -> Finding {
        let Some(observed) = self.reading.0.get(source) else {
            return if self.hidden.contains(source) { Finding::Hidden } else { Finding::Unexplained };
        };
        let is_of_another_snapshot = observed.pinned.as_ref().is_some_and(|(pin, snapshot)| {
            !entry.describes(*pin, &observed.followed.keys) && (entry.snapshot.is_some() || *snapshot != Snapshot::Gone)
        });
        let likeness = match (self.decision, &observed.found, entry.digest) {
            (Some(decision), ..) if decision.differs_on(source) => return Finding::Changed,
            (None, ..) if is_of_another_snapshot => Likeness::Different,
            (Some(_), ..) | (_, None, None) => Likeness::SameData,
            (_, None, _) if observed.followed.need == Need::Incidental => Likeness::SameData,
            (_, None, _) | (_, _, None) => Likeness::Different,
            // The first release kept no witness.
            (_, Some(found), _) => {
                entry.witness.map_or(Likeness::SameKeys, |it| it.compare(source, found, &entry.keys))
            }
        };
        let are_all_newer = |pods: &[Pod]| pods.iter().all(|pod| self.is_newer_than(pod, source));
        match likeness {
            Likeness::SameData => Finding::Same,
            Likeness::SameKeys if self.pods.is_some_and(are_all_newer) => Finding::Same,
            Likeness::SameKeys | Likeness::Different => Finding::Rewritten,
        }
    }

    /// The doubt that restamp is going to put into `record`, once it sees what the reader has seen.
    pub fn unrecorded_doubt(&self, record: &Record) -> Option<Unseen> {
        let Self { group, reading, pods, now, .. } = *self;
        let doubts = match self.decision {
            Some(decision) if decision.verdict() != Verdict::Rebase => Vec::new(),
            Some(decision) => doubt::on_rebase(group, reading, decision, None, pods),
            None => self.has_stamp_gone_back(record).then_some(Doubt::StampMoved).into_iter().collect(),
        };
        doubt::unseen(&doubts, group, reading, None, now)
    }

    /// It takes the key to tell which stamp a record stands for. But a rollout leaves no old pod with the new stamp.
    fn has_stamp_gone_back(&self, record: &Record) -> bool {
        let is_in_place = record.evicting.is_some() || record.last.as_ref().is_some_and(LastRestart::is_in_place);
        let timeline = record.timeline.as_ref().filter(|timeline| timeline.phase == Phase::Checked && !is_in_place);
        let mut pods = self.pods.into_iter().flatten().filter(|pod| pod.stamp == self.group.holder.marks.stamp);
        timeline.is_some_and(|timeline| pods.any(|pod| !pod.terminating && timeline.rules_out(pod)))
    }

    /// Whether the pod was created after the last write to the source's data, as far as its metadata shows.
    pub fn is_newer_than(&self, pod: &Pod, source: &SourceRef) -> bool {
        let is_newer = |found: &Arc<Source>| found.touched.is_some() && pod.created > found.written;
        !pod.pins.has(source) && self.reading.found(source).is_some_and(is_newer)
    }

    /// Whether the pod has got past the webhook, and a source that it reads has been written since it started.
    pub fn may_have_strayed(&self, pod: &Pod) -> bool {
        let came_together =
            |source| self.reading.found(source).is_some_and(|it| it.written == it.created && it.created == pod.created);
        let mut followed = pod.unpinned.iter().filter(|source| self.reading.found(source).is_some());
        followed.any(|source| !self.is_newer_than(pod, source) && !came_together(source))
    }

    /// Whether the pod is left over from before the data that `record` has, or from a change that was taken back.
    pub fn is_left_over(&self, pod: &Pod, record: &Record) -> bool {
        let timeline = record.timeline.as_ref();
        let since =
            timeline.and_then(|timeline| timeline.latest.from).max(Some(next_whole_second(self.reading.written())));
        let is_older = Some(pod.created) < since && !timeline.is_some_and(|it| it.has_come_back_to(pod));
        let is_consumed = |source| self.group.usages().is_some_and(|usages| usages.get(source).is_some());
        let lacks_a_source =
            || record.sources.keys().any(|source| is_consumed(source) && !pod.sources.contains(source));
        let has_old_stamp = pod.stamp != self.group.holder.marks.stamp;
        let awaits_restart_at = |restart_at| pod.created < restart_at && !is_future(restart_at, self.now);
        let may_rest_on_it = |last: &LastRestart| last.method == Some(Method::RestartAt) || !last.carries.is_empty();
        let was_in_place = record.last.as_ref().is_some_and(may_rest_on_it);

        record.evicting.as_ref().is_some_and(|eviction| eviction.includes(pod))
            || timeline.is_some_and(|timeline| timeline.phase != Phase::Checked && !timeline.vouches_for(pod))
            || (is_older && (has_old_stamp || pod.terminating))
            || (has_old_stamp
                && (lacks_a_source() || pod.pins.sources().any(|source| record.has_moved_on_from(pod, source))))
            || (is_older && was_in_place && self.group.restart_ats().flatten().any(awaits_restart_at))
    }
}
