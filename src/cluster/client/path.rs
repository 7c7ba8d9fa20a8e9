//! Where objects are in the API, and how a person would name them.

use std::fmt;

use k8s_openapi::{
    api::{
        admissionregistration::v1::MutatingWebhookConfiguration,
        authorization::v1::SelfSubjectAccessReview,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Event, Namespace, Node, Pod, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Resource as _,
    api::{ApiResource, DynamicObject},
    core::Request,
};

use crate::model::{
    source::SourceKind,
    workload::{Kind, WorkloadId, kind},
};

/// A collection in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const CONFIG_MAPS: Self = Self::of::<ConfigMap>();
    pub const SECRETS: Self = Self::of::<Secret>();
    pub const CSI_POD_STATUSES: Self = Self::new("secrets-store.csi.x-k8s.io/v1", "secretproviderclasspodstatuses");
    pub const NAMESPACES: Self = Self::of::<Namespace>();
    pub const NODES: Self = Self::of::<Node>();
    pub const PODS: Self = Self::of::<Pod>();
    pub const CONTROLLER_REVISIONS: Self = Self::new("apps/v1", "controllerrevisions");
    pub const EVENTS: Self = Self::of::<Event>();
    pub const LEASES: Self = Self::of::<Lease>();
    pub const ACCESS_REVIEWS: Self = Self::of::<SelfSubjectAccessReview>();
    pub const DEFINITIONS: Self = Self::of::<CustomResourceDefinition>();
    pub const REGISTRATIONS: Self = Self::of::<MutatingWebhookConfiguration>();

    const fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::API_VERSION, K::URL_PATH_SEGMENT)
    }

    pub const fn new(api_version: &'static str, plural: &'static str) -> Self {
        Self { api_version, plural }
    }

    pub fn workload(kind: &Kind) -> Self {
        Self::new(kind.api_version, kind.plural)
    }

    pub fn source(kind: SourceKind) -> Self {
        match kind {
            SourceKind::ConfigMap => Self::CONFIG_MAPS,
            SourceKind::Secret => Self::SECRETS,
            SourceKind::ProviderClass => Self::new("secrets-store.csi.x-k8s.io/v1", "secretproviderclasses"),
        }
    }

    /// In one namespace or, with `None`, across the cluster.
    pub fn within(self, namespace: Option<&str>) -> Path<'_> {
        Path { resource: self, namespace, name: None }
    }

    pub fn object<'a>(self, namespace: &'a str, name: &'a str) -> Path<'a> {
        self.within(Some(namespace)).named(name)
    }

    pub fn dynamic(self) -> ApiResource {
        ApiResource {
            group: kind::group_of(self.api_version).to_owned(),
            version: self.api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            api_version: self.api_version.to_owned(),
            kind: String::new(),
            plural: self.plural.to_owned(),
        }
    }
}

/// As RBAC and kubectl spell it: `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match kind::group_of(self.api_version) {
            "" => f.write_str(self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

/// A collection, or one object in it.
#[derive(Clone, Copy, Debug)]
pub struct Path<'a> {
    resource: Resource,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Path<'a> {
    pub fn of(id: &'a WorkloadId) -> Self {
        Resource::workload(id.kind).object(&id.namespace, &id.name)
    }

    pub fn named(self, name: &'a str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Empty for a collection.
    pub(super) fn name(&self) -> &str {
        self.name.unwrap_or_default()
    }

    /// kube's request builder for the collection.
    pub(super) fn request(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.resource.dynamic(), self.namespace))
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.resource)?;
        self.name.map_or(Ok(()), |name| write!(f, "/{name}"))?;
        self.namespace.map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}
