//! What the record says of one source.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    doubt::Doubt,
    history::{Data, History, Period},
};
use crate::model::{
    field,
    source::{KeySet, Pin, Reported, SourceDigest, Witness},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` if the source was absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<SourceDigest>,
    #[serde(default = "KeySet::all", skip_serializing_if = "KeySet::is_all")]
    pub keys: KeySet,
    /// Stands for which keys the digest covers, unless `keys` names them. A removal leaves no time on the source,
    /// so only this shows whether the time of its last write can be trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<u32>,
    /// Of a SecretProviderClass: how new the versions behind the digest are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<Reported>,
    /// A newer one moves nothing else, so it is written in its own time.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// Pods read this snapshot, and `digest` is known to be of its content. Without it the snapshot is read again.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Pin>,
    /// The source has been immutable since it got this digest, so a kubelet may keep it beyond its deletion.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub immutable: bool,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "History::is_empty")]
    pub history: History,
}

impl Entry {
    pub fn new(digest: Option<SourceDigest>, keys: KeySet) -> Self {
        let (names, reported, witness, snapshot, immutable, history) = Default::default();
        Self { digest, keys, names, reported, witness, snapshot, immutable, history }
    }

    pub fn data(&self) -> Data {
        Data::of(self.digest)
    }

    /// What restamp has last seen in the source.
    pub fn latest_data(&self) -> Data {
        self.history.latest().map_or_else(|| self.data(), |latest| latest.data)
    }

    pub fn has_pending_change(&self) -> bool {
        self.latest_data() != self.data()
    }

    pub fn is_missing(&self) -> bool {
        self.latest_data() == Data::Missing
    }

    /// For a source that has had its data since it was `written`, and that pods may have read before.
    pub fn begin_history(&mut self, written: Timestamp) {
        let mut latest = Period::new(Some(written), self.data());
        latest.names = self.names;
        self.history = History::from_iter([Period::new(None, Data::Older), latest]);
    }

    /// Its history, with the one period that an empty one stands for.
    pub fn full_history(&self) -> History {
        let mut only = Period::new(None, self.data());
        only.names = self.names;
        if self.history.is_empty() { History::from_iter([only]) } else { self.history.clone() }
    }

    /// Puts the pods that started `until` then in doubt.
    pub fn doubt(&mut self, doubt: Doubt, until: Timestamp) {
        self.history = self.full_history();
        self.history.doubt(doubt, until);
    }

    /// Whether it says what these keys of that snapshot hold.
    pub fn describes(&self, pin: Pin, keys: &KeySet) -> bool {
        self.snapshot == Some(pin) && self.keys == *keys
    }
}
