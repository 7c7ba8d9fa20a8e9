//! Whether a restart's pods have been well for long enough that the next stage may open.

use jiff::{SignedDuration, Timestamp};

use super::trial::Trial;
use crate::model::{
    restart::Step,
    time::{after, is_future, next_whole_second},
    workload::{Pod, Readiness},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steadiness {
    /// If nothing happens, every new pod will then have been ready for the whole pause, with no container restart.
    By(Timestamp),
    Unready,
    /// The restart has made no pod that could tell.
    NoPods,
}

pub fn steadiness(trial @ Trial { group, last, pods, now, .. }: &Trial, pause: SignedDuration) -> Steadiness {
    let Some(pods) = pods else {
        return if group.unavailable() == 0 { Steadiness::By(after(last.at, pause)) } else { Steadiness::Unready };
    };
    let steady_by = |pod: &Pod| {
        let Readiness::Since(ready) = pod.readiness else { return None };
        // The node's clock may be ahead, and keeps whole seconds.
        let ready = next_whole_second(if is_future(ready, *now) { pod.created } else { ready });
        let Some(crashes) = &pod.crashes else { return Some(after(ready, pause)) };
        Some(after(ready.max(crashes.latest), pause).max(crashes.over_at?))
    };
    // The status is then ahead of the pods, as after a restore of etcd.
    let has_the_stamp = |pod: &Pod| !pod.is_terminating() && pod.stamp == group.holder.marks.stamp;
    if last.step == Step::Ended && !last.is_in_place() && !pods.iter().any(has_the_stamp) {
        return Steadiness::Unready;
    }
    match trial.new_pods().map(steady_by).collect::<Option<Vec<_>>>() {
        Some(times) => times.into_iter().max().map_or(Steadiness::NoPods, Steadiness::By),
        None => Steadiness::Unready,
    }
}
