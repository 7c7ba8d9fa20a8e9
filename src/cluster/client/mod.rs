//! Requests that go to the API server now, with no cache in between.
//!
//! An [`Api`] sends them to a [`Path`], which names a [`Resource`] or one object of it. restamp's own
//! objects are typed. Users' objects stay JSON, so that fields which restamp does not know survive.

mod api;
mod collection;
mod connection;
mod error;
pub mod fetch;
pub mod jobs;
pub mod obstacles;
mod path;
pub mod pods;
mod raw;
pub mod revisions;
pub mod snapshot_users;
mod throttling;

pub use self::{
    api::Api,
    collection::{Event, Pages, Query},
    connection::Connection,
    error::{Error, Result},
    path::{Path, Resource},
    raw::{Identity, Raw},
};
