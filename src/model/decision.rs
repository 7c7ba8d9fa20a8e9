//! The decision: the record against today's sources. The webhook, the controller and the command
//! line all go by it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;

use super::{
    digest::{Digest, Key},
    group::Group,
    marks::Marks,
    notice, pacing,
    pending::Pending,
    policy::{Need, Policy},
    reading::{Observed, Reading},
    record::{Alias, Entry, NewerRecord, Record, Stored},
    source::{Keys, Source, SourceRef},
};

/// Patterns over generated names would otherwise grow the record without end.
const MAX_DEPARTED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A required source or key is missing, so new pods could not start.
    Blocked,
    /// The pods run on data that has changed.
    Stale,
    /// The record has to move, and the template stays.
    Rebase,
    Current,
}

/// What the decision had to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Record,
    NoRecord,
    Garbage,
    /// A record under another key, whose digests cannot be compared.
    UnknownKey,
}

/// A required source that does not exist or, with `keys`, lacks those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub source: SourceRef,
    pub keys: BTreeSet<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.keys.is_empty() {
            write!(f, "{} does not exist", self.source)
        } else {
            write!(f, "{} lacks {}", self.source, notice::keys(&self.keys))
        }
    }
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub basis: Basis,
    /// The hash of today's sources.
    pub hash: Digest,
    pub changed: Vec<SourceRef>,
    pub missing: Vec<Missing>,
    /// Required sources that the record has as absent, and that exist now.
    pub arrived: Vec<SourceRef>,
    /// Whether the stamp is other than the one that the record goes with.
    pub stamp_moved: bool,
    /// The record with today's selection, which still says what the pods were started with.
    pub rebased: Record,
    is_recorded: bool,
    last_restart_is_over: bool,
    today: BTreeMap<SourceRef, Entry>,
    stamp: Option<String>,
    stored_alias: Option<Alias>,
    key: Key,
}

impl Decision {
    pub fn new(group: &Group, policy: &Policy, reading: &Reading, key: &Key) -> Result<Self, NewerRecord> {
        let (namespace, marks) = (&*group.holder.id.namespace, &group.holder.marks);
        let (basis, record) = comparable(group, reading, key)?;
        let (mut changed, mut missing, mut arrived) = (Vec::new(), Vec::new(), Vec::new());
        let mut today = BTreeMap::new();
        let mut rebased = record.without_sources();
        rebased.trigger = policy.default_trigger;

        for (source, observed) in &reading.0 {
            let was = record.sources.get(source).or_else(|| record.departed.get(source));
            let Observed { followed, found } = observed;
            if followed.need == Need::Incidental && found.is_none() {
                rebased.departed.extend(
                    was.filter(|was| was.digest.is_some() && was.reported.is_none())
                        .map(|was| (source.clone(), was.clone())),
                );
                continue;
            }
            let digest = |data: &Source, keys: &Keys| key.digest(namespace, source, data, keys);
            let lacking = lacking(observed);
            // A required key that arrives late then only widens the selection.
            let keys = followed.keys.without(&Keys::Only(lacking.clone().unwrap_or_default()));
            let reported = found.as_ref().and_then(|data| data.reported);
            let mut entry = Entry { digest: found.as_deref().map(|data| digest(data, &keys)), keys, reported };
            // Pods that have yet to notice a rotation, or that report it again, change nothing.
            if let Some(was) =
                was.filter(|was| reported.is_some() && (reported <= was.reported || was.digest == entry.digest))
            {
                entry = was.clone();
            }
            missing.extend(lacking.map(|keys| Missing { source: source.clone(), keys }));

            let kept = match was.map(|was| (was, compare(was, observed, digest))) {
                None | Some((_, Comparison::Same)) => &entry,
                Some((_, Comparison::Arrived)) => {
                    arrived.push(source.clone());
                    &entry
                }
                Some((was, Comparison::Gone)) => was,
                Some((was, Comparison::Changed)) => {
                    changed.push(source.clone());
                    was
                }
            };
            rebased.sources.insert(source.clone(), kept.clone());
            today.insert(source.clone(), entry);
        }

        // The earlier departures make room for the latest.
        let excess = rebased.departed.len().saturating_sub(MAX_DEPARTED);
        let mut departed: Vec<_> = std::mem::take(&mut rebased.departed).into_iter().collect();
        departed.sort_by_key(|(source, _)| record.sources.contains_key(source));
        rebased.departed = departed.into_iter().skip(excess).collect();

        let rebased = rebased.spelled_as(marks.stamp.as_deref(), key);
        Ok(Self {
            basis,
            hash: key.hash(today.values().filter_map(|entry| entry.digest)),
            changed,
            missing,
            arrived,
            stamp_moved: basis == Basis::Record && record.spell(record.hash(key)) != marks.stamp,
            is_recorded: basis == Basis::Record && rebased == record,
            last_restart_is_over: group.is_observed()
                && record.last.as_ref().is_some_and(|last| !group.has_pods_from_before(last)),
            rebased,
            today,
            stamp: marks.stamp.clone(),
            stored_alias: record.alias,
            key: key.clone(),
        })
    }

    pub fn verdict(&self) -> Verdict {
        if !self.missing.is_empty() {
            Verdict::Blocked
        } else if self.is_behind() {
            Verdict::Stale
        } else if self.is_recorded {
            Verdict::Current
        } else {
            Verdict::Rebase
        }
    }

    /// Whether the pods run on old data, whether or not they can be replaced.
    pub fn is_behind(&self) -> bool {
        !self.changed.is_empty() || self.rebased.owed
    }

    /// Whether the stored record already is [`Self::rebased`].
    pub fn is_recorded(&self) -> bool {
        self.is_recorded
    }

    /// Has the record say that no rollout from now on is the last restart's.
    pub fn end_last_restart(&mut self) {
        if let Some(last) = self.rebased.last.as_mut().filter(|last| !last.over) {
            (last.over, self.is_recorded) = (true, false);
        }
    }

    /// `marks` for a template that is changing anyway.
    pub fn follow(&self, marks: &Marks, now: Timestamp) -> Marks {
        // The rebased alias is for a template that stays, which this one does not.
        let mut basis = self.rebased.without_sources();
        basis.alias.clone_from(&self.stored_alias);
        basis.last.iter_mut().for_each(|last| last.over |= self.last_restart_is_over);
        self.marked(marks, self.next_stamp(&basis), &basis, now)
    }

    /// `marks` with a stamp that differs from the present one, so that the pods roll.
    pub fn roll(&self, marks: &Marks, now: Timestamp) -> Marks {
        self.marked(marks, self.next_stamp(&self.rebased), &self.rebased, now)
    }

    fn next_stamp(&self, basis: &Record) -> Option<String> {
        let stamp = basis.spell(self.hash);
        if stamp != self.stamp || !self.is_behind() {
            return stamp;
        }
        // Two spellings collide: say, the pods were restarted in place and the source then reverted.
        // Even a template that changes must not go back to those pods.
        Some(Digest::of_public(&format!("{} {}", self.hash, stamp.unwrap_or_default())).to_string())
    }

    /// `marks` for pods that are replaced in place, with the stamp as it is.
    pub fn in_place(&self, marks: &Marks, now: Timestamp) -> Marks {
        self.marked(marks, self.stamp.clone(), &self.rebased, now)
    }

    /// `marks` for orphaned pods with that stamp. If a source is missing, they have read an earlier one.
    pub fn taken_over(&self, marks: &Marks, stamp: Option<String>) -> Marks {
        let mut record = self.rebased.clone().spelled_as(stamp.as_deref(), &self.key);
        record.owed = !self.missing.is_empty();
        Marks { stamp, record: Some(record.to_json()), ..marks.clone() }
    }

    fn marked(&self, marks: &Marks, stamp: Option<String>, basis: &Record, now: Timestamp) -> Marks {
        let mut record = basis.without_sources();
        record.sources.clone_from(&self.today);
        record.owed = false;
        if self.is_behind() {
            record.last = Some(pacing::restart(record.last.as_ref(), self.changed.clone(), now));
        }
        let record = record.spelled_as(stamp.as_deref(), &self.key);
        Marks { stamp, record: Some(record.to_json()), pending: None, ..marks.clone() }
    }
}

/// The stored record if its digests can be compared, or else an empty one.
fn comparable(group: &Group, reading: &Reading, key: &Key) -> Result<(Basis, Record), NewerRecord> {
    let mut blank = Record::empty(key.id(&group.holder.id.namespace));
    let was_held = Pending::parse(group.holder.marks.pending.as_deref()).is_some();
    match group.stored() {
        Stored::Newer(newer) => Err(newer),
        Stored::Nothing => Ok((Basis::NoRecord, blank)),
        Stored::Garbage => {
            blank.owed = was_held;
            Ok((Basis::Garbage, blank))
        }
        Stored::Record(record) if record.key == blank.key => Ok((Basis::Record, record)),
        Stored::Record(record) => {
            // Pods that were waiting for a source read everything afresh once they start.
            let never_started = reading.0.iter().any(|(source, observed)| {
                matches!(observed.followed.need, Need::Required(_))
                    && record.sources.get(source).is_some_and(|entry| entry.digest.is_none())
            });
            blank.owed = record.owed || (was_held && !never_started);
            blank.last = record.last;
            Ok((Basis::UnknownKey, blank))
        }
    }
}

/// `Some` if pods cannot start, with the required keys that an existing source lacks.
fn lacking(observed: &Observed) -> Option<BTreeSet<String>> {
    let Need::Required(required) = &observed.followed.need else { return None };
    let Some(data) = &observed.found else { return Some(BTreeSet::new()) };
    let keys: BTreeSet<_> = required.iter().filter(|key| data.get(key).is_none()).cloned().collect();
    (!keys.is_empty()).then_some(keys)
}

enum Comparison {
    Same,
    Changed,
    Arrived,
    /// A required source was deleted. Whether it changed shows when it is back.
    Gone,
}

/// Compares under the keys that the record followed, so that a policy edit neither looks like a
/// change nor hides one.
fn compare(was: &Entry, observed: &Observed, digest: impl Fn(&Source, &Keys) -> Digest) -> Comparison {
    let now = observed.found.as_deref().map(|data| digest(data, &was.keys));
    match (&observed.followed.need, was.digest, now) {
        (_, was, now) if was == now => Comparison::Same,
        _ if was.reported.is_some() && observed.found.as_ref().is_some_and(|data| data.reported <= was.reported) => {
            Comparison::Same
        }
        (Need::Required(_), None, _) => Comparison::Arrived,
        (Need::Required(_), _, None) => Comparison::Gone,
        (Need::Incidental, None, _) => Comparison::Same,
        // To a pod, a source with none of its keys is the same as no source.
        (_, None, Some(only)) | (_, Some(only), None) if only == digest(&Source::default(), &Keys::NONE) => {
            Comparison::Same
        }
        _ => Comparison::Changed,
    }
}
