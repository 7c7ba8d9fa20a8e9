//! What every replica knows of the cluster, kept up to date by watches.
//!
//! - [`Workloads`] has a reduced view of each workload, and which Rollouts refer to which.
//! - [`Sources`] has the metadata of every source, and fingerprints of those that are followed. Its ledger says
//!   which snapshots hold what their names say.
//! - [`Namespaces`] has which namespaces are in scope, and which are frozen.
//!
//! Each calls [`Enqueue`] with the workloads that a change concerns. [`SnapshotUsers`] has the revisions
//! and pods that have pins.

mod by_namespace;
mod inspection;
mod ledger;
mod namespaces;
mod shared_read;
mod snapshot_users;
mod source_index;
mod sources;
pub mod watch;
mod workloads;

#[cfg(test)]
mod tests;

pub use self::{
    ledger::{Forged, Found, Minted},
    namespaces::Namespaces,
    shared_read::UnderWay,
    snapshot_users::{PINNED_ONLY, SnapshotUsers},
    sources::Sources,
    workloads::{Enqueue, Workloads},
};
