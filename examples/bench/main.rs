//! `make bench`: restamp, the floor and any peer that is given, measured from outside in one run.
//! docs/performance.md has the method.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    clippy::cast_precision_loss
)]

mod bad_config;
mod cluster;
mod consumers;
mod controllers;
mod costs;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod report;
mod rig;
mod size;
mod speed;
mod waiting;

use harness::process;
use report::Report;
use rig::Tool;

const PARTS: [&str; 10] = ["crash", "speed", "wide", "settle", "undo", "costs", "size", "scale", "pinned", "waiting"];

fn main() {
    let tools: Vec<_> = Tool::ALL.into_iter().filter(|tool| tool.is_given()).collect();
    let (parts, mut report) = (std::env::args().skip(1).collect::<Vec<_>>(), Report::default());
    assert!(parts.iter().all(|part| PARTS.contains(&part.as_str())), "PART is some of {PARTS:?}");
    let runs = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if runs("crash") {
        bad_config::measure(&tools, &mut report);
    }
    if runs("speed") {
        speed::measure(&tools, &mut report);
    }
    if runs("wide") {
        speed::measure_wide(&tools, &mut report);
    }
    if runs("settle") {
        speed::measure_by_default(&tools, &mut report);
    }
    if runs("undo") {
        speed::measure_undo(&mut report);
    }
    if runs("costs") {
        costs::measure(&tools, &mut report);
    }
    if runs("size") || runs("scale") {
        size::measure(&tools, runs("scale"), &mut report);
    }
    if runs("pinned") {
        size::measure_pinned(&mut report);
    }
    if runs("waiting") {
        waiting::measure(&mut report);
    }
    process::reap();

    println!("\n{}", report.table());
    let chart = process::project("target/performance.svg");
    std::fs::write(&chart, report.chart(&[bad_config::REACHED, size::PEAK_LARGE, speed::FAN_OUT_TIME, speed::LATENCY]))
        .unwrap();
    println!("The chart is in {}", chart.display());
}
