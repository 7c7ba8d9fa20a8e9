//! What is followed, when a restart may go ahead, how it reaches the pods, and who is told.

mod evictions;
mod holds;
mod in_place;
mod more_kinds;
mod namespace_defaults;
mod notifications;
mod other_webhooks;
pub mod owners;
mod reloader_annotations;
mod stages;
mod workload_ref;
