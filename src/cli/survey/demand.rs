//! Which sources a group follows, and which of those need no reading.
//!
//! No selector picks many objects by name, so a list of the followed Secrets would bring all the others too. But a
//! Secret that still has the uid and the version of the record's witness has the record's digest, and metadata
//! shows that. The controller renews the witness after each write, so at rest no Secret is read at all.

use std::sync::Arc;

use super::listing::Listing;
use crate::model::{
    decide::Wanted,
    group::Group,
    policy::{Need, Policy},
    record::Record,
    source::{Likeness, Source, SourceKind, SourceRef},
};

pub struct Demand {
    pub policy: Policy,
    /// Each with what stands in for it, unless it has to be read.
    pub sources: Vec<(SourceRef, Option<Arc<Source>>)>,
}

impl Demand {
    pub fn of(group: &Group, policy: Policy, listing: &Listing) -> Self {
        let (wanted, record) = (Wanted::of(group, &policy, listing).sources, group.record());
        let stand_in = |source: &SourceRef| {
            let outline = listing.outline(source).filter(|_| source.kind == SourceKind::Secret)?;
            // With no record there is nothing to compare values with.
            let Some(record) = &record else { return Some(outline.clone()) };
            // Only the values can name the snapshot that is in doubt.
            let is_pin_in_doubt = policy.pins.get(source).is_some_and(|pin| wanted.contains(&pin.target(source)));
            as_recorded(source, outline, group, &policy, record).filter(|_| !is_pin_in_doubt).map(Arc::new)
        };
        let sources = wanted.iter().map(|source| (source.clone(), stand_in(source))).collect();
        Self { policy, sources }
    }
}

/// The outline with the record's digest, if the witness proves that to be today's.
fn as_recorded(name: &SourceRef, outline: &Source, group: &Group, policy: &Policy, record: &Record) -> Option<Source> {
    let (entry, followed) =
        (record.sources.get(name)?, policy.follows(name, group.usages(), Some(outline.visibility))?);
    // The witness says nothing of other keys, not even that they exist.
    let covers_all = entry.keys == followed.keys
        && !matches!(&followed.need, Need::Required(keys) if keys.iter().any(|key| !entry.keys.contains(key)));
    let (digest, is_same) = (entry.digest?, entry.witness?.compare(name, outline, &entry.keys) == Likeness::SameData);
    (covers_all && is_same).then(|| outline.clone().with_digest(followed.keys, digest))
}
