//! Finding the changes that restamp would cover up by moving a record with no restart.

use std::fmt;

use jiff::Timestamp;

use super::revisions::Revisions;
use crate::model::{
    decide::{Basis, Decision, Reading},
    freshness::{Judgement, judge_by_last_write},
    group::Group,
    record::{Doubt, Record},
    source::{KeySet, Source, SourceRef},
    workload::{Pod, Progress},
};

/// A doubt that has just come up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspicion {
    pub doubt: Doubt,
    /// Each with the second until which a pod that started is in doubt.
    pub sources: Vec<(SourceRef, Timestamp)>,
}

/// What there is to go on. `revisions` and `pods` are `None` if they are not known.
#[derive(Clone, Copy)]
pub struct Suspects<'a> {
    pub group: &'a Group,
    pub reading: &'a Reading,
    pub decision: &'a Decision,
    pub revisions: Option<&'a Revisions>,
    pub pods: Option<&'a [Pod]>,
    pub now: Timestamp,
}

impl Suspicion {
    pub fn new<'a>(doubt: Doubt, sources: impl IntoIterator<Item = &'a SourceRef>, until: Timestamp) -> Self {
        Self { doubt, sources: sources.into_iter().map(|source| (source.clone(), until)).collect() }
    }

    pub fn keep_in(&self, mut record: Record) -> Record {
        for (source, until) in &self.sources {
            record.sources.entry(source.clone()).and_modify(|entry| entry.doubt(self.doubt.clone(), *until));
        }
        record
    }
}

impl fmt::Display for Suspicion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.doubt.explain(self.sources.iter().map(|(source, _)| source)))
    }
}

impl Suspects<'_> {
    /// Whether the workload may have pods that are older than a source which its record does not have.
    pub fn need_pods(self) -> bool {
        let Self { group, reading, decision, .. } = self;
        match decision.basis {
            _ if group.id().kind.is_batch() => false,
            Basis::Record => !decision.newly_followed.is_empty(),
            // Its newest revision may be newer than the sources. An unfinished rollout leaves older pods, as does an undo.
            Basis::NoRecord if group.has_old_pods() => reading.written() >= group.created(),
            Basis::NoRecord => reading.written() > group.created() && group.id().kind.revisions.is_some(),
            Basis::Garbage | Basis::UnknownKey => false,
        }
    }

    pub fn suspicions(self) -> Vec<Suspicion> {
        let Self { group, decision, now, .. } = self;
        let is_edited = |_: &SourceRef, found: &Source| found.written > group.holder.workload.created;
        let about_the_record = match decision.basis {
            Basis::UnknownKey => Some(self.until_written(Doubt::ForeignRecord, is_edited)),
            Basis::Garbage => Some(self.until_written(Doubt::UnreadableRecord, is_edited)),
            Basis::NoRecord => self.about_revisions().or_else(|| self.about_old_pods()),
            Basis::Record if decision.stamp_has_moved(group) => {
                Some(Suspicion::new(Doubt::StampMoved, decision.running.sources.keys(), now))
            }
            Basis::Record => self.about_newly_followed(),
        };
        about_the_record.into_iter().chain(decision.arrived.iter().filter_map(|it| self.about_an_arrival(it))).collect()
    }

    fn until_written(self, doubt: Doubt, is_suspect: impl Fn(&SourceRef, &Source) -> bool) -> Suspicion {
        let suspects = self.reading.present().filter(|(source, found)| is_suspect(source, found));
        Suspicion { doubt, sources: suspects.map(|(source, found)| (source.clone(), found.written)).collect() }
    }

    fn about_revisions(self) -> Option<Suspicion> {
        let (Self { group, reading, decision, now, .. }, revisions) = (self, self.revisions?);
        let has_revisions = group.id().kind.revisions.is_some();
        // If the source's last write does not account for it, the change has left no time.
        let until = |source: SourceRef| {
            let written = reading.found(&source).map(|found| found.written);
            let until = written.filter(|it| has_revisions && revisions.are_older_than(*it));
            (source, until.unwrap_or(written.map_or(now, |written| written.max(now))))
        };
        let doubt = if has_revisions { Doubt::WrittenAfterRevision } else { Doubt::WrittenAfterCreation };
        let sources = revisions.newer_sources(group, reading, decision).into_iter().map(until).collect();
        Some(Suspicion { doubt, sources }).filter(|it| !it.sources.is_empty())
    }

    fn about_old_pods(self) -> Option<Suspicion> {
        let group = self.group;
        let is_suspect = |source: &SourceRef, found: &Source| {
            // The pods of an ordinary release often share a second with its config.
            let tie_counts = group.has_old_pods() && !found.is_unedited;
            let is_older = |pod: &Pod| match self.judge(pod, source, found) {
                Judgement::Current => false,
                Judgement::Unknown(_) => tie_counts,
                Judgement::Stale => true,
            };
            match self.pods {
                Some(pods) => pods.iter().any(|pod| !pod.is_terminating() && is_older(pod)),
                None => group.has_old_pods() && found.written > group.created(),
            }
        };
        Some(self.until_written(Doubt::WrittenAfterPods, is_suspect))
            .filter(|it| self.need_pods() && !it.sources.is_empty())
    }

    fn about_newly_followed(self) -> Option<Suspicion> {
        let Self { decision, pods, .. } = self;
        let is_suspect = |source: &SourceRef, found: &Source| {
            let followed = decision.recorded.sources.get(source).map_or(KeySet::NONE, |entry| entry.keys.clone());
            let reads_more =
                |pod: &Pod| pod.usages.get(source).is_none_or(|it| it.keys.without(&followed) != KeySet::NONE);
            let is_older = |pod: &Pod| reads_more(pod) && !self.judge(pod, source, found).is_current();
            decision.newly_followed.iter().any(|(it, _)| it == source)
                && pods.is_none_or(|pods| pods.iter().any(is_older))
        };
        Some(self.until_written(Doubt::WrittenBeforeFollowed, is_suspect))
            .filter(|it| self.need_pods() && !it.sources.is_empty())
    }

    fn about_an_arrival(self, source: &SourceRef) -> Option<Suspicion> {
        let (group, found) = (self.group, self.reading.found(source)?);
        let has_started = group.progress() == Progress::Complete && group.count(|status| status.replicas) > 0;
        let doubt = if found.written > found.created {
            Some(Doubt::EditedUnseen)
        } else {
            has_started.then_some(Doubt::StartedBefore)
        };
        Some(Suspicion::new(doubt?, [source], found.written))
    }

    /// The record says what is in a snapshot, so a pod that has one is in no doubt.
    fn judge(self, pod: &Pod, source: &SourceRef, found: &Source) -> Judgement {
        let reads_it = pod.snapshot_of(source).is_none() && !pod.lacks(source, self.group.usages());
        if reads_it { judge_by_last_write(pod, source, found, self.now) } else { Judgement::Current }
    }
}
