//! The controller. It runs on the leader, and decides nothing itself.
//!
//! Watches put workloads on the [`Queue`]. The [`Controller`] takes them off, a few at a time, and has
//! the [`Reconciler`] drive a visit of the model to each. An [`Executor`] applies the visit's effects:
//! [`Live`] to the cluster, or [`DryRun`] to a copy in memory. Beside that, it collects and mends snapshots.

mod dry_run;
mod executor;
mod leader;
mod queue;
mod reconcile;
mod snapshots;

pub use self::{
    dry_run::DryRun,
    executor::{Executor, Live},
    leader::Controller,
    queue::Queue,
    reconcile::Reconciler,
};
