//! The ways in which the controller restarts pods.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Term, memory::Memory, reconcile::Judged};
use crate::{
    cluster::{cache::Freshness, client::Result},
    model::{
        admission::Occasion,
        group::Group,
        marks::{Marks, Replacing},
        pacing::next_whole_second,
        plan::{Plan, Step},
        workload::Workload,
    },
    observe::metrics::Via,
};

impl Term<'_> {
    /// Returns the holder's marks as they are afterwards.
    pub(super) async fn restart(&self, judged: &Judged<'_>, plan: &Plan, memory: &mut Memory) -> Result<Marks> {
        let (written, via) = match plan.step {
            Step::RestartInPlace => (self.restart_in_place(judged, &plan.marks).await?, Via::RestartAt),
            Step::Rerun => (self.rerun(judged, memory).await?, Via::Rerun),
            _ => self.roll(judged, &plan.marks, memory).await?,
        };
        if written.marks.record != judged.group.holder.marks.record {
            self.report_restart(judged, &written, via, memory);
            (memory.settling, memory.baseline) = (None, judged.fetched.as_slice().into());
        }
        Ok(written.marks)
    }

    async fn roll(&self, judged: &Judged<'_>, marks: &Marks, memory: &Memory) -> Result<(Workload, Via)> {
        let Judged { group, decision, .. } = judged;
        let bumped = if self.has_webhook {
            let requested = Some(Occasion::request(decision.hash, Timestamp::now()));
            self.write(&group.holder, &Marks { requested, ..marks.clone() }).await?
        } else {
            self.write(&group.holder, marks).await?
        };
        if bumped.marks.record != group.holder.marks.record {
            return Ok((bumped, Via::Rollout));
        }

        // Either the webhook was not reached, or it found nothing to do. Its own decision, taken
        // here on the object as it is now, tells which.
        let group = Group::new(Arc::new(bumped), group.referrers.clone());
        let policy = group.policy(&self.defaults);
        let mut stamped = None;
        if let Some(policy) = &policy
            && let Some(live) = self.judge(&group, policy, judged.wanted, Freshness::Live, memory).await?
        {
            let occasion = Occasion::Requested(Some(decision.hash));
            stamped = occasion.stamp(&group.holder.marks, policy, &live.decision, Timestamp::now());
        }
        Ok((self.write(&group.holder, stamped.as_ref().unwrap_or(&group.holder.marks)).await?, Via::Fallback))
    }

    /// The note that goes with each `restartAt` is cleared by a later visit, once a view shows
    /// that the record has moved.
    async fn restart_in_place(&self, Judged { group, decision, .. }: &Judged<'_>, marks: &Marks) -> Result<Workload> {
        let (note, now) = (Some(Replacing::new(&group.holder.marks, decision.hash).to_string()), Timestamp::now());
        let mut holder = Workload::clone(&group.holder);
        for rollout in group.rollouts().filter(|rollout| rollout.marks.replacing != note) {
            let restart_at = Some(next_whole_second(Timestamp::now()).to_string());
            let written =
                self.write(rollout, &Marks { restart_at, replacing: note.clone(), ..rollout.marks.clone() }).await?;
            if written.id == holder.id {
                holder = written;
            }
        }
        let marks = Marks { rollouts: marks.rollouts.clone(), replacing: None, ..holder.marks.clone() };
        self.write(&holder, &decision.in_place(&marks, now)).await
    }
}
