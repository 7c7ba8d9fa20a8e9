//! What the controller says, and how it keeps from saying it twice.

use std::sync::Arc;

use tracing::{debug, warn};

use super::{
    Term,
    memory::{Memory, fingerprint},
    reconcile::Judged,
};
use crate::{
    cluster::client::revisions,
    model::{
        decision::Basis,
        hold::Hold,
        marks::Replacing,
        notice::{self, Notice, list},
        pending::Pending,
        plan::{Plan, Step},
        record::{Restart, Stored},
        rerun,
        status::{Progress, Spared},
        workload::Workload,
    },
    observe::metrics::Via,
};

impl Term<'_> {
    pub(super) fn report_problems<'a>(
        &self,
        members: impl IntoIterator<Item = &'a Arc<Workload>>,
        problems: impl Iterator<Item = String>,
        memory: &mut Memory,
    ) {
        let problems: Vec<_> = problems.collect();
        let now = (!problems.is_empty()).then(|| fingerprint(&problems));
        if std::mem::replace(&mut memory.problems, now) != now {
            let members: Vec<_> = members.into_iter().collect();
            for problem in problems {
                self.events.publish(members.iter().copied(), &Notice::warning("Misconfigured", problem));
            }
        }
    }

    pub(super) fn report_restart(&self, judged: &Judged, written: &Workload, via: Via, memory: &mut Memory) {
        let last = Stored::parse(written.marks.record.as_deref()).record().and_then(|record| record.last);
        memory.announced = Some(fingerprint(&last.map(Restart::identity)));
        let holder = &judged.group.holder;
        let how = match via {
            _ if self.shadows.is_some() => "this is a dry run, so nothing was restarted".to_owned(),
            Via::RestartAt => "replacing the pods in place".to_owned(),
            Via::Rerun => {
                format!("started Job/{}", rerun::name(holder, Replacing::new(&holder.marks, judged.decision.hash)))
            }
            _ => "rolling the pods".to_owned(),
        };
        self.announce(judged, &format!("{}; {how}", judged.change), via);
        self.metrics.restart(&judged.decision.changed, via);
    }

    /// The webhook has no side effects, so a restart that came with somebody's write is reported
    /// here, from the record.
    pub(super) fn report_foreign_restart(&self, judged: &Judged, memory: &mut Memory) {
        let last = &judged.decision.rebased.last;
        let announced = memory.announced.replace(fingerprint(&last.clone().map(Restart::identity)));
        if let Some(last) = last.as_ref().filter(|_| announced.is_some() && announced != memory.announced) {
            let change = notice::changes_to(&last.cause, &judged.reading, &memory.baseline);
            self.announce(judged, &format!("{change}; the pods roll with the write that was just made"), Via::Write);
            self.metrics.restart(&last.cause, Via::Write);
            self.slots.lock().take(judged.group, &last.cause, last.at);
        }
    }

    fn announce(&self, Judged { group, .. }: &Judged, message: &str, via: Via) {
        let reason = if self.shadows.is_some() { "WouldRestart" } else { "Restarted" };
        self.events.publish(group.members(), &Notice::normal(reason, message));
        self.metrics.reload(&group.holder.id.namespace, true);
        if via == Via::Fallback && self.has_webhook {
            let message =
                "the webhook did not stamp, so the controller did; until it answers, a replace drops the stamp";
            self.events.publish([&group.holder], &Notice::warning("WebhookBypassed", message));
        }
        if let Some(spared) = group.holder.status.spared {
            let message = match spared {
                Spared::OnDelete => {
                    "the update strategy is OnDelete: the pods stay as they are until they are deleted".to_owned()
                }
                Spared::NoConfigChangeTrigger => {
                    "it has no ConfigChange trigger: the pods stay as they are until its next rollout".to_owned()
                }
                Spared::BelowPartition(ordinal) => {
                    format!("the pods below partition {ordinal} stay as they are until it is lowered")
                }
            };
            self.events.publish([&group.holder], &Notice::warning("PodsStay", message));
        }
        for rollout in group.rollouts().filter(|rollout| via == Via::RestartAt && rollout.status.replicas == 1) {
            let message = "restart-at has no surge, so the single replica is down until its successor is ready";
            self.events.publish([rollout], &Notice::warning("SingleReplica", message));
        }
    }

    /// Reports a write that restarted nothing.
    pub(super) async fn report_write(&self, judged: &Judged<'_>, plan: &Plan) {
        let Judged { group, decision, .. } = judged;
        let before = &group.holder.marks;
        if plan.marks.record != before.record {
            debug!(namespace = &*group.holder.id.namespace, workload = %group.holder.id, "moved the record");
            for doubt in self.doubts(judged).await {
                self.events.publish(group.members(), &doubt);
            }
        }
        let (was, is) = (Pending::parse(before.pending.as_deref()), Pending::parse(plan.marks.pending.as_deref()));
        match (&plan.step, was, is) {
            (Step::Hold(hold), was, Some(is)) => {
                // Whoever is to approve or sync needs to hear of each new hash.
                let hash_counts = matches!(hold, Hold::AwaitingApproval | Hold::AwaitingSync);
                if was.is_none_or(|was| was.reason != is.reason || (hash_counts && was.hash != is.hash)) {
                    self.events.publish(group.members(), &notice::held(hold, &is, decision.is_behind()));
                }
            }
            (Step::Rest, Some(was), _) => {
                let message = format!("no restart is due any more; it was held as {}", was.hold);
                self.events.publish(group.members(), &Notice::normal("HoldEnded", message));
            }
            _ => {}
        }
    }

    /// The ways in which moving the record may have covered up a change.
    async fn doubts(&self, judged: &Judged<'_>) -> Vec<Notice> {
        let Judged { group, decision, reading, .. } = judged;
        let advice = "if the pods need it, restart them by hand";
        let unseen = |what: String| Notice::warning("MayBeStale", format!("{what}; {advice}"));
        let rebased =
            |why| Notice::warning("Rebased", format!("{why}, so a change made meanwhile cannot be seen; {advice}"));
        let mut doubts = Vec::new();
        match decision.basis {
            Basis::UnknownKey => doubts.push(rebased("the record was made under another key or in another namespace")),
            Basis::Garbage => doubts.push(rebased("the record could not be read")),
            Basis::NoRecord => {
                let written_after =
                    |time| Some(list(reading.written_after(time))).filter(|sources| !sources.is_empty());
                // Most sources are older than their workload, which saves looking up the revisions.
                if group.members().map(|member| member.created).min().and_then(written_after).is_some() {
                    let newest =
                        revisions::newest(&self.cluster.api, group).await.inspect_err(|error| warn!("{error}"));
                    let sources = newest.ok().flatten().and_then(written_after);
                    doubts.extend(
                        sources.map(|s| {
                            unseen(format!("there is no record, and {s} was written after the newest revision"))
                        }),
                    );
                }
            }
            Basis::Record if decision.stamp_moved => {
                doubts.push(unseen(
                    "the stamp was changed past the webhook, so pods from before the last restart may remain"
                        .to_owned(),
                ));
            }
            Basis::Record => {}
        }
        // Pods start as soon as a required source is there, so what they read may not be what is there now.
        let has_started =
            group.progress() == Progress::Complete && group.members().any(|member| member.status.replicas > 0);
        for source in &decision.arrived {
            if reading.found(source).is_some_and(|found| found.written > found.created) {
                doubts.push(unseen(format!("{source} was created and then edited before restamp saw it")));
            } else if has_started {
                doubts.push(unseen(format!(
                    "the pods were running before restamp saw {source}, maybe on an earlier one"
                )));
            }
        }
        doubts
    }
}
