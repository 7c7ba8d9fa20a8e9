//! From what a visit has found to a follower's parts.

use jiff::Timestamp;

use super::{
    follower::Follower,
    part::{Change, Part, Place},
    trial::Tried,
};
use crate::model::{
    decide::{Decision, Observed, Reading},
    group::Group,
    policy::Policy,
    restart::{Restart, Stage},
    source::{Source, SourceRef},
    time::is_future,
};

#[derive(Clone, Copy)]
pub struct Visited<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub reading: &'a Reading,
    pub decision: &'a Decision,
    pub now: Timestamp,
}

impl Visited<'_> {
    /// `earlier` is how the last visit found it. One that `is_blamed` for a halt is of interest however long ago that was.
    pub(super) fn follower(self, earlier: Option<&Follower>, is_blamed: bool) -> Follower {
        let Self { group, policy, reading, decision, now } = self;
        let restart = decision.running.restarts.last().map(Restart::id);
        let part = |(source, observed): (&SourceRef, &Observed)| {
            let before = earlier.and_then(|follower| Some((follower, follower.part(source)?)));
            let (is_known, found) = (before.is_some() || is_blamed, observed.found.as_deref());
            let part = Part::new(source, found, &observed.followed.keys, self.place(source, is_known)?);
            let part = Part { change: self.change(&part, found), held_in: self.held_in(source), ..part };
            match before {
                Some((follower, before)) => part.after(before, follower.restart != restart, follower.is_free(now)),
                None => (is_known || !part.is_past(now)).then_some(part),
            }
        };
        let parts = reading.0.iter().filter_map(part).collect();
        // Flagger runs its own canary on what the sources hold, so nothing could be kept from that.
        let goes_ahead = decision.goes_ahead(group, now) || policy.is_flaggers_target;
        let follower = Follower { restart, ..Follower::new(group, policy, parts, goes_ahead) };
        match earlier.filter(|earlier| earlier.waits_for().eq(follower.waits_for())) {
            Some(earlier) => Follower { clearance: earlier.clearance, ..follower },
            None => follower,
        }
    }

    /// `None` if it has no part in any change to `source`. One that `is_known` goes on through a restart for another.
    fn place(self, source: &SourceRef, is_known: bool) -> Option<Place> {
        let Self { group, policy, decision, now, .. } = self;
        let (record, rejection) = (&decision.running, &decision.pinning.rejection);
        let is_last = record.restarts.last().is_some_and(|last| last.delivers(source));
        let tried = || Tried::of(group, policy, record, source, now);
        if rejection.sources.contains_key(source) {
            let undone = || Place::Reached(Tried::undone(record, now));
            Some(rejection.halt_of(source).cloned().map_or_else(undone, Place::Halted))
        } else if decision.is_due_for(source) {
            let failure = record.failed_on().contains(source).then(|| Tried::undone(record, now));
            Some(Place::Waiting(failure.or_else(|| tried().filter(|tried| is_last && tried.is_recent(now)))))
        } else {
            // A pinned source that is missing or has to wait differs, and is not due.
            tried().filter(|_| (is_last || is_known) && !decision.differs_on(source)).map(Place::Reached)
        }
    }

    fn change(self, part: &Part, found: Option<&Source>) -> Option<Change> {
        match part.place {
            // A restart from before the last write has not tried all that is in the source.
            Place::Reached(tried) if found.is_some_and(|found| is_future(found.written, tried.at)) => None,
            _ => Change::of(self.group.id(), &part.source, found, self.policy.staging),
        }
    }

    fn held_in(self, source: &SourceRef) -> Option<Stage> {
        let stored = &self.decision.recorded;
        let halted_in = stored.halts().find(|(halted, _)| *halted == source).and_then(|(_, halt)| halt.stage);
        let stage = stored.restarts.held().and_then(|held| held.stage_for(source)).or(halted_in);
        stage.filter(|stage| matches!(stage, Stage::Default(_)))
    }
}

impl Part {
    /// With what only the visit `before` has seen. `None` if its pods have come by the content with no restart, since
    /// nothing judges those.
    fn after(self, before: &Self, has_restarted: bool, was_free: bool) -> Option<Self> {
        let has_same_data = before.data == self.data;
        let place = match (self.place.clone(), before.tried()) {
            (Place::Reached(_), _) if !before.is_reached() && !has_restarted => return None,
            // A later restart for some other source must not win it more time.
            (Place::Reached(tried), Some(earlier)) if has_same_data && before.is_reached() => {
                Place::Reached(Tried { at: earlier.at, ..tried.recalling(earlier) })
            }
            (Place::Waiting(Some(tried)), Some(earlier)) if !has_restarted => {
                Place::Waiting(Some(tried.recalling(earlier)))
            }
            (place, _) => place,
        };
        let stays = has_same_data && (before.change.is_some() || self.is_reached());
        let change = if stays { before.change.clone() } else { self.change.clone() };
        let has_waited = was_free && before.is_waiting() && self.is_waiting();
        let overtaken = if has_waited { before.overtaken.saturating_add((!has_same_data).into()) } else { 0 };
        Some(Self { change, place, overtaken, ..self })
    }
}
