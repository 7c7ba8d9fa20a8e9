//! `restamp approve`: lets exactly the pending change through.

use std::time::Duration;

use anyhow::{Context as _, bail};
use jiff::SignedDuration;
use serde_json::json;

use super::{
    arguments::{Named, Namespace},
    finder::{Finder, Forbidden},
    output::print,
};
use crate::{
    cluster::client::Path,
    model::{
        annotation::APPROVED,
        group::Group,
        policy::value,
        record::{HeldRestart, HoldKind},
        report::State,
        source::Checksum,
        workload::Progress,
    },
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    #[command(flatten)]
    namespace: Namespace,
    /// Show the restart's progress until the old pods are gone
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration, requires = "wait")]
    timeout: SignedDuration,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let find = async || {
        finder.find(&arguments.workload, arguments.namespace.resolve(&finder.api), &mut Forbidden::default()).await
    };
    let (named, group) = find().await?;
    let id = named.id();
    let approved =
        pending(&group).with_context(|| format!("{id} has no change to approve; see `restamp explain {id}`"))?;
    if approved.hold == HoldKind::Blocked {
        bail!("an approval cannot help {id}: {}", approved.reason);
    }
    finder.api.merge(Path::of(id), &json!({"metadata": {"annotations": {APPROVED: approved.hash}}})).await?;
    print(format!("{id}: approved {} ({})", approved.hash, approved.change))?;
    if !arguments.wait {
        return Ok(());
    }

    let mut shown = String::new();
    let show_progress = async {
        loop {
            let (_, now) = find().await?;
            let has_begun = last_restart(&now) != last_restart(&group);
            let (progress, is_over) = match (pending(&now), has_begun, now.progress()) {
                (Some(later), false, _) if later.hash != approved.hash => {
                    bail!("{id} changed again and was not restarted: {}", later.change)
                }
                (Some(_), false, _) => ("waiting for restamp".to_owned(), false),
                (None, false, _) => bail!("{id} was not restarted: the change is no longer pending"),
                (_, true, Progress::Failed) => bail!("the rollout of {id} has failed; see `restamp explain {id}`"),
                (_, true, Progress::Rolling) => (format!("rolling: {}", pods(&now)), false),
                (_, true, Progress::AwaitingPromotion) => {
                    (format!("restarted, and {}", State::AwaitingPromotion), true)
                }
                (_, true, Progress::AwaitingDeletion) => (format!("restarted, and {}", State::AwaitingDeletion), true),
                (_, true, Progress::Complete) => ("restarted".to_owned(), true),
            };
            if progress != shown {
                print(format!("{id}: {progress}"))?;
                shown = progress;
            }
            if is_over {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let result = tokio::time::timeout(arguments.timeout.unsigned_abs(), show_progress).await;
    result.ok().with_context(|| format!("gave up on {id} after {:#}; the approval stands", arguments.timeout))?
}

fn pending(group: &Group) -> Option<HeldRestart> {
    group.holder.marks.held()
}

fn last_restart(group: &Group) -> Option<Checksum> {
    Some(group.record()?.last?.id())
}

fn pods(group: &Group) -> String {
    let (updated, wanted) = group
        .members()
        .fold((0, 0), |(updated, wanted), m| (updated + m.status().updated, wanted + m.status().replicas));
    format!("{updated} of {wanted} pods are of the newest revision")
}
