//! `restamp cleanup`: takes restamp's marks off. The stamps stay, since removing one is a rollout.

use std::{sync::Arc, time::Duration};

use anyhow::bail;

use super::{
    arguments::Namespaces,
    finder::{Finder, Forbidden},
    output::print,
};
use crate::{
    app::flags::SystemNamespace,
    cluster::{client::Path, own::lease},
    model::{group::Member, record::Phase, report::change},
};

/// A restamp that runs with no Lease and no webhook shows itself by adopting a workload again.
const READOPTION: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
    /// Only list what would be cleaned
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    const ADVICE: &str = "and would adopt everything again; uninstall it first";
    let mut forbidden = Forbidden::default();
    if !arguments.dry_run
        && let Some(holder) =
            forbidden.allow("restamp's Lease", lease::holder(&finder.api, &arguments.system.name).await)?.flatten()
    {
        bail!("restamp is running as {holder}, {ADVICE}");
    }
    let mut marked: Vec<Arc<Member>> = Vec::new();
    for &kind in &finder.kinds {
        let keep = |workload: Arc<Member>, _: &_| marked.extend(is_marked(&workload).then_some(workload));
        finder.each(kind, arguments.namespaces.resolve(&finder.api), &mut forbidden, keep).await?;
    }

    for workload in &marked {
        let (id, verb) = (workload.id(), if arguments.dry_run { "would discard" } else { "discarding" });
        if let Some(change) = undelivered(workload) {
            eprintln!("warning: {verb} a restart of {id} in {} ({change}); restart it by hand", id.namespace);
        }
    }
    for (index, workload) in marked.iter().enumerate() {
        let id = workload.id();
        if !arguments.dry_run {
            finder.api.patch(Path::of(id), workload.patch_to(&workload.marks.opted_out())).await?;
        }
        if index == 0 && !arguments.dry_run {
            tokio::time::sleep(READOPTION).await;
            if finder.workload(id).await?.as_deref().is_some_and(is_marked) {
                bail!("restamp is running, since the marks of {id} came back, {ADVICE}");
            }
        }
        print(format!("{} {id} in {}", if arguments.dry_run { "would clean" } else { "cleaned" }, id.namespace))?;
    }
    forbidden.report();
    if marked.is_empty() {
        finder.check_namespace(arguments.namespaces.resolve(&finder.api)).await?;
        eprintln!(
            "nothing has restamp's marks in {}",
            arguments.namespaces.resolve(&finder.api).unwrap_or("any namespace")
        );
    }
    Ok(())
}

/// What some of its pods have yet to get, and now never will from restamp.
fn undelivered(workload: &Member) -> Option<String> {
    if let Some(held) = workload.marks.held() {
        return held.is_for_a_change().then(|| format!("{}, held as {}", held.change, held.hold));
    }
    let record = workload.marks.stored().record()?;
    let cause = change::sources(record.timeline.iter().flat_map(|timeline| &timeline.cause));
    let is_due = record.owed || record.phase() == Phase::Pending || record.evicting.is_some();
    is_due.then(|| format!("{cause} changed, and has not reached every pod"))
}

fn is_marked(workload: &Member) -> bool {
    workload.marks != workload.marks.opted_out()
}
