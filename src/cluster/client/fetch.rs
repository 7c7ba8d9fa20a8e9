//! Reading sources live. What leaves this file has fingerprints in place of values.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Instant,
};

use base64::prelude::*;
use serde_json::Value;

use super::{api::Api, collection::Query, error::Result, path::Resource};
use crate::model::{
    json::Lenient,
    policy::Scope,
    source::{Source, SourceKind, SourceRef, csi::Reports},
};

/// A hash of the resource version, which is only ever compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(u64);

impl Version {
    pub fn new(resource_version: Option<&str>) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(resource_version))
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.text("metadata.resourceVersion"))
    }
}

/// A hash of an object's uid, which is only ever compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Uid(u64);

impl Uid {
    pub fn of(object: &Value) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(object.text("metadata.uid")))
    }
}

/// A source and its resource version. Both are `None` if it does not exist.
#[derive(Clone, Default)]
pub struct Versioned {
    pub version: Option<Version>,
    pub source: Option<Arc<Source>>,
    /// When the request was sent, if etcd answered it.
    pub read_at: Option<Instant>,
}

/// `home` is the workload's namespace. `is_remount` is asked about each report of a CSI volume.
pub async fn fetch(
    api: &Api,
    scope: &Scope,
    home: &str,
    source: &SourceRef,
    is_remount: impl Fn(&Value) -> bool,
) -> Result<Versioned> {
    let (namespace, read_at) = (source.namespace().unwrap_or(home), Some(Instant::now()));
    let object: Option<Value> = api.get(Resource::source(source.kind).object(namespace, source.name())).await?;
    let data = match source.kind {
        SourceKind::ConfigMap | SourceKind::Secret => object.as_ref().map(|object| data(source.kind, object)),
        SourceKind::ProviderClass => mounted_versions(api, namespace, source.name(), is_remount).await?,
    };
    let metadata = object.as_ref().unwrap_or(&Value::Null);
    Ok(Versioned {
        version: object.as_ref().map(Version::of),
        source: data.map(|data| data.described(scope.visibility(metadata), metadata).into()),
        read_at,
    })
}

/// A ConfigMap or a Secret from the API server's own cache, which spares etcd. `None` if that has another version.
pub async fn fetch_version(
    api: &Api,
    scope: &Scope,
    home: &str,
    source: &SourceRef,
    version: Version,
) -> Result<Option<Versioned>> {
    let path = Resource::source(source.kind).object(source.namespace().unwrap_or(home), source.name());
    let object = api.get_cached(path).await?.filter(|object| Version::of(object) == version);
    let source = object.map(|object| reduce(scope, source.kind, &object).into());
    Ok(source.map(|source| Versioned { version: Some(version), source: Some(source), read_at: None }))
}

/// The names of the Secrets that the CSI driver makes from a SecretProviderClass.
pub async fn synced_secrets(api: &Api, namespace: &str, class: &SourceRef) -> Result<Vec<String>> {
    let class: Value = api.get(Resource::source(class.kind).object(namespace, class.name())).await?.unwrap_or_default();
    Ok(class
        .items("spec.secretObjects")
        .iter()
        .filter_map(|secret| Some(secret.text("secretName")?.to_owned()))
        .collect())
}

/// Of a ConfigMap or a Secret.
pub fn reduce(scope: &Scope, kind: SourceKind, object: &Value) -> Source {
    data(kind, object).described(scope.visibility(object), object)
}

fn data(kind: SourceKind, object: &Value) -> Source {
    let (plain, encoded) = if kind == SourceKind::Secret { (None, "data") } else { (Some("data"), "binaryData") };
    let decode = |value: &str| BASE64_STANDARD.decode(value).unwrap_or_else(|_| value.into());
    let decoded: Vec<_> = object.pairs(encoded).map(|(key, value)| (key, decode(value))).collect();
    let plain = plain.into_iter().flat_map(|field| object.pairs(field)).map(|(key, value)| (key, value.as_bytes()));
    Source::new(plain.chain(decoded.iter().map(|(key, value)| (*key, &**value))))
}

async fn mounted_versions(
    api: &Api,
    namespace: &str,
    class: &str,
    is_remount: impl Fn(&Value) -> bool,
) -> Result<Option<Source>> {
    let (mut reports, statuses) = (Reports::default(), Resource::CSI_POD_STATUSES.within(Some(namespace)));
    match api.list(statuses, Query::default(), |status| reports.add(class, status, is_remount(status))).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(reports.source()),
    }
}
