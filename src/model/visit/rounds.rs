//! When a restart's health is worth a list of its pods.
//!
//! A restart that goes well and quickly lists them once, at the end of its bake. The watch on pinned pods shows one
//! that is ailing. Any others are listed while the status shows some unavailable, at a pace that slows down.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    group::Group,
    restart::{Outcome, Restart, Step},
    schedule::Traffic,
    time::after,
    workload::Progress,
};

/// No container crashes three times in less.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(10);
/// After that it is a tenth of the restart's age, within these bounds.
const PAUSE: (SignedDuration, SignedDuration) = (SignedDuration::from_secs(2), SignedDuration::from_secs(30));
const PAUSE_FOR_EACH_POD: SignedDuration = SignedDuration::from_millis(5);

/// The leader's checkups of one restart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rounds {
    pub latest: Checkup,
    /// Some pod has been unavailable since then.
    has_faltered: bool,
    /// The turn that it has booked for the next.
    turn: Option<Timestamp>,
}

/// One look at the pods' health.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Checkup {
    pub at: Timestamp,
    /// The group's. `None` if there has been no look, and `at` is when the leader first saw the restart.
    pub version: Option<u64>,
    pub overdue: Option<Outcome>,
    pub ailing: usize,
    pub no_container_since: Option<Timestamp>,
    /// When the verdict may change by time alone.
    pub again: Option<Timestamp>,
}

/// What shows of a restart with no request.
#[derive(Clone, Copy)]
pub(super) struct Signs<'a> {
    pub group: &'a Group,
    pub last: &'a Restart,
    pub overdue: Option<Outcome>,
    /// How many of its pods the watch shows as ailing. `None` unless the watch has them.
    pub ailing: Option<usize>,
    /// Trouble that begins later is not the restart's doing.
    pub ends: Timestamp,
    pub now: Timestamp,
}

impl Rounds {
    pub fn after(latest: Checkup) -> Self {
        Self { latest, has_faltered: false, turn: None }
    }

    /// Any rollout has pods that are unavailable for a while, and that is no reason to look once it has ended.
    pub fn note_end_of_rollout(&mut self, group: &Group) {
        self.has_faltered &= group.unavailable() > 0;
    }

    /// When the next checkup is to be. A routine one that is due has to wait for its turn among all workloads.
    pub fn next(&mut self, signs: Signs, traffic: &mut Traffic) -> Option<Timestamp> {
        let (Checkup { at, overdue, ailing, .. }, now) = (self.latest, signs.now);
        self.has_faltered |= signs.is_faltering();
        self.latest.ailing = ailing.min(signs.ailing.unwrap_or(0));
        match self.routine(signs) {
            _ if signs.overdue != overdue => Some(now),
            _ if signs.ailing > Some(ailing) => Some(after(at.min(now), signs.least_pause())),
            Some(due) if due <= now => Some(*self.turn.get_or_insert_with(|| traffic.book_checkup(now))),
            due => due,
        }
    }

    /// When to come back after `checkup`.
    pub fn next_after(checkup: Checkup, signs: Signs) -> Option<Timestamp> {
        Self { has_faltered: signs.is_faltering(), ..Self::after(checkup) }.routine(signs)
    }

    fn routine(&self, signs @ Signs { group, last, ends, .. }: Signs) -> Option<Timestamp> {
        let Checkup { at, version, again, .. } = self.latest;
        let has_moved = version != Some(group.version());
        let is_worth_it = if last.has_failing_pods() {
            group.is_healthy() && has_moved
        } else if at < ends {
            self.has_faltered && group.aborted().is_none()
        } else {
            // Pods that are unready when the bake ends keep it open, until they are well or have had their time.
            again.is_some() && has_moved
        };
        let end_of_bake =
            last.bakes_until.filter(|until| !last.has_failing_pods() && (at < *until || version.is_none()));
        [again, end_of_bake, is_worth_it.then(|| signs.paced(at))].into_iter().flatten().min()
    }
}

impl Signs<'_> {
    /// Whether some pod may be unavailable. A DaemonSet's status does not count its surge.
    fn is_faltering(self) -> bool {
        let Self { group, last, .. } = self;
        let is_rolling = matches!(group.progress(), Progress::Rolling | Progress::Failed);
        let is_unfinished = last.step != Step::Ended && (is_rolling || group.holder.status().undated);
        group.is_observed() && (group.unavailable() > 0 || is_unfinished)
    }

    /// The earliest for a routine checkup, after one `at` that time.
    fn paced(self, at: Timestamp) -> Timestamp {
        let (Self { group, last, .. }, at) = (self, at.min(self.now));
        let pause = match self.ailing {
            // The watch would show all but a pod that runs unready, and that has its whole deadline.
            Some(0) if !last.has_failing_pods() => group.deadline() / 2,
            _ => (at.duration_since(last.at) / 10).clamp(PAUSE.0, PAUSE.1),
        };
        after(at, pause.max(self.least_pause())).max(after(last.at.min(at), FIRST_PAUSE))
    }

    fn least_pause(self) -> SignedDuration {
        PAUSE_FOR_EACH_POD.saturating_mul(self.group.count(|status| status.replicas).try_into().unwrap_or(i32::MAX))
    }
}
