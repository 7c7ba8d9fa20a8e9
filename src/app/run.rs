//! `restamp run`: puts the parts together, and takes them down in order.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    flags::{KindFlags, ReloaderFlags, RunFlags, SystemNamespace},
    replica::Replica,
};
use crate::{
    cluster::{
        Cluster,
        cache::{Enqueue, watch::Watcher},
        client::{Api, Connection},
        own::{Election, Events, OwnSecret, random},
    },
    controller::{Controller, DryRun, Executor, Live, Queue, Reconciler},
    model::{policy::Pinnable, source::HashingKey, visit::WebhookMode},
    observe::{
        endpoints, logs,
        metrics::Metrics,
        notifications::{Notifier, Senders},
    },
    tasks::Tasks,
    webhook::{Server, Trust, Webhook},
};

const DRAIN: Duration = Duration::from_secs(5);

pub async fn run(mut flags: RunFlags, connection: &Connection, kind_flags: &KindFlags) -> anyhow::Result<()> {
    // A dry run leaves no trace but its reports, so it can stand beside a real restamp.
    flags.dry_run |= flags.reloader.only_notifies();
    flags.admission.webhook &= !flags.dry_run;
    flags.leader_elect &= !flags.dry_run;
    let RunFlags { system: SystemNamespace { name: system_namespace }, admission, restarts, .. } = &flags;
    let api = Api::connect(connection).await?;
    let health_listener = listen(flags.metrics_listen, "--metrics-listen")?;
    let admission_listener =
        admission.webhook.then(|| listen(admission.admission_listen, "--admission-listen")).transpose()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    logs::start(flags.log_format, flags.log_level);
    let mut scope = flags.scope.scope(kind_flags, &flags.pins);
    flags.reloader.narrow(&mut scope);
    flags.reloader.log_ignored();

    let metrics = Metrics::new(ReloaderFlags::counts_by_namespace()).naming_workloads(flags.per_workload_metrics);
    let (metrics, queue) = (Arc::new(metrics), Arc::new(Queue::default()));
    let tasks = Tasks::default();
    let watcher = Watcher { api: api.clone(), metrics: metrics.clone(), tasks: tasks.clone() };
    let enqueue: Enqueue = Arc::new({
        let queue = queue.clone();
        move |id| queue.push(id)
    });
    let pinnable = flags.pins.pinnable(admission.webhook, &scope);
    let key = if flags.dry_run {
        OwnSecret::in_memory(&watcher, HashingKey(random()?))
    } else {
        OwnSecret::watch(&watcher, system_namespace)
    };
    let admits_pods = pinnable != Pinnable::NOTHING;
    let trust = || Trust::start(&watcher, &admission.identity(system_namespace), &key, &scope, admits_pods);
    let trust = admission.webhook.then(trust).transpose()?;
    let replica = Arc::new(Replica {
        cluster: Cluster::watch(watcher, scope, system_namespace, &key, &enqueue).into(),
        key,
        metrics: metrics.clone(),
        trust,
        defaults: restarts.defaults(pinnable),
        stopping: CancellationToken::new(),
    });
    let Replica { cluster, key, defaults, .. } = &*replica;

    let (notifier, senders) = notifier(&replica, &flags)?;
    let (events, publisher) = Events::start(api.clone(), metrics.clone(), notifier);
    let events = Arc::new(events);

    let handle = axum_server::Handle::new();
    let mut servers = tokio::task::JoinSet::new();
    servers.spawn(endpoints::serve(health_listener, replica.clone()));
    if let Some((listener, trust)) = admission_listener.zip(replica.trust.as_ref()) {
        let gitops_managers = admission.gitops_managers.clone();
        let webhook =
            Webhook { cluster: cluster.clone(), key: key.clone(), defaults: defaults.clone(), gitops_managers };
        let server = Server::new(webhook, trust, &events, metrics.clone(), replica.stopping.clone());
        servers.spawn(server.serve(listener, handle.clone()));
    }

    let reconciler = reconciler(&replica, &flags, &queue, events);
    let controller = Controller {
        reconciler,
        queue,
        max_concurrent_rollouts: restarts.cap(),
        snapshot_grace: flags.pins.snapshot_grace,
    };
    let identity = identity()?;
    let mut election =
        flags.leader_elect.then(|| Election::new(api, metrics.clone(), system_namespace, identity, pinnable));
    info!(version = env!("CARGO_PKG_VERSION"), "restamp is starting");
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        () = replica.contend(election.as_mut(), &controller) => Ok(()),
        Some(ended) = servers.join_next() => return ended?.context("a server stopped"),
        task = tasks.any_ended() => Err(anyhow!("stopped, since {task} has ended; please report it")),
    };

    info!("restamp is stopping");
    replica.stopping.cancel();
    metrics.set_leader(false);
    drop(controller);
    let hand_over = async {
        if let Some(election) = &mut election {
            election.release().await;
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
    tokio::join!(hand_over, drain, senders.flush());
    outcome
}

fn notifier(replica: &Replica, flags: &RunFlags) -> anyhow::Result<(Notifier, Senders)> {
    let cluster = replica.cluster.clone();
    Notifier::start(
        flags.destinations()?,
        move |namespace: &str| cluster.namespaces.notify(namespace),
        replica.metrics.clone(),
    )
}

fn reconciler(replica: &Replica, flags: &RunFlags, queue: &Arc<Queue>, events: Arc<Events>) -> Reconciler {
    let (cluster, key) = (replica.cluster.clone(), replica.key.clone());
    let live = || Box::new(Live { cluster: cluster.clone(), key: key.clone() });
    let (executor, webhook): (Box<dyn Executor>, _) = match (flags.dry_run, flags.admission.webhook) {
        (true, _) => (Box::new(DryRun::new(cluster.clone(), queue.clone())), WebhookMode::Assumed),
        (false, true) => (live(), WebhookMode::On),
        (false, false) => (live(), WebhookMode::Off),
    };
    let (metrics, defaults) = (replica.metrics.clone(), replica.defaults.clone());
    Reconciler {
        cluster,
        executor,
        events,
        metrics,
        key,
        defaults,
        webhook,
        warned_of_pods: Once::new(),
        shares_etcd: tokio::sync::OnceCell::new(),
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

/// The Lease holder's name: the pod's, for people, and a random suffix. A restarted container must not
/// take itself for the holder.
fn identity() -> anyhow::Result<String> {
    let host =
        std::env::var("POD_NAME").or_else(|_| std::env::var("HOSTNAME")).unwrap_or_else(|_| "restamp".to_owned());
    Ok(format!("{host}_{}", hex::encode(random::<4>()?)))
}
