//! Entering a change in its source's history. Whatever is not certain about its time becomes a period of its own.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    record::{Data, Doubt, Entry, History, Period},
    source::{KeySet, Source},
    time::{after, whole_second},
};

/// A removal leaves no time on its source. It is taken to be this much older than the visit that finds it.
const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(10);
/// The record has to fit into an annotation, however many sources keep changing.
const PERIODS_IN_ALL: usize = 1024;
const PERIODS_FOR_EACH: usize = 16;

/// The circumstances of one reading of a workload's sources.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub now: Timestamp,
    /// If the leader has been watching them: the latest write that it had seen before.
    pub watched_since: Option<Timestamp>,
    pub sources: usize,
}

impl Look {
    /// Has `history` end in `data`, which is what was `found` for the keys of `today`.
    pub fn enter(self, history: &mut History, data: Data, today: &Entry, found: Option<&Source>) {
        let Some(before) = history.latest().filter(|latest| latest.data != data).cloned() else { return };
        let (now, limit) = (whole_second(self.now), self.limit());
        let written = found.map(|found| found.written);
        let since = match found {
            // Whenever it went, no pod has started since. So a later time than the true one misjudges none.
            _ if data == Data::Missing => Some(now),
            _ if before.data == Data::Older => written.max(Some(now)),
            Some(found) if has_left_its_time(&before, today, found) => written,
            _ => {
                history.push(Period::new(Some(self.earliest(written)), Data::Changing), limit);
                written.max(Some(now))
            }
        };
        let mut period = Period::new(since, data);
        period.names = today.names;
        period.doubt = before.doubt.filter(|doubt| *doubt == Doubt::WasImmutable);
        history.push(period, limit);
    }

    /// For a change that is still due. If nobody was watching, a later write may have brought it back after a revert, and
    /// the pods from before that write are no reason to leave its restart out.
    pub fn confirm(self, history: &mut History, found: &Source) {
        if self.watched_since.is_none() {
            history.allow_for_a_gap(found.written, self.limit());
        }
    }

    fn limit(self) -> usize {
        (PERIODS_IN_ALL / self.sources.max(1)).min(PERIODS_FOR_EACH)
    }

    /// When a change that has left no time of its own can first have been made.
    fn earliest(self, written: Option<Timestamp>) -> Timestamp {
        match self.watched_since {
            Some(seen) if written <= Some(seen) => after(whole_second(self.now), -LONGEST_LAG).max(seen),
            _ => written.unwrap_or_default(),
        }
    }
}

/// Whether the time of the source's last write covers its change. It does unless a key may have been removed, or
/// a restore has brought an older write back.
fn has_left_its_time(before: &Period, today: &Entry, found: &Source) -> bool {
    let has_lost_no_key = match &today.keys {
        _ if before.data == Data::Absent => true,
        KeySet::Only(keys) => keys.iter().all(|key| found.get(key).is_some()),
        KeySet::Except(_) => before.names.is_some() && before.names == today.names,
    };
    found.touched.is_some()
        && (before.data == Data::Missing || (has_lost_no_key && before.since <= Some(found.written)))
}
