//! All that restamp stores on an object.
//!
//! [`Marks`] has each annotation as the text that is stored, and [`patch`] moves them. The main one is
//! the [`Record`]: an [`Entry`] for each source that the pods were started with, the [`LastRestart`],
//! and the [`HeldRestart`] that waits behind it. Its [`Timeline`] tells what a pod has read from when it
//! started, and its [`Eviction`] which pods are yet to go. A [`Receipt`] guards a restart that takes several writes.
//! [`RolledBack`] keeps out what an undo has rejected.
//!
//! The record stays at version 1. A new field must be optional, and losing it must restart nothing:
//! an older replica drops it when it writes. If the field can change while a restart is half done, the
//! receipt must allow for that, as it does for `held` and `timeline`.

mod entry;
mod eviction;
mod field;
mod held;
mod last;
mod marks;
pub mod patch;
mod receipt;
mod rolled_back;
mod stored;
mod timeline;
mod unseen;

pub use self::{
    entry::Entry,
    eviction::Eviction,
    held::{HeldRestart, HoldKind},
    last::{LastRestart, Outcome},
    marks::{Marks, PinMarks},
    patch::Layout,
    receipt::Receipt,
    rolled_back::{Rejected, RolledBack},
    stored::{Alias, NewerRecord, Record, Stored},
    timeline::{End, Phase, Span, Timeline},
    unseen::Unseen,
};
