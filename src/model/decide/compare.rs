//! Each followed source against its entry in the record.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    csi,
    reading::{Observed, Reading},
};
use crate::model::{
    policy::Need,
    record::{Entry, Record},
    source::{HashingKey, KeySet, Source, SourceDigest, SourceRef, Witness},
    text,
};

/// Patterns over generated names would otherwise grow the record without end.
const MAX_DEPARTED: usize = 32;

/// A required source that does not exist or, with `keys`, lacks those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub source: SourceRef,
    pub keys: BTreeSet<String>,
}

impl Missing {
    /// `Some` if a source that exists lacks any of the `required` keys.
    pub fn keys(source: &SourceRef, required: &BTreeSet<String>, data: &Source) -> Option<Self> {
        let keys: BTreeSet<_> = required.iter().filter(|key| data.get(key).is_none()).cloned().collect();
        (!keys.is_empty()).then(|| Self { source: source.clone(), keys })
    }

    pub fn source(source: &SourceRef) -> Self {
        Self { source: source.clone(), keys: BTreeSet::new() }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.keys.is_empty() {
            write!(f, "{} does not exist", self.source)
        } else {
            write!(f, "{} lacks {}", self.source, text::keys(&self.keys))
        }
    }
}

#[derive(Default)]
pub(super) struct Comparison {
    pub changed: Vec<SourceRef>,
    pub missing: Vec<Missing>,
    pub arrived: Vec<SourceRef>,
    /// Some change may be later than the time of its source's last write.
    pub has_undated_change: bool,
    /// The entries for pods that start now.
    pub today: BTreeMap<SourceRef, Entry>,
    /// The entries for the pods that are running: today's selection, with the old entry for each
    /// source that has changed or is gone.
    pub running: BTreeMap<SourceRef, Entry>,
    pub departed: BTreeMap<SourceRef, Entry>,
}

enum Difference {
    Same,
    Changed,
    /// A required source that pods were waiting for is there.
    Arrived,
    /// A required source was deleted. Whether it changed shows when it is back.
    Gone,
}

impl Comparison {
    pub fn of(record: &Record, reading: &Reading, key: &HashingKey, namespace: &str) -> Self {
        let (mut comparison, mut departed) = (Self::default(), Vec::new());
        for (source, observed) in &reading.0 {
            let was = record.sources.get(source).or_else(|| record.departed.get(source));
            if observed.followed.need == Need::Incidental && observed.found.is_none() {
                let was = was.filter(|was| was.digest.is_some() && csi::counts_once_gone(was));
                departed.extend(was.map(|was| (source.clone(), was.clone())));
            } else {
                comparison.add(source, was, observed, |data, keys| key.digest(namespace, source, data, keys));
            }
        }
        // Those that have only just gone are sorted last, so that they are the ones to stay.
        departed.sort_by_key(|(source, _)| record.sources.contains_key(source));
        comparison.departed = departed.into_iter().rev().take(MAX_DEPARTED).collect();
        comparison
    }

    fn add(
        &mut self,
        source: &SourceRef,
        was: Option<&Entry>,
        observed: &Observed,
        digest: impl Fn(&Source, &KeySet) -> SourceDigest,
    ) {
        let (data, missing) = (observed.found.as_deref(), missing(source, observed));
        // Leaving out a required key that is missing makes its arrival a wider selection, not a change.
        let lacking = missing.as_ref().map(|missing| missing.keys.clone()).unwrap_or_default();
        let keys = observed.followed.keys.without(&KeySet::Only(lacking));
        self.missing.extend(missing);
        let names = |data: &Source, keys: &KeySet| digest(&data.without_values(), keys).short();
        let now = Entry {
            digest: data.map(|data| digest(data, &keys)),
            names: data.filter(|_| matches!(keys, KeySet::Except(_))).map(|data| names(data, &keys)),
            reported: data.and_then(|data| data.reported),
            witness: data.and_then(|data| Witness::of(source, data, &keys)),
            keys,
        };
        let today = csi::past_remounts(was.filter(|was| csi::is_no_rotation(was, &now)).unwrap_or(&now), data);

        let running = match was.filter(|was| !csi::is_no_rotation(was, &now)) {
            None => &today,
            // A newer witness does not move the record, and nor does `names`, which the first release lacks.
            Some(was) if was.digest == now.digest && was.keys == now.keys => was,
            Some(was) => match difference(was, observed, &digest) {
                Difference::Same => &today,
                Difference::Gone => was,
                Difference::Arrived => {
                    self.arrived.push(source.clone());
                    &today
                }
                Difference::Changed => {
                    self.changed.push(source.clone());
                    self.has_undated_change |= !data.is_some_and(|data| is_dated(was, data, names(data, &was.keys)));
                    was
                }
            },
        };
        self.running.insert(source.clone(), running.clone());
        self.today.insert(source.clone(), today);
    }
}

fn missing(source: &SourceRef, observed: &Observed) -> Option<Missing> {
    let Need::Required(required) = &observed.followed.need else { return None };
    observed.found.as_ref().map_or_else(|| Some(Missing::source(source)), |data| Missing::keys(source, required, data))
}

/// Whether the time of the source's last write covers its change. It does unless a key may have been removed.
fn is_dated(was: &Entry, data: &Source, names: u32) -> bool {
    let has_every_key = match &was.keys {
        _ if was.digest.is_none() => true,
        KeySet::Only(keys) => keys.iter().all(|key| data.get(key).is_some()),
        KeySet::Except(_) => was.names == Some(names),
    };
    has_every_key && data.touched.is_some()
}

/// Compares under the keys that the record followed, so that a policy edit neither looks like a
/// change nor hides one.
fn difference(was: &Entry, observed: &Observed, digest: impl Fn(&Source, &KeySet) -> SourceDigest) -> Difference {
    let now = observed.found.as_deref().map(|data| digest(data, &was.keys));
    match (&observed.followed.need, was.digest, now) {
        (_, was, now) if was == now => Difference::Same,
        (Need::Required(_), None, _) => Difference::Arrived,
        (Need::Required(_), _, None) => Difference::Gone,
        (Need::Incidental, None, _) => Difference::Same,
        // To a pod, a source with none of its keys is the same as no source.
        (_, None, Some(only)) | (_, Some(only), None) if only == digest(&Source::default(), &KeySet::NONE) => {
            Difference::Same
        }
        _ => Difference::Changed,
    }
}
