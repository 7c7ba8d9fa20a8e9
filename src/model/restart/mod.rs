//! Where a workload's restart stands.
//!
//! [`Restarts`] is the one stored value: what is [`Due`] next, the [`HeldRestart`] that waits, and the last
//! [`Restart`] with its [`Step`]. Nothing changes it but an [`Event`], by the table in [`Restarts::advance`]. The
//! webhook and the controller both go through that table.

mod eviction;
mod held;
mod state;
mod transitions;

pub use self::{
    eviction::Eviction,
    held::{HeldFor, HeldRestart, HoldKind},
    state::{Due, Outcome, Readmission, Restart, Start, Step},
    transitions::{Event, Restarts},
};
