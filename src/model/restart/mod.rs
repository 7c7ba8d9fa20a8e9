//! Where a workload's restart stands.
//!
//! [`Restarts`] is the one stored value: what is [`Due`] next, the [`HeldRestart`] that waits, and the last
//! [`Restart`] with its [`Step`]. Nothing changes it but an [`Event`], by the table in [`Restarts::advance`]. The
//! webhook and the controller both go through that table. Until it has passed its bake, a restart is on trial: it
//! keeps how things stood [`Before`] it, and any [`Trouble`].

mod eviction;
mod held;
mod names;
mod stage;
mod state;
mod transitions;
mod trial;

pub use self::{
    eviction::Eviction,
    held::{HeldFor, HeldRestart, HoldKind},
    names::State,
    stage::Stage,
    state::{Due, Outcome, Readmission, Restart, Start, Step},
    transitions::{Event, Restarts},
    trial::{Before, Excuse, NotUndone, Trouble},
};
