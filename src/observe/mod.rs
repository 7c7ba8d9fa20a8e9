//! What restamp shows of itself: logs, metrics, health and notifications.

pub mod endpoints;
pub mod logs;
pub mod metrics;
pub mod notifications;
