//! `restamp cleanup`: takes restamp's marks off. The stamps and the pins stay, since removing one is a rollout.
//! It also deletes the snapshots that no pod and no template needs.

mod snapshots;

use std::{sync::Arc, time::Duration};

use anyhow::bail;

use self::snapshots::Sweep;
use crate::{
    app::flags::SystemNamespace,
    cli::{area::Area, arguments::Namespaces, finder::Finder, forbidden::Forbidden, output::print},
    cluster::{client::Path, own::lease},
    model::{group::Member, policy::Pinnable, report::change, restart::HeldFor, source::SourceKind},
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
    /// Only delete the snapshots of configmaps or of secrets, for a restamp that is still running and no longer pins
    /// those. While it does pin them, the snapshots of retained revisions stay
    #[arg(long, value_name = "KIND")]
    snapshots_only: Option<SourceKind>,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    const ADVICE: &str = "and would put its annotations back; uninstall it first";
    let (namespace, mut forbidden) = (arguments.namespaces.resolve(&finder.api), Forbidden::default());
    let (area, place) = (Area::without_defaults(namespace), namespace.unwrap_or("any namespace"));
    let sweep =
        Sweep { namespace, only: arguments.snapshots_only, pinnable: Pinnable::NOTHING, dry_run: arguments.dry_run };
    if sweep.only.is_some() {
        let pinnable =
            forbidden.allow("restamp's Lease", lease::pinnable(&finder.api, &arguments.system.name).await)?;
        let sweep = Sweep { pinnable: pinnable.unwrap_or(Pinnable::Unknown), ..sweep };
        if snapshots::clean(finder, sweep, &mut forbidden).await? == 0 {
            eprintln!("there is no snapshot in {place}");
        }
        forbidden.report();
        return Ok(());
    }
    if !arguments.dry_run
        && let Some(holder) =
            forbidden.allow("restamp's Lease", lease::holder(&finder.api, &arguments.system.name).await)?.flatten()
    {
        bail!("restamp is running as {holder}, {ADVICE}");
    }
    let mut marked: Vec<Arc<Member>> = Vec::new();
    for &kind in &finder.kinds {
        let keep = |workload: Arc<Member>, _: &_| marked.extend(is_marked(&workload).then_some(workload));
        finder.each(kind, &area, &mut forbidden, keep).await?;
    }

    for workload in &marked {
        let (id, verb) = (workload.id(), if arguments.dry_run { "would discard" } else { "discarding" });
        if let Some(held) = workload.marks.held().filter(|held| held.hold.is_rejection()) {
            eprintln!(
                "warning: new pods of {id} in {} will get the change that was rolled back or halted ({}); revert that",
                id.namespace, held.change
            );
        } else if let Some(change) = undelivered(workload) {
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
            if finder.workload(id, &area).await?.as_deref().is_some_and(is_marked) {
                bail!("restamp is running (its annotations on {id} came back), {ADVICE}");
            }
        }
        print(format!("{} {id} in {}", if arguments.dry_run { "would clean" } else { "cleaned" }, id.namespace))?;
    }
    let snapshots = snapshots::clean(finder, sweep, &mut forbidden).await?;
    forbidden.report();
    if marked.is_empty() && snapshots == 0 {
        Area::read(&finder.api, namespace).await?.check_exists()?;
        eprintln!("nothing has restamp's annotations in {place}");
    }
    Ok(())
}

/// What some of its pods have yet to get, and now never will from restamp.
fn undelivered(workload: &Member) -> Option<String> {
    if let Some(held) = workload.marks.held() {
        return (held.held_for == HeldFor::Change).then(|| format!("{}, held as {}", held.change, held.hold));
    }
    let record = workload.marks.stored().record()?;
    let cause = change::sources(record.recently_changed());
    let is_due =
        record.restarts.is_restart_due() || record.has_pending_change() || record.restarts.eviction().is_some();
    is_due.then(|| format!("{cause} changed, and has not reached every pod"))
}

fn is_marked(workload: &Member) -> bool {
    workload.marks != workload.marks.opted_out()
}
