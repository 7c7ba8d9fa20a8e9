//! What has come of taking snapshots.

use crate::model::{decide::Fetched, policy::Unpinned, source::SourceRef};

#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// Each source that was read for a snapshot, as it is in there. A stamp must be made from these very reads.
    pub fetched: Vec<Fetched>,
    pub refused: Vec<Unpinned>,
}

impl Taken {
    /// For each source that it has read, `later` has the last word.
    pub fn add(&mut self, later: Self) {
        let is_read_again = |source: &SourceRef| later.fetched.iter().any(|(read, _)| read == source);
        self.fetched.retain(|(source, _)| !is_read_again(source));
        self.refused.retain(|unpinned| !is_read_again(&unpinned.source));
        self.fetched.extend(later.fetched);
        self.refused.extend(later.refused);
    }
}
