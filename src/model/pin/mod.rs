//! Snapshots, from their making to their end.
//!
//! [`snapshot`] is the copy of a source, and [`Taken`] what has come of making some. [`PodPins`] points a new pod at the
//! snapshots of its revision. A snapshot's [`User`]s are the templates, revisions and pods that name it, and the
//! [`Collector`] says when it has had none for long enough. An object with a snapshot's name is a [`Claim`] until its
//! content has been checked. Which pins a template gets is part of the decision, in `decide/pinning.rs`.

mod claim;
mod collector;
mod keys;
mod owner;
mod pod;
mod snapshot;
mod taken;
mod user;

pub use self::{
    claim::{Claim, Verdict},
    collector::{Address, Collector},
    keys::KeyNames,
    owner::NamedOwner,
    pod::PodPins,
    snapshot::snapshot,
    taken::Taken,
    user::{User, Wait},
};
