//! Notices, as log lines at once and as Events and notifications in the background.

use std::{sync::Arc, time::Duration};

use futures::StreamExt as _;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{self, Instant},
};
use tracing::{info, warn};

use super::api::{Api, Resource};
use crate::{
    model::{
        annotation::MANAGER,
        json::Lenient,
        notice::{Notice, Severity},
        pacing::{backoff, whole_second},
        workload::{Workload, WorkloadId},
    },
    observe::{metrics::Metrics, notifications::Notifier},
};

const QUEUED: usize = 16_384;
/// How long an Event gives way to restarts.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(5);
const CONCURRENT: usize = 2;
const ATTEMPTS: u32 = 5;
const MESSAGE_CHARS: usize = 1024;

struct Event {
    about: WorkloadId,
    uid: String,
    notice: Notice,
    at: Timestamp,
    due: Instant,
}

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    deferred: watch::Sender<bool>,
    notifier: Option<Notifier>,
}

impl Events {
    /// The task ends once every handle is dropped and the queue is empty.
    pub fn start(api: Api, metrics: Arc<Metrics>, notifier: Option<Notifier>) -> (Self, tokio::task::JoinHandle<()>) {
        let (sender, mut queue) = mpsc::channel::<Event>(QUEUED);
        let (deferred, is_deferred) = watch::channel(false);
        let task = tokio::spawn(async move {
            let deliver = async |event: Event| {
                let _ = time::timeout_at(event.due, is_deferred.clone().wait_for(|deferred| !deferred)).await;
                create(&api, &metrics, event.to_json()).await;
            };
            futures::stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(CONCURRENT, deliver).await;
        });
        (Self { queue: sender, deferred, notifier }, task)
    }

    /// An Event costs the API server about as much as a restart, which is the more urgent.
    pub fn defer(&self, deferred: bool) {
        self.deferred.send_if_modified(|was| std::mem::replace(was, deferred) != deferred);
    }

    /// Logs the notice for the first of `members`, and gives each of them an Event.
    pub fn publish<'a>(&self, members: impl IntoIterator<Item = &'a Arc<Workload>>, notice: &Notice) {
        let mut members = members.into_iter().peekable();
        let Some(first) = members.peek() else { return };
        let (namespace, workload, Notice { reason, message, .. }) =
            (&*first.id.namespace, first.id.to_string(), notice);
        match notice.severity {
            Severity::Normal => info!(namespace, workload, reason, "{message}"),
            Severity::Warning => warn!(namespace, workload, reason, "{message}"),
        }
        if let Some(notifier) = &self.notifier {
            notifier.send(&first.id, notice);
        }
        for member in members {
            let (at, due) = (Timestamp::now(), Instant::now() + LONGEST_DEFERRAL);
            let event = Event { about: member.id.clone(), uid: member.uid.clone(), notice: notice.clone(), at, due };
            if self.queue.try_send(event).is_err() {
                warn!(namespace, workload, reason, "dropped this Event: {QUEUED} are waiting");
            }
        }
    }
}

impl Event {
    fn to_json(&self) -> Value {
        let (id, time) = (&self.about, whole_second(self.at));
        // The name is fixed here, so that a retry cannot make a second Event.
        let stem: String = id.name.chars().take(200).collect();
        let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), self.at.as_nanosecond());
        json!({
            "metadata": {"name": name, "namespace": id.namespace},
            "involvedObject": {
                "apiVersion": id.kind.api_version,
                "kind": id.kind.name,
                "namespace": id.namespace,
                "name": id.name,
                "uid": self.uid,
            },
            "type": if self.notice.severity == Severity::Warning { "Warning" } else { "Normal" },
            "reason": self.notice.reason,
            "message": self.notice.message.chars().take(MESSAGE_CHARS).collect::<String>(),
            "source": {"component": MANAGER},
            "reportingComponent": MANAGER,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        })
    }
}

async fn create(api: &Api, metrics: &Metrics, event: Value) {
    for attempt in 1..=ATTEMPTS {
        let Err(error) = api.create(Resource::EVENTS.within(event.text("metadata.namespace")), &event).await else {
            return;
        };
        match error.code() {
            Some(404 | 409) => return,
            None | Some(429 | 500..) if attempt < ATTEMPTS => {
                time::sleep(backoff(attempt, Duration::from_secs(5))).await;
            }
            _ => {
                metrics.failure(error.is_forbidden());
                return warn!("{error}");
            }
        }
    }
}
