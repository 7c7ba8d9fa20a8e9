//! Promise 9 and the stages, over one change to a crew's ConfigMap.
//!
//! The soak hears of each write a little late. So by its count a workload passes or fails no later than by restamp's,
//! and a slow machine can only make it more lenient.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    content::Nature,
    course::Delivery,
    crews::{NAMESPACES, Workload},
};
use crate::soak::{
    excuse::Excuse,
    replicas::STAGE_PAUSE,
    tally::{Heading, Tally},
};

/// The first stage has two places. The second has a tenth of all, which is one for any crew.
const FIRST_STAGE: usize = 2;
const BOTH_STAGES: usize = 3;
const MOST_HIT: usize = 4;

#[derive(Clone, Default)]
pub struct Spread {
    reached: BTreeSet<&'static str>,
    /// Those of them that have had to wait for their turn.
    in_turn: Vec<&'static Workload>,
    failed: BTreeSet<&'static str>,
    /// How long each pod on this content was ready before its first crash, by uid.
    first_runs: BTreeMap<String, Run>,
}

#[derive(Clone)]
struct Run {
    workload: &'static str,
    ready: Timestamp,
    ended: Option<Timestamp>,
}

impl Spread {
    /// `ready_since` is `None` for a pod that is not ready, has crashed before, or is gone.
    pub fn note_pod(&mut self, workload: &Workload, uid: &str, ready_since: Option<Timestamp>, now: Timestamp) {
        if let Some(ready) = ready_since {
            self.first_runs.entry(uid.to_owned()).or_insert(Run { workload: workload.name, ready, ended: None });
        } else if let Some(run) = self.first_runs.get_mut(uid) {
            run.ended.get_or_insert(now);
        }
    }

    pub fn note_crash_loop(&mut self, workload: &Workload) {
        self.failed.insert(workload.name);
    }

    pub fn recall(&mut self, lost: Self) {
        self.failed.extend(lost.failed);
        for (uid, run) in lost.first_runs {
            self.first_runs.entry(uid).or_insert(run);
        }
    }

    pub fn reach(&mut self, workload: &'static Workload, delivery: &Delivery, now: Timestamp, tally: &Tally) {
        let passes = self.passes(now);
        let fail = |what: &str| -> ! {
            let (reached, failed) = (&self.reached, &self.failed);
            let (name, config) = (workload.name, delivery.config);
            panic!(
                "promise 9: {what}: {name} gets {config} after {reached:?}, of which {passes} have passed and {failed:?} failed"
            )
        };

        if delivery.config.nature == Nature::Crashing {
            match self.reached.len() {
                ..MOST_HIT => tally.count(Heading::Checks, "bad-config-hits-four-at-most"),
                _ if passes >= FIRST_STAGE => tally.excuse(Excuse::CrashedAfterThePause),
                _ => fail("bad config has not stopped"),
            }
        }

        let places_taken = self.in_turn.iter().filter(|it| !self.failed.contains(it.name)).count();
        let is_apart = self.in_turn.iter().chain([&workload]).all(|it| it.namespace != NAMESPACES[0]);
        match (passes, places_taken) {
            _ if delivery.may_mend => tally.count(Heading::Checks, "fix-follows-bad-config"),
            (_, ..FIRST_STAGE) => tally.count(Heading::Checks, "first-stage-has-room"),
            (FIRST_STAGE.., ..BOTH_STAGES) => tally.count(Heading::Checks, "second-stage-follows-two-passes"),
            (BOTH_STAGES.., _) => tally.count(Heading::Checks, "last-stage-follows-three-passes"),
            _ if is_apart && workload.crew().namespaces().count() > 1 => tally.excuse(Excuse::CopiesSeenApart),
            _ => fail("a stage has opened too early"),
        }
        self.reached.insert(workload.name);
        self.in_turn.extend((!delivery.may_mend).then_some(workload));
    }

    /// How many workloads have had a pod ready for the whole pause.
    fn passes(&self, now: Timestamp) -> usize {
        let length = |run: &Run| -> SignedDuration { run.ended.unwrap_or(now).duration_since(run.ready) };
        let long = self.first_runs.values().filter(|run| length(run) >= STAGE_PAUSE);
        long.map(|run| run.workload).collect::<BTreeSet<_>>().len()
    }
}
