//! `make bench`: restamp, the floor and any peer that is given, measured from outside in one run.
//! docs/performance.md has the method.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    clippy::cast_precision_loss
)]

#[allow(dead_code)]
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod report;
mod rig;
mod size;
mod speed;

use harness::process;
use report::Report;
use rig::Tool;

fn main() {
    let tools: Vec<_> = Tool::ALL.into_iter().filter(|tool| tool.is_given()).collect();
    let (part, mut report) = (std::env::args().nth(1), Report::default());
    assert!(matches!(part.as_deref(), None | Some("speed" | "size")), "PART is speed or size");
    if part.as_deref() != Some("size") {
        speed::measure(&tools, &mut report);
    }
    if part.as_deref() != Some("speed") {
        size::measure(&tools, &mut report);
    }
    process::reap();

    println!("\n{}", report.table());
    let chart = process::project("target/performance.svg");
    std::fs::write(&chart, report.chart(&[size::PEAK_LARGE, speed::FAN_OUT_TIME, speed::LATENCY])).unwrap();
    println!("The chart is in {}", chart.display());
}
