//! A Secret of restamp's own. Every replica watches it and remembers it; the leader renews it, and
//! puts it back from memory if it is deleted.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use serde::Deserialize as _;
use tokio::{sync::watch, time};
use tracing::{error, info, warn};

use crate::{
    cluster::{
        cache::watch::{Synced, Watch, Watcher},
        client::{self, Api, Resource},
    },
    model::annotation::MANAGER,
    retry,
};

/// How often the leader looks whether the content is due for renewal. It costs no request.
const RECHECK: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

pub type Data = BTreeMap<String, Vec<u8>>;

pub trait Content: Clone + PartialEq + Send + Sync + 'static {
    const SECRET: &'static str;

    fn decode(data: &Data) -> anyhow::Result<Self>;
    fn encode(&self) -> Data;
}

#[derive(Clone)]
pub struct OwnSecret<T> {
    watcher: Watcher,
    /// `None` for one that is never stored.
    namespace: Option<String>,
    synced: Synced,
    /// The last content that could be read.
    content: watch::Receiver<Option<T>>,
    /// The Secret's metadata, while it exists.
    metadata: watch::Receiver<Option<ObjectMeta>>,
}

impl<T: Content> OwnSecret<T> {
    pub fn watch(watcher: &Watcher, namespace: &str) -> Self {
        let ((set_content, content), (set_metadata, metadata)) = (watch::channel(None), watch::channel(None));
        let synced = watcher.start(Watch::one(Resource::SECRETS, Some(namespace), T::SECRET), move |change| {
            // serde's error is dropped, since it may quote the Secret.
            let secret = change.object.map(|object| Secret::deserialize(object).unwrap_or_default());
            let metadata = secret.as_ref().map(|secret| secret.metadata.clone());
            match secret.map(decode::<T>) {
                Some(Ok(now)) => drop(set_content.send_if_modified(|known| known.replace(now.clone()) != Some(now))),
                Some(Err(why)) => {
                    error!("cannot read Secret {}: {why:#}; delete it, and restamp creates a new one", T::SECRET)
                }
                None => {}
            }
            set_metadata.send_replace(metadata);
        });
        Self { watcher: watcher.clone(), namespace: Some(namespace.to_owned()), synced, content, metadata }
    }

    /// One that is never stored.
    pub fn in_memory(watcher: &Watcher, content: T) -> Self {
        let (content, metadata) = (watch::channel(Some(content)).1, watch::channel(None).1);
        Self { watcher: watcher.clone(), namespace: None, synced: Synced::default(), content, metadata }
    }

    pub fn get(&self) -> Option<T> {
        self.content.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Option<T>> {
        self.content.clone()
    }

    pub async fn wait(&self) -> T {
        let content = self.changes().wait_for(Option::is_some).await.ok().and_then(|content| content.clone());
        match content {
            Some(content) => content,
            None => std::future::pending().await,
        }
    }

    /// Makes the Secret if there has never been one, and has `mend` replace content that is of no use. If
    /// several replicas try, the first write wins.
    pub async fn seed(
        &self,
        generate: impl Fn() -> anyhow::Result<T>,
        is_usable: impl Fn(&T) -> bool,
        mend: impl Fn(&T) -> anyhow::Result<Option<T>>,
    ) {
        self.keep_until(|| self.content.borrow().as_ref().is_some_and(&is_usable), generate, mend).await;
    }

    /// Restores and renews the Secret. Only the leader runs it. `renew` returns the content that is to replace the present one, if any.
    pub async fn keep(
        &self,
        generate: impl Fn() -> anyhow::Result<T>,
        renew: impl Fn(&T) -> anyhow::Result<Option<T>>,
    ) {
        self.keep_until(|| false, generate, renew).await;
    }

    /// `is_done` is checked only between writes. The watch can show a write's result before its answer
    /// arrives, and stopping then would lose its log line.
    async fn keep_until(
        &self,
        is_done: impl Fn() -> bool,
        generate: impl Fn() -> anyhow::Result<T>,
        renew: impl Fn(&T) -> anyhow::Result<Option<T>>,
    ) {
        let Some(namespace) = &self.namespace else { return };
        self.synced.wait().await;
        let (mut metadata, mut failures) = (self.metadata.clone(), 0);
        loop {
            let stored = metadata.borrow_and_update().clone();
            if is_done() {
                return;
            }
            let result = match (stored, self.get()) {
                (None, None) => self.write(namespace, None, generate().map(Some), "created").await,
                (None, Some(remembered)) => {
                    self.write(namespace, None, Ok(Some(remembered)), "restored the deleted").await
                }
                (Some(stored), Some(content)) => self.write(namespace, Some(stored), renew(&content), "renewed").await,
                (Some(_), None) => Ok(()),
            };
            failures = result.map_or_else(
                |error| {
                    warn!("{error:#}");
                    failures + 1
                },
                |()| 0,
            );
            let _ = time::timeout(retry::delay(failures, LONGEST_RETRY).max(RECHECK), metadata.changed()).await;
        }
    }

    async fn write(
        &self,
        namespace: &str,
        metadata: Option<ObjectMeta>,
        content: anyhow::Result<Option<T>>,
        did: &str,
    ) -> anyhow::Result<()> {
        let Some(content) = content? else { return Ok(()) };
        let data = content.encode().into_iter().map(|(field, bytes)| (field, ByteString(bytes))).collect();
        let secret = |metadata| Secret { metadata, data: Some(data), ..Secret::default() };
        let (api, secrets) = (&self.watcher.api, Resource::SECRETS.within(Some(namespace)));
        let result = if let Some(metadata) = metadata {
            api.replace(secrets.named(T::SECRET), &secret(metadata)).await
        } else {
            let labels = Some([("app.kubernetes.io/managed-by".to_owned(), MANAGER.to_owned())].into());
            api.create(
                secrets,
                &secret(ObjectMeta { name: Some(T::SECRET.to_owned()), labels, ..ObjectMeta::default() }),
            )
            .await
        };
        match result {
            Ok(_) => info!("{did} Secret {}", T::SECRET),
            // Another replica wrote first. The watch will bring what it wrote.
            Err(error) if error.code() == Some(409) => {}
            Err(error) => {
                self.watcher.metrics.failure(error.is_forbidden());
                return Err(error.into());
            }
        }
        Ok(())
    }
}

/// Reads it once, with no watch.
pub async fn read<T: Content>(api: &Api, namespace: &str) -> client::Result<Option<T>> {
    Ok(api.get(Resource::SECRETS.object(namespace, T::SECRET)).await?.and_then(|secret| decode(secret).ok()))
}

fn decode<T: Content>(secret: Secret) -> anyhow::Result<T> {
    T::decode(&secret.data.into_iter().flatten().map(|(field, ByteString(bytes))| (field, bytes)).collect())
}
