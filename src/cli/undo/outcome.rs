//! Whether an undo has gone as far as it goes by itself.

use std::time::Duration;

use super::refusal::Refusal;
use crate::{
    cli::survey::Subject,
    model::{
        record::{Doubt, Marks},
        source::Pins,
        workload::Progress,
    },
};

/// Just after the undo, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(3);

/// In words, or `None` until then. The undo to `target` was written `elapsed` before the look began.
pub fn of(
    Subject { group, pods, .. }: &Subject,
    target: &Pins,
    elapsed: Duration,
) -> Result<Option<&'static str>, Refusal> {
    let (pods, Marks { pins, stamp, .. }) = (pods.as_ref().ok_or(Refusal::PodsUnseen)?, &group.holder.marks);
    if (group.progress() == Progress::Failed && elapsed > LINGERING)
        || group.last_restart().is_some_and(|last| last.undo && last.has_failing_pods())
    {
        return Err(Refusal::Failed);
    }
    if pins.read() != *target {
        return Err(Refusal::MovedOn);
    }
    let unpinned: Vec<_> = pods.iter().filter(|pod| !pod.missed_pins.is_empty()).map(|pod| pod.name.clone()).collect();
    let is_in_doubt = group.record().is_some_and(|record| !record.sources_with(&Doubt::MissedPins).is_empty());
    let has_rejected = group.record().is_some_and(|record| record.rolled_back.is_some());
    Ok(match group.progress() {
        Progress::Complete
            if !group.is_rolled_out() || pods.iter().any(|pod| pod.stamp != *stamp || pod.is_terminating()) =>
        {
            None
        }
        Progress::Complete if !unpinned.is_empty() && is_in_doubt => {
            return Err(Refusal::UnpinnedPods(unpinned));
        }
        // restamp is going to replace them.
        Progress::Complete if !unpinned.is_empty() && has_rejected => None,
        Progress::Complete => Some("every pod is back"),
        Progress::AwaitingPromotion => Some("the old config is in a canary; promote it"),
        Progress::AwaitingDeletion => Some("its update strategy leaves pods as they are; delete them"),
        Progress::Rolling | Progress::Failed => None,
    })
}
