//! The arguments of `restamp undo`.

use jiff::SignedDuration;

use crate::{
    app::flags::SystemNamespace,
    cli::{arguments::Namespaces, selection::Selection},
    model::policy::value,
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["names", "selector", "helm_release", "all"]))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Arguments {
    #[command(flatten)]
    pub(super) selection: Selection,
    /// Every pinned workload in the namespace, or with -A in all
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    pub(super) namespaces: Namespaces,
    #[command(flatten)]
    pub(super) system: SystemNamespace,
    /// The revision that one workload goes back to, as `restamp history` lists them [default: the last good config]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    pub(super) to_revision: Option<i64>,
    /// Only show what would be halted, and what would go back
    #[arg(long, conflicts_with = "wait")]
    pub(super) dry_run: bool,
    /// Do not ask before an undo with --all, or with -A and no ConfigMap or Secret named
    #[arg(short, long)]
    yes: bool,
    /// Return once every pod runs the earlier config, and each halt is in effect
    #[arg(long)]
    pub(super) wait: bool,
    /// How long to wait
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = value::duration, requires = "wait")]
    pub(super) timeout: SignedDuration,
}

impl Arguments {
    pub(super) fn is_about_one_workload(&self) -> bool {
        self.selection.names.len() == 1 && self.selection.sources().is_empty()
    }

    /// A sweep also takes back changes that are old and good, which nothing but the caller tells from bad ones.
    pub(super) fn needs_confirmation(&self, namespace: Option<&str>) -> bool {
        (self.all || namespace.is_none()) && self.selection.names.is_empty() && !self.yes && !self.dry_run
    }
}
