//! The objects that belong to restamp itself, as typed Kubernetes objects.
//!
//! The [`Election`] runs on its Lease. An [`OwnSecret`] holds its hashing key, and another its CA.
//! [`Events`] publishes what it has to say about workloads.

mod events;
mod key;
pub mod lease;
pub mod secret;

pub use self::{events::Events, key::random, lease::Election, secret::OwnSecret};
