//! The `replacing` annotation, which keeps a crash from repeating a restart that takes several writes.

use std::{fmt, str::FromStr};

use super::{marks::Marks, migrate};
use crate::model::source::{Checksum, ConfigHash};

/// Says that the restart from one record to a hash has begun. It is written in the same patch as a
/// Rollout's `spec.restartAt`, or just before a Job is created. It cannot be part of the record,
/// which may be on another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The record's id.
    record: Checksum,
    pub hash: ConfigHash,
}

impl Receipt {
    pub fn new(holder: &Marks, hash: ConfigHash) -> Self {
        Self { record: holder.record_id().unwrap_or_else(|| Checksum::of("")), hash }
    }

    /// The receipt on `member`, unless the holder's record has moved since.
    pub fn on(member: &Marks, holder: &Marks) -> Option<Self> {
        let receipt: Self = member.replacing.as_ref()?.parse().ok()?;
        let ids = [Self::new(holder, receipt.hash).record, migrate::record_in_receipt(holder.record.as_deref())];
        ids.contains(&receipt.record).then_some(receipt)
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
