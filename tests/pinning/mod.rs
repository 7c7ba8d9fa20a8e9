//! Pinned config: snapshots, undos and canaries.

mod automatic_undos;
mod fitting_in;
pub mod pinned;
mod pinned_canary;
mod pinned_faults;
mod policies;
mod snapshots;
mod undos;
