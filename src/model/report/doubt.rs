//! The ways in which restamp may have missed a change, and cannot tell.

use std::fmt;

use jiff::Timestamp;

use super::revisions::Revisions;
use crate::model::{
    annotation::{RECORD, STAMP},
    decide::{Basis, Decision, Reading},
    group::Group,
    record::Unseen,
    source::{Source, SourceRef},
    text::list,
    time::next_whole_second,
    workload::{Pod, Progress, WorkloadId},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    ForeignRecord,
    UnreadableRecord,
    /// There is no record, and these sources are newer than the newest revision.
    WrittenAfterRevision(Vec<SourceRef>),
    /// The same, for a kind with no revisions.
    WrittenAfterCreation(Vec<SourceRef>),
    /// There is no record, and these sources are newer than a pod that an unfinished rollout or an undo has left.
    WrittenAfterPods(Vec<SourceRef>),
    StampMoved,
    /// Pods start as soon as a required source is there, so they may have read it before this edit.
    EditedUnseen(SourceRef),
    /// The pods did not wait for this required source, so an earlier one must have been there.
    StartedBefore(SourceRef),
    /// An earlier leader may have stopped before it created this Job.
    JobNotFound(WorkloadId),
    /// These sources were changed and changed back, and restamp cannot look for strays.
    PodsUnchecked(Vec<SourceRef>),
}

/// The changes that moving the record without a restart may have covered up.
pub fn on_rebase(
    group: &Group,
    reading: &Reading,
    decision: &Decision,
    revisions: Option<&Revisions>,
    pods: Option<&[Pod]>,
) -> Vec<Doubt> {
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
            let about_the_pods =
                || needs_pods(group, reading, decision).then(|| about_old_pods(group, reading, pods))?;
            newer.filter(|newer| !newer.is_empty()).map(doubt).or_else(about_the_pods)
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

/// Whether a workload with no record may have pods that are older than a source, though its newest revision is not.
/// An unfinished rollout leaves such pods, and so does an undo.
pub fn needs_pods(group: &Group, reading: &Reading, decision: &Decision) -> bool {
    let (written, created) = (reading.written(), group.created());
    let may_be_older = if group.has_old_pods() {
        written >= created
    } else {
        written > created && group.id().kind.revisions.is_some()
    };
    decision.basis == Basis::NoRecord && may_be_older
}

/// Old pods that cannot be listed may be as old as their workload.
fn about_old_pods(group: &Group, reading: &Reading, pods: Option<&[Pod]>) -> Option<Doubt> {
    let oldest = match pods {
        Some(pods) => pods.iter().filter(|pod| !pod.terminating).map(|pod| pod.created).min()?,
        None => group.has_old_pods().then(|| group.created())?,
    };
    // The pods of an ordinary release often share a second with its config.
    let is_tie = |found: &Source| group.has_old_pods() && found.written == oldest && found.created < oldest;
    let is_newer = |found: &Source| found.written > oldest || is_tie(found);
    let newer: Vec<_> = reading.present().filter(|(_, found)| is_newer(found)).map(|(name, _)| name.clone()).collect();
    (!newer.is_empty()).then_some(Doubt::WrittenAfterPods(newer))
}

/// What to keep of such doubts. `None` if no source has been written since the workload was created.
pub fn unseen(
    doubts: &[Doubt],
    group: &Group,
    reading: &Reading,
    revisions: Option<&Revisions>,
    now: Timestamp,
) -> Option<Unseen> {
    let written = reading.written();
    let in_doubt_until = |doubt: &Doubt| match doubt {
        Doubt::ForeignRecord | Doubt::UnreadableRecord => (written > group.holder.workload.created).then_some(written),
        Doubt::WrittenAfterRevision(_) if revisions.is_some_and(|it| it.are_older_than(written)) => Some(written),
        Doubt::WrittenAfterPods(_) | Doubt::EditedUnseen(_) | Doubt::StartedBefore(_) => Some(written),
        _ => Some(written.max(now)),
    };
    let dated = doubts.iter().filter_map(|doubt| Some((in_doubt_until(doubt)?, doubt)));
    let (until, doubt) = dated.max_by_key(|(until, _)| *until)?;
    Some(doubt.kept(next_whole_second(until)))
}

impl Doubt {
    /// For the pods that were created `before` then.
    pub fn kept(&self, before: Timestamp) -> Unseen {
        Unseen { before, why: self.to_string(), replacing: false }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNSEEN: &str = "so a change made meanwhile cannot be seen";
        match self {
            Self::ForeignRecord => {
                write!(f, "{RECORD} was written under another key or in another namespace, {UNSEEN}")
            }
            Self::UnreadableRecord => write!(f, "{RECORD} could not be read, {UNSEEN}"),
            Self::WrittenAfterRevision(sources) => {
                write!(f, "{RECORD} is missing, and {} was written after the newest revision", list(sources))
            }
            Self::WrittenAfterCreation(sources) => {
                write!(
                    f,
                    "{RECORD} is missing, and {} was written after the workload was created or last ran",
                    list(sources)
                )
            }
            Self::WrittenAfterPods(sources) => {
                write!(f, "{RECORD} is missing, and {} was written after pods that are still running", list(sources))
            }
            Self::StampMoved => {
                write!(
                    f,
                    "{STAMP} was changed without restamp's webhook, so pods from before the last restart may remain"
                )
            }
            Self::EditedUnseen(source) => write!(f, "{source} was created and then edited before restamp saw it"),
            Self::StartedBefore(source) => {
                write!(f, "the pods were running before restamp saw {source}, maybe on an earlier one")
            }
            Self::JobNotFound(job) => write!(f, "restamp stopped while starting {job}, which is not there"),
            Self::PodsUnchecked(sources) => write!(
                f,
                "{} changed and changed back, and restamp cannot list pods to find any that started in between",
                list(sources)
            ),
        }?;
        f.write_str(match self {
            Self::JobNotFound(_) => "; if it never ran, start it by hand",
            Self::PodsUnchecked(_) => "; `restamp status` names them, for you to delete",
            _ => "; if the pods need it, restart them by hand",
        })
    }
}
