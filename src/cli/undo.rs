//! `restamp undo`: takes a pinned workload back to its last good config, or to a retained revision.

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use backon::Retryable as _;
use jiff::SignedDuration;
use json_patch::{PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::Value;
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
    cluster::client::{Api, Error, Path, pods},
    model::{
        annotation::{CLI_MANAGER, PIN, REQUESTED},
        decide::PROBE,
        group::{Group, Member, UndoTarget, unpinned_changes},
        json::Lenient,
        policy::value,
        record::{Doubt, Marks, patch},
        source::Pins,
        text::{self, list},
        workload::{Pod, Progress, WorkloadId, template},
    },
    retry,
};

/// Just after the undo, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
const ABOUT_IMAGES: &str = "Helm, Argo CD or Flux deploys the newer image again with its next upgrade, sync or self-heal, on the good \
    config. Any other new image gets today's config, so revert both at their source.";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    #[command(flatten)]
    namespace: Namespace,
    /// The revision to go back to, as `restamp history` lists them [default: the last good config]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    to_revision: Option<i64>,
    /// Only show what would go back
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Return once every pod is back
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
        group.good().is_some() || revisions.iter().any(|revision| !revision.pins().is_empty()),
        "{name} has no pinned config, so an undo would not bring the old config back; revert the source, and see {PIN}"
    );
    let object: Value = api.get(Path::of(holder.id())).await?.with_context(|| format!("{} is gone", holder.id()))?;
    let (template, number) = (object.at(holder.id().kind.template), arguments.to_revision.filter(|number| *number > 0));
    let targets =
        UndoTarget::all(&group, &revisions, template, number).with_context(|| format!("cannot undo {name}"))?;
    let target =
        first_that_is_honoured(api, holder, template, targets).await.with_context(|| format!("cannot undo {name}"))?;

    let unpinned = unpinned_changes(&group);
    if !unpinned.is_empty() {
        eprintln!("warning: {} has changed too, and is not pinned; if that is what is bad, revert it", list(unpinned));
    }
    match (&target, number) {
        (None, Some(number)) => print(format!("{name} is at revision {number} already"))?,
        (None, None) => print(format!("{name} is back on its last good config already; --to-revision goes further"))?,
        (Some(target), _) => {
            let (verb, images) =
                (if arguments.dry_run { "would go back" } else { "going back" }, target.image_changes(template));
            print(format!("{name}: {verb} to {}", target.describe(template)))?;
            images
                .iter()
                .map(String::as_str)
                .chain((!images.is_empty()).then_some(ABOUT_IMAGES))
                .try_for_each(print)?;
            if !arguments.dry_run {
                write(api, holder, template, target).await?;
            }
        }
    }
    if arguments.wait {
        let pins = target.map_or_else(|| Pins::on(template), |target| target.pins());
        let waited = timeout(arguments.timeout.unsigned_abs(), follow(finder, &arguments.workload, &area, &pins)).await;
        waited.ok().with_context(|| format!("gave up on {name} after {:#}; the undo stands", arguments.timeout))??;
    }
    Ok(())
}

/// By a dry run of each. `None` if there are no `targets`.
async fn first_that_is_honoured(
    api: &Api,
    holder: &Member,
    template: &Value,
    targets: Vec<UndoTarget>,
) -> anyhow::Result<Option<UndoTarget>> {
    let (kind, mut refusal) = (holder.id().kind, Ok(None));
    let probe = holder.patch_to(&Marks { requested: Some(PROBE.to_owned()), ..holder.marks.clone() });
    let probe: Vec<_> = probe.into_iter().filter(|operation| !matches!(operation, PatchOperation::Test(_))).collect();
    for target in targets {
        let operations = [probe.clone(), patch::swap_template(kind, template, &target.template)].concat();
        let tried = api.dry_run_patch(Path::of(holder.id()), operations).await?;
        ensure!(
            tried.annotation(REQUESTED) != Some(PROBE),
            "restamp's webhook does not answer for it, so new pods would read today's config; revert the source"
        );
        if Pins::on(tried.at(kind.template)) == target.pins() {
            return Ok(Some(target));
        }
        refusal = Err(anyhow!(
            "restamp would not bring back {}: one of its snapshots may be gone (`restamp history` shows that), or it is \
             the config that was undone (`restamp approve` lets that in), or pinning is off; revert the source",
            target.describe(template)
        ));
    }
    refusal
}

async fn write(api: &Api, holder: &Member, template: &Value, target: &UndoTarget) -> anyhow::Result<()> {
    let (id, kind) = (holder.id(), holder.id().kind);
    let stored = api.patch(Path::of(id), patch::swap_template(kind, template, &target.template)).await?;
    if !template::differ_in_marks_alone(template, stored.at(kind.template)) {
        disown(api, id).await.context("the undo stands, but the next server-side apply may meet a conflict")?;
    }
    ensure!(Pins::on(stored.at(kind.template)) == target.pins(), "the config of {id} has not gone back; try again");
    Ok(())
}

/// Whoever changes a field becomes its owner, and Helm 4 fails halfway through an upgrade if an image has another.
async fn disown(api: &Api, id: &WorkloadId) -> anyhow::Result<()> {
    let try_once = async || {
        let object: Value = api.get(Path::of(id)).await?.unwrap_or_default();
        let is_own = |entry: &Value| entry.text("manager") == Some(CLI_MANAGER);
        let Some(index) = object.items("metadata.managedFields").iter().position(is_own) else { return Ok(()) };
        let path = PointerBuf::from_tokens(["metadata", "managedFields", &index.to_string()]);
        let test = TestOperation { path: path.with_trailing_token("manager"), value: CLI_MANAGER.into() };
        let operations = vec![PatchOperation::Test(test), PatchOperation::Remove(RemoveOperation { path })];
        api.patch(Path::of(id), operations).await.map(drop)
    };
    // The controller's next write may put the entries in another order.
    Ok(try_once.retry(retry::backoff(LONGEST_RETRY).with_max_times(5)).when(Error::is_outdated).await?)
}

async fn follow(finder: &Finder, workload: &Named, area: &Area<'_>, target: &Pins) -> anyhow::Result<()> {
    let (began, mut poll) = (Instant::now(), Poll::default());
    let look = async || {
        let (named, group) = finder.find(workload, area, &mut Forbidden::default()).await?;
        let pods = pods::of(&finder.api, &group).await?.context("there are too many pods to list")?;
        anyhow::Ok((named, group, pods))
    };
    let outcome = loop {
        let (named, group, pods) = poll.patiently(&look).await?;
        let has_failed = (group.progress() == Progress::Failed && began.elapsed() > LINGERING)
            || group.last_restart().is_some_and(|last| last.undo && last.has_failing_pods());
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
fn outcome(group: &Group, pods: &[Pod], target: &Pins) -> anyhow::Result<Option<&'static str>> {
    let (id, Marks { pins, stamp, .. }) = (group.id(), &group.holder.marks);
    ensure!(pins.read() == *target, "{id} has moved on to other config; see `restamp explain {id}`");
    let unpinned: Vec<_> = pods.iter().filter(|pod| !pod.missed_pins.is_empty()).map(|pod| &pod.name).collect();
    let is_in_doubt = group.record().is_some_and(|record| !record.sources_with(&Doubt::MissedPins).is_empty());
    let has_rejected = group.record().is_some_and(|record| record.rolled_back.is_some());
    Ok(match group.progress() {
        Progress::Complete
            if !group.is_rolled_out() || pods.iter().any(|pod| pod.stamp != *stamp || pod.is_terminating()) =>
        {
            None
        }
        Progress::Complete if !unpinned.is_empty() && is_in_doubt => {
            bail!("{} got no snapshot, and may read today's config; use `kubectl delete pod`", text::pods(unpinned))
        }
        // restamp is going to replace them.
        Progress::Complete if !unpinned.is_empty() && has_rejected => None,
        Progress::Complete => Some("every pod is back"),
        Progress::AwaitingPromotion => Some("the old config is in a canary; promote it"),
        Progress::AwaitingDeletion => Some("its update strategy leaves pods as they are; delete them"),
        Progress::Rolling | Progress::Failed => None,
    })
}
