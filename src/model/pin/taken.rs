//! What has come of taking snapshots.

use crate::model::{decide::Fetched, policy::Unpinned};

#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// Each source that was read for a snapshot, as it is in there. A stamp must be made from these very reads.
    pub fetched: Vec<Fetched>,
    pub refused: Vec<Unpinned>,
}
