//! What the controller does next for one group: the decision says whether, and this says when.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    decision::{Basis, Decision, Missing},
    group::Group,
    hold::Hold,
    marks::{Marks, Replacing},
    pacing::{self, after, whole_second},
    pending::Pending,
    policy::{DuringRollout, Policy, Trigger},
    source::SourceRef,
    status::Progress,
    workload::Workload,
};

/// What the controller knows of the cluster beyond the group and its sources.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The namespace whose freeze applies.
    pub frozen: Option<Arc<str>>,
    /// Sources that pods require and that do not exist, followed or not.
    pub absent: Vec<SourceRef>,
    /// Whether every aborted revision differs from the stable one in the stamp alone.
    pub aborts_are_config_only: bool,
    pub lacks_webhook: bool,
    /// Of a CronJob that runs alone: a Job of its is unfinished.
    pub has_running_job: bool,
    /// What the cap on concurrent rollouts has to say.
    pub crowd: Option<Hold>,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub decision: &'a Decision,
    pub surroundings: &'a Surroundings,
    /// What happened to the sources, in words.
    pub change: &'a str,
    /// When the present run of changes has settled.
    pub settled: Timestamp,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The marks that the holder is to have, before any restart.
    pub marks: Marks,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Rest,
    Settle(Timestamp),
    Hold(Hold),
    /// Bump the trigger field.
    Roll,
    /// Set `spec.restartAt`, then move the record.
    RestartInPlace,
    /// Start a Job, then move the record.
    Rerun,
}

impl Step {
    pub fn restarts(&self) -> bool {
        matches!(self, Self::Roll | Self::RestartInPlace | Self::Rerun)
    }
}

impl Situation<'_> {
    pub fn plan(&self) -> Plan {
        let Self { group, decision, .. } = *self;
        let found = &group.holder.marks;
        let mut marks = Marks {
            rollouts: group.referrer_list(),
            workload_ref: None,
            replacing: Replacing::unfinished(found, found).map(|note| note.to_string()),
            ..found.clone()
        };

        if let Some(begun) = group.members().find_map(|member| Replacing::unfinished(&member.marks, found)) {
            if begun.hash == decision.hash {
                return Plan {
                    marks,
                    step: if group.holder.id.kind.reruns() { Step::Rerun } else { Step::RestartInPlace },
                };
            }
            // Pods were restarted onto data that is gone again, so neither hash describes them.
            let mut record = decision.rebased.clone();
            record.owed = true;
            if Some(record.to_json()) != found.record {
                return Plan { marks: Marks { record: Some(record.to_json()), ..marks }, step: Step::Settle(self.now) };
            }
        }

        let pending = Pending::parse(found.pending.as_deref());
        let step = self.step(pending.as_ref());
        match &step {
            // The restart moves the record itself.
            _ if step.restarts() && decision.basis == Basis::Record => {
                return Plan { marks, step };
            }
            Step::Rest => marks.pending = None,
            Step::Hold(hold) => marks.pending = Some(self.pending(hold, pending).to_string()),
            _ => {}
        }
        if decision.is_recorded() {
            return Plan { marks, step };
        }
        marks.record = Some(decision.rebased.to_json());
        Plan { marks, step: if step.restarts() { Step::Settle(self.now) } else { step } }
    }

    fn step(&self, pending: Option<&Pending>) -> Step {
        let Self { group, policy, decision, .. } = *self;
        if !decision.is_behind() && decision.missing.is_empty() {
            return Step::Rest;
        }
        let approved = policy.approved.contains(&decision.hash);
        let settled_before = pending.is_some_and(|pending| pending.hash == decision.hash);
        if self.now < self.settled && !approved && !settled_before {
            return Step::Settle(self.settled);
        }
        if let Some(hold) = self.blocked().or_else(|| self.hold(pending).filter(|_| !approved)) {
            return Step::Hold(hold);
        }
        match (policy.trigger, group.unobserved()) {
            // Not even an approval starts a Job against what the CronJob itself says.
            _ if group.holder.id.kind.reruns() && group.holder.status.paused => {
                Step::Hold(Hold::Paused(group.holder.id.clone()))
            }
            _ if self.surroundings.has_running_job => Step::Hold(Hold::RunningJob),
            _ if group.holder.id.kind.reruns() => Step::Rerun,
            (Trigger::RestartAt, Some(rollout)) => Step::Hold(Hold::Unobserved(rollout.id.clone())),
            (Trigger::RestartAt, None) => Step::RestartInPlace,
            _ => Step::Roll,
        }
    }

    fn blocked(&self) -> Option<Hold> {
        let mut missing = self.decision.missing.clone();
        let unfollowed = self.surroundings.absent.iter();
        let unfollowed = unfollowed.filter(|source| !self.decision.missing.iter().any(|m| m.source == **source));
        missing.extend(unfollowed.map(|source| Missing { source: source.clone(), keys: [].into() }));
        (!missing.is_empty()).then_some(Hold::Blocked(missing))
    }

    /// The first of the holds that an approval lifts. Awaiting a sync comes last, since from then
    /// on the webhook lets the change through.
    fn hold(&self, pending: Option<&Pending>) -> Option<Hold> {
        let Self { group, policy, surroundings, .. } = *self;
        let stamps = policy.trigger != Trigger::RestartAt;
        // A paused target with no pods of its own holds nothing up.
        let has_say = |member: &Workload| {
            member.id != group.holder.id || group.referrers.is_empty() || member.status.replicas > 0
        };
        let paused = || group.members().find(|member| member.status.paused && has_say(member));
        let aborted =
            || group.rollouts().find(|r| r.status.abort.is_some() && stamps && !surroundings.aborts_are_config_only);
        let cannot_sync = policy.trigger == Trigger::Sync && surroundings.lacks_webhook;

        (policy.fault.clone())
            .or_else(|| cannot_sync.then(|| "the trigger sync needs the webhook, which is off".to_owned()))
            .map(Hold::Misconfigured)
            .or_else(|| surroundings.frozen.clone().map(|namespace| Hold::Frozen { namespace }))
            .or_else(|| paused().map(|member| Hold::Paused(member.id.clone())))
            .or_else(|| aborted().map(|rollout| Hold::Aborted(rollout.id.clone())))
            .or_else(|| (policy.trigger == Trigger::Manual).then_some(Hold::AwaitingApproval))
            .or_else(|| self.timed_hold(pending))
            .or_else(|| self.earlier_rollout(pending))
            .or_else(|| surroundings.crowd.clone())
            .or_else(|| (policy.trigger == Trigger::Sync).then_some(Hold::AwaitingSync))
    }

    fn earlier_rollout(&self, pending: Option<&Pending>) -> Option<Hold> {
        let Self { group, policy, now, .. } = *self;
        let is_unfinished = matches!(group.progress(), Progress::Rolling | Progress::AwaitingPromotion);
        // Writing `pending` moves a Deployment's generation, which for a moment looks like a rollout.
        let is_our_own_write =
            !group.is_observed() && pending.is_some_and(|pending| Hold::comes_after_rollouts(&pending.hold));
        if policy.during_rollout != DuringRollout::Wait || !is_unfinished || is_our_own_write {
            return None;
        }
        // A kind that never reports failure would wait for good, even for the config that mends it.
        let status = &group.holder.status;
        let since = pending.map_or(whole_second(now), |pending| pending.since);
        let until = status.never_fails.then(|| after(since, status.deadline));
        until.is_none_or(|until| now < until).then_some(Hold::DuringRollout { until })
    }

    /// Of the holds that end by the clock, the one that ends last.
    fn timed_hold(&self, pending: Option<&Pending>) -> Option<Hold> {
        let last = self.decision.rebased.last.as_ref();
        let interval = self.policy.min_interval;
        // The record has the time in whole seconds, and the interval must not fall short.
        let min_interval = last
            .filter(|_| !interval.is_zero())
            .map(|last| Hold::MinInterval { interval, until: after(pacing::next_whole_second(last.at), interval) });
        let brake =
            last.filter(|_| self.policy.storm_brake).and_then(pacing::braked_until).map(|until| Hold::Brake { until });
        let since = pending.map_or(whole_second(self.now), |pending| pending.since);
        let gathering = Hold::Gathering { until: after(since, self.policy.gather) };
        let windows = self.policy.windows.iter();
        let windows = windows.map(|window| Hold::Window { window: window.to_string(), opens: window.opens(self.now) });
        windows
            .chain(brake)
            .chain(min_interval)
            .chain([gathering])
            .filter(|hold| hold.until() > Some(self.now))
            .max_by_key(Hold::until)
    }

    fn pending(&self, hold: &Hold, earlier: Option<Pending>) -> Pending {
        let hash = self.decision.hash;
        let since = earlier.as_ref().map_or(whole_second(self.now), |earlier| earlier.since);
        // An earlier leader may have known the keys, and rewording alone is not worth a write.
        let change =
            earlier.filter(|earlier| earlier.hash == hash).map_or_else(|| self.change.to_owned(), |e| e.change);
        Pending {
            hash,
            change,
            hold: hold.name().to_owned(),
            reason: hold.to_string(),
            since,
            next_attempt: hold.until(),
        }
    }
}
