//! The webhook's certificate.
//!
//! [`Serving`] holds the one that new connections get. It is supplied either by restamp's own CA, the
//! [`authority::Authority`], or from [`mounted`] files that somebody else renews.

pub mod authority;
pub mod mounted;
mod serving;

pub use self::serving::Serving;
