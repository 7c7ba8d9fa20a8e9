//! `restamp status`: where each followed workload stands.

mod report;

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::sync::Notify;

use self::report::{Report, Row};
use crate::{
    app::flags::SystemNamespace,
    cli::{
        arguments::Namespaces,
        finder::Finder,
        output::{self, Format, print},
        selection::Selection,
        survey::Surveyor,
        way::Way,
    },
    cluster::{
        cache::watch::{Watch, Watcher},
        client::Resource,
    },
    model::{policy::value, report::State, source::SourceKind, text::list},
    observe::metrics::Metrics,
    tasks::Tasks,
};

/// A rollout is a burst of events, and one look is enough for all of them.
const PACE: Duration = Duration::from_millis(500);
/// No watch here tells of a pod that has gone, an Event, or a Lease that has run out.
const POLL: Duration = Duration::from_secs(5);
const QUIET_POLL: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// Only those that have changed or restarted within this time, as in 1h
    #[arg(long, value_name = "DURATION", value_parser = value::duration)]
    since: Option<SignedDuration>,
    /// Print json or yaml instead of the table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Keep running, and print each workload again when it changes
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { selection, output, .. } = arguments;
    let namespace = arguments.namespaces.resolve(&finder.api);
    let changed = Arc::new(Notify::new());
    if arguments.watch {
        watch(finder, namespace, &changed);
    }
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, selection);
    let survey = surveyor.take().await?;
    survey.check_followed(selection)?;
    let mut report = Report::of(survey, arguments.since);
    surveyor.forbidden.report();
    match output {
        Some(format) => print(format.render(&report)?)?,
        None if report.items.is_empty() => {
            let since = arguments.since.map(|since| format!(" that has changed or restarted in the last {since:#}"));
            eprintln!("{}{}", selection.nothing_in(namespace), since.unwrap_or_default());
        }
        None => {
            print_table(&report.items, namespace, None)?;
            print_ways(report.changes.iter().filter(|way| !way.is_over))?;
        }
    }
    report.remarks(namespace).for_each(|remark| eprintln!("{remark}"));
    if !arguments.watch {
        return Ok(());
    }
    loop {
        let is_quiet = report.warnings.is_empty()
            && report.items.iter().all(|row| row.state == State::Current)
            && report.changes.iter().all(|way| way.is_over);
        let _ = tokio::time::timeout(if is_quiet { QUIET_POLL } else { POLL }, changed.notified()).await;
        tokio::time::sleep(PACE).await;
        let before = std::mem::replace(&mut report, Report::of(surveyor.take().await?, arguments.since));
        let news = report.news_since(&before);
        news.remarks(namespace).for_each(|remark| eprintln!("{remark}"));
        match output {
            _ if news.items.is_empty() && news.changes.is_empty() => {}
            Some(Format::Yaml) => print(format!("---\n{}", Format::Yaml.render(&news)?))?,
            Some(format) => print(format.render(&news)?)?,
            None => {
                print_table(&report.items, namespace, Some(&news.items).filter(|_| !before.items.is_empty()))?;
                print_ways(&news.changes)?;
            }
        }
    }
}

fn watch(finder: &Finder, namespace: Option<&str>, changed: &Arc<Notify>) {
    let watcher = Watcher { api: finder.api.clone(), metrics: Metrics::new(false).into(), tasks: Tasks::default() };
    let workloads = finder.kinds.iter().map(|kind| (Resource::workload(kind), kind.custom));
    for (resource, optional) in workloads.chain(SourceKind::CORE.map(|kind| (Resource::source(kind), false))) {
        let (namespace, changed) = (namespace.map(str::to_owned), changed.clone());
        watcher.start(Watch { optional, namespace, ..Watch::metadata(resource) }, move |_| changed.notify_one());
    }
}

fn print_ways<'a>(ways: impl IntoIterator<Item = &'a Way>) -> std::io::Result<()> {
    ways.into_iter().try_for_each(|way| print(format!("\n{}", way.bars().join("\n"))))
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
            or_none(list(
                row.sources
                    .iter()
                    .map(|it| if row.pins.contains_key(it) { format!("{it} (pinned)") } else { it.to_string() }),
            )),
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
