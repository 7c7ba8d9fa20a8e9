//! Every test against a real control plane, in one binary: a folder for each area, and a file for each topic.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::float_cmp)]

use std::{fs::File, io::Write as _, time::Instant};

use libtest_mimic::{Arguments, Trial};

/// The tests of one file.
struct Scenarios(fn() -> Vec<Trial>);
inventory::collect!(Scenarios);

/// Declares a file's tests, in groups that each need some programs, environment variables or a `Kubernetes VERSION`.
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
const LONG: [&str; 11] = [
    "soak::",
    "upgrade::",
    "stages::a_bad_value",
    "helm::the_hook_has_helm",
    "tenants::large_objects",
    "tenants::a_dead_webhook",
    "certificates::leaves_renew",
    "no_drift::an_empty_write",
    "pinned::every_kind",
    "watch_gaps::a_restore_is_seen",
    "holds::a_window_opens_by_the_clock",
];

/// The long tests, and then each file's spread evenly over the run. The tests of one file are alike: side by side,
/// they would all queue for a private cluster, all wait for timers, or all compete for the cores.
fn in_order() -> Vec<Trial> {
    let mut placed = Vec::new();
    for Scenarios(file) in inventory::iter::<Scenarios> {
        let trials = file();
        let count = trials.len();
        placed.extend(trials.into_iter().enumerate().map(|(index, trial)| ((index * 1000 + 500) / count, trial)));
    }
    placed.sort_by_cached_key(|(place, trial)| {
        let rank = LONG.iter().position(|start| trial.name().starts_with(start));
        (rank.unwrap_or(LONG.len()), *place, trial.name().to_owned())
    });
    placed.into_iter().map(|(_, trial)| trial).collect()
}

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    // Tests spend their time waiting, so more run at once than there are cores.
    arguments.test_threads.get_or_insert(8);
    let conclusion = libtest_mimic::run(&arguments, in_order());
    harness::process::reap();
    conclusion.exit_code()
}

/// A test is named `file::function`. One that lacks something shows as ignored, and says what.
fn trial(module: &str, name: &str, test: fn(), needs: &[&str]) -> Trial {
    let is_there = |need: &str| {
        if let Some(version) = need.strip_prefix("Kubernetes ") {
            harness::control_plane::is_at_least(version)
        } else if need.contains('_') {
            std::env::var_os(need).is_some()
        } else {
            harness::process::find(need).is_some()
        }
    };
    let lacking: Vec<_> = needs.iter().copied().filter(|need| !is_there(need)).collect();
    let note = if lacking.is_empty() { String::new() } else { format!(" (needs {})", lacking.join(", ")) };
    let name = format!("{}::{name}{note}", module.rsplit("::").next().unwrap());
    let run = move |name: &str| {
        let began = Instant::now();
        test();
        if let Some(file) = std::env::var_os("TEST_TIMES") {
            let line = format!("{:.1} {name}\n", began.elapsed().as_secs_f64());
            File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())?;
        }
        Ok(())
    };
    Trial::test(name.clone(), move || run(&name)).with_ignored_flag(!lacking.is_empty())
}
