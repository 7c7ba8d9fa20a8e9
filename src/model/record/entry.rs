//! What the record says of one source.

use serde::{Deserialize, Serialize};

use super::field;
use crate::model::source::{KeySet, Pin, Reported, SourceDigest, Witness};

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
}

impl Entry {
    /// Whether it says what these keys of that snapshot hold.
    pub fn describes(&self, pin: Pin, keys: &KeySet) -> bool {
        self.snapshot == Some(pin) && self.keys == *keys
    }
}
