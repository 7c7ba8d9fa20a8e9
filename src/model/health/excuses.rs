//! Why pods that fail may say nothing about their config.

use jiff::SignedDuration;

use super::{failing::Symptom, trial::Trial};
use crate::model::{
    restart::Excuse,
    time::{after, is_future},
    workload::{Pod, Unready},
};

/// Whoever has lived with a failure for longer may have reasons, and must not be surprised by an undo.
const OLD_FAILURE: SignedDuration = SignedDuration::from_hours(1);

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
    last.before.is_none()
        || is_future(group.holder.workload.created, last.at)
        || after(trial.ends(), OLD_FAILURE) < *now
}

fn it_was_failing_before(trial: &Trial) -> bool {
    trial.last.before.as_ref().is_some_and(|before| before.failing)
}

fn the_old_pods_fail_too(trial: &Trial) -> bool {
    let has_just_crashed = |pod: &Pod| pod.crashes.as_ref().is_some_and(|it| !it.are_over(trial.now));
    let fails = |pod: &Pod| has_just_crashed(pod) || matches!(Symptom::of(pod, trial), Some(Symptom::Unready(_)));
    are_half(trial.old_pods().filter(|pod| !pod.is_terminating() && !trial.is_on_an_unready_node(pod)), fails)
}

fn a_source_is_missing(trial: &Trial) -> bool {
    trial.lacks_a_source && trial.new_pods().any(|pod| pod.unready == Some(Unready::NoContainer))
}

/// Pods that keep crashing can all be ready at the moment of a change. They are soon gone, so this is asked at once.
pub fn were_crashing_before(trial: &Trial) -> bool {
    let was_in_a_loop = |pod: &Pod| match Symptom::of(pod, trial) {
        // A container that is being stopped has not crashed, though its status looks the same.
        Some(Symptom::CrashLoop(crashes)) if pod.is_terminating() => crashes.latest < trial.last.at,
        Some(Symptom::CrashLoop(crashes)) => crashes.were_a_loop_by() <= trial.last.at,
        _ => false,
    };
    are_half(trial.old_pods(), was_in_a_loop)
}

fn are_half<'a>(pods: impl Iterator<Item = &'a Pod>, fails: impl Fn(&Pod) -> bool) -> bool {
    let (failing, others): (Vec<_>, Vec<_>) = pods.partition(|pod| fails(pod));
    !failing.is_empty() && failing.len() >= others.len()
}
