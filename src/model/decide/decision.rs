//! The decision: the record against today's sources. The webhook, the controller and the command
//! line all go by it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    basis::{Baseline, Basis},
    case::Case,
    compare::{Comparison, Missing},
    histories::{self, Dated, Watched},
    pinning::Pinning,
    reading::Reading,
    rejection::Rejection,
};
use crate::model::{
    group::{Group, progress},
    policy::{Method, Need, Policy},
    record::{Entry, Good, NewerRecord, Record},
    restart::{Event, Outcome, Restart},
    source::{ConfigHash, HashingKey, KeySet, Likeness, SourceRef},
};

/// What becomes of the stamp when the workload is new, or the rest of its template changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnRelease {
    Moves,
    /// Under `in-place`, and for a Job or a CronJob, the template is never written.
    Stays,
    /// An operator compares the template with its own, so that has a stamp only where nothing else would roll the pods.
    Goes,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub basis: Basis,
    /// The record that was compared: the stored one, or one with no sources if that is of no use.
    pub recorded: Record,
    /// The record for the pods that are running: what they were started with, under today's choice of sources.
    pub running: Record,
    /// The entries for pods that start now, with each change that is withheld left out.
    pub(super) today: BTreeMap<SourceRef, Entry>,
    /// Their hash.
    pub hash: ConfigHash,
    /// The hash that a hold publishes for what is due, and that an approval names. It is usually `hash`.
    pub held_as: ConfigHash,
    pub is_approved: bool,
    /// The sources that differ from the record.
    pub changed: Vec<SourceRef>,
    /// Those of them that `in-place` names.
    pub(super) changed_in_place: Vec<SourceRef>,
    /// The sources whose history this reading has added to.
    pub just_changed: Vec<SourceRef>,
    pub missing: Vec<Missing>,
    /// Required sources that the record has as absent, and that exist now.
    pub arrived: Vec<SourceRef>,
    /// The sources that have been written since the workload was created, and that the record has none or only some
    /// keys of. Each with the time of that write.
    pub newly_followed: Vec<(SourceRef, Timestamp)>,
    pub pinning: Pinning,
    /// How the change would reach the pods.
    pub method: Method,
    /// `in-place` has chosen that method.
    pub is_in_place: bool,
    pub(super) on_release: OnRelease,
    pub(super) bake: SignedDuration,
    pub(super) key: HashingKey,
}

impl Decision {
    pub fn new(
        group: &Group,
        policy: &Policy,
        reading: &Reading,
        key: &HashingKey,
        watched: Option<&Watched>,
        now: Timestamp,
    ) -> Result<Self, NewerRecord> {
        let holder = &*group.holder;
        let baseline = Baseline::of(group, reading, key, now)?;
        let compared = Comparison::of(&baseline.record, reading, key, &holder.id().namespace);
        let Dated { comparison, just_changed, events } =
            histories::date(compared, &baseline, group, reading, key, watched, now);
        let (pinning, comparison) =
            Pinning::of(Case { group, policy, reading, recorded: &baseline.record, key, now }, comparison);
        let hash = comparison.hash(key);
        let Comparison { changed, missing, arrived, today, running, departed, .. } = comparison;
        let Baseline { basis, record: recorded, .. } = baseline;

        let mut running = recorded.with_sources(running).advanced(events, now);
        (running.departed, running.trigger, running.staging) = (departed, policy.default_trigger, policy.staging);
        (running.rolled_back, running.pins_dropped) = (pinning.rejection.rolled_back.clone(), pinning.dropped);
        running.good = last_good(group, policy, &running);
        let running = running.with_stamp(holder.marks.stamp.as_deref(), key);

        let held_as = pinning.held_as(hash, &changed, &policy.pins, key);
        let is_named = |source: &&SourceRef| today.get(source).is_some_and(|it| policy.is_in_place(source, &it.keys));
        let changed_in_place: Vec<_> = changed.iter().filter(is_named).cloned().collect();
        let are_all_named = !changed.is_empty() && changed == changed_in_place && !running.restarts.is_restart_due();
        let needs_revision = needs_revision(&pinning, &changed, &running);
        let is_in_place = !needs_revision && (policy.is_all_in_place() || are_all_named);
        let method = match is_in_place {
            // The rollback may have left a stray that is not ready, and `restartAt` would then evict nothing.
            true if is_rolling_back(group, &running, now) => Method::Evict,
            true => policy.in_place_method,
            false if needs_revision => Method::Rollout,
            false => policy.method,
        };
        Ok(Self {
            basis,
            newly_followed: newly_followed(group, reading, &recorded, &changed),
            recorded,
            running,
            today,
            hash,
            held_as,
            // Flagger's canary for that change is starting, whatever holds restamp, and must not run on the old snapshot.
            is_approved: policy.approved.contains(&held_as) || (policy.is_flaggers_target && needs_revision),
            changed,
            changed_in_place,
            just_changed,
            missing,
            arrived,
            on_release: OnRelease::of(group, policy, &pinning),
            pinning,
            method,
            is_in_place,
            bake: policy.bake,
            key: key.clone(),
        })
    }

    /// For what a look at the pods has added to the record.
    #[must_use]
    pub fn with_running(self, running: Record) -> Self {
        Self { running, ..self }
    }

    #[must_use]
    pub fn advanced(self, events: impl IntoIterator<Item = Event>, now: Timestamp) -> Self {
        Self { running: self.running.advanced(events, now), ..self }
    }

    /// For a writer that wants its template back as it was sent, pins aside.
    pub(super) fn sparing_template(self) -> Self {
        let is_spared = self.on_release == OnRelease::Moves && self.pinning.next.is_empty();
        Self { on_release: if is_spared { OnRelease::Stays } else { self.on_release }, ..self }
    }

    /// Whether the pods run on old data or old pins, whether or not they can be replaced.
    pub fn is_behind(&self) -> bool {
        !self.changed.is_empty() || self.running.restarts.is_restart_due() || self.needs_revision()
    }

    /// Whether they do, and new pods could start.
    pub fn can_restart(&self) -> bool {
        self.is_behind() && self.missing.is_empty()
    }

    /// Whether the pods have all that is due, and nothing that they require is missing.
    pub fn is_settled(&self) -> bool {
        !self.is_behind() && self.missing.is_empty()
    }

    /// Whether a restart is due for new content of `source`, and not only for its pin or for strays.
    pub fn is_due_for(&self, source: &SourceRef) -> bool {
        self.changed.contains(source) || self.running.restarts.due_for().contains(source)
    }

    /// Whether a pin has to move, which nothing but a new revision can do.
    pub fn needs_revision(&self) -> bool {
        needs_revision(&self.pinning, &self.changed, &self.running)
    }

    /// Whether the pods have other data of `source` than today's, whether or not that is withheld.
    pub fn differs_on(&self, source: &SourceRef) -> bool {
        self.changed.contains(source) || self.pinning.withheld.contains(source)
    }

    /// Whether only pod admission lets new pods start, and keeps what was rolled back or aborted from them.
    pub fn rests_on_pins(&self, group: &Group) -> bool {
        let is_in_place_after_abort = self.method != Method::Rollout && group.aborted().is_some();
        let Rejection { sources, restored, .. } = &self.pinning.rejection;
        !(sources.is_empty() && restored.is_empty() && self.pinning.spared.is_empty())
            || (is_in_place_after_abort && !self.pinning.served.is_empty())
    }

    /// Whether a hold with this hash can be for what is due. A reader cannot see whether restamp is about to change
    /// which sources are pinned, and a hold for that has a hash of its own.
    pub fn may_be_held_as(&self, hash: ConfigHash, group: &Group) -> bool {
        let of_pins = || self.key.approval_of_pins(self.hash, &group.holder.marks.pins.read().to_string());
        hash == self.held_as || (self.changed.is_empty() && hash == of_pins())
    }

    /// Whether the object has this record already.
    pub fn is_stored(&self, record: &Record) -> bool {
        self.basis == Basis::Record && self.recorded == *record
    }

    /// Whether a halt has begun or ended that the webhook, which goes by the record, would not know of.
    pub fn has_unstored_halts(&self) -> bool {
        !self.recorded.halts().eq(self.running.halts())
    }

    /// Whether the record has this source just as it is today.
    pub fn agrees_on(&self, source: &SourceRef) -> bool {
        let [recorded, today] = [&self.recorded.sources, &self.today]
            .map(|entries| entries.get(source).map(|entry| (entry.digest, &entry.keys, entry.reported)));
        recorded == today && !self.recorded.rejects(source)
    }

    /// The sources that differ from some other record of this workload. None do if it is under another key.
    pub fn changed_since(&self, record: &Record, reading: &Reading, namespace: &str) -> Vec<SourceRef> {
        let is_comparable = record.key == self.recorded.key;
        if is_comparable { Comparison::of(record, reading, &self.key, namespace).changed } else { Vec::new() }
    }

    /// Whether the template has another stamp than the one that its record was written for.
    pub fn stamp_has_moved(&self, group: &Group) -> bool {
        self.basis == Basis::Record
            && self.recorded.stamp_for(self.recorded.hash(&self.key)) != group.holder.marks.stamp
    }

    /// Whether the unfinished restart only takes back the one before it, which never reached every pod.
    pub fn is_rolling_back(&self, group: &Group, now: Timestamp) -> bool {
        self.is_behind() && is_rolling_back(group, &self.running, now)
    }

    /// Whether the data is back to what all the pods last ran.
    pub fn is_revert(&self) -> bool {
        !self.needs_revision() && self.running.began_with(Entry::latest_data)
    }

    /// Whether what is due may mend a restart that has gone wrong, or is the fix for config that restamp has undone.
    pub fn may_mend(&self) -> bool {
        let last = self.running.restarts.last().filter(|last| last.trouble.is_some());
        let mut suspects = last.into_iter().flat_map(Restart::sources).cloned().chain(self.running.failed_on());
        last.is_some_and(Restart::has_failing_pods) || suspects.any(|source| self.changed.contains(&source))
    }

    /// Whether it is a fix for a failure, or a revert of a change that has yet to work. Neither waits its turn.
    pub fn is_mending(&self, group: &Group, now: Timestamp) -> bool {
        self.may_mend() || (self.is_return() && (progress::active(group, now).is_some() || !group.is_healthy()))
    }

    /// Whether what is due waits for no stage.
    pub fn goes_ahead(&self, group: &Group, now: Timestamp) -> bool {
        self.is_approved || self.is_return() || self.is_mending(group, now)
    }

    /// Whether what is due goes back to config that the pods have run well, pinned or not.
    pub fn is_return(&self) -> bool {
        let mut good = self.running.good_pins();
        let are_all_pinned = self.changed.iter().all(|source| self.running.is_pinned(source));
        let was_replaced = self.running.restarts.last().is_some_and(|last| last.replaces == Some(self.hash.short()));
        let is_good = was_replaced || (are_all_pinned && good.any(|pins| *pins == self.pinning.next));
        self.is_revert() || (!self.changed.is_empty() && is_good)
    }

    /// Whether the last restart was for the data as it has been since its latest change.
    pub fn has_restarted_for_today(&self) -> bool {
        let changed = self.running.unpinned().filter_map(|(_, entry)| entry.history.last_change()).max();
        self.running.restarts.last().is_some_and(|last| last.hash == Some(self.hash) && Some(last.at) >= changed)
    }

    /// The sources that a restart is for.
    pub fn cause(&self) -> Vec<SourceRef> {
        let unseen = self.running.restarts.due_for().iter().filter(|source| self.today.contains_key(source));
        let others: BTreeSet<_> = self.pinning.repinned.iter().chain(unseen).collect();
        let others = others.into_iter().filter(|source| !self.changed.contains(source));
        let due: Vec<_> = self.changed.iter().chain(others).cloned().collect();
        if due.is_empty() { self.running.recently_changed().cloned().collect() } else { due }
    }

    /// Whether a reader without the key could not tell from the stored record that some source is unchanged.
    pub fn has_outdated_witness(&self) -> bool {
        self.recorded.sources.iter().filter(|(source, _)| self.agrees_on(source)).any(|(source, entry)| {
            let today = self.today.get(source).and_then(|today| today.witness);
            today.is_some_and(|today| entry.witness.is_none_or(|it| it.likeness(today, source) != Likeness::SameData))
        })
    }

    /// `record` with today's witnesses.
    pub fn with_witnesses(&self, mut record: Record) -> Record {
        for (source, entry) in &mut record.sources {
            let today = self.today.get(source).filter(|it| (it.digest, &it.keys) == (entry.digest, &entry.keys));
            entry.witness = today.map_or(entry.witness, |today| today.witness);
        }
        record
    }
}

impl OnRelease {
    fn of(group: &Group, policy: &Policy, pinning: &Pinning) -> Self {
        match group.holder.workload.controller {
            _ if group.id().kind.is_batch() => Self::Stays,
            _ if !pinning.next.is_empty() => Self::Moves,
            Some(_) => Self::Goes,
            None if policy.is_all_in_place() && policy.pins.is_empty() => Self::Stays,
            None => Self::Moves,
        }
    }
}

/// It is kept only for a workload that pins, and is not what has been undone.
fn last_good(group: &Group, policy: &Policy, running: &Record) -> Option<Good> {
    let rejected = running.rolled_back.iter().flat_map(|it| &it.rejected);
    let was_undone = |good: &Good| {
        rejected.clone().any(|(source, it)| it.snapshot.is_some() && it.snapshot == good.pins.get(source))
    };
    group.good().filter(|good| (policy.asks_for_pins() || !policy.pins.is_empty()) && !was_undone(good)).cloned()
}

fn needs_revision(pinning: &Pinning, changed: &[SourceRef], running: &Record) -> bool {
    !pinning.repinned.is_empty() || changed.iter().any(|source| running.is_pinned(source))
}

fn is_rolling_back(group: &Group, running: &Record, now: Timestamp) -> bool {
    running.restarts.last().is_some_and(|last| last.supersedes.is_some() && last.pinned.is_empty())
        && progress::outcome_if_cut_short(group, now).is_some_and(|outcome| outcome != Outcome::Aborted)
        && running.began_with(Entry::data)
}

fn newly_followed(
    group: &Group,
    reading: &Reading,
    recorded: &Record,
    changed: &[SourceRef],
) -> Vec<(SourceRef, Timestamp)> {
    let is_covered = |source, keys: &KeySet| {
        // A key that pods were waiting for widens the entry when it arrives, and no pod has missed that.
        recorded
            .sources
            .get(source)
            .is_some_and(|was| keys.without(&was.keys) == KeySet::NONE || was.is_missing() || changed.contains(source))
    };
    // A source that merely matches a pattern may appear at any time, and is not meant to restart anything.
    let followed = reading.0.iter().filter(|(_, it)| it.followed.need != Need::Incidental && it.pinned.is_none());
    let uncovered =
        followed.filter(|(source, it)| group.holder.workload.is_stored() && !is_covered(*source, &it.followed.keys));
    let found = uncovered.filter_map(|(source, it)| Some((source, it.found.as_deref()?)));
    let written =
        found.filter(|(_, it)| it.written > group.created() || (it.written == group.created() && !it.is_unedited));
    written.map(|(source, found)| (source.clone(), found.written)).collect()
}
