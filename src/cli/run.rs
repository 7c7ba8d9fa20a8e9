//! `restamp run`: puts the parts together, and takes them down in order.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{arguments::SystemNamespace, options::Options, reloader::ReloaderFlags, vocabulary::Vocabulary};
use crate::{
    cluster::{
        Cluster, Touch,
        api::{Api, Connection},
        events::Events,
        kept::Kept,
        key::random,
        lease::Lease,
        watch::{Synced, Watcher},
    },
    controller::{Controller, queue::Queue, shadows::Shadows},
    model::{digest::Key, policy::Defaults, state::State},
    observe::{endpoints, logs, metrics::Metrics, notifications::Notifier},
    webhook::{Webhook, server::Server, trust::Trust},
};

const DRAIN: Duration = Duration::from_secs(5);

/// What every replica has, leader or not.
struct Replica {
    cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    key: Kept<Key>,
    /// `None` without the webhook.
    trust: Option<Trust>,
    defaults: Defaults,
    stopping: CancellationToken,
}

pub async fn run(mut options: Options, connection: &Connection, vocabulary: &Vocabulary) -> anyhow::Result<()> {
    // A dry run leaves no trace but its reports, so it can stand beside a real restamp.
    options.dry_run |= options.reloader.only_notifies();
    options.admission.webhook &= !options.dry_run;
    options.leader_elect &= !options.dry_run;
    let Options { system: SystemNamespace { name: system_namespace }, admission, restarts, reach, .. } = &options;
    let api = Api::connect(connection).await?;
    let health_listener = listen(options.metrics_listen, "--metrics-listen")?;
    let admission_listener =
        admission.webhook.then(|| listen(admission.admission_listen, "--admission-listen")).transpose()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    logs::start(options.log_format, options.log_level);
    let mut scope = reach.scope(vocabulary);
    options.reloader.narrow(&mut scope);
    options.reloader.log_the_needless();

    let (metrics, queue) = (Arc::new(Metrics::new(ReloaderFlags::counts_by_namespace())), Arc::new(Queue::default()));
    let watcher = Watcher { api: api.clone(), metrics: metrics.clone() };
    let touch: Touch = Arc::new({
        let queue = queue.clone();
        move |id| queue.push(id)
    });
    let trust =
        admission.webhook.then(|| Trust::start(&watcher, &admission.identity(system_namespace), &scope)).transpose()?;
    let replica = Arc::new(Replica {
        key: if options.dry_run {
            Kept::fixed(&watcher, Key(random()?))
        } else {
            Kept::watch(&watcher, system_namespace)
        },
        cluster: Cluster::watch(watcher, scope, system_namespace, &touch).into(),
        metrics: metrics.clone(),
        trust,
        defaults: restarts.defaults(),
        stopping: CancellationToken::new(),
    });
    let Replica { cluster, key, defaults, .. } = &*replica;

    let handle = axum_server::Handle::new();
    let mut servers = tokio::task::JoinSet::new();
    servers.spawn(endpoints::serve(health_listener, replica.clone()));
    if let Some((listener, trust)) = admission_listener.zip(replica.trust.as_ref()) {
        let tls = trust.serving.config(admission.client_ca_file.as_deref())?;
        let gitops_managers = admission.gitops_managers.clone();
        let webhook =
            Webhook { cluster: cluster.clone(), key: key.clone(), defaults: defaults.clone(), gitops_managers };
        let server = Server::new(webhook, metrics.clone(), replica.stopping.clone());
        servers.spawn(server.serve(listener, tls, handle.clone()));
    }

    let destination = options.notifications.destination().or_else(|| options.reloader.destination());
    let notifier = destination.map(|destination| Notifier::start(destination, metrics.clone())).transpose()?;
    let (events, publisher) = Events::start(api.clone(), metrics.clone(), notifier);
    let controller = Controller {
        cluster: cluster.clone(),
        queue,
        key: key.clone(),
        events,
        metrics: metrics.clone(),
        defaults: defaults.clone(),
        max_concurrent_rollouts: restarts.cap(),
        has_webhook: admission.webhook,
        shadows: options.dry_run.then(Shadows::default),
    };
    let identity = identity()?;
    let mut lease = options.leader_elect.then(|| Lease::new(api, metrics.clone(), system_namespace, identity));
    info!(version = env!("CARGO_PKG_VERSION"), "restamp is starting");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = replica.contend(lease.as_mut(), &controller) => {}
        Some(ended) = servers.join_next() => ended?.context("a server stopped")?,
    }

    info!("restamp is stopping");
    replica.stopping.cancel();
    metrics.set_leader(false);
    drop(controller);
    let hand_over = async {
        if let Some(lease) = &mut lease {
            lease.release().await;
        }
        if tokio::time::timeout(DRAIN, publisher).await.is_err() {
            warn!("stopped before every Event was sent; the log has them all");
        }
    };
    let drain = async {
        if admission.webhook {
            tokio::time::sleep(admission.shutdown_delay.unsigned_abs()).await;
            handle.graceful_shutdown(Some(DRAIN));
            servers.join_next().await;
        }
    };
    tokio::join!(hand_over, drain);
    Ok(())
}

impl Replica {
    /// Leads whenever it has the Lease or, with none, always.
    async fn contend(&self, mut lease: Option<&mut Lease>, controller: &Controller) {
        // A replica that cannot see the cluster must not keep the Lease from one that can.
        self.cluster.everything().wait_until(Synced::is_usable).await;
        loop {
            match &mut lease {
                Some(lease) => lease.lead(Box::pin(self.lead(controller))).await,
                None => self.lead(controller).await,
            }
            self.metrics.set_leader(false);
        }
    }

    /// Everything that writes. It runs until it is dropped.
    async fn lead(&self, controller: &Controller) {
        self.metrics.set_leader(true);
        if controller.shadows.is_some() {
            return controller.run().await;
        }
        let trust = futures::future::OptionFuture::from(self.trust.as_ref().map(Trust::keep));
        tokio::join!(self.key.keep(|| random().map(Key), |_| Ok(None)), trust, controller.run());
    }
}

impl endpoints::Observed for Replica {
    fn metrics(&self) -> String {
        let groups = self
            .cluster
            .workloads
            .groups()
            .filter(|group| self.cluster.namespaces.in_scope(&group.holder.id.namespace));
        let states = groups
            .filter(|group| group.policy(&self.defaults).is_some())
            .map(|group| State::of(&group, Timestamp::now()));
        self.metrics.encode(states, self.trust.as_ref().and_then(|trust| trust.serving.expires()))
    }

    fn readiness(&self) -> Result<(), &'static str> {
        if self.stopping.is_cancelled() {
            Err("stopping")
        } else if !self.cluster.everything().is_usable() {
            Err("listing workloads and sources")
        } else if self.key.get().is_none() {
            Err("waiting for the leader to make the key")
        } else {
            self.trust.as_ref().map_or(Ok(()), |trust| trust.readiness(Timestamp::now()))
        }
    }
}

fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).or_else(|error| match address.ip() {
        // Every address was asked for, on a host with no IPv6.
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())),
        _ => Err(error),
    });
    let listener = listener.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The pod's name, for people, and something random, for a container that is restarted in it.
fn identity() -> anyhow::Result<String> {
    let host =
        std::env::var("POD_NAME").or_else(|_| std::env::var("HOSTNAME")).unwrap_or_else(|_| "restamp".to_owned());
    Ok(format!("{host}_{}", hex::encode(random::<4>()?)))
}
