//! What pins add to a decision: which changes stay out of new pods, and which pins a new revision gets.
//!
//! A change is *withheld* by letting its source count as what the snapshot has. Whatever else is due is then
//! delivered with the pin that serves, and no other step has to know.

use std::collections::BTreeSet;

use super::{
    compare::{Comparison, Missing},
    reading::{Observed, Reading, Snapshot},
};
use crate::model::{
    group::Group,
    policy::{Need, Pinnable, Policy, Unpinned, Why},
    record::{Record, Rejected, RolledBack},
    source::{ConfigHash, HashingKey, Pin, Pins, SourceRef},
};

#[derive(Clone, Debug, Default)]
pub struct Pinning {
    /// The pins for a new revision.
    pub next: Pins,
    /// Those of them that are of today's content, and whose snapshots may have yet to be taken.
    pub to_take: Pins,
    /// Those of them for sources that the template does not pin so far.
    pub added: Pins,
    /// The sources that are to be pinned, or to be no longer. That takes a rollout.
    pub repinned: Vec<SourceRef>,
    /// The sources whose pin has moved, and not by a stamp of restamp's.
    pub undone: Vec<SourceRef>,
    /// The sources that still have the content which an undo has taken back.
    pub rejected: Vec<SourceRef>,
    /// Those of them that a release takes along all the same. They do not count as rejected then.
    pub(super) released: Vec<SourceRef>,
    /// The hash that lets that content in again.
    pub approval: Option<ConfigHash>,
    /// The same, once somebody has approved it. Nothing counts as rejected then.
    lifted_by: Option<ConfigHash>,
    /// The sources that count as what their snapshots have: those that are rejected, missing, or have to wait.
    pub withheld: BTreeSet<SourceRef>,
    /// What pods would miss, if they had no snapshot.
    pub spared: Vec<Missing>,
    /// The sources of which new pods get a snapshot.
    pub served: BTreeSet<SourceRef>,
    /// The pinned sources whose snapshot is gone for good.
    pub lost: Vec<SourceRef>,
    pub(super) rolled_back: Option<RolledBack>,
    pub(super) dropped: bool,
}

/// All that is compared, but for the comparison.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub reading: &'a Reading,
    pub recorded: &'a Record,
    pub key: &'a HashingKey,
}

impl Pinning {
    /// With the comparison, less the changes that are withheld.
    pub(super) fn of(case: Case, mut comparison: Comparison) -> (Self, Comparison) {
        let Case { group, policy, reading, recorded, .. } = case;
        if !policy.asks_for_pins() && policy.pins.is_empty() && recorded.rolled_back.is_none() {
            return (Self::default(), comparison);
        }
        let served = std::mem::take(&mut comparison.served);
        let is_lost = |source: &&SourceRef| case.snapshot(source) == Some(&Snapshot::Gone) && !served.contains(source);
        let lost = reading.0.keys().filter(is_lost).cloned().collect();
        let mut pinning = Self { served, lost, undone: case.undone(&comparison), ..Self::default() };
        pinning.find_rejected(case, &comparison);

        let mut withheld: BTreeSet<_> =
            comparison.missing.iter().map(|it| &it.source).chain(&pinning.rejected).cloned().collect();
        // A new revision may have to wait for good behind an aborted one, and a change in place must not.
        let is_in_place =
            |source: &SourceRef| reading.0.get(source).is_some_and(|it| policy.is_in_place(source, &it.followed.keys));
        let mut unpinned = comparison.changed.iter().filter(|source| !pinning.served.contains(source)).peekable();
        if group.aborted().is_some()
            && !policy.is_for_a_release
            && unpinned.peek().is_some()
            && unpinned.all(is_in_place)
        {
            withheld.extend(comparison.changed.iter().cloned());
        }
        withheld.retain(|source| pinning.served.contains(source));
        pinning.spared = comparison.missing.extract_if(.., |missing| withheld.contains(&missing.source)).collect();
        comparison.changed.retain(|source| !withheld.contains(source));
        let running = comparison.running.iter().filter(|(source, _)| withheld.contains(source));
        comparison.today.extend(running.map(|(source, entry)| (source.clone(), entry.clone())));

        pinning.withheld = withheld;
        pinning.choose_pins(case, &comparison);
        (pinning, comparison)
    }

    fn find_rejected(&mut self, case: Case, comparison: &Comparison) {
        let mut rolled_back = case.recorded.rolled_back.clone().unwrap_or_default();
        for (source, entry) in case.recorded.sources.iter().filter(|(source, _)| self.undone.contains(source)) {
            rolled_back.undo = case.group.holder.workload.version;
            // A second undo goes further back, and what the first has rejected is still in the source.
            if !rolled_back.rejected.get(source).is_some_and(|earlier| case.is_today(source, earlier)) {
                rolled_back.rejected.insert(source.clone(), Rejected::of(entry));
            }
        }
        // It stays rejected while its source is gone or has other content on the way, since it may come back.
        rolled_back.rejected.retain(|source, _| {
            let is_unread = case.snapshot(source) == Some(&Snapshot::Unread) && !self.served.contains(source);
            is_unread || comparison.changed.contains(source) || comparison.is_missing(source)
        });
        let is_there =
            |source: &&SourceRef| rolled_back.rejected.get(source).is_some_and(|it| case.is_today(source, it));
        let rejected: Vec<_> = comparison.changed.iter().filter(is_there).cloned().collect();
        if case.policy.is_for_a_release {
            self.released = rejected;
        } else if !rejected.is_empty() {
            let hash = case.key.hash(comparison.today.values().filter_map(|entry| entry.digest));
            let approval = case.key.approval_after_undo(hash, rolled_back.undo);
            if case.policy.approved.contains(&approval) {
                self.lifted_by = Some(approval);
            } else {
                (self.rejected, self.approval) = (rejected, Some(approval));
            }
        }
        self.rolled_back = (!rolled_back.rejected.is_empty()).then_some(rolled_back);
    }

    fn choose_pins(&mut self, case: Case, comparison: &Comparison) {
        let Case { policy, reading, recorded, .. } = case;
        let (mut next, mut to_take) = (Vec::new(), Vec::new());
        for (source, observed) in &reading.0 {
            let today = case.todays_pin(source, observed).filter(|_| !comparison.is_missing(source));
            // A pin moves only with followed data, so that a revert finds the revision that it had.
            let stays = self.withheld.contains(source)
                || (today.is_some() && self.served.contains(source) && !comparison.changed.contains(source));
            let pin = if stays { policy.pins.get(source) } else { today };
            next.extend(pin.map(|pin| (source.clone(), pin)));
            to_take.extend(pin.filter(|pin| Some(*pin) == today).map(|pin| (source.clone(), pin)));
        }
        (self.next, self.to_take) = (next.into_iter().collect(), to_take.into_iter().collect());

        self.added = self.next.clone().filter(|source| !policy.pins.has(source));
        self.dropped = self.added.sources().any(|source| recorded.pins_dropped || recorded.is_pinned(source));
        if policy.pinnable != Pinnable::Unknown && !policy.is_for_a_release {
            let added = self.added.sources().filter(|_| !self.dropped);
            let removed =
                policy.pins.sources().filter(|source| !self.next.has(source) && !comparison.is_missing(source));
            self.repinned = added.chain(removed).cloned().collect();
        }
    }

    pub(super) fn lets_rejected_in(&self, changed: &[SourceRef]) -> bool {
        self.rejected.iter().any(|source| changed.contains(source))
    }

    /// Where an earlier approval of `hash` must not count, a hold has a hash of its own. `pins` are the template's.
    pub(super) fn held_as(&self, hash: ConfigHash, changed: &[SourceRef], pins: &Pins, key: &HashingKey) -> ConfigHash {
        let of_pins = || key.approval_of_pins(hash, &pins.to_string());
        (self.lifted_by.or(self.approval.filter(|_| self.lets_rejected_in(changed))))
            .or_else(|| (changed.is_empty() && !self.repinned.is_empty()).then(of_pins))
            .unwrap_or(hash)
    }

    /// The sources that `pin` asks for, and that new pods read as they are.
    pub fn unpinned(&self, group: &Group, policy: &Policy, reading: &Reading) -> Vec<Unpinned> {
        let usages = group.usages();
        let asked = usages
            .iter()
            .flat_map(|usages| usages.sources())
            .filter(|it| policy.should_pin(it, usages) == Some(Ok(())));
        let unpinned = |source: &SourceRef| {
            let why = match reading.0.get(source) {
                None => Why::Ignored,
                Some(observed) if observed.found.as_ref().is_some_and(|found| found.is_token) => Why::Managed,
                Some(_) if self.lost.contains(source) => Why::SnapshotIsGone,
                Some(_) if self.dropped && !policy.pins.has(source) => Why::PinWasDropped,
                Some(_) => return None,
            };
            Some(Unpinned { source: source.clone(), why })
        };
        policy.unpinned(usages).into_iter().chain(asked.filter_map(unpinned)).collect()
    }
}

impl<'a> Case<'a> {
    fn snapshot(self, source: &SourceRef) -> Option<&'a Snapshot> {
        self.reading.0.get(source)?.pinned.as_ref().map(|(_, snapshot)| snapshot)
    }

    fn undone(self, comparison: &Comparison) -> Vec<SourceRef> {
        let has_moved = |source: &&SourceRef| {
            let [was, is] =
                [&self.recorded.sources, &comparison.running].map(|it| it.get(source).and_then(|it| it.snapshot));
            was.is_some() && is.is_some() && was != is
        };
        self.policy.pins.sources().filter(has_moved).cloned().collect()
    }

    fn is_today(self, source: &SourceRef, content: &Rejected) -> bool {
        let namespace = &self.group.id().namespace;
        self.reading.found(source).map(|data| self.key.digest(namespace, source, data, &content.keys)) == content.digest
    }

    /// `None` if the source is not to be pinned.
    fn todays_pin(self, source: &SourceRef, Observed { followed, found, .. }: &Observed) -> Option<Pin> {
        self.policy.should_pin(source, self.group.usages())?.ok()?;
        match found {
            None => (followed.need == Need::Optional).then_some(Pin::Absent),
            Some(data) if data.is_token => None,
            Some(data) => Some(Pin::Snapshot(self.key.snapshot_id(&self.group.id().namespace, source, data))),
        }
    }
}
