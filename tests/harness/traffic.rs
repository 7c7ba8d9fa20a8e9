//! Steady admission traffic.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use super::{
    api::JSON,
    lab::{Lab, STAMP},
    manifest::deployment,
};

/// Creates workloads, as dry runs, for as long as `during` takes. Every one must come out stamped.
#[track_caller]
pub fn all_stamped(lab: &Lab, during: impl FnOnce()) {
    let (is_over, url) = (AtomicBool::new(false), lab.path("deployment?dryRun=All"));
    let create = || {
        std::thread::sleep(Duration::from_millis(20));
        lab.plane.api.send("POST", &url, JSON, &deployment("new").auto().0).ok().body["spec"]["template"]["metadata"]["annotations"][STAMP].is_string()
    };
    let stamped: Vec<_> = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| std::iter::repeat_with(create).take_while(|_| !is_over.load(Relaxed)).collect());
        let result = catch_unwind(AssertUnwindSafe(during));
        is_over.store(true, Relaxed);
        result.unwrap_or_else(|panic| resume_unwind(panic));
        traffic.join().unwrap()
    });
    let unstamped = stamped.iter().filter(|is_stamped| !**is_stamped).count();
    assert!(stamped.len() > 3 && unstamped == 0, "{unstamped} of {} were left unstamped", stamped.len());
}
