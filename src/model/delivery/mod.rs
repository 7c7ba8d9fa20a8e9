//! How pods come to run new config: one file for each method.
//!
//! Each turns a decision into a list of [`Effect`]s. The controller may die between any two of them,
//! so each method says how the next leader finishes the restart without repeating it.

mod effect;
pub mod eviction;
pub mod rerun;
pub mod restart_at;
pub mod rollout;

pub use self::effect::{Effect, Via};
