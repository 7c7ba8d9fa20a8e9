//! `restamp wait`: returns once every pod in question runs today's data.

mod laggards;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use self::laggards::{Laggard, NOT_FOLLOWED};
use super::{
    arguments::Namespaces,
    finder::Finder,
    naming::alike,
    output::print,
    poll::Poll,
    selection::Selection,
    survey::{Instance, Survey, Surveyor},
    way::Way,
};
use crate::{
    app::flags::SystemNamespace,
    model::{
        policy::value,
        report::{Finding, State},
        source::SourceRef,
        text::list,
        workload::WorkloadId,
    },
};

const PINNING: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["names", "selector", "helm_release", "all"]))]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Every opted-in workload
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// First wait until each named ConfigMap or Secret has changed since this time, as in 2027-01-04T12:00:00Z
    #[arg(long, value_name = "TIME")]
    changed_since: Option<Timestamp>,
    /// Also wait out the bake time, in which restamp watches the new pods for crashes
    #[arg(long)]
    baked: bool,
    /// How long to wait. With 0 it checks once
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration)]
    timeout: SignedDuration,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (selection, namespace) = (&arguments.selection, arguments.namespaces.resolve(&finder.api));
    let deadline = Instant::now() + arguments.timeout.unsigned_abs();
    let mut surveyor = Surveyor::new(finder, namespace, &arguments.system.name, selection);
    let mut poll = Poll::sparing();
    ensure!(
        arguments.changed_since.is_none() || !selection.sources().is_empty(),
        "--changed-since needs a ConfigMap or Secret; name one, as in secret/db"
    );
    let mut survey = poll.once(surveyor.take()).await?;
    let followed: BTreeSet<_> =
        survey.followed().filter(|(it, _)| it.is_selected).map(|(it, _)| it.group.id().clone()).collect();
    let check = |survey: &Survey, surveyor: &Surveyor| {
        check_rights(survey, surveyor, selection.names.is_empty())?;
        check_question(survey, selection, &followed, namespace)
    };
    survey.check_followed(selection)?;
    check(&survey, &surveyor)?;
    surveyor.forbidden.report();
    for (subject, followed) in survey.followed().filter(|(_, followed)| followed.absent().next().is_some()) {
        eprintln!("warning: {} follows {}, which does not exist", survey.name_of(subject), list(followed.absent()));
    }

    let (mut hopeless_since, mut pinning, mut error) = (HashMap::new(), None, None);
    let (laggards, why) = loop {
        let (laggards, now) = (laggards::all(&survey, arguments.changed_since, arguments.baked), Instant::now());
        let mut awaits_pins = |patience| now < *pinning.get_or_insert(now + patience);
        if laggards.is_empty() && error.is_none() && !patience_for_pins(&survey).is_some_and(&mut awaits_pins) {
            break (laggards, String::new());
        }
        let hopeless: HashSet<_> =
            laggards.iter().filter(|it| it.hopeless_after.is_some()).map(|it| &it.name).collect();
        hopeless_since.retain(|name, _| hopeless.contains(name));
        let mut is_hopeless = |it: &&Laggard| {
            it.hopeless_after.is_some_and(|grace| now >= *hopeless_since.entry(it.name.clone()).or_insert(now) + grace)
        };
        let beyond_help: Vec<_> = laggards.iter().filter(&mut is_hopeless).map(|it| &it.name).collect();
        if !beyond_help.is_empty() && error.is_none() {
            let why = format!("waiting cannot help {}", list(beyond_help));
            break (laggards, why);
        }
        let awaited = if laggards.is_empty() {
            "pin to take effect".to_owned()
        } else {
            list(laggards.iter().map(Laggard::in_brief))
        };
        let (ways, awaited) = (Way::unfinished(&survey), format!("waiting for {awaited}"));
        if ways.is_empty() {
            poll.line.show(&awaited);
        } else {
            let awaited = (!ways.iter().any(Way::names_whom_it_waits_for)).then_some(awaited);
            poll.line.draw(ways.iter().flat_map(Way::bars).chain(awaited).collect());
        }
        match timeout_at(deadline, poll.once(surveyor.take())).await {
            Ok(Ok(taken)) => (survey, error) = (taken, None),
            Ok(Err(why)) => error = Some(why),
            Err(_) => break (laggards, format!("gave up after {:#}", arguments.timeout)),
        }
    };
    drop(poll);
    if laggards.is_empty() && error.is_none() {
        check(&survey, &surveyor)?;
        if survey.is_empty() {
            print(format!("{}, so there is nothing to wait for", selection.nothing_in(namespace)))?;
        }
        return report_success(&survey);
    }
    survey.warnings.iter().for_each(|warning| eprintln!("{warning}"));
    // Whoever has to restart those by hand needs every name.
    let (unfollowed, others): (Vec<_>, Vec<_>) = laggards.iter().partition(|it| it.state == NOT_FOLLOWED);
    let reasons = others.iter().map(|it| (it.name.clone(), format!("{}: {}", it.state, it.reason)));
    alike(reasons).iter().for_each(|line| eprintln!("{line}"));
    unfollowed.iter().for_each(|it| eprintln!("{}: {}: {}", it.name, it.state, it.reason));
    let old_pods = laggards.iter().flat_map(|it| it.old_pods.iter().map(|pod| it.name.sibling(pod).to_string()));
    let old_pods: Vec<_> = old_pods.collect();
    let remaining = if old_pods.is_empty() {
        String::new()
    } else {
        format!("; not on the latest config: {}", old_pods.join(", "))
    };
    let error = error.map(|error| format!("; the last check failed: {error:#}")).unwrap_or_default();
    Err(anyhow!("{why}{remaining}{error}"))
}

/// The rollout that turns `pin` on shows in no state until it has settled. But restamp may also be unable to pin.
fn patience_for_pins(survey: &Survey) -> Option<Duration> {
    let current = survey.followed().filter(|(subject, it)| subject.is_selected && it.standing.state == State::Current);
    let unpinned = current.filter(|(subject, it)| !it.yet_to_pin(&subject.group).is_empty());
    unpinned.map(|(_, it)| it.policy.settle.unsigned_abs() + PINNING).max()
}

/// Having no pod that lags is a yes only if what was asked about is there, at the last look as at the first. `followed`
/// are the workloads that were selected then.
fn check_question(
    survey: &Survey,
    selection: &Selection,
    followed: &BTreeSet<WorkloadId>,
    namespace: Option<&str>,
) -> anyhow::Result<()> {
    if let Some(subject) = survey.subjects.iter().find(|it| it.followed.is_none() && followed.contains(it.group.id())) {
        bail!(
            "{0} is not followed any more, so its pods may keep their config; `restamp explain {1}` says why",
            survey.name_of(subject),
            survey.name_of(subject).as_arguments()
        );
    }
    // A chart's hook also runs in a release whose workloads have not opted in, and must not fail its upgrades.
    match &selection.helm_release {
        Some(release) if survey.subjects.is_empty() => bail!(
            "there is no workload of the release {release} in {}; check the name and the namespace, or select with -l",
            namespace.unwrap_or("any namespace")
        ),
        None if survey.is_empty() => bail!("{}, so there is nothing to wait for", selection.nothing_in(namespace)),
        _ => {}
    }
    let exists = |source: &SourceRef| survey.instances.iter().any(|it| it.name == *source && it.source.is_some());
    if let Some(source) = selection.sources().iter().find(|source| !exists(source)) {
        let (place, flag) = namespace.map_or(("any namespace", " -A"), |namespace| (namespace, ""));
        bail!("there is no {source} in {place}; `restamp explain {source}{flag}` shows who needs it");
    }
    Ok(())
}

/// Without these no answer could ever be yes.
fn check_rights(survey: &Survey, surveyor: &Surveyor, has_searched: bool) -> anyhow::Result<()> {
    if let Some(kind) = surveyor.unlisted_kind().filter(|_| has_searched) {
        bail!(
            "you are not allowed to list {kind}, so some pods might go unchecked; ask for that permission, or name \
             the workloads"
        );
    }
    let is_hidden = survey.followed().any(|(subject, it)| subject.is_selected && it.standing.has(Finding::Hidden));
    if let Some(note) = surveyor.forbidden.note().filter(|_| is_hidden || !survey.has_pods) {
        bail!(
            "{note}; checking pods needs `list` on pods, replicasets.apps, and the ConfigMaps and Secrets that they \
             use"
        );
    }
    Ok(())
}

fn report_success(survey: &Survey) -> anyhow::Result<()> {
    for (subject, followed) in survey.followed().filter(|(subject, _)| subject.is_selected) {
        followed
            .not_pinned(&subject.group)
            .iter()
            .for_each(|why| eprintln!("warning: {}: {why}", survey.name_of(subject)));
        let result =
            if subject.group.id().kind.is_batch() { "no rerun is due" } else { "every pod has the latest config" };
        print(format!("{}: {result}", survey.name_of(subject)))?;
    }
    for Instance { namespace, name, consumers, .. } in &survey.instances {
        let source = survey.name_in(namespace, name);
        print(match &**consumers {
            [] => format!("{source}: nothing uses it"),
            _ => format!("{source}: every pod of {} has the latest value", list(consumers.iter().map(|it| &it.name))),
        })?;
    }
    Ok(())
}
