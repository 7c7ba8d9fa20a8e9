//! Requests to the API server. Each has a deadline, and none is retried here.
//!
//! kube builds them, and the answers are decoded here: kube's own decoding logs a body that it
//! cannot read, and that body may be a Secret.

use std::{fmt, time::Duration};

use anyhow::Context as _;
use http::header;
use json_patch::PatchOperation;
use kube::{
    Client,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    core::request::Error as BuildError,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    connection::Connection,
    error::{Error, Result},
    path::{Path, Resource},
};
use crate::model::{annotation::MANAGER, json::Lenient};

const DEADLINE: Duration = Duration::from_secs(15);
/// Objects in one page of a list. It is small because even a source's metadata can be large: the
/// last-applied annotation holds a copy of its data.
pub const PAGE: u32 = 100;

#[derive(Clone)]
pub struct Api {
    client: Client,
    manager: &'static str,
    deadline: Duration,
}

impl Api {
    /// Connects, and makes sure that somebody answers.
    pub async fn connect(connection: &Connection) -> anyhow::Result<Self> {
        let config = connection.config().await.map_err(|error| anyhow::anyhow!("{error}"));
        let mut config = config.context("cannot load a kubeconfig (set KUBECONFIG or pass --kubeconfig)")?;
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        let agent = header::HeaderValue::from_static(concat!("restamp/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));

        let server = format!("the API server at {}", config.cluster_url);
        let client = Client::try_from(config).with_context(|| format!("cannot set up a client for {server}"))?;
        let api = Self { client, manager: MANAGER, deadline: DEADLINE };
        api.in_time("reach", &server, api.client.apiserver_version()).await?;
        Ok(api)
    }

    #[must_use]
    pub fn with_manager(self, manager: &'static str) -> Self {
        Self { manager, ..self }
    }

    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// For kube's watcher, which makes its own requests.
    pub fn kube_client(&self) -> Client {
        self.client.clone()
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Reads from etcd, not from a cache. `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: Path<'_>) -> Result<Option<T>> {
        match self.send("get", path, path.request().get(path.name(), &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Whether the cluster has a resource's API group, which anybody may ask.
    pub async fn serves(&self, resource: Resource) -> Result<bool> {
        match self.in_time("discover", resource, self.client.list_api_group_resources(resource.api_version)).await {
            Err(error) if error.is_not_found() => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Hands over every object of a collection, a page at a time.
    pub async fn list(&self, path: Path<'_>, query: Query<'_>, mut each: impl FnMut(&Value)) -> Result<()> {
        let mut params =
            ListParams { label_selector: query.labels.map(str::to_owned), ..ListParams::default().limit(PAGE) };
        loop {
            let request = path.request();
            let request = if query.metadata_only { request.list_metadata(&params) } else { request.list(&params) };
            let page: Value = self.send("list", path, request).await?;
            page.items("items").iter().for_each(&mut each);
            match page.text("metadata.continue").filter(|token| !token.is_empty()) {
                Some(token) => params.continue_token = Some(token.to_owned()),
                None => return Ok(()),
            }
        }
    }

    pub async fn create<T: Serialize + DeserializeOwned>(&self, collection: Path<'_>, object: &T) -> Result<T> {
        let request = encode(object).and_then(|body| collection.request().create(&self.post_params(), body));
        self.send("create", collection, request).await
    }

    /// Conditional on the object's resource version.
    pub async fn replace<T: Serialize + DeserializeOwned>(&self, path: Path<'_>, object: &T) -> Result<T> {
        let request = encode(object).and_then(|body| path.request().replace(path.name(), &self.post_params(), body));
        self.send("update", path, request).await
    }

    pub async fn patch(&self, path: Path<'_>, operations: Vec<PatchOperation>) -> Result<Value> {
        self.send_patch(path, &Patch::<()>::Json(json_patch::Patch(operations))).await
    }

    pub async fn merge(&self, path: Path<'_>, changes: &Value) -> Result<Value> {
        self.send_patch(path, &Patch::Merge(changes)).await
    }

    /// A server-side apply that takes over any field it sets.
    pub async fn apply(&self, path: Path<'_>, object: &impl Serialize) -> Result<Value> {
        self.send_patch(path, &Patch::Apply(object)).await
    }

    fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.manager.to_owned()), ..PostParams::default() }
    }

    async fn send_patch(&self, path: Path<'_>, body: &Patch<impl Serialize>) -> Result<Value> {
        let params = PatchParams { force: matches!(body, Patch::Apply(_)), ..PatchParams::apply(self.manager) };
        self.send("patch", path, path.request().patch(path.name(), &params, body)).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        verb: &'static str,
        path: Path<'_>,
        request: std::result::Result<http::Request<Vec<u8>>, BuildError>,
    ) -> Result<T> {
        let mut request = request.map_err(|error| Error::new(verb, path, error))?;
        // kube begins a query with `?&`, and people search audit logs for the usual spelling.
        if let Ok(uri) = request.uri().to_string().replacen("?&", "?", 1).parse() {
            *request.uri_mut() = uri;
        }
        let text = self.in_time(verb, path, self.client.request_text(request)).await?;
        // serde's own message may quote the body, so only the position is passed on.
        serde_json::from_str(&text).map_err(|error| {
            Error::new(
                verb,
                path,
                format!("the answer is malformed at line {}, column {}", error.line(), error.column()),
            )
        })
    }

    async fn in_time<T>(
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

fn encode(object: &impl Serialize) -> std::result::Result<Vec<u8>, BuildError> {
    serde_json::to_vec(object).map_err(BuildError::SerializeBody)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub metadata_only: bool,
    pub labels: Option<&'a str>,
}

impl Query<'_> {
    pub const METADATA: Self = Self { metadata_only: true, labels: None };
}
