//! `make bench`: restamp, the floor and any peer that is given, measured from outside in one run.
//! docs/performance.md has the method.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    clippy::cast_precision_loss
)]

mod cluster;
mod consumers;
mod costs;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod report;
mod rig;
mod size;
mod speed;

use harness::process;
use report::Report;
use rig::Tool;

const PARTS: [&str; 6] = ["speed", "settle", "costs", "size", "scale", "pinned"];

fn main() {
    let tools: Vec<_> = Tool::ALL.into_iter().filter(|tool| tool.is_given()).collect();
    let (parts, mut report) = (std::env::args().skip(1).collect::<Vec<_>>(), Report::default());
    assert!(parts.iter().all(|part| PARTS.contains(&part.as_str())), "PART is some of {PARTS:?}");
    let runs = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if runs("speed") {
        speed::measure(&tools, &mut report);
    }
    if runs("speed") || runs("settle") {
        speed::measure_by_default(&tools, &mut report);
    }
    if runs("speed") || runs("costs") {
        costs::measure(&tools, &mut report);
    }
    if runs("size") || runs("scale") {
        size::measure(&tools, runs("scale"), &mut report);
    }
    if runs("pinned") {
        size::measure_pinned(&mut report);
    }
    process::reap();

    println!("\n{}", report.table());
    let chart = process::project("target/performance.svg");
    std::fs::write(&chart, report.chart(&[size::PEAK_LARGE, speed::FAN_OUT_TIME, speed::LATENCY])).unwrap();
    println!("The chart is in {}", chart.display());
}
