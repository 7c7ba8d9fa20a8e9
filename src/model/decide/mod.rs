//! Has the config changed, and what does a write come out of the webhook as?
//!
//! A policy selects the [`Wanted`] sources, and fetching them gives a [`Reading`]. Set against the record, that gives
//! a [`Decision`]: what has changed, and the marks for each way of acting on it. [`Pinning`] is what pins add, and
//! [`Rejection`] what an undo or a halt keeps out. An [`Admission`] takes one [`Write`] through the webhook.
//! It moves the stamp only for a [`StampReason`].

mod admission;
mod basis;
mod case;
mod compare;
mod csi;
mod decision;
mod halting;
mod histories;
mod marks;
mod orphans;
mod pinning;
mod reading;
mod reason;
mod rejection;
mod resets;
mod restore;
mod reuse;
mod undo;
mod undo_marks;
mod write;

pub use self::{
    admission::{Admission, Aftermath, Reply},
    basis::{Basis, Histories},
    compare::Missing,
    decision::Decision,
    halting::{halt_request, requested_halts},
    histories::Watched,
    orphans::Orphan,
    pinning::Pinning,
    reading::{Catalog, Fetched, Freshness, MAX_SOURCES, Observed, Reading, Snapshot, Wanted},
    reason::{StampReason, request},
    rejection::Rejection,
    resets::Resets,
    reuse::{Cached, Reuse},
    write::{Write, Writer},
};
