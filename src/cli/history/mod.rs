//! `restamp history`: each retained revision and each restart, as far as the revisions tell.

mod restarts;
mod retained;
mod table;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::{restarts::Row, retained::Retained};
use super::{
    area::Area,
    arguments::{Named, Namespace},
    finder::Finder,
    forbidden::Forbidden,
    output::{Format, print},
};
use crate::{
    cluster::client::{Query, Resource},
    model::{annotation::RECORD, group::Group, json::Lenient, record::Stored, restart::Restart, workload::Revision},
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    #[command(flatten)]
    namespace: Namespace,
    /// Print json or yaml in place of the table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Report {
    items: Vec<Row>,
    /// Empty unless one is pinned.
    revisions: Vec<Retained>,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, mut forbidden) = (arguments.namespace.resolve(&finder.api), Forbidden::default());
    let area = Area::read(&finder.api, Some(namespace)).await?;
    let (named, group) = finder.find(&arguments.workload, &area, &mut forbidden).await?;
    let kept = kept_restarts(finder, &group, &mut forbidden).await?;
    let revisions = Forbidden::ignore(finder.revisions(&named, &group).await)?.unwrap_or_default();
    let mut revisions = retained::read(finder, &group, &revisions, &kept).await?;
    forbidden.report();

    let items = restarts::rows(&group, kept.into_values().collect(), Timestamp::now());
    let has_pins = revisions.iter().any(|revision| !revision.pins.is_empty());
    match arguments.output {
        Some(format) => {
            revisions.retain(|_| has_pins);
            print(format.render(&Report { items, revisions })?)?;
        }
        None if items.is_empty() && !has_pins => {
            eprintln!("restamp has no record of restarting {} in {namespace}", named.id());
        }
        None => {
            table::render(&items, &revisions).iter().try_for_each(print)?;
            let failures = items.iter().filter_map(|row| Some((row.at, row.failure.as_ref()?)));
            failures.for_each(|(at, failure)| eprintln!("the restart at {at}: {failure}"));
        }
    }
    Ok(())
}

/// The last restart in each revision's copy of the record, by the revision's number.
async fn kept_restarts(
    finder: &Finder,
    group: &Group,
    forbidden: &mut Forbidden,
) -> anyhow::Result<BTreeMap<i64, Restart>> {
    let mut kept = BTreeMap::new();
    let Some(plural) = group.id().kind.revisions else { return Ok(kept) };
    let add = |object: &Value| {
        let revision = Revision::of(object);
        if revision.owner.as_ref() == Some(&group.holder.workload.uid) {
            let record = Stored::parse(object.annotation(RECORD)).record();
            kept.extend(record.and_then(|it| Some((revision.number, it.restarts.last()?.clone()))));
        }
    };
    let revisions = Resource::new("apps/v1", plural);
    let listed = finder.api.list(revisions.within(Some(&group.id().namespace)), Query::default(), add).await;
    forbidden.allow(revisions, listed)?;
    Ok(kept)
}
