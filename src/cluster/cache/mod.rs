//! What every replica knows of the cluster, kept up to date by watches.
//!
//! - [`Workloads`] has a reduced view of each workload, and which Rollouts refer to which.
//! - [`Sources`] has the metadata of every source, and fingerprints of those that are followed.
//! - [`Namespaces`] has which namespaces are in scope, and which are frozen.
//!
//! Each calls [`Enqueue`] with the workloads that a change concerns.

mod namespaces;
mod shared_read;
mod source_index;
mod sources;
pub mod watch;
mod workloads;

#[cfg(test)]
mod tests;

pub use self::{
    namespaces::Namespaces,
    sources::Sources,
    workloads::{Enqueue, Workloads},
};
