//! Every test against a real control plane, in one binary: a folder for each area, and a file for each topic.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::float_cmp)]

use libtest_mimic::{Arguments, Trial};

/// The tests of one file.
struct Scenarios(fn() -> Vec<Trial>);
inventory::collect!(Scenarios);

/// Declares a file's tests, in groups that each need some programs or environment variables.
macro_rules! scenarios {
    ($($(needs $needs:expr =>)? [$($test:ident),* $(,)?]),* $(,)?) => {
        fn trials() -> Vec<libtest_mimic::Trial> {
            let mut trials = Vec::new();
            $(
                let needs: &[&[&str]] = &[$($needs)?];
                $(trials.push(crate::trial(module_path!(), stringify!($test), $test, &needs.concat()));)*
            )*
            trials
        }
        inventory::submit!(crate::Scenarios(trials));
    };
}

mod cli;
mod delivery;
mod harness;
mod installation;
mod layout;
mod pinning;
mod promises;
mod resilience;
mod soak;
mod stage;
mod tools;

/// The tests whose names begin so take long, and start before the others.
const LONG: [&str; 8] =
    ["soak::", "upgrade::", "tenants::", "lost_records::", "argo_rollouts::", "pinned", "argo_cd::", "stories::"];

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    // Tests spend their time waiting, so more run at once than there are cores.
    arguments.test_threads.get_or_insert(8);
    let mut trials: Vec<_> = inventory::iter::<Scenarios>.into_iter().flat_map(|file| file.0()).collect();
    trials.sort_by_cached_key(|trial| {
        let rank = LONG.iter().position(|start| trial.name().starts_with(start));
        (rank.unwrap_or(LONG.len()), trial.name().to_owned())
    });
    let conclusion = libtest_mimic::run(&arguments, trials);
    harness::process::reap();
    conclusion.exit_code()
}

/// A test is named `file::function`. One that lacks something shows as ignored, and says what.
fn trial(module: &str, name: &str, test: fn(), needs: &[&str]) -> Trial {
    let is_there = |need: &str| {
        if need.contains('_') { std::env::var_os(need).is_some() } else { harness::process::find(need).is_some() }
    };
    let lacking: Vec<_> = needs.iter().copied().filter(|need| !is_there(need)).collect();
    let note = if lacking.is_empty() { String::new() } else { format!(" (needs {})", lacking.join(", ")) };
    let run = move || {
        test();
        Ok(())
    };
    let file = module.rsplit("::").next().unwrap();
    Trial::test(format!("{file}::{name}{note}"), run).with_ignored_flag(!lacking.is_empty())
}
