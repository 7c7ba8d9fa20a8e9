//! Restarts, their outcomes and holds, sent to a chat or to any endpoint. The URL is a credential, and is never logged.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use backon::Retryable as _;
use reqwest::{Client, Proxy, StatusCode, Url, header::CONTENT_TYPE, redirect};
use serde_json::json;
use tokio::sync::mpsc;
use tracing::warn;

use super::metrics::Metrics;
use crate::{
    model::{report::Notice, workload::WorkloadId},
    retry,
};

const QUEUED: usize = 1024;
const RETRIES: usize = 5;
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Slack,
    Teams,
    Gchat,
    Text,
    /// The constant body of Reloader's `--webhook-url`.
    #[value(skip)]
    Reloader,
}

pub struct Destination {
    pub url: String,
    pub format: Format,
    pub proxy: Option<String>,
    /// Goes before the text, to tell clusters apart.
    pub prefix: Option<String>,
}

#[derive(Clone)]
pub struct Notifier {
    queue: mpsc::Sender<String>,
    format: Format,
    prefix: Option<String>,
    metrics: Arc<Metrics>,
}

impl Notifier {
    pub fn start(
        Destination { url, format, proxy, prefix }: Destination,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the notification URL is not an http or https URL")?;
        // It fails only if a provider is installed already, and there is just this one.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut client = Client::builder().redirect(redirect::Policy::none()).timeout(DEADLINE);
        if let Some(proxy) = proxy {
            client = client.proxy(Proxy::all(proxy.trim()).ok().context("the notification proxy is not a URL")?);
        }
        let client = client.build().context("cannot set up a client for notifications")?;

        let (queue, mut bodies) = mpsc::channel(QUEUED);
        let counted = metrics.clone();
        tokio::spawn(async move {
            while let Some(body) = bodies.recv().await {
                let delivered = deliver(&client, &url, format, body).await;
                counted.notification(if delivered.is_ok() { "sent" } else { "failed" });
                delivered.unwrap_or_else(|why| warn!("gave up on a notification: {why}"));
            }
        });
        Ok(Self { queue, format, prefix, metrics })
    }

    /// Never waits.
    pub fn send(&self, about: &WorkloadId, notice: &Notice) {
        let is_wanted =
            notice.is_restart() || ((notice.is_hold() || notice.is_outcome()) && self.format != Format::Reloader);
        if is_wanted && self.queue.try_send(self.body(about, notice)).is_err() {
            self.metrics.notification("dropped");
            warn!("dropped a notification: {QUEUED} are waiting");
        }
    }

    /// Each chat gets the text in a field where it reads no markup, so a key such as `_x_` stays as it is.
    fn body(&self, about: &WorkloadId, notice: &Notice) -> String {
        let (reason, message) = (notice.reason(), notice.to_string());
        let prefix = self.prefix.as_ref().map(|prefix| format!("{prefix} : ")).unwrap_or_default();
        let text = format!("{prefix}{reason} {about} in {}: {message}", about.namespace);
        let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = match self.format {
            Format::Text => return text,
            Format::Reloader => json!({"webhook": "update successful"}),
            Format::Json => {
                json!({"reason": reason, "namespace": about.namespace, "kind": about.kind.name, "name": about.name, "message": message, "text": text})
            }
            Format::Slack => {
                let section =
                    json!({"type": "section", "text": {"type": "plain_text", "text": escaped, "emoji": false}});
                json!({"text": escaped, "mrkdwn": false, "blocks": [section]})
            }
            Format::Teams => {
                let block = json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]});
                let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": [block]});
                json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
            }
            Format::Gchat => {
                let card = json!({"sections": [{"widgets": [{"textParagraph": {"text": escaped}}]}]});
                json!({"cardsV2": [{"cardId": "restamp", "card": card}]})
            }
        };
        body.to_string()
    }
}

/// It keeps no error of reqwest's, since those quote the URL.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the endpoint answered {status}")]
    Refused { status: StatusCode, retry_after: Option<Duration> },
    #[error("the endpoint did not answer")]
    Timeout,
    #[error("the endpoint could not be reached")]
    Unreachable,
}

async fn deliver(client: &Client, url: &Url, format: Format, body: String) -> Result<(), Failure> {
    let content_type = if format == Format::Text { "text/plain" } else { "application/json" };
    let attempt = || async {
        let response = client.post(url.clone()).header(CONTENT_TYPE, content_type).body(body.clone()).send().await;
        let response =
            response.map_err(|error| if error.is_timeout() { Failure::Timeout } else { Failure::Unreachable })?;
        let seconds = response.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(Failure::Refused { status, retry_after: seconds.map(Duration::from_secs) }),
        }
    };
    let wait = |failure: &Failure, planned: Option<Duration>| match failure {
        Failure::Refused { status, .. } if !matches!(status.as_u16(), 408 | 429 | 500..) => None,
        Failure::Refused { retry_after: Some(asked), .. } => planned.and(Some(LONGEST_RETRY.min(*asked))),
        _ => planned,
    };
    attempt.retry(retry::backoff(LONGEST_RETRY).with_max_times(RETRIES)).adjust(wait).await
}
