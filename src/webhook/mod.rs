//! The admission webhook: an AdmissionReview in, a JSON Patch out.
//!
//! The [`Server`] takes reviews from the API server alone, within bounds on memory and time, and hands those of
//! workloads and pods to the [`Webhook`]. That never denies. Its one side effect is to create snapshots, and a dry run
//! comes out as the real write would, with none. [`Trust`] keeps the API server calling it.

mod callers;
mod fights;
mod load;
mod pods;
mod registration;
mod review;
mod server;
mod trust;
mod workload_ref;
mod workloads;

pub use self::{
    server::Server,
    trust::{Identity, Trust},
    workloads::Webhook,
};
