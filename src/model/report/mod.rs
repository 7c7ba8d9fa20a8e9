//! What people are told.
//!
//! A [`Notice`] is something that happened. As a [`Report`] about some workloads it becomes a log line,
//! an Event on each, and perhaps a notification. A [`Doubt`] is a reason why pods may be stale although
//! the record says otherwise. A [`State`] is where a workload stands, for `status` and the metrics.

pub mod change;
pub mod doubt;
mod notice;
mod revisions;
mod state;

pub use self::{
    doubt::Doubt,
    notice::{Notice, Report, Severity},
    revisions::Revisions,
    state::State,
};
