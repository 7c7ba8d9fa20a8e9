//! `restamp wait`: returns once every pod in question runs today's data.

use std::{collections::HashMap, time::Duration};

use anyhow::{anyhow, bail};
use jiff::SignedDuration;
use tokio::time::{Instant, timeout_at};

use super::{
    arguments::Namespaces,
    finder::Finder,
    output::print,
    poll::Poll,
    selection::Selection,
    survey::{Followed, Survey, Surveyor},
};
use crate::{
    app::flags::SystemNamespace,
    cluster::client::Resource,
    model::{
        policy::value,
        report::{Finding, State},
        text::{self, list},
        workload::Kind,
    },
};

/// Just after a write, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(2);
/// restamp tries a refused write again at least this often.
const LONGEST_RETRY: Duration = Duration::from_secs(35);
const PINNING: Duration = Duration::from_secs(20);
/// It is a guess: a reader cannot see `--settle`.
const DOUBT: Duration = Duration::from_secs(90);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["names", "selector", "all"]))]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Every workload that restamp follows
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// How long to wait. With 0 it looks once
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration)]
    timeout: SignedDuration,
}

/// A workload that is not there yet.
struct Laggard {
    name: String,
    state: &'static str,
    reason: String,
    old_pods: Vec<String>,
    /// For a state that no waiting will end: how long it must last to be sure of that.
    hopeless_after: Option<Duration>,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (selection, namespace) = (&arguments.selection, arguments.namespaces.resolve(&finder.api));
    let deadline = Instant::now() + arguments.timeout.unsigned_abs();
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, selection);
    let mut poll = Poll::sparing();
    let mut survey = poll.once(surveyor.take()).await?;
    survey.check_followed(selection)?;
    check_rights(&survey, &surveyor, selection.names.is_empty().then_some(&finder.kinds))?;
    if survey.consumers.is_empty() && survey.followed().next().is_none() {
        bail!("{}, so there is nothing to wait for", selection.nothing_in(namespace));
    }
    if let Some(source) = survey.absent.first() {
        bail!(
            "there is no {source} in {}; `restamp explain {source}` shows who needs it",
            namespace.unwrap_or_default()
        );
    }
    surveyor.forbidden.report();
    for (subject, followed) in survey.followed().filter(|(_, followed)| followed.absent().next().is_some()) {
        eprintln!("warning: {} follows {}, which does not exist", subject.name(), list(followed.absent()));
    }

    let (mut hopeless_since, mut pinning, mut error) = (HashMap::new(), None, None);
    let (laggards, why) = loop {
        let (laggards, now) = (laggards(&survey, namespace), Instant::now());
        let mut awaits_pins = |patience| now < *pinning.get_or_insert(now + patience);
        if laggards.is_empty() && error.is_none() && !patience_for_pins(&survey).is_some_and(&mut awaits_pins) {
            break (laggards, String::new());
        }
        hopeless_since.retain(|name, _| laggards.iter().any(|it| it.name == *name && it.hopeless_after.is_some()));
        let mut is_hopeless = |it: &&Laggard| {
            it.hopeless_after.is_some_and(|grace| now >= *hopeless_since.entry(it.name.clone()).or_insert(now) + grace)
        };
        if let Some(failed) = laggards.iter().filter(&mut is_hopeless).last().filter(|_| error.is_none()) {
            let why = format!("waiting cannot help {}", failed.name);
            break (laggards, why);
        }
        let awaited = if laggards.is_empty() {
            "pin to take effect".to_owned()
        } else {
            list(laggards.iter().map(Laggard::in_brief))
        };
        poll.line.show(&format!("waiting for {awaited}"));
        match timeout_at(deadline, poll.once(surveyor.take())).await {
            Ok(Ok(taken)) => (survey, error) = (taken, None),
            Ok(Err(why)) => error = Some(why),
            Err(_) => break (laggards, format!("gave up after {:#}", arguments.timeout)),
        }
    };
    drop(poll);
    if laggards.is_empty() && error.is_none() {
        return report_success(&survey);
    }
    survey.warnings.iter().for_each(|warning| eprintln!("{warning}"));
    laggards.iter().for_each(|it| eprintln!("{}: {}: {}", it.name, it.state, it.reason));
    let old_pods: Vec<_> = laggards.iter().flat_map(|it| it.old_pods.iter().map(String::as_str)).collect();
    let remaining = if old_pods.is_empty() {
        String::new()
    } else {
        format!("; not on the latest config: {}", old_pods.join(", "))
    };
    let error = error.map(|error| format!("; the last look failed: {error:#}")).unwrap_or_default();
    Err(anyhow!("{why}{remaining}{error}"))
}

/// The rollout that turns `pin` on shows in no state until it has settled. But restamp may also be unable to pin.
fn patience_for_pins(survey: &Survey) -> Option<Duration> {
    let current = survey.followed().filter(|(subject, it)| subject.is_selected && it.standing.state == State::Current);
    let unpinned = current.filter(|(subject, it)| !it.yet_to_pin(&subject.group).is_empty());
    unpinned.map(|(_, it)| it.policy.settle.unsigned_abs() + PINNING).max()
}

/// Without these no answer could ever be yes. `searched` are the kinds that workloads were selected from.
fn check_rights(survey: &Survey, surveyor: &Surveyor, searched: Option<&[&'static Kind]>) -> anyhow::Result<()> {
    if let Some(kind) = searched.into_iter().flatten().find(|kind| surveyor.forbidden.has(Resource::workload(kind))) {
        bail!(
            "you may not list {}, so some pods might go unchecked; ask for that, or name the workloads",
            Resource::workload(kind)
        );
    }
    let findings = survey.subjects.iter().filter(|it| it.is_selected).filter_map(|it| it.followed.as_ref());
    let is_hidden = findings.flat_map(|it| &it.standing.findings).any(|(finding, _)| *finding == Finding::Hidden);
    if let Some(note) = surveyor.forbidden.note().filter(|_| is_hidden || !survey.has_pods) {
        bail!("{note}; to check what pods run takes `list` on pods, replicasets.apps and the followed sources");
    }
    Ok(())
}

fn laggards(survey: &Survey, namespace: Option<&str>) -> Vec<Laggard> {
    let mut laggards = Vec::new();
    for subject in survey.subjects.iter().filter(|subject| subject.is_selected && !subject.is_parked()) {
        // A doubt about a CronJob is whether it has missed a rerun, and its next run ends that.
        let is_done =
            |state| state == State::Current || (state == State::MayBeStale && subject.group.id().kind.is_batch());
        let name = namespace
            .map_or_else(|| format!("{} in {}", subject.name(), subject.group.id().namespace), |_| subject.name());
        let behind = subject.followed.as_ref().filter(|followed| !is_done(followed.standing.state));
        laggards.extend(behind.map(|it| Laggard::of(name, it, it.standing.old_pods.clone(), survey)));
    }
    for (source, consumers) in &survey.consumers {
        for consumer in consumers.iter().filter(|consumer| !consumer.is_current()) {
            let (name, old_pods) = (consumer.name.clone(), consumer.old_pods.clone());
            laggards.push(match survey.follower(consumer).filter(|(_, it)| it.standing.state != State::Current) {
                Some((_, followed)) => Laggard::of(name, followed, old_pods, survey),
                None => Laggard {
                    reason: format!(
                        "{} started before the last write to {source}, and restamp will not restart it for that; do so by hand",
                        text::pods(&old_pods)
                    ),
                    name,
                    state: "not followed",
                    old_pods,
                    hopeless_after: None,
                },
            });
        }
    }
    laggards
}

impl Laggard {
    fn of(
        name: String,
        Followed { policy, standing, reading, .. }: &Followed,
        old_pods: Vec<String>,
        survey: &Survey,
    ) -> Self {
        // A source that may have been mended a moment ago is worth waiting for, whatever went wrong before.
        let may_be_mended = standing.findings.iter().any(|(finding, _)| *finding == Finding::Rewritten);
        let since_the_write = survey.now.duration_since(reading.written()).unsigned_abs();
        let hopeless_after = match standing.state {
            State::Failing => Some(LONGEST_RETRY.min(LINGERING + since_the_write)),
            State::Failed | State::Stuck | State::MayBeStale | State::Unknown if !may_be_mended => Some(LINGERING),
            // By then restamp would have acted on a change, so the doubt is there to stay.
            State::Unknown => Some(policy.settle.unsigned_abs() + DOUBT),
            _ => None,
        };
        Self { name, state: standing.state.as_str(), reason: standing.reason.clone(), old_pods, hopeless_after }
    }

    fn in_brief(&self) -> String {
        match self.old_pods.len() {
            0 => format!("{} ({})", self.name, self.state),
            pods => format!("{} ({}, {pods} to go)", self.name, self.state),
        }
    }
}

fn report_success(survey: &Survey) -> anyhow::Result<()> {
    for (subject, followed) in survey.followed().filter(|(subject, _)| subject.is_selected) {
        followed.not_pinned(&subject.group).iter().for_each(|why| eprintln!("warning: {}: {why}", subject.name()));
        let result =
            if subject.group.id().kind.is_batch() { "no rerun is due" } else { "every pod has the latest config" };
        print(format!("{}: {result}", subject.name()))?;
    }
    for (source, consumers) in &survey.consumers {
        print(match &**consumers {
            [] => format!("{source}: nothing uses it"),
            _ => format!("{source}: every pod of {} has the latest value", list(consumers.iter().map(|it| &it.name))),
        })?;
    }
    Ok(())
}
