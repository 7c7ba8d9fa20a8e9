//! The retained revisions, and how the snapshots of each differ from those before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::{finder::Finder, forbidden::Forbidden},
    cluster::client::{Resource, fetch},
    model::{
        group::{Group, LastGood},
        policy::Scope,
        restart::Restart,
        source::{Checksum, KeySet, Pin, Source, SourceRef},
        workload::{Images, Revision},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Retained {
    pub revision: i64,
    pub created: Timestamp,
    pub images: Vec<String>,
    pub pins: BTreeMap<SourceRef, String>,
    /// The followed keys in which its snapshots differ from those of the revision before it.
    pub changed: BTreeMap<SourceRef, BTreeSet<String>>,
    /// The pinned sources whose snapshot does not exist.
    pub gone: Vec<SourceRef>,
    pub last_good: bool,
    /// The id of the last restart in its copy of the record.
    #[serde(skip)]
    pub restart: Option<Checksum>,
}

/// What is in each snapshot that the caller may read. `None` if it is gone.
struct Snapshots(BTreeMap<SourceRef, Option<Source>>);

/// `kept` has the last restart in each revision's copy of the record, by its number.
pub async fn read(
    finder: &Finder,
    group: &Group,
    revisions: &[Revision],
    kept: &BTreeMap<i64, Restart>,
) -> anyhow::Result<Vec<Retained>> {
    let snapshots = Snapshots::read(finder, group, revisions).await?;
    let good = LastGood::of(group, revisions).filter(|good| !good.pins.is_empty());
    let good = good.and_then(|good| Some(good.revisions.first()?.number));
    let retained = |revision: &Revision| {
        let (pins, before) = (revision.pins(), before(revision, revisions).map(Revision::pins).unwrap_or_default());
        let changed = |(source, pin): (&SourceRef, Pin)| {
            let keys = group.record().and_then(|it| it.sources.get(source)).map_or(KeySet::ALL, |it| it.keys.clone());
            let (then, now) = (snapshots.content(source, before.get(source)?)?, snapshots.content(source, pin)?);
            Some((source.clone(), now.changed_since(&then, &keys))).filter(|(_, keys)| !keys.is_empty())
        };
        let is_gone = |(source, pin): &(&SourceRef, Pin)| snapshots.0.get(&pin.target(source)) == Some(&None);
        Retained {
            revision: revision.number,
            created: revision.created,
            images: Images::by_container(&revision.template).into_values().map(str::to_owned).collect(),
            pins: pins.names(),
            changed: pins.iter().filter_map(changed).collect(),
            gone: pins.iter().filter(is_gone).map(|(source, _)| source.clone()).collect(),
            last_good: good == Some(revision.number),
            restart: kept.get(&revision.number).map(Restart::id),
        }
    };
    Ok(revisions.iter().map(retained).collect())
}

/// One that has come back has a new number, so the revision that first followed it may now have the lowest.
fn before<'a>(revision: &Revision, revisions: &'a [Revision]) -> Option<&'a Revision> {
    let others = || revisions.iter().filter(|it| it.number != revision.number);
    let by_number = others().rfind(|it| it.number < revision.number);
    let by_age = others().filter(|it| it.created <= revision.created).max_by_key(|it| it.created);
    by_number.filter(|it| it.number + 1 == revision.number).or(by_age.filter(|_| revision.number > 1))
}

impl Snapshots {
    async fn read(finder: &Finder, group: &Group, revisions: &[Revision]) -> anyhow::Result<Self> {
        let names: BTreeSet<_> = revisions.iter().flat_map(|it| it.pins().snapshots().collect::<Vec<_>>()).collect();
        let mut snapshots = BTreeMap::new();
        for name in names {
            let path = Resource::source(name.kind).object(&group.id().namespace, name.name());
            if let Some(object) = Forbidden::ignore(finder.api.get::<Value>(path).await)? {
                let content = object.map(|object| fetch::reduce(&Scope::default(), name.kind, &object));
                snapshots.insert(name, content);
            }
        }
        Ok(Self(snapshots))
    }

    fn content(&self, source: &SourceRef, pin: Pin) -> Option<Source> {
        if pin == Pin::Absent { Some(Source::default()) } else { self.0.get(&pin.target(source))?.clone() }
    }
}
