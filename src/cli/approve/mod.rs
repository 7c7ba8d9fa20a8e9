//! `restamp approve`: lets exactly the pending changes through.

mod progress;

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, bail};
use futures::{StreamExt as _, stream};
use jiff::SignedDuration;
use serde_json::json;
use tokio::time::Instant;

use super::{
    arguments::Namespaces,
    finder::{CONCURRENT_WRITES, Finder},
    naming::Name,
    output::{is_confirmed, print},
    poll::Poll,
    selection::Selection,
    summary::risk_of_approval,
    survey::{Followed, Subject, Survey, Surveyor},
};
use crate::{
    app::flags::SystemNamespace,
    cluster::client::Path,
    model::{
        annotation::APPROVED,
        policy::value,
        record::Record,
        report::{Finding, State},
        restart::{HeldRestart, HoldKind},
        schedule::Settling,
        source::ConfigHash,
        text::list,
        time::is_within,
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["names", "selector", "helm_release", "all"]))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Every held change in the namespace, or with -A in all
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// Only show what would be approved
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Approve even what would start an aborted release again, without asking
    #[arg(short, long)]
    yes: bool,
    /// Show the restarts' progress until the old pods are gone
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration, requires = "wait")]
    timeout: SignedDuration,
}

/// What there is to do for one workload.
enum Verdict {
    Approve(HeldRestart),
    ApprovedAlready(ConfigHash),
    Skip,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (selection, namespace) = (&arguments.selection, arguments.namespaces.resolve(&finder.api));
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, selection);
    let deadline = Instant::now() + arguments.timeout.unsigned_abs();
    let survey = once_settled(&mut surveyor, arguments.wait.then_some(deadline)).await?;
    survey.check_followed(selection)?;

    let (mut approved, mut due, mut refusals) = (HashMap::new(), Vec::new(), Vec::new());
    let sources = selection.sources();
    let changing = survey.followers().filter(|(it, subject, followed)| followed.is_changing(&subject.group, &it.name));
    let changing: HashSet<_> = changing.map(|(_, subject, _)| subject.group.id()).collect();
    let is_meant = |(subject, _): &(&Subject, &Followed)| subject.is_selected || changing.contains(subject.group.id());
    for (subject, followed) in survey.followed().filter(is_meant) {
        let is_named = subject.is_selected && !selection.names.is_empty();
        match review(subject, followed, &survey.name_of(subject), is_named, arguments) {
            Ok(Verdict::Approve(held)) => due.push((subject, held)),
            Ok(Verdict::ApprovedAlready(hash)) => drop(approved.insert(subject.group.id().clone(), hash)),
            Ok(Verdict::Skip) => {}
            Err(refusal) => refusals.push(format!("{refusal:#}")),
        }
    }
    let write = async |(subject, held): (&Subject, HeldRestart)| {
        approve(finder, subject, &held, &survey.name_of(subject), arguments).await?;
        anyhow::Ok((subject.group.id().clone(), held.hash))
    };
    for written in stream::iter(due).map(write).buffered(CONCURRENT_WRITES).collect::<Vec<_>>().await {
        match written {
            Ok(approval) => approved.extend([approval]),
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    if !refusals.is_empty() {
        bail!("{}", refusals.join("; "));
    }
    if sources.is_empty() && survey.followed().next().is_none() {
        eprintln!("{}", selection.nothing_in(namespace));
    } else if approved.is_empty() {
        let (place, flag) = namespace.map_or(("any namespace", " -A"), |namespace| (namespace, ""));
        eprintln!("nothing was approved in {place}; `restamp status{flag}` shows what is held");
    } else if arguments.wait {
        let result = tokio::time::timeout_at(deadline, progress::follow(&mut surveyor, &mut approved)).await;
        let late = list(approved.keys().map(|id| survey.name_in(&id.namespace, id)));
        result.ok().with_context(|| {
            format!("gave up on {late} after {:#}; the approval stays in effect", arguments.timeout)
        })??;
    }
    Ok(())
}

/// A change that is still settling has no hash to approve yet. Without a `deadline`, it waits for as long as a
/// change can take to settle.
async fn once_settled(surveyor: &mut Surveyor<'_>, deadline: Option<Instant>) -> anyhow::Result<Survey> {
    let (began, mut poll) = (Instant::now(), Poll::default());
    loop {
        let survey = poll.once(surveyor.take()).await?;
        let is_settling = |(subject, Followed { standing, reading, policy, .. }): &(&Subject, &Followed)| {
            // To a reader without the key, a change that restamp has yet to hold shows only as this.
            let may_be = standing.has(Finding::Rewritten)
                && subject.group.holder.marks.held().is_none()
                && is_within(reading.written(), policy.settle.saturating_add(Settling::ALLOWANCE), survey.now);
            standing.state == State::Settling || may_be
        };
        let longest = survey.followed().filter(is_settling).map(|(_, it)| it.policy.settle).max();
        let patience = longest.map(|settle| began + Settling::patience_of_a_reader(settle).unsigned_abs());
        if patience.is_none_or(|patience| Instant::now() >= deadline.unwrap_or(patience)) {
            return Ok(survey);
        }
        let settling = list(survey.followed().filter(is_settling).map(|(subject, _)| survey.name_of(subject)));
        poll.line.show(&format!("waiting for the change to {settling} to settle"));
    }
}

/// It may ask the caller. What cannot be approved is an error only if it `is_named`.
fn review(
    subject: &Subject,
    Followed { policy, standing, .. }: &Followed,
    name: &Name,
    is_named: bool,
    arguments: &Arguments,
) -> anyhow::Result<Verdict> {
    let group = &subject.group;
    let skip = |why: String| {
        if is_named {
            bail!(why);
        }
        eprintln!("skipped: {why}");
        Ok(Verdict::Skip)
    };
    let Some(held) = group.holder.marks.held().filter(|_| standing.state != State::Settling) else {
        let last = group.last_restart().cloned().filter(|last| last.hash.is_some());
        return match policy.approved.iter().copied().find(|hash| last.as_ref().is_some_and(|last| last.is_for(*hash))) {
            // Its change would be left behind, so a script must not take this for success.
            _ if matches!(standing.state, State::Settling | State::Stale) || standing.has(Finding::Rewritten) => {
                bail!("{name} has nothing to approve yet: {}", standing.reason)
            }
            Some(hash) => {
                Ok(print(format!("{name}: {hash} is approved already")).map(|()| Verdict::ApprovedAlready(hash))?)
            }
            None if is_named => bail!("{name} has no change to approve; see `restamp explain {name}`"),
            None => Ok(Verdict::Skip),
        };
    };
    if held.hold == HoldKind::Blocked {
        return skip(format!("an approval cannot help {name}: {}", held.reason));
    }
    // A halt is on the source, so whoever names that means all that it holds.
    let (sources, mut halts) = (arguments.selection.sources(), group.record().into_iter().flat_map(Record::halts));
    let names_the_halt = held.hold == HoldKind::Halted && halts.all(|(halted, _)| sources.contains(&halted.at_home()));
    if let Some(risk) = risk_of_approval(group).filter(|_| !names_the_halt) {
        if !is_named && !arguments.yes {
            return skip(format!("approving {name} {risk}; name it, or pass --yes"));
        }
        eprintln!("warning: approving {name} {risk}");
        if !arguments.yes && !arguments.dry_run && !is_confirmed("Approve it anyway?")? {
            bail!("{name} was not approved");
        }
    }
    Ok(Verdict::Approve(held))
}

async fn approve(
    finder: &Finder,
    subject: &Subject,
    held: &HeldRestart,
    name: &Name,
    arguments: &Arguments,
) -> anyhow::Result<()> {
    if !arguments.dry_run {
        let approval = json!({"metadata": {"annotations": {APPROVED: held.hash}}});
        finder.api.merge(Path::of(subject.addressee(&arguments.selection).id()), &approval).await?;
    }
    let verb = if arguments.dry_run { "would approve" } else { "approved" };
    print(format!("{name}: {verb} {} ({}), which lifts the hold {}", held.hash, held.change, held.hold))?;
    Ok(())
}
