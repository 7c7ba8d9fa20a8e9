//! `restamp diff`: how today's sources differ from what a workload's pods run.

mod unified;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    app::flags::SystemNamespace,
    cli::{
        arguments::{Named, Namespace},
        finder::Finder,
        output::print,
        selection::Selection,
        survey::{Followed, Subject, Surveyor},
    },
    cluster::client::Resource,
    model::{
        annotation::PIN,
        report::Finding,
        source::{Pin, SourceRef},
        text::{self, list},
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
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

    let read = async |source: &SourceRef| {
        finder.api.get::<Value>(Resource::source(source.kind).object(namespace, source.name())).await
    };
    let (mut lines, mut remarks) = (Vec::new(), Vec::new());
    for (source, observed) in &followed.reading.0 {
        let running = running(subject, followed, source);
        if running.is_empty() {
            remarks.extend(remark_on_unpinned(followed, source));
            continue;
        }
        let today = read(source).await?;
        for (pin, pods) in running {
            let whose = if pods.is_empty() { "for new pods".to_owned() } else { format!("in {}", text::pods(pods)) };
            let snapshot = if pin == Pin::Absent { None } else { read(&pin.target(source)).await? };
            if snapshot.is_none() && pin != Pin::Absent {
                remarks.push(format!("the snapshot of {source} {whose} is gone, so there is nothing to compare"));
            } else {
                lines.extend(unified::of(source, &observed.followed.keys, (snapshot.as_ref(), &whose), today.as_ref()));
            }
        }
    }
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
    lines.iter().try_for_each(print)?;
    remarks.iter().for_each(|remark| eprintln!("{remark}"));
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
