//! The unit that restamp restarts: an object that holds a template, and the Rollouts that refer to it.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    kind::ROLLOUT,
    marks::{Marks, Replacing},
    pacing::after,
    policy::{Defaults, Policy},
    record::{Restart, Stored},
    status::Progress,
    workload::Workload,
};

/// A `restartAt` that is this much later than restamp's last restart is somebody else's.
const OWN_RESTART_AT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Group {
    /// Carries the stamp and the record.
    pub holder: Arc<Workload>,
    /// Sorted by name.
    pub referrers: Vec<Arc<Workload>>,
}

impl Group {
    /// Keeps those of `rollouts` that do refer to `holder`.
    pub fn new(holder: Arc<Workload>, rollouts: impl IntoIterator<Item = Arc<Workload>>) -> Self {
        let mut referrers: Vec<_> = rollouts.into_iter().filter(|r| r.target() == Some(&holder.id)).collect();
        referrers.sort_by(|a, b| a.id.cmp(&b.id));
        referrers.dedup_by(|a, b| a.id == b.id);
        Self { holder, referrers }
    }

    /// A group for each of `workloads`, referrers included.
    pub fn all(workloads: Vec<Arc<Workload>>) -> Vec<Self> {
        let mut referrers = HashMap::<_, Vec<_>>::new();
        for (target, rollout) in workloads.iter().filter_map(|workload| Some((workload.target()?, workload))) {
            referrers.entry(target.clone()).or_default().push(rollout.clone());
        }
        let group = |holder: Arc<Workload>| {
            let referrers = referrers.remove(&holder.id);
            Self::new(holder, referrers.into_iter().flatten())
        };
        workloads.into_iter().map(group).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Workload>> {
        std::iter::once(&self.holder).chain(&self.referrers)
    }

    /// The members that have a `spec.restartAt`.
    pub fn rollouts(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.members().filter(|member| *member.id.kind == ROLLOUT)
    }

    /// `None` unless restamp follows something for it.
    pub fn policy(&self, defaults: &Defaults) -> Option<Policy> {
        Policy::of(self, defaults)
    }

    pub fn stored(&self) -> Stored {
        Stored::parse(self.holder.marks.record.as_deref())
    }

    pub fn last_restart(&self) -> Option<Restart> {
        self.stored().record()?.last
    }

    /// The last restart, while it is unfinished. A release, a scale or a failing pod long after it
    /// looks like a rollout too, and is none of restamp's.
    pub fn restart_under_way(&self, now: Timestamp) -> Option<Restart> {
        let last = self.last_restart().filter(|last| !last.over)?;
        let is_under_way = match self.progress() {
            Progress::Complete => false,
            Progress::Rolling => now < after(last.at, self.holder.status.deadline) || self.has_pods_from_before(&last),
            Progress::AwaitingDeletion | Progress::AwaitingPromotion | Progress::Failed => true,
        };
        is_under_way.then_some(last)
    }

    pub fn has_pods_from_before(&self, restart: &Restart) -> bool {
        let is_its_own = |at| at < after(restart.at, OWN_RESTART_AT);
        self.members().any(|member| member.status.has_old_pods || member.status.restarting.is_some_and(is_its_own))
    }

    /// Whether its status shows that every pod is of today's template.
    pub fn has_finished(&self) -> bool {
        self.progress() == Progress::Complete && !self.looks_unfinished() && !self.holder.status.undated
    }

    /// Whether its status could be taken for that of an unfinished restart, however long ago the last was.
    pub fn looks_unfinished(&self) -> bool {
        self.progress() > Progress::Rolling || self.members().any(|member| member.status.has_old_pods)
    }

    /// The value of the holder's `rollouts`.
    pub fn referrer_list(&self) -> Option<String> {
        let names: Vec<_> = self.referrers.iter().map(|referrer| &*referrer.id.name).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    /// The marks that belong on a referrer.
    pub fn referrer_marks(&self, referrer: &Workload, followed: bool) -> Marks {
        let unfinished = Replacing::unfinished(&referrer.marks, &self.holder.marks).filter(|_| followed);
        Marks { replacing: unfinished.map(|note| note.to_string()), ..Marks::referring(referrer, followed) }
    }

    /// A Rollout whose controller has yet to see its spec or its target's.
    pub fn unobserved(&self) -> Option<&Workload> {
        let behind = |rollout: &&Arc<Workload>| {
            let seen_target = rollout.status.observed_target.unwrap_or(0) >= self.holder.generation;
            !rollout.status.observed || (rollout.target().is_some() && !seen_target)
        };
        self.rollouts().find(behind).map(AsRef::as_ref)
    }

    pub fn is_observed(&self) -> bool {
        (self.holder.status.observed || !self.holder.id.kind.rolls()) && self.unobserved().is_none()
    }

    pub fn progress(&self) -> Progress {
        if self.unobserved().is_some() {
            return Progress::Rolling;
        }
        self.members().map(|member| member.status.progress).max().unwrap_or_default()
    }
}
