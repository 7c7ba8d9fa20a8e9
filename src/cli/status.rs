//! `restamp status`: where each followed workload stands.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Notify;

use super::{
    arguments::Namespaces,
    finder::{self, Finder, Forbidden},
    output::{self, Format, print},
};
use crate::{
    cluster::{
        cache::watch::{Watch, Watcher},
        client::Resource,
    },
    model::{
        group::Group,
        record::{HeldRestart, HoldKind},
        report::State,
        source::{ConfigHash, SourceRef},
        text::list,
    },
    observe::metrics::Metrics,
    tasks::Tasks,
};

/// A rollout is a burst of events, and one look is enough for all of them.
const PACE: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Print json or yaml in place of the table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Keep running, and print each workload again when it changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    workload: String,
    /// The object that holds the template, if that is another.
    target: Option<String>,
    trigger: &'static str,
    sources: Vec<SourceRef>,
    state: State,
    pending: Option<Pending>,
    last_restart: Option<LastRestart>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct LastRestart {
    at: Timestamp,
    cause: Vec<SourceRef>,
}

/// The output has fields of its own, so that it stays as it is when the record gains one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Pending {
    hash: ConfigHash,
    change: String,
    hold: HoldKind,
    reason: String,
    since: Timestamp,
    next_attempt: Option<Timestamp>,
}

impl From<HeldRestart> for Pending {
    fn from(HeldRestart { hash, change, hold, reason, since, next_attempt, .. }: HeldRestart) -> Self {
        Self { hash, change, hold, reason, since, next_attempt }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    items: &'a [Row],
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let namespace = arguments.namespaces.resolve(&finder.api);
    let changed = Arc::new(Notify::new());
    if arguments.watch {
        watch(finder, namespace, &changed);
    }
    let mut forbidden = Forbidden::default();
    let mut rows = look(finder, namespace, &mut forbidden).await?;
    forbidden.report();
    match arguments.output {
        Some(format) => print(format.render(&Report { items: &rows })?)?,
        None if rows.is_empty() => eprintln!("restamp follows no workload in {}", namespace.unwrap_or("any namespace")),
        None => print_table(&rows, namespace, None)?,
    }
    if !arguments.watch {
        return Ok(());
    }
    loop {
        changed.notified().await;
        tokio::time::sleep(PACE).await;
        let before = std::mem::replace(&mut rows, look(finder, namespace, &mut forbidden).await?);
        let before: HashMap<_, _> = before.iter().map(|row| ((&row.namespace, &row.workload), row)).collect();
        let is_news = |row: &Row| before.get(&(&row.namespace, &row.workload)) != Some(&row);
        let news: Vec<_> = rows.iter().filter(|row| is_news(row)).cloned().collect();
        match arguments.output {
            _ if news.is_empty() => {}
            Some(Format::Yaml) => print(format!("---\n{}", Format::Yaml.render(&Report { items: &news })?))?,
            Some(format) => print(format.render(&Report { items: &news })?)?,
            None => print_table(&rows, namespace, Some(&news).filter(|_| !before.is_empty()))?,
        }
    }
}

fn watch(finder: &Finder, namespace: Option<&str>, changed: &Arc<Notify>) {
    let watcher = Watcher { api: finder.api.clone(), metrics: Metrics::new(false).into(), tasks: Tasks::default() };
    for &kind in &finder.kinds {
        let (namespace, changed) = (namespace.map(str::to_owned), changed.clone());
        let watch = Watch { namespace, optional: kind.custom, ..Watch::metadata(Resource::workload(kind)) };
        watcher.start(watch, move |_| changed.notify_one());
    }
}

async fn look(finder: &Finder, namespace: Option<&str>, forbidden: &mut Forbidden) -> anyhow::Result<Vec<Row>> {
    let mut rows: Vec<_> = finder.groups(namespace, forbidden, |_, _| {}).await?.iter().flat_map(rows).collect();
    rows.sort_by(|a, b| (&a.namespace, &a.workload).cmp(&(&b.namespace, &b.workload)));
    Ok(rows)
}

/// A row for each member that owns pods.
fn rows(group: &Group) -> Vec<Row> {
    let Some(policy) = finder::policy(group) else { return Vec::new() };
    let (holder, record) = (&group.holder, group.record());
    let row = Row {
        namespace: holder.id().namespace.to_string(),
        workload: holder.id().to_string(),
        target: None,
        trigger: policy.trigger().as_str(),
        sources: record.iter().flat_map(|record| record.sources.keys().cloned()).collect(),
        state: State::of(group, Timestamp::now()).0,
        pending: holder.marks.held().map(Pending::from),
        last_restart: record.and_then(|record| record.last).map(|last| LastRestart { at: last.at, cause: last.cause }),
    };
    if group.referrers.is_empty() {
        return vec![row];
    }
    let target = Some(holder.id().to_string());
    group
        .referrers
        .iter()
        .map(|r| Row { workload: r.id().to_string(), target: target.clone(), ..row.clone() })
        .collect()
}

/// With `only`, just those rows, in the columns of the whole table.
fn print_table(rows: &[Row], namespace: Option<&str>, only: Option<&Vec<Row>>) -> std::io::Result<()> {
    let or_none = |text: String| if text.is_empty() { "<none>".to_owned() } else { text };
    let cells = |row: &Row| {
        let hold =
            row.pending.as_ref().filter(|_| row.state == State::Held).map(|pending| format!(" ({})", pending.hold));
        [
            row.namespace.clone(),
            row.workload.clone(),
            row.trigger.to_owned(),
            or_none(list(&row.sources)),
            format!("{}{}", row.state, hold.unwrap_or_default()),
            row.last_restart.as_ref().map_or_else(|| "<never>".to_owned(), |last| output::relative(last.at)),
            or_none(list(row.last_restart.iter().flat_map(|last| &last.cause))),
        ]
    };
    let header = ["NAMESPACE", "WORKLOAD", "TRIGGER", "SOURCES", "STATE", "LAST RESTART", "CAUSE"].map(str::to_owned);
    let all = std::iter::once(header).chain(rows.iter().map(cells));
    let mut lines =
        output::table(&all.map(|row| row.into_iter().skip(namespace.iter().len()).collect()).collect::<Vec<_>>())
            .into_iter();
    lines.next().filter(|_| only.is_none()).map_or(Ok(()), print)?;
    let mut shown = lines.zip(rows).filter(|(_, row)| only.is_none_or(|only| only.contains(row)));
    shown.try_for_each(|(line, row)| print(output::paint(&line, row.state)))
}
