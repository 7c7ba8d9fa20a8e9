//! Whether a group has left some pinned config, and for which. An undo, an abort and a recalled undo all come to this.

use jiff::Timestamp;

use super::{
    referrers::Group,
    trail::{Recalled, Trail},
};
use crate::model::{
    record::Good,
    source::{Pins, SourceRef},
    workload::kind::DEPLOYMENT,
};

#[derive(Clone, Debug, Default)]
pub struct Departure {
    /// The pins that it has left.
    pub left: Pins,
    /// The pins that it runs in their place. After an abort they are not the template's.
    pub back: Pins,
    /// `None` if nothing says when.
    pub at: Option<Timestamp>,
}

impl Group {
    /// `pins` are those of the template.
    pub fn departure(&self, pins: &Pins) -> Departure {
        let entries = self.record().into_iter().flat_map(|record| &record.sources);
        let recorded = entries.filter_map(|(source, entry)| Some((source, entry.snapshot?)));
        let moved = recorded.chain(self.recalled().left.iter());
        let moved = moved.filter(|(source, pin)| pins.get(source).is_some_and(|present| present != *pin));
        let left: Pins = moved.map(|(source, pin)| (source.clone(), pin)).collect();
        match self.stable(pins).filter(|_| left.is_empty()) {
            Some(stable) => {
                let back = pins.moved_to(&stable.pins);
                let at = self.aborted_at();
                Departure { left: pins.clone().filter(|source| pins.get(source) != back.get(source)), back, at }
            }
            None => Departure { left, back: pins.clone(), at: self.holder.workload.pins_written },
        }
    }

    pub fn good(&self) -> Option<&Good> {
        self.record().and_then(|record| record.good.as_ref()).or(self.recalled().good.as_ref())
    }

    /// Whether the record may have forgotten a departure that the revisions still show.
    pub fn may_have_forgotten(&self, pins: &Pins) -> bool {
        self.has_lost_track_of(pins) || self.has_an_old_record(pins) || self.stable_to_recall(pins).is_some()
    }

    #[must_use]
    pub fn recalling(&self, pins: &Pins, trail: &Trail) -> Self {
        let mut recalled = match (self.has_lost_track_of(pins), self.has_an_old_record(pins)) {
            (true, _) => trail.after_a_loss(pins),
            (false, true) => trail.after_a_replacement(pins),
            (false, false) => Recalled::default(),
        };
        recalled.stable = self.stable_to_recall(pins).and_then(|name| trail.stable(&name));
        self.with_recalled(recalled)
    }

    /// The config of the stable revision, if the template's canary is aborted.
    pub fn stable(&self, pins: &Pins) -> Option<&Good> {
        self.recorded_stable(pins).or(self.recalled().stable.as_ref())
    }

    /// Each write of the record hides the status for a moment, so an abort that the record knows of counts then too.
    fn recorded_stable(&self, pins: &Pins) -> Option<&Good> {
        let rolled_back = self.record()?.rolled_back.as_ref().filter(|_| self.aborted().is_some())?;
        let is_this_abort =
            rolled_back.rejected.iter().any(|(source, it)| pins.has(source) && it.snapshot == pins.get(source));
        rolled_back.stable.as_ref().filter(|_| is_this_abort)
    }

    fn has_lost_track_of(&self, pins: &Pins) -> bool {
        pins.sources().any(|source: &SourceRef| self.record().is_none_or(|record| !record.is_pinned(source)))
    }

    /// `kubectl rollout undo` gives a Deployment the annotations of the old ReplicaSet, if no webhook is there to object.
    fn has_an_old_record(&self, pins: &Pins) -> bool {
        let workload = &self.holder.workload;
        *self.id().kind == DEPLOYMENT
            && !pins.is_empty()
            && workload.has_foreign_record
            && workload.pins_written.is_some()
    }

    /// The name of the stable ReplicaSet, if a canary is aborted and the record has yet to say what that rejects.
    fn stable_to_recall(&self, pins: &Pins) -> Option<String> {
        let is_news = !pins.is_empty() && self.is_observed() && self.recorded_stable(pins).is_none();
        let rollout = self.rollouts().find(|it| is_news && Some(it.id()) == self.aborted())?;
        Some(format!("{}-{}", rollout.id().name, rollout.status().canary.as_ref()?.stable))
    }
}
