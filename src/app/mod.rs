//! What `restamp run` wires together.
//!
//! One process is a [`replica::Replica`]. Every replica watches the cluster, serves the webhook and
//! answers probes. The one that holds the Lease also runs the controller, and renews restamp's own
//! Secrets and its webhook registration.

pub mod flags;
mod replica;
mod run;

pub use self::run::run;
