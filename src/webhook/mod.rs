//! The admission webhook: an AdmissionReview in, a JSON Patch out.
//!
//! The [`Server`] takes reviews within bounds on memory and time, and hands those of workloads to the
//! [`Webhook`]. That never denies and has no side effects, so a dry run comes out exactly as the real
//! write would. [`Trust`] keeps the API server calling it.

mod load;
mod registration;
mod review;
mod server;
mod trust;
mod workloads;

pub use self::{
    server::Server,
    trust::{Identity, Trust},
    workloads::Webhook,
};
