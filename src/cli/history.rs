//! `restamp history`: each restart, as far as the retained revisions tell.
//!
//! Kubernetes copies a workload's annotations to its revisions, and so the record with its last restart.
//! For a pinned workload it also lists the revisions themselves, which is what an undo can go back to.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    area::Area,
    arguments::{Named, Namespace},
    finder::Finder,
    forbidden::Forbidden,
    output::{self, Format, print},
};
use crate::{
    cluster::client::{Query, Resource},
    model::{
        annotation::RECORD,
        group::{Group, Member, progress},
        json::Lenient,
        policy::Method,
        record::Stored,
        report::State,
        restart::{Outcome, Restart, Step},
        source::SourceRef,
        text::list,
        workload::Revision,
    },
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

#[derive(Serialize)]
struct Retained {
    revision: i64,
    created: Timestamp,
    pins: BTreeMap<SourceRef, String>,
    /// The pinned sources whose snapshot does not exist.
    gone: Vec<SourceRef>,
}

#[derive(Serialize)]
struct Row {
    at: Timestamp,
    /// Empty if no revision has kept it.
    cause: Vec<SourceRef>,
    method: Option<Method>,
    undo: bool,
    outcome: String,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, mut forbidden) = (arguments.namespace.resolve(&finder.api), Forbidden::default());
    let area = Area::read(&finder.api, Some(namespace)).await?;
    let (named, group) = finder.find(&arguments.workload, &area, &mut forbidden).await?;
    let mut kept = Vec::new();
    if let Some(plural) = group.id().kind.revisions {
        let add = |revision: &Value| {
            let mut owners = revision.items("metadata.ownerReferences").iter();
            if owners.any(|owner| owner.text("uid") == Some(&group.holder.workload.uid)) {
                kept.extend(
                    Stored::parse(revision.annotation(RECORD)).record().and_then(|it| it.restarts.last().cloned()),
                );
            }
        };
        let revisions = Resource::new("apps/v1", plural);
        forbidden.allow(revisions, finder.api.list(revisions.within(Some(namespace)), Query::METADATA, add).await)?;
    }
    let revisions = retained(finder, &named, &group).await?;
    forbidden.report();

    let items = rows(&group, kept, Timestamp::now());
    match arguments.output {
        Some(format) => return Ok(print(format.render(&Report { items, revisions })?)?),
        None if items.is_empty() => eprintln!("restamp has no record of restarting {} in {namespace}", named.id()),
        None => {
            let header = ["TIME", "AGE", "CAUSE", "METHOD", "OUTCOME"].map(str::to_owned).into();
            let rows: Vec<_> = std::iter::once(header).chain(items.iter().map(Row::cells)).collect();
            output::table(&rows).iter().try_for_each(print)?;
        }
    }
    if !revisions.is_empty() {
        let header = ["REVISION", "AGE", "SNAPSHOTS"].map(str::to_owned).into();
        let rows: Vec<_> = std::iter::once(header).chain(revisions.iter().map(Retained::cells)).collect();
        (!items.is_empty()).then(String::new).into_iter().chain(output::table(&rows)).try_for_each(print)?;
    }
    Ok(())
}

async fn retained(finder: &Finder, named: &Member, group: &Group) -> anyhow::Result<Vec<Retained>> {
    let revisions = Forbidden::ignore(finder.revisions(named, group).await)?.unwrap_or_default();
    if revisions.iter().all(|revision| revision.pins().is_empty()) {
        return Ok(Vec::new());
    }
    let mut gone: BTreeSet<_> = revisions.iter().flat_map(|it| it.pins().snapshots().collect::<Vec<_>>()).collect();
    for kind in gone.iter().map(|snapshot| snapshot.kind).collect::<BTreeSet<_>>() {
        let found =
            |object: &Value| gone.retain(|it| it.kind != kind || object.text("metadata.name") != Some(it.name()));
        let listed =
            finder.api.list(Resource::source(kind).within(Some(&group.id().namespace)), Query::METADATA, found);
        if Forbidden::ignore(listed.await)?.is_none() {
            gone.retain(|snapshot| snapshot.kind != kind);
        }
    }
    let retained = |revision: &Revision| {
        let pins = revision.pins();
        let is_gone = |source: &&SourceRef| pins.get(source).is_some_and(|pin| gone.contains(&pin.target(source)));
        let gone = pins.sources().filter(is_gone).cloned().collect();
        Retained { revision: revision.number, created: revision.created, pins: pins.names(), gone }
    };
    Ok(revisions.iter().map(retained).collect())
}

impl Retained {
    fn cells(&self) -> Vec<String> {
        let snapshot = |(source, name)| format!("{name}{}", if self.gone.contains(source) { " (gone)" } else { "" });
        let snapshots = if self.pins.is_empty() { "<none>".to_owned() } else { list(self.pins.iter().map(snapshot)) };
        vec![self.revision.to_string(), output::relative(self.created), snapshots]
    }
}

/// Oldest first. Each restart knows the time and the outcome of the one before it, even where no revision has that.
fn rows(group: &Group, kept: Vec<Restart>, now: Timestamp) -> Vec<Row> {
    let latest = group.record().and_then(|record| record.restarts.last().cloned());
    let restarts: BTreeMap<_, _> =
        kept.into_iter().chain(latest.clone()).map(|it| ((it.at, it.previous, it.id()), it)).collect();
    let mut rows: Vec<Row> = Vec::new();
    for restart in restarts.into_values() {
        if let Some(at) = restart.previous {
            if rows.last().is_none_or(|row| row.at < at) {
                rows.push(Row { at, cause: Vec::new(), method: None, undo: false, outcome: UNKNOWN.to_owned() });
            }
            // A release that stored no method stored no outcomes either. Nothing follows a rerun's Job.
            let is_noted = restart.method.is_some_and(|method| method != Method::Rerun);
            if let Some(before) = rows.last_mut().filter(|row| row.at == at && is_noted) {
                before.outcome = restart.supersedes.map_or_else(|| COMPLETED.to_owned(), |it| it.to_string());
            }
        }
        let outcome = match restart.outcome {
            _ if restart.method == Some(Method::Rerun) => "started".to_owned(),
            _ if latest.as_ref() == Some(&restart) => outcome_so_far(group, &restart, now),
            Some(outcome) => outcome.to_string(),
            None => (if restart.step == Step::Ended { COMPLETED } else { UNKNOWN }).to_owned(),
        };
        rows.push(Row { at: restart.at, cause: restart.cause, method: restart.method, undo: restart.undo, outcome });
    }
    rows
}

const COMPLETED: &str = "completed";
const UNKNOWN: &str = "unknown";

fn outcome_so_far(group: &Group, last: &Restart, now: Timestamp) -> String {
    match State::of_last_restart(group, now) {
        State::Current => {
            last.outcome.filter(|_| last.step == Step::Ended).map_or_else(|| COMPLETED.to_owned(), |it| it.to_string())
        }
        State::Failed => progress::failure(group, last).unwrap_or(Outcome::Failed).to_string(),
        state => state.to_string(),
    }
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let unknown = || "<unknown>".to_owned();
        vec![
            self.at.to_string(),
            output::relative(self.at),
            if self.cause.is_empty() { unknown() } else { list(&self.cause) },
            if self.undo { "undo".to_owned() } else { self.method.map_or_else(unknown, |method| method.to_string()) },
            self.outcome.clone(),
        ]
    }
}
