//! The gate and the holds, in the order in which they apply.

use jiff::Timestamp;

use super::{
    cap::RolloutCap,
    hold::Hold,
    obstacles::{self, Obstacles},
    stages::Turn,
};
use crate::model::{
    decide::{Basis, Decision},
    freshness::Census,
    group::{Group, progress},
    policy::{DuringRollout, Gate, Method, Policy},
    record::{Marks, PinMarks},
    restart::{HeldRestart, HoldKind, Restart, Stage},
    source::{SourceKind, SourceRef},
    time::{after, is_future, next_whole_second, whole_second},
    workload::{Progress, Spared},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timing {
    NotDue,
    /// It would be due, but the pods have all been replaced since.
    NotNeeded,
    Settling {
        until: Timestamp,
    },
    /// Nothing else holds it, and the stages have yet to say whether it is its turn.
    AwaitsTurn,
    Held(Hold),
    /// A Rollout whose canary's config has been reverted gets these marks of its stable revision.
    BackToStable(Box<Marks>),
    Now,
}

#[derive(Debug)]
pub struct Schedule<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub decision: &'a Decision,
    pub obstacles: &'a Obstacles,
    pub census: Census,
    /// A revert has left pods behind.
    pub has_strays: bool,
    pub method: Method,
    /// What keeps restamp from evicting, as far as the visit has asked.
    pub cannot_evict: Option<Hold>,
    pub turn: Turn,
    pub cap: &'a RolloutCap,
    /// The last restart, dated no later than now.
    pub last: Option<Restart>,
    /// The hold so far.
    pub held: Option<&'a HeldRestart>,
    /// Since when there has been a hold that could not be written.
    pub unwritten_since: Option<Timestamp>,
    /// As far as the visit has asked.
    pub webhook_answers: bool,
    /// Whether a stamp was dropped too recently to try another.
    pub stamp_is_dropped: bool,
    /// When the present run of changes has settled.
    pub settled: Timestamp,
    pub now: Timestamp,
}

impl Schedule<'_> {
    pub fn timing(&self) -> Timing {
        let Self { decision, .. } = *self;
        let (pinning, is_approved) = (&decision.pinning, decision.is_approved);
        let is_due = !decision.is_settled() || self.has_strays;
        if self.census == Census::AllCurrent {
            return Timing::NotNeeded;
        }
        if pinning.lets_rejected_in() || (!is_due && !pinning.rejection.sources.is_empty()) {
            return Timing::Held(Hold::of_rejection(decision));
        }
        if !is_due && pinning.spared.is_empty() {
            return Timing::NotDue;
        }
        let has_settled = self.now >= self.settled || self.held.is_some_and(|held| held.hash == decision.held_as);
        if !has_settled && !is_approved {
            return Timing::Settling { until: self.settled };
        }
        if !is_due {
            return Timing::Held(Hold::OnSnapshots(pinning.spared.clone()));
        }
        let back_to_stable = self.stable_marks().map(|marks| Timing::BackToStable(marks.into()));
        if let Some(back_to_stable) = back_to_stable.clone().filter(|_| self.has_stable_pods_alone()) {
            return back_to_stable;
        }
        // A pod that is created in the very second of a change cannot be told from a stale one.
        let goes_by_time = self.method == Method::Evict || decision.running.has_returned();
        if goes_by_time && decision.running.data_since() == Some(whole_second(self.now)) {
            return Timing::Settling { until: next_whole_second(self.now) };
        }
        let hold = (obstacles::blocked(decision, self.obstacles)
            .or(self.stamp_is_dropped.then_some(Hold::StampDropped)))
        .or_else(|| self.own_hold().filter(|_| !is_approved));
        if hold.is_none() && self.turn == Turn::Undecided {
            return Timing::AwaitsTurn;
        }
        let hold = hold.or_else(|| self.hold_among_others().filter(|_| !is_approved)).or_else(|| self.method_hold());
        hold.map(Timing::Held).or(back_to_stable).unwrap_or(Timing::Now)
    }

    /// Since when the change has been held, or now.
    pub fn since(&self) -> Timestamp {
        // An undo may be days old when another change comes due.
        let held = self.held.filter(|held| {
            !held.hold.is_rejection() || !self.decision.is_behind() || self.decision.pinning.lets_rejected_in()
        });
        let since = held.map(|held| held.since).or(self.unwritten_since);
        since.filter(|since| !is_future(*since, self.now)).unwrap_or(whole_second(self.now))
    }

    /// The stamp and the pins of a Rollout's stable revision, if the template has to get those back first.
    ///
    /// When a canary's config is reverted, today's stamp can differ from the stable revision's although the data is the
    /// same. Argo Rollouts would then start another canary, where it should go straight back.
    fn stable_marks(&self) -> Option<Marks> {
        let Self { group, decision, obstacles, .. } = *self;
        let (stable, marks) = (obstacles.stable.first()?, &group.holder.marks);
        let is_shared =
            obstacles.stable.iter().filter(|it| it.has_marks_of(&stable.template)).count() == group.rollouts().count();
        let (pins, present) = (stable.pins(), &self.policy.pins);
        let is_return = pins != *present && pins == decision.pinning.next && pins.sources().eq(present.sources());
        let needs_stamp = decision.needs_revision() && decision.basis == Basis::Record;
        if !(is_shared && is_return && needs_stamp && group.is_observed() && decision.missing.is_empty()) {
            return None;
        }
        let (stamp, pin_marks) = (stable.stamp().map(str::to_owned), PinMarks::on(&stable.template));
        let back = Marks { stamp, pins: pin_marks, ..marks.clone() };
        let is_todays_revision = !decision.marks_for_rollout(group, self.now).differ_in_template(&back);
        let is_all_pinned = self.rolling_out().iter().all(|source| pins.has(source));
        (is_all_pinned && (group.aborted().is_some() || !is_todays_revision)).then_some(back)
    }

    /// Going back to the stable revision then replaces no pod, so no hold applies.
    fn has_stable_pods_alone(&self) -> bool {
        self.group.members_with_pods().all(|member| member.status().is_aborted)
    }

    fn being_replaced(&self) -> Option<Hold> {
        let until = self.end_of_patience();
        (self.census == Census::BeingReplaced && until.is_none_or(|until| self.now < until))
            .then_some(Hold::BeingReplaced { until })
    }

    /// A kind that never reports failure would be waited for for good, even by the config that mends it.
    fn end_of_patience(&self) -> Option<Timestamp> {
        let status = self.group.holder.status();
        status.never_fails.then(|| after(self.since(), status.deadline))
    }

    /// The first of the holds that an approval lifts, and that have nothing to do with other workloads.
    fn own_hold(&self) -> Option<Hold> {
        let Self { group, policy, .. } = *self;
        self.being_replaced()
            .or_else(|| self.misconfigured())
            .or_else(|| obstacles::frozen(self.obstacles))
            .or_else(|| obstacles::paused(group))
            .or_else(|| self.aborted())
            .or_else(|| self.behind_rollout())
            .or_else(|| (policy.gate == Gate::Approval).then_some(Hold::AwaitingApproval))
            .or_else(|| self.needs_consent().map(Hold::AwaitingConsent))
            .or_else(|| self.timed_hold())
            .or_else(|| self.earlier_rollout())
    }

    /// An approval lifts these too. Awaiting a sync comes last, since from then on the webhook lets the change through.
    fn hold_among_others(&self) -> Option<Hold> {
        self.earlier_stage()
            .or_else(|| self.cap.hold(self.group.id(), self.now).filter(|_| !self.is_mending()))
            .or_else(|| self.awaits_sync().then_some(Hold::AwaitingSync))
    }

    /// Its place in line moves as others pass or drop out, and that is not worth a write.
    fn earlier_stage(&self) -> Option<Hold> {
        let Turn::Wait(source, stage) = &self.turn else { return None };
        let named = self.held.filter(|held| held.hash == self.decision.held_as).and_then(|held| held.stage_for(source));
        let kept = named.filter(|named| matches!((named, stage), (Stage::Default(_), Stage::Default(_))));
        Some(Hold::EarlierStage(source.clone(), kept.unwrap_or(*stage)))
    }

    fn is_mending(&self) -> bool {
        self.decision.is_mending(self.group, self.now)
    }

    fn awaits_sync(&self) -> bool {
        self.policy.gate == Gate::Sync && !self.has_strays && !self.decision.is_in_place
    }

    /// With `in-place`, the owner has asked for evictions. But a sync, which writes the template, cannot start one.
    fn needs_consent(&self) -> Option<&'static str> {
        let (holder, is_unasked) = (&self.group.holder, self.has_strays && !self.policy.has_in_place());
        let is_in_place = self.decision.is_in_place && !self.has_strays;
        match holder.status().spared {
            _ if self.policy.gate == Gate::Sync && (is_unasked || is_in_place) => Some("the trigger is sync"),
            _ if !is_unasked => None,
            Some(Spared::OnDelete) => Some("the update strategy is OnDelete"),
            Some(Spared::BelowPartition(_) | Spared::Partition(_)) => Some("it has a partition"),
            Some(Spared::NoConfigChangeTrigger) => Some("it has no ConfigChange trigger"),
            None => self.group.members().find_map(|member| member.workload.controller).map(|_| "an operator owns it"),
        }
    }

    /// What keeps the method from working just now. No approval lifts these.
    fn method_hold(&self) -> Option<Hold> {
        let Self { group, obstacles, .. } = *self;
        match self.method {
            _ if !self.webhook_answers && self.decision.rests_on_pins(group) => Some(Hold::PodsWouldBeUnpinned),
            Method::Rollout => None,
            Method::Evict => self.cannot_evict.clone(),
            Method::RestartAt => group.unobserved_rollout().map(|rollout| Hold::Unobserved(rollout.id.clone())),
            Method::Rerun if group.holder.status().paused => Some(Hold::Paused(group.id().clone())),
            Method::Rerun => obstacles.has_running_job.then_some(Hold::RunningJob),
        }
    }

    fn misconfigured(&self) -> Option<Hold> {
        let cannot_sync = self.awaits_sync() && !self.webhook_answers;
        self.policy.fault.clone().map(Hold::Misconfigured).or(cannot_sync.then_some(Hold::NoWebhook))
    }

    /// A new stamp would start an aborted release again, which is right only if config was all that it changed.
    /// And where no snapshot keeps that config out, any new pod would run it again until it has been touched.
    fn aborted(&self) -> Option<Hold> {
        let rollout = self.group.aborted()?.clone();
        if self.method == Method::Rollout && !self.obstacles.aborts_are_config_only {
            return Some(Hold::Aborted(rollout));
        }
        // Where a Secret was rotated during a ConfigMap's canary, its next rotation mends nothing.
        let mut rejected = self.rolling_out();
        rejected.retain(|source| !self.decision.pinning.rejection.has_dealt_with(source));
        if rejected.iter().any(|source| source.kind == SourceKind::ConfigMap) {
            rejected.retain(|source| source.kind == SourceKind::ConfigMap);
        }
        let is_mended = rejected.iter().any(|source| self.decision.changed.contains(source));
        (!rejected.is_empty() && !is_mended).then_some(Hold::AbortedConfig(rollout, rejected))
    }

    fn behind_rollout(&self) -> Option<Hold> {
        let is_in_place = |source: &SourceRef| {
            let entry = self.decision.running.sources.get(source);
            entry.is_none_or(|entry| entry.snapshot.is_none() && self.policy.is_in_place(source, &entry.keys))
        };
        let mut others = if self.decision.is_in_place { self.rolling_out() } else { Vec::new() };
        others.retain(|source| !is_in_place(source));
        (!others.is_empty()).then_some(Hold::BehindRollout(others))
    }

    /// The sources whose change a rollout has yet to bring to every pod.
    fn rolling_out(&self) -> Vec<SourceRef> {
        let last =
            progress::active(self.group, self.now).filter(|_| !self.decision.is_rolling_back(self.group, self.now));
        let last = last.filter(|last| last.method.is_none_or(|method| method == Method::Rollout));
        let keeps_its_snapshots = self.group.replacements_keep_their_revision() && self.method != Method::Rollout;
        let counts = |last: &Restart, source| !last.pinned.contains(source) || !(keeps_its_snapshots || last.undo);
        last.iter().flat_map(|last| last.sources().filter(|source| counts(last, *source))).cloned().collect()
    }

    fn earlier_rollout(&self) -> Option<Hold> {
        use HoldKind::{AwaitingSync, EarlierStage, MaxConcurrentRollouts, Unobserved};
        let Self { group, policy, now, .. } = *self;
        let is_unfinished = matches!(group.progress(), Progress::Rolling | Progress::AwaitingPromotion);
        // Writing a hold moves a Deployment's generation, which for a moment looks like a rollout. If
        // that hold is one that comes after this check, no rollout was unfinished.
        let was_past_this =
            |held: &HeldRestart| matches!(held.hold, EarlierStage | MaxConcurrentRollouts | AwaitingSync | Unobserved);
        let is_our_own_write = !group.is_observed() && self.held.is_some_and(was_past_this);
        // Strays, or the config that this mends, may be what keeps that rollout from finishing.
        if policy.during_rollout != DuringRollout::Wait
            || !is_unfinished
            || is_our_own_write
            || self.has_strays
            || self.is_mending()
        {
            return None;
        }
        let until = self.end_of_patience();
        until.is_none_or(|until| now < until).then_some(Hold::DuringRollout { until })
    }

    /// Of the holds that end by the clock, the one that ends last.
    fn timed_hold(&self) -> Option<Hold> {
        let Self { policy, now, .. } = *self;
        // The strays of a revert belong to the restart that has just delivered it.
        let last = self.last.as_ref().filter(|_| !(self.has_strays && self.decision.has_restarted_for_today()));
        let counted = |last: &Restart| match last.previous.filter(|_| last.replaces_no_pod()) {
            Some(at) => Restart { at, ..last.clone() },
            None => last.clone(),
        };
        let (last, interval) = (last.map(counted), policy.min_interval);
        let last = last.as_ref();
        // The record has the time in whole seconds, and the interval must not fall short.
        let min_interval = last
            .filter(|_| !interval.is_zero() && !self.is_mending())
            .map(|last| Hold::MinInterval { interval, until: after(next_whole_second(last.at), interval) });
        // New content is braked all the same, since a source may keep coming back bad.
        let is_braked = policy.storm_brake && !(self.is_mending() && self.decision.is_return());
        let brake = last.filter(|_| is_braked).and_then(Restart::braked_until).map(|until| Hold::Brake { until });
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
