//! Driving one visit: answering its lookups, applying its effects, and publishing its reports.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tracing::{debug, warn};

use super::executor::Executor;
use crate::{
    cluster::{
        Cluster, Lag,
        client::{Error, Path, Resource, Result, obstacles, pods, revisions},
        own::{Events, OwnSecret},
        snapshots::Mode,
    },
    model::{
        decide::Freshness,
        delivery::{Effect, Via},
        group::Group,
        pin::PodPins,
        policy::Defaults,
        report::{Notice, Report, Revisions},
        schedule::{Fleet, Obstacles},
        source::{HashingKey, Pins, SourceKind},
        time::after,
        visit::{Context, Fact, Lookup, Memory, Next, Step, TargetLookup, View, Visit, WebhookMode},
        workload::{Pod, WorkloadId},
    },
    observe::metrics::Metrics,
};

/// How long to wait for the first list of a kind that is watched only once a Rollout refers to it.
const FIRST_LIST: Duration = Duration::from_secs(10);
/// How often to look whether a namespace that RBAC refused at first has been listed.
const LIST_POLL: SignedDuration = SignedDuration::from_secs(2);

pub struct Reconciler {
    pub cluster: Arc<Cluster>,
    pub executor: Box<dyn Executor>,
    pub events: Arc<Events>,
    pub metrics: Arc<Metrics>,
    pub key: OwnSecret<HashingKey>,
    pub defaults: Defaults,
    pub webhook: WebhookMode,
    pub warned_of_pods: Once,
    /// Whether ControllerRevisions and sources are in one etcd, once a visit has had to know.
    pub shares_etcd: OnceCell<bool>,
}

impl Reconciler {
    /// Returns when to come back, if no watch event would say so.
    pub(super) async fn reconcile(
        &self,
        id: &WorkloadId,
        memory: &mut Memory,
        fleet: &Mutex<Fleet>,
    ) -> Result<Option<Timestamp>> {
        if !self.cluster.all_watches().within(&id.namespace).is_done() {
            return Ok(Some(after(Timestamp::now(), LIST_POLL)));
        }
        let context = Context { defaults: &self.defaults, key: self.key.wait().await, webhook: self.webhook };
        let lag = self.cluster.lag(&id.namespace);
        let mut visit = Visit::new(self.view(id), context, memory);
        let (error, effect) = match self.drive(&mut visit, &lag, fleet).await {
            Ok(look_again) => return Ok(look_again),
            Err(failure) => failure,
        };
        if visit.abandon(&mut fleet.lock().cap, effect.as_deref().filter(|_| error.is_unanswered()))
            && !error.is_outdated()
        {
            self.metrics.reload(&id.namespace, false);
        }
        Err(error)
    }

    fn view(&self, id: &WorkloadId) -> View {
        let Cluster { namespaces, sources, .. } = &*self.cluster;
        let group = self.executor.group(id).filter(|_| namespaces.in_scope(&id.namespace));
        let view = View::of(id, group, &self.defaults, |group, policy| sources.index().subscribe(group, policy));
        if matches!(view, View::Followed { .. }) {
            self.metrics.follow(&id.namespace);
        } else {
            sources.index().unsubscribe(id);
        }
        view
    }

    /// An error comes with the effect that failed, if it was one.
    async fn drive(
        &self,
        visit: &mut Visit<'_>,
        lag: &Lag,
        fleet: &Mutex<Fleet>,
    ) -> std::result::Result<Option<Timestamp>, (Error, Option<Box<Effect>>)> {
        loop {
            let Step { reports, next } = visit.step(&mut fleet.lock(), Timestamp::now());
            reports.into_iter().for_each(|report| self.publish(report));
            match next {
                Next::LookUp(lookup) => visit.learn(self.look_up(lookup, lag).await.map_err(|error| (error, None))?),
                Next::Apply(effects) => {
                    for effect in effects {
                        visit.learn(self.apply(effect.clone()).await.map_err(|error| (error, Some(effect.into())))?);
                    }
                }
                Next::Done(look_again) => return Ok(look_again),
            }
        }
    }

    async fn look_up(&self, lookup: Lookup, lag: &Lag) -> Result<Fact> {
        let Cluster { api, namespaces, sources, .. } = &*self.cluster;
        Ok(match lookup {
            Lookup::Sources { namespace, sources: wanted, freshness } => {
                Fact::Sources(freshness, sources.read(&namespace, wanted, freshness).await?)
            }
            Lookup::Defaults { namespace, freshness } => {
                Fact::Defaults(freshness, namespaces.defaults(&namespace, freshness).await?)
            }
            Lookup::Subscribers { namespace, source } => {
                let subscribers = sources.index().subscribers(&namespace, &source);
                Fact::Subscribers(source, subscribers)
            }
            Lookup::Obstacles(group) => Fact::Obstacles(self.obstacles(&group, lag).await?),
            Lookup::Pods(group) => Fact::Pods(self.pods(&group).await?),
            Lookup::MayEvict(namespace) => Fact::MayEvict(self.executor.may_evict(namespace).await?),
            // Only a warning depends on it.
            Lookup::Revisions(group) => {
                Fact::Revisions(self.revisions(&group).await.inspect_err(|error| warn!("{error}")).unwrap_or_default())
            }
            Lookup::Trail(group) => Fact::Trail(revisions::trail(api, &group).await?),
            Lookup::MissedPins(group) => Fact::MissedPins(
                self.cluster.snapshot_users().is_some_and(|it| it.has_pod_that_missed_its_pins(&group)),
            ),
            Lookup::Ailing(group) => Fact::Ailing(self.cluster.snapshot_users().and_then(|it| it.ailing_pods(&group))),
            // Such an install makes no cluster-wide request.
            Lookup::UnreadyNodes(_) if !self.cluster.scope.is_cluster_wide() => Fact::UnreadyNodes([].into()),
            Lookup::UnreadyNodes(names) => Fact::UnreadyNodes(pods::unready_nodes(api, names).await?),
            Lookup::Forgeries(group) => Fact::Forgeries(sources.index().forgeries(&group)),
            Lookup::Served { namespace, pods } => Fact::Served(self.served(&namespace, pods).await?),
            Lookup::Target(id) => Fact::Target(self.target(&id).await?),
            Lookup::Referrers(ids) => Fact::Referrers(self.cluster.referrers(ids).await?),
            Lookup::Job(id) => Fact::JobExists(api.exists(Path::of(&id)).await?),
            Lookup::DryRun { member, marks } => Fact::DryRun(self.executor.try_out(member, *marks).await?),
            Lookup::ServerTime => Fact::ServerTime(api.server_time().await?),
            Lookup::Snapshots { namespace, pins } => {
                let key = self.key.wait().await;
                Fact::Snapshots(self.cluster.snapshots.take(&namespace, &pins, &key, Mode::DryRun).await?)
            }
        })
    }

    async fn pods(&self, group: &Group) -> Result<Option<Arc<[Pod]>>> {
        // An API server that has just started refuses everything until it has read the roles. Every install may read
        // its workloads, so only a refusal that follows this read shows that a right is missing.
        let selectors = pods::selectors(&self.cluster.api, group).await?;
        match pods::of(&self.cluster.api, group, &selectors).await {
            // An install may lack this right, and a restart must not wait for it.
            Err(error) if error.is_forbidden() => {
                let loss = "cannot see crashes, evicts no pod, and restarts even pods that already have the new config";
                self.warned_of_pods.call_once(|| warn!("{error}; until then, restamp {loss}"));
                Ok(None)
            }
            pods => Ok(pods?.map(Arc::from)),
        }
    }

    async fn served(&self, namespace: &str, pods: Vec<PodPins>) -> Result<Vec<Pins>> {
        let (key, mut served) = (self.key.wait().await, Vec::new());
        for pod in pods {
            let unavailable = Box::pin(self.cluster.snapshots.serve(namespace, &pod, &key, Mode::DryRun)).await?;
            served.extend(unavailable.is_empty().then_some(pod.pins));
        }
        Ok(served)
    }

    async fn revisions(&self, group: &Group) -> Result<Revisions> {
        let (Cluster { api, scope, .. }, namespace) = (&*self.cluster, Some(&*group.id().namespace));
        let revisions = revisions::of(api, group).await?;
        let ask = async || {
            let mut shares = true;
            for kind in SourceKind::CORE.into_iter().filter(|kind| scope.source_kinds.contains(kind)) {
                let revisions = Resource::new("apps/v1", "controllerrevisions").within(namespace);
                shares &= api.share_an_etcd(revisions, Resource::source(kind).within(namespace)).await?;
            }
            Ok::<_, Error>(shares)
        };
        let is_split = revisions.go_by_versions() && !*self.shares_etcd.get_or_try_init(ask).await?;
        Ok(if is_split { revisions.without_versions() } else { revisions })
    }

    async fn obstacles(&self, group: &Group, lag_of_view: &Lag) -> Result<Obstacles> {
        let (Cluster { api, namespaces, sources, .. }, holder) = (&*self.cluster, &group.holder.workload);
        let lag = self.cluster.lag(&holder.id.namespace).and(lag_of_view);
        let frozen = namespaces.frozen(&holder.id.namespace);
        let missing = sources.missing(group, if lag.sources { Freshness::Live } else { Freshness::Watched }).await?;
        let of_its_own = obstacles::of(api, group).await?;
        let is_view_outdated = self.cluster.has_unseen_settings(group, frozen.is_some(), &lag).await?;
        Ok(Obstacles { frozen, missing, is_view_outdated, ..of_its_own })
    }

    async fn target(&self, id: &WorkloadId) -> Result<TargetLookup> {
        if !self.cluster.scope.kinds.contains(&id.kind) {
            return Ok(TargetLookup::OutOfScope);
        }
        let watch = self.cluster.watch_kind(id.kind).within(&id.namespace);
        match tokio::time::timeout(FIRST_LIST, watch.wait()).await {
            Ok(()) => Ok(self.executor.group(id).map_or(TargetLookup::Missing, TargetLookup::Found)),
            Err(_) => Err(Error::new("list", Resource::workload(id.kind), "no answer yet; see restamp's log")),
        }
    }

    async fn apply(&self, effect: Effect) -> Result<Fact> {
        let moves_record = matches!(&effect, Effect::Mark { member, marks } if marks.record != member.marks.record);
        let fact = self.executor.apply(effect).await?;
        if let Fact::Marked(member) = &fact
            && moves_record
        {
            debug!(namespace = &*member.id().namespace, workload = %member.id(), "moved the record");
        }
        Ok(fact)
    }

    pub(super) fn publish(&self, Report { about, notice }: Report) {
        let restart = match &notice {
            Notice::Restarted { cause, via, .. } => Some((cause, via)),
            Notice::Strays { cause, .. } => Some((cause, &Via::Eviction)),
            _ => None,
        };
        if let Some(((cause, via), holder)) = restart.zip(about.first()) {
            self.metrics.restart(cause, via);
            self.metrics.reload(&holder.id().namespace, true);
        }
        self.events.publish(&Report { about, notice: self.executor.reword(notice) });
    }
}
