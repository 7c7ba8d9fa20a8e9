//! One workload's part in one change.

use std::sync::Arc;

use jiff::Timestamp;

use super::trial::{Tried, Verdict};
use crate::model::{
    policy::Staging,
    record::Halt,
    restart::Stage,
    source::{HashingKey, KeySet, Source, SourceDigest, SourceKind, SourceRef},
    workload::WorkloadId,
};

/// A namespace, and a source as it is known there.
pub type Address = (Arc<str>, SourceRef);

pub fn address(follower: &WorkloadId, source: &SourceRef) -> Address {
    (source.namespace().map_or_else(|| follower.namespace.clone(), Arc::from), source.at_home())
}

/// Those with the same one share their default stages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// `None` if copies count as one.
    namespace: Option<Arc<str>>,
    content: SourceDigest,
}

impl Change {
    /// `None` for a source that has no default stages.
    pub fn of(follower: &WorkloadId, source: &SourceRef, found: Option<&Source>, staging: Staging) -> Option<Self> {
        (source.kind == SourceKind::ConfigMap && staging.is_on()).then(|| Self {
            namespace: (!staging.copies).then(|| address(follower, source).0),
            content: content_of(source, found),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// With its trial of the content before, if that is recent or has failed.
    Waiting(Option<Tried>),
    Halted(Halt),
    Reached(Tried),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub source: SourceRef,
    /// The source's resource version.
    pub version: u64,
    /// Stands for the followed keys.
    pub(super) data: SourceDigest,
    /// It stays in this one until its own keys change, so that an edit to another key starts nothing anew.
    pub(super) change: Option<Change>,
    pub(super) place: Place,
    /// The default stage that its hold names.
    pub(super) held_in: Option<Stage>,
    /// How many further changes have come while nothing but the stages kept it.
    pub(super) overtaken: u32,
}

impl Part {
    pub(super) fn new(source: &SourceRef, found: Option<&Source>, keys: &KeySet, place: Place) -> Self {
        let (version, data) = (found.map_or(0, |found| found.version), digest(source, found, keys));
        Self { source: source.clone(), version, data, change: None, place, held_in: None, overtaken: 0 }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.place, Place::Waiting(_))
    }

    pub(super) fn is_reached(&self) -> bool {
        matches!(self.place, Place::Reached(_))
    }

    /// Its trial of this content or, while it waits, of the content before.
    pub(super) fn tried(&self) -> Option<Tried> {
        match self.place {
            Place::Waiting(tried) => tried,
            Place::Halted(_) => None,
            Place::Reached(tried) => Some(tried),
        }
    }

    pub(super) fn tried_mut(&mut self) -> Option<&mut Tried> {
        match &mut self.place {
            Place::Waiting(tried) => tried.as_mut(),
            Place::Halted(_) => None,
            Place::Reached(tried) => Some(tried),
        }
    }

    /// Whether it waits for what may mend the content before: that has failed here, or may yet.
    pub(super) fn is_exposed(&self, now: Timestamp) -> bool {
        let is_in_doubt = |it: Tried| it.verdict == Verdict::Failed || it.is_awaited_until(now).is_some();
        self.is_waiting() && self.tried().is_some_and(is_in_doubt)
    }

    /// Whether there is nothing more to it than a verdict which nobody may come to ask for.
    pub(super) fn is_past(&self, now: Timestamp) -> bool {
        matches!(self.place, Place::Reached(it) if it.has_ended && it.verdict != Verdict::Failed && !it.is_recent(now))
    }
}

/// Stands for a source's name and all its content, whichever copy it is.
pub fn content_of(source: &SourceRef, found: Option<&Source>) -> SourceDigest {
    digest(source, found, &KeySet::ALL)
}

/// The same in every namespace, and under any key of restamp's. So it is never stored or shown.
fn digest(source: &SourceRef, found: Option<&Source>, keys: &KeySet) -> SourceDigest {
    HashingKey([0; 32]).digest("", &source.at_home(), found.unwrap_or(&Source::default()), keys)
}
