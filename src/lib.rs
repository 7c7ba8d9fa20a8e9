//! restamp restarts Kubernetes workloads when the ConfigMaps and Secrets that they use change.
//!
//! The controller decides *when*, and bumps a trigger field. The webhook decides *what is
//! written*, on everybody's writes. Both go by [`model`], which is pure; the rest is a thin shell.

mod app;
pub mod cli;
mod cluster;
mod controller;
#[doc(hidden)]
pub mod model;
mod observe;
mod retry;
mod tls;
mod webhook;
