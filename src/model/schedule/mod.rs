//! When may stale pods restart?
//!
//! A change first waits out the settle time ([`Settling`]). Then a [`Schedule`] looks for a [`Hold`]: in
//! the policy's gate and settings, among the [`Obstacles`] in the cluster, and at the [`RolloutCap`].
//! Its answer is a [`Timing`].

mod cap;
mod hold;
mod obstacles;
mod settle;
mod timing;

pub use self::{
    cap::{Replaced, RolloutCap},
    hold::Hold,
    obstacles::{Obstacles, interruption},
    settle::Settling,
    timing::{Schedule, Timing, heeded},
};
