//! The stages that owners declare, for one source in one namespace: lowest first, and one failure halts the rest.

use std::collections::HashSet;

use super::{
    follower::{Follower, Role},
    part::{Part, Place},
    trial::Verdict,
};
use crate::model::{record::Halt, restart::Stage, workload::WorkloadId};

#[derive(Debug, Default)]
pub struct Order {
    /// The lowest stage with a rollout that is unfinished, or has yet to begin.
    unfinished: Option<i32>,
    /// The lowest with a failure, and all that have failed in it.
    failed: Option<(i32, Vec<u32>)>,
    passed: HashSet<u32>,
}

impl Order {
    pub fn add(&mut self, id: &WorkloadId, follower: &Follower, part: &Part) {
        let stage = follower.stage;
        match part.place {
            _ if !follower.wants_pods => {}
            Place::Reached(tried) if tried.verdict == Verdict::Failed => match &mut self.failed {
                _ if follower.role == Role::StandsApart => {}
                Some((lowest, failed)) if *lowest == stage => failed.push(Halt::name_of(id)),
                Some((lowest, _)) if *lowest < stage => {}
                failed => *failed = Some((stage, vec![Halt::name_of(id)])),
            },
            Place::Reached(tried) if tried.has_ended => {
                self.passed.extend((tried.verdict != Verdict::Inconclusive).then(|| Halt::name_of(id)));
            }
            _ => self.add_unfinished(stage),
        }
    }

    pub fn add_unfinished(&mut self, stage: i32) {
        self.unfinished = Some(self.unfinished.map_or(stage, |lowest| lowest.min(stage)));
    }

    pub fn keeps(&self, stage: i32) -> bool {
        self.unfinished.is_some_and(|lowest| lowest < stage)
    }

    pub fn halt(&self, stage: i32) -> Option<Halt> {
        let (_, failed) = self.failed.as_ref().filter(|(lowest, _)| *lowest < stage)?;
        Some(Halt::after(failed, Some(Stage::Declared(stage))))
    }

    pub fn has_passed(&self, name: u32) -> bool {
        self.passed.contains(&name)
    }
}
