//! What restamp shows of itself: logs, metrics, health and notifications.
//!
//! [`metrics::Metrics`] counts what happens, [`workload_metrics`] adds where the workloads stand, and [`endpoints`]
//! serves both beside the probes. A [`notifications::Notifier`] gathers messages for the destinations that each
//! namespace has chosen.

pub mod endpoints;
pub mod logs;
pub mod metrics;
pub mod notifications;
pub mod workload_metrics;
