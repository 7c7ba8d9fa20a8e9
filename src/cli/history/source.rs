//! The restarts that one source has caused, across the workloads that follow it.

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{kept, restarts};
use crate::{
    cli::{
        area::Area,
        finder::Finder,
        forbidden::Forbidden,
        naming::Name,
        output::{self, Format, print},
    },
    cluster::client::{Api, Query, Resource},
    model::{group::Group, source::SourceRef, text::list},
};

const HEADER: [&str; 7] = ["NAMESPACE", "WORKLOAD", "TIME", "AGE", "CHANGE", "METHOD", "OUTCOME"];

#[derive(Serialize)]
struct Report<'a> {
    source: &'a SourceRef,
    items: &'a [Row],
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    workload: String,
    #[serde(flatten)]
    restart: restarts::Row,
}

pub async fn run(finder: &Finder, source: &SourceRef, area: &Area<'_>, output: Option<Format>) -> anyhow::Result<()> {
    let (namespace, mut forbidden) = (area.namespace, Forbidden::default());
    let mut groups = finder.groups(area, &mut forbidden, |_, _| {}).await?;
    groups.retain(|group| group.record().is_some());
    let mut kept = kept::of_all(&finder.api, namespace, &groups, &mut forbidden).await?;
    forbidden.report();

    let (now, mut rows) = (Timestamp::now(), Vec::new());
    for group in &groups {
        let all = restarts::rows(group, kept.remove(&group.holder.workload.uid).unwrap_or_default(), now);
        let caused = all.into_iter().filter(|row| row.cause.iter().any(|it| is_meant(it, source, namespace)));
        let id = group.first_owner().id();
        rows.extend(caused.map(|restart| Row {
            namespace: id.namespace.to_string(),
            workload: id.to_string(),
            restart,
        }));
    }
    rows.sort_by(|a, b| (a.restart.at, &a.namespace, &a.workload).cmp(&(b.restart.at, &b.namespace, &b.workload)));

    let place = namespace.unwrap_or("any namespace");
    let follows = |group: &Group| group.record().is_some_and(|record| record.sources.contains_key(source));
    if rows.is_empty() && !groups.iter().any(follows) {
        ensure!(may_exist(&finder.api, source, namespace).await?, "there is no {source} in {place}");
    }
    match output {
        Some(format) => print(format.render(&Report { source, items: &rows })?)?,
        None if rows.is_empty() => eprintln!("restamp has no record of a restart for {source} in {place}"),
        None => print_table(&rows, namespace)?,
    }
    Ok(())
}

/// In all namespaces, a source also counts for those that follow it from another.
fn is_meant(cause: &SourceRef, source: &SourceRef, namespace: Option<&str>) -> bool {
    cause == source || (namespace.is_none() && cause.at_home() == *source)
}

/// A misspelt name must not pass for a source that has caused nothing.
async fn may_exist(api: &Api, source: &SourceRef, namespace: Option<&str>) -> anyhow::Result<bool> {
    let (by_name, mut exists) = (format!("metadata.name={}", source.name()), false);
    let query = Query { fields: Some(&by_name), ..Query::METADATA };
    match api.list(Resource::source(source.kind).within(namespace), query, |_: &Value| exists = true).await {
        Err(error) if error.is_not_found() => Ok(false),
        listed => Ok(Forbidden::ignore(listed)?.is_none() || exists),
    }
}

fn print_table(rows: &[Row], namespace: Option<&str>) -> std::io::Result<()> {
    let cells = |Row { namespace, workload, restart }: &Row| {
        [
            namespace.clone(),
            workload.clone(),
            restart.at.to_string(),
            output::relative(restart.at),
            list(&restart.cause),
            restart.method_in_words(),
            restart.outcome.clone(),
        ]
    };
    let lines = std::iter::once(HEADER.map(str::to_owned)).chain(rows.iter().map(cells));
    let lines: Vec<_> = lines.map(|line| line.into_iter().skip(namespace.iter().len()).collect()).collect();
    output::table(&lines).iter().try_for_each(print)?;
    for row in rows {
        if let Some(failure) = &row.restart.failure {
            let name = Name::new(&row.workload, &row.namespace, namespace);
            eprintln!("the restart of {name} at {}: {failure}", row.restart.at);
        }
    }
    Ok(())
}
