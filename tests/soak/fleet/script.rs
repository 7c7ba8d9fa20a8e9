//! Where one crew has got to in its plays, and making its next move.

use std::collections::VecDeque;

use serde_json::json;

use super::{
    content::{Content, Contents, Nature},
    crews::Crew,
    grounds::Grounds,
    plays::{Move, Outcome},
};
use crate::{
    harness::manifest::source,
    soak::{dice::Dice, objects::pending_hash},
};

/// No check may race the end of a bake. So one either ends before the next move, or lasts longer than any run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bake {
    Short,
    Endless,
}

impl Bake {
    fn length(self) -> &'static str {
        match self {
            Self::Short => "1s",
            Self::Endless => "24h",
        }
    }
}

#[derive(Clone)]
pub struct Script {
    pub crew: &'static Crew,
    pub sources: Contents,
    /// Where an automatic undo has to go.
    pub last_good: Content,
    pub bake: Bake,
    /// `None` before the first.
    pub last_move: Option<Move>,
    pub outcome: Outcome,
    /// The rest of the present play.
    play: VecDeque<(Move, Outcome)>,
    /// The plays that are to come before any is repeated, as places in the repertoire.
    hand: Vec<usize>,
    /// Its own, since the number of plays depends on the timing.
    dice: Dice,
}

impl Script {
    pub fn new(crew: &'static Crew, dice: Dice) -> Self {
        Self {
            crew,
            sources: Contents::FIRST,
            last_good: Content::FIRST,
            bake: Bake::Endless,
            last_move: None,
            outcome: Outcome::Out,
            play: crew.opening.iter().copied().collect(),
            hand: Vec::new(),
            dice,
        }
    }

    pub fn create_the_crew(&self, grounds: &Grounds) {
        self.write(&self.crew.config_map(), self.sources.config, grounds);
        self.write(&self.crew.secret(), self.sources.secret, grounds);
        for workload in self.crew.workloads {
            grounds.lab(workload).create(&workload.manifest().set("bake", self.bake.length()));
        }
    }

    pub fn is_between_plays(&self) -> bool {
        self.play.is_empty()
    }

    pub fn next_move(&mut self) -> Move {
        if self.hand.is_empty() {
            self.hand = self.dice.shuffled(0..self.crew.repertoire.len());
        }
        if self.play.is_empty() {
            self.play.extend(self.crew.repertoire[self.hand.pop().unwrap()]);
        }
        self.play[0].0
    }

    /// `number` is higher than that of any earlier move.
    pub fn make_move(&mut self, number: usize, grounds: &Grounds) {
        let next = self.next_move();
        (self.last_move, self.outcome) = (Some(next), self.play.pop_front().unwrap().1);
        let fresh = |nature| Content { nature, number };
        match next {
            Move::Change => self.edit_config(fresh(Nature::Good), grounds),
            Move::ChangeUnproven => self.edit_config(fresh(Nature::Unproven), grounds),
            Move::PlantLatent => self.edit_config(fresh(Nature::Latent), grounds),
            Move::Break => self.edit_config(fresh(Nature::Crashing), grounds),
            Move::Revert => {
                self.sources.config = self.last_good;
                self.write(&self.crew.config_map(), self.last_good, grounds);
            }
            Move::Detonate => grounds.plane().kubelet.crash_on(&self.sources.config.to_string()),
            Move::Rotate => self.edit_secret(fresh(Nature::Good), grounds),
            Move::RotateUnproven => self.edit_secret(fresh(Nature::Unproven), grounds),
            Move::BreakSecret => self.edit_secret(fresh(Nature::Crashing), grounds),
            Move::NewImage => self.crew.pinned().for_each(|it| {
                grounds.lab(it).apply(&grounds.as_it_is(it).image(&format!("app:{number}")));
            }),
            Move::RolloutRestart => self.crew.pinned().for_each(|it| {
                let template = json!({"metadata": {"annotations": {Grounds::RESTARTED_AT: number.to_string()}}});
                grounds.lab(it).patch(&it.id(), &json!({"spec": {"template": template}}));
            }),
            Move::DeletePods => self.crew.pinned().for_each(|it| grounds.delete_pods(it)),
            Move::Approve => self.crew.pinned().for_each(|it| {
                grounds.lab(it).annotate(&it.id(), "approved", pending_hash(&grounds.get(it)).unwrap());
            }),
        }
    }

    fn write(&self, name: &str, content: Content, grounds: &Grounds) {
        let copy = source(name, &[("value", &content.to_string())]);
        self.crew.namespaces().for_each(|namespace| drop(grounds.namespace(namespace).apply(&copy)));
    }

    fn edit_config(&mut self, config: Content, grounds: &Grounds) {
        self.set_bake_for(config, grounds);
        self.sources.config = config;
        self.write(&self.crew.config_map(), config, grounds);
        if config.nature == Nature::Good {
            self.last_good = config;
        }
    }

    fn edit_secret(&mut self, secret: Content, grounds: &Grounds) {
        self.set_bake_for(secret, grounds);
        self.sources.secret = secret;
        self.write(&self.crew.secret(), secret, grounds);
    }

    /// On the workloads, since restamp may see a change to their Namespace later than the end of their rollouts.
    fn set_bake_for(&mut self, content: Content, grounds: &Grounds) {
        let bake = if content.nature == Nature::Good { Bake::Short } else { Bake::Endless };
        if std::mem::replace(&mut self.bake, bake) != bake {
            self.crew.workloads.iter().for_each(|it| drop(grounds.lab(it).annotate(&it.id(), "bake", bake.length())));
        }
    }
}
