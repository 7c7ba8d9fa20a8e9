//! `restamp undo`: takes pinned workloads back to their last good config, and halts a source's change for the rest.
//!
//! It takes surveys until the [`Campaign`] has nothing left to write or to wait for. That halts the [`followers`] that
//! have yet to get a change, and only then takes back those that have got it.

mod campaign;
mod flags;
mod followers;
mod halt;
mod material;
mod outcome;
mod refusal;
mod take_back;
mod tally;
mod writer;

use anyhow::{Context as _, ensure};
use tokio::time::{Instant, timeout_at};

use self::campaign::Campaign;
pub use self::flags::Arguments;
use super::{
    finder::Finder,
    output::is_confirmed,
    poll::Poll,
    survey::{Survey, Surveyor},
};
use crate::model::text::list;

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (selection, namespace) = (&arguments.selection, arguments.namespaces.resolve(&finder.api));
    ensure!(
        arguments.to_revision.is_none() || arguments.is_about_one_workload(),
        "each workload numbers its own revisions, so --to-revision needs exactly one, such as deploy/web"
    );
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, selection);
    let survey = surveyor.take().await?;
    if selection.names.is_empty() && survey.subjects.is_empty() {
        surveyor.forbidden.report();
        eprintln!("{}", selection.nothing_in(namespace));
        return Ok(());
    }
    if arguments.needs_confirmation(namespace) {
        confirm(&survey)?;
    }
    if !survey.instances.is_empty() {
        survey.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    }
    for instance in survey.instances.iter().filter(|instance| instance.consumers.is_empty()) {
        eprintln!("{}: nothing uses it", survey.name_in(&instance.namespace, &instance.name));
    }

    let mut campaign = Campaign::new(&finder.api, arguments, &survey);
    let ended = see_through(&mut campaign, &mut surveyor, survey, arguments).await;
    let reported = campaign.tally.report(arguments.is_about_one_workload());
    ended.and(reported)?;
    // A script must not take those that it could not see for undone.
    let has_searched = selection.names.is_empty() || !selection.sources().is_empty();
    match surveyor.unlisted_kind().filter(|_| has_searched) {
        Some(kind) => anyhow::bail!(
            "you are not allowed to list {kind}, so none of those was halted or undone; ask for that permission"
        ),
        None => Ok(()),
    }
}

fn confirm(survey: &Survey) -> anyhow::Result<()> {
    let pinned = survey.subjects.iter().filter(|subject| subject.group.holder.marks.pins.are_there());
    let names: Vec<_> = pinned.map(|subject| survey.name_of(subject)).collect();
    let question = format!("Take back the last config change of {}, however old it is?", list(&names));
    ensure!(names.is_empty() || is_confirmed(&question)?, "nothing was undone; --dry-run shows what would go back");
    Ok(())
}

async fn see_through(
    campaign: &mut Campaign<'_>,
    surveyor: &mut Surveyor<'_>,
    mut survey: Survey,
    arguments: &Arguments,
) -> anyhow::Result<()> {
    let (mut began, mut poll) = (Instant::now(), Poll::sparing());
    let deadline = began + arguments.timeout.unsigned_abs();
    loop {
        let has_more_to_write = campaign.advance(&survey, began).await?;
        began = Instant::now();
        // The timeout is for waiting. It never leaves an undo half done.
        if has_more_to_write {
            survey = surveyor.take().await.context("the undo is unfinished, so run it again")?;
            continue;
        }
        let awaited = campaign.awaited();
        if !arguments.wait || awaited.is_empty() {
            return Ok(());
        }
        let awaited = list(awaited);
        poll.line.show(&format!("waiting for {awaited}"));
        let looked = timeout_at(deadline, poll.patiently(async || surveyor.take().await)).await;
        poll.line.show("");
        survey = looked.ok().with_context(|| {
            format!("gave up on {awaited} after {:#}; the undo stays in effect", arguments.timeout)
        })??;
    }
}
