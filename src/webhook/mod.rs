//! The admission webhook: an AdmissionReview in, a JSON Patch out. It never denies, and it has no
//! side effects, so a dry run comes out exactly as the real write would.

mod load;
mod registration;
mod review;
pub mod server;
pub mod trust;

use std::{pin::pin, sync::Arc};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use tracing::warn;

use self::review::Request;
use crate::{
    cluster::{
        Cluster,
        cache::Freshness,
        client::{self, Path, revisions},
        own::OwnSecret,
    },
    model::{
        admission::{Admission, Occasion, Reply, Write, Writer},
        decision::Decision,
        digest::Key,
        group::Group,
        kind::ROLLOUT,
        policy::{Defaults, Policy},
        reading::{Fetched, Reading},
        workload::Workload,
    },
    observe::metrics::Outcome,
};

/// Bounds the reads that one annotation can ask for.
const MAX_REFERRERS: usize = 64;

pub struct Webhook {
    pub cluster: Arc<Cluster>,
    pub key: OwnSecret<Key>,
    pub defaults: Defaults,
    pub gitops_managers: Vec<String>,
}

impl Webhook {
    /// Stops reading when `give_up` says why.
    async fn admit(&self, request: &Request, give_up: impl Future<Output = String>) -> (Reply, Outcome) {
        let scope = &self.cluster.scope;
        let Some(kind) = request.kind(&scope.kinds) else {
            return (
                Reply::warning(format!("left {} alone: not a kind that restamp looks after", request.kind_name())),
                Outcome::Unreadable,
            );
        };
        let is_out = self.cluster.catalog().is_done() && !self.cluster.namespaces.in_scope(&request.namespace);
        if is_out || !scope.names(&request.namespace) || !request.is_write() {
            return (Reply::default(), Outcome::Untouched);
        }
        let writer = Writer::of(request.field_manager(), &self.gitops_managers);
        let write = Write { kind, namespace: &request.namespace, writer, object: &request.object, old: request.old() };
        let Some(mut admission) = Admission::begin(write, &scope.dialect) else {
            return (Reply::default(), Outcome::Untouched);
        };

        let stamped =
            if admission.occasion().is_none() { Ok(false) } else { self.stamp(&mut admission, give_up).await };
        if let Err(why) = &stamped {
            warn!(namespace = request.namespace, workload = %admission.workload().id, "left the stamp as it is: {why}");
            admission.warn(format!("left the stamp as it is, and will catch up: {why}"));
        }
        let reply = admission.finish();
        let outcome = match stamped {
            Err(_) => Outcome::Failed,
            Ok(true) => Outcome::Stamped,
            Ok(false) if reply.patch.is_empty() => Outcome::Untouched,
            Ok(false) => Outcome::Restored,
        };
        (reply, outcome)
    }

    async fn stamp(
        &self,
        admission: &mut Admission<'_>,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<bool> {
        let mut give_up = pin!(give_up);
        let Some((policy, reading, decision)) = unless(&mut give_up, self.decide(admission)).await? else {
            return Ok(false);
        };
        let is_stamped = admission.stamp(&policy, &decision, Timestamp::now());
        if let Some(template) = admission.new_template() {
            match unless(give_up, revisions::orphan(&self.cluster.api, &admission.workload().id, template)).await {
                Ok(Some(orphan)) => admission.take_over(orphan, &reading, &decision),
                Ok(None) => {}
                Err(why) => admission.warn(format!("could not look for orphaned pods, so any may be replaced: {why}")),
            }
        }
        Ok(is_stamped)
    }

    /// `None` if there is nothing to stamp.
    async fn decide(&self, admission: &mut Admission<'_>) -> anyhow::Result<Option<(Policy, Reading, Decision)>> {
        let namespace = &admission.workload().id.namespace;
        let catalog = self.cluster.catalog().within(namespace);
        catalog.wait_until(|catalog| catalog.is_done() || catalog.is_refused()).await;
        ensure!(catalog.is_done(), "restamp may not list this namespace's sources; grant that in RBAC");
        if !self.cluster.namespaces.in_scope(namespace) {
            return Ok(None);
        }
        let group = self.group(admission.workload()).await?;
        let Some(policy) = group.policy(&self.defaults) else {
            admission.unfollowed(&group);
            return Ok(None);
        };
        let key = self.key.wait().await;
        let reading = Reading::new(&group, &policy, &self.read(admission.occasion(), &group, &policy, &key).await?);
        let decision = Decision::new(&group, &policy, &reading, &key);
        Ok(decision
            .inspect_err(|newer| admission.warn(newer.to_string()))
            .ok()
            .map(|decision| (policy, reading, decision)))
    }

    /// With its referrers read live.
    async fn group(&self, holder: &Arc<Workload>) -> client::Result<Group> {
        let cluster = &self.cluster;
        let names = holder.marks.referrers().filter(|_| cluster.scope.kinds.contains(&&ROLLOUT));
        let ids: Vec<_> = names.map(|name| holder.id.sibling(&ROLLOUT, name)).take(MAX_REFERRERS).collect();
        let objects = futures::future::try_join_all(ids.iter().map(|id| cluster.api.get(Path::of(id)))).await?;
        let referrers = ids.iter().zip(objects).filter_map(|(id, object)| cluster.view(id, &object?));
        Ok(Group::new(holder.clone(), referrers.map(Arc::new)))
    }

    /// Live, but for the sources of a bump that the leader knows to be unchanged. A change to one of
    /// those that its watch has yet to bring is as one made a moment after the bump. That will not
    /// do for an approval, which is for exactly one hash, nor while a watch is known to be behind.
    async fn read(
        &self,
        occasion: Option<Occasion>,
        group: &Group,
        policy: &Policy,
        key: &Key,
    ) -> client::Result<Vec<Fetched>> {
        let (sources, namespace) = (&self.cluster.sources, &group.holder.id.namespace);
        let (mut wanted, mut fetched) = (sources.index().wanted(group, policy), Vec::new());
        if let Some(Occasion::Requested(Some(requested))) = occasion
            && !policy.approved.contains(&requested)
            && self.cluster.catalog().is_current()
            && let Some(watched) = sources.index().cached(namespace, &wanted)
            && let Ok(Decision { hash, changed, .. }) =
                Decision::new(group, policy, &Reading::new(group, policy, &watched), key)
            && hash == requested
        {
            fetched.extend(watched.into_iter().filter(|(source, _)| !changed.contains(source)));
            wanted.sources = changed;
        }
        fetched.extend(sources.read(namespace, &wanted, Freshness::Live).await?);
        Ok(fetched)
    }
}

/// The outcome of `work`, or the reason that `give_up` comes with first.
async fn unless<T>(
    give_up: impl Future<Output = String>,
    work: impl Future<Output = Result<T, impl Into<anyhow::Error>>>,
) -> anyhow::Result<T> {
    tokio::select! {
        result = work => result.map_err(Into::into),
        why = give_up => Err(anyhow!(why)),
    }
}
