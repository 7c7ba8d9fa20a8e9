//! Where a command looks, and what the Namespaces there say. They are read once for each look.

use std::collections::{BTreeSet, HashMap};

use anyhow::bail;
use serde_json::Value;

use super::forbidden::Forbidden;
use crate::{
    cluster::client::{Api, Query, Resource},
    model::{
        json::Lenient,
        policy::{self, NamespaceDefaults},
    },
};

#[derive(Default)]
pub struct Area<'a> {
    /// `None` for all.
    pub namespace: Option<&'a str>,
    pub frozen: BTreeSet<String>,
    defaults: HashMap<String, NamespaceDefaults>,
    is_absent: bool,
}

impl<'a> Area<'a> {
    /// For a command that goes by marks alone.
    pub fn without_defaults(namespace: Option<&'a str>) -> Self {
        Self { namespace, ..Self::default() }
    }

    /// As far as the caller may. Without that right, what only a Namespace has followed shows as `unknown`.
    pub async fn read(api: &Api, namespace: Option<&'a str>) -> anyhow::Result<Self> {
        let (all, mut area) = (Resource::NAMESPACES.within(None), Self::without_defaults(namespace));
        match namespace {
            None => drop(Forbidden::ignore(api.list(all, Query::METADATA, |object| area.add(object)).await)?),
            Some(name) => match Forbidden::ignore(api.get(all.named(name)).await)? {
                Some(Some(object)) => area.add(&object),
                Some(None) => area.is_absent = true,
                None => {}
            },
        }
        Ok(area)
    }

    fn add(&mut self, namespace: &Value) {
        let name = namespace.text("metadata.name").unwrap_or_default();
        self.frozen.extend(policy::freezes(|key| namespace.annotation(key)).then(|| name.to_owned()));
        self.defaults.insert(name.to_owned(), NamespaceDefaults::of(namespace));
    }

    /// The one that it looks in, or else all that the caller may list.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.namespace.into_iter().chain(self.defaults.keys().map(String::as_str))
    }

    pub fn includes(&self, namespace: &str) -> bool {
        self.namespace.is_none_or(|only| only == namespace)
    }

    pub fn defaults(&self, namespace: &str) -> NamespaceDefaults {
        self.defaults.get(namespace).cloned().unwrap_or_default()
    }

    /// For when nothing was found: a list in a namespace that does not exist is merely empty.
    pub fn check_exists(&self) -> anyhow::Result<()> {
        if let Some(name) = self.namespace.filter(|_| self.is_absent) {
            bail!("there is no namespace {name}; `kubectl get namespaces` lists them");
        }
        Ok(())
    }
}
