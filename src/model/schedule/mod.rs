//! When may stale pods restart?
//!
//! A change first waits out the settle time ([`Settling`]). Then a [`Schedule`] looks for a [`Hold`]: in
//! the policy's gate and settings, among the [`Obstacles`] in the cluster, and in the [`Fleet`]: its
//! [`Stages`] and its [`RolloutCap`]. Its answer is a [`Timing`]. The fleet's [`Traffic`] paces what is no restart.

mod cap;
mod fleet;
mod hold;
mod obstacles;
mod settle;
mod stages;
mod timing;
mod traffic;

pub use self::{
    cap::{Replaced, RolloutCap},
    fleet::Fleet,
    hold::Hold,
    obstacles::{Obstacles, interruption},
    settle::Settling,
    stages::{
        Change, Clearance, FEWEST, PATIENCE, Prospect, Stages, Tried, Turn, Verdict, Visited, content_of, forecast,
        stage_at,
    },
    timing::{Schedule, Timing},
    traffic::Traffic,
};
