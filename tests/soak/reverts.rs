//! A drill in which every member's Secret is reverted, at each stage of a restart and with no fault in force.
//!
//! The random operations revert too. But there a fault or a second edit often gives a check an excuse, and here each
//! member has a pod that must stay, or one that must go, with nothing to excuse a mistake.

use serde_json::{Value, json};

use super::{
    Soak,
    cast::{CAST, Kind, Member},
    objects::{mark, stamp_and_pins, template, value_of},
    operations::Operation,
    tally::Heading,
};
use crate::harness::{await_next_second, wait_until};

/// How far the restart for an edit has got when the edit is reverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Held,
    Settling,
    /// Its first new pod is not ready yet, which is as far as a canary gets too.
    Rolling,
    Complete,
}

pub const STAGES: [Stage; 4] = [Stage::Held, Stage::Settling, Stage::Rolling, Stage::Complete];

impl Soak {
    /// It begins and ends at rest. Over four rounds, each member meets each stage.
    pub(super) fn drill_reverts(&mut self, round: usize) {
        let parts: Vec<_> = CAST.iter().zip(STAGES.into_iter().cycle().skip(round)).collect();
        let (complete, unfinished): (Vec<_>, Vec<_>) = parts.iter().partition(|(_, stage)| *stage == Stage::Complete);
        for member in CAST.iter().filter(|member| member.kind != Kind::DaemonSet) {
            self.lab.scale(&member.runner(), 2);
        }
        for (member, _) in complete {
            self.operate(Operation::EditSecret, member);
        }
        self.bring_to_rest();
        CAST.iter().for_each(|member| self.await_ready_pods(member));
        await_next_second();

        let (kubelet, namespace) = (self.lab.plane.kubelet.clone(), self.lab.namespace.clone());
        kubelet.withhold_readiness(&namespace, || {
            let before: Vec<_> = unfinished.iter().map(|(member, stage)| self.begin_edit(member, *stage)).collect();
            for ((member, stage), before) in unfinished.iter().zip(before) {
                if *stage != Stage::Settling {
                    wait_until(&format!("restamp to answer the edit of {}", member.name), || {
                        self.marks(member) != before || self.has_a_pod_on_the_edit(member)
                    });
                }
                if !self.has_a_pod_on_the_edit(member) {
                    self.operate(Operation::DeletePod, member);
                }
            }
            for (member, _) in &unfinished {
                wait_until(&format!("a pod of {} on the edit", member.name), || self.has_a_pod_on_the_edit(member));
            }
            await_next_second();
            for (member, stage) in &parts {
                self.revert(&member.secret(), usize::MAX).unwrap();
                self.tally.count(Heading::Reverts, stage);
            }
        });
        self.checkpoint();
    }

    /// Returns its marks from before the edit.
    fn begin_edit(&mut self, member: &Member, stage: Stage) -> Value {
        match stage {
            Stage::Held => drop(self.operate(Operation::Window, member)),
            Stage::Settling => drop(self.lab.annotate(&member.runner(), "settle", "1h")),
            Stage::Rolling | Stage::Complete => {}
        }
        let before = self.marks(member);
        self.operate(Operation::EditSecret, member);
        before
    }

    fn marks(&self, member: &Member) -> Value {
        let holder = self.lab.get(&member.holder());
        json!([stamp_and_pins(template(&holder)), mark(&holder, "pending")])
    }

    fn has_a_pod_on_the_edit(&self, member: &Member) -> bool {
        let value = value_of(&self.lab.get(&member.secret())).unwrap();
        self.lab
            .history(&member.runner())
            .iter()
            .any(|pod| pod.config.get(&member.secret()).is_some_and(|data| data["value"] == value))
    }

    fn await_ready_pods(&self, member: &Member) {
        let wanted = if member.kind == Kind::DaemonSet { 1 } else { 2 };
        let running = format!("pod?labelSelector=app={}&fieldSelector=status.phase=Running", member.name);
        wait_until(&format!("the pods of {}", member.name), || self.lab.list(&running).len() >= wanted);
    }
}
