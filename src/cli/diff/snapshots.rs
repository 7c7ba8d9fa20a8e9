//! What pods run of a source, which only a snapshot can tell.

use std::collections::BTreeMap;

use serde_json::Value;

use super::unified;
use crate::{
    cli::survey::{Followed, Subject},
    cluster::client::{Api, Resource},
    model::{
        annotation::PIN,
        report::Finding,
        source::{KeySet, Pin, SourceRef},
    },
};

/// A snapshot and its source. `None` is a source that did not exist, or does not.
pub struct Contents {
    snapshot: Option<Value>,
    today: Option<Value>,
}

impl Contents {
    /// `None` if the snapshot is gone.
    pub async fn read(api: &Api, namespace: &str, source: &SourceRef, pin: Pin) -> anyhow::Result<Option<Self>> {
        let read = async |source: &SourceRef| {
            api.get::<Value>(Resource::source(source.kind).object(namespace, source.name())).await
        };
        let (snapshot, today) =
            (if pin == Pin::Absent { None } else { read(&pin.target(source)).await? }, read(source).await?);
        Ok((snapshot.is_some() || pin == Pin::Absent).then_some(Self { snapshot, today }))
    }

    /// `whose` says where the snapshot is in use.
    pub fn diff(&self, source: &SourceRef, keys: &KeySet, whose: &str) -> Vec<String> {
        unified::of(source, keys, (self.snapshot.as_ref(), whose), (self.today.as_ref(), "today"))
    }
}

/// The pins of `source` that are in use, each with its pods. During a canary there are two.
pub fn running<'a>(subject: &'a Subject, followed: &Followed, source: &SourceRef) -> BTreeMap<Pin, Vec<&'a str>> {
    let mut running = BTreeMap::<_, Vec<_>>::new();
    for pod in subject.pods.iter().flatten().filter(|pod| !pod.is_terminating()) {
        pod.snapshot_of(source).into_iter().for_each(|pin| running.entry(pin).or_default().push(pod.name.as_str()));
    }
    if running.is_empty() {
        running.extend(followed.policy.pins.get(source).map(|pin| (pin, Vec::new())));
    }
    running
}

pub fn remark_on_unpinned(Followed { standing, .. }: &Followed, source: &SourceRef) -> Option<String> {
    let verb = if standing.finding(source)? == Finding::Changed { "has changed" } else { "may have changed" };
    Some(format!("{source} {verb}, but its old data is kept only with {PIN}"))
}
