//! A notifier, and the chats behind it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    model::{
        delivery::Via,
        report::Notice,
        restart::{HeldFor, HeldRestart, HoldKind, Outcome},
        source::HashingKey,
        workload::{WorkloadId, kind::DEPLOYMENT},
    },
    observe::{
        metrics::Metrics,
        notifications::{
            Format, Notifier, Senders,
            endpoint::{Endpoint, Failure},
            pace::Pace,
            sender::Outlet,
        },
    },
};

pub const CHATS: [Format; 3] = [Format::Slack, Format::Teams, Format::Gchat];
const LATENCY: Duration = Duration::from_millis(20);

pub fn restarted(source: &str) -> Notice {
    let (cause, change) = (vec![source.parse().unwrap()], format!("{source} changed (key a)"));
    Notice::Restarted { cause, change, via: Via::Rollout }
}

pub fn completed(source: &str) -> Notice {
    Notice::Completed(vec![source.parse().unwrap()])
}

pub fn failed(source: &str, detail: &str) -> Notice {
    Notice::WentWrong(Outcome::Failed, format!("the restart for {source} has failed; {detail}"))
}

pub fn held(source: &str) -> Notice {
    Notice::Held(HeldRestart {
        stage: None,
        stage_of: None,
        method: None,
        hash: HashingKey([0; 32]).hash([]),
        hold: HoldKind::Window,
        since: jiff::Timestamp::UNIX_EPOCH,
        next_attempt: None,
        held_for: HeldFor::Change,
        change: format!("{source} changed"),
        reason: "it is outside the window".to_owned(),
    })
}

pub fn workload(namespace: &str, name: &str) -> WorkloadId {
    WorkloadId::new(&DEPLOYMENT, namespace, name)
}

/// Lets so many seconds pass, which takes no time.
pub async fn pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

#[derive(Clone, Debug)]
pub struct Message {
    /// In seconds since the world began.
    pub at: f64,
    pub body: Value,
    pub text: String,
}

impl Message {
    /// What it says of each workload, from the top: `("Restarted", "web")`.
    pub fn mentions(&self) -> Vec<(String, String)> {
        let (mut reason, mut mentions) = ("", Vec::new());
        for word in self.text.split([' ', '\n', ',']) {
            if word.starts_with("Restart") || word == "Held" {
                reason = word;
            } else if let Some(name) = word.strip_prefix("Deployment/") {
                mentions.push((reason.to_owned(), name.to_owned()));
            }
        }
        mentions
    }
}

type Fault = Box<dyn FnMut(f64) -> Option<Failure> + Send>;

#[derive(Default)]
struct Log {
    requests: Vec<f64>,
    bodies: Vec<(f64, String)>,
    fault: Option<Fault>,
    /// The most bytes that it takes, and its answer to more.
    limit: Option<(usize, StatusCode)>,
}

#[derive(Clone)]
pub struct Chat {
    format: Format,
    began: Instant,
    log: Arc<Mutex<Log>>,
}

impl Endpoint for Chat {
    async fn post(&mut self, body: &str) -> Result<(), Failure> {
        sleep(LATENCY).await;
        let (at, mut log) = (self.began.elapsed().as_secs_f64(), self.log.lock());
        log.requests.push(at);
        log.fault.as_mut().and_then(|fault| fault(at)).map_or(Ok(()), Err)?;
        if let Some((_, status)) = log.limit.filter(|(most, _)| body.len() > *most) {
            return Err(Failure::Refused { status, retry_after: None });
        }
        log.bodies.push((at, body.to_owned()));
        Ok(())
    }
}

impl Chat {
    /// `fault` gets the time of each request.
    pub fn fail(&self, fault: impl FnMut(f64) -> Option<Failure> + Send + 'static) {
        self.log.lock().fault = Some(Box::new(fault));
    }

    /// Has it answer a body of more than `bytes` with `status`.
    pub fn limit(&self, bytes: usize, status: u16) {
        self.log.lock().limit = Some((bytes, StatusCode::from_u16(status).unwrap()));
    }

    pub fn requests(&self) -> Vec<f64> {
        self.log.lock().requests.clone()
    }

    /// Panics if the real service would have refused or dropped any.
    pub fn messages(&self) -> Vec<Message> {
        let rates: &[(usize, f64)] = match self.format {
            Format::Slack => &[(1, 1.0)],
            Format::Gchat => &[(1, 1.0), (60, 60.0)],
            Format::Teams => &[(4, 1.0), (25, 300.0)],
            _ => &[],
        };
        let log = self.log.lock();
        for &(count, seconds) in rates {
            let crowd = log.requests.windows(count + 1).find(|times| times[count] - times[0] <= seconds);
            assert!(crowd.is_none(), "{:?} takes {count} in {seconds} s: {crowd:?}", self.format);
        }
        log.bodies.iter().map(|(at, body)| self.read(*at, body)).collect()
    }

    pub fn mentions(&self) -> Vec<(String, String)> {
        self.messages().iter().flat_map(Message::mentions).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.mentions().into_iter().map(|(_, name)| name).collect()
    }

    fn read(&self, at: f64, sent: &str) -> Message {
        let body = serde_json::from_str(sent).unwrap_or_else(|_| json!({"text": sent}));
        let parts = |list: &str, text: &str| -> Vec<&str> {
            let items = body.pointer(list).unwrap().as_array().unwrap();
            items.iter().map(|item| item.pointer(text).unwrap().as_str().unwrap()).collect()
        };
        let (parts, most_parts, most_chars, most_bytes) = match self.format {
            Format::Slack => {
                // The blocks have a limit of their own, far below that of `text`.
                assert!(body["blocks"].to_string().len() <= 16_000);
                (parts("/blocks", "/text/text"), 50, 3000, 40_000)
            }
            // A workflow accepts more, only to drop it.
            Format::Teams => (parts("/attachments/0/content/body", "/inlines/0/text"), usize::MAX, usize::MAX, 14_000),
            Format::Gchat => {
                assert_ne!(body["fallbackText"].as_str().unwrap(), "");
                (parts("/cardsV2/0/card/sections/0/widgets", "/textParagraph/text"), 100, usize::MAX, 32_000)
            }
            _ => (vec![body["text"].as_str().unwrap_or(sent)], 1, usize::MAX, usize::MAX),
        };
        assert!(sent.len() <= most_bytes && parts.len() <= most_parts, "{} bytes, {} parts", sent.len(), parts.len());
        assert!(parts.iter().all(|part| (1..=most_chars).contains(&part.chars().count())), "{parts:?}");
        Message { at, text: parts.join("\n").replace("<br>", "\n"), body }
    }
}

pub struct World {
    notifier: Notifier,
    senders: Option<Senders>,
    chats: HashMap<&'static str, Chat>,
    choices: Arc<Mutex<HashMap<String, Arc<str>>>>,
    metrics: Arc<Metrics>,
}

impl World {
    pub fn new(destinations: &[(&'static str, Format)]) -> Self {
        Self::with_prefix(destinations, None)
    }

    pub fn with_prefix(destinations: &[(&'static str, Format)], prefix: Option<&str>) -> Self {
        let began = Instant::now();
        let chats: HashMap<_, _> =
            destinations.iter().map(|&(name, format)| (name, Chat { format, began, log: Arc::default() })).collect();
        let outlets = chats.iter().map(|(name, chat)| Outlet {
            name: Arc::from(*name),
            format: chat.format,
            prefix: prefix.map(str::to_owned),
            pace: Arc::new(Pace::new(chat.format.rate(), began).into()),
            endpoint: chat.clone(),
        });
        let (choices, metrics) = (Arc::<Mutex<HashMap<String, _>>>::default(), Arc::new(Metrics::new(false)));
        let known = choices.clone();
        let choice_of = move |namespace: &str| known.lock().get(namespace).cloned();
        let (notifier, senders) = Notifier::with_outlets(outlets.collect(), choice_of, metrics.clone());
        Self { notifier, senders: Some(senders), chats, choices, metrics }
    }

    pub fn chat(&self, name: &str) -> &Chat {
        &self.chats[name]
    }

    pub fn choose(&self, namespace: &str, choice: &str) {
        self.choices.lock().insert(namespace.to_owned(), choice.into());
    }

    /// Returns what the namespace is told of its choice.
    pub fn send(&self, namespace: &str, name: &str, notice: &Notice) -> Option<String> {
        self.notifier.send(&workload(namespace, name), notice).map(|problem| problem.to_string())
    }

    /// The same notice about `NAMESPACE-0`, `NAMESPACE-1` and so on.
    pub fn fan_out(&self, namespace: &str, count: usize, notice: &Notice) {
        (0..count).for_each(|index| drop(self.send(namespace, &format!("{namespace}-{index}"), notice)));
    }

    /// Returns the seconds that it took.
    pub async fn stop(&mut self) -> f64 {
        let began = Instant::now();
        self.senders.take().unwrap().flush().await;
        began.elapsed().as_secs_f64()
    }

    /// The metric's `sent`, `failed` and `dropped`.
    pub fn counts(&self) -> [usize; 3] {
        let page = self.metrics.encode(std::iter::empty(), None);
        ["sent", "failed", "dropped"].map(|outcome| {
            let series = format!("restamp_notifications_total{{outcome=\"{outcome}\"}} ");
            page.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
        })
    }
}
