//! Taking one workload back, and what is said of that.

use super::{material::Material, refusal::Refusal, writer::Writer};
use crate::{
    cli::naming::Name,
    model::{
        annotation::STAMP,
        group::{Group, Member, UndoTarget},
        json::Lenient,
        source::Pins,
    },
};

pub struct Order<'a> {
    pub name: Name,
    pub group: &'a Group,
    /// The member whose revisions count.
    pub addressee: &'a Member,
    pub why: Why,
    /// `None` for the last good config.
    pub revision: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Named,
    /// By labels, by release or by `--all`.
    Matched,
    /// It has got the content of a named source.
    Exposed,
}

pub struct Taken {
    /// Those that its pods are to have.
    pub pins: Pins,
    pub line: String,
    pub image_changes: Vec<String>,
}

impl Order<'_> {
    pub async fn carry_out(
        &self,
        material: &Material,
        writer: &Writer<'_>,
        is_dry_run: bool,
    ) -> Result<Taken, Refusal> {
        let Self { name, group, revision, .. } = self;
        let unless_paused = || group.paused().cloned().map(Refusal::Paused).map_or(Ok(()), Err);
        if self.why == Why::Named {
            unless_paused()?;
        }
        let revisions = material.revisions(group, self.addressee)?;
        if group.good().is_none() && revisions.iter().all(|revision| revision.pins().is_empty()) {
            return Err(Refusal::NothingPinned);
        }
        // The template was read after the record by which its target is chosen.
        let (template, marks) = (material.template(group)?, &group.holder.marks);
        if Pins::on(template) != marks.pins.read() || template.annotation(STAMP) != marks.stamp.as_deref() {
            return Err(Refusal::Outdated);
        }
        let targets = UndoTarget::all(group, revisions, template, *revision)?;
        if !targets.is_empty() {
            unless_paused()?;
        }
        let Some(target) = writer.go_back(group, template, targets).await? else {
            return Ok(Taken {
                pins: Pins::on(template),
                line: there_already(name, *revision),
                image_changes: Vec::new(),
            });
        };
        let verb = if is_dry_run { "would go back" } else { "going back" };
        let line = format!("{name}: {verb} to {}", target.describe(template));
        Ok(Taken { pins: target.pins(), line, image_changes: target.image_changes(template) })
    }
}

fn there_already(name: &Name, revision: Option<i64>) -> String {
    match revision {
        Some(number) => format!("{name} is at revision {number} already"),
        None => format!("{name} is back on its last good config already; --to-revision goes further"),
    }
}
