//! The arguments that several commands share.

use std::str::FromStr;

use crate::{app::flags::object_name, cluster::client::Api, model::source::SourceRef};

#[derive(Clone, Debug, clap::Args)]
pub struct Namespace {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
}

impl Namespace {
    pub fn resolve<'a>(&'a self, api: &'a Api) -> &'a str {
        self.namespace.as_deref().unwrap_or_else(|| api.default_namespace())
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Namespaces {
    #[command(flatten)]
    one: Namespace,
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Namespaces {
    pub fn named(&self) -> Option<&str> {
        self.one.namespace.as_deref()
    }

    /// `None` for all.
    pub fn resolve<'a>(&'a self, api: &'a Api) -> Option<&'a str> {
        (!self.all_namespaces).then(|| self.one.resolve(api))
    }
}

/// `KIND/NAME`, with kubectl's spellings of the kind.
#[derive(Clone, Debug)]
pub struct Named {
    pub kind: String,
    pub name: String,
}

impl Named {
    pub fn source(&self) -> Option<SourceRef> {
        SourceRef::new(self.kind.parse().ok()?, &self.name)
    }
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, object) = text.split_once('/').ok_or("write it as KIND/NAME, such as deploy/web")?;
        Ok(Self { kind: kind.to_owned(), name: object_name(object)? })
    }
}
