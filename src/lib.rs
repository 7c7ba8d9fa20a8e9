//! restamp restarts Kubernetes workloads when the ConfigMaps and Secrets that they use change.
//!
//! The controller finds out *when*, and bumps a trigger field. The webhook moves the stamp, on that
//! write and on everybody else's. Both leave every decision to [`model`], which is pure.
//! `docs/development.md` follows one change through the code.

mod app;
pub mod cli;
mod cluster;
mod controller;
#[doc(hidden)]
pub mod model;
mod observe;
mod retry;
mod tasks;
mod tls;
mod webhook;
