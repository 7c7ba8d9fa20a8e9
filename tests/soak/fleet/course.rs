//! Promise 8, over the writes to one of the fleet's workloads.
//!
//! Its Secret only ever moves on. Its config moves on to new content, follows a revert, or is undone. An undo takes a
//! pod that has crashed three times on what it leaves, goes to the last good content, and is not for restamp to make
//! if a Secret is on trial too or the owner has approved. What was undone returns only by an approval or a new image.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    content::{Content, Contents, Nature},
    crews::Workload,
};
use crate::soak::{
    excuse::Excuse,
    objects::{is_release, mark, stamp_and_pins, state_label, template},
    tally::{Heading, Tally},
};

#[derive(Clone)]
pub struct Course {
    workload: &'static Workload,
    object: Value,
    /// What its last restart has delivered.
    given: Contents,
    /// The latest config that it has ever been given.
    newest: Content,
    last_good: Content,
    /// Each config on which a pod has crashed three times, since the workload was last given it.
    crashed_on: HashSet<Content>,
    approved: Option<Content>,
    halted_on: Option<Content>,
    /// A pod has missed its pins, which allows for one restart. A lone pod is not evicted.
    has_a_stray: bool,
}

/// New config, on its way to a workload for the first time.
pub struct Delivery {
    pub config: Content,
    /// The workload has had bad config last, so this may be the fix, and waits for no stage.
    pub may_mend: bool,
}

impl Course {
    pub fn new(workload: &'static Workload) -> Self {
        Self {
            workload,
            object: Value::Null,
            given: Contents::FIRST,
            newest: Content::FIRST,
            last_good: Content::FIRST,
            crashed_on: HashSet::new(),
            approved: None,
            halted_on: None,
            has_a_stray: false,
        }
    }

    pub fn note_crash_loop(&mut self, config: Content) {
        self.crashed_on.insert(config);
    }

    pub fn note_missed_pins(&mut self) {
        self.has_a_stray = true;
    }

    /// `pinned` is what the written template has snapshots of.
    pub fn enter(
        &mut self,
        after: Value,
        pinned: Option<Contents>,
        sources: Contents,
        tally: &Tally,
    ) -> Option<Delivery> {
        let before = std::mem::replace(&mut self.object, after);
        let (old, new) = (template(&before), template(&self.object));
        let has_moved = !before.is_null() && stamp_and_pins(old) != stamp_and_pins(new);
        let (is_release, has_new_image) = (is_release(old, new), image(old) != image(new));
        if mark(&self.object, "approved") != mark(&before, "approved") {
            self.approved = Some(sources.config);
        }
        self.note_halt(&before, sources.config, tally);
        let given = pinned.unwrap_or(if has_moved { sources } else { self.given });
        let had = std::mem::replace(&mut self.given, given);
        let fail = |what: &str| -> ! {
            let (name, marks) = (self.workload.name, &self.object["metadata"]);
            panic!("{what}: {name} has gone from {had:?} to {given:?}, with {sources:?} in its sources\n{marks}")
        };

        if given.secret.number < had.secret.number {
            fail("promise 8: a Secret was undone unasked");
        }
        let check = if given.config == had.config {
            match (has_moved || is_release, given.secret != had.secret) {
                (false, _) => return None,
                (true, false) if !is_release && self.workload.is_pinned => {
                    if !std::mem::take(&mut self.has_a_stray) {
                        fail("promise 2: a restart with nothing new");
                    }
                    tally.excuse(Excuse::MissedItsPins);
                    return None;
                }
                _ if given.config == sources.config || before.is_null() => return None,
                (true, false) => "release-keeps-the-snapshot",
                (true, true) => "rotation-keeps-the-snapshot",
            }
        } else if self.halted_on == Some(given.config) {
            fail("promise 9: a halt has not held")
        } else if given.config.number > self.newest.number {
            return Some(self.deliver());
        } else if given.config == self.newest && self.approved == Some(given.config) {
            "rejected-config-was-approved"
        } else if given.config == self.newest && has_new_image {
            "rejected-config-gets-a-second-try"
        } else if given.config != self.last_good {
            fail("promise 8: config has not stayed back, or has gone back to what was not the last good")
        } else if given.config == sources.config {
            "revert-is-followed"
        } else if !self.crashed_on.contains(&had.config) {
            fail("promise 8: an undo with no crash loop")
        } else if had.secret.nature != Nature::Good {
            fail("promise 8: an undo although the Secret has changed too")
        } else if self.approved == Some(had.config) {
            fail("promise 8: an undo of what its owner has approved")
        } else {
            "undo-follows-a-crash-loop"
        };
        if given.config != had.config {
            self.crashed_on.remove(&given.config);
        }
        tally.count(Heading::Checks, check);
        None
    }

    fn deliver(&mut self) -> Delivery {
        let config = self.given.config;
        if config.nature == Nature::Good {
            self.last_good = config;
        }
        Delivery { config, may_mend: std::mem::replace(&mut self.newest, config).nature.is_bad() }
    }

    /// A halt that comes after a quick fix is about the content before.
    fn note_halt(&mut self, before: &Value, config: Content, tally: &Tally) {
        let is_new = state_label(&self.object) == "halted" && state_label(before) != "halted";
        if is_new && config.nature.is_bad() && self.halted_on.replace(config) != Some(config) {
            tally.count(Heading::Checks, "bad-config-is-halted");
        }
    }
}

fn image(template: &Value) -> &Value {
    &template["spec"]["containers"][0]["image"]
}
