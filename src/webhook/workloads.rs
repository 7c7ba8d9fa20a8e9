//! The admission of a workload: the reads that the model asks for, within the time that there is.

use std::{pin::pin, sync::Arc};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use tracing::warn;

use super::review::Request;
use crate::{
    cluster::{
        Cluster,
        client::{Path, revisions},
        own::OwnSecret,
    },
    model::{
        decide::{Admission, Fetched, Freshness, Reply, Write, Writer},
        group::Group,
        policy::{Defaults, Policy},
        source::HashingKey,
    },
    observe::metrics::Outcome,
};

pub struct Webhook {
    pub cluster: Arc<Cluster>,
    pub key: OwnSecret<HashingKey>,
    pub defaults: Defaults,
    pub gitops_managers: Vec<String>,
}

impl Webhook {
    /// Stops reading when `give_up` says why.
    pub(super) async fn admit(&self, request: &Request, give_up: impl Future<Output = String>) -> (Reply, Outcome) {
        let scope = &self.cluster.scope;
        let Some(kind) = request.kind(&scope.kinds) else {
            return (
                Reply::warning(format!("left {} alone: not a kind that restamp looks after", request.kind_name())),
                Outcome::Unreadable,
            );
        };
        let is_out = self.cluster.source_watches().is_done() && !self.cluster.namespaces.in_scope(&request.namespace);
        if is_out || !scope.names(&request.namespace) || !request.is_write() {
            return (Reply::default(), Outcome::Untouched);
        }
        let writer = Writer::of(request.field_manager(), &self.gitops_managers);
        let write = Write { kind, namespace: &request.namespace, writer, object: &request.object, old: request.old() };
        let Some(mut admission) = Admission::begin(write, &scope.dialect) else {
            return (Reply::default(), Outcome::Untouched);
        };

        let stamped = self.decide(&mut admission, give_up).await;
        if let Err(why) = &stamped {
            warn!(namespace = request.namespace, workload = %admission.id(), "left the stamp as it is: {why}");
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

    /// Returns whether the stamp or the record moved.
    async fn decide(
        &self,
        admission: &mut Admission<'_>,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<bool> {
        let mut give_up = pin!(give_up);
        let is_stamped = self.read_and_stamp(admission, &mut give_up).await?;
        let Some(template) = admission.template_to_confirm() else { return Ok(is_stamped) };
        let dry_run = self.cluster.api.dry_run_patch(Path::of(admission.id()), vec![template]);
        let stored =
            unless(&mut give_up, dry_run).await.map_err(|why| anyhow!("cannot tell if the pods roll: {why}"))?;
        if admission.confirm(&stored) { Ok(is_stamped) } else { self.read_and_stamp(admission, give_up).await }
    }

    async fn read_and_stamp(
        &self,
        admission: &mut Admission<'_>,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<bool> {
        if !admission.may_stamp() {
            return Ok(false);
        }
        let mut give_up = pin!(give_up);
        let Some((group, policy, fetched, key)) = unless(&mut give_up, self.read(admission)).await? else {
            return Ok(false);
        };
        let is_stamped = admission.stamp(&group, &policy, &fetched, &key, Timestamp::now());
        if let Some(template) = admission.new_template() {
            match unless(give_up, revisions::orphan(&self.cluster.api, admission.id(), template)).await {
                Ok(Some(orphan)) => admission.adopt(orphan, &key),
                Ok(None) => {}
                Err(why) => admission.warn(format!("could not look for orphaned pods, so any may be replaced: {why}")),
            }
        }
        Ok(is_stamped)
    }

    /// All that a stamp is made from. `None` if there is nothing to stamp.
    async fn read(
        &self,
        admission: &mut Admission<'_>,
    ) -> anyhow::Result<Option<(Group, Policy, Vec<Fetched>, HashingKey)>> {
        let (sources, namespace) = (&self.cluster.sources, admission.id().namespace.clone());
        let source_watches = self.cluster.source_watches().within(&namespace);
        source_watches.wait_until(|source_watches| source_watches.is_done() || source_watches.is_refused()).await;
        ensure!(source_watches.is_done(), "restamp may not list this namespace's sources; grant that in RBAC");
        if !self.cluster.namespaces.in_scope(&namespace) {
            return Ok(None);
        }
        let referrers = self.cluster.referrers(admission.referrers()).await?;
        let Some((group, policy)) = admission.join(referrers, &self.defaults) else { return Ok(None) };
        let key = self.key.wait().await;

        let mut wanted = sources.index().wanted(&group, &policy);
        // The cache is no help while a watch is known to be behind.
        let cached = sources.index().cached(&namespace, &wanted).filter(|_| self.cluster.source_watches().is_current());
        let mut fetched = cached
            .map(|cached| admission.reusable(&group, &policy, cached, &key, Timestamp::now()))
            .unwrap_or_default();
        wanted.sources.retain(|source| !fetched.iter().any(|(reused, _)| reused == source));
        fetched.extend(sources.read(&namespace, wanted.sources, Freshness::Live).await?);
        Ok(Some((group, policy, fetched, key)))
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
