//! The gate and the holds, in the order in which they apply.

use std::sync::Arc;

use jiff::Timestamp;

use super::{cap::RolloutCap, hold::Hold};
use crate::model::{
    decide::{Decision, Missing, Pods},
    group::{Group, Member},
    policy::{DuringRollout, Gate, Method, Policy},
    record::{HeldRestart, HoldKind, LastRestart},
    time::{after, is_future, next_whole_second, whole_second},
    workload::Progress,
};

/// What can hold a restart, and cannot be seen on the group or in its followed sources.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    /// The namespace whose freeze applies.
    pub frozen: Option<Arc<str>>,
    /// The sources and keys that pods require and that do not exist, followed or not.
    pub missing: Vec<Missing>,
    /// Whether every aborted revision differs from the stable one in the stamp alone.
    pub aborts_are_config_only: bool,
    /// Of a CronJob that allows one run at a time: a Job of its is unfinished.
    pub has_running_job: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timing {
    NotDue,
    /// It would be due, but the pods have all been replaced since.
    NotNeeded,
    Settling {
        until: Timestamp,
    },
    Held(Hold),
    Now,
}

#[derive(Debug)]
pub struct Schedule<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub decision: &'a Decision,
    pub obstacles: &'a Obstacles,
    pub pods: Pods,
    pub cap: &'a RolloutCap,
    /// The last restart, dated no later than now.
    pub last: Option<LastRestart>,
    /// The hold so far.
    pub held: Option<&'a HeldRestart>,
    /// Since when there has been a hold that could not be written.
    pub unwritten_since: Option<Timestamp>,
    /// Whether a webhook is there to let a sync through.
    pub can_sync: bool,
    /// Whether a stamp was dropped too recently to try another.
    pub stamp_is_dropped: bool,
    /// When the present run of changes has settled.
    pub settled: Timestamp,
    pub now: Timestamp,
}

impl Schedule<'_> {
    pub fn timing(&self) -> Timing {
        let Self { policy, decision, .. } = *self;
        if !decision.is_behind() && decision.missing.is_empty() {
            return Timing::NotDue;
        }
        if self.pods == Pods::Fresh {
            return Timing::NotNeeded;
        }
        let is_approved = policy.approved.contains(&decision.hash);
        let has_settled = self.now >= self.settled || self.held.is_some_and(|held| held.hash == decision.hash);
        if !has_settled && !is_approved {
            return Timing::Settling { until: self.settled };
        }
        let hold = (self.blocked().or(self.stamp_is_dropped.then_some(Hold::StampDropped)))
            .or_else(|| self.liftable_hold().filter(|_| !is_approved))
            .or_else(|| self.method_hold());
        hold.map_or(Timing::Now, Timing::Held)
    }

    /// Since when the change has been held, or now.
    pub fn since(&self) -> Timestamp {
        let since = self.held.map(|held| held.since).or(self.unwritten_since);
        since.filter(|since| !is_future(*since, self.now)).unwrap_or(whole_second(self.now))
    }

    fn blocked(&self) -> Option<Hold> {
        let mut missing = self.decision.missing.clone();
        let is_new = |other: &&Missing| !self.decision.missing.iter().any(|known| known.source == other.source);
        missing.extend(self.obstacles.missing.iter().filter(is_new).cloned());
        (!missing.is_empty()).then_some(Hold::Blocked(missing))
    }

    fn being_replaced(&self) -> Option<Hold> {
        let until = self.end_of_patience();
        (self.pods == Pods::BeingReplaced && until.is_none_or(|until| self.now < until))
            .then_some(Hold::BeingReplaced { until })
    }

    /// A kind that never reports failure would be waited for for good, even by the config that mends it.
    fn end_of_patience(&self) -> Option<Timestamp> {
        let status = self.group.holder.status();
        status.never_fails.then(|| after(self.since(), status.deadline))
    }

    /// The first of the holds that an approval lifts. Awaiting a sync comes last, since from then
    /// on the webhook lets the change through.
    fn liftable_hold(&self) -> Option<Hold> {
        let Self { group, policy, decision, obstacles, now, .. } = *self;
        self.being_replaced()
            .or_else(|| self.misconfigured())
            .or_else(|| obstacles.frozen.clone().map(|namespace| Hold::Frozen { namespace }))
            .or_else(|| self.paused())
            .or_else(|| self.aborted())
            .or_else(|| (policy.gate == Gate::Approval).then_some(Hold::AwaitingApproval))
            .or_else(|| self.timed_hold())
            .or_else(|| self.earlier_rollout())
            .or_else(|| self.cap.hold(group.id(), &decision.changed, now))
            .or_else(|| (policy.gate == Gate::Sync).then_some(Hold::AwaitingSync))
    }

    /// What keeps the method from working just now. No approval lifts these.
    fn method_hold(&self) -> Option<Hold> {
        let Self { group, obstacles, .. } = *self;
        match self.policy.method {
            Method::Rollout => None,
            Method::RestartAt => group.unobserved_rollout().map(|rollout| Hold::Unobserved(rollout.id.clone())),
            Method::Rerun if group.holder.status().paused => Some(Hold::Paused(group.id().clone())),
            Method::Rerun => obstacles.has_running_job.then_some(Hold::RunningJob),
        }
    }

    fn misconfigured(&self) -> Option<Hold> {
        let cannot_sync = self.policy.gate == Gate::Sync && !self.can_sync;
        self.policy.fault.clone().map(Hold::Misconfigured).or(cannot_sync.then_some(Hold::NoWebhook))
    }

    fn paused(&self) -> Option<Hold> {
        let group = self.group;
        // The target of a `workloadRef` is often paused. That holds nothing unless it has pods of its own.
        let counts =
            |member: &Member| member.id() != group.id() || group.referrers.is_empty() || member.status().replicas > 0;
        let paused = group.members().find(|member| member.status().paused && counts(member));
        paused.map(|member| Hold::Paused(member.id().clone()))
    }

    /// A new stamp would start an aborted release again, which is right only if config was all that it changed.
    fn aborted(&self) -> Option<Hold> {
        let revives_release = self.policy.method == Method::Rollout && !self.obstacles.aborts_are_config_only;
        let aborted = self.group.rollouts().find(|rollout| revives_release && rollout.status().abort.is_some());
        aborted.map(|rollout| Hold::Aborted(rollout.id().clone()))
    }

    fn earlier_rollout(&self) -> Option<Hold> {
        use HoldKind::{AwaitingSync, MaxConcurrentRollouts, StuckRollouts, Unobserved};
        let Self { group, policy, now, .. } = *self;
        let is_unfinished = matches!(group.progress(), Progress::Rolling | Progress::AwaitingPromotion);
        // Writing a hold moves a Deployment's generation, which for a moment looks like a rollout. If
        // that hold is one that comes after this check, no rollout was unfinished.
        let was_past_this =
            |held: &HeldRestart| matches!(held.hold, MaxConcurrentRollouts | StuckRollouts | AwaitingSync | Unobserved);
        let is_our_own_write = !group.is_observed() && self.held.is_some_and(was_past_this);
        if policy.during_rollout != DuringRollout::Wait || !is_unfinished || is_our_own_write {
            return None;
        }
        let until = self.end_of_patience();
        until.is_none_or(|until| now < until).then_some(Hold::DuringRollout { until })
    }

    /// Of the holds that end by the clock, the one that ends last.
    fn timed_hold(&self) -> Option<Hold> {
        let Self { policy, now, .. } = *self;
        let (last, interval) = (self.last.as_ref(), policy.min_interval);
        // The record has the time in whole seconds, and the interval must not fall short.
        let min_interval = last
            .filter(|_| !interval.is_zero())
            .map(|last| Hold::MinInterval { interval, until: after(next_whole_second(last.at), interval) });
        let brake =
            last.filter(|_| policy.storm_brake).and_then(LastRestart::braked_until).map(|until| Hold::Brake { until });
        let pause_period = Hold::PausePeriod { until: after(self.since(), policy.pause_period) };
        let windows =
            policy.windows.iter().map(|window| Hold::Window { window: window.to_string(), opens: window.opens(now) });
        windows
            .chain(brake)
            .chain(min_interval)
            .chain([pause_period])
            .filter(|hold| hold.until() > Some(now))
            .max_by_key(Hold::until)
    }
}
