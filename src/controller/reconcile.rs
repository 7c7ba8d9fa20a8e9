//! One visit to one workload: read, decide, plan, and carry the plan out.

use jiff::{SignedDuration, Timestamp};

use super::{
    Term,
    memory::{Memory, fingerprint},
};
use crate::{
    cluster::{
        cache::Freshness,
        client::{Result, revisions},
    },
    model::{
        decision::Decision,
        group::Group,
        hold::Hold,
        notice,
        pacing::{Settling, after},
        pending::Pending,
        plan::{Plan, Situation, Step, Surroundings},
        policy::Policy,
        reading::{Fetched, MAX_SOURCES, Reading, Wanted},
        workload::WorkloadId,
    },
};

/// How long a view may still show what we have just replaced.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(2);
/// A source that flaps under a hold must not make `pending` flap as fast.
const PENDING_PACE: SignedDuration = SignedDuration::from_secs(2);
/// For what no watch reports: a window that closes, a rerun that ends, and a freeze where Namespaces cannot be watched.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// A followed group, with its sources read and judged.
pub(super) struct Judged<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub wanted: &'a Wanted,
    pub fetched: Vec<Fetched>,
    pub reading: Reading,
    pub decision: Decision,
    /// What happened to the sources, in words.
    pub change: String,
}

impl Judged<'_> {
    /// A restart's end is worth a write only once another rollout could be taken for it.
    fn follow_last_restart(&mut self, memory: &mut Memory) {
        let last = self.decision.rebased.last.clone().map(|last| fingerprint(&last.identity()));
        if self.group.has_finished() {
            memory.finished = last;
        } else if self.group.looks_unfinished() && memory.finished == last {
            self.decision.end_last_restart();
        }
    }
}

impl Term<'_> {
    /// Returns when to come back, if a watch may not say so.
    pub(super) async fn reconcile(&self, id: &WorkloadId, memory: &mut Memory) -> Result<Option<Timestamp>> {
        let cluster = &self.cluster;
        // A namespace that refused at first is still being listed.
        if !cluster.everything().within(&id.namespace).is_done() {
            return Ok(Some(after(Timestamp::now(), WATCH_LAG)));
        }
        let group = self.group(id).filter(|g| cluster.namespaces.in_scope(&id.namespace) && !g.holder.deleting);
        let policy = group.as_ref().and_then(|group| group.policy(&self.defaults));
        if let (Some(group), Some(policy)) = (&group, &policy) {
            return self.follow(group, policy, memory).await;
        }

        cluster.sources.index().unsubscribe(id);
        self.slots.lock().release(id);
        memory.forget_sources();
        match group.as_ref().map(|group| &group.holder) {
            None => *memory = Memory::default(),
            Some(rollout) if let Some(target) = rollout.target() => self.link(rollout, target, memory).await?,
            Some(holder) => {
                self.report_problems([holder], holder.problems().map(|problem| problem.message), memory);
                self.write(holder, &holder.marks.opted_out()).await?;
            }
        }
        Ok(None)
    }

    async fn follow(&self, group: &Group, policy: &Policy, memory: &mut Memory) -> Result<Option<Timestamp>> {
        let (holder, now) = (&group.holder, Timestamp::now());
        if let Some((replaced, until)) =
            memory.replaced.take().filter(|(r, until)| *r == holder.marks.record_id() && now < *until)
        {
            memory.replaced = Some((replaced, until));
            return Ok(Some(until));
        }
        let wanted = self.cluster.sources.index().subscribe(group, policy);
        let newer = group.stored().newer().map(|newer| newer.to_string());
        let overflow = (wanted.left_out > 0).then(|| {
            format!(
                "{} sources are not followed, since {MAX_SOURCES} is the limit; narrow the patterns",
                wanted.left_out
            )
        });
        self.report_problems(
            group.members(),
            holder.problems().map(|problem| problem.message).chain(newer).chain(overflow),
            memory,
        );

        // The watches run apart, so a view may be ahead of the sources. Whatever is written rests
        // on a live reading, except for a bump: the webhook takes its own.
        let mut freshness = if holder.marks.record.is_some() { Freshness::Watched } else { Freshness::Live };
        let (judged, plan) = loop {
            let Some(mut judged) = self.judge(group, policy, &wanted, freshness, memory).await? else {
                return Ok(None);
            };
            judged.follow_last_restart(memory);
            self.report_foreign_restart(&judged, memory);
            let surroundings = self.surroundings(&judged).await?;
            if let Some(plan) = self.plan(&judged, surroundings, freshness, memory) {
                break (judged, plan);
            }
            freshness = Freshness::Live;
        };
        let wake = self.carry_out(&judged, plan, memory).await?;
        let lapse = self.slots.lock().lapse(&holder.id, Timestamp::now());
        Ok(wake.into_iter().chain(lapse).min())
    }

    /// `None` for a record of a newer version.
    pub(super) async fn judge<'a>(
        &self,
        group: &'a Group,
        policy: &'a Policy,
        wanted: &'a Wanted,
        freshness: Freshness,
        memory: &Memory,
    ) -> Result<Option<Judged<'a>>> {
        let fetched = self.cluster.sources.read(&group.holder.id.namespace, wanted, freshness).await?;
        let reading = Reading::new(group, policy, &fetched);
        Ok(Decision::new(group, policy, &reading, &self.key.wait().await).ok().map(|decision| {
            let change = notice::changes(&decision, &reading, &memory.baseline);
            Judged { group, policy, wanted, fetched, reading, decision, change }
        }))
    }

    async fn surroundings(&self, Judged { group, decision, .. }: &Judged<'_>) -> Result<Surroundings> {
        if !decision.is_behind() {
            return Ok(Surroundings::default());
        }
        let absent = self.cluster.sources.index().absent(group);
        Ok(Surroundings {
            frozen: self.cluster.namespaces.frozen(&group.holder.id.namespace).await?,
            absent,
            aborts_are_config_only: revisions::aborts_are_config_only(&self.cluster.api, group).await?,
            lacks_webhook: !self.has_webhook && self.shadows.is_none(),
            has_running_job: group.holder.status.runs_alone && self.has_running_job(&group.holder).await?,
            crowd: None,
        })
    }

    /// `None` if the plan would write on the strength of a reading that is not live. A restart has
    /// its slot when this returns, so no other worker can take the same.
    fn plan(
        &self,
        judged: &Judged,
        surroundings: Surroundings,
        freshness: Freshness,
        memory: &mut Memory,
    ) -> Option<Plan> {
        let Judged { group, policy, decision, change, .. } = judged;
        let (holder, now) = (&group.holder, Timestamp::now());
        let pending = Pending::parse(holder.marks.pending.as_deref());
        let settling = Settling::observe(memory.settling, decision.hash, now);
        let settled = settling.ends(policy.settle).max(if pending.is_some() { memory.quiet_until } else { now });

        let mut slots = self.slots.lock();
        slots.observe(group, now);
        let surroundings = &Surroundings { crowd: slots.hold(&holder.id, &decision.changed, now), ..surroundings };
        let plan = Situation { group, policy, decision, surroundings, change, settled, now }.plan();
        let writes = plan.marks != holder.marks || matches!(plan.step, Step::RestartInPlace | Step::Rerun);
        if writes && freshness != Freshness::Live {
            return None;
        }
        memory.settling = Some(settling).filter(|_| !matches!(plan.step, Step::Rest | Step::Hold(_)));
        match &plan.step {
            Step::Roll | Step::RestartInPlace => slots.take(group, &decision.changed, now),
            Step::Hold(hold @ (Hold::Crowded { .. } | Hold::Stuck(_))) => {
                slots.wait(&holder.id, &decision.changed, hold.clone(), pending.map_or(now, |pending| pending.since));
            }
            _ => {}
        }
        Some(plan)
    }

    async fn carry_out(&self, judged: &Judged<'_>, plan: Plan, memory: &mut Memory) -> Result<Option<Timestamp>> {
        let (holder, now) = (&judged.group.holder, Timestamp::now());
        let (written, wake) = match &plan.step {
            step if step.restarts() => {
                let written = self.restart(judged, &plan, memory).await;
                if !written.as_ref().is_ok_and(|written| written.record != holder.marks.record) {
                    self.slots.lock().release(&holder.id);
                }
                if written.as_ref().is_err_and(|error| !error.is_outdated()) {
                    self.metrics.reload(&holder.id.namespace, false);
                }
                (written?, None)
            }
            step => {
                let written = self.write(holder, &plan.marks).await?.marks;
                self.report_write(judged, &plan).await;
                (written, self.next_look(step, judged.policy, now))
            }
        };
        if plan.step == Step::Rest {
            memory.baseline = judged.fetched.as_slice().into();
        }
        if written.pending.is_some() && written.pending != holder.marks.pending {
            memory.quiet_until = after(now, PENDING_PACE);
        }
        if written.record != holder.marks.record {
            memory.replaced = Some((holder.marks.record_id(), after(now, WATCH_LAG)));
        }
        Ok(wake)
    }

    fn next_look(&self, step: &Step, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let polls_freeze = !self.cluster.scope.is_cluster_wide();
        match step {
            Step::Settle(until) => Some(*until),
            Step::Hold(Hold::Frozen { .. } | Hold::AwaitingSync) if polls_freeze => Some(after(now, RECHECK)),
            Step::Hold(Hold::AwaitingSync) if !policy.windows.is_empty() => Some(after(now, RECHECK)),
            Step::Hold(Hold::RunningJob) => Some(after(now, RECHECK)),
            Step::Hold(hold) => hold.until(),
            _ => None,
        }
    }
}
