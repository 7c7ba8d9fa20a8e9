//! What people are told.
//!
//! A [`Notice`] is something that happened. As a [`Report`] about some workloads it becomes a log line,
//! an Event on each, and perhaps a notification. A [`Suspicion`] is a reason why pods may be stale although
//! the sources match the record. A [`State`] is where a workload stands, and a [`Standing`] is one that has been
//! checked against the [`Evidence`] of its sources and pods.

pub mod change;
mod evidence;
mod notice;
mod reach;
mod revisions;
mod snapshots;
mod standing;
mod state;
mod suspicion;
pub mod trouble;
mod way;

pub use self::{
    evidence::{Evidence, Finding},
    notice::{Notice, Report, Severity},
    reach::{Exposure, Reach},
    revisions::Revisions,
    snapshots::{PodFault, Remedy, SnapshotTrouble},
    standing::{OldPod, Standing},
    suspicion::{Suspects, Suspicion},
    way::{Lot, Position, Sighting, place},
};
pub use crate::model::restart::State;
