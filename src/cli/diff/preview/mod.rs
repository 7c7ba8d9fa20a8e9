//! `restamp diff -f`: what applying some files would change, and what restamp would then do. It only reads.
//!
//! Each [`manifest`] in the [`files`] is [applied](apply) in memory, which gives a [`change`]. The [`fate`] of each
//! workload that this concerns is a part of the [`impact`], and that goes into the [`report`].

mod apply;
mod change;
mod fate;
mod files;
mod impact;
mod manifest;
mod rekey;
mod report;
mod text;

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitCode};

use futures::{StreamExt as _, stream};
use serde_json::Value;

use self::{change::Change, files::Files, impact::Impact, manifest::Manifest, report::Report};
use crate::{
    cli::{
        finder::Finder,
        output::{Format, print},
    },
    cluster::client::Resource,
    model::{policy::Scope, source::SourceRef},
};

/// The exit codes of `kubectl diff`.
const DIFFERENT: u8 = 1;
pub const ERROR: u8 = 2;
const CONCURRENT_READS: usize = 8;

#[derive(Debug, clap::Args)]
#[group(id = "files")]
pub struct Arguments {
    /// Preview an apply of the ConfigMaps and Secrets in this file or directory, or - for standard input
    #[arg(short, long, value_name = "PATH", conflicts_with = "all_namespaces")]
    filename: Vec<PathBuf>,
    /// Read subdirectories too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Who applies the files, which decides what keys are removed [default: whoever has applied each object]
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// `namespace` is for the objects that name none.
pub async fn run(
    connect: impl AsyncFn() -> anyhow::Result<Finder>,
    arguments: &Arguments,
    namespace: Option<&str>,
    system: &str,
) -> anyhow::Result<ExitCode> {
    let files = Files::read(&arguments.filename, arguments.recursive)?;
    files.remark_on_others().inspect(|remark| eprintln!("restamp: {remark}"));
    let (finder, mut report) = (connect().await?, Report::default());
    let manifests = placed(&files.manifests, namespace.unwrap_or(finder.api.default_namespace()), &mut report);
    let changes = changes(&finder, manifests, arguments.field_manager.as_deref(), &mut report).await?;
    let (changes, unchanged): (Vec<_>, Vec<_>) = changes.into_iter().partition(Change::is_real);
    let impact = Impact::of(&finder, &changes, system).await?;
    report.add(changes, unchanged.len(), impact);

    let lines =
        arguments.output.map_or_else(|| Ok(text::lines(&report)), |it| it.render(&report).map(|it| vec![it]))?;
    // A reader that has gone, as `head` does, must not turn a difference into none.
    lines
        .iter()
        .try_for_each(print)
        .or_else(|it| if it.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(it) })?;
    text::remarks(&report).iter().for_each(|remark| eprintln!("restamp: {remark}"));
    Ok(match (report.errors.is_empty(), report.sources.is_empty()) {
        (false, _) => ERROR.into(),
        (true, false) => DIFFERENT.into(),
        (true, true) => ExitCode::SUCCESS,
    })
}

/// By source and namespace, so that copies come together. Of several for one object, an apply leaves the last.
fn placed<'a>(
    manifests: &'a [Manifest],
    default: &'a str,
    report: &mut Report,
) -> BTreeMap<(&'a SourceRef, &'a str), &'a Manifest> {
    let mut placed = BTreeMap::new();
    for manifest @ Manifest { source, position, fields, .. } in manifests {
        let namespace = manifest.namespace.as_deref().unwrap_or(default);
        if let Some(earlier) = placed.insert((source, namespace), manifest).filter(|it| it.fields != *fields) {
            let earlier = &earlier.position;
            report.warnings.push(format!("{source} in {namespace} is at {earlier} and at {position}; the last counts"));
        }
    }
    placed
}

/// One that cannot be read or applied is an error in the report, and keeps no other from it.
async fn changes(
    finder: &Finder,
    manifests: BTreeMap<(&SourceRef, &str), &Manifest>,
    manager: Option<&str>,
    report: &mut Report,
) -> anyhow::Result<Vec<Change>> {
    let (api, scope) = (&finder.api, Scope { dialect: finder.dialect, ..Scope::default() });
    let read = async |((source, namespace), manifest): ((&SourceRef, &str), &Manifest)| {
        let refuse = |why: &str| format!("{}: {source} in {namespace} {why}", manifest.position);
        let live = match api.get::<Value>(Resource::source(source.kind).object(namespace, source.name())).await {
            Err(error) if error.is_forbidden() => {
                let resource = Resource::source(source.kind);
                return Ok(Err(refuse(&format!(
                    "is left out, because you are not allowed to read it; ask for `get` on {resource}"
                ))));
            }
            live => live?,
        };
        let change = Change::new(namespace, manifest, live.as_ref(), manager, &scope);
        anyhow::Ok(change.map_err(|why| refuse(&format!("cannot be applied: {why}"))))
    };
    let (mut answers, mut changes) = (stream::iter(manifests).map(read).buffered(CONCURRENT_READS), Vec::new());
    while let Some(answer) = answers.next().await {
        answer?.map_or_else(|error| report.errors.push(error), |change| changes.push(change));
    }
    Ok(changes)
}
