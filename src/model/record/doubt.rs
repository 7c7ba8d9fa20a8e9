//! The ways in which pods may have missed a change without restamp being able to tell.

use serde::{Deserialize, Serialize};

use crate::model::{
    annotation::{PIN, RECORD, STAMP},
    source::SourceRef,
    text::list,
};

/// restamp restarts nothing for a doubt. It says `may-be-stale` until the pods in question are gone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    ForeignRecord,
    UnreadableRecord,
    StampMoved,
    /// There is no record, and the source is newer than the newest revision.
    WrittenAfterRevision,
    /// The same, for a kind with no revisions.
    WrittenAfterCreation,
    /// There is no record, and the source is newer than a pod that an unfinished rollout or an undo has left.
    WrittenAfterPods,
    WrittenBeforeFollowed,
    /// Pods start as soon as a required source is there, so they may have read it before this edit.
    EditedUnseen,
    /// The pods did not wait for this required source, so an earlier one must have been there.
    StartedBefore,
    /// A kubelet stops watching an immutable source, and keeps its copy while any of its pods uses that name.
    WasImmutable,
    /// An earlier leader may have stopped before it created this Job.
    JobNotFound(String),
    /// The source was changed and changed back, and restamp cannot look for strays.
    PodsUnchecked,
    /// Pods read the source in place of its snapshot, and so would their replacements.
    MissedPins,
    /// In the words of the release that stored it.
    Other(String),
}

impl Doubt {
    /// What has happened to these sources, and what to do.
    pub fn explain<'a>(&self, sources: impl IntoIterator<Item = &'a SourceRef>) -> String {
        const UNSEEN: &str = "so restamp cannot tell whether the config has changed";
        let sources = list(sources);
        let what = match self {
            Self::ForeignRecord => {
                format!("{RECORD} was written with another restamp-key or in another namespace, {UNSEEN}")
            }
            Self::UnreadableRecord => format!("{RECORD} could not be read, {UNSEEN}"),
            Self::StampMoved => {
                format!(
                    "{STAMP} was changed without restamp's webhook, so pods from before the last restart may remain"
                )
            }
            Self::WrittenAfterRevision => {
                format!("{RECORD} is missing, and {sources} was written after the newest revision")
            }
            Self::WrittenAfterCreation => {
                format!("{RECORD} is missing, and {sources} was written after the workload was created or last ran")
            }
            Self::WrittenAfterPods => {
                format!("{RECORD} is missing, and {sources} was written after some of the running pods started")
            }
            Self::WrittenBeforeFollowed => format!("{sources} was written before restamp began to follow it"),
            Self::EditedUnseen => format!("{sources} was created and then edited before restamp saw it"),
            Self::StartedBefore => {
                format!(
                    "the pods were running before restamp saw {sources}, so they may have read an earlier version of \
                     it"
                )
            }
            Self::WasImmutable => format!(
                "{sources} was immutable and has been replaced, but a kubelet keeps giving its cached old copy even \
                 to new pods while any pod on its node uses that name"
            ),
            Self::JobNotFound(job) => {
                format!("restamp stopped while it was creating {job}, and that Job does not exist")
            }
            Self::PodsUnchecked => format!(
                "{sources} changed and changed back, and restamp cannot list pods to find any that started in between"
            ),
            Self::MissedPins => format!(
                "some pods read {sources} directly instead of its pinned snapshot, and new pods might do the same"
            ),
            Self::Other(text) => return text.clone(),
        };
        match self {
            Self::WasImmutable => format!("{what}; list it in {PIN}, so that each version gets its own name"),
            Self::MissedPins => {
                format!("{what}; check restamp's webhook, then delete the pods that `restamp status` lists")
            }
            Self::JobNotFound(_) => format!("{what}; if it never ran, start it by hand"),
            Self::PodsUnchecked => format!("{what}; delete the pods that `restamp status` lists"),
            _ => format!("{what}; if the pods need the latest config, restart them by hand"),
        }
    }
}
