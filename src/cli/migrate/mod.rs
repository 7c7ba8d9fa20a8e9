//! `restamp migrate`: what a switch from Reloader or Wave will be like.

mod finding;
mod values;

use std::{collections::BTreeSet, path::Path as FilePath, path::PathBuf};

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
    cluster::client::{Path, Query, Resource},
    model::{group::Member, json::Lenient, text::list},
};

const CONFLICT_RETRIES: usize = 3;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Release what those tools left stuck. Remove them first
    #[arg(long)]
    apply: bool,
    /// Print restamp's Helm values for Reloader's, from a values file, a HelmRelease or an Argo CD Application, or -
    /// for standard input. It needs no cluster
    #[arg(long, value_name = "FILE", conflicts_with = "apply")]
    pub values: Option<PathBuf>,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn convert(file: &FilePath, arguments: &Arguments) -> anyhow::Result<()> {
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
        let released =
            if arguments.apply && !finding.stuck.is_empty() { release(finder, member, finding).await } else { Ok(()) };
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

/// Their markers stay: removing one is a rollout.
async fn release(finder: &Finder, member: &Member, finding: &Finding) -> anyhow::Result<()> {
    let (api, path) = (&finder.api, Path::of(member.id()));
    // Without this, deleting the workload would delete its sources with it.
    for resource in [Resource::CONFIG_MAPS, Resource::SECRETS].into_iter().filter(|_| finding.owns_sources) {
        let (namespace, mut tied) = (&*member.id().namespace, BTreeSet::new());
        let note = |source: &Value| {
            let index = source
                .items("metadata.ownerReferences")
                .iter()
                .position(|owner| owner.text("uid") == Some(&member.workload.uid));
            tied.extend(source.text("metadata.name").map(str::to_owned).zip(index));
        };
        api.list(resource.within(Some(namespace)), Query::METADATA, note).await?;
        for (name, index) in tied {
            let owner = format!("/metadata/ownerReferences/{index}");
            let removal = json!([{"op": "test", "path": format!("{owner}/uid"), "value": member.workload.uid}, {"op": "remove", "path": owner}]);
            api.patch(resource.object(namespace, &name), serde_json::from_value(removal)?).await?;
        }
    }
    // The patch fits one version of the workload, and its controller or restamp may have written another since.
    let mut released = api.merge(path, &finding.release).await;
    for _ in 0..CONFLICT_RETRIES {
        if !released.as_ref().is_err_and(|error| error.code() == Some(409)) {
            break;
        }
        let object: Option<Value> = api.get(path).await?;
        let Some(latest) = object.and_then(|object| Finding::of(member, &object, &finder.dialect)) else {
            return Ok(());
        };
        released = api.merge(path, &latest.release).await;
    }
    released?;
    Ok(())
}
