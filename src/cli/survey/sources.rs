//! The sources behind a survey. Their metadata is listed at each look, and data is read only where that has moved.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    cli::finder::{Finder, Forbidden},
    cluster::client::{Query, Resource, fetch},
    model::{
        decide::Catalog,
        json::Lenient,
        policy::Scope,
        source::{Source, SourceKind, SourceRef, Visibility},
    },
};

/// More sources of one kind than this take one list, and not a request each.
const FEW: usize = 16;

/// A namespace, and a source as it is known there.
pub type Address = (String, SourceRef);

pub fn address(home: &str, source: &SourceRef) -> Address {
    (source.namespace().unwrap_or(home).to_owned(), source.at_home())
}

pub struct Sources<'a> {
    finder: &'a Finder,
    namespace: Option<&'a str>,
    scope: Scope,
    listed: HashMap<String, Listing>,
    /// The kinds that the caller may list.
    listable: Vec<SourceKind>,
    /// `None` for one that does not exist. Those that the caller may not read are left out.
    read: HashMap<Address, Option<Arc<Source>>>,
}

/// Each source of a namespace, with its resource version.
#[derive(Default)]
pub struct Listing(BTreeMap<SourceRef, (u64, Visibility)>);

impl Catalog for Listing {
    fn visibility(&self, source: &SourceRef) -> Option<Visibility> {
        self.0.get(source).map(|(_, visibility)| *visibility)
    }

    fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.keys()
    }
}

impl<'a> Sources<'a> {
    pub fn new(finder: &'a Finder, namespace: Option<&'a str>) -> Self {
        let scope = Scope { dialect: finder.dialect, ..Scope::default() };
        Self { finder, namespace, scope, listed: HashMap::new(), listable: Vec::new(), read: HashMap::new() }
    }

    pub async fn list(&mut self) -> anyhow::Result<()> {
        (self.listed, self.listable) = Default::default();
        for kind in SourceKind::CORE {
            let add = |object: &Value| {
                let listing = self.listed.entry(object.text("metadata.namespace").unwrap_or_default().to_owned());
                let source = object.text("metadata.name").and_then(|name| SourceRef::new(kind, name));
                listing.or_default().0.extend(source.map(|it| (it, (object.version(), self.scope.visibility(object)))));
            };
            let listed =
                self.finder.api.list(Resource::source(kind).within(self.namespace), Query::METADATA, add).await;
            self.listable.extend(Forbidden::ignore(listed)?.map(|()| kind));
        }
        Ok(())
    }

    pub fn listing(&self, namespace: &str) -> &Listing {
        static EMPTY: Listing = Listing(BTreeMap::new());
        self.listed.get(namespace).unwrap_or(&EMPTY)
    }

    /// `Err` if the caller may not read it.
    pub fn get(&self, address: &Address) -> Result<Option<Arc<Source>>, Hidden> {
        self.read.get(address).cloned().ok_or(Hidden)
    }

    /// With `is_for_many`, the requests do not grow with the number of sources.
    pub async fn read(
        &mut self,
        wanted: BTreeSet<Address>,
        is_for_many: bool,
        forbidden: &mut Forbidden,
    ) -> anyhow::Result<()> {
        let (api, few) = (&self.finder.api, if is_for_many && self.read.is_empty() { 0 } else { FEW });
        let (earlier, mut unread) = (std::mem::take(&mut self.read), BTreeSet::new());
        for address @ (namespace, source) in &wanted {
            let is_listed = self.listable.contains(&source.kind) && self.namespace.is_none_or(|it| it == namespace);
            let version = self.listing(namespace).0.get(source).map(|(version, _)| *version);
            let known = earlier.get(address).cloned().flatten().filter(|known| Some(known.version) == version);
            if is_listed && (version.is_none() || known.is_some()) {
                self.read.insert(address.clone(), known);
            } else {
                unread.insert(address.clone());
            }
        }
        for kind in SourceKind::CORE {
            if unread.iter().filter(|(_, source)| source.kind == kind).count() <= few {
                continue;
            }
            let keep = |namespace: &str, source, data: Source| {
                self.read.extend(unread.take(&(namespace.to_owned(), source)).map(|it| (it, Some(data.into()))));
            };
            let listed = fetch::list(api, &self.scope, kind, self.namespace, keep).await;
            if forbidden.allow(Resource::source(kind), listed)?.is_none() {
                unread.retain(|(_, source)| source.kind != kind);
            }
        }
        for address @ (namespace, source) in &unread {
            let answer = fetch::fetch(api, &self.scope, namespace, source, |_| false).await;
            // Most clusters do not follow CSI volumes, and a workload that needs one says so itself.
            let answer = match source.kind {
                SourceKind::ProviderClass => Forbidden::ignore(answer),
                kind => forbidden.allow(Resource::source(kind), answer),
            };
            self.read.extend(answer?.map(|answer| (address.clone(), answer.source)));
        }
        Ok(())
    }
}

pub struct Hidden;
