//! All that pins and rejections go by.

use jiff::Timestamp;

use super::reading::Reading;
use crate::model::{
    group::Group,
    policy::Policy,
    record::{Record, Rejected},
    source::{HashingKey, KeySet, Source, SourceDigest, SourceRef},
};

/// All that is compared, but for the comparison.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub reading: &'a Reading,
    pub recorded: &'a Record,
    pub key: &'a HashingKey,
    pub now: Timestamp,
}

/// What is in a source or a snapshot. `None` if there is no such source.
pub(super) type Content<'a> = Option<&'a Source>;

impl Case<'_> {
    pub fn digest(self, source: &SourceRef, content: Content, keys: &KeySet) -> Option<SourceDigest> {
        content.map(|data| self.key.digest(&self.group.id().namespace, source, data, keys))
    }

    pub fn is_today(self, source: &SourceRef, rejected: &Rejected) -> bool {
        self.is(source, self.reading.found(source), rejected)
    }

    pub fn is(self, source: &SourceRef, content: Content, rejected: &Rejected) -> bool {
        self.digest(source, content, &rejected.keys) == rejected.digest
    }
}
