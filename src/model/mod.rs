//! Everything that restamp decides. It is pure: no client, no runtime, and the time is an argument.
//!
//! The folders come in the order of a change's way, and each imports only those above it.
//!
//! | Folder | Answers |
//! |---|---|
//! | [`source`] | What is in a ConfigMap or a Secret? |
//! | [`workload`] | What does a template use, and how far has its rollout got? |
//! | [`policy`] | What does the owner ask for? |
//! | [`restart`] | Where does a restart stand, and what can move it? |
//! | [`record`] | What has restamp stored on the object? |
//! | [`group`] | Which objects restart together, and what does their status say? |
//! | [`freshness`] | Which config has a pod read? |
//! | [`health`] | Did the restart go well? |
//! | [`decide`] | Has the config changed, and what does a write come out of the webhook as? |
//! | [`schedule`] | When may they restart? |
//! | [`delivery`] | How do they restart? |
//! | [`pin`] | Which snapshots does a pod get, and which can go? |
//! | [`report`] | What are people told? |
//! | [`visit`] | What does the controller do next? |

pub mod annotation;
pub mod decide;
pub mod delivery;
mod field;
pub mod freshness;
pub mod group;
pub mod health;
pub mod json;
pub mod pin;
pub mod policy;
pub mod record;
pub mod report;
pub mod restart;
pub mod schedule;
pub mod source;
pub mod text;
pub mod time;
pub mod visit;
pub mod workload;

#[cfg(test)]
pub(crate) mod tests;
