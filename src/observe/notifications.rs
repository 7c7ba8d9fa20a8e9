//! Restarts and holds, sent to a chat or to any endpoint. The URL is a credential, and is never logged.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use reqwest::{Client, Proxy, Url, header::CONTENT_TYPE, redirect};
use serde_json::json;
use tokio::{sync::mpsc, time};
use tracing::warn;

use super::metrics::Metrics;
use crate::model::{notice::Notice, pacing::backoff, workload::WorkloadId};

const QUEUED: usize = 1024;
const ATTEMPTS: u32 = 6;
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
        let is_wanted = notice.is_restart() || (notice.is_hold() && self.format != Format::Reloader);
        if is_wanted && self.queue.try_send(self.body(about, notice)).is_err() {
            self.metrics.notification("dropped");
            warn!("dropped a notification: {QUEUED} are waiting");
        }
    }

    /// Each chat gets the text in a field where it reads no markup, so a key such as `_x_` stays as it is.
    fn body(&self, about: &WorkloadId, Notice { reason, message, .. }: &Notice) -> String {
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

async fn deliver(client: &Client, url: &Url, format: Format, body: String) -> Result<(), String> {
    let content_type = if format == Format::Text { "text/plain" } else { "application/json" };
    let mut why = String::new();
    for attempt in 1..=ATTEMPTS {
        let mut wait = backoff(attempt, LONGEST_RETRY);
        match client.post(url.clone()).header(CONTENT_TYPE, content_type).body(body.clone()).send().await {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => {
                why = format!("the endpoint answered {}", response.status());
                if !matches!(response.status().as_u16(), 408 | 429 | 500..) {
                    break;
                }
                let asked =
                    response.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
                wait = asked.map_or(wait, Duration::from_secs).min(LONGEST_RETRY);
            }
            // The error's own text, and its causes, may quote the URL.
            Err(error) => {
                why = format!(
                    "the endpoint {}",
                    if error.is_timeout() { "did not answer" } else { "could not be reached" }
                )
            }
        }
        time::sleep(if attempt < ATTEMPTS { wait } else { Duration::ZERO }).await;
    }
    Err(why)
}
