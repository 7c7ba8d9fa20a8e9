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
        survey::Surveyor,
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A workload, such as deploy/web, or a source, such as secret/db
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
    let key =
        (!survey.has_key).then(|| "restamp's key is not at hand, so a source counts by when it was written".to_owned());
    let not_seen = surveyor.forbidden.note().into_iter().chain(key).collect();

    if let Some(source) = arguments.subject.source() {
        let story = source::Story::of(source, &survey, not_seen);
        return tell(story, source::Story::lines, arguments.output);
    }
    let Some(subject) = survey.subjects.first() else { return Ok(()) };
    let story = workload::Story::of(subject, subject.addressee(&selection), &survey, not_seen);
    tell(story, workload::Story::lines, arguments.output)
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
