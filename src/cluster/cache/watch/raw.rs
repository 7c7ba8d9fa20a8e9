//! An object that is still text, so that a page stays small and one odd object cannot fail it.

use std::borrow::Cow;

use kube::{
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, value::RawValue};

use crate::cluster::client::fetch::Version;

#[derive(Clone)]
pub struct Raw<const METADATA: bool> {
    meta: Box<ObjectMeta>,
    json: Box<RawValue>,
}

impl<const METADATA: bool> Raw<METADATA> {
    pub fn identity(&self) -> (&str, &str) {
        (self.meta.namespace.as_deref().unwrap_or_default(), self.meta.name.as_deref().unwrap_or_default())
    }

    pub fn version(&self) -> Version {
        Version::new(self.meta.resource_version.as_deref())
    }

    pub fn parse(&self) -> serde_json::Result<Value> {
        serde_json::from_str(self.json.get())
    }
}

/// Shows the name alone, since the text may be a Secret.
impl<const METADATA: bool> std::fmt::Debug for Raw<METADATA> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.identity().fmt(f)
    }
}

impl<'de, const METADATA: bool> Deserialize<'de> for Raw<METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        Ok(Self { meta: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }.into(), json })
    }
}

impl<const METADATA: bool> kube::Resource for Raw<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        METADATA
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
