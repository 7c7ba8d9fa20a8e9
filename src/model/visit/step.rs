//! What a visit and its caller say to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::model::{
    decide::{Fetched, Freshness},
    delivery::{Effect, eviction::Refusal},
    group::{Group, Member, Trail},
    pin::{PodPins, Taken},
    policy::{NamespaceDefaults, Unpinned},
    record::{Forgery, HaltOrder, Marks},
    report::{Report, Revisions},
    schedule::{Obstacles, Replaced},
    source::{Pins, SourceRef},
    workload::{Pod, WorkloadId},
};

#[derive(Debug)]
pub struct Step {
    /// These are true already, whatever becomes of `next`.
    pub reports: Vec<Report>,
    pub next: Next,
}

#[derive(Debug)]
pub enum Next {
    LookUp(Lookup),
    /// In this order, stopping at the first that fails.
    Apply(Vec<Effect>),
    /// With when to come back, if no watch event would say so.
    Done(Option<Timestamp>),
}

impl Next {
    pub(super) fn read(group: &Group, sources: Vec<SourceRef>, freshness: Freshness) -> Self {
        Self::LookUp(Lookup::Sources { namespace: group.id().namespace.clone(), sources, freshness })
    }
}

/// Most visits need only the sources, and from the cache. The others may cost a request, so a visit
/// asks for them only once it needs them.
#[derive(Debug)]
pub enum Lookup {
    Sources {
        namespace: Arc<str>,
        sources: Vec<SourceRef>,
        freshness: Freshness,
    },
    Defaults {
        namespace: Arc<str>,
        freshness: Freshness,
    },
    /// The workloads that are visited when this source changes. It takes no request.
    Subscribers {
        namespace: Arc<str>,
        source: SourceRef,
    },
    Obstacles(Group),
    /// Those that it owns, and that have not finished.
    Pods(Group),
    /// Whether the watch on pinned pods shows one of the group's that reads a source in place of its snapshot.
    MissedPins(Group),
    /// How many of its pods that watch shows as ailing.
    Ailing(Group),
    /// Which of these are lost, or not ready.
    UnreadyNodes(Vec<String>),
    /// Those that its pods may have met, and that have yet to be seen to. It takes no request.
    Forgeries(Group),
    /// Which of these new pods would get every snapshot.
    Served {
        namespace: Arc<str>,
        pods: Vec<PodPins>,
    },
    /// Whether restamp has the right, in this namespace.
    MayEvict(Arc<str>),
    Revisions(Group),
    Trail(Group),
    /// What a `workloadRef` names.
    Target(WorkloadId),
    /// Rollouts, read live.
    Referrers(Vec<WorkloadId>),
    Job(WorkloadId),
    /// What giving `member` these marks would store.
    DryRun {
        member: Arc<Member>,
        marks: Box<Marks>,
    },
    ServerTime,
    /// What taking the snapshots for these pins would come to.
    Snapshots {
        namespace: Arc<str>,
        pins: Pins,
    },
}

/// The answer to a lookup, or the result of an effect.
#[derive(Debug)]
pub enum Fact {
    Sources(Freshness, Vec<Fetched>),
    Defaults(Freshness, NamespaceDefaults),
    Subscribers(SourceRef, Vec<WorkloadId>),
    Obstacles(Obstacles),
    /// `None` if they cannot be listed.
    Pods(Option<Arc<[Pod]>>),
    MissedPins(bool),
    /// `None` while that watch is not to be relied on.
    Ailing(Option<usize>),
    UnreadyNodes(BTreeSet<String>),
    Forgeries(Vec<Forgery>),
    /// The pins of those that would.
    Served(Vec<Pins>),
    MayEvict(bool),
    Revisions(Revisions),
    Trail(Trail),
    Target(TargetLookup),
    /// Those that exist.
    Referrers(Vec<Arc<Member>>),
    JobExists(bool),
    DryRun(Arc<Member>),
    ServerTime(Option<Timestamp>),
    Snapshots(Taken),
    /// The object as the API server has stored it, after the webhook.
    Marked(Arc<Member>),
    JobCreated,
    Evicted,
    /// With the pod's name. Those before it have been evicted.
    EvictionRefused(String, Refusal),
}

#[derive(Clone, Debug)]
pub enum TargetLookup {
    Found(Group),
    Missing,
    /// Of a kind that restamp is set to leave alone.
    OutOfScope,
}

/// What a visit has learned so far. `None` stands for what it has not asked.
#[derive(Debug, Default)]
#[expect(clippy::option_option, reason = "the answer itself may be that there is none")]
pub(super) struct Facts {
    pub sources: Option<Vec<Fetched>>,
    /// Those of them that were read live.
    live: BTreeSet<SourceRef>,
    pub defaults: Vec<(Freshness, NamespaceDefaults)>,
    /// As the stages had them when the visit began. They take them back once it has said that it obeys.
    pub halt_orders: Vec<HaltOrder>,
    /// In its stage. What the pods then show can make it give that up, and must still count when it plans anew.
    pub has_had_its_turn: bool,
    pub subscribers: Option<(SourceRef, Vec<WorkloadId>)>,
    pub obstacles: Option<Obstacles>,
    pub pods: Option<Option<Arc<[Pod]>>>,
    pub has_missed_pins: Option<bool>,
    pub ailing: Option<Option<usize>>,
    pub unready_nodes: Option<BTreeSet<String>>,
    pub forgeries: Option<Vec<Forgery>>,
    pub served: Option<Vec<Pins>>,
    pub may_evict: Option<bool>,
    /// A visit evicts one batch of pods at most.
    pub eviction: Option<Result<(), (String, Refusal)>>,
    pub revisions: Option<Revisions>,
    pub trail: Option<Trail>,
    pub target: Option<TargetLookup>,
    pub referrers: Option<Vec<Arc<Member>>>,
    pub job_exists: Option<bool>,
    pub dry_run: Option<Arc<Member>>,
    /// Whether the webhook answered a dry run.
    pub webhook_answers: Option<bool>,
    pub server_time: Option<Option<Timestamp>>,
    /// The sources whose snapshot could not be taken.
    pub refused: Option<Vec<Unpinned>>,
    /// The object that was written last. A restart always ends with its holder.
    pub marked: Option<Arc<Member>>,
    /// What the restart that this visit has begun did to the cap.
    pub slot: Option<Replaced>,
}

impl Facts {
    pub fn add(&mut self, fact: Fact) {
        match fact {
            Fact::Sources(freshness, fetched) => self.add_sources(freshness, fetched),
            Fact::Defaults(freshness, defaults) => self.defaults.push((freshness, defaults)),
            Fact::Subscribers(source, ids) => self.subscribers = Some((source, ids)),
            Fact::Obstacles(obstacles) => self.obstacles = Some(obstacles),
            Fact::Pods(pods) => self.pods = Some(pods),
            Fact::MissedPins(has_any) => self.has_missed_pins = Some(has_any),
            Fact::Ailing(pods) => self.ailing = Some(pods),
            Fact::UnreadyNodes(nodes) => self.unready_nodes = Some(nodes),
            Fact::Forgeries(forgeries) => self.forgeries = Some(forgeries),
            Fact::Served(pins) => self.served = Some(pins),
            Fact::MayEvict(may_evict) => self.may_evict = Some(may_evict),
            Fact::Evicted => self.eviction = Some(Ok(())),
            Fact::EvictionRefused(pod, why) => self.eviction = Some(Err((pod, why))),
            Fact::Revisions(revisions) => self.revisions = Some(revisions),
            Fact::Trail(trail) => self.trail = Some(trail),
            Fact::Target(target) => self.target = Some(target),
            Fact::Referrers(referrers) => self.referrers = Some(referrers),
            Fact::JobExists(exists) => self.job_exists = Some(exists),
            Fact::DryRun(member) => self.dry_run = Some(member),
            Fact::ServerTime(time) => self.server_time = Some(time),
            Fact::Snapshots(Taken { fetched, refused }) => {
                self.add_sources(Freshness::Live, fetched);
                self.refused = Some(refused);
            }
            Fact::Marked(member) => self.marked = Some(member),
            Fact::JobCreated => {}
        }
    }

    /// `Err` asks for those of the group's `sources` that have yet to be read live.
    pub fn require_live<'a>(
        &self,
        group: &Group,
        sources: impl IntoIterator<Item = &'a SourceRef>,
    ) -> Result<(), Next> {
        let unread: Vec<_> = sources.into_iter().filter(|source| !self.live.contains(source)).cloned().collect();
        if unread.is_empty() { Ok(()) } else { Err(Next::read(group, unread, Freshness::Live)) }
    }

    fn add_sources(&mut self, freshness: Freshness, fetched: Vec<Fetched>) {
        if freshness == Freshness::Live {
            self.live.extend(fetched.iter().map(|(source, _)| source.clone()));
        }
        self.sources = Some(match self.sources.take() {
            None => fetched,
            Some(earlier) => earlier.into_iter().chain(fetched).collect::<BTreeMap<_, _>>().into_iter().collect(),
        });
        // These must be no older than the reading that they go with.
        (self.obstacles, self.pods) = (None, None);
        self.defaults.retain(|(freshness, _)| *freshness == Freshness::Live);
    }
}
