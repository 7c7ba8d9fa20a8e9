//! The sources behind a survey. Their metadata is listed at each look, and data is read only where that has moved.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt as _, stream};
use serde_json::Value;

use super::listing::Listing;
use crate::{
    cli::{finder::Finder, forbidden::Forbidden},
    cluster::client::{self, Api, Query, Resource, fetch},
    model::{
        decide::Catalog as _,
        json::Lenient,
        policy::Scope,
        source::{Source, SourceKind, SourceRef, csi::Reports},
    },
};

/// More sources of one kind than this take a list, and not a request each.
const FEW: usize = 16;
const CONCURRENT_READS: usize = 8;
/// Escaped, it stays within the 8 KiB that proxies commonly allow a request line.
const LONGEST_SELECTOR: usize = 4096;
/// One term leaves out all of Helm's releases, which are most of the Secrets in many clusters.
const NOT_HELMS: &str = "type!=helm.sh/release.v1";
const HELMS_PREFIX: &str = "sh.helm.release.v1.";

/// A namespace, and a source as it is known there.
pub type Address = (String, SourceRef);

pub fn address(home: &str, source: &SourceRef) -> Address {
    (source.namespace().unwrap_or(home).to_owned(), source.at_home())
}

pub struct Hidden;

pub struct Sources<'a> {
    api: &'a Api,
    namespace: Option<&'a str>,
    scope: Scope,
    listed: HashMap<String, Listing>,
    /// The kinds that the caller may list.
    listable: Vec<SourceKind>,
    /// `None` for one that does not exist. Those that the caller may not read are left out.
    read: HashMap<Address, Option<Arc<Source>>>,
    has_read_before: bool,
}

impl<'a> Sources<'a> {
    pub fn new(finder: &'a Finder, namespace: Option<&'a str>) -> Self {
        let scope = Scope { dialect: finder.dialect, ..Scope::default() };
        let (listed, listable, read) = Default::default();
        Self { api: &finder.api, namespace, scope, listed, listable, read, has_read_before: false }
    }

    pub async fn list(&mut self) -> anyhow::Result<()> {
        (self.listed, self.listable) = Default::default();
        for kind in SourceKind::CORE {
            let add = |object: &Value| {
                let namespace = object.text("metadata.namespace").unwrap_or_default();
                self.listed.entry(namespace.to_owned()).or_default().add(&self.scope, kind, object);
            };
            let listed = self.api.list(Resource::source(kind).within(self.namespace), Query::METADATA, add).await;
            self.listable.extend(Forbidden::ignore(listed)?.map(|()| kind));
        }
        Ok(())
    }

    pub fn listing(&self, namespace: &str) -> &Listing {
        static EMPTY: Listing = Listing::EMPTY;
        self.listed.get(namespace).unwrap_or(&EMPTY)
    }

    pub fn outline(&self, (namespace, source): &Address) -> Option<&Arc<Source>> {
        self.listing(namespace).outline(source)
    }

    /// The same as [`Self::get`], for one of which the outline will do.
    pub fn get_or_outline(&self, address: &Address) -> Result<Option<Arc<Source>>, Hidden> {
        let listed = || self.is_listed(address).then(|| self.outline(address).cloned()).ok_or(Hidden);
        self.get(address).or_else(|Hidden| listed())
    }

    /// Whether the listing would have it, if it existed.
    fn is_listed(&self, (namespace, source): &Address) -> bool {
        self.listable.contains(&source.kind) && self.namespace.is_none_or(|it| it == namespace)
    }

    /// Those in which the listing has found anything.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.listed.keys().map(String::as_str)
    }

    /// `Err` if the caller may not read it.
    pub fn get(&self, address: &Address) -> Result<Option<Arc<Source>>, Hidden> {
        self.read.get(address).cloned().ok_or(Hidden)
    }

    /// A list may bring other sources than the `wanted`, and no other Secrets than the `followed`. With `is_for_many`,
    /// the first look takes lists however few the sources are.
    pub async fn read(
        &mut self,
        wanted: BTreeSet<Address>,
        followed: &BTreeSet<Address>,
        is_for_many: bool,
        forbidden: &mut Forbidden,
    ) -> anyhow::Result<()> {
        let few = if is_for_many && !std::mem::replace(&mut self.has_read_before, true) { 0 } else { FEW };
        let mut unread = self.keep_unmoved(wanted);
        for kind in [SourceKind::ConfigMap, SourceKind::Secret, SourceKind::ProviderClass] {
            if unread.iter().filter(|(_, source)| source.kind == kind).count() <= few {
                continue;
            }
            let listed = match kind {
                SourceKind::ConfigMap => self.read_list(kind, self.namespace, None, &mut unread).await,
                SourceKind::Secret => self.read_secrets(followed, &mut unread).await,
                SourceKind::ProviderClass => self.read_classes(&mut unread).await,
            };
            // A role may have `get` alone on classes.
            if allow(forbidden, kind, listed)?.is_none() && kind != SourceKind::ProviderClass {
                unread.retain(|(_, source)| source.kind != kind);
            }
        }
        let fetch = async |address: Address| {
            let answer = fetch::fetch(self.api, &self.scope, &address.0, &address.1, |_| false).await;
            (address, answer)
        };
        let mut answers = stream::iter(unread).map(fetch).buffer_unordered(CONCURRENT_READS);
        while let Some((address, answer)) = answers.next().await {
            self.read.extend(allow(forbidden, address.1.kind, answer)?.map(|answer| (address, answer.source)));
        }
        Ok(())
    }

    /// Keeps what the listing shows to be absent, or as it was at the last look. Returns the rest.
    fn keep_unmoved(&mut self, mut wanted: BTreeSet<Address>) -> BTreeSet<Address> {
        let earlier = std::mem::take(&mut self.read);
        wanted.retain(|address| {
            let version = self.outline(address).map(|outline| outline.version);
            let known = earlier.get(address).cloned().flatten().filter(|known| Some(known.version) == version);
            let is_unmoved = self.is_listed(address) && (version.is_none() || known.is_some());
            self.read.extend(is_unmoved.then(|| (address.clone(), known)));
            !is_unmoved
        });
        wanted
    }

    async fn read_list(
        &mut self,
        kind: SourceKind,
        namespace: Option<&str>,
        fields: Option<&str>,
        unread: &mut BTreeSet<Address>,
    ) -> client::Result<()> {
        let keep = |object: &Value| {
            let address = address_of(kind, object, "metadata.name").and_then(|address| unread.take(&address));
            self.read.extend(address.map(|it| (it, Some(fetch::reduce(&self.scope, kind, object).into()))));
        };
        self.api.list(Resource::source(kind).within(namespace), Query { fields, ..Query::default() }, keep).await
    }

    /// In one list, if a selector can name all that is to be left out. If not, it tries that for each namespace.
    async fn read_secrets(
        &mut self,
        followed: &BTreeSet<Address>,
        unread: &mut BTreeSet<Address>,
    ) -> client::Result<()> {
        if let Some(fields) = selector(self.listed.iter().map(|(name, it)| (&**name, it)), followed) {
            self.read_list(SourceKind::Secret, self.namespace, Some(&fields), unread).await?;
        }
        let mut counts = HashMap::<_, usize>::new();
        for (namespace, _) in unread.iter().filter(|(_, it)| it.kind == SourceKind::Secret && self.namespace.is_none())
        {
            *counts.entry(namespace.clone()).or_default() += 1;
        }
        for (namespace, _) in counts.iter().filter(|(_, count)| **count > 1) {
            if let Some(fields) = selector([(&**namespace, self.listing(namespace))], followed) {
                self.read_list(SourceKind::Secret, Some(namespace), Some(&fields), unread).await?;
            }
        }
        Ok(())
    }

    /// A SecretProviderClass has the versions that pods report, and none if the cluster has no such driver.
    async fn read_classes(&mut self, unread: &mut BTreeSet<Address>) -> client::Result<()> {
        const KIND: SourceKind = SourceKind::ProviderClass;
        let (mut reports, mut classes) = (HashMap::<_, Reports>::new(), HashMap::new());
        let listed = async {
            let add = |status: &Value| {
                if let Some(class) = address_of(KIND, status, "status.secretProviderClassName") {
                    reports.entry(class.clone()).or_default().add(class.1.name(), status, false);
                }
            };
            self.api.list(Resource::CSI_POD_STATUSES.within(self.namespace), Query::default(), add).await?;
            let add =
                |it: &Value| classes.extend(address_of(KIND, it, "metadata.name").map(|class| (class, it.clone())));
            self.api.list(Resource::source(KIND).within(self.namespace), Query::METADATA, add).await
        };
        listed.await.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
        for address in unread.extract_if(.., |(_, source)| source.kind == KIND) {
            let (data, class) = (reports.remove(&address).and_then(Reports::source), classes.remove(&address));
            let class = class.unwrap_or_default();
            self.read.insert(address, data.map(|data| data.described(self.scope.visibility(&class), &class).into()));
        }
        Ok(())
    }
}

/// Most clusters do not follow CSI volumes, and a workload that needs one says so itself.
fn allow<T>(forbidden: &mut Forbidden, kind: SourceKind, answer: client::Result<T>) -> anyhow::Result<Option<T>> {
    match kind {
        SourceKind::ProviderClass => Forbidden::ignore(answer),
        kind => forbidden.allow(Resource::source(kind), answer),
    }
}

/// Of the source in the object's namespace whose name is at `path`.
fn address_of(kind: SourceKind, object: &Value, path: &str) -> Option<Address> {
    Some((object.text("metadata.namespace")?.to_owned(), SourceRef::new(kind, object.text(path)?)?))
}

/// The field selector that leaves out each Secret which is not followed. `None` if it would be too long.
fn selector<'a>(
    listings: impl IntoIterator<Item = (&'a str, &'a Listing)>,
    followed: &BTreeSet<Address>,
) -> Option<String> {
    let mut terms = BTreeSet::from([NOT_HELMS.to_owned()]);
    for (namespace, listing) in listings {
        let secrets =
            listing.sources().filter(|it| it.kind == SourceKind::Secret && !it.name().starts_with(HELMS_PREFIX));
        let (some, others): (Vec<_>, Vec<_>) =
            secrets.partition(|secret| followed.contains(&address(namespace, secret)));
        if some.is_empty() && !others.is_empty() {
            terms.insert(format!("metadata.namespace!={namespace}"));
        } else {
            terms.extend(others.iter().map(|secret| format!("metadata.name!={}", secret.name())));
        }
    }
    Some(Vec::from_iter(terms).join(",")).filter(|selector| selector.len() <= LONGEST_SELECTOR)
}
