//! How sources are named.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceKind {
    ConfigMap,
    Secret,
    /// A SecretProviderClass of the Secrets Store CSI driver.
    ProviderClass,
}

impl SourceKind {
    /// The kinds that every cluster has.
    pub const CORE: [Self; 2] = [Self::ConfigMap, Self::Secret];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::ProviderClass => "secretproviderclass",
        }
    }
}

impl FromStr for SourceKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "configmap" | "configmaps" | "cm" => Ok(Self::ConfigMap),
            "secret" | "secrets" => Ok(Self::Secret),
            "secretproviderclass" | "secretproviderclasses" | "spc" => Ok(Self::ProviderClass),
            _ => Err("the kind must be configmap, secret or secretproviderclass"),
        }
    }
}

/// A source: `secret/db` in the workload's own namespace, or `secret/shared/db` in another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceRef {
    pub kind: SourceKind,
    name: Arc<str>,
}

impl SourceRef {
    /// `None` for a name that no object can have, which therefore never reaches a URL.
    pub fn new(kind: SourceKind, name: &str) -> Option<Self> {
        is_object_name(name).then(|| Self { kind, name: name.into() })
    }

    pub fn foreign(kind: SourceKind, namespace: &str, name: &str) -> Option<Self> {
        (is_object_name(namespace) && is_object_name(name))
            .then(|| Self { kind, name: format!("{namespace}/{name}").into() })
    }

    pub fn name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// `None` for the workload's own.
    pub fn namespace(&self) -> Option<&str> {
        self.name.split_once('/').map(|(namespace, _)| namespace)
    }

    /// Another object of its kind, in the workload's own namespace.
    pub(super) fn renamed(&self, name: &str) -> Self {
        Self { kind: self.kind, name: name.into() }
    }

    /// As it is known inside its own namespace.
    #[must_use]
    pub fn at_home(&self) -> Self {
        Self { kind: self.kind, name: if self.namespace().is_some() { self.name().into() } else { self.name.clone() } }
    }
}

pub fn is_object_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '-' || c == '.')
}

impl fmt::Display for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.as_str(), self.name)
    }
}

impl FromStr for SourceRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').ok_or("expected KIND/NAME")?;
        let source = match name.split_once('/') {
            Some((namespace, name)) => Self::foreign(kind.parse()?, namespace, name),
            None => Self::new(kind.parse()?, name),
        };
        source.ok_or("not a valid name")
    }
}

impl Serialize for SourceRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SourceRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
