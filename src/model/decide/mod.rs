//! Are the pods stale, and what does a write come out of the webhook as?
//!
//! A policy selects the [`Wanted`] sources, and fetching them gives a [`Reading`]. Set against the
//! record, that gives a [`Decision`]: a [`Verdict`], and the marks for each way of acting on it. A
//! [`Census`] tells whether the pods have been replaced already, and [`strays`] which of them a revert has
//! left behind. [`Pinning`] is what pins add. An [`Admission`] takes one [`Write`] through the webhook.
//! It moves the stamp only for a [`StampReason`].

mod admission;
mod compare;
mod csi;
mod dating;
mod decision;
mod marks;
mod orphans;
mod pinning;
mod pods;
mod reading;
mod reason;
mod resets;
mod restore;
mod reuse;
pub mod strays;
mod undo;
mod write;

pub use self::{
    admission::{Admission, Aftermath, Reply},
    compare::Missing,
    dating::Recollection,
    decision::{Basis, Decision, News, Verdict},
    orphans::Orphan,
    pinning::Pinning,
    pods::{Census, Pods},
    reading::{Catalog, Fetched, Freshness, MAX_SOURCES, Observed, Reading, Snapshot, Wanted},
    reason::{PROBE, StampReason, request},
    resets::Resets,
    reuse::{Cached, Reuse},
    write::{Write, Writer},
};
