//! restamp beside the real programs that people use it with.

mod alerts;
mod argo_cd;
pub mod argo_rollouts;
mod flux;
mod health_checks;
mod helm;
mod peers;
mod stories;
mod terraform;
