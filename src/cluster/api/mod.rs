//! Requests to the API server. Each has a deadline, none is retried here, and no body is logged.

mod error;
mod path;

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::Context as _;
use http::{Method, header};
use json_patch::PatchOperation;
use kube::{
    Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::Value;

pub use self::{
    error::{Error, Result},
    path::{Path, Resource},
};
use crate::model::{annotation::MANAGER, json::Lenient};

const DEADLINE: Duration = Duration::from_secs(15);
/// Small, since even a source's metadata may hold a copy of its data, as last applied.
pub const PAGE: u32 = 100;

/// Which cluster to talk to, by kubectl's rules.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await,
            None if self.context.is_none() && is_in_pod() && !has_kubeconfig() => return Ok(Config::incluster()?),
            None => Config::from_kubeconfig(&options).await,
        };
        Ok(config?)
    }
}

fn is_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn has_kubeconfig() -> bool {
    std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}

#[derive(Clone)]
pub struct Api {
    pub(super) client: Client,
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
        api.send("reach", &server, http::Request::get("/version").body(Vec::new())).await?;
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

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Reads from etcd, not from a cache. `None` if there is no such object.
    pub async fn get(&self, path: Path<'_>) -> Result<Option<Value>> {
        match self.send("get", path, http::Request::get(path.url()).body(Vec::new())).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Whether the cluster has a resource's API group, which anybody may ask.
    pub async fn serves(&self, resource: Resource) -> Result<bool> {
        match self
            .send("discover", resource, http::Request::get(format!("/apis/{}", resource.api_version)).body(Vec::new()))
            .await
        {
            Err(error) if error.is_not_found() => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Hands over every object of a collection, a page at a time.
    pub async fn list(&self, path: Path<'_>, query: Query<'_>, mut each: impl FnMut(&Value)) -> Result<()> {
        let mut params =
            ListParams { label_selector: query.labels.map(str::to_owned), ..ListParams::default().limit(PAGE) };
        loop {
            let request = Request::new(path.url());
            let request = if query.metadata_only { request.list_metadata(&params) } else { request.list(&params) };
            let page = self.send("list", path, request).await?;
            page.items("items").iter().for_each(&mut each);
            match page.text("metadata.continue").filter(|token| !token.is_empty()) {
                Some(token) => params.continue_token = Some(token.to_owned()),
                None => return Ok(()),
            }
        }
    }

    pub async fn create(&self, collection: Path<'_>, object: &Value) -> Result<Value> {
        self.write("create", Method::POST, collection, "application/json", "", object).await
    }

    /// Conditional on the object's resource version.
    pub async fn replace(&self, path: Path<'_>, object: &Value) -> Result<Value> {
        self.write("update", Method::PUT, path, "application/json", "", object).await
    }

    pub async fn patch(&self, path: Path<'_>, operations: &[PatchOperation]) -> Result<Value> {
        self.write("patch", Method::PATCH, path, "application/json-patch+json", "", operations).await
    }

    pub async fn merge(&self, path: Path<'_>, changes: &Value) -> Result<Value> {
        self.write("patch", Method::PATCH, path, "application/merge-patch+json", "", changes).await
    }

    pub async fn apply(&self, path: Path<'_>, object: &Value) -> Result<Value> {
        self.write("patch", Method::PATCH, path, "application/apply-patch+yaml", "&force=true", object).await
    }

    async fn write(
        &self,
        verb: &'static str,
        method: Method,
        path: Path<'_>,
        content_type: &str,
        query: &str,
        body: &(impl serde::Serialize + ?Sized),
    ) -> Result<Value> {
        let body = serde_json::to_vec(body).map_err(|error| Error::new(verb, path, error))?;
        let url = format!("{}?fieldManager={}{query}", path.url(), self.manager);
        let request = http::Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, content_type);
        self.send(verb, path, request.body(body)).await
    }

    async fn send(
        &self,
        verb: &'static str,
        what: impl fmt::Display,
        request: std::result::Result<http::Request<Vec<u8>>, impl fmt::Display>,
    ) -> Result<Value> {
        let request = request.map_err(|error| Error::new(verb, &what, error))?;
        match tokio::time::timeout(self.deadline, self.client.request_text(request)).await {
            Ok(Ok(text)) => serde_json::from_str(&text).map_err(|error| Error::new(verb, what, error)),
            Ok(Err(error)) => Err(Error::of_client(verb, what, &error)),
            Err(_) => Err(Error::new(verb, what, format!("no answer within {:?}", self.deadline))),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub metadata_only: bool,
    pub labels: Option<&'a str>,
}

impl Query<'_> {
    pub const METADATA: Self = Self { metadata_only: true, labels: None };
}
