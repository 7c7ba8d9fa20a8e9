//! Takes notices in, and starts and stops the senders.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    destination::{Address, Destination},
    endpoint::{self, Endpoint, Http},
    format::Format,
    halts::Halts,
    note::Note,
    outbox::{Dropped, Outbox},
    pace::Pace,
    routes::{Route, Routes},
    sender::{Outlet, Sender, Shared},
};
use crate::{
    model::{report::Notice, workload::WorkloadId},
    observe::metrics::Metrics,
};

/// Half of a pod's usual grace period.
const LONGEST_FLUSH: Duration = Duration::from_secs(15);

/// The text of a namespace's `restamp.dev/notify`.
pub trait Choices: Fn(&str) -> Option<Arc<str>> + Send + Sync + 'static {}
impl<F: Fn(&str) -> Option<Arc<str>> + Send + Sync + 'static> Choices for F {}

pub struct Notifier {
    choice_of: Box<dyn Choices>,
    routes: Mutex<Routes>,
    halts: Mutex<Halts>,
    inlets: HashMap<Arc<str>, Inlet>,
    shared: Arc<Shared>,
}

struct Inlet {
    format: Format,
    arrived: Arc<Notify>,
}

/// They send until this is dropped.
pub struct Senders {
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
}

impl Notifier {
    pub fn start(
        destinations: Vec<Destination>,
        choice_of: impl Choices,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Self, Senders)> {
        Ok(Self::with_outlets(connect(destinations)?, choice_of, metrics))
    }

    pub(super) fn with_outlets(
        outlets: Vec<Outlet<impl Endpoint>>,
        choice_of: impl Choices,
        metrics: Arc<Metrics>,
    ) -> (Self, Senders) {
        let (outbox, unsettled) = (Mutex::<Outbox>::default(), AtomicUsize::new(0));
        let shared = Arc::new(Shared { outbox, stopping: CancellationToken::new(), metrics, unsettled });
        let (mut inlets, mut tasks) = (HashMap::new(), JoinSet::new());
        for outlet in outlets {
            let arrived = Arc::<Notify>::default();
            shared.outbox.lock().open(&outlet.name, outlet.format.limits());
            inlets.insert(outlet.name.clone(), Inlet { format: outlet.format, arrived: arrived.clone() });
            tasks.spawn(Sender { outlet, shared: shared.clone(), arrived }.run());
        }
        let routes = Routes::new(inlets.keys().cloned()).into();
        (
            Self { choice_of: Box::new(choice_of), routes, halts: Mutex::default(), inlets, shared: shared.clone() },
            Senders { tasks, shared },
        )
    }

    /// Never waits. Returns what the namespace should hear about its choice of destinations, if anything.
    #[must_use]
    pub fn send(&self, about: &WorkloadId, notice: &Notice) -> Option<Notice> {
        if !(notice.is_restart() || notice.is_hold() || notice.is_outcome()) {
            return None;
        }
        let (choice, now) = ((self.choice_of)(&about.namespace).unwrap_or_default(), Instant::now());
        let Route { destinations, is_mistaken, problem } = self.routes.lock().find(&about.namespace, &choice, now);
        if is_mistaken && destinations.is_empty() {
            self.shared.metrics.notifications("dropped", 1);
        }
        let note = Arc::new(Note::new(about, notice));
        for name in destinations.iter().filter(|name| self.halts.lock().is_news(name, notice, now)) {
            let Some(inlet) = self.inlets.get(name).filter(|inlet| inlet.format.wants(notice)) else { continue };
            self.shared.unsettled.fetch_add(1, Relaxed);
            let dropped = self.shared.outbox.lock().push(name, note.clone(), now);
            inlet.arrived.notify_one();
            for Dropped { destination, note } in dropped {
                let (namespace, workload) = (&*note.about.namespace, note.about.to_string());
                warn!(destination = &*destination, namespace, workload, "dropped a notification: too many are waiting");
                self.shared.settle("dropped", 1);
            }
        }
        problem.map(Notice::Misconfigured)
    }
}

impl Senders {
    /// Sends what waits, for as long as a shutdown can spare.
    pub async fn flush(mut self) {
        self.shared.stopping.cancel();
        let _ = timeout(LONGEST_FLUSH, async { while self.tasks.join_next().await.is_some() {} }).await;
        self.tasks.shutdown().await;
        let unsent = self.shared.unsettled.load(Relaxed);
        if unsent > 0 {
            warn!("stopped before {unsent} notifications were sent; the log has them all");
            self.shared.settle("dropped", unsent);
        }
    }
}

fn connect(destinations: Vec<Destination>) -> anyhow::Result<Vec<Outlet<Http>>> {
    // A client holds a copy of the root certificates, and a chat's limits go by its URL.
    let (mut clients, mut paces) = (HashMap::new(), HashMap::new());
    let connect = |Destination { name, address, format, proxy, prefix }| {
        let url = match (address.read().with_context(|| format!("cannot use the destination {name}")), &address) {
            // One team's Secret must not keep restamp from starting.
            (Err(error), Address::File(_)) => {
                warn!("{error:#}; its notifications fail until that is fixed");
                None
            }
            (url, _) => Some(url?),
        };
        let client = match clients.entry(proxy.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(endpoint::client(proxy.as_deref())?),
        };
        let fresh = || Arc::new(tokio::sync::Mutex::new(Pace::new(format.rate(), Instant::now())));
        let pace = paces.entry((url.clone().ok_or(name.clone()), format)).or_insert_with(fresh).clone();
        let endpoint = Http { client: client.clone(), address, url, format };
        Ok(Outlet { name: name.into(), format, prefix, pace, endpoint })
    };
    destinations.into_iter().map(connect).collect()
}
