//! The command line: a file or a folder for each command, with the logic that only it uses.
//!
//! A command has its `Arguments` and a `run`. Those that need a cluster get a [`Finder`], which reads
//! workloads with the caller's own rights. Those that say whether pods are current take a [`survey`].

mod approve;
mod area;
mod arguments;
mod check;
mod cleanup;
mod diff;
mod explain;
mod finder;
mod forbidden;
mod gitops;
mod history;
mod manifests;
mod migrate;
mod naming;
mod output;
mod poll;
mod selection;
mod status;
mod summary;
mod survey;
mod undo;
mod wait;
mod way;

use std::{io, path::Path, process::ExitCode};

use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand, error::ErrorKind};

use self::finder::Finder;
use crate::{
    app::{
        self,
        flags::{KindFlags, RunFlags},
    },
    cluster::client::{Api, Connection},
    model::annotation::CLI_MANAGER,
};

/// Restarts Kubernetes workloads when their ConfigMaps and Secrets change
#[derive(Parser)]
#[command(name = "restamp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    kind_flags: KindFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the webhook and run the controller
    Run(Box<RunFlags>),
    /// Show whether each opted-in workload runs its latest config
    Status(status::Arguments),
    /// Show what changed and what happens next, for a workload, a ConfigMap or a Secret
    Explain(explain::Arguments),
    /// Wait until every pod has the latest config
    Wait(wait::Arguments),
    /// Show the restarts of a workload, or for a ConfigMap or Secret, and how each ended
    History(history::Arguments),
    /// Show how the latest config differs from what the pods run, or what applying some files would restart
    Diff(diff::Arguments),
    /// Roll pinned workloads back to their last good config, and stop a change from reaching the rest
    Undo(undo::Arguments),
    /// Start restarts that are held
    Approve(approve::Arguments),
    /// Print settings, health checks or a hook for Argo CD, Flux, Helm or Terraform
    Gitops(gitops::Arguments),
    /// Check manifests, with no cluster
    Check(check::Arguments),
    /// Show what differs for the workloads that use Reloader or Wave
    Migrate(migrate::Arguments),
    /// Remove restamp's annotations after an uninstall, restarting nothing
    Cleanup(cleanup::Arguments),
    /// Print shell completions
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-restamp"));
    let command = Cli::command().bin_name(if is_plugin { "kubectl restamp" } else { "restamp" });
    let cli = match command.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => {
            eprintln!("restamp: {}", one_line(&error));
            return ExitCode::from(2);
        }
    };
    let failure = match &cli.command {
        Command::Diff(arguments) => arguments.failure(),
        _ => ExitCode::FAILURE,
    };
    match execute(cli) {
        Ok(code) => code,
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("restamp: {}", format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "));
            failure
        }
    }
}

fn execute(Cli { command, connection, kind_flags }: Cli) -> anyhow::Result<ExitCode> {
    // The work is waiting, mostly. A thread for each core of a large node would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        // The webhook trusts the writes of `restamp`, and these are a person's.
        let finder = async || {
            let api = Api::connect(&connection).await?.with_manager(CLI_MANAGER).with_large_pages().patient();
            anyhow::Ok(Finder { api, kinds: kind_flags.kinds(), dialect: kind_flags.dialect() })
        };
        match command {
            Command::Run(flags) => Box::pin(app::run(*flags, &connection, &kind_flags)).await?,
            Command::Status(arguments) => status::run(&finder().await?, &arguments).await?,
            Command::Explain(arguments) => explain::run(&finder().await?, &arguments).await?,
            Command::Wait(arguments) => wait::run(&finder().await?, &arguments).await?,
            Command::History(arguments) => history::run(&finder().await?, &arguments).await?,
            Command::Diff(arguments) => return diff::run(finder, &arguments).await,
            Command::Undo(arguments) => undo::run(&finder().await?, &arguments).await?,
            Command::Approve(arguments) => approve::run(&finder().await?, &arguments).await?,
            Command::Gitops(arguments) => gitops::run(finder, &arguments).await?,
            Command::Check(arguments) => return check::run(&arguments, &kind_flags),
            Command::Migrate(arguments) => match &arguments.values {
                Some(file) => migrate::convert(file, &arguments)?,
                None => migrate::run(&finder().await?, &arguments).await?,
            },
            Command::Cleanup(arguments) => cleanup::run(&finder().await?, &arguments).await?,
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "restamp", &mut script);
                output::print(String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// clap's message and its tip, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    format!("{} (see --help)", message.trim_start_matches("error: ").replace(" tip: ", "; "))
}
