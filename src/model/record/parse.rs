//! Reading the record's annotation, whoever has written it.

use serde::Deserialize;

use super::{
    migrate::Earlier,
    stored::{Record, VERSION},
};
use crate::model::source::{Pins, SourceRef};

/// Written by a later restamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "restamp.dev/applied has version {0}, which this restamp cannot read, so the workload is left alone; upgrade \
     restamp"
)]
pub struct NewerRecord(pub u64);

/// What the record's annotation turned out to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Nothing,
    Garbage,
    Newer(NewerRecord),
    Record(Box<Record>),
}

impl Stored {
    pub fn parse(text: Option<&str>) -> Self {
        Self::with_pending(text, None)
    }

    /// The annotation `pending` repeats the record's hold, and once was all that was stored of it.
    pub(super) fn with_pending(text: Option<&str>, pending: Option<&str>) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let Some(text) = text else { return Self::Nothing };
        match (serde_json::from_str::<Record>(text), serde_json::from_str::<Earlier>(text)) {
            (Ok(record), Ok(earlier)) if record.version == VERSION => {
                Self::Record(earlier.convert(record, pending).into())
            }
            _ => match serde_json::from_str(text) {
                Ok(Versioned { v }) if v > VERSION => Self::Newer(NewerRecord(v)),
                _ => Self::Garbage,
            },
        }
    }

    pub fn newer(&self) -> Option<NewerRecord> {
        match self {
            Self::Newer(newer) => Some(*newer),
            _ => None,
        }
    }

    /// Those that an undo would go back to. They are kept, though no revision may have them any more.
    pub fn good_snapshots(self) -> Vec<SourceRef> {
        self.record().iter().flat_map(Record::good_pins).flat_map(Pins::snapshots).collect()
    }

    pub fn record(self) -> Option<Record> {
        match self {
            Self::Record(record) => Some(*record),
            _ => None,
        }
    }
}
