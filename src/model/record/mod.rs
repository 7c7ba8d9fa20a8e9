//! All that restamp stores on an object.
//!
//! [`Marks`] has each annotation as the text that is stored, and [`patch`] moves them. The main one is
//! the [`Record`]: where the workload's restarts stand, and an [`Entry`] for each source that the pods were started
//! with. An entry's [`History`] tells what a pod has read from when it started, and any [`Doubt`] about that. A
//! [`Receipt`] guards a restart that takes several writes. [`Good`] is where an undo goes, and [`RolledBack`] keeps out
//! what that or a [`Halt`] has rejected. A [`Forgery`] puts the pods that may have read it in doubt.
//!
//! The record stays at version 1. A new field must be optional, and losing it must restart nothing: an older replica
//! drops it when it writes. [`migrate`] reads the fields that earlier releases wrote.

mod doubt;
mod entry;
mod forgery;
mod good;
mod halt;
mod history;
mod marks;
pub mod migrate;
mod parse;
pub mod patch;
mod receipt;
mod rolled_back;
mod stored;

pub use self::{
    doubt::Doubt,
    entry::Entry,
    forgery::{Forgery, MAX_FORGERIES},
    good::Good,
    halt::{Halt, HaltOrder},
    history::{Data, History, Period},
    marks::{Marks, PinMarks},
    parse::{NewerRecord, Stored},
    patch::Layout,
    receipt::Receipt,
    rolled_back::{Rejected, Rejecter, RolledBack},
    stored::Record,
};
