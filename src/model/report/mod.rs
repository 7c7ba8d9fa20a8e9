//! What people are told.
//!
//! A [`Notice`] is something that happened. As a [`Report`] about some workloads it becomes a log line,
//! an Event on each, and perhaps a notification. A [`Doubt`] is a reason why pods may be stale although
//! the record says otherwise. A [`State`] is where a workload stands, and a [`Standing`] is one that has been
//! checked against the [`Evidence`] of its sources and pods.

pub mod change;
pub mod doubt;
mod evidence;
mod notice;
mod revisions;
mod standing;
mod state;
pub mod trouble;

pub use self::{
    doubt::Doubt,
    evidence::{Evidence, Finding},
    notice::{Notice, Report, Severity},
    revisions::Revisions,
    standing::Standing,
    state::State,
};
