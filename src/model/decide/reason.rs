//! The only reasons for which a write may move the stamp or the record. If any other write could, an autoscaler, a
//! label edit or a dry run would get past every hold.

use jiff::Timestamp;

use super::{basis::Basis, decision::Decision, undo::Back, write::Writer};
use crate::model::{
    group::Group,
    policy::{Gate, Occasion, Policy},
    record::Marks,
    restart::HoldKind,
    source::ConfigHash,
    time::SKEW,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StampReason {
    /// The object is new, or the rest of its template is changing: new pods start anyway.
    NewPods,
    /// restamp bumped the trigger field, having seen this hash.
    Requested(Option<ConfigHash>),
    /// A GitOps tool syncs while this hash awaits that.
    Sync(ConfigHash),
    /// Somebody else sets a Rollout's `spec.restartAt` to this time, as Reloader does.
    RestartAt(Timestamp),
    /// The template goes back, and the record follows.
    Undo(Back),
    /// A Job or a CronJob may begin to follow a source. It has no stamp, and only a change after its record starts a Job.
    Follows,
}

/// A value for the trigger field that no earlier bump has had.
pub fn request(hash: ConfigHash, now: Timestamp) -> String {
    format!("{hash} {now:.3}")
}

impl StampReason {
    /// For a write of restamp's own.
    pub(super) fn of_bump(old: &Marks, sent: &Marks) -> Option<Self> {
        let request = sent.requested.as_ref().filter(|_| sent.requested != old.requested)?;
        Some(Self::Requested(request.split(' ').next().and_then(|hash| hash.parse().ok())))
    }

    /// For somebody else's write that leaves the template as it is.
    pub(super) fn of_edit(old: &Marks, new: &Marks, writer: Writer) -> Option<Self> {
        let restart_at = |marks: &Marks| marks.restart_at.as_ref()?.parse().ok();
        match restart_at(new) {
            Some(at) if Some(at) != restart_at(old) => Some(Self::RestartAt(at)),
            _ if writer != Writer::GitOps => None,
            _ => new.held().filter(|held| held.hold == HoldKind::AwaitingSync).map(|held| Self::Sync(held.hash)),
        }
    }

    pub(super) fn occasion(self) -> Occasion {
        match self {
            Self::NewPods => Occasion::Release,
            Self::Undo(Back::ToRevision(created)) => Occasion::Undo(Some(created)),
            Self::Undo(Back::ToGood) => Occasion::Undo(None),
            Self::Requested(_) | Self::Sync(_) | Self::RestartAt(_) | Self::Follows => Occasion::Visit,
        }
    }

    /// The holder's new marks, or `None` if the decision leaves them as they are.
    pub fn marks(self, group: &Group, policy: &Policy, decision: &Decision, now: Timestamp) -> Option<Marks> {
        match self {
            // The controller must see this record first: it warns, and keeps a held change due.
            _ if decision.basis == Basis::UnknownKey => None,
            Self::Undo(back) => Some(decision.marks_for_undo(group, Some(back), now)),
            Self::NewPods => Some(decision.marks_for_new_template(group, now)),
            Self::Follows => decision.marks_for_followed_sources(group),
            _ if !decision.can_restart() || decision.pinning.lets_rejected_in() => None,
            Self::RestartAt(at) => {
                let is_now = at.duration_since(now).abs() <= SKEW;
                (is_now && !decision.needs_revision()).then(|| decision.marks_for_their_restart(group, now))
            }
            _ if decision.is_in_place => None,
            Self::Requested(seen) => {
                // If an approval let the bump through, the sources must still have the approved hash.
                let was_approved = seen.is_some_and(|hash| policy.approved.contains(&hash));
                // The controller's watch may have yet to bring the pause or the window.
                let is_held = group.paused().is_some() || !policy.are_windows_open(now);
                let rests_on_approval = policy.gate == Gate::Approval || was_approved || is_held;
                (!rests_on_approval || decision.is_approved).then(|| decision.marks_for_rollout(group, now))
            }
            Self::Sync(awaited) => {
                // The window may have closed since the controller last looked.
                let is_awaited = policy.gate == Gate::Sync && decision.held_as == awaited;
                (is_awaited && policy.are_windows_open(now)).then(|| decision.marks_for_rollout(group, now))
            }
        }
    }
}
