//! Pinned config: snapshots, undos and canaries.

pub mod pinned;
mod pinned_canary;
mod pinned_faults;
mod policies;
mod undos;
