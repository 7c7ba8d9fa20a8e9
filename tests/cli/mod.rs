//! The commands that people run.

mod approvals;
mod check;
mod command_line;
mod connection;
mod migration;
mod migration_values;
mod previews;
mod revoking;
mod sources;
mod waiting;
