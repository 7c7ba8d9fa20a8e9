//! `restamp diff`: how today's config differs from what pods run, for a [`workload`] or for a [`source`]. With files it
//! gives a [`preview`] of what applying them would do.

mod preview;
mod snapshots;
mod source;
mod unified;
mod workload;

use std::process::ExitCode;

use anyhow::ensure;

use crate::{
    app::flags::SystemNamespace,
    cli::{
        arguments::{Named, Namespaces},
        finder::Finder,
    },
};

#[derive(Debug, clap::Args)]
#[command(after_help = "With -f it exits as `kubectl diff` does: 0 for no difference, 1 for some, and 2 for an error.")]
pub struct Arguments {
    /// A workload, such as deploy/web, or a ConfigMap or Secret, such as configmap/shared
    #[arg(value_name = "KIND/NAME", required_unless_present = "filename")]
    #[arg(conflicts_with_all = ["filename", "recursive", "field_manager", "output"])]
    named: Option<Named>,
    /// Compare with this revision's snapshots, as `restamp history` lists them [default: what the pods run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..), conflicts_with = "filename")]
    revision: Option<i64>,
    #[command(flatten)]
    files: preview::Arguments,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    system: SystemNamespace,
}

impl Arguments {
    /// The exit code for an error.
    pub fn failure(&self) -> ExitCode {
        if self.named.is_some() { ExitCode::FAILURE } else { preview::ERROR.into() }
    }
}

/// It connects only once the files are read, so that a mistake in them shows with no cluster.
pub async fn run(connect: impl AsyncFn() -> anyhow::Result<Finder>, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { named, revision, files, namespaces, system } = arguments;
    let Some(named) = named else { return preview::run(connect, files, namespaces.named(), &system.name).await };
    let finder = connect().await?;
    let namespace = namespaces.resolve(&finder.api);
    if let Some(name) = named.source() {
        ensure!(revision.is_none(), "{name} has no revisions; give --revision with a workload, such as deploy/web");
        source::run(&finder, named, namespace, &system.name).await?;
    } else {
        workload::run(&finder, named, *revision, namespace, &system.name).await?;
    }
    Ok(ExitCode::SUCCESS)
}
