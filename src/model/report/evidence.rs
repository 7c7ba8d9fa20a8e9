//! What somebody has read for themselves about a group, and what that says of its sources and its pods.

use jiff::Timestamp;

use super::suspicion::Suspects;
use crate::model::{
    decide::{Decision, Reading, Snapshot},
    freshness::{Judgement, dating::Look, judge_each, judge_missed_pin},
    group::Group,
    policy::Need,
    record::{Data, Entry, Period, Record, Rejected},
    source::{Likeness, SourceRef},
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
    /// The `stored` record, with each history brought up to what the reader has seen. restamp may not have looked since.
    pub fn up_to_date(&self, stored: &Record) -> Record {
        let Self { group, reading, pods, now, .. } = *self;
        if let Some(decision) = self.decision {
            let suspicions = Suspects { group, reading, decision, revisions: None, pods, now }.suspicions();
            return suspicions.iter().fold(decision.running.clone(), |record, suspicion| suspicion.keep_in(record));
        }
        let (mut record, look) = (stored.clone(), Look { now, watched_since: None, sources: stored.sources.len() });
        for (source, entry) in record.sources.iter_mut().filter(|(source, _)| reading.0.contains_key(source)) {
            let (found, mut history) = (reading.found(source), entry.full_history());
            if self.likeness(source, entry) == Likeness::SameData {
                look.enter(&mut history, entry.data(), entry, found);
            } else {
                let mut unread = Period::new(
                    found.filter(|it| it.touched.is_some()).map(|it| it.written).or(Some(now)),
                    Data::Unread,
                );
                unread.doubt = history.latest().and_then(|latest| latest.doubt.clone());
                history.push(unread, usize::MAX);
            }
            history.clear_if_only(entry.data());
            entry.history = history;
        }
        record
    }

    /// The sources that are not known to be as the `stored` record has them. `record` is that one, up to date.
    pub fn findings(&self, stored: &Record, record: &Record) -> Vec<(Finding, SourceRef)> {
        let entries = stored.sources.iter().chain(&stored.departed);
        let findings = entries.map(|(source, entry)| (self.finding(source, entry, record), source.clone()));
        findings.filter(|(finding, _)| *finding != Finding::Same).collect()
    }

    /// The sources that are known to hold what the `stored` record has rejected.
    pub fn undone(&self, stored: &Record) -> Vec<SourceRef> {
        if let Some(decision) = self.decision {
            return decision.pinning.rejection.sources.keys().cloned().collect();
        }
        let is_there = |(source, rejected): &(&SourceRef, &Rejected)| {
            let today = rejected.witness.zip(self.reading.found(source));
            today.is_some_and(|(witness, found)| witness.compare(source, found, &rejected.keys) == Likeness::SameData)
        };
        stored
            .rolled_back
            .iter()
            .flat_map(|it| &it.rejected)
            .filter(is_there)
            .map(|(source, _)| source.clone())
            .collect()
    }

    fn finding(&self, source: &SourceRef, entry: &Entry, record: &Record) -> Finding {
        if !self.reading.0.contains_key(source) {
            return if self.hidden.contains(source) { Finding::Hidden } else { Finding::Unexplained };
        }
        if let Some(decision) = self.decision {
            return if decision.differs_on(source) { Finding::Changed } else { Finding::Same };
        }
        // Whatever was written, pods that have all started since have it. That says nothing of a snapshot. Nor does it if
        // restamp has seen a change since the record, which may have added a key that a later, undated write took away.
        let is_dated = entry.snapshot.is_none() && !entry.has_pending_change();
        let has_it = |pod| self.judge(pod, record).all(|(it, judgement)| it != source || judgement.is_current());
        match self.likeness(source, entry) {
            Likeness::SameData => Finding::Same,
            Likeness::SameKeys if is_dated && self.pods.is_some_and(|it| it.iter().all(has_it)) => Finding::Same,
            Likeness::SameKeys | Likeness::Different => Finding::Rewritten,
        }
    }

    /// How a source compares with its entry, as far as that shows without the key.
    fn likeness(&self, source: &SourceRef, entry: &Entry) -> Likeness {
        let Some(observed) = self.reading.0.get(source) else { return Likeness::Different };
        let is_of_another_snapshot = observed.pinned.as_ref().is_some_and(|(pin, snapshot)| {
            !entry.describes(*pin, &observed.followed.keys) && (entry.snapshot.is_some() || *snapshot != Snapshot::Gone)
        });
        match (&observed.found, entry.digest) {
            _ if is_of_another_snapshot => Likeness::Different,
            (None, None) => Likeness::SameData,
            (None, _) if observed.followed.need == Need::Incidental => Likeness::SameData,
            (None, _) | (_, None) => Likeness::Different,
            (Some(found), _) => entry.witness.map_or(Likeness::SameKeys, |it| it.compare(source, found, &entry.keys)),
        }
    }

    /// What the pod has of each source in `record`, which must be up to date.
    pub fn judge<'a>(&self, pod: &Pod, record: &'a Record) -> impl Iterator<Item = (&'a SourceRef, Judgement)> {
        judge_each(pod, self.group, record, self.now).map(|(source, judgement)| {
            let read =
                self.reading.found(source).zip(record.sources.get(source)).filter(|_| pod.missed_pins.has(source));
            let missed_pin = read.map(|(found, entry)| judge_missed_pin(pod, source, entry, found, self.now));
            (source, missed_pin.into_iter().fold(judgement, Ord::max))
        })
    }
}
