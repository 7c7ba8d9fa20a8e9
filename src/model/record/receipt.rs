//! The `replacing` annotation, which keeps a crash from repeating a restart that takes several writes.

use std::{fmt, str::FromStr};

use super::marks::Marks;
use crate::model::source::{Checksum, ConfigHash};

/// Says that the restart from one record to a hash has begun. It is written in the same patch as a
/// Rollout's `spec.restartAt`, or just before a Job is created. It cannot be part of the record,
/// which may be on another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// Of the record's exact text.
    record: Checksum,
    pub hash: ConfigHash,
}

impl Receipt {
    pub fn new(holder: &Marks, hash: ConfigHash) -> Self {
        Self { record: holder.record_checksum(), hash }
    }

    /// The receipt on `member`, unless the holder's record has moved since. A hold does not count as
    /// a move: a visit that has yet to see the receipt may write one.
    pub fn on(member: &Marks, holder: &Marks) -> Option<Self> {
        let receipt: Self = member.replacing.as_ref()?.parse().ok()?;
        let texts = [holder.record_without_hold(), holder.record_at_rest()];
        let is_valid = receipt.record == holder.record_checksum()
            || texts.iter().flatten().any(|record| receipt.record == Checksum::of(record));
        is_valid.then_some(receipt)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", self.record, self.hash)
    }
}

impl FromStr for Receipt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (record, hash) = text.split_once(" with ").ok_or("expected RECORD with HASH")?;
        Ok(Self { record: record.parse()?, hash: hash.parse()? })
    }
}
