//! One write on its way through the webhook.
//!
//! [`Admission::begin`] puts back the marks that the write lost, and reads nothing. If there is a
//! [`StampReason`], the caller reads what each further step takes: [`Admission::join`] the group,
//! [`Admission::stamp`] the sources, and [`Admission::adopt`] the orphaned revision. Where it matters whether
//! the template really changes, [`Admission::confirm`] takes a dry run. However far the caller gets in the
//! time that it has, [`Admission::finish`] has a reply.
//!
//! An undo comes first, as [`undoing`] has it. [`Admission::start_afresh`] is for a copy whose snapshots are not there.

mod reply;
mod steps;
mod undoing;

pub use self::steps::{Admission, Aftermath, Reply};
