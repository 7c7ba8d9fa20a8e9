//! A second cast, whose config goes bad: promises 8 and 9, under the same faults as the first.
//!
//! Its [`crews`] have three namespaces of their own, pinned Secrets and the admission policies. Each goes through its
//! [`plays`] in a seeded order, and makes a move only once the last has had its outcome. That keeps the checks strict,
//! since it is always known what is good, what is bad and what is on trial. Between the moves, workloads are synced.
//!
//! - [`outcomes`], before each move and at each checkpoint: bad config has gone back or halted, and a good change or a
//!   fix has reached every pod.
//! - [`course`], on every write: config goes back only for a crash loop, and stays back. A Secret never goes back.
//! - [`spread`], on every restart for a shared ConfigMap: its stage is open, and bad content hits four at most.
//! - [`audit`], for every pinned pod: it has read its snapshots. With the policies, also while restamp is down.
//!
//! It does not cover declared stages, `on-failure`, `restamp undo`, canaries, holds or a second webhook.

mod audit;
mod content;
mod course;
mod crews;
mod grounds;
mod outcomes;
mod plays;
mod script;
mod spread;

use std::{collections::HashSet, sync::Arc, time::Instant};

pub use self::{audit::Audit, crews::NAMESPACES};
use self::{
    content::Contents,
    crews::{CREWS, Crew, PARKED, Workload},
    grounds::Grounds,
    plays::{Move, Outcome},
    script::Script,
};
use super::{
    checkpoint::{PATIENCE, POLL},
    dice::Dice,
    objects::{name, uid},
    policies,
    tally::{Heading, Tally},
};
use crate::harness::{control_plane::ControlPlane, wait_for};

/// Those that the openings are sure to make.
const CHECKS: [&str; 8] = [
    "bad-config-hits-four-at-most",
    "bad-config-is-halted",
    "first-stage-has-room",
    "pod-read-its-config-and-secret-snapshots",
    "rejected-config-was-approved",
    "release-keeps-the-snapshot",
    "rotation-keeps-the-snapshot",
    "undo-follows-a-crash-loop",
];

const CHECKS_OF_A_LONG_RUN: [&str; 5] = [
    "fix-follows-bad-config",
    "last-stage-follows-three-passes",
    "rejected-config-gets-a-second-try",
    "revert-is-followed",
    "second-stage-follows-two-passes",
];

const OUTAGE_CHECK: &str = "policies-hold-in-an-outage";

pub struct Fleet {
    scripts: Vec<Script>,
    /// The scripts as they stood at a backup of etcd that is about to be restored.
    backup: Option<Vec<Script>>,
    turns: usize,
    /// It makes each value and each image new, also after a restore.
    moves: usize,
    dice: Dice,
    grounds: Grounds,
}

/// Playing.
impl Fleet {
    pub fn new(plane: &Arc<ControlPlane>, seed: u64) -> Self {
        let mut dice = Dice(!seed);
        let scripts = CREWS.iter().map(|crew| Script::new(crew, dice.fork())).collect();
        Self { scripts, backup: None, turns: 0, moves: 0, dice, grounds: Grounds::new(plane) }
    }

    /// Creates the crews, and breaks the config of the one that is parked.
    pub fn launch(&mut self, tally: &Tally) {
        self.scripts.iter().for_each(|script| script.create_the_crew(&self.grounds));
        self.await_outcomes();
        self.make_move(CREWS.iter().position(|crew| crew.name == PARKED.name).unwrap(), tally);
    }

    /// The next crew makes a move if it can, and one of its workloads is synced otherwise.
    pub fn take_a_turn(&mut self, tally: &Tally) {
        self.turns += 1;
        let index = self.turns % CREWS.len();
        // No restore could take those crashes back.
        let is_barred = self.backup.is_some() && self.scripts[index].next_move() == Move::Detonate;
        if !is_barred && outcomes::check(&self.scripts[index], &self.grounds).is_ok() {
            self.make_move(index, tally);
        } else {
            let workloads = CREWS[index].workloads;
            self.grounds.sync(&workloads[self.dice.below(workloads.len())]);
            tally.count(Heading::Moves, "Sync");
        }
    }

    /// With no fault in force, each last move must have its outcome. The next ones are left for the next faults.
    pub fn await_outcomes(&self) {
        let began = Instant::now();
        for index in 0..CREWS.len() {
            while !self.is_ready_to_move(index, began) {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Plays each present play to its end.
    pub fn finish(&mut self, tally: &Tally) {
        let mut playing: Vec<_> = (0..CREWS.len()).map(|index| (index, Instant::now())).collect();
        while !playing.is_empty() {
            playing.retain_mut(|(index, moved)| {
                if self.is_ready_to_move(*index, *moved) {
                    if self.scripts[*index].is_between_plays() {
                        return false;
                    }
                    self.make_move(*index, tally);
                    *moved = Instant::now();
                }
                true
            });
            std::thread::sleep(POLL);
        }
    }

    /// Fails the run if it should have been by now.
    fn is_ready_to_move(&self, index: usize, since: Instant) -> bool {
        let Err(why) = outcomes::check(&self.scripts[index], &self.grounds) else { return true };
        let Script { crew, last_move, outcome, sources, .. } = &self.scripts[index];
        assert!(
            since.elapsed() < PATIENCE,
            "{} is not {outcome:?} after {last_move:?}, with {sources:?}: {why}",
            crew.name
        );
        crew.pinned().for_each(|workload| self.grounds.delete_strays(workload));
        false
    }

    fn make_move(&mut self, index: usize, tally: &Tally) {
        let script = &mut self.scripts[index];
        self.moves += 1;
        script.make_move(self.moves, &self.grounds);
        tally.count(Heading::Moves, label(script.crew, script.last_move.unwrap(), script.outcome));
    }

    /// A long run has time for every crew's whole repertoire, since each makes a move between any two checkpoints.
    pub fn assert_coverage(tally: &Tally, is_long: bool) {
        for crew in &CREWS {
            let plays = [crew.opening].into_iter().chain(crew.repertoire.iter().copied().filter(|_| is_long));
            tally.assert_each(Heading::Moves, plays.flatten().map(|(it, outcome)| label(crew, *it, *outcome)), 1);
        }
        tally.assert_each(Heading::Checks, CHECKS, 1);
        tally.assert_each(Heading::Checks, policies::are_served().then_some(OUTAGE_CHECK), 1);
        tally.assert_each(Heading::Checks, CHECKS_OF_A_LONG_RUN.iter().filter(|_| is_long), 1);
    }
}

/// Meeting faults.
impl Fleet {
    /// With no replica running, a parked workload is replaced and gets a new pod. Only the policies keep it back.
    pub fn meet_an_outage(&mut self, tally: &Tally) {
        if !policies::are_served() {
            return;
        }
        let workload = &PARKED.workloads[self.dice.below(PARKED.workloads.len())];
        let old: HashSet<_> = self.grounds.pods(workload).iter().map(|pod| uid(pod).to_owned()).collect();
        self.grounds.sync(workload);
        self.grounds.delete_pods(workload);
        let started = wait_for("a new pod", || {
            let pods = self.grounds.pods(workload);
            let mut new = pods.iter().map(uid).filter(|uid| !old.contains(*uid));
            new.find_map(|uid| self.grounds.plane().kubelet.pod(uid)).ok_or_else(String::new)
        });
        let read = PARKED.read_by(&started);
        assert_eq!(read.config, Contents::FIRST.config, "promise 8: {} has not stayed back", workload.name);
        tally.count(Heading::Checks, OUTAGE_CHECK);
    }

    pub fn back_up(&mut self) {
        self.backup = Some(self.scripts.clone());
    }

    /// `running` are the pods from before the backup, by uid.
    pub fn restore(&mut self, running: &HashSet<String>) {
        self.scripts = self.backup.take().unwrap();
        // The stand-in kubelet starts no pod twice, and does not repeat a report that the restore has lost.
        for workload in Workload::all() {
            let may_have_crashed = |uid: &str| {
                let read = self.grounds.plane().kubelet.pod(uid).map(|pod| workload.crew().read_by(&pod));
                read.is_none_or(|read| read.config.nature.is_bad() || read.secret.nature.is_bad())
            };
            let pods = self.grounds.pods(workload);
            let lost = pods.iter().filter(|pod| !running.contains(uid(pod)) || may_have_crashed(uid(pod)));
            lost.for_each(|pod| self.grounds.delete_pod(workload, name(pod)));
        }
    }
}

/// The crews of one workload are counted together.
fn label(crew: &Crew, made: Move, outcome: Outcome) -> String {
    format!("{}:{made:?}>{outcome:?}", if crew.is_staged() { crew.name } else { "solo" })
}
