//! `restamp diff`: how today's sources differ from what a workload's pods run, or from one of its revisions.

mod unified;

use std::collections::BTreeMap;

use anyhow::Context as _;
use serde_json::Value;

use crate::{
    app::flags::SystemNamespace,
    cli::{
        area::Area,
        arguments::{Named, Namespace},
        finder::Finder,
        forbidden::Forbidden,
        output::print,
        selection::Selection,
        survey::{Followed, Subject, Surveyor},
    },
    cluster::client::{Api, Resource},
    model::{
        annotation::PIN,
        report::Finding,
        source::{KeySet, Pin, SourceRef},
        text::{self, list},
        workload::Revision,
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    /// Compare with this revision's snapshots, as `restamp history` lists them [default: what the pods run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    revision: Option<i64>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    system: SystemNamespace,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, selection) = (arguments.namespace.resolve(&finder.api), Selection::one(&arguments.workload));
    anyhow::ensure!(
        selection.sources().is_empty(),
        "name a workload, such as deploy/web; `restamp explain` shows who uses a source"
    );
    let mut surveyor = Surveyor::new(finder, Some(namespace), &arguments.system.name, &selection);
    let survey = surveyor.take().await?;
    survey.check_followed(&selection)?;
    let Some((subject, followed)) = survey.followed().next() else { return Ok(()) };

    let mut diff = Diff { api: &finder.api, namespace, lines: Vec::new(), remarks: Vec::new() };
    match arguments.revision {
        None => against_pods(&mut diff, subject, followed).await?,
        Some(number) => {
            let area = Area::read(&finder.api, Some(namespace)).await?;
            let (named, group) = finder.find(&arguments.workload, &area, &mut Forbidden::default()).await?;
            against_revision(&mut diff, followed, &finder.revisions(&named, &group).await?, number).await?;
        }
    }
    diff.lines.iter().try_for_each(print)?;
    diff.remarks.iter().for_each(|remark| eprintln!("{remark}"));
    Ok(())
}

struct Diff<'a> {
    api: &'a Api,
    namespace: &'a str,
    lines: Vec<String>,
    remarks: Vec<String>,
}

impl Diff<'_> {
    /// Compares these `keys` of a snapshot with today's. `whose` says where that snapshot is in use.
    async fn add(&mut self, source: &SourceRef, keys: &KeySet, pin: Pin, whose: &str) -> anyhow::Result<()> {
        let read = async |source: &SourceRef| {
            self.api.get::<Value>(Resource::source(source.kind).object(self.namespace, source.name())).await
        };
        let (snapshot, today) =
            (if pin == Pin::Absent { None } else { read(&pin.target(source)).await? }, read(source).await?);
        if snapshot.is_none() && pin != Pin::Absent {
            self.remarks.push(format!("the snapshot of {source} {whose} is gone, so there is nothing to compare"));
        } else {
            self.lines.extend(unified::of(source, keys, (snapshot.as_ref(), whose), today.as_ref()));
        }
        Ok(())
    }
}

async fn against_revision(
    diff: &mut Diff<'_>,
    followed: &Followed,
    revisions: &[Revision],
    number: i64,
) -> anyhow::Result<()> {
    let retained = || list(revisions.iter().rev().map(|revision| revision.number));
    let revision = revisions.iter().find(|revision| revision.number == number);
    let pins = revision.with_context(|| format!("there is no revision {number}; there is {}", retained()))?.pins();
    anyhow::ensure!(!pins.is_empty(), "revision {number} has no snapshots, so there is nothing to compare; see {PIN}");
    for (source, pin) in pins.iter() {
        if followed.hidden.contains(source) {
            diff.remarks.push(format!("you may not read {source}, so that is left out"));
        } else {
            let keys = followed.reading.0.get(source).map_or(KeySet::ALL, |it| it.followed.keys.clone());
            diff.add(source, &keys, pin, &format!("in revision {number}")).await?;
        }
    }
    if diff.lines.is_empty() && diff.remarks.is_empty() {
        diff.remarks.push(format!("no followed data in the snapshots of revision {number} differs from today's"));
    }
    let unpinned = list(followed.reading.0.keys().filter(|source| !pins.has(source)));
    diff.remarks
        .extend((!unpinned.is_empty()).then(|| format!("it has no snapshot of {unpinned}, so that is left out")));
    Ok(())
}

async fn against_pods(diff: &mut Diff<'_>, subject: &Subject, followed: &Followed) -> anyhow::Result<()> {
    for (source, observed) in &followed.reading.0 {
        let running = running(subject, followed, source);
        diff.remarks.extend(remark_on_unpinned(followed, source).filter(|_| running.is_empty()));
        for (pin, pods) in running {
            let whose = if pods.is_empty() { "for new pods".to_owned() } else { format!("in {}", text::pods(pods)) };
            diff.add(source, &observed.followed.keys, pin, &whose).await?;
        }
    }
    let Diff { lines, remarks, .. } = diff;
    let Followed { hidden, standing, .. } = followed;
    remarks.extend((!hidden.is_empty()).then(|| format!("you may not read {}, so that is left out", list(hidden))));
    if !standing.unpinned_pods.is_empty() {
        remarks.push(format!("{} got no snapshot, so that is left out", text::pods(&standing.unpinned_pods)));
    }
    if subject.pods.is_none() {
        remarks
            .push("its pods could not be listed, so this is what new pods get, and older ones are left out".to_owned());
    }
    if lines.is_empty() && remarks.is_empty() {
        remarks.push(match &*standing.old_pods {
            [] => format!("{}: no followed data differs from today's", subject.name()),
            old => format!(
                "no snapshot shows the older data in {}; that takes {PIN}",
                text::pods(old.iter().map(|pod| &pod.name))
            ),
        });
    }
    remarks.extend(subject.group.holder.marks.held().map(|held| format!("held ({}) as {}", held.hold, held.hash)));
    Ok(())
}

/// The pins of `source` that are in use, each with its pods. During a canary there are two.
fn running<'a>(subject: &'a Subject, followed: &Followed, source: &SourceRef) -> BTreeMap<Pin, Vec<&'a str>> {
    let mut running = BTreeMap::<_, Vec<_>>::new();
    for pod in subject.pods.iter().flatten().filter(|pod| !pod.is_terminating()) {
        pod.snapshot_of(source).into_iter().for_each(|pin| running.entry(pin).or_default().push(pod.name.as_str()));
    }
    if running.is_empty() {
        running.extend(followed.policy.pins.get(source).map(|pin| (pin, Vec::new())));
    }
    running
}

fn remark_on_unpinned(Followed { standing, .. }: &Followed, source: &SourceRef) -> Option<String> {
    let (finding, _) = standing.findings.iter().find(|(_, it)| it == source)?;
    let verb = if *finding == Finding::Changed { "has changed" } else { "may have changed" };
    Some(format!("{source} {verb}, but its old data is kept only with {PIN}"))
}
