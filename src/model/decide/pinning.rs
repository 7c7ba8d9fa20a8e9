//! What pins add to a decision: which changes stay out of new pods, and which pins a new revision gets.
//!
//! A change is *withheld* by letting its source count as what the snapshot has. Whatever else is due is then
//! delivered with the pin that serves, and no other step has to know.

use std::collections::BTreeSet;

use super::{
    case::Case,
    compare::{Comparison, Missing},
    reading::{Observed, Reading, Snapshot},
    rejection::Rejection,
};
use crate::model::{
    group::Group,
    policy::{Need, Occasion, Pinnable, Policy, Unpinned, Why},
    source::{ConfigHash, HashingKey, Pin, Pins, SourceRef, Visibility},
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
    pub rejection: Rejection,
    /// The sources that count as what their snapshots have: those that are rejected, missing, or have to wait.
    pub withheld: BTreeSet<SourceRef>,
    /// What pods would miss, if they had no snapshot.
    pub spared: Vec<Missing>,
    /// The sources of which new pods get a snapshot.
    pub served: BTreeSet<SourceRef>,
    /// The pinned sources whose snapshot is gone for good.
    pub lost: Vec<SourceRef>,
    pub(super) dropped: bool,
}

impl Pinning {
    /// With the comparison, less the changes that are withheld.
    pub(super) fn of(case: Case, mut comparison: Comparison) -> (Self, Comparison) {
        let Case { group, policy, reading, recorded, .. } = case;
        let halt_orders = case.halt_orders(&comparison);
        let may_reject = recorded.rolled_back.is_some() || policy.occasion.is_undo() || !halt_orders.is_empty();
        if !policy.asks_for_pins() && policy.pins.is_empty() && !may_reject {
            return (Self::default(), comparison);
        }
        let (rejection, served) =
            (Rejection::of(case, &comparison, halt_orders), std::mem::take(&mut comparison.served));
        let is_gone = |it: &Observed| matches!(it.pinned, Some((_, Snapshot::Gone)));
        let lost = reading.0.iter().filter(|(source, it)| is_gone(it) && !served.contains(source));
        let lost = lost.map(|(source, _)| source.clone()).collect();

        let mut withheld: BTreeSet<_> =
            comparison.missing.iter().map(|it| &it.source).chain(rejection.sources.keys()).cloned().collect();
        // A new revision may have to wait for good behind an aborted one, and a change in place must not.
        let is_in_place =
            |source: &SourceRef| reading.0.get(source).is_some_and(|it| policy.is_in_place(source, &it.followed.keys));
        let mut unpinned = comparison.changed.iter().filter(|source| !served.contains(source)).peekable();
        if group.aborted().is_some()
            && policy.occasion != Occasion::Release
            && unpinned.peek().is_some()
            && unpinned.all(is_in_place)
        {
            withheld.extend(comparison.changed.iter().cloned());
        }
        withheld.retain(|source| served.contains(source) || rejection.restored.contains_key(source));
        let spared = comparison.missing.extract_if(.., |missing| withheld.contains(&missing.source)).collect();
        comparison.changed.retain(|source| !withheld.contains(source));
        let running = comparison.running.iter().filter(|(source, _)| withheld.contains(source));
        comparison.today.extend(running.map(|(source, entry)| (source.clone(), entry.clone())));

        let mut pinning = Self { rejection, withheld, spared, served, lost, ..Self::default() };
        pinning.choose_pins(case, &comparison);
        (pinning, comparison)
    }

    fn choose_pins(&mut self, case: Case, comparison: &Comparison) {
        let Case { policy, reading, recorded, .. } = case;
        let (mut next, mut to_take) = (Vec::new(), Vec::new());
        for (source, observed) in &reading.0 {
            let today = todays_pin(case, source, observed).filter(|_| !comparison.is_missing(source));
            let pin = match self.rejection.restored.get(source) {
                Some(entry) => entry.snapshot,
                None if self.withheld.contains(source) => policy.pins.get(source),
                // A release may read any key, if only in a sidecar that a webhook adds.
                None if policy.occasion == Occasion::Release || today.is_none() => today,
                // Otherwise a pin moves only with followed data, so that a revert finds the revision that it had.
                None if comparison.changed.contains(source) => {
                    stable_pin_with_todays_data(case, source, observed).or(today)
                }
                None => policy.pins.get(source).filter(|_| self.served.contains(source)).or(today),
            };
            next.extend(pin.map(|pin| (source.clone(), pin)));
            to_take.extend(pin.filter(|pin| Some(*pin) == today).map(|pin| (source.clone(), pin)));
        }
        (self.next, self.to_take) = (next.into_iter().collect(), to_take.into_iter().collect());

        self.added = self.next.clone().filter(|source| !policy.pins.has(source));
        self.dropped = self.added.sources().any(|source| recorded.pins_dropped || recorded.is_pinned(source));
        // Flagger would run a canary for that, and restart its primary. Its target's pins go with the next change.
        if policy.pinnable != Pinnable::Unknown && policy.occasion != Occasion::Release && !policy.is_flaggers_target {
            let added = self.added.sources().filter(|_| !self.dropped);
            let removed =
                policy.pins.sources().filter(|source| !self.next.has(source) && !comparison.is_missing(source));
            self.repinned = added.chain(removed).cloned().collect();
        }
    }

    /// Whether new pods would read rejected content, since no snapshot keeps it from them.
    pub fn lets_rejected_in(&self) -> bool {
        self.rejection.sources.keys().any(|source| !self.withheld.contains(source))
    }

    /// Where an earlier approval of `hash` must not count, a hold has a hash of its own. `pins` are the template's.
    pub(super) fn held_as(&self, hash: ConfigHash, changed: &[SourceRef], pins: &Pins, key: &HashingKey) -> ConfigHash {
        let of_pins = || key.approval_of_pins(hash, &pins.to_string());
        (self.rejection.lifted_by.or(self.rejection.approval.filter(|_| self.lets_rejected_in())))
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

/// `None` if the source is not to be pinned.
fn todays_pin(case: Case, source: &SourceRef, Observed { followed, found, .. }: &Observed) -> Option<Pin> {
    case.policy.should_pin(source, case.group.usages())?.ok()?;
    match found {
        None => (followed.need == Need::Optional).then_some(Pin::Absent),
        Some(data) if data.is_token || data.visibility == Visibility::Hidden => None,
        Some(data) => Some(Pin::Snapshot(case.key.snapshot_id(&case.group.id().namespace, source, data))),
    }
}

/// That of the stable revision behind an aborted canary, if the source has been reverted to it.
fn stable_pin_with_todays_data(case: Case, source: &SourceRef, observed: &Observed) -> Option<Pin> {
    let pin = case.group.stable(&case.policy.pins)?.pins.get(source)?;
    let (stable, today) = (observed.content(pin)??, observed.found.as_ref()?);
    today.changed_since(stable, &observed.followed.keys).is_empty().then_some(pin)
}
