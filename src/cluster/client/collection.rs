//! Listing and watching a collection.
//!
//! The API server pages a list by count, and one object may have a MiB. So a page that turns out too
//! large is dropped, and asked for again with fewer objects.
//!
//! All pages show the collection as it was at the first, until etcd forgets that moment, five to ten minutes
//! later. A new start would take as long again, so the rest is then read as it is by that time.

use std::time::Duration;

use futures::{AsyncReadExt as _, Stream, StreamExt as _, future, io, stream};
use kube::{
    api::{ListParams, WatchEvent, WatchParams},
    core::ListMeta,
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    api::{Api, tidy},
    error::{Error, Result},
    path::{Path, Resource},
    raw::Raw,
};
use crate::model::workload::Kind;

/// How long the API server is to keep a watch open.
const WATCH_SECONDS: u32 = 290;
/// A watch that is still open after this has lost its connection.
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub metadata_only: bool,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
}

impl Query<'_> {
    pub const METADATA: Self = Self { metadata_only: true, labels: None, fields: None };

    fn for_list(self, limit: u32) -> ListParams {
        let (label_selector, field_selector) = (self.labels.map(str::to_owned), self.fields.map(str::to_owned));
        ListParams { label_selector, field_selector, ..ListParams::default().limit(limit) }
    }
}

pub(super) fn label_selector<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub enum Event {
    Applied(Object),
    Deleted(Object),
    /// Nothing has happened up to this resource version.
    Bookmark(String),
}

pub struct Object(Box<RawValue>);

impl Object {
    pub fn raw(&self) -> Raw<'_> {
        Raw(&self.0)
    }
}

impl Api {
    /// Hands over every object of a collection.
    pub async fn list(&self, path: Path<'_>, query: Query<'_>, mut each: impl FnMut(&Value)) -> Result<()> {
        self.list_raw(path, query, |raw| raw.parse().iter().for_each(&mut each)).await.map(drop)
    }

    /// Hands over every workload of a kind. A custom kind that the cluster lacks has none.
    pub async fn list_kind(&self, kind: &Kind, namespace: Option<&str>, each: impl FnMut(&Value)) -> Result<()> {
        let resource = Resource::workload(kind);
        match self.list(resource.within(namespace), Query::default(), each).await {
            Err(error) if kind.custom && error.is_not_found() => Ok(()),
            // RBAC answers before the API server looks whether there is such a kind.
            Err(error) if kind.custom && error.is_forbidden() && !self.serves(resource).await? => Ok(()),
            listed => listed,
        }
    }

    /// Returns the resource version to watch from.
    pub async fn list_raw(&self, path: Path<'_>, query: Query<'_>, mut each: impl FnMut(Raw)) -> Result<String> {
        let mut pages = Pages::new(self, path, query);
        let version = pages.read(&mut each).await?;
        while pages.has_more() {
            pages.read(&mut each).await?;
        }
        Ok(version)
    }

    /// The collection's resource version, as etcd has it.
    pub async fn resource_version(&self, path: Path<'_>, query: Query<'_>) -> Result<String> {
        Pages { limit: 1, ..Pages::new(self, path, Query { metadata_only: true, ..query }) }.read(|_| {}).await
    }

    /// Whether the resource versions of two collections can be compared, which they cannot if etcd is split by resource.
    /// One etcd has one counter, so a read of the second that lies between two reads of the first does so in version too.
    pub async fn share_an_etcd(&self, first: Path<'_>, second: Path<'_>) -> Result<bool> {
        let mut versions = Vec::new();
        for path in [first, second, first] {
            versions.push(self.resource_version(path, Query::default()).await?.parse::<u64>().ok());
        }
        Ok(versions.is_sorted())
    }

    /// What happens after `resource_version`, for a few minutes.
    pub async fn watch<'a>(
        &self,
        path: Path<'a>,
        query: Query<'_>,
        resource_version: &str,
    ) -> Result<impl Stream<Item = Result<Event>> + use<'a>> {
        let ListParams { label_selector, field_selector, .. } = query.for_list(0);
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default().timeout(WATCH_SECONDS) };
        let request = if query.metadata_only {
            path.request().watch_metadata(&params, resource_version)
        } else {
            path.request().watch(&params, resource_version)
        };
        let events = self
            .in_time("watch", path, self.client.request_events::<Box<RawValue>>(tidy("watch", path, request)?))
            .await?;
        let read = move |event| match event {
            Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => Ok(Event::Applied(Object(object))),
            Ok(WatchEvent::Deleted(object)) => Ok(Event::Deleted(Object(object))),
            Ok(WatchEvent::Bookmark(bookmark)) => Ok(Event::Bookmark(bookmark.metadata.resource_version)),
            Ok(WatchEvent::Error(status)) => Err(Error::of_status("watch", path, &status)),
            Err(kube::Error::SerdeError(error)) => Err(Error::malformed("watch", path, &error)),
            Err(error) => Err(Error::of_client("watch", path, &error)),
        };
        let deadline = Instant::now() + WATCH_DEADLINE;
        let overdue = stream::once(async move { Instant::now() >= deadline }).filter_map(move |is_overdue| {
            future::ready(is_overdue.then(|| Err(Error::new("watch", path, "it went silent"))))
        });
        Ok(events.map(read).take_until(sleep_until(deadline)).chain(overdue))
    }
}

/// A list, read a page at a time.
pub struct Pages<'a> {
    api: &'a Api,
    path: Path<'a>,
    query: Query<'a>,
    limit: u32,
    continue_token: Option<String>,
}

enum Answer {
    Page {
        metadata: ListMeta,
        bytes: usize,
    },
    TooLarge,
    /// The continue token is too old. This one goes on after the same object.
    Expired(String),
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<Raw<'a>>>,
}

impl<'a> Pages<'a> {
    pub fn new(api: &'a Api, path: Path<'a>, query: Query<'a>) -> Self {
        Self { api, path, query, limit: api.page.objects, continue_token: None }
    }

    /// Whether another page follows the one that was read last.
    pub fn has_more(&self) -> bool {
        self.continue_token.is_some()
    }

    /// Hands over a page's objects, and returns its resource version. After an error, the same page is next.
    pub async fn read(&mut self, mut each: impl FnMut(Raw)) -> Result<String> {
        let mut has_expired = false;
        loop {
            match self.ask(&mut each).await? {
                Answer::Page { metadata, bytes } => {
                    self.continue_token = continue_token(&metadata);
                    if bytes < self.api.page.bytes as usize / 3 {
                        self.limit = (self.limit * 2).min(self.api.page.objects);
                    }
                    return Ok(metadata.resource_version.unwrap_or_default());
                }
                Answer::TooLarge => self.limit = (self.limit / 8).max(1),
                Answer::Expired(_) if has_expired => {
                    return Err(Error::new("list", self.path, "a new continue token had expired too"));
                }
                Answer::Expired(token) => (self.continue_token, has_expired) = (Some(token), true),
            }
        }
    }

    async fn ask(&self, each: impl FnMut(Raw)) -> Result<Answer> {
        let Self { api, path, query, limit, .. } = *self;
        let params = ListParams { continue_token: self.continue_token.clone(), ..query.for_list(limit) };
        let request = path.request();
        let request = if query.metadata_only { request.list_metadata(&params) } else { request.list(&params) };
        let request = tidy("list", path, request)?;
        // Some aggregated APIs ignore the limit, and then the whole list has to do as a page.
        let most = if limit == 1 { u64::MAX } else { api.page.bytes.into() };
        let (client, pages) = (api.client.clone(), api.pages.clone());
        // A task of its own, so that the API server can go on sending while the caller parses another list.
        let download = AbortOnDropHandle::new(tokio::spawn(async move {
            let answer = match client.request_stream(request).await {
                Ok(answer) => answer,
                Err(error) => return offered_token(&error).map(Err).ok_or(error),
            };
            let (permit, mut body) = (pages.acquire_owned().await, Vec::new());
            // `read_to_end` would zero the buffer's spare room again for each chunk that it has to wait for.
            io::copy_buf(answer.take(most), &mut body).await.map_err(kube::Error::ReadEvents)?;
            Ok(Ok((body, permit)))
        }));
        let download = async { download.await.map_err(|error| kube::Error::Service(error.into()))? };
        let (body, _permit) = match api.in_time("list", path, download).await? {
            Ok(downloaded) => downloaded,
            Err(token) => return Ok(Answer::Expired(token)),
        };
        if body.len() as u64 == most {
            return Ok(Answer::TooLarge);
        }
        let page: Page = serde_json::from_slice(&body).map_err(|error| Error::malformed("list", path, &error))?;
        page.items.into_iter().flatten().for_each(each);
        Ok(Answer::Page { metadata: page.metadata, bytes: body.len() })
    }
}

fn continue_token(metadata: &ListMeta) -> Option<String> {
    metadata.continue_.clone().filter(|token| !token.is_empty())
}

fn offered_token(error: &kube::Error) -> Option<String> {
    match error {
        kube::Error::Api(status) if status.code == 410 => continue_token(status.metadata.as_ref()?),
        _ => None,
    }
}
