//! Everything restamp knows and decides. No client, no runtime, and the time is an argument.
//!
//! An object is reduced to a [`workload::Workload`]. With the Rollouts that refer to it, it forms a
//! [`group::Group`], whose [`policy::Policy`] selects sources. A [`reading::Reading`] of those,
//! set against the [`record::Record`], gives the [`decision::Decision`]. From there
//! [`admission`] says what a write comes out as, and [`plan`] what the controller does next.

pub mod admission;
pub mod annotation;
pub mod csi;
pub mod decision;
pub mod digest;
pub mod group;
pub mod hold;
pub mod json;
pub mod kind;
pub mod marks;
pub mod notice;
pub mod pacing;
pub mod pending;
pub mod plan;
pub mod policy;
pub mod reading;
pub mod record;
pub mod rerun;
pub mod scope;
pub mod slots;
pub mod source;
pub mod state;
pub mod status;
pub mod template;
pub mod usage;
pub mod workload;

#[cfg(test)]
pub(crate) mod tests;
