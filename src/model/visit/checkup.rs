//! Judging a restart's health, and finding when that is worth a list of its pods.
//!
//! A restart that goes well and quickly lists them once, at the end of its bake. The watch on pinned pods shows one
//! that is ailing. Any others are listed while the status shows some unavailable, at a pace that slows down.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    context::{Update, VisitState},
    defaults, pods,
    step::{Lookup, Next},
    tracking::{Checkup, Tracking},
};
use crate::model::{
    decide::{Freshness, Reading, Wanted},
    group::{Group, progress},
    health::{self, Health, Trial, health},
    policy::{Method, Policy},
    report::change,
    restart::{Event, Outcome, Restart, Step, Trouble},
    time::{after, is_within},
    workload::{Progress, Unready},
};

/// No container crashes three times in less.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(10);
/// After that it is a tenth of the restart's age, within these bounds.
const PAUSE: (SignedDuration, SignedDuration) = (SignedDuration::from_secs(2), SignedDuration::from_secs(30));
const PAUSE_FOR_EACH_POD: SignedDuration = SignedDuration::from_millis(5);
const MAX_NODES: usize = 32;

pub(super) struct Patient<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub wanted: &'a Wanted,
    pub reading: &'a Reading,
    pub last: &'a Restart,
}

impl Patient<'_> {
    /// With the checkup, if there has been one. It counts once its findings are stored.
    pub fn examine(&self, state: &mut VisitState) -> Result<(Update, Option<Checkup>), Next> {
        let (&Self { group, policy, last, .. }, now) = (self, state.now);
        let ailing = self.ailing(state)?;
        let was_faltering = state.memory.faltered.is_some_and(|at| is_within(at, health::RECENTLY, now));
        let Some(tracking) = state.memory.tracking.as_deref_mut() else { return Ok(Default::default()) };
        let deadline = if group.is_observed() { self.note_status(tracking, now) } else { None };
        let overdue = deadline.filter(|(_, at)| *at <= now).map(|(outcome, _)| outcome);
        let overdue = if group.is_observed() { overdue } else { tracking.checkup.overdue };
        let deadline = deadline.map(|(_, at)| at).filter(|at| now < *at);

        let is_first = tracking.checkup.version == 0;
        let is_urgent =
            overdue != tracking.checkup.overdue || (is_first && was_faltering) || state.facts.pods.is_some();
        let has_more_ailing = ailing > Some(tracking.checkup.ailing);
        let due = match self.routine(tracking, ailing, now) {
            _ if is_urgent => Some(now),
            _ if has_more_ailing => Some(after(tracking.checkup.at.min(now), self.least_pause())),
            Some(due) if due <= now => Some(*tracking.turn.get_or_insert_with(|| state.cap.book_checkup(now))),
            due => due,
        };
        if due.is_none_or(|due| now < due) {
            tracking.checkup.ailing = tracking.checkup.ailing.min(ailing.unwrap_or(0));
            return Ok((Update { event: None, look_again: due.into_iter().chain(deadline).min() }, None));
        }

        let (no_container_since, listed) = (tracking.checkup.no_container_since, pods::listed(group, state)?);
        let (pods, bake, unready_nodes) = (listed.as_deref(), policy.bake, &BTreeSet::new());
        let trial =
            Trial { group, last, pods, overdue, bake, no_container_since, unready_nodes, lacks_a_source: false, now };
        let (event, again) = self.judge(trial, state)?;
        let lacks_a_container = trial.new_pods().any(|pod| pod.unready == Some(Unready::NoContainer));
        let no_container_since = no_container_since.or(Some(now)).filter(|_| lacks_a_container);
        let checkup = Checkup {
            at: now,
            version: group.version(),
            overdue,
            ailing: ailing.unwrap_or(0),
            no_container_since,
            again,
        };
        let next = state.memory.tracking.as_deref().and_then(|tracking| {
            self.routine(&Tracking { checkup, has_faltered: self.is_faltering(), ..tracking.clone() }, ailing, now)
        });
        Ok((Update { event, look_again: next.into_iter().chain(deadline).min() }, Some(checkup)))
    }

    /// `None` unless the watch on pinned pods has the group's.
    fn ailing(&self, state: &VisitState) -> Result<Option<usize>, Next> {
        if self.policy.pins.is_empty() {
            return Ok(None);
        }
        state.facts.ailing.ok_or_else(|| Next::LookUp(Lookup::Ailing(self.group.clone())))
    }

    /// Returns the restart's deadline.
    fn note_status(&self, tracking: &mut Tracking, now: Timestamp) -> Option<(Outcome, Timestamp)> {
        let Self { group, last, .. } = *self;
        if !matches!(last.step, Step::Evicting(_)) {
            let is_restart_at = last.method == Some(Method::RestartAt);
            tracking
                .note_progress(group.count(|status| if is_restart_at { status.ready } else { status.updated }), now);
        }
        tracking.has_faltered |= self.is_faltering();
        let gave_up = tracking.gave_up.unwrap_or(now).min(now);
        tracking.gave_up = progress::failure(group, last).map(|_| gave_up);
        health::deadline(group, last, tracking.moved, gave_up)
    }

    /// Whether some pod may be unavailable. A DaemonSet's status does not count its surge.
    fn is_faltering(&self) -> bool {
        let Self { group, last, .. } = *self;
        let is_rolling = matches!(group.progress(), Progress::Rolling | Progress::Failed) && group.is_observed();
        group.unavailable() > 0 || (last.step != Step::Ended && (is_rolling || group.holder.status().undated))
    }

    /// When the next checkup is due, if nothing urgent comes first.
    fn routine(&self, tracking: &Tracking, ailing: Option<usize>, now: Timestamp) -> Option<Timestamp> {
        let (&Self { group, policy, last, .. }, Checkup { at, version, again, .. }) = (self, tracking.checkup);
        let pause = match ailing {
            // The watch would show all but a pod that runs unready, and that has its whole deadline.
            Some(0) if !last.has_failing_pods() => group.deadline() / 2,
            _ => (at.duration_since(last.at) / 10).clamp(PAUSE.0, PAUSE.1),
        };
        let paced = after(at.min(now), pause.max(self.least_pause())).max(after(last.at.min(at).min(now), FIRST_PAUSE));
        if last.has_failing_pods() {
            let may_have_recovered = group.is_healthy() && version != group.version();
            return again.into_iter().chain(may_have_recovered.then_some(paced)).min();
        }
        let ends = last.bakes_until.unwrap_or(after(after(tracking.moved, group.deadline()), policy.bake));
        // Pods that are unready when the bake ends keep it open, until they are well or have had their time.
        let is_open = again.is_some() && version != group.version();
        let is_worth_it = if at < ends { tracking.has_faltered } else { is_open } && group.aborted().is_none();
        let gate = last.bakes_until.filter(|until| at < *until || version == 0);
        [again, gate, is_worth_it.then_some(paced)].into_iter().flatten().min()
    }

    fn least_pause(&self) -> SignedDuration {
        PAUSE_FOR_EACH_POD.saturating_mul(self.group.count(|status| status.replicas).try_into().unwrap_or(i32::MAX))
    }

    /// What the pods change in the record, and when time alone may change more.
    fn judge(&self, trial: Trial, state: &VisitState) -> Result<(Option<Event>, Option<Timestamp>), Next> {
        let last = self.last;
        if health::were_crashing_before(&trial) {
            return Ok((Some(Event::WasFailing), Some(trial.now)));
        }
        if health::lacks_only_room(&trial) {
            return Ok((Some(Event::Completed), None));
        }
        let health = match health(&trial) {
            Health::Failed(Outcome::Failed, _) => self.second_opinion(trial, state)?,
            health => health,
        };
        let has_gone_wrong = last.trouble.is_some() || (last.outcome.is_some() && last.step != Step::Ended);
        Ok(match health {
            Health::StillFailing(again) => (None, again),
            Health::Undecided(_) | Health::Passed if has_gone_wrong => (Some(Event::Recovered), Some(trial.now)),
            Health::Undecided(again) => (None, again),
            Health::Passed => (Some(Event::Passed), None),
            health => (health.trouble().and_then(|(outcome, found)| self.news(outcome, found, state)), None),
        })
    }

    /// Before the config gets the blame, the nodes and the other sources are looked at.
    fn second_opinion(&self, trial: Trial, state: &VisitState) -> Result<Health, Next> {
        // The snapshots show which keys have changed. This comes first, since the pods are listed anew after a reading.
        let before = self.last.before.iter().flat_map(|before| before.pins.snapshots());
        let sources: Vec<_> = before.chain(self.policy.pins.snapshots()).chain(self.wanted.sources.clone()).collect();
        if let Some(sources) = state.facts.not_live(&sources, |_| !self.policy.pins.is_empty()) {
            let namespace = self.group.id().namespace.clone();
            return Err(Next::LookUp(Lookup::Sources { namespace, sources, freshness: Freshness::Live }));
        }
        let unready = trial.new_pods().filter(|pod| pod.unready.is_some() || pod.crashes.is_some());
        let nodes: BTreeSet<_> = unready.filter_map(|pod| pod.node.clone()).collect();
        let lookup = || Next::LookUp(Lookup::UnreadyNodes(nodes.into_iter().take(MAX_NODES).collect()));
        let unready_nodes = state.facts.unready_nodes.as_ref().ok_or_else(lookup)?;
        let lacks_a_source = !defaults::obstacles(self.group, state)?.missing.is_empty();
        Ok(health(&Trial { unready_nodes, lacks_a_source, ..trial }))
    }

    /// `None` if the record has such trouble already. New words alone are not worth a write.
    fn news(&self, outcome: Outcome, found: Trouble, state: &VisitState) -> Option<Event> {
        let last = self.last;
        if last.outcome == Some(outcome) && last.trouble.as_ref().is_some_and(|it| it.excuse == found.excuse) {
            return None;
        }
        let remembered = state.memory.tracking.as_ref().and_then(|tracking| tracking.change.as_deref());
        let change = change::on_trial(last, &self.policy.pins, self.reading, remembered);
        let is_told = found.is_with_the_pods() && !found.what.is_empty() && !last.undo;
        let what = if is_told { format!("{} after {change}", found.what) } else { found.what };
        Some(Event::Troubled(outcome, Trouble { what, ..found }))
    }
}
