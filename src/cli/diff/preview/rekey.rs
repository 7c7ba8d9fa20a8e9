//! A record under another key, for a caller who may not read restamp's.
//!
//! A digest can be made anew if its content is at hand: in a snapshot, in the source, or in the file. A witness shows
//! which of those it is. Any other stays as it is, and so differs from them all, as it did under restamp's key.

use crate::model::{
    decide::Reading,
    record::{Data, Record},
    source::{HashingKey, KeySet, Likeness, Pin, Source, SourceDigest, SourceRef, Witness},
};

pub struct Rekeying<'a> {
    pub key: &'a HashingKey,
    pub namespace: &'a str,
    pub today: &'a Reading,
    /// With what the files would leave.
    pub applied: &'a Reading,
}

/// What a record says of the content behind one digest.
struct Clues<'a> {
    keys: &'a KeySet,
    snapshot: Option<Pin>,
    witness: Option<Witness>,
    /// As far as restamp has seen, the source still has it.
    is_todays: bool,
}

impl Rekeying<'_> {
    pub fn record(&self, mut record: Record) -> Record {
        record.key = self.key.id(self.namespace);
        for (source, entry) in record.sources.iter_mut().filter(|(_, entry)| entry.digest.is_some()) {
            let is_todays = !entry.has_pending_change();
            let clues = Clues { keys: &entry.keys, snapshot: entry.snapshot, witness: entry.witness, is_todays };
            if let Some(digest) = self.digest(source, &clues) {
                entry.history.rename(entry.data(), Data::of(Some(digest)), None);
                (entry.digest, entry.names) = (Some(digest), None);
            }
        }
        let rejected = record.rolled_back.iter_mut().flat_map(|it| &mut it.rejected);
        for (source, it) in rejected.filter(|(_, it)| it.digest.is_some()) {
            // The snapshot that was undone need not be what is rejected, if the source had been edited again by then.
            let clues = Clues { keys: &it.keys, snapshot: None, witness: it.witness, is_todays: true };
            it.digest = self.digest(source, &clues).or(it.digest);
        }
        record
    }

    fn digest(
        &self,
        source: &SourceRef,
        &Clues { keys, snapshot, witness, is_todays }: &Clues,
    ) -> Option<SourceDigest> {
        let likeness = |content: &Source| witness.map_or(Likeness::SameKeys, |it| it.compare(source, content, keys));
        let in_snapshot = snapshot.and_then(|pin| self.today.0.get(source)?.content(pin)?);
        // The witness of a Secret does not cover its values.
        let in_source = self.today.found(source).filter(|today| match likeness(today) {
            Likeness::SameData => true,
            Likeness::SameKeys => is_todays,
            Likeness::Different => false,
        });
        let in_file = self.applied.found(source).filter(|applied| likeness(applied) == Likeness::SameData);
        let content = in_snapshot.or(in_source).or(in_file)?;
        Some(self.key.digest(self.namespace, source, content, keys))
    }
}
