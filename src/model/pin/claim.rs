//! Whether an object holds what its name says. Anybody who may create a ConfigMap can use a snapshot's name.
//!
//! The name ends in a keyed digest of the content, which settles it if today's key gives the same. If not, the object
//! may still be from before a lost key, or from another cluster. So it takes evidence against it to call it forged.

use crate::model::{
    record::{Entry, Forgery, Record},
    source::{HashingKey, Likeness, Pin, SnapshotId, Source, SourceRef},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The key has given its id.
    Genuine,
    /// The key gives another, and nothing else speaks against it.
    Unproven,
    Forged,
}

/// An object with this `data`, under the name that `pin` gives to a snapshot of `source`.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub namespace: &'a str,
    pub source: &'a SourceRef,
    pub pin: Pin,
    pub data: &'a Source,
    /// `None` for a reader who lacks it.
    pub key: Option<&'a HashingKey>,
}

impl Claim<'_> {
    /// As far as the object alone tells. One that can be edited may have held anything, and may yet. The name for
    /// an absent source must have no object at all.
    pub fn verdict(&self) -> Verdict {
        if !self.data.is_immutable || self.pin == Pin::Absent {
            Verdict::Forged
        } else if self.is_named_after(self.data) {
            Verdict::Genuine
        } else {
            Verdict::Unproven
        }
    }

    /// For one that is unproven: the name is of today's key after all.
    pub fn is_refuted_by_source(&self, today: &Source) -> bool {
        self.is_named_after(today)
    }

    /// For one that is unproven. A record says what the followed keys of its snapshot hold: by their digest or, without
    /// the record's key, by a witness that the source still holds the same. It may also name this very object as forged.
    pub fn is_refuted_by_record(&self, record: &Record, today: Option<&Source>) -> bool {
        let Self { namespace, source, pin, data, key } = *self;
        if record.forgeries.contains(&Forgery { source: source.clone(), pin, since: data.created, until: None }) {
            return true;
        }
        let differs = |key: &HashingKey, entry: &Entry| {
            entry.digest.is_some_and(|it| it != key.digest(namespace, source, data, &entry.keys))
        };
        let Some(entry) = record.sources.get(source).filter(|entry| entry.snapshot == Some(pin)) else {
            return key.zip(record.good.as_ref()).is_some_and(|(key, good)| {
                good.describe(source, pin, &key.id(namespace)).is_some_and(|entry| differs(key, entry))
            });
        };
        match key.filter(|key| key.id(namespace) == record.key) {
            Some(key) => differs(key, entry),
            None => entry.witness.zip(today).is_some_and(|(witness, today)| {
                witness.compare(source, today, &entry.keys) == Likeness::SameData
                    && !data.changed_since(today, &entry.keys).is_empty()
            }),
        }
    }

    /// Recognises the content again, whatever becomes of the key. It is not secret, so it is never shown.
    pub fn content(&self) -> SnapshotId {
        HashingKey([0; 32]).snapshot_id(self.namespace, &self.pin.target(self.source), self.data)
    }

    fn is_named_after(&self, data: &Source) -> bool {
        self.key.is_some_and(|key| self.pin == Pin::Snapshot(key.snapshot_id(self.namespace, self.source, data)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{
        record::Good,
        source::{KeySet, Visibility, Witness},
        workload::Images,
    };

    const KEY: HashingKey = HashingKey([1; 32]);
    const LATER_KEY: HashingKey = HashingKey([2; 32]);

    fn data(followed: &str, other: &str, immutable: bool) -> Source {
        let object = json!({"metadata": {"uid": "1"}, "immutable": immutable});
        Source::new([("followed", followed.as_bytes()), ("other", other.as_bytes())])
            .described(Visibility::Plain, &object)
    }

    #[test]
    fn it_takes_evidence_to_call_a_snapshot_forged() {
        let (source, keys, taken) = ("configmap/app".parse().unwrap(), KeySet::one("followed"), data("a", "a", true));
        let pin = Pin::Snapshot(KEY.snapshot_id("shop", &source, &taken));
        let mut record = Record::empty(KEY.id("shop"));
        let entry = Entry::new(Some(KEY.digest("shop", &source, &taken, &keys)), keys.clone());
        let witness = Witness::of(&source, &taken, &keys);
        record.sources.insert(source.clone(), Entry { snapshot: Some(pin), witness, ..entry });
        let is_forged = |data: &Source, key, today: &Source| {
            let claim = Claim { namespace: "shop", source: &source, pin, data, key };
            match claim.verdict() {
                Verdict::Unproven => {
                    claim.is_refuted_by_source(today) || claim.is_refuted_by_record(&record, Some(today))
                }
                verdict => verdict == Verdict::Forged,
            }
        };

        let (changed, forged) = (data("b", "b", false), data("x", "a", true));
        for key in [Some(&KEY), Some(&LATER_KEY), None] {
            for today in [&taken, &changed, &data("a", "b", false)] {
                assert!(!is_forged(&taken, key, today));
            }
            assert!(is_forged(&forged, key, &taken) && is_forged(&data("a", "a", false), key, &taken));
        }
        assert!(is_forged(&forged, Some(&KEY), &changed), "by the record alone");
        assert!(is_forged(&data("a", "x", true), Some(&KEY), &taken), "by the source alone");

        let mut later = Record::empty(KEY.id("shop"));
        later.good = Some(Good::of(&record.key, &record.sources, Images::of(&json!({})), jiff::Timestamp::UNIX_EPOCH));
        let is_refuted = |data, key| {
            Claim { namespace: "shop", source: &source, pin, data, key: Some(key) }.is_refuted_by_record(&later, None)
        };
        assert!(is_refuted(&forged, &KEY), "by the last good config alone");
        assert!(!is_refuted(&taken, &KEY) && !is_refuted(&taken, &LATER_KEY));

        let mut told = Record::empty(KEY.id("shop"));
        told.forgeries.push(Forgery { source: source.clone(), pin, since: forged.created, until: None });
        let claim = Claim { namespace: "shop", source: &source, pin, data: &forged, key: None };
        assert!(claim.is_refuted_by_record(&told, None), "by an earlier leader's word alone");
    }
}
