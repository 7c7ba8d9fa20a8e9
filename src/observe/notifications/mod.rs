//! Restarts, their outcomes and holds, sent to chats or to any endpoint.
//!
//! The install names each [`Destination`], and a namespace chooses among them (`routes`). The [`Notifier`] turns a
//! notice into a `note`, and puts it into the `backlog` of each chosen destination, where every namespace has a lane
//! of its own. The `outbox` bounds them all. A destination's `sender` waits until a burst is over and the `pace`
//! allows, takes a `digest` of as many notes as fit in one message, and posts it to the `endpoint` in its [`Format`].
//! A digest that is refused for its size goes back to the backlog, which then makes smaller ones.
//!
//! Only the notifier, the sender and the endpoint wait or read the clock. A URL is a credential, and is never logged.

mod backlog;
mod destination;
mod digest;
mod endpoint;
mod format;
mod halts;
mod note;
mod notifier;
mod outbox;
mod pace;
mod routes;
mod sender;
mod size;
#[cfg(test)]
mod tests;

pub use self::{
    destination::{Address, DEFAULT, Destination, is_name},
    format::Format,
    notifier::{Notifier, Senders},
};
