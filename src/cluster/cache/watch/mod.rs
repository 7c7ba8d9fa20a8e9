//! List and watch.
//!
//! A [`Watcher`] starts a [`Watch`], which hands each [`Change`] to a sink and keeps no object itself.
//! [`Synced`] tells whether a set of watches has listed, and whether any is behind.

mod seen;
mod synced;
mod task;
mod watcher;

pub use self::{seen::Change, synced::Synced, task::Watch, watcher::Watcher};
