//! The unit that restamp restarts.
//!
//! A [`Member`] is one workload, with what its owner has declared and the marks that are on it. A
//! [`Group`] is the member that holds a pod template, and the Rollouts that refer to it by
//! `workloadRef`; most groups have only the holder. [`progress`] is what their status says of a restart.

mod member;
pub mod progress;
mod referrers;

pub use self::{
    member::Member,
    referrers::{Group, MAX_REFERRERS},
};
