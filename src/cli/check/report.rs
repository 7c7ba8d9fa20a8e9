//! What `check` has found, and how it is printed.

use std::{io, process::ExitCode};

use serde::Serialize;

use crate::{
    cli::{
        manifests::{Mistake, Position},
        output::{self, print},
    },
    model::policy::Trigger,
};

#[derive(Default, Serialize)]
pub struct Report {
    pub workloads: Vec<Checked>,
    pub mistakes: Vec<Mistake>,
    /// These fail only a strict check.
    pub warnings: Vec<Mistake>,
    pub unreadable: Vec<Mistake>,
    /// Advice, and what takes rendering to check. Nothing is wrong with either, so these never fail.
    pub notes: Vec<Mistake>,
}

#[derive(Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub position: Position,
    pub namespace: Option<String>,
    pub workload: String,
    pub trigger: Trigger,
    /// What a change does, where the name of the trigger does not tell.
    pub outcome: Option<String>,
    pub follows: Vec<Follows>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Follows {
    pub source: String,
    pub keys: String,
    pub by: &'static str,
    pub pinned: bool,
    pub in_place: bool,
}

impl Report {
    /// An object that several overlays share is checked with each, and reported once.
    pub fn sort(&mut self) {
        for found in [&mut self.mistakes, &mut self.warnings, &mut self.notes] {
            found.sort();
            found.dedup();
        }
    }

    pub fn exit_code(&self, is_strict: bool) -> ExitCode {
        let has_failed = !self.mistakes.is_empty() || (is_strict && !self.warnings.is_empty());
        ExitCode::from(if self.unreadable.is_empty() { has_failed.into() } else { 2 })
    }

    pub fn print(&self, is_strict: bool) -> io::Result<()> {
        self.workloads.iter().try_for_each(Checked::print)?;
        for (label, found) in
            [("note", &self.notes), ("warning", &self.warnings), ("error", &self.mistakes), ("error", &self.unreadable)]
        {
            found
                .iter()
                .try_for_each(|Mistake { position, message }| print(format!("{position}: {label}: {message}")))?;
        }
        let (followed, errors) = (self.workloads.len(), self.mistakes.len() + self.unreadable.len());
        let warnings = if is_strict { format!(", warnings: {}", self.warnings.len()) } else { String::new() };
        print(format!("workloads followed: {followed}, errors: {errors}{warnings}"))
    }
}

impl Checked {
    fn print(&self) -> io::Result<()> {
        let Self { position, namespace, workload, trigger, outcome, follows } = self;
        let within = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        let nothing = if follows.is_empty() { " nothing" } else { "" };
        let delivery = match outcome {
            None => format!("trigger {trigger}"),
            // It is the default, and there is no such rollout.
            Some(outcome) if *trigger == Trigger::Rollout => outcome.clone(),
            Some(outcome) => format!("trigger {trigger}, {outcome}"),
        };
        print(format!("{position}: {workload}{within}, {delivery}, follows{nothing}"))?;
        let row = |Follows { source, keys, by, pinned, in_place }: &Follows| {
            let (pinned, in_place) = (if *pinned { ", pinned" } else { "" }, if *in_place { ", in place" } else { "" });
            vec![source.clone(), keys.clone(), format!("by {by}{pinned}{in_place}")]
        };
        let rows: Vec<_> = follows.iter().map(row).collect();
        output::table(&rows).iter().try_for_each(|line| print(format!("  {line}")))
    }
}
