//! From the files of a release to a running restamp, and on to the next release.

pub mod certificates;
mod install;
mod managed_clusters;
mod quickstart;
mod release;
pub mod scope;
pub mod upgrade;
