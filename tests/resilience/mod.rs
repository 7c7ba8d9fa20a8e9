//! Crashes, floods, strangers, wrong clocks and lost state.

pub mod availability;
mod clocks;
mod load;
mod lost_records;
pub mod strangers;
mod watch_gaps;
