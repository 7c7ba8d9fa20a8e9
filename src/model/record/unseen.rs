//! A change that restamp may have missed, kept for as long as pods from before it may run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::field;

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
