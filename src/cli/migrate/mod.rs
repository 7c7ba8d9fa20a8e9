//! `restamp migrate`: what a switch from Reloader or Wave will be like.

mod finding;
mod stuck;
mod values;

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use serde_json::{Value, json};

use self::finding::Finding;
use crate::{
    cli::{
        area::Area,
        arguments::Namespaces,
        finder::Finder,
        forbidden::Forbidden,
        manifests::Input,
        output::{Format, print},
    },
    model::{group::Member, text::list},
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Fix what Reloader or Wave left stuck. Uninstall those tools first
    #[arg(long)]
    apply: bool,
    /// Print restamp's Helm values for Reloader's, from a values file, a HelmRelease, an Argo CD Application, a
    /// helmfile or Reloader's Deployment, or - for standard input. It needs no cluster
    #[arg(long, value_name = "FILE", conflicts_with = "apply")]
    pub values: Option<PathBuf>,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn convert(file: &Path, arguments: &Arguments) -> anyhow::Result<()> {
    let (ours, notes) = values::convert(&Input::read(file)?, arguments.namespaces.named())?;
    notes.iter().for_each(|note| eprintln!("restamp: {note}"));
    Ok(print(arguments.output.unwrap_or(Format::Yaml).render(&ours)?)?)
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, mut forbidden, mut found) =
        (arguments.namespaces.resolve(&finder.api), Forbidden::default(), Vec::new());
    let note = |member: &Member, object: &Value| {
        found.extend(Finding::of(member, object, &finder.dialect).map(|finding| (member.clone(), finding)));
    };
    finder.groups(&Area::read(&finder.api, namespace).await?, &mut forbidden, note).await?;
    forbidden.report();
    found.sort_by(|(a, _), (b, _)| a.id().cmp(b.id()));

    let mut failures = Vec::new();
    for (member, finding) in &found {
        let released = if arguments.apply && !finding.stuck.is_empty() {
            stuck::release(finder, member, finding).await
        } else {
            Ok(())
        };
        if arguments.output.is_none() {
            print(format!(
                "{} in {} ({})",
                finding.workload,
                finding.namespace,
                list(finding.tools.iter().map(|tool| format!("{tool:?}")))
            ))?;
            let label = if arguments.apply && released.is_ok() { "released" } else { "stuck" };
            let stuck = finding.stuck.iter().map(|what| format!("{label}: {what}"));
            let lines: Vec<_> = finding.differences.iter().cloned().chain(stuck).collect();
            print(format!("  {}", if lines.is_empty() { "nothing differs".to_owned() } else { lines.join("\n  ") }))?;
        }
        failures.extend(released.err());
    }
    match arguments.output {
        Some(format) => {
            print(format.render(&json!({"items": found.iter().map(|(_, finding)| finding).collect::<Vec<_>>()}))?)?
        }
        None if found.is_empty() => {
            eprintln!("no workload in {} uses Reloader or Wave", namespace.unwrap_or("any namespace"))
        }
        None if !arguments.apply && found.iter().any(|(_, finding)| !finding.stuck.is_empty()) => {
            eprintln!("once the old tool is removed, `restamp migrate --apply` releases what is stuck");
        }
        None => {}
    }
    let count = failures.len();
    failures
        .into_iter()
        .next()
        .map_or(Ok(()), Err)
        .with_context(|| format!("{count} could not be released; run it again"))
}
