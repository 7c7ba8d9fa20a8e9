//! What is left to go by when a workload has no record.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::{
    annotation::RECORD,
    decide::{Basis, Decision, Reading},
    group::{Group, Member},
    json::Lenient,
    record::{Record, Stored},
    source::{Source, SourceRef},
    workload::{Revision, kind::DEPLOYMENT},
};

#[derive(Clone, Debug, Default)]
pub struct Revisions {
    /// When the newest was made. A kind with no revisions has its creation here, or its last scheduled run.
    newest: Option<Timestamp>,
    /// The resource version of the newest, if that is a ControllerRevision.
    newest_version: Option<u64>,
    /// The record that Kubernetes has copied to the latest ReplicaSet, and that one's revision number.
    kept: Option<(i64, Option<Box<Record>>)>,
    /// Some revision has a copy of a record, so the workload is not new to restamp.
    had_record: bool,
}

impl Revisions {
    /// Whether they are worth a request. Most sources are older than their workload, and a Deployment that
    /// has never been edited cannot have lost a record.
    pub fn are_needed(group: &Group, reading: &Reading, decision: &Decision) -> bool {
        let holder = &group.holder.workload;
        let is_untouched =
            holder.id.kind.revisions.is_none() || (*holder.id.kind == DEPLOYMENT && holder.generation <= 1);
        decision.basis == Basis::NoRecord && (!is_untouched || reading.written_after(group.created()).next().is_some())
    }

    pub fn of_kind_with_none(object: &Value) -> Self {
        Self { newest: object.created().max(object.time("status.lastScheduleTime")), ..Self::default() }
    }

    /// Takes the metadata of a revision that may be the group's.
    pub fn add(&mut self, group: &Group, revision: &Value) {
        let is_owned_by = |member: &Arc<Member>| {
            let mut owners = revision.items("metadata.ownerReferences").iter();
            owners.any(|owner| owner.text("uid") == Some(&member.workload.uid))
        };
        if !group.members().any(is_owned_by) {
            return;
        }
        self.newest = self.newest.max(revision.created());
        self.had_record |= revision.annotation(RECORD).is_some();
        match Revision::annotated_number(revision) {
            None => self.newest_version = self.newest_version.max(Some(revision.version())),
            Some(number) if is_owned_by(&group.holder) && self.kept.as_ref().is_none_or(|(kept, _)| *kept < number) => {
                self.kept = Some((number, Stored::parse(revision.annotation(RECORD)).record().map(Box::new)));
            }
            Some(_) => {}
        }
    }

    pub fn go_by_versions(&self) -> bool {
        self.newest_version.is_some()
    }

    /// For where etcd is split by resource, so that a revision's version says nothing of a source's.
    #[must_use]
    pub fn without_versions(self) -> Self {
        Self { newest_version: None, ..self }
    }

    pub(super) fn are_older_than(&self, time: Timestamp) -> bool {
        self.newest.is_some_and(|newest| newest < time)
    }

    /// The sources that may have changed since the pods started. A removed key or source leaves no time, and
    /// shows only against the kept record, or as a later version that no write accounts for.
    pub(super) fn newer_sources(&self, group: &Group, reading: &Reading, decision: &Decision) -> Vec<SourceRef> {
        let Some(newest) = self.newest else { return Vec::new() };
        let kept = self.kept.as_ref().and_then(|(_, record)| record.as_ref());
        let changed = kept.map(|kept| decision.changed_since(kept, reading, &group.id().namespace)).unwrap_or_default();
        let is_newer = |found: &Source| {
            let is_later_version = self.newest_version.is_some_and(|version| found.version > version);
            // An ordinary release writes its config a moment before its template, so a tie is no cause for doubt,
            // unless a record has been lost.
            let may_follow = self.had_record && kept.is_none() && (is_later_version || self.newest_version.is_none());
            found.written > newest
                || (found.written == newest && may_follow)
                || (is_later_version && found.touched <= Some(newest))
        };
        let newer = |source: &&SourceRef| changed.contains(source) || reading.found(source).is_some_and(is_newer);
        reading.0.keys().filter(newer).cloned().collect()
    }
}
