//! Are the pods stale, and what does a write come out of the webhook as?
//!
//! A policy selects the [`Wanted`] sources, and fetching them gives a [`Reading`]. Set against the
//! record, that gives a [`Decision`]: a [`Verdict`], and the marks for each way of acting on it. A
//! [`Census`] tells whether the pods have been replaced already, and [`strays`] which of them a revert has
//! left behind. An [`Admission`] takes one [`Write`] through the webhook.
//! It moves the stamp only for a [`StampReason`].

mod admission;
mod compare;
mod csi;
mod dating;
mod decision;
mod marks;
mod orphans;
mod pods;
mod reading;
mod reason;
mod restore;
pub mod strays;
mod write;

pub use self::{
    admission::{Admission, Reply},
    compare::Missing,
    dating::Recollection,
    decision::{Basis, Decision, News, Verdict},
    orphans::Orphan,
    pods::{Census, Pods},
    reading::{Catalog, Fetched, Freshness, MAX_SOURCES, Reading, Wanted},
    reason::{StampReason, request},
    write::{Write, Writer},
};
