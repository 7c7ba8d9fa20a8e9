//! `restamp explain`: for a workload or for a source, what has changed and what happens next.

mod next;
mod settings;
mod source;
mod workload;

use serde::Serialize;

use crate::{
    app::flags::SystemNamespace,
    cli::{
        arguments::{Named, Namespaces},
        finder::Finder,
        output::{Format, print, print_labelled},
        selection::Selection,
        survey::{Subject, Surveyor},
        way::Way,
    },
    model::{
        report::Finding,
        restart::{HoldKind, Stage},
        source::SourceRef,
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A workload, such as deploy/web, or a ConfigMap or Secret, such as secret/db
    #[arg(value_name = "KIND/NAME")]
    subject: Named,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, selection) = (arguments.namespaces.resolve(&finder.api), Selection::one(&arguments.subject));
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, &selection);
    let survey = surveyor.take().await?;
    let key = (!survey.has_key).then(|| {
        "the Secret restamp-key cannot be read, so changes are judged by when each ConfigMap or Secret was written"
            .to_owned()
    });
    let not_seen = surveyor.forbidden.note().into_iter().chain(key).collect();

    if let Some(source) = arguments.subject.source() {
        let story = source::Story::of(source, &survey, not_seen);
        return tell(story, source::Story::lines, arguments.output);
    }
    let Some(subject) = survey.subjects.first() else { return Ok(()) };
    let mut story = workload::Story::of(subject, subject.addressee(&selection), &survey, not_seen);
    match ways_ahead_of(subject, finder, &arguments.system.name).await {
        Ok(ways) => story.changes = ways,
        Err(error) => story.not_seen.push(format!("the workloads that it waits for: {error:#}")),
    }
    tell(story, workload::Story::lines, arguments.output)
}

/// A hold names no other workload, since that may be another tenant's. The caller's own rights decide what shows here.
async fn ways_ahead_of(subject: &Subject, finder: &Finder, system: &str) -> anyhow::Result<Vec<Way>> {
    let held =
        subject.group.holder.marks.held().filter(|it| matches!(it.hold, HoldKind::EarlierStage | HoldKind::Halted));
    let Some((held, followed)) = held.zip(subject.followed.as_ref()) else { return Ok(Vec::new()) };
    let changed =
        followed.standing.findings.iter().filter(|(it, _)| matches!(it, Finding::Changed | Finding::Rewritten));
    let sources: Vec<_> = changed.map(|(_, source)| source).collect();
    let argument =
        |source: &&SourceRef| Named { kind: source.kind.as_str().to_owned(), name: source.name().to_owned() };
    let selection = Selection { names: sources.iter().map(argument).collect(), ..Selection::default() };
    if selection.names.is_empty() {
        return Ok(Vec::new());
    }
    let look = async |namespace| Surveyor::new(finder, namespace, system, &selection).take().await;
    let has_copies = followed.policy.staging.copies && matches!(held.stage, Some(Stage::Default(_)));
    let is_from_afar = sources.iter().any(|source| source.namespace().is_some());
    let everywhere = if has_copies || is_from_afar { look(None).await.ok() } else { None };
    let survey = match everywhere {
        Some(survey) => survey,
        None => look(Some(&subject.group.id().namespace)).await?,
    };
    Ok(Way::unfinished(&survey).into_iter().filter(|way| way.concerns(subject.group.id())).collect())
}

fn tell<S: Serialize>(
    story: S,
    lines: fn(S) -> Vec<(&'static str, String)>,
    output: Option<Format>,
) -> anyhow::Result<()> {
    match output {
        Some(format) => print(format.render(&story)?)?,
        None => print_labelled(lines(story))?,
    }
    Ok(())
}
