//! What restamp shows of itself: logs, metrics, health and notifications.
//!
//! [`metrics::Metrics`] is the one registry, and [`endpoints`] serves it beside the probes. A
//! [`notifications::Notifier`] has a bounded queue of messages for one destination.

pub mod endpoints;
pub mod logs;
pub mod metrics;
pub mod notifications;
