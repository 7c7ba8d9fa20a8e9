//! `restamp check`: what each workload in some manifests will follow, and what is wrong. It needs no cluster.
//!
//! Each document in the [`files`] becomes an [`object`]. Some mistakes show in one of those alone; the rest, and what
//! is followed, show once [`workloads`] has put together those that belong together.

mod copies;
mod embedded;
mod files;
mod lint;
mod namespaces;
mod near_miss;
mod object;
mod outcome;
mod patches;
mod placement;
mod report;
mod sources;
mod templates;
mod unguarded;
mod workloads;

use std::{path::PathBuf, process::ExitCode};

use self::report::Report;
use crate::{
    app::flags::KindFlags,
    cli::output::{Format, print},
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with 0 if all is well, 1 if it found mistakes, and 2 if some input could not be read or was empty."
)]
pub struct Arguments {
    /// Files, directories, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn run(arguments: &Arguments, kind_flags: &KindFlags) -> anyhow::Result<ExitCode> {
    let (kinds, dialect, mut report) = (kind_flags.kinds(), kind_flags.dialect(), Report::default());
    let mut objects = files::read(&arguments.paths, &kinds, &dialect, &mut report);
    patches::mark_unlisted(&mut objects);
    for object in &mut objects {
        report.warnings.extend(lint::quote_values(object, &dialect));
        report.mistakes.extend(lint::mistakes(object, &dialect));
        report.warnings.extend(placement::warnings(object, &dialect));
        report.warnings.extend(embedded::misspellings(&object.document, &dialect));
        report.notes.extend(embedded::hint(&object.document, &dialect).or_else(|| patches::hint(object, &dialect)));
    }
    workloads::check(&objects, &dialect, &mut report);
    report.sort();
    match arguments.output {
        Some(format) => print(format.render(&report)?)?,
        None => report.print(arguments.strict)?,
    }
    Ok(report.exit_code(arguments.strict))
}
