//! Notices, as log lines at once and as Events and notifications in the background.

use std::{sync::Arc, time::Duration};

use backon::Retryable as _;
use futures::StreamExt as _;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{self, Instant},
};
use tracing::{info, warn};

use crate::{
    cluster::client::{Api, Error, Resource},
    model::{
        annotation::MANAGER,
        report::{Notice, Report, Severity, SnapshotTrouble},
        time::whole_second,
        workload::WorkloadId,
    },
    observe::{metrics::Metrics, notifications::Notifier},
    retry,
};

const QUEUED: usize = 16_384;
const DEFERRAL: Duration = Duration::from_millis(250);
/// How long an Event gives way to restarts in all.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(30);
const CONCURRENT: usize = 2;
const RETRIES: usize = 4;
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const MESSAGE_CHARS: usize = 1024;

/// Thousands wait during a fan-out, and a notice's words take less room than the notice.
struct Queued {
    about: WorkloadId,
    uid: Box<str>,
    /// It ends the Event's name, so that a retry cannot make a second Event.
    suffix: Box<str>,
    severity: Severity,
    reason: &'static str,
    message: Box<str>,
    at: Timestamp,
    due: Instant,
}

pub struct Events {
    queue: mpsc::Sender<Queued>,
    deferred_until: Arc<Mutex<Instant>>,
    notifier: Notifier,
}

impl Events {
    /// The task ends once this is dropped and the queue is empty.
    pub fn start(api: Api, metrics: Arc<Metrics>, notifier: Notifier) -> (Self, tokio::task::JoinHandle<()>) {
        let (sender, mut queue) = mpsc::channel::<Queued>(QUEUED);
        let events = Self { queue: sender, deferred_until: Mutex::new(Instant::now()).into(), notifier };
        let deferred_until = events.deferred_until.clone();
        let task = tokio::spawn(async move {
            let deliver = async |event: Queued| {
                let turn = || event.due.min(*deferred_until.lock());
                while Instant::now() < turn() {
                    time::sleep_until(turn()).await;
                }
                create(&api, &metrics, &event.to_event()).await;
            };
            futures::stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(CONCURRENT, deliver).await;
        });
        (events, task)
    }

    /// Makes Events wait a moment, for a fan-out. One costs the API server about as much as a restart, and the restart
    /// is more urgent.
    pub fn defer(&self) {
        *self.deferred_until.lock() = Instant::now() + DEFERRAL;
    }

    pub fn publish(&self, Report { about, notice }: &Report) {
        let Some(first) = about.first() else { return };
        log(first.id(), notice);
        if let Some(problem) = self.notifier.send(first.id(), notice) {
            self.publish(&Report::on_member(first, problem));
        }
        about.iter().for_each(|member| self.enqueue(member.id(), &member.workload.uid, notice));
    }

    /// For a workload that restamp does not watch. It gets no notification.
    pub fn publish_by_name(&self, id: &WorkloadId, uid: &str, notice: &Notice) {
        log(id, notice);
        self.enqueue(id, uid, notice);
    }

    fn enqueue(&self, id: &WorkloadId, uid: &str, notice: &Notice) {
        if self.queue.try_send(Queued::new(id, uid, notice)).is_err() {
            let (namespace, workload, reason) = (&*id.namespace, id.to_string(), notice.reason());
            warn!(namespace, workload, reason, "dropped this Event: {QUEUED} are waiting");
        }
    }
}

fn log(id: &WorkloadId, notice: &Notice) {
    let (namespace, workload, reason) = (&*id.namespace, id.to_string(), notice.reason());
    match notice.severity() {
        Severity::Normal => info!(namespace, workload, reason, "{notice}"),
        Severity::Warning => warn!(namespace, workload, reason, "{notice}"),
    }
}

impl Queued {
    fn new(id: &WorkloadId, uid: &str, notice: &Notice) -> Self {
        let at = Timestamp::now();
        let suffix = match notice {
            // Each replica counts for itself, and one Event is enough.
            Notice::OwnerFights => uid.to_owned(),
            // So does each leader.
            Notice::Snapshot(SnapshotTrouble::OutOfScope { .. }) => format!("out-of-scope.{uid}"),
            _ => format!("{:x}", at.as_nanosecond()),
        };
        Self {
            about: id.clone(),
            uid: uid.into(),
            suffix: suffix.into(),
            severity: notice.severity(),
            reason: notice.reason(),
            message: notice.to_string().chars().take(MESSAGE_CHARS).collect(),
            at,
            due: Instant::now() + LONGEST_DEFERRAL,
        }
    }

    fn to_event(&self) -> Event {
        let text = |text: &str| Some(text.to_owned());
        let (id, time) = (&self.about, Some(Time(whole_second(self.at))));
        let stem: String = id.name.chars().take(200).collect();
        let name = format!("{}.{}", stem.trim_end_matches(['.', '-']), self.suffix);
        Event {
            metadata: ObjectMeta { name: Some(name), namespace: text(&id.namespace), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: text(id.kind.api_version),
                kind: text(id.kind.name),
                namespace: text(&id.namespace),
                name: text(&id.name),
                uid: text(&self.uid),
                ..ObjectReference::default()
            },
            type_: text(if self.severity == Severity::Warning { "Warning" } else { "Normal" }),
            reason: text(self.reason),
            message: text(&self.message),
            source: Some(EventSource { component: text(MANAGER), host: None }),
            reporting_component: text(MANAGER),
            first_timestamp: time.clone(),
            last_timestamp: time,
            count: Some(1),
            ..Event::default()
        }
    }
}

async fn create(api: &Api, metrics: &Metrics, event: &Event) {
    let attempt = || api.create(Resource::EVENTS.within(event.metadata.namespace.as_deref()), event);
    let attempts = attempt.retry(retry::backoff(LONGEST_RETRY).with_max_times(RETRIES));
    let Err(error) = attempts.when(Error::is_passing).await else { return };
    // The namespace is gone, or an earlier attempt got through.
    if !matches!(error.code(), Some(404 | 409)) {
        metrics.failure(error.is_forbidden());
        warn!("{error}");
    }
}
