//! Requests to the API server. Each has a deadline, and only a [patient](Api::patient) client retries any.
//!
//! kube builds them, and the answers are decoded here: kube's own decoding logs a body that it
//! cannot read, and that body may be a Secret.

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use http::header;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use json_patch::PatchOperation;
use kube::{
    Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
    core::request::Error as BuildError,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    connection::Connection,
    error::{Error, Result},
    path::{Path, Resource},
    throttling,
};
use crate::model::{annotation::MANAGER, json::has_too_many_fields};

const DEADLINE: Duration = Duration::from_secs(15);
/// Other admission webhooks may keep a write waiting. The API server itself gives up after 34 seconds.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(40);
/// Pages of lists that are in memory at once.
const CONCURRENT_PAGES: usize = 4;

/// The most that one page of a list may hold.
#[derive(Clone, Copy)]
pub(super) struct PageSize {
    pub objects: u32,
    pub bytes: u32,
}

const SMALL_PAGES: PageSize = PageSize { objects: 100, bytes: 4 << 20 };
const LARGE_PAGES: PageSize = PageSize { objects: 50_000, bytes: 64 << 20 };

pub(super) type Built = std::result::Result<http::Request<Vec<u8>>, BuildError>;

#[derive(Clone)]
pub struct Api {
    pub(super) client: Client,
    deadline: Duration,
    pub(super) pages: Arc<Semaphore>,
    pub(super) page: PageSize,
    manager: &'static str,
}

impl Api {
    /// Connects, and makes sure that somebody answers.
    pub async fn connect(connection: &Connection) -> anyhow::Result<Self> {
        let route = connection.route().await?;
        let api = Self {
            client: route.client().await.with_context(|| format!("cannot set up a client for {route}"))?,
            deadline: DEADLINE,
            pages: Semaphore::new(CONCURRENT_PAGES).into(),
            page: SMALL_PAGES,
            manager: MANAGER,
        };
        // A server that is busy says so at once, whereas one that is silent will stay so.
        let first =
            Self { client: throttling::answering_within(DEADLINE, api.client.clone()), ..api.clone() }.patient();
        let Err(error) = first.in_time("reach", &route, first.client.apiserver_version()).await else { return Ok(api) };
        match route.advice().filter(|_| error.code().is_none()) {
            Some(advice) => bail!("{error}; {advice}"),
            None => bail!(error),
        }
    }

    /// Sends a request again while the API server says that it is busy, for a while.
    #[must_use]
    pub fn patient(self) -> Self {
        let deadline = self.deadline.max(throttling::PATIENCE + DEADLINE);
        Self { client: throttling::patient(self.client), deadline, ..self }
    }

    #[must_use]
    pub fn with_manager(self, manager: &'static str) -> Self {
        Self { manager, ..self }
    }

    /// For the command line, which has memory to spare and may be far from the API server.
    #[must_use]
    pub fn with_large_pages(self) -> Self {
        Self { page: LARGE_PAGES, deadline: 4 * DEADLINE, ..self }
    }

    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Reads from etcd, not from a cache. `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: Path<'_>) -> Result<Option<T>> {
        self.get_with(path, &GetParams::default()).await
    }

    /// The API server's own cache answers, which may be behind by any length of time.
    pub async fn get_cached<T: DeserializeOwned>(&self, path: Path<'_>) -> Result<Option<T>> {
        self.get_with(path, &GetParams::any()).await
    }

    async fn get_with<T: DeserializeOwned>(&self, path: Path<'_>, params: &GetParams) -> Result<Option<T>> {
        match self.send("get", path, path.request().get(path.name(), params)).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Reads its metadata alone.
    pub async fn exists(&self, path: Path<'_>) -> Result<bool> {
        match self.send::<Value>("get", path, path.request().get_metadata(path.name(), &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Whether the cluster has a resource's API group, which anybody may ask.
    pub async fn serves(&self, resource: Resource) -> Result<bool> {
        match self.in_time("discover", resource, self.client.list_api_group_resources(resource.api_version)).await {
            Err(error) if error.is_not_found() => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The API server's clock, to the second. `None` if its answer does not say.
    pub async fn server_time(&self) -> Result<Option<Timestamp>> {
        let mut request = http::Request::new(Body::empty());
        *request.uri_mut() = http::Uri::from_static("/version");
        let response = self.in_time("get", "the API server's time", self.client.send(request)).await?;
        let date = response.headers().get(header::DATE);
        Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()))
    }

    pub async fn create<T: Serialize + DeserializeOwned>(&self, collection: Path<'_>, object: &T) -> Result<T> {
        let request = encode(object).and_then(|body| collection.request().create(&self.post_params(), body));
        self.send("create", collection, request).await
    }

    /// Whether [`Self::create`] would succeed.
    pub async fn dry_run_create(&self, collection: Path<'_>, object: &Value) -> Result<Value> {
        let params = PostParams { dry_run: true, ..self.post_params() };
        self.send("create", collection, encode(object).and_then(|body| collection.request().create(&params, body)))
            .await
    }

    /// It is no error if the object is gone already.
    pub async fn delete(&self, path: Path<'_>) -> Result<()> {
        match self.send::<Value>("delete", path, path.request().delete(path.name(), &DeleteParams::default())).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Spares a namesake. It is no error if the object with this uid is gone already.
    pub async fn delete_uid(&self, path: Path<'_>, uid: &str, dry_run: bool) -> Result<()> {
        let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let params = DeleteParams { dry_run, preconditions, ..DeleteParams::default() };
        match self.send::<Value>("delete", path, path.request().delete(path.name(), &params)).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn post(&self, verb: &'static str, path: Path<'_>, subresource: &str, body: &Value) -> Result<()> {
        let build = |body| path.request().create_subresource(subresource, path.name(), &self.post_params(), body);
        self.send::<Value>(verb, path, encode(body).and_then(build)).await.map(drop)
    }

    /// Conditional on the object's resource version.
    pub async fn replace<T: Serialize + DeserializeOwned>(&self, path: Path<'_>, object: &T) -> Result<T> {
        let request = encode(object).and_then(|body| path.request().replace(path.name(), &self.post_params(), body));
        self.send("update", path, request).await
    }

    pub async fn patch(&self, path: Path<'_>, operations: Vec<PatchOperation>) -> Result<Value> {
        self.send_patch(path, &Patch::<()>::Json(json_patch::Patch(operations)), false).await
    }

    /// What [`Self::patch`] would store.
    pub async fn dry_run_patch(&self, path: Path<'_>, operations: Vec<PatchOperation>) -> Result<Value> {
        self.send_patch(path, &Patch::<()>::Json(json_patch::Patch(operations)), true).await
    }

    pub async fn merge(&self, path: Path<'_>, changes: &Value) -> Result<Value> {
        self.send_patch(path, &Patch::Merge(changes), false).await
    }

    /// A server-side apply that takes over any field it sets.
    pub async fn apply(&self, path: Path<'_>, object: &impl Serialize) -> Result<Value> {
        self.send_patch(path, &Patch::Apply(object), false).await
    }

    fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.manager.to_owned()), ..PostParams::default() }
    }

    async fn send_patch(&self, path: Path<'_>, body: &Patch<impl Serialize>, dry_run: bool) -> Result<Value> {
        let force = matches!(body, Patch::Apply(_));
        let params = PatchParams { force, dry_run, ..PatchParams::apply(self.manager) };
        self.for_admission().send("patch", path, path.request().patch(path.name(), &params, body)).await
    }

    /// For a write to a user's object.
    pub(super) fn for_admission(&self) -> Self {
        self.clone().with_deadline(ADMISSION_DEADLINE)
    }

    async fn send<T: DeserializeOwned>(&self, verb: &'static str, path: Path<'_>, request: Built) -> Result<T> {
        let text = self.in_time(verb, path, self.client.request_text(tidy(verb, path, request)?)).await?;
        if has_too_many_fields(&text) {
            return Err(Error::new(verb, path, "it has too many fields"));
        }
        serde_json::from_str(&text).map_err(|error| Error::malformed(verb, path, &error))
    }

    pub(super) async fn in_time<T>(
        &self,
        verb: &'static str,
        what: impl fmt::Display,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        match tokio::time::timeout(self.deadline, request).await {
            Ok(answer) => answer.map_err(|error| Error::of_client(verb, what, &error)),
            Err(_) => Err(Error::new(verb, what, format!("no answer within {:?}", self.deadline))),
        }
    }
}

/// kube begins a query with `?&`, and people search audit logs for the usual spelling.
pub(super) fn tidy(verb: &'static str, path: Path<'_>, request: Built) -> Result<http::Request<Vec<u8>>> {
    let mut request = request.map_err(|error| Error::new(verb, path, error))?;
    if let Ok(uri) = request.uri().to_string().replacen("?&", "?", 1).parse() {
        *request.uri_mut() = uri;
    }
    Ok(request)
}

fn encode(object: &impl Serialize) -> std::result::Result<Vec<u8>, BuildError> {
    serde_json::to_vec(object).map_err(BuildError::SerializeBody)
}
