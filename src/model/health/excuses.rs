//! Why pods that fail may say nothing about their config.

use jiff::SignedDuration;

use super::{symptom::Symptom, trial::Trial};
use crate::model::{
    group::progress::OLD_FAILURE,
    restart::Excuse,
    time::{after, is_future},
    workload::{Pod, Readiness, Unready},
};

/// A crash loop at its slowest goes round once within this time.
pub const RECENTLY: SignedDuration = SignedDuration::from_mins(15);

type Applies = fn(&Trial) -> bool;

const EXCUSES: [(Excuse, Applies); 5] = [
    (Excuse::GoodConfigFails, the_config_is_back),
    (Excuse::Unwatched, the_failure_is_old),
    (Excuse::FailingBefore, it_was_failing_before),
    (Excuse::OldPodsFail, the_old_pods_fail_too),
    (Excuse::MissingSource, a_source_is_missing),
];

pub(super) fn find(trial: &Trial) -> Option<Excuse> {
    EXCUSES.iter().find(|(_, applies)| applies(trial)).map(|(excuse, _)| *excuse)
}

fn the_config_is_back(Trial { group, last, .. }: &Trial) -> bool {
    let pins = group.holder.marks.pins.read();
    let is_reverted = last.before.as_ref().is_some_and(|before| before.pins == pins);
    last.undo || (is_reverted && !last.pinned.is_empty() && last.sources().all(|source| pins.has(source)))
}

/// So is one that an earlier release of restamp began, or that came with a restored backup.
fn the_failure_is_old(trial @ Trial { group, last, now, .. }: &Trial) -> bool {
    let is_long_ago = trial.new_pods().all(|pod| after(trial.ends_for(pod), OLD_FAILURE) < *now);
    is_long_ago || last.before.is_none() || is_future(group.holder.workload.created, last.at)
}

fn it_was_failing_before(trial: &Trial) -> bool {
    trial.last.before.as_ref().is_some_and(|before| before.failing)
}

fn the_old_pods_fail_too(trial: &Trial) -> bool {
    let fails = |pod: &Pod| {
        pod.recent_crashes(trial.now).is_some() || matches!(Symptom::of(pod, trial), Some(Symptom::Unready(_)))
    };
    let old = trial.old_pods().filter(|pod| !pod.is_terminating() && !trial.is_on_an_unready_node(pod));
    let (failing, others): (Vec<_>, Vec<_>) = old.partition(|pod| fails(pod));
    !failing.is_empty() && failing.len() >= others.len()
}

fn a_source_is_missing(trial: &Trial) -> bool {
    trial.lacks_a_source && trial.new_pods().any(|pod| pod.unready == Some(Unready::NoContainer))
}

/// Whether the workload was failing before the change, if its old pods show that the status has given the wrong
/// answer. They are soon gone, so this is asked at once.
pub fn correction_by_the_old_pods(trial: &Trial) -> Option<bool> {
    let before = trial.last.before.as_ref().filter(|before| before.at.is_none())?;
    let was_failing = were_crashing(trial) || (before.failing && !were_only_starting(trial));
    (was_failing != before.failing).then_some(was_failing)
}

/// After a scale-up, most pods can be unready with nothing wrong.
fn were_only_starting(trial @ Trial { group, last, now, .. }: &Trial) -> bool {
    let is_starting =
        |pod: &Pod| !matches!(pod.readiness, Readiness::Lost(_)) && last.at < after(pod.created, group.deadline());
    let sound = trial.old_pods().filter(|pod| pod.recent_crashes(*now).is_none());
    let (ready, others): (Vec<_>, Vec<_>) =
        sound.partition(|pod| matches!(pod.readiness, Readiness::Since(at) if at < last.at));
    let well = ready.len().saturating_add(others.into_iter().filter(|pod| is_starting(pod)).count());
    !ready.is_empty() && twice(well) > group.count(|status| status.replicas)
}

/// Pods that keep crashing can all be ready at the moment of a change.
fn were_crashing(trial @ Trial { group, last, .. }: &Trial) -> bool {
    let was_in_a_loop = |pod: &&Pod| match Symptom::of(pod, trial) {
        Some(Symptom::CrashLoop(crashes)) if after(crashes.latest, RECENTLY) < last.at => false,
        // A container that is being stopped has not crashed, though its status looks the same.
        Some(Symptom::CrashLoop(crashes)) if pod.is_terminating() => crashes.latest < last.at,
        Some(Symptom::CrashLoop(crashes)) => crashes.were_a_loop_by() < last.at,
        _ => false,
    };
    twice(trial.old_pods().filter(was_in_a_loop).count()) >= group.count(|status| status.replicas).max(1)
}

fn twice(pods: usize) -> i64 {
    i64::try_from(pods).unwrap_or(i64::MAX).saturating_mul(2)
}
