//! Whether a move has had its outcome: by what the pods have read, and then by what restamp tells their owner.

use std::process::Command;

use serde_json::Value;

use super::{
    content::Contents,
    crews::Workload,
    grounds::Grounds,
    plays::Outcome,
    script::{Bake, Script},
};
use crate::{
    harness::{process::run, restamp},
    soak::objects::{pending_hash, state_label, uid},
};

/// The error says what is missing.
pub fn check(script: &Script, grounds: &Grounds) -> Result<(), String> {
    let scene = Scene { script, grounds };
    match script.outcome {
        Outcome::Out => scene.each(Scene::is_out).and_then(|()| scene.has_baked()),
        Outcome::Tried => scene.was_tried(),
        Outcome::Back => scene.was_tried().and_then(|()| scene.each(Scene::is_back)),
        Outcome::Failed => scene.each(Scene::has_failed),
    }
}

#[derive(Clone, Copy)]
struct Scene<'a> {
    script: &'a Script,
    grounds: &'a Grounds,
}

impl Scene<'_> {
    fn each(self, check: fn(Self, &Workload) -> Result<(), String>) -> Result<(), String> {
        self.script
            .crew
            .workloads
            .iter()
            .try_for_each(|it| check(self, it).map_err(|why| format!("{}: {why}", it.name)))
    }

    fn is_out(self, workload: &Workload) -> Result<(), String> {
        self.says(workload, &[""])?;
        self.runs(workload, |read| read == self.script.sources)
    }

    fn is_back(self, workload: &Workload) -> Result<(), String> {
        let Script { sources, last_good, .. } = *self.script;
        if !workload.is_pinned {
            return self.is_halted_or_hit(workload);
        }
        let state = self.says(workload, &["rolled-back", "halted"])?;
        pending_hash(&self.grounds.get(workload)).ok_or("it shows no hold")?;
        // A halt leaves a workload where it is, which may be on config that is still baking.
        let is_good = |read: Contents| read.config == last_good || (state == "halted" && !read.config.nature.is_bad());
        self.runs(workload, |read| is_good(read) && read.secret == sources.secret)
    }

    /// For one that is not pinned. It has nothing to go back to, and a rotation waits behind its halt.
    fn is_halted_or_hit(self, workload: &Workload) -> Result<(), String> {
        let is_hit = self.read_by(&self.grounds.pods(workload)).contains(&self.script.sources);
        match self.script.bake {
            Bake::Endless if is_hit => self.has_failed(workload),
            // A rotation has restarted it, and that bake ends before the third crash.
            Bake::Short if is_hit => Ok(()),
            _ => {
                self.says(workload, &["halted"]).and_then(|_| self.runs(workload, |read| !read.config.nature.is_bad()))
            }
        }
    }

    fn has_failed(self, workload: &Workload) -> Result<(), String> {
        self.says(workload, &["failed"])?;
        let read = self.read_by(&self.grounds.pods(workload));
        read.contains(&self.script.sources).then_some(()).ok_or_else(|| format!("its pods have read {read:?}"))
    }

    fn was_tried(self) -> Result<(), String> {
        let Script { crew, sources, .. } = self.script;
        let mut pods = crew.workloads.iter().flat_map(|it| self.grounds.lab(it).history(&it.id()));
        pods.any(|pod| crew.read_by(&pod).config == sources.config).then_some(()).ok_or("no pod has tried it".into())
    }

    fn has_baked(self) -> Result<(), String> {
        if self.script.bake == Bake::Endless {
            return Ok(());
        }
        let mut wait = Command::new(restamp::binary());
        wait.args(["wait", "--baked", "--timeout=0", "-A", "-l", &format!("crew={}", self.script.crew.name)]);
        let output = run(self.grounds.plane().aim(&mut wait));
        (output.code == Some(0)).then_some(()).ok_or(output.stderr)
    }

    /// Returns its label `restamp.dev/state`, if that is one of `states`.
    fn says(self, workload: &Workload, states: &[&'static str]) -> Result<&'static str, String> {
        let live = self.grounds.get(workload);
        let state = states.iter().copied().find(|state| *state == state_label(&live));
        state.ok_or_else(|| format!("it says {:?}, with {}", state_label(&live), live["metadata"]["annotations"]))
    }

    /// Its rollout has ended, and each pod is ready on the right contents.
    fn runs(self, workload: &Workload, is_right: impl Fn(Contents) -> bool) -> Result<(), String> {
        let read = self.read_by(&self.grounds.lab(workload).running(&workload.id())?);
        read.iter().all(|it| is_right(*it)).then_some(()).ok_or_else(|| format!("its pods have read {read:?}"))
    }

    fn read_by(self, pods: &[Value]) -> Vec<Contents> {
        let started = pods.iter().filter_map(|pod| self.grounds.plane().kubelet.pod(uid(pod)));
        started.map(|pod| self.script.crew.read_by(&pod)).collect()
    }
}
