//! A shared change goes out in stages, and halts if it fails.
//!
//! Each visit tells the leader's [`Stages`] how its workload stands with each source: a follower has a part in
//! every change that it waits for or has tried. A review of them all gives each its [`Turn`]. That goes by an order for
//! the stages that owners declare, and by a ladder for the default ones. A roll call first makes sure that no follower
//! is overlooked.
//!
//! All of this is derived from the records and the sources, so a new leader carries on. Only a halt is stored.

mod board;
mod follower;
mod forecast;
mod ladder;
mod order;
mod part;
mod review;
mod roll_call;
mod trial;
mod visited;

pub use self::{
    board::Stages,
    follower::Clearance,
    forecast::{Prospect, forecast},
    ladder::{FEWEST, stage_at},
    part::{Change, content_of},
    review::Turn,
    trial::{PATIENCE, Tried, Verdict},
    visited::Visited,
};
