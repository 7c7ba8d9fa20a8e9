//! `restamp undo`: takes a pinned workload back to a retained revision, and its config with it.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use jiff::SignedDuration;
use json_patch::PatchOperation;
use tokio::time::{Instant, timeout};

use super::{
    area::Area,
    arguments::{Named, Namespace},
    finder::Finder,
    forbidden::Forbidden,
    output::print,
    poll::Poll,
};
use crate::{
    cluster::client::{Path, pods},
    model::{
        annotation::{PIN, REQUESTED},
        decide::PROBE,
        group::Group,
        json::Lenient,
        policy::value,
        record::{Marks, PinMarks, patch},
        source::Pins,
        text::{self, list},
        workload::{Pod, Progress, Revision},
    },
};

/// Just after the undo, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    #[command(flatten)]
    namespace: Namespace,
    /// The revision to go back to, as `restamp history` lists them [default: the one before]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    to_revision: Option<i64>,
    /// Only show what would go back
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Return once every pod is of that revision
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration, requires = "wait")]
    timeout: SignedDuration,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (api, namespace) = (&finder.api, arguments.namespace.resolve(&finder.api));
    let area = Area::read(api, Some(namespace)).await?;
    let (named, group) = finder.find(&arguments.workload, &area, &mut Forbidden::default()).await?;
    let (name, holder) = (named.id(), &group.holder);
    if let Some(paused) = group.paused() {
        bail!("{paused} is paused, so no pod would go back; resume it first");
    }
    let revisions = finder.revisions(&named, &group).await?;
    ensure!(
        revisions.iter().any(|revision| !revision.pins().is_empty()),
        "{name} has no pinned config, so an undo would not bring the old config back; revert the source, and see {PIN}"
    );
    let target = choose(&revisions, arguments.to_revision.filter(|number| *number > 0))
        .with_context(|| format!("cannot undo {name}"))?;
    let number = target.number;
    ensure!(
        !target.pins().is_empty(),
        "revision {number} of {name} is from before pinning, so its config would not come back; revert the source"
    );

    let (kind, path) = (holder.id().kind, Path::of(holder.id()));
    let object: serde_json::Value = api.get(path).await?.with_context(|| format!("{} is gone", holder.id()))?;
    let template = object.at(kind.template);
    if target.has_marks_of(template) && revisions.last().is_some_and(|latest| latest.number == number) {
        print(format!("{name} is at revision {number} already"))?;
    } else {
        let operations = patch::swap_template(kind, template, &target.template);
        let probe = holder.patch_to(&Marks { requested: Some(PROBE.to_owned()), ..holder.marks.clone() });
        let probe = probe.into_iter().filter(|operation| !matches!(operation, PatchOperation::Test(_)));
        let tried = api.dry_run_patch(path, probe.chain(operations.clone()).collect()).await?;
        ensure!(
            tried.annotation(REQUESTED) != Some(PROBE),
            "restamp's webhook does not answer for {name}, so new pods would read today's config; revert the source"
        );
        ensure!(
            target.has_marks_of(tried.at(kind.template)),
            "restamp would not bring back the config of revision {number}: one of its snapshots may be gone \
             (`restamp history {name}` shows that), or pinning is off; revert the source"
        );
        if !arguments.dry_run {
            let stored = api.patch(path, operations).await?;
            ensure!(
                target.has_marks_of(stored.at(kind.template)),
                "the template of {name} has gone back, but not its config; try again with --to-revision {number}"
            );
        }
        let verb = if arguments.dry_run { "would go back" } else { "going back" };
        print(format!("{name}: {verb} to revision {number}{}", with_config(&target.pins(), &Pins::on(template))))?;
    }
    if arguments.wait {
        let waited =
            timeout(arguments.timeout.unsigned_abs(), follow(finder, &arguments.workload, &area, target)).await;
        waited.ok().with_context(|| format!("gave up on {name} after {:#}; the undo stands", arguments.timeout))??;
    }
    Ok(())
}

fn choose(revisions: &[Revision], number: Option<i64>) -> anyhow::Result<&Revision> {
    let retained = || list(revisions.iter().rev().map(|revision| revision.number));
    match number {
        None => revisions.iter().nth_back(1).context("it has no earlier revision"),
        Some(number) => (revisions.iter().find(|revision| revision.number == number))
            .with_context(|| format!("it has no revision {number}; it has {}", retained())),
    }
}

fn with_config(then: &Pins, now: &Pins) -> String {
    match list(then.iter().filter(|(source, pin)| now.get(source) != Some(*pin)).map(|(source, _)| source)) {
        sources if sources.is_empty() => ", whose snapshots are in use already".to_owned(),
        sources => format!(", with its {sources}"),
    }
}

async fn follow(finder: &Finder, workload: &Named, area: &Area<'_>, target: &Revision) -> anyhow::Result<()> {
    let (began, mut poll) = (Instant::now(), Poll::default());
    let look = async || {
        let (named, group) = finder.find(workload, area, &mut Forbidden::default()).await?;
        let pods = pods::of(&finder.api, &group).await?.context("there are too many pods to list")?;
        anyhow::Ok((named, group, pods))
    };
    let outcome = loop {
        let (named, group, pods) = poll.patiently(&look).await?;
        let has_failed = group.progress() == Progress::Failed && began.elapsed() > LINGERING;
        ensure!(!has_failed, "the undo of {0} has failed; see `restamp explain {0}`", named.id());
        match outcome(&group, &pods, target)? {
            Some(outcome) => break format!("{}: {outcome}", named.id()),
            None => poll.line.show(&format!("waiting for the pods of {}", named.id())),
        }
    };
    drop(poll);
    Ok(print(outcome)?)
}

/// `None` until the undo has gone as far as it goes by itself.
fn outcome(group: &Group, pods: &[Pod], target: &Revision) -> anyhow::Result<Option<&'static str>> {
    let (id, Marks { pins, stamp, .. }) = (group.id(), &group.holder.marks);
    ensure!(*pins == PinMarks::on(&target.template), "{id} has moved on to other config; see `restamp explain {id}`");
    let unpinned: Vec<_> = pods.iter().filter(|pod| !pod.unpinned.is_empty()).map(|pod| &pod.name).collect();
    Ok(match group.progress() {
        Progress::Complete
            if !group.is_rolled_out() || pods.iter().any(|pod| pod.stamp != *stamp || pod.is_terminating()) =>
        {
            None
        }
        Progress::Complete if unpinned.is_empty() => Some("every pod is back"),
        Progress::Complete => {
            bail!("{} got no snapshot, and may read today's config; use `kubectl delete pod`", text::pods(unpinned))
        }
        Progress::AwaitingPromotion => Some("the old config is in a canary; promote it"),
        Progress::AwaitingDeletion => Some("its update strategy leaves pods as they are; delete them"),
        Progress::Rolling | Progress::Failed => None,
    })
}
