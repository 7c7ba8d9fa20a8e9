//! Each followed source against its entry in the record.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    csi,
    reading::{Observed, Reading, Snapshot},
};
use crate::model::{
    policy::Need,
    record::{Entry, History, Record},
    source::{ConfigHash, HashingKey, KeySet, Pin, Source, SourceDigest, SourceRef, Witness},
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

impl Reading {
    /// What pods require and cannot have. It takes no key to tell.
    pub fn missing(&self) -> Vec<Missing> {
        self.0.iter().filter_map(|(source, it)| missing(source, &it.followed.need, it.found.as_deref())).collect()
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
    /// The entries for pods that start now.
    pub today: BTreeMap<SourceRef, Entry>,
    /// The entries for the pods that are running: today's selection, with the old entry for each
    /// source that has changed or is gone.
    pub running: BTreeMap<SourceRef, Entry>,
    pub departed: BTreeMap<SourceRef, Entry>,
    /// The pinned sources whose snapshot a new pod would get, and could start on.
    pub served: BTreeSet<SourceRef>,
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
                departed.extend(was.map(|was| (source.clone(), Entry { history: History::default(), ..was.clone() })));
            } else {
                let names_today = |pin| {
                    observed
                        .found
                        .as_ref()
                        .is_some_and(|data| pin == Pin::Snapshot(key.snapshot_id(namespace, source, data)))
                };
                comparison.add(
                    source,
                    was,
                    observed,
                    |data, keys| key.digest(namespace, source, data, keys),
                    names_today,
                );
            }
        }
        // Those that have only just gone are sorted last, so that they are the ones to stay.
        departed.sort_by_key(|(source, _)| record.sources.contains_key(source));
        comparison.departed = departed.into_iter().rev().take(MAX_DEPARTED).collect();
        comparison
    }

    /// That of the config for pods that start now.
    pub fn hash(&self, key: &HashingKey) -> ConfigHash {
        key.hash(self.today.values().filter_map(|entry| entry.digest))
    }

    pub fn is_missing(&self, source: &SourceRef) -> bool {
        self.missing.iter().any(|missing| missing.source == *source)
    }

    fn add(
        &mut self,
        source: &SourceRef,
        was: Option<&Entry>,
        observed: &Observed,
        digest: impl Fn(&Source, &KeySet) -> SourceDigest,
        names_today: impl Fn(Pin) -> bool,
    ) {
        let (data, missing) =
            (observed.found.as_deref(), missing(source, &observed.followed.need, observed.found.as_deref()));
        // Leaving out a required key that is missing makes its arrival a wider selection, not a change.
        let lacking = missing.as_ref().map(|missing| missing.keys.clone()).unwrap_or_default();
        let keys = observed.followed.keys.without(&KeySet::Only(lacking));
        self.missing.extend(missing);
        let names = |data: &Source| digest(&data.without_values(), &keys).short();
        let now = Entry {
            names: data.filter(|_| matches!(keys, KeySet::Except(_))).map(names),
            reported: data.and_then(|data| data.reported),
            witness: data.and_then(|data| Witness::of(source, data, &keys)),
            immutable: data.is_some_and(|data| data.is_immutable),
            ..Entry::new(data.map(|data| digest(data, &keys)), keys.clone())
        };
        if let Some(pinned) = Pinned::of(source, was, observed, &digest, names_today) {
            return self.add_pinned(source, pinned, now, digest(&Source::default(), &KeySet::NONE));
        }
        let was = was.map(|was| Entry { snapshot: None, ..was.clone() });
        let was = was.as_ref();
        let mut today = csi::past_remounts(was.filter(|was| csi::is_no_rotation(was, &now)).unwrap_or(&now), data);

        let running = match was.filter(|was| !csi::is_no_rotation(was, &now)) {
            None => &today,
            // A newer witness does not move the record, and nor do `names` that it lacks.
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
                    was
                }
            },
        };
        let mut running = running.clone();
        if !self.changed.contains(source) {
            running.immutable |= now.immutable || was.is_some_and(|was| was.immutable);
            today.immutable = running.immutable;
        }
        self.running.insert(source.clone(), running);
        self.today.insert(source.clone(), today);
    }

    /// The snapshot is what the pods run, so it is compared under today's keys. `empty` is the digest of none.
    fn add_pinned(&mut self, source: &SourceRef, pinned: Pinned, now: Entry, empty: SourceDigest) {
        let Pinned { mut entry, is_known, serves } = pinned;
        let is_gone = now.digest.is_none() && self.is_missing(source);
        if is_known && entry.digest.unwrap_or(empty) == now.digest.unwrap_or(empty) {
            entry.witness = entry.witness.or(now.witness);
        } else if !is_gone {
            self.changed.push(source.clone());
        }
        self.served.extend(serves.then(|| source.clone()));
        // A changed one is stored only with a new revision, which gives it its new snapshot.
        self.today.insert(source.clone(), Entry { snapshot: entry.snapshot, ..now });
        self.running.insert(source.clone(), entry);
    }
}

/// What the pods have of a pinned source.
struct Pinned {
    entry: Entry,
    /// False if `entry` is that of another snapshot, and this one is gone.
    is_known: bool,
    serves: bool,
}

impl Pinned {
    /// `None` if it is not pinned, or if nothing says what its snapshot held. New pods then read the source.
    fn of(
        source: &SourceRef,
        was: Option<&Entry>,
        observed: &Observed,
        digest: impl Fn(&Source, &KeySet) -> SourceDigest,
        names_today: impl Fn(Pin) -> bool,
    ) -> Option<Self> {
        let (&(pin, ref snapshot), keys) = (observed.pinned.as_ref()?, &observed.followed.keys);
        let content = match snapshot {
            Snapshot::Read(content) => Some(content.as_deref()),
            // One that is gone can be made again.
            Snapshot::Unread | Snapshot::Gone => names_today(pin).then_some(observed.found.as_deref()),
        };
        let serves = content
            .map_or(*snapshot == Snapshot::Unread, |data| missing(source, &observed.followed.need, data).is_none());
        let (entry, is_known) = match (was, content) {
            (Some(was), _) if was.describes(pin, keys) => (was.clone(), true),
            (_, Some(data)) => {
                (Entry { snapshot: Some(pin), ..Entry::new(data.map(|data| digest(data, keys)), keys.clone()) }, true)
            }
            (Some(was), None) if was.snapshot.is_some() => (was.clone(), false),
            _ => return None,
        };
        Some(Self { entry, is_known, serves: serves && is_known })
    }
}

pub(super) fn missing(source: &SourceRef, need: &Need, data: Option<&Source>) -> Option<Missing> {
    let Need::Required(required) = need else { return None };
    data.map_or_else(|| Some(Missing::source(source)), |data| Missing::keys(source, required, data))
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
