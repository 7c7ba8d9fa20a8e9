//! Leader election: a Lease that changes hands only by compare-and-swap.
//!
//! The loop is restamp's own, because the crates that fit this version of kube take a Lease over with
//! no resource version as a precondition, so two replicas can both win.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::api::ObjectMeta;
use tokio::time::{self, Instant};
use tracing::{info, warn};

use crate::{
    cluster::client::{Api, Resource, Result},
    model::{policy::Pinnable, source::SourceKind},
    observe::metrics::Metrics,
};

const NAME: &str = "restamp";
/// The kinds of source that the holder pins. It is how the command line learns that, also while restamp is down.
const PINNED_KINDS: &str = "restamp.dev/pinned-kinds";

/// Others take the Lease over once they have seen it unchanged for this long.
const DURATION: Duration = Duration::from_secs(15);
/// The holder stops writing this long after it sent its last renewal, which is well before a takeover.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Who holds the Lease, if anybody is seen to renew it. The name alone proves nothing: an uninstall
/// removes the RBAC first, so the last holder cannot release it.
pub async fn holder(api: &Api, namespace: &str) -> Result<Option<String>> {
    let (mut first, deadline) = (None, Instant::now() + RENEW_DEADLINE);
    while Instant::now() < deadline {
        let lease: Lease = api.get(Resource::LEASES.object(namespace, NAME)).await?.unwrap_or_default();
        let Some(holder) = holder_of(&lease) else { break };
        if *first.get_or_insert_with(|| lease.spec.clone()) != lease.spec {
            return Ok(Some(holder.to_owned()));
        }
        time::sleep(RETRY / 4).await;
    }
    Ok(None)
}

/// Whether there is a Lease, and nobody holds it. It goes by the API server's clock, as `now` must.
pub async fn has_run_out(api: &Api, namespace: &str, now: Timestamp) -> Result<bool> {
    let Some(lease) = api.get::<Lease>(Resource::LEASES.object(namespace, NAME)).await? else { return Ok(false) };
    let written = lease.metadata.managed_fields.iter().flatten().filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
    let age = written.and_then(|written| Duration::try_from(now.duration_since(written)).ok());
    Ok(holder_of(&lease).is_none() || age > Some(DURATION))
}

/// What the last holder pinned. It is unknown if there is no Lease, or an earlier release has made it.
pub async fn pinnable(api: &Api, namespace: &str) -> Result<Pinnable> {
    let lease: Lease = api.get(Resource::LEASES.object(namespace, NAME)).await?.unwrap_or_default();
    let Some(kinds) = lease.metadata.annotations.unwrap_or_default().remove(PINNED_KINDS) else {
        return Ok(Pinnable::Unknown);
    };
    let has = |kind| kinds.split(',').any(|it| it.parse() == Ok(kind));
    Ok(Pinnable::Known { config_maps: has(SourceKind::ConfigMap), secrets: has(SourceKind::Secret) })
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub struct Election {
    api: Api,
    metrics: Arc<Metrics>,
    namespace: String,
    identity: String,
    pinnable: Pinnable,
    /// The object as last seen, and since when by our own clock. Others' clocks are not trusted.
    seen: Option<(Lease, Instant)>,
}

impl Election {
    pub fn new(api: Api, metrics: Arc<Metrics>, namespace: &str, identity: String, pinnable: Pinnable) -> Self {
        let (api, namespace) = (api.with_deadline(2 * RETRY), namespace.to_owned());
        Self { api, metrics, namespace, identity, pinnable, seen: None }
    }

    /// Waits for the Lease, and then runs `duties` until it is lost.
    pub async fn lead(&mut self, duties: impl Future<Output = ()>) {
        let mut renewed = loop {
            match self.attempt().await {
                Some(sent) => break sent,
                None => time::sleep(RETRY).await,
            }
        };
        info!(identity = self.identity, "acquired the Lease");
        let renewals = async {
            loop {
                let renew = async {
                    time::sleep(RETRY).await;
                    self.attempt().await
                };
                // The deadline is checked first, so a process that was frozen wakes up to having lost.
                let attempt = tokio::select! {
                    biased;
                    () = time::sleep_until(renewed + RENEW_DEADLINE) => return,
                    attempt = renew => attempt,
                };
                match attempt {
                    Some(sent) => renewed = sent,
                    None if self.holder().is_some_and(|holder| holder != self.identity) => return,
                    None => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = renewals => {}
            () = duties => {}
        }
        self.metrics.lost_lease();
        warn!(
            "lost the Lease and stopped writing; if no other replica has it, check the API server and RBAC for leases"
        );
    }

    /// Lets the next leader start at once.
    pub async fn release(&mut self) {
        // A renewal may have been cut off on its way, so our copy cannot be relied on.
        let path = Resource::LEASES.object(&self.namespace, NAME);
        let Ok(Some(mut lease)) = self.api.get(path).await else { return };
        if holder_of(&lease) == Some(&self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.api.replace(path, &lease).await {
                Ok(_) => info!("released the Lease"),
                Err(error) => warn!("{error}"),
            }
        }
    }

    fn holder(&self) -> Option<&str> {
        holder_of(&self.seen.as_ref()?.0)
    }

    /// Takes or renews the Lease, and returns when that request was sent.
    async fn attempt(&mut self) -> Option<Instant> {
        let sent = Instant::now();
        match self.claim().await {
            Ok(claimed) => claimed.then_some(sent),
            Err(error) => {
                if error.is_outdated() && error.code() != Some(404) {
                    self.seen = None;
                    let _ = self.look().await;
                } else {
                    self.seen.take_if(|_| error.is_not_found());
                    self.metrics.failure(error.is_forbidden());
                    warn!("{error}; nothing is restarted while no replica holds the Lease");
                }
                None
            }
        }
    }

    async fn look(&mut self) -> Result<()> {
        let lease = self.api.get(Resource::LEASES.object(&self.namespace, NAME)).await?;
        if self.seen.as_ref().map(|(seen, _)| seen) != lease.as_ref() {
            self.seen = lease.map(|lease| (lease, Instant::now()));
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<bool> {
        if self.holder() != Some(&self.identity) {
            self.look().await?;
        }
        let is_ours = self.holder() == Some(&self.identity);
        let is_fresh = self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < DURATION);
        if self.holder().is_some() && !is_ours && is_fresh {
            return Ok(false);
        }

        let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
        let mut lease = self.seen.as_ref().map_or(Lease { metadata, spec: None }, |(seen, _)| seen.clone());
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(now);
        let pinned = SourceKind::CORE.into_iter().filter(|kind| self.pinnable.includes(*kind));
        let pinned: Vec<_> = pinned.map(SourceKind::as_str).collect();
        lease.metadata.annotations.get_or_insert_default().insert(PINNED_KINDS.to_owned(), pinned.join(","));

        let leases = Resource::LEASES.within(Some(&self.namespace));
        let stored = match self.seen {
            Some(_) => self.api.replace(leases.named(NAME), &lease).await?,
            None => self.api.create(leases, &lease).await?,
        };
        self.seen = Some((stored, Instant::now()));
        Ok(true)
    }
}
