//! Promise 1. With no fault in force, each workload must come to rest: current, or visibly not, for a reason that its
//! owner has given it. The owner then does what `restamp status` asks, until every pod runs today's data.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{
    Soak,
    cast::{CAST, Member, Mode},
    excuse::Excuse,
    objects::{awaits_promotion, is_aborted, mark, pins, stamp_and_pins, template},
    operations::{Operation, is_held_by_owner, unapproved_hash},
    status::{Reader, Rows},
    tally::Heading,
};
use crate::harness::{items, kubelet, process::unique, text, wait_for};

/// One hold may hide another, and that a canary.
const MOST_ROUNDS: usize = 10;
/// After a restore, restamp may wait two minutes for its watch to bring a write that is lost.
pub const PATIENCE: Duration = Duration::from_secs(150);
/// `restamp status` takes much more than most probes.
pub const POLL: Duration = Duration::from_millis(600);

impl Soak {
    pub(super) fn checkpoint(&mut self) {
        self.replicas.recover(&self.lab.plane);
        // The drill sets a long one. A ReplicaSet keeps that, and an undo past the webhook brings it back.
        for member in CAST.iter().filter(|member| self.lab.mark(&member.runner(), "settle").is_some()) {
            self.lab.annotate(&member.runner(), "settle", None);
        }
        self.bring_to_rest();
        self.fleet.await_outcomes();
        CAST.iter().for_each(|member| self.check_a_replace_keeps_the_marks(member));
        let version = self.audit_so_far();
        self.audit.close_chapter(version, &self.lab);
    }

    /// Does what an owner has to, until every workload is current.
    pub(super) fn bring_to_rest(&mut self) {
        for round in 1.. {
            let mut rows = self.await_rest();
            rows.retain(|_, row| row["state"] != "current" || !items(&row["unpinnedPods"]).is_empty());
            if rows.is_empty() {
                break;
            }
            assert!(round < MOST_ROUNDS, "promise 1: nothing helps with {rows:?}");
            self.lift_holds();
            rows.iter().for_each(|(name, row)| self.remedy(Member::named(name).unwrap(), row));
        }
        self.lift_holds();
    }

    pub(super) fn await_rest(&mut self) -> Rows {
        self.audit_so_far();
        let began = Instant::now();
        let rows = loop {
            std::thread::sleep(POLL);
            let (rows, stale) = self.look(Reader::WithKey);
            // restamp is never going to learn of these, and the next chapter must begin with none.
            for (pod, _) in stale.iter().filter(|(_, excuse)| *excuse == Excuse::DataUnseenInAFault) {
                self.lab.plane.api.delete(&self.lab.path(&format!("pod/{}", pod.name)));
            }
            let restless = CAST.iter().filter(|member| !self.is_at_rest(member, &rows));
            let restless: Vec<_> = restless.map(|member| rows[member.name].to_string()).collect();
            if restless.is_empty() && stale.is_empty() {
                break rows;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "promise 1: not current, and for no good reason:\n{}",
                restless.join("\n")
            );
        };
        for (name, row) in &rows {
            let cause = (row["state"] == "may-be-stale").then(|| self.cause_of_doubt(Member::named(name)?, row));
            cause.flatten().into_iter().for_each(|cause| self.tally.excuse(cause));
            let hold = row["pending"]["hold"].as_str().filter(|_| row["state"] == "held");
            self.tally.count(Heading::States, hold.unwrap_or(text(&row["state"])));
        }
        rows
    }

    fn is_at_rest(&self, member: &Member, rows: &Rows) -> bool {
        let row = &rows[member.name];
        if row["state"] == "current" {
            return true;
        }
        let (lab, story) = (&self.lab, &self.audit.stories[member.name]);
        let (holder, runner) = (lab.get(&member.holder()), lab.get(&member.runner()));
        let is_blocked = || !lab.plane.api.get(&lab.path(&member.secret())).is_ok();
        let is_frozen = || lab.mark(&format!("namespace/{}", lab.namespace), "freeze").is_some();
        let is_in_canary = awaits_promotion(&runner) || is_aborted(&runner);
        if self.real_rollouts.is_some() && member.is(Mode::Canary) && !is_in_canary {
            // That controller can miss a promotion or a retry until another event comes.
            lab.patch(&member.runner(), &json!({"metadata": {"labels": {"nudge": unique("nudge")}}}));
        }
        match (text(&row["state"]), text(&row["pending"]["hold"])) {
            ("blocked", _) => is_blocked(),
            ("held", "freeze") => is_frozen(),
            ("held", "paused") => holder["spec"]["paused"] == true,
            ("held", "window") => mark(&holder, "window").is_some(),
            ("held", "rolled-back") => story.has_gone_back && unapproved_hash(&holder).is_some(),
            // An undo or an abort counts as a failure.
            ("held", "halted") => {
                member.fellow_followers().filter(|it| self.audit.stories[it.name].has_gone_back).count() >= 2
            }
            ("held", "earlier-stage") => member.fellow_followers().any(|it| may_hold_up_a_stage(&rows[it.name])),
            ("held", "aborted") | ("failed", _) => is_aborted(&runner),
            ("held", "during-rollout") | ("awaiting-promotion", _) => is_in_canary || member.is(Mode::OnDelete),
            ("awaiting-approval", _) => {
                (member.is(Mode::Manual) || member.is(Mode::OnDelete)) && unapproved_hash(&holder).is_some()
            }
            ("awaiting-deletion", _) => member.is(Mode::OnDelete),
            ("rolling", _) => holder["spec"]["paused"] == true || is_in_canary || is_blocked() || is_frozen(),
            ("may-be-stale", _) => {
                // With no pod to name, the doubt may last only while the owner keeps a rollout from ending.
                let is_held_up = holder["spec"]["paused"] == true || is_in_canary || member.is(Mode::OnDelete);
                (is_held_up || !items(&row["oldPods"]).is_empty()) && self.cause_of_doubt(member, row).is_some()
            }
            _ => false,
        }
    }

    /// What the soak has done to make a workload `may-be-stale`.
    fn cause_of_doubt(&self, member: &Member, row: &Value) -> Option<Excuse> {
        let (sight, named) = (&self.audit.stories[member.name].sight, items(&row["oldPods"]));
        let has_missed_its_pins = |name: &Value| {
            let pod = self.lab.plane.api.get(&self.lab.path(&format!("pod/{}", text(name)))).body;
            kubelet::snapshots(&pod).len() < pins(&pod).len()
        };
        if !named.is_empty() && named.iter().all(has_missed_its_pins) {
            return Some(Excuse::UnpinnedPod);
        }
        sight.doubt.or((named.is_empty() && sight.has_release_after_a_revert).then_some(Excuse::ReleaseAfterARevert))
    }

    fn lift_holds(&mut self) {
        self.lab.annotate(&format!("namespace/{}", self.lab.namespace), "freeze", None);
        for member in &CAST {
            if is_held_by_owner(&self.lab.get(&member.holder())) {
                self.carry_out(Operation::Unhold, member);
            }
        }
    }

    fn remedy(&mut self, member: &Member, row: &Value) {
        let (state, hold) = (text(&row["state"]), text(&row["pending"]["hold"]));
        if !self.lab.plane.api.get(&self.lab.path(&member.secret())).is_ok() {
            self.carry_out(Operation::EditSecret, member);
        }
        if matches!(hold, "awaiting-approval" | "rolled-back" | "halted") {
            self.carry_out(Operation::Approve, member);
        }
        if member.is(Mode::Canary) {
            self.carry_out(Operation::Retry, member).or_else(|| self.carry_out(Operation::Promote, member));
        }
        // A release has joined the restart. Its pods have today's data, and the state lasts until they have its image too.
        if state == "awaiting-deletion" && items(&row["oldPods"]).is_empty() {
            self.tally.excuse(Excuse::ReleaseJoinedTheRestart);
            self.lab.plane.api.delete(&self.lab.path(&format!("pod?labelSelector=app={}", member.name)));
        }
        let named = match state {
            "awaiting-deletion" | "may-be-stale" => items(&row["oldPods"]),
            "current" => items(&row["unpinnedPods"]),
            _ => &[],
        };
        for pod in named {
            self.lab.plane.api.delete(&self.lab.path(&format!("pod/{}", text(pod))));
        }
    }

    /// Promise 3. With no fault in force, a replace has no excuse.
    fn check_a_replace_keeps_the_marks(&self, member: &Member) {
        let marks = |object: &Value| {
            json!([stamp_and_pins(template(object)), mark(object, "applied"), object["spec"]["restartAt"]])
        };
        for manifest in member.manifests() {
            wait_for(&format!("a replace that keeps the marks of {}", manifest.id()), || {
                let (live, mut bare) = (self.lab.get(&manifest.id()), self.as_it_is(&manifest));
                // A second webhook or an undo may have added to the template.
                if !template(&bare.0).is_null() {
                    *bare.template() = template(&live).clone();
                    let annotations = bare.template()["metadata"]["annotations"].as_object_mut();
                    annotations.into_iter().for_each(|all| all.retain(|key, _| !key.starts_with("restamp.dev/")));
                }
                let (kept, had) = (marks(&self.lab.replace_with(&bare, "dryRun=All").body), marks(&live));
                if kept == had { Ok(()) } else { Err(format!("{had} became {kept}")) }
            });
            self.tally.count(Heading::Checks, "replace-keeps-the-marks");
        }
    }
}

/// Its owner keeps it from ending a rollout, or a hold hides whether that is so. It has to be at rest itself.
fn may_hold_up_a_stage(row: &Value) -> bool {
    matches!(text(&row["state"]), "blocked" | "held" | "rolling") && row["pending"]["hold"] != "earlier-stage"
}
