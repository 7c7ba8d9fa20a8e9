//! What some changes would do to one workload. The model decides, on a reading that has them already.

use std::sync::Arc;

use jiff::Timestamp;

use super::{change::Change, rekey::Rekeying};
use crate::{
    cli::survey::{Followed, Subject},
    model::{
        decide::{Decision, Missing, Reading},
        freshness::Census,
        group::Group,
        policy::{Need, Pinnable, Policy},
        schedule::{Hold, Obstacles, Prospect, RolloutCap, Schedule, Timing, Turn},
        source::{HashingKey, Source, SourceKind, SourceRef},
        time::{SECOND, after},
    },
};

/// For a caller who lacks restamp's. No digest under it is shown or stored.
const ANY_KEY: HashingKey = HashingKey([0; 32]);

#[derive(Clone, Debug)]
pub enum Fate {
    Restarts,
    Held(Hold),
    /// With the reason.
    Stays(String),
}

/// A change to a source that a workload uses or follows, before the change or after it.
pub struct Concern<'a> {
    /// Its place among the changes.
    pub index: usize,
    pub change: &'a Change,
    /// As the workload knows it.
    pub source: SourceRef,
}

pub struct Case<'a> {
    pub subject: &'a Subject,
    pub concerns: Vec<Concern<'a>>,
    pub now: Timestamp,
}

/// A followed workload, just after the apply.
pub struct Outlook {
    pub group: Group,
    pub policy: Policy,
    pub reading: Reading,
    pub decision: Decision,
    pub timing: Timing,
}

impl<'a> Case<'a> {
    /// `None` if none of the changes concerns it.
    pub fn of(subject: &'a Subject, changes: &'a [Change], now: Timestamp) -> Option<Self> {
        let usages = subject.group.usages();
        let concern = |(index, change): (usize, &'a Change)| {
            let source = change.known_in(&subject.group.id().namespace)?;
            let is_followed = subject.followed.as_ref().is_some_and(|it| {
                it.reading.0.contains_key(&source)
                    || it.policy.follows(&source, usages, Some(change.applied.visibility)).is_some()
            });
            let is_used = usages.is_some_and(|usages| usages.get(&source).is_some());
            (is_followed || is_used).then_some(Concern { index, change, source })
        };
        let concerns: Vec<_> = changes.iter().enumerate().filter_map(concern).collect();
        (!concerns.is_empty()).then_some(Self { subject, concerns, now })
    }

    /// `None` unless restamp follows it, and has a record of it. `key` is restamp's, if the caller may read it.
    pub fn outlook(&self, key: Option<&HashingKey>, pinnable: Pinnable, obstacles: Obstacles) -> Option<Outlook> {
        let (followed, record) = (self.subject.followed.as_ref()?, self.subject.group.record()?);
        let (mut group, mut policy) = (self.subject.group.clone(), followed.policy.clone());
        // It is on unless a flag of `restamp run` turns it off, which the command line cannot see.
        policy.storm_brake = true;
        // Hiding a source or showing it again moves its pin, which the model foresees only if it knows what can be pinned.
        if self.concerns.iter().any(|concern| concern.change.alters_visibility()) {
            // With no word from the Lease, it goes by the defaults and by the pins that there are.
            let secrets = policy.pins.sources().any(|source| source.kind == SourceKind::Secret);
            policy.pinnable = match pinnable {
                Pinnable::Unknown => Pinnable::Known { config_maps: true, secrets },
                known @ Pinnable::Known { .. } => known,
            };
        }
        let reading = self.reading(followed, |change| Some(change.written_at(self.now)));
        let namespace = &*self.subject.group.id().namespace;
        let key = key.filter(|key| key.id(namespace) == record.key).unwrap_or_else(|| {
            let today = &self.reading(followed, |change| change.live.clone());
            let record = Rekeying { key: &ANY_KEY, namespace, today, applied: &reading }.record(record.clone());
            group = group.with_holder(group.holder.with_marks(group.holder.marks.with_record(&record)).into());
            &ANY_KEY
        });
        let decision = Decision::new(&group, &policy, &reading, key, None, self.now).ok()?;
        let missing = self.concerns.iter().filter_map(|concern| self.missing(concern)).collect();
        let timing = timing(&group, &policy, &decision, &Obstacles { missing, ..obstacles }, self.now);
        Some(Outlook { group, policy, reading, decision, timing })
    }

    /// The survey's, with this content for each source that changes.
    fn reading(&self, followed: &Followed, content: impl Fn(&Change) -> Option<Arc<Source>>) -> Reading {
        let mut reading = followed.reading.clone();
        for Concern { change, source, .. } in &self.concerns {
            let fresh = Reading::new(&self.subject.group, &followed.policy, &[(source.clone(), content(change))]);
            let surveyed = reading.0.remove(source);
            for (source, fresh) in fresh.0 {
                // Only the survey's has the snapshots.
                let mut observed = surveyed.clone().unwrap_or_else(|| fresh.clone());
                (observed.followed, observed.found) = (fresh.followed, fresh.found);
                reading.0.insert(source, observed);
            }
        }
        reading
    }

    /// The keys that its pods require and would lack, whether or not it follows them.
    pub fn missing(&self, Concern { change, source, .. }: &Concern) -> Option<Missing> {
        let required = self.subject.group.usages()?.get(source)?.required.as_ref()?;
        Missing::keys(source, required, &change.applied)
    }

    /// For the stages. `None` unless a restart would be due for one of the changes.
    pub fn prospect<'b>(&'b self, outlook: &'b Outlook) -> Option<Prospect<'b>> {
        let Outlook { group, policy, decision, timing, .. } = outlook;
        let due = self.concerns.iter().filter(|concern| self.takes_a_turn(concern, outlook));
        let changes: Vec<_> = due.map(|concern| (&concern.source, Some(&*concern.change.applied))).collect();
        let is_kept = matches!(timing, Timing::Held(hold) if !hold.comes_after_the_stages());
        let goes_ahead = decision.goes_ahead(group, self.now);
        (!changes.is_empty()).then_some(Prospect { group, policy, changes, is_kept, goes_ahead })
    }

    /// Whether it would restart for this change, at once or when a hold lifts.
    pub fn takes_a_turn(&self, concern: &Concern, outlook: &Outlook) -> bool {
        withholding(&outlook.decision, &concern.source).is_none()
            && !matches!(self.fate(concern, Some(outlook)), Fate::Stays(_))
    }

    pub fn fate(&self, concern: &Concern, outlook: Option<&Outlook>) -> Fate {
        let Some(Outlook { reading, decision, timing, .. }) = outlook else {
            let reason = self.subject.followed.as_ref().map(|followed| followed.standing.reason.clone());
            return Fate::Stays(reason.unwrap_or_else(|| NOT_FOLLOWED.to_owned()));
        };
        let (Concern { change, source, .. }, stays) = (concern, |why: &str| Fate::Stays(why.to_owned()));
        let Some(followed) = reading.0.get(source).map(|observed| &observed.followed) else {
            return stays(NOT_FOLLOWED);
        };
        if decision.arrived.contains(source) {
            return stays("the pods are waiting for it, and can then start");
        }
        // Putting a pin on or taking it off takes a rollout, whatever the data.
        let is_repinned = decision.pinning.repinned.contains(source);
        if !change.touches(&followed.keys) && !is_repinned {
            return Fate::Stays(format!("no followed key changes ({})", followed.keys));
        }
        if !decision.differs_on(source) && !is_repinned {
            let is_recorded = decision.recorded.sources.contains_key(source);
            return stays(match followed.need {
                Need::Incidental if change.live.is_none() => {
                    "it is new and only matches a pattern, so just later changes restart the pods"
                }
                _ if is_recorded => "the pods run this content already",
                _ => "restamp does not know which version the pods run, so just later changes restart them",
            });
        }
        match withholding(decision, source) {
            Some(hold) => Fate::Held(hold),
            None => match timing {
                Timing::Held(hold) => Fate::Held(hold.clone()),
                Timing::Now | Timing::AwaitsTurn | Timing::Settling { .. } | Timing::BackToStable(_) => Fate::Restarts,
                Timing::NotDue | Timing::NotNeeded => stays("the pods run this content already"),
            },
        }
    }
}

pub const NOT_FOLLOWED: &str = "it uses this, but has not opted in to restarts for it";

/// What keeps this one source from the pods, whatever becomes of the others.
fn withholding(decision: &Decision, source: &SourceRef) -> Option<Hold> {
    let spared: Vec<_> = decision.pinning.spared.iter().filter(|it| it.source == *source).cloned().collect();
    let is_rejected = decision.pinning.rejection.sources.contains_key(source);
    is_rejected.then(|| Hold::of_rejection(decision)).or((!spared.is_empty()).then_some(Hold::OnSnapshots(spared)))
}

/// Once the change has settled, with a restamp that is well, and when it is the workload's turn.
fn timing(group: &Group, policy: &Policy, decision: &Decision, obstacles: &Obstacles, written: Timestamp) -> Timing {
    let (restarts, now) = (&decision.running.restarts, after(written, policy.settle.max(SECOND)));
    let schedule = Schedule {
        group,
        policy,
        decision,
        obstacles,
        census: Census::SomeStale,
        has_strays: false,
        method: decision.method,
        cannot_evict: None,
        turn: Turn::Go,
        cap: &RolloutCap::default(),
        last: restarts.last().cloned(),
        held: restarts.held(),
        unwritten_since: None,
        webhook_answers: true,
        stamp_is_dropped: false,
        settled: now,
        now,
    };
    schedule.timing()
}
