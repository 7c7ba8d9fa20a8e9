//! What the webhook need not read again when the leader's own bump comes by.

use jiff::SignedDuration;

use super::{decision::Decision, reading::Fetched};
use crate::model::source::{Pins, SourceKind};

/// A write can always land between the webhook's read and the commit. This widens that gap by no more than
/// another webhook would, and lets a fan-out read its source a few times and not a thousand.
const JUST_READ: SignedDuration = SignedDuration::from_millis(50);

/// The last read of a source that the watch has shown no change to since.
#[derive(Clone, Debug)]
pub struct Cached {
    pub fetched: Fetched,
    /// Since its request was sent. `None` if the answer came from the API server's own cache.
    pub age: Option<SignedDuration>,
}

#[derive(Debug, Default)]
pub struct Reuse {
    /// These need no live read.
    pub fetched: Vec<Fetched>,
    /// The snapshots that the bump will want. Taking one is a live read too, so that comes first.
    pub to_take: Pins,
}

impl Cached {
    /// An unchanged source is: if it has changed after all, that change gets a restart of its own. A changed one may
    /// be the watch lagging behind a revert or a release, so its read must be recent, and later than the record's.
    pub(super) fn is_good_for(&self, decision: &Decision) -> bool {
        let (source, found) = &self.fetched;
        let recorded = || decision.recorded.sources.get(source)?.witness;
        !decision.changed.contains(source)
            || (source.kind != SourceKind::ProviderClass
                && self.age.is_some_and(|age| age <= JUST_READ)
                && found.as_ref().zip(recorded()).is_some_and(|(found, recorded)| recorded.is_older_than(found)))
    }
}
