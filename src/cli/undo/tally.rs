//! What is said at the end, once for all the workloads that it applies to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;

use super::refusal::Refusal;
use crate::{cli::naming::Name, model::text::list};

#[derive(Default)]
pub struct Tally {
    /// By label and text. They do not fail the command.
    remarks: BTreeMap<(&'static str, String), BTreeSet<Name>>,
    refusals: Vec<(Name, Refusal)>,
}

impl Tally {
    pub fn skip(&mut self, name: Name, why: String) {
        self.remarks.entry(("skipped", why)).or_default().insert(name);
    }

    pub fn warn(&mut self, name: Name, warning: String) {
        self.remarks.entry(("warning:", warning)).or_default().insert(name);
    }

    pub fn refuse(&mut self, name: Name, refusal: Refusal) {
        self.refusals.push((name, refusal));
    }

    /// Fails if any workload was refused.
    pub fn report(self, is_about_one_workload: bool) -> anyhow::Result<()> {
        for ((label, text), names) in &self.remarks {
            if is_about_one_workload {
                eprintln!("{label} {text}");
            } else {
                eprintln!("{label} {}: {text}", list(names));
            }
        }
        if let Some((name, refusal)) = self.refusals.first().filter(|_| is_about_one_workload) {
            bail!(refusal.about(name));
        }
        let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, refusal) in &self.refusals {
            by_reason.entry(refusal.to_string()).or_default().insert(name);
        }
        // Somebody has to see to each of these, so no list is cut short.
        for (reason, names) in &by_reason {
            let names: Vec<_> = names.iter().map(ToString::to_string).collect();
            eprintln!("cannot undo {}: {reason}", names.join(", "));
        }
        match by_reason.values().flatten().collect::<BTreeSet<_>>().len() {
            0 => Ok(()),
            1 => bail!("1 workload could not be undone; see above"),
            count => bail!("{count} workloads could not be undone; see above"),
        }
    }
}
