//! `restamp history`: each retained revision and each restart, as far as the revisions tell.

mod kept;
mod restarts;
mod retained;
mod source;
mod table;

use jiff::Timestamp;
use serde::Serialize;

use self::{restarts::Row, retained::Retained};
use super::{
    area::Area,
    arguments::{Named, Namespaces},
    finder::Finder,
    forbidden::Forbidden,
    output::{Format, print},
    selection::Selection,
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A workload, such as deploy/web, or a ConfigMap or Secret, such as secret/db
    #[arg(value_name = "KIND/NAME")]
    subject: Named,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Print json or yaml instead of the table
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
    let (namespace, mut forbidden) = (arguments.namespaces.resolve(&finder.api), Forbidden::default());
    Selection::one(&arguments.subject).check(namespace)?;
    let area = Area::read(&finder.api, namespace).await?;
    if let Some(source) = arguments.subject.source() {
        return source::run(finder, &source, &area, arguments.output).await;
    }
    let (named, group) = finder.find(&arguments.subject, &area, &mut forbidden).await?;
    let kept = kept::of_one(&finder.api, &group, &mut forbidden).await?;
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
            eprintln!("restamp has no record of restarting {} in {}", named.id(), named.id().namespace);
        }
        None => {
            table::render(&items, &revisions).iter().try_for_each(print)?;
            let failures = items.iter().filter_map(|row| Some((row.at, row.failure.as_ref()?)));
            failures.for_each(|(at, failure)| eprintln!("the restart at {at}: {failure}"));
        }
    }
    Ok(())
}
