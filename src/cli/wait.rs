//! `restamp wait`: returns once every pod in question runs today's data.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::{
    arguments::Namespaces,
    finder::Finder,
    naming::{Name, alike},
    output::print,
    poll::Poll,
    selection::Selection,
    survey::{Consumer, Followed, Instance, Subject, Survey, Surveyor},
    way::Way,
};
use crate::{
    app::flags::SystemNamespace,
    model::{
        annotation::PINS,
        policy::value,
        report::{Finding, State},
        source::SourceRef,
        text::{self, list},
        time::whole_second,
        workload::WorkloadId,
    },
};

/// Just after a write, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(2);
/// restamp tries a refused write again at least this often.
const LONGEST_RETRY: Duration = Duration::from_secs(35);
const NOT_FOLLOWED: &str = "not followed";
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

/// A workload that is not there yet.
struct Laggard {
    name: Name,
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
        let (laggards, now) = (laggards(&survey, arguments), Instant::now());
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
        if let Some(failed) = laggards.iter().filter(&mut is_hopeless).last().filter(|_| error.is_none()) {
            let why = format!("waiting cannot help {}", failed.name);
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
    let findings = survey.subjects.iter().filter(|it| it.is_selected).filter_map(|it| it.followed.as_ref());
    let is_hidden = findings.flat_map(|it| &it.standing.findings).any(|(finding, _)| *finding == Finding::Hidden);
    if let Some(note) = surveyor.forbidden.note().filter(|_| is_hidden || !survey.has_pods) {
        bail!(
            "{note}; checking pods needs `list` on pods, replicasets.apps, and the ConfigMaps and Secrets that they \
             use"
        );
    }
    Ok(())
}

fn laggards(survey: &Survey, &Arguments { changed_since, baked, .. }: &Arguments) -> Vec<Laggard> {
    let mut laggards = Vec::new();
    for (instance, changed) in survey.instances.iter().filter_map(|it| Some((it, it.last_change?))) {
        laggards.extend(changed_since.filter(|since| changed < whole_second(*since)).map(|since| {
            let reason = format!("it has not changed since {since}; check whether the tool that writes it has synced");
            Laggard::waiting(survey.name_in(&instance.namespace, &instance.name), "unchanged", reason, Vec::new())
        }));
    }
    for subject in survey.subjects.iter().filter(|subject| subject.is_selected && !subject.is_parked()) {
        // A doubt about a CronJob is whether it has missed a rerun, and its next run ends that.
        let is_done =
            |state| state == State::Current || (state == State::MayBeStale && subject.group.id().kind.is_batch());
        let name = survey.name_of(subject);
        let behind = subject.followed.as_ref().filter(|followed| !is_done(followed.standing.state));
        let behind = behind.map(|it| Laggard::of(name.clone(), it, it.standing.old_pod_names(), None, survey));
        laggards.extend(behind.or_else(|| Laggard::if_baking(name, subject).filter(|_| baked)));
    }
    for instance @ Instance { namespace, name: source, consumers, .. } in &survey.instances {
        let on_trial = consumers.iter().filter(|consumer| consumer.is_current());
        laggards.extend(on_trial.filter_map(|consumer| Laggard::if_on_trial(consumer, instance, baked, survey)));
        for consumer in consumers.iter().filter(|consumer| !consumer.is_current()) {
            let (name, old_pods) = (survey.name_in(namespace, &consumer.name), consumer.old_pods.clone());
            let behind = survey.follower(consumer).filter(|(_, it)| it.standing.state != State::Current);
            laggards.push(match (&consumer.old_snapshot, behind) {
                (Some(snapshot), _) => {
                    let reason = format!(
                        "its template gives new pods {snapshot}, an old snapshot of {source}; refer to {source} in \
                         the template instead, and remove {PINS}"
                    );
                    Laggard::waiting(name, NOT_FOLLOWED, reason, old_pods)
                }
                (None, Some((_, followed))) => Laggard::of(name, followed, old_pods, Some(source), survey),
                (None, None) if old_pods.is_empty() => {
                    let reason = format!("its stable revision may pin an older value of {source}; promote the Rollout");
                    Laggard::waiting(name, State::AwaitingPromotion.as_str(), reason, old_pods)
                }
                (None, None) => {
                    let reason = format!(
                        "{} started before the last write to {source}, or on an old snapshot, and restamp will not \
                         restart it for that; restart it by hand",
                        text::pods(&old_pods)
                    );
                    Laggard::waiting(name, NOT_FOLLOWED, reason, old_pods)
                }
            });
        }
    }
    laggards
}

impl Laggard {
    /// For what somebody else may yet mend.
    fn waiting(name: Name, state: &'static str, reason: String, old_pods: Vec<String>) -> Self {
        Self { name, state, reason, old_pods, hopeless_after: None }
    }

    /// For a consumer whose pods all have the latest value, and may yet fail on it.
    fn if_on_trial(consumer: &Consumer, instance: &Instance, baked: bool, survey: &Survey) -> Option<Self> {
        let (subject, followed) = survey.follower(consumer)?;
        let (last, name, source) = (subject.group.last_restart()?, survey.name_of(subject), &instance.name);
        if !last.answers_for(source) {
            None
        } else if last.has_failing_pods() {
            Some(Self::of(name, followed, Vec::new(), Some(source), survey))
        } else {
            Self::if_baking(name, subject).filter(|_| baked)
        }
    }

    /// Only restamp says when a bake has passed, since it looks at the pods then.
    fn if_baking(name: Name, Subject { group, followed, .. }: &Subject) -> Option<Self> {
        let last = group.last_restart().filter(|last| last.before.is_some() && followed.is_some())?;
        let until = last.bakes_until.map(|until| format!(" until {until}")).unwrap_or_default();
        Some(Self::waiting(name, "baking", format!("restamp is watching the new pods for crashes{until}"), Vec::new()))
    }

    /// `source` is the one that is waited for, if it is not the whole workload.
    fn of(
        name: Name,
        Followed { standing, reading, policy, .. }: &Followed,
        old_pods: Vec<String>,
        source: Option<&SourceRef>,
        survey: &Survey,
    ) -> Self {
        // A source or a release that may have brought a fix is worth waiting for, whatever went wrong before.
        let may_be_mended =
            standing.may_be_recovering || standing.findings.iter().any(|(finding, _)| *finding == Finding::Rewritten);
        let since_the_write = survey.now.duration_since(reading.written()).unsigned_abs();
        // What is kept out with no snapshot keeps every other change out with it.
        let is_in_the_way = |undone| source.is_none_or(|source| source == undone) || !policy.pins.has(undone);
        let is_undone = standing.undone.iter().any(is_in_the_way);
        let hopeless_after = match standing.state {
            // An approval that has just been written takes restamp a moment.
            State::Held | State::Failed if is_undone => Some(LINGERING),
            State::Failing => Some(LONGEST_RETRY.min(LINGERING + since_the_write)),
            State::Failed | State::Stuck | State::MayBeStale | State::Unknown if !may_be_mended => Some(LINGERING),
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
