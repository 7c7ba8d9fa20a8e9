//! A template's holder, together with the Rollouts that refer to it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use jiff::{SignedDuration, Timestamp};

use super::{member::Member, trail::Recalled};
use crate::model::{
    policy::{Annotated, Defaults, Gate, Policy, Setting},
    record::{HaltOrder, Receipt, Record, Stored},
    restart::{Restart, Step},
    source::ConfigHash,
    time::is_within,
    workload::{
        Pod, Progress, Revision, Spared, Status, Usages, Workload, WorkloadId,
        kind::{REPLICA_SET, ROLLOUT},
    },
};

/// Bounds the reads that one annotation can ask for.
pub const MAX_REFERRERS: usize = 64;
/// A target and a Rollout that are created this close together are one new application.
const ONE_INSTALL: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Group {
    /// Carries the stamp and the record.
    pub holder: Arc<Member>,
    /// Sorted by name.
    pub referrers: Vec<Arc<Member>>,
    /// The cache keeps the record as text, which is smaller. A visit parses it once.
    stored: Arc<OnceLock<Stored>>,
    recalled: Arc<Recalled>,
    halt_orders: Vec<HaltOrder>,
    /// Nothing on a Canary's target says so. It shows only in that Flagger has made a primary of it.
    is_flaggers_target: bool,
}

impl Group {
    /// Keeps those of `rollouts` that do refer to `holder`.
    pub fn new(holder: Arc<Member>, rollouts: impl IntoIterator<Item = Arc<Member>>) -> Self {
        let mut referrers: Vec<_> = rollouts.into_iter().filter(|r| r.workload.target() == Some(holder.id())).collect();
        referrers.sort_by(|a, b| a.id().cmp(b.id()));
        referrers.dedup_by(|a, b| a.id() == b.id());
        Self::of(holder, referrers)
    }

    /// For `referrers` that are known to be the holder's.
    pub fn of(holder: Arc<Member>, referrers: Vec<Arc<Member>>) -> Self {
        let (stored, recalled, halt_orders) = Default::default();
        Self { holder, referrers, stored, recalled, halt_orders, is_flaggers_target: false }
    }

    /// `find` looks a workload up.
    #[must_use]
    pub fn among_neighbours(self, find: impl FnOnce(&WorkloadId) -> Option<Arc<Member>>) -> Self {
        let primary = find(&self.id().sibling(self.id().kind, &format!("{}-primary", self.id().name)));
        Self { is_flaggers_target: primary.is_some_and(|it| it.workload.is_flaggers_primary()), ..self }
    }

    /// With the holder as a write has left it.
    #[must_use]
    pub fn with_holder(&self, holder: Arc<Member>) -> Self {
        Self { holder, stored: Arc::default(), ..self.clone() }
    }

    pub(super) fn with_recalled(&self, recalled: Recalled) -> Self {
        Self { recalled: recalled.into(), ..self.clone() }
    }

    /// With what the leader has found among the other workloads, and the record has yet to say.
    #[must_use]
    pub fn with_halt_orders(self, orders: &[HaltOrder]) -> Self {
        Self { halt_orders: orders.to_vec(), ..self }
    }

    pub fn halt_orders(&self) -> &[HaltOrder] {
        &self.halt_orders
    }

    pub fn recalled(&self) -> &Recalled {
        &self.recalled
    }

    /// A group for each of `members`, referrers included.
    pub fn all(members: Vec<Arc<Member>>) -> Vec<Self> {
        let mut referrers = HashMap::<_, Vec<_>>::new();
        for (target, rollout) in members.iter().filter_map(|member| Some((member.workload.target()?, member))) {
            referrers.entry(target.clone()).or_default().push(rollout.clone());
        }
        let primaries = members.iter().filter(|member| member.workload.is_flaggers_primary());
        let primaries: HashMap<_, _> = primaries.map(|member| (member.id().clone(), member.clone())).collect();
        let group = |holder: Arc<Member>| {
            let referrers = referrers.remove(holder.id());
            Self::new(holder, referrers.into_iter().flatten()).among_neighbours(|id| primaries.get(id).cloned())
        };
        members.into_iter().map(group).collect()
    }

    /// A group goes by its holder's name.
    pub fn id(&self) -> &WorkloadId {
        self.holder.id()
    }

    /// The member by whose name people know it: the first that owns pods.
    pub fn first_owner(&self) -> &Member {
        self.referrers.first().unwrap_or(&self.holder)
    }

    /// Each owner of pods numbers its own revisions, and the target of a `workloadRef` goes by its first Rollout's.
    pub fn revision_owner<'a>(&'a self, named: &'a Member) -> &'a Member {
        if named.id() == self.id() { self.first_owner() } else { named }
    }

    pub fn usages(&self) -> Option<&Usages> {
        self.holder.workload.usages()
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        std::iter::once(&self.holder).chain(&self.referrers)
    }

    /// Less the target of a `workloadRef`, unless that has pods of its own.
    pub fn members_with_pods(&self) -> impl Iterator<Item = &Arc<Member>> {
        let holder = Some(&self.holder).filter(|holder| self.referrers.is_empty() || holder.status().replicas > 0);
        holder.into_iter().chain(&self.referrers)
    }

    /// The members that have a `spec.restartAt`.
    pub fn rollouts(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members().filter(|member| *member.id().kind == ROLLOUT)
    }

    /// `None` unless restamp follows something for it.
    pub fn policy(&self, defaults: &Defaults) -> Option<Policy> {
        let Member { marks, .. } = &*self.holder;
        let mut policy =
            Policy::new(self.holder.annotated(), &self.annotated_referrers(), marks.pins.read(), defaults)?;
        policy.is_flaggers_target = self.is_flaggers_target;
        // One that has no record was switched off before it ever had one, or by a release that left its pins on.
        (!policy.is_switched_off || marks.record.is_some()).then_some(policy)
    }

    /// Whether the template is to get its first pins at once, since `newcomer` is about to start pods from it. That replaces
    /// any pods that others have of it, and the Rollout may yet be refused. So they must be new, and under no hold.
    pub fn is_to_be_pinned_for(&self, newcomer: &WorkloadId, policy: &Policy, is_frozen: bool, now: Timestamp) -> bool {
        let would_roll = |it: &Member| it.id() != newcomer && it.status().replicas > 0 && !it.status().paused;
        let has_pods = self.members().any(|member| would_roll(member));
        let is_new = is_within(self.holder.workload.created.min(now), ONE_INSTALL, now);

        let is_free =
            policy.gate == Gate::AtOnce && policy.are_windows_open(now) && !is_frozen && policy.fault.is_none();
        let is_asked = |source| policy.should_pin(source, self.usages()) == Some(Ok(()));
        !self.holder.marks.pins.are_there()
            && self.usages().is_some_and(|usages| usages.sources().any(is_asked))
            && (!has_pods || (is_new && is_free))
    }

    /// The namespace's settings that count for any of its pods.
    pub fn inherited(&self) -> Vec<&Setting> {
        self.holder.annotated().inherited(&self.annotated_referrers())
    }

    /// By a member's word, or by the namespace's.
    pub fn is_disabled(&self) -> bool {
        self.holder.annotated().is_disabled(&self.annotated_referrers())
    }

    fn annotated_referrers(&self) -> Vec<Annotated<'_>> {
        self.referrers.iter().map(|referrer| referrer.annotated()).collect()
    }

    pub fn stored(&self) -> &Stored {
        self.stored.get_or_init(|| self.holder.marks.stored())
    }

    pub fn record(&self) -> Option<&Record> {
        if let Stored::Record(record) = self.stored() { Some(record) } else { None }
    }

    pub fn last_restart(&self) -> Option<&Restart> {
        self.record()?.restarts.last()
    }

    /// That of a restart which is half done.
    pub fn receipt(&self) -> Option<Receipt> {
        self.members().find_map(|member| Receipt::on(&member.marks, &self.holder.marks))
    }

    /// That of the restart for `hash`, if an earlier visit has begun it.
    pub fn receipt_for(&self, hash: ConfigHash) -> Option<Receipt> {
        self.members().find_map(|member| Receipt::on(&member.marks, &self.holder.marks).filter(|it| it.hash == hash))
    }

    /// The value of the holder's `rollouts`.
    pub fn referrer_list(&self) -> Option<String> {
        let names: Vec<_> = self.referrers.iter().map(|referrer| &*referrer.id().name).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    /// The Rollouts that the holder's marks list as its referrers, whether or not they still are.
    pub fn listed_referrers(holder: &Member) -> Vec<WorkloadId> {
        holder.marks.referrers().map(|name| holder.id().sibling(&ROLLOUT, name)).take(MAX_REFERRERS).collect()
    }

    /// Changes with every write to a member. A pod that comes or goes causes one, to the status.
    pub fn version(&self) -> u64 {
        self.members().fold(0, |sum, member| sum.wrapping_add(member.workload.version))
    }

    /// A Rollout whose controller has yet to see its spec or its target's.
    pub fn unobserved_rollout(&self) -> Option<&Workload> {
        let is_behind = |rollout: &&Workload| {
            let seen_target = rollout.status.observed_target.unwrap_or(0) >= self.holder.workload.generation;
            !rollout.status.observed || (rollout.target().is_some() && !seen_target)
        };
        self.rollouts().map(|rollout| &rollout.workload).find(is_behind)
    }

    /// Whether every status describes the present spec.
    pub fn is_observed(&self) -> bool {
        (self.holder.status().observed || !self.id().kind.rolls()) && self.unobserved_rollout().is_none()
    }

    /// Whether every pod is of the template as it is now.
    pub fn is_rolled_out(&self) -> bool {
        self.progress() == Progress::Complete && !self.holder.status().undated && !self.has_old_pods()
    }

    /// When the first of its members was.
    pub fn created(&self) -> Timestamp {
        self.members().map(|member| member.workload.created).min().unwrap_or_default()
    }

    pub fn has_old_pods(&self) -> bool {
        self.members().any(|member| member.status().has_old_pods)
    }

    /// The sum of a count in its members' statuses.
    pub fn count(&self, pods: impl Fn(&Status) -> i64) -> i64 {
        self.members().map(|member| pods(member.status())).fold(0, i64::saturating_add)
    }

    /// False if a kind that restamp knows little of should have pods, and none names it as its owner.
    pub fn accounts_for(&self, owned: &[Pod]) -> bool {
        let (kind, status) = (self.id().kind, self.holder.status());
        !owned.is_empty() || !kind.custom || *kind == ROLLOUT || status.replicas == 0
    }

    pub fn owns(&self, revision: &Revision) -> bool {
        self.members().any(|member| revision.owner.as_ref() == Some(&member.workload.uid))
    }

    /// Whether a pod that is evicted comes back from its own revision. Elsewhere it comes back from the newest.
    pub fn replacements_keep_their_revision(&self) -> bool {
        self.id().kind.revisions == Some(REPLICA_SET.plural)
            || matches!(self.holder.status().spared, Some(Spared::BelowPartition(_)))
    }

    pub fn is_evicting(&self) -> bool {
        self.record().is_some_and(|record| record.restarts.eviction().is_some())
    }

    /// The target of a `workloadRef` is often paused. That does not count unless it has pods of its own.
    pub fn paused(&self) -> Option<&WorkloadId> {
        self.members_with_pods().find(|member| member.status().paused).map(|member| member.id())
    }

    pub fn aborted(&self) -> Option<&WorkloadId> {
        // Argo Rollouts says that it has observed a new template a moment before it clears the abort of the old one.
        let is_over = |at| self.last_restart().is_some_and(|it| it.ends_abort == Some(at));
        let is_aborted = |status: &Status| status.is_aborted && !status.aborted_at.is_some_and(is_over);
        self.rollouts().find(|rollout| is_aborted(rollout.status())).map(|rollout| rollout.id())
    }

    pub fn aborted_at(&self) -> Option<Timestamp> {
        self.rollouts().find_map(|rollout| rollout.status().aborted_at)
    }

    /// Unlike [`Self::progress`], it does not take a status that is merely behind, or an unready pod, for a rollout.
    pub fn has_unfinished_rollout(&self) -> bool {
        let last = self.last_restart();
        let awaits_pods = self.count(|status| status.ready) < self.count(|status| status.replicas);
        self.members().any(|member| member.status().has_old_pods || member.status().progress == Progress::Failed)
            || (awaits_pods && last.is_some_and(|last| last.step == Step::Rolling))
    }

    /// Whether more than half of its pods are ready, or it is to have none.
    pub fn is_healthy(&self) -> bool {
        let (replicas, ready) = (self.count(|status| status.replicas), self.count(|status| status.ready));
        replicas == 0 || ready > replicas / 2
    }

    /// Whether bad config would break something that works. Amid a trial, the status shows that one's doing.
    pub fn has_healthy_pods_at_stake(&self) -> bool {
        let was_healthy = self.last_restart().and_then(|last| last.before.as_ref()).is_some_and(|it| !it.failing);
        self.count(|status| status.replicas) > 0 && (self.is_healthy() || was_healthy)
    }

    /// It has nothing to lose by a restart. A Job's pods come and go, so that says nothing of one.
    pub fn has_no_ready_pod(&self) -> bool {
        !self.id().kind.is_batch() && self.count(|status| status.ready) == 0
    }

    /// How many of the pods that it has, or should have, are not ready.
    pub fn unavailable(&self) -> i64 {
        self.count(|status| status.replicas.max(status.pods).saturating_sub(status.ready).max(0))
    }

    /// The longest that any member's rollout may go without progress.
    pub fn deadline(&self) -> SignedDuration {
        self.members_with_pods().map(|member| member.status().deadline).max().unwrap_or_default()
    }

    /// That of its slowest member.
    pub fn progress(&self) -> Progress {
        if self.unobserved_rollout().is_some() {
            return Progress::Rolling;
        }
        self.members().map(|member| member.status().progress).max().unwrap_or_default()
    }
}
