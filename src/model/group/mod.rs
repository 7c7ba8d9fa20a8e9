//! The unit that restamp restarts.
//!
//! A [`Member`] is one workload, with what its owner has declared and the marks that are on it. A
//! [`Group`] is the member that holds a pod template, and the Rollouts that refer to it by
//! `workloadRef`; most groups have only the holder. [`progress`] is what their status says of a restart.
//! A [`Departure`] is pinned config that they have gone back from, which the [`Trail`] of revisions shows if the record
//! does not. An [`UndoTarget`] is a template with which `restamp undo` goes back to the [`LastGood`] config.

mod departure;
mod last_good;
mod member;
pub mod progress;
mod referrers;
mod trail;
mod undo_target;

pub use self::{
    departure::Departure,
    last_good::{LastGood, unpinned_changes},
    member::Member,
    referrers::{Group, MAX_REFERRERS},
    trail::Trail,
    undo_target::{NoWayBack, UndoTarget},
};
