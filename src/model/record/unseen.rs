//! A change that restamp may have missed, kept for as long as pods from before it may run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::field;
use crate::model::time::whole_second;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unseen {
    /// The pods that were created before this are in doubt.
    pub before: Timestamp,
    /// For people.
    pub why: String,
    /// A restart or a release has begun to replace them since.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub replacing: bool,
}

impl Unseen {
    /// The pods that replace them may come within this very second.
    pub fn begin_replacing(&mut self, now: Timestamp) {
        (self.before, self.replacing) = (self.before.min(whole_second(now)), true);
    }
}
