//! The admission of a workload: the reads that the model asks for, within the time that there is.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use tokio::time;
use tracing::warn;

use super::{fights::Fights, review::Request};
use crate::{
    cluster::{
        Cluster,
        client::{self, Path, revisions},
        own::OwnSecret,
        snapshots::{Mode, Unavailable},
    },
    model::{
        decide::{Admission, Aftermath, Fetched, Freshness, Reply, Reuse, Write, Writer},
        group::{Group, MAX_REFERRERS, Member},
        pin::Taken,
        policy::{Defaults, NamespaceDefaults, Pinnable, Policy},
        source::{HashingKey, Pins},
    },
    observe::metrics::Outcome,
};

pub(super) const BRIEFLY: Duration = Duration::from_millis(500);

pub struct Webhook {
    pub cluster: Arc<Cluster>,
    pub key: OwnSecret<HashingKey>,
    pub defaults: Defaults,
    pub gitops_managers: Vec<String>,
}

impl Webhook {
    /// Stops reading when `give_up` says why.
    pub(super) async fn admit(
        &self,
        request: &Request,
        fights: &Fights,
        give_up: impl Future<Output = String>,
    ) -> (Reply, Outcome) {
        let scope = &self.cluster.scope;
        let Some(kind) = request.kind(&scope.kinds) else {
            return (
                Reply::warning(format!("left {} alone: not a kind that restamp manages", request.kind_name())),
                Outcome::Unreadable,
            );
        };
        if !self.looks_after(request) {
            return (Reply::default(), Outcome::Untouched);
        }
        let (writer, namespace) = (Writer::of(request.field_manager(), &self.gitops_managers), &*request.namespace);
        let (mut give_up, cached) = (pin!(give_up), self.cluster.workloads.defaults(namespace));
        let write = Write { kind, namespace, defaults: &cached, writer, object: &request.object, old: request.old() };
        let Some(mut admission) = Admission::begin(write, &scope.dialect) else {
            return (Reply::default(), Outcome::Untouched);
        };

        let live = self.namespace_defaults(write, &admission, &mut give_up).await;
        let stamped = match &live {
            Ok(defaults) => {
                let again =
                    (*defaults != cached).then(|| Admission::begin(Write { defaults, ..write }, &scope.dialect));
                admission = again.flatten().unwrap_or(admission);
                self.decide(&mut admission, request.mode(), &mut give_up).await
            }
            Err(why) => {
                admission.keep_record();
                Err(anyhow!("{why}"))
            }
        };
        if let Err(why) = &stamped {
            warn!(namespace = request.namespace, workload = %admission.id(), "left the config hash as it is: {why}");
            admission.warn(format!("{}: {why}", admission.advice_on_failure()));
        }
        match admission.aftermath().filter(|_| request.mode() == Mode::Create) {
            Some(Aftermath::Reset(workload)) => fights.note_reset(workload),
            Some(Aftermath::UnrecordedRelease) if stamped.is_ok() => {
                let _ = time::timeout(Duration::from_secs(1), give_up).await;
            }
            _ => {}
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

    pub(super) fn looks_after(&self, request: &Request) -> bool {
        let is_out = self.cluster.source_watches().is_done() && !self.cluster.namespaces.in_scope(&request.namespace);
        !is_out && self.cluster.scope.names(&request.namespace) && request.is_write()
    }

    /// They are read live where the cache may be behind. One apply often brings a Namespace and a new workload,
    /// or moves a setting from a workload to its Namespace.
    async fn namespace_defaults(
        &self,
        write: Write<'_>,
        admission: &Admission<'_>,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<NamespaceDefaults> {
        let watches = self.cluster.source_watches();
        let is_watched = self.cluster.scope.is_cluster_wide() && watches.is_done();
        // Before a write of its own, the controller has asked already.
        let is_behind = !watches.is_current() && write.writer != Writer::Restamp;
        let read = Box::pin(self.cluster.namespaces.defaults(write.namespace, Freshness::Live));
        if admission.drops_record() || (admission.may_stamp() && !is_watched) {
            unless(give_up, read).await
        } else if (write.old.is_none() || is_behind) && (admission.may_stamp() || !write.kind.is_batch()) {
            // The cache is seldom wrong, so this must leave time for the sources.
            let live = unless(give_up, async { anyhow::Ok(time::timeout(BRIEFLY, read).await) }).await?;
            Ok(live.ok().and_then(Result::ok).unwrap_or_else(|| write.defaults.clone()))
        } else {
            Ok(write.defaults.clone())
        }
    }

    /// Returns whether the stamp or the record moved.
    async fn decide(
        &self,
        admission: &mut Admission<'_>,
        mode: Mode,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<bool> {
        let mut give_up = pin!(give_up);
        unless(&mut give_up, self.prepare_workload_ref(admission, mode)).await?;
        unless(&mut give_up, self.weigh_pins(admission, mode)).await?;
        let mut is_stamped = self.read_and_stamp(admission, mode, &mut give_up).await?;
        if admission.reconsider() {
            is_stamped = self.read_and_stamp(admission, mode, &mut give_up).await?;
        }
        let Some(template) = admission.template_to_confirm() else { return Ok(is_stamped) };
        let dry_run = self.cluster.api.dry_run_patch(Path::of(admission.id()), vec![template]);
        let stored = unless(&mut give_up, dry_run)
            .await
            .map_err(|why| anyhow!("cannot tell whether this write restarts the pods: {why}"))?;
        if admission.confirm(&stored) { Ok(is_stamped) } else { self.read_and_stamp(admission, mode, give_up).await }
    }

    /// The pins of a copy or of an undo stand only if their snapshots can be had.
    async fn weigh_pins(&self, admission: &mut Admission<'_>, mode: Mode) -> anyhow::Result<()> {
        let (pinnable, namespace) = (self.defaults.pinnable, admission.id().namespace.clone());
        let restore = async |pins: Pins| {
            let pins = pins.filter(|source| pinnable.includes(source.kind));
            self.cluster.snapshots.restore(&namespace, &pins, &self.key.wait().await, mode).await
        };
        if let Some(pins) = admission.copied_pins().filter(|_| pinnable != Pinnable::NOTHING) {
            // A restore that has yet to bring the source of a copy may bring the snapshot too.
            let lost = restore(pins).await?.into_iter().filter(|(_, why)| !matches!(why, Unavailable::NoSource));
            admission.start_afresh(&lost.map(|(source, _)| source).collect::<Vec<_>>());
        } else if let Some((template, stored)) = admission.template_to_look_for() {
            let group = admission.group(self.cluster.referrers(admission.referrers()).await?);
            let mut pins = admission.find_usual_undo(&group, &self.key.wait().await);
            if pins.is_none() {
                let revisions = revisions::like(&self.cluster.api, &group, template, stored).await?;
                pins = admission.find_undo(&group, &revisions);
            }
            let is_possible = |pins: &Pins| pins.is_empty() || pinnable != Pinnable::NOTHING;
            if let Some(pins) = pins.filter(is_possible) {
                admission.honour(&restore(pins).await?.into_iter().map(|(source, _)| source).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    async fn read_and_stamp(
        &self,
        admission: &mut Admission<'_>,
        mode: Mode,
        give_up: impl Future<Output = String>,
    ) -> anyhow::Result<bool> {
        if !admission.may_stamp() {
            return Ok(false);
        }
        let mut give_up = pin!(give_up);
        let Some((group, policy, fetched, key)) = unless(&mut give_up, self.read(admission, mode)).await? else {
            return Ok(false);
        };
        let is_stamped = admission.stamp(&group, &policy, &fetched, &key, Timestamp::now());
        if let Some(template) = admission.new_template() {
            match unless(give_up, revisions::orphan(&self.cluster.api, admission.id(), template)).await {
                Ok(Some(orphan)) => admission.adopt(orphan, &key, Timestamp::now()),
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
        mode: Mode,
    ) -> anyhow::Result<Option<(Group, Policy, Vec<Fetched>, HashingKey)>> {
        let namespace = admission.id().namespace.clone();
        let source_watches = self.cluster.source_watches().within(&namespace);
        source_watches.wait_until(|source_watches| source_watches.is_done() || source_watches.is_refused()).await;
        ensure!(
            source_watches.is_done(),
            "restamp is not allowed to list this namespace's ConfigMaps or Secrets; grant that in RBAC"
        );
        if !self.cluster.namespaces.in_scope(&namespace) {
            return Ok(None);
        }
        // A Rollout that has opted out is not in its target's list.
        let cached = self.cluster.workloads.referrers(admission.id());
        let ids: BTreeSet<_> = admission.referrers().into_iter().chain(cached).collect();
        let referrers = self.cluster.referrers(ids.into_iter().take(MAX_REFERRERS).collect()).await?;
        self.read_for(admission, referrers, mode).await
    }

    pub(super) async fn read_for(
        &self,
        admission: &mut Admission<'_>,
        referrers: Vec<Arc<Member>>,
        mode: Mode,
    ) -> anyhow::Result<Option<(Group, Policy, Vec<Fetched>, HashingKey)>> {
        let mut group = admission.group(referrers).among_neighbours(|id| self.cluster.workloads.member(id));
        let Some(policy) = admission.join(&group, &self.defaults) else { return Ok(None) };
        if !admission.is_undo() && group.may_have_forgotten(&policy.pins) {
            group = group.recalling(&policy.pins, &revisions::trail(&self.cluster.api, &group).await?);
        }
        let key = self.key.wait().await;
        let Taken { fetched, refused } = self.fetch(admission, &group, &policy, &key, mode).await?;
        Ok(Some((group, policy.without_pins(&refused), fetched, key)))
    }

    /// Every wanted source, each read once at most, and the snapshots that a stamp would name.
    async fn fetch(
        &self,
        admission: &Admission<'_>,
        group: &Group,
        policy: &Policy,
        key: &HashingKey,
        mode: Mode,
    ) -> client::Result<Taken> {
        let (Cluster { sources, snapshots, .. }, namespace) = (&*self.cluster, &group.id().namespace);
        let mut wanted = sources.index().wanted(group, policy);
        // The cache is no help while a watch is known to be behind.
        let cached =
            self.cluster.source_watches().is_current().then(|| sources.index().cached(namespace, &wanted)).flatten();
        let Reuse { fetched, to_take: expected } =
            cached.map(|cached| admission.reuse(group, policy, cached, key, Timestamp::now())).unwrap_or_default();
        let mut taken = Taken { fetched, refused: Vec::new() };
        taken.add(snapshots.take(namespace, &expected, key, mode).await?);

        wanted.sources.retain(|source| !taken.fetched.iter().any(|(known, _)| known == source));
        taken.fetched.extend(sources.read(namespace, wanted.sources, Freshness::Live).await?);
        let pins = admission.snapshots_to_take(group, policy, &taken.fetched, key, Timestamp::now());
        taken.refused.retain(|unpinned| pins.has(&unpinned.source));
        let unexpected = pins.clone().filter(|source| pins.get(source) != expected.get(source));
        taken.add(snapshots.take(namespace, &unexpected, key, mode).await?);
        Ok(taken)
    }
}

/// The outcome of `work`, or the reason that `give_up` comes with first.
pub(super) async fn unless<T>(
    give_up: impl Future<Output = String>,
    work: impl Future<Output = Result<T, impl Into<anyhow::Error>>>,
) -> anyhow::Result<T> {
    tokio::select! {
        // Work that takes no waiting is done, however little time there is.
        biased;
        result = work => result.map_err(Into::into),
        why = give_up => Err(anyhow!(why)),
    }
}
