//! The last good config, as the command line finds it.

use super::referrers::Group;
use crate::model::{
    record::Record,
    source::{Pins, SourceRef},
    workload::{Images, Revision},
};

#[derive(Debug)]
pub struct LastGood<'a> {
    pub pins: Pins,
    pub images: Images,
    /// The retained revisions that have those pins and images, the likeliest to serve first.
    pub revisions: Vec<&'a Revision>,
}

impl<'a> LastGood<'a> {
    /// `revisions` are the group's, oldest first. If the record does not know, it is the newest with other config.
    pub fn of(group: &Group, revisions: &'a [Revision]) -> Option<Self> {
        let present = group.holder.marks.pins.read();
        let guess = || {
            let is_back = group.record().is_some_and(Record::has_an_undo) && group.aborted().is_none();
            let revision = revisions.iter().rfind(|it| (it.pins() == present) == is_back)?;
            Some((revision.pins(), Images::of(&revision.template)))
        };
        let (pins, images) = group.good().map(|good| (good.pins.clone(), good.images)).or_else(guess)?;
        let mut revisions: Vec<_> =
            revisions.iter().rev().filter(|it| it.pins() == pins && Images::of(&it.template) == images).collect();
        revisions.sort_by_key(|revision| !revision.has_ready_pods);
        Some(Self { pins, images, revisions })
    }

    pub(super) fn is_running(&self, group: &Group) -> bool {
        let (record, unpinned) = (group.record(), unpinned_changes(group));
        let last = record.and_then(|record| record.restarts.last());
        self.pins == group.holder.marks.pins.read()
            || match group.good().zip(record) {
                Some((known, record)) => known.is_in(&record.sources),
                // A guess must not take back pinned config that the last restart was not for.
                None => last.is_some_and(|last| last.sources().all(|source| unpinned.contains(source))),
            }
    }
}

/// The sources of the last restart that no undo takes back.
pub fn unpinned_changes(group: &Group) -> Vec<SourceRef> {
    let Some((record, last)) = group.record().and_then(|it| Some((it, it.restarts.last()?))) else { return Vec::new() };
    let has_snapshot = |source| record.is_pinned(source) || group.good().is_some_and(|good| good.pins.has(source));
    last.sources().filter(|source| !has_snapshot(source)).cloned().collect()
}
