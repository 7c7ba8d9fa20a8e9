//! Seeded operations and faults against two replicas. `SOAK_OPERATIONS` and `SOAK_SEED` set the length and the seed;
//! there is one fault for every 50 operations. The seed fixes their order, and not their timing.
//!
//! The [`operations`] act on the [`cast`], whose config is never bad, while the [`faults`] strike the [`replicas`] and
//! the cluster. In between, the [`fleet`] takes its turns: a second cast, with crashes, undos, stages and checks of its
//! own. These are the checks on the first:
//!
//! | Promise | Where | When |
//! |---|---|---|
//! | None missed, and no drift | [`checkpoint`] | Every 250 operations, with no fault in force |
//! | None extra, and no hold is passed | [`story`], [`holds`] | On every write in the [`journal`], through the [`audit`] |
//! | Never in the way, and an undo brings the pins back | [`operations`] | On every write of an owner's |
//! | `current` is true, and a pod has its revision's config | [`status`] | Twice during each fault, and until all is at rest |
//!
//! They take the truth from what the kubelet says each pod has read, and from the soak's own [`edits`]. None reads a
//! field of restamp's record. Whatever they let pass has an [`excuse`]. The summary counts each operation, fault, check
//! and excuse, and the run fails if one of the first three never came up.
//!
//! The soak does not cover `trigger: sync`, or the removal of one key.

mod audit;
mod cast;
mod checkpoint;
mod dice;
mod edits;
mod excuse;
mod faults;
mod fleet;
mod holds;
mod journal;
mod lag;
mod objects;
mod operations;
mod pods;
mod policies;
mod replicas;
mod reverts;
mod sight;
mod status;
mod story;
mod tally;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    audit::Audit,
    cast::{CAST, Member},
    dice::Dice,
    faults::{DECK, Strike},
    fleet::Fleet,
    journal::Journal,
    operations::{MIX, Operation},
    replicas::Replicas,
    status::{Reader, Status},
    tally::{Heading, Tally},
};
use crate::harness::{
    await_next_second,
    control_plane::{ControlPlane, WORKLOAD_CONTROLLERS},
    lab::Lab,
    process::Process,
    rollouts, wait_until,
};

scenarios![[the_promises_hold_under_faults]];

const FAULT_EVERY: usize = 50;
const FLEET_EVERY: usize = 3;
const LOOK_EVERY: usize = 25;
/// A later edit would cover up a missed one, so the end is not the only time to come to rest.
const CHECKPOINT_EVERY: usize = 250;
/// The drill of [`reverts`] follows the first checkpoint, and then every so many.
const DRILL_EVERY: usize = 4;
/// From so many operations on, even the rarest thing has to come up.
const LONG_RUN: usize = 10_000;
/// The pace of the operations, so that settles, Leases and rollouts all get their turn.
const STEP: Duration = Duration::from_millis(35);

/// The API server's own cache would hide a compaction. Without it, each `restamp status` has it read every Event.
const API_SERVER_FLAGS: [&str; 2] = ["--watch-cache=false", "--event-ttl=20s"];

/// Those that even the short run is sure to make.
const CHECKS: [&str; 12] = [
    "current-is-true-WithKey",
    "current-is-true-WithoutKey",
    "evicted-pod-had-wrong-data",
    "held-restart-was-approved",
    "owners-write-restarts-nothing",
    "pod-has-its-revisions-config",
    "pod-read-its-snapshot",
    "replace-keeps-the-marks",
    "restart-at-had-a-reason",
    "restart-pins-a-new-edit",
    "restart-replaces-wrong-data",
    "undo-brings-pins-back",
];

/// Likewise, each of these has to be met at rest.
const STATES: [&str; 7] =
    ["current", "freeze", "paused", "window", "awaiting-approval", "awaiting-deletion", "awaiting-promotion"];

struct Soak {
    seed: u64,
    dice: Dice,
    /// How many operations have been done.
    step: usize,
    /// How many writes the owners have tried. It makes each value and each label new.
    writes: usize,
    /// Each source that an owner has edited or deleted, in order, with the value that it had until then.
    overwritten: Vec<(String, String)>,
    strike: Option<Strike>,
    fleet: Fleet,
    replicas: Replicas,
    real_rollouts: Option<Process>,
    journal: Journal,
    audit: Audit,
    status: Status,
    tally: Tally,
    lab: Lab,
}

fn the_promises_hold_under_faults() {
    let setting = |name: &str| std::env::var(name).ok();
    let operations = setting("SOAK_OPERATIONS").map_or(CHECKPOINT_EVERY, |count| count.parse().unwrap());
    let operations = usize::next_multiple_of(operations, FAULT_EVERY);
    let mut soak = Soak::start(setting("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap()));
    soak.overture();
    soak.run(operations);
    soak.fleet.finish(&soak.tally);
    soak.audit_so_far();

    let least = 1 + operations / 2500;
    soak.tally.assert_each(Heading::Operations, MIX.map(|(operation, _)| operation), least);
    soak.tally.assert_each(Heading::Reverts, reverts::STAGES, least);
    soak.tally.assert_each(Heading::Faults, DECK.iter().take(operations / FAULT_EVERY), least);
    soak.tally.assert_each(Heading::Restarts, CAST.iter().map(|member| member.name), least);
    // After the overture it is chance which holds are still in force at a checkpoint.
    soak.tally.assert_each(Heading::States, STATES, 1);
    soak.tally.assert_each(Heading::Checks, CHECKS, least);
    Fleet::assert_coverage(&soak.tally, operations >= LONG_RUN);
}

fn has_real_rollouts() -> bool {
    rollouts::REAL.iter().all(|variable| std::env::var_os(variable).is_some())
}

impl Soak {
    fn start(seed: u64) -> Self {
        let flags = [&API_SERVER_FLAGS, policies::api_server_flags()].concat();
        let lab = Lab::new(&Arc::new(ControlPlane::with(WORKLOAD_CONTROLLERS, &flags)));
        policies::install(&lab.plane);
        let real_rollouts = has_real_rollouts().then(|| rollouts::start_real(&lab.plane));
        if real_rollouts.is_none() {
            rollouts::start_stand_in(&lab.plane);
        }
        journal::create_beacons(&lab);
        Self {
            seed,
            dice: Dice(seed),
            step: 0,
            writes: 0,
            overwritten: Vec::new(),
            strike: None,
            fleet: Fleet::new(&lab.plane, seed),
            replicas: Replicas::start(&lab.plane),
            real_rollouts,
            journal: Journal::since(&lab, journal::now(&lab)),
            audit: Audit::new(),
            status: Status::new(&lab),
            tally: Tally::default(),
            lab,
        }
    }

    /// Creates the cast. Then does what would otherwise depend on timing, so that even a short run meets it.
    fn overture(&mut self) {
        use Operation::{Abort, Approve, EditPinned, EditSecret, Freeze, Pause, Promote, Retry, Undo, Unhold, Window};
        for member in &CAST {
            member.sources().iter().for_each(|source| self.lab.set(source, &cast::value(source, 0)));
            member.manifests().iter().for_each(|manifest| drop(self.lab.create(manifest)));
        }
        self.fleet.launch(&self.tally);
        CAST.iter().for_each(|member| self.lab.await_running(&member.runner()));
        self.perform(&[(Pause, "deploy"), (Window, "sts"), (Freeze, "ds")]);
        self.look(Reader::WithoutKey);
        // The first pods must be older than the edits, to the second.
        await_next_second();
        for member in &CAST {
            self.operate(if EditPinned.suits(member) { EditPinned } else { EditSecret }, member);
        }
        self.await_rest();
        self.perform(&[(Unhold, "ds")]);
        self.await_rest();
        self.perform(&[(Unhold, "deploy"), (Unhold, "sts"), (Approve, "deploy-manual"), (Approve, "ds-pinned-manual")]);
        self.await_rest();
        self.perform(&[
            (Undo, "deploy-pinned"),
            (Undo, "sts-pinned"),
            (Promote, "rollout-canary"),
            (Abort, "ref-pinned"),
            (Abort, "rollout-pinned"),
            (Retry, "rollout-pinned"),
        ]);
        self.fleet.await_outcomes();
        self.audit_so_far();
    }

    fn perform(&mut self, script: &[(Operation, &str)]) {
        for &(operation, name) in script {
            wait_until(&format!("{operation:?} of {name}"), || self.operate(operation, Member::named(name).unwrap()));
        }
    }

    fn run(&mut self, operations: usize) {
        let (mut hand, mut faults) = (Vec::new(), Vec::new());
        for round in 0..operations.div_ceil(FAULT_EVERY * DECK.len()) {
            let left = operations / FAULT_EVERY - faults.len();
            faults.extend(self.dice.shuffled(DECK.iter().take(left).map(|fault| (*fault, round))));
        }
        for (fault, round) in faults {
            self.begin(fault, round);
            for step in 1..=FAULT_EVERY {
                let began = Instant::now();
                self.play(&mut hand);
                if step.is_multiple_of(FLEET_EVERY) {
                    self.fleet.take_a_turn(&self.tally);
                }
                self.replicas.tend();
                if step % LOOK_EVERY == LOOK_EVERY - 5 {
                    let reader = [Reader::WithKey, Reader::WithoutKey][self.dice.below(2)];
                    self.look(reader);
                }
                if step == FAULT_EVERY / 2 {
                    self.turn();
                }
                std::thread::sleep(STEP.saturating_sub(began.elapsed()));
            }
            self.end();
            if self.step.is_multiple_of(CHECKPOINT_EVERY) || self.step == operations {
                self.checkpoint();
                let earlier_checkpoints = (self.step - 1) / CHECKPOINT_EVERY;
                if earlier_checkpoints.is_multiple_of(DRILL_EVERY) {
                    self.drill_reverts(earlier_checkpoints / DRILL_EVERY);
                }
            } else {
                self.audit_so_far();
            }
        }
    }

    /// Does the next operation, to the first member that it can be done to. If there is none, a label takes its place.
    fn play(&mut self, hand: &mut Vec<Operation>) {
        if hand.is_empty() {
            *hand = self.dice.shuffled(MIX.iter().flat_map(|(operation, count)| vec![*operation; *count]));
        }
        let (operation, members) = (hand.pop().unwrap(), self.dice.shuffled(&CAST));
        self.step += 1;
        if !members.iter().any(|member| operation.suits(member) && self.operate(operation, member)) {
            self.operate(Operation::Label, members[0]);
        }
    }

    /// Returns the version up to which every write has been checked.
    fn audit_so_far(&mut self) -> u64 {
        let until = self.journal.catch_up(&self.lab);
        for entry in self.journal.take(until) {
            self.audit.enter(entry, &self.lab, &self.tally);
        }
        until
    }
}

/// The summary, whether it has passed or not.
impl Drop for Soak {
    fn drop(&mut self) {
        let rollouts = if self.real_rollouts.is_some() { "the real" } else { "a stand-in for the" };
        let Self { seed, step, tally, .. } = self;
        let policies = if policies::are_served() { "with" } else { "without" };
        println!(
            "soak: seed {seed}, {step} operations, {policies} the policies, {rollouts} Argo Rollouts controller{tally}"
        );
    }
}
