//! The one rule for config that has gone back: to undo is to reject content.
//!
//! A new revision gets today's content of each source, or the good snapshot where today's is rejected. That serves an
//! undo, an abort, a halt, a rotation meanwhile and a release alike. [`Readmission`] lists all the exceptions.

use std::collections::BTreeMap;

use super::{
    case::{Case, Content},
    compare::{self, Comparison},
    reading::{Observed, Snapshot},
};
use crate::model::{
    group::{Departure, progress},
    policy::{Method, Occasion},
    record::{Entry, Halt, HaltOrder, Rejected, Rejecter, RolledBack},
    restart::Readmission,
    source::{ConfigHash, KeySet, Likeness, Pin, Pins, Source, SourceKind, SourceRef, Witness},
    workload::Images,
};

/// The record names no more of a source. With fewer keys that lift it, a rejection can only last longer.
const MAX_KEYS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Rejection {
    /// The sources whose content of today is kept from the pods, each with the keys that are to blame.
    pub sources: BTreeMap<SourceRef, KeySet>,
    /// The sources that the template has just gone back on, unknown to the record.
    pub undone: Vec<SourceRef>,
    /// The hash that lets the content in again.
    pub approval: Option<ConfigHash>,
    /// The same, once somebody has approved it.
    pub(super) lifted_by: Option<ConfigHash>,
    /// The sources whose rejected content goes out all the same. They are not among `sources`.
    pub(super) readmitted: BTreeMap<SourceRef, Readmission>,
    /// An abort leaves the template with rejected pins, so that a retry works. A new revision gets these instead.
    pub(super) restored: BTreeMap<SourceRef, Entry>,
    /// The sources for which the template has just come back to a snapshot that was undone or reverted.
    pub(super) revived: Vec<SourceRef>,
    pub(super) rolled_back: Option<RolledBack>,
}

impl Rejection {
    pub(super) fn of(case: Case, comparison: &Comparison, halt_orders: Vec<HaltOrder>) -> Self {
        let Case { group, policy, recorded, .. } = case;
        // Flagger promotes what the sources hold, so its canary must have run that.
        if policy.is_flaggers_target {
            return Self::default();
        }
        let departure = group.departure(&policy.pins);
        let recalled = group.recalled().record.as_ref().filter(|it| it.key == recorded.key);
        let earlier = recorded.rolled_back.as_ref().or(recalled.and_then(|it| it.rolled_back.as_ref()));
        let undone = case.undone(comparison);
        let mut rolled_back = earlier.cloned().unwrap_or_default();
        let was_rejected =
            |source: &SourceRef| rolled_back.rejected.get(source).is_some_and(|was| case.pins(source, was));
        let revived = undone.iter().filter(|source| was_rejected(source) || case.would_reject_good(source, comparison));
        let mut rejection = Self { revived: revived.cloned().collect(), ..Self::default() };

        for source in departure.left.sources().chain(&undone) {
            case.reject(source, &departure, comparison, &mut rolled_back);
        }
        halt_orders.into_iter().for_each(|order| case.obey(order, comparison, &mut rolled_back));
        case.lift_together(&mut rolled_back, comparison);
        rolled_back.stable = group.stable(&policy.pins).cloned();
        rolled_back.rejected.retain(|source, rejected| case.review(source, rejected, &departure, comparison));
        rolled_back.failure.take_if(|_| !rolled_back.rejected.values().any(Rejected::is_automatic));
        let is_there = |(source, rejected): &(&SourceRef, &Rejected)| case.is_today(source, rejected);
        let standing: Vec<_> = rolled_back.rejected.iter().filter(is_there).collect();

        let approval = case.key.approval_after_undo(comparison.hash(case.key), rolled_back.undo);
        let is_approved = !standing.is_empty() && policy.approved.contains(&approval);
        for (source, rejected) in standing {
            // It was never out here, so it gets a trial like any change.
            if is_approved && rejected.halt().is_some() {
                continue;
            }
            let exception = || case.exception(source, rejected, &rolled_back, &departure.back, comparison);
            if let Some(why) = is_approved.then_some(Readmission::Approved).or_else(exception) {
                rejection.readmitted.insert(source.clone(), why);
                continue;
            }
            let restored = case.restored(source, &departure.back);
            if restored.is_none() || comparison.changed.contains(source) {
                let differing = case.narrowed(source, rejected, &departure).map(|it| it.keys);
                rejection.sources.insert(source.clone(), differing.unwrap_or_else(|| rejected.keys.clone()));
            }
            rejection.restored.extend(restored.map(|entry| (source.clone(), entry)));
        }
        Self {
            undone,
            approval: (!rejection.sources.is_empty()).then_some(approval),
            lifted_by: is_approved.then_some(approval),
            rolled_back: (!rolled_back.rejected.is_empty()).then_some(rolled_back),
            ..rejection
        }
    }

    /// `None` unless today's content is kept out, and for that reason.
    pub fn halt_of(&self, source: &SourceRef) -> Option<&Halt> {
        self.rolled_back.as_ref()?.rejected.get(source).filter(|_| self.sources.contains_key(source))?.halt()
    }

    /// Whether a new revision leaves the aborted content of `source` out, or has a reason not to.
    pub fn has_dealt_with(&self, source: &SourceRef) -> bool {
        self.restored.contains_key(source) || self.readmitted.contains_key(source)
    }
}

/// How content comes to be rejected.
impl Case<'_> {
    fn undone(self, comparison: &Comparison) -> Vec<SourceRef> {
        let is_undoing = self.policy.occasion.is_undo();
        let has_gone_back = |(source, entry): &(&SourceRef, &Entry)| match self.policy.pins.get(source) {
            Some(_) if entry.snapshot.is_none() => is_undoing,
            // If that snapshot is gone, the record cannot follow, and stays as it is.
            Some(pin) => {
                entry.snapshot != Some(pin) && comparison.running.get(source).is_some_and(|it| it.snapshot == Some(pin))
            }
            None => is_undoing && self.was_on_its_way(source, comparison),
        };
        self.recorded.sources.iter().filter(has_gone_back).map(|(source, _)| source.clone()).collect()
    }

    /// Whether the source has been reverted to the last good config, and the undo goes to what it was reverted from.
    fn would_reject_good(self, source: &SourceRef, comparison: &Comparison) -> bool {
        let (Occasion::Undo(Some(created)), Some(good)) = (self.policy.occasion, self.group.good()) else {
            return false;
        };
        let [recorded, today] =
            [&self.recorded.sources, &comparison.today].map(|it| it.get(source).map(|it| it.digest));
        created >= good.replaced
            && good.is_in(&self.recorded.sources)
            && recorded == today
            && comparison.changed.contains(source)
    }

    /// For a source with no snapshot. If its rollout is undone halfway, the old pods still have the old data, and it is
    /// not for restamp to replace them after all. A Secret's old value may be revoked, so its rollout does begin again.
    fn was_on_its_way(self, source: &SourceRef, comparison: &Comparison) -> bool {
        let Self { group, recorded, key, now, .. } = self;
        let is_new = |it: &Entry| it.history.first_data().is_some_and(|first| first != it.latest_data());
        let rollout = progress::active(group, now).filter(|last| last.method == Some(Method::Rollout));
        source.kind == SourceKind::ConfigMap
            && recorded.stamp_for(recorded.hash(key)) != group.holder.marks.stamp
            && rollout.is_some_and(|last| last.delivers(source))
            && comparison.running.get(source).is_some_and(is_new)
    }

    /// Rejects what the source held at the departure. If it has been written since, the snapshot that was left stands in.
    /// An automatic undo rejects only that snapshot, since whatever has come after it may be the fix.
    fn reject(self, source: &SourceRef, departure: &Departure, comparison: &Comparison, rolled_back: &mut RolledBack) {
        let (Some(observed), left) = (self.reading.0.get(source), departure.left.get(source)) else { return };
        let (today, earlier) = (observed.found.as_deref(), rolled_back.rejected.get(source));
        let is_known = earlier.is_some_and(|it| left.is_some() && it.snapshot == left);
        let is_unwritten = self.policy.occasion.is_undo()
            || today.zip(departure.at).is_some_and(|(found, departed)| found.written < departed);
        let of = |content| self.rejected(source, content, &observed.followed.keys, departure.back.get(source));
        let is_automatic = self.policy.occasion == Occasion::AutomaticUndo;
        let recorded = || self.recorded.sources.get(source).map(Rejected::of);
        let rejected = match left.and_then(|pin| observed.content(pin)) {
            // What is halted is no fix, since it has failed elsewhere.
            _ if is_automatic && earlier.is_some_and(|it| it.halt().is_some() && self.is_today(source, it)) => {
                earlier.cloned()
            }
            _ if is_automatic => recorded().map(|failed| Rejected { by: Rejecter::AutomaticUndo, ..failed }),
            _ if is_unwritten && !comparison.is_missing(source) => of(today),
            // A second undo goes further back, and what the first has rejected is still in the source.
            _ if is_known || earlier.is_some_and(|it| self.is_today(source, it)) => earlier.cloned(),
            Some(content) => of(content),
            None => recorded(),
        };
        let Some(rejected) = rejected else { return };
        if !is_known {
            rolled_back.undo = self.group.holder.workload.version;
            rolled_back.images = self.undone_images(departure).or(rolled_back.images);
        }
        rolled_back.rejected.insert(source.clone(), Rejected { snapshot: left, ..rejected });
    }

    /// Those that are left together with the config. An undo that no webhook has seen does not show them any more.
    fn undone_images(self, departure: &Departure) -> Option<Images> {
        let workload = &self.group.holder.workload;
        let back = match self.policy.occasion {
            // They stay, and the content has failed on them.
            Occasion::AutomaticUndo => return Some(workload.images),
            Occasion::Undo(_) => workload.images,
            _ if departure.back != self.policy.pins => self.group.stable(&self.policy.pins)?.images,
            _ => return None,
        };
        Some(workload.stored_images).filter(|left| *left != back)
    }

    /// `content`, by those of `keys` in which it differs from the snapshot `back`. `None` if it differs in none.
    fn rejected(self, source: &SourceRef, content: Content, keys: &KeySet, back: Option<Pin>) -> Option<Rejected> {
        let empty = Source::default();
        let keys = match back.and_then(|pin| self.reading.0.get(source)?.content(pin)) {
            Some(good) => {
                let differing = content.unwrap_or(&empty).changed_since(good.unwrap_or(&empty), keys);
                KeySet::Only(differing.into_iter().take(MAX_KEYS).collect())
            }
            None => keys.clone(),
        };
        let digest = self.digest(source, content, &keys);
        (keys != KeySet::NONE).then(|| Rejected::new(digest, keys))
    }
}

/// How long it stays so.
impl Case<'_> {
    /// Sources that have failed together may belong together. So once one of them changes, all are tried again.
    fn lift_together(self, rolled_back: &mut RolledBack, comparison: &Comparison) {
        let has_changed = |(source, it): (&SourceRef, &Rejected)| {
            it.is_automatic()
                && self.reading.0.contains_key(source)
                && !self.is_today(source, it)
                && !comparison.is_missing(source)
        };
        if rolled_back.rejected.iter().any(has_changed) {
            rolled_back.rejected.retain(|source, it| !it.is_automatic() || !self.is_today(source, it));
        }
    }

    /// Narrows `rejected` to the keys that still count, and says whether it is worth keeping.
    fn review(
        self,
        source: &SourceRef,
        rejected: &mut Rejected,
        departure: &Departure,
        comparison: &Comparison,
    ) -> bool {
        let Some(observed) = self.reading.0.get(source) else { return false };
        let (back, is_changed) = (departure.back.get(source), comparison.changed.contains(source));
        let is_aborted = back != self.policy.pins.get(source);
        if !self.is_today(source, rejected) {
            // It may come back, while its source is gone or has other content on the way.
            let is_stored = self.recorded.rolled_back.is_some() || self.recorded.is_pinned(source);
            let is_unread =
                matches!(observed.pinned, Some((_, Snapshot::Unread))) && !comparison.served.contains(source);
            let may_come_back = rejected.halt().is_none() && is_stored && (is_changed || is_aborted || is_unread);
            return comparison.is_missing(source) || may_come_back;
        }
        let Some(narrowed) = self.narrowed(source, rejected, departure) else { return false };
        if rejected.by == Rejecter::Undo {
            (rejected.digest, rejected.keys) = (narrowed.digest, narrowed.keys);
        }
        let today = observed.found.as_deref().and_then(|found| Witness::of(source, found, &rejected.keys));
        let still_serves =
            |was: &Witness| today.is_some_and(|today| was.likeness(today, source) != Likeness::Different);
        rejected.witness = rejected.witness.filter(still_serves).or(today);
        let is_kept_from_old_pods = self.policy.occasion.is_undo() || self.recorded.restarts.is_restart_due();
        is_changed || is_aborted || (back.is_none() && is_kept_from_old_pods)
    }

    /// Today's content, by those of the `rejected` keys that are followed, and differ from the good snapshot.
    fn narrowed(self, source: &SourceRef, rejected: &Rejected, departure: &Departure) -> Option<Rejected> {
        let observed = self.reading.0.get(source)?;
        let followed = rejected.keys.without(&KeySet::ALL.without(&observed.followed.keys));
        self.rejected(source, observed.found.as_deref(), &followed, departure.back.get(source))
    }

    fn exception(
        self,
        source: &SourceRef,
        rejected: &Rejected,
        rolled_back: &RolledBack,
        back: &Pins,
        comparison: &Comparison,
    ) -> Option<Readmission> {
        let (observed, workload) = (self.reading.0.get(source)?, &self.group.holder.workload);
        let good = back.get(source).and_then(|pin| observed.content(pin));
        // A self-heal brings the very images that were undone, and those are not new.
        let before = rolled_back.stable.as_ref().or(self.group.good());
        let known = [rolled_back.images, Some(workload.stored_images), before.map(|it| it.images)];
        let is_served = comparison.served.contains(source) && back.get(source) == self.policy.pins.get(source);
        let lacks_a_key = good.is_some_and(|good| compare::missing(source, &observed.followed.need, good).is_some());
        if rejected.halt().is_some() {
            // With no ready pod there is nothing to lose, and another source may bring what mends it.
            let is_mending = self.group.has_no_ready_pod()
                && comparison.changed.iter().any(|it| !rolled_back.rejected.contains_key(it));
            let is_unshielded =
                good.is_none() && !is_served && (self.policy.occasion == Occasion::Release || is_mending);
            (lacks_a_key || is_unshielded).then_some(Readmission::PastAHalt)
        } else if lacks_a_key {
            Some(Readmission::RequiredKey)
        } else if self.policy.occasion != Occasion::Release {
            None
        } else if good.is_none() && !is_served {
            Some(Readmission::NoSnapshot)
        } else {
            let why = if rejected.is_automatic() { Readmission::SecondTry } else { Readmission::NewImage };
            (rolled_back.images.is_some() && !known.contains(&Some(workload.images))).then_some(why)
        }
    }

    /// The entry for the snapshot in `back`, if the template has another.
    fn restored(self, source: &SourceRef, back: &Pins) -> Option<Entry> {
        let pin = back.get(source).filter(|pin| self.policy.pins.get(source) != Some(*pin))?;
        let observed @ Observed { followed, .. } = self.reading.0.get(source)?;
        let digest = |data| self.key.digest(&self.group.id().namespace, source, data, &followed.keys);
        Some(Entry { snapshot: Some(pin), ..Entry::new(observed.content(pin)?.map(digest), followed.keys.clone()) })
    }

    /// Whether the template's snapshot is that one, or has the same in the rejected keys.
    fn pins(self, source: &SourceRef, rejected: &Rejected) -> bool {
        let content = |pin| self.reading.0.get(source)?.content(pin);
        let has_it =
            |pin| rejected.snapshot == Some(pin) || content(pin).is_some_and(|it| self.is(source, it, rejected));
        self.policy.pins.get(source).is_some_and(has_it)
    }
}
