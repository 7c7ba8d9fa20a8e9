//! A checkup: what the pods show of a restart's health, and what that changes in the record.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    context::{Update, VisitState},
    defaults, pods,
    rounds::{Checkup, Rounds, Signs},
    step::{Lookup, Next},
    tracking::Tracking,
};
use crate::model::{
    decide::{Reading, Wanted},
    freshness::strays::with_other_data_than_their_pins,
    group::{Group, progress},
    health::{self, Health, Trial, health},
    policy::{Method, Policy},
    report::change,
    restart::{Event, Outcome, Restart, Step, Trouble},
    time::{after, is_within},
    workload::{Pod, Unready},
};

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
        let (overdue, deadline) = self.note_status(tracking, now);
        let ends = last.bakes_until.unwrap_or(after(after(tracking.moved, group.deadline()), policy.bake));
        let (signs, latest) = (Signs { group, last, overdue, ailing, ends, now }, tracking.rounds.latest);
        // The pods may be at hand already. And old ones that were crashing are about to go.
        let is_now = state.facts.pods.is_some() || (was_faltering && latest.version.is_none());
        let due = if is_now { Some(now) } else { tracking.rounds.next(signs, state.traffic) };
        if due.is_none_or(|due| now < due) {
            return Ok((Update { event: None, look_again: due.into_iter().chain(deadline).min() }, None));
        }

        let (no_container_since, listed) = (latest.no_container_since, self.witnesses(state)?);
        let trial = Trial::at_a_glance(group, last, listed.as_deref(), now);
        let trial = Trial { overdue, bake: policy.bake, no_container_since, ..trial };
        let (event, again) = self.judge(trial, state)?;
        let lacks_a_container = trial.new_pods().any(|pod| pod.unready == Some(Unready::NoContainer));
        let no_container_since = no_container_since.or(Some(now)).filter(|_| lacks_a_container);
        let checkup = Checkup {
            at: now,
            version: Some(group.version()),
            overdue,
            ailing: ailing.unwrap_or(0),
            no_container_since,
            again,
        };
        let next = Rounds::next_after(checkup, signs);
        Ok((Update { event, look_again: next.into_iter().chain(deadline).min() }, Some(checkup)))
    }

    /// The pods, but for those that have missed their pins and may have read other data than is on trial.
    fn witnesses(&self, state: &VisitState) -> Result<Option<Arc<[Pod]>>, Next> {
        let Self { group, reading, .. } = *self;
        let listed = pods::listed(group, state)?;
        let Some((pods, record)) = listed.as_deref().zip(group.record()) else { return Ok(listed) };
        let today = |source: &_| reading.found(source);
        let strays = with_other_data_than_their_pins(pods, group, record, today, state.now);
        if strays.is_empty() {
            return Ok(listed);
        }
        let strays: BTreeSet<_> = strays.iter().map(|pod| &pod.name).collect();
        Ok(Some(pods.iter().filter(|pod| !strays.contains(&pod.name)).cloned().collect()))
    }

    /// `None` unless the watch on pinned pods has the group's.
    fn ailing(&self, state: &VisitState) -> Result<Option<usize>, Next> {
        if self.policy.pins.is_empty() {
            return Ok(None);
        }
        state.facts.ailing.ok_or_else(|| Next::LookUp(Lookup::Ailing(self.group.clone())))
    }

    /// What the restart's deadline has come to if that has passed, or else when it is.
    fn note_status(&self, tracking: &mut Tracking, now: Timestamp) -> (Option<Outcome>, Option<Timestamp>) {
        let Self { group, last, .. } = *self;
        // Each write of the record hides the status for a moment.
        if !group.is_observed() {
            return (tracking.rounds.latest.overdue, None);
        }
        if !matches!(last.step, Step::Evicting(_)) {
            let is_restart_at = last.method == Some(Method::RestartAt);
            let progress = group.count(|status| if is_restart_at { status.ready } else { status.updated });
            tracking.note_progress(progress, now);
        }
        let gave_up = tracking.gave_up.unwrap_or(now).min(now);
        tracking.gave_up = progress::failure(group, last).map(|_| gave_up);
        match health::deadline(group, last, tracking.moved, gave_up) {
            Some((outcome, at)) if at <= now => (Some(outcome), None),
            deadline => (None, deadline.map(|(_, at)| at)),
        }
    }

    /// What the pods change in the record, and when time alone may change more.
    fn judge(&self, trial: Trial, state: &VisitState) -> Result<(Option<Event>, Option<Timestamp>), Next> {
        let last = self.last;
        if let Some(was_failing) = health::correction_by_the_old_pods(&trial) {
            return Ok((Some(Event::WasFailing(was_failing)), Some(trial.now)));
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
            Health::Undecided(_) | Health::Passed if has_gone_wrong => (Some(Event::Recovered), Some(trial.now)),
            Health::Undecided(again) | Health::StillFailing(again) => (None, again),
            Health::Passed => (Some(Event::Passed), None),
            health => (health.trouble().and_then(|(outcome, found)| self.news(outcome, found, state)), None),
        })
    }

    /// Before the config gets the blame, the nodes and the other sources are looked at.
    fn second_opinion(&self, trial: Trial, state: &VisitState) -> Result<Health, Next> {
        // The snapshots show which keys have changed. This comes first, since the pods are listed anew after a reading.
        let before = self.last.before.iter().flat_map(|before| before.pins.snapshots());
        let sources: Vec<_> = before.chain(self.policy.pins.snapshots()).chain(self.wanted.sources.clone()).collect();
        if !self.policy.pins.is_empty() {
            state.facts.require_live(self.group, &sources)?;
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
