//! The ways in which restamp may have missed a change, and cannot tell.

use std::fmt;

use super::revisions::Revisions;
use crate::model::{
    decide::{Basis, Decision, Reading},
    group::Group,
    source::SourceRef,
    text::list,
    workload::{Progress, WorkloadId},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    ForeignRecord,
    UnreadableRecord,
    /// There is no record, and these sources are newer than the newest revision.
    WrittenAfterRevision(Vec<SourceRef>),
    /// The same, for a kind with no revisions.
    WrittenAfterCreation(Vec<SourceRef>),
    StampMoved,
    /// Pods start as soon as a required source is there, so they may have read it before this edit.
    EditedUnseen(SourceRef),
    /// The pods did not wait for this required source, so an earlier one must have been there.
    StartedBefore(SourceRef),
    /// An earlier leader may have stopped before it created this Job.
    JobNotFound(WorkloadId),
}

/// The changes that moving the record without a restart may have covered up.
pub fn on_rebase(group: &Group, reading: &Reading, decision: &Decision, revisions: Option<&Revisions>) -> Vec<Doubt> {
    let about_the_record = match decision.basis {
        Basis::UnknownKey => Some(Doubt::ForeignRecord),
        Basis::Garbage => Some(Doubt::UnreadableRecord),
        Basis::Record => decision.stamp_has_moved().then_some(Doubt::StampMoved),
        Basis::NoRecord => {
            let newer = revisions.map(|revisions| revisions.newer_sources(group, reading, decision));
            let doubt = if group.id().kind.revisions.is_some() {
                Doubt::WrittenAfterRevision
            } else {
                Doubt::WrittenAfterCreation
            };
            newer.filter(|newer| !newer.is_empty()).map(doubt)
        }
    };
    let has_started =
        group.progress() == Progress::Complete && group.members().any(|member| member.status().replicas > 0);
    let about_an_arrival = |source: &SourceRef| match reading.found(source) {
        Some(found) if found.written > found.created => Some(Doubt::EditedUnseen(source.clone())),
        _ => has_started.then(|| Doubt::StartedBefore(source.clone())),
    };
    about_the_record.into_iter().chain(decision.arrived.iter().filter_map(about_an_arrival)).collect()
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNSEEN: &str = "so a change made meanwhile cannot be seen";
        match self {
            Self::ForeignRecord => write!(f, "the record was made under another key or in another namespace, {UNSEEN}"),
            Self::UnreadableRecord => write!(f, "the record could not be read, {UNSEEN}"),
            Self::WrittenAfterRevision(sources) => {
                write!(f, "there is no record, and {} was written after the newest revision", list(sources))
            }
            Self::WrittenAfterCreation(sources) => {
                write!(
                    f,
                    "there is no record, and {} was written after the workload was created or last ran",
                    list(sources)
                )
            }
            Self::StampMoved => {
                f.write_str("the stamp was changed past the webhook, so pods from before the last restart may remain")
            }
            Self::EditedUnseen(source) => write!(f, "{source} was created and then edited before restamp saw it"),
            Self::StartedBefore(source) => {
                write!(f, "the pods were running before restamp saw {source}, maybe on an earlier one")
            }
            Self::JobNotFound(job) => write!(f, "restamp stopped while starting {job}, which is not there"),
        }?;
        f.write_str(match self {
            Self::JobNotFound(_) => "; if it never ran, start it by hand",
            _ => "; if the pods need it, restart them by hand",
        })
    }
}
