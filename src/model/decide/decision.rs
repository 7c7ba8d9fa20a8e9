//! The decision: the record against today's sources. The webhook, the controller and the command
//! line all go by it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    compare::{Comparison, Missing},
    reading::Reading,
};
use crate::model::{
    group::{Group, Member, restart},
    policy::{Method, Need, Policy},
    record::{Entry, LastRestart, Marks, NewerRecord, Record, Stored},
    source::{Checksum, ConfigHash, HashingKey, SourceRef},
    workload::Written,
};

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

#[derive(Clone, Debug)]
pub struct Decision {
    pub basis: Basis,
    /// The hash of today's sources.
    pub hash: ConfigHash,
    pub changed: Vec<SourceRef>,
    pub missing: Vec<Missing>,
    /// Required sources that the record has as absent, and that exist now.
    pub arrived: Vec<SourceRef>,
    /// The record with today's selection of sources. It still says what the pods were started with.
    pub rebased: Record,
    /// Some change may be later than the time of its source's last write.
    pub(super) has_undated_change: bool,
    /// It is known to be: the hash has changed since a hold was written, and no write is that new.
    pub changed_undated_in_hold: bool,
    /// The record that was compared: the stored one, or an empty one if that is of no use.
    recorded: Record,
    today: BTreeMap<SourceRef, Entry>,
    stamp: Option<String>,
    key: HashingKey,
}

impl Decision {
    pub fn new(holder: &Member, policy: &Policy, reading: &Reading, key: &HashingKey) -> Result<Self, NewerRecord> {
        let (basis, recorded) = comparable(holder, reading, key)?;
        let Comparison { changed, missing, arrived, has_undated_change, today, running, departed } =
            Comparison::of(&recorded, reading, key, &holder.id().namespace);
        let hash = key.hash(today.values().filter_map(|entry| entry.digest));
        let stamp = holder.marks.stamp.clone();
        let changed_undated_in_hold = holder.marks.held().is_some_and(|held| match holder.workload.pending_written {
            _ if held.hash == hash => held.undated,
            Some(Written::At(time)) => reading.written() <= time,
            Some(Written::Elsewhere) | None => true,
        });

        let mut rebased = recorded.with_sources(running);
        (rebased.departed, rebased.trigger) = (departed, policy.default_trigger);
        let rebased = rebased.with_stamp(stamp.as_deref(), key);
        Ok(Self {
            basis,
            hash,
            changed,
            missing,
            arrived,
            rebased,
            has_undated_change: has_undated_change || changed_undated_in_hold,
            changed_undated_in_hold,
            recorded,
            today,
            stamp,
            key: key.clone(),
        })
    }

    pub fn verdict(&self) -> Verdict {
        if !self.missing.is_empty() {
            Verdict::Blocked
        } else if self.is_behind() {
            Verdict::Stale
        } else if self.is_stored(&self.rebased) {
            Verdict::Current
        } else {
            Verdict::Rebase
        }
    }

    /// Whether the pods run on old data, whether or not they can be replaced.
    pub fn is_behind(&self) -> bool {
        !self.changed.is_empty() || self.rebased.owed
    }

    /// Whether the object has this record already.
    pub fn is_stored(&self, record: &Record) -> bool {
        self.basis == Basis::Record && self.recorded == *record
    }

    /// Whether the record has this source just as it is today.
    pub fn agrees_on(&self, source: &SourceRef) -> bool {
        let [recorded, today] = [&self.recorded.sources, &self.today]
            .map(|entries| entries.get(source).map(|entry| (entry.digest, &entry.keys, entry.reported)));
        recorded == today
    }

    /// The sources that differ from some other record of this workload. None do if it is under another key.
    pub fn changed_since(&self, record: &Record, reading: &Reading, namespace: &str) -> Vec<SourceRef> {
        let is_comparable = record.key == self.recorded.key;
        if is_comparable { Comparison::of(record, reading, &self.key, namespace).changed } else { Vec::new() }
    }

    /// Whether the template has another stamp than the one that its record was written for.
    pub fn stamp_has_moved(&self) -> bool {
        self.basis == Basis::Record && self.recorded.stamp_for(self.recorded.hash(&self.key)) != self.stamp
    }

    /// The holder's marks for a template that is changing anyway.
    pub fn marks_for_new_template(&self, group: &Group, now: Timestamp) -> Marks {
        let mut record = self.rebased.with_sources(self.today.clone());
        // The rebased alias keeps today's stamp on today's template. A new template has no use for it.
        record.alias.clone_from(&self.recorded.alias);
        // This also moves the record, so that a restart which was cut short is not taken up again.
        if record.owed || group.receipt().is_some() {
            record.retire_stamps();
        }
        if let Some(last) = &mut record.last {
            last.over |= restart::ends_before_release(group, last);
        }
        self.delivered(&group.holder.marks, self.next_stamp(&record), record, Method::Rollout, now)
    }

    /// `marks` with a stamp that differs from the present one, so that the pods roll.
    pub fn marks_for_rollout(&self, marks: &Marks, now: Timestamp) -> Marks {
        let mut record = self.rebased.with_sources(self.today.clone());
        if record.owed {
            record.retire_stamps();
        }
        self.delivered(marks, self.next_stamp(&record), record, Method::Rollout, now)
    }

    /// `marks` for a method that leaves the template, and so the stamp, as it is.
    pub fn marks_for_same_template(&self, marks: &Marks, method: Method, now: Timestamp) -> Marks {
        let mut record = self.rebased.with_sources(self.today.clone());
        if method == Method::RestartAt {
            record.retire_stamps();
        }
        self.delivered(marks, self.stamp.clone(), record, method, now)
    }

    /// `marks` for pods that have all started on today's data, with no restart of restamp's.
    pub fn marks_for_fresh_pods(&self, marks: &Marks) -> Marks {
        let mut record = self.rebased.with_sources(self.today.clone());
        (record.owed, record.held) = (false, None);
        record.retire_stamps();
        marks.with_record(&record.with_stamp(self.stamp.as_deref(), &self.key))
    }

    fn next_stamp(&self, record: &Record) -> Option<String> {
        let stamp = record.stamp_for(self.hash);
        let is_on_stale_pods = if stamp == self.stamp {
            self.is_behind()
        } else {
            record.alias.as_ref().is_some_and(|alias| alias.stamp == stamp && alias.hash != self.hash)
        };
        // That happens when the first release has restarted them in place, and the source is then
        // reverted. Only a stamp of another name replaces them.
        if is_on_stale_pods {
            Some(Checksum::of(&format!("{} {}", self.hash, stamp.unwrap_or_default())).to_string())
        } else {
            stamp
        }
    }

    /// `marks` that say that pods with `stamp` get today's config.
    fn delivered(
        &self,
        marks: &Marks,
        stamp: Option<String>,
        mut record: Record,
        method: Method,
        now: Timestamp,
    ) -> Marks {
        (record.owed, record.held) = (false, None);
        if self.is_behind() {
            record.last = Some(LastRestart::begin(record.last.as_ref(), method, self.hash, self.changed.clone(), now));
        }
        let record = record.with_stamp(stamp.as_deref(), &self.key);
        Marks { stamp, ..marks.with_record(&record) }
    }
}

/// The stored record if its digests can be compared, or else an empty one. A change that was held
/// is then owed, since no digest shows it any more.
fn comparable(holder: &Member, reading: &Reading, key: &HashingKey) -> Result<(Basis, Record), NewerRecord> {
    let mut blank = Record::empty(key.id(&holder.id().namespace));
    let was_held = || holder.marks.held().is_some_and(|held| held.is_for_a_change());
    match holder.marks.stored() {
        Stored::Newer(newer) => Err(newer),
        Stored::Nothing => Ok((Basis::NoRecord, blank)),
        Stored::Garbage => {
            blank.owed = was_held();
            Ok((Basis::Garbage, blank))
        }
        Stored::Record(record) if record.key == blank.key => Ok((Basis::Record, *record)),
        Stored::Record(record) => {
            // Pods that were waiting for a source read everything afresh once they start.
            let is_copy = holder.workload.pending_written == Some(Written::Elsewhere);
            let never_started = reading.0.iter().any(|(source, observed)| {
                let was_absent = record.sources.get(source).is_some_and(|entry| entry.digest.is_none());
                matches!(observed.followed.need, Need::Required(_))
                    && (was_absent || (is_copy && observed.found.is_none()))
            });
            blank.owed = record.owed || (was_held() && !never_started);
            (blank.last, blank.in_place) = (record.last, record.in_place);
            Ok((Basis::UnknownKey, blank))
        }
    }
}
